//! What each input means, given what the session is doing.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use threadline_protocol::history::UserEntry;
use threadline_protocol::{Event, Input, InputBody, Message, MessageId, Origin, Seq, Timestamp, Work, text};

use crate::job::PendingJob;
use crate::scope::TurnScope;
use crate::state::{self, Asker, Conversation, Phase, Turn, WordsBesideCalls};
use crate::transcript::Held;
use crate::{Caller, Effect, Session, prompt};

const TITLE_MAX_CHARS: usize = 80;
const ATTACHMENTS_REMEMBERED: usize = 100;
/// A message that has waited this long when its session expires is no longer wanted.
const STALE_AFTER: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(PartialEq)]
pub(crate) enum InputOutcome {
    Consumed,
    /// The input stays in the inbox, and is looked at again whenever the session advances.
    Deferred,
}

impl Turn {
    /// Two firings of a schedule share a principal, yet each is a turn of its own.
    pub(crate) fn is_of(&self, message: &Message) -> bool {
        message.origin != Origin::Proactive && message.principal == self.caller.principal
    }

    fn has_own_requests(&self) -> bool {
        self.requests.iter().any(|request| !matches!(request.asker, Asker::Task(_)))
    }
}

impl Session {
    /// Whether an input that was offered has yet to be consumed.
    pub fn has_waiting_inputs(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub(crate) fn take_inputs(&mut self) {
        self.apply_edits_to_waiting();
        loop {
            let offered = std::mem::take(&mut self.waiting);
            let before = offered.len();
            for input in offered {
                self.set_time(input.at);
                if self.take(&input) == InputOutcome::Deferred {
                    self.waiting.push(input);
                    continue;
                }
                if let InputBody::Message(message) = &input.body {
                    self.note_version(message);
                }
                if input.body != InputBody::Tick {
                    self.state.last_active = self.state.now;
                }
                self.state.consumed.push(input.key);
            }
            // One that was taken may have ended the turn that another waits for.
            if self.waiting.is_empty() || self.waiting.len() == before {
                return;
            }
        }
    }

    /// `self.waiting` holds the inputs before this one that were put off.
    fn take(&mut self, input: &Input) -> InputOutcome {
        match &input.body {
            InputBody::Cancel if self.is_relaying() => return self.cancel_relay(input),
            InputBody::Cancel => self.in_each_turn(|scope| scope.cancel_turn()),
            InputBody::Stop(stop) => self.take_stop(stop, input.at),
            InputBody::Message(message) if self.is_deleted(&message.post.id) => {
                self.detach(message.attachments.clone())
            }
            InputBody::Message(message) if self.is_typed_stop(message) => {
                self.take_typed_stop(message, input.at)
            }
            InputBody::Delete(id) => self.take_deletion(id),
            // What came after a click must not overtake it, unless it stops work.
            _ if self.is_behind_review(&input.key) => return InputOutcome::Deferred,
            InputBody::Message(message) => return self.take_message(input, message),
            InputBody::Edit(edit) => return self.take_edit(&input.key, edit),
            InputBody::Answer(answer) => return self.take_answer(&input.key, answer),
            InputBody::Review(answer) => return self.review(&input.key, answer),
            InputBody::Assign(assignment) if matches!(assignment.work, Work::Relay(_)) => {
                return self.take_relayed_assignment(input, assignment);
            }
            InputBody::Assign(assignment) => self.take_assignment(input, assignment),
            InputBody::Report(report) => self.in_each_turn(|scope| scope.take_report(report)),
            InputBody::Callback(_) if self.is_relaying() => return self.take_signal(),
            InputBody::Callback(result) => return self.take_callback(result),
            InputBody::Surface(surfaced) => self.take_surfaced(surfaced),
            InputBody::Compact => self.state.conversation.compaction_wanted = true,
            InputBody::Clear if !self.thread_is_free() => return InputOutcome::Deferred,
            InputBody::Clear => {
                self.park_turn();
                self.forget_history();
                self.emit(Event::Cleared);
            }
            InputBody::Reset => {
                self.reset();
                self.emit(Event::Reset);
            }
            InputBody::Undelivered(id) => self.tell_model(prompt::undelivered(id)),
            InputBody::Tick => {}
        }
        InputOutcome::Consumed
    }

    /// With nothing to stop, the word is an ordinary message, perhaps an answer to what the agent asked.
    fn is_typed_stop(&self, message: &Message) -> bool {
        message.origin == Origin::Person && self.state.has_turn() && text::is_stop(message.words())
    }

    fn take_message(&mut self, input: &Input, message: &Message) -> InputOutcome {
        if self.answer_by_message(message) {
            return InputOutcome::Consumed;
        }
        // Steering withdraws the turn's requests, so a message that was not addressed to the agent does not
        // steer a turn that has some.
        let steers = |turn: &&Turn| turn.is_of(message) && !(message.overheard && turn.has_own_requests());
        let steered =
            self.state.turns().rfind(steers).filter(|_| self.rules.steer).map(|turn| turn.id.clone());
        if let Some(turn) = steered {
            let entry = self.read_message(message);
            self.in_turn(&turn, |scope| {
                scope.turn.messages.push(message.post.id.clone());
                if message.action_token.is_some() {
                    scope.turn.caller.action_token.clone_from(&message.action_token);
                }
                scope.tell_model(entry);
                scope.steer();
            });
            return InputOutcome::Consumed;
        }
        // A wait that this batch of inputs has ended goes on before a new turn starts.
        self.end_due_waits();
        if !self.waiting.is_empty() || !self.thread_is_free() {
            return InputOutcome::Deferred;
        }
        self.open_turn(input, message);
        InputOutcome::Consumed
    }

    fn open_turn(&mut self, input: &Input, message: &Message) {
        let conversation = &mut self.state.conversation;
        conversation.bot_turns =
            if message.origin == Origin::Bot { conversation.bot_turns.saturating_add(1) } else { 0 };
        if let Some(title) =
            message.title.as_deref().or(conversation.title.is_none().then(|| message.words()))
        {
            conversation.title = Some(text::clip(&text::first_line(title), TITLE_MAX_CHARS));
        }
        // Past the cap, a bot's message is kept for the next turn and gets no answer of its own.
        if conversation.bot_turns <= self.rules.max_bot_turns {
            // What an earlier turn knew may no longer hold: a channel can be made private.
            conversation.audience = message.audience;
            let Message { origin, is_outsider, .. } = *message;
            let caller = Caller {
                principal: message.principal.clone(),
                origin,
                is_outsider,
                is_shared: message.is_shared == Some(true),
                action_token: message.action_token.clone(),
                lineage: None,
            };
            self.start_turn(input, message.post.id.clone(), caller, Seq::default());
        }
        let entry = self.read_message(message);
        self.tell_model(entry);
    }

    /// Puts the message's files in the workspace, and gives the entry that the model is to read.
    pub(crate) fn read_message(&mut self, message: &Message) -> UserEntry {
        let seen: HashSet<_> =
            if message.earlier.is_empty() { HashSet::new() } else { self.sources().collect() };
        // A message that waits for a turn of its own is not slipped into this one as context.
        let is_known =
            |id: &MessageId| seen.contains(id.as_str()) || self.is_waiting(id) || self.is_deleted(id);
        let earlier_files = message.earlier_files.iter().filter(|(id, _)| !is_known(id)).cloned();
        let own_files = message.attachments.iter().map(|file| (message.post.id.clone(), file.clone()));
        let attachments: Vec<_> = earlier_files.chain(own_files).collect();
        let files: Vec<_> = attachments.iter().map(|(_, file)| file.clone()).collect();
        let entry = prompt::message(
            message,
            files.clone(),
            self.rules.attachment_path,
            is_known,
            self.message_max_bytes(),
        );
        if !message.earlier_files.is_empty() {
            self.keep_files();
        }
        if !files.is_empty() {
            self.keep_files();
            self.effect(Effect::Attach(files));
        }
        for attachment in attachments {
            state::remember(&mut self.state.conversation.attachments, attachment, ATTACHMENTS_REMEMBERED);
        }
        entry
    }

    /// The ids of every message and note that the model has been given, or is about to be.
    pub(crate) fn sources(&self) -> impl Iterator<Item = &str> {
        let parked =
            self.state.turns().flat_map(|turn| turn.parked_with.iter().flatten()).filter_map(Held::entry);
        self.transcript.sources().chain(parked.flat_map(|entry| entry.sources.iter().map(String::as_str)))
    }

    pub(crate) fn is_waiting(&self, id: &MessageId) -> bool {
        self.waiting
            .iter()
            .any(|input| matches!(&input.body, InputBody::Message(message) if message.post.id == *id))
    }

    pub(crate) fn interrupt_thinking(&mut self) {
        self.pending_jobs.retain(|_, pending| *pending != PendingJob::Think { answer_began: false });
    }

    /// The session expired with a turn open. What was asked weeks ago must not be done now.
    pub(crate) fn drop_stale_messages(&mut self, expired: Timestamp) {
        let is_stale = |input: &mut Input| {
            matches!(input.body, InputBody::Message(_)) && input.at + STALE_AFTER < expired
        };
        let stale: Vec<_> = self.waiting.extract_if(.., is_stale).map(|input| input.key).collect();
        if !stale.is_empty() {
            self.state.consumed.extend(stale);
            let note =
                "What was asked here waited too long to be acted on. Please ask again if you still need it.";
            self.emit(Event::Note(note.into()));
        }
    }

    pub(crate) fn forget_history(&mut self) {
        self.pending_jobs.clear();
        self.state.conversation.measured_tokens = None;
        self.change(self.transcript.replacement(Arc::default(), Vec::new()));
    }

    pub(crate) fn reset(&mut self) {
        self.in_each_turn(|scope| scope.cancel_turn());
        self.forget_history();
        self.state.conversation = Conversation::default();
        if self.state.files.is_some() {
            self.effect(Effect::ClearWorkspace);
        }
    }
}

impl TurnScope<'_> {
    /// The caller has said something new, which is held: get to the next step without harming running work.
    pub(crate) fn steer(&mut self) {
        (self.turn.steered, self.turn.said) = (true, WordsBesideCalls::Nothing);
        if !self.turn.is_parked() {
            self.session.interrupt_thinking();
        }
        self.withdraw_own_requests();
        if let Phase::Thinking(attempts) = &mut self.turn.phase {
            attempts.retry_at = None;
        }
    }
}
