//! Reading the JSON that other systems write.

use serde::de::DeserializeOwned;

/// Text that was cut in the middle of an emoji ends in half a surrogate pair. JSON allows that and a
/// Rust string does not, so the half becomes U+FFFD rather than costing the whole document.
pub fn read<T: DeserializeOwned>(json: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(&without_lone_surrogates(json))
}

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
