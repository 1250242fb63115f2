//! What both platforms do with a call: inject faults, log it and wake whoever waits.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;

use crate::clock::Clock;
use crate::faults::{Fault, Faults, When};

/// How long `wait_for` waits before it fails the test.
const PATIENCE: Duration = Duration::from_secs(30);
/// Statuses and streams lapse without anything being written, so waiters also look this often.
const LAPSE_CHECK: Duration = Duration::from_secs(1);

/// One API call that a bot made.
#[derive(Clone, Debug)]
pub struct Call {
    /// Such as `chat.postMessage`; also `files.upload`, `files.download` and `response_url`.
    pub method: String,
    /// The arguments. Those of a form are all strings.
    pub args: Value,
    /// The credential that came with it.
    pub token: Option<String>,
    /// Time since the Unix epoch.
    pub at: Duration,
    /// Why the simulator itself refused the call.
    pub error: Option<String>,
    /// The injected fault that it met.
    pub fault: Option<Fault>,
}

/// A platform's answer to a call, with the error to log.
pub(crate) struct Answer {
    pub(crate) response: Response,
    pub(crate) error: Option<String>,
}

impl Answer {
    pub(crate) fn ok(response: impl IntoResponse) -> Self {
        Self { response: response.into_response(), error: None }
    }

    pub(crate) fn refused(error: &str, response: impl IntoResponse) -> Self {
        Self { response: response.into_response(), error: Some(error.to_owned()) }
    }

    pub(crate) fn json(body: Value) -> Self {
        Self::ok(Json(body))
    }
}

/// How a platform words the two refusals that a fault can ask for.
pub(crate) struct Dialect {
    pub(crate) rate_limited: fn(u64) -> Answer,
    pub(crate) refuse: fn(&str) -> Answer,
}

#[derive(Default)]
struct Log {
    calls: VecDeque<Call>,
    counts: BTreeMap<String, usize>,
}

/// The calls that a bot makes to a simulator: their log, and the faults that they meet.
pub struct Traffic {
    pub(crate) clock: Clock,
    dialect: Dialect,
    log_limit_calls: usize,
    faults: Mutex<Faults>,
    log: Mutex<Log>,
    version: watch::Sender<u64>,
}

impl Traffic {
    pub(crate) fn new(options: &crate::Options, dialect: Dialect) -> Self {
        Self {
            clock: Clock::new(options.epoch),
            dialect,
            log_limit_calls: options.log_limit_calls,
            faults: Mutex::new(Faults::new(options.seed.unwrap_or_default())),
            log: Mutex::default(),
            version: watch::Sender::new(0),
        }
    }

    /// The simulator's time since the Unix epoch.
    pub fn now(&self) -> Duration {
        self.clock.now()
    }

    /// Makes calls of `method` (`*` for all) meet a fault.
    pub fn inject(&self, method: &str, fault: Fault, when: When) {
        self.inject_if(method, fault, when, |_| true);
    }

    /// Like [`inject`](Self::inject), counting only calls whose arguments pass `filter`.
    pub fn inject_if(
        &self,
        method: &str,
        fault: Fault,
        when: When,
        filter: impl Fn(&Value) -> bool + Send + 'static,
    ) {
        self.faults.lock().add(method, fault, when, Box::new(filter));
    }

    /// Removes every fault.
    pub fn clear_faults(&self) {
        self.faults.lock().clear();
    }

    /// The logged calls of `method` (`*` for all), oldest first.
    pub fn calls(&self, method: &str) -> Vec<Call> {
        self.log.lock().calls.iter().filter(|call| method == "*" || call.method == method).cloned().collect()
    }

    /// How often `method` (`*` for all) was called, including calls that have left the log.
    pub fn call_count(&self, method: &str) -> usize {
        let log = self.log.lock();
        log.counts.iter().filter(|(name, _)| method == "*" || *name == method).map(|(_, count)| count).sum()
    }

