//! A tool's post or upload happens once per key, however often the call is made.

use serde::{Deserialize, Serialize};
use threadline_aws::Expect;
use threadline_protocol::{SessionId, Timestamp, digest};
use threadline_slack::seam::{ActionOutcome, SeamError};

use crate::seam::unavailable;
use crate::{ApiError, Delivery};

#[derive(Default, Serialize, Deserialize)]
struct Intent {
    /// When the attempt that may still be running began.
    leased_at: Option<Timestamp>,
    /// A `ts` that the post cannot be older than.
    after_ts: Option<String>,
    /// The staged file, which is how an upload is recognised.
    file: Option<String>,
    outcome: Option<ActionOutcome>,
}

/// Call order: [`begin`](Self::begin), a search if [`was_tried`](Self::was_tried), then
/// [`claim`](Self::claim), the call to Slack, and [`finish`](Self::finish).
pub(super) struct Once<'a> {
    delivery: &'a Delivery,
    /// The root session, whose partition holds the intent so that it is forgotten with the thread.
    session: SessionId,
    /// Also the key in the post's metadata.
    pub(super) key: String,
    intent: Intent,
    revision: Option<u64>,
}

fn busy() -> SeamError {
    SeamError::Transient("an earlier attempt at this action may still be running".into())
}

impl<'a> Once<'a> {
    pub(super) async fn begin(
        delivery: &'a Delivery,
        session: &SessionId,
        key: &str,
        last_post_ts: Option<String>,
    ) -> Result<Self, SeamError> {
        let session = session.root();
        let key = format!("action#{}", digest(&[session.as_str(), key]));
        let stored =
            delivery.ports.threads.get::<Intent>(session.as_str(), &key).await.map_err(unavailable)?;
        let revision = stored.as_ref().map(|stored| stored.revision);
        let intent =
            stored.map_or_else(|| Intent { after_ts: last_post_ts, ..Intent::default() }, |it| it.value);
        if intent.leased_at.is_some_and(|at| delivery.lease_holds(at)) {
            return Err(busy());
        }
        Ok(Self { delivery, session, key, intent, revision })
    }

    pub(super) fn outcome(&self) -> Option<ActionOutcome> {
        self.intent.outcome.clone()
    }

    pub(super) fn was_tried(&self) -> bool {
        self.revision.is_some()
    }

    pub(super) fn after_ts(&self) -> Option<&str> {
        self.intent.after_ts.as_deref()
    }

    pub(super) fn file(&self) -> Option<&str> {
        self.intent.file.as_deref()
    }

    /// Fails if any other attempt has begun since [`begin`](Self::begin), or could before the call ends.
    pub(super) async fn claim(&mut self, file: Option<&str>) -> Result<(), SeamError> {
        let now = self.delivery.now();
        (self.intent.leased_at, self.intent.file) = (Some(now), file.map(str::to_owned));
        self.save().await?;
        if self.delivery.lease_covers_a_call(now) { Ok(()) } else { Err(busy()) }
    }

    /// If this cannot be stored, a repeat finds the post in Slack once the lease has lapsed.
    pub(super) async fn finish(
        mut self,
        result: Result<ActionOutcome, ApiError>,
    ) -> Result<ActionOutcome, SeamError> {
        (self.intent.leased_at, self.intent.outcome) = (None, result.clone().ok());
        if let Err(error) = self.save().await {
            tracing::warn!(%error, "could not record how an action ended");
        }
        Ok(result?)
    }

    async fn save(&mut self) -> Result<(), SeamError> {
        let expires = self.delivery.now() + self.delivery.agent.turns.session_lifetime;
        let expect = self.revision.map_or(Expect::Absent, Expect::Revision);
        let key = (self.session.as_str(), self.key.as_str());
        let written = self.delivery.ports.threads.put(key, &self.intent, Some(expires), expect).await;
        self.revision = Some(written.map_err(unavailable)?.ok_or_else(busy)?);
        Ok(())
    }
}
