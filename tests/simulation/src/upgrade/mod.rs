//! A deploy in mid-turn: this code takes over what an earlier format left at any moment, and does so under faults.
//!
//! `tests/formats/N-moments.zip` was written by format N. Never rewrite one. Before a release, add its own with
//! `cargo test -p threadline-simulation record_this_format -- --ignored`.

mod cast;
mod recording;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use threadline_agent::Agent;
use threadline_local::channels::SETTINGS;
use threadline_local::{Runtime, RuntimeOptions};
use threadline_local_ports::{LocalPorts, Verdict};
use threadline_ports::Clock;
use threadline_protocol::{Timestamp, wire};
use threadline_simulator::{Message, Options, Slack, Telegram, ids};
use tokio::time::sleep;

use self::cast::{JOBS, NOTE};
use self::recording::{Moment, Recording};
use crate::lambda::Lambda;
use crate::process::Process;
use crate::world::{Trace, World};
use crate::{checks, run};

const RELEASED: [u32; 2] = [1, 2];
/// Past the end of every recording.
const DEPLOY_TAKES: Duration = Duration::from_secs(120);
const STORM_ROUNDS: usize = 6;

fn path_of(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../formats/{version}-moments.zip"))
}

fn agent() -> Agent {
    let toml = format!("[model]\nprovider = 'demo'\n{}", cast::SETTINGS);
    Agent::from_files([("agent.toml", toml), ("instructions.md", "Be helpful.".to_owned())], SETTINGS)
        .unwrap()
}

fn open(data: &Path, later: Duration) -> (Slack, LocalPorts) {
    let options = Options { data_dir: Some(data.join("slack")), ..Options::deterministic(0) };
    let slack = Slack::new(Options { epoch: options.epoch.map(|epoch| epoch + later), ..options }).unwrap();
    let clock = Clock::simulated(Timestamp(0) + slack.now());
    (slack, LocalPorts::on_disk(&data.join("aws"), clock).unwrap())
}

async fn answer_requests(slack: &Slack) {
    for request in slack.all_messages() {
        if let Some(label) =
            ["Approve", "Red"].into_iter().find(|it| request.controls().contains(&it.to_string()))
        {
            drop(slack.user(ids::ANA).click(&request, label).await);
        }
    }
}

fn extensions(process: &Arc<Process>) -> threadline_turn::Extensions {
    let world = process.world.clone();
    cast::extensions(move |tool| world.state().seen.named_runs.push(tool.to_owned()))
}

/// Gives how many faults there were, and the broken promises.
async fn take_over(recording: &Recording, moment: &Moment, seed: u64) -> (u64, Vec<String>) {
    let data = tempfile::tempdir().unwrap();
    recording.restore(moment, data.path());
    let (slack, local) = open(data.path(), DEPLOY_TAKES);
    let channels = (slack, Telegram::new(Options::deterministic(0)));
    let mut world = World::new(Rng::with_seed(!seed), local, channels, None, Trace::new(false));
    // That renderer reads marks that this model does not write.
    world.features.has_renderer = false;
    world.state().seen.named_runs.clone_from(&moment.runs);
    let world = Arc::new(world);
    let lambda = Lambda::deploy_with(&world, agent(), extensions);

    for round in 0..2 * STORM_ROUNDS {
        sleep(world.span(1..60_000)).await;
        if round >= STORM_ROUNDS {
            world.state().weather.clear_up();
            run::come_to_rest(&world).await;
        }
        answer_requests(&world.slack).await;
    }
    let threads = world.slack.history(ids::GENERAL);
    for root in &threads {
        let again = world.slack.user(ids::ANA).mention(ids::GENERAL, "Once more");
        again.in_thread(&root.ts).await.unwrap();
    }
    run::come_to_rest(&world).await;

    assert_eq!(threads.len(), JOBS.len());
    threads.iter().for_each(|root| check_thread(&world, root));
    for tool in ["charge", "deploy"] {
        if world.state().seen.named_runs.iter().filter(|ran| *ran == tool).count() > 1 {
            world.violation(format!("tool run twice: {tool}"));
        }
    }
    checks::on_any_agent(&world).await;
    lambda.tear_down();
    let state = world.state();
    (state.weather.counts.values().sum(), state.seen.violations.clone())
}

