use serde_json::json;

use super::*;
use crate::{Fault, When};

const POST: &str = "chat.postMessage";

async fn statuses(bot: &Bot, calls: usize) -> Vec<u16> {
    let mut statuses = Vec::new();
    for _ in 0..calls {
        let reply = bot.raw(POST, in_general(json!({ "text": "a" }))).await;
        statuses.push(reply.map_or(0, |reply| reply.status().as_u16()));
    }
    statuses
}

#[tokio::test(start_paused = true)]
async fn faults_hit_calls_in_turn_and_only_some_store_the_post() {
    let bot = Bot::new();
    for fault in [
        Fault::RateLimited(30),
        Fault::ServerError(503),
        Fault::Refuse("fatal_error"),
        Fault::Dropped,
        Fault::StoredThenError(500),
        Fault::StoredThenDropped,
    ] {
        bot.slack.inject(POST, fault, When::Next(1));
    }
    assert_eq!(statuses(&bot, 7).await, [429, 503, 200, 0, 500, 0, 200]);
    assert_eq!((bot.slack.history(ids::GENERAL).len(), bot.slack.call_count(POST)), (3, 7));

    bot.slack.inject(POST, Fault::Dropped, When::Always);
    bot.slack.clear_faults();
    assert_eq!(statuses(&bot, 1).await, [200]);
}

#[tokio::test(start_paused = true)]
async fn a_hanging_call_is_stored_and_visible_to_waiters() {
    let bot = Bot::new();
    bot.slack.inject("*", Fault::Latency(Duration::from_secs(2)), When::Always);
    bot.slack.inject(POST, Fault::StoredThenHang, When::Nth(1));
    tokio::select! {
        _ = statuses(&bot, 1) => panic!("it was answered"),
        calls = bot.slack.wait_for_calls(POST, 1) => assert_eq!(calls[0].at.as_secs(), 1_800_000_002),
    }
    assert_eq!(bot.slack.history(ids::GENERAL).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn periodic_and_random_faults_repeat_for_a_seed() {
    let run = async |when| {
        let bot = Bot::new();
        bot.slack.inject(POST, Fault::ServerError(500), when);
        statuses(&bot, 40).await
    };
    assert_eq!(run(When::Every(2)).await[..4], [200, 500, 200, 500]);
    let random = run(When::Rate(0.5)).await;
    assert!(random.contains(&200) && random.contains(&500));
    assert_eq!(random, run(When::Rate(0.5)).await);
}

#[tokio::test(start_paused = true)]
async fn tiers_are_enforced_on_request() {
    let bot = Bot::new();
    bot.slack.configure(|settings| settings.rate_limits = true);
    let read = async || bot.raw("conversations.history", in_general(json!({}))).await.unwrap();
    for _ in 0..50 {
        assert_eq!(read().await.status(), 200);
    }
    pass(20).await;
    assert_eq!(read().await.headers()["retry-after"], "40");
    pass(40).await;
    assert_eq!(read().await.status(), 200);
}

#[tokio::test]
async fn a_dropped_connection_is_an_error_over_a_real_socket() {
    let slack = Slack::serve(Options::default()).await.unwrap();
    slack.inject(POST, Fault::StoredThenDropped, When::Next(1));
    let request = threadline_net::client().post(slack.api_base_url() + POST).bearer_auth(slack.bot_token());
    let sent = async { request.json(&in_general(json!({ "text": "a" }))).send().await?.bytes().await };
    assert!(sent.await.is_err());
    assert_eq!(slack.history(ids::GENERAL).len(), 1);
}
