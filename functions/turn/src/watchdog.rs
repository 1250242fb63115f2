//! Notices a wake-up that no runner took up.
//!
//! If Lambda throttles a run, or it dies before its first heartbeat, its wake-up stays hidden for the
//! queue's whole visibility timeout, and holds back the session's group for that quarter of an hour.
//! Nobody has its receipt, so nobody can end that. Each wake-up therefore sets a timer. If an input
//! is still waiting when it fires, a spare wake-up goes out in a group of its own.
//!
//! The queue then no longer keeps two runners apart, so a [`Lease`] does. A runner takes it only once
//! its wake-up is old enough to have a spare soon, and a quick turn never does.

#[cfg(test)]
mod tests;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use threadline_ports::{Condition, Expect, Item, Outgoing, PortError, Stored, Table};
use threadline_protocol::{SessionId, Timer, Timestamp, Wake, digest, wire};

use crate::inbox::{CHECK_AFTER, Found, Inbox};
use crate::store::INBOX_PREFIX;
use crate::{Ports, store};

/// By then the queue has tried twice itself, and its age alarm goes off.
const WATCH_FOR: Duration = Duration::from_secs(30 * 60);
/// Leaves time before the first check for the next heartbeat, and its retries.
const LEASE_FROM: Duration = Duration::from_secs(20);
/// Longer than the heartbeat hides a wake-up, so that a dead runner is replaced by the queue if it can be.
const LEASE_FOR: Duration = Duration::from_secs(45);
const LEASE_KEY: &str = "lease";

/// `trace` tells this timer's message from its copies.
pub(crate) async fn check(
    ports: &Ports,
    Timer { session, due, .. }: &Timer,
    since: Timestamp,
    trace: &str,
) -> Result<(), PortError> {
    // A runner deletes its inputs last of all, so they are there for as long as work is left.
    let items = ports.sessions.items(&store::partition(session), INBOX_PREFIX).await?;
    if !Found::unpack(ports, &items).await?.inputs.iter().any(|input| input.at <= since) {
        return Ok(());
    }
    let last = LastRun::read(&ports.sessions, session).await?.map(|stored| stored.value);
    let now = ports.sessions.clock.now();
    if settles(last.as_ref(), since, now)
        || !claim_round(&ports.sessions, session, since, *due, trace).await?
    {
        return Ok(());
    }
    if !last.is_some_and(|last| last.is_alive(now)) {
        tracing::warn!(%session, "no runner has taken up a wake-up, so a spare is sent");
        let (session, trace) = (session.clone(), trace.to_owned());
        let group = digest(&[session.as_str(), &now.0.to_string()]);
        let wake = Wake { session, trace, status_shown: true, sent_at: since, spare: true, halt: None };
        ports.runs.send(Outgoing { group, dedup: None, body: wire::encode(&wake) }).await?;
    }
    Inbox::new(ports).watch_wake(session, since, now.max(*due)).await
}

/// Each check sets the next, and may do so twice. Only one message of a round goes on, or they would multiply.
async fn claim_round(
    table: &Table,
    session: &SessionId,
    since: Timestamp,
    due: Timestamp,
    trace: &str,
) -> Result<bool, PortError> {
    let round = due.since(since).as_secs() / CHECK_AFTER.as_secs();
    let owner = u64::from_str_radix(&digest(&[trace])[..15], 16).expect("a digest is hexadecimal");
    let claim = Item::new((&partition(session), &format!("watch#{}#{round}", since.0)))
        .with("owner", owner)
        .with("expires", (since + WATCH_FOR * 2).as_secs());
    table.database.put(claim, &[Condition::Missing("pk"), Condition::Equals("owner", owner)]).await
}

/// Whether the wake-up that was sent at `since` needs no spare any more.
fn settles(last: Option<&LastRun>, since: Timestamp, now: Timestamp) -> bool {
    now.since(since) > WATCH_FOR || last.is_some_and(|last| last.alive_until.is_none() && last.began >= since)
}

/// What is stored of a session's lease.
#[derive(Serialize, Deserialize)]
struct LastRun {
    /// Of its wake-up. Within a group, the queue lets only one run at a time.
    group: String,
    began: Timestamp,
    /// `None` once it has come to rest.
    alive_until: Option<Timestamp>,
}

impl LastRun {
    async fn read(table: &Table, session: &SessionId) -> Result<Option<Stored<Self>>, PortError> {
        table.get(&partition(session), LEASE_KEY).await
    }

    fn is_alive(&self, now: Timestamp) -> bool {
        self.alive_until.is_some_and(|until| now < until)
    }
}

fn partition(session: &SessionId) -> String {
    format!("lease#{}", session.group())
}

/// One run's claim to be its session's only one. It spares wasted work; the journal's version check
/// is what keeps the session safe.
pub(crate) struct Lease<'a> {
    table: &'a Table,
    wake: &'a Wake,
    group: &'a str,
    began: Timestamp,
    is_held: bool,
}

impl<'a> Lease<'a> {
    pub(crate) fn new(table: &'a Table, wake: &'a Wake, group: &'a str) -> Self {
        Self { table, wake, group, began: table.clock.now(), is_held: false }
    }

    /// Takes or renews it, if the time for that has come. False if this run must not go on.
    pub(crate) async fn keep(&mut self) -> Result<bool, PortError> {
        let now = self.table.clock.now();
        if now.since(self.wake.sent_at) < LEASE_FROM {
            return Ok(true);
        }
        self.write(Some(now + LEASE_FOR)).await
    }

    /// Inputs that are left on purpose would look like a run that never came, so that is recorded too.
    pub(crate) async fn release(&mut self, leaves_inputs: bool) -> Result<(), PortError> {
        if self.is_held || leaves_inputs {
            self.write(None).await?;
        }
        Ok(())
    }

    /// Reads first each time, since an earlier write may have taken effect unseen.
    async fn write(&mut self, alive_until: Option<Timestamp>) -> Result<bool, PortError> {
        let Wake { session, sent_at, spare, .. } = self.wake;
        let stored = LastRun::read(self.table, session).await?;
        let (last, now) = (stored.as_ref().map(|stored| &stored.value), self.table.clock.now());
        let is_taken = last.is_some_and(|last| last.group != self.group && last.is_alive(now));
        if is_taken || (*spare && !self.is_held && settles(last, *sent_at, now)) {
            return Ok(false);
        }
        let ours = LastRun { group: self.group.to_owned(), began: self.began, alive_until };
        let expect = stored.map_or(Expect::Absent, |stored| Expect::Revision(stored.revision));
        let written =
            self.table.put((&partition(session), LEASE_KEY), &ours, Some(now + WATCH_FOR), expect).await?;
        self.is_held = written.is_some();
        Ok(self.is_held)
    }
}
