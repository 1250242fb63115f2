//! A session's journal: append-only commits, each a single conditional write.
//!
//! Version `n` can be written once, which makes a commit conditional on having read `n - 1`. A *base*
//! entry holds the whole transcript, and loading reads back to the latest one. Older entries serve
//! only the timeline, until their TTL removes them.

mod cache;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use threadline_ports::{Attribute, Condition, Fence, Item, PortError, Query, SortKeys};
use threadline_protocol::{InputKey, SessionId, Timestamp};
use threadline_session::{Change, Commit, Outbox, State, Transcript};

use self::cache::Cache;
use crate::inbox::Found;
use crate::store::JOURNAL_PREFIX;
use crate::{Ports, store};

/// A new base is written when the entries since the last hold this much more than twice the transcript.
const REBASE_MARGIN_BYTES: usize = 256 * 1024;
const COMMIT_RETRY_WAITS: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(1)];

#[derive(Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) commit: Commit,
    /// An input that this run consumed. A run deletes its inputs last, so once this one is gone
    /// from the inbox the outbox has been sent, and that takes no write of its own.
    witness: Option<InputKey>,
}

impl Entry {
    pub(crate) fn with_nothing_to_send(commit: Commit) -> Self {
        Self { commit, witness: None }
    }

    fn has_unwitnessed_effects(&self) -> bool {
        self.witness.is_none() && !self.commit.outbox.effects.is_empty()
    }
}

/// Where a journal stands.
#[derive(Clone, Default)]
struct Position {
    version: u64,
    /// Tells our own write from another's, and the entry that we remember from a later one of its number.
    writer: u64,
    /// `None` when there is no base to build on.
    base_expires: Option<Timestamp>,
    bytes_since_base: usize,
}

pub(crate) struct Loaded {
    pub(crate) journal: Journal,
    pub(crate) state: State,
    pub(crate) transcript: Transcript,
    /// What the last commit may not have sent.
    pub(crate) outbox: Outbox,
    pub(crate) inbox: Found,
}

pub(crate) struct Journal {
    session: SessionId,
    position: Position,
    /// The last entry has effects and no witness, so only another entry can say that they were sent.
    pub(crate) has_unwitnessed_effects: bool,
}

impl Journal {
    /// The next entry, which exists only if another runner has taken over.
    pub(crate) fn fence(&self) -> Fence {
        Fence { pk: store::partition(&self.session), sk: sort_key(self.position.version + 1) }
    }
}

pub(crate) struct Journals {
    ports: Ports,
    lifetime: Duration,
    cache: Cache,
}

pub(crate) fn sort_key(version: u64) -> String {
    format!("{JOURNAL_PREFIX}{version:012}")
}

pub(crate) fn version_of(item: &Item) -> Option<u64> {
    item.text("sk")?.strip_prefix(JOURNAL_PREFIX)?.parse().ok()
}

fn is_base(item: &Item) -> bool {
    item.get("base").is_some()
}

impl Journals {
    pub(crate) fn new(ports: &Ports, lifetime: Duration) -> Self {
        Self { ports: ports.clone(), lifetime, cache: Cache::new() }
    }

    /// How long an entry is kept. The margin is how long a base serves before a session that is still in use
    /// needs a new one.
    pub(crate) fn entries_last(&self) -> Duration {
        self.lifetime + self.lifetime / 4
    }

    /// `transcript` must be as the journal's last commit left it.
    pub(crate) fn remember(&self, journal: Journal, transcript: Transcript) {
        self.cache.put(journal.session, journal.position, transcript);
    }

    /// One query, unless the history is longer than a page.
    pub(crate) async fn load(&self, session: &SessionId) -> Result<Loaded, PortError> {
        let mut remembered = self.cache.take(session).filter(|(position, _)| position.base_expires.is_some());
        let mut items =
            self.newest_items(session, remembered.as_ref().map(|(position, _)| position.version)).await?;
        if let Some((position, _)) = &remembered
            && items.last().is_none_or(|oldest| oldest.number("writer") != Some(position.writer))
        {
            remembered = None;
            if !items.last().is_some_and(is_base) {
                items = self.newest_items(session, None).await?;
            }
        }
        let (entries, waiting): (Vec<_>, Vec<_>) =
            items.into_iter().partition(|item| version_of(item).is_some());
        let (position, transcript, last) = self.replay(&entries, remembered).await?;
        let inbox = Found::unpack(&self.ports, &waiting).await?;
        let has_unwitnessed_effects = last.as_ref().is_some_and(Entry::has_unwitnessed_effects);
        let (state, outbox) = last.map_or_else(Default::default, |Entry { commit, witness }| {
            let was_sent = witness.is_some_and(|key| inbox.inputs.iter().all(|input| input.key != key));
            (commit.state, if was_sent { Outbox::default() } else { commit.outbox })
        });
        Ok(Loaded {
            journal: Journal { session: session.clone(), position, has_unwitnessed_effects },
            state,
            transcript,
            outbox,
            inbox,
        })
    }

