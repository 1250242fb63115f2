//! What a remote agent says, as text for the model or a person. Its files go to the caller's workspace.

use bytes::Bytes;
use futures::future::join_all;
use threadline_a2a_wire::{Content, Message, Part, Role, Task};
use threadline_protocol::{Question, QuestionOption, digest, text};

use super::link::Asked;
use super::peer::Client;
use crate::ToolContext;

const MAX_FILES: usize = 20;
const DOWNLOADS_AT_ONCE: usize = 4;
/// With its notes, this fits what a task can report.
const TEXT_MAX_BYTES: usize = 900_000;
const SHORT_MAX_BYTES: usize = 2000;
const SHORT_MAX_LINES: usize = 50;
const QUESTION_MAX_CHARS: usize = 10_000;
const MAX_OPTIONS: usize = 100;
const NAME_MAX_CHARS: usize = 100;
const CLOSING_MARKS: [char; 7] = ['.', ',', ';', ':', '!', '?', ')'];

/// The words and the data among some parts.
pub(super) fn words(parts: &[Part]) -> String {
    let is_streamed = parts.windows(2).any(|pair| match (&pair[0].content, &pair[1].content) {
        (Content::Text(first), Content::Text(second)) => is_mid_sentence(first, second),
        _ => false,
    });
    let (mut joined, mut goes_on) = (String::new(), false);
    for part in parts {
        let (piece, is_text) = match &part.content {
            Content::Text(text) => (text.clone(), true),
            Content::Data(data) => (data.to_string(), false),
            Content::Raw(_) | Content::Url(_) => continue,
        };
        let is_spaced = joined.ends_with(char::is_whitespace) || piece.starts_with(char::is_whitespace);
        if !(is_spaced || piece.starts_with(CLOSING_MARKS) || goes_on && is_text) {
            joined.push('\n');
        }
        joined += &piece;
        goes_on = is_streamed && is_text;
    }
    joined.trim().to_owned()
}

/// A2A does not mark the pieces of a streamed text. One cut inside a sentence gives them away, and the others
/// may then fall inside a word or a number.
fn is_mid_sentence(first: &str, second: &str) -> bool {
    let follows_a_word = first.ends_with(char::is_alphanumeric);
    let ends_in_a_space = first.strip_suffix(' ').is_some_and(|rest| rest.ends_with(char::is_alphanumeric));
    ends_in_a_space || follows_a_word && (second.starts_with(' ') || second.starts_with(CLOSING_MARKS))
}

pub(super) fn status_words(task: &Task) -> String {
    task.status.message.as_ref().map(|message| words(&message.parts)).unwrap_or_default()
}

/// All that a task has to show, as lists of parts: its artifacts, and then what it said last.
pub(super) fn contents(task: Task) -> Vec<Vec<Part>> {
    let named = |mut parts: Vec<Part>, name: Option<String>| {
        parts
            .iter_mut()
            .filter(|part| part.filename.is_none())
            .for_each(|part| part.filename.clone_from(&name));
        parts
    };
    let mut contents: Vec<_> = task.artifacts.into_iter().map(|it| named(it.parts, it.name)).collect();
    // Some agents leave their answer in the history alone.
    let in_history =
        task.history.into_iter().next_back().filter(|it| it.role == Role::Agent && contents.is_empty());
    contents.extend(task.status.message.or(in_history).map(|message| message.parts));
    contents
}

