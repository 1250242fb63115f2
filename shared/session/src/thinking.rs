//! One model call: making it, reading its answer, and what to do when it fails.

use std::collections::HashSet;
use std::sync::Arc;

use threadline_protocol::history::{self, Entry, Part, Stop};
use threadline_protocol::{CallId, Event, Reply, ReplyKind, Spend, TaskOutcome, TurnOutcome};

use crate::job::PendingJob;
use crate::scope::TurnScope;
use crate::state::{Phase, Turn, WordsBesideCalls};
use crate::{Change, Job, ModelFailure, ModelReaction, Session, Thought, prompt, transcript};

/// The longest id that every provider accepts.
const CALL_ID_MAX_BYTES: usize = 40;
/// Words beside a call that are longer than this are an answer, and not a remark on the work.
pub(crate) const NARRATION_MAX_CHARS: usize = 600;
/// Words beside a call of this tool only explain why the model stays silent, so they are never shown.
pub(crate) const NO_REPLY: &str = "no_reply";

impl Session {
    /// Returns whether the turn ended or changed phase instead.
    pub(crate) fn think(&mut self) -> bool {
        if self.in_current_turn(|scope| scope.stop_if_over_budget()) == Some(true) {
            return true;
        }
        if self.in_current_turn(|scope| scope.shorten_reports()) == Some(true) {
            return false;
        }
        self.release_held();
        let wanted = self.state.conversation.compaction_wanted || self.context_is_nearly_full();
        if let Some(Turn { steered, phase: Phase::Thinking(attempts), .. }) = &mut self.state.turn {
            (*steered, attempts.is_budgeted) = (false, true);
            if wanted && !std::mem::replace(&mut attempts.compacted, true) {
                self.compact();
            }
        }
        if self.pending_jobs.is_empty() {
            self.in_current_turn(|scope| scope.call_model());
        }
        false
    }

    /// Replaces the history with an edited one. A reasoning block's signature covers all that precedes it,
    /// so the reasoning goes, except that of an unfinished exchange, which providers demand.
    pub(crate) fn rewrite_history(&mut self, mut entries: Vec<Entry>) {
        let unfinished = entries.split_off(open_exchange(&entries).unwrap_or(entries.len()));
        drop_reasoning(&mut entries);
        entries.extend(unfinished);
        self.replace_history(Arc::new(entries));
    }

    pub(crate) fn replace_history(&mut self, entries: Arc<Vec<Entry>>) {
        self.state.conversation.measured_tokens = None;
        self.change(self.transcript.replacement(entries, self.transcript.held().to_vec()));
    }
}

