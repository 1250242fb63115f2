use std::collections::HashSet;
use std::time::Duration;

use proptest::prelude::*;
use serde_json::json;
use threadline_protocol::history::{self, Entry, Part};
use threadline_protocol::*;

use super::world::*;
use crate::failures::{WAITING, WITHHELD};
use crate::{Finished, Job, ModelCall, ModelReaction, State};

const OUTAGE: ModelReaction = ModelReaction::Retry { after: None };
const THROTTLE: ModelReaction = ModelReaction::Wait { after: None };
const WAYS_TO_FAIL: [ModelReaction; 6] = [
    ModelReaction::Repair,
    ModelReaction::Declined,
    ModelReaction::Compact,
    ModelReaction::GiveUp("No."),
    OUTAGE,
    THROTTLE,
];

/// What a provider gets: the words, the reasoning and the files, without the names of files in the text.
fn sent(history: &[Entry]) -> String {
    serde_json::to_string(history).unwrap()
}

fn has_file(history: &[Entry], name: &str) -> bool {
    sent(history).contains(&format!("blob/{name}"))
}

fn with_images(text: &str, names: &[&str]) -> Message {
    let image = |name: &&str| Attachment {
        name: name.to_string(),
        media_type: "image/png".into(),
        size_bytes: 3,
        blob: BlobKey::new(format!("blob/{name}")),
    };
    Message { attachments: names.iter().map(image).collect(), ..message(&digest(&[text]), ANA, text) }
}

fn reasoning(signature: &str) -> Part {
    Part::Native { dialect: "x".into(), block: json!({ "thinking": "", "signature": signature }) }
}

fn answer(text: &str) -> Vec<Part> {
    vec![Part::Text(text.into())]
}

type Calls = Vec<(Vec<Entry>, ModelCall)>;

/// Lets `provider` answer until the turn ends, and gives the calls that it got. Every summary fails.
fn serve(
    world: &mut World,
    mut provider: impl FnMut(&[Entry], ModelCall) -> Result<Vec<Part>, ModelReaction>,
) -> Calls {
    let mut calls = Vec::new();
    for _ in 0..1000 {
        match world.jobs().pop().map(|(.., job)| job) {
            Some(Job::Think { history, call, .. }) => {
                match provider(&history, call) {
                    Ok(parts) => world.finish(&root(), thought(parts, history::Stop::Done)),
                    Err(reaction) => world.model_fails(reaction),
                }
                calls.push((history.to_vec(), call));
            }
            Some(Job::Run { call, .. }) => {
                world.tool_returns(&call.call.input.to_string().replace("input", "result"))
            }
            Some(_) => world.finish(&root(), Finished::Summarise(None)),
            None if world.is_quiet() => return calls,
            None => world.pass(Duration::from_secs(5)),
        }
    }
    panic!("the turn does not end");
}

/// One turn, with a provider that fails over any request that holds `part`.
fn turn(world: &mut World, message: Message, part: &str, way: ModelReaction) -> Calls {
    world.post(message);
    serve(world, |history, _| if sent(history).contains(part) { Err(way) } else { Ok(answer("Fine.")) })
}

fn plain(text: &str) -> Message {
    with_images(text, &[])
}

fn stored(world: &mut World) -> Vec<Entry> {
    world.session(&root()).transcript().entries().to_vec()
}

fn notes(world: &World) -> Vec<String> {
    world.events(|event| if let Event::Note(note) = event { Some(note.clone()) } else { None })
}

fn last_failure(world: &World) -> Option<String> {
    if let Some(TurnOutcome::Failed(failure)) = world.endings().pop() { Some(failure.reason) } else { None }
}

/// A thread with an image, and an answer with reasoning.
fn with_a_past() -> World {
    let mut world = World::new();
    world.post(with_images("Look", &["old.png"]));
    serve(&mut world, |_, _| Ok(vec![reasoning("signed"), Part::Text("Nice.".into())]));
    world
}

