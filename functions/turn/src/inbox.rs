//! A session's inbox: how inputs get in and out, and the calls that follow storing one.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use futures::future::try_join_all;
use futures::{Stream, stream};
use threadline_ports::{Condition, Item, Outgoing, PortError, Query, SortKeys};
use threadline_protocol::{
    Alarm, Dispatch, Dispatched, Halt, Input, InputKey, SessionId, Timer, Timestamp, Wake, digest, wire,
};

use crate::store::INBOX_PREFIX;
use crate::{Ports, store};

/// Slack's Delayed Events go on for a day, so this leaves a wide margin.
const KEY_LIFETIME: Duration = Duration::from_secs(72 * 3600);
/// A message can wait in the inbox for as long as the turn ahead of it is parked.
const INPUT_LIFETIME: Duration = Duration::from_secs(400 * 86_400);
/// Two of these, for a spare that is lost as well, come to under two minutes.
pub(crate) const CHECK_AFTER: Duration = Duration::from_secs(55);
/// How soon a steering message or a Stop is noticed while a model or tool works.
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// DynamoDB bills a query for each 4 KB, so past two of those a second query that steps over an input is cheaper.
const LARGE_BYTES: usize = 8 << 10;
const STEPPED_OVER_MAX: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stored {
    Fresh,
    Duplicate,
}

/// What became of an input whose key is used up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Seen {
    Handled,
    Dropped,
}

/// What a look at the inbox found.
#[derive(Default)]
pub(crate) struct Found {
    pub(crate) inputs: Vec<Input>,
    pub(crate) lies_in_blobs: bool,
    /// The sort keys of those that cost more to read than to read around.
    pub(crate) large: Vec<String>,
}

impl Found {
    pub(crate) async fn unpack(ports: &Ports, items: &[Item]) -> Result<Self, PortError> {
        let mut found = Self::default();
        for item in items.iter().filter(|item| ports.sessions.is_live(item)) {
            found.lies_in_blobs |= store::lies_in_a_blob(item);
            if store::inline_bytes(item) > LARGE_BYTES {
                found.large.extend(item.text("sk").map(str::to_owned));
            }
            found.inputs.extend(store::unpack(ports, item).await?.map(|(input, _)| input));
        }
        Ok(found)
    }
}

/// The inputs that a run has seen, some of which stay in the inbox until it ends.
#[derive(Default)]
struct Known {
    keys: HashSet<String>,
    large: BTreeSet<String>,
}

impl Known {
    fn add(&mut self, found: &Found) {
        self.keys.extend(found.inputs.iter().map(|input| sort_key(&input.key)));
        self.large.extend(found.large.iter().take(STEPPED_OVER_MAX - self.large.len()).cloned());
    }

    fn lacks(&self, item: &Item) -> bool {
        item.text("sk").is_some_and(|key| !self.keys.contains(key))
    }

    /// The first and last sort key of each stretch of the inbox between the large inputs. All keys have
    /// one length, so none lies between a key and the same key with its last character one lower.
    fn gaps(&self) -> Vec<(String, String)> {
        let just_before = |key: &String| {
            let (start, last) = key.split_at(key.len() - 1);
            format!("{start}{}", char::from(last.as_bytes()[0] - 1))
        };
        let firsts =
            [INBOX_PREFIX.to_owned()].into_iter().chain(self.large.iter().map(|key| format!("{key}!")));
        let lasts = self.large.iter().map(just_before).chain([format!("{INBOX_PREFIX}~")]);
        firsts.zip(lasts).filter(|(first, last)| first <= last).collect()
    }
}

#[derive(Clone)]
pub(crate) struct Inbox {
    ports: Ports,
}

impl Inbox {
    pub(crate) fn new(ports: &Ports) -> Self {
        Self { ports: ports.clone() }
    }

