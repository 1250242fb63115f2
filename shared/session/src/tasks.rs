//! Background work, from both ends: the parent that starts a task, and the session that is one.

use serde_json::{Value, json};
use threadline_protocol::history::{Entry, Part, ToolCall, UserEntry};
use threadline_protocol::{
    ActionStatus, Assignment, CallId, Event, Input, InputBody, Lineage, MessageId, Seq, TaskId, TaskInfo,
    TaskOutcome, TaskReport, Timestamp, TurnId, TurnOutcome, Work, digest, text,
};

use crate::callbacks::THE_CALL;
use crate::job::PendingJob;
use crate::scope::TurnScope;
use crate::state::{self, Call, CallIndex, CallState, Task, Turn};
use crate::transcript::{Held, TaskResult};
use crate::{Caller, Change, Fact, Job, Oversized, Session, Subagent, links, privacy, prompt};

const MAX_WORKING_TASKS: usize = 32;
const CONTINUABLE_TASKS_REMEMBERED: usize = 200;
const ROW_MAX_CHARS: usize = 100;
/// This is more than a model writes in one response. The parent saves what its own model cannot read at once.
const REPORT_MAX_BYTES: usize = 1_000_000;

/// Who gets a brief.
pub(crate) enum Delegate {
    Twin,
    /// The subagent that the tool is named after.
    Called {
        is_remote: bool,
    },
    Picked(Subagent),
}

impl Session {
    pub(crate) fn take_assignment(&mut self, input: &Input, assignment: &Assignment) {
        let Assignment {
            run,
            work,
            caller,
            origin,
            audience,
            lineage,
            is_outsider,
            is_shared,
            action_token,
            personal,
            given_links,
        } = assignment.clone();
        let is_working = self.state.turn.is_some();
        if !is_working {
            // A task's answers were never posted, so they may quote what was only an earlier caller's to read.
            if privacy::owners(self.transcript.entries()).any(|owner| *owner != caller) {
                self.forget_history();
                self.tell_model(UserEntry::text(prompt::context(prompt::HIDDEN)));
            }
            self.state.conversation.audience = audience;
            let lineage = Some(lineage);
            let caller = Caller { principal: caller, origin, is_outsider, is_shared, action_token, lineage };
            self.start_turn(input, MessageId::new(input.key.as_str()), caller, run);
        }
        self.in_current_turn(|scope| {
            scope.turn.run = run;
            scope.turn.personal |= personal;
            scope.take_work(work, given_links, is_working);
        });
    }

    /// Whether this session is a tool's task, whose call was approved by the parent.
    pub fn is_tool_task(&self) -> bool {
        self.state.turn.as_ref().is_some_and(Turn::is_tool_task)
    }
}

