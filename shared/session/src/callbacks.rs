//! A tool's task whose result another system sends, hours or days later.

use std::time::Duration;

use threadline_protocol::{ActionStatus, CallbackResult, TaskOutcome, Timestamp, TurnOutcome};

use crate::inputs::InputOutcome;
use crate::scope::TurnScope;
use crate::state::{CallIndex, CallState, Turn};
use crate::{Session, State};

/// A tool's task makes one call.
pub(crate) const THE_CALL: CallIndex = CallIndex::Direct(0);

/// A wait ends this long before the session would expire, so that the parent is still there to be told.
const EXPIRY_MARGIN: Duration = Duration::from_secs(3600);

pub(crate) const TIMED_OUT: &str = "Outcome unknown: the service accepted the call, and sent no result in the time \
    allowed. It may have taken effect, so check before you repeat it.";
const NOT_A_TASK: &str = "Outcome unknown: the tool waits for a callback, which only a task can do.";

impl State {
    /// Whether this session is a tool's task that has no result yet.
    pub fn can_take_callback(&self) -> bool {
        self.turn.as_ref().is_some_and(Turn::is_tool_task)
    }
}

impl Session {
    pub(crate) fn take_callback(&mut self, result: &CallbackResult) -> InputOutcome {
        let taken = self.is_tool_task().then(|| self.in_current_turn(|scope| scope.take_callback(result)));
        taken.flatten().unwrap_or(InputOutcome::Consumed)
    }
}

impl TurnScope<'_> {
    pub(crate) fn await_callback(&mut self, index: CallIndex, until: Timestamp) {
        if !self.turn.is_tool_task() {
            return self.settle(index, ActionStatus::Failed, NOT_A_TASK);
        }
        let latest = self.session.state.now + self.session.rules.lifetime.saturating_sub(EXPIRY_MARGIN);
        self.call(index).state = CallState::AwaitingCallback { until: until.min(latest) };
    }

    /// The sender was told that its result is stored, so that result wins over whatever the run itself gave.
    fn take_callback(&mut self, CallbackResult { call, text, failed }: &CallbackResult) -> InputOutcome {
        if self.call_job(THE_CALL).idempotency_key != *call {
            return InputOutcome::Consumed;
        }
        match self.call(THE_CALL).state {
            // It has overtaken the response to the request, which is not to be broken off.
            CallState::Running => return InputOutcome::Deferred,
            CallState::Done { .. } => {}
            _ if *failed => self.settle(THE_CALL, ActionStatus::Failed, text),
            _ => self.settle_as_given(THE_CALL, text),
        }
        // The history has only the start of a long result. The parent gets it whole, and saves it.
        self.report(if *failed { TaskOutcome::Failed } else { TaskOutcome::Completed }, text);
        self.end_turn(TurnOutcome::Silent);
        InputOutcome::Consumed
    }
}
