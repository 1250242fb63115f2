//! `bash`: an interpreter inside our process, which is given no environment, host files or network.
//!
//! The interpreter is bashkit. What this module adds makes it right or loud: `commands` replaces the
//! commands that answered wrongly, `bundled` runs others where their limits and encodings can be watched,
//! `rewrite` and `arguments` steer around its weak spots, and `limits` ends a call that goes too far.

mod arguments;
mod awk;
mod bundled;
mod call;
mod commands;
mod encoding;
mod files;
mod interpreter;
mod jq;
mod layout;
mod limits;
mod rewrite;
mod scripts;
mod sed;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bashkit::{FileSystem, LimitExceeded, StreamData};
use parking_lot::Mutex;
use threadline_workspace::HOME;
use tokio_util::sync::CancellationToken;

use self::call::Call;
pub use self::limits::Stopped;
pub(crate) use self::limits::run_capped;
use self::limits::{DEEP_STACK_BYTES, Limits, OUTPUT_MAX_BYTES, StopSignal};

pub const TIME_LIMIT: Duration = Duration::from_secs(15);
const SCRIPT_MAX_BYTES: usize = 1 << 20;
const REASON_MAX_CHARS: usize = 1_000;

/// What a script printed, and its exit code or why it was stopped.
#[derive(Debug)]
pub struct Outcome {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub ending: Result<i32, Stopped>,
}

#[derive(Default)]
struct CapturedOutput {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

impl CapturedOutput {
    /// Keeps what fits, and stops the script if that was not all.
    fn add(&mut self, stdout: &StreamData, stderr: &StreamData, stop: &StopSignal) {
        let mut room = OUTPUT_MAX_BYTES - self.stdout.len() - self.stderr.len();
        if stdout.len() + stderr.len() > room {
            stop.trigger(Stopped::Output);
        }
        for (kept, chunk) in [(&mut self.stderr, stderr), (&mut self.stdout, stdout)] {
            let fits = chunk.len().min(room);
            kept.extend_from_slice(&chunk.as_bytes()[..fits]);
            room -= fits;
        }
    }
}

/// Runs a script in [`HOME`], which must exist. Dropping the future stops the script.
///
/// `files` is called from another thread and runtime. An error of its whose text has the word "limit"
/// ends the whole call, wherever in the script it happened.
pub async fn run(
    script: &str,
    files: Arc<dyn FileSystem>,
    now: SystemTime,
    cancel: &CancellationToken,
) -> Outcome {
    run_within(Limits::default(), script, files, now, cancel).await
}

async fn run_within(
    limits: Limits,
    script: &str,
    files: Arc<dyn FileSystem>,
    now: SystemTime,
    cancel: &CancellationToken,
) -> Outcome {
    let call = Arc::new(Call::new(now));
    let printed = Arc::new(Mutex::new(CapturedOutput::default()));
    let work = {
        let (script, call, printed) = (script.to_owned(), call.clone(), printed.clone());
        move || {
            call.start_timer(limits.time);
            execute(&script, files, &call, &printed)
        }
    };
    let ending = limits.enforce(call.stop.clone(), cancel, work).await.flatten();
    let CapturedOutput { stdout, mut stderr } = std::mem::take(&mut *printed.lock());
    call.append_warnings(&stdout, &mut stderr);
    Outcome { stdout, stderr, ending }
}

fn execute(
    script: &str,
    files: Arc<dyn FileSystem>,
    call: &Arc<Call>,
    printed: &Arc<Mutex<CapturedOutput>>,
) -> Result<i32, Stopped> {
    if script.len() > SCRIPT_MAX_BYTES {
        let limit_mb = SCRIPT_MAX_BYTES >> 20;
        return Err(Stopped::Limit(format!("the limit of {limit_mb} MB for a script was exceeded")));
    }
    call.note_read(script.as_bytes());
    let mut shell = interpreter::for_script(call, files);
    let script = rewrite::rewrite(script, call)?;
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().thread_stack_size(DEEP_STACK_BYTES).build();
    let runtime = runtime.map_err(|error| Stopped::Failed(error.to_string()))?;
    // A script that is stopped has no result, so its output is gathered on the way.
    let (so_far, stop) = (printed.clone(), call.stop.clone());
    let gather = Box::new(move |out: &StreamData, err: &StreamData| so_far.lock().add(out, err, &stop));
    let result = runtime.block_on(call.stop.unless_stopped(shell.exec_streaming(&script, gather)))?;
    call.note_written(result.stdout.as_bytes());
    let mut whole = CapturedOutput::default();
    whole.add(&result.stdout, &result.stderr, &call.stop);
    *printed.lock() = whole;
    Ok(result.exit_code)
}

/// Whether `TZ` asks for a zone other than UTC.
fn has_time_zone(env: &std::collections::HashMap<String, String>) -> bool {
    env.get("TZ").is_some_and(|zone| !matches!(zone.as_str(), "" | "UTC" | "Etc/UTC"))
}

/// Quotes any text as one word of a script.
fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// Compiles a pattern that is written in this module.
fn pattern(source: &str) -> regex::Regex {
    regex::Regex::new(source).expect("the pattern is valid")
}

impl From<bashkit::Error> for Stopped {
    fn from(error: bashkit::Error) -> Self {
        let clip = |text: String| text.chars().take(REASON_MAX_CHARS).collect();
        match error {
            bashkit::Error::Cancelled => Self::Cancelled,
            bashkit::Error::ResourceLimit(LimitExceeded::Timeout(_)) => Self::Time,
            bashkit::Error::ResourceLimit(_) => Self::Limit(clip(error.to_string())),
            _ => Self::Failed(clip(error.to_string())),
        }
    }
}
