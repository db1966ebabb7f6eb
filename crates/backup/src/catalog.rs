//! What a repository holds, and which backup a restore should begin from.

use std::fmt;

use jiff::Timestamp;
use pgkeel_election::{Backup, History, Id, Lsn, Position, decode_versioned, encode_versioned};
use pgkeel_postgres::history;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::pgbackrest::STANZA;
use crate::segment::{history_file, timeline_of};
use crate::{Failure, PgBackRest};

/// The annotations that tie a backup to its resource.
pub const NAME_TAG: &str = "pgkeel-name";
pub const UID_TAG: &str = "pgkeel-uid";
/// It lies among the WAL, where pgBackRest encrypts it and never expires it.
const MARKER: &str = "pgkeel.json";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    pub system_id: String,
    pub major: String,
    /// The folder of its WAL.
    archive_id: String,
    pub newest_wal: Option<String>,
    /// The oldest first.
    pub backups: Vec<Backup>,
    pub marker: Option<Marker>,
}

/// What pgBackRest cannot know. A restored cluster has its source's system identifier, so only this
/// tells their repositories apart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Marker {
    pub incarnation: Id,
    /// Every commit up to this time is in the archive, even if the last is much older.
    pub covered_at: Option<Timestamp>,
    /// Some WAL before this was lost before it could be archived.
    pub gap_before: Lsn,
}

/// Where a restore stops.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Target {
    End,
    Time(Timestamp),
    Lsn(Lsn),
    /// Where this backup, by its label or its resource's name, became consistent.
    Backup(String),
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::End => write!(f, "the end of the archive"),
            Self::Time(time) => write!(f, "{time}"),
            Self::Lsn(lsn) => write!(f, "the LSN {lsn}"),
            Self::Backup(name) => write!(f, "the end of the backup {name}"),
        }
    }
}

impl PgBackRest {
    /// None if the path is empty.
    pub async fn catalog(&self) -> Result<Option<Catalog>, Failure> {
        let Some(first) = self.list().await? else { return Ok(None) };
        let marker =
            self.read(&first, MARKER).await?.map(|text| decode_versioned(&text)).transpose();
        let marker =
            marker.map_err(|cause| Failure::lasting(format!("cannot read {MARKER}: {cause}")))?;
        // Again, so that all the WAL that the marker vouches for is listed.
        Ok(self.list().await?.map(|catalog| Catalog { marker, ..catalog }))
    }

    /// As [`Self::catalog`], but for the marker.
    pub async fn list(&self) -> Result<Option<Catalog>, Failure> {
        parse(&self.run(&["info", "--output=json"]).await?, |text| self.redact(text))
    }

    pub async fn has_segment(&self, catalog: &Catalog, name: &str) -> Result<bool, Failure> {
        let folder = format!("archive/{STANZA}/{}/{}", catalog.archive_id, &name[..16]);
        Ok(self.run(&["repo-ls", &format!("--filter=^{name}-"), &folder]).await?.contains(name))
    }

    pub async fn write_marker(&self, marker: &Marker) -> Result<(), Failure> {
        let file = self.dir().join(MARKER);
        std::fs::write(&file, encode_versioned(marker))?;
        self.run(&["archive-push".as_ref(), file.as_os_str()]).await.map(drop)
    }

    /// None if the archive lacks it.
    pub async fn history(
        &self,
        catalog: &Catalog,
        timeline: u32,
    ) -> Result<Option<History>, Failure> {
        if timeline == 1 {
            return Ok(Some(History::default()));
        }
        Ok(self.read(catalog, &history_file(timeline)).await?.map(|text| history::parse(&text)))
    }

    /// The names of the archive's history files.
    pub async fn history_files(&self, catalog: &Catalog) -> Result<String, Failure> {
        self.run(&[
            "repo-ls",
            "--filter=history$",
            &format!("archive/{STANZA}/{}", catalog.archive_id),
        ])
        .await
    }

