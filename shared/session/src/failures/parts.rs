//! The parts of a history that can be left out one by one.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::json;
use threadline_protocol::history::{Entry, Part as Piece};
use threadline_protocol::{Attachment, digest, text};

use crate::prompt::{self, blocks, tag_of};
use crate::thinking::drop_reasoning;
use crate::transcript::last_response_index;

pub(crate) const WITHHELD: &str = "[Withheld: the model's provider refused this text.]";
const NAME_MAX_CHARS: usize = 60;

/// Made from the content, so that it stays true while entries come and go.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct PartId(String);

impl PartId {
    /// All the reasoning is one part, since a signature covers the reasoning before it.
    pub(super) fn reasoning() -> Self {
        Self("reasoning".to_owned())
    }

    fn of_file(file: &Attachment) -> Self {
        Self(digest(&["file", file.blob.as_str()]))
    }

    fn of_text(text: &str) -> Self {
        Self(digest(&["text", text]))
    }
}

/// In the order of suspicion. What the provider has not accepted yet is new.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Reasoning,
    NewFile,
    OldFile,
    /// The message that the model is to answer.
    Question,
    NewText,
    OldText,
}

#[derive(Debug)]
pub(super) struct Part {
    pub(super) id: PartId,
    pub(super) kind: Kind,
    /// What the thread is told was left out.
    pub(super) name: String,
    pub(super) is_image: bool,
}

impl Part {
    pub(super) fn is_file(&self) -> bool {
        matches!(self.kind, Kind::NewFile | Kind::OldFile)
    }
}

/// The parts, with the likeliest cause of a refusal first. `question_last` is set after a failed turn, since
/// the cause was then in the history before the new question came.
pub(super) fn list(entries: &[Entry], question_last: bool) -> Vec<Part> {
    let new_from = last_response_index(entries).unwrap_or(0);
    let mut may_be_question = true;
    let mut parts = Vec::new();
    for (index, entry) in entries.iter().enumerate().rev() {
        let (file_kind, text_kind) =
            if index >= new_from { (Kind::NewFile, Kind::NewText) } else { (Kind::OldFile, Kind::OldText) };
        let text_part = |text: &str, kind, name: &str| {
            (text != withheld(text)).then(|| Part {
                id: PartId::of_text(text),
                kind,
                name: name.into(),
                is_image: false,
            })
        };
        may_be_question &= matches!(entry, Entry::User(_));
        match entry {
            Entry::User(user) => {
                for block in blocks(&user.text).into_iter().rev() {
                    parts.extend(match tag_of(block) {
                        // A task's brief has no tag.
                        Some("message") | None if std::mem::take(&mut may_be_question) => {
                            text_part(block, Kind::Question, "the last message")
                        }
                        Some("task_result") => text_part(block, text_kind, "a task's result"),
                        Some("call_result") => text_part(block, text_kind, "a tool's result"),
                        _ => text_part(block, text_kind, "an earlier part of this conversation"),
                    });
                }
                // No other kind of file is sent.
                let sent = user.files.iter().filter(|file| file.is_image() || file.is_pdf());
                parts.extend(sent.map(|file| Part {
                    id: PartId::of_file(file),
                    kind: file_kind,
                    name: if user.owner.is_some() { "a file".to_owned() } else { quoted_name(file) },
                    is_image: file.is_image(),
                }));
            }
            Entry::Results(results) => {
                parts.extend(
                    results.iter().filter_map(|result| text_part(&result.text, text_kind, "a tool's result")),
                );
            }
            Entry::Assistant(pieces) => parts.extend(pieces.iter().filter_map(|piece| match piece {
                Piece::Text(text) => text_part(text, text_kind, "one of my earlier answers"),
                Piece::Call(call) if call.input == json!({}) => None,
                Piece::Call(call) => text_part(&call.input.to_string(), text_kind, "a tool's input"),
                Piece::Native { .. } => Some(Part {
                    id: PartId::reasoning(),
                    kind: Kind::Reasoning,
                    name: String::new(),
                    is_image: false,
                }),
            })),
        }
    }
    parts.sort_by_key(|part| (question_last && part.kind == Kind::Question, part.kind));
    let mut seen = HashSet::new();
    parts.retain(|part| seen.insert(part.id.clone()));
    parts
}

/// Changes when a part comes, goes or moves.
pub(super) fn fingerprint(parts: &[Part]) -> String {
    digest(&parts.iter().map(|part| part.id.0.as_str()).collect::<Vec<_>>())
}

/// The history with a note in place of each of these parts. Reasoning after the first of them goes too,
/// since its signature covers what precedes it.
pub(crate) fn without(entries: &[Entry], left_out: &[PartId]) -> Vec<Entry> {
    let left_out: HashSet<_> = left_out.iter().collect();
    let is_out = |text: &str| left_out.contains(&PartId::of_text(text));
    let withhold = |text: &mut String| {
        if is_out(text) {
            *text = WITHHELD.to_owned();
        }
    };
    let mut kept = entries.to_vec();
    for entry in &mut kept {
        match entry {
            Entry::User(user) => {
                let blocks = blocks(&user.text);
                let files = user.files.extract_if(.., |file| left_out.contains(&PartId::of_file(file)));
                let refused =
                    |file| format!("{} is not shown: the model's provider refused it.", quoted_name(&file));
                let mut new: Vec<_> = files.map(|file| prompt::context(&refused(file))).collect();
                if !new.is_empty() || blocks.iter().any(|block| is_out(block)) {
                    new.extend(
                        blocks
                            .iter()
                            .map(|block| if is_out(block) { withheld(block) } else { block.to_string() }),
                    );
                    user.text = new.join("\n");
                }
            }
            Entry::Results(results) => results.iter_mut().for_each(|result| withhold(&mut result.text)),
            Entry::Assistant(pieces) => pieces.iter_mut().for_each(|piece| match piece {
                Piece::Text(text) => withhold(text),
                Piece::Call(call) if is_out(&call.input.to_string()) => {
                    call.input = json!({"input": WITHHELD})
                }
                _ => {}
            }),
        }
    }
    let unchanged = kept.iter().zip(entries).take_while(|(kept, stored)| kept == stored).count();
    let mut later = kept.split_off(if left_out.contains(&PartId::reasoning()) { 0 } else { unchanged });
    drop_reasoning(&mut later);
    kept.append(&mut later);
    kept
}

/// A block keeps its tag, by which an edit or a deletion finds the messages beside it.
fn withheld(block: &str) -> String {
    tag_of(block).map_or_else(|| WITHHELD.to_owned(), |tag| format!("<{tag}>\n{WITHHELD}\n</{tag}>"))
}

/// A file's name without anything that a model or a channel would read as markup.
fn quoted_name(file: &Attachment) -> String {
    let name = file.name.replace(|c: char| !c.is_alphanumeric() && !".-_ ".contains(c), " ");
    format!("\"{}\"", text::clip(name.trim(), NAME_MAX_CHARS))
}
