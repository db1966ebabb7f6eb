//! Setting the agent up: in a pod, or under `dev up`.

use std::fs::{self, File};
use std::os::fd::IntoRawFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::unistd::{AccessFlags, Gid, Uid, access};
use pgkeel_agent::{Options, PrimaryService};
use pgkeel_store::{FileStore, LeaseStore, Store};
use tokio::signal::unix::{SignalKind, signal};

use crate::{cli, dev};

/// A Unix socket's path has room for 107 bytes, its own name included.
const LONGEST_RUN_DIR: usize = 85;

pub async fn run(given: cli::Agent) -> Result<()> {
    let cli::Agent { name, bundle, volume, wal_volume, run, pg_bin, record, cluster, user, .. } =
        given;
    let memory = given.memory.map(|asked| asked.min(given.memory_limit.unwrap_or(asked)));
    let metrics_port = given.metrics_port;
    let Some(record) = record else {
        let client = kube::Client::try_from(kube::Config::incluster()?)?;
        let (namespace, cluster) =
            (client.default_namespace().to_owned(), cluster.unwrap_or_default());
        let store = Store::Lease(LeaseStore::new(client.clone(), &namespace, &cluster));
        let service = Some(PrimaryService::new(client, &namespace, &cluster));
        let metrics_port = metrics_port.or(Some(pgkeel_api::names::METRICS_PORT));
        return pgkeel_agent::run(Options {
            name,
            bundle,
            volume,
            wal_volume,
            memory,
            run,
            pg_bin,
            store,
            service,
            metrics_port,
        })
        .await;
    };

    let [bundle, volume, run, record] = [bundle, volume, run, record].map(Detour::prepare);
    dev::become_child(user.as_deref())?;
    let (bundle, volume, run) = (bundle?.path(), volume?.path(), run?.path());
    let store = Store::File(FileStore::new(record?.path()));
    pgkeel_agent::run(Options {
        name,
        bundle,
        volume,
        wal_volume,
        memory,
        run,
        pg_bin,
        store,
        service: None,
        metrics_port,
    })
    .await
}

/// A way to a path that works when the direct one does not: because it leads through root's
/// private folders and we are about to stop being root, or because it is too long for a socket.
struct Detour {
    direct: PathBuf,
    through_proc: PathBuf,
}

impl Detour {
    fn prepare(direct: PathBuf) -> Result<Self> {
        let (parent, name) =
            direct.parent().zip(direct.file_name()).context("a path has no parent")?;
        let open =
            File::open(parent).with_context(|| format!("cannot open {}", parent.display()))?;
        // It stays open for as long as the agent runs.
        let parent = format!("/proc/{}/fd/{}", std::process::id(), open.into_raw_fd());
        Ok(Self { through_proc: Path::new(&parent).join(name), direct })
    }

    fn path(self) -> PathBuf {
        let reachable =
            self.direct.parent().is_some_and(|it| access(it, AccessFlags::X_OK).is_ok());
        let plain = self.direct.to_str().is_some_and(|it| {
            it.len() <= LONGEST_RUN_DIR && !it.contains(['$', '"', '`', '\\', '\n'])
        });
        if reachable && plain { self.direct } else { self.through_proc }
    }
}

pub async fn serve_repository(bundle: PathBuf, scratch: PathBuf) -> Result<()> {
    let (mut terminate, mut child) =
        (signal(SignalKind::terminate())?, signal(SignalKind::child())?);
    let reap = async {
        while child.recv().await.is_some() {
            pgkeel_postgres::process::reap_orphans();
        }
    };
    tokio::select! {
        served = pgkeel_backup::server::serve(bundle, scratch, pgkeel_api::names::AGENT_PORT) => served,
        _ = terminate.recv() => Ok(()),
        () = reap => Ok(()),
    }
}

/// Leaves this program, and a passwd file that knows the pod's UID, for the Postgres container.
pub fn copy_into(dir: &Path) -> Result<()> {
    let (uid, gid) = (Uid::effective(), Gid::effective());
    // `initdb` and libpq refuse a user with no entry, and a platform may assign any UID.
    let passwd =
        format!("postgres:x:{uid}:{gid}:PostgreSQL:/tmp:/bin/sh\nroot:x:0:0:root:/root:/bin/sh\n");
    let copy = || {
        fs::write(dir.join("passwd"), passwd)?;
        fs::copy("/proc/self/exe", dir.join("pgkeel.draft"))?;
        fs::rename(dir.join("pgkeel.draft"), dir.join("pgkeel"))
    };
    copy().with_context(|| format!("cannot copy the agent into {}", dir.display()))
}
