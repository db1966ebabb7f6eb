//! A clock that stands still while the agent does.
//!
//! After a suspended laptop or a frozen VM wakes, no peer has answered for hours. Counting that
//! time would have every standby depose a healthy primary at once.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Longer than any wait between two decisions.
const LONGEST_STEP: Duration = Duration::from_millis(600);

#[derive(Debug)]
pub struct Clock(Mutex<(Instant, Duration)>);

impl Clock {
    pub fn start() -> Self {
        Self(Mutex::new((Instant::now(), Duration::ZERO)))
    }

    /// The time that the agent has been awake.
    pub fn now(&self) -> Duration {
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        *last = (now, last.1 + now.duration_since(last.0).min(LONGEST_STEP));
        last.1
    }

    pub fn since(&self, earlier: Duration) -> Duration {
        self.now().saturating_sub(earlier)
    }
}
