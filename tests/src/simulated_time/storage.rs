//! What only the queues and tables can show: the calls that a turn costs, repeats, expiry and the archive.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;
use threadline::model::{
    Completion, Delta, Entry, Model, ModelError, ModelErrorKind, ModelRequest, Part, Stop,
};
use threadline::testing::ModelReply;
use threadline::{Approval, async_trait};
use threadline_local::channels::CONNECTORS;
use threadline_protocol::{ErrorId, Intake, digest, wire};
use threadline_simulator::ids;
use threadline_turn::Extensions;
use threadline_turn::archive::Archive;

use super::stack::Stack;
use super::{DAY, Runs, answering, bash, call, pass, say, seconds, told, work};
use crate::{assert_has, assert_lacks, error_id};

#[tokio::test(start_paused = true)]
async fn a_plain_turn_makes_at_most_19_aws_calls_and_an_ignored_message_3() {
    let stack = Stack::start("", answering([]).1).await;
    let thread = stack.mention("hello").await;
    let first = stack.calls();
    stack.mention_in(&thread, "again").await;
    let follow_up = stack.calls();
    stack.send(stack.slack.user(ids::ANA).dm("hello")).await;
    let direct = stack.calls();
    assert!([first, follow_up, direct].iter().all(|calls| *calls <= 19), "{first} {follow_up} {direct}");

    stack.send(stack.slack.user(ids::BEN).post(ids::GENERAL, "lunch?")).await;
    let counts = stack.runtime.local().probe.take_counts();
    assert!(counts.total <= 3 && counts.write_units == 0.0, "{counts:?}");
}

