//! The log says which session, turn and error, and never what was said or a secret.

use axum::http::StatusCode;
use serde_json::json;
use threadline_simulator::{Fault, When};

use super::backend::Answer;
use super::rig::{Dev, MODEL_KEY};
use crate::{assert_fault_fired, assert_has, assert_lacks, error_id};

#[tokio::test]
async fn a_failed_turn_is_logged_with_its_ids_and_the_thread_stays_usable() {
    let mut dev = Dev::new("").await;
    dev.settings.insert("THREADLINE_LOG", "error".to_owned());
    dev.start().await;
    dev.backend.answer(|_| Answer::Fail(StatusCode::UNAUTHORIZED));
    let thread = dev.mention("hello").await;
    let [notice] = &dev.all_replies(&thread, "error id").await[..] else { panic!("not one notice") };

    let log = dev.log();
    let line = log.lines().find(|line| line.contains(error_id(&notice.text))).expect("the id is logged");
    for part in ["session=", &thread.ts, "turn=", "trace=", "401"] {
        assert_has(line, part);
    }
}

#[tokio::test]
async fn one_trace_id_runs_through_all_three_functions() {
    let dev = Dev::started("").await;
    let thread = dev.ana().dm("hello").await.unwrap().message;
    dev.slack.wait_for_reply(&thread).await;
    dev.wait_for_log("reply_ms").await;

    let log = dev.log();
    let replied = log.lines().find(|line| line.contains("reply_ms")).unwrap();
    let trace = replied.split_once("trace=").expect("a trace id").1.trim_start_matches('"');
    let trace = trace.split(['"', ' ', '}']).next().unwrap();
    for mark in ["ack_ms", "run{"] {
        assert!(
            log.lines().any(|line| line.contains(mark) && line.contains(trace)),
            "no {mark} with {trace}"
        );
    }
}

#[tokio::test]
async fn an_undeliverable_reply_is_a_notice_whose_id_is_logged_and_the_model_is_told() {
    let dev = Dev::started("").await;
    dev.slack.inject("chat.postMessage", Fault::Refuse("restricted_action"), When::Next(1));
    let thread = dev.mention("hello").await;
    let notice = dev.slack.wait_for_reply(&thread).await.text;
    let id = error_id(&notice);
    let wording = "I finished, but couldn't deliver my answer in Slack";
    assert_eq!(notice, format!("{wording} (error id {id}). Please ask me to resend it."));
    dev.assert_only_reply(&thread, &notice).await;

    assert!(dev.log().lines().any(|line| line.contains(id) && line.contains("restricted_action")));
    let asked = dev.backend.seen().asked;
    assert_eq!(asked.len(), 2);
    assert_has(&asked[1].all(), "nobody saw it");
}

#[tokio::test]
async fn even_at_debug_level_and_through_faults_no_text_or_secret_is_logged() {
    let mut dev = Dev::new("[telegram]\nallow = \"anyone\"").await;
    dev.add_tool("lookup", "");
    dev.backend.answer(|asked| match asked.result() {
        None => Answer::call("lookup", json!({ "query": "zebra input" })),
        Some(_) => Answer::say("zebra answer"),
    });
    dev.start().await;
    dev.slack.inject("chat.postMessage", Fault::Dropped, When::Next(1));
    dev.slack.inject("chat.postMessage", Fault::Refuse("msg_too_long"), When::Next(1));
    dev.telegram.inject("sendMessage", Fault::Dropped, When::Next(1));
    dev.telegram.inject("sendChatAction", Fault::Dropped, When::Always);

    let (thread, chat) = (dev.mention("zebra question").await, dev.telegram.private(1));
    chat.send("zebra question").await;
    dev.post_signed("application/json", b"{\"type\": [\"zebra\"".to_vec()).await;
    dev.slack.wait_for_reply(&thread).await;
    chat.wait_for_replies(1).await;
    assert_fault_fired(&dev.telegram, "sendMessage");
    assert_fault_fired(&dev.telegram, "sendChatAction");

    let (log, requests) =
        (dev.log(), dev.backend.seen().asked.iter().map(|asked| asked.all()).collect::<String>());
    assert_has(&log, "msg_too_long");
    assert_lacks(&log, "zebra");
    assert_lacks(&log, "lookup succeeded");
    let (slack, telegram) = (&dev.slack, &dev.telegram);
    let telegram_key = telegram.bot_token().rsplit(':').next().unwrap().to_owned();
    for secret in
        [slack.bot_token(), slack.signing_secret(), telegram_key, telegram.webhook_secret(), MODEL_KEY.into()]
    {
        assert_lacks(&log, &secret);
        assert_lacks(&requests, &secret);
    }
}
