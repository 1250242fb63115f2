//! Subagents, tasks and their card.

use serde_json::{Value, json};
use threadline::model::ModelErrorKind;
use threadline::testing::{ModelReply, SeenRequest, TestAgent};
use threadline::{App, Approval, Tool, ToolError};
use threadline_simulator::{Fault, Message, When, ids};

use super::{
    Runs, bash, begin, call, first, last_request, pass, ruled, say, scripted, seconds, texts, told, work,
};
use crate::{assert_each_has, assert_fault_fired, assert_has, assert_lacks, is_card, row_states};

fn is_root(request: &SeenRequest) -> bool {
    request.instructions.starts_with("Be helpful")
}

fn results_read(request: &SeenRequest) -> usize {
    told(request).matches("<task_result").count()
}

fn task_id(request: &SeenRequest) -> Value {
    let receipt = request.history.iter().find_map(|entry| match entry {
        threadline::model::Entry::Results(results) => serde_json::from_str::<Value>(&results[0].text).ok(),
        _ => None,
    });
    receipt.expect("a task was started")["task_id"].clone()
}

fn the_card(agent: &TestAgent, thread: &Message) -> Message {
    let mut cards: Vec<_> = agent.slack.bot_replies(thread).into_iter().filter(is_card).collect();
    assert_eq!(cards.len(), 1, "{:?}", texts(agent, thread));
    cards.remove(0)
}

fn title(card: &Message) -> &str {
    card.block("plan").unwrap()["title"].as_str().unwrap()
}

/// The researcher takes 14 seconds, and the reviewer a minute more.
async fn with_two_subagents() -> (TestAgent, Message) {
    let agent = ruled(App::new(), "", |request| match results_read(request) {
        _ if request.instructions.starts_with("You research") => say("Found three. More.").after(seconds(14)),
        _ if !is_root(request) => say("Two risks.").after(seconds(74)),
        0 => say("I've started on it."),
        1 => call("task_wait"),
        _ => say("All done."),
    })
    .await;
    let research = ModelReply::call("researcher", json!({ "message": "Find incidents. Be thorough." }));
    agent.script([research.and_call("reviewer", json!({ "message": "Review the plan." }))]);
    let thread = begin(&agent, "a private thought").await;
    (agent, thread)
}

#[tokio::test(start_paused = true)]
async fn one_card_stays_true_while_two_subagents_work() {
    let (agent, thread) = with_two_subagents().await;
    pass(3).await;
    let opened = the_card(&agent, &thread);
    assert_eq!(title(&opened), "Asking researcher and reviewer");
    assert_eq!(opened.tasks()[0]["title"], "Researcher: Find incidents.");
    pass(14).await;
    let halfway = the_card(&agent, &thread);
    assert_eq!(title(&halfway), "Waiting on reviewer · 1 of 2 tasks done");
    assert_eq!(row_states(&halfway), ["complete", "in_progress"]);
    agent.advance(seconds(60)).await;

    let card = the_card(&agent, &thread);
    assert_eq!(title(&card), "Finished 2 tasks in 1m 14s");
    assert_has(&card.visible_text(), "Done in 14s: Found three.");
    assert_eq!((&card.ts, &card.blocks[0]["block_id"]), (&opened.ts, &opened.blocks[0]["block_id"]));
    assert_eq!(texts(&agent, &thread)[1..], ["I've started on it.", "All done."]);
    assert_eq!(results_read(&last_request(&agent)), 2);
    for request in agent.model.requests().iter().filter(|request| !is_root(request)) {
        assert_lacks(&told(request), "a private thought");
        assert!(!request.offers("agent"));
    }
    assert!(agent.slack.refused_calls().is_empty(), "{:?}", agent.slack.refused_calls());
}

#[tokio::test(start_paused = true)]
async fn a_deleted_card_is_recreated_by_the_next_change() {
    let (agent, thread) = with_two_subagents().await;
    pass(3).await;
    agent.slack.user(ids::ANA).delete(&the_card(&agent, &thread)).await.unwrap();
    agent.advance(seconds(90)).await;
    assert_eq!(row_states(&the_card(&agent, &thread)), ["complete", "complete"]);
}

