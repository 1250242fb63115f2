//! Questions and approvals, as `input-required`.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use threadline::testing::ModelReply;
use threadline::{Approval, Hooks, Tool, Verdict};
use threadline_local_ports::Fault;
use threadline_turn::Extensions;

use super::{PARTNER, Served, TRUSTED, push_to, replies, state, status_text};
use crate::assert_has;
use crate::simulated_time::{Runs, call, pass, say};

const ASKS: &str = "[tools]\nenable = ['ask_question']";

fn ask() -> ModelReply {
    ModelReply::call("ask_question", json!({ "question": "Which region?", "options": ["North", "South"] }))
}

async fn gated(adjust: fn(Tool) -> Tool, reply: ModelReply) -> (Served, Runs) {
    let runs = Runs::default();
    let turn = Extensions::default().tool(adjust(runs.tool("deploy").approval(Approval::Always)));
    (Served::start(turn, "", [reply]).await, runs)
}

#[tokio::test(start_paused = true)]
async fn a_question_waits_while_another_task_runs_and_its_answer_may_bring_a_file() {
    let agent = Served::start(Extensions::default(), ASKS, [ask(), say("Meanwhile.")]).await;
    let task = agent.send_with(PARTNER, "Deploy", Value::Null, push_to("https://hooks.example/")).await;
    let task = agent.get(PARTNER, &task).await;
    assert_eq!(
        task["status"]["message"]["metadata"],
        json!({ "kind": "question", "options": ["North", "South"] })
    );
    assert_has(&status_text(&task), "Options: North, South");

    assert_eq!(
        replies(&agent.send(PARTNER, "North", json!({ "contextId": task["contextId"] })).await),
        ["Meanwhile."]
    );
    let parts = json!([{ "text": "south" }, { "raw": "SGk=", "filename": "map.txt" }]);
    let done = agent.send(PARTNER, "", json!({ "taskId": task["id"], "parts": parts })).await;
    assert_eq!(replies(&done), ["Done."]);
    assert!(["answered", "map.txt"].iter().all(|part| agent.history().contains(part)));
    let roles: Vec<_> = done["history"].as_array().unwrap().iter().map(|message| &message["role"]).collect();
    assert_eq!(roles, ["ROLE_USER", "ROLE_AGENT", "ROLE_USER"]);
    agent.runtime.idle().await;
    let told = agent.notifications();
    assert_eq!(Vec::from_iter(told.iter().map(|body| state(&body["task"]))), ["INPUT_REQUIRED", "COMPLETED"]);
}

#[tokio::test(start_paused = true)]
async fn a_question_that_is_passed_on_lists_its_options_once() {
    let question = json!({ "question": "Which?\n\nOptions: A, B", "options": ["A", "B"] });
    let agent =
        Served::start(Extensions::default(), ASKS, [ModelReply::call("ask_question", question)]).await;
    let task = agent.send(PARTNER, "Deploy", Value::Null).await;
    assert_eq!(status_text(&task).matches("Options: A, B").count(), 1);
}

#[tokio::test(start_paused = true)]
async fn approvals_come_one_at_a_time_and_no_repeated_or_stale_answer_gives_the_next() {
    let (agent, runs) = gated(|tool| tool, call("deploy").and_call("deploy", json!({ "to": "live" }))).await;
    let task = agent.send(TRUSTED, "Deploy", Value::Null).await;
    assert_eq!(state(&task), "INPUT_REQUIRED");
    assert_has(&agent.answer(TRUSTED, &task, "approve, maybe").await.to_string(), "Approve or Deny");

    let approve = || agent.send(TRUSTED, "Approve", json!({ "taskId": task["id"], "messageId": "yes" }));
    for _ in 0..2 {
        assert_eq!(approve().await["status"]["message"]["metadata"]["input"], json!({ "to": "live" }));
    }
    let stale =
        json!({ "taskId": task["id"], "metadata": { "inReplyTo": task["status"]["message"]["messageId"] } });
    assert_eq!(agent.send(TRUSTED, "Approve", stale).await["code"], -32004);
    assert_eq!(replies(&agent.answer(TRUSTED, &task, "Deny").await), ["Done."]);
    assert_eq!(runs.count(), 1);
}

