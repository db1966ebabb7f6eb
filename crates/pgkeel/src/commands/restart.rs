//! `pgkeel restart`: marks every pod, and follows the operator as it replaces them in turn.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use pgkeel_api::names::RESTART;
use pgkeel_operator::cluster::list_instances;
use serde_json::json;

use crate::arguments::Target;
use crate::cluster::Cluster;
use crate::output::say;

/// With nothing changing for this long, the restart is stuck. It still goes on once it can.
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    target: Target,
    /// Return at once, and not when the last pod is back
    #[arg(long)]
    no_wait: bool,
}

pub async fn run(options: Options) -> Result<()> {
    let Cluster::Kubernetes(remote) = Cluster::open(options.target).await? else {
        bail!("to restart a `dev up` cluster, press Ctrl-C and start it again");
    };
    let primary = remote.resource().await?.status.and_then(|status| status.primary);
    let api = remote.api::<Pod>();
    let pods = || remote.patiently(list_instances(&remote.client, &remote.namespace, &remote.name));
    // The mark is on the pods, so it goes with them, and no GitOps tool sees a change.
    let mut in_order: Vec<_> = pods().await??.into_iter().collect();
    // Marked alone for a moment, the primary would hand over to a pod that is yet to restart.
    in_order.sort_by_key(|(name, _)| primary.as_ref() == Some(name));
    for (name, pod) in in_order {
        let mark = Patch::Merge(
            json!({"metadata": {"uid": pod.uid, "annotations": {RESTART: "requested"}}}),
        );
        let marked =
            remote.patiently(api.patch_metadata(&name, &PatchParams::default(), &mark)).await?;
        marked.with_context(|| format!("cannot mark {name}"))?;
    }
    say(format_args!(
        "Restarting {}, standbys first. It goes on if you stop watching.",
        remote.name
    ));
    if options.no_wait {
        return Ok(());
    }

    let (mut told, mut told_at) = (String::new(), Instant::now());
    let spinner = crate::terminal::spinner("");
    loop {
        let all = pods().await??;
        let remaining = all.values().filter(|pod| pod.restart_requested).count();
        spinner.set_message(format!("{remaining} of {} still to restart", all.len()));
        let view = remote.view().await?;
        if remaining == 0 && (view.ready || view.reason == "RestartPending") {
            drop(spinner);
            say(view.message);
            return Ok(());
        }
        if view.message != told && !view.ready {
            spinner.suspend(|| say(&view.message));
            (told, told_at) = (view.message, Instant::now());
        }
        if told_at.elapsed() > PATIENCE {
            bail!(
                "nothing has changed for {PATIENCE:?}; see `pgkeel status`, and whether the operator runs"
            );
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
