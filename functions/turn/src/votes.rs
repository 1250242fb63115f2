//! What people thought of replies. Votes outlive their sessions, and hold no text.

use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use threadline_ports::{Expect, Item, PortError, Table};
use threadline_protocol::{MessageId, Principal, SessionId, Timestamp, TurnId, wire};

pub(crate) const PARTITION_PREFIX: &str = "votes#";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vote {
    pub by: Principal,
    pub session: SessionId,
    pub turn: TurnId,
    /// The reply, by its channel's name for it.
    pub message: Option<MessageId>,
    pub is_good: bool,
    pub at: Timestamp,
}

/// Everybody's votes, in the sessions table. A person has a partition, with one item for each turn.
pub struct Votes(pub Table);

impl Votes {
    /// Replaces the person's earlier vote on the same turn.
    pub(crate) async fn cast(&self, vote: &Vote) -> Result<(), PortError> {
        let key = (&*partition(&vote.by), &*format!("{}#{}", vote.session, vote.turn));
        self.0.put(key, vote, None, Expect::Anything).await.map(drop)
    }

    /// The latest first. It scans the table, so it is for operators only.
    pub async fn all(&self) -> Result<Vec<Vote>, PortError> {
        Self::among(&self.0.database.scan((PARTITION_PREFIX, "")).try_collect::<Vec<_>>().await?)
    }

    /// Those that these items of the table hold, the latest first.
    pub(crate) fn among(items: &[Item]) -> Result<Vec<Vote>, PortError> {
        let decoded = items
            .iter()
            .filter(|item| item.is_under(PARTITION_PREFIX))
            .map(|item| wire::decode(item.text("value").unwrap_or_default()));
        let mut votes: Vec<Vote> = decoded.collect::<Result<_, _>>()?;
        votes.sort_by(|a, b| (b.at, &b.by).cmp(&(a.at, &a.by)));
        Ok(votes)
    }

    pub async fn forget(&self, person: &Principal) -> Result<(), PortError> {
        self.0.delete_partition(&partition(person)).await
    }
}

fn partition(person: &Principal) -> String {
    format!("{PARTITION_PREFIX}{person}")
}
