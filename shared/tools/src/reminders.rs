//! Reminders: the prompts that people have scheduled from a conversation, to run once or again and again.
//!
//! They are kept apart from sessions and never expire, so they outlive both a session and a deploy. Each
//! has a timer for its next time. A timer cannot be taken back, so the stored reminder is the truth: a timer
//! that finds none, or finds that it has moved on, does nothing.

use std::time::Duration;

use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use threadline_agent::{Recurrence, Zone};
use threadline_ports::{Expect, Item, PortError, Stored, Table};
use threadline_protocol::{Alarm, Principal, ReminderId, SessionId, Timer, Timestamp, wire};

/// How many reminders one person may have.
pub const MAX_PER_PERSON: usize = 25;
/// The least time between two firings of a recurring reminder.
pub const MIN_GAP: Duration = Duration::from_secs(15 * 60);

/// A write is tried again only after someone else's write has succeeded, so this is never reached in use.
const MAX_WRITE_ATTEMPTS: usize = 4 * MAX_PER_PERSON;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reminder {
    pub id: ReminderId,
    /// Who asked for it. Its turns run as them.
    pub creator: Principal,
    /// The conversation in which it was made.
    pub session: SessionId,
    pub prompt: String,
    /// Set if it recurs.
    pub cron: Option<String>,
    /// The IANA zone in which `cron` is read and its times are shown.
    pub timezone: String,
    pub next: Timestamp,
    /// Its creator was from another organisation when they made it.
    #[serde(default)]
    pub is_outsider: bool,
    /// The model wrote the prompt after reading things that are the creator's own.
    #[serde(default)]
    pub personal: bool,
    /// Set while its firings are skipped because it may not run: the time of the first of them.
    #[serde(default)]
    pub refused_since: Option<Timestamp>,
}

impl Reminder {
    pub fn zone(&self) -> Zone {
        Zone::named(&self.timezone).unwrap_or(Zone::UTC)
    }

    /// The timer that fires it at `due`. It holds no prompt, since queues and Scheduler show what they hold.
    pub fn timer(&self, due: Timestamp) -> Timer {
        let alarm = Alarm::Reminder { creator: self.creator.clone(), id: self.id.clone() };
        Timer { session: self.session.clone(), due, alarm }
    }

    /// When it is to fire after the firing that was due at `due`, if it recurs. Times that have passed by
    /// `now` are left out, so that an outage is followed by one late run and not by a burst.
    pub fn time_after(&self, due: Timestamp, now: Timestamp) -> Option<Timestamp> {
        // A clock change can bring two times of an accepted expression closer together than the limit.
        let too_soon = due + MIN_GAP - Duration::from_millis(1);
        Recurrence::parse(self.cron.as_deref()?).ok()?.next_after(too_soon.max(now), &self.zone())
    }
}

/// Everybody's reminders, in the sessions table.
///
/// A person has a partition of [`MAX_PER_PERSON`] numbered slots, and a reminder takes a free one with a
/// conditional write. That keeps the limit however many calls race, with no counter to keep right.
#[derive(Clone)]
pub struct Reminders(pub Table);

impl Reminders {
    pub const PREFIX: &str = "reminders#";

    /// One person's reminders, the soonest first.
    pub async fn of(&self, creator: &Principal) -> Result<Vec<Reminder>, PortError> {
        Ok(in_order(self.slots(creator).await?.into_iter().map(|(_, stored)| stored.value).collect()))
    }

    /// Everybody's reminders, the soonest first. It scans the table, so it is for operators only.
    pub async fn all(&self) -> Result<Vec<Reminder>, PortError> {
        Self::among(&self.0.database.scan((Self::PREFIX, "")).try_collect::<Vec<_>>().await?)
    }

    /// Those that these items of the table hold, the soonest first.
    pub fn among(items: &[Item]) -> Result<Vec<Reminder>, PortError> {
        let decoded = items
            .iter()
            .filter(|item| item.is_under(Self::PREFIX))
            .map(|item| wire::decode(item.text("value").unwrap_or_default()));
        Ok(in_order(decoded.collect::<Result<_, _>>()?))
    }

    pub async fn find(&self, creator: &Principal, id: &ReminderId) -> Result<Option<Reminder>, PortError> {
        Ok(self.of(creator).await?.into_iter().find(|reminder| reminder.id == *id))
    }

    /// Stores a reminder unless its id is there already, and gives the one that is stored. Gives `None`
    /// when its creator has no slot left.
    pub async fn add(&self, reminder: Reminder) -> Result<Option<Reminder>, PortError> {
        // Each id starts its search at a slot of its own, so that the calls of one step seldom collide.
        let start: usize = reminder.id.as_str().bytes().map(usize::from).sum();
        for _ in 0..MAX_WRITE_ATTEMPTS {
            let taken = self.slots(&reminder.creator).await?;
            if let Some((_, stored)) = taken.iter().find(|(_, stored)| stored.value.id == reminder.id) {
                return Ok(Some(stored.value.clone()));
            }
            let mut slots = (start..start + MAX_PER_PERSON).map(|nth| format!("{:02}", nth % MAX_PER_PERSON));
            let Some(free) = slots.find(|slot| taken.iter().all(|(other, _)| other != slot)) else {
                return Ok(None);
            };
            let key = (&*partition(&reminder.creator), &*free);
            if self.0.put(key, &reminder, None, Expect::Absent).await?.is_some() {
                return Ok(Some(reminder));
            }
        }
        Err(PortError::conflict("add a reminder", "its creator's reminders keep changing"))
    }

    /// Replaces a reminder with what `change` makes of it, or deletes it if that is `None`. Gives whether
    /// there was one. A reminder that is cancelled meanwhile stays cancelled.
    pub async fn update(
        &self,
        creator: &Principal,
        id: &ReminderId,
        change: impl Fn(Reminder) -> Option<Reminder> + Sync,
    ) -> Result<bool, PortError> {
        let (partition, mut was_found) = (partition(creator), false);
        for _ in 0..MAX_WRITE_ATTEMPTS {
            let mut is_done = true;
            for (slot, Stored { value, revision }) in self.slots(creator).await? {
                if value.id != *id {
                    continue;
                }
                was_found = true;
                let key = (&*partition, &*slot);
                is_done &= match change(value) {
                    Some(new) => self.0.put(key, &new, None, Expect::Revision(revision)).await?.is_some(),
                    None => self.0.delete_revision(key, revision).await?,
                };
            }
            if is_done {
                return Ok(was_found);
            }
        }
        Err(PortError::conflict("update a reminder", "it keeps changing"))
    }

    /// Gives whether there was such a reminder.
    pub async fn cancel(&self, creator: &Principal, id: &ReminderId) -> Result<bool, PortError> {
        self.update(creator, id, |_| None).await
    }

    async fn slots(&self, creator: &Principal) -> Result<Vec<(String, Stored<Reminder>)>, PortError> {
        self.0.list(&partition(creator), "").await
    }
}

fn partition(creator: &Principal) -> String {
    format!("{}{creator}", Reminders::PREFIX)
}

/// Two runs of one call that race with a cancel can take two slots. The copies share an id, so they fire
/// as one, change as one and are listed as one.
fn in_order(mut reminders: Vec<Reminder>) -> Vec<Reminder> {
    reminders.sort_by(|a, b| (a.next, &a.id).cmp(&(b.next, &b.id)));
    reminders.dedup_by(|a, b| a.id == b.id && a.creator == b.creator);
    reminders
}
