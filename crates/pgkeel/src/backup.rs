//! `pgkeel backup`, `backups` and `restore`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use pgkeel_api::{
    BackupSpec, ClusterSpec, Listed, LocalCluster, Phase, PostgresBackup, PostgresCluster, READY,
    RepositoryStatus, Restore, RestoreSource, Run,
};
use serde::Serialize;
use serde_json::json;
use tokio::time::sleep;

use crate::cli::{self, Output};
use crate::cluster::{Cluster, Remote};
use crate::say;
use crate::terminal::{bytes, table};

const POLL: Duration = Duration::from_millis(300);
/// For the operator to say anything about a new resource.
const OPERATOR_LIMIT: Duration = Duration::from_secs(60);

async fn open(target: cli::Target, repository: Option<&str>) -> Result<(Remote, PostgresCluster)> {
    let Cluster::Kubernetes(remote) = Cluster::open(target).await? else {
        bail!("a `dev up` cluster has no backups; use pg_dump");
    };
    let cluster = remote.resource().await?;
    anyhow::ensure!(
        cluster.spec.backups.is_some(),
        "{} has no backups; add a repository to its spec.backups",
        remote.name
    );
    let repositories = cluster.spec.backups.iter().flat_map(|it| &it.repositories);
    let names: Vec<_> = repositories.map(|it| &it.name).collect();
    repository.map_or(Ok(()), |it| crate::near::require(&remote.name, "repository", it, &names))?;
    Ok((*remote, cluster))
}

/// A bar on a terminal, and elsewhere a line for each new message.
struct Progress {
    bar: ProgressBar,
    said: String,
    began: Instant,
}

impl Progress {
    fn new() -> Result<Self> {
        let style = ProgressStyle::with_template("{bar:30} {pos:>3}% {elapsed:>4} {wide_msg}")?;
        Ok(Self {
            bar: ProgressBar::new(100).with_style(style),
            said: String::new(),
            began: Instant::now(),
        })
    }

    /// True once it has completed.
    async fn follow(&mut self, run: Option<&Run>) -> Result<bool> {
        if let Some(run) = run.filter(|it| it.has_ended()) {
            self.bar.finish_and_clear();
            anyhow::ensure!(run.phase == Phase::Completed, "{}", run.message);
            return Ok(true);
        }
        anyhow::ensure!(
            run.is_some() || self.began.elapsed() < OPERATOR_LIMIT,
            "the operator does not take it up; see whether it runs"
        );
        let run = run.cloned().unwrap_or_default();
        self.bar.set_position(run.progress.unwrap_or(0).unsigned_abs().into());
        self.bar.set_message(run.message.clone());
        if self.bar.is_hidden()
            && std::mem::replace(&mut self.said, run.message.clone()) != run.message
        {
            crate::note(&run.message);
        }
        sleep(POLL).await;
        Ok(false)
    }
}

pub async fn backup(options: cli::Backup) -> Result<()> {
    let (remote, _) = open(options.target, options.repository.as_deref()).await?;
    let api = Api::<PostgresBackup>::namespaced(remote.client.clone(), &remote.namespace);
    let cluster = LocalCluster { name: remote.name.clone() };
    let spec = BackupSpec {
        cluster,
        repository_name: options.repository,
        kind: Some(options.kind),
        deadline: None,
    };
    let mut backup = PostgresBackup::new("", spec);
    (backup.metadata.name, backup.metadata.generate_name) =
        (options.name, Some(format!("{}-", remote.name)));
    let mut backup = api
        .create(&PostParams::default(), &backup)
        .await
        .context("cannot create the PostgresBackup")?;
    let (name, mut progress) = (backup.name_any(), Progress::new()?);
    crate::note(format_args!(
        "Backing {} up, as {name}. It goes on if you stop watching.",
        remote.name
    ));
    while !options.no_wait
        && !progress
            .follow(backup.status.as_ref().map(|it| &it.run))
            .await
            .with_context(|| format!("{name} failed"))?
    {
        backup = api.get(&name).await.context("cannot read the PostgresBackup")?;
    }
    let status = backup.status.clone().unwrap_or_default();
    status.run.after_failure.iter().for_each(crate::warn);
    match (options.output, &status.backup) {
        (Output::Json, _) => say(format_args!("{:#}", json!({"name": name, "status": status}))),
        (Output::Text, Some(it)) => say(format_args!(
            "{name} is {}: {} stored for {} of data.",
            it.label,
            size(it.stored_bytes),
            size(it.size_bytes)
        )),
        (Output::Text, None) => {}
    }
    Ok(())
}

fn size(count: i64) -> String {
    bytes(count.unsigned_abs())
}

#[derive(Serialize)]
struct Shelf {
    #[serde(flatten)]
    status: RepositoryStatus,
    backups: Vec<Listed>,
}

