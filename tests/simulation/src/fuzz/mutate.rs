//! From valid samples to nearly valid inputs.

use std::ops::Range;

use fastrand::Rng;
use serde_json::{Value, json};

/// Above Slack's 40,000 characters for a message, and large enough for quadratic time to show.
const INPUT_MAX_BYTES: usize = 128 * 1024;

#[rustfmt::skip]
const TOKENS: &[&str] = &[
    "<", ">", "|", "<!", "<!here>", "<!channel", "<!subteam^S1|@x>", "<@U1>", "<#C1|", "<https://a.com|", "&lt;", "&amp;",
    "*", "~", "_", "`", "```", "[", "]", "](", ")", "(", "\\", "> ", "- ", "• ", "#", "www.a.com", "https://", "@", ":",
    "/", ".", ",", "=", "{", "}", "\"", "'", "'''", "${", "&a", "*a", "? ", "---\n", "\n", "\r\n", "\r", "\n\n", " ", "\t",
    "\0", "é", "İ", "ß", "😀", "e\u{301}", "\u{200b}", "\u{feff}", "\u{fffe}", "\u{202e}", "\\ud83d", "\\u0000", "%ff",
    "-1", "0", "1e999", "4294967296", "9223372036854775807", "18446744073709551615", "null", "data: ",
];

pub(super) fn input(random: &mut Rng, samples: &[Vec<u8>]) -> Vec<u8> {
    let mut input = samples[random.usize(..samples.len())].clone();
    let keeps_json_whole = random.f64() < 0.75;
    for _ in 0..1 << random.u8(..4) {
        if !(keeps_json_whole && mutate_json_line(random, &mut input)) {
            mutate_bytes(random, &mut input, samples);
        }
        input.truncate(INPUT_MAX_BYTES);
    }
    input
}

fn some_range(random: &mut Rng, length: usize) -> Range<usize> {
    let start = random.usize(..=length);
    let longest = 1 << random.u8(..8);
    start..length.min(start + random.usize(..=longest))
}

fn token(random: &mut Rng) -> &'static [u8] {
    TOKENS[random.usize(..TOKENS.len())].as_bytes()
}

fn mutate_bytes(random: &mut Rng, bytes: &mut Vec<u8>, samples: &[Vec<u8>]) {
    let range = some_range(random, bytes.len());
    let gap = range.start..range.start;
    let (range, with) = match random.u8(..100) {
        0..15 => (range, Vec::new()),
        15..20 => (gap, vec![random.u8(..)]),
        20..60 => (gap, token(random).to_vec()),
        60..75 => (range, token(random).to_vec()),
        75..97 => {
            let sample = &samples[random.usize(..samples.len())];
            (gap, sample[some_range(random, sample.len())].to_vec())
        }
        _ => {
            let fragment = match random.bool() {
                true => bytes[range].to_vec(),
                false => (0..random.u8(1..4)).flat_map(|_| token(random)).copied().collect(),
            };
            let total_bytes = INPUT_MAX_BYTES >> random.u8(1..10);
            (gap, fragment.repeat(total_bytes / fragment.len().max(1)))
        }
    };
    bytes.splice(range, with);
}

/// Changes a value in one line's JSON, which may follow a prefix such as `data:`. False if there is none.
fn mutate_json_line(random: &mut Rng, bytes: &mut Vec<u8>) -> bool {
    let openings: Vec<_> =
        bytes.iter().enumerate().filter(|(_, byte)| **byte == b'{').map(|(at, _)| at).collect();
    let Some(within) = random.choice(openings) else { return false };
    let line = bytes[..within].iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
    let start = line + bytes[line..].iter().take_while(|byte| **byte != b'{').count();
    let end = start + bytes[start..].iter().take_while(|byte| **byte != b'\n').count();
    let Ok(mut value) = serde_json::from_slice::<Value>(&bytes[start..end]) else { return false };
    mutate_value(random, &mut value);
    bytes.splice(start..end, value.to_string().into_bytes());
    true
}

fn mutate_value(random: &mut Rng, value: &mut Value) {
    let goes_deeper = random.f64() < 0.9;
    match value {
        Value::Object(fields) if goes_deeper && !fields.is_empty() => {
            let nth = random.usize(..fields.len());
            fields.values_mut().nth(nth).into_iter().for_each(|field| mutate_value(random, field));
        }
        Value::Array(items) if goes_deeper && !items.is_empty() => {
            let nth = random.usize(..items.len());
            mutate_value(random, &mut items[nth]);
        }
        Value::Array(items) if items.len() < 10 => {
            *items = items.iter().cycle().take(random.usize(..200)).cloned().collect();
        }
        Value::String(text) if goes_deeper => {
            let mut bytes = std::mem::take(text).into_bytes();
            let original = [bytes.clone()];
            mutate_bytes(random, &mut bytes, &original);
            *text = String::from_utf8_lossy(&bytes).into_owned();
        }
        _ => {
            let old = value.take();
            let others =
                json!([null, true, "", {}, [], 0, -1, 0.5, 1u64 << 32, i64::MIN, i64::MAX, u64::MAX, [old]]);
            *value = others[random.usize(..13)].clone();
        }
    }
}
