//! The history, what is held back from it until the next step, and the results that running programs have had.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use threadline_protocol::history::{self, Entry, Part, ToolCall, ToolResult, UserEntry};
use threadline_protocol::{Principal, TaskId, TaskOutcome};

use crate::ProgramId;
use crate::programs::FinishedCall;

/// Low for English and about right for code, so that compaction comes early rather than late.
pub(crate) const BYTES_PER_TOKEN: u64 = 4;
const TOKENS_PER_FILE: u64 = 1600;
const TOKENS_PER_ENTRY: u64 = 4;

/// It changes only through [`Change`]s, so a journal of those rebuilds it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transcript {
    entries: Arc<Vec<Entry>>,
    held: Vec<Held>,
    programs: BTreeMap<ProgramId, Arc<ProgramLog>>,
    estimated_tokens: u64,
}

/// A program's finished calls, in the order that they finished. The model never reads it. It is kept here, and not
/// in the state, so that each call is stored once and not with every later commit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProgramLog {
    pub(crate) calls: Vec<FinishedCall>,
    pub(crate) bytes: usize,
}

/// Something that arrived while a step was open. It is kept out of the history, since nothing
/// may stand between a call and its result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Held {
    Entry(UserEntry),
    TaskResult(TaskResult),
}

impl Held {
    pub(crate) fn entry(&self) -> Option<&UserEntry> {
        if let Self::Entry(entry) = self { Some(entry) } else { None }
    }

    pub(crate) fn task_result(&self) -> Option<&TaskResult> {
        if let Self::TaskResult(result) = self { Some(result) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskResult {
    pub(crate) task: TaskId,
    pub(crate) tool: String,
    pub(crate) outcome: TaskOutcome,
    pub(crate) text: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) owner: Option<Principal>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) given_links: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Push(Entry),
    /// One result of the last assistant entry's calls.
    Answer(ToolResult),
    Hold(Held),
    DropHeld,
    ProgramCallFinished(ProgramId, FinishedCall),
    ProgramEnded(ProgramId),
    /// Earlier changes no longer matter.
    Replace {
        entries: Arc<Vec<Entry>>,
        held: Vec<Held>,
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        programs: BTreeMap<ProgramId, Arc<ProgramLog>>,
    },
}

impl Transcript {
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Push(entry) => {
                self.estimated_tokens += tokens(&entry);
                Arc::make_mut(&mut self.entries).push(entry);
            }
            Change::Answer(result) => self.answer(result),
            Change::Hold(held) => self.held.push(held),
            Change::DropHeld => self.held.clear(),
            Change::ProgramCallFinished(program, call) => {
                let log = Arc::make_mut(self.programs.entry(program).or_default());
                log.bytes += call.size_bytes();
                log.calls.push(call);
            }
            Change::ProgramEnded(program) => drop(self.programs.remove(&program)),
            Change::Replace { entries, held, programs } => {
                *self = Self { estimated_tokens: entries.iter().map(tokens).sum(), entries, held, programs };
            }
        }
    }

    fn answer(&mut self, result: ToolResult) {
        if !matches!(self.entries.last(), Some(Entry::Results(_))) {
            self.apply(Change::Push(Entry::Results(Vec::new())));
        }
        self.estimated_tokens += text_tokens(&result.text);
        if let [.., Entry::Assistant(parts), Entry::Results(results)] =
            &mut Arc::make_mut(&mut self.entries)[..]
        {
            let place = |result: &ToolResult| history::calls(parts).position(|call| call.id == result.call);
            let own_place = place(&result);
            results.insert(results.partition_point(|other| place(other) < own_place), result);
        }
    }

    /// The change that rebuilds it from nothing.
    pub fn checkpoint(&self) -> Change {
        self.replacement(self.entries.clone(), self.held.clone())
    }

    /// A change of the whole history. It leaves the programs' logs alone, since a parked turn may need one.
    pub(crate) fn replacement(&self, entries: Arc<Vec<Entry>>, held: Vec<Held>) -> Change {
        Change::Replace { entries, held, programs: self.programs.clone() }
    }

    pub(crate) fn finished_calls(&self, program: &ProgramId) -> &[FinishedCall] {
        self.programs.get(program).map_or(&[], |log| &log.calls)
    }

    pub(crate) fn program_bytes(&self, program: &ProgramId) -> usize {
        self.programs.get(program).map_or(0, |log| log.bytes)
    }

    pub fn entries(&self) -> &Arc<Vec<Entry>> {
        &self.entries
    }

    /// Roughly what it takes in memory or in a checkpoint.
    pub fn size_bytes(&self) -> usize {
        (self.estimated_tokens * BYTES_PER_TOKEN) as usize
            + self.programs.values().map(|log| log.bytes).sum::<usize>()
    }

    pub(crate) fn held(&self) -> &[Held] {
        &self.held
    }

    pub(crate) fn estimated_tokens(&self) -> u64 {
        self.estimated_tokens
    }

    /// The ids of every message and note that the model has been given, or is about to be.
    pub(crate) fn sources(&self) -> impl Iterator<Item = &str> {
        user_entries(&self.entries)
            .chain(self.held.iter().filter_map(Held::entry))
            .flat_map(|entry| entry.sources.iter().map(String::as_str))
    }

    pub(crate) fn calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.entries.iter().flat_map(|entry| history::calls(parts(entry)))
    }

    /// The parts of the last assistant entry.
    pub(crate) fn last_response(&self) -> &[Part] {
        self.entries.iter().rfind(|entry| matches!(entry, Entry::Assistant(_))).map_or(&[], parts)
    }
}

pub(crate) fn last_response_index(entries: &[Entry]) -> Option<usize> {
    entries.iter().rposition(|entry| matches!(entry, Entry::Assistant(_)))
}

pub(crate) fn user_entries(entries: &[Entry]) -> impl Iterator<Item = &UserEntry> {
    entries.iter().filter_map(|entry| if let Entry::User(entry) = entry { Some(entry) } else { None })
}

pub(crate) fn parts(entry: &Entry) -> &[Part] {
    match entry {
        Entry::Assistant(parts) => parts,
        _ => &[],
    }
}

pub(crate) fn text_tokens(text: &str) -> u64 {
    (text.len() as u64).div_ceil(BYTES_PER_TOKEN)
}

pub(crate) fn tokens(entry: &Entry) -> u64 {
    let part_tokens = |part: &Part| match part {
        Part::Text(text) => text_tokens(text),
        Part::Call(call) => text_tokens(&call.name) + text_tokens(&call.input.to_string()),
        Part::Native { block, .. } => text_tokens(&block.to_string()),
    };
    TOKENS_PER_ENTRY
        + match entry {
            Entry::User(entry) => text_tokens(&entry.text) + entry.files.len() as u64 * TOKENS_PER_FILE,
            Entry::Assistant(parts) => parts.iter().map(part_tokens).sum(),
            Entry::Results(results) => results.iter().map(|result| text_tokens(&result.text)).sum(),
        }
}
