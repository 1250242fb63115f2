//! What a session remembers besides its transcript. Every commit stores all of it, so it stays small.

use std::collections::{BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};
use threadline_protocol::history::ToolCall;
use threadline_protocol::{
    Attachment, Audience, CallId, Grant, InputKey, Lineage, MessageId, Origin, Principal, Request, RequestId,
    Response, Seq, SessionId, Spend, TaskId, Timestamp, TurnId,
};

use crate::Planned;
use crate::failures::{Attempts, Refusals};
use crate::programs::Program;
use crate::transcript::Held;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    pub(crate) seq: Seq,
    /// Never goes back, whatever the functions' clocks say.
    pub(crate) now: Timestamp,
    pub(crate) last_active: Timestamp,
    /// Inputs that were taken and may still lie in the inbox.
    pub(crate) consumed: Vec<InputKey>,
    /// The earliest tick that is on its way.
    #[serde(alias = "armed")]
    pub(crate) next_tick: Option<Timestamp>,
    /// Set while the session has files, which a tick must remove when it expires.
    pub(crate) files: Option<Files>,
    pub(crate) tasks_started: u64,
    /// Runs in a row that died without finishing a step.
    pub(crate) crashes: u32,
    /// The turn whose steps the history is taking.
    pub(crate) turn: Option<Turn>,
    /// Turns that were waiting when another needed the thread, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) parked: Vec<Turn>,
    /// When a turn last ended or was parked. A Stop from before then cannot mean the turn that came next.
    pub(crate) free_since: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) last_stop: Option<Timestamp>,
    #[serde(alias = "generation")]
    pub(crate) conversation: Conversation,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Files {
    /// The tick that is on its way to delete them.
    #[serde(alias = "armed")]
    pub(crate) next_tick: Option<Timestamp>,
}

/// What a session has learned from its conversation, all of which a reset forgets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Conversation {
    pub(crate) title: Option<String>,
    pub(crate) audience: Audience,
    /// The latest agent tasks, which can be continued, each with the tool that started it.
    pub(crate) continuable: VecDeque<(TaskId, String)>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) grants: BTreeSet<HeldGrant>,
    /// The latest denied calls, which no grant covers.
    #[serde(skip_serializing_if = "VecDeque::is_empty")]
    pub(crate) denied: VecDeque<Grant>,
    /// The latest sign-in requests that were settled through another request's link. An answer that still
    /// comes for one of them is ignored without a notice.
    #[serde(skip_serializing_if = "VecDeque::is_empty")]
    pub(crate) signed_in: VecDeque<RequestId>,
    /// The latest deleted messages, since a deletion can overtake its message.
    #[serde(skip_serializing_if = "VecDeque::is_empty")]
    pub(crate) deleted: VecDeque<MessageId>,
    /// The latest edits that were taken, by their version.
    #[serde(skip_serializing_if = "VecDeque::is_empty")]
    pub(crate) edits: VecDeque<(MessageId, u64)>,
    /// The latest messages that answered a question, each with the call whose result holds its words.
    #[serde(skip_serializing_if = "VecDeque::is_empty")]
    pub(crate) typed_answers: VecDeque<(MessageId, CallId)>,
    /// The latest attachments by their message, so that a deletion finds them after a summary.
    #[serde(skip_serializing_if = "VecDeque::is_empty")]
    pub(crate) attachments: VecDeque<(MessageId, Attachment)>,
    /// The user ids of the people whose messages a summary stands for, since it need not name them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) summarised_senders: BTreeSet<String>,
    /// For whom the model last worked.
    pub(crate) last_caller: Option<Principal>,
    /// The latest answered requests, to explain a late click.
    pub(crate) answered: VecDeque<(RequestId, Principal)>,
    pub(crate) bot_turns: u32,
    pub(crate) compaction_wanted: bool,
    /// The provider's count of the prompt, beside our estimate of the transcript at that moment.
    pub(crate) measured_tokens: Option<(u64, u64)>,
    #[serde(flatten)]
    pub(crate) refusals: Refusals,
}

/// An approval that was given once, and covers a person's later calls.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct HeldGrant {
    pub(crate) holder: Principal,
    /// See [`Grant::calls`].
    pub(crate) calls: String,
    #[serde(default)]
    pub(crate) given_by: Option<Principal>,
}

/// A turn that is running or waiting, as a driver may see it.
pub struct OpenTurn<'a> {
    pub id: &'a TurnId,
    pub caller: &'a Caller,
    pub asked_at: Timestamp,
    pub is_tool_task: bool,
}

impl State {
    /// The session's title, where its audience lets one be shown.
    pub fn title(&self) -> &str {
        match (self.conversation.audience, &self.conversation.title) {
            (Audience::Public, Some(title)) => title,
            _ => "Private message",
        }
    }

    /// The title whatever the audience, to be shown only inside the session's own conversation.
    pub fn topic(&self) -> Option<&str> {
        self.conversation.title.as_deref()
    }

    pub fn last_active(&self) -> Timestamp {
        self.last_active
    }

    /// For whom the model last worked.
    pub fn last_caller(&self) -> Option<&Principal> {
        self.conversation.last_caller.as_ref()
    }

