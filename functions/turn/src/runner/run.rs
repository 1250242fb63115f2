//! One run of one session: load, loop until it comes to rest, and tidy up.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use threadline_agent::Streaming;
use threadline_aws::PortError;
use threadline_protocol::{
    Audience, Dispatched, Draft, InputBody, Origin, Principal, Progress, Seq, Status, Timestamp, TurnId, Wake,
};
use threadline_session::{Caller, Finished, Job, JobId, Session};
use threadline_slack::address::Address;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep_until};
use tracing::Instrument;

use super::Runner;
use super::calls::Stage;
use super::deadline::Deadline;
use super::jobs::{Jobs, Setting};
use super::progress::{Pacer, SLACK_REFRESH, Shown};
use crate::inbox;
use crate::journal::{self, Delivered, Journal, Loaded};

/// How soon a steering message or a Stop is noticed while a model or tool works.
const INBOX_POLL: Duration = Duration::from_millis(250);

/// I/O that the turn does not wait for.
enum Chore {
    Looked(Result<Delivered, PortError>),
    /// With the last record that the update carried.
    Updated(Result<Option<Seq>, PortError>),
    Audience(Audience),
    Reminded(Result<(), PortError>),
}

pub(super) struct Run<'a> {
    runner: &'a Arc<Runner>,
    wake: &'a Wake,
    deadline: Deadline,
    session: Session,
    journal: Journal,
    stage: Option<(TurnId, Arc<Stage>)>,
    jobs: Jobs,
    chores: JoinSet<Chore>,
    /// The sort keys of the inputs that the session has been offered.
    offered: HashSet<String>,
    /// How many of the session's consumed inputs were consumed by earlier runs.
    consumed_before: usize,
    has_worked: bool,
    /// `None` while a look at the inbox is under way.
    next_look: Option<Instant>,
    /// Set in a task's session.
    next_reminder: Option<Instant>,
    pacer: Pacer,
    updates_in_flight: usize,
    /// The last record that an update has set out with.
    records_handed: Seq,
    /// Stamps progress, so that delivery can tell ours from a zombie's.
    committed_seq: Seq,
}

impl<'a> Run<'a> {
    pub(super) async fn to_rest(
        runner: &'a Arc<Runner>,
        wake: &'a Wake,
        after_a_crash: bool,
        invocation_ends: Timestamp,
    ) -> Result<(), PortError> {
        let deadline = Deadline::new(runner.now(), invocation_ends);
        let Loaded { journal, state, transcript, outbox, inbox } =
            runner.journals.load(&wake.session).await?;
        let mut session =
            Session::restore(wake.session.clone(), runner.rules(), state, transcript, outbox, runner.now());
        session.retain_consumed(|key| inbox.inputs.iter().any(|input| input.key == *key));
        let mut run = Self {
            runner,
            wake,
            deadline,
            consumed_before: session.consumed().len(),
            committed_seq: session.state().seq(),
            session,
            journal,
            stage: None,
            jobs: Jobs::default(),
            chores: JoinSet::new(),
            offered: HashSet::new(),
            has_worked: false,
            next_look: Some(Instant::now() + INBOX_POLL),
            next_reminder: wake.session.root_task().map(|_| Instant::now() + SLACK_REFRESH),
            pacer: Pacer::new(&wake.session),
            updates_in_flight: 0,
            records_handed: Seq::default(),
        };
        run.offer(runner.with_audiences(&wake.session, inbox).await);
        if after_a_crash {
            run.session.count_crash();
        }
        if after_a_crash || wake.status_shown {
            run.pacer.was_overwritten();
        }
        while run.act().await? {
            run.wait().await?;
        }
        run.wind_down().await
    }

    fn is_root(&self) -> bool {
        self.wake.session.root_task().is_none()
    }

