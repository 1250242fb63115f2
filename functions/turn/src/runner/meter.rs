//! Counting every model call of a run, whether it answered, failed or was abandoned.
//!
//! A call is committed with the session, and stays in the outbox until the ledger has it. The ledger's items
//! share the write that deletes the run's inputs, so a plain turn makes no call for them.

use std::sync::Arc;

use parking_lot::Mutex;
use threadline_ports::{Item, PortError};
use threadline_protocol::history::Usage;
use threadline_protocol::{ModelUse, Principal, Purpose, SessionId, TurnId, UseId, UseOutcome, wire};
use threadline_session::JobId;
use tokio::time::Instant;

use super::Runner;
use super::traces::CallSpans;
use crate::agents::Profile;
use crate::preambles::Encoded;
use crate::store;
use crate::usage::Line;

/// One run's model calls. It outlives the run, so that those of a run that fails are still counted.
#[derive(Default)]
pub(super) struct Meter(Mutex<Calls>);

#[derive(Default)]
struct Calls {
    all: Vec<Call>,
    /// Taken, and yet to be counted against the daily caps.
    uncounted: Vec<ModelUse>,
    preambles: Vec<Arc<Encoded>>,
}

struct Call {
    job: JobId,
    began: Instant,
    used: ModelUse,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Open,
    Ended,
    /// The session has been told.
    Taken,
    Committed,
}

/// What a job needs for its model calls to be counted.
pub(super) struct Metering {
    pub(super) runner: Arc<Runner>,
    pub(super) meter: Arc<Meter>,
    pub(super) job: JobId,
    pub(super) turn: Option<TurnId>,
    pub(super) caller: Principal,
    pub(super) spans: CallSpans,
}

/// A model call in flight.
pub(super) struct Counting<'a> {
    metering: &'a Metering,
    id: UseId,
}

impl Metering {
    /// `profile` is given where the call is sent its instructions and tools.
    pub(super) fn begin(&self, model: &str, purpose: Purpose, profile: Option<&Profile>) -> Counting<'_> {
        let id = UseId::new(format!("{:016x}", fastrand::u64(..)));
        let preamble = profile.map(Profile::preamble);
        let used = ModelUse {
            id: id.clone(),
            at: self.runner.now(),
            ms: 0,
            turn: self.turn.clone(),
            caller: self.caller.clone(),
            purpose,
            model: model.to_owned(),
            usage: Usage::default(),
            cache_written_tokens: 0,
            cost_nanos: None,
            preamble: preamble.map(|preamble| preamble.digest.clone()),
            outcome: UseOutcome::Stopped,
        };
        let calls = &mut *self.meter.0.lock();
        calls.all.push(Call { job: self.job, began: Instant::now(), used, stage: Stage::Open });
        let is_new = |new: &&Arc<Encoded>| calls.preambles.iter().all(|known| known.digest != new.digest);
        let preamble = preamble.filter(is_new).cloned();
        calls.preambles.extend(preamble);
        Counting { metering: self, id }
    }
}

impl Counting<'_> {
    pub(super) fn spans(&self) -> &CallSpans {
        &self.metering.spans
    }

    /// Each report takes the place of the one before.
    pub(super) fn reported(&self, usage: Usage, cache_written_tokens: Option<u64>) {
        self.change(|Call { used, .. }| {
            used.usage = usage;
            used.cache_written_tokens = cache_written_tokens.unwrap_or(used.cache_written_tokens);
            let price = self.metering.runner.agent.spending.prices.get(&used.model);
            used.cost_nanos = price.map(|price| price.cost_nanos(usage, used.cache_written_tokens));
        });
    }

    pub(super) fn ended(self, outcome: UseOutcome) {
        self.change(|call| {
            call.used.outcome = outcome;
            call.end();
        });
    }

    fn change(&self, change: impl FnOnce(&mut Call)) {
        let is_own = |call: &&mut Call| call.used.id == self.id && call.stage == Stage::Open;
        if let Some(call) = self.metering.meter.0.lock().all.iter_mut().rfind(is_own) {
            change(call);
        }
    }
}