    /// The latest messages that people have deleted.
    pub fn deleted_messages(&self) -> impl Iterator<Item = &MessageId> {
        self.conversation.deleted.iter()
    }

    /// No event of this state or an earlier one comes after it.
    pub fn seq(&self) -> Seq {
        self.seq
    }

    pub fn tasks_started(&self) -> impl Iterator<Item = TaskId> + use<> {
        (1..=self.tasks_started).map(task_id)
    }

    pub fn has_turn(&self) -> bool {
        self.turns().next().is_some()
    }

    pub fn open_turns(&self) -> impl Iterator<Item = OpenTurn<'_>> {
        self.turns().map(|turn| OpenTurn {
            id: &turn.id,
            caller: &turn.caller,
            asked_at: turn.asked_at,
            is_tool_task: turn.is_tool_task(),
        })
    }

    /// Every open turn, the current one last.
    pub(crate) fn turns(&self) -> impl DoubleEndedIterator<Item = &Turn> {
        self.parked.iter().chain(&self.turn)
    }

    pub(crate) fn turns_mut(&mut self) -> impl Iterator<Item = &mut Turn> {
        self.parked.iter_mut().chain(&mut self.turn)
    }

    /// The current turn's step, while its calls are being made.
    pub(crate) fn open_step(&self) -> Option<&Step> {
        self.turn.as_ref()?.step()
    }

    /// Every open request, with its turn.
    pub(crate) fn requests(&self) -> impl Iterator<Item = (&Turn, &OpenRequest)> {
        self.turns().flat_map(|turn| turn.requests.iter().map(move |request| (turn, request)))
    }
}

/// Adds to a list of the latest `max` things.
pub(crate) fn remember<T>(latest: &mut VecDeque<T>, item: T, max: usize) {
    latest.push_front(item);
    latest.truncate(max);
}

pub(crate) fn task_id(number: u64) -> TaskId {
    TaskId::new(format!("task_{number}"))
}

/// On whose behalf a turn runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Caller {
    pub principal: Principal,
    pub origin: Origin,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_outsider: bool,
    /// Their message said that another organisation reads the conversation.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_shared: bool,
    /// The action token of their latest message in this turn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub action_token: Option<String>,
    /// Set in a task's session.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lineage: Option<Lineage>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Turn {
    pub(crate) id: TurnId,
    pub(crate) caller: Caller,
    /// In a task's session, the run that its report will name.
    pub(crate) run: Seq,
    pub(crate) phase: Phase,
    /// The status while it works.
    #[serde(alias = "doing")]
    pub(crate) status_text: String,
    /// A message from the caller is held for the next step.
    pub(crate) steered: bool,
    pub(crate) tasks: Vec<Task>,
    pub(crate) requests: Vec<OpenRequest>,
    pub(crate) budget: Budget,
    /// The caller's messages that it is answering.
    #[serde(default)]
    pub(crate) messages: Vec<MessageId>,
    #[serde(default)]
    pub(crate) asked_at: Timestamp,
    /// From when people could see it, and so mean it by a Stop.
    #[serde(default)]
    pub(crate) shown_from: Timestamp,
    /// The model has read things that are the caller's own, so what it does from here on is theirs alone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) personal: bool,
    /// Another person's turn has run since the notes were gathered.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) stale_notes: bool,
    #[serde(default)]
    pub(crate) said: WordsBesideCalls,
    /// Set while it is parked: what its next step is to read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) parked_with: Option<Vec<Held>>,
}

impl Turn {
    pub(crate) fn is_parked(&self) -> bool {
        self.parked_with.is_some()
    }

    pub(crate) fn is_tool_task(&self) -> bool {
        self.step().is_some_and(|step| step.is_the_task)
    }

    pub(crate) fn step(&self) -> Option<&Step> {
        if let Phase::Calling(step) = &self.phase { Some(step) } else { None }
    }

    /// The calls of the open step. There are none in any other phase.
    pub(crate) fn calls(&self) -> &[Call] {
        self.step().map_or(&[], |step| &step.calls)
    }

    /// The step's own calls, each followed by the open calls of its program if it runs one.
    pub(crate) fn all_calls(&self) -> impl Iterator<Item = (CallIndex, &Call)> {
        self.calls().iter().enumerate().flat_map(|(place, call)| {
            let nested = call.state.program().into_iter().flat_map(|program| &program.open);
            let nested = nested.map(move |open| (CallIndex::InProgram(place, open.number), &open.call));
            std::iter::once((CallIndex::Direct(place), call)).chain(nested)
        })
    }

    pub(crate) fn calls_where(&self, is: impl Fn(&CallState) -> bool) -> Vec<CallIndex> {
        self.all_calls().filter(|(_, call)| is(&call.state)).map(|(index, _)| index).collect()
    }

    pub(crate) fn calls_mut(&mut self) -> &mut [Call] {
        if let Phase::Calling(step) = &mut self.phase { &mut step.calls } else { &mut [] }
    }
}