    /// Claims the input's key and stores the input, both or neither.
    pub(crate) async fn store(&self, session: &SessionId, input: &Input) -> Result<Stored, PortError> {
        let table = &self.ports.sessions;
        let now = table.clock.now();

        let marker = marker(session, &input.key, now);
        let mut item = Item::new((&store::partition(session), &sort_key(&input.key)))
            .with("expires", (now + INPUT_LIFETIME).as_secs());
        store::pack(&self.ports, session, input, &mut item).await?;
        let is_fresh = table.database.put_both(marker, &table.absent(), item).await?;
        Ok(if is_fresh { Stored::Fresh } else { Stored::Duplicate })
    }

    /// Stores an input and wakes its session. A duplicate still wakes, in case the first attempt died between the two.
    pub(crate) async fn submit(
        &self,
        session: &SessionId,
        input: &Input,
        trace: &str,
    ) -> Result<(), PortError> {
        self.store(session, input).await?;
        self.wake(session, trace, false).await
    }

    /// Looks again and again, and gives each time what was neither in `known` nor in an earlier look.
    pub(crate) fn watch<'a>(
        &'a self,
        session: &SessionId,
        known: &Found,
    ) -> impl Stream<Item = Result<Found, PortError>> + use<'a> {
        let mut start = Known::default();
        start.add(known);
        stream::unfold((store::partition(session), start), move |(partition, mut known)| async move {
            tokio::time::sleep(LOOK_EVERY).await;
            let look = Box::pin(self.look(&partition, &known)).await;
            look.iter().for_each(|found| known.add(found));
            Some((look, (partition, known)))
        })
    }

    async fn look(&self, partition: &str, known: &Known) -> Result<Found, PortError> {
        let table = &self.ports.sessions;
        // These could show a later input without an earlier one, or one that was answered and deleted, so they
        // only say whether to read. What they miss, the next look or the input's own wake-up finds.
        let gaps = known.gaps();
        let glances = gaps.iter().map(|(first, last)| {
            let sort_keys = SortKeys::Between(first, last);
            table.database.query(Query { sort_keys, may_be_stale: true, ..Query::of(partition) })
        });
        let between = try_join_all(glances.collect::<Vec<_>>()).await?;
        if !between.iter().flatten().any(|item| table.is_live(item) && known.lacks(item)) {
            return Ok(Found::default());
        }
        let mut items = table.items(partition, INBOX_PREFIX).await?;
        items.retain(|item| known.lacks(item));
        Found::unpack(&self.ports, &items).await
    }

    pub(crate) async fn delete(
        &self,
        session: &SessionId,
        keys: &BTreeSet<InputKey>,
    ) -> Result<(), PortError> {
        let sort_keys: Vec<_> = keys.iter().map(sort_key).collect();
        self.ports.sessions.delete(&store::partition(session), &sort_keys).await
    }

    pub(crate) async fn has_seen(&self, session: &SessionId, key: &InputKey) -> Result<bool, PortError> {
        Ok(self.seen(session, key).await?.is_some())
    }

    pub(crate) async fn seen(&self, session: &SessionId, key: &InputKey) -> Result<Option<Seen>, PortError> {
        let marker = self.ports.sessions.item((&marker_partition(session, key), MARKER)).await?;
        Ok(marker.map(|marker| if marker.get(DROPPED).is_some() { Seen::Dropped } else { Seen::Handled }))
    }

    /// Uses up a key without storing an input, so that a hook's verdict to drop it stands.
    pub(crate) async fn mark_seen(&self, session: &SessionId, key: &InputKey) -> Result<(), PortError> {
        let table = &self.ports.sessions;
        table.database.put(marker(session, key, table.clock.now()), &[]).await.map(drop)
    }

    /// Uses up the key of a message that a hook has dropped. Gives `false` if another attempt has stored it.
    pub(crate) async fn mark_dropped(&self, session: &SessionId, key: &InputKey) -> Result<bool, PortError> {
        let table = &self.ports.sessions;
        let marker = marker(session, key, table.clock.now()).with(DROPPED, 1);
        table.database.put(marker, &[&table.absent()[..], &[Condition::Equals(DROPPED, 1)]].concat()).await
    }

    /// Whether the session has a live journal, or an input waiting.
    pub(crate) async fn session_exists(&self, session: &SessionId) -> Result<bool, PortError> {
        let table = &self.ports.sessions;
        let partition = store::partition(session);
        let newest =
            table.database.query(Query { descending: true, limit: Some(1), ..Query::of(&partition) }).await?;
        Ok(newest.iter().any(|item| store::keeps_session_alive(table, item)))
    }

    pub(crate) async fn wake(
        &self,
        session: &SessionId,
        trace: &str,
        status_shown: bool,
    ) -> Result<(), PortError> {
        let sent_at = self.ports.sessions.clock.now();
        let wake = Wake {
            session: session.clone(),
            trace: trace.to_owned(),
            status_shown,
            sent_at,
            spare: false,
            halt: None,
        };
        let message = Outgoing { group: session.group(), dedup: None, body: wire::encode(&wake) };
        let (sent, watched) =
            tokio::join!(self.ports.runs.send(message), self.watch_wake(session, sent_at, sent_at));
        if let Err(cause) = watched {
            tracing::warn!(%cause, "nothing will notice if this wake-up is lost");
        }
        sent
    }

    /// It has a group of its own, so that its retries hold up no session.
    pub(crate) async fn pass_halt(
        &self,
        session: SessionId,
        trace: &str,
        halt: Halt,
    ) -> Result<(), PortError> {
        let (trace, sent_at) = (trace.to_owned(), self.ports.sessions.clock.now());
        let group = digest(&[&halt.machine, halt.command.as_deref().unwrap_or_default()]);
        let wake = Wake { session, trace, status_shown: false, sent_at, spare: false, halt: Some(halt) };
        self.ports.runs.send(Outgoing { group, dedup: None, body: wire::encode(&wake) }).await
    }

    /// Sets the watchdog's next check of the wake-up that was sent at `since`, counting from `last`.
    pub(crate) async fn watch_wake(
        &self,
        session: &SessionId,
        since: Timestamp,
        last: Timestamp,
    ) -> Result<(), PortError> {
        let due = last + CHECK_AFTER;
        self.ports.timers.set(&Timer { session: session.clone(), due, alarm: Alarm::Watch { since } }).await
    }

    pub(crate) async fn dispatch(
        &self,
        session: &SessionId,
        trace: &str,
        body: Dispatched,
    ) -> Result<(), PortError> {
        let dispatch = Dispatch { session: session.clone(), trace: trace.to_owned(), body };
        let message = Outgoing { group: session.group(), dedup: None, body: wire::encode(&dispatch) };
        self.ports.deliveries.send(message).await
    }
}

