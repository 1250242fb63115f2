//! Running each command once, within its limits, and keeping its outcome until it is fetched.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io::{self, ErrorKind, PipeReader, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, WaitId, WaitOptions, WaitidOptions, waitid, waitpid};

use super::output::Output;
use super::processes::{self, Census, Family, MARK, Usage};
use crate::wire::{Command, Limits, OUTPUT_MAX_BYTES};

const CHECK_EVERY: Duration = Duration::from_millis(100);
/// A fetched outcome is wanted again only if the answer was lost, or its reader died.
const FETCHED_OUTPUTS_KEPT: usize = 8;
/// The most that a pipe can hold.
const PIPE_MAX_BYTES: usize = 1 << 20;
/// A few processes and threads of the server's come and go between a refused fork and the next census.
const PROCESS_MARGIN: u32 = 4;
const CANCELLED: &str = "it was cancelled";

/// Where tools are told to keep what is not worth storing, below `/scratch`.
const SCRATCH_VARIABLES: [(&str, &str); 7] = [
    ("TMPDIR", "tmp"),
    ("XDG_CACHE_HOME", "cache"),
    ("XDG_DATA_HOME", "data"),
    ("MPLCONFIGDIR", "cache/matplotlib"),
    ("PYTHONUSERBASE", "python"),
    ("npm_config_cache", "cache/npm"),
    ("GOPATH", "go"),
];
/// Each gives way to the image's own value.
const DEFAULT_VARIABLES: [(&str, &str); 8] = [
    ("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
    ("LANG", "C.UTF-8"),
    ("TERM", "dumb"),
    ("USER", "agent"),
    ("MPLBACKEND", "Agg"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("EMAIL", "agent@localhost"),
    // What a script printed before it met a limit is not to be lost in its buffer.
    ("PYTHONUNBUFFERED", "1"),
];

#[derive(Clone)]
pub(super) struct Outcome {
    pub(super) ending: Result<i32, String>,
    pub(super) output: Vec<u8>,
    pub(super) notes: Vec<String>,
    pub(super) is_broken: bool,
}

impl Outcome {
    fn unstarted(why: impl Into<String>) -> Self {
        Self { ending: Err(why.into()), output: Vec::new(), notes: Vec::new(), is_broken: false }
    }

    fn of_failed_start(error: &io::Error) -> Self {
        // An earlier command has removed or locked what the shell needs, and no later one could put it back.
        let is_broken = matches!(
            error.kind(),
            ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::PermissionDenied
        );
        Self { is_broken, ..Self::unstarted(format!("it could not start: {error}")) }
    }
}

struct Running {
    family: Family,
    seconds: u32,
    pipe: PipeReader,
    /// `None` once the command has ended. What it left running then prints to nowhere.
    output: Mutex<Option<Output>>,
    stopped_because: Mutex<Option<String>>,
}

#[derive(Default)]
struct Table {
    running: HashMap<String, Arc<Running>>,
    ended: HashMap<String, Outcome>,
    fetched: VecDeque<String>,
    /// The latest command's, which also hold for whatever is left running.
    limits: Option<Limits>,
}

pub(super) struct Commands {
    root: PathBuf,
    has_machine: bool,
    table: Mutex<Table>,
    one_ended: Condvar,
    /// Why background processes were ended, until a command has said so. It is held while limits are enforced.
    unreported: Mutex<Option<String>>,
}

impl Commands {
    pub(super) fn new(root: PathBuf, has_machine: bool) -> Arc<Self> {
        let (table, one_ended, unreported) = Default::default();
        Arc::new(Self { root, has_machine, table, one_ended, unreported })
    }

    /// Starts the command unless its id is known, and gives its outcome if it ends within `wait`.
    pub(super) fn run(self: &Arc<Self>, command: Command, wait: Duration) -> Option<Outcome> {
        let (mut table, id) = (self.table.lock(), command.id.clone());
        if !table.running.contains_key(&id) && !table.ended.contains_key(&id) {
            table.limits = Some(command.limits);
            match self.start(command) {
                Ok(running) => drop(table.running.insert(id.clone(), running)),
                Err(error) => drop(table.ended.insert(id.clone(), Outcome::of_failed_start(&error))),
            }
        }
        let mut table = self.wait_for(table, &id, wait);
        let outcome = table.ended.get(&id)?.clone();
        table.note_fetched(id);
        Some(outcome)
    }

    pub(super) fn is_running_after(&self, id: &str, wait: Duration) -> bool {
        self.wait_for(self.table.lock(), id, wait).running.contains_key(id)
    }

    fn wait_for<'a>(
        &self,
        mut table: MutexGuard<'a, Table>,
        id: &str,
        wait: Duration,
    ) -> MutexGuard<'a, Table> {
        self.one_ended.wait_while_for(&mut table, |table| table.running.contains_key(id), wait);
        table
    }

    pub(super) fn kill(&self, id: &str) {
        let mut table = self.table.lock();
        let running = table.running.get(id).cloned();
        if running.is_none() {
            table.ended.entry(id.to_owned()).or_insert_with(|| Outcome::unstarted(CANCELLED));
        }
        // Nobody is going to fetch it.
        table.note_fetched(id.to_owned());
        drop(table);
        if let Some(running) = running {
            running.stop(CANCELLED.to_owned(), |census| census.members(&running.family));
        }
    }

    /// Collects the processes whose parents have gone, which count toward the limit until then.
    pub(super) fn reap_orphans(&self) {
        loop {
            // This only looks, since a command's own shell is left for the thread that waits for it.
            if waitid(WaitId::All, WaitidOptions::EXITED | WaitidOptions::NOWAIT).is_err() {
                thread::sleep(CHECK_EVERY);
                continue;
            }
            let is_leader = |pid| self.table.lock().running.values().any(|it| it.family.leader == pid);
            let others = Census::take().everyone().into_iter().filter(|pid| !is_leader(*pid));
            others.filter_map(Pid::from_raw).for_each(|pid| _ = waitpid(Some(pid), WaitOptions::NOHANG));
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// Holds the machine to its limits, whether or not a command is running.
    pub(super) fn guard(&self) {
        loop {
            thread::sleep(CHECK_EVERY);
            let has_children =
                waitid(WaitId::All, WaitidOptions::EXITED | WaitidOptions::NOWAIT | WaitidOptions::NOHANG)
                    .is_ok();
            if has_children {
                self.enforce_limits();
            }
        }
    }

    fn start(self: &Arc<Self>, command: Command) -> io::Result<Arc<Running>> {
        let (pipe, writer) = io::pipe()?;
        let mark = format!("{}-{}", std::process::id(), command.id);
        let mut shell = self.shell(&command);
        shell.env(MARK, &mark).stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer.try_clone()?);
        let child = shell.process_group(0).spawn()?;
        let running = Arc::new(Running {
            family: Family { leader: child.id() as i32, mark },
            seconds: command.limits.seconds,
            pipe,
            output: Mutex::new(Some(Output::new(OUTPUT_MAX_BYTES))),
            stopped_because: Mutex::default(),
        });
        let (watched, waiting) = (running.clone(), (self.clone(), running.clone()));
        let threads = thread::Builder::new().spawn(move || watched.watch()).and_then(|_| {
            thread::Builder::new().spawn(move || {
                waiting.0.wait(command.id, &waiting.1, child);
                // While this is open the watcher goes on, even for a script that has closed its output.
                drop(writer);
            })
        });
        threads.inspect_err(|_| processes::kill_all(|census| census.members(&running.family)))?;
        Ok(running)
    }

    fn shell(&self, command: &Command) -> std::process::Command {
        let mut shell = std::process::Command::new("/bin/bash");
        if self.has_machine {
            // The limit is the commands' alone, so that the server can still answer when they have reached it.
            let limited = format!(
                "ulimit -u {} -c 0 2>&-; echo 1000 2>&- >/proc/self/oom_score_adj; exec /bin/bash -c -- \"$0\" bash",
                command.limits.processes
            );
            shell.args(["-c", &limited, &command.script]);
        } else {
            shell.args(["-c", "--", &command.script, "bash"]);
        }
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"AWS_"))
        {
            shell.env_remove(name);
        }
        let (home, scratch) = (self.root.join("workspace"), self.root.join("scratch"));
        _ = fs::create_dir_all(scratch.join("tmp"));
        shell.envs(DEFAULT_VARIABLES.into_iter().filter(|(name, _)| std::env::var_os(name).is_none()));
        shell.envs(SCRATCH_VARIABLES.map(|(name, folder)| (name, scratch.join(folder))));
        shell.env("HOME", &home).envs(&command.environment).current_dir(home);
        shell
    }

    /// When the machine is full, background processes end, and so does the largest command unless they outweigh it.
    fn enforce_limits(&self) {
        let mut unreported = self.unreported.lock();
        let limits = self.table.lock().limits.filter(|_| self.has_machine);
        let Some(Limits { processes, memory_mb, .. }) = limits else { return };
        let mut census = Census::take();
        if census.total().memory_mb > memory_mb.into() {
            census.divide_shared_memory();
        }
        let (limit, weight): (_, fn(Usage) -> u64) = match census.total() {
            total if total.threads + PROCESS_MARGIN >= processes => {
                (format!("{processes} processes and threads"), |usage| usage.threads.into())
            }
            total if total.memory_mb > memory_mb.into() => {
                (format!("{memory_mb} MB of memory"), |usage| usage.memory_mb)
            }
            _ => return,
        };
        // They are listed after each census, so that a command that has just begun is not taken for a stray.
        let commands = || Vec::from_iter(self.table.lock().running.values().cloned());
        let background = |census: &Census| {
            &census.everyone() - &commands().iter().flat_map(|it| census.members(&it.family)).collect()
        };
        let weighed =
            commands().into_iter().map(|it| (weight(census.usage(&census.members(&it.family))), it));
        match weighed.max_by_key(|(weight, _)| *weight) {
            Some((heaviest, command)) if heaviest >= weight(census.usage(&background(&census))) => command
                .stop(
                    format!("it reached the machine's limit of {limit}. Background processes were ended too"),
                    |census| &background(census) | &census.members(&command.family),
                ),
            _ => {
                *unreported = Some(format!(
                    "Background processes reached the machine's limit of {limit}, and were ended"
                ));
                processes::kill_all(background);
            }
        }
    }

    fn wait(&self, id: String, running: &Running, mut child: Child) {
        let status = child.wait();
        // What it leaves running must not keep the next command from starting.
        self.enforce_limits();
        running.read_output();
        let (output, lost_bytes) = running.output.lock().take().map(Output::finish).unwrap_or_default();
        let ending = match (running.stopped_because.lock().take(), status) {
            (Some(why), _) => Err(why),
            (None, Ok(status)) => Ok(status.code().unwrap_or(128 + status.signal().unwrap_or_default())),
            (None, Err(error)) => Err(format!("its end was not seen: {error}")),
        };
        if self.has_machine && (ending.is_err() || self.unreported.lock().is_some()) {
            processes::wait_for_the_killed();
        }
        let lost = format!(
            "Only the first and last {} MB of the output were kept. Send it to a file to have it all",
            OUTPUT_MAX_BYTES >> 21
        );
        let notes =
            (lost_bytes > 0).then_some(lost).into_iter().chain(self.unreported.lock().take()).collect();
        let mut table = self.table.lock();
        table.running.remove(&id);
        table.ended.insert(id, Outcome { ending, output, notes, is_broken: false });
        self.one_ended.notify_all();
    }
}

