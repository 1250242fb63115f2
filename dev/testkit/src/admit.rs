//! Admit over the local ports, with a scripted delivery function.

use std::sync::{Arc, Mutex};

use futures::FutureExt;
use serde_json::{Value, json};
use threadline_agent::Agent;
use threadline_channel::Channels;
use threadline_channel::calls::{Call, DeliveryError, Envelope};
use threadline_local_ports::{LocalInvoke, LocalPorts, QueueSpec};
use threadline_ports::{Clock, Outgoing, PortError, Queue, SecretMap};
use threadline_protocol::{
    Dispatch, Dispatched, InputBody, Intake, Message, Payload, Principal, Request, RequestId, RequestKind,
    SessionId, Start, Timestamp, Wake, wire,
};
use threadline_slack::calls::Call as SlackCall;
use threadline_telegram::Call as TelegramCall;
use threadline_turn::archive::Archive;
use threadline_turn::{Extensions, Hooks, Ports, TurnFunction};

use crate::SETTINGS;

pub const THREAD: &str = "slack:default:T1:C1:100.1";

/// A call that admit made of delivery.
#[derive(Debug, PartialEq)]
pub enum Asked {
    Common(Call),
    Slack(SlackCall),
    Telegram(TelegramCall),
}

impl Asked {
    fn decode(payload: &str) -> Self {
        match wire::decode(payload).unwrap() {
            Envelope::Common(call) => Self::Common(call),
            Envelope::Own { channel, call } if channel == "slack" => {
                Self::Slack(serde_json::from_value(call).unwrap())
            }
            Envelope::Own { call, .. } => Self::Telegram(serde_json::from_value(call).unwrap()),
        }
    }
}

type Script = Box<dyn Fn(&Asked) -> Option<Result<Value, DeliveryError>> + Send>;

#[derive(Default)]
struct Delivery {
    calls: Vec<Asked>,
    script: Option<Script>,
}

pub struct Rig {
    turn: TurnFunction,
    pub local: LocalPorts,
    pub ports: Ports,
    delivery: Arc<Mutex<Delivery>>,
}

fn usual_answer(call: &Asked) -> Value {
    match call {
        Asked::Slack(SlackCall::Locate { thread, .. }) => json!(thread.session()),
        Asked::Slack(SlackCall::ThreadMessages { .. }) => json!({"messages": [], "partial": false}),
        Asked::Slack(SlackCall::Identify { endpoint, installation }) => {
            let installation = installation.as_deref().unwrap_or("T1");
            json!({"bot": {"endpoint": endpoint, "installation": installation}, "user_id": "UBOT"})
        }
        Asked::Telegram(TelegramCall::Identify) => json!({"id": 9, "is_bot": true, "username": "line_bot"}),
        Asked::Common(Call::FetchFile { file, .. }) => {
            let file =
                json!({"name": file.name, "media_type": "image/png", "size_bytes": 1, "blob": file.id});
            json!({"attachments": [file], "notes": []})
        }
        Asked::Slack(SlackCall::LookUpSender { sender, .. }) => {
            let is_external = sender.is_external.unwrap_or(sender.id == "UOUT");
            with(json!(sender), json!({"is_bot": sender.is_automated, "is_external": is_external}))
        }
        Asked::Slack(SlackCall::Names { users, channel, .. }) => {
            let person = |id| json!({"Ok": {"name": format!("Name of {id}"), "time_zone": "Asia/Tokyo", "is_guest": false}});
            let room = json!({"Ok": {"name": "general", "kind": "public", "is_shared": false}});
            json!({"people": Value::from_iter(users.iter().map(person)), "channel": channel.as_ref().map(|_| room)})
        }
        Asked::Common(Call::Audience { .. }) => json!("private"),
        _ => Value::Null,
    }
}

impl Rig {
    pub fn new(settings: &str) -> Self {
        Self::with_hooks(settings, Hooks::new())
    }