    /// The logged calls that the simulator refused of its own accord: usually the bot's mistakes.
    pub fn refused_calls(&self) -> Vec<Call> {
        self.log.lock().calls.iter().filter(|call| call.error.is_some()).cloned().collect()
    }

    /// Looks after every change until `look` finds something, or `limit` has passed.
    pub async fn wait_within<T>(&self, limit: Duration, mut look: impl FnMut() -> Option<T>) -> Option<T> {
        let mut changes = self.version.subscribe();
        let search = async {
            loop {
                if let Some(found) = look() {
                    return found;
                }
                let _ = tokio::time::timeout(LAPSE_CHECK, changes.changed()).await;
            }
        };
        tokio::time::timeout(limit, search).await.ok()
    }

    /// Looks after every change until `look` finds something.
    ///
    /// # Panics
    /// After 30 seconds, listing the last calls.
    pub async fn wait_for<T>(&self, look: impl FnMut() -> Option<T>) -> T {
        self.wait_within(PATIENCE, look).await.unwrap_or_else(|| {
            let log = self.log.lock();
            let last = log.calls.iter().skip(log.calls.len().saturating_sub(20));
            let lines = last.map(|call| {
                let args = call.args.to_string();
                format!("\n  {} {args:.300} error={:?} fault={:?}", call.method, call.error, call.fault)
            });
            panic!("still waiting after {PATIENCE:?}; the last calls were:{}", lines.collect::<String>())
        })
    }

    /// [`wait_for`](Self::wait_for) with a plain condition.
    pub async fn wait_until(&self, mut condition: impl FnMut() -> bool) {
        self.wait_for(|| condition().then_some(())).await;
    }

    /// Waits until `method` has been called `count` times in all, and returns those calls.
    pub async fn wait_for_calls(&self, method: &str, count: usize) -> Vec<Call> {
        self.wait_until(|| self.call_count(method) >= count).await;
        self.calls(method)
    }

    pub(crate) fn changed(&self) {
        self.version.send_modify(|version| *version += 1);
    }

    /// Goes up with every change.
    pub(crate) fn version(&self) -> u64 {
        *self.version.borrow()
    }

    pub(crate) async fn answer(
        &self,
        method: &str,
        token: Option<&str>,
        args: Value,
        handle: impl FnOnce(&Value) -> Answer,
    ) -> Response {
        let (latency, fault) = self.faults.lock().draw(method, &args);
        if !latency.is_zero() {
            tokio::time::sleep(latency).await;
        }
        let takes_effect = matches!(
            fault,
            None | Some(Fault::StoredThenError(_) | Fault::StoredThenDropped | Fault::StoredThenHang)
        );
        let Answer { response, error } = if takes_effect { handle(&args) } else { Answer::ok(()) };
        let (method, token) = (method.to_owned(), token.map(str::to_owned));
        self.record(Call { method, args, token, at: self.clock.now(), error, fault: fault.clone() });
        match fault {
            None | Some(Fault::Latency(_)) => response,
            Some(Fault::RateLimited(seconds)) => (self.dialect.rate_limited)(seconds).response,
            Some(Fault::Refuse(code)) => (self.dialect.refuse)(code).response,
            Some(Fault::ServerError(status) | Fault::StoredThenError(status)) => {
                let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
                (status, "<html><body>Server error</body></html>").into_response()
            }
            Some(Fault::Dropped | Fault::StoredThenDropped) => {
                // A body that fails makes the server close the connection.
                let reset = std::io::Error::from(std::io::ErrorKind::ConnectionReset);
                Response::new(Body::from_stream(futures::stream::iter([Err::<Vec<u8>, _>(reset)])))
            }
            Some(Fault::Hang | Fault::StoredThenHang) => std::future::pending().await,
        }
    }

    fn record(&self, call: Call) {
        let mut log = self.log.lock();
        *log.counts.entry(call.method.clone()).or_default() += 1;
        log.calls.push_back(call);
        if log.calls.len() > self.log_limit_calls {
            log.calls.pop_front();
        }
        drop(log);
        self.changed();
    }
}
