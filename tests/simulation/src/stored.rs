//! The sessions table's items, as they pass on the wire.

use aws_smithy_runtime_api::client::orchestrator::HttpRequest;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use threadline_protocol::{Input, SessionId, wire};

pub(crate) const JOURNAL_PREFIX: &str = "j#";
pub(crate) const ABANDONED_PREFIX: &str = "abandoned#";
pub(crate) const INBOX_PREFIX: &str = "q#";

pub(crate) fn body_of(request: &HttpRequest) -> Value {
    serde_json::from_slice(request.body().bytes().unwrap_or_default()).unwrap_or_default()
}

/// Whether a run that failed is writing down the model calls that no commit holds.
pub(crate) fn is_salvage(request: &HttpRequest) -> bool {
    body_has(request, "\"lost#")
}

/// Quicker than parsing it.
pub(crate) fn body_has(request: &HttpRequest, text: &str) -> bool {
    request.body().bytes().and_then(|body| str::from_utf8(body).ok()).is_some_and(|body| body.contains(text))
}

/// The texts in a query's condition, of which the first is its partition.
pub(crate) fn operands_of(request: &HttpRequest) -> Vec<String> {
    let body = body_of(request);
    let words = body["KeyConditionExpression"].as_str().unwrap_or_default().split([' ', ')']);
    words.filter_map(|word| Some(body["ExpressionAttributeValues"][word]["S"].as_str()?.to_owned())).collect()
}

/// The key of the call that this request marks as abandoned, if it does.
pub(crate) fn call_given_up(request: &HttpRequest) -> Option<String> {
    let body = body_has(request, ABANDONED_PREFIX).then(|| body_of(request))?;
    Some(body["Item"]["sk"]["S"].as_str()?.strip_prefix(ABANDONED_PREFIX)?.to_owned())
}

pub(crate) fn has_prefix(item: &Value, prefix: &str) -> bool {
    item["sk"]["S"].as_str().is_some_and(|key| key.starts_with(prefix))
}

/// The `Put`, alone or in a transaction, of an item whose sort key begins with `prefix`.
pub(crate) fn put_of<'a>(body: &'a mut Value, prefix: &str) -> Option<&'a mut Value> {
    let is_wanted = |put: &&mut Value| has_prefix(&put["Item"], prefix);
    if body.get("TransactItems").is_none() {
        return Some(body).filter(is_wanted);
    }
    body["TransactItems"].as_array_mut()?.iter_mut().filter_map(|write| write.get_mut("Put")).find(is_wanted)
}

pub(crate) fn value_of(item: &Value) -> Value {
    let unpack = || {
        let packed = BASE64_STANDARD.decode(item["data"]["B"].as_str()?).ok()?;
        wire::decode(lz4_flex::decompress_size_prepended(&packed).ok()?).ok()
    };
    unpack().expect("an item's value is compressed JSON")
}

pub(crate) fn set_value(item: &mut Value, value: &Value) {
    let packed = lz4_flex::compress_prepend_size(wire::encode(value).as_bytes());
    item["data"]["B"] = BASE64_STANDARD.encode(packed).into();
}

/// The input that this request puts in an inbox, if it does.
pub(crate) fn input_in(request: &HttpRequest) -> Option<(SessionId, Input)> {
    let mut body = body_has(request, INBOX_PREFIX).then(|| body_of(request))?;
    let put = put_of(&mut body, INBOX_PREFIX)?;
    let input: Input = serde_json::from_value(value_of(&put["Item"])).expect("an inbox holds inputs");
    let (_, session) = put["Item"]["pk"]["S"].as_str()?.split_once('#')?;
    Some((SessionId::new(session), input))
}
