//! `pgkeel status`.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;

use crate::cli::{Output, Status};
use crate::cluster::{Cluster, InstanceView, View};
use crate::say;

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

pub async fn status(options: Status) -> Result<()> {
    let cluster = Cluster::open(options.target).await?;
    let mut shown = String::new();
    loop {
        let text = match (cluster.view().await, options.output) {
            (Ok(view), Output::Text) => render(&view),
            (Ok(view), Output::Json) if options.watch => serde_json::to_string(&view)?,
            (Ok(view), Output::Json) => serde_json::to_string_pretty(&view)?,
            (Err(cause), Output::Text) if !shown.is_empty() => crate::in_one_line(&cause),
            (Err(cause), _) => return Err(cause),
        };
        if text != shown {
            let redraws =
                options.watch && options.output == Output::Text && std::io::stdout().is_terminal();
            say(format_args!("{}{text}", if redraws { CLEAR_SCREEN } else { "" }));
            shown = text;
        }
        if !options.watch {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

fn render(view: &View) -> String {
    let state = match (view.ready, view.available) {
        (true, _) => "ready",
        (_, true) => "available, not ready",
        _ => "NOT AVAILABLE",
    };
    let mut lines = vec![format!("{}: {state}", view.name), view.message.clone(), String::new()];

    let mut facts = Vec::new();
    if let Some(durability) = view.durability.filter(|_| view.epoch > 0) {
        let waits = match view.acknowledgements {
            0 => "no standby".to_owned(),
            1 => "1 standby".to_owned(),
            count => format!("{count} standbys"),
        };
        facts
            .push(vec!["Durability".into(), format!("{durability:?}: a commit waits for {waits}")]);
    }
    let timeline = view.timeline.map(|it| format!(", timeline {it}")).unwrap_or_default();
    facts.push(vec!["Epoch".into(), format!("{}{timeline}", view.epoch)]);
    facts.extend(view.url.iter().map(|url| vec!["URL".into(), url.clone()]));
    let asked = view.instances.iter().find_map(|it| it.kubernetes.as_ref());
    facts.extend(asked.map(|details| vec!["Image".into(), details.image.clone()]));
    facts.extend(
        view.repositories.iter().map(|it| vec!["Backups".into(), crate::backup::summary(it)]),
    );
    lines.extend(table(&facts));
    lines.push(String::new());

    let on_kubernetes = view.instances.iter().any(|it| it.kubernetes.is_some());
    let heading = ["INSTANCE", "ROLE", "STATE", "LAG", "NODE", "RUNNING IMAGE", "WAITING TO APPLY"];
    let mut rows = vec![heading.map(String::from)[..if on_kubernetes { 7 } else { 4 }].to_vec()];
    rows.extend(view.instances.iter().map(row));
    lines.extend(table(&rows));
    for instance in view.instances.iter().filter(|it| !it.set_aside.is_empty()) {
        let (name, kept) = (&instance.name, instance.set_aside.join(", "));
        lines.push(format!(
            "{name} keeps {kept} in its volume's set-aside folder. Delete what you do not need."
        ));
    }
    lines.join("\n")
}

fn row(instance: &InstanceView) -> Vec<String> {
    let lag = instance.lag_bytes.filter(|_| instance.role != "primary").map_or("-".into(), bytes);
    let mut row = vec![instance.name.clone(), instance.role.into(), instance.state.clone(), lag];
    if let Some(pod) = &instance.kubernetes {
        let waits =
            pod.pending.as_deref().into_iter().chain(pod.older_agent.then_some("a newer agent"));
        row.extend([
            pod.node.clone().unwrap_or("-".into()),
            pod.running_image.clone(),
            waits.collect::<Vec<_>>().join("; "),
        ]);
    }
    row
}

pub fn table(rows: &[Vec<String>]) -> Vec<String> {
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|it| it.chars().count()).max()
    };
    let line = |row: &Vec<String>| {
        let cells = row
            .iter()
            .enumerate()
            .map(|(column, cell)| format!("{cell:0$}", width(column).unwrap_or(0)));
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

pub fn bytes(count: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|(shift, _)| count >> shift > 0) {
        Some((shift, unit)) => format!("{:.1} {unit}", count as f64 / f64::from(1 << shift)),
        None => format!("{count} B"),
    }
}
