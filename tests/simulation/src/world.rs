//! All that one run shares: its dice, its storage, its channels, and what the checks will need to know.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::Duration;

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};
use threadline_local_ports::LocalPorts;
use threadline_protocol::history::Usage;
use threadline_protocol::{InputKey, Principal, SessionId, Stop, Timestamp};
use threadline_simulator::{Slack, Telegram, ids};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::Sabotage;
use crate::callers::Errand;
use crate::faults::{Fault, Service, Weather};
use crate::files::Files;
use crate::lambda::Lambda;
use crate::machines::Fleet;
use crate::mailbox::Mailbox;
use crate::mark::{Kind, Mark};
use crate::other_systems::Order;
use crate::people::Chat;
use crate::privacy::{Asker, Reach};
use crate::reading::Read;
use crate::replica::Replica;
use crate::rotation::Rotation;
use crate::sign_in::Link;
use crate::supplier::Supplier;

const SKEW: Duration = Duration::from_secs(1);

pub(crate) struct World {
    pub(crate) local: LocalPorts,
    pub(crate) slack: Slack,
    pub(crate) telegram: Telegram,
    /// A restricted account, who is only in [`ids::INCIDENTS`].
    pub(crate) guest: String,
    pub(crate) features: Features,
    pub(crate) sabotage: Option<Sabotage>,
    pub(crate) trace: Trace,
    state: Mutex<State>,
}

/// What only some runs have.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Features {
    pub(crate) has_hook: bool,
    pub(crate) has_renderer: bool,
    pub(crate) has_small_window: bool,
    pub(crate) has_memory: bool,
    pub(crate) admits_outsiders: bool,
    pub(crate) has_files: bool,
    pub(crate) rotates_tokens: bool,
    pub(crate) has_machines: bool,
    pub(crate) has_caller: bool,
    pub(crate) has_connection: bool,
    pub(crate) has_supplier: bool,
    /// A status or an attachment often arrives long after its sender was replaced, and people often delete what
    /// they have just sent.
    pub(crate) has_late_arrivals: bool,
    /// How far each process's clock may be ahead of or behind those of the queues and the channels.
    pub(crate) skew: Duration,
}

pub(crate) struct State {
    pub(crate) random: Rng,
    pub(crate) weather: Weather,
    pub(crate) seen: Seen,
    pub(crate) replica: Replica,
    /// The parent of every live process's token.
    pub(crate) power: CancellationToken,
    pub(crate) processes_started: u64,
    /// The queue groups of the stale handlers that are still at work.
    pub(crate) stale_groups: Vec<String>,
    pub(crate) chats: Vec<Chat>,
    /// Telegram's prompts that people need not press again.
    pub(crate) prompts_pressed: BTreeSet<i64>,
    pub(crate) signed_in: BTreeSet<Principal>,
    /// The sign-in links that nobody has used.
    pub(crate) links: Vec<Link>,
    pub(crate) errands: BTreeMap<Mark, Errand>,
    pub(crate) gateway: Weak<Lambda>,
    marks_made: u64,
}

/// A channel and the `ts` of a thread's root, or a Telegram chat and nothing.
pub(crate) type Place = (String, String);

/// What happened at the edges of the system.
#[derive(Default)]
pub(crate) struct Seen {
    /// Inputs that ingress answered with 200, or that a schedule queued.
    pub(crate) acknowledged: BTreeSet<Mark>,
    /// The Stops that ingress answered with 200, each with its event's id.
    pub(crate) stops: BTreeSet<(Place, String)>,
    /// And likewise the resets.
    pub(crate) resets: BTreeSet<(Place, String)>,
    /// The cancels, resets and Stops that reached an inbox, a task's too.
    pub(crate) cancels: BTreeMap<(SessionId, InputKey), Cancel>,
    /// Each start of a tool and each finished answer, with the time up to which its runner was informed.
    pub(crate) deeds: Vec<(Mark, Timestamp)>,
    /// What the model had read when it wrote each answer.
    pub(crate) answers: BTreeMap<Mark, Read>,
    /// Every prompt of a conversation's own session.
    pub(crate) prompts: Vec<Prompt>,
    /// The messages and edits that the model or the summariser was ever given.
    pub(crate) ever_read: BTreeSet<Mark>,
    /// Who may read each mail and memory.
    pub(crate) reach: BTreeMap<Mark, Reach>,
    pub(crate) prompts_with_something_to_hide: usize,
    /// The `ts` of each message whose deletion ingress answered with 200.
    pub(crate) deletions_acknowledged: BTreeSet<String>,
    /// And of those whose deletion reached an inbox, with when.
    pub(crate) deletions_stored: BTreeMap<String, Timestamp>,
    /// The calls of the tool that is approved once.
    pub(crate) refunds: BTreeMap<Mark, Refund>,
    /// The calls that took effect, and whether each needed approval.
    pub(crate) runs: BTreeMap<Mark, bool>,
    /// Calls of which the model was told that they had not run.
    pub(crate) said_not_run: BTreeSet<Mark>,
    /// Calls whose Approve button was clicked by the person who was asked.
    pub(crate) approved: BTreeSet<Mark>,
    pub(crate) files: Files,
    pub(crate) rotation: Rotation,
    pub(crate) fleet: Fleet,
    pub(crate) mailbox: Mailbox,
    pub(crate) supplier: Supplier,
    /// The tools that took effect, where calls have no marks.
    #[cfg(test)]
    pub(crate) named_runs: Vec<String>,
    /// The calls that the shop took.
    pub(crate) orders: BTreeMap<Mark, Order>,
    /// By the number that the model reports as its tokens written to the cache, which nothing else depends on.
    pub(crate) bills: BTreeMap<u64, Bill>,
    pub(crate) violations: Vec<String>,
}

