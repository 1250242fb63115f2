//! One run: a storm, then calm until everything has settled, then the checks.

use std::cell::RefCell;
use std::ops::AddAssign;
use std::sync::{Arc, Once};
use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;
use threadline_local_ports::LocalPorts;
use threadline_ports::{Clock, Received};
use threadline_protocol::{Intake, Timestamp, wire};
use threadline_simulator::{Options, PairOrder, Slack, Telegram};
use tokio::time::{Instant, sleep};

use crate::faults::FaultCounts;
use crate::lambda::Lambda;
use crate::world::{Trace, World};
use crate::{Sabotage, agent, callers, checks, people, rotation};

/// Longer than any delayed copy of a message takes to arrive, or the system to get over a fault. Shorter
/// than the model's longest sleep.
pub(crate) const UNATTENDED: Duration = Duration::from_secs(1_500);
const SETTLING_LIMIT: Duration = Duration::from_secs(3 * 24 * 3600);
/// Many times what any conversation needs. Work that feeds itself uses them up long before that.
const SETTLING_MAX_CALLS: u64 = 15_000;
/// Rounds of answers to requests, of which each answer may cause the next.
const MAX_ROUNDS: usize = 60;

#[derive(Clone, Copy, Debug, Default)]
pub struct Scenario {
    pub seed: u64,
    pub sabotage: Option<Sabotage>,
    pub detail: Detail,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Detail {
    #[default]
    None,
    /// What people and functions did, and the faults that they met.
    Calls,
    /// Also the functions' warnings and errors.
    CallsAndLog,
}

#[derive(Debug)]
pub struct Outcome {
    /// Broken promises. Each opens with its kind and a colon.
    pub violations: Vec<String>,
    pub faults: FaultCounts,
    pub tally: Tally,
    pub trace: Vec<String>,
}

/// How much there was to check.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// Acknowledged messages, edits and schedules' prompts.
    pub inputs: usize,
    pub replies: usize,
    pub tool_calls: usize,
    pub calls_by_programs: usize,
    pub turns_stopped: usize,
    pub compactions: usize,
    pub deletions: usize,
    pub sign_ins: usize,
    /// Calls that ran on the approval of an earlier one.
    pub calls_covered: usize,
    /// Turns that began while another of their thread waited.
    pub turns_during_waits: usize,
    /// Prompts from which someone's mail or a memory had to be kept.
    pub guarded_prompts: usize,
    pub resets: usize,
    pub attachments: usize,
    pub files_read: usize,
    pub files_sent: usize,
    /// Tasks that ended with a callback's result.
    pub callbacks: usize,
    pub commands_on_machines: usize,
    pub a2a_tasks: usize,
    pub remote_tasks: usize,
    /// Those of people's tokens for a connection.
    pub refreshes: usize,
    pub token_renewals: usize,
    /// Times that a fault cost a refresh token, so that the owner had to install the app again.
    pub reinstalls: usize,
    pub model_calls: usize,
    /// Those that the ledger lacks, because their runner could commit or write nothing more.
    pub model_calls_unentered: usize,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.inputs += other.inputs;
        self.replies += other.replies;
        self.tool_calls += other.tool_calls;
        self.calls_by_programs += other.calls_by_programs;
        self.turns_stopped += other.turns_stopped;
        self.compactions += other.compactions;
        self.deletions += other.deletions;
        self.sign_ins += other.sign_ins;
        self.calls_covered += other.calls_covered;
        self.turns_during_waits += other.turns_during_waits;
        self.guarded_prompts += other.guarded_prompts;
        self.resets += other.resets;
        self.attachments += other.attachments;
        self.files_read += other.files_read;
        self.files_sent += other.files_sent;
        self.callbacks += other.callbacks;
        self.commands_on_machines += other.commands_on_machines;
        self.a2a_tasks += other.a2a_tasks;
        self.remote_tasks += other.remote_tasks;
        self.refreshes += other.refreshes;
        self.token_renewals += other.token_renewals;
        self.reinstalls += other.reinstalls;
        self.model_calls += other.model_calls;
        self.model_calls_unentered += other.model_calls_unentered;
    }
}

thread_local! {
    static PANICS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

/// The functions survive a panic by design, which would hide it.
fn watch_for_panics() {
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANICS.with_borrow_mut(|panics| panics.push(format!("panic: {panic}")));
            report(panic);
        }));
    });
}

pub(crate) fn on_simulated_time<T>(seed: u64, play: impl Future<Output = T>) -> T {
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("a runtime with no I/O starts").block_on(play)
}

impl Scenario {
    /// The same scenario always has the same outcome.
    pub fn run(self) -> Outcome {
        watch_for_panics();
        let mut outcome = on_simulated_time(self.seed, self.play());
        outcome.violations.extend(PANICS.take());
        outcome
    }

