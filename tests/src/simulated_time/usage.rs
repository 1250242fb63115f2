//! The ledger of model calls, and the daily caps.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::json;
use threadline::model::{ModelErrorKind, Usage};
use threadline::testing::{ModelReply, ScriptedModel, SeenRequest};
use threadline_local::Fault;
use threadline_protocol::{Intake, wire};
use threadline_simulator::ids;
use threadline_turn::Extensions;
use threadline_turn::archive::Archive;
use threadline_turn::usage::{Ledger, Line, Totals, day_of};

use super::stack::Stack;
use super::trace::timeline;
use super::{DAY, Runs, call, pass, say, seconds, told, work};
use crate::{assert_has, assert_lacks};

/// What a provider has reported, call by call.
#[derive(Clone, Default)]
struct Bill(Arc<Mutex<Vec<Usage>>>);

impl Bill {
    /// An agent whose every model call costs a little more than the one before.
    fn agent(&self, rule: impl Fn(&SeenRequest, usize) -> ModelReply + Send + Sync + 'static) -> Extensions {
        let bill = self.clone();
        let model = ScriptedModel::with(move |request| {
            let mut calls = bill.0.lock().unwrap();
            let nth = calls.len();
            let usage = Usage { input_tokens: 1000 + nth as u64, cached_tokens: 100, output_tokens: 100 };
            calls.push(usage);
            rule(request, nth).usage(usage)
        });
        Extensions::default().model(Arc::new(model)).tool(Runs::default().tool("work"))
    }

    fn totals(&self) -> Totals {
        self.0.lock().unwrap().iter().map(|usage| Totals::of_call(*usage, None)).sum()
    }
}

async fn ledger(stack: &Stack) -> Vec<Line> {
    let local = stack.runtime.local();
    Ledger::new(local.sessions.clone()).of_day(day_of(local.clock.now()), None).await.unwrap()
}

fn sum(lines: &[Line]) -> Totals {
    lines.iter().map(|line| Totals::of_call(line.usage, line.cost_nanos)).sum()
}

/// The root hands its work to a subagent, and each calls a tool. Every fourth call breaks off.
fn delegating(request: &SeenRequest, nth: usize) -> ModelReply {
    let reply = match (told(request), request.history.len()) {
        _ if nth % 4 == 1 => ModelReply::error(ModelErrorKind::Transient { retry_after: None }),
        (told, _) if told.contains("<task_result") => say("Done."),
        (told, 1) if told.contains("<message") => work(1).and_call("agent", json!({ "message": "Dig." })),
        (told, _) if told.contains("<message") => call("task_wait"),
        (_, 1) => call("missing"),
        (_, 3) => work(3),
        _ => say("Dug."),
    };
    reply.after(seconds(u64::from(nth.is_multiple_of(2))))
}

#[tokio::test(start_paused = true)]
async fn whichever_write_fails_the_ledger_and_the_trace_have_what_the_provider_reported() {
    let mut with_a_lost_answer = 0;
    for (failing, fault) in (0..).flat_map(|nth| [(nth, Fault::Before), (nth, Fault::After)]) {
        let bill = Bill::default();
        let stack = Stack::start("", bill.agent(delegating)).await;
        let writes = Arc::new(AtomicU64::new(0));
        let seen = writes.clone();
        stack.runtime.local().probe.set_hook(move |call| {
            let is_write =
                call.resource == "sessions" && ["PutItem", "BatchWriteItem"].contains(&call.operation);
            // A commit is tried three times.
            let times = if call.operation == "PutItem" { 3 } else { 1 };
            let fails =
                is_write && (failing..failing + times).contains(&seen.fetch_add(1, Ordering::Relaxed));
            if fails { fault.into() } else { Default::default() }
        });
        let thread = stack.mention("go").await;
        pass(300).await;
        assert!(
            stack.slack.bot_replies(&thread).iter().any(|reply| reply.text == "Done."),
            "write {failing}"
        );
        let timeline = timeline(&stack).await;
        assert_eq!(sum(&ledger(&stack).await), bill.totals(), "write {failing}, {fault:?}");
        assert_eq!(timeline.totals, bill.totals(), "write {failing}, {fault:?}");
        with_a_lost_answer +=
            usize::from(timeline.turns[0].all_steps().iter().any(|step| step.status == "lost"));
        if writes.load(Ordering::Relaxed) <= failing {
            break;
        }
    }
    assert!(with_a_lost_answer > 2, "{with_a_lost_answer}");
}

#[tokio::test(start_paused = true)]
async fn a_long_run_and_a_steered_call_are_counted_and_the_count_outlives_the_session() {
    let bill = Bill::default();
    let rule = |_: &SeenRequest, nth| match nth {
        0 => ModelReply::hang(),
        1..30 => work(0),
        _ => say("Done."),
    };
    let stack =
        Stack::start("[prices.demo]\ninput = 2\ncached_input = 0.5\noutput = 10", bill.agent(rule)).await;
    let thread = stack.slack.user(ids::ANA).mention(ids::GENERAL, "go").await.unwrap().message;
    pass(2).await;
    stack.mention_in(&thread, "and quickly").await;

    let reported = bill.totals();
    let cost_nanos = Some((reported.input_tokens - 3100) * 2000 + 3100 * 500 + 3100 * 10_000);
    let priced = Totals { calls: 31, cost_nanos, unpriced_calls: 0, ..reported };
    let timeline = timeline(&stack).await;
    assert_eq!((timeline.totals, timeline.turns[0].steps[0].status), (priced, "stopped"));

    let local = stack.runtime.local();
    assert!(
        Archive::new(local.sessions.clone(), local.blobs.clone()).delete(&timeline.session).await.unwrap()
    );
    let lines = ledger(&stack).await;
    assert_eq!((sum(&lines), lines[0].channel.as_str()), (priced, "slack:C0GENERAL"));
    assert_eq!(Ledger::new(local.sessions.clone()).forget(&lines[0].person).await.unwrap(), 31);
    let lines = ledger(&stack).await;
    assert_eq!(sum(&lines), priced);
    assert_lacks(&format!("{lines:?}"), ids::ANA);
}

