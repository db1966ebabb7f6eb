//! What a seed stands for. A seed fixes the faults and their times, but not how Postgres answers.

use std::fmt;
use std::time::Duration;

use fastrand::Rng;

/// Each round begins and ends at full strength.
#[derive(Clone, Debug, PartialEq)]
pub enum Round {
    /// Faults that overlap each other, and the operation.
    Storm { during: Option<Operation>, strikes: Vec<Strike> },
    /// The operator and the API server are lost, and nothing else.
    Blackout { strikes: Vec<Strike> },
    /// The primary and a standby are frozen until status names them.
    NoQuorum,
    /// The primary is cut off from its standbys until another takes writes.
    LostPrimary,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Switchover,
    Rewind,
    Scale(u8),
    Roll,
    Backup,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Strike {
    pub after: Duration,
    pub lasts: Duration,
    pub fault: Fault,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Kill(Process),
    Freeze(Process),
    DeletePod(Victim),
    Partition(Victim, Peer, Way),
    /// Its node is unplugged, kubelet and all.
    Unplug(Victim),
    Loss(Victim),
    Delay(Victim),
    SlowApiServer,
    DeleteRecord,
    RollRecordBack,
    FillVolume(Victim),
    WipeVolume(Victim),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Process {
    Agent(Victim),
    Postmaster(Victim),
    /// Those of Postgres's children that have this in their title.
    Child(Victim, &'static str),
    WholePod(Victim),
    MeshProxy(Victim),
    ApplicationsMeshProxy,
    Sidecar,
    Gateway,
    Operator,
    ApiServer,
    Repository,
    BackupJob,
}

/// An instance, by what it is when the fault strikes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Victim {
    Primary,
    /// The primary at the round's beginning.
    FirstPrimary,
    Standby(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Peer {
    Standby(usize),
    Everyone,
    ApiServer,
}

/// Which packets between the victim and its peer are dropped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Both,
    Outgoing,
    Incoming,
    /// It can call the peer, but the peer cannot call it.
    IncomingCalls,
}

impl fmt::Display for Round {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Storm { during: Some(operation), .. } => write!(f, "Storm during {operation:?}"),
            Self::Storm { during: None, .. } => write!(f, "Storm"),
            Self::Blackout { .. } => write!(f, "Blackout"),
            Self::NoQuorum | Self::LostPrimary => write!(f, "{self:?}"),
        }
    }
}

/// Rounds without end. Each cycle has every kind, in an order of its own.
pub fn rounds(seed: u64) -> impl Iterator<Item = Round> {
    use Operation::*;
    let mut rng = Rng::with_seed(seed);
    let cycle = move || {
        let rng = &mut rng;
        let mut acts = vec![vec![blackout(rng)], vec![Round::NoQuorum], vec![Round::LostPrimary]];
        for during in [None, None, Some(Switchover), Some(Rewind), Some(Roll), Some(Backup)] {
            acts.push(vec![storm(rng, during)]);
        }
        // The other rounds count on three instances.
        acts.push([rng.u8(4..=5), 3].map(|to| storm(rng, Some(Scale(to)))).into());
        rng.shuffle(&mut acts);
        acts.concat()
    };
    std::iter::repeat_with(cycle).flatten()
}

/// One round for each of G1, G3 and G4.
pub fn sample(seed: u64) -> Vec<Round> {
    let rng = &mut Rng::with_seed(seed);
    vec![blackout(rng), Round::NoQuorum, storm(rng, Some(Operation::Switchover))]
}

fn storm(rng: &mut Rng, during: Option<Operation>) -> Round {
    let span = match during {
        Some(Operation::Switchover | Operation::Rewind) => 3000,
        Some(Operation::Roll | Operation::Scale(_)) => 12_000,
        Some(Operation::Backup) | None => 7000,
    };
    let mut faults: Vec<_> = (0..rng.usize(6..=10)).map(|_| fault(rng)).collect();
    // A second lost copy may rightly need a person, and an instance in mid-rewind is one.
    if during != Some(Operation::Rewind) && rng.u8(..4) == 0 {
        faults[0] = Fault::WipeVolume(victim(rng));
    } else if during == Some(Operation::Backup) {
        let process = pick(rng, [Process::Repository, Process::BackupJob]);
        faults[0] = pick(rng, [Fault::Kill(process), Fault::Freeze(process)]);
    }
    let mut strikes: Vec<_> = faults.into_iter().map(|it| strike(rng, it, span)).collect();
    // Later, the others may be in mid-rewind themselves.
    strikes[0].after = Duration::ZERO;
    Round::Storm { during, strikes }
}

fn blackout(rng: &mut Rng) -> Round {
    let operator = pick(rng, [Fault::Kill(Process::Operator), Fault::Freeze(Process::Operator)]);
    let unreachable = Fault::Partition(Victim::Primary, Peer::ApiServer, way(rng));
    let faults = [operator, unreachable, Fault::SlowApiServer];
    let mut strikes: Vec<_> = faults.map(|it| strike(rng, it, 2000)).into();
    let (after, lasts) = (Duration::from_secs(2), Duration::from_secs(8));
    strikes.push(Strike { after, lasts, fault: Fault::Freeze(Process::ApiServer) });
    Round::Blackout { strikes }
}

/// Some end before anybody suspects, and some outlast an election.
fn strike(rng: &mut Rng, fault: Fault, span: u64) -> Strike {
    let [after, lasts] = [rng.u64(..span), rng.u64(500..8000)].map(Duration::from_millis);
    Strike { after, lasts, fault }
}

fn fault(rng: &mut Rng) -> Fault {
    let victim = victim(rng);
    match rng.u8(..24) {
        0..6 => Fault::Kill(process(rng, victim)),
        6..11 => Fault::Freeze(process(rng, victim)),
        11..16 => {
            let standby = Peer::Standby(rng.usize(..4));
            let peer = pick(rng, [standby, standby, Peer::Everyone, Peer::ApiServer]);
            Fault::Partition(victim, peer, way(rng))
        }
        16 => Fault::DeletePod(victim),
        17 => Fault::Unplug(victim),
        18 => Fault::Loss(victim),
        19 => Fault::Delay(victim),
        20 => Fault::SlowApiServer,
        21 => Fault::DeleteRecord,
        22 => Fault::RollRecordBack,
        _ => Fault::FillVolume(victim),
    }
}

fn process(rng: &mut Rng, victim: Victim) -> Process {
    use Process::*;
    let title = pick(rng, ["walsender", "walreceiver", "checkpointer", "startup", "app app"]);
    let (own, shared) = (
        [
            Agent(victim),
            Postmaster(victim),
            Child(victim, title),
            WholePod(victim),
            MeshProxy(victim),
        ],
        [ApplicationsMeshProxy, Sidecar, Gateway, Operator],
    );
    if rng.u8(..4) > 0 { pick(rng, own) } else { pick(rng, shared) }
}

fn victim(rng: &mut Rng) -> Victim {
    let standby = Victim::Standby(rng.usize(..4));
    pick(rng, [Victim::Primary, Victim::Primary, Victim::FirstPrimary, standby, standby])
}

fn way(rng: &mut Rng) -> Way {
    pick(rng, [Way::Both, Way::Outgoing, Way::Incoming, Way::IncomingCalls])
}

fn pick<T: Copy, const N: usize>(rng: &mut Rng, among: [T; N]) -> T {
    among[rng.usize(..N)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_always_gives_the_same_rounds() {
        let first = |seed| rounds(seed).take(30).collect::<Vec<_>>();
        assert_eq!(first(7), first(7));
        assert_ne!(first(7), first(8));
    }
}
