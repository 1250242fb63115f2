//! A stand-in for SQS.

mod journal;
mod state;

use std::io;
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use async_trait::async_trait;
use journal::{Change, Journal};
use parking_lot::{Mutex, MutexGuard};
use state::{DEDUP_WINDOW, Message, Seen, State};
use threadline_aws::SQS_DELAY_MAX;
use threadline_ports::{Clock, Outgoing, PortError, Queue, Received, Timers};
use threadline_protocol::{Intake, Timer, Timestamp, wire};
use tokio::sync::Notify;

use crate::{Call, Probe, Service};

const VISIBILITY_MAX: Duration = Duration::from_secs(12 * 60 * 60);

/// A waiting consumer looks at the time of day this often, since tokio's clock stands still while
/// a laptop sleeps.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(60);

/// A queue and its consumer, as `infra/template.yaml` declares them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueSpec {
    pub name: &'static str,
    pub visibility_timeout: Duration,
    /// After this many receives a message becomes a dead letter.
    pub max_receives: u32,
    pub batch_size: usize,
    /// The consuming function's time limit.
    pub function_timeout: Duration,
}

impl QueueSpec {
    pub const TURNS: Self = Self::new("turns", 10, 60);
    pub const TIMERS: Self = Self::new("timers", 10, 60);
    pub const RUNS: Self = Self::new("runs", 1, 900);
    pub const DELIVERIES: Self = Self::new("deliveries", 10, 90);

    const fn new(name: &'static str, batch_size: usize, function_timeout_secs: u64) -> Self {
        Self {
            name,
            visibility_timeout: Duration::from_secs(function_timeout_secs + 10),
            max_receives: 1000,
            batch_size,
            function_timeout: Duration::from_secs(function_timeout_secs),
        }
    }
}

/// One queue. Functions send through the [`Queue`] and [`Timers`] ports. The other methods are what Lambda's
/// event source mapping does, and the [`Probe`] does not see them.
pub struct LocalQueue {
    pub spec: QueueSpec,
    clock: Clock,
    probe: Probe,
    store: Mutex<Store>,
    changed: Notify,
    emptied: Notify,
}

struct Store {
    state: State,
    journal: Option<Journal>,
}

impl Store {
    fn commit(&mut self, change: Change) -> io::Result<()> {
        if let Some(journal) = &mut self.journal {
            journal.append(&change, &self.state)?;
        }
        change.apply(&mut self.state);
        Ok(())
    }

    /// Makes a change even if it cannot be written to disk. That suits a change whose loss only repeats a
    /// delivery after a restart, which handlers allow for.
    fn commit_anyway(&mut self, change: Change) {
        if let Some(Err(error)) = self.journal.as_mut().map(|journal| journal.append(&change, &self.state)) {
            tracing::warn!(%error, "could not write to a queue's file");
        }
        change.apply(&mut self.state);
    }
}

impl LocalQueue {
    /// Opens a queue that is kept in `dir`, or in memory if there is none.
    pub fn open(spec: QueueSpec, dir: Option<&Path>, clock: Clock, probe: Probe) -> io::Result<Self> {
        let mut state = State::default();
        let path = dir.map(|dir| dir.join(spec.name).with_extension("queue"));
        let journal = path.map(|path| Journal::open(path, &mut state, clock.now())).transpose()?;
        Ok(Self {
            spec,
            clock,
            probe,
            store: Mutex::new(Store { state, journal }),
            changed: Notify::new(),
            emptied: Notify::new(),
        })
    }

    /// Rewrites its file without the messages that have been deleted.
    pub(crate) fn compact(&self) -> io::Result<()> {
        let Store { state, journal } = &mut *self.store();
        journal.as_mut().map_or(Ok(()), |journal| journal.rewrite(state))
    }

