use ring::hmac;
use serde_json::json;

use super::*;
use crate::{Ack, Delivery, PairOrder};

fn kinds(bodies: &[Value]) -> Vec<&str> {
    bodies
        .iter()
        .map(|body| body["event"]["subtype"].as_str().or(body["event"]["type"].as_str()).unwrap())
        .collect()
}

#[tokio::test(start_paused = true)]
async fn a_mention_arrives_as_a_signed_pair_in_the_chosen_order() {
    let bot = Bot::new();
    let posted = bot.question().await;
    let requests = bot.inbox.take();
    let key = hmac::Key::new(hmac::HMAC_SHA256, bot.slack.signing_secret().as_bytes());
    let signature = hex::decode(&requests[0].headers()["x-slack-signature"].as_bytes()[3..]).unwrap();
    hmac::verify(&key, &[b"v0:1800000000:", &requests[0].body()[..]].concat(), &signature).unwrap();
    let [message, mention] = [0, 1].map(|index| &posted.events[index].body);
    assert_eq!(message["event"]["ts"], mention["event"]["ts"]);
    assert_ne!(message["event_id"], mention["event_id"]);
    assert_eq!(
        (&message["event"]["channel_type"], &mention["event"]["channel_type"]),
        (&json!("channel"), &Value::Null)
    );

    bot.slack.configure(|settings| settings.pair_order = PairOrder::MentionFirst);
    bot.question().await;
    bot.slack.user(ids::ANA).dm(&format!("<@{}>", ids::BOT_USER)).await.unwrap();
    assert_eq!(kinds(&bot.inbox.bodies()), ["app_mention", "message", "message"]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_event_is_retried_at_once_after_one_minute_and_after_five() {
    let bot = Bot::new();
    bot.inbox.answer(500, "");
    bot.slack.user(ids::ANA).dm("hi").await.unwrap();
    pass(3_600).await;
    let requests = bot.inbox.take();
    let column = |name| {
        Vec::from_iter(requests.iter().map(|it| it.headers().get(name).map_or("", |it| it.to_str().unwrap())))
    };
    assert_eq!(column("x-slack-retry-num"), ["", "1", "2", "3"]);
    assert_eq!(column("x-slack-retry-reason")[1], "http_error");
    assert_eq!(column("x-slack-request-timestamp"), ["1800000000", "1800000000", "1800000060", "1800000360"]);
    assert!(requests.iter().all(|request| request.body() == requests[0].body()));
}

#[tokio::test(start_paused = true)]
async fn an_app_has_three_seconds_to_answer() {
    let bot = Bot::new();
    bot.slack.connect(Endpoint::callback(|_| async {
        pass(4).await;
        Ok(Response::default())
    }));
    assert_eq!(bot.slack.user(ids::ANA).dm("hi").await.unwrap().acks, [Ack::TimedOut]);
}

#[tokio::test(start_paused = true)]
async fn the_retry_can_be_the_only_copy() {
    let bot = Bot::new();
    bot.slack.user(ids::ANA).dm("hi").delivery(Delivery::RetryOnly).await.unwrap();
    let requests = bot.inbox.take();
    assert_eq!((requests.len(), requests[0].headers()["x-slack-retry-num"].as_bytes()), (1, &b"1"[..]));
}

#[tokio::test(start_paused = true)]
async fn posts_edits_and_deletions_are_echoed() {
    let bot = Bot::new();
    let ana = bot.slack.user(ids::ANA);
    let root = ana.post(ids::GENERAL, "one").await.unwrap();
    let reply = bot.post(json!({ "thread_ts": root.ts, "text": "two" })).await;
    pass(1).await;
    ana.edit(&root, "three").await.unwrap();
    ana.delete(&root).await.unwrap();
    ana.delete(&reply).await.unwrap();
    let bodies = bot.inbox.bodies();
    assert_eq!(
        kinds(&bodies),
        ["message", "message", "message_changed", "message_changed", "message_deleted"]
    );
    assert_eq!(bodies[1]["event"]["bot_id"], ids::BOT_ID);
    assert_eq!(bodies[2]["event"]["previous_message"]["text"], "one");
    assert_eq!(bodies[3]["event"]["message"]["subtype"], "tombstone");
}

#[tokio::test(start_paused = true)]
async fn a_guests_envelope_names_their_side_and_the_authorization_ours() {
    let bot = Bot::new();
    let guest = bot.slack.user(ids::GUEST);
    assert!(guest.post(ids::GENERAL, "hi").await.is_err());
    let body = &guest.mention(ids::SHARED, "hi").await.unwrap().events[1].body;
    assert_eq!([&body["team_id"], &body["event"]["user_team"]], [ids::PARTNER_TEAM; 2]);
    assert_eq!(body["authorizations"][0]["team_id"], ids::TEAM);
}

#[tokio::test(start_paused = true)]
async fn each_app_gets_its_own_events() {
    let (bot, inbox) = (Bot::new(), Inbox::default());
    let app = bot.slack.add_app("Second");
    bot.slack.install(&app.id, ids::TEAM);
    bot.slack.connect_app(&app.id, inbox.endpoint());
    bot.slack.user(ids::ANA).with_app(&app.id).mention(ids::GENERAL, "hi").await.unwrap();
    assert_eq!(kinds(&inbox.bodies()), ["message", "app_mention"]);
    assert_eq!(kinds(&bot.inbox.bodies()), ["message"]);
    assert_ne!(app.signing_secret, bot.slack.signing_secret());
}
