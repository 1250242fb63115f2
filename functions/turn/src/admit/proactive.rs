//! Turns that no message asked for: schedules and direct invocations.

use threadline_agent::Schedule;
use threadline_channel::admit::{MAX_PATIENT_ATTEMPTS, StartError, Trigger, attributes, localise};
use threadline_ports::PortError;
use threadline_protocol::{Dispatched, InputKey, SessionId, Start, Target, digest};

use super::{Admissions, trace_of};
use crate::services::Services;

/// Ends a start that came by queue. Nobody waits for its error, so one that can never work is only logged.
pub(super) fn settle(started: Result<SessionId, StartError>) -> Result<(), PortError> {
    match started {
        Err(StartError::Unavailable(cause)) => return Err(cause),
        Err(StartError::Invalid(cause)) => tracing::error!(cause, "a proactive turn cannot start"),
        Ok(_) => {}
    }
    Ok(())
}

/// For a schedule or a webhook that the agent lacks. During a deploy, one can fire before the function that
/// knows it is running, so it is tried again for a while.
pub(super) fn settle_unknown(kind: &'static str, name: &str, attempt: u32) -> Result<(), PortError> {
    let cause = format!("the agent has no {kind}s/{name}.md");
    if attempt < MAX_PATIENT_ATTEMPTS {
        return Err(PortError::outage(kind, cause));
    }
    settle(Err(StartError::Invalid(cause)))
}

/// What the model is told of a target's `initial_message`.
pub(super) fn opened_with(markdown: &str) -> String {
    format!("This was posted in your name to open the conversation:\n{markdown}")
}

impl Admissions {
    /// Starts a turn, once for each idempotency key and target.
    pub(crate) async fn start(&self, start: Start) -> Result<SessionId, StartError> {
        StartError::require(
            !start.idempotency_key.trim().is_empty(),
            "`idempotency_key` is blank: give this start a name",
        )?;
        StartError::require(
            !start.message.trim().is_empty(),
            "`message` is blank: say what the agent should do",
        )?;
        self.begin(&["start", &start.idempotency_key], start.message, &start.target, None).await
    }

    pub(super) async fn schedule(&self, name: &str, due: &str, attempt: u32) -> Result<(), PortError> {
        let Some(schedule) = self.services.agent.schedules.iter().find(|schedule| schedule.name == name)
        else {
            return settle_unknown("schedule", name, attempt);
        };
        let (prompt, firing) = (schedule.prompt.clone(), Some((schedule, due)));
        settle(self.begin(&["schedule", name, due], prompt, &schedule.target, firing).await)
    }

    async fn begin(
        &self,
        identity: &[&str],
        prompt: String,
        target: &Target,
        firing: Option<(&Schedule, &str)>,
    ) -> Result<SessionId, StartError> {
        let Services { inbox, ports, .. } = &self.services;
        let key = InputKey::new(format!("start:{}", digest(identity)));
        let session = self.services.resolve(target, &key, None).await?;
        let trigger = Trigger::proactive(key.clone(), trace_of(key.as_str()), ports.sessions.clock.now());
        let mut message = Trigger { audience: target.audience, ..trigger.clone() }.message(
            &key,
            trigger.principal.as_str(),
            prompt,
        );
        if let Some((schedule, due)) = firing {
            message
                .post
                .attributes
                .extend(attributes([("schedule", Some(&schedule.name)), ("due", Some(due))]));
            localise(&mut message.post, &schedule.timezone);
        }
        if let Some(markdown) = &target.initial_message {
            message.context.push(opened_with(markdown));
            if !inbox.has_seen(&session, &key).await? {
                inbox
                    .dispatch(&session, &trigger.trace, Dispatched::Post { key, markdown: markdown.clone() })
                    .await?;
            }
        }
        self.submit_message(&session, &trigger, message).await?;
        tracing::info!(%session, trace = trigger.trace, "started a proactive turn");
        Ok(session)
    }
}
