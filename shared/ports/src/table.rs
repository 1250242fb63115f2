//! A DynamoDB table in the one shape that Threadline uses.
//!
//! Every item has the string keys `pk` and `sk`, and may have the TTL attribute `expires`, in
//! seconds. DynamoDB deletes late, so expiry is checked here on every read. Reads are consistent.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use threadline_protocol::{Timestamp, wire};

use crate::{Clock, Condition, Database, Item, Key, PortError, Query, SortKeys};

/// Stores values as JSON, with a revision and an expiry. It is cheap to clone. For what the methods here
/// don't cover, use `database` directly.
#[derive(Clone)]
pub struct Table {
    pub database: Arc<dyn Database>,
    pub clock: Clock,
}

/// A value beside the revision to name when replacing it.
#[derive(Clone, Debug)]
pub struct Stored<T> {
    pub value: T,
    pub revision: u64,
}

/// What must hold for a write to happen.
#[derive(Clone, Copy, Debug)]
pub enum Expect {
    Anything,
    /// There is no item, or only an expired one.
    Absent,
    Revision(u64),
}

/// The key of an item that exists only once another runner has taken over, such as a journal's next entry.
pub struct Fence {
    pub pk: String,
    pub sk: String,
}

impl Fence {
    pub fn key(&self) -> Key<'_> {
        (&self.pk, &self.sk)
    }
}

impl Table {
    pub fn new(database: impl Database + 'static, clock: Clock) -> Self {
        Self { database: Arc::new(database), clock }
    }

    pub fn is_live(&self, item: &Item) -> bool {
        item.number("expires").is_none_or(|expires| expires > self.clock.now().as_secs())
    }

    /// The conditions of which one holds when there is no item, or only an expired one.
    pub fn absent(&self) -> [Condition; 2] {
        [Condition::Missing("pk"), Condition::Below("expires", self.clock.now().as_secs() + 1)]
    }

    fn stored<T: DeserializeOwned>(item: &Item) -> Result<Stored<T>, PortError> {
        let value = wire::decode(item.text("value").unwrap_or_default())?;
        Ok(Stored { value, revision: item.number("revision").unwrap_or_default() })
    }

    pub async fn item(&self, key: Key<'_>) -> Result<Option<Item>, PortError> {
        Ok(self.database.get(key).await?.filter(|item| self.is_live(item)))
    }

    pub async fn get<T: DeserializeOwned>(&self, pk: &str, sk: &str) -> Result<Option<Stored<T>>, PortError> {
        self.item((pk, sk)).await?.as_ref().map(Self::stored).transpose()
    }

    /// Writes a value. Returns its new revision, or `None` when `expect` did not hold.
    pub async fn put<T: Serialize>(
        &self,
        key: Key<'_>,
        value: &T,
        expires: Option<Timestamp>,
        expect: Expect,
    ) -> Result<Option<u64>, PortError> {
        // The revision is random, so that the SDK's retry of a write that took effect recognises its own work.
        let revision = fastrand::u64(..);
        let mut item = Self::holding(key, value, revision);
        if let Some(at) = expires {
            item.set("expires", at.as_secs());
        }
        let is_ours = Condition::Equals("revision", revision);
        let if_any = match expect {
            Expect::Anything => Vec::new(),
            Expect::Absent => [&self.absent()[..], &[is_ours]].concat(),
            Expect::Revision(old) => vec![Condition::Equals("revision", old), is_ours],
        };
        Ok(self.database.put(item, &if_any).await?.then_some(revision))
    }

    /// Writes a lasting value, unless there is one. It fails if the write arrives after the fence.
    pub async fn add_before(
        &self,
        fence: &Fence,
        key: Key<'_>,
        value: &impl Serialize,
    ) -> Result<(), PortError> {
        match self.database.add_unless(Self::holding(key, value, fastrand::u64(..)), fence.key()).await? {
            true => Ok(()),
            false => self.check(fence).await,
        }
    }

    /// Fails if the fence exists.
    pub async fn check(&self, fence: &Fence) -> Result<(), PortError> {
        match self.database.get(fence.key()).await? {
            Some(_) => Err(PortError::conflict("write", "another runner has moved the session on")),
            None => Ok(()),
        }
    }

    fn holding(key: Key<'_>, value: &impl Serialize, revision: u64) -> Item {
        Item::new(key).with("value", wire::encode(value)).with("revision", revision)
    }

    /// The live items of a partition whose sort key starts with `prefix`, in order.
    pub async fn items(&self, pk: &str, prefix: &str) -> Result<Vec<Item>, PortError> {
        let sort_keys = if prefix.is_empty() { SortKeys::All } else { SortKeys::StartingWith(prefix) };
        let mut items = self.database.query(Query { sort_keys, ..Query::of(pk) }).await?;
        items.retain(|item| self.is_live(item));
        Ok(items)
    }

    /// As [`items`](Self::items), for values written by [`put`](Self::put), each with its sort key.
    pub async fn list<T: DeserializeOwned>(
        &self,
        pk: &str,
        prefix: &str,
    ) -> Result<Vec<(String, Stored<T>)>, PortError> {
        let keyed = |item: &Item| Ok((item.text("sk").unwrap_or_default().to_owned(), Self::stored(item)?));
        self.items(pk, prefix).await?.iter().map(keyed).collect()
    }

    pub async fn delete(&self, pk: &str, sort_keys: &[impl AsRef<str> + Sync]) -> Result<(), PortError> {
        let sort_keys: Vec<_> = sort_keys.iter().map(AsRef::as_ref).collect();
        self.database.delete(pk, &sort_keys).await
    }

    /// Deletes an item if it is still at this revision, and gives whether it was.
    pub async fn delete_revision(&self, key: Key<'_>, revision: u64) -> Result<bool, PortError> {
        self.database.delete_if(key, &[Condition::Equals("revision", revision)]).await
    }

    /// Those of expired items are among them, since DynamoDB may keep such an item for days.
    pub async fn sort_keys(&self, pk: &str) -> Result<Vec<String>, PortError> {
        let items = self.database.query(Query::of(pk)).await?;
        Ok(items.iter().filter_map(|item| item.text("sk")).map(str::to_owned).collect())
    }

    pub async fn delete_partition(&self, pk: &str) -> Result<(), PortError> {
        self.delete(pk, &self.sort_keys(pk).await?).await
    }
}