impl TurnScope<'_> {
    pub(crate) fn start_tool_task(&mut self, index: CallIndex, title: String) {
        let ToolCall { name, input, .. } = self.tool_call(index).clone();
        let approved_by = self.call(index).approved_by.clone();
        let in_program = self.is_read_by_program(index);
        self.start_task(index, None, title, None, Work::Tool { name, input, approved_by, in_program });
    }

    pub(crate) fn start_agent_task(&mut self, index: CallIndex, delegate: Delegate) {
        let ToolCall { name, input, .. } = self.tool_call(index).clone();
        let (name, declared, is_remote) = match delegate {
            Delegate::Twin => (name, false, false),
            Delegate::Called { is_remote } => (name, true, is_remote),
            Delegate::Picked(Subagent { name, is_remote }) => (name, true, is_remote),
        };
        let brief = input["message"].as_str().unwrap_or_default();
        let earlier = input["task_id"].as_str().filter(|id| !id.is_empty()).map(TaskId::new);
        if let Some(id) = &earlier
            && !self
                .session
                .state
                .conversation
                .continuable
                .iter()
                .any(|(known, tool)| known == id && *tool == name)
        {
            return self.refuse_unknown_task(index);
        }
        if earlier.as_ref().is_some_and(|id| self.works_for_another_turn(id)) {
            return self.settle(index, ActionStatus::Failed, prompt::ANOTHER_TURNS_TASK);
        }
        let opening = text::first_sentence(brief, ROW_MAX_CHARS);
        let title = match (declared, opening.is_empty()) {
            (_, true) => text::name_in_words(&name),
            (true, false) => format!("{}: {opening}", text::name_in_words(&name)),
            (false, false) => opening,
        };
        let work = if is_remote { Work::Relay(brief.to_owned()) } else { Work::Brief(brief.to_owned()) };
        self.start_task(index, earlier, title, declared.then_some(name), work);
    }

    fn start_task(
        &mut self,
        index: CallIndex,
        earlier: Option<TaskId>,
        title: String,
        agent: Option<String>,
        work: Work,
    ) {
        let run = self.session.next_seq();
        let tool = agent.clone().unwrap_or_else(|| self.tool_call(index).name.clone());
        let picked = agent.clone().filter(|name| *name != self.tool_call(index).name);
        let working = self.turn.tasks.iter_mut().find(|task| Some(&task.id) == earlier.as_ref());
        let id = if let Some(task) = working {
            task.latest_run = run;
            task.id.clone()
        } else {
            if let Err(refusal) = self.make_room_for_task() {
                return self.settle(index, ActionStatus::Failed, &refusal);
            }
            let id = earlier.unwrap_or_else(|| {
                self.session.state.tasks_started += 1;
                state::task_id(self.session.state.tasks_started)
            });
            if matches!(work, Work::Brief(_) | Work::Relay(_)) {
                let continuable = &mut self.session.state.conversation.continuable;
                continuable.retain(|(known, _)| *known != id);
                state::remember(continuable, (id.clone(), tool.clone()), CONTINUABLE_TASKS_REMEMBERED);
            }
            self.turn.tasks.push(Task { id: id.clone(), tool, first_run: run, latest_run: run });
            self.emit(Event::TaskStarted(TaskInfo { id: id.clone(), title, agent: agent.clone() }));
            id
        };
        let lineage = self.lineage_for(&id, run, agent, &work);
        // The task's files lie in this session's workspace, so they go when this session does.
        if lineage.workspace == self.session.id {
            self.session.keep_files();
        }
        let Caller { principal: caller, origin, is_outsider, is_shared, action_token, .. } =
            self.turn.caller.clone();
        let given_links = match &work {
            Work::Brief(brief) => links::given_in_text(self.session.transcript.entries(), brief),
            Work::Relay(_) | Work::Tool { .. } => Vec::new(),
        };
        let (audience, personal) = (self.session.audience(), self.turn.personal);
        let assignment = Assignment {
            run,
            work,
            caller,
            origin,
            audience,
            lineage,
            is_outsider,
            is_shared,
            action_token,
            personal,
            given_links,
        };
        let child = self.session.id.child(&id);
        let key = self.session.send_keyed(child.clone(), InputBody::Assign(Box::new(assignment)));
        self.mark_call(index, |call| Fact::Delegated {
            call,
            task: id.clone(),
            turn: TurnId::of(&child, &key),
        });
        if let CallIndex::InProgram(..) = index {
            return self.call(index).state = CallState::AwaitingReport(id);
        }
        let mut receipt = json!({ "task_id": id, "status": "working", "note": prompt::RECEIPT_NOTE });
        if let Some(name) = picked {
            receipt["agent"] = name.into();
        }
        self.settle(index, ActionStatus::Completed, &receipt.to_string());
    }

    fn make_room_for_task(&mut self) -> Result<(), String> {
        let limit = self.session.rules.budget.tasks;
        let working: usize = self.turns().map(|turn| turn.tasks.len()).sum();
        let turn = &mut self.turn;
        if working >= MAX_WORKING_TASKS {
            return Err(format!(
                "TOO_MANY_TASKS: {MAX_WORKING_TASKS} are working. Wait for one, or cancel one."
            ));
        }
        // A refused start counts too: that is what takes the turn over its budget.
        turn.budget.own.tasks += 1;
        if turn.spent().tasks > limit {
            return Err(format!("Not started: this turn has used its budget of {limit} tasks."));
        }
        Ok(())
    }

    fn lineage_for(&mut self, task: &TaskId, run: Seq, subagent: Option<String>, work: &Work) -> Lineage {
        let own = self.session.id.clone();
        let turn = &mut self.turn;
        let mut lineage = turn.caller.lineage.clone().unwrap_or_else(|| Lineage {
            agent_path: Vec::new(),
            workspace: own.clone(),
            root_run: run,
            budget_key: digest(&[own.as_str(), &turn.budget.round.to_string()]),
            root_spend: turn.budget.own,
            turns: Vec::new(),
        });
        lineage.turns.push(turn.id.clone());
        if let Some(name) = subagent {
            lineage.agent_path.push(name);
            // A remote agent has no workspace here, and the files that it hands back are for its caller.
            if !matches!(work, Work::Relay(_)) {
                lineage.workspace = own.child(task);
            }
        }
        lineage
    }

    pub(crate) fn cancel_task(&mut self, index: CallIndex) {
        let id = TaskId::new(self.tool_call(index).input["task_id"].as_str().unwrap_or_default());
        let working = self.turn.tasks.iter().any(|task| task.id == id);
        if working {
            self.stop_task(&id, TaskOutcome::NoLongerNeeded);
        } else if self.works_for_another_turn(&id) {
            return self.settle(index, ActionStatus::Failed, prompt::ANOTHER_TURNS_TASK);
        } else if !self.session.state.tasks_started().any(|known| known == id) {
            return self.refuse_unknown_task(index);
        }
        let status = if working { "cancelled" } else { "already_finished" };
        self.settle(index, ActionStatus::Completed, &json!({ "task_id": id, "status": status }).to_string());
    }

    fn works_for_another_turn(&self, id: &TaskId) -> bool {
        self.session.state.turns().flat_map(|turn| &turn.tasks).any(|task| task.id == *id)
    }

    pub(crate) fn refuse_unknown_task(&mut self, index: CallIndex) {
        self.settle(index, ActionStatus::Failed, "UNKNOWN_TASK: this tool knows no task with that id.");
    }

    pub(crate) fn end_task_wait_if_due(&mut self, index: CallIndex, until: Option<Timestamp>) {
        let status = if self.has_unread_results() {
            "results_follow"
        } else if self.turn.steered {
            return self.settle(index, ActionStatus::Stopped, prompt::INTERRUPTED);
        } else if self.is_picking() {
            // The task that it is meant to wait for has yet to start.
            return;
        } else if self.turn.tasks.is_empty() {
            "nothing_to_wait_for"
        } else if until.is_some_and(|until| until <= self.session.state.now) {
            "timed_out"
        } else {
            return;
        };
        let working: Vec<_> = self.turn.tasks.iter().map(|task| task.id.clone()).collect();
        let result = json!({ "status": status, "still_working": working });
        self.settle(index, ActionStatus::Completed, &result.to_string());
    }

    pub(crate) fn stop_all_tasks(&mut self, outcome: TaskOutcome) {
        for Task { id, .. } in self.turn.tasks.clone() {
            self.stop_task(&id, outcome);
        }
    }

    /// The task stops its own tasks in turn, so even one that is just starting is reached.
    pub(crate) fn stop_task(&mut self, id: &TaskId, outcome: TaskOutcome) {
        self.session.send(self.session.id.child(id), InputBody::Cancel);
        self.settle_task(id, outcome, String::new());
        for index in
            self.turn.calls_where(|state| matches!(state, CallState::AwaitingReport(task) if task == id))
        {
            self.settle(index, ActionStatus::Failed, "The task was cancelled.");
        }
    }

    fn settle_task(&mut self, id: &TaskId, outcome: TaskOutcome, summary: String) {
        self.close_requests_of(id);
        self.turn.tasks.retain(|task| task.id != *id);
        self.emit(Event::TaskSettled { task: id.clone(), outcome, summary });
    }

    /// Does nothing unless the task is this turn's.
    pub(crate) fn take_report(&mut self, report: &TaskReport) {
        let turn = &mut self.turn;
        let Some(task) = turn.tasks.iter().find(|task| task.id == report.task).cloned() else { return };
        let run = report.run.unwrap_or(task.latest_run);
        if run < task.first_run {
            return;
        }
        turn.budget.delegated += report.spend;
        let TaskReport { outcome, text, .. } = report;
        let result = TaskResult {
            task: task.id.clone(),
            tool: task.tool,
            outcome: *outcome,
            text: text.clone(),
            owner: report.personal.then(|| turn.caller.principal.clone()),
            given_links: report.given_links.clone(),
        };
        let awaited = CallState::AwaitingReport(task.id.clone());
        match self.turn.calls_where(|state| *state == awaited) {
            calls if calls.is_empty() || run != task.latest_run => self.hold(Held::TaskResult(result)),
            calls => {
                self.turn.personal |= report.personal;
                let status = if *outcome == TaskOutcome::Completed {
                    ActionStatus::Completed
                } else {
                    ActionStatus::Failed
                };
                calls.into_iter().for_each(|index| self.settle(index, status, text));
            }
        }
        // A report with no run comes from a runner that gave up on the task. The queue would still try the
        // task again, perhaps beside the model's own retry, so it is cancelled.
        if report.run.is_none() {
            self.session.send(self.session.id.child(&task.id), InputBody::Cancel);
        }
        if run == task.latest_run {
            self.settle_task(&task.id, *outcome, text::first_sentence(text, ROW_MAX_CHARS));
        }
    }

    /// Starts saving the held results that would not fit one message. Returns whether there were any.
    pub(crate) fn shorten_reports(&mut self) -> bool {
        let results: Vec<_> = self.held().iter().filter_map(Held::task_result).collect();
        let shares = prompt::task_result_shares(&results, self.session.result_max_bytes());
        let oversized = results
            .into_iter()
            .zip(shares)
            .enumerate()
            .filter(|(_, (result, share))| result.text.len() > *share);
        let (places, oversized): (Vec<_>, Vec<_>) = oversized
            .map(|(place, (result, max_bytes))| {
                let key = digest(&[self.session.id.as_str(), result.task.as_str(), &result.text]);
                (place, Oversized { key, text: result.text.clone(), max_bytes, owner: result.owner.clone() })
            })
            .unzip();
        if places.is_empty() {
            return false;
        }
        self.session.keep_files();
        self.session.start_job(PendingJob::ShortenReports(places), Job::Shorten(oversized));
        true
    }

    pub(crate) fn reports_shortened(&mut self, places: &[usize], texts: Vec<String>) {
        let mut held = self.held().to_vec();
        let mut results: Vec<_> = held
            .iter_mut()
            .filter_map(|held| if let Held::TaskResult(result) = held { Some(result) } else { None })
            .collect();
        for (place, text) in places.iter().zip(texts) {
            results[*place].text = text;
        }
        self.session.replace_held(held);
        self.session.release_held();
    }

    fn take_work(&mut self, work: Work, given_links: Vec<String>, is_working: bool) {
        match work {
            Work::Brief(brief) => {
                let brief = prompt::brief(&brief, self.session.message_max_bytes());
                self.tell_model(UserEntry {
                    owner: self.personal_owner(),
                    given_links: Some(given_links),
                    ..brief
                });
                if is_working {
                    self.steer();
                }
            }
            Work::Relay(brief) => self.relay(json!({ "message": brief })),
            Work::Tool { name, input, approved_by, in_program } => {
                let call = self.open_task_call(name, input);
                (call.approved_by, call.for_parents_program) = (approved_by, in_program);
            }
        }
    }

    /// Begins the one call that is all of this turn's work.
    pub(crate) fn open_task_call(&mut self, name: String, input: Value) -> &mut Call {
        let call =
            ToolCall { id: CallId::new(format!("call_{}", self.turn.run)), name, input, malformed: false };
        self.session.change(Change::Push(Entry::User(UserEntry::text("Run this tool as a task."))));
        self.session.change(Change::Push(Entry::Assistant(vec![Part::Call(call)])));
        self.open_step(true);
        self.call(THE_CALL)
    }

    /// Ends a tool's task whose parent must have all of this output, of which the history has only the start.
    pub(crate) fn report_whole(&mut self, output: &str) {
        if output.len() <= REPORT_MAX_BYTES {
            self.report(TaskOutcome::Completed, output);
        } else {
            self.report(TaskOutcome::Failed, &prompt::too_long_for_program(output.len(), REPORT_MAX_BYTES));
        }
        self.end_turn(TurnOutcome::Silent);
    }

    /// Tells the parent, if there is one, how this turn is ending.
    pub(crate) fn report(&mut self, outcome: TaskOutcome, text: &str) {
        let Some((parent, task)) = self.session.id.parent() else { return };
        let text = prompt::result(text, REPORT_MAX_BYTES);
        let given_links = links::given_in_text(self.session.transcript.entries(), &text);
        let turn = &mut self.turn;
        let spend = turn.budget.own + turn.budget.delegated;
        let report = TaskReport {
            task,
            run: Some(turn.run),
            outcome,
            text,
            spend,
            personal: turn.personal,
            given_links,
        };
        self.session.send(parent, InputBody::Report(Box::new(report)));
    }
}
