//! The `pgkeel` binary: every role and every command.

mod agent;
mod backup;
mod cli;
mod cluster;
mod completions;
mod convert;
mod dev;
mod doctor;
mod failover;
mod gateway;
mod inject;
mod install;
mod logs;
mod manifests;
mod monitoring;
mod near;
mod promote;
mod psql;
mod restart;
mod sidecar;
mod status;
mod terminal;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use tokio::runtime::Builder;

use cli::{Cli, Command, DevCommand};

fn main() -> ExitCode {
    let cli = Cli::read();
    let log = cli.log();
    log.start();

    run(cli.command).unwrap_or_else(|cause| {
        match log.is_json {
            true => pgkeel_telemetry::log::say(pgkeel_telemetry::Level::Error, in_one_line(&cause)),
            false => note(format_args!("pgkeel: {}", in_one_line(&cause))),
        }
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> Result<ExitCode> {
    // One thread keeps an agent or a sidecar small. The webhook must not wait for a reconciler.
    let (mut single, mut several) = (Builder::new_current_thread(), Builder::new_multi_thread());
    let runtime = match command {
        Command::Operator(_) => several.worker_threads(2),
        Command::Gateway(_) => &mut several,
        _ => &mut single,
    };
    let runtime = runtime.enable_all().build()?;
    let done = runtime.block_on(async {
        let done = match command {
            Command::Backup(options) => backup::backup(options).await,
            Command::Backups(options) => backup::backups(options).await,
            Command::Restore(options) => backup::restore(options).await,
            Command::Promote(options) => promote::promote(options).await,
            Command::Job => pgkeel_backup::job::run().await,
            Command::Repository { bundle, scratch } => {
                agent::serve_repository(bundle, scratch).await
            }
            Command::Tunnel { bundle, arguments } => {
                pgkeel_backup::tunnel::call(&bundle, &arguments).await
            }
            // Postgres tells their exit codes apart.
            Command::AwaitArchived { run, file } => {
                return Ok(pgkeel_agent::await_archived(&run, &file).await);
            }
            Command::FetchWal { config, newest, name, into } => {
                return Ok(pgkeel_backup::job::fetch_wal(&config, &newest, &name, &into).await);
            }
            Command::Dev(DevCommand::Up(options)) => dev::up(options).await,
            Command::Dev(DevCommand::Proxy(options)) => dev::proxy(options).await,
            Command::Status(options) => status::status(options).await,
            Command::Psql(options) => psql::psql(options).await,
            Command::Logs(options) => logs::logs(options).await,
            Command::Doctor(options) => return doctor::doctor(options).await,
            Command::Monitoring(options) => monitoring::print(options),
            Command::Switchover(options) => failover::switchover(options).await,
            Command::Failover(options) => failover::force(options).await,
            Command::Restart(options) => restart::restart(options).await,
            Command::Install(options) => install::install(options),
            Command::Uninstall => install::uninstall(),
            Command::Chart(options) => install::chart(options),
            Command::Completions(options) => completions::run(options),
            Command::Convert(options) => convert::run(options),
            Command::Inject(options) => inject::run(options),
            Command::Operator(options) => {
                pgkeel_operator::run(kube::Client::try_default().await?, options.into()).await
            }
            Command::Proxy(options) => sidecar::proxy(options).await,
            Command::Gateway(options) => gateway::run(options).await,
            Command::Await(options) => sidecar::await_port(options).await,
            Command::Steward(options) => sidecar::steward(options).await,
            Command::Agent(options) => agent::run(options).await,
            Command::CopyAgent { into } => agent::copy_into(&into),
        };
        done.map(|()| ExitCode::SUCCESS)
    });
    // A thread may be stuck on a stalled volume.
    runtime.shutdown_background();
    done
}

fn say_yaml(manifests: &[serde_json::Value]) -> Result<()> {
    for manifest in manifests {
        say(format_args!(
            "---\n{}",
            serde_saphyr::to_string(manifest)?.strip_suffix('\n').unwrap_or_default()
        ));
    }
    Ok(())
}

/// The chain of causes, without those that the one before has already quoted.
fn in_one_line(error: &anyhow::Error) -> String {
    let mut line = String::new();
    for cause in error.chain() {
        let boxed = || cause.downcast_ref::<Box<kube::Error>>().map(|it| &**it);
        // The client's own wording of these is a dump.
        let (said, is_last) = match cause.downcast_ref::<kube::Error>().or_else(boxed) {
            Some(kube::Error::Api(refusal)) => (refusal.message.clone(), true),
            Some(kube::Error::Service(_) | kube::Error::HyperError(_)) => {
                (format!("cannot reach the API server: {}", error.root_cause()), true)
            }
            _ => (cause.to_string(), false),
        };
        let said = said.trim_end().replace('\n', " ");
        if !line.contains(&said) {
            line = if line.is_empty() { said } else { format!("{line}: {said}") };
        }
        if is_last {
            break;
        }
    }
    line
}

/// Prints a line. A closed pipe is the reader's choice, and no reason to panic.
fn say(text: impl std::fmt::Display) {
    writeln!(std::io::stdout(), "{text}").ok();
}

/// A line for a person, which leaves standard output to programs.
fn note(text: impl std::fmt::Display) {
    writeln!(std::io::stderr(), "{text}").ok();
}

fn warn(text: impl std::fmt::Display) {
    note(format_args!("pgkeel: warning: {text}"));
}
