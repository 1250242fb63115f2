//! What the commands of one call share.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use super::files::LineReader;
use super::limits::{StopSignal, Stopped};

const WARNINGS_MAX: usize = 10;

pub(super) struct Call {
    pub(super) stop: Arc<StopSignal>,
    began: (SystemTime, Instant),
    /// When the time limit ends. It is set once the script starts, which may be after other jobs.
    deadline: OnceLock<Instant>,
    warnings: Mutex<BTreeSet<String>>,
    /// The inputs of `while read` loops, by number.
    pub(super) line_readers: Mutex<Vec<LineReader>>,
    /// The names of the interpreter's builtins, ours among them.
    builtins: OnceLock<HashSet<String>>,
    /// The next file that is read is a script if it has one of these names.
    script_names: Mutex<Vec<String>>,
    /// Whether the script or a file had a U+FFFD of its own.
    read_replacement: AtomicBool,
    /// Whether the script or a file had a Windows line end.
    read_carriage_return: AtomicBool,
}

impl Call {
    pub(super) fn new(now: SystemTime) -> Self {
        Self {
            stop: Arc::default(),
            began: (now, Instant::now()),
            deadline: OnceLock::new(),
            warnings: Mutex::default(),
            line_readers: Mutex::default(),
            builtins: OnceLock::new(),
            script_names: Mutex::default(),
            read_replacement: AtomicBool::default(),
            read_carriage_return: AtomicBool::default(),
        }
    }

    pub(super) fn now(&self) -> SystemTime {
        self.began.0 + self.began.1.elapsed()
    }

    pub(super) fn start_timer(&self, limit: Duration) {
        self.deadline.get_or_init(|| Instant::now() + limit);
    }

    pub(super) fn time_left(&self) -> Duration {
        self.deadline.get().map_or(super::TIME_LIMIT, |end| end.saturating_duration_since(Instant::now()))
    }

    /// Ends the whole call, since a pipeline or a substitution would hide the command's exit code.
    pub(super) fn fail(&self, why: Stopped) -> bashkit::Error {
        self.stop.trigger(why);
        bashkit::Error::Cancelled
    }

    /// Tells the model of something that a real machine would have done, even past `2>/dev/null`.
    pub(super) fn warn(&self, line: &str) {
        let mut warnings = self.warnings.lock();
        if warnings.len() < WARNINGS_MAX {
            warnings.insert(line.trim_end().to_owned());
        }
    }

    pub(super) fn set_builtins(&self, names: Vec<String>) {
        self.builtins.get_or_init(|| names.into_iter().collect());
    }

    pub(super) fn is_builtin(&self, name: &str) -> bool {
        self.builtins.get().is_some_and(|names| names.contains(name))
    }

    /// Says that one of these files is about to be read as a script. With no paths, says that none is.
    pub(super) fn expect_script(&self, paths: &[String]) {
        let names = paths.iter().filter_map(|path| path.rsplit('/').next());
        *self.script_names.lock() = names.filter(|name| !name.is_empty()).map(str::to_owned).collect();
    }

    pub(super) fn is_expected_script(&self, path: &Path) -> bool {
        self.script_names.lock().iter().any(|name| path.ends_with(name))
    }

    pub(super) fn note_read(&self, bytes: &[u8]) {
        self.read_replacement.fetch_or(has_replacement(bytes), Ordering::Relaxed);
        self.read_carriage_return.fetch_or(bytes.contains(&b'\r'), Ordering::Relaxed);
    }

    pub(super) fn has_read_carriage_return(&self) -> bool {
        self.read_carriage_return.load(Ordering::Relaxed)
    }

    /// Whether this text has a U+FFFD that came from nowhere, which is how a lost byte shows.
    pub(super) fn has_lost_bytes(&self, bytes: &[u8]) -> bool {
        !self.read_replacement.load(Ordering::Relaxed) && has_replacement(bytes)
    }

    pub(super) fn note_written(&self, bytes: &[u8]) {
        if self.has_lost_bytes(bytes) {
            self.warn("bash: bytes that are not UTF-8 were replaced. Convert the text first, with iconv");
        }
    }

    /// Adds the warnings that the output does not already show.
    pub(super) fn append_warnings(&self, stdout: &[u8], stderr: &mut Vec<u8>) {
        for warning in self.warnings.lock().iter() {
            if ![stdout, stderr].iter().any(|shown| String::from_utf8_lossy(shown).contains(warning)) {
                if stderr.last().is_some_and(|last| *last != b'\n') {
                    stderr.push(b'\n');
                }
                stderr.extend(warning.bytes().chain(*b"\n"));
            }
        }
    }
}

fn has_replacement(bytes: &[u8]) -> bool {
    bytes.contains(&0xBD)
        && std::str::from_utf8(bytes).is_ok_and(|text| text.contains(char::REPLACEMENT_CHARACTER))
}
