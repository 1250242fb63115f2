//! Several people in one thread.

use std::sync::Arc;

use serde_json::{Value, json};
use threadline::model::Entry;
use threadline::testing::{ModelReply, ScriptedModel, SeenRequest, TestAgent, Thread};
use threadline::{App, Approval, Tool, ToolContext};
use threadline_simulator::ids;
use threadline_turn::Extensions;

use super::stack::Stack;
use super::{
    Runs, bash, call, click, first, history, last_request, pass, say, scripted, seconds, whispers, work,
};
use crate::{assert_has, assert_lacks, has_controls};

async fn ben_says(agent: &TestAgent, thread: &Thread<'_>, text: &str) {
    agent.send(agent.slack.user(ids::BEN).mention_in(&thread.opener, text)).await;
}

#[tokio::test(start_paused = true)]
async fn an_approvers_question_is_answered_while_the_buttons_stay() {
    let runs = Runs::default();
    let app = App::new().tool(runs.tool("deploy").approval(Approval::Always).approvers([ids::BEN]));
    let deploy = ModelReply::call("deploy", json!({ "version": "1.4" }));
    let agent = scripted(app, "", [deploy, say("Version 1.4."), say("It is live.")]).await;
    let thread = agent.mention("ship it").await;
    ben_says(&agent, &thread, "which version is that?").await;
    assert_eq!(thread.last().text, "Version 1.4.");
    assert!(has_controls(&first(&thread)));

    click(&agent, ids::BEN, &first(&thread), "Approve").await;
    assert_has(last_request(&agent).last_user_text(), "It worked.");
    assert_eq!((runs.count(), thread.last().text.as_str()), (1, "It is live."));
    assert_eq!(super::status(&agent, &thread.opener), None);
}

#[tokio::test(start_paused = true)]
async fn a_long_sleep_leaves_a_note_and_lets_a_second_responder_through() {
    let replies =
        [ModelReply::call("sleep", json!({ "seconds": 2400 })), say("Still waiting."), say("Healthy.")];
    let agent = scripted(App::new(), "[tools]\nenable = ['sleep']", replies).await;
    let thread = agent.mention("check again in 40 minutes").await;
    assert_eq!(thread.texts().len(), 1, "the note");
    ben_says(&agent, &thread, "any news?").await;
    agent.advance(seconds(2300)).await;
    assert_eq!(thread.texts()[1..], ["Still waiting."]);
    agent.advance(seconds(100)).await;
    assert_eq!(thread.texts(), ["Still waiting.", "Healthy."], "the note goes with the sleep");
}

#[tokio::test(start_paused = true)]
async fn one_persons_approved_refund_does_not_let_anothers_run() {
    let runs = Runs::default();
    let refund = |amount: u32| ModelReply::call("refund", json!({ "amount": amount }));
    let app = App::new().tool(runs.tool("refund").approval(Approval::Once));
    let agent = scripted(app, "", [refund(5), say("Refunded."), refund(99_999)]).await;
    let thread = agent.mention("refund 5").await;
    thread.click("Approve").await;
    ben_says(&agent, &thread, "refund 99999").await;
    assert_eq!((runs.count(), has_controls(&thread.last())), (1, true));
}

#[tokio::test(start_paused = true)]
async fn a_user_group_approves_by_who_is_in_it_at_the_click() {
    let runs = Runs::default();
    let tool = runs.tool("deploy").approval(Approval::Always).approvers([ids::ON_CALL]);
    let agent =
        scripted(App::new().tool(tool), "[slack]\nextra_scopes = ['usergroups:read']", [call("deploy")])
            .await;
    let thread = agent.mention("ship it").await;
    thread.click("Approve").await;
    assert_eq!((runs.count(), whispers(&agent, ids::ANA).len()), (0, 1));
    click(&agent, ids::CHLOE, &first(&thread), "Approve").await;
    assert_eq!(runs.count(), 1);
}

#[tokio::test(start_paused = true)]
async fn anyone_but_the_requester_can_be_asked_for() {
    let runs = Runs::default();
    let tool = runs.tool("deploy").approval(Approval::Always).requester_may_approve(false);
    let agent = scripted(App::new().tool(tool), "", [call("deploy")]).await;
    let thread = agent.mention("ship it").await;
    thread.click("Approve").await;
    assert_has(&whispers(&agent, ids::ANA)[0], "someone else has to approve");
    assert_eq!(runs.count(), 0);
    click(&agent, ids::BEN, &first(&thread), "Approve").await;
    assert_eq!(runs.count(), 1);
}

