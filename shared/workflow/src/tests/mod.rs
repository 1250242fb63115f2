mod language;
mod limits;
mod replay;

use parking_lot::{Mutex, MutexGuard};
use threadline_protocol::{ProgramCall, ProgramResult, ProgramStart, ProgramState, Timestamp};

use crate::{Engine, Limits};

const START: Timestamp = Timestamp(1_800_000_000_000);

/// Memory is measured for the whole process, so one test's programs must not run beside another's.
fn alone() -> MutexGuard<'static, ()> {
    static ALONE: Mutex<()> = Mutex::new(());
    ALONE.lock()
}

fn engine(source: &str, limits: Limits) -> Engine {
    Engine::new(ProgramStart { source: source.to_owned(), seed: 7, at: START }, limits)
}

fn resume(engine: &mut Engine, results: Vec<ProgramResult>) -> ProgramState {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(engine.resume(results, 0..u32::MAX)).state
}

fn result(call: &ProgramCall, text: &str) -> ProgramResult {
    let ProgramCall { number, fingerprint, .. } = call.clone();
    let at = Timestamp(START.0 + 1000 * u64::from(number + 1));
    ProgramResult { number, fingerprint, at, text: text.to_owned(), is_error: call.tool == "broken" }
}

/// Runs a program whose every call gives back the `text` of its input.
fn run_within(source: &str, limits: Limits) -> Result<String, String> {
    let (mut engine, mut results) = (engine(source, limits), Vec::new());
    loop {
        results = match resume(&mut engine, results) {
            ProgramState::Waiting(calls) => calls
                .iter()
                .map(|call| result(call, call.input["text"].as_str().unwrap_or_default()))
                .collect(),
            ProgramState::Returned(text) => return Ok(text),
            ProgramState::Failed(why) => return Err(why),
        };
    }
}

fn run(source: &str) -> Result<String, String> {
    run_within(source, Limits::default())
}

/// Reports every program that does not give what is expected of it.
fn assert_all<S: AsRef<str>>(
    cases: &[(S, &str)],
    limits: Limits,
    fits: fn(&Result<String, String>, &str) -> bool,
) {
    let _alone = alone();
    let outcomes = cases
        .iter()
        .map(|(source, expected)| (source.as_ref(), expected, run_within(source.as_ref(), limits)));
    let wrong = outcomes.filter(|(_, expected, outcome)| !fits(outcome, expected));
    let wrong: Vec<_> = wrong
        .map(|(source, expected, got)| format!("{source:.200}\n  expected {expected}\n  got {got:.200?}"))
        .collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn assert_all_fail<S: AsRef<str>>(cases: &[(S, &str)], limits: Limits) {
    assert_all(cases, limits, |outcome, expected| outcome.as_ref().is_err_and(|why| why.contains(expected)));
}
