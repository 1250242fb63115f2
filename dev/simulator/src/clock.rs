//! The simulator's only source of time.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::time::Instant;

#[derive(Clone, Copy)]
pub(crate) enum Clock {
    /// The wall clock, so that signatures stay valid after a laptop has slept.
    System,
    /// Tokio's clock, which a test can pause, counted from a chosen date.
    Simulated { epoch: SystemTime, started: Instant },
}

impl Clock {
    pub(crate) fn new(epoch: Option<SystemTime>) -> Self {
        epoch.map_or(Self::System, |epoch| Self::Simulated { epoch, started: Instant::now() })
    }

    /// Time since the Unix epoch.
    pub(crate) fn now(self) -> Duration {
        let now = match self {
            Self::System => SystemTime::now(),
            Self::Simulated { epoch, started } => epoch + started.elapsed(),
        };
        now.duration_since(UNIX_EPOCH).unwrap_or_default()
    }
}