const MARKER: &str = "key";
const DROPPED: &str = "dropped";

fn marker(session: &SessionId, key: &InputKey, now: Timestamp) -> Item {
    Item::new((&marker_partition(session, key), MARKER))
        .with("value", wire::encode(&()))
        .with("expires", (now + KEY_LIFETIME).as_secs())
}

/// Keys live apart from their session, so that loading it never reads them.
fn marker_partition(session: &SessionId, key: &InputKey) -> String {
    format!("key#{}", digest(&[session.as_str(), key.as_str()]))
}

pub(crate) fn sort_key(key: &InputKey) -> String {
    format!("{INBOX_PREFIX}{}", digest(&[key.as_str()]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gaps_hold_every_key_of_the_inbox_but_the_large_ones() {
        let keys: Vec<_> = (0..=0xff).map(|number| format!("{INBOX_PREFIX}{number:02x}")).collect();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            // Neighbours, and both ends, are the cases that can go wrong.
            let near = random.usize(..keys.len() + 4);
            let mut pick = || keys[(near + random.usize(..20)).saturating_sub(12).min(0xff)].clone();
            let known = Known { large: (0..STEPPED_OVER_MAX).map(|_| pick()).collect(), ..Known::default() };
            let gaps = known.gaps();
            let reads =
                |key: &String| gaps.iter().filter(|(first, last)| (first..=last).contains(&key)).count();
            assert!(keys.iter().all(|key| reads(key) == usize::from(!known.large.contains(key))), "{gaps:?}");
            assert!(gaps.iter().all(|(first, last)| first <= last) && reads(&"j#000000000001".into()) == 0);
        }
    }
}
