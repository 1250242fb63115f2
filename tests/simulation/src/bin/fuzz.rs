//! Fuzzes each parser for a while, or shows one input.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use threadline_simulation::fuzz::{Target, targets};

/// Feeds Threadline's parsers mutated input, looking for panics, blow-ups and broken invariants.
#[derive(Parser)]
struct Args {
    /// How long each target runs
    #[arg(long, default_value_t = 10)]
    seconds: u64,
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Only this target
    #[arg(long)]
    target: Option<String>,
    /// Try this seed alone, and print its input if it fails
    #[arg(long, value_name = "SEED", requires = "target")]
    replay: Option<u64>,
    /// The longest that one input may take
    #[arg(long, default_value_t = 250)]
    patience_ms: u64,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let mut targets = targets();
    let names: Vec<_> = targets.iter().map(|target| target.name).collect();
    targets.retain(|target| args.target.as_ref().is_none_or(|name| name == target.name));
    if targets.is_empty() {
        eprintln!("No such target. There are: {}", names.join(", "));
        return ExitCode::FAILURE;
    }
    let flaws: usize = targets.iter().map(|target| fuzz(target, &args)).sum();
    if flaws == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Returns how many kinds of flaw it found.
fn fuzz(target: &Target, args: &Args) -> usize {
    let (name, until) = (target.name, Instant::now() + Duration::from_secs(args.seconds));
    let seeds = args.replay.map_or(args.from..=u64::MAX, |seed| seed..=seed);
    let (mut tried, mut flaws) = (0, BTreeSet::new());
    for seed in seeds.take_while(|_| Instant::now() < until) {
        tried += 1;
        let Err(finding) = target.try_seed(seed, Duration::from_millis(args.patience_ms)) else { continue };
        if flaws.insert(finding.flaw) {
            println!(
                "{name}: {}. See the input with: scripts/fuzz --target {name} --replay {seed}",
                finding.flaw
            );
        }
        if args.replay.is_some() {
            println!("{:?}", String::from_utf8_lossy(&finding.input));
        }
    }
    println!("{name}: {tried} inputs, {} kinds of flaw", flaws.len());
    flaws.len()
}
