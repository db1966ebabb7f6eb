//! Two sessions that are told the same: one through the proxy, one on a server that never moves.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use pgkeel_e2e::{Database, explain};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Error, NoTls, Row, SimpleQueryMessage, Statement};

use super::statements::{Author, HOLDS, OPTIONS, SLOTS, Step, probe};

const ANSWER_LIMIT: Duration = Duration::from_secs(120);

pub struct Twins {
    pub author: Author,
    /// Whether it has done anything for which it may be closed.
    pub is_risky: bool,
    direct: Side,
    proxied: Side,
    /// Has the server's last words, if they came between two statements.
    connection: JoinHandle<Result<(), Error>>,
    history: Vec<String>,
}

struct Side {
    client: Client,
    slots: [Option<(String, Statement)>; SLOTS],
}

/// The proxied session has ended, for this reason.
#[derive(Debug)]
pub struct Closed(pub String);

impl Twins {
    pub async fn open(direct: &Database, proxied: &Database, mut author: Author) -> Result<Self> {
        let (mut direct, mut proxied, options) =
            (direct.clone(), proxied.config.clone(), author.pick(OPTIONS));
        direct.config.options(options);
        let (client, connection) = proxied.options(options).connect(NoTls).await?;
        let opening = format!("session {}, with options: {options}", author.session);
        let side = |client| Side { client, slots: Default::default() };
        Ok(Self {
            author,
            is_risky: false,
            connection: tokio::spawn(connection),
            direct: side(direct.connect().await?),
            proxied: side(client),
            history: vec![opening],
        })
    }

    /// Fails unless both answer alike, or the proxied one is closed.
    pub async fn run(&mut self, steps: Vec<Step>) -> Result<Option<Closed>> {
        for step in steps {
            self.note(format!("{step:?}"));
            if let Some(closed) = self.both(&step).await? {
                return Ok(Some(closed));
            }
        }
        Ok(None)
    }

    pub async fn probe(&mut self) -> Result<Option<Closed>> {
        let kept = (0..SLOTS).map(|slot| Step::Execute(slot, "probe".into()));
        for step in probe(self.author.session).into_iter().chain(kept) {
            if let Some(closed) = self.both(&step).await? {
                return Ok(Some(closed));
            }
        }
        Ok(None)
    }

    pub async fn holds_something(&mut self) -> Result<bool> {
        Ok(self.direct.answer(&Step::Simple(HOLDS.into())).await?.len() > 1)
    }

    pub fn note(&mut self, event: String) {
        self.history.push(event);
    }

    pub fn history(&self) -> String {
        self.history.join("\n    ")
    }

    async fn both(&mut self, step: &Step) -> Result<Option<Closed>> {
        let answers = async { tokio::join!(self.direct.answer(step), self.proxied.answer(step)) };
        let (direct, proxied) = timeout(ANSWER_LIMIT, answers).await?;
        let is_fatal = |it: &Error| it.as_db_error().is_none_or(|it| it.severity() == "FATAL");
        let proxied = match proxied {
            Err(cause) if is_fatal(&cause) => {
                let last_words = match cause.code() {
                    Some(_) => None,
                    None => timeout(ANSWER_LIMIT, &mut self.connection).await??.err(),
                };
                return Ok(Some(Closed(format!("{:#}", explain(last_words.unwrap_or(cause))))));
            }
            other => other,
        };
        let comparable = |answer: Result<Vec<String>, Error>| {
            answer.or_else(|it| Ok(vec![it.code().ok_or_else(|| anyhow!("{it}"))?.code().into()]))
        };
        let [direct, proxied]: [Result<_>; 2] = [direct, proxied].map(comparable);
        let (direct, proxied) = (direct?, proxied?);
        // A typing error in the lists would be answered alike, and test nothing.
        ensure!(!["42601", "42602", "42883"].iter().any(|it| direct == [*it]), "it is not valid");
        let only = |these: &[String], others: &[String]| {
            these.iter().filter(|it| !others.contains(it)).cloned().collect::<Vec<_>>()
        };
        ensure!(
            direct == proxied,
            "{:?} directly, but {:?} through the proxy, for {:.90}",
            only(&direct, &proxied),
            only(&proxied, &direct),
            format!("{step:?}")
        );
        Ok(None)
    }
}

impl Side {
    /// Each row, and in the simple protocol each command's count.
    async fn answer(&mut self, step: &Step) -> Result<Vec<String>, Error> {
        let first_column = |rows: Vec<Row>| {
            rows.iter().map(|row| format!("{:?}", row.try_get::<_, &str>(0).ok())).collect()
        };
        match step {
            Step::Simple(sql) => return self.simple(sql).await,
            Step::Bound(sql, values) => {
                let values: Vec<_> = values.iter().map(|it| it as &(dyn ToSql + Sync)).collect();
                return self.client.query(sql, &values).await.map(first_column);
            }
            Step::Prepare(slot, sql) => {
                let sql = format!("{sql} -- slot {slot}");
                self.slots[*slot] = None;
                self.slots[*slot] = Some((sql.clone(), self.client.prepare(&sql).await?));
            }
            Step::Execute(slot, value) => {
                if let Some((_, statement)) = &self.slots[*slot] {
                    return self.client.query(statement, &[value]).await.map(first_column);
                }
            }
            Step::Close(slot) => self.slots[*slot] = None,
            Step::Deallocate(slot) => {
                // The driver has chosen its name, and not the same on both sides.
                let named = "SELECT name FROM pg_prepared_statements WHERE statement = $1";
                if let Some((sql, _)) = &self.slots[*slot]
                    && let Some(row) = self.client.query_opt(named, &[sql]).await?
                {
                    return self.simple(&format!("DEALLOCATE {}", row.get::<_, &str>(0))).await;
                }
            }
        }
        Ok(Vec::new())
    }

    async fn simple(&self, sql: &str) -> Result<Vec<String>, Error> {
        let line = |message| match message {
            SimpleQueryMessage::Row(row) => {
                let columns = (0..row.len()).map(|at| row.try_get(at).ok().flatten());
                Some(columns.map(|it| it.unwrap_or("NULL")).collect::<Vec<_>>().join(" | "))
            }
            SimpleQueryMessage::CommandComplete(count) => Some(format!("({count})")),
            _ => None,
        };
        Ok(self.client.simple_query(sql).await?.into_iter().filter_map(line).collect())
    }
}
