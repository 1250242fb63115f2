//! Admit: decides what a webhook, a timer or a schedule means for a session, stores that, and wakes it.
//!
//! Every message here may come twice, and its handler may die at any line. So an input is stored under a
//! key, and a duplicate does the one thing that the first attempt may have missed: the wake-up.

mod answer;
mod arrival;
mod attachments;
mod command;
mod message;
mod names;
mod proactive;
mod reminders;
mod status;
mod storm;
mod webhook;

use std::time::Duration;

use threadline_channel::admit::Trigger;
use threadline_ports::{Decoded, PortError, Received, Retry, consume};
use threadline_protocol::{
    Alarm, Dispatched, ErrorId, Input, InputBody, InputKey, Intake, Payload, SessionId, Timer, Timestamp,
    digest,
};
use tracing::Instrument;

use crate::Ports;
use crate::hooks::{Hook, HookContext, HookFailure, Hooks};
use crate::services::Services;

/// The longest that a message's look-ups, hook and files can take.
const MESSAGE_MAX_TIME: Duration = Duration::from_secs(50);

/// Serves the turns queue and the timers queue.
pub(crate) struct Admissions {
    services: Services,
    hooks: Hooks,
}

impl Admissions {
    pub(crate) fn new(services: Services, hooks: Hooks) -> Self {
        Self { services, hooks }
    }

    /// Returns the ids of the messages that must come again.
    pub(crate) async fn handle(&self, batch: Vec<Received>, deadline: Timestamp) -> Vec<String> {
        let Ports { turns, timers_queue, .. } = &self.services.ports;
        // Only the timers queue has messages without a group.
        let queue = if batch.iter().any(|message| message.group.is_empty()) { timers_queue } else { turns };
        consume(&**queue, batch, Intake::decode, |group| self.handle_group(group, deadline)).await
    }

    async fn handle_group(&self, group: Vec<Decoded<Intake>>, deadline: Timestamp) -> Result<(), Retry> {
        for (finished, Decoded { value: intake, message }) in group.into_iter().enumerate() {
            // The first message is always begun, so that even a short invocation makes progress.
            if finished > 0 && deadline.since(self.services.ports.sessions.clock.now()) < MESSAGE_MAX_TIME {
                return Err(Retry { finished, after: Duration::ZERO });
            }
            let trace = match &intake {
                Intake::Payload(payload) => payload.trace.clone(),
                _ => trace_of(&message.id),
            };
            let span = tracing::info_span!("admit", trace);
            let handled = self.handle_intake(intake, trace, message.receive_count).instrument(span).await;
            handled.map_err(|cause| Retry::after_failure(finished, &message, &cause))?;
        }
        Ok(())
    }

    async fn handle_intake(&self, intake: Intake, trace: String, attempt: u32) -> Result<(), PortError> {
        match intake {
            Intake::Payload(Payload { channel, endpoint, at, json, .. }) => {
                // During a deploy, ingress can know a channel before this function does.
                let admitter = self.services.admitter(&channel).ok_or_else(|| {
                    PortError::outage("admit", format!("no channel is named {channel:.32}"))
                })?;
                let blank = Trigger { attempt, ..Trigger::proactive(InputKey::new(""), trace, at) };
                admitter
                    .read(&endpoint, &serde_json::from_str(json.get()).unwrap_or_default(), blank, self)
                    .await
            }
            Intake::Input { session, input } => self.services.inbox.submit(&session, &input, &trace).await,
            Intake::Timer(timer) => self.timer(timer, &trace).await,
            Intake::Schedule { name, due } => self.schedule(&name, &due, attempt).await,
            Intake::Webhook(event) => self.webhook(event, attempt).await,
            Intake::Start(start) => proactive::settle(self.start(start).await),
        }
    }

    async fn timer(&self, timer: Timer, trace: &str) -> Result<(), PortError> {
        let Services { ports, inbox, .. } = &self.services;
        let now = ports.sessions.clock.now();
        match timer.alarm {
            // It is never far off, and must stay the same message to keep its claim.
            Alarm::Watch { since } => crate::watchdog::check(ports, &timer, since, trace).await,
            _ if now < timer.due => ports.timers.set(&timer).await,
            Alarm::Flush => inbox.dispatch(&timer.session, trace, Dispatched::Flush).await,
            Alarm::Status => self.restore_status(&timer.session, trace).await,
            Alarm::Reminder { creator, id } => self.remind(&creator, &id, timer.due).await,
            Alarm::Halt(halt) => inbox.pass_halt(timer.session, trace, halt).await,
            Alarm::Tick => {
                let tick = Input {
                    key: InputKey::new(format!("tick:{}", timer.due.0)),
                    at: now,
                    body: InputBody::Tick,
                };
                self.services.inbox.submit(&timer.session, &tick, trace).await
            }
        }
    }

    /// Runs a hook, and gives `None` when it failed for good. Whoever is waiting for an answer is then told.
    async fn run_hook<G, O>(
        &self,
        context: &HookContext,
        trigger: &Trigger,
        hook: &Hook<G, O>,
        given: G,
    ) -> Result<Option<O>, PortError> {
        let HookFailure { cause, is_temporary } = match context.run(hook, given).await {
            Ok(output) => return Ok(Some(output)),
            Err(failure) => failure,
        };
        if is_temporary && trigger.is_patient() {
            return Err(PortError::outage("hook", cause));
        }
        let error_id = ErrorId::of(&[&trigger.trace, "hook"]);
        tracing::error!(%error_id, cause, "a hook failed");
        if trigger.expects_answer {
            self.services
                .tell(trigger, format!("I couldn't handle that (error id {error_id}). Please try again."))
                .await?;
        }
        Ok(None)
    }

    /// Says that a hook dropped what was sent, on a channel that wants that said.
    async fn tell_dropped(&self, session: &SessionId, trigger: &Trigger) -> Result<(), PortError> {
        match self.services.admitter(session.channel()).and_then(|admitter| admitter.drop_notice()) {
            Some(notice) => self.services.whisper(session, trigger, notice.to_owned()).await,
            None => Ok(()),
        }
    }

    /// Runs a hook that gives no verdict. It runs once, however often its trigger arrives.
    async fn notify<G, O>(
        &self,
        trigger: &Trigger,
        hook: Option<&Hook<G, O>>,
        given: G,
    ) -> Result<(), PortError> {
        let (Some(hook), inbox) = (hook, &self.services.inbox) else { return Ok(()) };
        let markers = trigger.marker_session();
        if inbox.has_seen(&markers, &trigger.key).await? {
            return Ok(());
        }
        self.run_hook(&HookContext::new(&self.services, trigger), trigger, hook, given).await?;
        inbox.mark_seen(&markers, &trigger.key).await
    }
}

fn trace_of(name: &str) -> String {
    digest(&[name])[..16].to_owned()
}
