use serde_json::json;
use threadline_protocol::*;

use super::world::*;
use crate::{Effect, ModelReaction};

fn delete(world: &mut World, id: &str) {
    world.input(InputBody::Delete(MessageId::new(id)));
}

fn edit(world: &mut World, id: &str, from: &str, text: &str) {
    edit_as_version(world, id, from, text, world.now.0);
}

fn edit_as_version(world: &mut World, id: &str, from: &str, text: &str, version: u64) {
    world.input(InputBody::Edit(Edit {
        post: message(id, from, text).post,
        principal: Principal::new(from),
        version,
    }));
}

fn file(name: &str) -> Attachment {
    Attachment { name: name.into(), media_type: "image/png".into(), size_bytes: 1, blob: BlobKey::new(name) }
}

#[test]
fn a_deleted_message_gets_no_turn_even_if_the_deletion_comes_first() {
    let mut world = World::new();
    world.say(ANA, "one");
    world.post(Message { attachments: vec![file("keys.png")], ..message("2", BEN, "drop the table") });
    delete(&mut world, "2");
    delete(&mut world, "3");
    world.post(message("3", BEN, "drop it again"));
    world.model_says("For Ana.");
    assert!(world.is_quiet());
    assert_eq!(world.other_effects, [Effect::Detach(vec![file("keys.png")])]);
}

#[test]
fn deleting_a_request_stops_its_turn_unless_the_caller_has_said_more() {
    let mut world = World::calling(&[("gated", no_input())]);
    delete(&mut world, "go");
    assert_eq!((world.endings(), world.closings().len()), (vec![TurnOutcome::Cancelled], 1));

    let mut world = World::new();
    world.say(ANA, "hunter2");
    world.say(ANA, "wrong window, say hi");
    delete(&mut world, "hunter2");
    assert!(!world.read().contains("hunter2") && world.read().contains("say hi"));
}

#[test]
fn the_model_is_told_only_of_the_files_that_are_put_in_its_workspace() {
    let mut world = World::new();
    world.post(message("0", BEN, "its file could not be fetched"));
    world.model_says("Noted.");
    delete(&mut world, "1");
    let earlier = ["0", "1", "2"].map(|id| message(id, BEN, "earlier").post).to_vec();
    let earlier_files = ["0", "1", "2"].map(|id| (MessageId::new(id), file(&format!("{id}.png")))).to_vec();
    world.post(Message { earlier, earlier_files, ..message("3", ANA, "look") });
    assert!(world.other_effects.contains(&Effect::Attach(vec![file("2.png")])));
    let read = world.read();
    assert_eq!(["0.png", "1.png", "/files/2.png"].map(|name| read.contains(name)), [false, false, true]);
}

#[test]
fn a_seen_message_leaves_later_prompts_with_its_files_and_the_work_on_it() {
    let mut world = World::new();
    let earlier = vec![message("0", BEN, "harmless").post];
    let earlier_files = vec![(MessageId::new("0"), file("cat.png"))];
    let (attachments, audience) = (vec![file("hunter2.png")], Audience::Public);
    world.post(Message { earlier, earlier_files, attachments, audience, ..message("1", ANA, "hunter2") });
    world.model_calls(&[("bash", json!({ "command": "echo hunter2" }))]);
    world.tool_returns("hunter2");
    world.model_says("Noted.");
    edit(&mut world, "1", ANA, "hunter2!");
    delete(&mut world, "1");
    assert_eq!(world.other_effects.last(), Some(&Effect::Detach(vec![file("hunter2.png")])));
    assert!(!world.session(&root()).state().title().contains("hunter2"));
    world.say(BEN, "next");
    let read = world.read();
    assert!(
        !read.contains("hunter2") && ["harmless", "cat.png", "Noted."].iter().all(|kept| read.contains(kept)),
        "{read}"
    );
    delete(&mut world, "0");
    assert!(!world.read().contains("harmless") && !world.read().contains("cat.png"));
}

#[test]
fn a_summary_that_holds_a_deleted_message_is_removed() {
    let mut world = World::new();
    world.post(message("1", ANA, "hunter2"));
    world.model_says(&"word ".repeat(200));
    world.input(InputBody::Compact);
    world.finish(&root(), summary("Her password is hunter2."));
    delete(&mut world, "1");
    world.say(BEN, "next");
    assert!(!world.read().contains("hunter2") && world.read().contains("It was removed"));
}

