//! Slack's payloads, as arrivals.

mod events;
mod history;
mod interactions;
mod names;
mod readmit;
mod sessions;

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::sync::Arc;

use async_trait::async_trait;
use lru::LruCache;
use parking_lot::Mutex;
use serde_json::Value;
use threadline_agent::Agent;
use threadline_channel::admit::{Admit, Admitter, DeliveryClient, Described, StartError, Trigger};
use threadline_channel::calls::DeliveryError;
use threadline_ports::PortError;
use threadline_protocol::{AccountId, InputKey, SessionId, Target, Timestamp, digest};

use self::names::Directory;
use crate::address::{Address, Bot, Thread};
use crate::calls::{Call, ThreadMessages};
use crate::config::SlackConfig;
use crate::inbound::Message;

const CACHE_ENTRIES: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
/// A `ts` later than any message, for reading a thread to its end.
const END_OF_THREAD_TS: &str = "9999999999.999999";

pub(crate) struct SlackAdmitter {
    agent: Arc<Agent>,
    delivery: DeliveryClient,
    known: Mutex<Known>,
    directory: Directory,
}

/// Delivery's answers that never change: which session owns a thread, and which user a bot is.
struct Known {
    owners: LruCache<Address, SessionId>,
    bot_users: LruCache<Bot, String>,
}

impl SlackAdmitter {
    pub(crate) fn new(agent: Arc<Agent>, delivery: DeliveryClient) -> Self {
        let known =
            Known { owners: LruCache::sparse(CACHE_ENTRIES), bot_users: LruCache::sparse(CACHE_ENTRIES) };
        Self { agent, directory: Directory::new(delivery.clone()), delivery, known: Mutex::new(known) }
    }

    fn config(&self) -> &SlackConfig {
        SlackConfig::of(&self.agent)
    }
}

#[async_trait]
impl Admitter for SlackAdmitter {
    async fn read(
        &self,
        endpoint: &str,
        json: &Value,
        blank: Trigger,
        admit: &dyn Admit,
    ) -> Result<(), PortError> {
        match self.arrival(endpoint, json, blank, admit).await? {
            Some(arrival) => admit.take(arrival).await,
            None => Ok(()),
        }
    }

    async fn session_of(&self, trigger: &Trigger) -> Result<Option<SessionId>, PortError> {
        self.owner(trigger).await
    }

    async fn resolve(
        &self,
        target: &Target,
        key: &InputKey,
        usual: Option<&AccountId>,
    ) -> Result<SessionId, StartError> {
        self.session_at(target, key, usual.and_then(Bot::of)).await
    }

    fn describe(
        &self,
        session: &SessionId,
        message: &mut threadline_protocol::Message,
        now: Timestamp,
    ) -> Described<'_> {
        self.directory.describe(session, message, now)
    }

    async fn readmit(&self, session: &SessionId, trigger: Trigger) -> Result<Trigger, StartError> {
        self.admit_again(session, trigger).await
    }

    fn new_thread(&self, beside: &SessionId, key: &InputKey) -> SessionId {
        let thread = Thread::Unanchored(digest(&[key.as_str()]));
        Address::of(beside).map_or_else(|| beside.clone(), |address| Address { thread, ..address }.session())
    }

    async fn participants(
        &self,
        session: SessionId,
        trigger: &Trigger,
    ) -> Result<Vec<String>, DeliveryError> {
        // A proactive session's id does not name its root, and the event does.
        let root_of = |session: &SessionId| match Address::of(session)?.thread {
            Thread::Under(ts) => Some(ts),
            Thread::Unanchored(_) => None,
        };
        let Some(thread_ts) = root_of(&session).or_else(|| root_of(&trigger.marker_session())) else {
            return Ok(Vec::new());
        };
        let before_ts = END_OF_THREAD_TS.to_owned();
        let call = Call::ThreadMessages { session, thread_ts, before_ts, since_last_seen: false };
        let ThreadMessages { messages, .. } = self.delivery.ask(&call).await?;
        let written = messages.iter().map(Message).filter(|it| !it.is_from_bot() && !it.is_notice());
        let mut known = HashSet::new();
        Ok(written.filter_map(Message::author).filter(|user| known.insert(user.clone())).collect())
    }
}
