//! Declared roles and databases. None of them is ever dropped.

use std::time::Duration;

use anyhow::{Context, Result};
use pgkeel_bundle::{Database, Role, Settings};
use postgres_protocol::escape::{escape_identifier, escape_literal};
use postgres_protocol::password::scram_sha_256;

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
        let found = format!("SELECT FROM pg_roles WHERE rolname = {}", escape_literal(&role.name));
        let name = escape_identifier(&role.name);
        let statement = match self.rows(&found).await?.is_empty() {
            true => format!("CREATE ROLE {name} LOGIN"),
            false => format!("ALTER ROLE {name}"),
        };
        // Hashed here, so that the password itself is in no statement.
        let verifier = escape_literal(&scram_sha_256(role.password.expose().as_bytes()));
        self.execute(&format!("{statement} PASSWORD {verifier}")).await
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
