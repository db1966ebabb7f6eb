//! Declared roles and databases. None of them is ever dropped.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use pgkeel_bundle::{Database, Role, Settings};
use pgkeel_link::Secret;
use pgkeel_link::scram::Verifier;
use postgres_protocol::escape::{escape_identifier, escape_literal};
use postgres_protocol::password::scram_sha_256;
use tokio_postgres::types::Type;

use crate::session::{Session, in_time};

/// Creating a database waits for a checkpoint in Postgres 14.
const LIMIT: Duration = Duration::from_secs(300);

impl Session {
    pub async fn provision(&self, settings: &Settings) -> Result<()> {
        for role in &settings.roles {
            self.keep_role(role)
                .await
                .with_context(|| format!("cannot set up role {:?}", role.name))?;
        }
        for database in &settings.databases {
            let kept = self.keep_database(database).await;
            kept.with_context(|| format!("cannot set up database {:?}", database.name))?;
        }
        self.drop_old_logins(&settings.logins).await.context("cannot drop an old access's role")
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
                None => format!("CREATE ROLE {name} LOGIN"),
                // A new salt would void the keys with which the gateway's sessions log in again.
                Some(Some(verifier)) if fits(verifier) => return Ok(()),
                Some(_) => format!("ALTER ROLE {name}"),
            };
        // Hashed here, so that the password itself is in no statement.
        let verifier = escape_literal(&scram_sha_256(role.password.expose().as_bytes()));
        self.execute(&format!("{statement} PASSWORD {verifier}")).await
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

    async fn keep_database(&self, database: &Database) -> Result<()> {
        let found = format!(
            "SELECT pg_get_userbyid(datdba)::text FROM pg_database WHERE datname = {}",
            escape_literal(&database.name),
        );
        let (name, owner) = (escape_identifier(&database.name), escape_identifier(&database.owner));
        match self.rows(&found).await?.first().map(|row| row.try_get::<_, &str>(0)).transpose()? {
            None => self.execute(&format!("CREATE DATABASE {name} OWNER {owner}")).await,
            Some(current) if current == database.owner => Ok(()),
            Some(_) => self.execute(&format!("ALTER DATABASE {name} OWNER TO {owner}")).await,
        }
    }

    async fn execute(&self, sql: &str) -> Result<()> {
        in_time(LIMIT, self.client.batch_execute(sql)).await
    }
}
