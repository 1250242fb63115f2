//! What to do when a model call fails: wait, use the fallback, compact, or leave out what the provider refuses.
//!
//! A part leaves the stored history only when the provider refused the history with it and took the history
//! without it. Where an outage could have looked the same, the part is a suspect: it stays out for the rest
//! of the turn, and the next turn tries it again.

mod outage;
mod parts;
mod repair;
mod search;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use threadline_protocol::history::{self, Completion, Entry, Stop};
use threadline_protocol::{Timestamp, TurnId};

use self::parts::{Kind, Part};
pub(crate) use self::parts::{PartId, without};
use self::search::{Evidence, Search};
#[cfg(test)]
pub(crate) use self::{outage::WAITING, parts::WITHHELD};
use crate::scope::TurnScope;
use crate::state::Phase;
use crate::{Sent, Session};

/// After the fallback has answered, it is asked first for this long, so that each step does not wait for a
/// model that is down.
const FALLBACK_PREFERRED_FOR: Duration = Duration::from_secs(60);
const MAX_OVERFLOWS: u32 = 2;

const DECLINED: &str = "The model declined to answer.";

/// How one attempt at a model call is to be made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ModelCall {
    pub fallback: bool,
    /// It only shows whether the provider takes this history. Nobody may see the response.
    pub probe: bool,
}

