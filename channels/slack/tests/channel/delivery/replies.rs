use std::time::Duration;

use futures::StreamExt;
use threadline_ports::{Outgoing, Queue};
use threadline_protocol::{ErrorId, Failure, Status, TaskOutcome, TurnOutcome};
use threadline_simulator::{Fault, When, ids};
use threadline_slack::address::Thread;
use threadline_slack::calls::Call;
use threadline_testkit::CONNECTORS;

use threadline_delivery::Extensions;
use threadline_testkit::delivery::*;

use crate::assert_fault_fired;

#[tokio::test(start_paused = true)]
async fn a_plain_reply_costs_two_writes_a_post_and_a_status() {
    let mut rig = Rig::new().await;
    rig.turn("**Hi**").await;
    rig.local.probe.take_counts();
    rig.settle().await;
    let counts = rig.local.probe.counts();
    assert_eq!((counts.total, counts.of("UpdateItem"), counts.of("PutItem")), (2, 1, 1));
    assert_eq!(rig.methods(), [POST, STATUS]);
    let [post] = &rig.posts()[..] else { panic!() };
    assert!(post.is_markdown && post.text == "**Hi**");
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_waited_out_in_the_queue_and_holds_up_no_other_thread() {
    let mut rig = Rig::new().await;
    rig.slack.inject(POST, Fault::RateLimited(30), When::Next(1));
    rig.turn("Late").await;
    let began = rig.now();
    rig.step().await;
    let other = rig.slack.user(ids::BEN).post(ids::GENERAL, "hi").await.unwrap();
    rig.session = address(ids::GENERAL, Thread::Under(other.ts.clone())).session();
    rig.turn("Prompt").await;
    rig.step().await;
    assert_eq!((rig.now(), rig.slack.bot_replies(&other).len()), (began, 1));
    rig.settle().await;
    let calls = rig.slack.calls(POST);
    assert!(calls[2].at - calls[0].at >= Duration::from_secs(30));
    assert_eq!((rig.texts(), rig.slack.call_count("conversations.replies")), (vec!["Late".to_owned()], 0));
}

#[tokio::test(start_paused = true)]
async fn model_text_mentions_people_but_notifies_no_channel_and_unfurls_nothing() {
    for allowed in [false, true] {
        let allow = |slack: &mut threadline_slack::config::SlackConfig| {
            (slack.allow_broadcasts, slack.unfurl_links) = (allowed, allowed)
        };
        let mut rig = Rig::with(ids::GENERAL, allow, Extensions::default()).await;
        rig.turn("<!channel> <@U0BEN> see https://example.com").await;
        rig.settle().await;
        let post = rig.posts().remove(0);
        assert_eq!((!post.broadcasts.is_empty(), post.unfurls), (allowed, allowed));
        assert_eq!(post.mentions, [ids::BEN]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_turn_says_so_with_its_id_and_a_cancelled_one_says_nothing() {
    let mut rig = Rig::new().await;
    let failure =
        Failure { id: ErrorId::new("e123"), reason: "The model is overloaded.".into(), at_cap: false };
    rig.show([started(), ended(TurnOutcome::Cancelled), started(), ended(TurnOutcome::Failed(failure))])
        .await;
    let [text] = &rig.texts()[..] else { panic!() };
    assert!(text.contains("e123") && text.contains("The model is overloaded."));
}

#[tokio::test(start_paused = true)]
async fn a_scheduled_runs_first_post_becomes_its_root_once_with_no_interim_words_or_card() {
    for text in ["Report".to_owned(), "a".repeat(13_000)] {
        let mut rig = Rig::new().await;
        rig.session = address(ids::INCIDENTS, Thread::Unanchored("run".into())).session();
        rig.slack.inject(POST, Fault::StoredThenHang, When::Next(1));
        let work = [scheduled(), task(1), interim("On it"), settled(1, TaskOutcome::Completed)];
        rig.show(work).await;
        assert_eq!(rig.slack.call_count("*"), 0);
        rig.update([reply(&text), ended(TurnOutcome::Replied)], Status::Idle).await;
        rig.kill_and_restart().await;
        rig.settle().await;

        assert_fault_fired(&rig.slack, POST);
        let [root] = &rig.slack.history(ids::INCIDENTS)[..] else { panic!() };
        let (table, thread) =
            (rig.local.threads.clone(), address(ids::INCIDENTS, Thread::Under(root.ts.clone())));
        let owner = rig.ask(Call::Locate { thread, root_is_ours: false }).await;
        assert_eq!(owner, Ok(rig.session.clone()));
        assert!(table.database.scan(("", "alias")).next().await.is_some());
        rig.turn("Follow-up").await;
        rig.settle().await;
        let replies = rig.slack.bot_replies(root);
        assert_eq!(
            (replies.len(), &*replies[replies.len() - 1].text),
            (1 + usize::from(text.len() > 12_000), "Follow-up")
        );

        threadline_delivery::forget(CONNECTORS, &table, &[&rig.session]).await.unwrap();
        assert_eq!(table.database.scan(("", "")).count().await, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_from_the_future_waits_and_a_broken_one_does_not_block_the_thread() {
    for (body, replies) in [(r#"{"v":999,"body":1}"#, 0), ("{", 1)] {
        let mut rig = Rig::new().await;
        let message = Outgoing { group: rig.session.group(), dedup: None, body: body.into() };
        rig.local.deliveries.send(message).await.unwrap();
        rig.turn("After").await;
        rig.die_after(Duration::from_secs(600)).await;
        assert_eq!((rig.posts().len(), rig.local.deliveries.len()), (replies, 2 - 2 * replies));
    }
}

#[tokio::test(start_paused = true)]
async fn unreadable_state_does_not_silence_the_thread() {
    let mut rig = Rig::new().await;
    let key = (rig.session.as_str(), "thread");
    rig.local.threads.put(key, &"nonsense", None, threadline_ports::Expect::Anything).await.unwrap();
    rig.turn("Still here").await;
    rig.settle().await;
    assert_eq!(rig.texts(), ["Still here"]);
}

#[tokio::test(start_paused = true)]
async fn a_restart_does_not_cut_a_rate_limit_short() {
    let mut rig = Rig::new().await;
    rig.slack.inject(POST, Fault::RateLimited(30), When::Next(1));
    let began = rig.now();
    rig.turn("Answer").await;
    rig.kill_and_restart().await;
    rig.settle().await;
    assert_eq!((rig.texts(), rig.slack.call_count(POST)), (vec!["Answer".to_owned()], 2));
    assert!(rig.now().since(began) >= Duration::from_secs(30));
}
