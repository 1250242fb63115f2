use std::collections::BTreeMap;

use serde_json::Value;

/// A request's body as one JSON object: an event, an interaction, or the fields of a command.
#[derive(Clone, Debug)]
pub struct Body(pub Value);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the body is neither a JSON object nor one of Slack's forms")]
pub struct MalformedBody;

impl Body {
    pub fn parse(bytes: &[u8]) -> Result<Self, MalformedBody> {
        if bytes.trim_ascii_start().starts_with(b"{") {
            return Self::from_json(bytes);
        }
        let form: BTreeMap<String, String> =
            serde_urlencoded::from_bytes(bytes).map_err(|_| MalformedBody)?;
        match form.get("payload") {
            Some(payload) => Self::from_json(payload.as_bytes()),
            None if form.contains_key("command") || form.contains_key("ssl_check") => {
                Ok(Self(form.into_iter().collect()))
            }
            None => Err(MalformedBody),
        }
    }

    fn from_json(json: &[u8]) -> Result<Self, MalformedBody> {
        serde_json::from_slice(&without_lone_surrogates(json))
            .map(|object| Self(Value::Object(object)))
            .map_err(|_| MalformedBody)
    }

    /// Slack's probe of a command URL's certificate, which it may leave unsigned.
    pub fn is_ssl_check(&self) -> bool {
        self.0["ssl_check"] == "1"
    }
}

/// A preview that was cut in the middle of an emoji ends in half a surrogate pair. JSON allows that and a
/// Rust string does not, so the half becomes U+FFFD rather than costing the whole event.
fn without_lone_surrogates(json: &[u8]) -> Vec<u8> {
    const ESCAPE_BYTES: usize = 6;
    let unit_at = |at: usize| {
        let digits = json.get(at..at + ESCAPE_BYTES)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let mut repaired = json.to_vec();
    let mut at = 0;
    while let Some(found) = json.get(at..).and_then(|rest| rest.iter().position(|byte| *byte == b'\\')) {
        at += found;
        match (unit_at(at), unit_at(at + ESCAPE_BYTES)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => at += ESCAPE_BYTES,
            (Some(0xd800..=0xdfff), _) => repaired[at..at + ESCAPE_BYTES].copy_from_slice(b"\\ufffd"),
            _ => {}
        }
        at += 2;
    }
    repaired
}
