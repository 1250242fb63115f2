//! Runs many seeds of the simulation, or tells the story of one.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use threadline_simulation::{Detail, Fault, FaultCounts, Sabotage, Scenario, Service, Tally};

const PROGRESS_EVERY: Duration = Duration::from_secs(60);
const MUTANT_MAX_SEEDS: u64 = 5_000;

/// Runs Threadline under injected faults, on simulated time, and checks its promises.
#[derive(Parser)]
struct Args {
    /// Go on until this many faults have been injected
    #[arg(long, default_value_t = 20_000)]
    faults: u64,
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Run this seed alone, and print all that happens
    #[arg(long, value_name = "SEED")]
    replay: Option<u64>,
    /// Take this safeguard away
    #[arg(long)]
    sabotage: Option<Sabotage>,
    /// Take each safeguard away in turn, and fail unless the checks notice
    #[arg(long, conflicts_with_all = ["replay", "sabotage"])]
    mutants: bool,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let has_passed = match args.replay {
        Some(seed) => replay(Scenario { seed, sabotage: args.sabotage, detail: Detail::CallsAndLog }),
        None if args.mutants => {
            Sabotage::value_variants().iter().filter(|it| !is_caught(**it, args.from)).count() == 0
        }
        None => search(&args),
    };
    if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn replay(scenario: Scenario) -> bool {
    let outcome = scenario.run();
    println!("{}", outcome.trace.join("\n"));
    outcome.violations.is_empty()
}

fn is_caught(sabotage: Sabotage, from: u64) -> bool {
    for seed in from..from + MUTANT_MAX_SEEDS {
        let violations = |sabotage| Scenario { seed, sabotage, ..Scenario::default() }.run().violations;
        let found = violations(Some(sabotage));
        if !found.is_empty() && violations(None).is_empty() {
            println!("{sabotage:?} is caught by seed {seed}: {}", found.join("; "));
            return true;
        }
    }
    println!("{sabotage:?} went unnoticed for {MUTANT_MAX_SEEDS} seeds");
    false
}

fn search(args: &Args) -> bool {
    let (began, mut reported) = (Instant::now(), Instant::now());
    let (mut counts, mut tally) = (FaultCounts::new(), Tally::default());
    let mut failed = Vec::new();
    for seed in args.from.. {
        let outcome = Scenario { seed, sabotage: args.sabotage, ..Scenario::default() }.run();
        outcome.faults.into_iter().for_each(|(kind, count)| *counts.entry(kind).or_default() += count);
        tally += outcome.tally;
        if !outcome.violations.is_empty() {
            println!("seed {seed}: {}", outcome.violations.join("; "));
            failed.push(seed);
        }
        let faults: u64 = counts.values().sum();
        if faults >= args.faults || reported.elapsed() >= PROGRESS_EVERY {
            reported = Instant::now();
            println!(
                "seeds {} to {seed}: {faults} faults, {tally:?}, {} failed seeds, {:.0?}",
                args.from,
                failed.len(),
                began.elapsed(),
            );
        }
        if faults >= args.faults {
            break;
        }
    }
    print_totals(&counts, |(service, _)| service);
    print_totals(&counts, |(_, fault)| fault);
    if let Some(seed) = failed.first() {
        println!("See what happened with: scripts/simulate --replay {seed}");
    }
    failed.is_empty()
}

fn print_totals<K: Debug + Ord>(counts: &FaultCounts, by: fn((Service, Fault)) -> K) {
    let mut totals = BTreeMap::<K, u64>::new();
    counts.iter().for_each(|(kind, count)| *totals.entry(by(*kind)).or_default() += count);
    println!("{totals:?}");
}
