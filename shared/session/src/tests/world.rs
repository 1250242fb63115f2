//! A driver with no I/O: a root session and its tasks, with journals, inboxes and timers.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use threadline_protocol::history::{self, Completion, Entry, Part, Stop, ToolCall, ToolResult, Usage};
use threadline_protocol::*;

use super::programs::Engines;
use crate::*;

pub(super) const ANA: &str = "ana";
pub(super) const BEN: &str = "ben";
pub(super) const GUEST: &str = "guest";
pub(super) const DAY: Duration = Duration::from_secs(86_400);

#[derive(Default)]
struct Host {
    session: Option<Session>,
    journal: Vec<String>,
    inbox: Vec<Input>,
    jobs: BTreeMap<JobId, Job>,
    engines: Engines,
}

pub(super) struct World {
    pub(super) rules: Rules,
    pub(super) agent: Agent,
    pub(super) now: Timestamp,
    /// The root's, each once.
    pub(super) records: Vec<Record>,
    /// Every start of a tool.
    pub(super) runs: Vec<CallJob>,
    pub(super) shortened: Vec<Oversized>,
    pub(super) other_effects: Vec<Effect>,
    hosts: BTreeMap<SessionId, Host>,
    ticks: BTreeSet<(Timestamp, SessionId)>,
    keys: BTreeSet<(SessionId, InputKey)>,
    count: u64,
}

pub(super) fn root() -> SessionId {
    SessionId::new("chat:1")
}

pub(super) fn task(number: u32) -> SessionId {
    root().child(&TaskId::new(format!("task_{number}")))
}

pub(super) fn message(id: &str, from: &str, text: &str) -> Message {
    let post =
        Post { id: MessageId::new(id), attributes: vec![("sender".into(), from.into())], text: text.into() };
    Message::new(post, Principal::new(from), Origin::Person)
}

pub(super) fn call(name: &str, input: Value) -> Part {
    // Always the same id, as small models give.
    Part::Call(ToolCall { id: CallId::new("call_0"), name: name.into(), input, malformed: false })
}

pub(super) fn returned(text: &str) -> Finished {
    Finished::Run(CallResult::Output(text.into()).into())
}

pub(super) fn failed(why: &str) -> Finished {
    Finished::Run(CallResult::Error(why.into()).into())
}

/// A result that used the caller's sign-in.
pub(super) fn returned_personal(text: &str) -> Finished {
    Finished::Run(Ran { personal: true, ..CallResult::Output(text.into()).into() })
}

pub(super) fn summary(text: &str) -> Finished {
    Finished::Summarise(Some(vec![text.into()]))
}

pub(super) fn thought(parts: Vec<Part>, stop: Stop) -> Finished {
    let completion = Completion { parts, stop, usage: Usage::default() };
    Finished::Think(Ok(Thought { completion, took: Duration::ZERO, draft: None, shared_spend: None }))
}

impl World {
    pub(super) fn new() -> Self {
        Self {
            rules: Rules {
                steer: true,
                budget: Spend { steps: 200, tokens: 1_000_000, tasks: 100 },
                max_bot_turns: 2,
                lifetime: 30 * DAY,
                question_route: RequestRoute::Thread,
                has_fallback: false,
                context_window_tokens: 200_000,
                preamble_bytes: 0,
                attachment_path: Some(|file| format!("/files/{}", file.name)),
            },
            now: Timestamp(1_800_000_000_000),
            records: Vec::new(),
            runs: Vec::new(),
            agent: Agent::default(),
            shortened: Vec::new(),
            other_effects: Vec::new(),
            hosts: BTreeMap::new(),
            ticks: BTreeSet::new(),
            keys: BTreeSet::new(),
            count: 0,
        }
    }

    /// A turn of Ana's, whose first step made these calls.
    pub(super) fn calling(calls: &[(&str, Value)]) -> Self {
        let mut world = Self::new();
        world.say(ANA, "go");
        world.model_calls(calls);
        world
    }

    pub(super) fn input(&mut self, body: InputBody) {
        self.count += 1;
        self.now = self.now + Duration::from_millis(1);
        self.deliver(root(), Input { key: InputKey::new(format!("in{}", self.count)), at: self.now, body });
    }

    pub(super) fn post(&mut self, message: Message) {
        self.input(InputBody::Message(Box::new(message)));
    }

    pub(super) fn say(&mut self, from: &str, text: &str) {
        self.post(message(text, from, text));
    }

