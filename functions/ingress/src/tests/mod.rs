mod webhooks;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use serde_json::{Value, json};
use threadline_channel::calls::{DeliveryError, Envelope, Page};
use threadline_channel::ingress::BODY_MAX_BYTES;
use threadline_local_ports::{Fault, LocalInvoke, LocalPorts, SecretMap, Verdict};
use threadline_ports::{Clock, Invoke};
use threadline_protocol::{
    Intake, Payload, Principal, Question, RequestId, RequestKind, SessionId, Timestamp, wire,
};
use threadline_slack::calls::{Call, Modal};
use threadline_slack::inbound::{SIGNATURE_HEADER, TIMESTAMP_HEADER, sign};
use threadline_slack::ingress::socket_payload;
use threadline_slack::{SlackReceiver, controls};
use threadline_telegram::TelegramReceiver;

use crate::{Ingress, Ports};

struct Rig {
    ingress: Ingress,
    local: LocalPorts,
    calls: Arc<Mutex<Vec<Call>>>,
}

fn page(text: &str) -> Page {
    Page {
        status: 302,
        text: text.into(),
        location: Some("https://slack.example/".into()),
        set_cookie: Some("s=1".into()),
    }
}

impl Rig {
    /// Delivery has a modal for `/report` alone.
    fn new() -> Self {
        let local = LocalPorts::in_memory(Clock::simulated(Timestamp(1_000_000)));
        let calls = Arc::new(Mutex::new(Vec::new()));
        let seen = calls.clone();
        let delivery = LocalInvoke::new("delivery", &local.probe, move |payload| {
            let Ok(Envelope::Own { call, .. }) = wire::decode(payload) else {
                panic!("not a channel's own call")
            };
            let call: Call = serde_json::from_value(call).unwrap();
            let answer = match &call {
                Call::OpenModal { modal: Modal::Declared { trigger, .. }, .. } => json!(trigger == "/report"),
                Call::OpenModal { .. } => json!(true),
                _ => json!(page("installing")),
            };
            seen.lock().unwrap().push(call);
            async move { Ok(wire::encode(&Ok::<_, DeliveryError>(answer))) }
        });
        let turn =
            LocalInvoke::new(
                "turn",
                &local.probe,
                |payload| async move { Ok(json!(page(&payload)).to_string()) },
            );
        let secrets = [
            ("SLACK_SIGNING_SECRET", "secret"),
            ("SLACK_SIGNING_SECRET_SUPPORT", "other"),
            ("TELEGRAM_WEBHOOK_SECRET", "hush"),
            ("THREADLINE_WEBHOOK_ON_CALL", "bearer open sesame"),
            ("THREADLINE_WEBHOOK_GITHUB", "hmac X-Hub-Signature-256 It's a Secret to Everybody"),
            ("THREADLINE_WEBHOOK_BILLING", "standard whsec_dGhyZWFkbGluZSdzIHRlc3Qgc2VjcmV0"),
        ];
        let ingress = Ingress::new(
            &[&SlackReceiver, &TelegramReceiver],
            Ports {
                turns: local.turns.clone(),
                delivery: Some(Arc::new(delivery) as Arc<dyn Invoke>),
                turn: Some(Arc::new(turn)),
                secrets: Arc::new(SecretMap::from_iter(secrets)),
                clock: local.clock,
            },
        );
        Self { ingress, local, calls }
    }

    async fn signed(&self, path: &str, secret: &str, body: impl ToString) -> Response<String> {
        let (body, now) = (body.to_string(), self.local.clock.now().as_secs().to_string());
        let request = Request::post(path)
            .header(SIGNATURE_HEADER, sign(secret, &now, body.as_bytes()))
            .header(TIMESTAMP_HEADER, now)
            .header("x-slack-retry-num", "1");
        self.ingress.handle(request.body(body.into()).unwrap()).await
    }

    async fn slack(&self, body: impl ToString) -> u16 {
        self.signed("/slack", "secret", body).await.status().as_u16()
    }

    async fn telegram(&self, secret: &str, body: impl ToString) -> u16 {
        let request = Request::post("/telegram").header(threadline_telegram::SECRET_HEADER, secret);
        self.ingress.handle(request.body(body.to_string().into()).unwrap()).await.status().as_u16()
    }

    async fn get(&self, uri: &str) -> Response<String> {
        self.ingress.handle(Request::get(uri).header("cookie", "a=b").body(Bytes::new()).unwrap()).await
    }
}

