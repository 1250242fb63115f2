//! Lambda's part: warm environments, an invocation for each batch, and time limits.
//!
//! Unlike the local runtime it is no kinder than AWS. Nothing is shared between environments, and a
//! dead handler's messages stay hidden until their visibility runs out.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::{Request, Response};
use parking_lot::Mutex;
use serde_json::Value;
use threadline_agent::Agent;
use threadline_delivery::Delivery;
use threadline_ingress::Ingress;
use threadline_local::channels::{CHANNELS, CONNECTORS, RECEIVERS};
use threadline_local_ports::{LocalInvoke, LocalQueue, QueueSpec};
use threadline_ports::{ENCRYPTION_KEY, Invoke, Outgoing, PortError, Queue, Received, SecretMap};
use threadline_simulator::Endpoint;
use threadline_turn::{Extensions, TurnFunction};
use tokio::time::sleep;

use crate::author::Framer;
use crate::faults::{Fault, Service};
use crate::mark::Kind;
use crate::other_systems::WEBHOOK_SECRET;
use crate::ports::{Via, via};
use crate::process::Process;
use crate::world::World;
use crate::{agent, ports, rotation};

const PUBLIC_URL: &str = "https://agent.invalid/";
const INGRESS_TIME_LIMIT: Duration = Duration::from_secs(25);

pub(crate) struct Lambda {
    world: Arc<World>,
    agent: Arc<Agent>,
    extensions: fn(&Arc<Process>) -> Extensions,
    secrets: Arc<SecretMap>,
    run_time_limit: Duration,
    delivery_time_limit: Duration,
    warm: Mutex<Vec<(Function, Environment)>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Function {
    Admit,
    Run,
    Delivery,
}

struct Environment {
    process: Arc<Process>,
    handler: Handler,
}

enum Handler {
    Turn(Box<TurnFunction>),
    Delivery(Box<Delivery>),
}

impl Lambda {
    pub(crate) fn deploy(world: &Arc<World>, agent: Agent) -> Arc<Self> {
        Self::deploy_with(world, agent, agent::extensions)
    }

    /// `extensions` gives each process of the turn function its model and tools.
    pub(crate) fn deploy_with(
        world: &Arc<World>,
        agent: Agent,
        extensions: fn(&Arc<Process>) -> Extensions,
    ) -> Arc<Self> {
        let World { local, slack, telegram, .. } = &**world;
        let secrets = [
            ("SLACK_SIGNING_SECRET", slack.signing_secret()),
            ("SLACK_BOT_TOKEN", slack.bot_token()),
            ("SLACK_API_BASE_URL", slack.api_base_url()),
            ("TELEGRAM_WEBHOOK_SECRET", telegram.webhook_secret()),
            ("TELEGRAM_BOT_TOKEN", telegram.bot_token()),
            ("TELEGRAM_API_BASE_URL", telegram.api_base_url()),
            (ENCRYPTION_KEY, "the simulation's key, which guards nothing".to_owned()),
        ];
        let webhooks = agent.ingress_settings(|_| Some(WEBHOOK_SECRET)).expect("any token will do");
        let secrets = secrets.into_iter().chain(rotation::secrets(world));
        let secrets = secrets.map(|(name, value)| (name.to_owned(), value)).chain(webhooks);
        let lambda = Arc::new(Self {
            world: world.clone(),
            agent: Arc::new(agent),
            extensions,
            secrets: Arc::new(secrets.collect()),
            run_time_limit: Duration::from_secs(world.pick(&[900, 900, 60, 20])),
            delivery_time_limit: Duration::from_secs(world.pick(&[90, 90, 30])),
            warm: Mutex::default(),
        });
        for (queue, function) in [
            (&local.turns, Function::Admit),
            (&local.timers, Function::Admit),
            (&local.runs, Function::Run),
            (&local.deliveries, Function::Delivery),
        ] {
            let (lambda, queue) = (lambda.clone(), queue.clone());
            tokio::spawn(async move {
                loop {
                    let batch = queue.receive().await;
                    tokio::spawn(lambda.clone().consume(function, queue.clone(), batch));
                }
            });
        }
        world.state().gateway = Arc::downgrade(&lambda);
        let gateway = lambda.clone();
        connect(world, Endpoint::callback(move |request| gateway.clone().webhook(request)));
        lambda
    }

    /// Environments and the channels refer back to the world, which would otherwise never be freed.
    pub(crate) fn tear_down(&self) {
        self.warm.lock().clear();
        connect(&self.world, Endpoint::callback(|_| async { Err(io::ErrorKind::NotConnected.into()) }));
    }

    async fn environment(self: &Arc<Self>, function: Function) -> Environment {
        let warm = {
            let mut warm = self.warm.lock();
            warm.retain(|(_, environment)| environment.process.is_alive());
            let fitting = (0..warm.len()).filter(|index| warm[*index].0 == function).collect::<Vec<_>>();
            (!fitting.is_empty()).then(|| warm.remove(self.world.pick(&fitting)).1)
        };
        match warm {
            Some(environment) => environment,
            None => Box::pin(self.cold_start(function)).await,
        }
    }

