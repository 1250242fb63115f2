//! All that people see besides replies: cards, requests, statuses and what tools post.

use std::collections::BTreeSet;

use threadline_simulator::{Message, StatusChange, ids};

use super::repeated;
use crate::mark::{Kind, SECRET};
use crate::world::World;

pub(super) fn cards(world: &World, messages: &[Message]) {
    let cards: Vec<_> = messages.iter().filter(|message| !message.tasks().is_empty()).collect();
    if let Some(card) = repeated(cards.iter().map(|card| (card.root(), card.blocks[0]["block_id"].as_str())))
    {
        world.violation(format!("card twice: {card:?}"));
    }
    for card in cards.iter().filter(|card| card.tasks().iter().any(|task| task["status"] == "in_progress")) {
        world.violation(format!("card unfinished: {}", card.ts));
    }
    for message in messages.iter().filter(|message| world.slack.is_streaming(message)) {
        world.violation(format!("stream left open: {}", message.ts));
    }
}

pub(super) fn requests(world: &World, messages: &[Message]) {
    let (mut asked, mut approved) = (Vec::new(), BTreeSet::new());
    for message in messages.iter().filter(|message| message.is_from_bot() && message.tasks().is_empty()) {
        let is_open = ["Waiting on a", "The input, part"].iter().any(|words| message.text.starts_with(words));
        if is_open || !message.controls().is_empty() {
            world.violation(format!("request not retired: {}", message.ts));
        }
        let call = Kind::Call.first_in(&message.visible_text());
        asked.extend(call);
        approved.extend(call.filter(|_| message.text.starts_with("Approved by")));
    }
    if let Some(call) = repeated(asked) {
        world.violation(format!("request twice: {call}"));
    }

    let state = world.state();
    let is_forbidden = |(call, runs): &(_, &crate::world::Runs)| {
        state.seen.said_not_run.contains(*call) || runs.needed_approval && !approved.contains(*call)
    };
    let forbidden: Vec<_> = state.seen.runs.iter().filter(is_forbidden).map(|(call, _)| *call).collect();
    drop(state);
    for call in forbidden {
        world.violation(format!("denied or withdrawn call run: {call}"));
    }
}

pub(super) fn notes(world: &World, messages: &[Message]) {
    if let Some(note) = repeated(messages.iter().filter_map(|message| Kind::Note.first_in(&message.text))) {
        world.violation(format!("tool's post twice: {note}"));
    }
}

/// By the log of calls, since what was edited away was still seen.
pub(super) fn privacy(world: &World) {
    for call in world.slack.calls("*") {
        let channel = call.args["channel"].as_str().or(call.args["channel_id"].as_str()).unwrap_or_default();
        if channel.starts_with('C') && channel != ids::PRIVATE && call.args.to_string().contains(SECRET) {
            world.violation(format!("private in public: {} in {channel}", call.method));
        }
    }
}

/// By what was last set, since in time Slack drops any status by itself.
pub(super) fn statuses(world: &World, messages: &[Message]) {
    for root in messages.iter().filter(|message| message.thread_ts.is_none()) {
        let is_busy = match world.slack.status_history(&root.channel, &root.ts).pop() {
            Some(StatusChange::Text(text)) => !text.is_empty(),
            Some(StatusChange::Session(state)) => state != "active",
            Some(StatusChange::ClearedByPost) | None => false,
        };
        let is_excused =
            world.state().seen.status_in_doubt.contains(&(root.channel.clone(), root.ts.clone()));
        if is_busy && !is_excused {
            world.violation(format!("status not cleared: {}", root.ts));
        }
    }
}
