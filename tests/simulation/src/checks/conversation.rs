//! On any channel: every input reaches the model and has its answer, in order and in its own conversation.

use super::storage::Committed;
use super::{Screen, repeated};
use crate::author::hook_drops;
use crate::mark::{Kind, Mark};
use crate::people::{Ask, Conversation};
use crate::reading::Read;
use crate::world::World;

pub(super) fn check(world: &World, talk: &Conversation, screen: &Screen, committed: &Committed) {
    let read_for = |reply: &Mark| world.state().seen.answers.get(reply).cloned().unwrap_or_default();
    let replies: Vec<_> = screen.replies.iter().map(|reply| (*reply, read_for(reply))).collect();
    match repeated(&screen.replies) {
        Some(reply) => world.violation(format!("reply twice: {reply}")),
        None => order(world, talk, &replies, committed),
    }
    if world.features.has_renderer {
        screen.replies.iter().for_each(|reply| framed(world, screen, *reply));
    }

    let histories = committed.histories.iter().filter(|(session, _)| talk.venue.has_session(session));
    let given: Vec<_> = histories.flat_map(|(_, read)| read.marks()).collect();
    let is_acknowledged = |mark: Mark| world.state().seen.acknowledged.contains(&mark);
    for ask in talk.asks.iter().filter(|ask| is_acknowledged(ask.mark)) {
        let mark = ask.mark;
        let meets_hook = world.features.has_hook && !ask.position.is_empty();
        let hook_failed = meets_hook && screen.says_after(ask, "I couldn't handle that");
        if meets_hook && !hook_failed && screen.place_of(mark.with_kind(Kind::Greeting)).is_none() {
            world.violation(format!("hook's post lost: {mark}"));
        }
        let is_given = given.contains(&mark) || screen.shows_as_an_answer(mark);
        let is_answered = || {
            replies
                .iter()
                .any(|(reply, read)| read.asks.contains(&mark) && !committed.interim.contains(reply))
                || screen.shows_as_an_answer(mark)
                || screen.says_after(ask, "Something went wrong")
                || committed.stops_in(talk).any(|at| at >= ask.at)
        };
        let flaw = match (is_given, meets_hook && hook_drops(mark)) {
            (true, true) => "dropped message given to the model",
            (true, false) if !is_answered() => "unanswered",
            (false, false) if !hook_failed => "input lost",
            _ => continue,
        };
        world.violation(format!("{flaw}: {mark}"));
    }

    for edit in talk.edits.iter().filter(|edit| is_acknowledged(edit.mark) && !edit.may_overtake) {
        if given.contains(&edit.of) && !screen.shows_as_an_answer(edit.of) && !given.contains(&edit.mark) {
            world.violation(format!("edit lost: {}", edit.mark));
        }
    }
}

impl Screen {
    fn says_after(&self, ask: &Ask, opening: &str) -> bool {
        self.posts.iter().any(|post| post.position > ask.position && post.text.starts_with(opening))
    }

    /// A message can be the answer to a task's question, and then only that task reads it.
    fn shows_as_an_answer(&self, ask: Mark) -> bool {
        let answers = self.posts.iter().filter_map(|post| post.text.split_once("Answered by"));
        answers.into_iter().any(|(_, answer)| Kind::Ask.first_in(answer) == Some(ask))
    }

    fn place_of(&self, mark: Mark) -> Option<usize> {
        self.posts.iter().position(|post| mark.0.first_in(&post.text) == Some(mark))
    }
}

/// A streamed reply has its place before any renderer sees it, so only the later post must follow it.
fn framed(world: &World, screen: &Screen, reply: Mark) {
    let place = |kind| screen.place_of(reply.with_kind(kind));
    if place(Kind::Intro).is_none() || place(Kind::Outro) <= place(Kind::Intro).max(place(Kind::End)) {
        world.violation(format!("renderer's post lost or out of order: around {reply}"));
    }
}

/// Before each reply stand exactly those that the model remembered giving.
fn order(world: &World, talk: &Conversation, replies: &[(Mark, Read)], committed: &Committed) {
    for (index, (reply, read)) in replies.iter().enumerate() {
        if read.asks.iter().any(|ask| talk.asks.iter().all(|own| own.mark != *ask)) || read.asks.is_empty() {
            world.violation(format!("reply in the wrong thread: {reply}"));
        }
        let shown: Vec<_> = replies[..index].iter().map(|(reply, _)| *reply).collect();
        let mut remembered = read.replies.clone();
        remembered.retain(|reply| !committed.unshown.contains(reply));
        if shown != remembered {
            world.violation(format!(
                "replies out of order: before {reply} stand {shown:?}, not {remembered:?}"
            ));
        }
    }
}