    pub(super) fn click(&mut self, by: &str, request: &RequestId, choice: Choice) {
        self.input(InputBody::Answer(Answer {
            request: request.clone(),
            by: Principal::new(by),
            choice,
            reply_to: None,
        }));
    }

    pub(super) fn pass(&mut self, time: Duration) {
        self.now = self.now + time;
        while let Some((due, id)) = self.ticks.first().filter(|(due, _)| *due <= self.now).cloned() {
            self.ticks.pop_first();
            self.deliver(
                id,
                Input { key: InputKey::new(format!("tick{}", due.0)), at: due, body: InputBody::Tick },
            );
        }
    }

    fn deliver(&mut self, to: SessionId, input: Input) {
        if self.keys.insert((to.clone(), input.key.clone())) {
            self.hosts.entry(to.clone()).or_default().inbox.push(input);
            self.drive(&to);
        }
    }

    pub(super) fn crash(&mut self, id: &SessionId) {
        let host = self.hosts.entry(id.clone()).or_default();
        (host.session, host.jobs) = (None, BTreeMap::new());
        self.session(id).count_crash();
        self.drive(id);
    }

    pub(super) fn session(&mut self, id: &SessionId) -> &mut Session {
        let host = self.hosts.entry(id.clone()).or_default();
        host.session.get_or_insert_with(|| {
            let (mut state, mut transcript, mut outbox) =
                (State::default(), Transcript::default(), Outbox::default());
            for commit in &host.journal {
                let commit: Commit = wire::decode(commit).unwrap();
                commit.changes.into_iter().for_each(|change| transcript.apply(change));
                (state, outbox) = (commit.state, commit.outbox);
            }
            let mut session =
                Session::restore(id.clone(), self.rules.clone(), state, transcript, outbox, self.now);
            session.offer(host.inbox.clone());
            session
        })
    }

    fn drive(&mut self, id: &SessionId) {
        self.session(id);
        let host = self.hosts.get_mut(id).unwrap();
        let session = host.session.as_mut().unwrap();
        session.offer(host.inbox.clone());
        loop {
            let jobs = session.advance(self.now, &|_| true);
            if session.must_commit() {
                host.journal.push(wire::encode(&session.commit()));
            }
            let mut settled = true;
            for (job_id, job) in jobs {
                let finished = match &job {
                    Job::Prepare => Some(Finished::Prepare(
                        session
                            .current_turn()
                            .and_then(|(_, caller)| self.agent.notes.get(caller.principal.as_str()))
                            .cloned()
                            .unwrap_or_default(),
                    )),
                    Job::Plan(calls) => Some(Finished::Plan(
                        calls.iter().map(|job| self.agent.plan(&job.call, session.is_tool_task())).collect(),
                    )),
                    Job::Review { call, by, .. } => {
                        let (plan, by_member) = (self.agent.plan(&call.call, false), by.as_str() != GUEST);
                        Some(Finished::Review(Review { plan, by_member }))
                    }
                    Job::Shorten(results) => {
                        self.shortened.extend(results.iter().cloned());
                        Some(Finished::Shorten(
                            results
                                .iter()
                                .map(|result| prompt::cap(&result.text, result.max_bytes))
                                .collect(),
                        ))
                    }
                    Job::Think { history, .. } => {
                        assert_valid(history);
                        None
                    }
                    Job::Run { call, .. } => {
                        self.runs.push(call.clone());
                        None
                    }
                    Job::Program(job) => Some(host.engines.resume(job)),
                    Job::Summarise { .. } | Job::Pick(_) => None,
                };
                settled &= finished.is_none();
                match finished {
                    Some(finished) => session.finish(job_id, finished, self.now),
                    None => drop(host.jobs.insert(job_id, job)),
                }
            }
            if settled {
                break;
            }
        }
        host.jobs.retain(|job, _| session.wants(*job));
        let Outbox { records, effects, .. } = std::mem::take(session.outbox());
        if host.jobs.is_empty() {
            // At rest a runner exits, so whatever it had not committed is gone.
            host.inbox.retain(|input| !session.consumed().contains(&input.key));
            host.session = None;
        }
        let delivered = self.records.last().map(|record| record.seq);
        self.records
            .extend(records.into_iter().filter(|record| *id == root() && Some(record.seq) > delivered));
        for effect in effects {
            match effect {
                Effect::Send { to, input } => self.deliver(to, input),
                Effect::Tick(due) => drop(self.ticks.insert((due, id.clone()))),
                other => self.other_effects.push(other),
            }
        }
    }

