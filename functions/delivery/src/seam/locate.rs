//! Which session a thread belongs to, and which messages belong to a thread.

use std::time::Duration;

use serde_json::{Value, json};
use threadline_protocol::SessionId;
use threadline_slack::address::{Address, Bot, Thread};
use threadline_slack::seam::SeamError;

use super::unavailable;
use crate::slack::{anchored_session, messages};
use crate::{ApiError, Delivery, installations, thread};

/// The mention that asks shows no status until this is answered.
const ROOT_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) async fn owner(
    delivery: &Delivery,
    address: &Address,
    root_is_ours: bool,
) -> Result<SessionId, SeamError> {
    let (threads, own) = (&delivery.ports.threads, address.session());
    let Thread::Under(root_ts) = &address.thread else { return Ok(own) };
    if let Some(session) = thread::alias(threads, address).await.map_err(unavailable)? {
        return Ok(session);
    }
    if thread::facts(threads, &own).await.map_err(unavailable)?.turn_seen {
        return Ok(own);
    }
    // A mention can come before the root's `ts` is stored, but not before the root is posted.
    let found = tokio::time::timeout(ROOT_TIMEOUT, anchored(delivery, address, root_ts)).await;
    match found.unwrap_or_else(|_| Err(ApiError::Unavailable("timed out".into()))) {
        Ok(session) => Ok(session.unwrap_or(own)),
        Err(error) if error.is_transient() && root_is_ours => Err(error.into()),
        Err(error) => {
            tracing::warn!(%error, "cannot read a thread's root, so the thread gets a session of its own");
            Ok(own)
        }
    }
}

async fn anchored(
    delivery: &Delivery,
    address: &Address,
    root_ts: &str,
) -> Result<Option<SessionId>, ApiError> {
    let Address { bot, channel, .. } = address;
    let Some(root) = message(delivery, bot, channel, root_ts, root_ts).await? else { return Ok(None) };
    let Some(claimed) = anchored_session(&root).and_then(|session| Address::of(&session)) else {
        return Ok(None);
    };
    // A target can name a person or a channel's name, so the session's channel need not be the post's.
    let plausible = claimed.bot == *bot && matches!(claimed.thread, Thread::Unanchored(_));
    Ok((plausible && installations::identity(delivery, bot).await?.wrote(&root)).then(|| claimed.session()))
}

/// The message at `ts`, if it is the root or one of its replies.
pub(super) async fn message(
    delivery: &Delivery,
    bot: &Bot,
    channel: &str,
    root_ts: &str,
    ts: &str,
) -> Result<Option<Value>, ApiError> {
    let arguments = json!({
        "channel": channel,
        "ts": root_ts,
        "oldest": ts,
        "latest": ts,
        "inclusive": true,
        "include_all_metadata": true,
    });
    let page = delivery.slack(bot).call("conversations.replies", &arguments).await?;
    let in_thread =
        |message: &Value| ts == root_ts || message["thread_ts"].as_str().is_none_or(|it| it == root_ts);
    Ok(messages(&page).iter().find(|message| message["ts"] == ts && in_thread(message)).cloned())
}
