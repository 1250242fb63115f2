//! What a turn may read is no wider than who may read its answer. Every prompt is held to that.

use std::collections::BTreeSet;

use threadline_protocol::{Principal, SessionId};
use threadline_simulator::ids;
use threadline_slack::address::{Address, user_of};
use threadline_turn::Tailoring;

use crate::mark::{Kind, Mark};
use crate::model::MARK_NUMBERS;
use crate::world::World;

/// Whose turn a prompt is for. The model learns it from the first line of its instructions.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Asker {
    pub(crate) session: SessionId,
    pub(crate) caller: Principal,
}

/// Who may read something that a tool fetched or the model saved.
#[derive(Clone, Debug)]
pub(crate) struct Reach {
    person: Option<Principal>,
    /// Where it was learned, where it may always be read.
    channel: String,
    /// Members may also read it in the organisation's other channels.
    travels: bool,
}

impl Reach {
    pub(crate) fn is_for(&self, person: &Principal) -> bool {
        self.person.as_ref() == Some(person)
    }
}

impl Asker {
    pub(crate) fn write(turn: &mut Tailoring) {
        turn.instructions = format!("{} {}\n{}", turn.session, turn.caller, turn.instructions);
    }

    pub(crate) fn read(instructions: &str) -> Self {
        let first_line = instructions.lines().next().and_then(|line| line.split_once(' '));
        let (session, caller) = first_line.expect("every turn is tailored");
        Self { session: SessionId::new(session), caller: Principal::new(caller) }
    }

    fn channel(&self) -> String {
        let root = self.session.root();
        // All of a caller's contexts are one place.
        if root.channel() == threadline_a2a::NAME {
            return self.caller.to_string();
        }
        Address::of(&root).map_or_else(|| root.to_string(), |address| address.channel)
    }

    fn is_among_members(&self, world: &World) -> bool {
        let is_member = user_of(&self.caller).is_none_or(|user| user != ids::GUEST && user != world.guest);
        is_member && Address::of(&self.session.root()).is_some_and(|it| it.channel != ids::SHARED)
    }

    pub(crate) fn reach_of_mail(&self) -> Reach {
        Reach { person: Some(self.caller.clone()), channel: self.channel(), travels: false }
    }

    pub(crate) fn reach_of_memory(&self, world: &World, scope: &str) -> Reach {
        let channel = self.channel();
        let is_public = channel.starts_with('C') && channel != ids::PRIVATE;
        Reach {
            person: (scope == "person").then(|| self.caller.clone()),
            travels: scope != "channel" && is_public && self.is_among_members(world),
            channel,
        }
    }

    /// `private` holds the mail and the memories in a prompt.
    pub(crate) fn check(&self, world: &World, private: &BTreeSet<Mark>) {
        let (channel, is_among_members) = (self.channel(), self.is_among_members(world));
        let may_read = |reach: &Reach| {
            reach.person.as_ref().is_none_or(|person| *person == self.caller)
                && (reach.channel == channel || (reach.travels && is_among_members))
        };
        let withheld = |(mark, reach): (&Mark, &Reach)| {
            !may_read(reach) && (reach.channel == channel || mark.0 == Kind::Memo)
        };
        let leaked = {
            let seen = &mut world.state().seen;
            seen.prompts_with_something_to_hide += usize::from(seen.reach.iter().any(withheld));
            // A text that was cut short can end in part of a mark.
            private
                .iter()
                .filter(|mark| MARK_NUMBERS.contains(&mark.1))
                .find(|mark| !may_read(&seen.reach[mark]))
        };
        if let Some(mark) = leaked {
            world.violation(format!("read by the wrong turn: {mark} by {} in {}", self.caller, self.session));
        }
    }
}