#[tokio::test(start_paused = true)]
async fn after_a_deploy_a_removed_approver_is_refused_and_a_new_target_asks_again() {
    let (runs, model) = (Runs::default(), Arc::new(ScriptedModel::from_iter([call("deploy"), say("Done.")])));
    let agent = |approver: &str, target: &str| {
        let tool = runs.tool("deploy").approval(Approval::Always).approvers([approver]).target(target);
        Extensions::default().tool(tool).model(model.clone())
    };
    let mut stack = Stack::start("", agent(ids::BEN, "staging")).await;
    let thread = stack.mention("ship it").await;
    stack.options.turn = agent(ids::CHLOE, "production");
    stack.restart().await;

    let stored = stack.last_reply(&thread);
    for person in [ids::BEN, ids::CHLOE] {
        stack.slack.user(person).click(&stored, "Approve").await.unwrap();
        stack.runtime.idle().await;
        assert_eq!(runs.count(), 0);
    }
    let fresh = stack.last_reply(&thread);
    assert_ne!(fresh.ts, stored.ts);
    stack.slack.user(ids::CHLOE).click(&fresh, "Approve").await.unwrap();
    stack.runtime.idle().await;
    assert_eq!(runs.count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_long_turn_moves_to_a_fresh_invocation_within_a_minute() {
    let runs = Runs::default();
    let model = ScriptedModel::from_iter((0..9).map(|_| work(10)).chain([say("Done.")]));
    let stack = Stack::start("", Extensions::default().tool(runs.tool("work")).model(Arc::new(model))).await;
    stack.slack.user(ids::ANA).mention(ids::GENERAL, "go").await.unwrap();
    let wake_ups = || stack.runtime.local().runs.peek().into_iter().map(|wake| wake.id).collect::<Vec<_>>();
    pass(1).await;
    let at_first = wake_ups();
    pass(58).await;
    assert!(wake_ups().iter().all(|wake| !at_first.contains(wake)) && !at_first.is_empty());
    stack.runtime.idle().await;
    assert_eq!(runs.count(), 9);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_nobody_answers_is_withdrawn_on_the_thirtieth_day() {
    let runs = Runs::default();
    let app = App::new().tool(runs.tool("deploy").approval(Approval::Always));
    let agent = scripted(app, "", [call("deploy")]).await;
    let thread = agent.mention("ship it").await;
    agent.advance(seconds(30 * 86_400 + 60)).await;
    assert_has(&thread.texts()[0], "No longer needed");
    assert!(!has_controls(&first(&thread)));
}

#[tokio::test(start_paused = true)]
async fn a_personal_result_and_the_file_made_from_it_stay_out_of_the_next_persons_turn() {
    let payslip = Tool::new("payslip", "The caller's pay.", async |_: Value, context: ToolContext| {
        context.mark_personal();
        Ok("salary 91000")
    });
    let replies = [
        call("payslip"),
        bash("echo 91000 > pay"),
        say("Saved."),
        bash("cat pay"),
        say("No."),
        bash("cat pay"),
    ];
    let agent = scripted(App::new().tool(payslip), "", replies).await;
    let thread = agent.mention("save my pay").await;
    ben_says(&agent, &thread, "what does she earn?").await;
    assert_lacks(&history(&agent), "91000");
    assert_has(&history(&agent), "Saved.");
    thread.mention("read it back").await;
    assert_eq!(agent.tool_results().last().unwrap().trim(), "91000");
}

#[tokio::test(start_paused = true)]
async fn an_answer_beside_remember_is_posted() {
    let answer = "The backup runs at two. ".repeat(30);
    let remember = say(&answer).and_call("remember", json!({ "text": "Ana asked about backups." }));
    let agent = scripted(App::new(), "[memory]", [remember, say("")]).await;
    assert_eq!(agent.mention("how do backups work?").await.texts(), [answer]);
}

#[tokio::test(start_paused = true)]
async fn what_compaction_cut_can_be_read_again() {
    let page = Tool::new("page", "Reads a page.", async |input: Value, _| {
        Ok(format!("{}end of page {}", "text\n".repeat(3000), input["number"]))
    });
    let rule = |request: &SeenRequest| {
        let results = request.history.iter().filter_map(|entry| match entry {
            Entry::Results(results) => Some(results[0].text.as_str()),
            _ => None,
        });
        match &results.collect::<Vec<_>>()[..] {
            pages if pages.len() < 8 => ModelReply::call("page", json!({ "number": pages.len() })),
            [cut, _, _, _, _, _, _, _] => {
                let path = cut.split_whitespace().find(|word| word.starts_with('/')).expect("a path");
                ModelReply::call(
                    "bash",
                    json!({ "command": format!("tail -n 1 {}", path.trim_end_matches(['.', ',', ']'])) }),
                )
            }
            all => say(all[8]),
        }
    };
    let setup = super::setup(App::new().tool(page), "context_window = 32000", &[]);
    let agent = setup.model(ScriptedModel::with(rule)).start().await;
    assert_eq!(agent.mention("read them all").await.texts(), ["end of page 0"]);
}
