//! A mention gets exactly one reply and no false failure notice, whatever goes wrong on the way.

use threadline_simulator::{Delivery, Fault, When, ids};

use super::backend::Answer;
use super::rig::Dev;
use crate::{assert_fault_fired, assert_has};

#[tokio::test]
async fn a_follow_up_continues_the_conversation_and_a_dm_is_answered() {
    let dev = Dev::started("").await;
    let thread = dev.mention("hello").await;
    dev.assert_only_reply(&thread, "Re: hello").await;
    assert_has(&dev.backend.seen().asked[1].all(), "Re: hello");

    let dm = dev.ana().dm("psst").await.unwrap().message;
    dev.assert_only_reply(&dm, "Re: psst").await;
    assert_eq!(dev.backend.seen().asked.len(), 4);
    assert!(dev.slack.refused_calls().is_empty(), "{:?}", dev.slack.refused_calls());
}

#[tokio::test]
async fn when_only_slacks_retry_arrives() {
    let dev = Dev::started("").await;
    let posted = dev.ana().mention(ids::GENERAL, "hello").delivery(Delivery::RetryOnly).await.unwrap();
    dev.assert_only_reply(&posted.message, "Re: hello").await;
}

#[tokio::test]
async fn when_the_event_comes_again_after_a_restart() {
    let mut dev = Dev::started("").await;
    let posted = dev.ana().mention(ids::GENERAL, "hello").await.unwrap();
    dev.slack.wait_for_reply(&posted.message).await;
    dev.restart().await;
    assert!(dev.slack.redeliver(&posted.events).await.iter().all(|ack| ack.is_ok()));
    dev.assert_only_reply(&posted.message, "Re: hello").await;
    assert_eq!(dev.backend.seen().asked.len(), 2);
}

async fn with_a_faulty_post(fault: Fault) {
    let dev = Dev::started("").await;
    dev.slack.inject("chat.postMessage", fault, When::Next(1));
    dev.assert_only_reply(&dev.mention("hello").await, "Re: hello").await;
    assert!(dev.slack.calls("chat.postMessage")[0].fault.is_some());
    assert_eq!(dev.backend.seen().asked.len(), 2);
}

#[tokio::test]
async fn when_the_post_meets_a_429() {
    with_a_faulty_post(Fault::RateLimited(1)).await;
}

#[tokio::test]
async fn when_the_post_meets_a_500() {
    with_a_faulty_post(Fault::ServerError(500)).await;
}

#[tokio::test]
async fn when_the_post_is_stored_and_the_connection_drops() {
    with_a_faulty_post(Fault::StoredThenDropped).await;
}

#[tokio::test]
async fn when_killed_just_after_the_200() {
    let mut dev = Dev::new("").await;
    // The input is then still in the queue when the kill comes.
    dev.settings.insert("THREADLINE_DEV_DELAYS", "dynamodb=5000".to_owned());
    dev.start().await;
    let thread = dev.mention("hello").await;
    dev.settings.remove("THREADLINE_DEV_DELAYS");
    dev.restart().await;
    dev.assert_only_reply(&thread, "Re: hello").await;
}

#[tokio::test]
async fn when_killed_during_the_model_call() {
    let mut dev = Dev::started("").await;
    dev.backend.answer(|_| Answer::Hang);
    let thread = dev.mention("hello").await;
    dev.backend.wait_until(|seen| !seen.asked.is_empty()).await;
    dev.backend.answer(|asked| asked.echo());
    dev.restart().await;
    dev.assert_only_reply(&thread, "Re: hello").await;
}

#[tokio::test]
async fn when_killed_just_after_slack_stored_the_post() {
    let mut dev = Dev::started("").await;
    dev.slack.inject("chat.postMessage", Fault::StoredThenHang, When::Next(1));
    let thread = dev.mention("hello").await;
    dev.slack.wait_for_reply(&thread).await;
    dev.restart().await;
    assert_fault_fired(&dev.slack, "chat.postMessage");
    dev.assert_only_reply(&thread, "Re: hello").await;
}

#[tokio::test]
async fn a_reply_of_a_megabyte_arrives_unchanged_as_one_snippet_even_through_a_kill() {
    let mut dev = Dev::started("").await;
    let long = (0..100_000).map(|line| format!("zeile ü{line}")).collect::<Vec<_>>().join("\n");
    let answer = long.clone();
    dev.backend.answer(move |_| Answer::say(&answer));
    dev.slack.inject("files.completeUploadExternal", Fault::StoredThenHang, When::Next(1));
    let thread = dev.mention("write a book").await;
    dev.slack.wait_for_reply(&thread).await;
    dev.restart().await;
    assert_fault_fired(&dev.slack, "files.completeUploadExternal");

    let [reply] = &dev.all_replies(&thread, "attached file").await[..] else { panic!("not one reply") };
    assert_eq!(reply.files[0].name, "response.md");
    assert!(dev.slack.file_content(&reply.files[0].id).unwrap() == long);
}
