//! Judges a history by the guarantees in docs/failover.md. It shares no code with the product.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use super::history::{Entry, Event, Trial};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Guarantee {
    G1,
    G2,
    G3,
    G4,
    G5,
    /// No statement is sent twice.
    AtMostOnce,
}

#[derive(Debug, Default)]
pub struct Verdict {
    /// How often each was broken, and the first time in words.
    pub broken: BTreeMap<Guarantee, (usize, String)>,
    pub faults: usize,
    pub acknowledged: usize,
    pub reads: usize,
    pub promotions: usize,
    /// Seconds from the end of each round's faults to full strength.
    pub recoveries: Vec<f64>,
}

#[derive(Clone, Copy)]
struct Promise {
    at: f64,
    timeline: u32,
    /// A later primary had acknowledged something by then.
    is_late: bool,
}

struct Round {
    trial: Trial,
    timeline: u32,
    is_witnessed: bool,
}

#[derive(Default)]
struct Checker {
    verdict: Verdict,
    /// Those that are not yet known to be lost.
    promises: HashMap<i64, Promise>,
    timeline: u32,
    round: Option<Round>,
    healed_at: Option<f64>,
    is_audited: bool,
}

pub fn check(history: &[Entry]) -> Verdict {
    let mut checker = Checker::default();
    history.iter().for_each(|entry| checker.take(entry));
    if checker.round.is_some() || checker.healed_at.is_some() || !checker.is_audited {
        let end = history.last().map_or(0.0, |entry| entry.at);
        checker.broke(Guarantee::G5, end, "the history ends before the cluster is whole".into());
    }
    checker.verdict
}

impl Checker {
    fn take(&mut self, &Entry { at, ref event }: &Entry) {
        let trial = self.round.as_ref().map(|round| round.trial);
        match event {
            &Event::Acknowledged { id, timeline } => {
                self.verdict.acknowledged += 1;
                self.verdict.promotions += usize::from((1..timeline).contains(&self.timeline));
                self.promises
                    .insert(id, Promise { at, timeline, is_late: timeline < self.timeline });
                self.timeline = self.timeline.max(timeline);
            }
            Event::Read { began, timeline, absent } => {
                self.verdict.reads += 1;
                // A deposed primary may answer reads for a moment, and is only held to its own past.
                let binds = |it: &Promise| it.at < *began && it.timeline <= *timeline;
                self.miss(at, absent, binds, &format!("a read on timeline {timeline}"));
            }
            Event::Holds { instance, absent, repeated } => {
                self.is_audited = true;
                self.miss(at, absent, |_| true, instance);
                for id in repeated {
                    self.broke(Guarantee::AtMostOnce, at, format!("{instance} has {id} twice"));
                }
            }
            Event::Failed { client, why } if trial == Some(Trial::NoClientFails) => {
                self.broke(Guarantee::G4, at, format!("{client} failed: {why}"));
            }
            Event::Failed { .. } => {}
            &Event::Began { trial } => {
                self.round = Some(Round { trial, timeline: self.timeline, is_witnessed: false });
            }
            Event::Struck { .. } => self.verdict.faults += 1,
            Event::Witnessed { missing, is_promoted, status } => {
                self.round.iter_mut().for_each(|round| round.is_witnessed = true);
                if *is_promoted {
                    self.broke(Guarantee::G3, at, format!("promoted without {missing:?}"));
                } else if !status.contains(&format!("Missing: {}", missing.join(", "))) {
                    self.broke(
                        Guarantee::G3,
                        at,
                        format!("{missing:?} are not named in {status:?}"),
                    );
                }
            }
            Event::Healed => self.end_round(at),
            Event::Recovered => {
                self.verdict.recoveries.extend(self.healed_at.take().map(|it| at - it))
            }
            Event::GaveUp { why } => self.broke(Guarantee::G5, at, why.clone()),
        }
    }

    fn end_round(&mut self, at: f64) {
        self.healed_at = Some(at);
        let Some(Round { trial, timeline, is_witnessed }) = self.round.take() else { return };
        let has_moved = self.timeline > timeline;
        let (guarantee, why) = match trial {
            Trial::NoClientFails if has_moved => (Guarantee::G4, "a healthy primary was replaced"),
            Trial::NobodyIsPromoted if !is_witnessed => (Guarantee::G3, "status said nothing"),
            Trial::AnotherTakesWrites if !has_moved => (Guarantee::G5, "a majority did not serve"),
            _ => return,
        };
        self.broke(guarantee, at, why.into());
    }

