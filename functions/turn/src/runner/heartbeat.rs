//! A short lease on the wake-up message, so that a dead runner is replaced in seconds.
//!
//! The queue's own visibility timeout must cover the function's, a quarter of an hour.

use std::time::Duration;

use threadline_aws::{PortError, Queue};
use tokio::time::{Instant, sleep, timeout_at};

const VISIBILITY: Duration = Duration::from_secs(30);
const RENEW_EVERY: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_secs(2);
const GIVE_UP_AFTER: Duration = Duration::from_secs(20);

/// Renews until it is dropped. It returns only when the lease may be lost, and the runner must then stop.
pub(super) async fn keep(queue: &dyn Queue, receipt: &str) -> PortError {
    let mut renewed = Instant::now();
    loop {
        let renew = async {
            loop {
                let began = Instant::now();
                match queue.change_visibility(receipt, VISIBILITY).await {
                    Ok(()) => return began,
                    Err(cause) => tracing::warn!(%cause, "a heartbeat failed"),
                }
                sleep(RETRY_AFTER).await;
            }
        };
        match timeout_at(renewed + GIVE_UP_AFTER, renew).await {
            Ok(began) => renewed = began,
            Err(_) => return PortError::new("heartbeat", "the lease on the wake-up could not be renewed"),
        }
        sleep(RENEW_EVERY).await;
    }
}
