//! Every call, against the simulator and the local ports, on a paused clock.

mod actions;
mod attachments;
mod check;
mod installations;
mod others;
mod people;
mod read_access;
mod reading;
mod threads;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use threadline_agent::Agent;
use threadline_channel::calls::{Call as CommonCall, Callable, DeliveryError};
use threadline_local_ports::LocalPorts;
use threadline_ports::{Clock, Received, SecretMap};
use threadline_protocol::{
    Audience, Dispatch, Dispatched, Event, InputKey, MessageId, Origin, Progress, Record, Reply, ReplyKind,
    Request, RequestId, RequestKind, Seq, SessionId, Status, Timestamp, TurnId, TurnInfo, wire,
};
use threadline_simulator::{Fault, Message, Options, Slack, When, ids};
use threadline_slack::address::{Address, Bot, Thread};
use threadline_slack::calls::Call;
use threadline_testkit::{CONNECTORS, SETTINGS};

use threadline_delivery::{Delivery, Extensions, Ports, Transport};

struct World {
    slack: Slack,
    local: LocalPorts,
    agent: Arc<Agent>,
    secrets: Vec<(&'static str, String)>,
    extensions: Extensions,
    seq: AtomicU64,
}

fn bot() -> Bot {
    Bot { endpoint: "default".into(), installation: ids::TEAM.into() }
}

fn address(thread: Thread) -> Address {
    Address { bot: bot(), channel: ids::GENERAL.into(), thread }
}

fn session_in(channel: &str) -> SessionId {
    Address { channel: channel.into(), ..address(Thread::Under("1.1".into())) }.session()
}

fn session_of(root: &Message) -> SessionId {
    Address { channel: root.channel.clone(), ..address(Thread::Under(root.ts.clone())) }.session()
}

async fn ask<T: DeserializeOwned>(delivery: &Delivery, call: impl Callable) -> Result<T, DeliveryError> {
    wire::decode(delivery.invoke(call.encode().as_bytes()).await).unwrap()
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T, DeliveryError>, words: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(words), "{error}");
}

impl World {
    /// `slack_settings` is the body of `[slack]`.
    fn new(slack_settings: &str) -> Self {
        let slack = Slack::new(Options::deterministic(1)).unwrap();
        let settings = format!("[model]\nprovider = \"demo\"\n[slack]\n{slack_settings}");
        let agent =
            Agent::from_files([("agent.toml", settings), ("instructions.md", "Help.".into())], SETTINGS)
                .unwrap();
        Self {
            secrets: vec![
                ("SLACK_API_BASE_URL", slack.api_base_url()),
                ("SLACK_BOT_TOKEN", slack.bot_token()),
            ],
            local: LocalPorts::in_memory(Clock::simulated(Timestamp(1_800_000_000_000))),
            agent: Arc::new(agent),
            extensions: Extensions::default(),
            seq: AtomicU64::new(1),
            slack,
        }
    }

    /// A new process, which remembers nothing.
    async fn start(&self) -> Delivery {
        self.start_with(self.slack.transport()).await
    }

    async fn start_with(&self, transport: Transport) -> Delivery {
        let ports = Ports {
            threads: self.local.threads.clone(),
            deliveries: self.local.deliveries.clone(),
            turns: self.local.turns.clone(),
            timers: self.local.timers.clone(),
            blobs: self.local.blobs.clone(),
            secrets: Arc::new(SecretMap::from_iter(self.secrets.clone())),
            public_url: Some("https://agent.example/live/".parse().unwrap()),
            leases_void_before: None,
            transport: Some(transport),
        };
        Delivery::new(CONNECTORS, self.agent.clone(), self.extensions.clone(), ports).await.unwrap()
    }

    async fn ask<T: DeserializeOwned>(&self, call: impl Callable) -> Result<T, DeliveryError> {
        ask(&self.start().await, call).await
    }

    async fn dispatch(&self, session: &SessionId, body: Dispatched) {
        let body = wire::encode(&Dispatch { session: session.clone(), trace: "test".into(), body });
        let message =
            Received { id: "1".into(), receipt: "1".into(), group: session.group(), body, receive_count: 1 };
        self.start().await.deliver(vec![message], self.local.clock.now() + Duration::from_secs(60)).await;
    }

    async fn emit(&self, session: &SessionId, event: Event) {
        let seq = Seq(self.seq.fetch_add(1, Ordering::Relaxed));
        let records = vec![Record { seq, at: self.local.clock.now(), turn: None, event }];
        let progress = Progress {
            after: seq,
            status: Status::Idle,
            status_stands: false,
            draft: None,
            title: None,
            steered_by: None,
        };
        self.dispatch(session, Dispatched::Update { records, progress }).await;
    }

    async fn begin_turn(&self, session: &SessionId, origin: Origin) {
        self.open_turn(session, origin, "1.1").await;
    }

    async fn open_turn(&self, session: &SessionId, origin: Origin, ts: &str) {
        let (turn, caller, message) = (TurnId::new("turn"), bot().principal(ids::ANA), MessageId::new(ts));
        self.emit(
            session,
            Event::TurnStarted(TurnInfo { turn, caller, origin, audience: Audience::Public, message }),
        )
        .await;
    }

    async fn reply(&self, session: &SessionId, text: &str) {
        self.emit(session, Event::Reply(Reply { text: text.into(), kind: ReplyKind::Final, draft: None }))
            .await;
    }

    async fn request(&self, session: &SessionId, kind: RequestKind) -> RequestId {
        let id = RequestId::of("call", 0);
        let request = Request::new(id.clone(), kind, bot().principal(ids::ANA));
        self.emit(session, Event::RequestOpened(request)).await;
        id
    }

    /// A thread in which Ana's mention has started a turn.
    async fn conversation(&self) -> (Message, SessionId) {
        let root = self.slack.user(ids::ANA).mention(ids::GENERAL, "hello").await.unwrap().message;
        self.begin_turn(&session_of(&root), Origin::Person).await;
        (root.clone(), session_of(&root))
    }
}
