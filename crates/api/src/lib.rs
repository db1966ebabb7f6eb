//! The custom resources of `pgkeel.io/v1`. Doc comments on fields are what `kubectl explain` shows.

mod access;
mod access_status;
mod backup;
mod backups;
pub mod cloud_sql;
mod cluster;
mod condition;
mod import;
pub mod names;
mod status;
mod units;
mod validation;
mod window;

pub use access::*;
pub use access_status::*;
pub use backup::*;
pub use backups::*;
pub use cluster::*;
pub use condition::{Conditions, Problem};
pub use import::*;
pub use status::*;
pub use units::{parse_bytes, parse_duration};
pub use validation::{access_crd, backup_crd, cloud_sql_crd, crd};
pub use window::{Day, Window};
