//! Background work, from both ends: the parent that starts a task, and the session that is one.

use serde_json::json;
use threadline_protocol::history::{Entry, Part, ToolCall, UserEntry};
use threadline_protocol::{
    ActionStatus, Assignment, CallId, Event, InputBody, InputKey, Lineage, MessageId, Seq, TaskId, TaskInfo,
    TaskOutcome, TaskReport, Timestamp, Work, digest, text,
};

use crate::state::{self, Task};
use crate::transcript::{Held, TaskResult};
use crate::{Caller, Change, Session, prompt};

const MAX_WORKING_TASKS: usize = 32;
const CONTINUABLE_TASKS_REMEMBERED: usize = 200;
const ROW_MAX_CHARS: usize = 100;

impl Session {
    pub(crate) fn start_tool_task(&mut self, index: usize, title: String) {
        let ToolCall { name, input, .. } = self.tool_call(index).clone();
        self.start_task(index, None, title, None, Work::Tool { name, input });
    }

    pub(crate) fn start_agent_task(&mut self, index: usize, declared: bool) {
        let ToolCall { name, input, .. } = self.tool_call(index).clone();
        let brief = input["message"].as_str().unwrap_or_default();
        let earlier = input["task_id"].as_str().filter(|id| !id.is_empty()).map(TaskId::new);
        if let Some(id) = &earlier
            && !self.state.generation.continuable.iter().any(|(known, tool)| known == id && *tool == name)
        {
            return self.refuse_unknown_task(index);
        }
        let opening = text::first_sentence(brief, ROW_MAX_CHARS);
        let title = match (declared, opening.is_empty()) {
            (_, true) => text::name_in_words(&name),
            (true, false) => format!("{}: {opening}", text::name_in_words(&name)),
            (false, false) => opening,
        };
        self.start_task(index, earlier, title, declared.then_some(name), Work::Brief(brief.to_owned()));
    }

    fn start_task(
        &mut self,
        index: usize,
        earlier: Option<TaskId>,
        title: String,
        agent: Option<String>,
        work: Work,
    ) {
        let run = self.next_seq();
        let tool = self.tool_call(index).name.clone();
        let working = self.turn().tasks.iter_mut().find(|task| Some(&task.id) == earlier.as_ref());
        let id = if let Some(task) = working {
            task.latest_run = run;
            task.id.clone()
        } else {
            if let Err(refusal) = self.make_room_for_task() {
                return self.settle(index, ActionStatus::Failed, &refusal);
            }
            let id = earlier.unwrap_or_else(|| {
                self.state.tasks_started += 1;
                state::task_id(self.state.tasks_started)
            });
            if matches!(work, Work::Brief(_)) {
                let continuable = &mut self.state.generation.continuable;
                continuable.retain(|(known, _)| *known != id);
                continuable.push_front((id.clone(), tool.clone()));
                continuable.truncate(CONTINUABLE_TASKS_REMEMBERED);
            }
            self.turn().tasks.push(Task { id: id.clone(), tool, first_run: run, latest_run: run });
            self.emit(Event::TaskStarted(TaskInfo { id: id.clone(), title, agent: agent.clone() }));
            id
        };
        let lineage = self.lineage_for(&id, run, agent);
        let Caller { principal, origin, .. } = self.turn().caller.clone();
        let assignment =
            Assignment { run, work, caller: principal, origin, audience: self.audience(), lineage };
        self.send(self.id.child(&id), InputBody::Assign(Box::new(assignment)));
        let receipt = json!({ "task_id": id, "status": "working", "note": prompt::RECEIPT_NOTE });
        self.settle(index, ActionStatus::Completed, &receipt.to_string());
    }

