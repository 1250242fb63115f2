//! A Stop is stored once, ends the turn that it meets, and reaches every task.

use std::time::Duration;

use threadline_simulator::ids;
use threadline_slack::address::user_of;
use threadline_slack::reading::Ts;

use super::storage::{Committed, Turn};
use crate::people::Conversation;
use crate::world::{Cancel, World};

/// A second Stop so soon after is taken for a double click.
const DOUBLE_CLICK: Duration = Duration::from_secs(5);

/// Returns whether a turn of the conversation was stopped, by a person, a reset or the deletion of its message.
pub(super) fn count_once(world: &World, talk: &Conversation, committed: &Committed) -> bool {
    let place = talk.venue.place(world);
    let (acknowledged, stored) = {
        let seen = &world.state().seen;
        let stored = seen
            .cancels
            .iter()
            .filter(|((session, _), it)| it.stop.is_some() && talk.venue.has_session(session))
            .count();
        (seen.stops.iter().filter(|(at, _)| *at == place).count(), stored)
    };
    let turns = || committed.turns.iter().filter(|turn| talk.venue.has_session(&turn.session));
    let stopped = turns().filter(|turn| turn.stopped_by.is_some()).count();
    let is_outsider = |person| user_of(person) == Some(ids::GUEST);
    for Turn { caller, stopped_by, .. } in turns() {
        if stopped_by.as_ref().is_some_and(is_outsider) && !is_outsider(caller) {
            world.violation(format!("stopped by an outsider: in {place:?}"));
        }
    }
    // Where outsiders are, a Stop is refused if it is theirs or if its sender cannot be looked up.
    if stored < acknowledged && place.0 != ids::SHARED {
        world.violation(format!("stop lost: in {place:?}"));
    }
    if stored > talk.stops_pressed || stopped > stored {
        world.violation(format!("stop counted twice: in {place:?}"));
    }
    committed.stops_in(talk).next().is_some()
}

/// A turn that began before a cancel was stored has either ended by then, or is ended by it. So whoever
/// must know of that cancel does nothing more for that turn. A Stop is held to that where it can have
/// meant no other turn.
pub(super) fn take_effect(world: &World, committed: &Committed) {
    let (cancels, deeds) = {
        let seen = &world.state().seen;
        (seen.cancels.clone(), seen.deeds.clone())
    };
    let skew = world.features.skew;
    let cancels_of =
        |wanted| cancels.iter().filter(move |((session, _), _)| session == wanted).map(|(_, it)| it);
    for (deed, informed_to) in deeds {
        let is_too_late = committed.turns.iter().filter(|turn| turn.deeds.contains(&deed)).any(|turn| {
            let is_meant = |cancel: &Cancel| {
                let Some(stop) = &cancel.stop else { return true };
                let mut others =
                    committed.turns.iter().filter(|it| it.session == turn.session && it.id != turn.id);
                let has_rival = others.any(|it| {
                    // A message that still waited for its runner has a turn by the time the Stop is taken.
                    let was_asked =
                        Ts::parse(it.message.as_str()).is_some_and(|ts| ts.0 / 1000 <= cancel.made_at.0);
                    let is_theirs = was_asked && it.caller == stop.by && it.stopped_by.is_some();
                    (is_theirs || it.began_at <= informed_to + skew)
                        && cancel.made_at <= it.ended_at + DOUBLE_CLICK
                });
                let is_its_own = stop.turn.as_ref().map_or(!has_rival, |meant| *meant == turn.id);
                is_its_own && turn.began_at < cancel.made_at && (!stop.is_outsider || stop.by == turn.caller)
            };
            cancels_of(&turn.session)
                .any(|it| turn.began_at + skew < it.stored_at && it.stored_at < informed_to && is_meant(it))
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
