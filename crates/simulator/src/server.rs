//! A model of one instance's volume and Postgres, and of what each step does to them.

use std::collections::BTreeMap;

use pgkeel_election::{
    Data, Link, Lsn, Name, Position, Postgres, Primary, Record, Shutdown, Standby, Step, Upstream,
    Vitals,
};

use crate::wal::{Entry, Wal};

#[derive(Debug)]
pub struct Server {
    // On the volume.
    pub wal: Wal,
    pub data: Data,
    pub saved: Option<Record>,
    // In memory.
    pub postgres: Postgres,
    pub wal_end: Option<Position>,
    /// Whom the WAL receiver asks for WAL.
    pub source: Option<Upstream>,
    pub links: BTreeMap<Name, Link>,
    /// The commits that wait for standbys.
    pub waiting: Vec<Lsn>,
}

impl Default for Server {
    fn default() -> Self {
        Self {
            wal: Wal::default(),
            data: Data::Empty,
            saved: None,
            postgres: Postgres::Stopped { clean: true },
            wal_end: None,
            source: None,
            links: BTreeMap::new(),
            waiting: Vec::new(),
        }
    }
}

impl Server {
    pub fn primary(&self) -> Option<&Primary> {
        if let Postgres::Primary(primary) = &self.postgres { Some(primary) } else { None }
    }

    pub fn is_whole(&self) -> bool {
        matches!(self.data, Data::Whole { .. })
    }

    pub fn is_running(&self) -> bool {
        !matches!(self.postgres, Postgres::Stopped { .. })
    }

    pub fn is_admitting(&self) -> bool {
        self.primary().is_some_and(|primary| primary.admitting)
    }

    pub fn halt(&mut self, clean: bool) {
        if self.is_running() {
            self.postgres = Postgres::Stopped { clean };
        }
        self.source = None;
        self.links.clear();
        self.waiting.clear();
    }

    pub fn write(&mut self, id: u64) {
        self.wal.push(Entry { id, timeline: self.wal.end().timeline });
    }

    /// What is done first, and stays done if the step is cut short.
    pub fn begin(&mut self, step: &Step) {
        match step {
            Step::Clone { .. } => (self.data, self.wal) = (Data::Empty, Wal::default()),
            Step::Rewind { from, .. } => self.data = Data::Rewinding { source: from.claim },
            Step::Promote { .. } if !self.is_running() => self.start_standby(),
            _ => {}
        }
        use Step::{Clone, Follow, Promote, Resume, Rewind};
        if let Clone { .. } | Rewind { .. } | Follow(_) | Promote { .. } | Resume { .. } = step {
            self.wal_end = None;
        }
    }

    /// Ends a step. `source` is the WAL of the primary that it names, if that can be reached, and
    /// `id` is for a record that it writes.
    pub fn finish(&mut self, step: &Step, source: Option<&Wal>, id: u64) {
        match (step, source) {
            (Step::Initialize { data }, _) => {
                self.wal = Wal::default();
                self.wal.push(Entry { id, timeline: 1 });
                self.data = Data::Whole { id: *data };
            }
            (Step::Clone { from, data, .. } | Step::Rewind { from, data, .. }, Some(source)) => {
                self.wal.rewind_to(source);
                self.data = Data::Joining { id: *data, source: from.claim };
            }
            (Step::Clone { .. } | Step::Rewind { .. }, None) => {}
            (Step::Accept, _) => {
                self.data = self.data.id().map_or(Data::Empty, |id| Data::Whole { id })
            }
            (Step::Disown, _) => self.data = Data::Unusable,
            (Step::Measure, _) => self.wal_end = Some(self.wal.end()),
            (Step::Follow(upstream), _) => {
                self.postgres = Postgres::Standby(Standby {
                    upstream: Some(upstream.claim),
                    ..Standby::default()
                });
                self.source = Some(upstream.clone());
            }
            (Step::Fence, _) if self.is_running() => self.start_standby(),
            (Step::Fence, _) => {}
            (Step::Promote { .. }, _) if !self.is_running() => {}
            (Step::Promote { claim, rule, .. } | Step::Resume { claim, rule }, _) => {
                if let Step::Promote { timeline, .. } = step {
                    self.wal.push(Entry { id, timeline: *timeline });
                }
                self.source = None;
                self.postgres = Postgres::Primary(Primary {
                    claim: *claim,
                    rule: rule.clone(),
                    admitting: false,
                    drained: false,
                    stalled: false,
                    vitals: None,
                });
            }
            (Step::Stop(how), _) => self.halt(*how == Shutdown::Fast),
            (Step::Require(_) | Step::Admit | Step::Drain, _) => self.adjust(step),
        }
    }

    /// What the agent's next query would return.
    pub fn sample(&mut self) {
        match &mut self.postgres {
            Postgres::Stopped { .. } => {}
            Postgres::Standby(standby) => {
                standby.consistent = true;
                standby.replayed = self.wal.end().lsn;
            }
            Postgres::Primary(primary) => {
                primary.vitals = Some(Vitals {
                    system_id: self.wal.entries().first().map_or(0, |entry| entry.id),
                    timeline: self.wal.end().timeline,
                    history: self.wal.history().clone(),
                    flushed: self.wal.end().lsn,
                    links: self.links.clone(),
                });
            }
        }
    }

    fn start_standby(&mut self) {
        self.postgres = Postgres::Standby(Standby::default());
        self.source = None;
    }

    fn adjust(&mut self, step: &Step) {
        let Postgres::Primary(primary) = &mut self.postgres else { return };
        match step {
            Step::Require(rule) => primary.rule = rule.clone(),
            Step::Admit => primary.admitting = true,
            _ => primary.drained = true,
        }
        primary.vitals = None;
    }
}
