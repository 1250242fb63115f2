//! The runner: drives one session for as long as it has something to do.

mod approvers;
mod audience;
mod calls;
mod deadline;
mod effects;
mod heartbeat;
mod jobs;
mod meter;
mod pacer;
mod programs;
mod run;
#[cfg(test)]
mod tests;
mod think;
mod traces;
mod updates;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use threadline_agent::Agent;
use threadline_channel::Channels;
use threadline_ports::{Decoded, Expiring, PortError, Received, Retry, consume};
use threadline_protocol::{
    Audience, Dispatched, ErrorId, Input, InputBody, InputKey, Spend, TaskOutcome, TaskReport, Timestamp,
    Wake, wire,
};
use threadline_session::Rules;
use threadline_telemetry::Tracer;
use threadline_tools::{Services, Toolkit};
use tracing::Instrument;

use self::meter::Meter;
use self::run::Run;
use crate::Ports;
use crate::agents::Agents;
use crate::inbox::Inbox;
use crate::journal::Journals;
use crate::preambles::Preambles;
use crate::usage::Caps;

/// About an hour of backoff. The queue goes on retrying after it, until the message is a dead letter.
const GIVE_UP_AT_RECEIVE: u32 = 20;

pub(crate) struct Runner {
    channels: Channels,
    agent: Arc<Agent>,
    agents: Agents,
    ports: Ports,
    services: Arc<Services>,
    inbox: Inbox,
    pub(crate) journals: Journals,
    pub(crate) tracer: Tracer,
    caps: Caps,
    preambles: Preambles,
    /// By room.
    audiences: Expiring<String, Audience>,
}

impl Runner {
    pub(crate) fn new(
        channels: Channels,
        agent: Arc<Agent>,
        agents: Agents,
        ports: Ports,
        tracer: Tracer,
    ) -> Arc<Self> {
        Arc::new(Self {
            tracer,
            services: Arc::new(ports.for_tools(channels)),
            inbox: Inbox::new(&ports),
            journals: Journals::new(&ports, agent.turns.session_lifetime),
            caps: Caps::new(ports.sessions.clone(), agent.spending.limits),
            preambles: Preambles::default(),
            audiences: Expiring::default(),
            channels,
            agent,
            agents,
            ports,
        })
    }

    /// Returns the ids of the messages that must come again.
    pub(crate) async fn handle(self: &Arc<Self>, batch: Vec<Received>, deadline: Timestamp) -> Vec<String> {
        let handle_group = |group: Vec<Decoded<Wake>>| async move {
            for (finished, Decoded { value: wake, message }) in group.into_iter().enumerate() {
                self.handle_wake(wake, &message, deadline)
                    .await
                    .map_err(|cause| Retry::after_failure(finished, &message, &cause))?;
            }
            Ok(())
        };
        consume(&*self.ports.runs, batch, |body| wire::decode(body), handle_group).await
    }

    async fn handle_wake(
        self: &Arc<Self>,
        wake: Wake,
        message: &Received,
        deadline: Timestamp,
    ) -> Result<(), PortError> {
        if let Some(halt) = &wake.halt {
            // By the last receive, the longest command has reached its time limit.
            let halted = Toolkit::halt(&self.services, halt).await;
            return halted.or_else(|cause| {
                if message.receive_count < GIVE_UP_AT_RECEIVE { Err(cause) } else { Ok(()) }
            });
        }
        let span = tracing::info_span!("run", session = %wake.session, trace = wake.trace, turn = tracing::field::Empty);
        let meter = Arc::new(Meter::default());
        let running =
            AssertUnwindSafe(Run::to_rest(self, &wake, &meter, message.receive_count > 1, deadline))
                .catch_unwind();
        let run = async {
            tokio::select! {
                biased;
                never = self.remind_root(&wake) => match never {},
                ran = running.instrument(span) => ran.unwrap_or_else(|_| Err(PortError::bug("run", "panicked"))),
            }
        };
        let outcome = heartbeat::during(&self.ports, message, &wake, Box::pin(run)).await;
        tokio::join!(self.salvage(&wake.session, &meter), self.services.settle());
        if let Err(cause) = &outcome
            && message.receive_count >= GIVE_UP_AT_RECEIVE
        {
            self.give_up(&wake, message, cause).await?;
        }
        outcome
    }

    /// The session cannot be run at all, so whoever waits on it is told without it. A repeat tells nobody twice.
    async fn give_up(&self, wake: &Wake, message: &Received, cause: &PortError) -> Result<(), PortError> {
        let error_id = ErrorId::of(&[wake.session.as_str(), &message.id]);
        tracing::error!(%error_id, %cause, session = %wake.session, "a session cannot be run");
        let key = InputKey::new(format!("stuck:{error_id}"));
        let text = format!("Something is keeping me from working on this (error id {error_id}).");
        let Some((parent, task)) = wake.session.parent() else {
            return self
                .inbox
                .dispatch(&wake.session, &wake.trace, Dispatched::Post { key, markdown: text })
                .await;
        };
        let report = TaskReport {
            task,
            run: None,
            outcome: TaskOutcome::Failed,
            text,
            spend: Spend::default(),
            personal: false,
            given_links: Vec::new(),
        };
        let input = Input { key, at: self.now(), body: InputBody::Report(Box::new(report)) };
        self.inbox.submit(&parent, &input, &wake.trace).await
    }

    fn now(&self) -> Timestamp {
        self.ports.sessions.clock.now()
    }

    /// The root's. A subagent's context window and preamble are filled in with its profile.
    fn rules(&self) -> Rules {
        let turns = &self.agent.turns;
        Rules {
            steer: turns.steer,
            budget: Spend { steps: turns.max_steps, tokens: turns.max_tokens, tasks: turns.max_tasks },
            max_bot_turns: turns.max_bot_turns,
            lifetime: turns.session_lifetime,
            question_route: turns.question_route,
            has_fallback: self.agents.root().loaded.fallback.is_some(),
            context_window_tokens: self.agent.model.context_window_tokens,
            preamble_bytes: self.agents.root().preamble_bytes,
            attachment_path: self.agents.root().loaded.toolkit.attachment_path(),
        }
    }
}