    async fn cold_start(self: &Arc<Self>, function: Function) -> Environment {
        let name = match function {
            Function::Admit => "admit",
            Function::Run => "run",
            Function::Delivery => "delivery",
        };
        let (process, local) = (Process::start(&self.world, name), &self.world.local);
        let handler = if function == Function::Delivery {
            let ports = threadline_delivery::Ports {
                threads: ports::table(&process, &local.raw_threads),
                deliveries: via(&process, &local.deliveries),
                turns: via(&process, &local.turns),
                timers: via(&process, &local.timers),
                blobs: via(&process, &local.blobs),
                secrets: self.secrets.clone(),
                public_url: PUBLIC_URL.parse().ok(),
                leases_void_before: None,
                transport: Some(ports::channels(&process)),
            };
            let mut extensions = threadline_delivery::Extensions::default();
            if self.world.features.has_renderer {
                extensions = extensions.renderer(Framer);
            }
            let delivery = Delivery::new(CONNECTORS, self.agent.clone(), extensions, ports).await;
            Handler::Delivery(Box::new(delivery.expect("delivery starts")))
        } else {
            let ports = threadline_turn::Ports {
                sessions: ports::table(&process, &local.raw_sessions),
                turns: via(&process, &local.turns),
                timers_queue: via(&process, &local.timers),
                runs: via(&process, &local.runs),
                deliveries: via(&process, &local.deliveries),
                timers: via(&process, &local.timers),
                blobs: via(&process, &local.blobs),
                delivery: via(&process, self),
                machines: Some(via(&process, &self.world)),
                sandbox: Arc::new(LocalInvoke::new("sandbox", &local.probe, |_| async {
                    unreachable!("plain text is read without the sandbox")
                })),
                secrets: self.secrets.clone(),
                public_url: PUBLIC_URL.parse().ok(),
                transport: Some(ports::services(&process)),
            };
            let turn =
                TurnFunction::new(CHANNELS, self.agent.clone(), (self.extensions)(&process), ports).await;
            Handler::Turn(Box::new(turn.expect("turn starts")))
        };
        Environment { process, handler }
    }

