//! Telling delivery what a root has committed, and how things stand. The turn never waits for it.

use std::convert::Infallible;
use std::sync::Arc;

use threadline_ports::PortError;
use threadline_protocol::{Dispatched, Progress, Seq, Wake};
use threadline_session::Outbox;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tracing::Instrument;

use super::Runner;
use super::pacer::{Pacer, Shown, USUAL_REFRESH};

/// In a task's session it finds nothing to send.
pub(super) struct Updates<'a> {
    runner: &'a Arc<Runner>,
    wake: &'a Wake,
    pacer: Pacer,
    /// Each gives the last record that it carried.
    in_flight: JoinSet<Result<Option<Seq>, PortError>>,
    /// The last record that an update has set out with.
    records_handed: Seq,
    /// Stamps progress, so that delivery can tell ours from a zombie's.
    committed_seq: Seq,
}

impl<'a> Updates<'a> {
    pub(super) fn new(runner: &'a Arc<Runner>, wake: &'a Wake, committed_seq: Seq) -> Self {
        let refresh_every =
            runner.channels.of(&wake.session).map_or(USUAL_REFRESH, |channel| channel.status_refresh());
        let (pacer, in_flight) = (Pacer::new(refresh_every), JoinSet::new());
        Self { runner, wake, pacer, in_flight, records_handed: Seq::default(), committed_seq }
    }

    pub(super) fn committed(&mut self, seq: Seq) {
        self.committed_seq = seq;
    }

    /// Someone else has changed the thread's status.
    pub(super) fn was_overwritten(&mut self) {
        self.pacer.was_overwritten();
    }

    fn has_news(&self, outbox: &Outbox) -> bool {
        outbox.records.last().is_some_and(|record| record.seq > self.records_handed)
    }

    /// Whether to send at once, even past an update that is on its way.
    pub(super) fn is_urgent(&self, outbox: &Outbox) -> bool {
        self.wake.session.is_root() && self.has_news(outbox) && outbox.has_urgent_records()
    }

    /// When to send otherwise, if nothing more changes.
    pub(super) fn due(&mut self, shown: &Shown, outbox: &Outbox) -> Option<Instant> {
        let (may_send, has_news) =
            (self.wake.session.is_root() && self.in_flight.is_empty(), self.has_news(outbox));
        may_send.then(|| self.pacer.due(shown, has_news)).flatten()
    }

    /// Sends the status with every record that is not known to have arrived, so updates may overtake each other.
    pub(super) fn send(&mut self, shown: Shown, outbox: &Outbox) {
        let records = outbox.records.clone();
        let last = records.last().map(|record| record.seq);
        self.records_handed = last.unwrap_or(self.records_handed);
        // What the records post clears a status on Slack.
        let status_stands = self.pacer.send(shown.clone()) && !outbox.has_urgent_records();
        let Shown { status, draft, title, steered_by } = shown;
        let progress =
            Progress { after: self.committed_seq, status, status_stands, draft, title, steered_by };
        let (runner, Wake { session, trace, .. }) = (self.runner.clone(), self.wake.clone());
        let send = async move {
            runner.inbox.dispatch(&session, &trace, Dispatched::Update { records, progress }).await?;
            Ok(last)
        };
        self.in_flight.spawn(send.in_current_span());
    }

    /// Waits for an update to end, and takes what arrived out of `outbox`. `None` when none is on its way.
    pub(super) async fn next_sent(&mut self, outbox: &mut Outbox) -> Option<Result<(), PortError>> {
        let sent = self.in_flight.join_next().await?;
        let sent = sent.unwrap_or_else(|_| Err(PortError::bug("update", "panicked")));
        if sent.is_err() {
            self.records_handed = Seq::default();
            self.pacer.was_overwritten();
        }
        Some(sent.map(|arrived| outbox.records.retain(|record| Some(record.seq) > arrived)))
    }

    /// Leaves delivery with every record and the right status, or fails.
    pub(super) async fn flush(&mut self, shown: Shown, outbox: &mut Outbox) -> Result<(), PortError> {
        // A failure among these leaves the pacer behind, which earns the one more try below.
        while self.next_sent(outbox).await.is_some() {}
        if self.wake.session.is_root() && (!outbox.records.is_empty() || self.pacer.is_behind(&shown)) {
            self.send(shown, outbox);
        }
        self.next_sent(outbox).await.unwrap_or(Ok(()))
    }
}

impl Runner {
    /// A root that waits on its tasks has no runner, so a task at work wakes it to refresh the status.
    pub(super) async fn remind_root(&self, Wake { session, trace, .. }: &Wake) -> Infallible {
        if session.is_root() {
            return std::future::pending().await;
        }
        loop {
            sleep(USUAL_REFRESH).await;
            if let Err(cause) = self.inbox.wake(&session.root(), trace, true).await {
                tracing::warn!(%cause, %session, "the status was not refreshed");
            }
        }
    }
}
