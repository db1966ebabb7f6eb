//! Finding out a session's state, and giving it to another.
//!
//! ```text
//! the client's traffic ──> trail ───┐ names of custom settings
//! the database's code ───> survey ──┴─> snapshot (ask the old server) ──> restore on the new
//! ```

mod batch;
mod lexer;
mod scan;
mod snapshot;
mod survey;
mod trail;

pub use batch::{Exchange, Trouble};
pub use snapshot::{Snapshot, waits_for_standbys};
pub use survey::{Survey, Surveys};
pub use trail::{LONGEST_SQL, Trail};
