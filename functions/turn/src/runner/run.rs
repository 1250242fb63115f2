//! One run of one session: load, loop until it comes to rest, and tidy up.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::OptionFuture;
use futures::stream::BoxStream;
use threadline_ports::PortError;
use threadline_protocol::{Audience, Input, InputBody, InputKey, Origin, Principal, Timestamp, TurnId, Wake};
use threadline_session::{CallPlan, CallResult, Caller, Effect, Finished, Job, JobId, Review, Session};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::Runner;
use super::calls::TurnContext;
use super::deadline::Deadline;
use super::jobs::{JobContext, Jobs};
use super::meter::{Meter, Metering};
use super::pacer::Shown;
use super::traces::Traces;
use super::updates::Updates;
use crate::inbox::{self, Found};
use crate::journal::{Journal, Loaded};

/// Every commit repeats the model calls that the ledger lacks, so a long run does not keep them all for its end.
const LEDGER_BATCH: usize = 8;
/// Fewer inputs than this cost less to read again than to delete early.
const PILE: usize = 2;
/// How long a tool call waits for the workspace.
const HOLD_MAX: Duration = Duration::from_secs(30);

pub(super) struct Run<'a> {
    runner: &'a Arc<Runner>,
    wake: &'a Wake,
    meter: &'a Arc<Meter>,
    deadline: Deadline,
    session: Session,
    journal: Journal,
    turn_context: Option<(TurnId, Arc<TurnContext>)>,
    jobs: Jobs,
    /// Tool calls that wait until the workspace is as the model was told.
    held: Vec<(JobId, Job, Instant)>,
    updates: Updates<'a>,
    traces: Traces<'a>,
    looks: BoxStream<'a, Result<Found, PortError>>,
    /// Look-ups that the turn does not wait for.
    audiences: JoinSet<Audience>,
    /// How many of the session's consumed inputs were consumed by earlier runs.
    consumed_before: usize,
    has_worked: bool,
}

impl<'a> Run<'a> {
    /// Returns whether it leaves inputs in the inbox, to wait their turn.
    pub(super) async fn to_rest(
        runner: &'a Arc<Runner>,
        wake: &'a Wake,
        meter: &'a Arc<Meter>,
        after_a_crash: bool,
        invocation_ends: Timestamp,
    ) -> Result<bool, PortError> {
        let deadline = Deadline::new(runner.now(), invocation_ends);
        let Loaded { journal, state, transcript, outbox, inbox } =
            runner.journals.load(&wake.session).await?;
        let mut session =
            Session::restore(wake.session.clone(), runner.rules(), state, transcript, outbox, runner.now());
        session.retain_consumed(|key| inbox.inputs.iter().any(|input| input.key == *key));
        let looks = runner
            .inbox
            .watch(&wake.session, &inbox)
            .then(|look| async { Ok(runner.with_audiences(&wake.session, look?).await) });
        let mut run = Self {
            runner,
            wake,
            meter,
            deadline,
            consumed_before: session.consumed().len(),
            updates: Updates::new(runner, wake, session.state().seq()),
            traces: Traces::new(&runner.tracer, &runner.agent, wake, session.state()),
            session,
            journal,
            turn_context: None,
            jobs: Jobs::default(),
            held: Vec::new(),
            looks: looks.boxed(),
            audiences: JoinSet::new(),
            has_worked: false,
        };
        // A timer can fire long after the channel has dropped the status.
        let was_timed = run.session.current_turn().is_some()
            && inbox.inputs.iter().any(|input| input.body == InputBody::Tick);
        run.offer(runner.with_audiences(&wake.session, inbox).await);
        if after_a_crash {
            run.session.count_crash();
        }
        if after_a_crash || was_timed || wake.status_shown {
            run.updates.was_overwritten();
        }
        while run.act().await? {
            run.wait().await?;
        }
        let leaves_inputs = run.session.has_waiting_inputs();
        run.wind_down().await.map(|()| leaves_inputs)
    }

    fn offer(&mut self, Found { inputs, lies_in_blobs, .. }: Found) {
        if lies_in_blobs {
            self.session.keep_files();
        }
        self.traces.offered(&inputs);
        self.session.offer(inputs);
    }

