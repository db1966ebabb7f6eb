//! `pgkeel dev up`: the same agents as on Kubernetes, over a record in a file.

mod folder;
mod supervisor;

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use nix::sys::signal::Signal;
use nix::unistd::{Gid, Uid};
use pgkeel_bundle::{
    Authorities, Bundle, Certificates, DEFAULT_DRAIN_TIMEOUT, DEFAULT_MAX_LAG_BYTES, Database,
    GatewayPass, MAX_INSTANCES, Role, Settings, instance_names,
};
use pgkeel_election::{Address, Durability};
use pgkeel_link::{Authority, Secret};
use pgkeel_postgres::config;
use pgkeel_postgres::process::Runner;
use pgkeel_postgres::programs::Programs;
use pgkeel_proxy::Proxy;
use tokio::net::{TcpListener, TcpSocket};

use crate::cli::{DevProxy, DevUp};
use crate::gateway;
use folder::Kept;
pub use folder::{Folder, Processes};
use supervisor::Supervisor;

pub const CLUSTER: &str = "dev";
pub const HOST: &str = "127.0.0.1";
pub const APP: &str = "app";
const MAX_RETAINED_WAL_BYTES: u64 = 4 << 30;

pub async fn up(options: DevUp) -> Result<()> {
    let folder = Folder::at(&options.dir)?;
    let _lock = folder.lock()?;
    let proxy_port = Port::reserve(options.port)?;
    let kept = choose(&options, folder.kept()?)?;
    let programs = Programs::find(Some(&kept.pg_bin))?;

    let mut ports = Vec::new();
    let mut addresses = std::collections::BTreeMap::new();
    for name in instance_names(CLUSTER, MAX_INSTANCES) {
        let (postgres, agent) = (Port::reserve(0)?, Port::reserve(0)?);
        addresses.insert(
            name,
            Address { host: HOST.into(), port: postgres.number, agent_port: agent.number },
        );
        ports.extend([postgres, agent]);
    }
    let hosts = ["localhost".to_owned()];
    let authority = Authorities::new(kept.authority.clone(), Default::default(), Timestamp::now());
    let certificates =
        Certificates::keep_or_issue(None, &authority, &addresses, &hosts, Timestamp::now())?;
    let settings = Settings {
        cluster: CLUSTER.into(),
        members: instance_names(CLUSTER, kept.instances),
        addresses,
        listen: None,
        durability: kept.durability,
        detect_after_ms: options.detect_after.as_millis().try_into()?,
        max_lag_bytes: DEFAULT_MAX_LAG_BYTES,
        drain_timeout_ms: DEFAULT_DRAIN_TIMEOUT.as_millis().try_into()?,
        max_retained_wal_bytes: MAX_RETAINED_WAL_BYTES,
        parameters: options.parameters.into_iter().collect(),
        roles: vec![Role::new(APP, kept.password.clone())],
        databases: vec![Database::new(APP, APP)],
        hba: Vec::new(),
        logins: Vec::new(),
        gateway_token: Some(GatewayPass::token(&authority)),
        dev_token: Some(Secret::generate()),
        backups: None,
        is_restored: false,
        restore: None,
        import: None,
    };
    folder.check_version(&programs)?;
    let hosts = vec!["localhost".into(), HOST.into()];
    let pass = GatewayPass::keep_or_issue(None, &authority, &settings, hosts, Timestamp::now())?;
    let bundle = Bundle::new(settings, certificates);
    folder.publish(&kept, &bundle, &pass)?;
    if !bundle.settings.parameters.is_empty() {
        let runner = Runner::new(programs.clone(), &folder.root)?;
        config::check(&runner, &folder.root.join("logs/parameters"), &bundle.settings.parameters)
            .await?;
    }
    Supervisor::new(folder, programs, proxy_port.number)?.run().await
}

/// What was asked for now, or else last time, or else the default.
fn choose(options: &DevUp, before: Option<Kept>) -> Result<Kept> {
    let instances =
        options.instances.map(usize::from).or(before.as_ref().map(|it| it.instances)).unwrap_or(3);
    let asked_durability =
        options.durability.or(before.as_ref().and_then(|it| it.asked_durability));
    let was_required = before.as_ref().is_some_and(|it| it.durability == Durability::Required);
    let default =
        if was_required { Durability::Required } else { Durability::default_for(instances) };
    let remembered = before.as_ref().map(|it| it.pg_bin.as_path()).filter(|dir| dir.exists());
    let programs = Programs::find(options.pg_bin.as_deref().or(remembered))
        .context("install Postgres, or name its folder with --pg-bin")?;
    let (authority, password) = match before {
        Some(before) => (before.authority, before.password),
        None => (Authority::generate(Timestamp::now())?, Secret::generate()),
    };
    let durability = asked_durability.unwrap_or(default);
    Ok(Kept { instances, durability, asked_durability, pg_bin: programs.dir, authority, password })
}

/// A port that is bound but not listened on. Our own servers can take it, and the kernel gives it
/// to nobody else, even while they restart.
struct Port {
    number: u16,
    _socket: TcpSocket,
}

impl Port {
    fn reserve(number: u16) -> Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(number != 0)?;
        if let Err(cause) = socket.bind(SocketAddr::from((Ipv4Addr::LOCALHOST, number))) {
            match cause.kind() {
                std::io::ErrorKind::AddrInUse => {
                    bail!("port {number} is in use; choose another with --port")
                }
                _ => bail!("cannot use port {number} ({cause}); choose another with --port"),
            }
        }
        socket.set_reuseaddr(true)?;
        Ok(Self { number: socket.local_addr()?.port(), _socket: socket })
    }
}

pub async fn proxy(options: DevProxy) -> Result<()> {
    let folder = Folder::at(&options.dir)?;
    let mut pass: GatewayPass = gateway::read_pass(&folder.pass_file())?;
    pass.token = folder.bundle()?.settings.dev_token.unwrap_or(pass.token);
    let listener = TcpListener::bind((HOST, options.port)).await;
    let listener = listener.with_context(|| format!("cannot listen on port {}", options.port))?;
    become_child(options.user.as_deref())?;
    let proxy = Proxy::new(gateway::settings(&pass))?;
    gateway::export_metrics(&proxy, Some(Ipv4Addr::LOCALHOST.into()), options.metrics_port).await?;
    proxy.serve(listener).await;
    Ok(())
}

/// Becomes `user`, if one is given, and arranges to end if `dev up` is killed.
pub fn become_child(user: Option<&str>) -> Result<()> {
    if let Some(user) = user {
        let (uid, gid) = user.split_once(':').context("--user takes UID:GID")?;
        let (uid, gid) = (Uid::from_raw(uid.parse()?), Gid::from_raw(gid.parse()?));
        nix::unistd::setgroups(&[gid])
            .and_then(|()| nix::unistd::setgid(gid))
            .and_then(|()| nix::unistd::setuid(uid))
            // Changing user closes /proc/PID to the new one, and Postgres may need it.
            .and_then(|()| nix::sys::prctl::set_dumpable(true))
            .with_context(|| format!("cannot become user {uid}"))?;
    }
    // Or `ps` would call it `exe`.
    nix::sys::prctl::set_name(c"pgkeel")?;
    Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?)
}
