//! The calls that every turn makes, handed to dynoxide without the SDK and its JSON in between.

use std::collections::HashMap;

use async_trait::async_trait;
use dynoxide::actions::get_item::GetItemRequest;
use dynoxide::actions::put_item::PutItemRequest;
use dynoxide::actions::query::QueryRequest;
use dynoxide::actions::transact_write_items::{TransactPut, TransactWriteItem, TransactWriteItemsRequest};
use dynoxide::actions::update_item::UpdateItemRequest;
use dynoxide::{AttributeValue, DynoxideError};
use futures::stream::BoxStream;
use threadline_aws::{DynamoDb, Operands};
use threadline_ports::{Attribute, Condition, Database, Item, Key, PortError, Query, Update};

use super::{Access, InProcess, TOTAL};

type RawItem = HashMap<String, AttributeValue>;

pub(crate) struct Shortcut {
    pub(super) server: InProcess,
    /// Makes the rarer calls.
    pub(super) sdk: DynamoDb,
}

fn raw_value(attribute: Attribute) -> AttributeValue {
    match attribute {
        Attribute::Text(text) => AttributeValue::S(text),
        Attribute::Number(number) => AttributeValue::N(number.to_string()),
        Attribute::Bytes(bytes) => AttributeValue::B(bytes),
        Attribute::Flag(flag) => AttributeValue::BOOL(flag),
        Attribute::TextSet(texts) => AttributeValue::SS(texts),
    }
}

fn raw(item: Item) -> RawItem {
    item.0.into_iter().map(|(name, attribute)| (name, raw_value(attribute))).collect()
}

fn item(raw: RawItem) -> Item {
    let attribute = |value| match value {
        AttributeValue::S(text) => Some(Attribute::Text(text)),
        AttributeValue::N(digits) => digits.parse().ok().map(Attribute::Number),
        AttributeValue::B(bytes) => Some(Attribute::Bytes(bytes)),
        AttributeValue::BOOL(flag) => Some(Attribute::Flag(flag)),
        AttributeValue::SS(texts) => Some(Attribute::TextSet(texts)),
        _ => None,
    };
    Item(raw.into_iter().filter_map(|(name, value)| Some((name, attribute(value)?))).collect())
}

fn a_condition_failed(error: &DynoxideError) -> bool {
    match error {
        DynoxideError::TransactionCanceledException(_, reasons) => {
            reasons.iter().any(|reason| reason.code == "ConditionalCheckFailed")
        }
        other => matches!(other, DynoxideError::ConditionalCheckFailedException(..)),
    }
}

/// Each write's request is a type of its own, with the same fields.
macro_rules! conditional {
    ($request:ident { $($fields:tt)* }, $shortcut:expr, $operands:expr, $conditions:expr) => {{
        let mut operands = $operands;
        $request {
            table_name: $shortcut.sdk.name.clone(),
            condition_expression: operands.any_of($conditions),
            expression_attribute_names: operands.names,
            expression_attribute_values: operands.values,
            $($fields)*,
            ..$request::default()
        }
    }};
}

impl Shortcut {
    /// `None` when no condition held.
    async fn call<T>(
        &self,
        operation: &'static str,
        execute: impl FnOnce(&InProcess) -> dynoxide::Result<T>,
    ) -> Result<Option<T>, PortError> {
        match self.server.judge(operation, "").run(async { Ok(execute(&self.server)) }).await? {
            Ok(response) => Ok(Some(response)),
            Err(error) if a_condition_failed(&error) => Ok(None),
            Err(error) if error.status_code() < 500 => Err(PortError::bug(operation, error)),
            Err(error) => Err(PortError::outage(operation, error)),
        }
    }
}

#[async_trait]
impl Database for Shortcut {
    async fn get(&self, key: Key<'_>) -> Result<Option<Item>, PortError> {
        let request = GetItemRequest {
            table_name: self.sdk.name.clone(),
            key: raw(Item::new(key)),
            consistent_read: Some(true),
            return_consumed_capacity: Some(TOTAL.into()),
            ..GetItemRequest::default()
        };
        let response = self.call("GetItem", |server| server.database.get_item(request)).await?;
        Ok(response.and_then(|response| {
            self.server.bill(Access::Read, response.consumed_capacity);
            response.item.map(item)
        }))
    }

