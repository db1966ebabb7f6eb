//! Declared roles and databases, and who may log in to them. The spec has the same words.

use std::net::IpAddr;

use pgkeel_link::Secret;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::in_uri;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Role {
    pub name: String,
    pub password: Secret,
    #[serde(flatten)]
    pub attributes: Attributes,
}

/// Each is kept as it is set here. One that is not set is left as it is in Postgres.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attributes {
    /// False makes it a group, which only has members. A new role can log in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub login: Option<bool>,
    /// No PostgresAccess and no gateway lets a superuser in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub superuser: Option<bool>,
    /// It may create databases.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub create_database: Option<bool>,
    /// It may create roles.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub create_role: Option<bool>,
    /// It may use logical replication, as a subscriber or a change-capture tool does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replication: Option<bool>,
    /// Row-level security does not apply to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bypass_rls: Option<bool>,
    /// It has the privileges of the roles that it is a member of, with no SET ROLE.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inherit: Option<bool>,
    /// How many sessions it may have on an instance; -1 for any number.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = -1))]
    pub connection_limit: Option<i32>,
    /// When its password stops working, such as "2030-01-01T00:00:00Z", or infinity.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 40))]
    pub valid_until: Option<String>,
    /// All the roles that it is a member of: any other membership is revoked.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 63)))]
    pub member_of: Option<Vec<String>>,
}

/// A database.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Database {
    /// The database's name in Postgres.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// One of the declared roles.
    #[schemars(length(min = 1, max = 63))]
    pub owner: String,
    /// Extensions to create in it, which the image must have. Removing one here does not drop it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 63)))]
    pub extensions: Vec<String>,
    /// SQL to run once, when the database is created: as its owner, in one transaction, after the
    /// extensions. If it fails, status says why, and it is tried again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub init_sql: Vec<String>,
}

/// A line of pg_hba.conf.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HbaRule {
    /// hostssl: with TLS. hostnossl: without. host: either. Default: hostssl.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<HbaKind>,
    /// Names, never keywords or patterns. Default: all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(min = 1, max = 63)))]
    pub databases: Vec<String>,
    /// Names, never keywords, groups or patterns. Default: all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(min = 1, max = 63)))]
    pub roles: Vec<String>,
    /// Such as 10.0.0.0/8. Behind a mesh, every client has a local address. Default: all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 49))]
    pub address: Option<String>,
    /// scram-sha-256, md5 (which takes SCRAM passwords too) or reject. There is no trust.
    pub method: HbaMethod,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum HbaKind {
    HostSsl,
    HostNoSsl,
    Host,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum HbaMethod {
    #[default]
    #[serde(rename = "scram-sha-256")]
    Scram,
    Md5,
    Reject,
}

impl Role {
    pub fn new(name: &str, password: Secret) -> Self {
        Self { name: name.to_owned(), password, attributes: Attributes::default() }
    }

    /// A URI that logs in as this role.
    pub fn uri(&self, host: &str, port: u16, database: &str, sslmode: &str) -> String {
        let [user, password, database] = [&self.name, self.password.expose(), database].map(in_uri);
        format!("postgresql://{user}:{password}@{host}:{port}/{database}?sslmode={sslmode}")
    }
}

impl Database {
    pub fn new(name: &str, owner: &str) -> Self {
        Self { name: name.to_owned(), owner: owner.to_owned(), ..Self::default() }
    }
}

impl HbaRule {
    /// One line that Postgres refused would have it ignore the whole file, the gate included.
    pub fn is_valid(&self) -> bool {
        let is_network = |text: &String| {
            let (address, bits) = text.split_once('/')?;
            let most = if address.parse::<IpAddr>().ok()?.is_ipv4() { 32 } else { 128 };
            Some(bits.parse::<u8>().ok()? <= most)
        };
        let is_name =
            |name: &String| !name.is_empty() && !name.contains(|c: char| c.is_ascii_control());
        self.address.as_ref().is_none_or(|it| is_network(it) == Some(true))
            && self.databases.iter().chain(&self.roles).all(is_name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_passwords_stay_text_in_a_uri() {
        let role = Role::new("a b", "p@ss:/%é".to_owned().into());
        assert_eq!(
            role.uri("db", 5432, "my?db", "require"),
            "postgresql://a%20b:p%40ss%3A%2F%25%C3%A9@db:5432/my%3Fdb?sslmode=require",
        );
        assert!(!format!("{role:?}").contains("p@ss"));
    }
}