#[test]
fn an_outage_is_waited_out_for_ten_minutes_under_a_status_and_then_fails_only_the_turn() {
    for way in [OUTAGE, THROTTLE] {
        let mut world = with_a_past();
        let (before, began) = (stored(&mut world), world.now);
        world.say(ANA, "go");
        world.model_fails(way);
        assert_eq!(world.status(), Status::Working(WAITING.into()));
        let calls = serve(&mut world, |_, _| Err(way));
        assert!(
            (600..=605).contains(&world.now.since(began).as_secs()) && calls.len() < 35,
            "{}",
            calls.len()
        );
        assert_eq!(last_failure(&world).unwrap(), "The model is not answering right now.");
        world.say(ANA, "again");
        assert_eq!(world.prompt(&root())[..2], before);
    }
}

#[test]
fn retry_after_is_honoured_and_a_long_one_is_announced() {
    let mut world = World::new();
    world.say(ANA, "go");
    world.model_fails(ModelReaction::Wait { after: Some(Duration::from_secs(150)) });
    world.pass(Duration::from_secs(149));
    assert!(world.jobs().is_empty() && notes(&world)[0].contains("3 minutes"));
    world.pass(Duration::from_secs(2));
    world.model_says("Here.");
    assert_eq!(world.endings(), [TurnOutcome::Replied]);
}

#[test]
fn turns_that_fail_together_do_not_all_retry_together() {
    let mut world = World::new();
    let mut waits = HashSet::new();
    for nth in 0..8 {
        world.say(ANA, &nth.to_string());
        world.model_fails(OUTAGE);
        let failed_at = world.now;
        while world.jobs().is_empty() {
            world.pass(Duration::from_millis(10));
        }
        waits.insert(world.now.since(failed_at));
        world.model_says("Here.");
    }
    assert!(waits.len() > 2, "{waits:?}");
}

#[test]
fn a_throttle_that_lets_small_requests_through_costs_no_part() {
    let mut world = with_a_past();
    world.post(with_images("And this", &["new.png"]));
    let mut refusals = 0..20;
    let calls =
        serve(&mut world, |history, _| match has_file(history, "new.png") && refusals.next().is_some() {
            true => Err(THROTTLE),
            false => Ok(answer("Seen.")),
        });
    assert!(calls.iter().all(|(history, _)| has_file(history, "new.png")) && notes(&world).is_empty());
    assert_eq!((calls.len(), last_failure(&world)), (21, None));
}

#[test]
fn a_stale_signature_costs_the_reasoning_one_call_and_no_image() {
    let mut world = with_a_past();
    let calls = turn(&mut world, plain("More"), "signed", ModelReaction::Repair);
    assert_eq!((calls.len(), last_failure(&world)), (2, None));
    let stored = stored(&mut world);
    assert!(has_file(&stored, "old.png") && !sent(&stored).contains("signed") && notes(&world).is_empty());
}