    /// Lets the session decide, commits, and sets its decisions going. Returns whether any job is in flight.
    async fn act(&mut self) -> Result<bool, PortError> {
        loop {
            let (runs, harmless): (Vec<_>, Vec<_>) =
                self.advance().into_iter().partition(|(_, job)| matches!(job, Job::Run { .. }));
            self.jobs.keep_wanted(&self.session);
            self.take_model_uses();
            // The next model call must find the last one counted. A reply need not wait for that.
            if !harmless.is_empty() {
                self.count_against_caps().await;
            }
            // The model can think while the commit is on its way.
            harmless.into_iter().for_each(|(id, job)| self.start(id, job));
            for (error_id, cause) in self.session.take_causes() {
                tracing::error!(%error_id, cause, "the turn failed");
            }
            // Every look reads the whole inbox, so inputs must not pile up there while a run goes on.
            let is_piled_up = self.spent_inputs().len() >= PILE && self.jobs.any_wanted();
            let took_a_blob = (self.session.must_commit() || is_piled_up) && self.commit().await?;
            if self.updates.is_urgent(self.session.outbox()) {
                self.update();
            }
            self.count_against_caps().await;
            if let Err(cause) = self.carry_out_effects().await {
                tracing::warn!(%cause, "some effects will be tried again");
            }
            self.held.extend(runs.into_iter().map(|(id, job)| (id, job, Instant::now())));
            self.start_held_calls();
            if is_piled_up {
                self.delete_spent_inputs().await;
            }
            if took_a_blob {
                self.session.keep_files();
            }
            if self.session.outbox().model_uses.len() >= LEDGER_BATCH
                && let Err(cause) = self.enter_in_ledger(&[]).await
            {
                tracing::warn!(%cause, "the ledger will be tried again");
            }
            if !self.session.must_commit() {
                return Ok(self.jobs.any_wanted() || !self.held.is_empty());
            }
        }
    }

    fn start_held_calls(&mut self) {
        let is_ready = !self.session.outbox().effects.iter().any(Effect::changes_workspace);
        for (id, job, since) in std::mem::take(&mut self.held) {
            if !self.session.wants(id) {
                continue;
            }
            if is_ready {
                self.start(id, job);
            } else if since.elapsed() < HOLD_MAX {
                self.held.push((id, job, since));
            } else {
                let why = "Not run: this conversation's files are out of reach for now. Try again later.";
                self.jobs.answer(id, Finished::Run(CallResult::Error(why.to_owned()).into()));
            }
        }
    }

    /// The inputs that this run has consumed, but for the first, which the watchdog looks for, and the last, which
    /// is the journal's witness.
    fn spent_inputs(&self) -> &[InputKey] {
        match &self.session.consumed()[self.consumed_before..] {
            [_, between @ .., _] => between,
            _ => &[],
        }
    }

    /// Only right after a commit.
    async fn delete_spent_inputs(&mut self) {
        let spent: BTreeSet<_> = self.spent_inputs().iter().cloned().collect();
        match self.runner.inbox.delete(&self.wake.session, &spent).await {
            Ok(()) => self.session.retain_consumed(|key| !spent.contains(key)),
            Err(cause) => tracing::warn!(%cause, "these inputs will be deleted later"),
        }
    }

    /// Tells the session of the model calls that have ended, or that it has abandoned.
    fn take_model_uses(&mut self) {
        for (job, used) in self.meter.take_ended(|job| self.session.wants(job)) {
            self.session.count_model_use(job, used, self.runner.now());
        }
    }

    async fn count_against_caps(&mut self) {
        self.runner.caps.count(&self.meter.take_uncounted()).await;
    }

    /// The same write deletes these inputs.
    async fn enter_in_ledger(&mut self, consumed: &[InputKey]) -> Result<(), PortError> {
        let (uses, session) = (&mut self.session.outbox().model_uses, &self.wake.session);
        let consumed: Vec<_> = consumed.iter().map(inbox::sort_key).collect();
        self.runner.enter_in_ledger(session, self.meter, uses, &consumed).await?;
        uses.clear();
        Ok(())
    }