    pub(super) fn jobs(&self) -> Vec<(SessionId, JobId, Job)> {
        let of = |(id, host): (&SessionId, &Host)| {
            host.jobs.iter().map(|(job_id, job)| (id.clone(), *job_id, job.clone())).collect::<Vec<_>>()
        };
        self.hosts.iter().flat_map(of).collect()
    }

    /// The session's oldest job.
    pub(super) fn job(&self, id: &SessionId) -> (JobId, Job) {
        let (_, job_id, job) =
            self.jobs().into_iter().find(|(owner, ..)| owner == id).expect("a job is in flight");
        (job_id, job)
    }

    pub(super) fn finish_job(&mut self, id: &SessionId, job: JobId, finished: Finished) {
        let now = self.now;
        self.session(id).finish(job, finished, now);
        self.drive(id);
    }

    pub(super) fn finish(&mut self, id: &SessionId, finished: Finished) {
        self.finish_job(id, self.job(id).0, finished);
    }

    pub(super) fn says(&mut self, id: &SessionId, text: &str) {
        self.finish(id, thought(vec![Part::Text(text.into())], Stop::Done));
    }

    pub(super) fn calls(&mut self, id: &SessionId, calls: &[(&str, Value)]) {
        self.finish(
            id,
            thought(calls.iter().map(|(name, input)| call(name, input.clone())).collect(), Stop::Done),
        );
    }

    pub(super) fn model_says(&mut self, text: &str) {
        self.says(&root(), text);
    }

    pub(super) fn model_calls(&mut self, calls: &[(&str, Value)]) {
        self.calls(&root(), calls);
    }

    pub(super) fn model_fails(&mut self, reaction: ModelReaction) {
        self.finish(&root(), Finished::Think(Err(ModelFailure { reaction, cause: "test".into() })));
    }

    pub(super) fn tool_returns(&mut self, text: &str) {
        self.finish(&root(), returned(text));
    }

    /// What the session's model call in flight was sent.
    pub(super) fn prompt(&self, id: &SessionId) -> Arc<Vec<Entry>> {
        match self.job(id).1 {
            Job::Think { history, .. } => history,
            other => panic!("expected a model call, found {other:?}"),
        }
    }

    pub(super) fn user_texts(&self, id: &SessionId) -> Vec<String> {
        let text =
            |entry: &Entry| if let Entry::User(entry) = entry { Some(entry.text.clone()) } else { None };
        self.prompt(id).iter().filter_map(text).collect()
    }

    /// The last results that the root's model is reading.
    pub(super) fn results(&self) -> Vec<String> {
        let results =
            |entry: &Entry| if let Entry::Results(results) = entry { Some(results.clone()) } else { None };
        let last = self.prompt(&root()).iter().rev().find_map(results).unwrap();
        last.into_iter().map(|ToolResult { text, .. }| text).collect()
    }

    /// All that the root's model is reading.
    pub(super) fn read(&self) -> String {
        format!("{:?}", self.prompt(&root()))
    }

    pub(super) fn status(&mut self) -> Status {
        self.session(&root()).status()
    }

    pub(super) fn commits(&self) -> usize {
        self.hosts[&root()].journal.len()
    }

    /// The size of each of the root's commits.
    pub(super) fn commit_bytes(&self) -> Vec<usize> {
        self.hosts[&root()].journal.iter().map(String::len).collect()
    }

    pub(super) fn is_quiet(&mut self) -> bool {
        let ids: Vec<_> = self.hosts.keys().cloned().collect();
        self.hosts.values().all(|host| host.inbox.is_empty())
            && ids.iter().all(|id| !self.session(id).state().has_turn())
    }

    pub(super) fn events<T>(&self, pick: impl Fn(&Event) -> Option<T>) -> Vec<T> {
        self.records.iter().filter_map(|record| pick(&record.event)).collect()
    }

    pub(super) fn replies(&self) -> Vec<(String, ReplyKind)> {
        self.events(|event| {
            if let Event::Reply(reply) = event { Some((reply.text.clone(), reply.kind)) } else { None }
        })
    }

    pub(super) fn endings(&self) -> Vec<TurnOutcome> {
        self.events(
            |event| if let Event::TurnEnded { outcome, .. } = event { Some(outcome.clone()) } else { None },
        )
    }

    pub(super) fn requests(&self) -> Vec<Request> {
        self.events(
            |event| if let Event::RequestOpened(request) = event { Some(request.clone()) } else { None },
        )
    }

    pub(super) fn request(&self, nth: usize) -> RequestId {
        self.requests()[nth].id.clone()
    }