#[tokio::test(start_paused = true)]
async fn the_channel_of_a_direct_message_does_not_tell_whose_it_was() {
    let stack = Stack::start("", Bill::default().agent(|_, _| say("Done."))).await;
    stack.send(stack.slack.user(ids::ANA).dm("hello")).await;
    assert_eq!(ledger(&stack).await[0].channel, "slack:direct");
}

#[tokio::test(start_paused = true)]
async fn counting_costs_a_turn_no_call_unless_a_cap_is_set() {
    let mut calls = Vec::new();
    for toml in ["", "[limits]\ntokens_per_person_per_day = 90000\ntokens_per_day = 90000"] {
        let stack = Stack::start(toml, Bill::default().agent(|_, _| say("Done."))).await;
        stack.mention("hello").await;
        stack.calls();
        stack.mention("hello").await;
        let counts = stack.runtime.local().probe.take_counts();
        calls.push(
            ["GetItem", "PutItem", "UpdateItem", "BatchWriteItem"].map(|operation| counts.of(operation)),
        );
        assert_eq!(ledger(&stack).await.len(), 2);
    }
    let [reads, puts, updates, batches] = calls[0];
    assert_eq!((puts, updates, batches), (2, 1, 1));
    assert_eq!(calls[1], [reads + 2, puts, updates + 2, batches]);
}

/// Goes on to 21:30 UTC.
async fn in_the_evening(stack: &Stack) {
    pass(DAY + 77_400 - stack.runtime.local().clock.now().as_secs() % DAY).await;
}

#[tokio::test(start_paused = true)]
async fn a_persons_cap_covers_their_subagents_and_threads_and_nobody_elses_and_lifts_at_midnight() {
    let bill = Bill::default();
    let rule = |request: &SeenRequest, _| match (told(request), request.history.len()) {
        (told, 1) if told.contains("delegate") => ModelReply::call("agent", json!({ "message": "Dig." })),
        (told, _) if told.contains("delegate") => call("task_wait"),
        (told, _) if told.contains("Dig.") => work(1),
        _ => say("Done."),
    };
    let stack = Stack::start("[limits]\ntokens_per_person_per_day = 5000", bill.agent(rule)).await;
    in_the_evening(&stack).await;
    let refusal = "You've reached your daily limit of 5,000 tokens. It lifts at 00:00 UTC, in 2 h 30 min.";
    let thread = stack.mention("delegate").await;
    assert_eq!((stack.last_reply(&thread).text.as_str(), bill.totals().calls), (refusal, 5));
    assert_eq!(timeline(&stack).await.turns[0].outcome, Some("capped"));
    let thread = stack.mention("hello").await;
    assert_eq!((stack.last_reply(&thread).text.as_str(), bill.totals().calls), (refusal, 5));

    let bens = stack.send(stack.slack.user(ids::BEN).mention(ids::GENERAL, "hello")).await;
    assert_eq!(stack.last_reply(&bens).text, "Done.");
    pass(9000).await;
    assert!(stack.slack.user(ids::ANA).click(&stack.last_reply(&thread), "Try again").await.unwrap().is_ok());
    stack.runtime.idle().await;
    assert_eq!(stack.last_reply(&thread).text, "Done.");
}

#[tokio::test(start_paused = true)]
async fn the_agents_cap_counts_schedules_and_what_was_spent_before_it_was_set() {
    let bill = Bill::default();
    let mut stack = Stack::start("", bill.agent(|_, _| say("Done."))).await;
    in_the_evening(&stack).await;
    stack.mention("hello").await;
    let limits = &mut Arc::make_mut(&mut stack.options.agent).spending.limits;
    (limits.tokens_per_day, limits.tokens_per_person_per_day) = (Some(3000), Some(1));
    stack.restart().await;

    // A schedule is no person, so only the agent's cap holds it.
    for day in 10..13 {
        let firing = Intake::Schedule { name: "digest".into(), due: format!("2027-01-{day}T09:00:00Z") };
        let local = stack.runtime.local();
        local.timers.push_at(local.clock.now(), wire::encode(&firing)).unwrap();
        stack.runtime.idle().await;
    }
    let posts: Vec<_> = stack.slack.history(ids::INCIDENTS).iter().map(|post| post.text.clone()).collect();
    crate::assert_each_has(&posts, &["Done.", "Done.", "I've reached my daily limit of 3,000 tokens."]);
    let bens = stack.send(stack.slack.user(ids::BEN).mention(ids::GENERAL, "hello")).await;
    assert_has(&stack.last_reply(&bens).text, "my daily limit");
    assert_eq!(bill.totals().calls, 3);
}
