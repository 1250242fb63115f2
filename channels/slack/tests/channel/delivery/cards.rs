use std::time::Duration;

use threadline_protocol::{TaskOutcome, TurnOutcome};
use threadline_simulator::{ChannelKind, Fault, When, ids};
use threadline_slack::address::Thread;

use threadline_delivery::Extensions;
use threadline_testkit::delivery::*;

use super::{done, rows};
use crate::assert_fault_fired;

fn writes(rig: &Rig) -> Vec<String> {
    rig.methods().into_iter().filter(|method| method.starts_with("chat.")).collect()
}

#[tokio::test(start_paused = true)]
async fn the_card_appears_at_once_and_is_final_before_the_reply() {
    let mut rig = Rig::new().await;
    let began = rig.now();
    rig.show([started(), task(1), interim("On it")]).await;
    rig.show([done(1), reply("Done"), ended(TurnOutcome::Replied)]).await;
    assert_eq!(rig.now(), began);
    assert_eq!(writes(&rig), [POST, POST, UPDATE, POST]);
    assert_eq!(rows(&rig.posts()[0]), ["complete"]);
    assert!(rig.slack.refused_calls().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_burst_is_coalesced_and_a_timer_writes_what_was_put_off() {
    let mut rig = Rig::new().await;
    rig.show([started()]).await;
    for event in (0..32).map(task).chain((0..31).map(done)) {
        rig.update([event], working()).await;
        rig.step().await;
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    rig.settle().await;
    assert_eq!(writes(&rig), [POST, UPDATE, UPDATE]);
    assert_eq!(rows(&rig.posts()[0]).iter().filter(|row| **row == "complete").count(), 31);
    rig.show([threadline_protocol::Event::TurnWaiting]).await;
    assert_eq!(writes(&rig).len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_passing_state_gets_two_tries_and_the_final_one_as_many_as_it_takes() {
    let mut rig = Rig::new().await;
    rig.show([started(), task(1), task(2)]).await;
    rig.slack.inject(UPDATE, Fault::ServerError(500), When::Next(9));
    rig.show([done(1)]).await;
    assert_eq!(rig.slack.call_count(UPDATE), 2);
    rig.update([done(2), reply("Done"), ended(TurnOutcome::Replied)], working()).await;
    rig.step().await;
    assert_eq!(rig.texts()[1], "Done");
    rig.settle().await;
    assert_eq!((rows(&rig.posts()[0]), rig.posts().len()), (vec!["complete"; 2], 2));
}

#[tokio::test(start_paused = true)]
async fn the_final_state_lands_though_its_timer_was_refused_behind_a_bare_status() {
    let mut rig = Rig::new().await;
    rig.show([started(), task(1)]).await;
    rig.slack.inject(UPDATE, Fault::ServerError(500), When::Next(1));
    let _fault =
        rig.local.probe.fail_once(threadline_local_ports::Fault::Before, |call| call.resource == "timers");
    rig.update([done(1), ended(TurnOutcome::Silent)], working()).await;
    rig.show([]).await;
    assert_fault_fired(&rig.slack, UPDATE);
    assert_eq!(rows(&rig.posts()[0]), ["complete"]);
}

#[tokio::test(start_paused = true)]
async fn a_hanging_card_holds_up_the_reply_only_briefly() {
    let mut rig = Rig::new().await;
    rig.show([started(), task(1)]).await;
    rig.slack.inject(UPDATE, Fault::Hang, When::Next(3));
    rig.show([done(1), reply("Done"), ended(TurnOutcome::Replied)]).await;
    assert_fault_fired(&rig.slack, UPDATE);
    let posts = rig.slack.calls(POST);
    assert!(posts[1].at - posts[0].at < Duration::from_secs(3));
    assert_eq!(rows(&rig.posts()[0]), ["complete"]);
}

#[tokio::test(start_paused = true)]
async fn a_deleted_card_is_recreated_once_even_across_a_kill() {
    let mut rig = Rig::new().await;
    rig.show([started(), task(1)]).await;
    let request = http::Request::post("/api/chat.delete")
        .header("authorization", format!("Bearer {}", rig.slack.bot_token()))
        .header("content-type", "application/x-www-form-urlencoded");
    let body = format!("channel={}&ts={}", ids::GENERAL, rig.posts()[0].ts);
    rig.slack.call(request.body(body.into()).unwrap()).await.unwrap();
    assert!(rig.posts().is_empty());
    rig.slack.inject(POST, Fault::StoredThenHang, When::Next(1));
    rig.update([done(1)], working()).await;
    rig.kill_and_restart().await;
    rig.settle().await;
    assert_fault_fired(&rig.slack, POST);
    assert_eq!(rig.posts().iter().map(rows).collect::<Vec<_>>(), [["complete"]]);
}

#[tokio::test(start_paused = true)]
async fn new_work_after_all_rows_ended_gets_a_fresh_card() {
    let mut rig = Rig::new().await;
    rig.show([started(), task(1)]).await;
    rig.show([done(1), task(2)]).await;
    assert_eq!(rig.posts().iter().map(rows).collect::<Vec<_>>(), [["complete"], ["in_progress"]]);
}

#[tokio::test(start_paused = true)]
async fn an_error_shows_only_where_the_audience_is_known_to_be_private() {
    for (channel, looked_up, shown) in
        [(ids::PRIVATE, true, true), (ids::PRIVATE, false, false), (ids::GENERAL, true, false)]
    {
        let mut rig = Rig::with(channel, |_| {}, Extensions::default()).await;
        if !looked_up {
            rig.slack.inject("conversations.info", Fault::ServerError(500), When::Always);
        }
        rig.show([started(), task(1), settled(1, TaskOutcome::Failed)]).await;
        assert_eq!(rig.posts()[0].visible_text().contains("The summary"), shown, "{channel}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_is_kept_from_a_private_channel_that_outsiders_read() {
    let mut rig = Rig::new().await;
    let channel = rig.slack.add_channel(
        ids::TEAM,
        "deal",
        ChannelKind::Private,
        &[ids::ANA, ids::GUEST, ids::BOT_USER],
    );
    rig.root = rig.slack.user(ids::ANA).post(&channel, "hello").await.unwrap().message;
    rig.session = address(&channel, Thread::Under(rig.root.ts.clone())).session();
    rig.show([started(), task(1), settled(1, TaskOutcome::Failed)]).await;
    assert_eq!(rig.texts(), ["Task 1 · Failed"]);
}
