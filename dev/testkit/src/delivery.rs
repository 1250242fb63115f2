//! Delivery between the local queues and the simulators, on simulated time.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use threadline_agent::Agent;
use threadline_channel::calls::{Callable, DeliveryError};
use threadline_delivery::{Delivery, Extensions, Ports, SetupError, Transport};
use threadline_local_ports::LocalPorts;
use threadline_ports::{Clock, Outgoing, Queue, Received, SecretMap};
use threadline_protocol::{
    Alarm, Audience, Dispatch, Dispatched, Draft, ErrorId, Event, Failure, InputBody, Intake, MessageId,
    Origin, Principal, Progress, Record, Reply, ReplyKind, Request, RequestId, RequestKind, RequestOutcome,
    RequestRoute, Seq, SessionId, Status, TaskId, TaskInfo, TaskOutcome, Timer, Timestamp, TurnId, TurnInfo,
    TurnOutcome, wire,
};
use threadline_simulator::{Message, Options, Slack, Telegram, ids};
use threadline_slack::address::{Address, Bot, Thread};
use threadline_slack::config::SlackConfig;

use crate::{CONNECTORS, SETTINGS};

pub const POST: &str = "chat.postMessage";
pub const UPDATE: &str = "chat.update";
pub const STATUS: &str = "assistant.threads.setStatus";
pub const GROUP: i64 = -1001;
/// Has become [`GROUP`].
pub const MIGRATED_GROUP: i64 = -7;
const TELEGRAM_HOST: &str = "telegram.test";

/// A session in a thread under Ana's message, and a delivery function that serves it.
pub struct Rig {
    pub slack: Slack,
    pub telegram: Telegram,
    pub local: LocalPorts,
    pub root: Message,
    pub session: SessionId,
    /// The turn that records name. With none they are as format 1 queued them.
    pub turn: Option<TurnId>,
    /// The title that every update carries.
    pub title: Option<String>,
    pub delivery: Delivery,
    started_with: (Arc<Agent>, Extensions, Ports),
    seq: u64,
}

impl Rig {
    pub async fn new() -> Self {
        Self::with(ids::GENERAL, |_| {}, Extensions::default()).await
    }

    pub async fn with(
        channel: &str,
        configure: impl FnOnce(&mut SlackConfig),
        extensions: Extensions,
    ) -> Self {
        Self::seeded(1, channel, configure, extensions).await
    }

    pub async fn seeded(
        seed: u64,
        channel: &str,
        configure: impl FnOnce(&mut SlackConfig),
        extensions: Extensions,
    ) -> Self {
        let slack = Slack::new(Options::deterministic(seed)).unwrap();
        let telegram = Telegram::new(Options::deterministic(seed));
        // An hour ahead of Slack, which nothing may depend on.
        let local = LocalPorts::in_memory(Clock::simulated(Timestamp(1_800_003_600_000)));
        let files = [("agent.toml", "[model]\nprovider = \"demo\""), ("instructions.md", "Help.")];
        let mut agent = Agent::from_files(files, SETTINGS).unwrap();
        configure(agent.channel_settings.get_or_insert_default());
        let platforms = (slack.clone(), telegram.clone());
        let transport: Transport = Arc::new(move |request| {
            let (slack, telegram) = platforms.clone();
            let is_telegram = request.uri().host() == Some(TELEGRAM_HOST);
            if is_telegram
                && serde_json::from_slice::<Value>(request.body()).unwrap_or_default()["chat_id"]
                    == MIGRATED_GROUP
            {
                let refusal =
                    json!({ "ok": false, "error_code": 400, "parameters": { "migrate_to_chat_id": GROUP } });
                return std::future::ready(Ok(http::Response::new(refusal.to_string().into()))).boxed();
            }
            async move { if is_telegram { telegram.call(request).await } else { slack.call(request).await } }
                .boxed()
        });
        let secrets = SecretMap::from_iter([
            ("SLACK_BOT_TOKEN", slack.bot_token()),
            ("SLACK_API_BASE_URL", slack.api_base_url()),
            ("TELEGRAM_BOT_TOKEN", telegram.bot_token()),
            ("TELEGRAM_API_BASE_URL", format!("http://{TELEGRAM_HOST}")),
        ]);
        let ports = Ports {
            threads: local.threads.clone(),
            deliveries: local.deliveries.clone(),
            turns: local.turns.clone(),
            timers: local.timers.clone(),
            blobs: local.blobs.clone(),
            secrets: Arc::new(secrets),
            public_url: None,
            leases_void_before: None,
            transport: Some(transport),
        };
        let agent = Arc::new(agent);
        let delivery =
            Delivery::new(CONNECTORS, agent.clone(), extensions.clone(), ports.clone()).await.unwrap();
        let root = slack.user(ids::ANA).post(channel, "hello").await.unwrap().message;
        let session = address(channel, Thread::Under(root.ts.clone())).session();
        Self {
            slack,
            telegram,
            local,
            root,
            session,
            turn: None,
            title: None,
            delivery,
            started_with: (agent, extensions, ports),
            seq: 100,
        }
    }

