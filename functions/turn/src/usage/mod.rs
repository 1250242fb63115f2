//! What the model calls have cost: a ledger of every call, and the daily caps.
//!
//! The ledger is one item for each call, in a partition for each day. It holds no text, and outlives the
//! sessions. A call's item has the call's id in its key, so writing it twice counts it once.

mod caps;
mod totals;

use std::time::Duration;

use futures::TryStreamExt;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use threadline_ports::{Item, PortError, Table};
use threadline_protocol::history::Usage;
use threadline_protocol::{ModelUse, Principal, Purpose, Timestamp, UseId, wire};

pub(crate) use self::caps::Caps;
pub use self::totals::Totals;

pub(crate) const PARTITION_PREFIX: &str = "usage#";
/// Long enough to compare a month with the same month a year before.
pub const KEPT_DAYS: u32 = 400;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// Takes the place of a person whose data was erased.
const ERASED: &str = "erased";

/// One model call in the ledger.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Line {
    pub id: UseId,
    pub at: Timestamp,
    pub person: Principal,
    /// Such as `slack:C0123ABCD`, or only `telegram` where a channel has no rooms.
    pub channel: String,
    pub model: String,
    pub purpose: Purpose,
    pub usage: Usage,
    #[serde(default)]
    pub cache_written_tokens: u64,
    /// In billionths of a dollar, where the model had a price when it was called.
    #[serde(default)]
    pub cost_nanos: Option<u64>,
}

impl Line {
    pub(crate) fn of(used: &ModelUse, channel: &str) -> Self {
        Self {
            id: used.id.clone(),
            at: used.at,
            person: used.caller.clone(),
            channel: channel.to_owned(),
            model: used.model.clone(),
            purpose: used.purpose,
            usage: used.usage,
            cache_written_tokens: used.cache_written_tokens,
            cost_nanos: used.cost_nanos,
        }
    }

    pub fn day(&self) -> Date {
        day_of(self.at)
    }

    fn key(&self) -> (String, String) {
        (partition(self.day()), format!("{}{}", prefix_of(&self.person), self.id))
    }

    pub(crate) fn item(&self) -> Item {
        let (pk, sk) = self.key();
        let expires = self.at + DAY * KEPT_DAYS;
        Item::new((&pk, &sk)).with("value", wire::encode(self)).with("expires", expires.as_secs())
    }

    pub(crate) fn read(item: &Item) -> Result<Self, PortError> {
        Ok(wire::decode(item.text("value").unwrap_or_default())?)
    }
}

/// Days are UTC's.
pub fn day_of(at: Timestamp) -> Date {
    TimeZone::UTC
        .to_datetime(jiff::Timestamp::from_millisecond(at.0.cast_signed()).unwrap_or_default())
        .date()
}

fn partition(day: Date) -> String {
    format!("{PARTITION_PREFIX}{day}")
}

fn prefix_of(person: &Principal) -> String {
    format!("{person}#")
}

pub struct Ledger {
    sessions: Table,
}

impl Ledger {
    pub fn new(sessions: Table) -> Self {
        Self { sessions }
    }

    /// The calls that began on a day: everyone's, or one person's.
    pub async fn of_day(&self, day: Date, person: Option<&Principal>) -> Result<Vec<Line>, PortError> {
        let prefix = person.map(prefix_of).unwrap_or_default();
        self.sessions.items(&partition(day), &prefix).await?.iter().map(Line::read).collect()
    }

    /// All of a person's calls, oldest first. It scans the table.
    async fn of_person(&self, person: &Principal) -> Result<Vec<Line>, PortError> {
        let items = self.sessions.database.scan((PARTITION_PREFIX, &prefix_of(person)));
        let mut lines: Vec<_> = items.and_then(async |item| Line::read(&item)).try_collect().await?;
        lines.retain(|line| line.person == *person);
        lines.sort_by_key(|line| line.at);
        Ok(lines)
    }

    /// Takes a person's name off their calls, so that the totals stay. Returns how many there were.
    pub async fn forget(&self, person: &Principal) -> Result<usize, PortError> {
        let lines = self.of_person(person).await?;
        for day in lines.chunk_by(|a, b| a.day() == b.day()) {
            let nameless =
                day.iter().map(|line| Line { person: Principal::new(ERASED), ..line.clone() }.item());
            let sort_keys: Vec<_> = day.iter().map(|line| line.key().1).collect();
            let (database, date) = (&self.sessions.database, day[0].day());
            // In two steps, so that a failure between them loses no call.
            database.write(nameless.collect(), "", &[]).await?;
            self.sessions.delete(&partition(date), &sort_keys).await?;
            self.sessions.delete(&caps::partition(date), &[person.as_str()]).await?;
        }
        Ok(lines.len())
    }
}
