//! Calls across the token seam.

use std::time::Duration;

use serde::de::DeserializeOwned;
use threadline_aws::Invoke;
use threadline_protocol::wire;
use threadline_slack::address::user_of;
use threadline_slack::seam::{Call, SeamError};

use crate::ToolContext;

const FIRST_WAIT: Duration = Duration::from_millis(20);
/// The waits double, so these come to about five seconds.
const RETRIES: u32 = 8;

/// Calls the delivery function once, and decodes the `T` that the call's variant names.
pub async fn call_delivery<T: DeserializeOwned>(delivery: &dyn Invoke, call: &Call) -> Result<T, SeamError> {
    // The cause names AWS resources, so it goes to the log and not to the model.
    let transient = |error: &dyn std::error::Error| {
        tracing::warn!(%error, "a call of the delivery function failed");
        SeamError::Transient("the delivery function did not answer".into())
    };
    let answer = delivery.invoke(wire::encode(call)).await.map_err(|error| transient(&error))?;
    wire::decode(answer).map_err(|error| transient(&error))?
}

/// Tries again after short waits: a turn's first event may still be on its way to delivery.
pub(crate) async fn call_patiently<T: DeserializeOwned>(
    context: &ToolContext,
    call: &Call,
) -> Result<T, SeamError> {
    let delivery = &*context.services.delivery;
    // Their message is about to make this a Slack session, even if a schedule began it.
    let from_slack = user_of(context.caller()).is_some();
    for retry in 0..RETRIES {
        match call_delivery(delivery, call).await {
            Err(SeamError::Transient(_)) => {}
            Err(SeamError::NotASlackSession) if from_slack => {}
            settled => return settled,
        }
        tokio::time::sleep(FIRST_WAIT * (1 << retry)).await;
    }
    call_delivery(delivery, call).await
}
