//! `kill -9` in the middle of an agent's work.

use std::time::Duration;

use serde_json::json;
use threadline_simulator::{Fault, Message, When};

use super::backend::{Answer, Asked};
use super::rig::Dev;
use crate::{assert_fault_fired, assert_has, has_controls, is_card, row_states};

/// An agent whose model calls this tool and then says its result.
async fn calling(tool: &'static str, toml: &str) -> Dev {
    let mut dev = Dev::new("").await;
    dev.add_tool(tool, toml);
    dev.backend.answer(move |asked| asked.result().map_or(Answer::call(tool, json!({})), Answer::Say));
    dev.start().await;
    dev
}

#[tokio::test]
async fn a_tool_that_was_running_is_not_run_again_and_the_model_is_told() {
    let mut dev = calling("stuck", "").await;
    let thread = dev.mention("go").await;
    dev.backend.wait_until(|seen| !seen.tool_calls.is_empty()).await;
    dev.restart().await;
    assert_eq!(dev.all_replies(&thread, "Outcome unknown").await.len(), 1);
    assert_eq!(dev.backend.seen().tool_calls, ["stuck"]);
}

#[tokio::test]
async fn an_idempotent_tool_that_was_running_is_run_again() {
    let mut dev = calling("stuck", "idempotent = true").await;
    let thread = dev.mention("go").await;
    dev.backend.wait_until(|seen| !seen.tool_calls.is_empty()).await;
    dev.restart().await;
    dev.assert_only_reply(&thread, "stuck succeeded").await;
}

#[tokio::test]
async fn an_approval_outlives_the_process_and_its_tool_runs_once() {
    let mut dev = calling("deploy", "approval = \"always\"").await;
    dev.slack.inject("chat.postMessage", Fault::StoredThenHang, When::Next(1));
    let thread = dev.mention("go").await;
    let request = dev.slack.wait_for_message(&thread, has_controls).await;
    dev.restart().await;
    assert_fault_fired(&dev.slack, "chat.postMessage");
    assert!(dev.backend.seen().tool_calls.is_empty());

    assert!(dev.ana().click(&request, "Approve").await.unwrap().is_ok());
    let replies = dev.all_replies(&thread, "deploy succeeded").await;
    assert_eq!(replies.len(), 2);
    assert!(!has_controls(&replies[0]));
    assert_has(&replies[0].visible_text(), "Approved by <@U0ANA>");
    assert_eq!(dev.backend.seen().tool_calls, ["deploy"]);
}

#[tokio::test]
async fn workspace_files_survive_and_the_shell_sees_none_of_the_process() {
    let mut dev = Dev::started("").await;
    dev.backend.answer(|asked| {
        asked.result().map_or(Answer::call("bash", json!({ "command": asked.words() })), Answer::Say)
    });
    let thread = dev.mention("echo kept | tee note.txt").await;
    dev.slack.wait_for_reply(&thread).await;
    dev.restart().await;
    dev.ana().mention_in(&thread, "echo \"$(cat note.txt):$SLACK_BOT_TOKEN:\"").await.unwrap();
    assert_has(&dev.slack.wait_for_replies(&thread, 2).await[1].text, "kept::");
}

fn delegate(asked: &Asked) -> Answer {
    let history = asked.all();
    if asked.instructions().starts_with("You are a specialist") {
        Answer::say("Found it.")
    } else if !history.contains("Look into it.") {
        let brief = json!({ "message": "Look into it." });
        Answer::Call(vec![("researcher", brief.clone()), ("reviewer", brief)])
    } else if history.matches("Found it.").count() < 2 {
        Answer::call("task_wait", json!({}))
    } else {
        Answer::say("Both are back.")
    }
}

async fn with_two_subagents() -> Dev {
    let dev = Dev::new("").await;
    for name in ["researcher", "reviewer"] {
        dev.write(&format!("subagents/{name}/agent.toml"), "description = \"A specialist.\"");
        dev.write(&format!("subagents/{name}/instructions.md"), "You are a specialist.");
    }
    dev.backend.answer(delegate);
    dev
}

async fn assert_one_finished_card(dev: &Dev, thread: &Message) {
    let replies = dev.all_replies(thread, "Both are back.").await;
    let (cards, answers): (Vec<_>, Vec<_>) = replies.into_iter().partition(is_card);
    assert_eq!((cards.len(), answers.len()), (1, 1), "{cards:#?} {answers:#?}");
    let is_final = |card: &Message| row_states(card) == ["complete", "complete"];
    assert_has(&dev.slack.wait_for_message(thread, is_final).await.visible_text(), "Finished 2 tasks");
}

#[tokio::test]
async fn two_subagents_leave_one_finished_card_after_a_kill_at_any_model_call() {
    for fatal_call in 1..=5 {
        let mut dev = with_two_subagents().await;
        let mut calls = 0;
        dev.backend.answer(move |asked| {
            calls += 1;
            if calls == fatal_call { Answer::Hang } else { delegate(asked) }
        });
        dev.start().await;
        let thread = dev.mention("go").await;
        dev.backend.wait_until(|seen| seen.asked.len() >= fatal_call).await;
        dev.restart().await;
        assert_one_finished_card(&dev, &thread).await;
    }
}

#[tokio::test]
async fn two_subagents_leave_one_finished_card_after_a_kill_at_any_write_to_slack() {
    for (method, nth) in [("chat.postMessage", 1), ("chat.update", 1), ("chat.postMessage", 2)] {
        for fault in [Fault::Hang, Fault::StoredThenHang] {
            let mut dev = with_two_subagents().await;
            // Slow storage keeps the tasks working until the card is up, so that it needs an update.
            dev.settings.insert("THREADLINE_DEV_DELAYS", "dynamodb=20".to_owned());
            dev.slack.inject(method, fault, When::Nth(nth));
            dev.start().await;
            let thread = dev.mention("go").await;
            dev.slack.wait_for_calls(method, nth as usize).await;
            dev.restart().await;
            assert_one_finished_card(&dev, &thread).await;
        }
    }
}

#[tokio::test]
async fn two_subagents_leave_one_finished_card_after_a_kill_at_any_moment() {
    for after_ms in (0..200).step_by(25) {
        let mut dev = with_two_subagents().await;
        dev.settings.insert("THREADLINE_DEV_DELAYS", "dynamodb=3,sqs=3".to_owned());
        dev.start().await;
        let thread = dev.mention("go").await;
        tokio::time::sleep(Duration::from_millis(after_ms)).await;
        dev.restart().await;
        assert_one_finished_card(&dev, &thread).await;
    }
}
