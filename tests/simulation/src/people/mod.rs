//! People who talk to the agent, interrupt it, stop or reset it, edit and delete their words, sign in and answer its requests.

mod slack;
mod telegram;

use std::sync::Arc;

use threadline_protocol::{SessionId, Timestamp};
use threadline_simulator::ids;
use tokio::time::sleep;

pub(crate) use self::slack::Thread;
pub(crate) use self::telegram::{Chat, position};
use crate::callers;
use crate::mark::{Kind, Mark};
use crate::world::{Place, World};

pub(crate) enum Venue {
    Slack(Thread),
    Telegram(Chat),
}

pub(crate) struct Conversation {
    pub(crate) venue: Venue,
    pub(crate) asks: Vec<Ask>,
    pub(crate) edits: Vec<Edit>,
    pub(crate) stops_pressed: usize,
    pub(crate) resets_typed: usize,
}

pub(crate) struct Ask {
    pub(crate) mark: Mark,
    pub(crate) at: Timestamp,
    /// Sorts among the conversation's messages. Empty for a schedule's prompt.
    pub(crate) position: String,
    /// It is an outsider's, and the agent admits none.
    pub(crate) is_refused: bool,
    pub(crate) is_deleted: bool,
}

pub(crate) struct Edit {
    pub(crate) mark: Mark,
    pub(crate) of: Mark,
}

impl Venue {
    pub(crate) fn place(&self, world: &World) -> Place {
        match self {
            Self::Slack(thread) => thread.place(world),
            Self::Telegram(chat) => (chat.id.to_string(), String::new()),
        }
    }

    /// Whether this is the conversation's own session, and no task's.
    pub(crate) fn has_session(&self, session: &SessionId) -> bool {
        session.parent().is_none()
            && match self {
                Self::Slack(thread) => thread.has_session(session),
                Self::Telegram(chat) => chat.session() == *session,
            }
    }
}

pub(crate) fn venues(world: &World) -> Vec<Venue> {
    let venue = |nth| match world.pick(&[0, 0, 0, 1, 2, 2, 3, 4, 5, 6, 6, 7, 7, 8]) {
        0 => Venue::Slack(Thread::in_channel(world, ids::GENERAL)),
        1 => Venue::Slack(Thread::in_channel(world, ids::PRIVATE)),
        2 => Venue::Slack(Thread::direct(world)),
        kind @ (3 | 8) => Venue::Slack(Thread::proactive(world, nth, kind == 8)),
        6 => Venue::Slack(Thread::with_stranger(world, ids::SHARED, ids::GUEST)),
        7 => Venue::Slack(Thread::with_stranger(world, ids::INCIDENTS, &world.guest)),
        kind => Venue::Telegram(Chat::open(world, nth, kind == 4)),
    };
    (0..world.pick(&[1, 2, 3, 4])).map(venue).collect()
}

pub(crate) async fn converse(world: &World, venue: Venue) -> Conversation {
    let mut talk =
        Conversation { venue, asks: Vec::new(), edits: Vec::new(), stops_pressed: 0, resets_typed: 0 };
    sleep(world.span(0..20_000)).await;
    talk.say(world).await;
    for _ in 0..world.pick(&[0, 1, 2, 3, 4, 6]) + if world.features.has_connection { 6 } else { 0 } {
        sleep(world.span(1..world.pick(&[1_000, 5_000, 60_000, 240_000]))).await;
        if matches!(&talk.venue, Venue::Slack(thread) if thread.root_message(world).is_none()) {
            continue;
        }
        if world.chance(0.15) {
            talk.stop(world).await;
        } else if let (Venue::Telegram(chat), true) = (&talk.venue, world.chance(0.2)) {
            world.trace.note(|| format!("PERSON resets Telegram's {}", chat.id));
            talk.resets_typed += 1;
            chat.command(world, "/reset").await;
        } else if world.chance(0.15) {
            talk.edit(world, world.pick(&Vec::from_iter(0..talk.asks.len()))).await;
        } else if world.chance(0.15) {
            talk.delete(world).await;
        } else {
            talk.say(world).await;
            if world.features.has_late_arrivals && world.chance(0.5) {
                sleep(world.span(1..5_000)).await;
                talk.delete(world).await;
            }
        }
    }
    sleep(world.span(0..240_000)).await;
    talk
}

