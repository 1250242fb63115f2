//! Messages that were edited or deleted after they were sent.

use serde_json::json;
use threadline_protocol::history::{self, Entry, Part, UserEntry};
use threadline_protocol::{Attachment, Edit, Event, InputBody, InputKey, Message, MessageId};

use crate::inputs::InputOutcome;
use crate::job::PendingJob;
use crate::transcript::{Held, last_response_index, parts, user_entries};
use crate::{Effect, Session, prompt, state};

pub(crate) const MESSAGES_REMEMBERED: usize = 50;

const REQUEST_FORGOTTEN: &str = "A message was deleted, so I dropped my summary of this conversation, which also held \
    what I am working on. If my answer misses it, please ask again.";

fn holds(entry: &UserEntry, id: &MessageId) -> bool {
    entry.sources.iter().any(|source| source == id.as_str())
}

fn is_in(entries: &[Entry], id: &MessageId) -> bool {
    user_entries(entries).any(|entry| holds(entry, id))
}

impl Session {
    /// Text that was edited out of a message before its turn is never sent.
    pub(crate) fn apply_edits_to_waiting(&mut self) {
        let edits = self.waiting.iter().filter_map(|input| match &input.body {
            InputBody::Edit(edit) => Some((edit.version, input.key.clone(), edit.post.clone())),
            _ => None,
        });
        let mut edits: Vec<_> = edits.collect();
        edits.sort_by_key(|(version, ..)| *version);
        for (version, key, post) in edits {
            for input in &mut self.waiting {
                let InputBody::Message(message) = &mut input.body else { continue };
                if message.post.id == post.id {
                    if message.post.text != post.text && message.edit_version < Some(version) {
                        (message.post.text, message.words) = (post.text.clone(), None);
                    }
                    self.applied_edits.insert(key.clone());
                }
                for earlier in message.earlier.iter_mut().filter(|earlier| earlier.id == post.id) {
                    earlier.text.clone_from(&post.text);
                }
            }
        }
        // An edit can be stamped before its message, and must not leave the inbox while that waits.
        self.waiting.sort_by_key(|input| self.applied_edits.contains(&input.key));
    }

    /// A message that an edit stood in for has that edit's text, so only a later version is news.
    pub(crate) fn note_version(&mut self, message: &Message) {
        if let Some(version) = message.edit_version {
            let next = (message.post.id.clone(), version.saturating_add(1));
            state::remember(&mut self.state.conversation.edits, next, MESSAGES_REMEMBERED);
        }
    }

    /// An edit starts no turn: the question has had its answer, and the next turn will read the change.
    pub(crate) fn take_edit(&mut self, key: &InputKey, Edit { post, version, .. }: &Edit) -> InputOutcome {
        // It stays in the inbox for as long as its message does, or a restart would bring the old text back.
        if self.is_waiting(&post.id) {
            return InputOutcome::Deferred;
        }
        let edits = &mut self.state.conversation.edits;
        let is_overtaken = edits.iter().any(|(id, taken)| *id == post.id && taken > version);
        if !is_overtaken {
            state::remember(edits, (post.id.clone(), *version), MESSAGES_REMEMBERED);
        }
        if self.applied_edits.remove(key) || is_overtaken || self.is_deleted(&post.id) {
            return InputOutcome::Consumed;
        }
        let max_bytes = self.message_max_bytes();
        if !self
            .revise_held(|entry| holds(entry, &post.id), |entry| prompt::with_edit(entry, post, max_bytes))
            && is_in(self.transcript.entries(), &post.id)
        {
            self.tell_model(prompt::edit(post, max_bytes));
            self.interrupt_thinking();
        }
        InputOutcome::Consumed
    }

    /// Revises entries that the model has yet to read, and returns whether there were any.
    fn revise_held(&mut self, which: impl Fn(&UserEntry) -> bool, revise: impl Fn(&mut UserEntry)) -> bool {
        let mut shared = self.transcript.held().to_vec();
        let parked = self.state.turns_mut().flat_map(|turn| turn.parked_with.iter_mut().flatten());
        let mut found = false;
        for held in shared.iter_mut().chain(parked) {
            if let Held::Entry(entry) = held
                && which(entry)
            {
                revise(entry);
                found = true;
            }
        }
        self.replace_held(shared);
        found
    }

    pub(crate) fn is_deleted(&self, id: &MessageId) -> bool {
        self.state.conversation.deleted.contains(id)
    }

    pub(crate) fn detach(&mut self, files: Vec<Attachment>) {
        if !files.is_empty() {
            self.effect(Effect::Detach(files));
        }
    }

