//! Time and memory limits, enforced from outside the thread that does the work.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::TIME_LIMIT;

/// The stack of a job's thread. It is only reserved, so pages that are never touched cost no memory.
pub(super) const DEEP_STACK_BYTES: usize = 256 << 20;
/// The most that a call may print.
pub(super) const OUTPUT_MAX_BYTES: usize = 16 << 20;
/// The most that one command may put into a pipe or a file.
pub(super) const STREAM_MAX_BYTES: usize = 64 << 20;
const MEMORY_MIN_BYTES: usize = 8 << 20;
pub(super) const MEMORY_MAX_BYTES: usize = 512 << 20;
const WATCH_INTERVAL: Duration = Duration::from_millis(5);
/// How long work that was told to stop is waited for. A thread cannot be killed.
const GRACE: Duration = Duration::from_secs(1);

/// Memory is measured for the whole process, so one job runs at a time, as in a Lambda function.
static JOB_LOCK: Mutex<()> = Mutex::new(());

/// Why work ended early. None of these is worth a retry with the same input.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stopped {
    #[error("it was cancelled")]
    Cancelled,
    #[error("the limit of {} seconds for time was exceeded", TIME_LIMIT.as_secs())]
    Time,
    #[error("the limit of {} MB for memory was exceeded", .limit_bytes >> 20)]
    Memory { limit_bytes: usize },
    #[error("the limit of {} MB for output was exceeded. Send it to a file, or print less", OUTPUT_MAX_BYTES >> 20)]
    Output,
    /// Any other limit, named in the text.
    #[error("{0}")]
    Limit(String),
    #[error("{0}")]
    Failed(String),
}

impl Stopped {
    pub(super) fn not_utf8() -> Self {
        let why = "text that is not UTF-8 cannot be held in a variable or an argument here";
        Self::Failed(format!("{why}. Convert it first, as with `iconv -f cp1252 -t utf-8`, or use python3"))
    }
}

/// Runs busy, greedy or deeply recursive work on its own thread, within a script's time and memory limits.
///
/// Work that passes a limit is abandoned and not killed, so it must still bound what it allocates.
/// Do not call this from a shell command, which would deadlock, since one job runs at a time.
pub(crate) async fn run_capped<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Stopped> {
    Limits::default().enforce(Arc::default(), &CancellationToken::new(), work).await
}

/// Ends a job, from inside or outside. The first reason given is the one that is reported.
#[derive(Default)]
pub(super) struct StopSignal {
    why: OnceLock<Stopped>,
    /// An interpreter that is waiting is stopped by this token, and a busy one by its flag in `flags`.
    token: CancellationToken,
    flags: Mutex<Vec<Weak<AtomicBool>>>,
}

impl StopSignal {
    pub(super) fn trigger(&self, why: Stopped) {
        self.why.get_or_init(|| why);
        self.token.cancel();
        self.flags
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|flag| flag.store(true, Ordering::Relaxed));
    }

    pub(super) fn check(&self) -> Result<(), Stopped> {
        self.why.get().cloned().map_or(Ok(()), Err)
    }

    /// Registers an interpreter's cancellation flag, to be set when the job is stopped.
    pub(super) fn register_flag(&self, flag: &Arc<AtomicBool>) {
        let mut flags = self.flags.lock();
        flags.retain(|flag| flag.strong_count() > 0);
        flags.push(Arc::downgrade(flag));
    }

    pub(super) async fn unless_stopped<T>(
        &self,
        work: impl Future<Output = bashkit::Result<T>>,
    ) -> bashkit::Result<T> {
        self.token.run_until_cancelled(work).await.unwrap_or(Err(bashkit::Error::Cancelled))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub(super) time: Duration,
    /// How much the process may grow.
    pub(super) memory_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        let function_mb = std::env::var("AWS_LAMBDA_FUNCTION_MEMORY_SIZE").ok();
        let function_bytes = function_mb.and_then(|mb| mb.parse::<usize>().ok()).map(|mb| mb << 20);
        Self { time: TIME_LIMIT, memory_bytes: memory_limit_bytes(function_bytes, resident_bytes()) }
    }
}

impl Limits {
    pub(super) async fn enforce<T: Send + 'static>(
        self,
        stop: Arc<StopSignal>,
        cancel: &CancellationToken,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        let cancel = cancel.child_token();
        let _cancel_when_dropped = cancel.clone().drop_guard();
        // A blocking task also keeps a simulated clock from running ahead of the work.
        let watched = tokio::task::spawn_blocking(move || self.watch(&stop, &cancel, work));
        watched.await.unwrap_or_else(|error| Err(Stopped::Failed(error.to_string())))
    }

    fn watch<T: Send + 'static>(
        self,
        stop: &StopSignal,
        cancel: &CancellationToken,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        let _only_job = JOB_LOCK.lock();
        if cancel.is_cancelled() {
            return Err(Stopped::Cancelled);
        }
        let (began, ceiling_bytes) = (Instant::now(), resident_bytes() + self.memory_bytes);
        let (sender, result) = mpsc::channel();
        let thread = std::thread::Builder::new().stack_size(DEEP_STACK_BYTES);
        thread
            .spawn(move || drop(sender.send(work())))
            .map_err(|error| Stopped::Failed(error.to_string()))?;
        loop {
            match result.recv_timeout(WATCH_INTERVAL) {
                Ok(value) => return stop.check().map(|()| value),
                Err(RecvTimeoutError::Disconnected) => stop.trigger(Stopped::Failed("it crashed".into())),
                _ if cancel.is_cancelled() => stop.trigger(Stopped::Cancelled),
                _ if began.elapsed() > self.time => stop.trigger(Stopped::Time),
                _ if resident_bytes() > ceiling_bytes => {
                    stop.trigger(Stopped::Memory { limit_bytes: self.memory_bytes });
                }
                _ => {}
            }
            if let Err(why) = stop.check() {
                drop(result.recv_timeout(GRACE));
                return Err(why);
            }
        }
    }
}

/// A script is stopped only between commands, and one command can copy all that it holds twice over,
/// so it gets a third of what the function has left. `function_bytes` is `None` outside Lambda.
fn memory_limit_bytes(function_bytes: Option<usize>, resident_bytes: usize) -> usize {
    let share = |total: usize| total.saturating_sub(resident_bytes) / 3;
    function_bytes.map_or(MEMORY_MAX_BYTES, share).clamp(MEMORY_MIN_BYTES, MEMORY_MAX_BYTES)
}

fn resident_bytes() -> usize {
    memory_stats::memory_stats().map_or(0, |stats| stats.physical_mem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_gets_a_third_of_the_memory_that_its_function_has_left() {
        let limit_mb = |function_mb: Option<usize>, resident_mb: usize| {
            memory_limit_bytes(function_mb.map(|mb| mb << 20), resident_mb << 20) >> 20
        };
        assert_eq!([limit_mb(Some(512), 32), limit_mb(Some(128), 32)], [160, 32]);
        assert_eq!([limit_mb(Some(128), 200), limit_mb(Some(2048), 32), limit_mb(None, 32)], [8, 512, 512]);
    }

    #[tokio::test]
    async fn capped_work_that_panics_is_reported_and_the_next_job_runs() {
        let crashed: Result<(), _> = run_capped(|| panic!("a parser's bug")).await;
        assert_eq!(crashed, Err(Stopped::Failed("it crashed".into())));
        assert_eq!(run_capped(|| 7).await, Ok(7));
    }
}