fn event(kind: &str, user: &str, text: &str) -> Value {
    json!({
        "type": "event_callback", "token": "legacy", "event_id": kind,
        "authorizations": [{"team_id": "T1", "user_id": "UBOT"}],
        "event": {"type": kind, "user": user, "channel": "C1", "ts": "100.1", "text": text},
    })
}

fn mention() -> Value {
    event("app_mention", "U1", "<@UBOT> hi")
}

fn command(name: &str) -> String {
    format!("command=%2F{name}&text=hi&team_id=T1&user_id=U1&channel_id=C1&trigger_id=1.2")
}

fn click_to_type(session: &str) -> Value {
    let kind =
        RequestKind::Question(Question { prompt: "Why?".into(), options: Vec::new(), free_text: true });
    let request = threadline_protocol::Request::new(RequestId::of("call", 0), kind, Principal::app());
    let actions = &controls::block(&SessionId::new(session), &request)["elements"];
    json!({"type": "block_actions", "team": {"id": "T1"}, "user": {"id": "U1"}, "trigger_id": "1.2", "actions": actions})
}

#[tokio::test(start_paused = true)]
async fn a_mention_is_stored_with_one_call_even_when_only_its_retry_arrives() {
    let rig = Rig::new();
    assert_eq!(rig.slack(mention()).await, 200);
    assert_eq!(rig.local.probe.counts().total, 1);
    let Intake::Payload(Payload { endpoint, json: payload, .. }) =
        wire::decode(&rig.local.turns.peek()[0].body).unwrap()
    else {
        panic!("not from Slack")
    };
    assert_eq!(endpoint, "default");
    assert!(payload.get().contains("<@UBOT> hi") && !payload.get().contains("legacy"));
}

