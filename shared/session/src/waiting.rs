//! The one way to wait: a call whose result comes later.
//!
//! A turn that waits for a person, a timer or a task has no job in flight. If another turn then needs
//! the thread, the waiting one is *parked*: the history gets a stand-in for each result that is still
//! missing, and moves on. The turn's requests, timers and tasks go on as before. When one of them
//! gives it something to do it takes the thread back, and the model reads the real results as messages.

use threadline_protocol::history::{self, ToolResult, UserEntry};
use threadline_protocol::{ActionStatus, InputBody, Timestamp};

use crate::scope::TurnScope;
use crate::state::{Asker, CallIndex, CallState, ExpectedAnswer, Phase, Turn};
use crate::transcript::Held;
use crate::{Change, Session, prompt};

/// Every commit stores all the parked turns. Past this many, a new message waits for one of them to end.
const MAX_PARKED_TURNS: usize = 50;

impl Turn {
    fn has_work(&self, held: &[Held]) -> bool {
        match &self.phase {
            Phase::Preparing | Phase::Thinking(_) => true,
            Phase::OverBudget => false,
            Phase::AwaitingTasks => self.steered || has_task_results(held) || self.tasks.is_empty(),
            Phase::Calling(step) => {
                self.all_calls().any(|(_, call)| call.state.is_active())
                    || step.calls.iter().all(|call| call.state.is_done())
            }
        }
    }

    fn deadlines(&self) -> Vec<Timestamp> {
        let requests = self.requests.iter().filter_map(|request| match request.expects {
            ExpectedAnswer::SignIn { expires_at, .. } => Some(expires_at),
            _ => request.lapses_at,
        });
        let mut deadlines: Vec<_> = requests.collect();
        match &self.phase {
            Phase::Thinking(attempts) => deadlines.extend(attempts.retry_at),
            Phase::Calling(_) => {
                deadlines.extend(self.all_calls().filter_map(|(_, call)| match call.state {
                    CallState::Sleeping { until }
                    | CallState::AwaitingCallback { until }
                    | CallState::Paused { until } => Some(until),
                    CallState::AwaitingTasks { until } => until,
                    _ => None,
                }))
            }
            _ => {}
        }
        deadlines
    }
}

fn has_task_results(held: &[Held]) -> bool {
    held.iter().any(|held| held.task_result().is_some())
}

impl Session {
    pub(crate) fn replace_held(&mut self, held: Vec<Held>) {
        if held != self.transcript.held() {
            self.change(Change::DropHeld);
            held.into_iter().for_each(|held| self.change(Change::Hold(held)));
        }
    }

    pub(crate) fn current_turn_has_work(&self) -> bool {
        self.state.turn.as_ref().is_some_and(|turn| turn.has_work(self.transcript.held()))
    }

    fn parked_with_work(&self) -> Option<usize> {
        self.state
            .parked
            .iter()
            .position(|turn| turn.has_work(turn.parked_with.as_deref().unwrap_or_default()))
    }

    /// Whether a new turn could start now. One that is under way goes first.
    pub(crate) fn thread_is_free(&self) -> bool {
        !self.current_turn_has_work()
            && self.parked_with_work().is_none()
            && self.state.turns().count() <= MAX_PARKED_TURNS
    }

    /// Gives the thread to a parked turn that has something to do. Returns whether it did, or whether
    /// a waiting message can now have it.
    pub(crate) fn resume_parked_turn(&mut self) -> bool {
        if self.current_turn_has_work() {
            return false;
        }
        let Some(place) = self.parked_with_work() else {
            let next_needs_it = self
                .waiting
                .first()
                .is_some_and(|input| matches!(input.body, InputBody::Message(_) | InputBody::Clear));
            return next_needs_it && self.reviewing.is_none() && self.thread_is_free();
        };
        self.park_turn();
        let mut turn = self.state.parked.remove(place);
        let held = turn.parked_with.take().unwrap_or_default();
        turn.stale_notes = true;
        let resumed = prompt::resumed(&turn.caller.principal);
        self.change_caller(&turn.caller.principal);
        self.state.turn = Some(turn);
        self.tell_model(resumed);
        held.into_iter().for_each(|held| self.change(Change::Hold(held)));
        true
    }

