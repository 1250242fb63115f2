//! The table port on DynamoDB.

use std::collections::HashMap;

use async_trait::async_trait;
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::error::ProvideErrorMetadata;
use aws_sdk_dynamodb::operation::transact_write_items::TransactWriteItemsError;
use aws_sdk_dynamodb::primitives::Blob;
use aws_sdk_dynamodb::types::{
    AttributeValue, ConditionCheck, DeleteRequest, Put, PutRequest, ReturnValue, TransactWriteItem,
    WriteRequest,
};
use futures::stream::{self, BoxStream, StreamExt};
use threadline_ports::{Attribute, Condition, Database, Item, Key, PortError, Query, SortKeys, Update};

use crate::sdk::sdk_error;

const BATCH_WRITE_MAX_ITEMS: usize = 25;

type RawItem = HashMap<String, AttributeValue>;

#[derive(Clone, Debug)]
pub struct DynamoDb {
    pub client: Client,
    /// The table's name.
    pub name: String,
}

fn raw_value(attribute: Attribute) -> AttributeValue {
    match attribute {
        Attribute::Text(text) => AttributeValue::S(text),
        Attribute::Number(number) => AttributeValue::N(number.to_string()),
        Attribute::Bytes(bytes) => AttributeValue::B(Blob::new(bytes)),
        Attribute::Flag(flag) => AttributeValue::Bool(flag),
        Attribute::TextSet(texts) => AttributeValue::Ss(texts),
    }
}

fn raw(item: Item) -> Option<RawItem> {
    Some(item.0.into_iter().map(|(name, attribute)| (name, raw_value(attribute))).collect())
}

/// Leaves out any attribute of a kind that Threadline never writes.
fn item(raw: RawItem) -> Item {
    let attribute = |value| match value {
        AttributeValue::S(text) => Some(Attribute::Text(text)),
        AttributeValue::N(digits) => digits.parse().ok().map(Attribute::Number),
        AttributeValue::B(blob) => Some(Attribute::Bytes(blob.into_inner())),
        AttributeValue::Bool(flag) => Some(Attribute::Flag(flag)),
        AttributeValue::Ss(texts) => Some(Attribute::TextSet(texts)),
        _ => None,
    };
    Item(raw.into_iter().filter_map(|(name, value)| Some((name, attribute(value)?))).collect())
}

/// The names and values that one request's expressions refer to. DynamoDB refuses an empty map of either.
#[derive(Default)]
struct Operands {
    names: Option<HashMap<String, String>>,
    values: Option<RawItem>,
}

impl Operands {
    /// Every name goes by an alias, since hundreds of words are reserved.
    fn name(&mut self, name: &str) -> String {
        let alias = format!("#{name}");
        self.names.get_or_insert_default().insert(alias.clone(), name.to_owned());
        alias
    }

    fn value(&mut self, value: impl Into<Attribute>) -> String {
        let values = self.values.get_or_insert_default();
        let alias = format!(":v{}", values.len());
        values.insert(alias.clone(), raw_value(value.into()));
        alias
    }

    fn any_of(&mut self, conditions: &[Condition]) -> Option<String> {
        let clauses = conditions.iter().map(|condition| match *condition {
            Condition::Missing(name) => format!("attribute_not_exists({})", self.name(name)),
            Condition::Equals(name, number) => format!("{} = {}", self.name(name), self.value(number)),
            Condition::Below(name, number) => format!("{} < {}", self.name(name), self.value(number)),
        });
        clauses.reduce(|first, second| format!("{first} OR {second}"))
    }

    /// A clause such as `SET #a = :v0, #b = :v1`, or nothing.
    fn clause(&mut self, verb: &str, joint: &str, changes: Vec<(&str, Attribute)>) -> String {
        let changes = changes
            .into_iter()
            .map(|(name, value)| format!("{}{joint}{}", self.name(name), self.value(value)));
        let changes = changes.reduce(|first, second| format!("{first}, {second}"));
        changes.map(|changes| format!("{verb} {changes} ")).unwrap_or_default()
    }
}

