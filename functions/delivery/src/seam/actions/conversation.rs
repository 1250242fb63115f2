//! The thread that a session's actions are confined to.

use std::time::Duration;

use serde_json::Value;
use threadline_protocol::SessionId;
use threadline_slack::address::{Address, Bot, Thread};
use threadline_slack::seam::SeamError;

use super::once::Once;
use crate::seam::history::instant;
use crate::seam::{invalid, locate, rejected, unavailable};
use crate::slack::{Slack, Sought};
use crate::{ApiError, Delivery, thread};

/// A tool can run before its turn's first event has left the queue. About a second and a half in all.
const FIRST_EVENT_WAITS_MS: [u64; 7] = [10, 25, 50, 100, 200, 400, 800];

pub(super) struct Conversation<'a> {
    pub(super) delivery: &'a Delivery,
    pub(super) session: &'a SessionId,
    pub(super) bot: Bot,
    pub(super) channel: String,
    pub(super) root_ts: String,
    last_post_ts: Option<String>,
    opening_ts: Option<String>,
}

impl<'a> Conversation<'a> {
    pub(super) async fn of(delivery: &'a Delivery, session: &'a SessionId) -> Result<Self, SeamError> {
        let Address { bot, channel, thread } = Address::of(session).ok_or(SeamError::NotASlackSession)?;
        let mut waits = FIRST_EVENT_WAITS_MS.into_iter();
        loop {
            let facts = thread::facts(&delivery.ports.threads, session).await.map_err(unavailable)?;
            let root_ts = match &thread {
                Thread::Under(ts) => Some(ts.clone()),
                Thread::Unanchored(_) => facts.root_ts,
            };
            let so_far = match root_ts {
                Some(root_ts) if facts.reached => {
                    let (last_post_ts, opening_ts) = (facts.last_post_ts, facts.opening_ts);
                    return Ok(Self { delivery, session, bot, channel, root_ts, last_post_ts, opening_ts });
                }
                _ if !facts.turn_seen => SeamError::Transient("the turn has not reached Slack yet".into()),
                // The turn that was seen is the app's, but a person's may have followed it in the thread.
                Some(_) => SeamError::NotASlackSession,
                None if facts.reached => return Err(rejected("this conversation has no thread yet")),
                None => return Err(SeamError::NotASlackSession),
            };
            tokio::time::sleep(Duration::from_millis(waits.next().ok_or(so_far)?)).await;
        }
    }

    pub(super) fn slack(&self) -> Slack<'_> {
        self.delivery.slack(&self.bot)
    }

    /// Whether it is in this thread for sure. Slack rations look-ups, and these messages are named most.
    pub(super) fn is_known(&self, timestamp: &str) -> bool {
        let known = [Some(&self.root_ts), self.opening_ts.as_ref(), self.last_post_ts.as_ref()];
        known.into_iter().flatten().any(|ts| ts == timestamp)
    }

    /// Refuses a message that is not in this thread.
    pub(super) async fn message(&self, timestamp: &str) -> Result<Value, SeamError> {
        instant(timestamp)
            .ok_or_else(|| invalid("timestamp must be a message's ts, such as 1712345678.123456"))?;
        let found =
            locate::message(self.delivery, &self.bot, &self.channel, &self.root_ts, timestamp).await?;
        found.ok_or_else(|| rejected("no message of this conversation has that timestamp"))
    }

    pub(super) async fn once(&self, key: &str) -> Result<Once<'a>, SeamError> {
        Once::begin(self.delivery, self.session, key, self.last_post_ts.clone()).await
    }

    /// What an earlier attempt posted.
    pub(super) async fn find(&self, once: &Once<'_>, sought: Sought<'_>) -> Result<Option<Value>, ApiError> {
        self.slack().find_post(&self.channel, Some(&self.root_ts), once.after_ts(), sought).await
    }
}