    /// Locks the store, and first ends the delays and timeouts that have run out.
    fn store(&self) -> MutexGuard<'_, Store> {
        let mut store = self.store.lock();
        store.state.advance(self.clock.now());
        store
    }

    /// Waits for a batch. It holds messages of one group, so that no group waits for another.
    pub async fn receive(&self) -> Vec<Received> {
        loop {
            let changed = pin!(self.changed.notified());
            let batch = self.try_receive();
            if !batch.is_empty() {
                return batch;
            }
            let next_visible = self.store.lock().state.next_visible();
            match next_visible {
                Some(at) => {
                    _ = tokio::time::timeout(at.since(self.clock.now()).min(CLOCK_CHECK_INTERVAL), changed)
                        .await
                }
                None => changed.await,
            }
        }
    }

    /// As [`receive`](Self::receive), but empty when nothing is visible.
    pub fn try_receive(&self) -> Vec<Received> {
        let mut store = self.store();
        let spent = |state: &State, number| {
            state.get(number).is_some_and(|m| m.receive_count >= self.spec.max_receives)
        };
        let numbers = loop {
            let numbers = store.state.next_batch(self.spec.batch_size);
            let Some(&number) = numbers.iter().find(|number| spent(&store.state, **number)) else {
                break numbers;
            };
            tracing::error!(queue = self.spec.name, "a message failed too often and became a dead letter");
            store.commit_anyway(Change::Died(number));
            self.emptied.notify_waiters();
        };
        if numbers.is_empty() {
            return Vec::new();
        }
        store.commit_anyway(Change::Received(numbers.clone()));
        let until = self.clock.now() + self.spec.visibility_timeout;
        numbers.iter().for_each(|number| store.state.hide(*number, Some(until)));
        numbers.iter().filter_map(|number| store.state.get(*number)).map(Message::to_received).collect()
    }

    /// Deletes a message, unless it has been received again since this receipt was given.
    pub fn delete(&self, receipt: &str) {
        let mut store = self.store();
        if let Some(number) = store.state.by_receipt(receipt).map(|message| message.number) {
            store.commit_anyway(Change::Deleted(number));
            self.emptied.notify_waiters();
            if store.state.has_ready() {
                self.changed.notify_waiters();
            }
        }
    }

    /// Hides a message that is in flight for this long from now.
    pub fn hide(&self, receipt: &str, hidden_for: Duration) -> Result<(), PortError> {
        let state = &mut self.store().state;
        let in_flight = state.by_receipt(receipt).filter(|message| message.hidden_until.is_some());
        let not_in_flight = || PortError::outage("ChangeMessageVisibility", "the message is not in flight");
        let number = in_flight.ok_or_else(not_in_flight)?.number;
        state.hide(number, Some(self.clock.now() + hidden_for.min(VISIBILITY_MAX)));
        self.changed.notify_waiters();
        Ok(())
    }

    /// Receives and deletes all that is visible, as a consumer that never fails would.
    pub fn drain(&self) -> Vec<Received> {
        let batches = std::iter::repeat_with(|| self.try_receive()).take_while(|batch| !batch.is_empty());
        batches.flatten().inspect(|message| self.delete(&message.receipt)).collect()
    }

    /// Shows every received message again at once, as reopening a queue on disk does.
    pub fn release_in_flight(&self) {
        let state = &mut self.store().state;
        let received: Vec<_> = state.messages().filter(|m| m.receive_count > 0).map(|m| m.number).collect();
        received.into_iter().for_each(|number| state.hide(number, None));
        self.changed.notify_waiters();
    }

    /// Every message that is yet to be deleted, hidden or not, oldest first. Changes nothing.
    pub fn peek(&self) -> Vec<Received> {
        self.store().state.messages().map(Message::to_received).collect()
    }

    /// Counts the messages that are yet to be deleted, hidden or not.
    pub fn len(&self) -> usize {
        self.store().state.messages().len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether a receive would find something now.
    pub fn has_visible(&self) -> bool {
        self.store().state.has_ready()
    }

    pub fn dead_letters(&self) -> Vec<Received> {
        self.store().state.dead.iter().map(Message::to_received).collect()
    }

    /// Adds a message with no group, as EventBridge Scheduler does on a standard queue.
    pub fn push_at(&self, due: Timestamp, body: String) -> Result<(), PortError> {
        self.push(String::new(), None, body, Some(due))
    }

    fn push(
        &self,
        group: String,
        dedup: Option<String>,
        body: String,
        due: Option<Timestamp>,
    ) -> Result<(), PortError> {
        let mut store = self.store();
        let seen = dedup.map(|id| Seen { key: (group.clone(), id), until: self.clock.now() + DEDUP_WINDOW });
        if seen.as_ref().is_some_and(|seen| store.state.has_seen(&seen.key)) {
            return Ok(());
        }
        let number = store.state.next_number;
        let message = Message { number, group, body, due, receive_count: 0, hidden_until: None };
        store.commit(Change::Sent(message, seen)).map_err(|error| PortError::outage("SendMessage", error))?;
        if due.is_some() || store.state.has_ready() {
            self.changed.notify_waiters();
        }
        Ok(())
    }

    fn call<'a>(&self, service: Service, operation: &'static str, payload: &'a str) -> Call<'a> {
        Call { service, operation, resource: self.spec.name, payload }
    }
}