    fn advance(&mut self) -> Vec<(JobId, Job)> {
        let (now, deadline, has_worked) = (self.runner.now(), self.deadline, self.has_worked);
        let mut jobs = Vec::new();
        self.set_turn_context();
        loop {
            jobs.extend(self.session.advance(now, &|timeout| deadline.allows(timeout, now, has_worked)));
            if self.set_turn_context() {
                jobs.retain(|(id, _)| self.session.wants(*id));
                return jobs;
            }
        }
    }

    /// Finds the agent for the current turn, or ends the turn if there is none. Returns whether there was.
    fn set_turn_context(&mut self) -> bool {
        let Some((turn, caller)) = self.session.current_turn() else { return true };
        if let Some((known, context)) = &mut self.turn_context
            && *known == *turn
        {
            // A steering message can bring a newer action token.
            if context.caller != *caller {
                Arc::make_mut(context).caller.clone_from(caller);
            }
            return true;
        }
        let (turn, caller, audience) = (turn.clone(), caller.clone(), self.session.audience());
        let profile = match self.runner.agents.profile(&self.wake.session, &caller, audience) {
            Ok(profile) => profile,
            Err(cause) => {
                self.session.abort_turn(cause);
                return false;
            }
        };
        let rules = self.session.rules();
        rules.context_window_tokens = profile.loaded.agent.model.context_window_tokens;
        rules.has_fallback = profile.loaded.fallback.is_some();
        rules.preamble_bytes = profile.preamble_bytes;
        if audience == Audience::Unknown && self.wake.session.is_root() {
            let (runner, session) = (self.runner.clone(), self.wake.session.clone());
            self.audiences.spawn(async move { runner.audience_of(&session).await });
        }
        tracing::Span::current().record("turn", turn.as_str());
        self.turn_context =
            Some((turn, self.runner.turn_context(&self.wake.session, caller, audience, profile)));
        true
    }

    fn start(&mut self, id: JobId, job: Job) {
        let (session, audience) = (&self.wake.session, self.session.audience());
        let turn_context = match (&job, &self.turn_context, self.session.current_turn()) {
            // The turn that asked may be parked behind someone else's.
            (Job::Review { caller, .. }, ..) => match self.runner.agents.profile(session, caller, audience) {
                Ok(profile) => self.runner.turn_context(session, caller.clone(), audience, profile),
                Err(why) => {
                    let review = Review { plan: CallPlan::Refuse { why, personal: false }, by_member: false };
                    return self.jobs.answer(id, Finished::Review(review));
                }
            },
            (_, Some((_, turn_context)), Some(_)) => turn_context.clone(),
            // A compaction between turns is nobody's.
            _ => {
                let caller = Caller {
                    principal: Principal::app(),
                    origin: Origin::Proactive,
                    is_outsider: false,
                    is_shared: false,
                    action_token: None,
                    lineage: None,
                };
                let profile = self.runner.agents.root().clone();
                self.runner.turn_context(session, caller, audience, profile)
            }
        };
        let (turn, caller) = match self.session.current_turn() {
            Some((turn, caller)) => (Some(turn.clone()), caller.principal.clone()),
            // A summary between turns is spent for whoever had the last.
            None => (None, self.session.state().last_caller().cloned().unwrap_or_else(Principal::app)),
        };
        let (runner, meter) = (self.runner.clone(), self.meter.clone());
        let spans = self.traces.calls(
            self.session.current_turn(),
            &turn_context.profile,
            runner.ports.sessions.clock,
        );
        let context = JobContext {
            metering: Metering { runner, meter, job: id, turn, caller, spans },
            turn_context,
            time_left: self.deadline.time_left(self.runner.now()),
            is_tool_task: self.session.is_tool_task(),
        };
        self.jobs.start(id, job, context);
    }

    /// Returns whether the entry took a blob.
    async fn commit(&mut self) -> Result<bool, PortError> {
        let commit = self.session.commit();
        let spans = self.traces.ended_by(&commit.outbox.records);
        let witness = self.session.consumed()[self.consumed_before..].last().cloned();
        let (seq, transcript) = (commit.state.seq(), self.session.transcript());
        let took_a_blob = self.runner.journals.append(&mut self.journal, commit, transcript, witness).await?;
        self.updates.committed(seq);
        self.traces.committed(spans);
        self.meter.committed();
        Ok(took_a_blob)
    }