    async fn put(&self, item: Item, if_any: &[Condition]) -> Result<bool, PortError> {
        let request = conditional!(
            PutItemRequest { item: raw(item), return_consumed_capacity: Some(TOTAL.into()) },
            self,
            Operands::new(raw_value),
            if_any
        );
        let response = self.call("PutItem", |server| server.database.put_item(request)).await?;
        Ok(response.map(|response| self.server.bill(Access::Write, response.consumed_capacity)).is_some())
    }

    async fn put_both(&self, first: Item, if_any: &[Condition], second: Item) -> Result<bool, PortError> {
        let puts = [(first, if_any), (second, &[])].map(|(item, if_any)| {
            let put = conditional!(TransactPut { item: raw(item) }, self, Operands::new(raw_value), if_any);
            TransactWriteItem { put: Some(put), ..TransactWriteItem::default() }
        });
        let request = TransactWriteItemsRequest {
            transact_items: puts.into(),
            return_consumed_capacity: Some(TOTAL.into()),
            ..TransactWriteItemsRequest::default()
        };
        let response = self.call("TransactWriteItems", |server| server.transact(request)).await?;
        let consumed = response.map(|response| response.consumed_capacity.unwrap_or_default());
        Ok(consumed.map(|consumed| self.server.bill(Access::Write, consumed)).is_some())
    }

    async fn update(&self, key: Key<'_>, mut update: Update) -> Result<Option<Item>, PortError> {
        let mut operands = Operands::new(raw_value);
        let changes = operands.changes(&mut update);
        let request = conditional!(
            UpdateItemRequest {
                key: raw(Item::new(key)),
                update_expression: Some(changes),
                return_values: Some(if update.returns_old { "ALL_OLD" } else { "ALL_NEW" }.into()),
                return_consumed_capacity: Some(TOTAL.into())
            },
            self,
            operands,
            &update.if_any
        );
        let response = self.call("UpdateItem", |server| server.database.update_item(request)).await?;
        Ok(response.map(|response| {
            self.server.bill(Access::Write, response.consumed_capacity);
            item(response.attributes.unwrap_or_default())
        }))
    }

    async fn query(&self, query: Query<'_>) -> Result<Vec<Item>, PortError> {
        let (mut items, mut start) = (Vec::new(), None);
        loop {
            let mut operands = Operands::new(raw_value);
            let request = QueryRequest {
                table_name: self.sdk.name.clone(),
                key_condition_expression: Some(operands.keys(&query)),
                expression_attribute_values: operands.values,
                consistent_read: Some(!query.may_be_stale),
                scan_index_forward: !query.descending,
                limit: query.limit.map(Into::into),
                exclusive_start_key: start,
                return_consumed_capacity: Some(TOTAL.into()),
                ..QueryRequest::default()
            };
            let page = self.call("Query", |server| server.query(request)).await?;
            let page = page.expect("a query has no condition to fail");
            self.server.bill(Access::Read, page.consumed_capacity);
            let is_done = query.gather(&mut items, page.items.into_iter().flatten().map(item));
            start = page.last_evaluated_key;
            if is_done || start.is_none() {
                return Ok(items);
            }
        }
    }

    async fn add_unless(&self, item: Item, other: Key<'_>) -> Result<bool, PortError> {
        self.sdk.add_unless(item, other).await
    }

    async fn write(&self, items: Vec<Item>, pk: &str, sort_keys: &[&str]) -> Result<(), PortError> {
        self.sdk.write(items, pk, sort_keys).await
    }

    async fn delete_if(&self, key: Key<'_>, if_any: &[Condition]) -> Result<bool, PortError> {
        self.sdk.delete_if(key, if_any).await
    }

    fn scan(&self, prefixes: Key<'_>) -> BoxStream<'static, Result<Item, PortError>> {
        self.sdk.scan(prefixes)
    }
}
