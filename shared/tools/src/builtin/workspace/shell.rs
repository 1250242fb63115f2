//! `bash`: an interpreter inside our process, which is given no environment, host files or network.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bashkit::{Bash, ExecResult, ExecutionLimits, PosixFs, SessionLimits};
use schemars::JsonSchema;
use serde::Deserialize;
use threadline_aws::settings;
use threadline_protocol::text;
use tokio::sync::RwLock;
use tokio_util::sync::CancellationToken;

use super::backend::{Backend, DEVICE_BYTES};
use super::tree::Tree;
use super::{HOME, Workspaces};
use crate::builtin::{DEEP_STACK_BYTES, RESULT_MAX_BYTES, on_deep_stack};
use crate::{ToolContext, ToolError};

const TIME_LIMIT: Duration = Duration::from_secs(15);
const LOOP_ITERATIONS_MAX: usize = 20_000;
const COMMANDS_MAX: usize = 100_000;
const MEMORY_MIN_BYTES: usize = 8 << 20;
const MEMORY_MAX_BYTES: usize = 256 << 20;
const OUTPUT_MAX_BYTES: usize = 16 << 20;
const WATCH_INTERVAL: Duration = Duration::from_millis(5);
const REASON_MAX_CHARS: usize = 1_000;
const SCRIPT_MAX_BYTES: usize = 1 << 20;
/// What may pass through a pipe or a redirection. The model sees far less.
const STREAM_MAX_BYTES: usize = 64 << 20;
/// These would only say that there is no network, or wait for a terminal.
const LEFT_OUT: [&str; 5] = ["curl", "wget", "http", "vi", "nano"];

pub(super) const DESCRIPTION: &str = "Run a bash script in this conversation's workspace. It is a simulated \
    shell with the usual text tools (grep, sed, awk, jq, find, sort, diff, bc, tar and more), and no network, \
    Python, git or other programs. Each call starts in /workspace. Files last between calls; variables and \
    the current folder don't. A call has 15 seconds.";

/// Shared by the scripts that are running, or held by one that must run alone.
static FLOOR: RwLock<()> = RwLock::const_new(());
static SCRIPTS_STARTED: AtomicU64 = AtomicU64::new(0);

#[derive(Debug, thiserror::Error)]
enum Stopped {
    #[error("the limit of {} MB for memory was exceeded", .limit_bytes >> 20)]
    Memory { limit_bytes: usize },
    #[error("the limit of {} MB for output was exceeded. Send it to a file, or print less", OUTPUT_MAX_BYTES >> 20)]
    Output,
    #[error("{0}")]
    Interpreter(String),
}

