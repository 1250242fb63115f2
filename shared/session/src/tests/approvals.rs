use serde_json::json;
use threadline_protocol::*;

use super::world::*;
use crate::prompt;

fn refund(amount: u32) -> (&'static str, serde_json::Value) {
    ("once", json!({ "amount": amount }))
}

/// Ana's refund of 5 was approved and has run, and her turn has ended.
fn granted() -> World {
    let mut world = World::calling(&[refund(5)]);
    assert!(world.requests()[0].covers_later_calls);
    world.click(ANA, &world.request(0), Choice::Approve);
    world.tool_returns("ok");
    world.model_says("Done.");
    world
}

#[test]
fn a_grant_serves_only_the_person_whose_call_it_was() {
    for (person, runs) in [(ANA, 2), (BEN, 1)] {
        let mut world = granted();
        world.say(person, "more");
        world.model_calls(&[refund(99_999)]);
        assert_eq!((world.runs.len(), world.requests().len()), (runs, 3 - runs));
    }
}

#[test]
fn a_grant_reaches_that_persons_tasks_and_one_given_to_a_task_reaches_the_thread() {
    let mut world = granted();
    world.say(ANA, "more");
    world.model_calls(&[("agent", json!({ "message": "refund" })), ("task_wait", no_input())]);
    world.calls(&task(1), &[refund(6)]);
    assert_eq!((world.runs.len(), world.requests().len()), (2, 1));

    let mut world = World::calling(&[("agent", json!({ "message": "refund" }))]);
    world.calls(&task(1), &[refund(6)]);
    world.click(ANA, &world.request(0), Choice::Approve);
    world.model_calls(&[refund(7)]);
    assert_eq!((world.runs.len(), world.requests().len()), (2, 1));
}

#[test]
fn a_denial_ends_a_grant_in_whichever_order_parallel_cards_are_answered() {
    for order in [[0, 1], [1, 0]] {
        let mut world = World::calling(&[refund(5), refund(99_999)]);
        for nth in order {
            world.click(ANA, &world.request(nth), if nth == 0 { Choice::Approve } else { Choice::Deny });
        }
        world.tool_returns("ok");
        world.model_calls(&[refund(6)]);
        assert_eq!((world.runs.len(), world.requests().len()), (1, 3));

        world.click(ANA, &world.request(2), Choice::Approve);
        world.tool_returns("ok");
        world.model_calls(&[refund(99_999)]);
        assert_eq!(
            (world.runs.len(), world.requests().len()),
            (2, 4),
            "a new grant does not cover what was denied"
        );
    }
}

#[test]
fn a_denial_ends_a_grant_even_on_a_card_that_an_earlier_denial_overruled() {
    let mut world = World::calling(&[("researcher", json!({ "message": "look" }))]);
    world.calls(&task(1), &[refund(1), refund(2)]);
    world.click(ANA, &world.request(0), Choice::Deny);
    world.model_calls(&[refund(3)]);
    world.click(ANA, &world.request(2), Choice::Approve);
    world.click(ANA, &world.request(1), Choice::Deny);
    world.tool_returns("ok");
    world.model_calls(&[refund(4)]);
    assert_eq!((world.runs.len(), world.requests().len()), (1, 4));
}

#[test]
fn an_outsider_approves_only_when_named() {
    let mut world = World::new();
    world.post(Message { is_outsider: true, ..message("1", BEN, "go") });
    world.model_calls(&[("gated", no_input()), ("for_ben", no_input())]);
    world.click(BEN, &world.request(0), Choice::Approve);
    world.tool_returns("ok");
    assert_eq!(world.results(), [prompt::NOBODY_TO_APPROVE, "ok"]);
}

#[test]
fn anyone_but_the_requester_means_another_full_member() {
    let mut world = World::calling(&[("four_eyes", no_input())]);
    for person in [ANA, GUEST, BEN] {
        assert!(world.runs.is_empty());
        world.click(person, &world.request(0), Choice::Approve);
    }
    assert_eq!(
        world.notices(),
        [(ANA.into(), NoticeKind::OwnRequest), (GUEST.into(), NoticeKind::NotAResponder(vec![]))]
    );
    assert_eq!(world.runs.len(), 1);
}

/// A turn whose call waits for Ben: the root's own, and then one of a task.
fn waiting_for_ben() -> [World; 2] {
    let mut in_task = World::calling(&[("agent", json!({ "message": "ship" })), ("task_wait", no_input())]);
    in_task.calls(&task(1), &[("for_ben", no_input())]);
    [World::calling(&[("for_ben", no_input())]), in_task]
}

#[test]
fn the_current_approvers_decide() {
    for mut world in waiting_for_ben() {
        world.agent.approver = Some("chloe");
        world.click(BEN, &world.request(0), Choice::Approve);
        assert_eq!(world.notices(), [(BEN.into(), NoticeKind::NotAResponder(vec![Principal::new("chloe")]))]);
        assert!(world.runs.is_empty());
        world.click("chloe", &world.request(0), Choice::Approve);
        assert_eq!(world.runs.len(), 1);
    }
}

#[test]
fn a_call_whose_target_changed_asks_again() {
    for mut world in waiting_for_ben() {
        world.agent.target = "elsewhere";
        world.click(BEN, &world.request(0), Choice::Approve);
        assert_eq!(
            (world.runs.len(), world.closings()),
            (0, vec![(world.request(0), RequestOutcome::Withdrawn)])
        );
        world.click(BEN, &world.request(1), Choice::Approve);
        assert_eq!(world.runs.len(), 1);
    }
}

#[test]
fn an_approval_that_waited_for_the_thread_does_not_outlast_a_change_of_target() {
    let mut world = World::calling(&[("gated", no_input())]);
    world.say(BEN, "meanwhile");
    world.click(ANA, &world.request(0), Choice::Approve);
    world.agent.target = "elsewhere";
    world.model_says("For Ben.");
    assert_eq!((world.runs.len(), world.requests().len()), (0, 2));
}

#[test]
fn an_unanswered_request_is_withdrawn_on_time_even_in_a_busy_thread() {
    for is_busy in [false, true] {
        let mut world = World::calling(&[("gated", no_input())]);
        world.pass(29 * DAY);
        if is_busy {
            world.say(BEN, "hello");
            world.model_says("Hello.");
        }
        assert_eq!(world.closings(), []);
        world.pass(DAY);
        assert_eq!(world.closings(), [(world.request(0), RequestOutcome::Withdrawn)]);
        assert!(world.is_quiet() && world.runs.is_empty());
    }
}

#[test]
fn a_message_that_was_queued_for_a_month_does_not_run() {
    let mut world = World::calling(&[("plain", no_input())]);
    world.say(BEN, "drop the table");
    world.pass(31 * DAY);
    world.crash(&root());
    assert!(world.is_quiet());
    assert_eq!(world.events(|event| matches!(event, Event::Note(_)).then_some(())).len(), 1);
}
