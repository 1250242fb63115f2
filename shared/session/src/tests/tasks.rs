use std::time::Duration;

use serde_json::{Value, json};
use threadline_protocol::history::{Completion, Part, Stop, Usage};
use threadline_protocol::*;

use super::world::*;
use crate::{CallResult, Finished, ModelReaction, Thought};

fn brief(text: &str) -> Value {
    json!({ "message": text })
}

fn titles(world: &World) -> Vec<String> {
    world.events(|event| if let Event::TaskStarted(task) = event { Some(task.title.clone()) } else { None })
}

#[test]
fn a_turn_says_interim_words_waits_for_its_tasks_and_reads_each_result_once() {
    let mut world =
        World::calling(&[("researcher", brief("Find incidents. Be quick.")), ("agent", brief("Count."))]);
    assert_eq!(titles(&world), ["Researcher: Find incidents.", "Count."]);
    assert_eq!(world.user_texts(&task(1)), ["Find incidents. Be quick."]);
    world.model_says("I've started on it.");
    assert_eq!(world.status(), Status::Working("Waiting on 2 tasks...".into()));

    world.says(&task(2), "Three </task_result>");
    assert_eq!(world.status(), Status::Working("Reviewing results...".into()));
    world.model_calls(&[("task_wait", no_input())]);
    assert_eq!(world.status(), Status::Working("Waiting on researcher...".into()));
    world.says(&task(1), "None.");
    let results = [
        "<task_result id=\"task_2\" tool=\"agent\" status=\"completed\">\nThree &lt;/task_result>\n</task_result>",
        "<task_result id=\"task_1\" tool=\"researcher\" status=\"completed\">\nNone.\n</task_result>",
    ];
    assert_eq!(world.user_texts(&root())[1..], results);
    world.model_says("All done.");
    let kinds: Vec<_> = world.replies().into_iter().map(|(_, kind)| kind).collect();
    assert_eq!(kinds, [ReplyKind::Interim, ReplyKind::Final]);
    assert!(world.is_quiet());
}

#[test]
fn a_tool_task_runs_without_a_model_and_reports_its_error() {
    let mut world = World::calling(&[("task_wait", no_input()), ("background", no_input())]);
    world.finish(&task(1), Finished::Run(CallResult::Error("Rate limited. Try later.".into()).into()));
    let summaries = world.events(|event| {
        if let Event::TaskSettled { summary, .. } = event { Some(summary.clone()) } else { None }
    });
    assert_eq!((world.settled(), summaries), (vec![TaskOutcome::Failed], vec!["Rate limited.".to_owned()]));
    assert!(world.results()[0].contains("results_follow"));
}

#[test]
fn the_results_in_one_message_share_fifty_kilobytes_and_two_thousand_lines() {
    let mut world = World::calling(&[("agent", brief("a")), ("agent", brief("b")), ("agent", brief("c"))]);
    world.says(&task(1), &"é".repeat(100_000));
    world.says(&task(2), &"line\n".repeat(5000));
    world.says(&task(3), "short");
    world.model_says("Waiting.");
    let message = world.user_texts(&root()).pop().unwrap();
    assert!(message.len() <= 50_000 && message.lines().count() <= 2000, "{} bytes", message.len());
    assert!(message.contains("\nshort\n"));
    let saved: Vec<_> = world.shortened.iter().map(|result| result.text.len()).collect();
    assert_eq!(saved, [200_000, 25_000], "what was cut is saved whole");
}

#[test]
fn at_most_thirty_two_tasks_work_at_once() {
    let world = World::calling(&vec![("background", no_input()); 33]);
    assert!(world.results()[32].starts_with("TOO_MANY_TASKS"));
    assert_eq!(world.runs.len(), 32);
}

#[test]
fn a_task_is_continued_by_its_id_even_after_a_cancel_and_in_a_later_turn() {
    let mut world = World::calling(&[("researcher", brief("first"))]);
    let cancel = |id: &str| ("task_cancel", json!({ "task_id": id }));
    world.model_calls(&[cancel("task_1"), cancel("task_1"), cancel("task_9")]);
    let results = world.results();
    assert!(results[0].contains("cancelled") && results[1].contains("already_finished"));
    assert!(results[2].starts_with("UNKNOWN_TASK"));
    world.model_says("Stopped.");
    assert_eq!(world.settled(), [TaskOutcome::NoLongerNeeded]);

    world.say(ANA, "resume");
    let again = json!({ "message": "second", "task_id": "task_1" });
    world.model_calls(&[("agent", again.clone()), ("researcher", again)]);
    assert!(world.results()[0].starts_with("UNKNOWN_TASK"));
    let texts = world.user_texts(&task(1));
    assert_eq!((texts[0].as_str(), texts[2].as_str()), ("first", "second"));
}

#[test]
fn task_wait_ends_at_its_timeout_or_a_new_message_and_the_task_works_on() {
    let mut world = World::calling(&[("agent", brief("slow")), ("task_wait", json!({ "seconds": 5 }))]);
    world.pass(Duration::from_secs(5));
    assert!(world.results()[1].contains("timed_out"));
    world.model_calls(&[("task_wait", no_input())]);
    world.say(ANA, "news?");
    assert_eq!(world.results(), ["Stopped early because a new message arrived."]);
    assert_eq!((world.settled(), world.user_texts(&task(1)).len()), (vec![], 1));
}

