use threadline_protocol::{Question, RequestKind};
use threadline_simulator::Endpoint;
use threadline_slack::calls::{Identity, Modal};

use super::*;

impl World {
    pub(super) async fn web_api(&self, method: &str, arguments: Value) -> Result<Value, DeliveryError> {
        self.ask(Call::WebApi { bot: bot(), method: method.into(), arguments }).await
    }

    /// The payload of a global shortcut that this person has just used.
    async fn shortcut(&self, user: &str) -> Value {
        let (sender, mut received) = tokio::sync::mpsc::unbounded_channel();
        self.slack.connect(Endpoint::callback(move |request| {
            sender.send(request.into_body()).unwrap();
            async { Ok(http::Response::default()) }
        }));
        self.slack.user(user).shortcut("report").await.unwrap();
        let form: bytes::Bytes = received.recv().await.unwrap();
        serde_json::from_str(&url::form_urlencoded::parse(&form).next().unwrap().1).unwrap()
    }

    async fn open(&self, user: &str, modal: impl FnOnce(Value) -> Modal) -> Result<bool, DeliveryError> {
        let payload = self.shortcut(user).await;
        let trigger_id = payload["trigger_id"].as_str().unwrap().to_owned();
        self.ask(Call::OpenModal { bot: bot(), trigger_id, modal: modal(payload) }).await
    }
}

#[tokio::test(start_paused = true)]
async fn a_hook_calls_only_allowed_methods() {
    let world = World::new("");
    assert_eq!(
        world.web_api("users.info", json!({ "user": ids::ANA })).await.unwrap()["user"]["id"],
        ids::ANA
    );
    for method in [
        "auth.revoke",
        "oauth.v2.access",
        "admin.users.remove",
        "apps.uninstall",
        "users.info/../auth.revoke",
    ] {
        assert_fails(world.web_api(method, Value::Null).await, "may not call");
    }
    assert_fails(world.web_api("auth.test", json!({ "token": "other" })).await, "without a token");
    assert_eq!(world.slack.call_count("*"), 1);
}

#[tokio::test(start_paused = true)]
async fn the_audience_is_looked_up_once_and_is_unknown_when_that_fails() {
    let world = World::new("");
    let delivery = world.start().await;
    let audience =
        |channel: &str| ask::<Audience>(&delivery, CommonCall::Audience { session: session_in(channel) });
    for _ in 0..2 {
        assert_eq!(audience(ids::GENERAL).await, Ok(Audience::Public));
        assert_eq!(audience(ids::PRIVATE).await, Ok(Audience::Private));
    }
    assert_eq!(world.slack.call_count("conversations.info"), 2);
    assert_eq!(audience("C0NOWHERE").await, Ok(Audience::Unknown));
    assert_eq!(
        ask(&delivery, CommonCall::Audience { session: SessionId::new("telegram:7:0") }).await,
        Ok(Audience::Private)
    );
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_uses_its_own_token_or_none_and_reads_no_table() {
    let world = World::new("endpoints = [\"support\"]");
    let identify =
        |endpoint: &str| world.ask(Call::Identify { endpoint: endpoint.into(), installation: None });
    assert_eq!(identify("default").await, Ok(Identity { bot: bot(), user_id: ids::BOT_USER.into() }));
    assert_eq!(identify("support").await, Err(DeliveryError::NoToken));
    assert_eq!(identify("retired").await, Err(DeliveryError::EndpointGone));
    assert_eq!((world.local.probe.counts().total, world.slack.call_count("*")), (0, 1));
    let elsewhere = Call::Identify { endpoint: "default".into(), installation: Some("T0OTHER".into()) };
    assert_eq!(world.ask::<Identity>(elsewhere).await, Err(DeliveryError::NoToken));
}

#[tokio::test(start_paused = true)]
async fn the_answer_modal_repeats_the_question_and_opens_for_this_installation_only() {
    let world = World::new("");
    let (_, session) = world.conversation().await;
    let question = Question { prompt: "Which region?".into(), options: Vec::new(), free_text: true };
    let request = world.request(&session, RequestKind::Question(question)).await;
    let answer = |session, payload| Modal::Answer { session, request: request.clone(), payload };
    assert_eq!(
        world.open(ids::ANA, |it| answer(SessionId::new("slack:default:T9:C1:1.1"), it)).await,
        Ok(false)
    );
    assert_eq!(world.open(ids::ANA, |it| answer(session, it)).await, Ok(true));
    assert!(world.slack.modal(ids::ANA).unwrap().view["blocks"].to_string().contains("Which region?"));
}

#[tokio::test(start_paused = true)]
async fn a_declared_modal_obeys_the_allow_list_and_a_panic_is_contained() {
    let mut world = World::new("allow_users = [\"U0ANA\"]");
    let view = json!({ "type": "modal", "title": { "type": "plain_text", "text": "Report" }, "blocks": [{ "type": "divider" }] });
    world.extensions = Extensions::default()
        .modal("report", move |_| Some(view.clone()))
        .modal("broken", |_| panic!("oops"));
    let declared =
        |trigger: &'static str| move |payload| Modal::Declared { trigger: trigger.into(), payload };
    assert_eq!(world.open(ids::BEN, declared("report")).await, Ok(false));
    assert_eq!(world.open(ids::ANA, declared("undeclared")).await, Ok(false));
    assert_fails(world.open(ids::ANA, declared("broken")).await, "panicked");
    assert_eq!(world.open(ids::ANA, declared("report")).await, Ok(true));
    assert_eq!(world.slack.call_count("views.open"), 1);
}

#[tokio::test(start_paused = true)]
async fn no_modal_opens_for_an_outsider_whom_the_payload_does_not_place() {
    let mut world = World::new("");
    let view = json!({ "type": "modal", "title": { "type": "plain_text", "text": "Report" }, "blocks": [{ "type": "divider" }] });
    world.extensions = Extensions::default().modal("report", move |_| Some(view.clone()));
    let (_, session) = world.conversation().await;
    for (user, opens) in [(ids::GUEST, false), (ids::BEN, true)] {
        let by_user = |mut payload: Value| {
            (payload["user"], payload["channel"]) = (json!({ "id": user }), json!({ "id": ids::SHARED }));
            payload
        };
        let (session, request) = (session.clone(), RequestId::of("call", 0));
        let answer = |payload| Modal::Answer { session, request, payload: by_user(payload) };
        let declared = |payload| Modal::Declared { trigger: "report".into(), payload: by_user(payload) };
        assert_eq!(
            [world.open(ids::ANA, answer).await, world.open(ids::ANA, declared).await],
            [Ok(opens), Ok(opens)]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_from_a_newer_release_is_retried_and_junk_is_not() {
    let delivery = World::new("").start().await;
    for (payload, words) in [(r#"{"v":99,"body":1}"#, "temporarily unavailable"), ("{}", "invalid argument")]
    {
        assert_fails::<()>(wire::decode(delivery.invoke(payload.as_bytes()).await).unwrap(), words);
    }
}
