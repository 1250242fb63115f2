//! Each post appears once, whatever fails, dies or comes again.

use std::time::Duration;

use serde_json::json;
use threadline_local_ports::Verdict;
use threadline_protocol::{Dispatched, InputKey, TaskOutcome, TurnOutcome};
use threadline_simulator::{Fault, When, ids};

use threadline_delivery::Extensions;
use threadline_testkit::delivery::*;

use crate::assert_fault_fired;

const LOOK_UP: &str = "conversations.replies";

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
        assert_fault_fired(&rig.slack, POST);
        assert_eq!(rig.texts(), ["One", "Two", "Two"], "{fault:?}");
        assert!(rig.local.turns.is_empty());
    }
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
    assert_fault_fired(&rig.slack, POST);
    assert!(rig.local.deliveries.is_empty());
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
    assert_fault_fired(&rig.slack, POST);
    rig.local.deliveries.drain();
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
        assert_fault_fired(&rig.slack, LOOK_UP);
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
    assert_fault_fired(&rig.slack, LOOK_UP);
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
async fn a_hooks_post_appears_once_per_key() {
    let rig = Rig::new().await;
    rig.slack.inject(POST, Fault::StoredThenDropped, When::Next(1));
    for key in ["a", "a", "b", "a"] {
        rig.enqueue(Dispatched::Post { key: InputKey::new(key), markdown: key.into() }).await;
        rig.settle().await;
    }
    assert_fault_fired(&rig.slack, POST);
    assert_eq!(rig.texts(), ["a", "b"]);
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
    assert!(rig.local.probe.counts().of("PutItem") >= rig.posts().len() as u64);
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
                rig.local.probe.clear_hook();
                let update = rig.update(events, working()).await;
                if rng.u8(..4) == 0 {
                    rig.enqueue(update).await;
                }
                let storage = std::sync::Mutex::new(rng.fork());
                rig.local.probe.set_hook(move |call| {
                    let faults =
                        [threadline_local_ports::Fault::Before, threadline_local_ports::Fault::After];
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
        assert_fault_fired(&rig.slack, "*");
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
    let items = rig.local.threads.items(rig.session.as_str(), "").await.unwrap();
    assert!(items[0].text("value").unwrap().len() < 1_024);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_posted_while_every_lease_is_granted_too_late_to_use() {
    let mut rig = Rig::new().await;
    let slow = threadline_local_ports::Verdict { delay_after: Duration::from_secs(25), ..Default::default() };
    rig.turn("Done").await;
    rig.local.probe.set_hook(move |call| if call.resource == "threads" { slow } else { Default::default() });
    rig.step().await;
    assert!(rig.texts().is_empty());
    rig.local.probe.clear_hook();
    rig.settle().await;
    assert_eq!(rig.texts(), ["Done"]);
}