/// Waits until the queues hold nothing but timers that are not due yet.
pub(crate) async fn idle(queues: [&LocalQueue; 4]) {
    let is_waiting = |message: &Message| message.receive_count == 0 && message.hidden_until.is_some();
    loop {
        let emptied = queues.map(|queue| Box::pin(queue.emptied.notified()));
        // The queues are locked together, or work could move from one that is yet to be checked into one that
        // has been.
        if queues.map(LocalQueue::store).iter().all(|store| store.state.messages().all(is_waiting)) {
            return;
        }
        futures::future::select_all(emptied).await;
    }
}

/// What SQS would refuse is refused here too, so that it shows up before a deploy.
fn check(message: &Outgoing) -> Result<(), PortError> {
    let is_id = |id: &String| (1..=128).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_graphic());
    if !is_id(&message.group) || !message.dedup.iter().all(is_id) {
        return Err(PortError::bug("SendMessage", "ids are 1 to 128 ASCII letters, digits or punctuation"));
    }
    let is_refused =
        |c| matches!(c, '\0'..='\x08' | '\x0b' | '\x0c' | '\x0e'..='\x1f' | '\u{fffe}' | '\u{ffff}');
    if message.body.is_empty() || message.body.contains(is_refused) {
        return Err(PortError::bug("SendMessage", "the body is empty or holds a character that SQS refuses"));
    }
    Ok(())
}

#[async_trait]
impl Queue for LocalQueue {
    async fn send(&self, message: Outgoing) -> Result<(), PortError> {
        let judged = self.probe.judge(&self.call(Service::Sqs, "SendMessage", &message.body));
        judged
            .run(async {
                check(&message).and_then(|()| self.push(message.group, message.dedup, message.body, None))
            })
            .await
    }

    async fn change_visibility(&self, receipt: &str, hidden_for: Duration) -> Result<(), PortError> {
        let judged = self.probe.judge(&self.call(Service::Sqs, "ChangeMessageVisibility", ""));
        judged.run(async { self.hide(receipt, hidden_for) }).await
    }
}

#[async_trait]
impl Timers for LocalQueue {
    async fn set(&self, timer: &Timer) -> Result<(), PortError> {
        let body = wire::encode(&Intake::Timer(timer.clone()));
        let call = if timer.due.since(self.clock.now()) <= SQS_DELAY_MAX {
            self.call(Service::Sqs, "SendMessage", &body)
        } else {
            self.call(Service::Scheduler, "CreateSchedule", &body)
        };
        self.probe.judge(&call).run(async { self.push_at(timer.due, body) }).await
    }
}
