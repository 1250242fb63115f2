//! The functions of one version of the agent, and the wiring between them.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use parking_lot::RwLock;
use threadline_agent::Agent;
use threadline_delivery::Delivery;
use threadline_local_ports::{LocalInvoke, QueueSpec};
use threadline_ports::{Function, Invoke, PortError};
use threadline_protocol::Timestamp;
use threadline_sandbox::Sandbox;
use threadline_turn::TurnFunction;

use crate::channels::{CHANNELS, CONNECTORS};
use crate::tasks::{Tasks, invocation};
use crate::webhooks::{IngressSecrets, WebhookSettings};
use crate::{RuntimeOptions, Settings, StartError};

pub(crate) struct Functions {
    pub turn: TurnFunction,
    pub delivery: Delivery,
}

/// The version that new invocations get. One that has begun keeps the version that it began with.
#[derive(Clone, Default)]
pub(crate) struct Deployment(Arc<RwLock<Option<Arc<Functions>>>>);

impl Deployment {
    /// The functions that a new invocation is to use, or `None` once the runtime has been killed.
    pub(crate) fn current(&self) -> Option<Arc<Functions>> {
        self.0.read().clone()
    }

    pub(crate) fn set(&self, functions: Option<Functions>) {
        *self.0.write() = functions.map(Arc::new);
    }
}

pub(crate) struct Wiring {
    pub options: RuntimeOptions,
    started: Timestamp,
    pub deployment: Deployment,
    pub tasks: Tasks,
    pub webhooks: WebhookSettings,
}

impl Wiring {
    pub(crate) fn new(options: RuntimeOptions) -> Self {
        Self {
            started: options.local.clock.now(),
            options,
            deployment: Deployment::default(),
            tasks: Tasks::default(),
            webhooks: WebhookSettings::default(),
        }
    }

    pub(crate) async fn build(
        &self,
        agent: Arc<Agent>,
        settings: &Settings,
    ) -> Result<Functions, StartError> {
        let RuntimeOptions { local, public_url, .. } = &self.options;
        let agent = match &self.options.machines {
            _ if !agent.sandbox.is_machine() => agent,
            None => Arc::new(agent.with_embedded_sandbox()),
            Some(machines) => {
                machines.check(&agent.sandbox.machine_spec()).await.map_err(StartError::Machine)?;
                agent
            }
        };
        let webhooks = agent.ingress_settings(|name| settings.get(name))?;
        let delivery_ports = threadline_delivery::Ports {
            threads: local.threads.clone(),
            deliveries: local.deliveries.clone(),
            turns: local.turns.clone(),
            timers: local.timers.clone(),
            blobs: local.blobs.clone(),
            secrets: Arc::new(settings.share_of(Function::Delivery)),
            public_url: public_url.clone(),
            // Whoever took an earlier lease has ended, since only one runtime uses the data at a time.
            leases_void_before: Some(self.started),
            transport: self.options.transport.clone(),
        };
        let turn_ports = threadline_turn::Ports {
            sessions: local.sessions.clone(),
            turns: local.turns.clone(),
            timers_queue: local.timers.clone(),
            runs: local.runs.clone(),
            deliveries: local.deliveries.clone(),
            timers: local.timers.clone(),
            blobs: local.blobs.clone(),
            delivery: self.invoker(Callee::Delivery),
            sandbox: self.sandbox(),
            machines: self.options.machines.clone(),
            secrets: Arc::new(settings.share_of(Function::Turn)),
            public_url: public_url.clone(),
            transport: None,
        };
        let delivery =
            Delivery::new(CONNECTORS, agent.clone(), self.options.delivery.clone(), delivery_ports).await?;
        let turn = TurnFunction::new(CHANNELS, agent.clone(), self.options.turn.clone(), turn_ports).await?;
        self.webhooks.replace(webhooks);
        Ok(Functions { turn, delivery })
    }

    pub(crate) fn ingress_ports(&self) -> threadline_ingress::Ports {
        threadline_ingress::Ports {
            turns: self.options.local.turns.clone(),
            delivery: Some(self.invoker(Callee::Delivery)),
            turn: Some(self.invoker(Callee::Turn)),
            secrets: Arc::new(IngressSecrets {
                fixed: self.options.settings.share_of(Function::Ingress),
                webhooks: self.webhooks.clone(),
            }),
            clock: self.options.local.clock,
        }
    }

    /// The sandbox function. A job ends with its caller, since nobody could use its outcome and it would hold
    /// up the next job.
    /// There is no time limit but the job's own, because here it may first wait for others.
    fn sandbox(&self) -> Arc<dyn Invoke> {
        let (local, name) = (&self.options.local, Function::Sandbox.name());
        let sandbox = Sandbox::local(local.blobs.clone(), local.clock);
        Arc::new(LocalInvoke::new(name, &local.probe, move |payload| {
            let sandbox = sandbox.clone();
            async move {
                let answer = AssertUnwindSafe(sandbox.invoke(payload.as_bytes())).catch_unwind().await;
                answer.map_err(|_| PortError::crash(name))
            }
        }))
    }

    /// A port that invokes another function. Each call is a task of its own, since on Lambda a function
    /// carries on after its caller has given up.
    pub(crate) fn invoker(&self, callee: Callee) -> Arc<dyn Invoke> {
        let (function, spec) = match callee {
            Callee::Turn => (Function::Turn, QueueSpec::TURNS),
            Callee::Delivery => (Function::Delivery, QueueSpec::DELIVERIES),
        };
        let (deployment, tasks) = (self.deployment.clone(), self.tasks.clone());
        Arc::new(LocalInvoke::new(function.name(), &self.options.local.probe, move |payload| {
            let functions = deployment.current();
            let call = tasks.spawn(invocation(spec.function_timeout, async move {
                Some(match callee {
                    Callee::Turn => Box::pin(functions?.turn.invoke(payload.as_bytes())).await,
                    Callee::Delivery => Box::pin(functions?.delivery.invoke(payload.as_bytes())).await,
                })
            }));
            async move {
                match call.await {
                    Ok(Some(Ok(Some(answer)))) => Ok(answer),
                    Ok(Some(Err(crash))) => Err(PortError::bug("Invoke", crash)),
                    _ => Err(PortError::outage("Invoke", "the runtime has stopped")),
                }
            }
        }))
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Callee {
    Turn,
    Delivery,
}
