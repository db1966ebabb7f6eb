//! All that was done and seen, in order. The checker reads nothing else.

use std::fs::File;
use std::io::{BufRead, BufReader, LineWriter, Write};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Seconds since the history began.
    pub at: f64,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event")]
pub enum Event {
    /// A client was told that its append is committed.
    Acknowledged {
        id: i64,
        timeline: u32,
    },
    /// A client read the latest appends, and these were not among them.
    Read {
        began: f64,
        timeline: u32,
        absent: Vec<i64>,
    },
    /// A client got an error, or no answer.
    Failed {
        client: String,
        why: String,
    },
    /// What an instance has in the end.
    Holds {
        instance: String,
        absent: Vec<i64>,
        repeated: Vec<i64>,
    },

    Began {
        trial: Trial,
    },
    Struck {
        fault: String,
    },
    /// What the one instance that was left did, and what status said.
    Witnessed {
        missing: Vec<String>,
        is_promoted: bool,
        status: String,
    },
    /// Every fault of the round is over.
    Healed,
    /// The cluster is at full strength, and every client writes.
    Recovered,
    GaveUp {
        why: String,
    },
}

/// What must hold until the round's faults are over, besides what always must.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Trial {
    Nothing,
    NoClientFails,
    NobodyIsPromoted,
    AnotherTakesWrites,
}

/// A line of JSON for each entry.
pub struct History {
    began: Instant,
    faults: AtomicUsize,
    file: Mutex<LineWriter<File>>,
}

impl History {
    pub fn create(path: &Path) -> Result<Self> {
        let file =
            File::create(path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self {
            began: Instant::now(),
            faults: 0.into(),
            file: Mutex::new(LineWriter::new(file)),
        })
    }

    pub fn now(&self) -> f64 {
        self.began.elapsed().as_secs_f64()
    }

    pub fn faults(&self) -> usize {
        self.faults.load(SeqCst)
    }

    /// A history with a hole could pass for a clean one, so this ends the run if it cannot write.
    pub fn note(&self, event: Event) {
        self.faults.fetch_add(matches!(event, Event::Struck { .. }).into(), SeqCst);
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let line = serde_json::json!(Entry { at: self.now(), event });
        writeln!(file, "{line}").expect("the history's folder has room");
    }
}

pub fn read(path: &Path) -> Result<Vec<Entry>> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let parse = |(nth, line): (usize, std::io::Result<String>)| {
        serde_json::from_str(&line?).with_context(|| format!("{}:{}", path.display(), nth + 1))
    };
    BufReader::new(file).lines().enumerate().map(parse).collect()
}