    fn make_room_for_task(&mut self) -> Result<(), String> {
        let limit = self.rules.budget.tasks;
        let turn = self.turn();
        if turn.tasks.len() >= MAX_WORKING_TASKS {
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

    fn lineage_for(&mut self, task: &TaskId, run: Seq, subagent: Option<String>) -> Lineage {
        let own = self.id.clone();
        let turn = self.turn();
        let mut lineage = turn.caller.lineage.clone().unwrap_or_else(|| Lineage {
            agent_path: Vec::new(),
            workspace: own.clone(),
            root_run: run,
            purse: digest(&[own.as_str(), &turn.budget.round.to_string()]),
            root_spend: turn.budget.own,
        });
        if let Some(name) = subagent {
            lineage.agent_path.push(name);
            lineage.workspace = own.child(task);
        }
        lineage
    }

    pub(crate) fn cancel_task(&mut self, index: usize) {
        let id = TaskId::new(self.tool_call(index).input["task_id"].as_str().unwrap_or_default());
        let working = self.turn().tasks.iter().any(|task| task.id == id);
        if working {
            self.stop_task(&id, TaskOutcome::NoLongerNeeded);
        } else if !self.state.tasks_started().any(|known| known == id) {
            return self.refuse_unknown_task(index);
        }
        let status = if working { "cancelled" } else { "already_finished" };
        self.settle(index, ActionStatus::Completed, &json!({ "task_id": id, "status": status }).to_string());
    }

    fn refuse_unknown_task(&mut self, index: usize) {
        self.settle(index, ActionStatus::Failed, "UNKNOWN_TASK: this tool knows no task with that id.");
    }

    pub(crate) fn end_task_wait_if_due(&mut self, index: usize, until: Option<Timestamp>) {
        let status = if self.transcript.has_unread_results() {
            "results_follow"
        } else if self.turn().steered {
            return self.settle(index, ActionStatus::Stopped, prompt::INTERRUPTED);
        } else if self.turn().tasks.is_empty() {
            "nothing_to_wait_for"
        } else if until.is_some_and(|until| until <= self.state.now) {
            "timed_out"
        } else {
            return;
        };
        let working: Vec<_> = self.turn().tasks.iter().map(|task| task.id.clone()).collect();
        let result = json!({ "status": status, "still_working": working });
        self.settle(index, ActionStatus::Completed, &result.to_string());
    }

    pub(crate) fn stop_all_tasks(&mut self, outcome: TaskOutcome) {
        for Task { id, .. } in self.turn().tasks.clone() {
            self.stop_task(&id, outcome);
        }
    }

    /// The task stops its own tasks in turn, so even one that is just starting is reached.
    fn stop_task(&mut self, id: &TaskId, outcome: TaskOutcome) {
        self.send(self.id.child(id), InputBody::Cancel);
        self.settle_task(id, outcome, String::new());
    }

    fn settle_task(&mut self, id: &TaskId, outcome: TaskOutcome, summary: String) {
        self.close_requests_of(id);
        self.turn().tasks.retain(|task| task.id != *id);
        self.emit(Event::TaskSettled { task: id.clone(), outcome, summary });
    }

    pub(crate) fn take_report(&mut self, report: &TaskReport) {
        let Some(turn) = &mut self.state.turn else { return };
        let Some(task) = turn.tasks.iter().find(|task| task.id == report.task).cloned() else { return };
        let run = report.run.unwrap_or(task.latest_run);
        if run < task.first_run {
            return;
        }
        turn.budget.delegated += report.spend;
        let TaskReport { outcome, text, .. } = report;
        let result =
            TaskResult { task: task.id.clone(), tool: task.tool, outcome: *outcome, text: text.clone() };
        self.change(Change::Hold(Held::TaskResult(result)));
        if run == task.latest_run {
            self.settle_task(&task.id, *outcome, text::first_sentence(text, ROW_MAX_CHARS));
        }
    }

    pub(crate) fn take_assignment(&mut self, key: &InputKey, assignment: &Assignment) {
        let Assignment { run, work, caller, origin, audience, lineage } = assignment.clone();
        let is_working = self.state.turn.is_some();
        if is_working {
            self.turn().run = run;
        } else {
            self.state.generation.audience = audience;
            let caller = Caller { principal: caller, origin, lineage: Some(lineage) };
            self.start_turn(key, MessageId::new(key.as_str()), caller, run);
        }
        match work {
            Work::Brief(brief) => {
                self.tell_model(prompt::brief(&brief, self.message_max_bytes()));
                if is_working {
                    self.steer();
                }
            }
            Work::Tool { name, input } => {
                let call = ToolCall { id: CallId::new(format!("call_{run}")), name, input, malformed: false };
                self.change(Change::Push(Entry::User(UserEntry::text("Run this tool as a task."))));
                self.change(Change::Push(Entry::Assistant(vec![Part::Call(call)])));
                self.open_step(true);
            }
        }
    }

    /// Whether this session is a tool's task, whose call was approved by the parent.
    pub fn is_tool_task(&self) -> bool {
        self.step().is_some_and(|step| step.is_the_task)
    }

    /// Tells the parent, if there is one, how this turn is ending.
    pub(crate) fn report(&mut self, outcome: TaskOutcome, text: &str) {
        let Some((parent, task)) = self.id.parent() else { return };
        let text = prompt::result(text, prompt::RESULT_MAX_BYTES);
        let turn = self.turn();
        let spend = turn.budget.own + turn.budget.delegated;
        let report = TaskReport { task, run: Some(turn.run), outcome, text, spend };
        self.send(parent, InputBody::Report(Box::new(report)));
    }
}
