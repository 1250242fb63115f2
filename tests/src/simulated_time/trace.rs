//! What the inspector and `sessions show` are given: every call, with what went in and came out, and when.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use threadline::model::ModelErrorKind;
use threadline::testing::{ModelReply, ScriptedModel};
use threadline::{Approval, Tool};
use threadline_protocol::Purpose;
use threadline_simulator::{Message, ids};
use threadline_turn::Extensions;
use threadline_turn::archive::{Archive, SpanKind, StepLine, Timeline};

use super::stack::Stack;
use super::{Runs, answering, call, pass, say, told, work};
use crate::{assert_has, assert_lacks, has_controls};

async fn start(
    toml: &str,
    tool: Tool,
    replies: impl IntoIterator<Item = ModelReply>,
) -> (Stack, ScriptedModel) {
    let (model, turn) = answering(replies);
    (Stack::start(toml, turn.tool(tool)).await, model)
}

/// Of the session that was active last.
pub(super) async fn timeline(stack: &Stack) -> Timeline {
    let local = stack.runtime.local();
    let archive = Archive::new(local.sessions.clone(), local.blobs.clone());
    let session = archive.list().await.unwrap().remove(0).session;
    archive.timeline(&session).await.unwrap().unwrap()
}

async fn answer(stack: &Stack, thread: &Message, user: &str, label: &str) {
    let request = stack.slack.bot_replies(thread).into_iter().rfind(has_controls).expect("a request is open");
    assert!(stack.slack.user(user).click(&request, label).await.unwrap().is_ok());
    stack.runtime.idle().await;
}

fn added(step: &StepLine) -> Vec<(&str, &str)> {
    step.sent.as_ref().unwrap().added.iter().map(|piece| (piece.role, piece.text.as_str())).collect()
}

#[tokio::test(start_paused = true)]
async fn a_step_shows_what_the_model_was_sent_and_said_and_each_call_its_whole_input_and_result() {
    let long = json!({ "seconds": 2, "text": "x".repeat(9000) });
    let first = say("On it.").and_call("work", long.clone()).and_call("missing", json!({}));
    let (stack, model) =
        start("", Runs::default().tool("work"), [first.after(Duration::from_millis(700))]).await;
    stack.mention("Sync the accounts").await;

    let Timeline { turns, preambles, .. } = timeline(&stack).await;
    let ([first, second], seen) = (&turns[0].steps[..], model.requests()) else { panic!() };
    assert_eq!(added(first), [("user", told(&seen[0]).as_str())]);
    let preamble = &preambles[first.preamble.as_ref().unwrap()];
    assert_eq!((&preamble.instructions, preamble.tools.len()), (&seen[0].instructions, seen[0].tools.len()));
    assert_eq!((first.said.as_str(), first.model_ms, second.said.as_str()), ("On it.", 700, "Done."));

    let [worked, refused] = &first.calls[..] else { panic!() };
    assert_eq!((worked.input.as_ref(), worked.result.as_deref()), (Some(&long), Some("It worked.")));
    assert_eq!((worked.status, worked.ms), ("completed", Some(2000)));
    assert_eq!((refused.name.as_str(), refused.status, refused.ms), ("missing", "failed", None));
    assert_eq!(refused.result.as_ref(), Some(&seen[1].last_results()[1].text));
    let roles: Vec<_> = added(second).into_iter().map(|(role, _)| role).collect();
    assert_eq!(roles, ["assistant", "call", "call", "result", "error"]);
    assert_eq!(second.sent.as_ref().map(|sent| (&sent.follows, sent.kept)), Some((&first.id, 1)));
}

#[tokio::test(start_paused = true)]
async fn the_wait_for_an_approval_is_not_the_tools_time_and_the_approver_is_named() {
    let tool = Runs::default().tool("work").approval(Approval::Once).approvers([ids::BEN]);
    let (stack, _) = start("", tool, [work(1), say("Meanwhile."), work(2)]).await;
    let thread = stack.mention("go").await;
    assert_eq!(timeline(&stack).await.turns[0].steps[0].calls[0].status, "waiting");
    // Another turn parks the first, whose result then reaches the model as a message.
    stack.send(stack.slack.user(ids::BEN).mention_in(&thread, "hello")).await;
    pass(600).await;
    answer(&stack, &thread, ids::BEN, "Approve").await;

    let turn = timeline(&stack).await.turns.remove(0);
    let ([asked, covered], [request]) = (&turn.all_calls()[..], &turn.requests[..]) else { panic!() };
    assert_eq!((asked.ms, asked.result.as_deref()), (Some(1000), Some("It worked.")));
    assert!((600_000..610_000).contains(&asked.waited_ms) && turn.waited_ms == asked.waited_ms);
    assert_eq!(
        (request.kind, request.status, request.call.as_ref()),
        ("approval", "approved", Some(&asked.id))
    );
    assert!(request.by.as_ref().unwrap().as_str().ends_with(ids::BEN));
    assert_eq!((covered.ms, covered.waited_ms, &covered.approved_by), (Some(2000), 0, &request.by));
}