    pub(super) fn closings(&self) -> Vec<(RequestId, RequestOutcome)> {
        self.events(|event| match event {
            Event::RequestClosed { request, outcome } => Some((request.clone(), outcome.clone())),
            _ => None,
        })
    }

    pub(super) fn notices(&self) -> Vec<(String, NoticeKind)> {
        self.events(|event| match event {
            Event::Notice(notice) => Some((notice.to.to_string(), notice.kind.clone())),
            _ => None,
        })
    }

    pub(super) fn settled(&self) -> Vec<TaskOutcome> {
        self.events(
            |event| if let Event::TaskSettled { outcome, .. } = event { Some(*outcome) } else { None },
        )
    }
}

/// What a deploy can change.
#[derive(Default)]
pub(super) struct Agent {
    /// Who approves `for_ben`. Ben, if nobody is set.
    pub(super) approver: Option<&'static str>,
    pub(super) target: &'static str,
    /// By caller.
    pub(super) notes: BTreeMap<&'static str, Vec<Note>>,
}

impl Agent {
    /// A tool's name says how it behaves.
    fn plan(&self, call: &ToolCall, is_the_task: bool) -> CallPlan {
        let name = call.name.as_str();
        let seconds = call.input["seconds"].as_u64().map(Duration::from_secs);
        let route = match name {
            "unknown" => return CallPlan::Refuse { why: "no such tool".into(), personal: false },
            "workflow" => Route::Program,
            "sleep" => Route::Sleep(seconds.unwrap_or_default()),
            "task_wait" => Route::AwaitTasks { timeout: seconds },
            "task_cancel" => Route::CancelTask,
            "agent" | "researcher" => Route::Agent { declared: name != "agent" },
            "background" if !is_the_task => Route::ToolTask,
            "ask" => {
                let options =
                    ["Red", "Blue"].map(|label| QuestionOption { label: label.into(), description: None });
                Route::Ask(Question { prompt: "Which?".into(), options: options.into(), free_text: true })
            }
            _ => Route::Tool {
                idempotent: name == "idempotent",
                ends_turn: name == "no_reply",
                keeps_files: name == "bash",
                outlives_run: name == "build",
                timeout: DAY,
            },
        };
        let gate = ["gated", "once", "for_ben", "four_eyes", "by_dm"].contains(&name).then(|| Gate {
            target: self.target.into(),
            covers: (name == "once").then(|| format!("once:{}", self.target)),
            approvers: (name == "for_ben").then(|| vec![Principal::new(self.approver.unwrap_or(BEN))]),
            groups: Vec::new(),
            excludes_requester: name == "four_eyes",
            route: if name == "by_dm" { RequestRoute::DirectMessage } else { RequestRoute::Thread },
        });
        let plan = Planned {
            title: text::name_in_words(name),
            nested_name: None,
            route,
            from_outside: name != "bash",
        };
        CallPlan::Go { plan, gate, nested_input: None }
    }
}

pub(super) fn no_input() -> Value {
    json!({})
}

/// What every provider demands.
pub(super) fn assert_valid(entries: &[Entry]) {
    assert!(matches!(entries.first(), Some(Entry::User(_))), "must begin with a user entry: {entries:?}");
    let (mut ids, mut unanswered) = (HashSet::new(), Vec::new());
    for entry in entries {
        let mut answered = Vec::new();
        let mut texts: Vec<&str> = Vec::new();
        let mut calls = Vec::new();
        match entry {
            Entry::User(entry) => texts.push(&entry.text),
            Entry::Results(results) => {
                assert!(!results.is_empty());
                answered.extend(results.iter().map(|result| &result.call));
                texts.extend(results.iter().map(|result| result.text.as_str()));
            }
            Entry::Assistant(parts) => {
                assert!(!parts.is_empty());
                calls.extend(history::calls(parts).map(|call| &call.id));
                texts.extend(
                    parts.iter().filter_map(|part| {
                        if let Part::Text(text) = part { Some(text.as_str()) } else { None }
                    }),
                );
            }
        }
        assert_eq!(answered, unanswered, "each call is answered at once, in order");
        assert!(texts.iter().all(|text| !text.trim().is_empty()), "a blank block in {entry:?}");
        assert!(calls.iter().all(|id| ids.insert(*id)), "a call id is used twice");
        unanswered = calls;
    }
    assert!(unanswered.is_empty(), "the last calls have no results");
}

pub(super) fn stop_by(person: &str) -> threadline_protocol::Stop {
    threadline_protocol::Stop { by: Principal::new(person), is_outsider: false, turn: None, reply_to: None }
}
