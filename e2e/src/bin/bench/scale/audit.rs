//! The API server's own account of who asked what, and when.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use pgkeel_e2e::apps::text;
use serde_json::{Value, json};

const OPERATOR: &str = "system:serviceaccount:pgkeel-system:pgkeel-operator";

/// All that the operator asks; and of the others, new pods and changes to our resources.
pub fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1", "kind": "Policy",
        "omitStages": ["RequestReceived", "ResponseStarted"],
        "rules": [
            {"level": "Metadata", "users": [OPERATOR]},
            {"level": "Metadata", "verbs": ["create"], "resources": [{"group": "", "resources": ["pods"]}]},
            {"level": "Metadata", "verbs": ["patch"], "resources": [{"group": "pgkeel.io"}]},
        ],
    })
}

pub struct Request {
    pub is_operators: bool,
    pub verb: String,
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub worked: bool,
    pub received: Timestamp,
    pub answered: Timestamp,
}

impl Request {
    /// Any but the renewal of the leader's lease, and the pods that would be the operator's.
    pub fn is_write(&self) -> bool {
        !["get", "list", "watch"].contains(&self.verb.as_str()) && self.namespace != "pgkeel-system"
    }
}

pub struct Log {
    file: BufReader<File>,
    line: String,
}

impl Log {
    pub fn from_now_on(path: &Path) -> Result<Self> {
        let mut file = BufReader::new(File::open(path)?);
        file.seek(SeekFrom::End(0))?;
        Ok(Self { file, line: String::new() })
    }

    /// The requests that have been answered since the last call.
    pub fn all(&mut self) -> Result<Vec<Request>> {
        self.read(|_| true)
    }

    /// Most lines are of a `get`, and parsing them would take time from what is measured.
    pub fn writes(&mut self) -> Result<Vec<Request>> {
        let mut found = self.read(|line| !line.contains(r#""verb":"get""#))?;
        found.retain(|it| it.is_write() && it.worked);
        Ok(found)
    }

    fn read(&mut self, is_wanted: fn(&str) -> bool) -> Result<Vec<Request>> {
        let mut found = Vec::new();
        // A line may be half written, and the first may have been begun before.
        while self.file.read_line(&mut self.line)? > 0 && self.line.ends_with('\n') {
            found.extend(Some(&self.line).filter(|it| is_wanted(it)).and_then(|it| parse(it)));
            self.line.clear();
        }
        Ok(found)
    }
}

fn parse(line: &str) -> Option<Request> {
    let event: Value = serde_json::from_str(line).ok()?;
    let object = |field: &str| text(&event["objectRef"][field]).to_owned();
    Some(Request {
        is_operators: event["user"]["username"] == OPERATOR,
        verb: text(&event["verb"]).to_owned(),
        resource: object("resource"),
        namespace: object("namespace"),
        name: object("name"),
        worked: event["responseStatus"]["code"].as_u64() < Some(300),
        received: text(&event["requestReceivedTimestamp"]).parse().ok()?,
        answered: text(&event["stageTimestamp"]).parse().ok()?,
    })
}
