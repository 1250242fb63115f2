use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use threadline_protocol::{
    Attachment, Audience, ErrorId, Event, Input, InputBody, InputKey, MessageId, Record, RequestRoute, Seq,
    SessionId, Spend, TaskOutcome, Timestamp, TurnId,
};

use crate::approvals::Reviewing;
use crate::job::PendingJob;
use crate::programs::is_for_the_journal_only;
use crate::state::Files;
use crate::{Caller, Change, Effect, Finished, Job, JobId, Mark, Outbox, ProgramId, Sent, State, Transcript};

/// Runs in a row that may die without finishing a step before the turn is given up.
const MAX_CRASHES: u32 = 10;

/// The agent's settings, as far as the session decides by them.
#[derive(Clone, Debug)]
pub struct Rules {
    /// Whether the caller's new message steers a running turn, or waits for its end.
    pub steer: bool,
    pub budget: Spend,
    pub max_bot_turns: u32,
    pub lifetime: Duration,
    pub question_route: RequestRoute,
    pub has_fallback: bool,
    pub context_window_tokens: u64,
    /// The instructions and tool schemas, which go with every model call.
    pub preamble_bytes: u64,
    /// Where an attachment lies in the workspace, for an agent that has a tool to read it there.
    pub attachment_path: Option<fn(&Attachment) -> String>,
}

/// One entry of a session's journal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Commit {
    pub state: State,
    /// What has changed in the transcript since the commit before.
    pub changes: Vec<Change>,
    /// Everything not known to be sent, so a restart needs only the last commit's.
    pub outbox: Outbox,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub marks: Vec<Mark>,
}

/// One durable conversation.
///
/// A driver calls [`restore`](Self::restore), and then in a loop:
///
/// 1. [`offer`](Self::offer) with what lies in the inbox, and [`finish`](Self::finish) for each job that ended;
/// 2. [`advance`](Self::advance), which gives new jobs; it drops those that are no longer [`wanted`](Self::wants);
/// 3. if the session [`must_commit`](Self::must_commit), it stores [`commit`](Self::commit), conditional on the
///    version that it read, and only then sends the [`outbox`](Self::outbox) and starts any [`Job::Run`].
///
/// The loop ends when no job is in flight. Until a commit, a crash loses nothing: the inputs are
/// still in the inbox, and no job but `Run` changes the world. So a plain turn commits once.
pub struct Session {
    pub(crate) id: SessionId,
    pub(crate) rules: Rules,
    pub(crate) state: State,
    pub(crate) transcript: Transcript,
    pub(crate) uncommitted: Outbox,
    committed: Outbox,
    /// Inputs that were offered and not yet consumed. They stay in the inbox, so they need not be stored here.
    pub(crate) waiting: Vec<Input>,
    /// The edits among them whose message was still waiting, and now has the new text.
    pub(crate) applied_edits: BTreeSet<InputKey>,
    /// The jobs in flight for the current turn, or for a compaction between turns.
    pub(crate) pending_jobs: BTreeMap<JobId, PendingJob>,
    pub(crate) reviewing: Option<Reviewing>,
    pub(crate) started_jobs: Vec<(JobId, Job)>,
    pub(crate) causes: Vec<(ErrorId, String)>,
    changes: Vec<Change>,
    pub(crate) marks: Vec<Mark>,
    /// What each model call in flight was sent.
    pub(crate) sending: BTreeMap<JobId, Sent>,
    jobs_so_far: u64,
    /// The state as the journal has it. The session has something to commit when its own differs.
    stored: State,
    /// Set by a change that a crash must not undo, even though it has no effect or urgent event to send.
    commit_by: Option<Timestamp>,
    /// For each program that the driver has an idle engine for, how many results that engine has had.
    pub(crate) engines: BTreeMap<ProgramId, usize>,
    /// A job was held back for want of time.
    pub(crate) out_of_time: bool,
}