#[tokio::test(start_paused = true)]
async fn card_trouble_never_holds_up_the_reply_and_the_final_state_still_arrives() {
    for (fault, when) in [(Fault::RateLimited(30), When::Every(2)), (Fault::ServerError(503), When::Next(7))]
    {
        let (agent, thread) = with_two_subagents().await;
        agent.slack.inject("chat.update", fault, when);
        pass(75).await;
        assert_eq!(texts(&agent, &thread).last().unwrap(), "All done.");
        agent.advance(seconds(900)).await;
        assert_fault_fired(&agent.slack, "chat.update");
        assert_eq!(row_states(&the_card(&agent, &thread)), ["complete", "complete"]);
    }
}

#[tokio::test(start_paused = true)]
async fn thirty_two_tasks_run_at_once_on_ten_card_writes_and_one_more_is_refused() {
    let (runs, calls) =
        (Runs::default(), (0..32).fold(work(1), |all, _| all.and_call("work", json!({ "seconds": 1 }))));
    let rule =
        |request: &SeenRequest| if results_read(request) < 32 { call("task_wait") } else { say("Done.") };
    let agent = ruled(App::new().tool(runs.tool("work").task()), "", rule).await;
    agent.script([calls]);
    let thread = begin(&agent, "go").await;
    tokio::time::sleep(seconds(3) / 2).await;
    assert_eq!((runs.count(), texts(&agent, &thread).last().unwrap().as_str()), (32, "Done."));
    assert_has(&agent.tool_results()[32], "TOO_MANY_TASKS");

    agent.advance(seconds(5)).await;
    let card = the_card(&agent, &thread);
    assert_eq!(row_states(&card), ["complete"; 32]);
    assert!(card.edits < 10, "{}", card.edits);
}

#[tokio::test(start_paused = true)]
async fn a_failed_task_shows_its_error_only_to_a_private_audience() {
    let sync = Tool::new("crm__sync_accounts", "Syncs.", async |_: Value, _| {
        Err::<String, _>(ToolError::new("Rate limited. Try later."))
    });
    for (channel, shows_error) in [(ids::GENERAL, false), (ids::PRIVATE, true)] {
        let agent = scripted(App::new().tool(sync.clone().task()), "", [call("crm__sync_accounts")]).await;
        let thread = agent.send(agent.slack.user(ids::ANA).mention(channel, "sync")).await;
        agent.advance(seconds(5)).await;
        let card = the_card(&agent, &thread.opener);
        assert_eq!(card.block("task_card").unwrap()["title"], "Sync accounts");
        assert_eq!(row_states(&card), ["error"]);
        assert_eq!(format!("{card:?}").contains("Failed: Rate limited"), shows_error, "{card:?}");
        assert_has(&told(&last_request(&agent)), "Rate limited");
    }
}

#[tokio::test(start_paused = true)]
async fn a_subagent_whose_model_is_broken_fails_its_row_and_the_parent_goes_on() {
    let broken = || ModelReply::error(ModelErrorKind::Misconfigured);
    let agent =
        ruled(App::new(), "", move |request| if is_root(request) { say("Done.") } else { broken() }).await;
    agent.script([ModelReply::call("researcher", json!({ "message": "Look." }))]);
    let thread = agent.mention("go").await;
    assert_eq!(row_states(&the_card(&agent, &thread.opener)), ["error"]);
    assert_has(&told(&last_request(&agent)), "status=\"failed\"");
    assert_lacks(&thread.texts().concat(), "Something went wrong");
}

#[tokio::test(start_paused = true)]
async fn a_childs_approval_surfaces_in_the_thread_and_blocks_its_row() {
    let runs = Runs::default();
    let app = App::new().subagent_tool("researcher", runs.tool("work").approval(Approval::Always));
    let agent = ruled(app, "", |request| match (is_root(request), request.history.len()) {
        (true, 1) => ModelReply::call("researcher", json!({ "message": "Look." })),
        (true, _) if results_read(request) == 0 => call("task_wait"),
        (false, 1) => work(10),
        _ => say("Done."),
    })
    .await;
    let thread = agent.mention("go").await;
    agent.advance(seconds(5)).await;
    assert_has(&first(&thread).visible_text(), "Waiting for approval");
    assert_eq!(super::status(&agent, &thread.opener), None);

    agent.slack.user(ids::ANA).click(&thread.last(), "Approve").await.unwrap();
    pass(3).await;
    assert_lacks(&first(&thread).visible_text(), "Waiting for approval");
    agent.settle().await;
    assert_eq!((runs.count(), row_states(&first(&thread))), (1, vec!["complete"]));
    assert_has(&thread.texts()[1], "Approved by");
    assert_eq!(thread.last().text, "Done.");
}