/// What the model has written beside its calls since the caller last spoke.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum WordsBesideCalls {
    #[default]
    Nothing,
    /// Shown only as a status, unless the model ends without another word.
    Narration(String),
    /// An answer, which the thread has.
    Posted,
    /// An answer in a task, which its report will hold.
    Kept(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Budget {
    /// Changes when a person lets the turn go on, which starts the count again.
    pub(crate) round: Seq,
    pub(crate) own: Spend,
    /// What its settled tasks reported.
    pub(crate) delegated: Spend,
    /// In a task's session, the last known total of what all the root turn's tasks have spent.
    pub(crate) shared: Spend,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    /// Gathering notes for the model, once a turn.
    Preparing,
    Thinking(Attempts),
    Calling(Step),
    /// The model has said what it can until a task reports.
    AwaitingTasks,
    OverBudget,
}

/// The calls of one response, in its order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Step {
    pub(crate) seq: Seq,
    pub(crate) calls: Vec<Call>,
    /// This session is a tool's task: the one call is the work, and no model reads its result.
    pub(crate) is_the_task: bool,
    /// The calls themselves, once the turn has been parked and the history has moved on from them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) detached: Vec<ToolCall>,
}

/// Names one call of the open step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum CallIndex {
    /// The call at this place in the model's response.
    Direct(usize),
    /// The call with this number, of the program at that place.
    InProgram(usize, u32),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Call {
    #[serde(alias = "stage")]
    pub(crate) state: CallState,
    pub(crate) plan: Option<Planned>,
    /// The id that its `ActionStarted` used.
    pub(crate) action: Option<CallId>,
    pub(crate) responses: Vec<Response>,
    /// Where the call was to go when its approval was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) target: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) approved: bool,
    /// Who approved it. Format 1 did not record that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) approved_by: Option<Principal>,
    /// It is the work of a tool's task, which a program has started.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) for_parents_program: bool,
    /// It is the work of a remote agent's task.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_relay: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CallState {
    #[default]
    Unplanned,
    /// One of the turn's requests names it.
    Asking,
    Ready,
    /// Committed before the tool starts, so that a crash cannot lead to a second run.
    Running,
    Sleeping {
        until: Timestamp,
    },
    AwaitingTasks {
        until: Option<Timestamp>,
    },
    AwaitingCallback {
        until: Timestamp,
    },
    /// Its work goes on elsewhere. It is planned and run again at this time.
    Paused {
        until: Timestamp,
    },
    /// A program's call that started this task. Its result is the task's, where the model would get a receipt.
    AwaitingReport(TaskId),
    Program(Box<Program>),
    Done {
        succeeded: bool,
    },
}

impl Call {
    /// Whether it is a task's work, whose parent gets more of the result than fits the history.
    pub(crate) fn is_reported_whole(&self) -> bool {
        self.for_parents_program || self.is_relay
    }
}

impl CallState {
    pub(crate) fn program(&self) -> Option<&Program> {
        if let Self::Program(program) = self { Some(program) } else { None }
    }

    /// Whether the call has something to do now, and so keeps its turn from waiting.
    pub(crate) fn is_active(&self) -> bool {
        matches!(self, Self::Unplanned | Self::Ready | Self::Running)
            || self.program().is_some_and(Program::is_active)
    }

    pub(crate) fn is_done(&self) -> bool {
        matches!(self, Self::Done { .. })
    }
}

/// A task that is working.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Task {
    pub(crate) id: TaskId,
    pub(crate) tool: String,
    /// Each message to a working task is a new run. These are the first since it was last idle and the
    /// latest, and only a report of the latest settles it.
    pub(crate) first_run: Seq,
    pub(crate) latest_run: Seq,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct OpenRequest {
    pub(crate) id: RequestId,
    #[serde(alias = "shape")]
    pub(crate) expects: ExpectedAnswer,
    pub(crate) responders: Vec<Principal>,
    pub(crate) asker: Asker,
    /// When it is given up. A request of format 1 lasts as long as its session.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) lapses_at: Option<Timestamp>,
    /// What approving it would allow besides its call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) grant: Option<Grant>,
    /// Holds `grant` once another card's denial has overruled it. An approval then gives nothing, and a denial
    /// still ends a grant that was given since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) overruled: Option<Grant>,
    /// The thread sees only that somebody was asked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_private: bool,
    /// Set for a sign-in that waits behind the same person's link for the same service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) unshown: Option<Box<Request>>,
}

impl OpenRequest {
    pub(crate) fn is_approval(&self) -> bool {
        self.expects == ExpectedAnswer::YesOrNo && self.asker != Asker::Budget
    }

    /// Whether this task of the root's asked, or any session under it.
    pub(crate) fn is_of_task(&self, task: &TaskId) -> bool {
        matches!(&self.asker, Asker::Task(owner) if owner.root_task().as_ref() == Some(task))
    }
}

/// As much of a request's kind as judging an answer needs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ExpectedAnswer {
    YesOrNo,
    Question {
        labels: Vec<String>,
    },
    SignIn {
        expires_at: Timestamp,
        #[serde(default)]
        service: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Asker {
    Call(CallIndex),
    Budget,
    /// A session under one of the root's tasks.
    Task(SessionId),
}
