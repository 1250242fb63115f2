//! A Stop is stored once, ends the turn that it meets, and reaches every task.

use super::storage::Committed;
use crate::people::Conversation;
use crate::world::World;

/// Returns whether a turn of the conversation was stopped.
pub(super) fn count_once(world: &World, talk: &Conversation, committed: &Committed) -> bool {
    let place = talk.venue.place(world);
    let (acknowledged, stored) = {
        let seen = &world.state().seen;
        let stored = seen.cancels.keys().filter(|(session, _)| talk.venue.has_session(session)).count();
        (seen.stops.iter().filter(|(at, _)| *at == place).count(), stored)
    };
    let stopped = committed.stops_in(talk).count();
    if stored < acknowledged {
        world.violation(format!("stop lost: in {place:?}"));
    }
    if stored > talk.stops_pressed || stopped > stored {
        world.violation(format!("stop counted twice: in {place:?}"));
    }
    stopped > 0
}

/// A turn that began before a cancel was stored has either ended by then, or is ended by it. So whoever
/// must know of that cancel does nothing more for that turn.
pub(super) fn take_effect(world: &World, committed: &Committed) {
    let (cancels, deeds) = {
        let seen = &world.state().seen;
        (seen.cancels.clone(), seen.deeds.clone())
    };
    let cancels_of =
        |wanted| cancels.iter().filter(move |((session, _), _)| session == wanted).map(|(_, it)| it);
    for (deed, informed_to) in deeds {
        let is_too_late = committed.turns.iter().filter(|turn| turn.deeds.contains(&deed)).any(|turn| {
            cancels_of(&turn.session).any(|it| turn.began_at < it.stored_at && it.stored_at < informed_to)
        });
        if is_too_late {
            world.violation(format!("work after a stop: {deed}"));
        }
    }
    for (task, at) in &committed.tasks_stopped {
        if cancels_of(task).all(|cancel| cancel.made_at != *at) {
            world.violation(format!("task not told to stop: {task}"));
        }
    }
}