    /// A call from another function.
    pub async fn ask<T: DeserializeOwned>(&self, call: impl Callable) -> Result<T, DeliveryError> {
        wire::decode(self.delivery.invoke(call.encode().as_bytes()).await).unwrap()
    }

    pub fn now(&self) -> Timestamp {
        self.local.clock.now()
    }

    pub async fn enqueue(&self, body: Dispatched) {
        let body = wire::encode(&Dispatch { session: self.session.clone(), trace: "trace".into(), body });
        self.local
            .deliveries
            .send(Outgoing { group: self.session.group(), dedup: None, body })
            .await
            .unwrap();
    }

    /// Gives the message, so that a test can send it again.
    pub async fn update(&mut self, events: impl IntoIterator<Item = Event>, status: Status) -> Dispatched {
        let records = events.into_iter().map(|event| {
            self.seq += 1;
            Record { seq: Seq(self.seq), at: self.local.clock.now(), turn: self.turn.clone(), event }
        });
        let records = records.collect();
        let update = Dispatched::Update { records, progress: self.progress(status, None) };
        self.enqueue(update.clone()).await;
        update
    }

    fn progress(&self, status: Status, draft: Option<Draft>) -> Progress {
        Progress {
            after: Seq(self.seq),
            status,
            status_stands: false,
            draft,
            title: self.title.clone(),
            steered_by: None,
        }
    }

    pub async fn draft(&self, id: u64, text: &str) {
        let draft = Some(Draft { id, text: text.into(), caller: person(ids::ANA) });
        let progress = self.progress(working(), draft);
        self.enqueue(Dispatched::Update { records: Vec::new(), progress }).await;
        self.settle().await;
    }

    /// Enqueues a whole turn that ends in this reply.
    pub async fn turn(&mut self, text: &str) -> Dispatched {
        self.update([started(), reply(text), ended(TurnOutcome::Replied)], Status::Idle).await
    }

    pub async fn show(&mut self, events: impl IntoIterator<Item = Event>) {
        self.update(events, working()).await;
        self.settle().await;
    }

    /// Shows events of the turn with this id.
    pub async fn show_in(&mut self, turn: &str, events: impl IntoIterator<Item = Event>) {
        self.turn = Some(TurnId::new(turn));
        self.show(events).await;
    }

    /// Delivers what is visible now, and turns timers that are due into messages, as admit does.
    pub async fn step(&self) {
        for _ in self.local.timers.drain() {
            self.enqueue(Dispatched::Flush).await;
        }
        let batch = self.local.deliveries.try_receive();
        let failed = self.delivery.deliver(batch.clone(), self.now() + Duration::from_secs(90)).await;
        batch
            .iter()
            .filter(|it| !failed.contains(&it.id))
            .for_each(|it| self.local.deliveries.delete(&it.receipt));
    }

    /// Runs until no message or timer is left, but for those that ask a runner for the status.
    pub async fn settle(&self) {
        let began = self.now();
        loop {
            self.step().await;
            let is_for_a_runner = |message: &Received| {
                matches!(wire::decode(&message.body), Ok(Intake::Timer(Timer { alarm: Alarm::Status, .. })))
            };
            if self.local.deliveries.is_empty() && self.local.timers.peek().iter().all(is_for_a_runner) {
                return assert!(self.local.deliveries.dead_letters().is_empty());
            }
            let waited = self.now().since(began);
            assert!(waited < Duration::from_secs(24 * 3600), "delivery never finished");
            if !self.local.deliveries.has_visible() {
                tokio::time::sleep((waited / 50).max(Duration::from_millis(50))).await;
            }
        }
    }

    /// Runs for this long, then dies wherever it has got to. Its lease stays behind.
    pub async fn die_after(&self, time: Duration) {
        _ = tokio::time::timeout(time, self.settle()).await;
        self.local.deliveries.release_in_flight();
    }

    /// As a runtime that knows it is the only worker.
    pub async fn kill_and_restart(&mut self) {
        self.die_after(Duration::from_millis(500)).await;
        let (agent, extensions, ports) = &self.started_with;
        let ports = Ports { leases_void_before: Some(self.now()), ..ports.clone() };
        self.delivery = Delivery::new(CONNECTORS, agent.clone(), extensions.clone(), ports).await.unwrap();
    }

