//! Takes one of the product's safeguards away, from outside, to show that the checks notice.

use aws_smithy_runtime_api::client::orchestrator::HttpRequest;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::Response;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Sabotage {
    /// A look for an earlier post finds nothing.
    NoPostLookUp,
    /// A journal's entry is written whether or not another runner has written that version.
    NoVersionCheck,
    /// A journal's entry is stored without its outbox, so a restart has nothing to send.
    NoResend,
}

impl Sabotage {
    pub const ALL: [Self; 3] = [Self::NoPostLookUp, Self::NoVersionCheck, Self::NoResend];

    pub(crate) fn answer_for_slack(self, method: &str) -> Option<Response<Bytes>> {
        let is_hidden = self == Self::NoPostLookUp && method == "conversations.replies";
        is_hidden.then(|| Response::new(Bytes::from_static(br#"{"ok":true,"messages":[]}"#)))
    }

    pub(crate) fn tamper_with_write(self, request: &mut HttpRequest) {
        let mut write: Value =
            serde_json::from_slice(request.body().bytes().unwrap_or_default()).unwrap_or_default();
        if !write["Item"]["sk"]["S"].as_str().is_some_and(|key| key.starts_with("j#")) {
            return;
        }
        match (self, write.as_object_mut()) {
            (Self::NoVersionCheck, Some(fields)) => {
                fields.remove("ConditionExpression");
                fields.remove("ExpressionAttributeValues");
            }
            (Self::NoResend, _) => {
                let data = &mut write["Item"]["data"]["B"];
                *data = without_outbox(data).expect("a journal's entry is compressed JSON").into();
            }
            _ => return,
        }
        *request.body_mut() = write.to_string().into();
    }
}

fn without_outbox(data: &Value) -> Option<String> {
    let json = lz4_flex::decompress_size_prepended(&BASE64_STANDARD.decode(data.as_str()?).ok()?).ok()?;
    let mut entry: Value = serde_json::from_slice(&json).ok()?;
    *entry.pointer_mut("/body/commit/outbox")? = json!({});
    let json = threadline_protocol::wire::encode(&entry["body"]);
    Some(BASE64_STANDARD.encode(lz4_flex::compress_prepend_size(json.as_bytes())))
}