pub async fn backups(options: cli::Backups) -> Result<()> {
    let (remote, cluster) = open(options.target, None).await?;
    let archive = remote.archive(&cluster).await;
    if archive.is_none() {
        crate::warn("the primary cannot be asked, so only each repository's last backup is shown");
    }
    let shelf = |mut status: RepositoryStatus| {
        let notes = archive
            .as_ref()
            .and_then(|it| Some(&it.repositories.get(&status.name)?.notes))
            .filter(|it| it.is_open);
        if let Some((_, last)) = notes.and_then(|it| it.window) {
            status.restorable_to = Timestamp::from_second(last).ok().map(Into::into);
        }
        let all = notes.map(|it| it.backups.iter().map(pgkeel_operator::backup::listed).collect());
        Shelf {
            backups: all.unwrap_or_else(|| status.last_backup.iter().cloned().collect()),
            status,
        }
    };
    let shelves: Vec<_> = cluster
        .status
        .and_then(|it| it.backups)
        .into_iter()
        .flat_map(|it| it.repositories)
        .map(shelf)
        .collect();
    match options.output {
        Output::Json => say(format_args!("{:#}", json!({"repositories": shelves}))),
        Output::Text => say(shelves.iter().map(render).collect::<Vec<_>>().join("\n\n")),
    }
    Ok(())
}

/// One line on a repository.
fn summary(status: &RepositoryStatus) -> String {
    let window = match status.restorable_from.as_ref().zip(status.restorable_to.as_ref()) {
        Some((first, last)) => format!("restores any moment from {} to {}", first.0, last.0),
        None if status.last_backup.is_some() => "has a gap in its WAL".to_owned(),
        None => "has no backup yet".to_owned(),
    };
    let problem = status
        .problem
        .as_ref()
        .map(|why| format!(" {} of WAL waits. {why}", size(status.backlog_bytes)));
    format!("{} {window}.{}", status.name, problem.unwrap_or_default())
}

fn render(Shelf { status, backups }: &Shelf) -> String {
    let row = |it: &Listed| {
        vec![
            it.label.clone(),
            it.name.clone(),
            format!("{:?}", it.kind),
            it.time.0.to_string(),
            size(it.size_bytes),
            size(it.stored_bytes),
        ]
    };
    let heading = ["LABEL", "NAME", "TYPE", "ENDED", "SIZE", "STORED"].map(String::from).to_vec();
    let rows: Vec<_> = (!backups.is_empty())
        .then_some(heading)
        .into_iter()
        .chain(backups.iter().map(row))
        .collect();
    [vec![summary(status)], table(&rows)].concat().join("\n")
}

pub async fn restore(options: cli::Restore) -> Result<()> {
    let (remote, source) = open(options.target, options.repository.as_deref()).await?;
    let from = RestoreSource {
        cluster: Some(remote.name.clone()),
        repository_name: options.repository,
        repository: None,
    };
    let (time, lsn) = (options.time.map(|it| it.to_string()), options.lsn.map(|it| it.to_string()));
    let restore = Restore { from, time, lsn, backup: options.backup, deadline: None };
    let (name, mut new) =
        (&options.new, PostgresCluster::new(&options.new, spec_of_copy(source.spec, &options.new)));
    (new.spec.restore, new.spec.import, new.spec.hibernate) = (Some(restore), None, None);
    if options.dry_run {
        return crate::say_yaml(&[json!(new)]);
    }
    let api = Api::<PostgresCluster>::namespaced(remote.client.clone(), &remote.namespace);
    let mut new = match api.create(&PostParams::default(), &new).await {
        Err(kube::Error::Api(said)) if said.code == 409 => {
            bail!("{name} exists, and no restore overwrites a cluster; choose another name")
        }
        Err(kube::Error::Api(said)) => bail!("{}", said.message),
        created => created?,
    };
    crate::note(format_args!(
        "Restoring {} as {name}. It goes on if you stop watching.",
        remote.name
    ));
    let mut progress = Progress::new()?;
    if options.no_wait {
        return Ok(());
    }
    loop {
        let status = new.status.unwrap_or_default();
        let mut run = status.restore.as_ref().map(|it| it.run.clone());
        let starting = status.condition(READY).filter(|it| it.status != "True");
        let said = run.as_ref().map(|it| it.message.clone()).unwrap_or_default();
        if let Some((run, starting)) =
            run.as_mut().filter(|it| it.phase == Phase::Completed).zip(starting)
        {
            (run.phase, run.message) = (Phase::Running, starting.message.clone());
        }
        if progress
            .follow(run.as_ref())
            .await
            .with_context(|| format!("{name} was not restored, and can be deleted"))?
        {
            say(format_args!("{said} {name} is ready."));
            return Ok(());
        }
        new = api.get(name).await.context("cannot read the new cluster")?;
    }
}

/// The source's spec, but for whatever two clusters cannot share.
fn spec_of_copy(mut spec: ClusterSpec, name: &str) -> ClusterSpec {
    spec.roles.iter_mut().flatten().for_each(|role| role.secret_name = None);
    for repository in spec.backups.iter_mut().flat_map(|it| &mut it.repositories) {
        if let Some(store) = repository.object_store_mut() {
            store.path = Some(format!("{}-{name}", store.path()).replacen("/-", "/", 1));
        }
        if let Some(volume) = repository.volume.as_mut().filter(|it| it.claim_name.is_some()) {
            (volume.claim_name, volume.size) = (None, Some(spec.storage.size.clone()));
        }
    }
    spec
}
