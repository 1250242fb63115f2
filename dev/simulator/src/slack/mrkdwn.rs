//! Slack's mrkdwn, parsed into the `rich_text` block that Slack attaches to a message.

use serde_json::{Value, json};

use crate::args::{merged, without_nulls};

/// How far a closing marker is looked for, which keeps hostile text linear.
const MAX_SPAN_BYTES: usize = 4_096;

pub(crate) fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

pub(crate) fn unescape(text: &str) -> String {
    text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}

pub(crate) fn to_rich_text(text: &str) -> Value {
    let mut parts = Vec::new();
    let mut rest = text;
    while let Some((before, (code, after))) =
        rest.split_once("```").and_then(|(before, tail)| Some((before, tail.split_once("```")?)))
    {
        prose(before, &mut parts);
        let code = json!({ "type": "text", "text": unescape(code.trim_matches('\n')) });
        parts.push(json!({ "type": "rich_text_preformatted", "elements": [code] }));
        rest = after.strip_prefix('\n').unwrap_or(after);
    }
    prose(rest, &mut parts);
    json!({ "type": "rich_text", "block_id": "text", "elements": parts })
}

fn prose(text: &str, parts: &mut Vec<Value>) {
    let lines: Vec<_> =
        text.lines().map(|line| (line, line.strip_prefix("&gt;").or(line.strip_prefix('>')))).collect();
    for run in lines.chunk_by(|one, next| one.1.is_some() == next.1.is_some()) {
        let kind = if run[0].1.is_some() { "rich_text_quote" } else { "rich_text_section" };
        let run: Vec<_> = run.iter().map(|(line, quoted)| quoted.map_or(*line, str::trim_start)).collect();
        let mut elements = Vec::new();
        inline(&run.join("\n"), &Value::Null, &mut elements);
        parts.push(json!({ "type": kind, "elements": elements }));
    }
}

fn inline(text: &str, style: &Value, elements: &mut Vec<Value>) {
    let mut plain_from = 0;
    for (at, marker) in text.match_indices(['<', '`', '*', '_', '~']) {
        let Some(inner) = (at >= plain_from).then(|| span(text, at, marker)).flatten() else { continue };
        push_text(&text[plain_from..at], style, elements);
        plain_from = at + inner.len() + 2;
        let with = |name: &str| merged(json!({ name: true }), style.clone());
        match marker {
            "<" => elements.push(token(inner)),
            "`" => push_text(inner, &with("code"), elements),
            "*" => inline(inner, &with("bold"), elements),
            "_" => inline(inner, &with("italic"), elements),
            _ => inline(inner, &with("strike"), elements),
        }
    }
    push_text(&text[plain_from..], style, elements);
}

/// What the marker at `at` encloses, if it opens anything.
fn span<'a>(text: &'a str, at: usize, marker: &str) -> Option<&'a str> {
    let tail = &text[at + 1..];
    let window = &tail[..tail.floor_char_boundary(MAX_SPAN_BYTES)];
    let inner = &window[..window.find(if marker == "<" { ">" } else { marker })?];
    let fits = match marker {
        "<" => inner.starts_with(['@', '#', '!']) || inner.contains("://") || inner.starts_with("mailto:"),
        "`" => true,
        _ => {
            let in_word = text[..at].ends_with(char::is_alphanumeric)
                || tail[inner.len() + 1..].starts_with(char::is_alphanumeric);
            !in_word && inner.trim() == inner
        }
    };
    (fits && !inner.is_empty() && !inner.contains('\n')).then_some(inner)
}

fn push_text(text: &str, style: &Value, elements: &mut Vec<Value>) {
    if !text.is_empty() {
        elements.push(without_nulls(json!({ "type": "text", "text": unescape(text), "style": style })));
    }
}

/// The element for what stands between angle brackets.
pub(crate) fn token(inner: &str) -> Value {
    let (target, label) =
        inner.split_once('|').map_or((inner, None), |(target, label)| (target, Some(label)));
    match target.split_at_checked(1) {
        Some(("@", user)) => json!({ "type": "user", "user_id": user }),
        Some(("#", channel)) => json!({ "type": "channel", "channel_id": channel }),
        Some(("!", range @ ("channel" | "here" | "everyone"))) => {
            json!({ "type": "broadcast", "range": range })
        }
        Some(("!", other)) => match other.strip_prefix("subteam^") {
            Some(group) => json!({ "type": "usergroup", "usergroup_id": group }),
            None => json!({ "type": "text", "text": label.map_or_else(|| format!("<{inner}>"), unescape) }),
        },
        _ => without_nulls(json!({ "type": "link", "url": unescape(target), "text": label.map(unescape) })),
    }
}
