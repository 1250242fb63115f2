//! What a provider's complaint means, and how much of it may be logged.

use std::time::Duration;

use reqwest::header::HeaderMap;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use threadline_protocol::text::clip;

use crate::{ModelError, ModelErrorKind, ModelRequest};

const MAX_CAUSE_CHARS: usize = 300;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60 * 60);
/// Shorter words give nothing away, and are in every text.
const MIN_PRIVATE_WORD_BYTES: usize = 4;

/// Providers share no codes, so these are matched against code and message together.
const OVERFLOW: &[&str] = &[
    "context_length",
    "context length",
    "context window",
    "context_size",
    "context size",
    "context limit",
    "prompt is too long",
    "input is too long",
    "too many input tokens",
    "input token count",
    "maximum prompt length",
    "request_too_large",
];
const NEEDS_THE_OPERATOR: &[&str] = &[
    "insufficient_quota",
    "credit balance",
    "model_not_found",
    "model identifier is invalid",
    "on-demand throughput",
    "does not support tools",
    "use /v1/responses",
    "must be verified",
    "invalid_api_key",
    "api key not valid",
];

pub(crate) enum Fault {
    /// In the provider's words, which may quote the key or the conversation.
    Provider(Complaint),
    Ours(ModelError),
}

pub(crate) struct Complaint {
    /// `None` inside a stream.
    status: Option<u16>,
    code: String,
    message: String,
    retry_after: Option<Duration>,
}

impl From<ModelError> for Fault {
    fn from(error: ModelError) -> Self {
        Self::Ours(error)
    }
}

impl Fault {
    pub(crate) fn of_response(status: u16, headers: &HeaderMap, body: &[u8]) -> Self {
        let header = |name: &str| headers.get(name)?.to_str().ok();
        let delay = |name, unit_secs: f64| {
            let delay = Duration::try_from_secs_f64(header(name)?.trim().parse::<f64>().ok()? * unit_secs);
            Some(delay.ok()?.min(MAX_RETRY_AFTER))
        };
        let body = serde_json::from_slice(body).unwrap_or_else(|_| String::from_utf8_lossy(body).into());
        let aws_code = header("x-amzn-errortype").and_then(|name| name.split(':').next());
        let retry_after = delay("retry-after-ms", 0.001).or_else(|| delay("retry-after", 1.0));
        Self::Provider(Complaint { status: Some(status), retry_after, ..Complaint::read(aws_code, &body) })
    }

    pub(crate) fn of_event(code: Option<&str>, event: &Value) -> Self {
        Self::Provider(Complaint::read(code, event))
    }

    pub(crate) fn into_error(self, request: ModelRequest<'_>, key: Option<&SecretString>) -> ModelError {
        let complaint = match self {
            Self::Ours(error) => return error,
            Self::Provider(complaint) => complaint,
        };
        let what = match complaint.status {
            Some(status) => format!("the provider answered {status}"),
            None => "the provider failed in mid-response".to_owned(),
        };
        let cause = match complaint.status {
            // Providers answer a wrong key by quoting part of it.
            Some(401) => "the key was not accepted".to_owned(),
            Some(300..=399) => "redirects are not followed; set base_url to the final address".to_owned(),
            _ => without_private_words(&complaint.message, request, key),
        };
        let code = clip(&complaint.code, 64);
        let detail = format!("{}: {cause}", format!("{what} {code}").trim_end());
        ModelError::new(complaint.kind(), detail.trim_end_matches([':', ' ']))
    }
}

impl Complaint {
    fn read(code: Option<&str>, body: &Value) -> Self {
        let body = body.get(0).unwrap_or(body);
        let error = body.get("error").unwrap_or(body);
        let first = |keys: &[&str]| keys.iter().find_map(|key| error[*key].as_str());
        Self {
            status: None,
            code: code.or_else(|| first(&["code", "type"])).unwrap_or_default().to_owned(),
            message: error
                .as_str()
                .or_else(|| first(&["message", "Message", "detail"]))
                .unwrap_or_default()
                .to_owned(),
            retry_after: None,
        }
    }

    fn kind(&self) -> ModelErrorKind {
        let text = format!("{} {}", self.code, self.message).to_lowercase();
        let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
        let transient = ModelErrorKind::Transient { retry_after: self.retry_after };
        match self.status {
            _ if mentions(NEEDS_THE_OPERATOR) => ModelErrorKind::Misconfigured,
            // A rate limit speaks of too many tokens too.
            Some(429) => transient,
            Some(300..=399 | 401..=405 | 410) => ModelErrorKind::Misconfigured,
            Some(413) => ModelErrorKind::ContextOverflow,
            _ if mentions(OVERFLOW) => ModelErrorKind::ContextOverflow,
            None if self.code == "validationException" || self.code.starts_with("invalid_") => {
                ModelErrorKind::Refused
            }
            None | Some(408 | 409 | 424 | 425 | 500..) => transient,
            Some(_) => ModelErrorKind::Refused,
        }
    }
}

/// Blanks every word that is also in the conversation, and the key.
fn without_private_words(message: &str, request: ModelRequest<'_>, key: Option<&SecretString>) -> String {
    let message = key.map_or_else(|| message.to_owned(), |key| message.replace(key.expose_secret(), "…"));
    let private = serde_json::to_string(request.history).unwrap_or_default();
    let is_gap = |c: char| !c.is_alphanumeric() && c != '_';
    let message = clip(&message, MAX_CAUSE_CHARS).replace(char::is_control, " ");
    let pieces = message.split_inclusive(is_gap).map(|piece| {
        let word = piece.trim_end_matches(is_gap);
        let is_private = word.len() >= MIN_PRIVATE_WORD_BYTES && private.contains(word);
        if is_private { piece.replacen(word, "…", 1) } else { piece.to_owned() }
    });
    pieces.collect()
}
