//! What can go wrong with a call, and when.

use std::time::Duration;

use serde_json::Value;

/// One way for a call to go wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// HTTP 429, asking the caller to wait this many seconds.
    RateLimited(u64),
    /// This HTTP status; the call has no effect.
    ServerError(u16),
    /// `ok: false` with this error code (Telegram: this description); the call has no effect.
    Refuse(&'static str),
    /// The call is slow. Latency adds to any other fault.
    Latency(Duration),
    /// The connection drops before the call has any effect.
    Dropped,
    /// No effect, and no answer ever.
    Hang,
    /// The call takes effect and is answered with this HTTP status.
    StoredThenError(u16),
    /// The call takes effect and the connection drops.
    StoredThenDropped,
    /// The call takes effect and is never answered, which leaves time to kill the caller.
    StoredThenHang,
}

/// Which of the matching calls meet a fault.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum When {
    /// The next N.
    Next(u64),
    /// Only the Nth from now, counting from 1.
    Nth(u64),
    /// Every Nth.
    Every(u64),
    /// Each with this probability, drawn from the simulator's seed.
    Rate(f64),
    /// All of them.
    Always,
}

pub(crate) type ArgumentFilter = Box<dyn Fn(&Value) -> bool + Send>;

struct Rule {
    method: String,
    filter: ArgumentFilter,
    fault: Fault,
    when: When,
    seen: u64,
}

pub(crate) struct Faults {
    rules: Vec<Rule>,
    random: fastrand::Rng,
}

impl Faults {
    pub(crate) fn new(seed: u64) -> Self {
        Self { rules: Vec::new(), random: fastrand::Rng::with_seed(seed) }
    }

    pub(crate) fn add(&mut self, method: &str, fault: Fault, when: When, filter: ArgumentFilter) {
        self.rules.push(Rule { method: method.to_owned(), filter, fault, when, seen: 0 });
    }

    pub(crate) fn clear(&mut self) {
        self.rules.clear();
    }

    /// A call's latency and fault. Once a rule has fired, later ones do not count the call, so
    /// two `Next(1)` rules hit two calls in turn.
    pub(crate) fn draw(&mut self, method: &str, args: &Value) -> (Duration, Option<Fault>) {
        let (mut latency, mut fault) = (Duration::ZERO, None);
        for rule in &mut self.rules {
            let overtaken = fault.is_some() && !matches!(rule.fault, Fault::Latency(_));
            if overtaken || (rule.method != "*" && rule.method != method) || !(rule.filter)(args) {
                continue;
            }
            rule.seen += 1;
            let fires = match rule.when {
                When::Next(count) => rule.seen <= count,
                When::Nth(nth) => rule.seen == nth,
                When::Every(nth) => rule.seen.is_multiple_of(nth),
                When::Rate(rate) => self.random.f64() < rate,
                When::Always => true,
            };
            match &rule.fault {
                _ if !fires => {}
                Fault::Latency(delay) => latency += *delay,
                other => fault = Some(other.clone()),
            }
        }
        (latency, fault)
    }
}
