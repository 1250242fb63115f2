use std::time::Duration;

use serde_json::json;
use threadline_aws::{Outgoing, Queue};
use threadline_protocol::{Dispatched, ErrorId, Failure, InputKey, Status, TaskOutcome, TurnOutcome};
use threadline_simulator::{Fault, When, ids};
use threadline_slack::address::Thread;
use threadline_twins::Verdict;

use super::rig::*;
use crate::{Extensions, thread};

const SHARE: &str = "files.completeUploadExternal";
const LOOK_UP: &str = "conversations.replies";

#[tokio::test(start_paused = true)]
async fn a_plain_reply_costs_two_writes_a_post_and_a_status() {
    let mut rig = Rig::new().await;
    rig.turn("**Hi**").await;
    rig.twins.probe.take_counts();
    rig.settle().await;
    let counts = rig.twins.probe.counts();
    assert_eq!((counts.total, counts.of("UpdateItem"), counts.of("PutItem")), (2, 1, 1));
    assert_eq!(rig.methods(), [POST, STATUS]);
    let [post] = &rig.posts()[..] else { panic!() };
    assert!(post.is_markdown && post.text == "**Hi**");
}

#[tokio::test(start_paused = true)]
async fn a_repeated_event_is_not_posted_again() {
    let mut rig = Rig::new().await;
    let update = rig.turn("Once").await;
    rig.settle().await;
    tokio::time::sleep(Duration::from_secs(31 * 24 * 3600)).await;
    rig.enqueue(update).await;
    rig.settle().await;
    assert_eq!(rig.texts(), ["Once"]);
}

#[tokio::test(start_paused = true)]
async fn replies_appear_once_and_in_order_whatever_the_post_meets() {
    let faults = [
        Fault::RateLimited(3),
        Fault::ServerError(500),
        Fault::Refuse("service_unavailable"),
        Fault::Dropped,
        Fault::Hang,
        Fault::StoredThenError(502),
        Fault::StoredThenDropped,
        Fault::StoredThenHang,
    ];
    for fault in faults {
        let mut rig = Rig::new().await;
        rig.slack.inject(POST, fault.clone(), When::Nth(2));
        for text in ["One", "Two", "Two"] {
            rig.turn(text).await;
        }
        rig.settle().await;
        assert_eq!(rig.texts(), ["One", "Two", "Two"], "{fault:?}");
        assert!(rig.twins.turns.is_empty());
    }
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
    assert_eq!((rig.texts(), rig.slack.call_count(LOOK_UP)), (vec!["Late".to_owned()], 0));
}

#[tokio::test(start_paused = true)]
async fn after_a_kill_the_post_is_found_at_once_even_pages_into_the_thread() {
    let mut rig = Rig::new().await;
    rig.slack.configure(|settings| settings.page_limit_items = 3);
    for _ in 0..10 {
        rig.slack.user(ids::BEN).reply(&rig.root, "chatter").await.unwrap();
    }
    rig.slack.inject(POST, Fault::StoredThenHang, When::Next(1));
    rig.turn("Once").await;
    rig.kill_and_restart().await;
    rig.step().await;
    assert!(rig.twins.deliveries.is_empty());
    assert_eq!(rig.texts(), ["Once"]);
}

#[tokio::test(start_paused = true)]
async fn another_workers_lease_is_waited_out() {
    let mut rig = Rig::new().await;
    rig.slack.inject(POST, Fault::Hang, When::Next(1));
    rig.turn("Once").await;
    rig.die_after(Duration::from_secs(1)).await;
    rig.settle().await;
    let calls = rig.slack.calls(POST);
    assert!(calls[1].at - calls[0].at >= Duration::from_secs(20));
    assert_eq!(rig.texts(), ["Once"]);
}

#[tokio::test(start_paused = true)]
async fn a_dead_workers_later_posts_stay_in_doubt_when_its_batch_comes_back_in_pieces() {
    let mut rig = Rig::new().await;
    rig.slack.inject(POST, Fault::StoredThenHang, When::Nth(2));
    let updates = [rig.turn("One").await, rig.turn("Two").await];
    rig.kill_and_restart().await;
    rig.twins.deliveries.drain();
    for update in updates {
        rig.enqueue(update).await;
        rig.settle().await;
    }
    assert_eq!(rig.texts(), ["One", "Two"]);
}