/// It does not fail: what cannot be handed on is named, with the reason.
pub(super) async fn render(contents: Vec<Vec<Part>>, client: &Client<'_>, context: &ToolContext) -> String {
    let mut texts = Vec::new();
    for text in contents.iter().map(|parts| words(parts)) {
        // A status often repeats the artifact.
        if !text.is_empty() && texts.last() != Some(&text) {
            texts.push(text);
        }
    }
    let mut text = client.redact(texts.join("\n\n"));
    if text.len() > TEXT_MAX_BYTES {
        let start = text[..text.floor_char_boundary(TEXT_MAX_BYTES)].to_owned();
        let line = save("answer.txt", text.into(), context).await;
        text = format!("[This is only the start of the answer. The whole is a file.] {line}\n{start}");
    }
    let mut files = contents.into_iter().flatten().filter(Part::is_file);
    let mut lines = Vec::new();
    for _ in 0..MAX_FILES / DOWNLOADS_AT_ONCE {
        let keeping: Vec<_> =
            files.by_ref().take(DOWNLOADS_AT_ONCE).map(|part| keep(part, client, context)).collect();
        lines.extend(join_all(keeping).await);
    }
    match files.count() {
        0 => {}
        more => lines.push(format!("[Left out: {more} more files, as {MAX_FILES} is the limit.]")),
    }
    // The parent's model may be given only the start of a long answer, and must still learn of its files.
    let is_long = text.len() > SHORT_MAX_BYTES || text.lines().count() > SHORT_MAX_LINES;
    lines.insert(if is_long { lines.len() } else { 0 }, text);
    lines.join("\n").trim().to_owned()
}

async fn keep(part: Part, client: &Client<'_>, context: &ToolContext) -> String {
    let (bytes, in_address) = match part.content {
        Content::Url(url) => {
            let name =
                url.split(['?', '#']).next().and_then(|path| path.rsplit('/').next()).map(str::to_owned);
            (client.download(&url).await, name)
        }
        Content::Raw(bytes) => (Ok(bytes.into()), None),
        Content::Text(_) | Content::Data(_) => return String::new(),
    };
    let name = client.redact(part.filename.or(in_address).unwrap_or_default());
    match bytes {
        Ok(bytes) => {
            let name = match infer::get(&bytes).filter(|_| !name.contains('.')) {
                Some(kind) => {
                    format!("{}.{}", if name.is_empty() { "file" } else { &name }, kind.extension())
                }
                None => name,
            };
            let bytes = match String::from_utf8(bytes.into()) {
                Ok(text) => client.redact(text).into(),
                Err(binary) => binary.into_bytes().into(),
            };
            save(&name, bytes, context).await
        }
        Err(why) => format!("[Left out: the file {:?}, as {why}.]", text::clip(&name, NAME_MAX_CHARS)),
    }
}

async fn save(name: &str, bytes: Bytes, context: &ToolContext) -> String {
    let (size, media_type) =
        (bytes.len(), infer::get(&bytes).map_or("application/octet-stream", |it| it.mime_type()));
    match context.save_result(name, media_type, bytes).await {
        Ok(saved) => format!("[A file of {size} bytes, saved in your workspace as {} ]", saved.path),
        Err(_) => {
            format!("[Left out: the file {:?}, which could not be saved.]", text::clip(name, NAME_MAX_CHARS))
        }
    }
}

pub(super) fn asked(task: &Task) -> Asked {
    let message_id = task.status.message.as_ref().map(|message| message.message_id.clone());
    let time = task.status.timestamp.as_deref().unwrap_or_default();
    Asked { message_id, digest: digest(&[&task.id, time, &status_words(task)]) }
}

/// It names the agent, so that a stranger's words do not pass for ours.
pub(super) fn question(agent: &str, task: &Task, client: &Client<'_>) -> Question {
    let message = task.status.message.as_ref();
    let listed = message.and_then(|Message { metadata, .. }| metadata.as_ref()?["options"].as_array());
    let labels = listed.into_iter().flatten().filter_map(|it| it.as_str().or(it["label"].as_str()));
    let option = |label: &str| QuestionOption { label: client.redact(label.to_owned()), description: None };
    let asked = Some(client.redact(status_words(task))).filter(|words| !words.is_empty());
    let asked = asked.unwrap_or_else(|| "It needs more input, and does not say what.".to_owned());
    Question {
        prompt: format!("{} asks: {}", text::name_in_words(agent), text::clip(&asked, QUESTION_MAX_CHARS)),
        options: labels.filter(|label| !label.trim().is_empty()).take(MAX_OPTIONS).map(option).collect(),
        free_text: true,
    }
}

/// A sign-in link is a credential, and a result may be posted for all to read.
pub(super) fn without_links(text: &str) -> String {
    let words =
        text.split_whitespace().map(|word| if word.contains("://") { "[link left out]" } else { word });
    words.collect::<Vec<_>>().join(" ")
}