impl Session {
    /// `outbox` is the last commit's, unless that is known to have been sent.
    pub fn restore(
        id: SessionId,
        rules: Rules,
        mut state: State,
        transcript: Transcript,
        mut outbox: Outbox,
        now: Timestamp,
    ) -> Self {
        if state.seq == Seq::default() {
            // A new session starts above the numbers of an expired one with the same id, and below any that
            // another runner may have just committed.
            state.seq = Seq((now - rules.lifetime).0.saturating_mul(1000));
        }
        outbox.records.retain(|record| !is_for_the_journal_only(&record.event));
        let mut session = Self {
            id,
            rules,
            stored: state.clone(),
            state,
            transcript,
            uncommitted: Outbox::default(),
            committed: outbox,
            waiting: Vec::new(),
            applied_edits: BTreeSet::new(),
            pending_jobs: BTreeMap::new(),
            reviewing: None,
            started_jobs: Vec::new(),
            causes: Vec::new(),
            changes: Vec::new(),
            marks: Vec::new(),
            sending: BTreeMap::new(),
            jobs_so_far: 0,
            commit_by: None,
            engines: BTreeMap::new(),
            out_of_time: false,
        };
        session.set_time(now);
        session.in_each_turn(|scope| scope.recover_calls());
        session
    }

    /// Takes note of the whole inbox. Inputs that it knows already are passed over.
    pub fn offer(&mut self, inbox: impl IntoIterator<Item = Input>) {
        for input in inbox {
            if !self.state.consumed.contains(&input.key)
                && self.waiting.iter().all(|known| known.key != input.key)
            {
                self.waiting.push(input);
            }
        }
        self.waiting.sort_by(|a, b| (a.at, &a.key).cmp(&(b.at, &b.key)));
    }

    /// The inputs that may be deleted from the inbox once this state is committed.
    pub fn consumed(&self) -> &[InputKey] {
        &self.state.consumed
    }

    /// Forgets the consumed inputs that have left the inbox.
    pub fn retain_consumed(&mut self, in_inbox: impl Fn(&InputKey) -> bool) {
        self.change_lazily(|state| state.consumed.retain(&in_inbox));
    }

    /// The last run died. Counted, so that a turn which kills its runner every time comes to an end.
    pub fn count_crash(&mut self) {
        if self.state.has_turn() || !self.waiting.is_empty() {
            self.state.crashes += 1;
            self.require_commit();
        }
    }

    /// The model has begun its answer, so a new message no longer interrupts it.
    pub fn answer_began(&mut self, job: JobId) {
        if let Some(PendingJob::Think { answer_began }) = self.pending_jobs.get_mut(&job) {
            *answer_began = true;
        }
    }

    /// A job that is no longer wanted is ignored.
    pub fn finish(&mut self, job: JobId, finished: Finished, now: Timestamp) {
        if let Finished::Review(review) = finished {
            return self.reviewed(job, review);
        }
        let Some(pending) = self.pending_jobs.remove(&job) else { return };
        self.set_time(now);
        self.state.last_active = self.state.now;
        match (pending, finished) {
            (PendingJob::Summarise { cut }, Finished::Summarise(summaries)) => {
                self.summarised(cut, summaries)
            }
            (PendingJob::Shorten { calls, summary_wanted }, Finished::Shorten(texts)) => {
                self.shortened(&calls, texts, summary_wanted);
            }
            (pending, finished) => {
                self.in_current_turn(|scope| scope.finish_job(pending, finished));
            }
        }
    }

    /// Does all that can be done now, and gives the jobs to start.
    ///
    /// `can_start` says whether the invocation has time for a tool with this timeout, or with
    /// `None` for a model call. If not, the session [`is_out_of_time`](Self::is_out_of_time).
    pub fn advance(
        &mut self,
        now: Timestamp,
        can_start: &dyn Fn(Option<Duration>) -> bool,
    ) -> Vec<(JobId, Job)> {
        self.set_time(now);
        self.out_of_time = false;
        self.expire_if_idle();
        loop {
            self.take_inputs();
            self.end_due_waits();
            self.start_review(can_start);
            self.show_sign_ins();
            if self.state.crashes > MAX_CRASHES && self.state.turn.is_some() {
                let cause = format!("{MAX_CRASHES} runs in a row died");
                self.in_current_turn(|scope| scope.fail_turn("I kept being interrupted.", cause));
            } else if !self.advance_turn(can_start) && !self.resume_parked_turn() {
                break;
            }
        }
        self.schedule_ticks();
        let mut jobs = std::mem::take(&mut self.started_jobs);
        jobs.retain(|(job, _)| self.wants(*job));
        jobs
    }