    async fn consume(self: Arc<Self>, function: Function, queue: Arc<LocalQueue>, batch: Vec<Received>) {
        let world = &self.world;
        // SQS repeats a FIFO message only in its place. Out of place is harsher, and is right for every
        // message that has an identity, which a bare "Thinking..." has not.
        let has_identity = [r#""records":"#, r#""post":"#].iter().any(|field| batch[0].body.contains(field));
        let may_come_late = function != Function::Delivery || has_identity;
        let fault = world.draw(Service::Poller, |fault| fault != Fault::Repeat || may_come_late);
        match fault {
            Some(Fault::SlowRequest) => sleep(world.span(100..9_000)).await,
            Some(Fault::Repeat) => {
                drop(tokio::spawn(send_again(world.clone(), queue.clone(), batch[0].clone())))
            }
            _ => sleep(world.span(1..30)).await,
        }

        let environment = self.environment(function).await;
        let Environment { process, handler } = &environment;
        process.take_messages(&queue, &batch);
        process.note(|| {
            let receipts: Vec<_> = batch.iter().map(|message| message.receipt.as_str()).collect();
            let fault = fault.map(|fault| format!("  !! {fault:?}")).unwrap_or_default();
            format!("receives {} {}{fault}", queue.spec.name, receipts.join(" "))
        });
        let limit = match function {
            Function::Admit => QueueSpec::TURNS.function_timeout,
            Function::Run => self.run_time_limit,
            Function::Delivery => self.delivery_time_limit,
        };
        let (given, deadline) = (batch.clone(), process.clock.now() + limit);
        let handling = Box::pin(async {
            match handler {
                Handler::Turn(turn) if function == Function::Admit => turn.admit(given, deadline).await,
                Handler::Turn(turn) => turn.run(given, deadline).await,
                Handler::Delivery(delivery) => delivery.deliver(given, deadline).await,
            }
        });
        let Some(failed) = process.invoke(limit, handling).await else { return };
        process.note(|| format!("returns, failing {failed:?}"));
        if fault != Some(Fault::LoseAnswer) {
            let done = batch.iter().filter(|message| !failed.contains(&message.id));
            done.for_each(|message| queue.delete(&message.receipt));
        }
        self.warm.lock().push((function, environment));
    }

    async fn call_delivery(self: Arc<Self>, payload: String) -> Result<Bytes, PortError> {
        let environment = self.environment(Function::Delivery).await;
        let Handler::Delivery(delivery) = &environment.handler else { unreachable!("it was asked for") };
        let answer =
            environment.process.invoke(self.delivery_time_limit, delivery.invoke(payload.as_bytes())).await;
        self.warm.lock().push((Function::Delivery, environment));
        answer.map(Bytes::from).ok_or_else(|| PortError::outage("Invoke", "the function died"))
    }

    /// In an environment of its own, whose calls meet no fault.
    pub(crate) async fn call_delivery_in_peace(self: &Arc<Self>, payload: String) -> String {
        let Environment { process, handler } = Box::pin(self.cold_start(Function::Delivery)).await;
        let Handler::Delivery(delivery) = handler else { unreachable!("it was asked for") };
        process.spare();
        delivery.invoke(payload.as_bytes()).await
    }

    async fn call_turn(self: Arc<Self>, payload: String) -> Result<Bytes, PortError> {
        let environment = self.environment(Function::Admit).await;
        let Handler::Turn(turn) = &environment.handler else { unreachable!("it was asked for") };
        let handling = Box::pin(turn.invoke(payload.as_bytes()));
        let answer = environment.process.invoke(QueueSpec::TURNS.function_timeout, handling).await;
        self.warm.lock().push((Function::Admit, environment));
        answer.map(Bytes::from).ok_or_else(|| PortError::outage("Invoke", "the function died"))
    }

    pub(crate) async fn webhook(self: Arc<Self>, request: Request<Bytes>) -> io::Result<Response<Bytes>> {
        let world = &self.world;
        let fault = world.draw(Service::Webhook, |_| true);
        if let Some(fault) = fault {
            world.trace.note(|| format!("the next webhook  !! {fault:?}"));
        }
        match fault {
            Some(Fault::Refuse) => return Err(io::ErrorKind::ConnectionRefused.into()),
            Some(Fault::SlowRequest) => sleep(world.span(500..20_000)).await,
            Some(Fault::Repeat) => {
                let (lambda, request, delay) = (self.clone(), request.clone(), world.span(1..280_000));
                tokio::spawn(async move {
                    sleep(delay).await;
                    lambda.ingress(request).await
                });
            }
            _ => {}
        }
        let response = self.ingress(request).await.filter(|_| fault != Some(Fault::LoseAnswer));
        response.ok_or_else(|| io::ErrorKind::ConnectionReset.into())
    }

    async fn ingress(self: &Arc<Self>, request: Request<Bytes>) -> Option<Response<Bytes>> {
        let world = &self.world;
        let process = Process::start(world, "ingress");
        let ingress = Ingress::new(
            RECEIVERS,
            threadline_ingress::Ports {
                turns: via(&process, &world.local.turns),
                delivery: Some(via(&process, self)),
                turn: Some(Arc::new(ToTurn(Via(process.clone(), self.clone())))),
                secrets: self.secrets.clone(),
                clock: process.clock,
            },
        );
        let envelope: Value = serde_json::from_slice(request.body()).unwrap_or_default();
        let response = process.invoke(INGRESS_TIME_LIMIT, Box::pin(ingress.handle(request))).await?;
        if response.status() == 200 {
            note_acknowledged(world, &envelope);
        }
        Some(response.map(Bytes::from))
    }
}

fn connect(world: &World, endpoint: Endpoint) {
    world.slack.connect(endpoint.clone());
    world.telegram.connect(endpoint);
}

/// `envelope` is Slack's event or Telegram's update.
fn note_acknowledged(world: &World, envelope: &Value) {
    let text = |path: &str| envelope.pointer(path).and_then(Value::as_str).unwrap_or_default();
    let seen = &mut world.state().seen;
    if text("/event/type") == "agent_session_stopped" {
        let thread = (text("/event/channel").to_owned(), text("/event/thread_ts").to_owned());
        seen.stops.insert((thread, text("/event_id").to_owned()));
    } else if let command @ ("/stop" | "/reset") = text("/message/text") {
        let chat = (envelope["message"]["chat"]["id"].to_string(), String::new());
        let commands = if command == "/stop" { &mut seen.stops } else { &mut seen.resets };
        commands.insert((chat, envelope["update_id"].to_string()));
    } else if text("/event/subtype") == "message_deleted" {
        seen.deletions_acknowledged.insert(text("/event/deleted_ts").to_owned());
    } else if text("/event/bot_id").is_empty() {
        let asks =
            ["/event/text", "/message/text", "/message/caption"].map(|path| Kind::Ask.first_in(text(path)));
        seen.acknowledged.extend(asks.into_iter().flatten());
        seen.acknowledged.extend(Kind::Edit.first_in(text("/event/message/text")));
    }
}

async fn send_again(world: Arc<World>, queue: Arc<LocalQueue>, Received { group, body, .. }: Received) {
    sleep(world.span(1..400_000)).await;
    let sent = match group.is_empty() {
        true => queue.push_at(world.now(), body),
        false => queue.send(Outgoing { group, dedup: None, body }).await,
    };
    sent.expect("a queue in memory takes every message");
}

#[async_trait]
impl Invoke for Via<Arc<Lambda>> {
    async fn invoke(&self, payload: String) -> Result<Bytes, PortError> {
        self.call(Service::Invoke, || format!("{payload:.300}"), &payload, Lambda::call_delivery).await
    }
}

struct ToTurn(Via<Arc<Lambda>>);

#[async_trait]
impl Invoke for ToTurn {
    async fn invoke(&self, payload: String) -> Result<Bytes, PortError> {
        self.0.call(Service::Invoke, || "turn".to_owned(), &payload, Lambda::call_turn).await
    }
}
