use threadline_protocol::history::Entry;
use threadline_protocol::*;

use super::world::*;
use crate::{Finished, Job, ModelReaction};

/// Talks until the session asks for a summary.
fn talked_full() -> World {
    let mut world = World::new();
    world.rules.context_window_tokens = 4000;
    world.rules.preamble_bytes = 2000;
    for number in 0.. {
        world.say(ANA, &format!("question {number}"));
        if matches!(world.job(&root()).1, Job::Summarise { .. }) {
            assert_eq!(number, 12, "at 90% of the window, counting the preamble");
            break;
        }
        world.model_says(&"word ".repeat(200));
    }
    world
}

#[test]
fn a_huge_result_is_capped_on_entry() {
    let mut world = World::calling(&[("plain", no_input())]);
    world.tool_returns(&"é".repeat(2_500_000));
    let result = &world.results()[0];
    assert!(result.len() <= 50_000 && result.ends_with("[truncated: the whole is 5000000 bytes]"));
}

#[test]
fn old_results_are_shortened_before_anything_is_summarised() {
    let mut world = World::new();
    world.rules.context_window_tokens = 4000;
    world.say(ANA, "go");
    for _ in 0..3 {
        world.model_calls(&[("plain", no_input())]);
        world.tool_returns(&"x".repeat(5000));
    }
    let size =
        |entry: &Entry| if let Entry::Results(results) = entry { Some(results[0].text.len()) } else { None };
    assert_eq!(world.prompt(&root()).iter().filter_map(size).collect::<Vec<_>>(), [400, 400, 5000]);
}

#[test]
fn older_turns_are_summarised_and_the_newest_stay() {
    let mut world = talked_full();
    world.finish(&root(), Finished::Summarise(Some("They talked.".into())));
    let texts = world.user_texts(&root());
    assert!(texts[0].contains("They talked.") && texts.last().unwrap().contains("question 12"));
    assert!(texts.len() < 6);
}

#[test]
fn a_failed_blank_or_bloated_summary_keeps_the_history() {
    for summary in [None, Some(" ".to_owned()), Some("long ".repeat(10_000))] {
        let mut world = talked_full();
        world.finish(&root(), Finished::Summarise(summary));
        assert_eq!(world.user_texts(&root()).len(), 13);
    }
}

#[test]
fn an_overflow_compacts_even_when_the_window_setting_is_too_high() {
    let mut world = World::new();
    world.say(ANA, "one");
    world.model_says(&"word ".repeat(2000));
    world.say(ANA, "two");
    world.model_fails(ModelReaction::Compact);
    world.finish(&root(), Finished::Summarise(Some("Short.".into())));
    assert_eq!(world.prompt(&root()).len(), 2);
}

#[test]
fn a_hook_can_compact_between_turns() {
    let mut world = World::new();
    world.say(ANA, "one");
    world.model_says(&"word ".repeat(200));
    world.input(InputBody::Compact);
    world.say(ANA, "meanwhile");
    world.finish(&root(), Finished::Summarise(Some("Short.".into())));
    let texts = world.user_texts(&root());
    assert!(texts.len() == 2 && texts[0].contains("Short.") && texts[1].contains("meanwhile"));
}
