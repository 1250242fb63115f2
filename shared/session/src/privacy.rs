//! A person's own things reach the model only in their turns.
//!
//! A result that used someone's sign-in, and a personal memory, have an owner. Once the model has read
//! such a thing it can copy it into any call, so the rest of that turn's calls and results get the same
//! owner. What it says in the thread is everyone's.

use std::sync::Arc;

use serde_json::json;
use threadline_protocol::history::{self, Entry, Part, UserEntry};
use threadline_protocol::{CallId, Principal};

use crate::scope::TurnScope;
use crate::thinking::{NARRATION_MAX_CHARS, drop_reasoning};
use crate::transcript::parts;
use crate::{Session, prompt};

pub(crate) fn owners(entries: &[Entry]) -> impl Iterator<Item = &Principal> {
    entries.iter().flat_map(|entry| {
        let (own, results) = match entry {
            Entry::User(entry) => (entry.owner.as_ref(), &[][..]),
            Entry::Results(results) => (None, &results[..]),
            Entry::Assistant(_) => (None, &[][..]),
        };
        own.into_iter().chain(results.iter().filter_map(|result| result.owner.as_ref()))
    })
}

/// The history as this person's turn may read it, or with `None` as anyone's may.
pub(crate) fn view(entries: Arc<Vec<Entry>>, reader: Option<&Principal>) -> Arc<Vec<Entry>> {
    if owners(&entries).all(|owner| Some(owner) == reader) {
        return entries;
    }
    let is_hidden = |owner: &Option<Principal>| owner.is_some() && owner.as_ref() != reader;
    let mut shown: Vec<Entry> = Vec::with_capacity(entries.len());
    for entry in entries.iter() {
        let mut entry = entry.clone();
        match &mut entry {
            Entry::User(user) if is_hidden(&user.owner) && user.pinned => continue,
            Entry::User(user) if is_hidden(&user.owner) => {
                *user = UserEntry::text(prompt::context(prompt::HIDDEN))
            }
            Entry::Results(results) => {
                for result in results.iter_mut().filter(|result| is_hidden(&result.owner)) {
                    result.text = prompt::HIDDEN.to_owned();
                    if let Some(Entry::Assistant(parts)) = shown.last_mut() {
                        hide_call(parts, &result.call);
                    }
                }
            }
            _ => {}
        }
        shown.push(entry);
    }
    Arc::new(shown)
}

fn hide_call(parts: &mut Vec<Part>, id: &CallId) {
    let was_posted = history::words(parts).chars().count() > NARRATION_MAX_CHARS;
    parts.retain_mut(|part| match part {
        Part::Call(call) => {
            if call.id == *id {
                call.input = json!({});
            }
            true
        }
        Part::Text(_) => was_posted,
        Part::Native { .. } => false,
    });
}

/// Only what is this person's own: their entries, and their calls with the results. It is no valid history.
pub(crate) fn own_part(entries: &[Entry], owner: &Principal) -> Vec<Entry> {
    let mut own = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        match entry {
            Entry::User(user) if user.owner.as_ref() == Some(owner) && !user.pinned => {
                own.push(entry.clone())
            }
            Entry::Results(results) => {
                let calls = history::calls(parts(&entries[index - 1])).zip(results);
                for (call, result) in calls.filter(|(_, result)| result.owner.as_ref() == Some(owner)) {
                    own.extend([
                        Entry::Assistant(vec![Part::Call(call.clone())]),
                        Entry::Results(vec![result.clone()]),
                    ]);
                }
            }
            _ => {}
        }
    }
    own
}

impl Session {
    /// A turn has taken the thread. Reasoning can quote what was only the last caller's to read, and its
    /// signature covers a history that this caller does not see.
    pub(crate) fn change_caller(&mut self, caller: &Principal) {
        let is_another = self.state.conversation.last_caller.replace(caller.clone()).as_ref() != Some(caller);
        let entries = self.transcript.entries();
        let has_reasoning = || entries.iter().flat_map(parts).any(|part| matches!(part, Part::Native { .. }));
        if is_another && owners(entries).next().is_some() && has_reasoning() {
            let mut entries = entries.to_vec();
            drop_reasoning(&mut entries);
            // A summary that is under way names entries by their place.
            self.pending_jobs.clear();
            self.replace_history(Arc::new(entries));
        }
    }
}

impl TurnScope<'_> {
    /// The owner of whatever this turn makes now, if it has one.
    pub(crate) fn personal_owner(&self) -> Option<Principal> {
        self.owner_if(false)
    }

    /// The owner of a result that its tool may have marked as personal.
    pub(crate) fn owner_if(&self, marked: bool) -> Option<Principal> {
        (marked || self.turn.personal).then(|| self.turn.caller.principal.clone())
    }

    /// What the current turn's model call is sent.
    pub(crate) fn show_to_caller(&mut self, entries: Arc<Vec<Entry>>) -> Arc<Vec<Entry>> {
        let turn = &mut self.turn;
        turn.personal |= owners(&entries).any(|owner| *owner == turn.caller.principal);
        view(entries, Some(&turn.caller.principal))
    }
}
