//! The custom resources of `pgkeel.io/v1`. Doc comments on fields are what `kubectl explain` shows.

mod cluster;
pub mod names;
mod status;
mod units;
mod validation;
mod window;

pub use cluster::*;
pub use status::*;
pub use units::{parse_bytes, parse_duration};
pub use validation::crd;
pub use window::{Day, Window};