impl Call {
    fn end(&mut self) {
        if self.stage == Stage::Open {
            (self.used.ms, self.stage) = (self.began.elapsed().as_millis() as u64, Stage::Ended);
        }
    }
}

impl Meter {
    /// The calls that have ended since this was last asked. Those of a job that is no longer wanted end now.
    pub(super) fn take_ended(&self, is_wanted: impl Fn(JobId) -> bool) -> Vec<(JobId, ModelUse)> {
        let (calls, mut ended) = (&mut *self.0.lock(), Vec::new());
        for call in &mut calls.all {
            if call.stage == Stage::Ended || (call.stage == Stage::Open && !is_wanted(call.job)) {
                call.end();
                call.stage = Stage::Taken;
                calls.uncounted.push(call.used.clone());
                ended.push((call.job, call.used.clone()));
            }
        }
        ended
    }

    pub(super) fn take_uncounted(&self) -> Vec<ModelUse> {
        std::mem::take(&mut self.0.lock().uncounted)
    }

    /// A commit holds all that were taken.
    pub(super) fn committed(&self) {
        let calls = &mut self.0.lock().all;
        calls
            .iter_mut()
            .filter(|call| call.stage == Stage::Taken)
            .for_each(|call| call.stage = Stage::Committed);
    }
}

impl Runner {
    /// Writes calls to the ledger, in one batch with the deletion of these items of the session's partition.
    pub(super) async fn enter_in_ledger(
        &self,
        session: &SessionId,
        meter: &Meter,
        uses: &[ModelUse],
        to_delete: &[String],
    ) -> Result<(), PortError> {
        let (now, preambles) = (self.now(), meter.0.lock().preambles.clone());
        let mut items = self.ledger_items(session, uses);
        let kept_for = self.journals.entries_last();
        items.extend(preambles.iter().filter_map(|preamble| self.preambles.item(preamble, now, kept_for)));
        let to_delete: Vec<_> = to_delete.iter().map(String::as_str).collect();
        self.ports.sessions.database.write(items, &store::partition(session), &to_delete).await?;
        preambles.iter().for_each(|preamble| self.preambles.stored(preamble, now));
        meter.0.lock().all.retain(|call| uses.iter().all(|used| used.id != call.used.id));
        Ok(())
    }

    fn ledger_items(&self, session: &SessionId, uses: &[ModelUse]) -> Vec<Item> {
        let root = session.root();
        // A direct conversation's id would name its person, even after their name has been erased.
        let is_direct = self.channels.of(&root).is_some_and(|channel| channel.is_direct(&root));
        let channel = match self.channels.place(&root) {
            Some(_) if is_direct => format!("{}:direct", root.channel()),
            Some(place) => format!("{}:{}", root.channel(), place.room),
            None => root.channel().to_owned(),
        };
        uses.iter().map(|used| Line::of(used, &channel).item()).collect()
    }

    /// Counts the calls that a run has left behind, as one does whose commit fails. The provider bills them all
    /// the same. Those that the journal may lack are also kept beside it, for the trace.
    pub(super) async fn salvage(&self, session: &SessionId, meter: &Meter) {
        let mut left = std::mem::take(&mut meter.0.lock().all);
        let (mut uses, mut lost, mut uncounted) = (Vec::new(), Vec::new(), meter.take_uncounted());
        for call in &mut left {
            call.end();
            uses.push(call.used.clone());
            uncounted.extend((call.stage < Stage::Taken).then(|| call.used.clone()));
            lost.extend((call.stage < Stage::Committed).then(|| {
                Item::new((&store::lost_partition(session), call.used.id.as_str()))
                    .with("value", wire::encode(&call.used))
                    .with("expires", (self.now() + self.journals.entries_last()).as_secs())
            }));
        }
        self.caps.count(&uncounted).await;
        lost.extend(self.ledger_items(session, &uses));
        if let Err(cause) = self.ports.sessions.database.write(lost, "", &[]).await {
            tracing::warn!(%cause, %session, calls = uses.len(), "model calls may be missing from the ledger");
        }
    }
}
