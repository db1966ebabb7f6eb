//! An import by dump.

use std::fs;

use pgkeel_bundle::Bundle;

use super::{COPY_DIR, DRAFT_DIR, await_source, finish, importer};
use crate::Failure;
use crate::job::volume::{existing_data, remove, set_aside};
use crate::job::{Done, STANDING, Task, tell, tell_progress};

pub async fn dump(task: &Task, bundle: &Bundle, asked: &[String]) -> Result<Done, Failure> {
    if let Some(left_alone) = existing_data(&task.volume) {
        return Ok(left_alone);
    }
    let (importer, entry) =
        (importer(task, bundle, DRAFT_DIR)?, asked.first().map_or("postgres", |it| it));
    let (theirs, ours) =
        (await_source(&importer, Some(entry)).await?, importer.runner.programs.major);
    if theirs > ours {
        return Err(Failure::lasting(format!(
            "the source is Postgres {theirs}, and the image has {ours}; use an image of {theirs} or later"
        )));
    }
    let databases =
        if asked.is_empty() { importer.databases(entry).await? } else { asked.to_vec() };
    // The method was changed, and this source may not be the one that was copied.
    set_aside(&task.volume, &task.volume.join(COPY_DIR))?;
    remove(&importer.data)?;
    fs::create_dir_all(&importer.data)?;
    let tell_database = |nth: usize| {
        tell_progress((nth * 100 / databases.len()) as u8);
        tell(format_args!("{STANDING}copying the database {:?}", databases[nth]));
    };
    let has_passwords = importer.dump(&databases, tell_database).await.map_err(|cause| {
        let message = format!("{cause:#}");
        let is_cut = ["connection", "SSL"].iter().any(|it| message.contains(it));
        if is_cut { Failure::passing(message) } else { Failure::lasting(message) }
    })?;
    let caveat = if has_passwords {
        ""
    } else {
        ". The source gave no passwords, so only declared roles have one"
    };
    finish(
        task,
        &importer,
        format!("copied the roles and {databases:?} from Postgres {theirs}{caveat}"),
    )
}
