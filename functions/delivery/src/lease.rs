//! The short lease around one call that must not be made twice: a tool's post, or a token's renewal.

use std::time::Duration;

use threadline_protocol::Timestamp;

use crate::Delivery;
use crate::exchange::CALL_TIMEOUT;

/// Covers one call to Slack and the writes around it.
const LEASE: Duration = CALL_TIMEOUT.saturating_add(Duration::from_secs(5));

impl Delivery {
    /// Whether the worker that took a lease at this time may still be making its call.
    pub(crate) fn lease_holds(&self, taken_at: Timestamp) -> bool {
        self.now() < taken_at + LEASE && self.ports.leases_void_before.is_none_or(|start| start <= taken_at)
    }

    /// The write that took a lease can be answered so late that a call would outlast it.
    pub(crate) fn lease_covers_a_call(&self, taken_at: Timestamp) -> bool {
        self.now() + CALL_TIMEOUT <= taken_at + LEASE
    }
}