#[derive(Clone, Debug)]
pub struct ModelFailure {
    pub reaction: ModelReaction,
    /// For the log.
    pub cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ModelReaction {
    /// An outage, unless a part of the request causes it.
    Retry {
        after: Option<Duration>,
    },
    /// A throttle, which lets small requests through and so would make any large part look guilty.
    Wait {
        after: Option<Duration>,
    },
    Compact,
    /// The request was refused as invalid.
    Repair,
    /// A filter, or the model itself, turned it down.
    Declined,
    /// With one of our own sentences, for people.
    GiveUp(&'static str),
}

/// A [`ModelFailure`] that can be stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Failure {
    kind: FailureKind,
    cause: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum FailureKind {
    Outage { after: Duration, is_throttle: bool },
    Overflow,
    Refused,
    Declined,
    Fatal(String),
}

impl From<ModelFailure> for Failure {
    fn from(ModelFailure { reaction, cause }: ModelFailure) -> Self {
        let outage = |after: Option<_>, is_throttle| FailureKind::Outage {
            after: after.unwrap_or_default(),
            is_throttle,
        };
        let kind = match reaction {
            ModelReaction::Retry { after } => outage(after, false),
            ModelReaction::Wait { after } => outage(after, true),
            ModelReaction::Compact => FailureKind::Overflow,
            ModelReaction::Repair => FailureKind::Refused,
            ModelReaction::Declined => FailureKind::Declined,
            ModelReaction::GiveUp(reason) => FailureKind::Fatal(reason.to_owned()),
        };
        Self { kind, cause }
    }
}

/// What has been tried for the coming model call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Attempts {
    failures: usize,
    outage_began: Option<Timestamp>,
    pub(crate) retry_at: Option<Timestamp>,
    pub(crate) was_empty: bool,
    pub(crate) overflows: u32,
    pub(crate) compacted: bool,
    /// The budget has allowed this step.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_budgeted: bool,
    leaving_out: LeavingOut,
    fallback: Fallback,
    /// A search has found the provider itself at fault.
    searched_in_vain: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum LeavingOut {
    #[default]
    Nothing,
    Suspects {
        /// Whether passing now counts against them.
        confirms: bool,
    },
    Reasoning,
    Search {
        search: Box<Search>,
        /// The failure that it set out to explain.
        failure: Failure,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Fallback {
    #[default]
    Untried,
    Trying {
        /// How the usual model failed, unless it was passed over.
        after: Option<Failure>,
        /// Another server's reasoning may be refused.
        without_reasoning: bool,
    },
    Failed,
}

/// What is remembered of failures from one turn to the next. Its fields are stored among the session's own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Refusals {
    /// The last model call failed its turn.
    refused: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    suspects: Option<Suspects>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fallback_until: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Suspects {
    parts: Vec<PartId>,
    /// The turn that leaves them out without trying them first.
    turn: TurnId,
    confirmations: u32,
}

impl Session {
    /// How often the provider has said, for the coming call, that the prompt does not fit.
    pub(crate) fn overflows(&self) -> u32 {
        match self.state.turn.as_ref().map(|turn| &turn.phase) {
            Some(Phase::Thinking(attempts)) => attempts.overflows,
            _ => 0,
        }
    }
}

/// A turn that is thinking, with what it has tried for the coming model call.
pub(crate) struct Recovery<'a, 'session> {
    scope: &'a mut TurnScope<'session>,
    attempts: Attempts,
}

impl TurnScope<'_> {
    /// Gives `None`, and does nothing, unless the turn is thinking.
    pub(crate) fn recover<T>(&mut self, act: impl FnOnce(&mut Recovery) -> T) -> Option<T> {
        let Phase::Thinking(attempts) = &mut self.turn.phase else { return None };
        let mut recovery = Recovery { attempts: std::mem::take(attempts), scope: self };
        let outcome = act(&mut recovery);
        recovery.scope.turn.phase = Phase::Thinking(recovery.attempts);
        Some(outcome)
    }

    pub(crate) fn model_failed(&mut self, failure: ModelFailure) {
        self.recover(|recovery| recovery.model_failed(failure));
    }
}

impl Recovery<'_, '_> {
    fn refusals(&mut self) -> &mut Refusals {
        &mut self.scope.session.state.conversation.refusals
    }

    fn parts(&self) -> Vec<Part> {
        parts::list(
            self.scope.session.transcript.entries(),
            self.scope.session.state.conversation.refusals.refused,
        )
    }

    /// The stored history, less whatever this attempt leaves out.
    pub(crate) fn history_to_send(&mut self) -> (Arc<Vec<Entry>>, ModelCall, Sent) {
        let (now, has_fallback, turn) =
            (self.scope.session.state.now, self.scope.session.rules.has_fallback, self.scope.turn.id.clone());
        let prefers_fallback =
            has_fallback && self.refusals().fallback_until.is_some_and(|until| now < until);
        if prefers_fallback && self.attempts.fallback == Fallback::Untried {
            self.attempts.fallback = Fallback::Trying { after: None, without_reasoning: false };
        }
        let Attempts { leaving_out, fallback, .. } = self.attempts.clone();
        let tries_suspects = matches!(leaving_out, LeavingOut::Suspects { .. });
        let suspects = self.refusals().suspects.as_ref().filter(|them| tries_suspects || them.turn == turn);
        let mut left_out = suspects.map(|suspects| suspects.parts.clone()).unwrap_or_default();
        let mut call = ModelCall::default();
        match (fallback, leaving_out) {
            (Fallback::Trying { without_reasoning, .. }, _) => {
                call.fallback = true;
                left_out.extend(without_reasoning.then(PartId::reasoning));
            }
            (_, LeavingOut::Reasoning) => left_out.push(PartId::reasoning()),
            (_, LeavingOut::Search { search, .. }) => match self.parts() {
                parts if search.is_about(&parts) => {
                    (left_out, call.probe) = (search.left_out(&parts), search.is_probe(&parts));
                }
                _ => self.attempts.leaving_out = LeavingOut::Nothing,
            },
            _ => {}
        }
        let entries = self.scope.session.transcript.entries();
        (
            if left_out.is_empty() { entries.clone() } else { Arc::new(parts::without(entries, &left_out)) },
            call,
            Sent::new(entries.len(), left_out),
        )
    }

    /// Called before the response is read. Returns whether it is to be.
    pub(crate) fn model_succeeded(&mut self, completion: &Completion) -> bool {
        let is_empty = completion.stop != Stop::Paused
            && completion.calls().next().is_none()
            && history::words(&completion.parts).trim().is_empty();
        if let Fallback::Trying { after, .. } = &self.attempts.fallback {
            if after.is_some() {
                self.refusals().fallback_until = Some(self.scope.session.state.now + FALLBACK_PREFERRED_FOR);
            }
            self.refusals().refused &= is_empty;
            return true;
        }
        match self.attempts.leaving_out.clone() {
            LeavingOut::Search { search, .. } => {
                let parts = self.parts();
                let is_probe = !search.is_about(&parts) || search.is_probe(&parts);
                if is_probe || !is_empty {
                    // An empty answer is a failure only where it is what the search is about.
                    let passed = !(is_empty && self.attempts.was_empty);
                    self.search_on(passed);
                }
                if is_probe {
                    return false;
                }
            }
            // An empty answer proves nothing about what was left out, and may yet fail the turn.
            _ if is_empty => {}
            LeavingOut::Nothing => {
                let turn = self.scope.turn.id.clone();
                self.refusals().suspects.take_if(|suspects| suspects.turn != turn);
            }
            LeavingOut::Suspects { confirms } => self.suspects_helped(confirms),
            LeavingOut::Reasoning => self.leave_out_for_good(&[PartId::reasoning()]),
        }
        self.refusals().refused &= is_empty;
        true
    }

    fn model_failed(&mut self, failure: ModelFailure) {
        let failure = Failure::from(failure);
        if let Fallback::Trying { after, without_reasoning } = self.attempts.fallback.clone() {
            return self.fallback_failed(failure, after, without_reasoning);
        }
        let turn = self.scope.turn.id.clone();
        let has_untried_suspects =
            self.refusals().suspects.as_ref().is_some_and(|suspects| suspects.turn != turn);
        let is_throttle = matches!(failure.kind, FailureKind::Outage { is_throttle: true, .. });
        match &self.attempts.leaving_out {
            LeavingOut::Search { search, .. } => {
                // A failure of another kind than is being looked into says nothing about what was left out.
                let counts = match search.evidence {
                    Evidence::LastResort => true,
                    Evidence::Unclear => !is_throttle,
                    Evidence::Refused | Evidence::Filtered => {
                        !matches!(failure.kind, FailureKind::Outage { .. } | FailureKind::Fatal(_))
                    }
                };
                if counts { self.search_on(false) } else { self.react(failure) }
            }
            LeavingOut::Nothing if has_untried_suspects => {
                self.attempts.leaving_out = LeavingOut::Suspects { confirms: !is_throttle };
            }
            _ => self.react(failure),
        }
    }

    fn react(&mut self, failure: Failure) {
        let can_fall_back =
            self.scope.session.rules.has_fallback && self.attempts.fallback == Fallback::Untried;
        match failure.kind {
            FailureKind::Outage { .. } | FailureKind::Fatal(_) if can_fall_back => {
                self.attempts.fallback = Fallback::Trying { after: Some(failure), without_reasoning: false };
            }
            FailureKind::Outage { after, is_throttle } => self.wait_out(failure, after, is_throttle),
            FailureKind::Overflow if self.attempts.overflows < MAX_OVERFLOWS => {
                let attempts = &mut self.attempts;
                attempts.overflows += 1;
                (attempts.compacted, attempts.leaving_out) = (false, LeavingOut::Nothing);
            }
            // A signature goes stale whenever anything before it changes, so dropping the reasoning comes before a search.
            FailureKind::Refused
                if self.attempts.leaving_out != LeavingOut::Reasoning && self.has_part(Kind::Reasoning) =>
            {
                self.attempts.leaving_out = LeavingOut::Reasoning;
            }
            FailureKind::Refused | FailureKind::Overflow => self.begin_search(Evidence::Refused, failure),
            FailureKind::Declined => self.begin_search(Evidence::Filtered, failure),
            // This is the second turn in a row to fail. If a part is the cause, every later turn would fail too.
            FailureKind::Fatal(_) if self.refusals().refused && !self.attempts.searched_in_vain => {
                self.begin_search(Evidence::LastResort, failure);
            }
            FailureKind::Fatal(reason) => self.give_up(&reason, failure.cause),
        }
    }

    fn has_part(&self, kind: Kind) -> bool {
        self.parts().iter().any(|part| part.kind == kind)
    }

    fn give_up(&mut self, reason: &str, cause: String) {
        self.refusals().refused = true;
        self.scope.fail_turn(reason, cause);
    }
}
