//! One execution environment of a function. Every call that it makes passes through here.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use threadline_local_ports::LocalQueue;
use threadline_ports::{Clock, PortError, Received};
use threadline_protocol::Timestamp;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::attention::Attention;
use crate::faults::{Fault, Service};
use crate::mark::Mark;
use crate::world::{Bill, World};

pub(crate) struct Process {
    pub(crate) world: Arc<World>,
    pub(crate) clock: Clock,
    name: String,
    life: CancellationToken,
    hold: Mutex<Hold>,
    attention: Mutex<Attention>,
    /// Those of the current invocation.
    bills: Mutex<Vec<u64>>,
    faults_met: AtomicU64,
    last_fault_at: Mutex<Option<Timestamp>>,
    is_spared: AtomicBool,
}

/// What the current invocation has of a queue.
#[derive(Default)]
enum Hold {
    #[default]
    Nothing,
    Messages(Arc<LocalQueue>, Vec<Received>),
    /// They have gone to another handler. With the first one's group.
    Stale(String),
}

/// Lasts as long as a call of AWS that meets a fault.
struct Trouble<'a>(&'a Process);

impl<'a> Trouble<'a> {
    fn begin(process: &'a Process) -> Self {
        process.attention.lock().fault_begins(process.world.now());
        Self(process)
    }
}

impl Drop for Trouble<'_> {
    fn drop(&mut self) {
        self.0.attention.lock().fault_ends(self.0.world.now());
    }
}

/// Why a call gave no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lost {
    Request,
    Answer,
}

impl From<Lost> for PortError {
    fn from(lost: Lost) -> Self {
        Self::outage("injected", format!("{lost:?} lost"))
    }
}

impl Process {
    pub(crate) fn start(world: &Arc<World>, function: &str) -> Arc<Self> {
        let skew = world.features.skew;
        let clock = Clock::simulated(world.now() - skew + skew * world.pick(&[0, 1, 2, 3, 4]) / 2);
        let mut state = world.state();
        state.processes_started += 1;
        Arc::new(Self {
            world: world.clone(),
            clock,
            name: format!("{function}#{}", state.processes_started),
            life: state.power.child_token(),
            hold: Mutex::default(),
            attention: Mutex::default(),
            bills: Mutex::default(),
            faults_met: AtomicU64::new(0),
            last_fault_at: Mutex::default(),
            is_spared: AtomicBool::new(false),
        })
    }

    pub(crate) fn note(&self, line: impl FnOnce() -> String) {
        self.world.trace.note(|| format!("{:13} {}", self.name, line()));
    }

    pub(crate) fn is_alive(&self) -> bool {
        self.is_spared.load(Ordering::Relaxed) || !self.life.is_cancelled()
    }

    /// From now on it meets no fault, and nothing kills it.
    pub(crate) fn spare(&self) {
        self.is_spared.store(true, Ordering::Relaxed);
    }

    pub(crate) fn faults_met(&self) -> u64 {
        self.faults_met.load(Ordering::Relaxed)
    }

    pub(crate) fn met_a_fault_since(&self, since: Timestamp) -> bool {
        *self.last_fault_at.lock() >= Some(since)
    }

    pub(crate) fn is_delivery(&self) -> bool {
        self.name.starts_with("delivery")
    }

    pub(crate) fn is_stale(&self) -> bool {
        matches!(*self.hold.lock(), Hold::Stale(_))
    }

    pub(crate) fn take_messages(&self, queue: &Arc<LocalQueue>, batch: &[Received]) {
        *self.hold.lock() = Hold::Messages(queue.clone(), batch.to_vec());
        let mut attention = self.attention.lock();
        attention.begin(self.world.now());
        if self.world.state().stale_groups.contains(&batch[0].group) {
            attention.meet_rival();
        }
    }

    /// Notes work that a cancel should have prevented, had this invocation known of one.
    pub(crate) fn note_deed(&self, deed: Mark) {
        let informed_to = self.informed_to();
        self.world.state().seen.deeds.push((deed, informed_to));
    }

    /// Gives the bill's number.
    pub(crate) fn note_bill(&self, bill: Bill) -> u64 {
        let bills = &mut self.world.state().seen.bills;
        let number = bills.len() as u64 + 1;
        bills.insert(number, bill);
        self.bills.lock().push(number);
        number
    }

    pub(crate) fn put_bills_at_risk(&self) {
        let bills = &mut self.world.state().seen.bills;
        for number in self.bills.lock().iter() {
            bills.entry(*number).and_modify(|bill| bill.is_at_risk = true);
        }
    }

    /// This invocation has had every chance to see what was stored before then.
    pub(crate) fn informed_to(&self) -> Timestamp {
        self.attention.lock().informed_to(self.world.now())
    }