impl TurnScope<'_> {
    fn call_model(&mut self) {
        let Some((history, call, sent)) = self.recover(|recovery| recovery.history_to_send()) else { return };
        let history = self.show_to_caller(history);
        let job = self.session.queue_job(Job::Think { history, call });
        self.session.pending_jobs.insert(job, PendingJob::Think { answer_began: false });
        self.session.sending.insert(job, sent);
    }

    pub(crate) fn thought(&mut self, thought: Thought) {
        let Thought { completion, took, draft, shared_spend } = thought;
        let usage = completion.usage;
        self.session.state.crashes = 0;
        let budget = &mut self.turn.budget;
        budget.own += Spend::of_step(usage);
        budget.shared = shared_spend.unwrap_or(budget.shared);
        self.emit(Event::StepFinished { usage, model_ms: took.as_millis() as u64 });
        if self.recover(|recovery| recovery.model_succeeded(&completion)) != Some(true) {
            return;
        }
        self.session.state.conversation.measured_tokens =
            Some((usage.input_tokens, self.session.transcript.estimated_tokens()));

        let history::Completion { mut parts, stop, .. } = completion;
        let words = history::words(&parts);
        parts.retain(|part| !matches!(part, Part::Text(text) if text.trim().is_empty()));
        if history::calls(&parts).next().is_some() {
            if history::calls(&parts).any(|call| call.name != NO_REPLY) {
                self.said_beside_calls(words, draft);
            }
            self.repair_calls(&mut parts, stop);
            self.session.push_response(parts);
            self.open_step(false);
        } else if stop == Stop::Paused && !parts.is_empty() {
            self.session.push_response(parts);
            self.begin_step();
        } else if words.trim().is_empty() {
            self.answered_nothing(stop);
        } else {
            self.session.push_response(parts);
            let text = if stop == Stop::OutputLimit { words + prompt::CUT_OFF_ANSWER } else { words };
            self.reply(text, draft);
        }
    }

    /// Gives each call an id of its own, since small models repeat theirs, and marks one that was cut off.
    fn repair_calls(&mut self, parts: &mut [Part], stop: Stop) {
        let step = self.session.next_seq();
        let used: HashSet<_> = self.session.transcript.calls().map(|call| &call.id).collect();
        let mut fresh = HashSet::new();
        let last = parts.len() - 1;
        for (index, part) in parts.iter_mut().enumerate() {
            let Part::Call(call) = part else { continue };
            let id = call.id.as_str();
            let well_formed = (1..=CALL_ID_MAX_BYTES).contains(&id.len())
                && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
            if !well_formed || used.contains(&call.id) || !fresh.insert(call.id.clone()) {
                call.id = CallId::new(format!("call_{step}_{index}"));
            }
            call.malformed |= index == last && stop != Stop::Done;
        }
    }

    fn said_beside_calls(&mut self, text: String, draft: Option<u64>) {
        let is_answer = text.chars().count() > NARRATION_MAX_CHARS;
        self.turn.said = match std::mem::take(&mut self.turn.said) {
            _ if is_answer && self.session.id.is_root() => {
                self.emit(Event::Reply(Reply { text, kind: ReplyKind::Final, draft }));
                WordsBesideCalls::Posted
            }
            _ if is_answer => WordsBesideCalls::Kept(text),
            WordsBesideCalls::Nothing | WordsBesideCalls::Narration(_) if !text.trim().is_empty() => {
                WordsBesideCalls::Narration(text)
            }
            earlier => earlier,
        };
    }

    fn reply(&mut self, mut text: String, draft: Option<u64>) {
        let kind = if self.expects_no_results() { ReplyKind::Final } else { ReplyKind::Interim };
        if self.session.id.is_root() {
            self.emit(Event::Reply(Reply { text: text.clone(), kind, draft }));
        }
        if self.finish_speaking() {
            if let WordsBesideCalls::Kept(answer) = &self.turn.said {
                text = format!("{answer}\n\n{text}");
            }
            self.report(TaskOutcome::Completed, &text);
            self.end_turn(TurnOutcome::Replied);
        }
    }

    fn answered_nothing(&mut self, stop: Stop) {
        if !self.expects_no_results() || self.turn.steered {
            // Having nothing to say until the tasks report is no fault.
            self.finish_speaking();
        } else if matches!(self.turn.said, WordsBesideCalls::Posted | WordsBesideCalls::Kept(_)) {
            // It gave its answer beside its last calls.
            if let WordsBesideCalls::Kept(answer) = self.turn.said.clone() {
                self.report(TaskOutcome::Completed, &answer);
            }
            self.end_turn(TurnOutcome::Replied);
        } else if let Phase::Thinking(attempts) = &mut self.turn.phase
            && std::mem::replace(&mut attempts.was_empty, true)
        {
            if let WordsBesideCalls::Narration(words) = std::mem::take(&mut self.turn.said) {
                self.session.change(Change::Push(Entry::Assistant(vec![Part::Text(words.clone())])));
                return self.reply(words, None);
            }
            self.model_failed(ModelFailure {
                reaction: ModelReaction::GiveUp("The model gave an empty answer."),
                cause: format!("two empty responses, stopped by {stop:?}"),
            });
        }
    }
}

/// The index of the last response, if it made calls whose results the model has yet to read.
pub(crate) fn open_exchange(entries: &[Entry]) -> Option<usize> {
    let last = transcript::last_response_index(entries)?;
    history::calls(transcript::parts(&entries[last])).next().map(|_| last)
}

pub(crate) fn drop_reasoning(entries: &mut Vec<Entry>) {
    entries.retain_mut(|entry| {
        let Entry::Assistant(parts) = entry else { return true };
        parts.retain(|part| !matches!(part, Part::Native { .. }));
        !parts.is_empty()
    });
}
