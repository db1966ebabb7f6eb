//! This process's log: `tracing`'s events, and entries that are relayed, on standard error.

use std::io::Write;
use std::sync::OnceLock;

use serde_json::Value;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use crate::{Entry, Level};

static LOG: OnceLock<Log> = OnceLock::new();

#[derive(Clone, Copy)]
pub struct Log {
    pub role: &'static str,
    pub level: LevelFilter,
    pub is_json: bool,
}

impl Log {
    /// Only the first call counts.
    pub fn start(self) {
        LOG.get_or_init(|| self);
        tracing::subscriber::set_global_default(self).ok();
        if self.is_json {
            std::panic::set_hook(Box::new(|panic| say(Level::Error, panic.to_string())));
        }
    }
}

/// Logs `message` whatever level was asked for.
pub fn say(level: Level, message: String) {
    write(&Entry::new(level, LOG.get().map_or("pgkeel", |log| log.role), message));
}

/// In one write, so that no two entries mix.
pub fn write(entry: &Entry) {
    let is_json = LOG.get().is_some_and(|log| log.is_json);
    let line = if is_json { entry.json() } else { entry.to_string() } + "\n";
    std::io::stderr().write_all(line.as_bytes()).ok();
}

/// It keeps no spans: an event names what it is about.
impl Subscriber for Log {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.is_event() && *metadata.level() <= self.level
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.level)
    }

    fn event(&self, event: &Event) {
        let level = event.metadata().level().as_str().parse().unwrap_or(Level::Debug);
        let mut entry = Entry::new(level, self.role, "");
        event.record(&mut entry);
        write(&entry);
    }

    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

impl Entry {
    fn note(&mut self, field: &Field, value: Value) {
        match (field.name(), value) {
            ("message", Value::String(message)) => self.message = message,
            // A key must not come twice.
            (name @ ("time" | "level" | "logger" | "message"), value) => {
                self.fields.insert(format!("{name}_"), value);
            }
            (name, value) => _ = self.fields.insert(name.to_owned(), value),
        }
    }
}

impl Visit for Entry {
    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        self.note(field, format!("{value:?}").into());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.note(field, value.into());
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.note(field, value.into());
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.note(field, value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.note(field, value.into());
    }
}
