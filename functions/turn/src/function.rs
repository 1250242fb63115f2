use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use threadline_agent::Agent;
use threadline_channel::Channels;
use threadline_channel::admit::StartError;
use threadline_channel::calls::Page;
use threadline_ports::{PortError, Received};
use threadline_protocol::{Answer, CallbackRequest, Input, InputBody, InputKey, SessionId, Start, Timestamp};
use threadline_telemetry::Tracer;
use threadline_tools::Toolkit;

use crate::admit::Admissions;
use crate::agents::{Agents, SetupError};
use crate::inbox::Inbox;
use crate::runner::Runner;
use crate::services::Services;
use crate::{Extensions, Ports};

/// The turn function. It serves two queues, because a group of one is held back while its turn runs:
/// [`admit`](Self::admit) stores inputs quickly, and [`run`](Self::run) takes as long as a turn needs.
pub struct TurnFunction {
    channels: Channels,
    ports: Ports,
    admit: Admissions,
    runner: Arc<Runner>,
}

impl TurnFunction {
    pub async fn new(
        channels: Channels,
        agent: Arc<Agent>,
        extensions: Extensions,
        ports: Ports,
    ) -> Result<Self, SetupError> {
        let agents = Agents::new(channels, &agent, &extensions, &ports).await?;
        // The model's key has been read by now, so the function's secret is at hand and this makes no call.
        let tracer = Tracer::from_secrets(&*ports.secrets, &agent.name, ports.sessions.clock).await;
        Ok(Self {
            channels,
            admit: Admissions::new(Services::new(channels, agent.clone(), ports.clone()), extensions.hooks),
            runner: Runner::new(channels, agent, agents, ports.clone(), tracer),
            ports,
        })
    }

    /// A batch from the turns queue or the timers queue. Returns the ids that must come again.
    pub async fn admit(&self, batch: Vec<Received>, deadline: Timestamp) -> Vec<String> {
        self.admit.handle(batch, deadline).await
    }

    /// A batch from the runs queue. Returns the ids that must come again.
    pub async fn run(&self, batch: Vec<Received>, deadline: Timestamp) -> Vec<String> {
        self.runner.handle(batch, deadline).await
    }

    /// Sends the spans that are waiting. Call it before the process may be frozen.
    pub async fn flush_traces(&self) {
        self.runner.tracer.flush().await;
    }

    /// A direct invocation, in plain JSON: a [`Start`], or ingress's `{"oauth_connection": query}` or
    /// `{"callback": request}`.
    ///
    /// A start is answered with `{"session"}`, or with `{"error", "retry"}`.
    pub async fn invoke(&self, payload: &[u8]) -> String {
        let refusal =
            |error: &dyn std::error::Error, retry| json!({ "error": error.to_string(), "retry": retry });
        let payload: Value = serde_json::from_slice(payload).unwrap_or_default();
        if let Ok(request) = CallbackRequest::deserialize(&payload["callback"]) {
            return json!(crate::callbacks::receive(&self.ports, &self.runner.journals, request).await)
                .to_string();
        }
        let answer = match (payload["oauth_connection"].as_str(), Start::deserialize(&payload)) {
            (Some(query), _) => json!(self.finish_sign_in(query).await.unwrap_or_else(sign_in_failed)),
            (None, Err(error)) => refusal(&error, false),
            (None, Ok(start)) => match self.admit.start(start).await {
                Ok(session) => json!({ "session": session }),
                Err(error) => refusal(&error, matches!(error, StartError::Unavailable(_))),
            },
        };
        answer.to_string()
    }

    async fn finish_sign_in(&self, query: &str) -> Result<Page, PortError> {
        let submit = |(session, answer, key): (SessionId, Answer, InputKey)| async move {
            let trace = answer.request.to_string();
            let input = Input { key, at: self.ports.sessions.clock.now(), body: InputBody::Answer(answer) };
            Inbox::new(&self.ports).submit(&session, &input, &trace).await
        };
        Toolkit::finish_sign_in(&self.ports.for_tools(self.channels), query, submit).await
    }
}

fn sign_in_failed(cause: PortError) -> Page {
    tracing::warn!(%cause, "a sign-in could not be finished");
    let text = "The sign-in could not be finished. Reload this page, or open the link again.".to_owned();
    Page { status: 503, text, location: None, set_cookie: None }
}