#[test]
fn a_refused_image_is_the_only_thing_left_out_and_both_the_model_and_the_thread_are_told() {
    let mut world = with_a_past();
    let message = with_images("These", &["a.png", "bad.png", "c.png"]);
    let calls = turn(&mut world, message, "blob/bad.png", ModelReaction::Repair);
    let (history, call) = calls.last().unwrap();
    assert!(calls.len() <= 8 && !call.probe, "{}", calls.len());
    assert!(["old.png", "a.png", "c.png"].iter().all(|name| has_file(history, name)));
    assert!(sent(history).contains("signed") && sent(history).contains(r#"\"bad.png\" is not shown"#));
    assert_eq!(
        notes(&world),
        ["The model's provider would not take \"bad.png\", so I am going on without that."]
    );
    assert_eq!(world.replies().len(), 2, "a probe's answer is not posted");
    assert_eq!(turn(&mut world, plain("Thanks"), "blob/bad.png", ModelReaction::Repair).len(), 1);
}

#[test]
fn a_model_that_reads_no_image_is_not_asked_about_each_of_twenty() {
    let names: Vec<_> = (0..20).map(|nth| format!("{nth}.png")).collect();
    let message = with_images("These", &names.iter().map(String::as_str).collect::<Vec<_>>());
    let mut world = World::new();
    let calls = turn(&mut world, message, "blob/", ModelReaction::Repair);
    assert!(calls.len() <= 22 && last_failure(&world).is_none(), "{}", calls.len());
    assert!(notes(&world)[0].contains("and 15 more"));
}

#[test]
fn an_image_that_causes_server_errors_is_tried_again_in_two_more_turns_before_it_goes_for_good() {
    let mut world = World::new();
    let began = world.now;
    let calls = turn(&mut world, with_images("Look", &["bad.png"]), "blob/bad.png", OUTAGE);
    assert!(calls.len() <= 10 && world.now.since(began).as_secs() < 15 && last_failure(&world).is_none());
    for (text, calls, is_stored) in [("a", 2, true), ("b", 2, false), ("c", 1, false)] {
        assert_eq!(turn(&mut world, plain(text), "blob/bad.png", OUTAGE).len(), calls);
        assert_eq!(has_file(&stored(&mut world), "bad.png"), is_stored);
    }
    assert_eq!(notes(&world).len(), 1);
}

#[test]
fn a_suspect_comes_back_once_the_provider_takes_it() {
    let mut world = World::new();
    let calls = turn(&mut world, with_images("Look", &["a.png"]), "blob/a.png", OUTAGE);
    assert!(has_file(&calls[0].0, "a.png") && sent(&calls.last().unwrap().0).contains("not shown"));
    let calls = turn(&mut world, plain("Now?"), "nothing", OUTAGE);
    assert!(has_file(&calls[0].0, "a.png") && !sent(&calls[0].0).contains("not shown"));
}

#[test]
fn a_declined_message_is_not_sent_again_and_later_ones_are_answered() {
    let mut world = World::new();
    turn(&mut world, plain("Hello"), "poison", ModelReaction::Declined);
    let calls = turn(&mut world, plain("poison"), "poison", ModelReaction::Declined);
    assert!(
        last_failure(&world)
            .unwrap()
            .starts_with("The model declined to answer. I have left that message out")
    );
    assert_eq!(
        (calls.len(), calls.iter().filter(|(history, _)| sent(history).contains("poison")).count()),
        (3, 1)
    );
    let calls = turn(&mut world, plain("Harmless"), "poison", ModelReaction::Declined);
    assert!(calls.len() == 1 && sent(&calls[0].0).contains(WITHHELD) && sent(&calls[0].0).contains("Hello"));
}

#[test]
fn a_refused_message_among_those_quoted_from_the_thread_goes_alone() {
    let post = |text: &str| plain(text).post;
    let message = Message { earlier: vec![post("first"), post("poison"), post("third")], ..plain("Sum up") };
    let mut world = World::new();
    let answered = sent(&turn(&mut world, message, "poison", ModelReaction::Repair).pop().unwrap().0);
    assert!(answered.contains(WITHHELD), "{answered}");
    assert!(
        ["first", "third", "Sum up"].iter().all(|text| answered.contains(text))
            && last_failure(&world).is_none()
    );
}

#[test]
fn a_deletion_still_finds_its_message_beside_one_that_was_left_out() {
    let post = |text: &str| plain(text).post;
    let message = Message { earlier: vec![post("poison"), post("secret"), post("third")], ..plain("Sum up") };
    let mut world = World::new();
    turn(&mut world, message, "poison", ModelReaction::Repair);
    assert!(sent(&stored(&mut world)).contains(WITHHELD));
    world.input(InputBody::Delete(post("secret").id));
    let kept = sent(&stored(&mut world));
    assert!(!kept.contains("secret") && kept.contains("third") && kept.contains("Sum up"), "{kept}");
}

#[test]
fn an_overflow_in_words_that_we_do_not_know_is_compacted_and_blamed_on_no_message() {
    let mut world = World::new();
    for nth in 0..6 {
        turn(&mut world, plain(&format!("{nth} {}", "words ".repeat(200))), "nothing", OUTAGE);
    }
    let room = sent(&stored(&mut world)).len() + 100;
    world.post(plain(&"more ".repeat(200)));
    while let Job::Think { history, .. } = world.job(&root()).1 {
        if sent(&history).len() > room {
            world.model_fails(ModelReaction::Repair)
        } else {
            world.model_says("Fine.")
        }
    }
    assert!(
        matches!(world.job(&root()).1, Job::Summarise { .. })
            && !sent(&stored(&mut world)).contains(WITHHELD)
    );
}

#[test]
fn the_fallback_answers_at_once_and_is_preferred_for_a_minute() {
    for way in [OUTAGE, THROTTLE, ModelReaction::GiveUp("No credit."), ModelReaction::Repair] {
        let mut world = World::new();
        world.rules.has_fallback = true;
        let ask = |world: &mut World, text: &str| {
            world.say(ANA, text);
            let began = world.now;
            let calls = serve(world, |_, call| if call.fallback { Ok(answer("Here.")) } else { Err(way) });
            assert_eq!((world.now, last_failure(world)), (began, None));
            calls.iter().filter(|(_, call)| !call.probe).map(|(_, call)| call.fallback).collect::<Vec<_>>()
        };
        assert_eq!(ask(&mut world, "one"), [false, true]);
        assert_eq!(ask(&mut world, "two"), [true]);
        world.pass(Duration::from_secs(60));
        assert_eq!(ask(&mut world, "three"), [false, true]);
    }
}

#[test]
fn what_only_the_fallback_refuses_stays_in_the_history() {
    for (part, answered_by_fallback) in [("signed", true), ("blob/old.png", false)] {
        let mut world = with_a_past();
        let before = stored(&mut world);
        world.rules.has_fallback = true;
        world.say(ANA, "go");
        let mut outage = 0..4;
        let calls = serve(&mut world, |history, call| match call.fallback {
            true if sent(history).contains(part) => Err(ModelReaction::Repair),
            false if outage.next().is_some() => Err(OUTAGE),
            _ => Ok(answer("Here.")),
        });
        assert!(calls.iter().any(|(history, call)| call.fallback && sent(history).contains(part)));
        assert_eq!((calls.last().unwrap().1.fallback, last_failure(&world)), (answered_by_fallback, None));
        assert_eq!(stored(&mut world)[..2], before);
    }
}

#[test]
fn a_part_that_makes_every_answer_empty_does_not_wedge_the_thread() {
    let mut world = World::new();
    for text in ["poison", "harmless"] {
        world.post(plain(text));
        serve(&mut world, |history, _| {
            Ok(if sent(history).contains("poison") { vec![] } else { answer("Hi.") })
        });
    }
    assert!(matches!(world.endings()[..], [TurnOutcome::Failed(_), TurnOutcome::Replied]));
}

#[test]
fn attempts_and_refusals_of_format_1_still_load() {
    let attempts = json!({
        "failures": 2, "retry_at": 5, "was_empty": false, "overflows": 1, "compacted": true,
        "repair": "reasoning_and_files",
    });
    let attempts: crate::failures::Attempts = serde_json::from_value(attempts).unwrap();
    assert_eq!((attempts.retry_at, attempts.overflows), (Some(Timestamp(5)), 1));
    let state: State = serde_json::from_value(json!({"generation": {"refused": true}})).unwrap();
    assert_eq!(serde_json::to_value(state).unwrap()["conversation"]["refused"], true);
}

/// The marks of one turn's parts, each of which the provider may come to refuse.
fn marks(nth: usize) -> [String; 6] {
    ["message", "blob/image", "signature", "input", "result", "answer"].map(|kind| format!("{kind}-{nth}."))
}

/// A turn with every kind of part. Whatever is left out, it takes two steps at most.
fn rich_turn(world: &mut World, nth: usize, mut fails: impl FnMut(&[Entry]) -> Option<ModelReaction>) {
    let [message, _, signature, input, _, words] = marks(nth);
    world.post(with_images(&message, &[&format!("image-{nth}.")]));
    let mut has_called = false;
    serve(world, |history, how| match fails(history) {
        Some(way) => Err(way),
        None if how.probe => Ok(answer("A probe's answer.")),
        None if std::mem::replace(&mut has_called, true) => Ok(answer(&words)),
        None => Ok(vec![reasoning(&signature), call("tool", json!({ "text": input }))]),
    });
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_provider_that_refuses_any_one_part_in_any_way_answers_the_next_plain_message(
        (turns, culprit) in (1..4usize).prop_flat_map(|turns| (Just(turns), (0..turns, 0..6usize))),
        way in prop::sample::select(&WAYS_TO_FAIL[..]),
        from_the_start: bool,
    ) {
        let part = &marks(culprit.0)[culprit.1];
        let mut world = World::new();
        for nth in 0..turns {
            rich_turn(&mut world, nth, |history| (from_the_start && sent(history).contains(part)).then_some(way));
        }
        let before = sent(&stored(&mut world));
        let mut calls = turn(&mut world, plain("Hello?"), part, way);
        // An error that only an operator can cure is believed the first time.
        if last_failure(&world).is_some_and(|reason| reason == "No.") {
            calls = turn(&mut world, plain("Hello again?"), part, way);
        }
        prop_assert_eq!(last_failure(&world), None);
        prop_assert!(calls.len() <= if way == THROTTLE { 45 } else { 25 }, "{} calls", calls.len());
        prop_assert!(world.replies().iter().all(|(text, _)| !text.contains("probe")));

        let answered = sent(&calls.last().unwrap().0);
        // Reasoning goes with whatever precedes it, and compaction drops it.
        let others = (0..turns).flat_map(marks).filter(|mark| mark != part && !mark.starts_with("signature"));
        for mark in others.filter(|mark| before.contains(mark)) {
            prop_assert!(answered.contains(&mark), "{mark} went with {part}");
        }
        if before.contains(part) && !part.starts_with("signature") {
            prop_assert!(answered.contains("provider refused"));
            prop_assert!(!notes(&world).is_empty() || sent(&stored(&mut world)).contains(part) || from_the_start);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn an_outage_of_any_length_and_kind_costs_no_part(
        way in prop::sample::select(&WAYS_TO_FAIL[..]).prop_filter("an outage", |way| {
            !matches!(way, ModelReaction::Compact | ModelReaction::Declined)
        }),
        (begins, lasts) in (0..3usize, 1..40usize),
    ) {
        let (mut world, mut calls) = (World::new(), 0);
        rich_turn(&mut world, 0, |_| None);
        for nth in 1..4 {
            rich_turn(&mut world, nth, |_| {
                calls += 1;
                (begins < calls && calls <= begins + lasts).then_some(way)
            });
        }
        prop_assert!(calls > begins, "the outage never began");
        let after = sent(&turn(&mut world, plain("Hello?"), "nothing", way)[0].0);
        prop_assert!(!after.contains("provider refused") && notes(&world).is_empty());
        prop_assert!(way == ModelReaction::Repair || after.contains("signature-0."));
    }

    #[test]
    fn a_provider_that_fails_at_random_costs_no_stored_part(fails in prop::collection::vec(prop::bool::weighted(0.7), 60)) {
        let (mut world, mut fails) = (World::new(), fails.into_iter());
        for nth in 0..3 {
            rich_turn(&mut world, nth, |_| fails.next().unwrap_or_default().then_some(OUTAGE));
        }
        prop_assert!(!sent(&stored(&mut world)).contains("provider refused"));
    }
}
