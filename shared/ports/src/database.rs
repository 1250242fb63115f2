//! The port under a [`Table`](crate::Table): items, conditions and queries, as far as Threadline uses them.

use std::collections::HashMap;

use async_trait::async_trait;
use futures::stream::BoxStream;

use crate::PortError;

/// An item's partition key and sort key.
pub type Key<'a> = (&'a str, &'a str);

#[derive(Clone, Debug, PartialEq)]
pub enum Attribute {
    Text(String),
    Number(u64),
    Bytes(Vec<u8>),
    Flag(bool),
    /// DynamoDB refuses an empty set, so this always has a member.
    TextSet(Vec<String>),
}

impl From<String> for Attribute {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<u64> for Attribute {
    fn from(number: u64) -> Self {
        Self::Number(number)
    }
}

/// Attributes by name, the keys `pk` and `sk` among them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Item(pub HashMap<String, Attribute>);

impl Item {
    /// Whether its partition key starts with `prefix`.
    pub fn is_under(&self, prefix: &str) -> bool {
        self.text("pk").is_some_and(|key| key.starts_with(prefix))
    }

    pub fn new((pk, sk): Key<'_>) -> Self {
        Self::default().with("pk", pk.to_owned()).with("sk", sk.to_owned())
    }

    #[must_use]
    pub fn with(mut self, name: &str, value: impl Into<Attribute>) -> Self {
        self.set(name, value);
        self
    }

    pub fn set(&mut self, name: &str, value: impl Into<Attribute>) {
        self.0.insert(name.to_owned(), value.into());
    }

    pub fn get(&self, name: &str) -> Option<&Attribute> {
        self.0.get(name)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        if let Attribute::Text(text) = self.get(name)? { Some(text) } else { None }
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        if let Attribute::Number(number) = self.get(name)? { Some(*number) } else { None }
    }
}

/// Something that may hold of the stored item's attribute. A write happens if any of its conditions
/// holds, or if it has none.
#[derive(Clone, Copy, Debug)]
pub enum Condition {
    Missing(&'static str),
    Equals(&'static str, u64),
    Below(&'static str, u64),
}

/// A change to some of an item's attributes. An item that does not exist is made.
#[derive(Debug, Default)]
pub struct Update {
    pub set: Vec<(&'static str, Attribute)>,
    /// Adds to a number, or to a set.
    pub add: Vec<(&'static str, Attribute)>,
    pub if_any: Vec<Condition>,
    /// Gives back the item as it was, instead of as it has become.
    pub returns_old: bool,
}

/// Which items of one partition to read.
#[derive(Clone, Copy, Debug)]
pub struct Query<'a> {
    pub pk: &'a str,
    pub sort_keys: SortKeys<'a>,
    pub descending: bool,
    /// The most items that are read, and so paid for.
    pub limit: Option<u16>,
    /// Reading ends with the first item for which this holds.
    pub is_last: fn(&Item) -> bool,
    /// Reads at half the price, and may miss the latest writes.
    pub may_be_stale: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum SortKeys<'a> {
    All,
    StartingWith(&'a str),
    AtLeast(&'a str),
    /// With both ends.
    Between(&'a str, &'a str),
}

impl<'a> Query<'a> {
    /// The whole partition, in order.
    pub fn of(pk: &'a str) -> Self {
        Self {
            pk,
            sort_keys: SortKeys::All,
            descending: false,
            limit: None,
            is_last: |_| false,
            may_be_stale: false,
        }
    }
}

/// One table's items, expired or not. A read is consistent, unless it is a scan or asks not to be. A write
/// gives `false` or `None` when none of its conditions held.
#[async_trait]
pub trait Database: Send + Sync {
    async fn get(&self, key: Key<'_>) -> Result<Option<Item>, PortError>;
    async fn put(&self, item: Item, if_any: &[Condition]) -> Result<bool, PortError>;
    /// Writes both items or neither. The conditions apply to the first item.
    async fn put_both(&self, first: Item, if_any: &[Condition], second: Item) -> Result<bool, PortError>;
    /// Writes the item only while neither it nor `other` exists. Two such writes at once can conflict.
    async fn add_unless(&self, item: Item, other: Key<'_>) -> Result<bool, PortError>;
    async fn update(&self, key: Key<'_>, update: Update) -> Result<Option<Item>, PortError>;
    async fn query(&self, query: Query<'_>) -> Result<Vec<Item>, PortError>;
    /// Puts `items`, and deletes these of the partition `pk`, in as few calls as can be. After an error, any
    /// part of it may have been done.
    async fn write(&self, items: Vec<Item>, pk: &str, sort_keys: &[&str]) -> Result<(), PortError>;
    async fn delete(&self, pk: &str, sort_keys: &[&str]) -> Result<(), PortError> {
        self.write(Vec::new(), pk, sort_keys).await
    }
    async fn delete_if(&self, key: Key<'_>, if_any: &[Condition]) -> Result<bool, PortError>;
    /// The items whose two keys start with these. It reads the whole table, so it is for operators only.
    fn scan(&self, prefixes: Key<'_>) -> BoxStream<'static, Result<Item, PortError>>;
}