#[tokio::test(start_paused = true)]
async fn a_programs_calls_stand_under_it_with_one_that_was_denied() {
    let js = "await tools.work({ seconds: 3 }); try { await tools.work({ seconds: 9 }) } catch {} return 7";
    let asks_for_long =
        |input: &Value, _: &_| if input["seconds"] == 9 { Approval::Always } else { Approval::Never };
    let tool = Runs::default().tool("work").approval_with(asks_for_long);
    let (stack, _) = start("", tool, [ModelReply::call("workflow", json!({ "js": js }))]).await;
    let thread = stack.mention("go").await;
    pass(100).await;
    answer(&stack, &thread, ids::ANA, "Deny").await;

    let turn = timeline(&stack).await.turns.remove(0);
    let program = &turn.steps[0].calls[0];
    let [ran, denied] = &program.calls[..] else { panic!() };
    assert_eq!(
        (ran.input.as_ref(), ran.result.as_deref()),
        (Some(&json!({ "seconds": 3 })), Some("It worked."))
    );
    assert_eq!((ran.ms, denied.status, denied.ms), (Some(3000), "denied", None));
    assert_eq!((program.result.as_deref(), program.ms), (Some("7"), Some(3000)));
    assert!(turn.tasks.is_empty() && program.waited_ms >= 100_000);
}

#[tokio::test(start_paused = true)]
async fn a_stopped_subagent_shows_as_stopped_with_its_own_steps() {
    let model =
        ScriptedModel::with(|request| match (told(request).contains("<message"), request.history.len()) {
            (true, 1) => ModelReply::call("agent", json!({ "message": "Dig." })),
            (true, _) => call("task_wait"),
            (false, 1) => work(1),
            (false, _) => ModelReply::hang(),
        });
    let turn = Extensions::default().model(Arc::new(model)).tool(Runs::default().tool("work"));
    let stack = Stack::start("", turn).await;
    let thread = stack.slack.user(ids::ANA).mention(ids::GENERAL, "go").await.unwrap().message;
    pass(5).await;
    stack.slack.user(ids::ANA).stop(&thread).await.unwrap();
    stack.runtime.idle().await;

    let turn = timeline(&stack).await.turns.remove(0);
    let calls: Vec<_> = turn.all_calls().iter().map(|call| (call.name.as_str(), call.status)).collect();
    assert_eq!(calls, [("agent", "completed"), ("task_wait", "stopped"), ("work", "completed")]);
    let [task] = &turn.tasks[..] else { panic!() };
    assert_eq!((task.status, task.call.as_ref()), ("stopped", Some(&turn.steps[0].calls[0].id)));
    let steps: Vec<_> = task.turns[0].steps.iter().map(|step| step.status).collect();
    assert_eq!((steps, turn.totals.calls), (vec!["answered", "stopped"], 4));
    assert_has(added(&task.turns[0].steps[0])[0].1, "Dig.");
    assert!(turn.stopped_by.is_some() && turn.outcome == Some("cancelled"));
}

#[tokio::test(start_paused = true)]
async fn a_failed_model_call_a_summary_and_a_crash_are_shown() {
    let failing = [ModelErrorKind::Transient { retry_after: None }, ModelErrorKind::ContextOverflow];
    let replies = [say(&"Long. ".repeat(3000))].into_iter().chain(failing.map(ModelReply::error));
    let replies = replies.chain([say("A summary."), work(20)]);
    let (mut stack, _) =
        start("[slack]\nthread_context = \"off\"", Runs::default().tool("work").idempotent(), replies).await;
    let thread = stack.mention("first").await;
    stack.slack.user(ids::ANA).mention_in(&thread, "second").await.unwrap();
    pass(10).await;
    stack.restart().await;
    pass(120).await;

    let turn = timeline(&stack).await.turns.remove(1);
    let steps: Vec<_> = turn.steps.iter().map(|step| (step.purpose.unwrap(), step.status)).collect();
    let (failed, answered) = ((Purpose::Step, "failed"), (Purpose::Step, "answered"));
    assert_eq!(steps, [failed, failed, (Purpose::Summary, "answered"), answered, answered]);
    assert_eq!(turn.steps[0].error.as_deref(), Some("a scripted failure"));
    assert_has(added(&turn.steps[3])[0].1, "A summary.");
    let call = &turn.steps[3].calls[0];
    let spans: Vec<_> = call.spans.iter().map(|span| span.kind).collect();
    assert_eq!((spans, call.ms), (vec![SpanKind::Crash, SpanKind::Work], Some(20_000)));
}

#[tokio::test(start_paused = true)]
async fn a_deleted_message_and_what_was_made_of_it_leave_the_trace_and_its_calls_stay_counted() {
    let replies = [say("Hello."), ModelReply::call("work", json!({ "address": "12 Elm Street" }))];
    let (stack, _) = start("[slack]\nthread_context = \"off\"", Runs::default().tool("work"), replies).await;
    let thread = stack.mention("hello").await;
    let secret = stack.send(stack.slack.user(ids::ANA).mention_in(&thread, "I live at 12 Elm Street")).await;
    stack.mention_in(&thread, "thanks").await;
    let all_of = |timeline: &Timeline| serde_json::to_string(timeline).unwrap();
    assert_has(&all_of(&timeline(&stack).await), "Elm Street");
    stack.slack.user(ids::ANA).delete(&secret).await.unwrap();
    stack.runtime.idle().await;
    stack.mention_in(&thread, "later").await;

    let timeline = timeline(&stack).await;
    assert_lacks(&all_of(&timeline), "Elm Street");
    assert_eq!((timeline.totals.calls, timeline.turns[1].is_deleted), (5, true));
    assert_has(added(&timeline.turns[3].steps[0])[0].1, "hello");
}