#[test]
fn the_thread_is_told_when_a_removed_summary_held_the_running_turns_request() {
    for (steps, notes) in [(0, 0), (2, 1)] {
        let mut world = World::new();
        world.post(message("1", ANA, "hunter2"));
        world.model_says(&"word ".repeat(2000));
        world.post(message("2", BEN, "Count the stock."));
        for _ in 0..steps {
            world.model_calls(&[("plain", json!({ "query": "stock ".repeat(2000) }))]);
            world.tool_returns("Some.");
        }
        world.model_fails(ModelReaction::Compact);
        world.finish(&root(), summary("Her password is hunter2."));
        delete(&mut world, "1");
        assert_eq!(world.read().contains("Count the stock."), notes == 0);
        assert_eq!(world.events(|event| matches!(event, Event::Note(_)).then_some(())).len(), notes);
    }
}

#[test]
fn text_that_was_edited_out_before_the_model_read_it_is_never_sent() {
    let mut world = World::calling(&[("plain", no_input())]);
    world.post(message("2", BEN, "queued hunter2"));
    world.post(message("3", ANA, "steering hunter2"));
    edit(&mut world, "2", BEN, "queued and clean");
    edit(&mut world, "3", ANA, "steering and clean");
    world.crash(&root());
    world.model_says("For Ana.");
    let read = world.read();
    assert!(!read.contains("hunter2") && !read.contains("edited_message"), "{read}");
    assert_eq!(read.matches("and clean").count(), 2);
}

#[test]
fn an_edit_that_arrives_after_a_later_one_changes_nothing() {
    let mut world = World::new();
    world.post(message("1", ANA, "seen"));
    world.post(message("2", BEN, "queued"));
    for (id, from) in [("1", ANA), ("2", BEN)] {
        edit_as_version(&mut world, id, from, "newer", 2);
        edit_as_version(&mut world, id, from, "older", 1);
    }
    world.model_says("For Ana.");
    assert_eq!((world.read().matches("newer").count(), world.read().matches("older").count()), (2, 0));
}

#[test]
fn a_message_that_an_edit_stood_in_for_takes_only_later_edits() {
    let mut world = World::new();
    for (id, from) in [("1", ANA), ("2", BEN)] {
        world.post(Message { edit_version: Some(2), ..message(id, from, "second") });
        edit_as_version(&mut world, id, from, "first", 1);
        edit_as_version(&mut world, id, from, "second", 2);
    }
    world.model_says("For Ana.");
    assert_eq!((world.read().matches("second").count(), world.read().matches("first").count()), (2, 0));
    edit_as_version(&mut world, "2", BEN, "third", 3);
    assert!(world.read().contains("third"));
}

#[test]
fn a_deleted_answer_to_a_question_leaves_the_history_whether_or_not_its_turn_was_parked() {
    for is_parked in [false, true] {
        let mut world = World::calling(&[("ask", no_input())]);
        if is_parked {
            world.say(BEN, "meanwhile");
            world.model_says("For Ben.");
        }
        world.post(message("2", ANA, "hunter2"));
        assert!(world.read().contains("hunter2"));
        delete(&mut world, "2");
        assert!(!world.read().contains("hunter2"));
    }
}

#[test]
fn a_summary_that_holds_a_deleted_answer_is_removed() {
    let mut world = World::calling(&[("ask", no_input())]);
    world.post(message("2", ANA, "hunter2"));
    world.model_says(&"word ".repeat(2000));
    world.post(message("3", BEN, "Thanks."));
    world.model_fails(ModelReaction::Compact);
    world.finish(&root(), summary("Her password is hunter2."));
    assert!(world.read().contains("hunter2"));
    delete(&mut world, "2");
    assert!(!world.read().contains("hunter2") && world.read().contains("It was removed"));
}

#[test]
fn a_waiting_turn_is_told_too_when_a_removed_summary_held_its_request() {
    let mut world = World::new();
    world.post(message("1", ANA, "Count the stock."));
    world.model_calls(&[("gated", no_input())]);
    world.post(message("2", BEN, "hunter2"));
    world.model_says(&"word ".repeat(2000));
    world.post(message("3", BEN, "Thanks."));
    world.model_fails(ModelReaction::Compact);
    world.finish(&root(), summary("His password is hunter2."));
    world.model_says("Welcome.");
    delete(&mut world, "2");
    assert_eq!(world.events(|event| matches!(event, Event::Note(_)).then_some(())).len(), 1);
}