    fn miss(&mut self, at: f64, absent: &[i64], binds: impl Fn(&Promise) -> bool, witness: &str) {
        for id in absent {
            let Some(promise) = self.promises.get(id).copied().filter(&binds) else { continue };
            self.promises.remove(id);
            let Promise { at: then, timeline, is_late } = promise;
            let why =
                format!("{witness} lacks {id}, acknowledged at {then:.2} s on timeline {timeline}");
            self.broke(if is_late { Guarantee::G2 } else { Guarantee::G1 }, at, why);
        }
    }

    fn broke(&mut self, guarantee: Guarantee, at: f64, why: String) {
        self.verdict.broken.entry(guarantee).or_insert((0, format!("at {at:.2} s, {why}"))).0 += 1;
    }
}

impl Verdict {
    pub fn lost(&self) -> usize {
        [Guarantee::G1, Guarantee::G2].iter().filter_map(|it| Some(self.broken.get(it)?.0)).sum()
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { faults, promotions, acknowledged, reads, .. } = self;
        write!(f, "{faults} faults, {promotions} new primaries, {reads} reads, ")?;
        write!(f, "{acknowledged} commits acknowledged, {} lost", self.lost())?;
        let mut recoveries = self.recoveries.clone();
        recoveries.sort_by(f64::total_cmp);
        if let (Some(median), Some(most)) =
            (recoveries.get(recoveries.len() / 2), recoveries.last())
        {
            let rounds = recoveries.len();
            write!(f, "\n{rounds} recoveries: median {median:.0} s, longest {most:.0} s")?;
        }
        for (guarantee, (count, first)) in &self.broken {
            write!(f, "\n{guarantee:?} was broken {count} times, first {first}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Guarantee::*;
    use super::*;

    fn told(id: i64, timeline: u32) -> Event {
        Event::Acknowledged { id, timeline }
    }

    fn holds(absent: &[i64], repeated: &[i64]) -> Event {
        Event::Holds { instance: "a".into(), absent: absent.into(), repeated: repeated.into() }
    }

    fn witnessed(is_promoted: bool, status: &str) -> Event {
        Event::Witnessed {
            missing: vec!["a".into(), "b".into()],
            is_promoted,
            status: status.into(),
        }
    }

    /// The round's events come a second apart, from the third second, after the commit 1.
    fn broken(trial: Trial, events: &[Event]) -> Vec<Guarantee> {
        let (before, after) =
            ([told(1, 1), Event::Began { trial }], [Event::Healed, Event::Recovered]);
        let all = [&before, events, &after, &[holds(&[], &[])]].concat();
        let entry = |(at, event)| Entry { at: f64::from(at), event };
        check(&(1..).zip(all).map(entry).collect::<Vec<_>>()).broken.into_keys().collect()
    }

    #[test]
    fn a_commit_is_lost_only_if_it_was_promised_to_whoever_lacks_it() {
        let broken = |events: &[Event]| broken(Trial::Nothing, events);
        let read = |began, timeline| Event::Read { began, timeline, absent: vec![2] };
        assert_eq!(broken(&[holds(&[2], &[])]), []);
        assert_eq!(broken(&[holds(&[1], &[])]), [G1]);
        assert_eq!(broken(&[told(2, 2), read(2.5, 2), read(4.5, 1)]), []);
        assert_eq!(broken(&[told(2, 1), read(3.5, 2)]), [G1]);
        assert_eq!(broken(&[told(2, 2), told(3, 1), holds(&[3], &[])]), [G2]);
        assert_eq!(broken(&[holds(&[], &[1])]), [AtMostOnce]);
    }

    #[test]
    fn each_trial_can_be_passed_and_failed() {
        let failed = [Event::Failed { client: "a".into(), why: "reset".into() }];
        assert_eq!(broken(Trial::Nothing, &failed), []);
        assert_eq!(broken(Trial::NoClientFails, &failed), [G4]);
        assert_eq!(broken(Trial::NoClientFails, &[told(2, 2)]), [G4]);
        assert_eq!(broken(Trial::NobodyIsPromoted, &[witnessed(false, "Missing: a, b.")]), []);
        assert_eq!(broken(Trial::NobodyIsPromoted, &[witnessed(true, "Missing: a, b.")]), [G3]);
        assert_eq!(broken(Trial::NobodyIsPromoted, &[witnessed(false, "Missing: a.")]), [G3]);
        assert_eq!(broken(Trial::NobodyIsPromoted, &[]), [G3]);
        assert_eq!(broken(Trial::AnotherTakesWrites, &[told(2, 2)]), []);
        assert_eq!(broken(Trial::AnotherTakesWrites, &[told(2, 1)]), [G5]);
    }

    #[test]
    fn a_cluster_that_stays_down_and_a_history_that_is_cut_short_both_fail() {
        assert_eq!(broken(Trial::Nothing, &[Event::GaveUp { why: "down".into() }]), [G5]);
        assert!(check(&[Entry { at: 1.0, event: told(1, 1) }]).broken.contains_key(&G5));
    }
}