    async fn play(self) -> Outcome {
        let trace = Trace::new(self.detail != Detail::None);
        let _log = (self.detail == Detail::CallsAndLog).then(|| {
            let (trace, log) = (trace.clone(), tracing_subscriber::fmt().without_time().with_ansi(false));
            let log = log.with_target(false).with_max_level(tracing::Level::WARN);
            tracing::subscriber::set_default(log.with_writer(move || trace.clone()).finish())
        });
        let world = self.create_world(trace);

        let venues = people::venues(&world);
        let lambda = Lambda::deploy(&world, agent::compose(&world, &venues));
        if world.features.rotates_tokens {
            rotation::install(&world).await;
        }
        let expiry = tokio::spawn(rotation::expire_tokens(world.clone()));
        let attendant = tokio::spawn(people::attend_to_requests(world.clone()));
        let caller = tokio::spawn(callers::send_errands(world.clone()));
        let talks = venues.into_iter().map(|venue| people::converse(&world, venue));
        let conversations = futures::future::join_all(talks).await;

        world.trace.note(|| "THE FAULTS STOP".to_owned());
        world.state().weather.clear_up();
        attendant.abort();
        expiry.abort();
        caller.await.expect("the caller does not panic");
        world.state().prompts_pressed.clear();
        let calm_since = world.now();
        tokio::select! {
            biased;
            () = settle(&world) => {}
            () = lose_patience(&world) => world.violation("never settles: the queues stay busy".to_owned()),
        }
        let tally = checks::all(&world, &conversations, calm_since).await;
        lambda.tear_down();

        let mut state = world.state();
        Outcome {
            violations: std::mem::take(&mut state.seen.violations),
            faults: std::mem::take(&mut state.weather.counts),
            tally,
            trace: world.trace.take(),
        }
    }

    fn create_world(self, trace: Trace) -> Arc<World> {
        // Each seed has a time of its own, which reaches the history and so varies what the model does.
        let epoch = Duration::from_secs(1_800_000_000 + self.seed % 100_000_000);
        let options = Options { epoch: Some(UNIX_EPOCH + epoch), ..Options::deterministic(self.seed) };
        let telegram = Telegram::new(options.clone());
        let slack = Slack::new(options).expect("a Slack in memory needs no files");
        let local = LocalPorts::in_memory(Clock::simulated(Timestamp(0) + epoch));
        let mut world =
            World::new(Rng::with_seed(!self.seed), local, (slack, telegram), self.sabotage, trace);
        world.features.rotates_tokens = self.seed % 5 == 4;
        world.features.has_machines = world.features.has_files && self.seed % 3 == 1;
        world.features.has_late_arrivals = world.features.has_files && self.seed % 3 == 2;
        world.features.has_caller = self.seed % 4 == 1;
        world.features.has_connection = [2, 3].contains(&(self.seed % 7));
        world.features.has_supplier = [3, 5].contains(&(self.seed % 7));

        let orders = [PairOrder::MessageFirst, PairOrder::MentionFirst, PairOrder::Together];
        let (pair_order, echo, stream_secs) =
            (world.pick(&orders), world.chance(0.15), world.pick(&[300, 300, 2]));
        world.slack.configure(|settings| {
            (settings.pair_order, settings.echo) = (pair_order, echo);
            settings.token_rotation = world.features.rotates_tokens;
            settings.stream_lifetime = Duration::from_secs(stream_secs);
        });
        // A token is refreshed only after many steps have worked, which a wild storm does not allow.
        world.state().weather.rate *= if world.features.has_connection { 0.3 } else { 1.0 };
        let rate = world.state().weather.rate;
        world
            .trace
            .note(|| format!("seed {}: {rate} of all calls meet a fault; {:?}", self.seed, world.features));
        Arc::new(world)
    }
}

/// Leaves the requests open for a while, and then answers them all until nothing more happens.
async fn settle(world: &World) {
    sleep(UNATTENDED).await;
    for _ in 0..MAX_ROUNDS {
        come_to_rest(world).await;
        if !people::answer_requests(world, 1.0).await {
            return;
        }
    }
}

pub(crate) async fn come_to_rest(world: &World) {
    loop {
        world.local.idle().await;
        if is_quiet(world) {
            return;
        }
        sleep(Duration::from_secs(30)).await;
    }
}

/// Whether the queues hold nothing but the timers that end an idle session, which are weeks away.
fn is_quiet(world: &World) -> bool {
    let is_far_off = |message: &Received| matches!(wire::decode(&message.body), Ok(Intake::Timer(timer)) if timer.due > world.now() + SETTLING_LIMIT);
    world.local.queues().iter().all(|queue| queue.peek().iter().all(is_far_off))
}

async fn lose_patience(world: &World) {
    let (since, probe) = (Instant::now(), &world.local.probe);
    probe.take_counts();
    while since.elapsed() < SETTLING_LIMIT && probe.counts().total < SETTLING_MAX_CALLS {
        sleep(Duration::from_secs(30)).await;
    }
}
