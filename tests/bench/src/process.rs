//! A child process, and what it has used.

use std::fs::{self, File};
use std::path::{self, Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

/// The unit of /proc's CPU times, which Linux fixes.
const TICK: Duration = Duration::from_millis(10);
const LOG_TAIL_LINES: usize = 12;

/// How to start a process. It inherits no variable, so no real key or address can reach it.
pub(crate) struct Launch {
    command: Command,
    log: PathBuf,
}

impl Launch {
    /// `dir` is the working folder, the home folder and the place of the log.
    pub(crate) fn new(program: &Path, dir: &Path) -> Result<Self> {
        let mut command = Command::new(path::absolute(program)?);
        command.current_dir(dir).env_clear().env("HOME", dir).stdin(Stdio::null()).envs([
            ("AWS_ACCESS_KEY_ID", "bench"),
            ("AWS_SECRET_ACCESS_KEY", "bench"),
            ("AWS_REGION", "us-east-1"),
            ("AWS_ENDPOINT_URL", "http://127.0.0.1:1"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ]);
        Ok(Self { command, log: dir.join("output.log") })
    }

    pub(crate) fn node(node: &Path, script: &Path, dir: &Path) -> Result<Self> {
        let mut launch = Self::new(node, dir)?;
        launch.command.arg(path::absolute(script)?).env("NODE_ENV", "production");
        Ok(launch)
    }

    pub(crate) fn args(mut self, args: &[&str]) -> Self {
        self.command.args(args);
        self
    }

    pub(crate) fn env(mut self, variables: &[(&str, &str)]) -> Self {
        self.command.envs(variables.iter().copied());
        self
    }

    /// Runs it to its end, and gives its standard output.
    pub(crate) fn output(mut self) -> Result<String> {
        let output = self.command.output()?;
        ensure!(output.status.success(), "the command failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    pub(crate) fn spawn(&mut self) -> Result<Process> {
        let log = File::options().create(true).append(true).open(&self.log)?;
        let child = self.command.stdout(log.try_clone()?).stderr(log).spawn();
        let child =
            child.with_context(|| format!("cannot start {}", self.command.get_program().display()))?;
        Ok(Process { child, log: self.log.clone() })
    }
}

/// Killed when dropped.
pub(crate) struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// `kill -9`.
    pub(crate) fn kill(&mut self) {
        // Either fails only if the process is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub(crate) fn ensure_alive(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            Some(status) => bail!("the process ended with {status}"),
            None => Ok(()),
        }
    }

    /// Adds the end of the process's output to an error.
    pub(crate) fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n");
        anyhow::anyhow!("{error:#}\nIts last output:\n{tail}")
    }

    pub(crate) fn cpu_time(&self) -> Result<Duration> {
        cpu_time(self.child.id())
    }

    pub(crate) fn memory_mib(&self) -> Result<f64> {
        self.status_mib("VmRSS:")
    }

    pub(crate) fn peak_memory_mib(&self) -> Result<f64> {
        self.status_mib("VmHWM:")
    }

    fn status_mib(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let kib = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
        Ok(kib.context("the process has ended")?.trim().parse::<f64>()? / 1024.0)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// User and system time, over all threads.
pub(crate) fn cpu_time(pid: u32) -> Result<Duration> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let (_, after_name) = stat.rsplit_once(") ").context("unreadable /proc/PID/stat")?;
    let ticks = after_name.split(' ').skip(11).take(2).map(str::parse::<u32>).sum::<Result<u32, _>>()?;
    Ok(TICK * ticks)
}
