use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use threadline_simulator::ids::{ANA, GENERAL};
use tokio::sync::Notify;

use super::{start, world};
use crate::Verdict;

const FOREVER: Duration = Duration::from_secs(365 * 24 * 3600);

#[tokio::test(start_paused = true)]
async fn a_mention_gets_one_reply_with_no_sockets() {
    let (slack, options) = world();
    let runtime = start(&slack, &options).await;
    let question = slack.user(ANA).mention(GENERAL, "hello").await.unwrap();
    runtime.idle().await;
    assert_eq!(slack.bot_replies(&question).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn after_a_kill_at_any_call_the_next_runtime_replies_once() {
    // A lost call to the turns queue is left out: covering that is the job of Slack's retry.
    for nth in 1.. {
        let (slack, options) = world();
        let runtime = start(&slack, &options).await;
        let (calls, reached) = (AtomicU64::new(0), Arc::new(Notify::new()));
        let signal = reached.clone();
        options.local.probe.set_hook(move |call| {
            if call.resource == "turns" || calls.fetch_add(1, Ordering::Relaxed) + 1 != nth {
                return Verdict::default();
            }
            signal.notify_one();
            Verdict { delay_after: FOREVER, ..Verdict::default() }
        });
        let question = slack.user(ANA).mention(GENERAL, "hello").await.unwrap();
        tokio::select! {
            biased;
            () = reached.notified() => drop(runtime),
            () = runtime.idle() => return assert!(nth > 5, "a turn makes more calls than that"),
        }

        tokio::time::sleep(Duration::from_millis(5)).await;
        let restarted = options.local.clock.now();
        start(&slack, &options).await.idle().await;
        assert_eq!(slack.bot_replies(&question).len(), 1, "killed at call {nth}");
        assert!(
            options.local.clock.now().since(restarted) < Duration::from_secs(10),
            "waited after call {nth}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_reload_leaves_a_turn_in_flight_alone() {
    let (slack, options) = world();
    let runtime = start(&slack, &options).await;
    options
        .local
        .probe
        .set_hook(|_| Verdict { delay_after: Duration::from_millis(10), ..Verdict::default() });
    let question = slack.user(ANA).mention(GENERAL, "hello").await.unwrap();
    let mut reloads = 0;
    while tokio::time::timeout(Duration::from_millis(7), runtime.idle()).await.is_err() {
        reloads += 1;
        runtime.reload(options.agent.clone()).await.unwrap();
        assert!(
            options
                .local
                .queues()
                .iter()
                .flat_map(|queue| queue.peek())
                .all(|message| message.receive_count <= 1)
        );
    }
    assert!(reloads > 1, "the turn was not slowed");
    assert_eq!(slack.bot_replies(&question).len(), 1);
}