/// The job has one answer, or has visibly failed, and the next turn knows of that answer and has its file.
fn check_thread(world: &World, root: &Message) {
    let posts: Vec<_> = world.slack.bot_replies(root).iter().map(Message::visible_text).collect();
    let count = |start: &str| posts.iter().filter(|post| post.starts_with(start)).count();
    let (answers, failures) = (count("FINAL"), count("Something went wrong"));
    let has_file = posts.iter().all(|post| !post.contains("Some(") || post.contains(NOTE));
    if answers + failures != 1 || count(&format!("AGAIN after {answers}")) != 1 || !has_file {
        let posts: Vec<_> = posts.iter().map(|post| format!("{post:.60}")).collect();
        world.violation(format!("not carried on: {} has {posts:?}", root.text));
    }
}

/// Takes over at every `step`th moment, once for each of `rounds` weathers.
fn holds_for(step: usize, rounds: u64) {
    for version in RELEASED {
        let recording = Recording::open(&path_of(version));
        let (mut faults, mut broken) = (0, Vec::new());
        let moments: Vec<_> = recording.moments.iter().enumerate().step_by(step).collect();
        for round in 0..rounds {
            for (number, moment) in &moments {
                let seed = round * 1000 + *number as u64;
                let (met, violations) = run::on_simulated_time(seed, take_over(&recording, moment, seed));
                faults += met;
                broken.extend(violations.into_iter().map(|violation| format!("seed {seed}: {violation}")));
            }
        }
        println!("format {version}: {} moments, {rounds} times each, under {faults} faults", moments.len());
        assert!(broken.is_empty(), "{broken:#?}");
        assert!(moments.len() > 10 && faults > 100, "{faults} faults prove little");
    }
}

#[test]
fn work_that_a_released_format_began_is_finished_once() {
    holds_for(7, 1);
}

#[test]
#[ignore = "takes minutes"]
fn work_that_a_released_format_began_is_finished_once_at_length() {
    holds_for(1, 2);
}

#[tokio::test(start_paused = true)]
#[ignore = "it records a new format, once"]
async fn record_this_format() {
    let (data, recording) = (tempfile::tempdir().unwrap(), Arc::new(Mutex::new(Recording::default())));
    let (slack, local) = open(data.path(), Duration::ZERO);
    let heard = recording.clone();
    let options = RuntimeOptions {
        turn: cast::extensions(move |tool| heard.lock().runs.push(tool.to_owned())),
        transport: Some(slack.transport()),
        ..RuntimeOptions::new(agent(), local.clone(), slack.settings().into_iter().collect())
    };
    // Ingress goes on storing without its runtime, so every mention is acknowledged before the first moment.
    let stopped = Runtime::start(options.clone()).await.unwrap();
    slack.connect(stopped.endpoint());
    stopped.kill();
    for job in JOBS {
        slack.user(ids::ANA).mention(ids::GENERAL, &format!("JOB-{job}.")).await.unwrap();
    }
    let (watcher, folder) = (recording.clone(), data.path().to_owned());
    local.probe.set_hook(move |_| {
        watcher.lock().add_moment(&folder);
        Verdict::default()
    });
    let _runtime = Runtime::start(options).await.unwrap();
    for _ in 0..5 {
        sleep(Duration::from_secs(4)).await;
        answer_requests(&slack).await;
    }
    let answers =
        slack.all_messages().into_iter().filter(|message| message.visible_text().starts_with("FINAL"));
    assert_eq!(answers.count(), JOBS.len());
    recording.lock().save(&path_of(wire::VERSION));
}