#[tokio::test(start_paused = true)]
async fn only_a_trusted_or_named_caller_approves_and_nobody_waits_for_an_absent_person() {
    type Adjust = fn(Tool) -> Tool;
    let cases: [(&str, Adjust, _, _); 5] = [
        (PARTNER, |tool| tool, "COMPLETED", 0),
        (TRUSTED, |tool| tool.approvers(["U0ANA"]), "COMPLETED", 0),
        (PARTNER, |tool| tool.approvers(["U0ANA", "a2a:partner"]), "COMPLETED", 1),
        (TRUSTED, |tool| tool.approvers(["a2a:partner"]), "CANCELED", 0),
        (TRUSTED, |tool| tool.requester_may_approve(false), "CANCELED", 0),
    ];
    for (caller, adjust, end, count) in cases {
        let (agent, runs) = gated(adjust, call("deploy")).await;
        let task = agent.send(caller, "Deploy", Value::Null).await;
        agent.answer(caller, &task, "Approve").await;
        assert_eq!((state(&agent.get(caller, &task).await), runs.count()), (end, count));
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_is_told_when_a_hook_drops_its_message_or_its_answer() {
    let hooks = Hooks::new()
        .on_direct_message(async |cx, message| {
            cx.whisper("Checked.").await?;
            Ok(Verdict::accept_if(message.words != "Spam"))
        })
        .on_input_response(async |_, response| {
            Ok(Verdict::accept_if(format!("{:?}", response.choice).contains("North")))
        });
    let agent = Served::start(Extensions::default().hooks(hooks), ASKS, [ask()]).await;
    let dropped = agent.send(PARTNER, "Spam", Value::Null).await;
    assert_eq!(state(&dropped), "REJECTED");

    let task = agent.send(PARTNER, "Deploy", Value::Null).await;
    let again = agent.answer(PARTNER, &task, "South").await;
    assert_eq!(state(&again), "INPUT_REQUIRED");
    assert_has(&status_text(&again), "did not accept");
    assert_ne!(again["status"]["message"]["messageId"], task["status"]["message"]["messageId"]);
    assert_has(&status_text(&agent.answer(PARTNER, &task, "North").await), "Checked.");
}

#[tokio::test(start_paused = true)]
async fn a_spent_budget_asks_whether_to_go_on() {
    for (answer, end) in [("Continue", "COMPLETED"), ("Stop", "CANCELED")] {
        let turn = Extensions::default().tool(Runs::default().tool("look"));
        let agent = Served::start(turn, "[turns]\nmax_steps = 1", [call("look")]).await;
        let task = agent.send(PARTNER, "Look", Value::Null).await;
        assert_eq!(task["status"]["message"]["metadata"]["kind"], "budget");
        assert_eq!(state(&agent.answer(PARTNER, &task, answer).await), end);
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_that_was_said_to_be_rejected_never_runs() {
    for fault in [Fault::Before, Fault::After] {
        let verdicts = AtomicUsize::new(0);
        let hooks = Hooks::new().on_direct_message(move |_, _| {
            std::future::ready(Ok(Verdict::accept_if(verdicts.fetch_add(1, Ordering::Relaxed) > 0)))
        });
        let agent = Served::start(Extensions::default().hooks(hooks), "", []).await;
        let probe = &agent.runtime.local().probe;
        let _fault =
            probe.fail_once(fault, |call| call.operation == "PutItem" && call.payload.contains("key#"));
        let task = agent.begin(PARTNER, "Deploy", Value::Null).await;
        pass(120).await;
        let outcome = (state(&agent.get(PARTNER, &task).await).to_owned(), agent.model.request_count());
        let (state, requests) = if fault == Fault::Before { ("COMPLETED", 1) } else { ("REJECTED", 0) };
        assert_eq!(outcome, (state.to_owned(), requests));
    }
}

#[tokio::test(start_paused = true)]
async fn a_history_too_long_for_one_response_keeps_its_newest_messages() {
    // Escaped twice, each answer takes 720,000 bytes.
    let padding = json!({ "padding": "\"".repeat(180_000) });
    let agent = Served::start(Extensions::default(), ASKS, (0..9).map(|_| ask())).await;
    let mut task = agent.send(PARTNER, "Deploy", Value::Null).await;
    for number in 0..9 {
        let fields =
            json!({ "taskId": task["id"], "messageId": format!("answer {number}"), "metadata": padding });
        task = agent.send(PARTNER, "North", fields).await;
    }
    assert_eq!(replies(&task), ["Done."]);
    assert!(json!(task.to_string()).to_string().len() < 6_000_000);
    let answers = task["history"].as_array().unwrap().iter().filter(|it| it["role"] == "ROLE_USER");
    let kept: Vec<_> = answers.map(|it| it["messageId"].as_str().unwrap()).collect();
    assert_eq!(kept, Vec::from_iter((2..9).map(|number| format!("answer {number}"))));
}