/// Each request's builder is a type of its own, with the same methods.
macro_rules! conditional {
    ($request:expr, $operands:expr, $conditions:expr) => {{
        let mut operands: Operands = $operands;
        $request
            .set_condition_expression(operands.any_of($conditions))
            .set_expression_attribute_names(operands.names)
            .set_expression_attribute_values(operands.values)
    }};
}

/// `None` when no condition held.
fn written<T, E>(operation: &'static str, outcome: Result<T, E>) -> Result<Option<T>, PortError>
where
    E: ProvideErrorMetadata + std::error::Error,
{
    match outcome {
        Err(error) if error.code() == Some("ConditionalCheckFailedException") => Ok(None),
        outcome => outcome.map(Some).map_err(|error| sdk_error(operation, &error)),
    }
}

fn a_condition_failed(error: &TransactWriteItemsError) -> bool {
    let TransactWriteItemsError::TransactionCanceledException(cancelled) = error else { return false };
    cancelled.cancellation_reasons().iter().any(|reason| reason.code() == Some("ConditionalCheckFailed"))
}

impl DynamoDb {
    fn put_in_transaction(&self, item: Item, if_any: &[Condition]) -> TransactWriteItem {
        let put = conditional!(
            Put::builder().table_name(&self.name).set_item(raw(item)),
            Operands::default(),
            if_any
        );
        TransactWriteItem::builder().put(put.build().expect("the table and item are set")).build()
    }

    async fn transact(&self, writes: [TransactWriteItem; 2]) -> Result<bool, PortError> {
        match self.client.transact_write_items().set_transact_items(Some(writes.into())).send().await {
            Ok(_) => Ok(true),
            Err(error) if error.as_service_error().is_some_and(a_condition_failed) => Ok(false),
            Err(error) => Err(sdk_error("TransactWriteItems", &error)),
        }
    }
}

#[async_trait]
impl Database for DynamoDb {
    async fn get(&self, key: Key<'_>) -> Result<Option<Item>, PortError> {
        let request = self.client.get_item().table_name(&self.name).set_key(raw(Item::new(key)));
        let output = request.consistent_read(true).send().await;
        Ok(output.map_err(|error| sdk_error("GetItem", &error))?.item.map(item))
    }

    async fn put(&self, item: Item, if_any: &[Condition]) -> Result<bool, PortError> {
        let request = self.client.put_item().table_name(&self.name).set_item(raw(item));
        Ok(written("PutItem", conditional!(request, Operands::default(), if_any).send().await)?.is_some())
    }

    async fn put_both(&self, first: Item, if_any: &[Condition], second: Item) -> Result<bool, PortError> {
        self.transact([self.put_in_transaction(first, if_any), self.put_in_transaction(second, &[])]).await
    }

    async fn add_unless(&self, item: Item, other: Key<'_>) -> Result<bool, PortError> {
        let missing = [Condition::Missing("pk")];
        let check = ConditionCheck::builder().table_name(&self.name).set_key(raw(Item::new(other)));
        let check = conditional!(check, Operands::default(), &missing).build().expect("all is set");
        let check = TransactWriteItem::builder().condition_check(check).build();
        self.transact([check, self.put_in_transaction(item, &missing)]).await
    }

    async fn update(&self, key: Key<'_>, update: Update) -> Result<Option<Item>, PortError> {
        let mut operands = Operands::default();
        let expression = operands.clause("SET", " = ", update.set) + &operands.clause("ADD", " ", update.add);
        let request = self.client.update_item().table_name(&self.name).set_key(raw(Item::new(key)));
        let returned = if update.returns_old { ReturnValue::AllOld } else { ReturnValue::AllNew };
        let request = request.update_expression(expression.trim_end()).return_values(returned);
        let output = written("UpdateItem", conditional!(request, operands, &update.if_any).send().await)?;
        Ok(output.map(|output| item(output.attributes.unwrap_or_default())))
    }

    async fn query(&self, query: Query<'_>) -> Result<Vec<Item>, PortError> {
        let mut operands = Operands::default();
        let partition = format!("pk = {}", operands.value(query.pk.to_owned()));
        let condition = match query.sort_keys {
            SortKeys::All => partition,
            SortKeys::StartingWith(prefix) => {
                format!("{partition} AND begins_with(sk, {})", operands.value(prefix.to_owned()))
            }
            SortKeys::AtLeast(first) => format!("{partition} AND sk >= {}", operands.value(first.to_owned())),
            SortKeys::Between(first, last) => {
                let [first, last] = [first, last].map(|key| operands.value(key.to_owned()));
                format!("{partition} AND sk BETWEEN {first} AND {last}")
            }
        };
        let request = (self.client.query().table_name(&self.name).consistent_read(!query.may_be_stale))
            .key_condition_expression(condition)
            .set_expression_attribute_values(operands.values)
            .scan_index_forward(!query.descending)
            .set_limit(query.limit.map(Into::into));
        // The SDK's paginator would cost a task and two channels for each query.
        let (mut items, mut start) = (Vec::new(), None);
        loop {
            let page = request.clone().set_exclusive_start_key(start).send().await;
            let page = page.map_err(|error| sdk_error("Query", &error))?;
            for found in page.items.unwrap_or_default() {
                if (query.is_last)(items.push_mut(item(found)))
                    || query.limit.map(usize::from) == Some(items.len())
                {
                    return Ok(items);
                }
            }
            start = page.last_evaluated_key;
            if start.is_none() {
                return Ok(items);
            }
        }
    }

    async fn write(&self, items: Vec<Item>, pk: &str, sort_keys: &[&str]) -> Result<(), PortError> {
        let put = |item| {
            let request = PutRequest::builder().set_item(raw(item));
            WriteRequest::builder().put_request(request.build().expect("the item is set")).build()
        };
        let delete = |sk: &&str| {
            let request = DeleteRequest::builder().set_key(raw(Item::new((pk, sk))));
            WriteRequest::builder().delete_request(request.build().expect("the key is set")).build()
        };
        let writes: Vec<_> = items.into_iter().map(put).chain(sort_keys.iter().map(delete)).collect();
        for batch in writes.chunks(BATCH_WRITE_MAX_ITEMS) {
            let request = self.client.batch_write_item().request_items(&self.name, batch.to_vec());
            let output = request.send().await.map_err(|error| sdk_error("BatchWriteItem", &error))?;
            if output.unprocessed_items.is_some_and(|left| left.values().any(|writes| !writes.is_empty())) {
                return Err(PortError::outage("BatchWriteItem", "throttled before every item was written"));
            }
        }
        Ok(())
    }

    async fn delete_if(&self, key: Key<'_>, if_any: &[Condition]) -> Result<bool, PortError> {
        let request = self.client.delete_item().table_name(&self.name).set_key(raw(Item::new(key)));
        Ok(written("DeleteItem", conditional!(request, Operands::default(), if_any).send().await)?.is_some())
    }

    fn scan(&self, (pk, sk): Key<'_>) -> BoxStream<'static, Result<Item, PortError>> {
        let mut operands = Operands::default();
        let prefixes = [("pk", pk), ("sk", sk)].into_iter().filter(|(_, prefix)| !prefix.is_empty());
        let clauses = prefixes
            .map(|(key, prefix)| format!("begins_with({key}, {})", operands.value(prefix.to_owned())));
        let filter = clauses.reduce(|first, second| format!("{first} AND {second}"));
        let request = self.client.scan().table_name(&self.name).set_filter_expression(filter);
        let mut items =
            request.set_expression_attribute_values(operands.values).into_paginator().items().send();
        let items = stream::poll_fn(move |context| items.poll_next(context));
        items.map(|found| found.map(item).map_err(|error| sdk_error("Scan", &error))).boxed()
    }
}
