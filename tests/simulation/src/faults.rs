//! What can go wrong, and how often it does in one run.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    DynamoDb,
    Sqs,
    S3,
    /// One function's call of another.
    Invoke,
    Slack,
    Telegram,
    Model,
    Tool,
    Machine,
    /// A connection, its authorisation server, or a remote agent.
    Remote,
    /// A request to ingress, from a channel or another system.
    Webhook,
    /// Lambda, between a queue and its function.
    Poller,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// The caller dies before it has sent the request.
    KillBefore,
    /// The caller dies, and its request still arrives.
    KillDuring,
    /// The caller dies between the effect and the answer.
    KillAfter,
    /// Every function dies at once.
    KillEverything,
    /// The caller's messages go to a second handler, and the caller never finds out.
    GoStale,
    /// So they do, and the caller dies while its request takes long to arrive.
    DieStale,
    /// So they do, and its request takes long to arrive. It is only ever planted.
    SlowStale,
    /// Throttled or failed, with no effect.
    Refuse,
    /// Refused, as every call of this service is for a while.
    Outage,
    /// It takes effect, and the caller gets an error.
    LoseAnswer,
    /// It takes effect twice, or a message comes again.
    Repeat,
    SlowRequest,
    SlowAnswer,
}

impl Service {
    pub(crate) fn is_aws(self) -> bool {
        matches!(self, Self::DynamoDb | Self::Sqs | Self::S3 | Self::Invoke)
    }

    /// Each with its weight.
    fn faults(self) -> &'static [(Fault, u32)] {
        use Fault::*;
        const KILLS_AND_FAILURES: &[(Fault, u32)] = &[
            (DieStale, 8),
            (KillBefore, 6),
            (KillDuring, 4),
            (KillAfter, 6),
            (KillEverything, 1),
            (GoStale, 8),
            (Refuse, 30),
            (Outage, 1),
            (LoseAnswer, 30),
            (SlowRequest, 10),
            (SlowAnswer, 10),
            (Repeat, 10),
        ];
        match self {
            Self::Sqs => KILLS_AND_FAILURES,
            Self::DynamoDb | Self::S3 | Self::Invoke | Self::Machine => &KILLS_AND_FAILURES[1..],
            // Only AWS's SDK repeats a request by itself.
            Self::Slack | Self::Telegram | Self::Model | Self::Tool | Self::Remote => {
                &KILLS_AND_FAILURES[1..KILLS_AND_FAILURES.len() - 1]
            }
            Self::Webhook => &[(Refuse, 1), (LoseAnswer, 2), (SlowRequest, 2), (Repeat, 3)],
            Self::Poller => &[(LoseAnswer, 1), (SlowRequest, 2), (Repeat, 2)],
        }
    }

    /// Slack has no way to refuse a request that arrives after its sender gave up, so the promise to
    /// post once rests on requests that arrive within their timeout.
    pub(crate) fn slowest_request(self) -> Duration {
        if self == Self::Slack { Duration::from_millis(1_500) } else { self.slowest_answer() }
    }

    /// Longer than a lease, where that matters. A slow model or tool only makes a run poll for longer.
    pub(crate) fn slowest_answer(self) -> Duration {
        Duration::from_secs(if matches!(self, Self::Model | Self::Tool) { 3 } else { 25 })
    }
}

pub type FaultCounts = BTreeMap<(Service, Fault), u64>;

pub(crate) struct Weather {
    /// The share of calls that meet a fault.
    pub(crate) rate: f64,
    /// Each run leaves some kinds out, so that the others get to act together.
    spared: Vec<Fault>,
    outages: BTreeMap<Service, Instant>,
    pub(crate) counts: FaultCounts,
}

impl Weather {
    pub(crate) fn new(random: &mut Rng) -> Self {
        let kinds = Service::Sqs.faults().iter().map(|(fault, _)| *fault);
        Self {
            spared: kinds.filter(|_| random.f64() < 0.25).collect(),
            rate: random.choice([0.02, 0.08, 0.15, 0.25, 0.35, 0.45]).unwrap_or_default(),
            outages: BTreeMap::new(),
            counts: FaultCounts::new(),
        }
    }

    pub(crate) fn clear_up(&mut self) {
        self.rate = 0.0;
        self.outages.clear();
    }

    pub(crate) fn count(&mut self, service: Service, fault: Fault) -> Fault {
        *self.counts.entry((service, fault)).or_default() += 1;
        fault
    }

    pub(crate) fn draw(&mut self, service: Service, random: &mut Rng) -> Option<Fault> {
        let now = Instant::now();
        if self.outages.get(&service).is_some_and(|until| now < *until) {
            return Some(Fault::Outage);
        }
        if random.f64() >= self.rate {
            return None;
        }
        let possible = service.faults().iter().filter(|(fault, _)| !self.spared.contains(fault));
        let fault = weighted(random, possible.copied())?;
        if fault == Fault::Outage {
            self.outages.insert(service, now + Duration::from_secs(random.u64(2..120)));
        }
        Some(fault)
    }
}

pub(crate) fn weighted<T>(random: &mut Rng, choices: impl Iterator<Item = (T, u32)> + Clone) -> Option<T> {
    let mut point = random.choice(0..choices.clone().map(|(_, weight)| weight).sum())?;
    choices.into_iter().find_map(|(choice, weight)| {
        let is_hit = point < weight;
        point = point.saturating_sub(weight);
        is_hit.then_some(choice)
    })
}