#[tokio::test(start_paused = true)]
async fn a_large_message_is_not_read_again_while_the_model_works_and_the_next_one_still_interrupts() {
    let large: String = (0..1000).map(|number| digest(&[&number.to_string()])).collect();
    let (model, turn) = answering([]);
    let stack = Stack::start("", turn).await;
    let (ana, probe) = (stack.slack.user(ids::ANA), &stack.runtime.local().probe);
    // Several times, so that the next message's key falls on each side of the large one's.
    for _ in 0..6 {
        model.push(ModelReply::hang());
        let thread = ana.mention(ids::GENERAL, &large).await.unwrap().message;
        pass(1).await;
        probe.take_counts();
        pass(5).await;
        let read_units = probe.take_counts().read_units;
        assert!(read_units <= 2.0 * 21.0, "{read_units} in about 20 looks");

        ana.mention_in(&thread, "Never mind.").await.unwrap();
        tokio::time::sleep(seconds(1) / 2).await;
        assert_eq!(stack.slack.bot_replies(&thread).len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_turn_parked_on_a_person_or_a_timer_makes_no_aws_calls() {
    for reply in [call("work"), ModelReply::call("sleep", json!({ "seconds": 10 * DAY }))] {
        let turn = answering([reply]).1.tool(Runs::default().tool("work").approval(Approval::Always));
        let stack = Stack::start("[tools]\nenable = [\"sleep\"]", turn).await;
        stack.mention("go").await;
        // The watchdog's one read.
        pass(60).await;
        stack.calls();
        pass(9 * DAY).await;
        assert_eq!(stack.calls(), 0);
    }
}

/// Says how many answers the history holds. Unlike the scripted model it keeps no copy of each request.
struct Counter;

#[async_trait]
impl Model for Counter {
    async fn complete(
        &self,
        request: ModelRequest<'_>,
        _: &(dyn for<'d> Fn(Delta<'d>) + Send + Sync),
    ) -> Result<Completion, ModelError> {
        let answers = request.history.iter().filter(|entry| matches!(entry, Entry::Assistant(_))).count();
        Ok(Completion {
            parts: vec![Part::Text(answers.to_string())],
            stop: Stop::Done,
            usage: Default::default(),
        })
    }
}

#[tokio::test(start_paused = true)]
async fn a_thread_of_a_thousand_turns_keeps_its_history_and_its_cost_for_each() {
    let toml = "[slack]\nthread_context = \"off\"";
    let mut stack = Stack::start(toml, Extensions::default().model(Arc::new(Counter))).await;
    let thread = stack.send(stack.slack.user(ids::ANA).dm("0")).await;
    let first = stack.calls();
    for turn in 1..1000 {
        stack.send(stack.slack.user(ids::ANA).reply(&thread, "next")).await;
        let calls = stack.calls();
        assert!(calls <= first + 1, "turn {turn} made {calls} calls, and the first {first}");
    }
    stack.restart().await;
    stack.send(stack.slack.user(ids::ANA).reply(&thread, "next")).await;
    assert_eq!(stack.last_reply(&thread).text, "1000");
    assert!(stack.calls() <= 19);
}

#[tokio::test(start_paused = true)]
async fn a_turn_of_thirty_steps_crosses_several_invocations_and_repeats_nothing() {
    let (runs, (model, turn)) = (Runs::default(), answering(vec![work(5).after(seconds(2)); 30]));
    let mut stack = Stack::start("", turn.tool(runs.tool("work").timeout(seconds(10)))).await;
    stack.options.run_time_limit = seconds(40);
    stack.restart().await;
    let wake_ups = Arc::new(AtomicUsize::new(0));
    let counted = wake_ups.clone();
    stack.runtime.local().probe.set_hook(move |call| {
        counted.fetch_add(
            usize::from((call.operation, call.resource) == ("SendMessage", "runs")),
            Ordering::Relaxed,
        );
        Default::default()
    });
    let thread = stack.mention("go").await;
    assert_eq!((runs.count(), model.request_count()), (30, 31));
    assert_eq!(stack.slack.bot_replies(&thread).len(), 1);
    assert!(wake_ups.load(Ordering::Relaxed) > 6);
}

#[tokio::test(start_paused = true)]
async fn history_and_files_outlive_every_expiry_while_the_session_is_in_use() {
    let (model, turn) = answering([bash("echo kept > note")]);
    let mut stack = Stack::start("[slack]\nthread_context = \"off\"", turn).await;
    let thread = stack.mention("the very first words").await;
    for idle_days in [1, 29, 7, 29, 29, 3, 29] {
        stack.expire_after(seconds(idle_days * DAY)).await;
        stack.restart().await;
        stack.mention_in(&thread, "still here").await;
    }
    model.push(bash("cat note"));
    stack.mention_in(&thread, "read it").await;
    let request = model.requests().pop().unwrap();
    assert_has(&told(&request), "the very first words");
    assert_has(&request.last_results()[0].text, "kept");

    stack.expire_after(seconds(31 * DAY)).await;
    stack.mention_in(&thread, "a month later").await;
    assert_eq!(model.requests().pop().unwrap().history.len(), 1);
    assert_eq!(stack.slack.bot_replies(&thread).len(), 10);
    stack.expire_after(seconds(100 * DAY)).await;
    stack.mention_in(&thread, "a season later").await;
    assert_eq!(stack.slack.bot_replies(&thread).len(), 11);
}

#[tokio::test(start_paused = true)]
async fn a_firing_or_a_direct_invocation_that_comes_twice_posts_once() {
    let stack = Stack::start("", answering([]).1).await;
    let (local, due) = (stack.runtime.local(), "2027-01-18T09:00:00Z".to_owned());
    let firing = wire::encode(&Intake::Schedule { name: "digest".into(), due });
    let start =
        json!({ "idempotency_key": "alarm-1", "message": "Look.", "target": { "channel_id": ids::GENERAL } });
    for gap_seconds in [0, 0, 3600] {
        pass(gap_seconds).await;
        local.timers.push_at(local.clock.now(), firing.clone()).unwrap();
        stack.runtime.invoke_turn(start.to_string()).await.unwrap();
    }
    stack.runtime.idle().await;
    assert_eq!([ids::INCIDENTS, ids::GENERAL].map(|channel| stack.slack.history(channel).len()), [1, 1]);
    assert_eq!(stack.slack.all_messages().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn the_archive_lists_shows_exports_and_deletes_a_session() {
    let failure = ModelReply::error(ModelErrorKind::Misconfigured);
    let (model, turn) = answering([work(2), call("task_wait"), say("Synced."), failure]);
    let stack =
        Stack::start("[slack]\nthread_context = \"off\"", turn.tool(Runs::default().tool("work").task()))
            .await;
    let thread = stack.mention("Sync the accounts").await;
    stack.mention_in(&thread, "again").await;
    stack.send(stack.slack.user(ids::ANA).dm("my secret")).await;
    let local = stack.runtime.local();
    let archive = Archive::new(local.sessions.clone(), local.blobs.clone());

    let mut titles: Vec<_> = archive.list().await.unwrap().into_iter().map(|listed| listed.title).collect();
    titles.sort();
    assert_eq!(titles, ["Private message", "Sync the accounts"]);

    let id = ErrorId::new(error_id(&stack.last_reply(&thread).text));
    let session = archive.find_error(&id).await.unwrap().expect("the error is found");
    let [worked, failed] = &archive.timeline(&session).await.unwrap().unwrap().turns[..] else { panic!() };
    assert_eq!((worked.steps.len(), worked.tasks[0].ms), (3, Some(2000)));
    assert_eq!((worked.outcome, failed.outcome), (Some("replied"), Some("failed")));
    let export = archive.export(&session).await.unwrap().unwrap();
    assert_eq!(export.tasks.len(), 1);
    assert_has(&serde_json::to_string(&export).unwrap(), "Sync the accounts");

    assert!(archive.delete(&session).await.unwrap());
    threadline_delivery::forget(CONNECTORS, &local.threads, &[&session]).await.unwrap();
    assert_eq!(archive.list().await.unwrap().len(), 1);
    stack.mention_in(&thread, "anyone there?").await;
    assert_eq!(stack.last_reply(&thread).text, "Done.");
    assert_lacks(&told(&model.requests().pop().unwrap()), "Sync the accounts");
}
