//! One model call: making it, reading its answer, and what to do when it fails.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use threadline_protocol::history::{self, Entry, Part, Stop};
use threadline_protocol::{CallId, Event, Reply, ReplyKind, Spend, TaskOutcome, TurnOutcome};

use crate::job::Flight;
use crate::state::{Attempts, Phase, Repair};
use crate::{Change, Job, ModelFailure, ModelReaction, Session, Thought, prompt};

const RETRY_DELAYS_MS: [u64; 5] = [250, 1000, 2000, 4000, 8000];
const RETRY_AFTER_MAX: Duration = Duration::from_secs(600);
const MAX_OVERFLOWS: u32 = 2;
/// The longest id that every provider accepts.
const CALL_ID_MAX_BYTES: usize = 40;

impl Session {
    /// Returns whether the turn ended or changed phase instead.
    pub(crate) fn think(&mut self) -> bool {
        if self.stop_if_over_budget() {
            return true;
        }
        self.release_held();
        self.turn().steered = false;
        let wanted = self.state.generation.compaction_wanted || self.context_is_nearly_full();
        if wanted && !std::mem::replace(&mut self.attempts().compacted, true) {
            self.compact();
        }
        if self.flights.is_empty() {
            let repair = self.attempts().repair;
            let history = repaired(self.transcript.entries(), repair);
            self.start_job(Flight::Think { answer_began: false }, Job::Think { history });
        }
        false
    }

    fn attempts(&mut self) -> &mut Attempts {
        match &mut self.turn().phase {
            Phase::Thinking(attempts) => attempts,
            _ => unreachable!("a model call is made and answered only while thinking"),
        }
    }

    /// How often the provider has said, for the coming call, that the prompt does not fit.
    pub(crate) fn overflows(&self) -> u32 {
        match self.state.turn.as_ref().map(|turn| &turn.phase) {
            Some(Phase::Thinking(attempts)) => attempts.overflows,
            _ => 0,
        }
    }

    pub(crate) fn thought(&mut self, thought: Thought) {
        let Thought { completion: history::Completion { mut parts, stop, usage }, took, draft, shared_spend } =
            thought;
        self.state.crashes = 0;
        self.state.generation.refused = false;
        let repair = std::mem::take(&mut self.attempts().repair);
        if repair != Repair::Nothing {
            self.replace_history(repaired(self.transcript.entries(), repair));
        }
        self.state.generation.measured_tokens =
            Some((usage.input_tokens, self.transcript.estimated_tokens()));
        let budget = &mut self.turn().budget;
        budget.own += Spend::of_step(usage);
        budget.shared = shared_spend.unwrap_or(budget.shared);
        self.emit(Event::StepFinished { usage, model_ms: took.as_millis() as u64 });

        let words = history::words(&parts);
        parts.retain(|part| !matches!(part, Part::Text(text) if text.trim().is_empty()));
        if history::calls(&parts).next().is_some() {
            self.vet_calls(&mut parts, stop);
            self.change(Change::Push(Entry::Assistant(parts)));
            self.open_step(false);
        } else if stop == Stop::Paused && !parts.is_empty() {
            self.change(Change::Push(Entry::Assistant(parts)));
            self.begin_step();
        } else if words.trim().is_empty() {
            self.answered_nothing(stop);
        } else {
            self.change(Change::Push(Entry::Assistant(parts)));
            let text = if stop == Stop::OutputLimit { words + prompt::CUT_OFF_ANSWER } else { words };
            self.reply(text, draft);
        }
    }