    async fn read(&self, catalog: &Catalog, file: &str) -> Result<Option<String>, Failure> {
        let path = format!("archive/{STANZA}/{}/{file}", catalog.archive_id);
        match self.run(&["repo-get", "--ignore-missing", &path]).await {
            Err(Failure { code: Some(1), .. }) => Ok(None),
            read => read.map(Some),
        }
    }
}

/// `info` ends well whatever it finds, and says the rest in a status.
fn parse(printed: &str, redact: impl Fn(&str) -> String) -> Result<Option<Catalog>, Failure> {
    // It quotes a file that it could not decrypt, with no escapes.
    let all: Value = serde_json::from_str(&printed.replace(char::is_control, " "))
        .map_err(|cause| Failure::passing(format!("cannot read pgBackRest's list: {cause}")))?;
    let (stanza, text) = (&all[0], |value: &Value| value.as_str().unwrap_or_default().to_owned());
    let status = &stanza["repo"][0]["status"];
    match status["code"].as_u64() {
        Some(0 | 2 | 6) => {}
        Some(1 | 3) => return Ok(None),
        _ => return Err(Failure::explain(&redact(&text(&status["message"])), None)),
    }
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let database = items(&stanza["db"]).pop().unwrap_or_default();
    let archive =
        items(&stanza["archive"]).into_iter().find(|it| it["database"]["id"] == database["id"]);
    let backup = |it: &Value| {
        Some(Backup {
            label: text(&it["label"]),
            kind: text(&it["type"]),
            name: text(&it["annotation"][NAME_TAG]),
            uid: text(&it["annotation"][UID_TAG]),
            began_at: it["timestamp"]["start"].as_i64()?,
            // pgBackRest rounds down, and a restore needs a moment that is surely later.
            ended_at: it["timestamp"]["stop"].as_i64()? + 1,
            database_bytes: it["info"]["size"].as_u64()?,
            stored_bytes: it["info"]["repository"]["delta"].as_u64()?,
            first_wal: text(&it["archive"]["start"]),
            last_wal: text(&it["archive"]["stop"]),
            start: it["lsn"]["start"].as_str()?.parse().ok()?,
            stop: it["lsn"]["stop"].as_str()?.parse().ok()?,
        })
    };
    Ok(Some(Catalog {
        system_id: database["system-id"].to_string(),
        major: text(&database["version"]),
        archive_id: format!("{}-{}", text(&database["version"]), database["id"]),
        newest_wal: archive.and_then(|it| Some(it["max"].as_str()?.to_owned())),
        backups: items(&stanza["backup"])
            .iter()
            .filter(|it| it["database"]["id"] == database["id"])
            .filter_map(backup)
            .collect(),
        marker: None,
    }))
}

impl Catalog {
    /// The timeline that the archive ends on.
    pub fn timeline(&self) -> u32 {
        self.newest_wal.as_deref().and_then(timeline_of).unwrap_or(1)
    }

    pub fn gap_before(&self) -> Lsn {
        self.marker.as_ref().map_or(Lsn(0), |it| it.gap_before)
    }

    /// The backups from which there is WAL all the way to `timeline`'s end.
    pub fn usable(
        &self,
        timeline: u32,
        history: &History,
    ) -> impl DoubleEndedIterator<Item = &Backup> {
        self.on_line(timeline, history).filter(|it| it.start >= self.gap_before())
    }

    fn on_line(
        &self,
        timeline: u32,
        history: &History,
    ) -> impl DoubleEndedIterator<Item = &Backup> {
        let ends = |it: &Backup| Position {
            timeline: timeline_of(&it.last_wal).unwrap_or(0),
            lsn: it.stop,
        };
        self.backups.iter().filter(move |it| history.includes(timeline, ends(it)))
    }

    /// The first and the last moment that can be restored, in seconds.
    pub fn window(&self, timeline: u32, history: &History) -> Option<(i64, i64)> {
        let first = self.usable(timeline, history).next()?.ended_at;
        let covered = self.marker.as_ref().and_then(|it| it.covered_at).map(Timestamp::as_second);
        Some((first, covered.unwrap_or(first).max(first)))
    }