impl Table {
    /// Frees old output. The ids stay, so that no command ever runs twice.
    fn note_fetched(&mut self, id: String) {
        self.fetched.retain(|known| *known != id);
        self.fetched.push_back(id);
        if self.fetched.len() > FETCHED_OUTPUTS_KEPT
            && let Some(old) = self.fetched.pop_front().and_then(|old| self.ended.get_mut(&old))
        {
            old.output = Vec::new();
            old.notes = vec!["The machine no longer has this command's output".into()];
        }
    }
}

impl Running {
    /// Reads the output until nothing holds the pipe, and stops the command when its time is up.
    fn watch(&self) {
        let began = Instant::now();
        while self.read_output() {
            if began.elapsed().as_secs() >= self.seconds.into() && self.output.lock().is_some() {
                let why = format!("it reached its time limit of {} s", self.seconds);
                self.stop(why, |census| census.members(&self.family));
            }
            self.has_output_within(CHECK_EVERY);
        }
    }

    fn stop(&self, why: String, choose: impl Fn(&Census) -> BTreeSet<i32>) {
        // This is held throughout, so that the command is not reported as ended while some of it lives.
        let mut because = self.stopped_because.lock();
        because.get_or_insert(why);
        processes::kill_all(choose);
    }

    fn has_output_within(&self, wait: Duration) -> bool {
        poll(&mut [PollFd::new(&self.pipe, PollFlags::IN)], wait.as_millis() as i32)
            .is_ok_and(|ready| ready > 0)
    }

    /// Takes what is in the pipe now, without waiting. Gives whether more can come.
    fn read_output(&self) -> bool {
        let (mut output, mut buffer, mut taken) = (self.output.lock(), [0; 64 << 10], 0);
        while taken < PIPE_MAX_BYTES && self.has_output_within(Duration::ZERO) {
            match (&self.pipe).read(&mut buffer) {
                Ok(0) | Err(_) => return false,
                Ok(count) => {
                    output.iter_mut().for_each(|output| output.add(&buffer[..count]));
                    taken += count;
                }
            }
        }
        true
    }
}
