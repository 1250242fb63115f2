//! A bounded cache for the life of one process.

use std::hash::Hash;
use std::num::NonZeroUsize;

use lru::LruCache;
use parking_lot::Mutex;
use threadline_protocol::Timestamp;

const CAPACITY: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

pub struct Expiring<K, V>(Mutex<LruCache<K, (V, Timestamp)>>);

impl<K: Hash + Eq, V> Default for Expiring<K, V> {
    fn default() -> Self {
        Self(Mutex::new(LruCache::sparse(CAPACITY)))
    }
}

impl<K: Hash + Eq, V: Clone> Expiring<K, V> {
    pub fn get(&self, key: &K, now: Timestamp) -> Option<V> {
        self.0.lock().get(key).filter(|(_, until)| now < *until).map(|(value, _)| value.clone())
    }

    pub fn put(&self, key: K, value: V, until: Timestamp) {
        self.0.lock().put(key, (value, until));
    }

    pub fn remove(&self, key: &K) {
        self.0.lock().pop(key);
    }
}
