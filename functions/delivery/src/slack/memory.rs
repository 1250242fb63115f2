//! What one process remembers about Slack. Losing it costs only a repeated call.

use std::hash::Hash;
use std::num::NonZeroUsize;
use std::sync::{Mutex, PoisonError};

use lru::LruCache;
use threadline_agent::StatusApi;
use threadline_protocol::{Audience, Seq, SessionId, Timestamp};
use threadline_slack::address::Bot;

const CAPACITY: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

#[derive(Default)]
pub(crate) struct Memory {
    pub(super) audiences: Expiring<(Bot, String), Audience>,
    /// The status API that an installation accepts, or `None` if it refused both.
    pub(super) status_apis: Expiring<Bot, Option<StatusApi>>,
    /// The stretch of work for which the status without text was last set to `processing`.
    pub(super) processing: Expiring<SessionId, Option<Seq>>,
}

pub(super) struct Expiring<K, V>(Mutex<LruCache<K, (V, Timestamp)>>);

impl<K: Hash + Eq, V> Default for Expiring<K, V> {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(CAPACITY)))
    }
}

impl<K: Hash + Eq, V: Copy> Expiring<K, V> {
    pub(super) fn get(&self, key: &K, now: Timestamp) -> Option<V> {
        let (value, until) = *self.0.lock().unwrap_or_else(PoisonError::into_inner).get(key)?;
        (now < until).then_some(value)
    }

    pub(super) fn put(&self, key: K, value: V, until: Timestamp) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).put(key, (value, until));
    }
}
