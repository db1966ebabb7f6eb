//! Which server a session belongs on, and for how long.

use pgkeel_election::{Address, Id, Lsn, Name, Position, Route, RouteState};

use crate::Proxy;

/// An instance's time in one role.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tenure {
    incarnation: Id,
    role: Role,
    forced_epoch: u64,
    lossy_timeline: u32,
    timeline: u32,
    fork: Option<Position>,
    pub address: Address,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Role {
    Primary { epoch: u64 },
    Standby { name: Name },
}

impl Tenure {
    /// Where a new session goes. `turn` picks among the standbys.
    pub fn of(route: &Route, prefers_replica: bool, turn: u64) -> Option<Self> {
        let standbys = route
            .standbys
            .iter()
            .filter(|it| prefers_replica && route.primary.as_ref() != Some(it));
        let standbys: Vec<_> = standbys.collect();
        let (role, address) =
            match turn.checked_rem(standbys.len() as u64).map(|at| standbys[at as usize]) {
                Some(name) => (Role::Standby { name: name.clone() }, route.addresses.get(name)?),
                None => (Role::Primary { epoch: route.epoch }, route.serving_address()?),
            };
        let Route { incarnation, forced_epoch, lossy_timeline, timeline, fork, .. } = *route;
        Some(Self {
            incarnation,
            role,
            forced_epoch,
            lossy_timeline,
            timeline,
            fork,
            address: address.clone(),
        })
    }

    pub fn is_primary(&self) -> bool {
        matches!(self.role, Role::Primary { .. })
    }

    /// A connection that survived would hide such a loss. `wal_end` is where a session's commits
    /// end, if that is known.
    pub fn may_lack_commits_of(&self, earlier: &Self, wal_end: Option<Lsn>) -> bool {
        let has_them = self
            .fork
            .zip(wal_end)
            .is_some_and(|(fork, end)| fork.timeline == earlier.timeline && fork.lsn >= end);
        (self.incarnation, self.forced_epoch) != (earlier.incarnation, earlier.forced_epoch)
            || (self.lossy_timeline != earlier.lossy_timeline && !has_them)
    }

    /// Returns when the primary has been deposed, or the standby is one no longer.
    pub async fn ended(&self, proxy: &Proxy) {
        let is_over = |route: &Route| {
            route.incarnation != self.incarnation
                || match &self.role {
                    Role::Primary { epoch } => route.epoch != *epoch,
                    Role::Standby { name } if route.primary.as_ref() == Some(name) => true,
                    Role::Standby { name } => {
                        route.state == RouteState::Serving && !route.standbys.contains(name)
                    }
                }
        };
        proxy.routes.clone().wait_for(|route| route.as_ref().is_some_and(is_over)).await.ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn under_async_a_session_goes_on_only_if_the_fork_is_past_its_commits() {
        let on = |timeline, fork| Tenure {
            incarnation: Id(1),
            role: Role::Primary { epoch: 1 },
            forced_epoch: 0,
            lossy_timeline: timeline,
            timeline,
            fork,
            address: Address { host: String::new(), port: 1, agent_port: 2 },
        };
        let (old, new) = (on(1, None), on(2, Some(Position { timeline: 1, lsn: Lsn(50) })));
        let lacks =
            [None, Some(Lsn(51)), Some(Lsn(50))].map(|end| new.may_lack_commits_of(&old, end));
        assert_eq!(lacks, [true, true, false]);
        assert!(!old.may_lack_commits_of(&old, None));
        assert!(Tenure { forced_epoch: 2, ..new }.may_lack_commits_of(&old, Some(Lsn(0))));
    }
}
