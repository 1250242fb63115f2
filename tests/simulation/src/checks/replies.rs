//! Every input has its answer, once, whole, in order and in its own thread.

use std::time::Duration;

use threadline_simulator::Message;

use super::repeated;
use super::storage::Committed;
use crate::mark::{Kind, Mark};
use crate::people::Conversation;
use crate::world::{Read, World};

/// A Stop that reached ingress this long before a message may still be queued after it.
const STOP_IN_TRANSIT: Duration = Duration::from_secs(30);

/// Returns the replies that it found.
pub(super) fn check(world: &World, talk: &Conversation, all: &[Message], committed: &Committed) -> Vec<Mark> {
    let root = talk.root_message(world).map(|root| root.ts).unwrap_or_default();
    let is_ours = |message: &&Message| message.channel == talk.channel && message.is_from_bot();
    let posts: Vec<_> =
        all.iter().filter(is_ours).filter(|it| talk.is_scheduled || it.root() == root).collect();
    let stopped_at = world.state().seen.stops.get(&(talk.channel.clone(), root.clone())).copied();

    let mut replies: Vec<(Mark, Read)> = Vec::new();
    for post in &posts {
        let file = post.files.first().and_then(|file| world.slack.file_content(&file.id));
        let text =
            file.map_or_else(|| post.text.clone(), |bytes| String::from_utf8_lossy(&bytes).into_owned());
        if post.root() != root {
            world.violation(format!("outside its thread: {}", post.ts));
        }
        // What was read of a stream before Stop stays. Only a finished reply has metadata.
        if post.was_streamed() && post.metadata.is_none() {
            if stopped_at.is_none() {
                world.violation(format!("draft left behind: {}", post.ts));
            }
        } else if let Some(reply) = Kind::Reply.first_in(&text).filter(|_| post.tasks().is_empty()) {
            if !text.ends_with(&format!("{}.", Mark(Kind::End, reply.1)))
                || Kind::End.all_in(&text).count() > 1
            {
                world.violation(format!("reply garbled: {reply}"));
            }
            replies.push((reply, world.state().seen.answers.get(&reply).cloned().unwrap_or_default()));
        }
    }

    if let Some(reply) = repeated(replies.iter().map(|(reply, _)| *reply)) {
        world.violation(format!("reply twice: {reply}"));
    } else {
        order(world, talk, &replies, committed);
    }

    let failures: Vec<_> =
        posts.iter().filter(|post| post.text.starts_with("Something went wrong")).collect();
    if let Some(text) =
        repeated(posts.iter().map(|post| &post.text).filter(|text| text.contains("(error id")))
    {
        world.violation(format!("failure told twice: {text}"));
    }
    for ask in &talk.asks {
        let answers = |(reply, read): &(Mark, Read)| {
            read.asks.contains(&ask.mark) && !committed.interim.contains(reply)
        };
        let is_settled = replies.iter().any(answers)
            || posts.iter().any(|post| is_question_answered_by(post, ask.mark))
            || failures.iter().any(|failure| failure.ts > ask.ts)
            || stopped_at.is_some_and(|at| at + STOP_IN_TRANSIT >= ask.at);
        let was_acknowledged = world.state().seen.acknowledged.contains(&ask.mark);
        if was_acknowledged && !is_settled {
            world.violation(format!("unanswered: {}", ask.mark));
        }
    }
    replies.into_iter().map(|(reply, _)| reply).collect()
}

/// A message can be the answer to a task's question, and then only that task reads it.
fn is_question_answered_by(post: &Message, ask: Mark) -> bool {
    post.text.starts_with("Answered by") && Kind::Ask.first_in(&post.text) == Some(ask)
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
