//! A second message, and Stop.

use std::sync::Arc;

use futures::StreamExt;
use serde_json::json;
use threadline::testing::{ModelReply, ScriptedModel, TestAgent};
use threadline::{App, Approval};
use threadline_simulator::{Message, ids};
use threadline_turn::Extensions;

use super::stack::Stack;
use super::{Runs, begin, call, first, last_request, pass, ruled, say, scripted, seconds, texts, told, work};
use crate::{assert_has, assert_lacks, has_controls, is_card, row_states};

const WITH_STOP: &str = "[slack]\nstatus_api = \"session\"";
const INTERRUPTED: &str = "Stopped early because a new message arrived.";

async fn interject(agent: &TestAgent, user: &str, thread: &Message, text: &str) {
    pass(2).await;
    agent.slack.user(user).mention_in(thread, text).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_callers_message_interrupts_a_model_that_has_not_begun_within_half_a_second() {
    let agent = scripted(App::new(), "", [ModelReply::hang()]).await;
    let thread = begin(&agent, "Paris").await;
    interject(&agent, ids::ANA, &thread, "no, Rome").await;
    tokio::time::sleep(seconds(1) / 2).await;
    assert_eq!(texts(&agent, &thread), ["Done."]);
    let told = told(&last_request(&agent));
    assert!(told.find("Paris").unwrap() < told.find("no, Rome").unwrap());
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_has_begun_is_finished_and_the_message_is_answered_after_it() {
    let agent = scripted(App::new(), "", [say("one two three four five").paced(seconds(1))]).await;
    let thread = begin(&agent, "count").await;
    interject(&agent, ids::ANA, &thread, "and then?").await;
    agent.settle().await;
    assert_eq!(texts(&agent, &thread), ["one two three four five", "Done."]);
}

#[tokio::test(start_paused = true)]
async fn a_running_tool_finishes_and_keeps_its_result() {
    let runs = Runs::default();
    let agent = scripted(App::new().tool(runs.tool("work")), "", [work(10)]).await;
    let thread = begin(&agent, "go").await;
    interject(&agent, ids::ANA, &thread, "also this").await;
    agent.settle().await;
    assert_eq!((runs.count(), agent.tool_results()), (1, vec!["It worked.".to_owned()]));
    assert_has(last_request(&agent).last_user_text(), "also this");
    assert_eq!(texts(&agent, &thread), ["Done."]);
}

#[tokio::test(start_paused = true)]
async fn someone_elses_message_and_any_under_the_queue_policy_wait_for_the_turn() {
    for (toml, user) in [("", ids::BEN), ("[turns]\npolicy = \"queue\"", ids::ANA)] {
        let agent = scripted(App::new(), toml, [say("First.").after(seconds(10))]).await;
        let thread = begin(&agent, "one").await;
        interject(&agent, user, &thread, "two").await;
        agent.settle().await;
        assert_eq!(texts(&agent, &thread), ["First.", "Done."]);
    }
}

#[tokio::test(start_paused = true)]
async fn threads_never_wait_for_each_other() {
    let agent = scripted(App::new(), "", [ModelReply::hang()]).await;
    begin(&agent, "slow").await;
    pass(1).await;
    let quick = begin(&agent, "quick").await;
    pass(1).await;
    assert_eq!(texts(&agent, &quick), ["Done."]);
}

#[tokio::test(start_paused = true)]
async fn a_message_ends_a_sleep_early_and_its_timer_then_does_nothing() {
    let sleep = ModelReply::call("sleep", json!({ "seconds": 600 }));
    let agent = scripted(App::new(), "[tools]\nenable = [\"sleep\"]", [sleep]).await;
    let thread = agent.mention("nap").await;
    thread.mention("wake up").await;
    assert_has(&agent.tool_results()[0], INTERRUPTED);
    agent.advance(seconds(700)).await;
    assert_eq!(thread.texts(), ["Done."]);
}

#[tokio::test(start_paused = true)]
async fn a_message_ends_task_wait_and_never_the_task() {
    let runs = Runs::default();
    let replies = [work(30), call("task_wait"), say("Still on it.")];
    let agent = scripted(App::new().tool(runs.tool("work").task()), "", replies).await;
    let thread = begin(&agent, "go").await;
    interject(&agent, ids::ANA, &thread, "any news?").await;
    agent.settle().await;
    assert_has(&agent.tool_results()[1], INTERRUPTED);
    assert_eq!(runs.count(), 1);
    assert_eq!(texts(&agent, &thread)[1..], ["Still on it.", "Done."]);
}

#[tokio::test(start_paused = true)]
async fn stop_ends_the_model_call_or_the_tool_within_a_second_and_the_thread_goes_on() {
    for reply in [say("Too late.").after(seconds(4)), work(4)] {
        let runs = Runs::default();
        let agent = scripted(App::new().tool(runs.tool("work")), WITH_STOP, [reply]).await;
        let thread = begin(&agent, "go").await;
        pass(2).await;
        agent.slack.user(ids::ANA).stop(&thread).await.unwrap();
        pass(1).await;
        assert!(!agent.slack.status(&thread.channel, &thread.ts).is_busy());

        agent.advance(seconds(10)).await;
        agent.send(agent.slack.user(ids::ANA).mention_in(&thread, "again")).await;
        assert_eq!(
            (runs.count(), texts(&agent, &thread)),
            (0, vec!["Stopped by <@U0ANA>.".to_owned(), "Done.".to_owned()])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn stop_reaches_a_subagents_own_task_and_nothing_reports_back() {
    let runs = Runs::default();
    let app = App::new().subagent_tool("researcher", runs.tool("work").task());
    let agent = ruled(app, WITH_STOP, |request| match request.history.len() {
        1 if request.offers("work") => work(4),
        1 => ModelReply::call("researcher", json!({ "message": "Look." })),
        _ => call("task_wait"),
    })
    .await;
    let thread = begin(&agent, "go").await;
    tokio::time::sleep(seconds(29) / 10).await;
    agent.slack.user(ids::ANA).stop(&thread).await.unwrap();
    let asked = agent.model.request_count();
    agent.advance(seconds(60)).await;

    assert_eq!((runs.count(), agent.model.request_count()), (0, asked));
    let [card, _who_stopped_it] = &agent.slack.bot_replies(&thread)[..] else {
        panic!("{:?}", texts(&agent, &thread))
    };
    assert!(is_card(card));
    assert_eq!(row_states(card), ["error"]);
    assert_has(&card.visible_text(), "Stopped by request");
}

#[tokio::test(start_paused = true)]
async fn a_hooks_cancel_withdraws_an_open_request() {
    let hooks = threadline::Hooks::new().on_event(async |cx, event| {
        if event.kind == "reaction_added" {
            cx.cancel().await?;
        }
        Ok(threadline::Verdict::accept_if(cx.is_bot_mentioned()))
    });
    let app = App::new().hooks(hooks).tool(Runs::default().tool("work").approval(Approval::Always));
    let agent = scripted(app, "", [call("work")]).await;
    agent.slack.grant_scope("reactions:read");
    let thread = agent.mention("go").await;
    agent.slack.user(ids::ANA).react(&first(&thread), "octagonal_sign").await.unwrap();
    agent.settle().await;
    assert!(!has_controls(&first(&thread)));
    assert_has(&thread.texts()[0], "No longer needed");
    assert_lacks(&thread.texts().concat(), "Done.");
}

#[tokio::test(start_paused = true)]
async fn a_backlog_costs_the_same_for_each_message_and_loses_none_of_the_thread() {
    let model = ScriptedModel::with(|request| match told(request).contains("the end") {
        true => say("Done."),
        false => ModelReply::hang(),
    });
    let model = Arc::new(model);
    let stack = Stack::start("", Extensions::default().model(model.clone())).await;
    let (ana, ben) = (stack.slack.user(ids::ANA), stack.slack.user(ids::BEN));
    let thread = ana.mention(ids::GENERAL, "first").await.unwrap().message;
    let mut mentions = Vec::new();
    for number in 0..30 {
        pass(1).await;
        ben.reply(&thread, &format!("aside-{number}.")).await.unwrap();
        mentions.push(ana.mention_in(&thread, &format!("more-{number}.")).await.unwrap().ts.clone());
    }
    pass(1).await;
    let inbox: Vec<_> = stack.runtime.local().sessions.database.scan(("", "q#")).collect().await;
    assert!((2..=3).contains(&inbox.len()), "{} inputs lie in the inbox", inbox.len());
    let read_from = stack.slack.calls("conversations.replies").pop().unwrap().args["oldest"].clone();
    assert_eq!(read_from, mentions[28]);

    stack.mention_in(&thread, "the end").await;
    let told = told(&model.requests().pop().unwrap());
    for words in (0..30).flat_map(|number| [format!("aside-{number}."), format!("more-{number}.")]) {
        assert_eq!(told.matches(&words).count(), 1, "{words}");
    }
    assert_eq!(stack.slack.bot_replies(&thread).len(), 1);
}
