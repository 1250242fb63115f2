use std::time::Duration;

use serde_json::json;
use threadline_protocol::*;

use super::world::*;
use crate::{CallResult, Effect, Finished, prompt};

#[test]
fn each_request_is_decided_on_its_own_and_other_calls_go_ahead() {
    let mut world =
        World::calling(&[("plain", no_input()), ("gated", json!({ "n": 1 })), ("gated", json!({ "n": 2 }))]);
    world.tool_returns("a");
    assert_eq!((world.runs.len(), world.status()), (1, Status::WaitingOnPerson));
    world.pass(20 * DAY);
    world.click(ANA, &world.request(1), Choice::Approve);
    world.tool_returns("c");
    world.click(ANA, &world.request(0), Choice::Deny);
    assert_eq!(world.results(), ["a", prompt::DENIED, "c"]);
    assert_eq!((world.runs.len(), &world.runs[1].call.input), (2, &json!({ "n": 2 })));
}

#[test]
fn a_bystanders_click_a_second_click_and_a_late_one_do_nothing_and_say_why() {
    let mut world = World::calling(&[("gated", no_input()), ("gated", no_input())]);
    world.click(BEN, &world.request(0), Choice::Approve);
    world.click(ANA, &world.request(0), Choice::Option(0));
    world.click(ANA, &world.request(0), Choice::Deny);
    world.click(ANA, &world.request(0), Choice::Approve);
    world.say(ANA, "never mind");
    world.click(ANA, &world.request(1), Choice::Approve);
    let ana = Principal::new(ANA);
    let expected = [
        (BEN.into(), NoticeKind::NotAResponder(vec![ana.clone()])),
        (ANA.into(), NoticeKind::UnfitAnswer),
        (ANA.into(), NoticeKind::AlreadyAnswered(ana)),
        (ANA.into(), NoticeKind::NoLongerOpen),
    ];
    assert_eq!(world.notices(), expected);
    assert!(world.runs.is_empty());
    assert_eq!(world.results(), [prompt::DENIED, prompt::WITHDRAWN]);
}

#[test]
fn named_approvers_take_the_place_of_the_caller() {
    let mut world = World::calling(&[("for_ben", no_input())]);
    world.click(ANA, &world.request(0), Choice::Approve);
    assert!(world.runs.is_empty());
    world.click(BEN, &world.request(0), Choice::Approve);
    assert_eq!(world.runs.len(), 1);
}

#[test]
fn a_sole_question_is_answered_by_a_click_or_by_the_callers_words() {
    let answered = |answer: &str| [json!({ "status": "answered", "answer": answer }).to_string()];
    let mut world = World::calling(&[("ask", no_input())]);
    world.click(ANA, &world.request(0), Choice::Option(1));
    assert_eq!(world.results(), answered("Blue"));
    for (typed, answer) in [(" red ", "Red"), ("something green", "something green")] {
        world.model_calls(&[("ask", no_input())]);
        world.say(ANA, typed);
        assert_eq!(world.results(), answered(answer));
    }
}

#[test]
fn a_message_interrupts_two_open_questions_unless_it_replies_to_one() {
    let mut world = World::calling(&[("ask", no_input()), ("ask", no_input()), ("ask", no_input())]);
    world.post(Message { replies_to: Some(world.request(1)), ..message("r", ANA, "Blue") });
    world.say(ANA, "forget it");
    let statuses = world.results().iter().map(|result| result.contains("interrupted")).collect::<Vec<_>>();
    assert_eq!(statuses, [true, false, true]);
}

#[test]
fn a_request_is_never_shown_once_the_caller_has_spoken_again() {
    let mut world = World::new();
    world.say(ANA, "go");
    let (job, _) = world.job(&root());
    world.session(&root()).answer_began(job);
    world.say(ANA, "wait");
    world.model_calls(&[("gated", no_input())]);
    assert_eq!((world.requests(), world.results()), (vec![], vec![prompt::WITHDRAWN.to_owned()]));
}

#[test]
fn where_nobody_can_be_asked_a_question_is_unavailable_and_an_approval_is_denied() {
    let mut world = World::new();
    world.post(Message { origin: Origin::Proactive, ..message("1", "app", "daily") });
    world.model_calls(&[("ask", no_input()), ("gated", no_input())]);
    assert_eq!(world.results(), [r#"{"status":"unavailable"}"#, prompt::NOBODY_TO_APPROVE]);
}

fn needs_sign_in(world: &mut World, session: &SessionId, id: &str) {
    let sign_in =
        SignIn { service: "Linear".into(), url: id.into(), expires_at: world.now + Duration::from_secs(600) };
    world.finish(
        session,
        Finished::Run(CallResult::Needs(Need::SignIn { id: RequestId::new(id), sign_in }).into()),
    );
}

fn needing_sign_in() -> World {
    let mut world = World::calling(&[("plain", no_input())]);
    needs_sign_in(&mut world, &root(), "s");
    world
}

#[test]
fn one_link_serves_every_call_that_needs_the_account() {
    let mut world =
        World::calling(&[("plain", no_input()), ("plain", no_input()), ("background", no_input())]);
    for (session, id) in [(root(), "a"), (root(), "b"), (task(1), "c")] {
        needs_sign_in(&mut world, &session, id);
    }
    assert_eq!(world.requests().len(), 1);
    for id in ["b", "a", "c", "b"] {
        world.click(ANA, &RequestId::new(id), Choice::Approve);
    }
    assert_eq!((world.runs.len(), world.closings().len(), world.requests().len()), (6, 1, 1));
    assert_eq!(world.notices(), []);
}

#[test]
fn a_withdrawn_link_is_revoked_and_the_next_one_is_sent() {
    let mut world = World::calling(&[("plain", no_input()), ("background", no_input())]);
    needs_sign_in(&mut world, &root(), "a");
    needs_sign_in(&mut world, &task(1), "b");
    world.say(ANA, "skip the first");
    assert_eq!(world.other_effects, [Effect::RevokeSignIn(RequestId::new("a"))]);
    assert_eq!(world.request(1), RequestId::new("b"));
    world.click(ANA, &world.request(1), Choice::Deny);
    assert_eq!(world.other_effects.last(), Some(&Effect::RevokeSignIn(RequestId::new("b"))));
}

#[test]
fn a_sign_in_resumes_its_call_and_cancelling_it_ends_the_turn() {
    let mut world = needing_sign_in();
    world.click(ANA, &world.request(0), Choice::Approve);
    assert_eq!(world.runs[1].responses, [Response::SignedIn]);

    let mut world = needing_sign_in();
    world.click(ANA, &world.request(0), Choice::Deny);
    assert_eq!(world.endings(), [TurnOutcome::Cancelled]);
}

#[test]
fn an_unused_sign_in_link_expires() {
    let mut world = needing_sign_in();
    world.pass(Duration::from_secs(600));
    assert_eq!(world.results(), [prompt::SIGN_IN_EXPIRED]);
    assert_eq!(world.closings(), [(world.request(0), RequestOutcome::Withdrawn)]);
}