    pub fn with_hooks(settings: &str, hooks: Hooks) -> Self {
        let schedule =
            "---\ncron: \"0 9 * * 1\"\ntimezone: UTC\nchannel_id: C0123456789\n---\nSum up the week.";
        let agent = Agent::from_files(
            [
                ("agent.toml", format!("[model]\nprovider = \"demo\"\n{settings}")),
                ("instructions.md", "Help.".to_owned()),
                ("schedules/weekly.md", schedule.to_owned()),
            ],
            SETTINGS,
        );
        let local = LocalPorts::in_memory(Clock::simulated(Timestamp(1_800_000_000_000)));
        let delivery = Arc::new(Mutex::new(Delivery::default()));
        let scripted = delivery.clone();
        let invoke = LocalInvoke::new("delivery", &local.probe, move |payload| {
            let (call, mut delivery) = (Asked::decode(&payload), scripted.lock().unwrap());
            let answer = delivery.script.as_ref().and_then(|script| script(&call));
            let answer = wire::encode(&answer.unwrap_or_else(|| Ok(usual_answer(&call))));
            delivery.calls.push(call);
            async move { Ok(answer) }
        });
        let no_sandbox = LocalInvoke::new("sandbox", &local.probe, |_| async {
            Err(PortError::bug("Invoke", "admit runs nothing in the sandbox"))
        });
        let ports = Ports {
            sessions: local.sessions.clone(),
            turns: local.turns.clone(),
            timers_queue: local.timers.clone(),
            runs: local.runs.clone(),
            deliveries: local.deliveries.clone(),
            timers: local.timers.clone(),
            blobs: local.blobs.clone(),
            delivery: Arc::new(invoke),
            machines: None,
            sandbox: Arc::new(no_sandbox),
            secrets: Arc::new(SecretMap::default()),
            public_url: None,
            transport: None,
        };
        let channels = Channels(&[&threadline_slack::Slack, &threadline_telegram::Telegram]);
        let turn = TurnFunction::new(
            channels,
            Arc::new(agent.unwrap()),
            Extensions::default().hooks(hooks),
            ports.clone(),
        );
        Self {
            turn: turn.now_or_never().expect("the demo model needs no I/O").unwrap(),
            local,
            ports,
            delivery,
        }
    }

    pub fn script(&self, script: impl Fn(&Asked) -> Option<Result<Value, DeliveryError>> + Send + 'static) {
        self.delivery.lock().unwrap().script = Some(Box::new(script));
    }

    pub async fn enqueue(&self, group: &str, body: String) {
        self.local.turns.send(Outgoing { group: group.into(), dedup: None, body }).await.unwrap();
    }

    /// Hands admit all that is visible as one batch, and returns how many of its messages failed.
    pub async fn next_batch(&self) -> usize {
        let turns = &self.local.turns;
        let mut batch = turns.receive().await;
        batch.extend(
            std::iter::repeat_with(|| turns.try_receive()).take_while(|more| !more.is_empty()).flatten(),
        );
        let deadline = self.local.clock.now() + QueueSpec::TURNS.function_timeout;
        let failed = self.turn.admit(batch.clone(), deadline).boxed().await;
        batch
            .iter()
            .filter(|it| !failed.contains(&it.id))
            .for_each(|it| self.local.turns.delete(&it.receipt));
        failed.len()
    }

    pub async fn settle(&self) {
        while !self.local.turns.is_empty() {
            self.next_batch().await;
        }
    }

