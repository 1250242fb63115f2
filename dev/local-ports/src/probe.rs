//! One place to count, delay and fail the calls made to every local port.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use threadline_ports::PortError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Service {
    DynamoDb,
    Sqs,
    S3,
    Lambda,
    Scheduler,
}

#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub service: Service,
    /// AWS's name for it, such as `PutItem` or `SendMessage`.
    pub operation: &'static str,
    /// The table (`sessions`, `threads`), queue (`turns`, `runs`, `deliveries`, `timers`), function or blob key.
    pub resource: &'a str,
    /// The request's JSON, the message's body or the invocation's payload. Other calls leave it empty.
    pub payload: &'a str,
}

/// What happens to one call. The default lets it through at once.
#[derive(Clone, Copy, Debug, Default)]
pub struct Verdict {
    pub delay_before: Duration,
    pub delay_after: Duration,
    pub fault: Option<Fault>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The call fails and changes nothing.
    Before,
    /// The call takes effect, and its answer is lost.
    After,
}

impl From<Fault> for Verdict {
    fn from(fault: Fault) -> Self {
        Self { fault: Some(fault), ..Self::default() }
    }
}

/// The calls that the functions made. Lambda's own receiving and deleting of messages is not among them.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Counts {
    pub total: u64,
    pub calls: BTreeMap<Service, BTreeMap<&'static str, u64>>,
    pub read_units: f64,
    pub write_units: f64,
}

impl Counts {
    pub fn of(&self, operation: &str) -> u64 {
        self.calls.values().filter_map(|operations| operations.get(operation)).sum()
    }
}

type Hook = Arc<dyn Fn(&Call<'_>) -> Verdict + Send + Sync>;

/// Counts the ports' calls, and asks a test's hook what is to happen to each. Clones share both.
#[derive(Clone, Default)]
pub struct Probe(Arc<Mutex<(Counts, Option<Hook>)>>);

impl Probe {
    /// Asks `hook` about every call from now on, in place of any earlier hook.
    pub fn set_hook(&self, hook: impl Fn(&Call<'_>) -> Verdict + Send + Sync + 'static) {
        self.0.lock().1 = Some(Arc::new(hook));
    }

    pub fn clear_hook(&self) {
        self.0.lock().1 = None;
    }

    /// Fails the next call that `matches`, and no other. Replaces the hook.
    pub fn fail_once(
        &self,
        fault: Fault,
        matches: impl Fn(&Call<'_>) -> bool + Send + Sync + 'static,
    ) -> Injected {
        let fault = Arc::new(Mutex::new(Some(fault)));
        let injected = Injected(fault.clone());
        self.set_hook(move |call| Verdict {
            fault: fault.lock().take_if(|_| matches(call)),
            ..Verdict::default()
        });
        injected
    }

    pub fn counts(&self) -> Counts {
        self.0.lock().0.clone()
    }

    /// The counts so far, which then start again from zero.
    pub fn take_counts(&self) -> Counts {
        std::mem::take(&mut self.0.lock().0)
    }

    pub(crate) fn add_units(&self, read: f64, write: f64) {
        let counts = &mut self.0.lock().0;
        counts.read_units += read;
        counts.write_units += write;
    }

    pub(crate) fn judge(&self, call: &Call<'_>) -> Judged {
        let hook = {
            let (counts, hook) = &mut *self.0.lock();
            counts.total += 1;
            *counts.calls.entry(call.service).or_default().entry(call.operation).or_default() += 1;
            hook.clone()
        };
        Judged { operation: call.operation, verdict: hook.map(|hook| hook(call)).unwrap_or_default() }
    }
}

/// A fault that is to happen. It fails the test if it is dropped first, since the test then showed nothing.
#[must_use = "keep it until the fault is due"]
pub struct Injected(Arc<Mutex<Option<Fault>>>);

impl Drop for Injected {
    fn drop(&mut self) {
        assert!(std::thread::panicking() || self.0.lock().is_none(), "the injected fault never happened");
    }
}

/// A call that has been counted, and is yet to happen.
pub(crate) struct Judged {
    operation: &'static str,
    verdict: Verdict,
}

impl Judged {
    pub(crate) async fn run<T>(
        self,
        effect: impl Future<Output = Result<T, PortError>>,
    ) -> Result<T, PortError> {
        let Verdict { delay_before, delay_after, fault } = self.verdict;
        pause(delay_before).await;
        if fault == Some(Fault::Before) {
            return Err(PortError::outage(self.operation, "injected fault before the call took effect"));
        }
        let outcome = effect.await;
        pause(delay_after).await;
        if fault == Some(Fault::After) {
            return Err(PortError::outage(self.operation, "injected fault after the call took effect"));
        }
        outcome
    }
}

/// No delay means no sleep, as even a zero sleep waits for the next millisecond. The call still spends
/// some of the task's budget, so that a loop of calls cannot starve other tasks.
async fn pause(duration: Duration) {
    if duration.is_zero() {
        tokio::task::coop::consume_budget().await
    } else {
        tokio::time::sleep(duration).await
    }
}