/// One run of a script, of which nothing is saved yet.
struct Attempt {
    files: Arc<PosixFs<Backend>>,
    output: String,
    ending: Result<i32, Stopped>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Script {
    /// The command or script.
    command: String,
}

pub(super) async fn run(
    workspaces: Arc<Workspaces>,
    script: Script,
    context: ToolContext,
) -> Result<String, ToolError> {
    let workspace = workspaces.open(&context).await?;
    let attempts = blaming_fairly(|| attempt(&workspace.snapshot.tree, &script.command, &context));
    let Attempt { files, mut output, ending } = tokio::select! {
        ended = attempts => ended?,
        () = context.cancelled() => return Err(ToolError::new("The command was cancelled, and changed nothing.")),
    };
    let changed = std::mem::take(&mut *files.backend().tree());
    let saved = workspace.save(changed).await;
    let mut add_line = |line: String| {
        let gap = if output.is_empty() || output.ends_with('\n') { "" } else { "\n" };
        output = format!("{output}{gap}[{line}]");
    };
    if files.backend().read_endless_device() {
        add_line(format!("/dev/zero and /dev/urandom end after {} MB here", DEVICE_BYTES >> 20));
    }
    match &ending {
        Ok(0) => {}
        Ok(code) => add_line(format!("Exit code {code}")),
        Err(why) => add_line(format!("Stopped: {why}")),
    }
    if let Err(ToolError::Failed(why) | ToolError::Transient(why)) = &saved {
        add_line(why.clone());
    }
    match (ending, saved) {
        (Ok(_), Ok(_)) if output.trim().is_empty() => Ok("[No output]".into()),
        (Ok(_), Ok(_)) => Ok(output),
        _ => Err(ToolError::new(output)),
    }
}

/// Memory is measured for the whole process, so a script that ran out in company may not be the one
/// that took it. It runs again alone, which is safe because it has changed nothing yet.
async fn blaming_fairly<F>(attempt: impl Fn() -> F) -> Result<Attempt, ToolError>
where
    F: Future<Output = Result<Attempt, ToolError>>,
{
    let ticket = SCRIPTS_STARTED.fetch_add(1, Ordering::SeqCst) + 1;
    let began_alone = FLOOR.try_write().is_ok();
    let shared = FLOOR.read().await;
    let first = attempt().await?;
    let ran_alone = began_alone && SCRIPTS_STARTED.load(Ordering::SeqCst) == ticket;
    if ran_alone || !matches!(first.ending, Err(Stopped::Memory { .. })) {
        return Ok(first);
    }
    drop((first, shared));
    let _alone = FLOOR.write().await;
    attempt().await
}

async fn attempt(tree: &Tree, script: &str, context: &ToolContext) -> Result<Attempt, ToolError> {
    let files = Arc::new(PosixFs::new(Backend::new(tree.clone(), &context.services)));
    let (shell, script, stop) = (shell(files.clone()), script.to_owned(), CancellationToken::new());
    let _stop_when_dropped = stop.clone().drop_guard();
    let (output, ending) = on_deep_stack(move || execute(shell, &script, &stop)).await??;
    Ok(Attempt { files, output, ending })
}

fn shell(files: Arc<PosixFs<Backend>>) -> Bash {
    let limits = ExecutionLimits::new()
        .timeout(TIME_LIMIT)
        .max_input_bytes(SCRIPT_MAX_BYTES)
        .max_commands(COMMANDS_MAX)
        .max_loop_iterations(LOOP_ITERATIONS_MAX)
        .max_stdout_bytes(STREAM_MAX_BYTES)
        .max_live_intermediate_bytes(STREAM_MAX_BYTES as u64)
        // Time bounds the work, and these two would end an honest pass over a full workspace.
        .max_work_units(u64::MAX)
        .max_aggregate_input_bytes(u64::MAX);
    let builder = Bash::builder().fs(files).limits(limits).session_limits(SessionLimits::unlimited());
    let builder = builder.builtin_filter(|name| !LEFT_OUT.contains(&name));
    builder.username("agent").hostname("workspace").env("HOME", HOME).cwd(HOME).build()
}

/// Gives what the script printed, and its exit code or why it was stopped.
fn execute(
    mut shell: Bash,
    script: &str,
    stop: &CancellationToken,
) -> std::io::Result<(String, Result<i32, Stopped>)> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().thread_stack_size(DEEP_STACK_BYTES).build()?;
    let (flag, watched, baseline) = (shell.cancellation_token(), stop.clone(), resident_bytes());
    let limit_bytes = memory_limit_bytes(function_bytes(), baseline);
    let watcher =
        std::thread::Builder::new().spawn(move || watch(baseline + limit_bytes, &watched, &flag))?;
    // A script that is stopped has no result, so its output is gathered on the way.
    let so_far = Arc::new(Mutex::new(Transcript::default()));
    let (gathering, enough) = (so_far.clone(), shell.cancellation_token());
    let gather = Box::new(move |out: &bashkit::StreamData, err: &bashkit::StreamData| {
        let mut so_far = gathering.lock().unwrap_or_else(PoisonError::into_inner);
        so_far.add([out.as_bytes(), err.as_bytes()]);
        // The interpreter keeps all that a loop prints until the loop ends.
        enough.fetch_or(so_far.total_bytes > OUTPUT_MAX_BYTES, Ordering::Relaxed);
    });
    let result = runtime.block_on(stop.run_until_cancelled(shell.exec_streaming(script, gather)));
    stop.cancel();
    watcher.thread().unpark();
    let so_far = so_far.lock().unwrap_or_else(PoisonError::into_inner);
    let why = match result.unwrap_or(Err(bashkit::Error::Cancelled)) {
        _ if watcher.join().is_ok_and(|out_of_memory| out_of_memory) => Stopped::Memory { limit_bytes },
        Ok(ExecResult { stdout, stderr, exit_code, .. }) => {
            let mut whole = Transcript::default();
            whole.add([stdout.as_bytes(), stderr.as_bytes()]);
            return Ok((whole.text(), Ok(exit_code)));
        }
        Err(_) if so_far.total_bytes > OUTPUT_MAX_BYTES => Stopped::Output,
        Err(error) => Stopped::Interpreter(text::clip(&error.to_string(), REASON_MAX_CHARS)),
    };
    Ok((so_far.text(), Err(why)))
}

