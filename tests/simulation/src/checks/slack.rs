//! All that people see on Slack, where everything is posted once.

use threadline_simulator::{Message, StatusChange, ids};

use super::{Post, Screen, repeated};
use crate::mark::{Kind, Mark, SECRET};
use crate::people::Thread;
use crate::world::World;

pub(super) fn everywhere(world: &World, messages: &[Message]) {
    for message in messages {
        world.trace.note(|| {
            let place = format!("{}/{}/{}", message.channel, message.root(), message.ts);
            let text = message.visible_text().replace('\n', " | ");
            format!("ON SCREEN {place} {}: {text:.200}", message.user)
        });
    }
    cards(world, messages);
    requests(world, messages);
    authors_posts(world, messages);
    statuses(world, messages);
    privacy(world);
}

pub(super) fn thread(world: &World, thread: &Thread, all: &[Message], was_stopped: bool) -> Screen {
    let (channel, root) = thread.place(world);
    let is_ours = |message: &&Message| {
        message.channel == channel
            && message.is_from_bot()
            && (thread.prompt.is_some() || message.root() == root)
    };
    let mut screen = Screen::default();
    for post in all.iter().filter(is_ours) {
        if post.root() != root {
            world.violation(format!("outside its thread: {}", post.ts));
        }
        // What was read of a stream before Stop stays. Only a finished reply has metadata.
        if post.was_streamed() && post.metadata.is_none() {
            if !was_stopped {
                world.violation(format!("draft left behind: {}", post.ts));
            }
            continue;
        }
        let file = post.files.first().and_then(|file| world.slack.file_content(&file.id));
        let text =
            file.map_or_else(|| post.text.clone(), |bytes| String::from_utf8_lossy(&bytes).into_owned());
        if let Some(reply) = Kind::Reply.first_in(&text).filter(|_| post.tasks().is_empty()) {
            if !text.ends_with(&format!("{}.", reply.with_kind(Kind::End)))
                || Kind::End.all_in(&text).count() > 1
            {
                world.violation(format!("reply garbled: {reply}"));
            }
            screen.replies.push(reply);
        }
        screen.posts.push(Post { position: post.ts.clone(), text });
    }
    if let Some(text) =
        repeated(screen.posts.iter().map(|post| &post.text).filter(|it| it.contains("(error id")))
    {
        world.violation(format!("failure told twice: {text}"));
    }
    let whispers = thread.people.iter().flat_map(|person| world.slack.ephemerals(person));
    let whispers = whispers.filter(|whisper| whisper.channel == channel);
    screen.posts.extend(whispers.map(|whisper| Post { position: whisper.ts, text: whisper.text }));
    screen
}

/// The calls whose requests read as approved.
pub(super) fn approved(messages: &[Message]) -> impl Iterator<Item = Mark> {
    let records = messages.iter().filter(|message| message.text.starts_with("Approved by"));
    records.filter_map(|record| Kind::Call.first_in(&record.visible_text()))
}

fn cards(world: &World, messages: &[Message]) {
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

fn requests(world: &World, messages: &[Message]) {
    let mut asked = Vec::new();
    for message in messages.iter().filter(|message| message.is_from_bot() && message.tasks().is_empty()) {
        let is_open = ["Waiting on a", "The input, part"].iter().any(|words| message.text.starts_with(words));
        if is_open || message.controls().iter().any(|label| label != "Try again") {
            world.violation(format!("request not retired: {}", message.ts));
        }
        asked.extend(Kind::Call.first_in(&message.visible_text()));
    }
    if let Some(call) = repeated(asked) {
        world.violation(format!("request twice: {call}"));
    }
}

/// Those of a tool, the hook and the renderer.
fn authors_posts(world: &World, messages: &[Message]) {
    for kind in [Kind::Note, Kind::Greeting, Kind::Receipt, Kind::Intro, Kind::Outro] {
        if let Some(mark) = repeated(messages.iter().filter_map(|message| kind.first_in(&message.text))) {
            world.violation(format!("author's post twice: {mark}"));
        }
    }
}

/// By the log of calls, since what was edited away was still seen.
fn privacy(world: &World) {
    for call in world.slack.calls("*") {
        let channel = call.args["channel"].as_str().or(call.args["channel_id"].as_str()).unwrap_or_default();
        if channel.starts_with('C') && channel != ids::PRIVATE && call.args.to_string().contains(SECRET) {
            world.violation(format!("private in public: {} in {channel}", call.method));
        }
    }
}

/// By what was last set, since in time Slack drops any status by itself.
fn statuses(world: &World, messages: &[Message]) {
    for root in messages.iter().filter(|message| message.thread_ts.is_none()) {
        let is_busy = match world.slack.status_history(&root.channel, &root.ts).pop() {
            Some(StatusChange::Text(text)) => !text.is_empty(),
            Some(StatusChange::Session(state)) => state != "active",
            Some(StatusChange::ClearedByPost) | None => false,
        };
        if is_busy {
            world.violation(format!("status not cleared: {}", root.ts));
        }
    }
}