    /// Starts again with a changed agent.
    pub async fn deploy(&mut self, change: impl FnOnce(&mut Agent)) {
        let (agent, extensions, ports) = &mut self.started_with;
        change(Arc::make_mut(agent));
        self.delivery =
            Delivery::new(CONNECTORS, agent.clone(), extensions.clone(), ports.clone()).await.unwrap();
    }

    /// Starts again with these settings alone, over real sockets.
    pub async fn use_network(&mut self, settings: SecretMap) -> Result<(), SetupError> {
        let (agent, extensions, ports) = &self.started_with;
        let ports = Ports { secrets: Arc::new(settings), transport: None, ..ports.clone() };
        self.delivery = Delivery::new(CONNECTORS, agent.clone(), extensions.clone(), ports).await?;
        Ok(())
    }

    pub fn posts(&self) -> Vec<Message> {
        self.slack.bot_replies(&self.root)
    }

    pub fn texts(&self) -> Vec<String> {
        self.posts().into_iter().map(|post| post.text).collect()
    }

    pub fn methods(&self) -> Vec<String> {
        self.slack.calls("*").into_iter().map(|call| call.method).collect()
    }

    /// The one error id that the session was told of, which the thread's last post must show too.
    pub fn assert_reported_undelivered(&self) {
        let [message] = &self.local.turns.drain()[..] else { panic!("expected one report") };
        let Ok(Intake::Input { session, input }) = wire::decode(&message.body) else {
            panic!("not an input")
        };
        let InputBody::Undelivered(id) = input.body else { panic!("not a report") };
        assert_eq!(session, self.session);
        let notice = format!(
            "I finished, but couldn't deliver my answer in Slack (error id {id}). Please ask me to resend it."
        );
        assert_eq!(self.texts().last(), Some(&notice));
    }
}

fn bot() -> Bot {
    Bot { endpoint: "default".into(), installation: ids::TEAM.into() }
}

pub fn address(channel: &str, thread: Thread) -> Address {
    Address { bot: bot(), channel: channel.into(), thread }
}

pub fn person(user: &str) -> Principal {
    bot().principal(user)
}

pub fn working() -> Status {
    Status::Working("Working...".into())
}

pub fn received() -> Dispatched {
    Dispatched::Received { message: MessageId::new("1.1"), from: person(ids::ANA) }
}

pub fn start_of(turn: &str, caller: Principal) -> Event {
    let origin = if caller == Principal::app() { Origin::Proactive } else { Origin::Person };
    let (turn, message) = (TurnId::new(turn), MessageId::new("1.1"));
    Event::TurnStarted(TurnInfo { turn, caller, origin, audience: Audience::Unknown, message })
}

pub fn end_of(turn: &str, outcome: TurnOutcome) -> Event {
    Event::TurnEnded { turn: TurnId::new(turn), outcome }
}

pub fn failed() -> TurnOutcome {
    TurnOutcome::Failed(Failure {
        id: ErrorId::new("e1"),
        reason: "The model is unavailable.".into(),
        at_cap: false,
    })
}

pub fn started() -> Event {
    start_of("turn", person(ids::ANA))
}

pub fn scheduled() -> Event {
    start_of("turn", Principal::app())
}

pub fn reply(text: &str) -> Event {
    Event::Reply(Reply { text: text.into(), kind: ReplyKind::Final, draft: None })
}

pub fn interim(text: &str) -> Event {
    Event::Reply(Reply { text: text.into(), kind: ReplyKind::Interim, draft: None })
}

pub fn ended(outcome: TurnOutcome) -> Event {
    end_of("turn", outcome)
}

pub fn task(number: usize) -> Event {
    Event::TaskStarted(TaskInfo {
        id: TaskId::new(format!("task_{number}")),
        title: format!("Task {number}"),
        agent: None,
    })
}

pub fn settled(number: usize, outcome: TaskOutcome) -> Event {
    Event::TaskSettled {
        task: TaskId::new(format!("task_{number}")),
        outcome,
        summary: "The summary.".into(),
    }
}

pub fn request(kind: RequestKind, requester: Principal, route: RequestRoute) -> Request {
    Request { route, ..Request::new(RequestId::of("call", 0), kind, requester) }
}

pub fn approval(input: &str) -> RequestKind {
    RequestKind::Approval {
        tool: "deploy".into(),
        title: "Deploy".into(),
        input: json!({ "service": input }),
    }
}

pub fn sign_in() -> RequestKind {
    let url = "https://auth.example/secret-link".into();
    RequestKind::SignIn(threadline_protocol::SignIn {
        service: "Linear".into(),
        url,
        expires_at: Timestamp(u64::MAX),
    })
}

pub fn closed(outcome: RequestOutcome) -> Event {
    Event::RequestClosed { request: RequestId::of("call", 0), outcome }
}