/// Waits for `stop` or for too much memory, then ends the script, and gives whether it was the memory.
///
/// The interpreter's own limits leave gaps: a loop's redirected output, for one, piles up until the loop ends.
/// The growth of the whole process leaves none. A busy script sees `flag`, and a sleeping one `stop`.
fn watch(ceiling_bytes: usize, stop: &CancellationToken, flag: &AtomicBool) -> bool {
    let mut out_of_memory = false;
    while !stop.is_cancelled() && !out_of_memory {
        std::thread::park_timeout(WATCH_INTERVAL);
        out_of_memory = !stop.is_cancelled() && resident_bytes() > ceiling_bytes;
    }
    flag.store(true, Ordering::Relaxed);
    stop.cancel();
    out_of_memory
}

/// How much the process may grow. A script is stopped only between commands, and one command can copy
/// all that it holds twice over, so it gets a third of what the function has left.
fn memory_limit_bytes(function_bytes: Option<usize>, resident_bytes: usize) -> usize {
    let share = |total: usize| total.saturating_sub(resident_bytes) / 3;
    function_bytes.map_or(MEMORY_MAX_BYTES, share).clamp(MEMORY_MIN_BYTES, MEMORY_MAX_BYTES)
}

/// `None` outside Lambda.
fn function_bytes() -> Option<usize> {
    Some(settings::optional("AWS_LAMBDA_FUNCTION_MEMORY_SIZE")?.parse::<usize>().ok()? << 20)
}

fn resident_bytes() -> usize {
    memory_stats::memory_stats().map_or(0, |stats| stats.physical_mem)
}

/// The start and the end of some output, however long it is.
#[derive(Default)]
struct Transcript {
    head: Vec<u8>,
    tail: std::collections::VecDeque<u8>,
    total_bytes: usize,
}

impl Transcript {
    const HALF_BYTES: usize = RESULT_MAX_BYTES / 2;

    fn add(&mut self, chunks: [&[u8]; 2]) {
        for chunk in chunks {
            self.total_bytes += chunk.len();
            let (head, rest) = chunk.split_at(chunk.len().min(Self::HALF_BYTES - self.head.len()));
            self.head.extend_from_slice(head);
            self.tail.extend(&rest[rest.len().saturating_sub(Self::HALF_BYTES)..]);
            self.tail.drain(..self.tail.len().saturating_sub(Self::HALF_BYTES));
        }
    }

    fn text(&self) -> String {
        let mut bytes = self.head.clone();
        match self.total_bytes - self.head.len() - self.tail.len() {
            0 => {}
            cut => bytes.extend(format!("\n[Output too long: {cut} bytes were cut here]\n").bytes()),
        }
        bytes.extend(&self.tail);
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Rig, ana, assert_has};

    #[test]
    fn a_script_gets_a_third_of_the_memory_that_its_function_has_left() {
        let limit_mb = |function_mb: Option<usize>, resident_mb: usize| {
            memory_limit_bytes(function_mb.map(|mb| mb << 20), resident_mb << 20) >> 20
        };
        assert_eq!([limit_mb(Some(512), 32), limit_mb(Some(128), 32)], [160, 32]);
        assert_eq!([limit_mb(Some(128), 200), limit_mb(Some(2048), 32), limit_mb(None, 32)], [8, 256, 256]);
    }

    #[tokio::test]
    async fn a_loop_that_prints_without_end_is_stopped_by_its_own_output() {
        let context = Rig::new("", &[]).context(&ana());
        let script = "line=$(seq 10000); while true; do echo \"$line\"; done";
        let ended =
            blaming_fairly(|| async { attempt(&Tree::default(), script, &context).await }).await.unwrap();
        assert!(matches!(ended.ending, Err(Stopped::Output)), "{:?}", ended.ending);
        assert_has(ended.output, "bytes were cut here");
    }

    #[tokio::test]
    async fn a_script_that_runs_out_of_memory_in_company_runs_again_alone() {
        let (context, attempts) = (Rig::new("", &[]).context(&ana()), AtomicU64::new(0));
        let ended = blaming_fairly(|| async {
            let ran = attempt(&Tree::default(), "echo fine", &context).await?;
            if attempts.fetch_add(1, Ordering::SeqCst) > 0 {
                assert!(FLOOR.try_read().is_err());
                return Ok(ran);
            }
            SCRIPTS_STARTED.fetch_add(1, Ordering::SeqCst);
            Ok(Attempt { ending: Err(Stopped::Memory { limit_bytes: 1 }), ..ran })
        });
        assert!(matches!(ended.await.unwrap().ending, Ok(0)));
    }
}
