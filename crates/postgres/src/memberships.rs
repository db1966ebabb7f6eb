//! Which roles a declared role is a member of.
//!
//! From Postgres 16 a membership has a row for each grantor, with options of its own. `ALTER ROLE`
//! no longer changes whether it is inherited, and only its grantor's name revokes it.

use anyhow::Result;
use pgkeel_bundle::Role;
use postgres_protocol::escape::{escape_identifier, escape_literal};
use tokio_postgres::Row;

use crate::session::Session;

/// A row of `pg_auth_members`.
struct Grant {
    group: String,
    grantor: String,
    is_admin: bool,
    is_inherited: bool,
    may_set: bool,
}

impl Grant {
    /// What a role gets of one that it creates: the right to manage it, and none of its privileges.
    fn only_manages(&self) -> bool {
        self.is_admin && !self.is_inherited && !self.may_set
    }
}

impl Session {
    pub(crate) async fn keep_memberships(&self, role: &Role) -> Result<()> {
        if role.attributes.member_of.is_none() && role.attributes.inherit.is_none() {
            return Ok(());
        }
        let version = self.row("SELECT current_setting('server_version_num')::int").await?;
        let has_options = version.try_get::<_, i32>(0)? >= 160_000;
        let sql = format!(
            "SELECT pg_get_userbyid(roleid)::text, pg_get_userbyid(grantor)::text, admin_option, \
             to_json(held) ->> 'inherit_option' IS DISTINCT FROM 'false', \
             to_json(held) ->> 'set_option' IS DISTINCT FROM 'false' \
             FROM pg_auth_members held WHERE pg_get_userbyid(member) = {}",
            escape_literal(&role.name),
        );
        let grant = |row: &Row| {
            Ok(Grant {
                group: row.try_get(0)?,
                grantor: row.try_get(1)?,
                is_admin: row.try_get(2)?,
                is_inherited: row.try_get(3)?,
                may_set: row.try_get(4)?,
            })
        };
        let held = self.rows(&sql).await?.iter().map(grant).collect::<Result<Vec<_>>>()?;
        let own = format!(
            "SELECT rolinherit FROM pg_roles WHERE rolname = {}",
            escape_literal(&role.name)
        );
        let inherits = self.row(&own).await?.try_get(0)?;
        for statement in changes(role, inherits, &held, has_options) {
            self.execute(&statement).await?;
        }
        Ok(())
    }
}

/// `inherits` is the role's own attribute, whether declared or not.
fn changes(role: &Role, inherits: bool, held: &[Grant], has_options: bool) -> Vec<String> {
    let (name, listed) = (escape_identifier(&role.name), role.attributes.member_of.as_ref());
    let held = held.iter().filter(|grant| !grant.only_manages());
    let since_16 = |words: String| if has_options { words } else { String::new() };

    let mut statements = Vec::new();
    for grant in held.clone() {
        let group = escape_identifier(&grant.group);
        let by = since_16(format!(" GRANTED BY {}", escape_identifier(&grant.grantor)));
        if listed.is_some_and(|listed| !listed.contains(&grant.group)) {
            statements.push(match has_options && grant.is_admin {
                true => format!("GRANT {group} TO {name} WITH SET false, INHERIT false{by}"),
                false => format!("REVOKE {group} FROM {name}{by}"),
            });
        } else if has_options && role.attributes.inherit == Some(!grant.is_inherited) {
            statements.push(format!("GRANT {group} TO {name} WITH INHERIT {inherits}{by}"));
        }
    }
    let is_missing = |group: &&String| held.clone().all(|grant| grant.group != **group);
    for group in listed.into_iter().flatten().filter(is_missing) {
        let options = since_16(format!(" WITH SET true, INHERIT {inherits}"));
        statements.push(format!("GRANT {} TO {name}{options}", escape_identifier(group)));
    }
    statements
}
