//! The line under a thread that says what the agent is doing.

use serde_json::json;
use threadline::testing::ModelReply;
use threadline::{App, Approval, Hooks, Verdict};
use threadline_simulator::{Fault, StatusChange, When, ids};

use super::{Runs, begin, call, pass, ruled, say, scripted, seconds, status, statuses, told};
use crate::assert_fault_fired;

fn slow_hook(verdict: fn() -> Verdict) -> App {
    App::new().hooks(Hooks::new().on_message(move |_, _| async move {
        pass(3).await;
        Ok(verdict())
    }))
}

#[tokio::test(start_paused = true)]
async fn each_moment_of_a_turn_has_its_status_and_short_work_is_no_message() {
    let app = slow_hook(Verdict::accept).tool(Runs::default().tool("crm__syncAccounts"));
    let input = json!({ "seconds": 3, "query": "acme" });
    let sync = |reply: ModelReply| reply.and_call("crm__syncAccounts", input.clone()).after(seconds(3));
    let replies = [
        sync(sync(ModelReply::default())),
        sync(say("Let me check again.")),
        say("Synced.").reasoning("Comparing\nthe two lists").after(seconds(3)).paced(seconds(1)),
    ];
    let agent = scripted(app, "", replies).await;
    let thread = agent.mention("sync").await;

    let expected = [
        "Thinking...",
        "Working...",
        "Sync accounts: acme +1 more",
        "Thinking...",
        "Let me check again.",
        "Thinking...",
        "Comparing",
        "",
    ];
    assert_eq!(statuses(&agent, &thread.opener), expected);
    assert_eq!(status(&agent, &thread.opener), None);
    assert_eq!(thread.texts(), ["Synced."]);
}

#[tokio::test(start_paused = true)]
async fn a_mention_shows_thinking_before_its_hook_decides_and_clears_when_it_is_dropped() {
    let agent = scripted(slow_hook(|| Verdict::Drop), "", []).await;
    let mention = begin(&agent, "hello").await;
    let aside = agent.slack.user(ids::BEN).post(ids::GENERAL, "lunch?").await.unwrap().message;
    pass(1).await;
    assert_eq!(status(&agent, &mention).unwrap(), "Thinking...");
    agent.settle().await;
    assert_eq!(status(&agent, &mention), None);
    assert!(statuses(&agent, &aside).is_empty());
}

#[tokio::test(start_paused = true)]
async fn waiting_on_tasks_names_one_counts_several_and_never_shows_task_wait() {
    let agent = ruled(App::new(), "", |request| match told(request).matches("<task_result").count() {
        _ if request.instructions.starts_with("You research") => say("Found.").after(seconds(20)),
        _ if request.instructions.starts_with("You review") => say("Fine.").after(seconds(10)),
        2 => say("Done.").after(seconds(2)),
        _ => call("task_wait").after(seconds(2)),
    })
    .await;
    let brief = json!({ "message": "Look." });
    agent.script([ModelReply::call("researcher", brief.clone()).and_call("reviewer", brief)]);
    let thread = agent.mention("go").await;
    agent.settle().await;

    let shown = statuses(&agent, &thread.opener);
    let ending = [
        "Waiting on 2 tasks...",
        "Reviewing results...",
        "Waiting on researcher...",
        "Reviewing results...",
        "",
    ];
    assert!(shown.ends_with(&ending.map(String::from)), "{shown:?}");
    assert!(shown.iter().all(|text| !text.to_lowercase().contains("task wait")), "{shown:?}");
    assert_eq!(status(&agent, &thread.opener), None);
}

#[tokio::test(start_paused = true)]
async fn it_is_cleared_by_a_wait_on_a_person_by_silence_and_by_a_failure() {
    let failure = ModelReply::error(threadline::model::ModelErrorKind::Misconfigured);
    for (reply, posts) in [(call("work"), 1), (call("no_reply"), 0), (failure, 1)] {
        let app = App::new().tool(Runs::default().tool("work").approval(Approval::Always));
        let agent = scripted(app, "[tools]\nenable = [\"no_reply\"]", [reply.after(seconds(2))]).await;
        let thread = agent.mention("go").await;
        assert!(!statuses(&agent, &thread.opener).is_empty());
        assert_eq!((status(&agent, &thread.opener), thread.messages().len()), (None, posts));
    }
}

#[tokio::test(start_paused = true)]
async fn it_outlasts_slacks_two_minutes_while_the_model_works() {
    let agent = scripted(App::new(), "", [say("At last.").after(seconds(140))]).await;
    let thread = begin(&agent, "ponder").await;
    pass(130).await;
    assert_eq!(status(&agent, &thread).unwrap(), "Working...");
}

#[tokio::test(start_paused = true)]
async fn a_status_that_fails_costs_nothing_else() {
    for fault in
        [Fault::ServerError(500), Fault::RateLimited(60), Fault::Refuse("missing_scope"), Fault::Hang]
    {
        let agent = scripted(App::new(), "", [say("Here.").after(seconds(1))]).await;
        agent.slack.inject("assistant.threads.setStatus", fault, When::Always);
        let thread = begin(&agent, "hello").await;
        pass(8).await;
        assert_fault_fired(&agent.slack, "assistant.threads.setStatus");
        assert_eq!(super::texts(&agent, &thread), ["Here."]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_status_outlasts_slacks_two_minutes_while_a_task_works() {
    let agent = ruled(App::new(), "", |request| match told(request).contains("<task_result") {
        _ if request.instructions.starts_with("You research") => say("Found.").after(seconds(140)),
        true => say("Done."),
        false => call("task_wait"),
    })
    .await;
    agent.script([ModelReply::call("researcher", json!({ "message": "Look." }))]);
    let thread = begin(&agent, "go").await;
    pass(130).await;
    assert_eq!(status(&agent, &thread).as_deref(), Some("Waiting on researcher..."));
}

#[tokio::test(start_paused = true)]
async fn a_status_that_slack_failed_to_clear_is_cleared_later() {
    let agent =
        scripted(App::new(), "[slack]\nstatus_api = \"session\"", [say("Done.").after(seconds(5))]).await;
    let thread = begin(&agent, "go").await;
    pass(3).await;
    agent.slack.inject("agents.sessions.setStatus", Fault::ServerError(503), When::Next(1));
    let last = || agent.slack.status_history(&thread.channel, &thread.ts).pop();
    pass(4).await;
    assert_fault_fired(&agent.slack, "agents.sessions.setStatus");
    assert_eq!(last(), Some(StatusChange::Session("processing".into())));
    pass(60).await;
    assert_eq!(last(), Some(StatusChange::Session("active".into())));
}