/// What the provider has reported for one model call.
#[derive(Clone)]
pub(crate) struct Bill {
    pub(crate) usage: Usage,
    /// `None` for a summary, whose prompt does not say.
    pub(crate) payer: Option<Principal>,
    /// The response's reply or first call, once it is whole.
    pub(crate) first_mark: Option<Mark>,
    /// Its runner died, or failed and could not write down what it had spent.
    pub(crate) is_at_risk: bool,
}

pub(crate) struct Prompt {
    pub(crate) at: Timestamp,
    /// Up to when its runner was informed.
    pub(crate) informed_to: Timestamp,
    /// Every message that it holds or quotes.
    pub(crate) asks: Vec<Mark>,
}

#[derive(Clone)]
pub(crate) struct Refund {
    pub(crate) asker: Asker,
    /// When the model first wrote the call.
    pub(crate) called_at: Timestamp,
    pub(crate) ran_at: Option<Timestamp>,
}

#[derive(Clone)]
pub(crate) struct Cancel {
    /// Set for a person's Stop, which is for one turn. A cancel is for all of a session's.
    pub(crate) stop: Option<Stop>,
    pub(crate) made_at: Timestamp,
    pub(crate) stored_at: Timestamp,
}

impl World {
    pub(crate) fn new(
        mut random: Rng,
        local: LocalPorts,
        (slack, telegram): (Slack, Telegram),
        sabotage: Option<Sabotage>,
        trace: Trace,
    ) -> Self {
        let [has_hook, has_renderer, has_small_window, has_memory, admits_outsiders, has_files, has_skew] =
            [0.25, 0.2, 0.3, 0.4, 0.7, 0.35, 0.3].map(|share| random.f64() < share);
        let skew = if has_skew { SKEW } else { Duration::ZERO };
        let features = Features {
            has_hook,
            has_renderer,
            has_small_window,
            has_memory,
            admits_outsiders,
            has_files,
            rotates_tokens: false,
            has_machines: false,
            has_caller: false,
            has_connection: false,
            has_supplier: false,
            has_late_arrivals: false,
            skew,
        };
        let guest = slack.add_guest("gus");
        slack.set_member(ids::INCIDENTS, &guest, true);
        let state = State {
            weather: Weather::new(&mut random),
            random,
            seen: Seen::default(),
            replica: Replica::default(),
            power: CancellationToken::new(),
            processes_started: 0,
            stale_groups: Vec::new(),
            chats: Vec::new(),
            prompts_pressed: BTreeSet::new(),
            signed_in: BTreeSet::new(),
            links: Vec::new(),
            errands: BTreeMap::new(),
            gateway: Weak::new(),
            marks_made: 0,
        };
        Self { local, slack, telegram, guest, features, sabotage, trace, state: Mutex::new(state) }
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.local.clock.now()
    }

    pub(crate) fn next_mark(&self, kind: Kind) -> Mark {
        let mut state = self.state();
        state.marks_made += 1;
        Mark(kind, state.marks_made)
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub(crate) fn chance(&self, probability: f64) -> bool {
        self.state().random.f64() < probability
    }

    pub(crate) fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.state().random.usize(..choices.len())]
    }

    pub(crate) fn span(&self, milliseconds: Range<u64>) -> Duration {
        Duration::from_millis(self.state().random.u64(milliseconds))
    }

    /// The fault that this call meets, if it is one that `applies`.
    pub(crate) fn draw(&self, service: Service, applies: impl Fn(Fault) -> bool) -> Option<Fault> {
        let State { weather, random, .. } = &mut *self.state();
        let fault = weather.draw(service, random).filter(|fault| applies(*fault))?;
        Some(weather.count(service, fault))
    }

    /// One that many prompts show is reported once.
    pub(crate) fn violation(&self, what: String) {
        let violations = &mut self.state().seen.violations;
        if !violations.contains(&what) {
            self.trace.note(|| format!("VIOLATION {what}"));
            violations.push(what);
        }
    }
}

/// Every Slack session's id begins with it.
const SESSION_PREFIX: &str = "slack:default:T0ACME:";

/// The story of a run, a line for each step. It costs nothing when it is off.
#[derive(Clone)]
pub(crate) struct Trace {
    began: Instant,
    lines: Option<Arc<Mutex<Vec<String>>>>,
}

impl Trace {
    pub(crate) fn new(is_on: bool) -> Self {
        Self { began: Instant::now(), lines: is_on.then(Arc::default) }
    }

    pub(crate) fn note(&self, line: impl FnOnce() -> String) {
        if let Some(lines) = &self.lines {
            let line =
                format!("{:9.3} {}", self.began.elapsed().as_secs_f64(), line().replace(SESSION_PREFIX, ""));
            lines.lock().push(line);
        }
    }

    pub(crate) fn take(&self) -> Vec<String> {
        self.lines.as_ref().map(|lines| std::mem::take(&mut *lines.lock())).unwrap_or_default()
    }
}

/// Lets the functions' own log join the story.
impl std::io::Write for Trace {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        self.note(|| format!("    log: {}", String::from_utf8_lossy(line).trim()));
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