    async fn carry_out_effects(&mut self) -> Result<(), PortError> {
        let outbox = self.session.outbox();
        // A task's events stay in its journal.
        if !self.wake.session.is_root() {
            outbox.records.clear();
        }
        if outbox.effects.is_empty() {
            return Ok(());
        }
        self.runner.carry_out(self.wake, &mut outbox.effects, &self.journal.fence()).await
    }

    fn shown(&self) -> Shown {
        Shown::of(&self.session, self.jobs.live.as_ref().map(|(_, live)| &**live))
    }

    fn update(&mut self) {
        let shown = self.shown();
        self.updates.send(shown, self.session.outbox());
    }

    /// Returns when the session has something new to decide on.
    async fn wait(&mut self) -> Result<(), PortError> {
        loop {
            let shown = self.shown();
            let update_due = self.updates.due(&shown, self.session.outbox());
            let live = self.jobs.live.as_ref().map(|(_, live)| live.clone());
            let advance_due =
                self.session.advance_by().map(|due| Instant::now() + due.since(self.runner.now()));
            let outcome = tokio::select! {
                biased;
                ended = self.jobs.ended() => {
                    self.take_model_uses();
                    for (id, finished) in ended? {
                        self.has_worked |= !matches!(finished, Finished::Prepare(_) | Finished::Plan(_) | Finished::Review(_) | Finished::Program { .. });
                        self.session.finish(id, finished, self.runner.now());
                    }
                    Ok(true)
                }
                Some(sent) = self.updates.next_sent(self.session.outbox()) => sent.map(|()| false),
                Some(Ok(audience)) = self.audiences.join_next() => {
                    self.session.learn_audience(audience);
                    Ok(false)
                }
                () = until(advance_due) => Ok(true),
                () = until(update_due) => {
                    self.update();
                    Ok(false)
                }
                Some(look) = self.looks.next() => look.map(|found| self.take_look(found)),
                Some(()) = OptionFuture::from(live.as_ref().map(|live| live.changed())) => Ok(false),
            };
            match outcome {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                Err(cause) => tracing::warn!(%cause, "the turn goes on, and this will be tried again"),
            }
        }
    }

    /// Returns whether there is something to act on.
    fn take_look(&mut self, found: Found) -> bool {
        // Admit has shown a status for it.
        if found.inputs.iter().any(|input| matches!(input.body, InputBody::Message(_))) {
            self.updates.was_overwritten();
        }
        if let Some((id, _)) = self.jobs.live.as_ref().filter(|(_, live)| live.so_far().answer_began) {
            self.session.answer_began(*id);
        }
        let is_news = !found.inputs.is_empty() || !self.session.outbox().effects.is_empty();
        self.offer(found);
        is_news
    }

    /// An input that arrives from here on has a wake-up of its own.
    async fn wind_down(mut self) -> Result<(), PortError> {
        let shown = self.shown();
        self.updates.flush(shown, self.session.outbox()).await?;
        self.carry_out_effects().await?;
        // A commit records that the effects were sent. Without it every later run would send them again,
        // and since a tick or a task causes a run, that would never end.
        if self.journal.has_unwitnessed_effects && self.commit().await? {
            self.session.keep_files();
            self.commit().await?;
        }

        let (runner, wake) = (self.runner, self.wake);
        if self.session.is_out_of_time() {
            // With an input, since that is how the watchdog knows that work is left.
            let at = runner.now();
            let tick = Input { key: InputKey::new(format!("handover:{}", at.0)), at, body: InputBody::Tick };
            runner.inbox.submit(&wake.session, &tick, &wake.trace).await?;
        }
        let consumed = self.session.consumed().to_vec();
        self.enter_in_ledger(&consumed).await?;
        let Self { session, journal, jobs, mut audiences, .. } = self;
        runner.journals.remember(journal, session.transcript().clone());
        jobs.wind_down().await;
        // Their answers serve the channel's next turns.
        while audiences.join_next().await.is_some() {}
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