    /// Gives each call an id of its own, since small models repeat theirs, and marks one that was cut off.
    fn vet_calls(&mut self, parts: &mut [Part], stop: Stop) {
        let step = self.next_seq();
        let used: HashSet<_> = self.transcript.calls().map(|call| &call.id).collect();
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

    fn reply(&mut self, text: String, draft: Option<u64>) {
        let kind = if self.is_last_word() { ReplyKind::Final } else { ReplyKind::Interim };
        if self.id.is_root() {
            self.emit(Event::Reply(Reply { text: text.clone(), kind, draft }));
        }
        if self.rest() {
            self.report(TaskOutcome::Completed, &text);
            self.end_turn(TurnOutcome::Replied);
        }
    }

    fn answered_nothing(&mut self, stop: Stop) {
        if stop == Stop::Filtered {
            self.fail_turn("The model declined to answer.", "the provider filtered the response".to_owned());
        } else if !self.is_last_word() {
            // Having nothing to say until the tasks report is no fault.
            self.rest();
        } else if std::mem::replace(&mut self.attempts().was_empty, true) {
            self.fail_turn(
                "The model gave an empty answer.",
                format!("two empty responses, stopped by {stop:?}"),
            );
        }
    }

    pub(crate) fn model_failed(&mut self, ModelFailure { reaction, cause }: ModelFailure) {
        let now = self.state.now;
        let reason = match reaction {
            ModelReaction::Retry { after } => {
                let attempts = self.attempts();
                if let Some(&backoff) = RETRY_DELAYS_MS.get(attempts.failures) {
                    attempts.failures += 1;
                    let asked = after.unwrap_or_default().min(RETRY_AFTER_MAX);
                    attempts.retry_at = Some(now + asked.max(Duration::from_millis(backoff)));
                    return;
                }
                "The model is not answering right now."
            }
            ModelReaction::Compact => {
                let attempts = self.attempts();
                if attempts.overflows < MAX_OVERFLOWS {
                    attempts.overflows += 1;
                    attempts.compacted = false;
                    return;
                }
                "This conversation no longer fits the model."
            }
            ModelReaction::Repair => {
                if let Some(repair) = self.next_repair() {
                    self.attempts().repair = repair;
                    return;
                }
                self.state.generation.refused = true;
                "The model refused the request."
            }
            ModelReaction::GiveUp(reason) => reason,
        };
        self.fail_turn(reason, cause);
    }

    /// The next repair that would change what the provider is sent.
    fn next_repair(&mut self) -> Option<Repair> {
        let tried = self.attempts().repair;
        let entries = self.transcript.entries();
        let untried: &[Repair] = match tried {
            Repair::Nothing => &[Repair::ReasoningAndFiles, Repair::RefusedText],
            Repair::ReasoningAndFiles => &[Repair::RefusedText],
            Repair::RefusedText => &[],
        };
        let sent = repaired(entries, tried);
        let applies = |repair: &Repair| *repair != Repair::RefusedText || self.state.generation.refused;
        untried.iter().copied().filter(applies).find(|repair| repaired(entries, *repair) != sent)
    }

    pub(crate) fn replace_history(&mut self, entries: Arc<Vec<Entry>>) {
        self.state.generation.measured_tokens = None;
        self.change(Change::Replace { entries, held: self.transcript.held().to_vec() });
    }
}

fn repaired(entries: &Arc<Vec<Entry>>, repair: Repair) -> Arc<Vec<Entry>> {
    if repair == Repair::Nothing {
        return entries.clone();
    }
    let mut entries = entries.to_vec();
    for entry in &mut entries {
        if let Entry::User(entry) = entry {
            entry.files.clear();
        }
    }
    drop_reasoning(&mut entries);
    if repair == Repair::RefusedText {
        // The provider accepted all before its last response, and the newest message deserves its own try.
        let newest = entries.len().saturating_sub(1);
        for entry in entries[..newest].iter_mut().rev() {
            match entry {
                Entry::Assistant(_) => break,
                Entry::User(entry) => entry.text = prompt::WITHHELD.to_owned(),
                Entry::Results(results) => {
                    results.iter_mut().for_each(|result| result.text = prompt::WITHHELD.to_owned());
                }
            }
        }
    }
    Arc::new(entries)
}

pub(crate) fn drop_reasoning(entries: &mut Vec<Entry>) {
    entries.retain_mut(|entry| {
        let Entry::Assistant(parts) = entry else { return true };
        parts.retain(|part| !matches!(part, Part::Native { .. }));
        !parts.is_empty()
    });
}
