//! Standing in for init, to be fair to Patroni.
//!
//! It orphans its postmaster, and takes it for running until init has collected it. Some machines'
//! init does that only every few seconds.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use nix::sys::wait::{Id, WaitPidFlag, waitid, waitpid};
use nix::unistd::Pid;

/// From now on, each orphaned Postgres is collected as soon as it ends.
pub fn adopt() -> Result<()> {
    nix::sys::prctl::set_child_subreaper(true)?;
    let list = format!("/proc/self/task/{}/children", Pid::this());
    let is_postgres = |pid: &i32| {
        fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|it| it == "postgres\n")
    };
    std::thread::spawn(move || {
        loop {
            // Only a look: our own children's statuses are for those who started them.
            waitid(Id::All, WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT).ok();
            let children = fs::read_to_string(&list).unwrap_or_default();
            let pids = children.split_whitespace().filter_map(|it| it.parse().ok());
            for pid in pids.filter(is_postgres) {
                waitpid(Pid::from_raw(pid), Some(WaitPidFlag::WNOHANG)).ok();
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    });
    Ok(())
}