    pub fn wants(&self, job: JobId) -> bool {
        self.pending_jobs.contains_key(&job) || self.review_in_flight() == Some(job)
    }

    /// When to [`advance`](Self::advance) again at the latest, while jobs are in flight.
    pub fn advance_by(&self) -> Option<Timestamp> {
        self.commit_by.into_iter().chain(self.program_progress_due()).min()
    }

    /// Whether the driver is to keep its engine for this program.
    pub fn wants_engine(&self, program: &ProgramId) -> bool {
        let is_resuming = |pending: &PendingJob| match (pending, &self.state.turn) {
            (PendingJob::Program { place, .. }, Some(turn)) => {
                turn.program(*place).is_some_and(|it| it.id == *program)
            }
            _ => false,
        };
        self.engines.contains_key(program) || self.pending_jobs.values().any(is_resuming)
    }

    pub fn is_out_of_time(&self) -> bool {
        self.out_of_time
    }

    pub fn must_commit(&self) -> bool {
        let is_idle = self.pending_jobs.is_empty() && self.review_in_flight().is_none();
        self.commit_by.is_some_and(|due| due <= self.state.now)
            || !self.uncommitted.effects.is_empty()
            || self.uncommitted.has_urgent_records()
            || self.has_model_uses_at_risk()
            || (is_idle && (!self.changes.is_empty() || !self.marks.is_empty() || self.state != self.stored))
    }

    /// If storing it fails, drop the session and restore it.
    pub fn commit(&mut self) -> Commit {
        self.commit_by = None;
        self.stored.clone_from(&self.state);
        self.committed.records.append(&mut self.uncommitted.records);
        self.committed.effects.append(&mut self.uncommitted.effects);
        self.committed.model_uses.append(&mut self.uncommitted.model_uses);
        let (changes, marks) = (std::mem::take(&mut self.changes), std::mem::take(&mut self.marks));
        let outbox = self.committed.clone();
        self.committed.records.retain(|record| !is_for_the_journal_only(&record.event));
        Commit { state: self.state.clone(), changes, outbox, marks }
    }

    /// What has been committed and not yet sent. The driver takes from it what it sends.
    pub fn outbox(&mut self) -> &mut Outbox {
        &mut self.committed
    }

    /// Ends the turn, if there is one, for a fault that only the driver can see. `cause` is for the log.
    pub fn abort_turn(&mut self, cause: String) {
        self.in_current_turn(|scope| scope.fail_turn("This agent is not set up correctly.", cause));
    }