#[tokio::test(start_paused = true)]
async fn the_two_copies_of_a_mention_are_queued_once() {
    let rig = Rig::new();
    assert_eq!([rig.slack(event("message", "U1", "<@UBOT> hi")).await, rig.slack(mention()).await], [200; 2]);
    assert_eq!(rig.local.turns.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn there_is_no_200_until_the_queue_has_the_input() {
    let rig = Rig::new();
    let _fault = rig.local.probe.fail_once(Fault::Before, |_| true);
    assert_eq!(rig.slack(mention()).await, 503);
    assert_eq!((rig.slack(mention()).await, rig.local.turns.len()), (200, 1));
}

#[tokio::test(start_paused = true)]
async fn what_can_never_matter_is_acknowledged_without_aws() {
    let rig = Rig::new();
    for body in
        [event("message", "UBOT", "my reply"), json!({"type": "app_rate_limited"}), json!({"type": "novel"})]
    {
        assert_eq!(rig.slack(body).await, 200);
    }
    assert_eq!(rig.slack("ssl_check=1&token=x").await, 200);
    let unsigned = Request::post("/slack").body("ssl_check=1".into()).unwrap();
    assert_eq!(rig.ingress.handle(unsigned).await.status(), 200);
    let challenge =
        rig.signed("/slack", "secret", json!({"type": "url_verification", "challenge": "abc"})).await;
    assert_eq!(challenge.body(), "abc");
    assert_eq!(rig.local.probe.counts().total, 0);
}

#[tokio::test(start_paused = true)]
async fn each_bot_is_checked_against_its_own_secret() {
    let rig = Rig::new();
    for (path, secret, status) in [
        ("/slack", "other", 401),
        ("/slack/support", "secret", 401),
        ("/slack/unknown", "secret", 404),
        ("/slack/support", "other", 200),
    ] {
        assert_eq!(rig.signed(path, secret, mention()).await.status(), status, "{path}");
    }
    let unsigned = Request::post("/slack").body(mention().to_string().into()).unwrap();
    assert_eq!((rig.ingress.handle(unsigned).await.status().as_u16(), rig.local.turns.len()), (401, 1));
}

#[tokio::test(start_paused = true)]
async fn a_megabyte_passes_and_an_oversized_or_malformed_body_does_not() {
    let rig = Rig::new();
    assert_eq!(rig.slack(event("app_mention", "U1", &"a".repeat(BODY_MAX_BYTES))).await, 413);
    assert_eq!([rig.slack("{\"type\":").await, rig.slack("").await], [400; 2]);
    assert_eq!(rig.get("/slack").await.status(), 405);
    assert_eq!(rig.get("/elsewhere").await.status(), 404);
    assert_eq!(rig.local.probe.counts().total, 0);
    assert_eq!(rig.slack(event("app_mention", "U1", &"a".repeat(1 << 20))).await, 200);
}

#[tokio::test(start_paused = true)]
async fn the_answer_modal_opens_without_queueing_and_only_for_its_own_installation() {
    let rig = Rig::new();
    assert_eq!(rig.slack(click_to_type("slack:default:T2:C1:100.1")).await, 200);
    assert!(rig.calls.lock().unwrap().is_empty());
    assert_eq!(rig.slack(click_to_type("slack:default:T1:C1:100.1")).await, 200);
    assert!(matches!(rig.calls.lock().unwrap()[..], [Call::OpenModal { modal: Modal::Answer { .. }, .. }]));
    assert!(rig.local.turns.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_command_opens_its_declared_modal_or_else_is_queued_with_an_empty_200() {
    let rig = Rig::new();
    assert_eq!((rig.slack(command("report")).await, rig.local.turns.len()), (200, 0));
    let response = rig.signed("/slack", "secret", command("ask")).await;
    assert_eq!((response.status().as_u16(), &**response.body(), rig.local.turns.len()), (200, "", 1));
}

#[tokio::test(start_paused = true)]
async fn a_slow_delivery_function_does_not_cost_a_command_its_deadline() {
    let rig = Rig::new();
    rig.local.probe.set_hook(|call| Verdict {
        delay_before: Duration::from_secs(if call.operation == "Invoke" { 60 } else { 0 }),
        ..Verdict::default()
    });
    let began = rig.local.clock.now();
    assert_eq!((rig.slack(command("ask")).await, rig.local.turns.len()), (200, 1));
    assert!(rig.local.clock.now().since(began) < Duration::from_secs(3));
    assert_eq!((rig.local.probe.counts().of("Invoke"), rig.calls.lock().unwrap().len()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_socket_payload_takes_the_same_way_without_a_signature() {
    let rig = Rig::new();
    let _fault = rig.local.probe.fail_once(Fault::Before, |_| true);
    let accept = async || {
        rig.ingress
            .accept("slack", socket_payload("default", &mention().to_string(), rig.ingress.services()).await?)
            .await
    };
    assert!(accept().await.is_err());
    accept().await.unwrap();
    assert_eq!(rig.local.turns.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_telegram_update_needs_the_secret_and_is_queued_once() {
    let rig = Rig::new();
    let update = json!({"update_id": 1, "message": {"message_id": 1, "chat": {"id": 7}, "from": {"id": 7}, "text": "hi"}});
    assert_eq!([rig.telegram("wrong", &update).await, rig.telegram("", &update).await], [401; 2]);
    assert_eq!([rig.telegram("hush", "{").await, rig.telegram("hush", "{}").await], [400; 2]);
    assert_eq!(rig.telegram("hush", json!({"update_id": 2, "poll": {}})).await, 200);
    assert!(rig.local.turns.is_empty());
    assert_eq!([rig.telegram("hush", &update).await, rig.telegram("hush", &update).await], [200; 2]);
    assert_eq!(rig.local.turns.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_groups_move_to_a_supergroup_is_queued_though_it_has_no_text() {
    let rig = Rig::new();
    let moved =
        json!({"message_id": 1, "chat": {"id": -1005}, "from": {"id": 7}, "migrate_from_chat_id": -5});
    assert_eq!(rig.telegram("hush", json!({"update_id": 1, "message": moved})).await, 200);
    assert_eq!(rig.local.turns.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_oauth_hop_goes_to_the_function_that_owns_the_token_and_comes_back_as_plain_text() {
    let rig = Rig::new();
    let install = rig.get("/oauth/slack/support?code=1").await;
    let expected =
        Call::OAuth { endpoint: "support".into(), query: "code=1".into(), cookie: Some("a=b".into()) };
    assert_eq!(rig.calls.lock().unwrap()[..], [expected]);
    assert_eq!(install.status(), 302);
    let headers =
        ["location", "set-cookie", "cache-control", "content-type"].map(|name| &install.headers()[name]);
    assert_eq!(headers, ["https://slack.example/", "s=1", "no-store", "text/plain; charset=utf-8"]);
    assert_eq!(rig.get("/oauth/connection?state=x").await.body(), r#"{"oauth_connection":"state=x"}"#);
}