    /// The inbox, then the journal from its end back to a base or to version `back_to`.
    async fn newest_items(&self, session: &SessionId, back_to: Option<u64>) -> Result<Vec<Item>, PortError> {
        let (partition, oldest) = (store::partition(session), back_to.map(sort_key));
        let sort_keys = oldest.as_deref().map_or(SortKeys::All, SortKeys::AtLeast);
        self.ports
            .sessions
            .database
            .query(Query { sort_keys, descending: true, is_last: is_base, ..Query::of(&partition) })
            .await
    }

    /// `entries` are newest first. A journal with a hole has expired, and goes on from nothing.
    async fn replay(
        &self,
        entries: &[Item],
        remembered: Option<(Position, Transcript)>,
    ) -> Result<(Position, Transcript, Option<Entry>), PortError> {
        let newest = entries.first().and_then(version_of).unwrap_or_default();
        let expired =
            || Ok((Position { version: newest, ..Position::default() }, Transcript::default(), None));
        let (mut position, mut transcript) = remembered.unwrap_or_default();
        let mut last = None;
        for item in entries.iter().rev() {
            let Some((mut entry, bytes)) = store::unpack::<Entry>(&self.ports, item).await? else {
                return expired();
            };
            let version = version_of(item).unwrap_or_default();
            if version != position.version {
                if !is_base(item) && (position.base_expires.is_none() || version != position.version + 1) {
                    return expired();
                }
                position.advance(item, bytes);
                std::mem::take(&mut entry.commit.changes)
                    .into_iter()
                    .for_each(|change| transcript.apply(change));
            }
            last = Some(entry);
        }
        Ok((position, transcript, last))
    }

    /// Fails if another runner has committed since this journal was read. Returns whether it took a blob.
    pub(crate) async fn append(
        &self,
        journal: &mut Journal,
        mut commit: Commit,
        transcript: &Transcript,
        witness: Option<InputKey>,
    ) -> Result<bool, PortError> {
        let Journal { session, position, has_unwitnessed_effects } = journal;
        let table = &self.ports.sessions;
        let idle_until = table.clock.now() + self.lifetime;
        let is_base = matches!(commit.changes.first(), Some(Change::Replace { .. }))
            || position.base_expires.is_none_or(|expires| expires <= idle_until)
            || position.bytes_since_base > 2 * transcript.size_bytes() + REBASE_MARGIN_BYTES;

        let mut item = Item::new((&store::partition(session), &sort_key(position.version + 1)));
        let writer = fastrand::u64(..);
        item.set("writer", writer);
        item.set("idle_until", (commit.state.last_active() + self.lifetime).as_secs());
        item.set("expires", (table.clock.now() + self.entries_last()).as_secs());
        if is_base {
            commit.changes = vec![transcript.checkpoint()];
            item.set("base", Attribute::Flag(true));
        }
        let entry = Entry { commit, witness };
        *has_unwitnessed_effects = entry.has_unwitnessed_effects();
        let bytes = store::pack(&self.ports, session, &entry, &mut item).await?;
        position.advance(&item, bytes);
        let took_a_blob = store::lies_in_a_blob(&item);

        let if_any = [Condition::Missing("pk"), Condition::Equals("writer", writer)];
        // Giving up would lose the results of running tools, so this tries for longer than the SDK does.
        let mut waits = COMMIT_RETRY_WAITS.into_iter();
        loop {
            match table.database.put(item.clone(), &if_any).await {
                Ok(true) => return Ok(took_a_blob),
                Ok(false) => {
                    return Err(PortError::conflict("commit", "another runner has moved the session on"));
                }
                Err(error) => tokio::time::sleep(waits.next().ok_or(error)?).await,
            }
        }
    }
}

impl Position {
    fn advance(&mut self, item: &Item, bytes: usize) {
        self.version = version_of(item).unwrap_or_default();
        self.writer = item.number("writer").unwrap_or_default();
        self.bytes_since_base += bytes;
        if is_base(item) {
            self.base_expires = item.number("expires").map(|seconds| Timestamp(seconds * 1000));
            self.bytes_since_base = 0;
        }
    }
}