    /// Frees the thread. The current turn, if there is one, must have nothing to do.
    pub(crate) fn park_turn(&mut self) {
        self.in_current_turn(|scope| scope.detach_step());
        let Some(mut turn) = self.state.turn.take() else { return };
        let (own, shared) =
            self.transcript.held().iter().cloned().partition(|held| held.task_result().is_some());
        self.replace_held(shared);
        turn.parked_with = Some(own);
        self.engines.clear();
        self.state.parked.push(turn);
        self.state.free_since = self.state.now;
        self.release_held();
    }

    /// Ends, in every turn, the waits whose time has come or whose reason has gone.
    pub(crate) fn end_due_waits(&mut self) {
        self.in_each_turn(|scope| {
            let now = scope.session.state.now;
            if scope.turn.requests.iter().any(|request| request.lapses_at.is_some_and(|at| at <= now)) {
                return scope.cancel_turn();
            }
            scope.expire_sign_ins();
            // A wait for tasks must not look before the calls beside it have started theirs.
            if scope
                .turn
                .calls_where(|state| matches!(state, CallState::Unplanned | CallState::Ready))
                .is_empty()
            {
                scope.end_due_calls();
            }
        });
    }

    pub(crate) fn deadlines(&self) -> impl Iterator<Item = Timestamp> {
        self.state.turns().flat_map(Turn::deadlines)
    }

    /// Within a turn, the entry is held until the next step.
    pub(crate) fn tell_model(&mut self, entry: UserEntry) {
        match self.state.turn {
            Some(_) => self.change(Change::Hold(Held::Entry(entry))),
            None => self.change(Change::Push(history::Entry::User(entry))),
        }
    }
}

impl TurnScope<'_> {
    /// What the turn's next step is to read.
    pub(crate) fn held(&self) -> &[Held] {
        self.turn.parked_with.as_deref().unwrap_or(self.session.transcript.held())
    }

    pub(crate) fn hold(&mut self, held: Held) {
        match &mut self.turn.parked_with {
            Some(parked_with) => parked_with.push(held),
            None => self.session.change(Change::Hold(held)),
        }
    }

    pub(crate) fn has_unread_results(&self) -> bool {
        has_task_results(self.held())
    }

    /// Gives each open call a stand-in for its result, since nothing else may follow a call in the history.
    fn detach_step(&mut self) {
        let Some(step) = self.turn.step().filter(|step| step.detached.is_empty()).cloned() else { return };
        let calls: Vec<_> = history::calls(self.session.transcript.last_response()).cloned().collect();
        for (index, (call, progress)) in calls.iter().zip(&step.calls).enumerate() {
            let turn = &mut self.turn;
            let request =
                turn.requests.iter().find(|request| request.asker == Asker::Call(CallIndex::Direct(index)));
            let (text, is_own) = match (&progress.state, request) {
                (CallState::Done { .. }, _) => continue,
                // A program's source may show the input of a request that it has sent privately.
                (CallState::Program(_), _) => (
                    prompt::STILL_WAITING,
                    turn.personal || turn.requests.iter().any(|request| request.is_private),
                ),
                // A request in the thread shows everyone the call's input, and one sent privately must not.
                (_, Some(request)) if request.is_approval() => {
                    (prompt::AWAITING_APPROVAL, request.is_private)
                }
                (_, Some(request)) => (prompt::AWAITING_PERSON, request.is_private || turn.personal),
                (_, None) => (prompt::STILL_WAITING, turn.personal),
            };
            let owner = is_own.then(|| turn.caller.principal.clone());
            self.session.change(Change::Answer(ToolResult {
                owner,
                ..ToolResult::new(call.id.clone(), text, false)
            }));
        }
        if let Phase::Calling(step) = &mut self.turn.phase {
            step.detached = calls;
        }
    }

    pub(crate) fn end_due_calls(&mut self) {
        for index in self.turn.calls_where(|state| !state.is_active()) {
            let (now, steered) = (self.session.state.now, self.turn.steered);
            match self.call(index).state {
                CallState::Sleeping { until } if until <= now => {
                    self.settle(index, ActionStatus::Completed, "Finished sleeping.");
                }
                CallState::Sleeping { .. } | CallState::AwaitingReport(_) if steered => {
                    self.settle(index, ActionStatus::Stopped, prompt::INTERRUPTED);
                }
                CallState::AwaitingCallback { until } if until <= now => {
                    self.settle(index, ActionStatus::Failed, crate::callbacks::TIMED_OUT);
                }
                CallState::Paused { until } if until <= now => self.call(index).state = CallState::Unplanned,
                CallState::AwaitingTasks { until } => self.end_task_wait_if_due(index, until),
                _ => {}
            }
        }
    }
}
