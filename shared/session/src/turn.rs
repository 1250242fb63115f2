//! A turn's beginning, its way from phase to phase, and its end.

use std::time::Duration;

use threadline_protocol::history::{Entry, UserEntry};
use threadline_protocol::{
    ErrorId, Event, Failure, Input, MessageId, Note, Seq, TaskOutcome, TurnId, TurnInfo, TurnOutcome,
};

use crate::failures::Attempts;
use crate::job::PendingJob;
use crate::scope::TurnScope;
use crate::state::{Budget, Phase, Turn, WordsBesideCalls};
use crate::transcript::Held;
use crate::{Caller, Change, Job, Session, prompt, status};

impl Session {
    pub(crate) fn start_turn(&mut self, opener: &Input, message: MessageId, caller: Caller, run: Seq) {
        self.park_turn();
        let id = TurnId::of(&self.id, &opener.key);
        self.record(
            Some(id.clone()),
            Event::TurnStarted(TurnInfo {
                turn: id.clone(),
                caller: caller.principal.clone(),
                origin: caller.origin,
                audience: self.audience(),
                message: message.clone(),
            }),
        );
        self.change_caller(&caller.principal);
        self.state.turn = Some(Turn {
            id,
            caller,
            run,
            phase: Phase::Preparing,
            status_text: status::WORKING.to_owned(),
            steered: false,
            tasks: Vec::new(),
            requests: Vec::new(),
            budget: Budget { round: self.state.seq, ..Budget::default() },
            messages: vec![message],
            asked_at: opener.at,
            shown_from: opener.at.max(self.state.free_since),
            personal: false,
            stale_notes: false,
            said: WordsBesideCalls::Nothing,
            parked_with: None,
        });
    }

    /// Returns whether anything changed that calls for another look.
    pub(crate) fn advance_turn(&mut self, can_start: &dyn Fn(Option<Duration>) -> bool) -> bool {
        let idle = self.pending_jobs.is_empty();
        let has_work = self.current_turn_has_work();
        let Some(turn) = &mut self.state.turn else {
            if idle && self.state.conversation.compaction_wanted && self.has_time(can_start(None)) {
                self.compact();
            }
            return false;
        };
        match &turn.phase {
            Phase::Calling(_) => self.in_current_turn(|scope| scope.advance_calls(can_start)) == Some(true),
            Phase::Preparing if idle => {
                self.start_job(PendingJob::Prepare, Job::Prepare);
                false
            }
            Phase::Thinking(_) if turn.stale_notes => {
                (turn.phase, turn.stale_notes) = (Phase::Preparing, false);
                true
            }
            Phase::Thinking(attempts) if idle && attempts.retry_at.is_none_or(|at| at <= self.state.now) => {
                self.has_time(can_start(None)) && self.think()
            }
            Phase::AwaitingTasks if has_work => self.in_current_turn(|scope| scope.begin_step()).is_some(),
            _ => false,
        }
    }

    pub(crate) fn has_time(&mut self, can_start: bool) -> bool {
        self.out_of_time |= !can_start;
        can_start
    }

    /// Moves what was held into the history. No step may be open.
    pub(crate) fn release_held(&mut self) {
        let entries = self.as_entries(self.transcript.held());
        self.replace_held(Vec::new());
        for entry in entries {
            self.change(Change::Push(Entry::User(entry)));
        }
    }

    fn as_entries(&self, held: &[Held]) -> Vec<UserEntry> {
        let results: Vec<_> = held.iter().filter_map(Held::task_result).collect();
        let results = (!results.is_empty()).then(|| prompt::task_results(&results, self.result_max_bytes()));
        results.into_iter().chain(held.iter().filter_map(Held::entry).cloned()).collect()
    }
}

