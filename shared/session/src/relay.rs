//! The session of a remote agent's task. It has no model: each brief is a turn whose one call relays it, and
//! that call is run again and again until the other side has an answer.

use serde_json::{Value, json};
use threadline_protocol::{Assignment, Input, InputBody, MessageId, Seq, TurnOutcome};

use crate::Session;
use crate::callbacks::THE_CALL;
use crate::inputs::InputOutcome;
use crate::scope::TurnScope;
use crate::state::{Call, CallState};

impl Session {
    /// The call of the turn under way, if that relays to a remote agent.
    fn relay(&self) -> Option<&Call> {
        self.state.open_step()?.calls.first().filter(|call| call.is_relay)
    }

    pub(crate) fn is_relaying(&self) -> bool {
        self.relay().is_some()
    }

    /// A further brief waits for the answer to the one before, as the other side may not take two at once.
    pub(crate) fn take_relayed_assignment(&mut self, input: &Input, assignment: &Assignment) -> InputOutcome {
        if self.state.has_turn() || self.waiting.iter().any(is_assignment) {
            return InputOutcome::Deferred;
        }
        self.forget_history();
        self.take_assignment(input, assignment);
        InputOutcome::Consumed
    }

    /// Ends the turn, and has a last one tell the other side. As a turn, that is finished even after a crash.
    pub(crate) fn cancel_relay(&mut self, input: &Input) -> InputOutcome {
        // A message on its way is not broken off, since only the response names the work to cancel.
        if self.relay().is_some_and(|call| call.state == CallState::Running) {
            return InputOutcome::Deferred;
        }
        let unsent: Vec<_> = self.waiting.extract_if(.., |input| is_assignment(input)).collect();
        self.state.consumed.extend(unsent.into_iter().map(|input| input.key));
        let ended = self.in_current_turn(|scope| {
            scope.end_turn(TurnOutcome::Cancelled);
            scope.turn.caller.clone()
        });
        if let Some(caller) = ended {
            // The parent ignores the report of a run from before the task's first.
            self.start_turn(input, MessageId::new(input.key.as_str()), caller, Seq::default());
            self.in_current_turn(|scope| scope.relay(json!({ "stop": true })));
        }
        InputOutcome::Consumed
    }

    /// The other side has news. What it sent is not trusted: the call runs again, and asks.
    pub(crate) fn take_signal(&mut self) -> InputOutcome {
        let outcome = self.in_current_turn(|scope| {
            let call = scope.call(THE_CALL);
            match call.state {
                // The run may have looked just too early.
                CallState::Running => return InputOutcome::Deferred,
                CallState::Paused { .. } => call.state = CallState::Unplanned,
                _ => {}
            }
            InputOutcome::Consumed
        });
        outcome.unwrap_or(InputOutcome::Consumed)
    }
}

fn is_assignment(input: &Input) -> bool {
    matches!(input.body, InputBody::Assign(_))
}

impl TurnScope<'_> {
    /// A remote agent's one tool has the agent's own name.
    pub(crate) fn relay(&mut self, mut input: Value) {
        input["seq"] = json!(self.session.next_seq());
        let lineage = self.turn.caller.lineage.as_ref();
        let name = lineage.and_then(|lineage| lineage.agent_path.last()).cloned().unwrap_or_default();
        self.open_task_call(name, input).is_relay = true;
    }
}