    /// `None` if the process was killed, or ran out of time.
    pub(crate) async fn invoke<T>(&self, limit: Duration, handler: impl Future<Output = T>) -> Option<T> {
        let output = tokio::select! {
            biased;
            () = self.life.cancelled() => None,
            () = sleep(limit) => None,
            output = handler => Some(output),
        };
        if output.is_none() {
            self.note(|| if self.is_alive() { "runs out of time" } else { "is dead" }.to_owned());
            self.life.cancel();
            self.put_bills_at_risk();
        }
        self.bills.lock().clear();
        if let Hold::Stale(group) = std::mem::take(&mut *self.hold.lock()) {
            let groups = &mut self.world.state().stale_groups;
            groups.remove(groups.iter().position(|stale| *stale == group).expect("it went stale"));
        }
        output
    }

    /// Makes one call, under whatever fault it meets. A request that has left arrives, whether or not
    /// its sender is still there.
    pub(crate) async fn call<T, F>(
        &self,
        service: Service,
        describe: impl FnOnce() -> String,
        effect: impl Fn() -> F + Send + 'static,
    ) -> Result<T, Lost>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send,
    {
        self.call_meeting(None, service, describe, effect).await
    }

    /// As [`call`](Self::call), with a fault in place of the weather's, if it can meet that one.
    pub(crate) async fn call_meeting<T, F>(
        &self,
        planted: Option<Fault>,
        service: Service,
        describe: impl FnOnce() -> String,
        effect: impl Fn() -> F + Send + 'static,
    ) -> Result<T, Lost>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send,
    {
        let world = &self.world;
        if !self.is_alive() {
            return pending().await;
        }
        let has_messages = matches!(*self.hold.lock(), Hold::Messages(..));
        let applies = |fault| {
            !self.is_spared.load(Ordering::Relaxed)
                && (has_messages || !matches!(fault, Fault::GoStale | Fault::DieStale | Fault::SlowStale))
        };
        let fault = match planted.filter(|fault| applies(*fault)) {
            Some(fault) => Some(world.state().weather.count(service, fault)),
            None => world.draw(service, applies),
        };
        self.faults_met.fetch_add(fault.is_some().into(), Ordering::Relaxed);
        if fault.is_some() {
            *self.last_fault_at.lock() = Some(world.now());
        }
        self.note(|| {
            let fault = fault.map(|fault| format!("  !! {fault:?}")).unwrap_or_default();
            format!("{service:?} {}{fault}", describe())
        });

        let _trouble = (fault.is_some() && service.is_aws()).then(|| Trouble::begin(self));
        let (mut before, mut after) = (world.span(1..20), world.span(0..10));
        let up_to = |longest: Duration| world.span(200..longest.as_millis() as u64);
        match fault {
            Some(Fault::KillBefore) => return self.die().await,
            Some(Fault::KillEverything) => {
                std::mem::take(&mut world.state().power).cancel();
                return pending().await;
            }
            Some(Fault::Refuse | Fault::Outage) => {
                sleep(before).await;
                return Err(Lost::Request);
            }
            Some(Fault::GoStale) => {
                self.go_stale();
                before = world.span(1..1_500);
            }
            Some(Fault::DieStale | Fault::SlowStale) => {
                self.go_stale();
                before = up_to(service.slowest_request());
            }
            Some(Fault::SlowRequest) => before = up_to(service.slowest_request()),
            Some(Fault::SlowAnswer) => after = up_to(service.slowest_answer()),
            _ => {}
        }
        let arrival = tokio::spawn(async move {
            sleep(before).await;
            if fault == Some(Fault::Repeat) {
                let first = effect();
                first.await;
            }
            let last = effect();
            last.await
        });
        if matches!(fault, Some(Fault::KillDuring | Fault::DieStale)) {
            return self.die().await;
        }
        let answer = arrival.await.map_err(|_| Lost::Answer)?;
        if fault == Some(Fault::KillAfter) {
            return self.die().await;
        }
        sleep(after).await;
        if fault == Some(Fault::LoseAnswer) { Err(Lost::Answer) } else { Ok(answer) }
    }

    async fn die<T>(&self) -> T {
        self.life.cancel();
        pending().await
    }

    fn go_stale(&self) {
        let mut hold = self.hold.lock();
        let Hold::Messages(queue, batch) = std::mem::take(&mut *hold) else { return };
        // One that is no longer in flight has been handed on already.
        batch.iter().for_each(|message| drop(queue.hide(&message.receipt, Duration::ZERO)));
        *hold = Hold::Stale(batch[0].group.clone());
        self.world.state().stale_groups.push(batch[0].group.clone());
        self.attention.lock().meet_rival();
    }
}