#[test]
fn cancel_reaches_the_tasks_of_tasks_and_none_reports_back() {
    let mut world = World::calling(&[("researcher", brief("outer"))]);
    world.calls(&task(1), &[("researcher", brief("inner"))]);
    assert_eq!(world.jobs().len(), 3);
    world.input(InputBody::Cancel);
    assert!(world.is_quiet());
    assert_eq!(world.settled(), [TaskOutcome::TurnCancelled]);
}

#[test]
fn a_tasks_approval_surfaces_in_the_root_and_its_answer_goes_straight_back() {
    let mut world = World::calling(&[("researcher", brief("outer")), ("task_wait", no_input())]);
    world.calls(&task(1), &[("researcher", brief("inner")), ("task_wait", no_input())]);
    world.calls(&task(1).child(&TaskId::new("task_1")), &[("gated", no_input())]);
    assert_eq!(world.requests()[0].task, Some(TaskId::new("task_1")));
    assert_eq!(world.status(), Status::WaitingOnPerson);
    world.click(BEN, &world.request(0), Choice::Approve);
    world.click(ANA, &world.request(0), Choice::Approve);
    assert_eq!((world.runs.len(), world.jobs().len(), world.notices().len()), (1, 1, 1));
}

fn spend_the_budget(world: &mut World) {
    let completion =
        Completion { parts: vec![call("unknown", no_input())], stop: Stop::Done, usage: Usage::default() };
    let shared_spend = Some(Spend { steps: 199, ..Spend::default() });
    world.finish(
        &task(1),
        Finished::Think(Ok(Thought { completion, took: Duration::ZERO, draft: None, shared_spend })),
    );
}

#[test]
fn a_task_stops_when_the_budget_that_it_shares_is_spent() {
    let mut world = World::calling(&[("agent", brief("loop")), ("task_wait", no_input())]);
    spend_the_budget(&mut world);
    assert_eq!(world.settled(), [TaskOutcome::Failed]);
    assert!(world.user_texts(&root())[1].contains("budget of 200 steps"));
}

#[test]
fn a_new_message_is_answered_though_a_task_uses_up_the_budget_during_its_summary_or_retry() {
    for reaction in [ModelReaction::Compact, ModelReaction::Retry { after: None }] {
        let mut world = World::new();
        world.rules.budget.steps = 2;
        world.say(BEN, "hello");
        world.model_says(&"word ".repeat(2000));
        world.say(ANA, "go");
        world.model_calls(&[("agent", brief("loop")), ("task_wait", no_input())]);
        world.say(ANA, "And the totals?");
        world.model_fails(reaction);
        spend_the_budget(&mut world);
        assert_eq!(world.settled(), [TaskOutcome::Failed]);
        match reaction {
            ModelReaction::Compact => world.finish(&root(), summary("Ben said hello.")),
            _ => world.pass(Duration::from_secs(60)),
        }
        assert_eq!(world.requests(), []);
        assert!(world.read().contains("And the totals?"));
        world.model_calls(&[("unknown", no_input())]);
        assert_eq!(world.requests().len(), 1, "the next step must ask");
    }
}

#[test]
fn a_task_that_crashes_for_good_fails_and_does_not_strand_its_parent() {
    let mut world = World::calling(&[("agent", brief("poison")), ("task_wait", no_input())]);
    (0..11).for_each(|_| world.crash(&task(1)));
    assert_eq!(world.settled(), [TaskOutcome::Failed]);
    world.model_says("It failed.");
    assert!(world.is_quiet());
}

#[test]
fn a_task_that_its_runner_gave_up_on_cannot_run_later() {
    let mut world = World::calling(&[("background", no_input()), ("task_wait", no_input())]);
    let (task, outcome) = (TaskId::new("task_1"), TaskOutcome::Failed);
    let report = TaskReport {
        task,
        run: None,
        outcome,
        text: "Stuck.".into(),
        spend: Spend::default(),
        personal: false,
        given_links: Vec::new(),
    };
    world.input(InputBody::Report(Box::new(report)));
    assert_eq!(world.jobs().iter().map(|(session, ..)| session.clone()).collect::<Vec<_>>(), [root()]);
}

#[test]
fn files_that_only_the_roots_copy_wrote_go_with_a_reset() {
    let mut world = World::calling(&[("agent", brief("Write a file."))]);
    world.input(InputBody::Reset);
    assert_eq!(world.other_effects, [crate::Effect::ClearWorkspace]);
}

#[test]
fn a_tasks_answer_beside_its_last_call_reaches_its_parent() {
    let mut world = World::calling(&[("agent", brief("Report.")), ("task_wait", no_input())]);
    let answer = "finding ".repeat(100);
    world
        .finish(&task(1), thought(vec![Part::Text(answer.clone()), call("unknown", no_input())], Stop::Done));
    world.says(&task(1), "Saved.");
    assert!(world.user_texts(&root())[1].contains(&format!("{answer}\n\nSaved.")));
}