#[tokio::test(start_paused = true)]
async fn a_rate_limited_look_up_waits_and_an_impossible_one_posts() {
    for (fault, copies) in [(Fault::RateLimited(60), 1), (Fault::Refuse("missing_scope"), 2)] {
        let mut rig = Rig::new().await;
        rig.slack.inject(POST, Fault::StoredThenDropped, When::Next(1));
        rig.slack.inject(LOOK_UP, fault, When::Next(2));
        rig.turn("Answer").await;
        rig.settle().await;
        assert_eq!(rig.texts(), vec!["Answer"; copies]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_look_up_that_never_works_does_not_cost_the_answer() {
    let mut rig = Rig::new().await;
    rig.slack.inject(POST, Fault::Dropped, When::Next(1));
    rig.slack.inject(LOOK_UP, Fault::RateLimited(60), When::Always);
    rig.turn("Answer").await;
    rig.settle().await;
    assert_eq!(rig.texts(), ["Answer"]);
}

#[tokio::test(start_paused = true)]
async fn another_apps_message_with_our_key_is_not_our_post() {
    let mut rig = Rig::new().await;
    rig.slack.inject(POST, Fault::Dropped, When::Next(1));
    rig.turn("Ours").await;
    rig.step().await;
    let other = rig.slack.install(&rig.slack.add_app("Other").id, ids::TEAM);
    rig.slack.set_member(ids::GENERAL, &other.bot_user_id, true);
    let mut copy = rig.slack.calls(POST).remove(0).args;
    copy["markdown_text"] = json!("Theirs");
    let request = http::Request::post("/api/chat.postMessage")
        .header("authorization", format!("Bearer {}", other.bot_token))
        .header("content-type", "application/json");
    rig.slack.call(request.body(copy.to_string().into()).unwrap()).await.unwrap();
    rig.settle().await;
    assert_eq!(rig.texts(), ["Theirs", "Ours"]);
}

#[tokio::test(start_paused = true)]
async fn a_reply_past_twelve_thousand_characters_is_uploaded_unchanged() {
    let mut rig = Rig::new().await;
    let long = ["a".repeat(12_001), "<!here> é\n".repeat(120_000)];
    rig.turn(&"a".repeat(12_000)).await;
    rig.settle().await;
    assert!(rig.posts()[0].files.is_empty());
    for text in long {
        rig.turn(&text).await;
        rig.settle().await;
        let file = rig.posts().pop().unwrap().files.remove(0);
        assert_eq!(file.name, "response.md");
        assert!(rig.slack.file_content(&file.id).unwrap() == text);
    }
    assert_eq!(rig.posts().len(), 3);
    assert!(rig.slack.refused_calls().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_snippet_is_shared_once_whatever_the_upload_meets() {
    for method in ["files.getUploadURLExternal", "files.upload", SHARE] {
        for fault in [Fault::RateLimited(1), Fault::Dropped, Fault::StoredThenDropped, Fault::StoredThenHang]
        {
            let mut rig = Rig::new().await;
            rig.slack.inject(method, fault.clone(), When::Next(1));
            rig.turn(&"a".repeat(13_000)).await;
            rig.kill_and_restart().await;
            rig.settle().await;
            let files: Vec<_> = rig.posts().iter().map(|post| post.files.len()).collect();
            assert_eq!(files, [1], "{method} {fault:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_refusal_of_size_or_shape_moves_down_the_ladder() {
    let mut rig = Rig::new().await;
    rig.slack.inject(POST, Fault::Refuse("msg_blocks_too_long"), When::Next(1));
    rig.turn("Odd").await;
    rig.settle().await;
    assert_eq!(rig.posts()[0].files.len(), 1);

    rig.slack.inject(POST, Fault::Refuse("restricted_action"), When::Next(1));
    rig.turn("Secret").await;
    rig.settle().await;
    rig.assert_reported_undelivered();
    assert_eq!((rig.posts().len(), rig.slack.files().len()), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_is_not_tried_again_while_its_notice_is() {
    let mut rig = Rig::new().await;
    rig.slack.withdraw_scope("files:write");
    rig.slack.inject(POST, Fault::StoredThenHang, When::Next(1));
    rig.turn(&"a".repeat(13_000)).await;
    rig.kill_and_restart().await;
    rig.slack.grant_scope("files:write");
    rig.settle().await;
    rig.assert_reported_undelivered();
    assert_eq!(rig.posts().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_reply_is_given_up_only_after_hours_and_before_the_queue_gives_up() {
    for fault in [Fault::ServerError(503), Fault::RateLimited(1)] {
        let mut rig = Rig::new().await;
        rig.slack.inject_if(POST, fault, When::Always, |arguments| arguments["markdown_text"] == "Doomed");
        let began = rig.now();
        rig.turn("Doomed").await;
        rig.settle().await;
        assert!(rig.now().since(began) >= Duration::from_secs(6 * 3600));
        assert!(rig.slack.call_count(POST) < 100);
        rig.assert_reported_undelivered();
    }
}

#[tokio::test(start_paused = true)]
async fn model_text_mentions_people_but_notifies_no_channel_and_unfurls_nothing() {
    for allowed in [false, true] {
        let allow = |agent: &mut threadline_agent::Agent| {
            (agent.slack.allow_broadcasts, agent.slack.unfurl_links) = (allowed, allowed)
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
    let failure = Failure { id: ErrorId::new("e123"), reason: "The model is overloaded.".into() };
    rig.show([started(), ended(TurnOutcome::Cancelled), started(), ended(TurnOutcome::Failed(failure))])
        .await;
    let [text] = &rig.texts()[..] else { panic!() };
    assert!(text.contains("e123") && text.contains("The model is overloaded."));
}

#[tokio::test(start_paused = true)]
async fn a_hooks_post_appears_once_per_key() {
    let rig = Rig::new().await;
    rig.slack.inject(POST, Fault::StoredThenDropped, When::Next(1));
    for key in ["a", "a", "b", "a"] {
        rig.enqueue(Dispatched::Post { key: InputKey::new(key), markdown: key.into() }).await;
        rig.settle().await;
    }
    assert_eq!(rig.texts(), ["a", "b"]);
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

        let [root] = &rig.slack.history(ids::INCIDENTS)[..] else { panic!() };
        let (table, thread) =
            (rig.twins.threads.clone(), address(ids::INCIDENTS, Thread::Under(root.ts.clone())));
        assert_eq!(thread::alias(&table, &thread).await.unwrap(), Some(rig.session.clone()));
        assert!(!thread::facts(&table, &rig.session).await.unwrap().reached);
        rig.turn("Follow-up").await;
        rig.settle().await;
        let replies = rig.slack.bot_replies(root);
        assert_eq!(
            (replies.len(), &*replies[replies.len() - 1].text),
            (1 + usize::from(text.len() > 12_000), "Follow-up")
        );
        assert!(thread::facts(&table, &rig.session).await.unwrap().reached);

        crate::forget(&table, &rig.session).await.unwrap();
        assert_eq!(table.client.scan().table_name(&table.name).send().await.unwrap().count, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_from_the_future_waits_and_a_broken_one_does_not_block_the_thread() {
    for (body, replies) in [(r#"{"v":999,"body":1}"#, 0), ("{", 1)] {
        let mut rig = Rig::new().await;
        let message = Outgoing { group: rig.session.group(), dedup: None, body: body.into() };
        rig.twins.deliveries.send(message).await.unwrap();
        rig.turn("After").await;
        rig.die_after(Duration::from_secs(600)).await;
        assert_eq!((rig.posts().len(), rig.twins.deliveries.len()), (replies, 2 - 2 * replies));
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_batch_renews_its_lease_and_stops_before_the_deadline() {
    let mut rig = Rig::new().await;
    rig.slack.inject(POST, Fault::Latency(Duration::from_secs(9)), When::Always);
    let texts: Vec<_> = (0..15).map(|number| number.to_string()).collect();
    rig.update(texts.iter().map(|text| interim(text)), working()).await;
    let began = rig.now();
    rig.step().await;
    assert!(rig.now().since(began) < Duration::from_secs(90));
    assert!(rig.twins.probe.counts().of("PutItem") >= rig.posts().len() as u64);
    rig.settle().await;
    assert_eq!((rig.texts(), rig.slack.call_count(LOOK_UP)), (texts, 0));
}

#[tokio::test(start_paused = true)]
async fn random_faults_kills_and_repeats_leave_every_post_once_and_every_card_finished() {
    for seed in 0..60 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut rig = Rig::seeded(seed, ids::GENERAL, |_| {}, Extensions::default()).await;
        rig.slack.inject("*", Fault::Latency(Duration::from_millis(70)), When::Always);
        for fault in [Fault::RateLimited(1), Fault::Dropped, Fault::StoredThenDropped, Fault::StoredThenHang]
        {
            rig.slack.inject("*", fault, When::Rate(0.07));
        }
        let mut expected = Vec::new();
        for number in 0..4 {
            let (words, answer) = (format!("On it {number}"), format!("Answer {number}"));
            let long = rng.u8(..4) == 0;
            let updates = [
                vec![started(), task(1), task(2)],
                vec![interim(&words), settled(1, TaskOutcome::Completed)],
                vec![settled(2, TaskOutcome::Completed)],
                vec![reply(&answer.repeat(if long { 2_000 } else { 1 })), ended(TurnOutcome::Replied)],
            ];
            expected.extend([words, if long { "response.md".into() } else { answer }]);
            for events in updates {
                rig.twins.probe.clear_hook();
                let update = rig.update(events, working()).await;
                if rng.u8(..4) == 0 {
                    rig.enqueue(update).await;
                }
                let storage = std::sync::Mutex::new(rng.fork());
                rig.twins.probe.set_hook(move |call| {
                    let faults = [threadline_twins::Fault::Before, threadline_twins::Fault::After];
                    let fault = faults.get(storage.lock().unwrap().usize(..16)).copied();
                    Verdict { fault: fault.filter(|_| call.resource != "deliveries"), ..Verdict::default() }
                });
                match rng.u8(..3) {
                    0 => rig.kill_and_restart().await,
                    1 => rig.die_after(Duration::from_millis(rng.u64(..3_000))).await,
                    _ => {}
                }
            }
        }
        rig.settle().await;
        let (cards, posts): (Vec<_>, Vec<_>) =
            rig.posts().into_iter().partition(|post| !post.tasks().is_empty());
        let shown: Vec<_> = posts
            .iter()
            .map(|post| post.files.first().map_or(&post.text, |file| &file.name).clone())
            .collect();
        assert_eq!(shown, expected, "seed {seed}");
        let statuses: Vec<_> =
            cards.iter().flat_map(|card| card.tasks()).map(|task| &task["status"]).collect();
        assert_eq!(statuses, ["complete"; 8], "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn unreadable_state_does_not_silence_the_thread() {
    let mut rig = Rig::new().await;
    let key = (rig.session.as_str(), "thread");
    rig.twins.threads.put(key, &"nonsense", None, threadline_aws::Expect::Anything).await.unwrap();
    rig.turn("Still here").await;
    rig.settle().await;
    assert_eq!(rig.texts(), ["Still here"]);
}

#[tokio::test(start_paused = true)]
async fn the_state_and_the_look_up_do_not_grow_with_the_thread() {
    let mut rig = Rig::new().await;
    rig.slack.configure(|settings| settings.page_limit_items = 10);
    for _ in 0..100 {
        rig.show([
            started(),
            task(1),
            settled(1, TaskOutcome::Completed),
            reply("Hi"),
            ended(TurnOutcome::Replied),
        ])
        .await;
    }
    rig.slack.inject(POST, Fault::StoredThenDropped, When::Next(1));
    rig.turn("Last").await;
    rig.settle().await;
    assert_eq!((rig.posts().len(), rig.slack.call_count(LOOK_UP)), (201, 1));
    let items = rig.twins.threads.items(rig.session.as_str(), "").await.unwrap();
    assert!(threadline_aws::Table::text_in(&items[0], "value").unwrap().len() < 1_024);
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