    /// Why turns failed since the last call, for the log.
    pub fn take_causes(&mut self) -> Vec<(ErrorId, String)> {
        std::mem::take(&mut self.causes)
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn transcript(&self) -> &Transcript {
        &self.transcript
    }

    pub fn rules(&mut self) -> &mut Rules {
        &mut self.rules
    }

    pub fn current_turn(&self) -> Option<(&TurnId, &Caller)> {
        self.state.turn.as_ref().map(|turn| (&turn.id, &turn.caller))
    }

    /// The latest message that joined the current turn.
    pub fn steered_by(&self) -> Option<&MessageId> {
        self.state.turn.as_ref()?.messages.get(1..)?.last()
    }

    pub fn audience(&self) -> Audience {
        self.state.conversation.audience
    }

    /// The audience is stored with the next commit, and causes none.
    pub fn learn_audience(&mut self, audience: Audience) {
        if audience != Audience::Unknown {
            self.change_lazily(|state| state.conversation.audience = audience);
        }
    }

    /// The session has blobs, which must go when it expires.
    pub fn keep_files(&mut self) {
        self.state.files.get_or_insert_with(Files::default);
    }

    pub(crate) fn set_time(&mut self, now: Timestamp) {
        self.change_lazily(|state| state.now = state.now.max(now));
    }

    /// Makes a change that is not worth a commit of its own. It is stored with the next one, if there is one.
    fn change_lazily(&mut self, change: impl Fn(&mut State)) {
        change(&mut self.state);
        change(&mut self.stored);
    }

    /// Has the driver commit before it does anything else, without waiting for the jobs in flight.
    pub(crate) fn require_commit(&mut self) {
        self.require_commit_within(Duration::ZERO);
    }

    /// Lets a change share the next commit, if that comes soon enough.
    pub(crate) fn require_commit_within(&mut self, delay: Duration) {
        let due = self.state.now + delay;
        self.commit_by = Some(self.commit_by.map_or(due, |earlier| earlier.min(due)));
    }

    pub(crate) fn next_seq(&mut self) -> Seq {
        self.state.seq = Seq((self.state.seq.0 + 1).max(self.state.now.0.saturating_mul(1000)));
        self.state.seq
    }

    /// Records an event of the current turn, or of no turn if none is under way.
    pub(crate) fn emit(&mut self, event: Event) {
        self.record(self.state.turn.as_ref().map(|turn| turn.id.clone()), event);
    }

    pub(crate) fn record(&mut self, turn: Option<TurnId>, event: Event) {
        let record = Record { seq: self.next_seq(), at: self.state.now, turn, event };
        self.uncommitted.records.push(record);
    }

    pub(crate) fn effect(&mut self, effect: Effect) {
        self.uncommitted.effects.push(effect);
    }

    pub(crate) fn send(&mut self, to: SessionId, body: InputBody) {
        self.send_keyed(to, body);
    }

    /// Returns the input's key.
    pub(crate) fn send_keyed(&mut self, to: SessionId, body: InputBody) -> InputKey {
        // The sequence comes first, so that inputs of one moment sort in the order they were sent.
        let key = InputKey::new(format!("{:020}:{}", self.next_seq().0, self.id));
        self.effect(Effect::Send { to, input: Input { key: key.clone(), at: self.state.now, body } });
        key
    }

    pub(crate) fn change(&mut self, change: Change) {
        match &change {
            Change::Replace { entries, .. } => {
                self.follow_rewrite(entries);
                self.changes.clear();
            }
            // What was held and released between two commits need only be stored once.
            Change::DropHeld => self.changes.retain(|change| !matches!(change, Change::Hold(_))),
            _ => {}
        }
        self.changes.push(change.clone());
        self.transcript.apply(change);
    }

    pub(crate) fn start_job(&mut self, pending: PendingJob, job: Job) {
        let id = self.queue_job(job);
        self.pending_jobs.insert(id, pending);
    }

    pub(crate) fn queue_job(&mut self, job: Job) -> JobId {
        self.jobs_so_far += 1;
        self.started_jobs.push((JobId(self.jobs_so_far), job));
        JobId(self.jobs_so_far)
    }

    fn expires_at(&self) -> Timestamp {
        self.state.last_active + self.rules.lifetime
    }

    fn expire_if_idle(&mut self) {
        if self.state.last_active == Timestamp::default() || self.state.now < self.expires_at() {
            return;
        }
        if self.state.has_turn() {
            self.in_current_turn(|scope| {
                scope.report(TaskOutcome::Stopped, "It waited for too long, and was given up.")
            });
            self.drop_stale_messages(self.expires_at());
        }
        self.reset();
        self.state.last_active = Timestamp::default();
        // A waiting message may have files of its own among the blobs.
        let only_ticks = self.waiting.iter().all(|input| input.body == InputBody::Tick);
        if only_ticks && self.state.files.take().is_some() {
            self.effect(Effect::DeleteBlobs);
        }
    }

    fn schedule_ticks(&mut self) {
        let now = self.state.now;
        let is_coming = |next_tick: Option<Timestamp>, due| {
            next_tick.is_some_and(|next_tick| now < next_tick && next_tick <= due)
        };
        let expiry = self.expires_at();
        // Its requests and its card must be closed when the session ends, even if nobody comes back.
        let lapse = (self.id.is_root() && self.state.requests().next().is_some()).then_some(expiry);
        let next_due = self.deadlines().chain(lapse).filter(|due| *due > now).min();
        if let Some(due) = next_due.filter(|due| !is_coming(self.state.next_tick, *due)) {
            self.state.next_tick = Some(due);
            self.effect(Effect::Tick(due));
        }
        if let Some(files) = &mut self.state.files
            && now < expiry
            && !is_coming(files.next_tick, expiry)
        {
            files.next_tick = Some(expiry);
            self.effect(Effect::Tick(expiry));
        }
    }
}
