//! What must be true once the faults have stopped and all has settled.

mod callers;
mod conversation;
mod files;
mod grants;
mod orders;
mod remote;
mod resets;
mod slack;
mod stops;
mod storage;
mod telegram;
mod usage;

use std::collections::BTreeSet;

use threadline_protocol::Timestamp;

use self::storage::Committed;
use crate::Tally;
use crate::mark::Mark;
use crate::people::{Conversation, Venue};
use crate::world::World;

/// What the bot has put in one conversation, on any channel.
#[derive(Default)]
struct Screen {
    /// In order, with a file's content as its text. Private notes may come last.
    posts: Vec<Post>,
    replies: Vec<Mark>,
}

struct Post {
    /// Sorts among the conversation's messages.
    position: String,
    text: String,
}

/// The checks that need to know nothing of who asked what.
pub(crate) async fn on_any_agent(world: &World) {
    storage::leftovers(world).await;
    slack::everywhere(world, &world.slack.all_messages());
    let abandoned = world.state().seen.fleet.abandoned();
    abandoned.iter().for_each(|call| world.violation(format!("command left running: {call}")));
}

/// Reports violations to the world.
pub(crate) async fn all(world: &World, conversations: &[Conversation], calm_since: Timestamp) -> Tally {
    let committed = Committed::read(world).await;
    on_any_agent(world).await;
    stops::take_effect(world, &committed);
    remote::sign_ins(world, &committed);
    remote::tasks(world, &committed);

    let messages = world.slack.all_messages();
    let mut approved: BTreeSet<_> = slack::approved(&messages).collect();
    // A caller is shown no record of its answers, so the journal's stands in.
    let over_a2a = committed.decisions.iter().filter(|it| it.is_approval && it.is_over_a2a);
    approved.extend(over_a2a.map(|decision| decision.call));
    let mut screens = Vec::new();
    for talk in conversations {
        let was_stopped = stops::count_once(world, talk, &committed);
        let screen = match &talk.venue {
            Venue::Slack(thread) => slack::thread(world, thread, &messages, was_stopped),
            Venue::Telegram(chat) => {
                approved.extend(telegram::approved(world, chat));
                telegram::chat(world, chat)
            }
        };
        conversation::check(world, talk, &screen, &committed);
        conversation::deletions(world, talk, &committed);
        conversation::waits(world, talk, &screen, &committed, calm_since);
        resets::count_once(world, talk, &committed);
        screens.push(screen);
    }
    let (given_to_caller, comments) = callers::check(world, &committed).await;
    files::sent(world, &messages, &screens, &comments);
    files::removed(world, conversations, &committed).await;
    let shown: Vec<_> =
        screens.into_iter().flat_map(|screen| screen.replies).chain(given_to_caller).collect();
    for reply in committed.replies.difference(&committed.unshown).filter(|reply| !shown.contains(reply)) {
        world.violation(format!("reply lost: {reply}"));
    }

    let (runs, said_not_run, inputs) = {
        let seen = &world.state().seen;
        (seen.runs.clone(), seen.said_not_run.clone(), seen.acknowledged.len())
    };
    for (call, needed_approval) in &runs {
        if said_not_run.contains(call) || *needed_approval && !approved.contains(call) {
            world.violation(format!("denied or withdrawn call run: {call}"));
        }
    }
    let stopped = committed.turns.iter().filter(|turn| turn.session.parent().is_none());
    let calls_covered = grants::check(world, &committed);
    let callbacks = orders::check(world, &committed);
    let (model_calls, model_calls_unentered) = usage::check(world, &usage::ledger(world).await, &committed);
    let state = world.state();
    Tally {
        resets: committed.resets.len(),
        attachments: state.seen.files.attached.len(),
        files_read: state.seen.files.reads.len(),
        files_sent: state.seen.files.sent.len(),
        callbacks,
        commands_on_machines: state.seen.fleet.commands_run(),
        a2a_tasks: state.errands.len(),
        remote_tasks: state.seen.supplier.jobs.len(),
        refreshes: state.seen.mailbox.refreshes,
        token_renewals: state.seen.rotation.renewals,
        reinstalls: state.seen.rotation.reinstalls,
        model_calls,
        model_calls_unentered,
        calls_covered,
        deletions: state.seen.deletions_stored.len(),
        sign_ins: state.signed_in.len() + state.seen.mailbox.visits.len(),
        turns_during_waits: committed.turns_during_waits,
        guarded_prompts: state.seen.prompts_with_something_to_hide,
        inputs,
        replies: shown.len(),
        tool_calls: runs.len(),
        turns_stopped: stopped.filter(|turn| turn.cancelled_at.is_some()).count(),
        calls_by_programs: committed.calls_by_programs,
        compactions: committed.compactions,
    }
}

/// The first item that is equal to an earlier one.
fn repeated<T: Ord + Clone>(items: impl IntoIterator<Item = T>) -> Option<T> {
    let mut seen = BTreeSet::new();
    items.into_iter().find(|item| !seen.insert(item.clone()))
}