    fn offer(&mut self, Delivered { mut inputs, lies_in_blobs }: Delivered) {
        if lies_in_blobs {
            self.session.keep_files();
        }
        for input in &mut inputs {
            self.offered.insert(inbox::sort_key(&input.key));
            let InputBody::Message(message) = &mut input.body else { continue };
            let toolkit = &self.runner.cast.root().member.toolkit;
            let paths = message.attachments.iter().filter_map(|file| toolkit.attachment_path(file));
            message.context.extend(paths.map(|path| format!("An attachment is in your workspace at {path}")));
        }
        self.session.offer(inputs);
    }

    /// Lets the session decide, commits, and sets its decisions going. Returns whether any job is in flight.
    async fn act(&mut self) -> Result<bool, PortError> {
        loop {
            let (runs, harmless): (Vec<_>, Vec<_>) =
                self.advance().into_iter().partition(|(_, job)| matches!(job, Job::Run { .. }));
            self.jobs.keep_wanted(&self.session);
            // The model can think while the commit is on its way.
            harmless.into_iter().for_each(|(id, job)| self.start(id, job));
            for (error_id, cause) in self.session.take_causes() {
                tracing::error!(%error_id, cause, "the turn failed");
            }
            let took_a_blob = self.session.must_commit() && self.commit().await?;
            if self.session.outbox().has_urgent_records() && self.has_unhanded_records() {
                self.update();
            }
            if let Err(cause) = self.carry_out_effects().await {
                tracing::warn!(%cause, "some effects will be tried again");
            }
            runs.into_iter().for_each(|(id, job)| self.start(id, job));
            if took_a_blob {
                self.session.keep_files();
            }
            if !self.session.must_commit() {
                return Ok(self.jobs.any_wanted());
            }
        }
    }

    fn advance(&mut self) -> Vec<(JobId, Job)> {
        let (now, deadline, has_worked) = (self.runner.now(), self.deadline, self.has_worked);
        let mut jobs = Vec::new();
        self.set_stage();
        loop {
            jobs.extend(self.session.advance(now, &|timeout| deadline.allows(timeout, now, has_worked)));
            if self.set_stage() {
                jobs.retain(|(id, _)| self.session.wants(*id));
                return jobs;
            }
        }
    }

    /// Casts the current turn, or ends it if it cannot be cast. Returns whether it could be.
    fn set_stage(&mut self) -> bool {
        let Some((turn, caller)) = self.session.current_turn() else { return true };
        if self.stage.as_ref().is_some_and(|(staged, _)| staged == turn) {
            return true;
        }
        let (turn, caller, audience) = (turn.clone(), caller.clone(), self.session.audience());
        let role = match self.runner.cast.role(&self.wake.session, &caller, audience) {
            Ok(role) => role,
            Err(cause) => {
                self.session.abort_turn(cause);
                return false;
            }
        };
        let rules = self.session.rules();
        rules.context_window_tokens = role.member.agent.model.context_window_tokens;
        rules.preamble_bytes = role.preamble_bytes;
        if audience == Audience::Unknown && self.is_root() {
            let (runner, session) = (self.runner.clone(), self.wake.session.clone());
            self.chores.spawn(async move { Chore::Audience(runner.audience_of(&session).await) });
        }
        tracing::Span::current().record("turn", turn.as_str());
        self.stage = Some((turn, self.new_stage(caller, role)));
        true
    }

    fn new_stage(&self, caller: Caller, role: Arc<crate::cast::Role>) -> Arc<Stage> {
        Arc::new(Stage {
            session: self.wake.session.clone(),
            caller,
            audience: self.session.audience(),
            role,
            services: self.runner.services.clone(),
            lifetime: self.runner.agent.turns.session_lifetime,
        })
    }

