//! The turn function on Lambda. One binary is deployed twice, and an event's queue decides its work.

mod check;

use std::process::ExitCode;
use std::sync::Arc;

use threadline_agent::Agent;
use threadline_aws::lambda;
use threadline_aws::lambda::Handler;
use threadline_channel::Channels;
use threadline_ports::{Function, Received};
use threadline_protocol::Timestamp;

use self::check::WithModelCheck;
use crate::{Extensions, Ports, TurnFunction};

/// The whole of a `turn` binary: `fn main() -> ExitCode { serve(channels, extensions) }`.
pub fn serve(channels: Channels, extensions: Extensions) -> ExitCode {
    lambda::main(Function::Turn, |stack| async move {
        let runs = stack.queue("RUNS_QUEUE_URL")?;
        let runs_queue = runs.name().to_owned();
        let (blobs, settings) = (stack.blobs()?, channels.settings());
        let holders: Vec<_> = settings.iter().map(|channel| channel.secrets()).collect();
        let ports = Ports {
            sessions: stack.table("SESSIONS_TABLE")?,
            turns: Arc::new(stack.queue("TURNS_QUEUE_URL")?),
            timers_queue: Arc::new(stack.queue("TIMERS_QUEUE_URL")?),
            runs: Arc::new(runs),
            deliveries: Arc::new(stack.queue("DELIVERIES_QUEUE_URL")?),
            timers: stack.timers()?,
            blobs: blobs.clone(),
            delivery: stack.function("DELIVERY_FUNCTION")?,
            machines: stack.machines()?,
            sandbox: stack.function("SANDBOX_FUNCTION")?,
            secrets: stack.secrets(Function::Turn, &holders),
            public_url: stack.public_url()?,
            transport: None,
        };
        let (agent, model) =
            (Arc::new(Agent::load_deployed(stack.agent_dir(), &settings)?), extensions.model.clone());
        let turn = TurnFunction::new(channels, agent.clone(), extensions, ports).await?;
        let handler = Routed { turn: &turn, runs_queue: &runs_queue };
        lambda::serve(
            WithModelCheck { handler, stack: &stack, holders: &holders, agent: &agent, model },
            &*blobs,
        )
        .await
    })
}

/// Runs sessions for the queue named `runs_queue`, and admits inputs from any other.
pub struct Routed<'a> {
    pub turn: &'a TurnFunction,
    pub runs_queue: &'a str,
}

impl Handler for Routed<'_> {
    async fn batch(&self, queue: &str, batch: Vec<Received>, deadline: Timestamp) -> Vec<String> {
        if queue == self.runs_queue {
            self.turn.run(batch, deadline).await
        } else {
            self.turn.admit(batch, deadline).await
        }
    }

    async fn invoke(&self, payload: &[u8]) -> String {
        self.turn.invoke(payload).await
    }

    async fn after_answer(&self) {
        self.turn.flush_traces().await;
    }
}
