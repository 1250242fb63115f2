//! Subagents that run elsewhere. Requests take real time here, and the waits between them are skipped.

mod peer;

use std::time::Duration;

use axum::http::StatusCode;
use serde_json::{Value, json};
use threadline::testing::{ModelReply, ScriptedModel, TestAgent, ids};
use threadline::{App, Tool, ToolContext};

use self::peer::{Peer, rpc_error};
use super::{begin, call, last_request, say, seconds, setup, told};
use crate::{assert_has, assert_lacks, is_card, row_states};

const TOKEN: &str = "the-peers-token";
const ENDED: &str = r#"{"statusUpdate":{"taskId":"t1","status":{"state":"TASK_STATE_COMPLETED"}}}"#;

fn billing(message: &str) -> ModelReply {
    ModelReply::call("billing", json!({ "message": message }))
}

fn again(message: &str) -> ModelReply {
    ModelReply::call("billing", json!({ "message": message, "task_id": "task_1" }))
}

/// An agent whose model first gives `billing` a brief, and from then on says `Done.`
async fn calling(peer: &Peer, toml: &str) -> TestAgent {
    let agent = with_peer(peer, toml).await;
    agent.script([billing("Refund order 7.")]);
    agent
}

async fn with_peer(peer: &Peer, toml: &str) -> TestAgent {
    let token = if toml.contains("[aws]") { "" } else { "token = \"${PEER_TOKEN}\"" };
    let toml = format!("description = \"Bills.\"\na2a = \"{}\"\n{token}\n{toml}", peer.url);
    let schedule = format!("---\ncron: \"0 9 * * *\"\nchannel_id: {}\n---\nRefund.", ids::GENERAL);
    let files = [("subagents/billing/agent.toml", toml.as_str()), ("schedules/daily.md", &schedule)];
    let mail = Tool::new("mail", "Reads my mail.", async |_: Value, cx: ToolContext| {
        cx.mark_personal();
        Ok("Private.")
    });
    let aws = [
        ("AWS_ENDPOINT_URL", peer.url.as_str()),
        ("AWS_ACCESS_KEY_ID", "dummy"),
        ("AWS_SECRET_ACCESS_KEY", "dummy"),
        ("AWS_REGION", "us-east-1"),
        ("THREADLINE_DEV_ROLE_ARN", "arn:aws:iam::123456789012:role/dev"),
    ];
    let setup = setup(App::new().tool(mail), "", &files).secret("PEER_TOKEN", TOKEN);
    let setup = aws.into_iter().fold(setup, |setup, (name, value)| setup.secret(name, value));
    setup.model(ScriptedModel::with(|_| say("Done."))).start().await
}

/// Skips `steps` times this long, and lets the agent settle after each.
async fn skip(agent: &TestAgent, steps: u32, step: Duration) {
    for _ in 0..steps {
        tokio::time::pause();
        tokio::time::advance(step).await;
        tokio::time::resume();
        agent.advance(Duration::from_millis(1)).await;
    }
}

async fn notify(agent: &TestAgent, peer: &Peer) {
    assert_eq!(agent.post(&peer.push_url(), &[], ENDED).await, 200);
}

fn results(agent: &TestAgent) -> String {
    let told = told(&last_request(agent));
    told.split("<task_result").skip(1).map(|rest| rest.split("</task_result>").next().unwrap()).collect()
}

#[tokio::test]
async fn a_notification_ends_the_wait_and_the_task_is_continued_in_its_context() {
    let peer = Peer::start().await;
    let agent = calling(&peer, "").await;
    let thread = agent.mention("Refund it.").await;
    let card = || thread.messages().into_iter().rfind(is_card).unwrap();
    skip(&agent, 1, seconds(2)).await;
    assert_eq!(card().tasks()[0]["title"], "Billing: Refund order 7.");
    assert_eq!(row_states(&card()), ["in_progress"]);

    // Neither progress nor a notification's own word ends the task.
    let looks = peer.calls("GetTask").len();
    assert_eq!(agent.post(&peer.push_url(), &[], ENDED.replace("COMPLETED", "WORKING")).await, 200);
    assert_eq!(peer.calls("GetTask").len(), looks);
    notify(&agent, &peer).await;
    assert_eq!((peer.calls("GetTask").len(), results(&agent)), (looks + 1, String::new()));

    peer.set("COMPLETED", &format!("Refunded. You sent {TOKEN}."));
    notify(&agent, &peer).await;
    assert_has(&results(&agent), "tool=\"billing\" status=\"completed\">\nRefunded. You sent [secret].\n");
    assert_eq!(row_states(&card()), ["complete"]);
    assert_eq!(agent.post(&peer.push_url(), &[], ENDED).await, 410);

    agent.script([again("And order 8.")]);
    thread.mention("One more.").await;
    let [first, second] = &peer.messages()[..] else { panic!("{:?}", peer.messages()) };
    assert_eq!(
        (&first["contextId"], &second["contextId"], &second["taskId"]),
        (&Value::Null, &json!("c1"), &Value::Null)
    );
    assert_ne!(first["messageId"], second["messageId"]);
    assert_eq!(results(&agent).matches("Refunded.").count(), 2);
}

