//! What one task remembers of its exchange with a remote agent. It holds ids and times, and nobody's words.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use threadline_ports::{Expect, PortError, Table};
use threadline_protocol::{Principal, Seq, SessionId, Timestamp};

use crate::{ToolContext, ToolError};

const SORT_KEY: &str = "link";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Link {
    /// The other side's name for the conversation.
    pub(super) context_id: Option<String>,
    /// Set once the other side has been told something that is this person's own.
    pub(super) owner: Option<Principal>,
    /// The other side's task for the latest message.
    pub(super) task_id: Option<String>,
    /// The last question that this task asked, until it is answered.
    pub(super) question: Option<Asked>,
    pub(super) message: Outgoing,
    /// The latest call that has run, with how many answers it had. A runner that is behind this has been replaced.
    #[serde(default)]
    pub(super) step: (Seq, usize),
}

/// Tells one question of a task from the next, as far as the other side lets it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Asked {
    pub(super) message_id: Option<String>,
    pub(super) digest: String,
}

/// The latest message to the other side.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Outgoing {
    pub(super) id: String,
    pub(super) stage: Stage,
    pub(super) since: Timestamp,
    /// The question that it answers, which the task may go on showing for a moment.
    pub(super) answers: Option<Asked>,
    /// The other side took an address for its notifications.
    pub(super) is_pushed: bool,
    /// The conversation began anew with it.
    pub(super) lost_context: bool,
    /// Since when the other side has not been heard from.
    pub(super) silent_since: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stage {
    #[default]
    Unsent,
    /// Stored before the message leaves, so that whoever finds it knows that the message may have arrived.
    Unconfirmed,
    Accepted,
}

/// A link, with what is needed to store it.
pub(super) struct StoredLink {
    pub(super) link: Link,
    stored: Option<(Link, u64)>,
    lifetime: Duration,
}

pub(in crate::builtin) fn partition(session: &SessionId) -> String {
    format!("remote#{}", session.group())
}

pub(in crate::builtin) async fn forget(table: &Table, session: &SessionId) -> Result<(), PortError> {
    if session.is_root() { Ok(()) } else { table.delete(&partition(session), &[SORT_KEY]).await }
}

impl StoredLink {
    pub(super) async fn load(context: &ToolContext, lifetime: Duration) -> Result<Self, ToolError> {
        let found = context.services.table.get::<Link>(&partition(context.session()), SORT_KEY).await;
        let stored = found.map_err(ToolError::storage)?.map(|found| (found.value, found.revision));
        Ok(Self { link: stored.clone().unwrap_or_default().0, stored, lifetime })
    }

    /// Does nothing if the link is unchanged. Of two runners, one of them given up for dead, only one gets past it.
    pub(super) async fn save(&mut self, context: &ToolContext) -> Result<(), ToolError> {
        let expect = match &self.stored {
            Some((link, _)) if *link == self.link => return Ok(()),
            Some((_, revision)) => Expect::Revision(*revision),
            None => Expect::Absent,
        };
        let table = &context.services.table;
        // The wait for an answer can take one lifetime, and the session lasts another after that.
        let expires = table.clock.now() + self.lifetime * 2;
        let revision =
            table.put((&partition(context.session()), SORT_KEY), &self.link, Some(expires), expect).await;
        let revision = revision.map_err(ToolError::storage)?;
        let revision = revision.ok_or_else(|| ToolError::Transient("another run has taken over".into()))?;
        self.stored = Some((self.link.clone(), revision));
        Ok(())
    }
}