    pub(crate) fn take_deletion(&mut self, id: &MessageId) {
        state::remember(&mut self.state.conversation.deleted, id.clone(), MESSAGES_REMEMBERED);
        self.require_commit();
        let is_left = |turn: &state::Turn| turn.messages.len() > 1 && turn.messages.contains(id);
        let turn_goes_on = self.state.turns().any(is_left);
        self.in_each_turn(|scope| match &mut scope.turn.messages {
            messages if *messages == [id.clone()] => scope.cancel_turn(),
            messages => messages.retain(|message| message != id),
        });

        let mut entries = self.transcript.entries().to_vec();
        let files = self.forget_files_of(id, &entries);
        self.revise_held(|entry| holds(entry, id), |entry| prompt::without_post(entry, id, &files));
        self.forget_typed_answer(id, &mut entries);
        let mut is_about_it = false;
        let open_response = self
            .state
            .open_step()
            .filter(|step| step.detached.is_empty())
            .and_then(|_| last_response_index(&entries));
        for index in 0..entries.len() {
            match &mut entries[index] {
                Entry::User(entry) => {
                    if let Some(asked) = prompt::message_in(entry) {
                        is_about_it = asked == id.as_str() && !turn_goes_on;
                    }
                    if holds(entry, id) {
                        let title = &mut self.state.conversation.title;
                        title.take_if(|title| entry.text.contains(title.trim_end_matches('…')));
                        prompt::without_post(entry, id, &files);
                    } else if is_about_it && !entry.pinned && entry.given_links.is_some() {
                        *entry = UserEntry::text(prompt::context(prompt::DELETED_WORK));
                    }
                }
                Entry::Assistant(parts) if Some(index) != open_response => {
                    let names_a_file = |call: &history::ToolCall| {
                        let input = call.input.to_string();
                        files.iter().any(|file| input.contains(&file.name.replace(' ', "_")))
                    };
                    if history::calls(parts).any(|call| is_about_it || names_a_file(call)) {
                        blank_exchange(&mut entries[index..]);
                    }
                }
                _ => {}
            }
        }
        self.detach(files);
        self.in_each_turn(|scope| {
            let before = scope.session.transcript.entries();
            if scope.turn.messages.iter().any(|asked| is_in(before, asked) && !is_in(&entries, asked)) {
                scope.emit(Event::Note(REQUEST_FORGOTTEN.to_owned()));
            }
        });
        if entries != **self.transcript.entries() {
            // A model call or a summary that is under way has read the message, so it starts again.
            self.pending_jobs.retain(|_, pending| {
                matches!(
                    pending,
                    PendingJob::Prepare
                        | PendingJob::Plan(_)
                        | PendingJob::Run(_)
                        | PendingJob::Program { .. }
                )
            });
            self.rewrite_history(entries);
        }
    }

    /// The words of an answer stand in the result of the call that asked, or in the message that stood for it.
    fn forget_typed_answer(&mut self, id: &MessageId, entries: &mut [Entry]) {
        let answers = &self.state.conversation.typed_answers;
        let Some((_, call)) = answers.iter().find(|(message, _)| message == id).cloned() else { return };
        let blank = |entry: &mut UserEntry| {
            if prompt::is_late_result_of(entry, &call) {
                entry.text = prompt::context(prompt::DELETED_WORK);
            }
        };
        let is_at_hand = |entry: &Entry| match entry {
            Entry::Assistant(parts) => history::calls(parts).any(|it| it.id == call),
            Entry::User(entry) => prompt::is_late_result_of(entry, &call),
            Entry::Results(_) => false,
        };
        let is_held = self.revise_held(|entry| prompt::is_late_result_of(entry, &call), blank);
        let is_summarised = !is_held && !entries.iter().any(is_at_hand);
        for entry in entries {
            match entry {
                // A summary names only the messages that it replaced, and this one was a call's result.
                Entry::User(entry) if is_summarised && prompt::is_summary(entry) => {
                    entry.sources.push(id.to_string());
                }
                Entry::User(entry) => blank(entry),
                Entry::Results(results) => {
                    let answered = results.iter_mut().filter(|result| result.call == call);
                    answered.for_each(|result| result.text = prompt::DELETED_WORK.to_owned());
                }
                Entry::Assistant(_) => {}
            }
        }
    }

    fn forget_files_of(&mut self, id: &MessageId, entries: &[Entry]) -> Vec<Attachment> {
        let known = &mut self.state.conversation.attachments;
        let mut files: Vec<_> =
            known.iter().filter(|(of, _)| of == id).map(|(_, file)| file.clone()).collect();
        let its_entries =
            user_entries(entries).filter(|entry| prompt::message_in(entry) == Some(id.as_str()));
        let in_history = its_entries.flat_map(|entry| &entry.files);
        files.extend(in_history.filter(|file| known.iter().all(|(_, other)| other != *file)).cloned());
        known.retain(|(of, _)| of != id);
        files
    }
}

/// Leaves of a response and its results only which tools were called.
fn blank_exchange(exchange: &mut [Entry]) {
    let blank = |part: &Part| match part {
        Part::Call(call) => Some(Part::Call(history::ToolCall { input: json!({}), ..call.clone() })),
        _ => None,
    };
    exchange[0] = Entry::Assistant(parts(&exchange[0]).iter().filter_map(blank).collect());
    if let Some(Entry::Results(results)) = exchange.get_mut(1) {
        results.iter_mut().for_each(|result| result.text = prompt::DELETED_WORK.to_owned());
    }
}