#[tokio::test]
async fn an_agent_without_notifications_is_polled_through_an_outage_until_its_time_is_up() {
    let peer = Peer::start().await;
    peer.script().card["capabilities"] = json!({});
    let agent = calling(&peer, "timeout_seconds = 1200").await;
    agent.mention("Refund it.").await;
    assert_eq!(peer.calls("SendMessage")[0]["configuration"], json!({ "returnImmediately": true }));
    peer.script().is_down = true;
    let looks = peer.calls("GetTask").len();
    skip(&agent, 5, seconds(120)).await;
    assert!(peer.calls("GetTask").len() > looks);
    peer.script().is_down = false;
    skip(&agent, 4, seconds(120)).await;
    assert_eq!((results(&agent), agent.model.request_count()), (String::new(), 2));
    skip(&agent, 2, seconds(120)).await;
    assert_has(
        &results(&agent),
        "failed\">\nThe remote agent billing gave no answer in 1200 s, and was told to stop.",
    );
    assert_eq!((peer.messages().len(), peer.calls("CancelTask").len()), (1, 1));
}

#[tokio::test]
async fn a_question_is_answered_in_the_thread_and_is_not_asked_twice() {
    let peer = Peer::start().await;
    peer.set("INPUT_REQUIRED", "Which card? <!channel>");
    peer.script().status["message"]["metadata"] = json!({ "options": ["Visa", "Amex"] });
    let agent = calling(&peer, "").await;
    let thread = agent.mention("Refund it.").await;
    assert_has(&thread.texts().concat(), "Billing asks: Which card? <!channel>");
    skip(&agent, 1, seconds(3 * 24 * 3600)).await;
    assert!(peer.calls("GetTask").is_empty());

    thread.click("Amex").await;
    notify(&agent, &peer).await;
    assert_eq!(thread.texts().concat().matches("Which card?").count(), 1);
    peer.set("INPUT_REQUIRED", "Why?");
    notify(&agent, &peer).await;

    // The first try is refused with the notifications' address and again without it.
    peer.script().faults = vec![rpc_error(-32602), rpc_error(-32602)];
    thread.mention("Hm.").await;
    assert_has(&thread.last().visible_text(), "It refused: No.");
    peer.set("COMPLETED", "Refunded.");
    thread.mention("It was broken.").await;
    let sent: Vec<_> =
        peer.messages().iter().map(|it| format!("{} {}", it["taskId"], it["parts"][0]["text"])).collect();
    assert_eq!(sent[1..], [r#""t1" "Amex""#, r#""t1" "Hm.""#, r#""t1" "Hm.""#, r#""t1" "It was broken.""#]);
    assert_eq!(peer.messages()[1]["metadata"]["inReplyTo"], "22");
    assert_has(&results(&agent), "completed\">\nRefunded.\n");
}

#[tokio::test]
async fn where_nobody_can_be_asked_the_model_gets_the_question() {
    let peer = Peer::start().await;
    peer.set("INPUT_REQUIRED", "Which card?");
    let agent = calling(&peer, "").await;
    agent.script([call("task_wait"), again("Visa.")]);
    agent.fire_schedule("daily").await;
    assert_has(&results(&agent), "Not finished: Billing asks: Which card?");
    assert_eq!(peer.messages()[1]["taskId"], "t1");
}

#[tokio::test]
async fn stop_cancels_the_task_even_while_the_message_is_on_its_way() {
    let peer = Peer::start().await;
    let agent = calling(&peer, "").await;
    agent.script([again("And order 8.")]);
    let held = peer.gate.acquire().await;
    let thread = begin(&agent, "Refund it.").await;
    agent.slack.wait_for_message(&thread, |message| message.text == "Done.").await;
    while peer.messages().is_empty() {
        tokio::task::yield_now().await;
    }
    agent.slack.user(ids::ANA).mention_in(&thread, "stop").await.unwrap();
    agent
        .slack
        .wait_for_message(&thread, |message| message.visible_text().contains("Stopped by request"))
        .await;
    drop(held);
    agent.settle().await;
    assert_eq!(peer.calls("CancelTask"), [json!({ "id": "t1" })]);
    skip(&agent, 2, seconds(3600)).await;
    assert_eq!((peer.messages().len(), peer.calls("GetTask").len(), agent.model.request_count()), (1, 0, 3));
}

#[tokio::test]
async fn a_run_that_passes_its_time_limit_does_not_abandon_the_task() {
    let peer = Peer::start().await;
    peer.set("COMPLETED", "Refunded.");
    peer.script().lists_tasks = true;
    let agent = calling(&peer, "").await;
    let held = peer.gate.acquire().await;
    let thread = begin(&agent, "Refund it.").await;
    agent.slack.wait_for_message(&thread, |message| message.text == "Done.").await;
    while peer.messages().is_empty() {
        tokio::task::yield_now().await;
    }
    // In one leap, so that the request's own timeout leaves the run no time to recover.
    skip(&agent, 1, seconds(430)).await;
    drop(held);
    skip(&agent, 2, seconds(60)).await;
    assert_has(&results(&agent), "Refunded.");
    assert_eq!(peer.messages().len(), 1);
}

#[tokio::test]
async fn a_cancel_waits_for_an_agent_that_is_down() {
    let peer = Peer::start().await;
    peer.set("INPUT_REQUIRED", "Which card?");
    let agent = calling(&peer, "").await;
    let thread = agent.mention("Refund it.").await;
    peer.script().is_down = true;
    thread.mention("stop").await;
    assert!(thread.messages().iter().all(|message| message.controls().is_empty()));
    peer.script().is_down = false;
    skip(&agent, 3, seconds(60)).await;
    assert_eq!(peer.calls("CancelTask").len(), 2);
}

#[tokio::test]
async fn a_second_brief_waits_for_the_answer_to_the_first() {
    let peer = Peer::start().await;
    let agent = calling(&peer, "").await;
    agent.script([again("And order 8.")]);
    let thread = agent.mention("Refund it.").await;
    skip(&agent, 3, seconds(60)).await;
    assert_eq!(peer.messages().len(), 1);
    peer.set("COMPLETED", "Refunded.");
    notify(&agent, &peer).await;
    assert_eq!(peer.messages()[1]["parts"][0]["text"], "And order 8.");
    assert_eq!(results(&agent).matches("Refunded.").count(), 2);
    assert_eq!(row_states(&thread.messages().into_iter().find(is_card).unwrap()), ["complete"]);
}

#[tokio::test]
async fn a_message_that_may_have_arrived_goes_again_only_to_an_agent_that_can_tell() {
    let lost = (StatusCode::BAD_GATEWAY, json!("Lost."));
    for (toml, lists_tasks, fault, sent, result) in [
        ("", false, lost.clone(), 1, "Outcome unknown: the remote agent billing answered 502"),
        ("", true, lost.clone(), 1, "Refunded."),
        ("idempotent = true", false, lost, 2, "Refunded."),
        ("", false, (StatusCode::TOO_MANY_REQUESTS, json!("Slow down.")), 2, "Refunded."),
        ("", false, rpc_error(-32003), 2, "Refunded."),
        (
            "",
            false,
            (StatusCode::UNAUTHORIZED, json!(TOKEN)),
            1,
            "`token` may be missing or wrong. It did not take",
        ),
    ] {
        let peer = Peer::start().await;
        peer.set("COMPLETED", "Refunded.");
        (peer.script().faults, peer.script().lists_tasks) = (vec![fault], lists_tasks);
        let agent = calling(&peer, toml).await;
        agent.mention("Refund it.").await;
        skip(&agent, 1, seconds(5)).await;
        assert_has(&results(&agent), result);
        assert!(peer.script().faults.is_empty());
        let messages = peer.messages();
        assert!(messages.len() == sent && messages.iter().all(|it| *it == messages[0]), "{messages:?}");
    }
}

#[tokio::test]
async fn an_agent_that_stays_out_of_reach_or_ends_badly_fails_the_task() {
    for (state, result) in [
        ("", "503 Service Unavailable. It did not take the message."),
        ("FAILED", "billing failed: See https://billing.example/x now"),
        ("REJECTED", "billing declined the task: See"),
        ("AUTH_REQUIRED", "its operator can set up. See [link left out] now"),
    ] {
        let peer = Peer::start().await;
        peer.set(state, "See https://billing.example/x now");
        peer.script().is_down = state.is_empty();
        let agent = calling(&peer, "").await;
        agent.mention("Refund it.").await;
        skip(&agent, 2, seconds(40)).await;
        assert_has(&results(&agent), "status=\"failed\"");
        assert_has(&results(&agent), result);
    }
}

#[tokio::test]
async fn credentials_that_stay_out_of_reach_fail_the_task() {
    const SIGNED: &str = "[aws]\nservice = 'execute-api'\n[[aws.permissions]]\nactions = ['execute-api:Invoke']\n\
        resources = ['arn:aws:execute-api:us-east-1:123456789012:billing/*']";
    // The peer stands in for STS too.
    let peer = Peer::start().await;
    peer.script().is_down = true;
    let agent = calling(&peer, SIGNED).await;
    agent.mention("Refund it.").await;
    skip(&agent, 2, seconds(40)).await;
    assert_has(&results(&agent), "billing could not be called: its AWS role could not be assumed");
    assert_has(&results(&agent), "It did not take the message.");
}

#[tokio::test]
async fn a_card_cannot_send_the_token_elsewhere() {
    let (peer, other) = (Peer::start().await, Peer::start().await);
    peer.script().card["supportedInterfaces"][0]["url"] = format!("{}/rpc", other.url).into();
    let agent = calling(&peer, "").await;
    agent.mention("Refund it.").await;
    assert_has(&results(&agent), &format!("points to {}, and is called only at {}", other.url, peer.url));
    assert!(other.script().requests.is_empty() && peer.messages().is_empty());
}

#[tokio::test]
async fn files_reach_the_callers_workspace_and_what_cannot_is_named() {
    let (peer, other) = (Peer::start().await, Peer::start().await);
    peer.set("COMPLETED", "Here.");
    peer.script().artifacts = json!([{ "parts": [
        { "text": format!("{}the end", "line\n".repeat(20_000)) },
        { "raw": "YSxiCg==", "filename": "../../a b.csv" },
        { "url": format!("{}/files/report.txt?sig=1", peer.url) },
        { "url": format!("{}/files/moved", peer.url) },
        { "url": format!("{}/files/report.txt", other.url) },
    ] }]);
    let agent = calling(&peer, "").await;
    let command = "cat results/*/.._.._a_b.csv results/*/report.txt; echo; tail -n 6 results/*/result.txt";
    agent.script([call("task_wait"), ModelReply::call("bash", json!({ "command": command }))]);
    agent.mention("Refund it.").await;
    assert_has(&results(&agent), "a_b.csv");
    assert_has(&results(&agent), "[Left out: the file \"moved\", as its server answered 302 Found.]");
    assert_has(&results(&agent), "[Left out: the file \"report.txt\", as the address is private");
    let output = agent.tool_results().pop().unwrap();
    assert_has(&output, "a,b\nthe report");
    assert_has(&output, "the end");
    assert!(other.script().requests.is_empty());
    assert!(peer.script().requests.iter().all(|(.., token)| *token == Some(format!("Bearer {TOKEN}"))));
}

#[tokio::test]
async fn what_one_person_told_it_is_not_carried_into_another_persons_turn() {
    let peer = Peer::start().await;
    peer.set("COMPLETED", "About Ana's mail.");
    let agent = with_peer(&peer, "").await;
    agent.script([call("mail"), billing("Private.")]);
    let thread = agent.mention("Refund it.").await;
    peer.set("COMPLETED", "Nothing.");
    agent.script([again("What were you told?")]);
    agent.send(agent.slack.user(ids::BEN).mention_in(&thread.opener, "Ask again.")).await;
    assert_eq!(peer.messages()[1]["contextId"], Value::Null);
    assert_lacks(&told(&last_request(&agent)), "Ana's mail");
    assert_has(&results(&agent), "saw none of this task's earlier messages");
}
