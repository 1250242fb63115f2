//! A DynamoDB table in the one shape that Threadline uses.
//!
//! Every item has the string keys `pk` and `sk`, and may have the TTL attribute `expires`, in
//! seconds. DynamoDB deletes late, so expiry is checked here on every read. Reads are consistent.

use std::collections::HashMap;

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::operation::query::builders::QueryFluentBuilder;
use aws_sdk_dynamodb::types::{AttributeValue, DeleteRequest, WriteRequest};
use serde::Serialize;
use serde::de::DeserializeOwned;
use threadline_protocol::{Timestamp, wire};

use crate::{Clock, PortError};

/// Cheap to clone. For what the methods here don't cover, use `client` and `name` directly.
#[derive(Clone, Debug)]
pub struct Table {
    pub client: Client,
    pub name: String,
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
    /// No item, or an expired one.
    Absent,
    Revision(u64),
}

pub type Item = HashMap<String, AttributeValue>;

const BATCH_WRITE_MAX_ITEMS: usize = 25;

impl Table {
    pub fn key(pk: &str, sk: &str) -> Item {
        [("pk", pk), ("sk", sk)]
            .map(|(name, value)| (name.to_owned(), AttributeValue::S(value.to_owned())))
            .into()
    }

    pub fn number(value: u64) -> AttributeValue {
        AttributeValue::N(value.to_string())
    }

    pub fn number_in(item: &Item, attribute: &str) -> Option<u64> {
        item.get(attribute)?.as_n().ok()?.parse().ok()
    }

    pub fn text_in<'a>(item: &'a Item, attribute: &str) -> Option<&'a str> {
        item.get(attribute)?.as_s().ok().map(String::as_str)
    }

    pub fn is_live(&self, item: &Item) -> bool {
        Self::number_in(item, "expires").is_none_or(|expires| expires > self.clock.now().as_secs())
    }

    fn stored<T: DeserializeOwned>(item: &Item) -> Result<Stored<T>, PortError> {
        let value = wire::decode(Self::text_in(item, "value").unwrap_or_default())?;
        Ok(Stored { value, revision: Self::number_in(item, "revision").unwrap_or_default() })
    }

    pub async fn get<T: DeserializeOwned>(&self, pk: &str, sk: &str) -> Result<Option<Stored<T>>, PortError> {
        let request = self.client.get_item().table_name(&self.name).set_key(Some(Self::key(pk, sk)));
        let output = request.consistent_read(true).send().await.map_err(|e| PortError::sdk("GetItem", &e))?;
        output.item.filter(|item| self.is_live(item)).as_ref().map(Self::stored).transpose()
    }

    /// Returns the new revision, or `None` when `expect` did not hold.
    pub async fn put<T: Serialize>(
        &self,
        (pk, sk): (&str, &str),
        value: &T,
        expires: Option<Timestamp>,
        expect: Expect,
    ) -> Result<Option<u64>, PortError> {
        // Random, so the SDK's retry of a write that took effect can recognise its own work.
        let revision = fastrand::u64(..);
        let mut item = Self::key(pk, sk);
        item.insert("value".into(), AttributeValue::S(wire::encode(value)));
        item.insert("revision".into(), Self::number(revision));
        item.extend(expires.map(|at| ("expires".into(), Self::number(at.as_secs()))));

        let mut request = self.client.put_item().table_name(&self.name).set_item(Some(item));
        let condition = match expect {
            Expect::Anything => None,
            Expect::Absent => Some(("attribute_not_exists(pk) OR expires <= :x", self.clock.now().as_secs())),
            Expect::Revision(old) => Some(("revision = :x", old)),
        };
        if let Some((condition, operand)) = condition {
            request = request
                .condition_expression(format!("{condition} OR revision = :new"))
                .expression_attribute_values(":x", Self::number(operand))
                .expression_attribute_values(":new", Self::number(revision));
        }
        match request.send().await {
            Ok(_) => Ok(Some(revision)),
            Err(e) if e.as_service_error().is_some_and(|e| e.is_conditional_check_failed_exception()) => {
                Ok(None)
            }
            Err(e) => Err(PortError::sdk("PutItem", &e)),
        }
    }

    /// A consistent query of a partition. Name it `:pk` in a key condition that replaces this one.
    pub fn query(&self, pk: &str) -> QueryFluentBuilder {
        let query = self.client.query().table_name(&self.name).consistent_read(true);
        query
            .key_condition_expression("pk = :pk")
            .expression_attribute_values(":pk", AttributeValue::S(pk.to_owned()))
    }

    /// What `query` finds, expired or not, page after page, up to and with the first item that `is_last`.
    pub async fn read_until(
        query: QueryFluentBuilder,
        is_last: fn(&Item) -> bool,
    ) -> Result<Vec<Item>, PortError> {
        // The SDK's paginator costs a task and two channels for each query.
        let (mut items, mut start) = (Vec::new(), None);
        loop {
            let page = query.clone().set_exclusive_start_key(start).send().await;
            let page = page.map_err(|error| PortError::sdk("Query", &error))?;
            for item in page.items.unwrap_or_default() {
                if is_last(items.push_mut(item)) {
                    return Ok(items);
                }
            }
            start = page.last_evaluated_key;
            if start.is_none() {
                return Ok(items);
            }
        }
    }

    /// The live items of a partition whose sort key starts with `prefix`, in order.
    pub async fn items(&self, pk: &str, prefix: &str) -> Result<Vec<Item>, PortError> {
        let query = match prefix {
            "" => self.query(pk),
            _ => self
                .query(pk)
                .key_condition_expression("pk = :pk AND begins_with(sk, :prefix)")
                .expression_attribute_values(":prefix", AttributeValue::S(prefix.to_owned())),
        };
        let mut items = Self::read_until(query, |_| false).await?;
        items.retain(|item| self.is_live(item));
        Ok(items)
    }

    /// As [`items`](Self::items), for values written by [`put`](Self::put), each with its sort key.
    pub async fn list<T: DeserializeOwned>(
        &self,
        pk: &str,
        prefix: &str,
    ) -> Result<Vec<(String, Stored<T>)>, PortError> {
        let keyed =
            |item: &Item| Ok((Self::text_in(item, "sk").unwrap_or_default().to_owned(), Self::stored(item)?));
        self.items(pk, prefix).await?.iter().map(keyed).collect()
    }

    pub async fn delete(&self, pk: &str, sort_keys: &[impl AsRef<str> + Sync]) -> Result<(), PortError> {
        for batch in sort_keys.chunks(BATCH_WRITE_MAX_ITEMS) {
            let delete = |sk: &_| {
                let request = DeleteRequest::builder().set_key(Some(Self::key(pk, AsRef::as_ref(sk))));
                WriteRequest::builder().delete_request(request.build().expect("the key is set")).build()
            };
            let request =
                self.client.batch_write_item().request_items(&self.name, batch.iter().map(delete).collect());
            let output = request.send().await.map_err(|e| PortError::sdk("BatchWriteItem", &e))?;
            if output.unprocessed_items.is_some_and(|left| left.values().any(|writes| !writes.is_empty())) {
                return Err(PortError::new("BatchWriteItem", "throttled before every item was deleted"));
            }
        }
        Ok(())
    }

    /// Expired items go too, since DynamoDB may keep them for days.
    pub async fn delete_partition(&self, pk: &str) -> Result<(), PortError> {
        let items = Self::read_until(self.query(pk), |_| false).await?;
        let sort_keys: Vec<_> = items.iter().filter_map(|item| Self::text_in(item, "sk")).collect();
        self.delete(pk, &sort_keys).await
    }
}
