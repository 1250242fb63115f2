use crate::{Detail, Sabotage, Scenario, Tally};

#[test]
fn no_promise_is_broken_under_faults() {
    let (mut faults, mut tally) = (0, Tally::default());
    for seed in 0..8 {
        let outcome = Scenario { seed, ..Scenario::default() }.run();
        assert_eq!(outcome.violations, [""; 0], "replay it with: scripts/simulate --replay {seed}");
        faults += outcome.faults.values().sum::<u64>();
        tally += outcome.tally;
    }
    assert!(
        faults > 200
            && tally.replies > 10
            && tally.compactions > 0
            && tally.calls_by_programs > 0
            && tally.guarded_prompts > 0,
        "{faults} faults and {tally:?} prove little"
    );
}

#[test]
fn a_seed_gives_the_same_trace_every_time() {
    // These seeds have no connection, whose sign-in links are random.
    let trace = |seed| Scenario { seed, detail: Detail::Calls, ..Scenario::default() }.run().trace;
    let (first, other, again) = (trace(102), trace(104), trace(102));
    assert_eq!(first.iter().zip(&again).find(|(first, again)| first != again), None);
    assert_eq!(first.len(), again.len());
    assert_ne!(first, other);
}

/// `from` is a seed that catches it at once. When the product changes, the search may only take longer.
fn is_caught(sabotage: Sabotage, from: u64, kinds: &[&str]) -> bool {
    let mut violations = (from..from + 200)
        .flat_map(|seed| Scenario { seed, sabotage: Some(sabotage), ..Scenario::default() }.run().violations);
    violations.any(|violation| kinds.iter().any(|kind| violation.starts_with(kind)))
}

#[test]
fn without_the_post_look_up_a_reply_is_seen_twice() {
    assert!(is_caught(Sabotage::NoPostLookUp, 15, &["reply twice"]));
}

#[test]
fn without_the_version_check_two_runners_both_act() {
    assert!(is_caught(
        Sabotage::NoVersionCheck,
        2,
        &["reply twice", "tool run twice", "replies out of order"]
    ));
}

#[test]
fn without_the_resend_on_restart_a_reply_is_lost() {
    assert!(is_caught(Sabotage::NoResend, 2, &["reply lost"]));
}

#[test]
fn without_the_cancel_work_goes_on_after_a_stop() {
    assert!(is_caught(Sabotage::NoCancel, 3, &["work after a stop"]));
}

#[test]
fn an_edit_that_never_reaches_the_model_is_missed() {
    assert!(is_caught(Sabotage::NoEdit, 2, &["edit lost"]));
}

#[test]
fn a_deletion_that_never_reaches_the_session_is_missed() {
    assert!(is_caught(Sabotage::NoDelete, 2, &["deleted message read"]));
}

#[test]
fn without_its_mark_one_persons_mail_reaches_anothers_turn() {
    assert!(is_caught(Sabotage::NoPersonalMark, 86, &["read by the wrong turn"]));
}

#[test]
fn the_safeguards_of_statuses_files_usage_and_other_systems_are_missed_too() {
    let mutants = [
        (Sabotage::NoStatusTimer, 215, "status not cleared"),
        (Sabotage::NoEditVersion, 37, "invalid history"),
        (Sabotage::NoReset, 19, "reset lost"),
        (Sabotage::NoCallback, 5, "callback lost"),
        (Sabotage::NoWebhookId, 69, "outside its thread"),
        (Sabotage::NoReattach, 6, "file lost"),
        (Sabotage::NoFileRemoval, 11, "file not removed"),
        (Sabotage::NoLedgerResend, 2, "usage lost"),
        (Sabotage::NoSalvage, 2, "usage lost"),
        (Sabotage::NoRefreshToken, 184, "installation lost"),
        (Sabotage::NoKill, 436, "command left running"),
        (Sabotage::NoMessageId, 5, "invalid history"),
        (Sabotage::NoStatusRetry, 11, "status not cleared"),
        (Sabotage::NoUnconfirmed, 285, "remote message twice"),
        (Sabotage::NoRefreshLease, 79, "refresh token spent twice"),
        (Sabotage::NoSecondVisit, 17, "sign-in lost"),
        (Sabotage::NoSecondLook, 2, "invalid history"),
        (Sabotage::NoFence, 59, "file not removed"),
        (Sabotage::NoStepOrder, 213, "remote message twice"),
        (Sabotage::NoAbandonedMark, 616, "command left running"),
        (Sabotage::NoSecondHalt, 472, "command left running"),
    ];
    for (sabotage, from, kind) in mutants {
        assert!(is_caught(sabotage, from, &[kind]), "{sabotage:?}");
    }
}
