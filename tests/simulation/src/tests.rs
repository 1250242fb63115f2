use crate::{Detail, Sabotage, Scenario};

#[test]
fn no_promise_is_broken_under_faults() {
    let (mut faults, mut replies) = (0, 0);
    for seed in 0..8 {
        let outcome = Scenario { seed, ..Scenario::default() }.run();
        assert_eq!(outcome.violations, [""; 0], "replay it with: scripts/simulate --replay {seed}");
        faults += outcome.faults.values().sum::<u64>();
        replies += outcome.tally.replies;
    }
    assert!(faults > 200 && replies > 10, "{faults} faults and {replies} replies prove little");
}

#[test]
fn a_seed_gives_the_same_trace_every_time() {
    let trace = |seed| Scenario { seed, detail: Detail::Calls, ..Scenario::default() }.run().trace;
    let (first, other, again) = (trace(101), trace(102), trace(101));
    assert_eq!(first.iter().zip(&again).find(|(first, again)| first != again), None);
    assert_eq!(first.len(), again.len());
    assert_ne!(first, other);
}

fn is_caught(sabotage: Sabotage, kinds: &[&str]) -> bool {
    let mut violations = (0..200)
        .flat_map(|seed| Scenario { seed, sabotage: Some(sabotage), ..Scenario::default() }.run().violations);
    violations.any(|violation| kinds.iter().any(|kind| violation.starts_with(kind)))
}

#[test]
fn without_the_post_look_up_a_reply_is_seen_twice() {
    assert!(is_caught(Sabotage::NoPostLookUp, &["reply twice"]));
}

#[test]
fn without_the_version_check_two_runners_both_act() {
    assert!(is_caught(Sabotage::NoVersionCheck, &["reply twice", "tool run twice", "replies out of order"]));
}

#[test]
fn without_the_resend_on_restart_an_input_goes_unanswered() {
    assert!(is_caught(Sabotage::NoResend, &["unanswered"]));
}

#[test]
fn without_the_cancel_work_goes_on_after_a_stop() {
    assert!(is_caught(Sabotage::NoCancel, &["work after a stop"]));
}

#[test]
fn an_edit_that_never_reaches_the_model_is_missed() {
    assert!(is_caught(Sabotage::NoEdit, &["edit lost"]));
}
