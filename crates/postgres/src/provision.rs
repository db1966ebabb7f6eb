//! Declared roles and databases. None of them is ever dropped.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use pgkeel_bundle::{Attributes, Database, Role, Settings};
use pgkeel_link::Secret;
use pgkeel_link::scram::Verifier;
use postgres_protocol::escape::{escape_identifier, escape_literal};
use postgres_protocol::password::scram_sha_256;
use tokio_postgres::types::Type;

use crate::session::{Session, in_time};

/// Creating a database waits for a checkpoint in Postgres 14.
const LIMIT: Duration = Duration::from_secs(300);
/// The connection limit of a database whose first SQL has yet to run. It is the one mark that
/// `CREATE DATABASE` can set, and a transaction can take off.
const UNFINISHED: i32 = i32::MAX - 1;

impl Session {
    /// `run` and `port` lead to this server's socket. One failure holds up nothing else, so that a
    /// misspelt extension cannot keep a password from changing.
    pub async fn provision(&self, settings: &Settings, run: &Path, port: u16) -> Result<()> {
        let about = |role: &Role| format!("cannot set up role {:?}", role.name);
        let mut outcome = Ok(());
        for role in &settings.roles {
            outcome = outcome.and(self.keep_role(role).await.with_context(|| about(role)));
        }
        for role in &settings.roles {
            outcome = outcome.and(self.keep_attributes(role).await.with_context(|| about(role)));
        }
        for database in &settings.databases {
            let kept = self.keep_database(database, run, port).await;
            outcome = outcome
                .and(kept.with_context(|| format!("cannot set up database {:?}", database.name)));
        }
        let dropped = self.drop_old_logins(&settings.logins).await;
        outcome.and(dropped.context("cannot drop an old access's role"))
    }

    async fn keep_role(&self, role: &Role) -> Result<()> {
        let found = format!(
            "SELECT rolpassword FROM pg_authid WHERE rolname = {}",
            escape_literal(&role.name)
        );
        let name = escape_identifier(&role.name);
        let rows = self.rows(&found).await?;
        let fits =
            |text| Verifier::parse(text).is_some_and(|it| it.accepts(role.password.expose()));
        let statement =
            match rows.first().map(|row| row.try_get::<_, Option<&str>>(0)).transpose()? {
                None if role.attributes.login == Some(false) => format!("CREATE ROLE {name}"),
                None => format!("CREATE ROLE {name} LOGIN"),
                // A new salt would void the keys with which the gateway's sessions log in again.
                Some(Some(verifier)) if fits(verifier) => return Ok(()),
                Some(_) => format!("ALTER ROLE {name}"),
            };
        // Hashed here, so that the password itself is in no statement.
        let verifier = escape_literal(&scram_sha_256(role.password.expose().as_bytes()));
        self.execute(&format!("{statement} PASSWORD {verifier}")).await
    }

    async fn keep_attributes(&self, role: &Role) -> Result<()> {
        let (name, attributes) = (escape_identifier(&role.name), &role.attributes);
        if let options @ [_, ..] = &options(attributes)[..] {
            self.execute(&format!("ALTER ROLE {name} {}", options.join(" "))).await?;
        }
        self.keep_memberships(role).await
    }

    /// Of those of `roles` that may log in now.
    pub async fn verifiers(
        &self,
        roles: &[Role],
        with_superusers: bool,
    ) -> Result<BTreeMap<String, Secret>> {
        let sql = "SELECT rolname::text, rolpassword FROM pg_authid WHERE rolpassword IS NOT NULL \
            AND rolcanlogin AND ($2 OR NOT rolsuper) AND coalesce(rolvaliduntil > now(), true) AND rolname = ANY ($1)";
        let names: Vec<_> = roles.iter().map(|it| &it.name).collect();
        let rows = in_time(
            LIMIT,
            self.client
                .query_typed(sql, &[(&names, Type::TEXT_ARRAY), (&with_superusers, Type::BOOL)]),
        )
        .await?;
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get::<_, String>(1)?.into()))).collect()
    }

    async fn keep_database(&self, database: &Database, run: &Path, port: u16) -> Result<()> {
        let found = format!(
            "SELECT pg_get_userbyid(datdba)::text, datconnlimit FROM pg_database WHERE datname = {}",
            escape_literal(&database.name),
        );
        let (name, owner) = (escape_identifier(&database.name), escape_identifier(&database.owner));
        let limit = match self.rows(&found).await?.first() {
            None => {
                let limit = if database.init_sql.is_empty() { -1 } else { UNFINISHED };
                self.execute(&format!(
                    "CREATE DATABASE {name} OWNER {owner} CONNECTION LIMIT {limit}"
                ))
                .await?;
                limit
            }
            Some(row) => {
                if row.try_get::<_, &str>(0)? != database.owner {
                    self.execute(&format!("ALTER DATABASE {name} OWNER TO {owner}")).await?;
                }
                row.try_get(1)?
            }
        };
        if database.extensions.is_empty() && limit != UNFINISHED {
            return Ok(());
        }
        let inside = Session::open_database(run, port, &database.name).await?;
        inside.create_extensions(&database.extensions).await?;
        match limit {
            UNFINISHED => inside.run_first_sql(database).await,
            _ => Ok(()),
        }
    }

    async fn create_extensions(&self, names: &[String]) -> Result<()> {
        for name in names {
            let create =
                format!("CREATE EXTENSION IF NOT EXISTS {} CASCADE", escape_identifier(name));
            let made = self.execute(&format!("SET LOCAL search_path = public; {create}")).await;
            made.with_context(|| format!("cannot create the extension {name:?}"))?;
        }
        Ok(())
    }

    /// The mark goes first, so that not even a `COMMIT` of the user's makes anything run twice.
    async fn run_first_sql(&self, database: &Database) -> Result<()> {
        let (name, owner) = (escape_identifier(&database.name), escape_identifier(&database.owner));
        self.execute(&format!(
            "BEGIN; ALTER DATABASE {name} CONNECTION LIMIT -1; SET ROLE {owner}; SET search_path = \"$user\", public"
        ))
        .await?;
        for (nth, sql) in database.init_sql.iter().enumerate() {
            self.execute(sql).await.with_context(|| format!("initSql[{nth}] failed"))?;
        }
        self.execute("COMMIT").await
    }

    pub(crate) async fn execute(&self, sql: &str) -> Result<()> {
        in_time(LIMIT, self.client.batch_execute(sql)).await
    }
}

/// The words of `ALTER ROLE` for those that are set.
fn options(attributes: &Attributes) -> Vec<String> {
    let flags = [
        ("LOGIN", attributes.login),
        ("SUPERUSER", attributes.superuser),
        ("CREATEDB", attributes.create_database),
        ("CREATEROLE", attributes.create_role),
        ("REPLICATION", attributes.replication),
        ("BYPASSRLS", attributes.bypass_rls),
        ("INHERIT", attributes.inherit),
    ];
    let flags = flags
        .into_iter()
        .filter_map(|(word, is_on)| Some(format!("{}{word}", if is_on? { "" } else { "NO" })));
    flags
        .chain(attributes.connection_limit.map(|it| format!("CONNECTION LIMIT {it}")))
        .chain(
            attributes.valid_until.as_ref().map(|it| format!("VALID UNTIL {}", escape_literal(it))),
        )
        .collect()
}
