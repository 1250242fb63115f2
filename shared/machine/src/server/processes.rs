//! The machine's processes, and which command each belongs to.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::{Duration, Instant};
use std::{fs, io};

use rustix::process::{Pid, Signal, kill_process};

/// In each command's environment, so that a process that has left its group and its parent is still known.
pub(super) const MARK: &str = "THREADLINE_COMMAND";
/// Each round stops all that it finds, so only what was being forked just then is left for the next.
const KILL_ROUNDS: usize = 100;
const COLLECTED_WITHIN: Duration = Duration::from_secs(3);

struct Process {
    parent: i32,
    group: i32,
    threads: u32,
    memory_kb: u64,
}

/// How a command's processes are recognised.
#[derive(Clone)]
pub(super) struct Family {
    /// Its shell, which leads a process group.
    pub(super) leader: i32,
    /// The value of [`MARK`].
    pub(super) mark: String,
}

#[derive(Clone, Copy)]
pub(super) struct Usage {
    pub(super) threads: u32,
    pub(super) memory_mb: u64,
}

/// The processes at one moment.
pub(super) struct Census(BTreeMap<i32, Process>);

impl Census {
    pub(super) fn take() -> Self {
        let names = fs::read_dir("/proc").into_iter().flatten().flatten().map(|entry| entry.file_name());
        let pids = names.filter_map(|name| name.to_str()?.parse().ok());
        Self(pids.filter_map(|pid| Some((pid, read(pid)?))).collect())
    }

    /// The server's descendants, which are all that commands have started.
    pub(super) fn everyone(&self) -> BTreeSet<i32> {
        let mut all = self.with_descendants([server()].into());
        all.remove(&server());
        all
    }

    pub(super) fn members(&self, family: &Family) -> BTreeSet<i32> {
        let mark = format!("{MARK}={}", family.mark);
        let has_mark = |pid| {
            let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            environment.split(|byte| *byte == 0).any(|variable| variable == mark.as_bytes())
        };
        let is_member = |pid: &i32| self.0[pid].group == family.leader || has_mark(*pid);
        self.with_descendants(self.everyone().into_iter().filter(is_member).collect())
    }

    pub(super) fn usage(&self, pids: &BTreeSet<i32>) -> Usage {
        let processes = || pids.iter().filter_map(|pid| self.0.get(pid));
        Usage {
            threads: processes().map(|process| process.threads).sum(),
            memory_mb: processes().map(|process| process.memory_kb).sum::<u64>() >> 10,
        }
    }

    /// With the server's own threads, as the kernel counts them.
    pub(super) fn total(&self) -> Usage {
        self.usage(&self.with_descendants([server()].into()))
    }

    /// Counts once what forks share, which until now counts for each of them. It takes far longer than a census.
    pub(super) fn divide_shared_memory(&mut self) {
        let everyone = self.everyone();
        for (pid, process) in self.0.iter_mut().filter(|(pid, _)| everyone.contains(pid)) {
            let share_kb = match Report::read(*pid, "smaps_rollup") {
                Ok(report) => report.number("Pss").saturating_sub(report.number("Pss_File")),
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => continue,
                Err(_) => 0,
            };
            process.memory_kb = process.memory_kb.min(share_kb);
        }
    }

    fn with_descendants(&self, mut pids: BTreeSet<i32>) -> BTreeSet<i32> {
        loop {
            let before = pids.len();
            for (pid, process) in &self.0 {
                if pids.contains(&process.parent) {
                    pids.insert(*pid);
                }
            }
            if pids.len() == before {
                return pids;
            }
        }
    }
}

/// Kills whom `choose` names. They are all stopped first, so that none forks or loses its parent meanwhile.
pub(super) fn kill_all(choose: impl Fn(&Census) -> BTreeSet<i32>) {
    let mut stopped = BTreeSet::new();
    for _ in 0..KILL_ROUNDS {
        let found: Vec<_> = choose(&Census::take()).into_iter().filter(|pid| stopped.insert(*pid)).collect();
        if found.is_empty() {
            break;
        }
        signal(found, Signal::Stop);
    }
    signal(stopped, Signal::Kill);
}

/// The kernel counts a killed process toward the limit until it has been collected.
pub(super) fn wait_for_the_killed() {
    let began = Instant::now();
    let any_is_left = |census: Census| census.everyone().iter().any(|pid| census.0[pid].threads == 0);
    while began.elapsed() < COLLECTED_WITHIN && any_is_left(Census::take()) {
        thread::sleep(Duration::from_millis(2));
    }
}

fn signal(pids: impl IntoIterator<Item = i32>, signal: Signal) {
    pids.into_iter().filter_map(Pid::from_raw).for_each(|pid| _ = kill_process(pid, signal));
}

fn server() -> i32 {
    std::process::id() as i32
}

fn read(pid: i32) -> Option<Process> {
    let status = Report::read(pid, "status").ok()?;
    let (parent, group) = (status.number("PPid") as i32, status.number("NSpgid") as i32);
    // What a killed process still holds is about to be free, and nobody else is to be ended for it.
    let pending = u64::from_str_radix(status.word("ShdPnd"), 16).unwrap_or(0);
    if pending & (1 << (Signal::Kill as u32 - 1)) != 0 {
        return Some(Process { parent, group, threads: 0, memory_kb: 0 });
    }
    let memory_kb = status.number("RssAnon") + status.number("RssShmem");
    Some(Process { parent, group, threads: status.number("Threads") as u32, memory_kb })
}

/// One of a process's files of `Name: value` lines.
struct Report(String);

impl Report {
    fn read(pid: i32, file: &str) -> io::Result<Self> {
        // A program's name is in there, and need not be UTF-8.
        Ok(Self(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}"))?).into_owned()))
    }

    fn word(&self, name: &str) -> &str {
        let value = self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.and_then(|value| value.split_whitespace().next()).unwrap_or_default()
    }

    fn number(&self, name: &str) -> u64 {
        self.word(name).parse().unwrap_or(0)
    }
}