    /// Returns the number of AWS calls that admit made for it, over all its attempts. The timers that
    /// watch its wake-ups delay nobody, and are left out.
    pub async fn take(&self, intake: Intake) -> u64 {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        self.enqueue("group", wire::encode(&intake)).await;
        self.local.probe.take_counts();
        let watches =
            || self.local.timers.peek().iter().filter(|it| it.body.contains(r#""watch""#)).count() as u64;
        let before = watches();
        self.settle().await;
        self.local.probe.counts().total + before - watches()
    }

    pub fn intake(&self, channel: &str, endpoint: &str, json: &Value) -> Intake {
        let (json, at) = (serde_json::value::to_raw_value(json).unwrap(), self.local.clock.now());
        Intake::Payload(Payload {
            channel: channel.into(),
            endpoint: endpoint.into(),
            trace: "trace".into(),
            at,
            json,
        })
    }

    /// A direct invocation. The error is one that is not worth retrying.
    pub async fn start(&self, start: Start) -> Result<SessionId, String> {
        let answer: Value =
            serde_json::from_str(&self.turn.invoke(json!(start).to_string().as_bytes()).boxed().await)
                .unwrap();
        assert_ne!(answer["retry"], true, "{answer}");
        answer["session"]
            .as_str()
            .map(SessionId::new)
            .ok_or_else(|| answer["error"].as_str().unwrap().to_owned())
    }

    pub async fn telegram(&self, id: i64, kind: &str, content: Value) -> u64 {
        self.take(self.intake("telegram", "", &json!({"update_id": id, kind: content}))).await
    }

    pub async fn chat(&self, id: i64, chat: i64, changes: Value) -> u64 {
        let message = json!({"message_id": id, "chat": {"id": chat}, "from": {"id": 7}, "text": "hi"});
        self.telegram(id, "message", with(message, changes)).await
    }

    pub async fn press(&self, id: i64, user: i64, data: &str) {
        let query = json!({"id": id.to_string(), "from": {"id": user}, "message": {"message_id": 1, "chat": {"id": -5}}, "data": data});
        self.telegram(id, "callback_query", query).await;
    }

    pub fn slack_intake(&self, payload: &Value) -> Intake {
        self.intake("slack", "default", payload)
    }

    pub async fn slack(&self, payload: &Value) -> u64 {
        self.take(self.slack_intake(payload)).await
    }

    pub async fn inputs(&self, session: &str) -> Vec<InputBody> {
        let archive = Archive::new(self.local.sessions.clone(), self.local.blobs.clone());
        let inputs = archive.waiting(&SessionId::new(session)).await.unwrap();
        inputs.into_iter().map(|input| input.body).collect()
    }

    pub async fn messages(&self, session: &str) -> Vec<Message> {
        let message = |body| if let InputBody::Message(message) = body { Some(*message) } else { None };
        self.inputs(session).await.into_iter().filter_map(message).collect()
    }

    pub fn dispatched(&self) -> Vec<Dispatched> {
        self.local
            .deliveries
            .drain()
            .iter()
            .map(|it| wire::decode::<Dispatch>(&it.body).unwrap().body)
            .collect()
    }

    pub fn wakes(&self) -> Vec<Wake> {
        let timeless = |wake| Wake { sent_at: Timestamp(0), ..wake };
        self.local.runs.drain().iter().map(|it| timeless(wire::decode(&it.body).unwrap())).collect()
    }

    /// The calls of delivery since this was last asked, without the look-ups of names.
    pub fn calls(&self) -> Vec<Asked> {
        let mut calls = std::mem::take(&mut self.delivery.lock().unwrap().calls);
        calls.retain(|call| !matches!(call, Asked::Slack(SlackCall::Names { .. })));
        calls
    }

    /// Has `U1` mention the bot in another thread of `C1`, so that both are known, and forgets what came of it.
    pub async fn acquainted(self) -> Self {
        self.slack(&mention(json!({"ts": "50.1"}))).await;
        _ = (self.dispatched(), self.wakes(), self.calls());
        self
    }
}

pub fn with(mut base: Value, changes: Value) -> Value {
    base.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    base
}

pub fn envelope(event: Value) -> Value {
    json!({
        "type": "event_callback", "authorizations": [{"team_id": "T1", "user_id": "UBOT"}], "event": event,
        "is_ext_shared_channel": false,
    })
}

pub fn said(changes: Value) -> Value {
    let event = json!({
        "type": "message", "user": "U1", "channel": "C1", "channel_type": "channel", "ts": "100.1", "text": "hi",
    });
    envelope(with(event, changes))
}

pub fn mention(changes: Value) -> Value {
    said(with(json!({"text": "<@UBOT> *hi*"}), changes))
}

/// The fields of a reply under a person's root.
pub fn in_thread(ts: &str) -> Value {
    json!({"ts": ts, "thread_ts": "100.1", "parent_user_id": "U1"})
}

pub fn click(action: &Value, user: &str) -> Value {
    json!({
        "type": "block_actions", "team": {"id": "T1"}, "user": {"id": user, "team_id": "T1"}, "channel": {"id": "C1"},
        "container": {"message_ts": "100.5", "thread_ts": "100.1"}, "actions": [action],
    })
}

pub fn approve_button(session: &str) -> Value {
    let kind = RequestKind::Approval { tool: "deploy".into(), title: "Deploy".into(), input: json!({}) };
    let request = Request::new(RequestId::of("call", 0), kind, Principal::app());
    threadline_slack::controls::block(&SessionId::new(session), &request)["elements"][0].clone()
}

pub fn command(text: &str) -> Value {
    json!({"command": "/ask", "text": text, "team_id": "T1", "user_id": "U1", "channel_id": "C1", "trigger_id": "1"})
}