    fn start(&mut self, id: JobId, job: Job) {
        let stage = match (&self.stage, self.session.current_turn()) {
            (Some((_, stage)), Some(_)) => stage.clone(),
            // A compaction between turns is nobody's.
            _ => {
                let caller = Caller { principal: Principal::app(), origin: Origin::Proactive, lineage: None };
                self.new_stage(caller, self.runner.cast.root().clone())
            }
        };
        let may_stream = match self.runner.agent.slack.streaming {
            Streaming::Off => false,
            Streaming::Dm => {
                Address::of(&self.wake.session).is_some_and(|address| address.channel.starts_with('D'))
            }
            Streaming::Always => Address::of(&self.wake.session).is_some(),
        };
        let setting = Setting {
            runner: self.runner.clone(),
            with_draft: may_stream && self.is_root() && stage.caller.origin != Origin::Proactive,
            stage,
            time_left: self.deadline.time_left(self.runner.now()),
            is_tool_task: self.session.is_tool_task(),
        };
        self.jobs.start(id, job, setting);
    }

    /// Returns whether the entry took a blob.
    async fn commit(&mut self) -> Result<bool, PortError> {
        let commit = self.session.commit();
        let witness = self.session.consumed()[self.consumed_before..].last().cloned();
        let seq = commit.state.seq();
        let took_a_blob = self
            .runner
            .journals
            .append(&mut self.journal, commit, self.session.transcript(), witness)
            .await?;
        self.committed_seq = seq;
        Ok(took_a_blob)
    }

    async fn carry_out_effects(&mut self) -> Result<(), PortError> {
        let is_root = self.is_root();
        let outbox = self.session.outbox();
        if !is_root {
            outbox.records.clear();
        }
        self.runner.carry_out(self.wake, &outbox.effects).await?;
        outbox.effects.clear();
        Ok(())
    }

    fn has_unhanded_records(&mut self) -> bool {
        self.is_root()
            && self.session.outbox().records.last().is_some_and(|record| record.seq > self.records_handed)
    }

    fn shown(&self) -> Shown {
        let mut shown = Shown { status: self.session.status(), draft: None };
        if let (Some((_, live)), Some((_, caller))) = (&self.jobs.live, self.session.current_turn()) {
            let so_far = live.so_far();
            let reasoning = so_far.reasoning_line();
            if !reasoning.is_empty() {
                shown.status = Status::Working(reasoning);
            }
            let draft = |id| Draft { id, text: so_far.draft.clone(), caller: caller.principal.clone() };
            shown.draft =
                live.draft_id.filter(|_| so_far.answer_began && !so_far.draft.is_empty()).map(draft);
        }
        shown
    }

    /// Sends the status with every record that is not known to have arrived, so updates may overtake each other.
    fn update(&mut self) {
        let shown = self.shown();
        let records = self.session.outbox().records.clone();
        let last = records.last().map(|record| record.seq);
        self.records_handed = last.unwrap_or(self.records_handed);
        // What the records post clears a status on Slack.
        let status_stands = self.pacer.send(shown.clone()) && !self.session.outbox().has_urgent_records();
        let Shown { status, draft } = shown;
        let progress = Progress { after: self.committed_seq, status, status_stands, draft };
        self.updates_in_flight += 1;
        let (runner, Wake { session, trace, .. }) = (self.runner.clone(), self.wake.clone());
        let send = async move {
            let sent =
                runner.inbox.dispatch(&session, &trace, Dispatched::Update { records, progress }).await;
            Chore::Updated(sent.map(|()| last))
        };
        self.chores.spawn(send.in_current_span());
    }

    /// Returns when the session has something new to decide on.
    async fn wait(&mut self) -> Result<(), PortError> {
        loop {
            let (shown, has_records) = (self.shown(), self.has_unhanded_records());
            let may_update = self.is_root() && self.updates_in_flight == 0;
            let update_due = may_update.then(|| self.pacer.due(&shown, has_records)).flatten();
            let live = self.jobs.live.as_ref().map(|(_, live)| live.clone());
            tokio::select! {
                biased;
                ended = self.jobs.ended() => {
                    for (id, finished) in ended? {
                        self.has_worked |= !matches!(finished, Finished::Prepare(_) | Finished::Plan(_));
                        self.session.finish(id, finished, self.runner.now());
                    }
                    return Ok(());
                }
                Some(chore) = self.chores.join_next() => match self.take_chore(chore) {
                    Ok(true) => return Ok(()),
                    Ok(false) => {}
                    Err(cause) => tracing::warn!(%cause, "the turn goes on, and this will be tried again"),
                },
                () = until(update_due) => self.update(),
                () = until(self.next_reminder) => self.remind_root(),
                () = until(self.next_look) => self.look_at_inbox(),
                Some(()) = OptionFuture::from(live.as_ref().map(|live| live.changed.notified())) => {}
            }
        }
    }