impl TurnScope<'_> {
    pub(crate) fn prepared(&mut self, notes: Vec<Note>) {
        let caller = self.turn.caller.principal.clone();
        let entry = |Note { id, text, pinned, personal }| UserEntry {
            sources: vec![format!("{}{id}", prompt::NOTE_SOURCE)],
            pinned,
            owner: personal.then(|| caller.clone()),
            // The model wrote a memory itself, so none of its links counts as given.
            given_links: Some(Vec::new()),
            ..UserEntry::text(text)
        };
        let notes: Vec<_> =
            notes.into_iter().filter(|note| !note.text.trim().is_empty()).map(entry).collect();
        // A pinned note that no longer comes was forgotten, or is not for this turn's readers.
        let still_applies = |entry: &&Entry| match entry {
            Entry::User(old) if old.pinned && old.owner.as_ref().is_none_or(|owner| *owner == caller) => {
                notes.iter().any(|note| note.sources == old.sources && note.owner == old.owner)
            }
            _ => true,
        };
        let entries = self.session.transcript.entries();
        if !entries.iter().all(|entry| still_applies(&entry)) {
            self.session.rewrite_history(entries.iter().filter(still_applies).cloned().collect());
        }
        for note in notes {
            let is_given = |entry: &Entry| matches!(entry, Entry::User(old) if old.sources == note.sources && old.owner == note.owner);
            if !self.session.transcript.entries().iter().any(is_given) {
                self.session.change(Change::Push(Entry::User(note)));
            }
        }
        self.turn.phase = Phase::Thinking(Attempts::default());
    }

    pub(crate) fn begin_step(&mut self) {
        let status_text = if self.has_unread_results() { status::REVIEWING } else { status::THINKING };
        self.turn.phase = Phase::Thinking(Attempts::default());
        self.turn.status_text = status_text.to_owned();
    }

    /// Whether the model has nothing more coming to it in this turn.
    pub(crate) fn expects_no_results(&self) -> bool {
        self.turn.tasks.is_empty() && !self.has_unread_results()
    }

    /// The model has finished speaking. Returns whether the turn may end; if not, it goes on or waits.
    pub(crate) fn finish_speaking(&mut self) -> bool {
        if self.turn.steered || self.has_unread_results() {
            self.begin_step();
        } else if self.turn.tasks.is_empty() {
            return true;
        } else {
            self.turn.phase = Phase::AwaitingTasks;
            self.emit(Event::TurnWaiting);
        }
        false
    }

    pub(crate) fn cancel_turn(&mut self) {
        let note = prompt::cancelled(self.turn.is_parked().then_some(&self.turn.caller.principal));
        self.tell_model(note);
        self.end_turn(TurnOutcome::Cancelled);
    }

    /// `reason` is for people, and `cause` for the log.
    pub(crate) fn fail_turn(&mut self, reason: &str, cause: String) {
        let turn = self.turn.id.clone();
        let id = ErrorId::of(&[self.session.id.as_str(), turn.as_str()]);
        self.session.causes.push((id.clone(), cause));
        self.report(TaskOutcome::Failed, &format!("{reason} (error id {id})"));
        self.end_turn(TurnOutcome::Failed(Failure { id, reason: reason.to_owned(), at_cap: false }));
    }

    /// It is no fault, so nothing goes to the log of errors.
    pub(crate) fn end_at_cap(&mut self, reason: String) {
        let id = ErrorId::of(&[self.session.id.as_str(), self.turn.id.as_str()]);
        self.report(TaskOutcome::Failed, &reason);
        self.end_turn(TurnOutcome::Failed(Failure { id, reason, at_cap: true }));
    }

    /// Leaves nothing behind: no job, open call, request or task.
    pub(crate) fn end_turn(&mut self, outcome: TurnOutcome) {
        if !self.turn.is_parked() {
            self.session.pending_jobs.clear();
        }
        self.withdraw(|_| true);
        self.abandon_calls();
        self.stop_all_tasks(match outcome {
            TurnOutcome::Cancelled => TaskOutcome::TurnCancelled,
            _ => TaskOutcome::TurnEnded,
        });
        match self.turn.parked_with.take() {
            // The current turn may be in the middle of a step, and then these wait until that has closed.
            Some(held) => {
                self.session.as_entries(&held).into_iter().for_each(|entry| self.session.tell_model(entry))
            }
            None => {
                self.session.release_held();
                self.session.state.free_since = self.session.state.now;
                self.session.state.crashes = 0;
            }
        }
        let turn = self.turn.id.clone();
        self.has_ended = true;
        self.emit(Event::TurnEnded { turn, outcome });
    }
}