impl Conversation {
    pub(crate) fn has_deletions(&self) -> bool {
        self.asks.iter().any(|ask| ask.is_deleted)
    }

    async fn say(&mut self, world: &World) {
        let at = world.now();
        let (mark, position) = match &mut self.venue {
            Venue::Slack(thread) => thread.say(world, self.asks.is_empty()).await,
            Venue::Telegram(chat) => chat.say(world).await,
        };
        let is_outsiders =
            matches!(&self.venue, Venue::Slack(thread) if thread.is_outsiders(world, &position));
        let is_refused = is_outsiders && !world.features.admits_outsiders;
        self.asks.push(Ask { mark, at, position, is_refused, is_deleted: false });
        if let Venue::Slack(thread) = &mut self.venue
            && let Some(posted) = thread.withheld.take()
        {
            for _ in 0..world.pick(&[1, 2, 3]) {
                sleep(world.span(1..3_000)).await;
                self.edit(world, self.asks.len() - 1).await;
            }
            world.slack.redeliver(&posted.events).await;
        }
    }

    async fn stop(&mut self, world: &World) {
        world.trace.note(|| format!("PERSON presses Stop in {:?}", self.venue.place(world)));
        self.stops_pressed += 1;
        match &self.venue {
            Venue::Slack(thread) => thread.stop(world).await,
            Venue::Telegram(chat) => chat.command(world, "/stop").await,
        }
    }

    /// The simulated Telegram has no edits, and nobody can edit a schedule's prompt.
    async fn edit(&mut self, world: &World, nth: usize) {
        let ask = &self.asks[nth];
        let (Venue::Slack(thread), false) = (&self.venue, ask.position.is_empty() || ask.is_deleted) else {
            return;
        };
        let mark = world.next_mark(Kind::Edit);
        world.trace.note(|| format!("PERSON adds {mark} to {}", ask.mark));
        thread.edit(world, &ask.position, mark).await;
        self.edits.push(Edit { mark, of: ask.mark });
    }

    /// The first message stays, as the thread hangs from it.
    async fn delete(&mut self, world: &World) {
        let later = self.asks.iter_mut().skip(1).filter(|ask| !ask.is_deleted);
        let (Venue::Slack(thread), Some(ask)) = (&self.venue, later.last()) else { return };
        world.trace.note(|| format!("PERSON deletes {}", ask.mark));
        ask.is_deleted = true;
        world.state().seen.files.deleted.insert(ask.mark.with_kind(Kind::File));
        thread.delete(world, &ask.position).await;
    }
}

/// Looks in now and then, and is as likely as not to leave a request for later.
pub(crate) async fn attend_to_requests(world: Arc<World>) {
    loop {
        sleep(world.span(500..30_000)).await;
        answer_requests(&world, 0.6).await;
    }
}

/// Answers each open request with this probability. Returns whether there was one.
pub(crate) async fn answer_requests(world: &World, probability: f64) -> bool {
    let (on_slack, on_telegram) = (slack::open_requests(world), telegram::open_requests(world));
    for request in on_slack.iter().filter(|_| world.chance(probability)) {
        slack::answer(world, request).await;
    }
    for (request, people) in on_telegram.iter().filter(|_| world.chance(probability)) {
        telegram::answer(world, request, people).await;
    }
    callers::answer_requests(world, probability).await || on_slack.len() + on_telegram.len() > 0
}

/// Whether a message with these controls waits for an answer. A card or a failure only offers something.
pub(crate) fn is_request(labels: &[impl AsRef<str>]) -> bool {
    labels.iter().any(|label| !["Stop", "Try again"].contains(&label.as_ref()))
}

/// Picks one of a request's controls, and notes an approval.
fn choose<'a>(world: &World, request_text: &str, labels: impl IntoIterator<Item = &'a str>) -> &'a str {
    // Stop at a budget, and Cancel at a sign-in, would end the turn, and the other Stop covers that.
    let label =
        world.pick(&Vec::from_iter(labels.into_iter().filter(|label| !["Stop", "Cancel"].contains(label))));
    if label == "Approve" {
        world.state().seen.approved.extend(Kind::Call.first_in(request_text));
    }
    label
}