#[tokio::test(start_paused = true)]
async fn the_model_cancels_a_task_which_then_never_reports() {
    let runs = Runs::default();
    let agent = ruled(App::new().tool(runs.tool("work").task()), "", |request| match request.history.len() {
        1 => work(30),
        3 => ModelReply::call("task_wait", json!({ "timeout_seconds": 5 })),
        5 => ModelReply::call("task_cancel", json!({ "task_id": task_id(request) }))
            .and_call("task_cancel", json!({ "task_id": "nope" })),
        _ => say("Done."),
    })
    .await;
    let thread = agent.mention("go").await;
    agent.advance(seconds(60)).await;
    assert_each_has(&agent.tool_results()[1..], &["timed_out", "cancelled", "UNKNOWN_TASK"]);
    assert_eq!((runs.count(), agent.model.request_count()), (0, 4));
    assert_eq!(row_states(&first(&thread)), ["complete"]);
    assert_has(&thread.texts()[0], "Stopped early since it was no longer needed");
}

#[tokio::test(start_paused = true)]
async fn a_failed_turn_stops_its_tasks() {
    let (runs, failure) =
        (Runs::default(), ModelReply::error(ModelErrorKind::Misconfigured).after(seconds(2)));
    let agent = scripted(App::new().tool(runs.tool("work").task()), "", [work(30), failure]).await;
    let thread = agent.mention("go").await;
    agent.advance(seconds(60)).await;
    assert_eq!(runs.count(), 0);
    assert_has(&thread.texts()[0], "Stopped when the turn ended");
    assert_has(&thread.texts()[1], "error id");
}

#[tokio::test(start_paused = true)]
async fn a_later_turn_continues_a_subagent_by_its_id_on_a_fresh_card() {
    let agent = ruled(App::new(), "", |request| match request.last_user_text() {
        _ if !is_root(request) => say("Found.").after(seconds(2)),
        text if text.contains("<task_result") => say("Done."),
        _ if !request.last_results().is_empty() => call("task_wait"),
        text if text.contains("deeper") => {
            ModelReply::call("researcher", json!({ "message": "Second brief.", "task_id": task_id(request) }))
        }
        _ => ModelReply::call("researcher", json!({ "message": "First brief." })),
    })
    .await;
    let thread = agent.mention("go").await;
    thread.mention("deeper").await;
    let child = agent.model.requests().into_iter().rfind(|request| !is_root(request)).unwrap();
    assert_eq!(told(&child), "First brief.Second brief.");
    assert_eq!(thread.messages().iter().map(is_card).collect::<Vec<_>>(), [true, false, true, false]);
}

#[tokio::test(start_paused = true)]
async fn the_twin_shares_the_workspace_and_a_subagent_has_its_own() {
    let agent = ruled(App::new(), "", |request| match request.last_results() {
        [] if told(request) == "Read it." => bash("cat note || echo nothing"),
        [result] if told(request) == "Read it." => {
            say(&format!("I saw {}", result.text.lines().next().unwrap()))
        }
        _ if results_read(request) < 2 => call("task_wait"),
        _ => say("Done."),
    })
    .await;
    let brief = json!({ "message": "Read it." });
    agent.script([
        bash("echo shared > note"),
        ModelReply::call("agent", brief.clone()).and_call("reviewer", brief),
    ]);
    let thread = agent.mention("go").await;
    agent.advance(seconds(5)).await;
    let card = first(&thread);
    assert_eq!(card.tasks()[0]["title"], "Read it.");
    assert_has(&card.tasks()[0].to_string(), "I saw shared");
    assert_has(&card.tasks()[1].to_string(), "I saw nothing");
}