    /// A root that waits on its tasks has no runner, so a task at work wakes it to refresh the status.
    fn remind_root(&mut self) {
        self.next_reminder = Some(Instant::now() + SLACK_REFRESH);
        let (runner, Wake { session, trace, .. }) = (self.runner.clone(), self.wake.clone());
        self.chores
            .spawn(async move { Chore::Reminded(runner.inbox.wake(&session.root(), &trace, true).await) });
    }

    fn look_at_inbox(&mut self) {
        self.next_look = None;
        let (runner, session, known) = (self.runner.clone(), self.wake.session.clone(), self.offered.clone());
        self.chores.spawn(async move {
            Chore::Looked(match journal::look_at_inbox(&runner.ports, &session, &known).await {
                Ok(found) => Ok(runner.with_audiences(&session, found).await),
                failure => failure,
            })
        });
    }

    /// Returns whether there is something to act on.
    fn take_chore(&mut self, chore: Result<Chore, JoinError>) -> Result<bool, PortError> {
        match chore.map_err(|_| PortError::new("chore", "panicked"))? {
            Chore::Audience(audience) => self.session.learn_audience(audience),
            Chore::Reminded(woken) => woken?,
            Chore::Updated(sent) => {
                self.updates_in_flight -= 1;
                if sent.is_err() {
                    self.records_handed = Seq::default();
                    self.pacer.was_overwritten();
                }
                let arrived = sent?;
                self.session.outbox().records.retain(|record| Some(record.seq) > arrived);
            }
            Chore::Looked(found) => {
                self.next_look = Some(Instant::now() + INBOX_POLL);
                let found = found?;
                if found.inputs.iter().any(|input| matches!(input.body, InputBody::Message(_))) {
                    self.pacer.was_overwritten();
                }
                if let Some((id, _)) = self.jobs.live.as_ref().filter(|(_, live)| live.so_far().answer_began)
                {
                    self.session.answer_began(*id);
                }
                let is_news = !found.inputs.is_empty() || !self.session.outbox().effects.is_empty();
                self.offer(found);
                return Ok(is_news);
            }
        }
        Ok(false)
    }

    async fn wind_down(mut self) -> Result<(), PortError> {
        let mut failure = Ok(());
        for is_last_try in [false, true] {
            while let Some(chore) = self.chores.join_next().await {
                // What a late look found has a wake-up of its own.
                if !matches!(chore, Ok(Chore::Looked(_))) {
                    failure = self.take_chore(chore).map(drop).and(failure);
                }
            }
            let has_records = !self.session.outbox().records.is_empty();
            if !is_last_try && self.is_root() && (has_records || self.pacer.is_behind(&self.shown())) {
                failure = Ok(());
                self.update();
            }
        }
        failure?;
        self.carry_out_effects().await?;
        // Or every later run would send them again, and a tick or a task would cause the next such run.
        if self.journal.has_unwitnessed_effects && self.commit().await? {
            self.session.keep_files();
            self.commit().await?;
        }

        let Self { runner, wake, session, journal, jobs, .. } = self;
        if session.is_out_of_time() {
            runner.inbox.wake(&wake.session, &wake.trace, false).await?;
        }
        journal::delete_inputs(&runner.ports, &wake.session, session.consumed()).await?;
        runner.journals.remember(journal, session.transcript().clone());
        jobs.wind_down().await;
        Ok(())
    }
}

/// Never, for `None`.
async fn until(at: Option<Instant>) {
    match at {
        Some(at) => sleep_until(at).await,
        None => std::future::pending().await,
    }
}
