//! The tool calls of one step, each on its own way from plan to result.

use std::time::Duration;

use serde_json::{Value, json};
use threadline_protocol::history::{self, Entry, ToolCall, ToolResult, UserEntry};
use threadline_protocol::{
    ActionInfo, ActionStatus, CallId, Event, Grant, Need, Principal, Request, RequestId, RequestKind,
    RequestRoute, TaskOutcome, Timestamp, TurnOutcome, digest,
};

use crate::job::PendingJob;
use crate::scope::TurnScope;
use crate::state::{Asker, Call, CallIndex, CallState, Phase, Step};
use crate::tasks::Delegate;
use crate::{
    CallJob, CallPlan, CallResult, Change, Effect, Fact, Gate, Job, Planned, Ran, Route, links, prompt,
    status,
};

const ACTION_INPUT_MAX_CHARS: usize = 4096;
/// A tool that asks anew on every run would otherwise never finish.
const MAX_REQUESTS_PER_CALL: usize = 20;
/// A sleep this long is announced, since the status expires meanwhile and the thread would look dead.
const LONG_SLEEP: Duration = Duration::from_secs(120);
/// The longest that the result of a program's call goes uncommitted.
const PROGRAM_RESULT_DELAY: Duration = Duration::from_millis(20);

impl TurnScope<'_> {
    /// Begins on the calls of the assistant entry in which the transcript ends.
    pub(crate) fn open_step(&mut self, is_the_task: bool) {
        let malformed: Vec<_> =
            history::calls(self.session.transcript.last_response()).map(|call| call.malformed).collect();
        let seq = self.session.next_seq();
        self.turn.phase = Phase::Calling(Step {
            seq,
            calls: vec![Call::default(); malformed.len()],
            is_the_task,
            detached: Vec::new(),
        });
        for (index, _) in malformed.iter().enumerate().filter(|(_, malformed)| **malformed) {
            self.settle(CallIndex::Direct(index), ActionStatus::Failed, prompt::MALFORMED_CALL);
        }
    }

    /// # Panics
    /// If the index is not of an open call. A request or a job holds one only for as long as its call is open.
    pub(crate) fn call(&mut self, index: CallIndex) -> &mut Call {
        match index {
            CallIndex::Direct(place) => &mut self.turn.calls_mut()[place],
            CallIndex::InProgram(place, number) => {
                let open = self.turn.program_mut(place).and_then(|program| program.open_call_mut(number));
                &mut open.expect("the call is open").call
            }
        }
    }

    pub(crate) fn tool_call(&self, index: CallIndex) -> &ToolCall {
        let call = match index {
            CallIndex::Direct(place) => {
                let detached = self.turn.step().and_then(|step| step.detached.get(place));
                detached.or_else(|| history::calls(self.session.transcript.last_response()).nth(place))
            }
            CallIndex::InProgram(place, number) => self
                .turn
                .program(place)
                .and_then(|program| program.open_call(number))
                .map(|open| &open.tool_call),
        };
        call.expect("the call is open, and a step that is not detached mirrors the last response")
    }

    pub(crate) fn idempotency_key(&self, index: CallIndex) -> String {
        let step = self.turn.step().map(|step| step.seq).unwrap_or_default();
        let index = match index {
            CallIndex::Direct(place) => place.to_string(),
            CallIndex::InProgram(place, number) => format!("{place}:{number}"),
        };
        digest(&[self.session.id.as_str(), &step.to_string(), &index])
    }

    pub(crate) fn call_job(&mut self, index: CallIndex) -> CallJob {
        let (call, in_program) = (self.tool_call(index).clone(), self.is_read_by_program(index));
        CallJob {
            personal: self.personal_owner().is_some(),
            given_links: links::given_in_input(self.session.transcript.entries(), &call.input),
            // A program must never compute on part of a result, so it gets the whole or an error. A remote agent's
            // answer is cut and saved by the parent, as any subagent's is.
            result_max_bytes: match in_program || self.call(index).is_relay {
                true => usize::MAX,
                false => self.session.result_max_bytes(),
            },
            idempotency_key: self.idempotency_key(index),
            responses: self.call(index).responses.clone(),
            approved_by: self.call(index).approved_by.clone(),
            in_program,
            call,
        }
    }

    /// Returns whether the step closed.
    pub(crate) fn advance_calls(&mut self, can_start: &dyn Fn(Option<Duration>) -> bool) -> bool {
        self.wind_up_programs();
        // Tasks start before any wait looks at them, in whatever order the model listed its calls.
        for index in self.turn.calls_where(|state| *state == CallState::Ready) {
            if let Some(plan) = self.call(index).plan.clone() {
                self.carry_out(index, plan, can_start);
            }
        }
        if self.turn.calls_where(|state| *state == CallState::Unplanned).is_empty() {
            self.end_due_calls();
        }
        // A pause that has just ended is among these.
        let unplanned = self.turn.calls_where(|state| *state == CallState::Unplanned);
        if !unplanned.is_empty()
            && !self.session.pending_jobs.values().any(|pending| matches!(pending, PendingJob::Plan(_)))
            && self.session.has_time(can_start(Some(Duration::ZERO)))
        {
            let calls = unplanned.iter().map(|index| self.call_job(*index)).collect();
            self.session.start_job(PendingJob::Plan(unplanned), Job::Plan(calls));
        }
        self.advance_programs(can_start);
        let done = self.turn.calls().iter().all(|call| call.state.is_done());
        if done {
            self.close_step();
        }
        done
    }

    pub(crate) fn planned(&mut self, calls: &[CallIndex], plans: Vec<CallPlan>) {
        let mut shown = Vec::new();
        for (&index, plan) in calls.iter().zip(plans) {
            match plan {
                CallPlan::Refuse { why, personal } => {
                    self.give_result(index, ActionStatus::Failed, &why, self.owner_if(personal), false)
                }
                CallPlan::Needs(need) => self.ask_for(index, need),
                CallPlan::Go { plan, .. } if self.is_barred_from_programs(index, &plan.route) => {
                    self.settle(index, ActionStatus::Failed, prompt::NOT_IN_A_PROGRAM);
                }
                CallPlan::Go { plan, gate, nested_input } => {
                    let input = nested_input.unwrap_or_else(|| self.tool_call(index).input.clone());
                    match (index, &plan.route) {
                        (CallIndex::InProgram(..), _) | (_, Route::AwaitTasks { .. } | Route::CancelTask) => {
                        }
                        (_, Route::Program) => shown.push(status::RUNNING_A_PROGRAM.to_owned()),
                        _ => shown.push(status::label(&plan.title, &input)),
                    }
                    self.admit_call(index, plan, gate, input);
                }
            }
        }
        if calls.iter().all(|index| matches!(index, CallIndex::InProgram(..))) {
            return;
        }
        let is_last_response = self.turn.step().is_some_and(|step| step.detached.is_empty());
        let words =
            history::words(if is_last_response { self.session.transcript.last_response() } else { &[] });
        let narration =
            if words.chars().count() > crate::thinking::NARRATION_MAX_CHARS { "" } else { &words };
        if let Some(status_text) = status::of_calls(narration, &shown) {
            self.turn.status_text = status_text;
        }
    }

    fn admit_call(&mut self, index: CallIndex, plan: Planned, gate: Option<Gate>, input: Value) {
        let ToolCall { id, name, .. } = self.tool_call(index);
        let (id, tool) = (id.clone(), plan.nested_name.clone().unwrap_or_else(|| name.clone()));
        let is_action =
            matches!(plan.route, Route::Tool { .. } | Route::Sleep(_) | Route::Ask(_) | Route::Program);
        if is_action && self.call(index).action.is_none() {
            let (call, parent) = match index {
                CallIndex::InProgram(place, _) => {
                    (id, Some(self.tool_call(CallIndex::Direct(place)).id.clone()))
                }
                CallIndex::Direct(_) if plan.nested_name.is_some() => {
                    (CallId::new(format!("{id}:1")), Some(id))
                }
                CallIndex::Direct(_) => (id, None),
            };
            let input = (input.to_string().chars().count() <= ACTION_INPUT_MAX_CHARS).then(|| input.clone());
            self.call(index).action = Some(call.clone());
            let title = plan.title.clone();
            self.emit(Event::ActionStarted(ActionInfo { call, name: tool.clone(), title, input, parent }));
        }
        let title = plan.title.clone();
        let call = self.call(index);
        (call.plan, call.state) = (Some(plan), CallState::Ready);
        if let Some(gate) = gate {
            self.pass_gate(index, gate, (tool, title, input));
        }
    }

    fn carry_out(
        &mut self,
        index: CallIndex,
        Planned { title, route, .. }: Planned,
        can_start: &dyn Fn(Option<Duration>) -> bool,
    ) {
        let now = self.session.state.now;
        if matches!(route, Route::Sleep(_) | Route::AwaitTasks { .. } | Route::Program) {
            self.mark_call(index, Fact::Began);
        }
        match route {
            Route::Tool { timeout, keeps_files, .. } => {
                if self.session.has_time(can_start(Some(timeout))) {
                    self.call(index).state = CallState::Running;
                    self.mark_call(index, Fact::Began);
                    self.session.require_commit();
                    if keeps_files {
                        self.session.keep_files();
                    }
                    let call = self.call_job(index);
                    self.session.start_job(PendingJob::Run(index), Job::Run { call, timeout });
                }
            }
            Route::Sleep(duration) => {
                let until = now + duration;
                self.call(index).state = CallState::Sleeping { until };
                if duration >= LONG_SLEEP && self.longest_sleep() == Some(index) && !self.turn.steered {
                    self.emit(Event::Sleeping { until });
                }
            }
            Route::Ask(question) => {
                let id = RequestId::of(&self.idempotency_key(index), 1);
                self.ask_for(index, Need::Answer { id, question });
            }
            Route::AwaitTasks { timeout } => {
                self.call(index).state =
                    CallState::AwaitingTasks { until: timeout.map(|timeout| now + timeout) };
                if !self.turn.tasks.is_empty() {
                    self.emit(Event::TurnWaiting);
                }
            }
            Route::ToolTask => self.start_tool_task(index, title),
            Route::Agent { declared: false } => self.start_agent_task(index, Delegate::Twin),
            Route::Agent { declared: true } => {
                self.start_agent_task(index, Delegate::Called { is_remote: false })
            }
            Route::RemoteAgent => self.start_agent_task(index, Delegate::Called { is_remote: true }),
            Route::Router => self.start_pick(index, can_start),
            Route::CancelTask => self.cancel_task(index),
            Route::Program => self.start_program(index),
        }
    }

    fn longest_sleep(&self) -> Option<CallIndex> {
        let sleeps = self.turn.step()?.calls.iter().enumerate().filter_map(|(index, call)| {
            match call.plan.as_ref()?.route {
                Route::Sleep(duration) => Some((duration, index)),
                _ => None,
            }
        });
        sleeps.max().map(|(_, place)| CallIndex::Direct(place))
    }

    pub(crate) fn ran(&mut self, index: CallIndex, Ran { result, personal, shown, saved_files }: Ran) {
        if let CallIndex::InProgram(..) = index {
            // The program's next call is committed within moments, and one commit serves both.
            self.session.require_commit_within(PROGRAM_RESULT_DELAY);
            self.session.state.crashes = 0;
        } else {
            self.session.require_commit();
        }
        if saved_files {
            self.session.keep_files();
        }
        let (status, text) = match result {
            CallResult::Output(text) => (ActionStatus::Completed, text),
            CallResult::Error(text) => (ActionStatus::Failed, text),
            CallResult::Needs(Need::Callback { until }) => {
                self.turn.personal |= personal;
                return self.await_callback(index, until);
            }
            CallResult::Needs(Need::Later { until }) => {
                self.turn.personal |= personal;
                return self.pause(index, until);
            }
            CallResult::Needs(need) => return self.ask_for(index, need),
        };
        let owner = self.owner_if(personal);
        // An error can quote the input, and so hand the model back an address that it composed.
        let from_outside = status == ActionStatus::Completed
            && self.call(index).plan.as_ref().is_some_and(|plan| plan.from_outside);
        let is_reported_whole = status == ActionStatus::Completed && self.call(index).is_reported_whole();
        self.give_result(index, status, &text, owner.clone(), from_outside);
        if !shown.is_empty() {
            self.session.keep_files();
        }
        if is_reported_whole {
            self.turn.personal |= personal;
            return self.report_whole(&text);
        }
        // Of a program, only what it returns reaches the model.
        if !shown.is_empty() && matches!(index, CallIndex::Direct(_)) {
            let entry = prompt::shown_files(&self.tool_call(index).name, shown);
            self.tell_model(UserEntry { owner, ..entry });
        }
    }

    fn pause(&mut self, index: CallIndex, until: Timestamp) {
        // A run that ends is progress, so the crashes of a long wait do not add up.
        self.session.state.crashes = 0;
        self.call(index).state = CallState::Paused { until };
    }

    /// Asks the caller for the answer or the sign-in that a call needs.
    fn ask_for(&mut self, index: CallIndex, need: Need) {
        if self.call(index).responses.len() >= MAX_REQUESTS_PER_CALL {
            return self.settle(index, ActionStatus::Failed, "The tool kept asking, so it was stopped.");
        }
        let caller = self.turn.caller.clone();
        let (id, kind, route) = match need {
            Need::Callback { until } => return self.await_callback(index, until),
            Need::Later { until } => return self.pause(index, until),
            Need::Answer { .. } if !caller.can_be_asked() => {
                return self.settle(
                    index,
                    ActionStatus::Completed,
                    &json!({ "status": "unavailable" }).to_string(),
                );
            }
            Need::SignIn { .. } if !caller.can_be_asked() => {
                return self.settle(index, ActionStatus::Failed, prompt::NOBODY_TO_SIGN_IN);
            }
            Need::Answer { id, question } => {
                (id, RequestKind::Question(question), self.session.rules.question_route)
            }
            Need::SignIn { id, sign_in } => (id, RequestKind::SignIn(sign_in), RequestRoute::Thread),
        };
        self.ask(index, Request { route, ..Request::new(id, kind, caller.principal) }, None);
    }

    pub(crate) fn ask(&mut self, index: CallIndex, request: Request, grant: Option<Grant>) {
        // The caller's held message would withdraw the request at once, so it is never shown.
        if self.turn.steered {
            return self.interrupt_call(index, matches!(request.kind, RequestKind::Question(_)));
        }
        self.call(index).state = CallState::Asking;
        self.mark_call(index, |call| Fact::Asked(call, request.id.clone()));
        self.open_request(request, grant, Asker::Call(index));
    }

    pub(crate) fn interrupt_call(&mut self, index: CallIndex, asked_a_question: bool) {
        let question = json!({ "status": "interrupted", "message": prompt::INTERRUPTED }).to_string();
        self.settle(
            index,
            ActionStatus::Stopped,
            if asked_a_question { &question } else { prompt::WITHDRAWN },
        );
    }

    /// Ends a call with words of our own.
    pub(crate) fn settle(&mut self, index: CallIndex, status: ActionStatus, text: &str) {
        self.give_result(index, status, text, self.personal_owner(), false);
    }

    /// Ends a call with a person's words.
    pub(crate) fn settle_as_given(&mut self, index: CallIndex, text: &str) {
        self.give_result(index, ActionStatus::Completed, text, self.personal_owner(), true);
    }

    /// Gives a call its one result.
    fn give_result(
        &mut self,
        index: CallIndex,
        status: ActionStatus,
        text: &str,
        owner: Option<Principal>,
        from_outside: bool,
    ) {
        self.mark_end(index, status, text);
        // After a crash or a timeout nobody would read the work's result, and no later Stop would reach it.
        if matches!(status, ActionStatus::Stopped | ActionStatus::Failed) {
            self.stop_work_elsewhere(index);
        }
        let call = self.call(index);
        call.state = CallState::Done { succeeded: status == ActionStatus::Completed };
        if let Some(call) = call.action.take() {
            self.emit(Event::ActionFinished { call, status });
        }
        if let CallIndex::InProgram(place, number) = index {
            // The program can copy the result into any later call, as the model could.
            self.turn.personal |= owner.is_some();
            return self.program_call_ended(place, number, status, text);
        }
        let call = self.tool_call(index);
        let result = ToolResult {
            call: call.id.clone(),
            text: prompt::result(text, self.session.result_max_bytes()),
            is_error: matches!(status, ActionStatus::Failed | ActionStatus::Denied),
            owner,
            from_outside,
        };
        if self.turn.step().is_some_and(|step| step.detached.is_empty()) {
            return self.session.change(Change::Answer(result));
        }
        let given_links = links::given_in_result(self.session.transcript.entries(), &result);
        let entry = UserEntry { given_links: Some(given_links), ..prompt::late_result(call, result) };
        self.tell_model(entry);
    }

    fn stop_work_elsewhere(&mut self, index: CallIndex) {
        if let Some(Planned { route: Route::Tool { outlives_run: true, .. }, .. }) = self.call(index).plan {
            let lineage = self.turn.caller.lineage.as_ref();
            let workspace = lineage.map_or(&self.session.id, |lineage| &lineage.workspace).clone();
            let key = self.idempotency_key(index);
            self.session.effect(Effect::AbandonCall { workspace, key });
        }
    }

    fn close_step(&mut self) {
        let Some(Step { calls, is_the_task, .. }) = self.turn.step() else { return };
        let only = match &calls[..] {
            [Call { state: CallState::Done { succeeded }, plan, .. }] => Some((*succeeded, plan)),
            _ => None,
        };
        match (only, self.session.transcript.entries().last()) {
            (Some((succeeded, _)), Some(Entry::Results(results))) if *is_the_task => {
                let personal = results.iter().any(|result| result.owner.is_some());
                let text = results.iter().map(|result| result.text.as_str()).collect::<String>();
                self.turn.personal |= personal;
                self.report(if succeeded { TaskOutcome::Completed } else { TaskOutcome::Failed }, &text);
                self.end_turn(TurnOutcome::Silent);
            }
            (Some((true, Some(Planned { route: Route::Tool { ends_turn: true, .. }, .. }))), _)
                if self.session.id.is_root() =>
            {
                if self.finish_speaking() {
                    self.end_turn(TurnOutcome::Silent);
                }
            }
            _ => self.begin_step(),
        }
    }

    /// Gives every open call a result, which providers demand even of a turn that is ending.
    pub(crate) fn abandon_calls(&mut self) {
        for index in (0..self.turn.calls().len()).map(CallIndex::Direct) {
            match self.call(index).state {
                CallState::Done { .. } => {}
                CallState::Program(_) => self.abandon_program(index),
                CallState::Running | CallState::AwaitingCallback { .. } | CallState::Paused { .. } => {
                    self.settle(index, ActionStatus::Stopped, prompt::STOPPED_WHILE_RUNNING)
                }
                _ => self.settle(index, ActionStatus::Stopped, prompt::STOPPED_BEFORE_RUNNING),
            }
        }
    }

    /// A call that the journal shows as running has lost its runner. One that is yet to run is planned
    /// again, since this runner may have a newer agent.
    pub(crate) fn recover_calls(&mut self) {
        for index in self.turn.calls_where(|state| matches!(state, CallState::Running | CallState::Ready)) {
            if self.call(index).state == CallState::Running {
                self.mark_call(index, Fact::Interrupted);
            }
            let call = self.call(index);
            if call.state == CallState::Ready
                || matches!(call.plan, Some(Planned { route: Route::Tool { idempotent: true, .. }, .. }))
            {
                call.state = CallState::Unplanned;
            } else {
                self.settle(index, ActionStatus::Failed, prompt::OUTCOME_UNKNOWN);
                self.session.require_commit();
            }
        }
    }
}
