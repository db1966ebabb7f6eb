//! What a database's functions, triggers and views may do to the sessions that use them.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use tokio::time::Instant;

use super::batch::{Exchange, Trouble};
use super::lexer::Quoting;
use super::scan::{Effects, Place, Scanner, hash};
use super::trail::{FIRST_USER_OID, Words};
use crate::message::Fields;
use crate::reason::Reason;

const ASK: &[u8] = include_bytes!("survey.sql");
/// `setseed`, `set_config`, the session-level advisory locks, and setting up a replication origin.
const CALLS: &[u8] = b":funcid (1599|2078|288[0-9]|289[0-2]|6006) ";

#[derive(Debug, Default)]
pub struct Survey {
    /// Every custom setting that any code names.
    pub names: BTreeSet<Vec<u8>>,
    /// Of the code that runs without being named.
    unnamed: Risk,
    /// Of functions and all that they call, by the hash of their name.
    named: HashMap<u32, Risk>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Risk {
    pub is_stateful: bool,
    pub hides: Option<Reason>,
}

impl Risk {
    fn or(self, other: Self) -> Self {
        Self {
            is_stateful: self.is_stateful || other.is_stateful,
            hides: self.hides.or(other.hides),
        }
    }
}

struct Routine {
    name: Option<u32>,
    effects: Effects,
    words: Vec<u32>,
}

impl Routine {
    fn read([name, language, text, settings]: [&[u8]; 4]) -> Self {
        let (mut effects, mut words) = (Effects::default(), Vec::new());
        match language {
            b"sql" | b"plpgsql" => {
                let word = |hash| words.push(hash);
                Scanner { effects: &mut effects, word, naming: BTreeSet::new() }.scan(
                    text,
                    Quoting::Plain,
                    Place::Body,
                );
            }
            // Postgres can list what an extension has changed, but only while it lives.
            b"c" => effects.is_stateful = true,
            // Such languages have variables that last for the session.
            _ => effects.hide(Reason::HiddenState),
        }
        settings.split(|it| *it == b' ').for_each(|it| effects.name(it));
        // A client's encoding could spell these otherwise.
        if !effects.names.iter().all(|it| it.is_ascii()) {
            effects.names.retain(|it| it.is_ascii());
            effects.hide(Reason::ComputedName);
        }
        words.sort_unstable();
        words.dedup();
        Self { name: (!name.is_empty() && name.is_ascii()).then(|| hash(name)), effects, words }
    }
}

impl Survey {
    async fn take(exchange: &mut Exchange<'_>) -> Result<Self, Trouble> {
        exchange.prepare(ASK);
        exchange.execute(&[FIRST_USER_OID.to_string().as_bytes(), CALLS]);
        let mut routines = Vec::new();
        let read = |tag, row: &[u8]| {
            let values = Fields(row).values().filter(|_| tag == b'D');
            routines.extend(values.and_then(|it| it.try_into().ok()).map(Routine::read));
        };
        exchange.run(read).await?;
        Ok(Self::of(routines))
    }

    fn of(routines: Vec<Routine>) -> Self {
        let mut survey = Self::default();
        // Each round takes risks from callees to their callers. They only grow, so this ends.
        let mut has_grown = true;
        while std::mem::take(&mut has_grown) {
            for Routine { name, effects, words } in &routines {
                let own = Risk { is_stateful: effects.is_stateful, hides: effects.hides };
                let risk =
                    words.iter().filter_map(|it| survey.named.get(it)).fold(own, |a, b| a.or(*b));
                if risk != Risk::default() {
                    let known =
                        name.map_or(&mut survey.unnamed, |it| survey.named.entry(it).or_default());
                    has_grown |= std::mem::replace(known, known.or(risk)) != *known;
                }
            }
        }
        survey.names = routines.into_iter().flat_map(|it| it.effects.names).collect();
        survey
    }

    /// To a session that has used `words`.
    pub fn risk(&self, words: &Words) -> Risk {
        let named = self.named.iter().filter(|(name, _)| words.may_hold(**name));
        named.fold(self.unnamed, |all, (_, risk)| all.or(*risk))
    }
}

type Latest = Arc<tokio::sync::Mutex<Option<(Instant, Arc<Survey>)>>>;

/// The latest survey for each role and database. One does for all the sessions of a move.
#[derive(Default)]
pub struct Surveys(Mutex<HashMap<Vec<u8>, Latest>>);

impl Surveys {
    /// One that was begun no earlier than `since`.
    pub async fn get(
        &self,
        scope: Vec<u8>,
        since: Instant,
        exchange: &mut Exchange<'_>,
    ) -> Result<Arc<Survey>, Trouble> {
        let latest =
            self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(scope).or_default().clone();
        let mut latest = latest.lock().await;
        if let Some((_, survey)) = latest.as_ref().filter(|(at, _)| *at >= since) {
            return Ok(survey.clone());
        }
        let (began, survey) = (Instant::now(), Arc::new(Survey::take(exchange).await?));
        *latest = Some((began, survey.clone()));
        Ok(survey)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::carry::Trail;
    use crate::frame::Frame;

    fn risk(routines: &[[&str; 3]], sql: &str) -> Risk {
        let read = |[name, language, text]: &[&str; 3]| {
            Routine::read([name, language, text, ""].map(str::as_bytes))
        };
        let mut trail = Trail::default();
        trail.request(&Frame { tag: Some(b'Q'), body: sql.as_bytes(), left: 0 }, 0);
        Survey::of(routines.iter().map(read).collect()).risk(&trail.words)
    }

    #[test]
    fn a_risk_reaches_the_sessions_that_may_have_run_its_code() {
        let mut routines = vec![
            ["outer", "sql", "SELECT Middle()"],
            ["middle", "plpgsql", "BEGIN PERFORM inner(); PERFORM outer(); END"],
            ["inner", "sql", "SELECT set_config($1, $2, false)"],
            ["locker", "sql", "SELECT pg_advisory_lock(1)"],
            ["", "plpgsql", "BEGIN NEW.at = now(); RETURN NEW; END"],
        ];
        assert_eq!(risk(&routines, "SELECT 'outer()'"), Risk::default());
        assert_eq!(risk(&routines, "SELECT locker()"), Risk { is_stateful: true, hides: None });
        assert_eq!(risk(&routines, "SELECT OUTER()").hides, Some(Reason::ComputedName));
        routines.push(["", "plpgsql", "BEGIN PERFORM middle(); END"]);
        assert_eq!(risk(&routines, "TABLE t").hides, Some(Reason::ComputedName));
    }
}