    pub fn outside_window(&self, history: &History, target: &Target) -> Failure {
        let time = |second| Timestamp::from_second(second).unwrap_or_default();
        Failure::lasting(match self.window(self.timeline(), history) {
            Some((first, last)) => format!(
                "{target} is outside the window that can be restored, {} to {}",
                time(first),
                time(last)
            ),
            None => format!(
                "{target} cannot be restored, since WAL is missing after every backup; name a backup instead"
            ),
        })
    }

    /// The newest backup that leads to `target`. `history` is that of the archive's last timeline.
    pub fn base_for(
        &self,
        history: &History,
        target: &Target,
        now: Timestamp,
    ) -> Result<&Backup, Failure> {
        if self.backups.is_empty() {
            return Err(Failure::lasting("the repository holds no backup; take one first"));
        }
        // One from before a gap is good for a target before the gap. If it is not, the replay fails.
        let mut on_line = self.on_line(self.timeline(), history);
        let found = match target {
            Target::End => self.usable(self.timeline(), history).next_back(),
            Target::Time(time) => {
                on_line.rfind(|it| it.ended_at <= time.as_second() && *time <= now)
            }
            Target::Lsn(lsn) => on_line.rfind(|it| it.stop <= *lsn),
            Target::Backup(name) => {
                let known: Vec<_> =
                    self.backups.iter().rev().take(5).map(|it| it.label.as_str()).collect();
                let unknown = || {
                    Failure::lasting(format!(
                        "the repository has no backup {name:?}; its newest are {}",
                        known.join(", ")
                    ))
                };
                return self
                    .backups
                    .iter()
                    .rfind(|it| it.label == *name || it.name == *name)
                    .ok_or_else(unknown);
            }
        };
        found.ok_or_else(|| self.outside_window(history, target))
    }
}

#[cfg(test)]
mod tests {
    use pgkeel_election::Fork;

    use super::*;

    #[test]
    fn a_wrong_passphrase_is_named_whatever_bytes_it_gave() {
        let said = "[FormatError] unable to load info file 'backup.info':\\nFormatError: \
                    key/value found outside of section at line 1: \u{4}\u{fffd}noise";
        let printed = format!(r#"[{{"repo":[{{"status":{{"code":99,"message":"{said}"}}}}]}}]"#);
        let failure = parse(&printed, str::to_owned).expect_err("it cannot be read");
        assert!(failure.is_lasting && failure.message.contains("cannot be decrypted"), "{failure}");
        assert!(!failure.message.contains("noise"), "{failure}");
    }

    #[test]
    fn a_restore_begins_from_the_newest_backup_that_leads_to_its_target() {
        let backup = |label: &str, timeline: u32, at: u64| Backup {
            label: label.into(),
            last_wal: format!("{timeline:08X}"),
            ended_at: at.cast_signed(),
            start: Lsn(at - 1),
            stop: Lsn(at),
            ..Backup::default()
        };
        let marker = Marker {
            incarnation: Id(1),
            covered_at: Timestamp::from_second(90).ok(),
            gap_before: Lsn(15),
        };
        let backups = vec![
            backup("before the gap", 1, 10),
            backup("good", 1, 20),
            backup("past the fork", 1, 40),
        ];
        let catalog = Catalog {
            newest_wal: Some("00000002".into()),
            backups,
            marker: Some(marker),
            ..Catalog::default()
        };
        let (history, time) = (History(vec![Fork { timeline: 1, lsn: Lsn(30) }]), |second| {
            Timestamp::from_second(second).unwrap()
        });
        let base = |target| {
            catalog
                .base_for(&history, &target, time(100))
                .map(|it| it.label.as_str())
                .map_err(|it| it.message)
        };

        assert_eq!((base(Target::End), base(Target::Time(time(50)))), (Ok("good"), Ok("good")));
        assert_eq!(base(Target::Lsn(Lsn(12))), Ok("before the gap"));
        assert_eq!(base(Target::Backup("past the fork".into())), Ok("past the fork"));
        for outside in [5, 101] {
            assert!(
                base(Target::Time(time(outside)))
                    .unwrap_err()
                    .ends_with("1970-01-01T00:00:20Z to 1970-01-01T00:01:30Z")
            );
        }
    }
}
