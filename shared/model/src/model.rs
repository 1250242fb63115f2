use std::collections::HashMap;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use threadline_protocol::BlobKey;
use threadline_protocol::history::{Completion, Entry, ToolSpec};

/// One provider's protocol. It makes one attempt: the session decides about retries.
#[async_trait]
pub trait Model: Send + Sync {
    /// Streams a response. Dropping the future abandons the call.
    async fn complete(
        &self,
        request: ModelRequest<'_>,
        on_delta: &(dyn for<'d> Fn(Delta<'d>) + Send + Sync),
    ) -> Result<Completion, ModelError>;
}

#[derive(Clone, Copy)]
pub struct ModelRequest<'a> {
    /// Usually the configured one; it can vary by caller and channel.
    pub model: &'a str,
    pub instructions: &'a str,
    pub history: &'a [Entry],
    pub tools: &'a [ToolSpec],
    /// Offer the provider's own web search, where it has one.
    pub web_search: bool,
    /// The bytes of the history's files. A file that is not here is known to the model by name only.
    pub files: &'a HashMap<BlobKey, Bytes>,
}

/// The next piece of a response.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delta<'a> {
    Reasoning(&'a str),
    Text(&'a str),
    /// A tool call began.
    Call,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{detail}")]
pub struct ModelError {
    pub kind: ModelErrorKind,
    /// For the log: status, provider's code and cause, with no key and no message text.
    pub detail: String,
}

/// What to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ModelErrorKind {
    /// Try again: a rate limit, an overload, a broken or stalled stream.
    Transient { retry_after: Option<Duration> },
    /// Compact, then try again.
    ContextOverflow,
    /// The request was refused as invalid. Trying again without reasoning blocks and files may help.
    Refused,
    /// The response passed its size limit. Another try would likely do the same.
    TooLong,
    /// The key is missing or wrong, or the model does not exist. Only the operator can help.
    Misconfigured,
}

impl ModelError {
    pub fn new(kind: ModelErrorKind, detail: impl Into<String>) -> Self {
        Self { kind, detail: detail.into() }
    }

    pub(crate) fn transient(detail: impl Into<String>) -> Self {
        Self::new(ModelErrorKind::Transient { retry_after: None }, detail)
    }

    pub(crate) fn misconfigured(detail: impl Into<String>) -> Self {
        Self::new(ModelErrorKind::Misconfigured, detail)
    }
}

pub(crate) type OnDelta<'a> = &'a (dyn for<'d> Fn(Delta<'d>) + Send + Sync);
