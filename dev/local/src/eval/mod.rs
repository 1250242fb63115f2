//! `threadline eval`: plays the cases in `evals/` against the agent, with its real model.
//!
//! Each run has functions, storage and a simulated Slack of its own. Of the outside world it reaches the model,
//! and what its case lists as `live`.

mod calls;
mod case;
mod check;
mod judge;
mod log;
mod read;
mod report;
pub(crate) mod save;
mod show;
mod stage;
mod stubs;
mod subject;
#[cfg(test)]
mod tests;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;

use tokio_util::sync::CancellationToken;
use walkdir::WalkDir;

use self::case::Case;
use self::read::Reader;

pub use self::report::{CaseReport, Failure, Line, LineKind, Report, Run};
pub use self::subject::{EvalError, Subject};

const FOLDER: &str = "evals";
/// This folder holds what cases attach, so a TOML file in it is not a case.
const FILES_FOLDER: &str = "files";
/// The functions' futures are large in a build without optimisation.
const STACK_BYTES: usize = 16 << 20;

/// Where an agent's cases are: beside its folder, unless only the folder itself has some.
pub fn folder_of(agent_dir: &Path) -> PathBuf {
    let beside = crate::folder_beside(agent_dir, FOLDER);
    let inside = agent_dir.join(FOLDER);
    if inside.is_dir() && !beside.is_dir() { inside } else { beside }
}

/// The cases of a folder, read and checked against an agent.
pub struct Suite {
    subject: Subject,
    /// Each with the start of its report, which has the problems of one that cannot be read.
    cases: Vec<(CaseReport, Option<Case>)>,
}

#[derive(Clone, Copy)]
pub struct RunOptions {
    pub repeat: NonZeroUsize,
    /// How many runs go on at once.
    pub jobs: NonZeroUsize,
    /// The share of its runs that a case must pass.
    pub pass_percent: u8,
}

pub enum Progress<'a> {
    RunEnded,
    /// Cases end in the order of their names.
    CaseEnded(&'a CaseReport),
}

impl Suite {
    /// Reads the cases whose names or paths contain one of `filters`, or all if there is none.
    pub fn read(folder: &Path, filters: &[String], subject: Subject) -> Result<Self, EvalError> {
        let mut files = case_files(folder)?;
        let selects = |filter: &String, (name, path): &(String, PathBuf)| {
            name.to_lowercase().contains(&filter.to_lowercase())
                || Path::new(filter).ends_with(path)
                || path.ends_with(filter)
        };
        if let Some(unmatched) = filters.iter().find(|filter| !files.iter().any(|file| selects(filter, file)))
        {
            return Err(EvalError::NoMatch(unmatched.clone()));
        }
        files.retain(|file| filters.is_empty() || filters.iter().any(|filter| selects(filter, file)));

        let (abilities, operations) = (subject.abilities(), read::operations_of(&subject.agent));
        let read = |(name, path): (String, PathBuf)| {
            let mut report = CaseReport { name, file: path.display().to_string(), ..CaseReport::default() };
            let reader =
                Reader { agent: &subject.agent, abilities: &abilities, operations: &operations, path: &path };
            let case = std::fs::read(&path)
                .map_err(|cause| format!("{}: cannot be read: {cause}", report.file))
                .and_then(|bytes| reader.read(bytes).map_err(|problems| problems.to_string()));
            report
                .problems
                .extend(case.as_ref().err().iter().flat_map(|text| text.lines()).map(str::to_owned));
            (report, case.ok())
        };
        let cases = files.into_iter().map(read).collect();
        Ok(Self { subject, cases })
    }

    /// How many cases can be run.
    pub fn runnable(&self) -> usize {
        self.cases.iter().filter(|(_, case)| case.is_some()).count()
    }

    /// Runs the cases on threads of their own, and blocks until all have ended.
    pub fn run(&self, options: RunOptions, mut tell: impl FnMut(Progress<'_>)) -> Result<Report, EvalError> {
        let repeat = options.repeat.get();
        let cases = self.cases.iter().enumerate().filter_map(|(at, (_, case))| Some((at, case.as_ref()?)));
        let runs: Vec<_> = cases.flat_map(|case| std::iter::repeat_n(case, repeat)).collect();
        let (next, over, (sender, ended)) = (AtomicUsize::new(0), CancellationToken::new(), mpsc::channel());
        let work = async |sender: mpsc::Sender<_>| {
            while let Some((at, case)) = runs.get(next.fetch_add(1, Ordering::Relaxed)) {
                let _ = sender.send((*at, Box::pin(stage::play(&self.subject, case)).await));
            }
            drop(sender);
            // The tools' HTTP clients are shared, so another thread may be using a connection that this one drives.
            std::future::pending::<()>().await;
        };

        let mut reports: Vec<_> = self.cases.iter().map(|(report, _)| report.clone()).collect();
        std::thread::scope(|scope| {
            let _stop = over.clone().drop_guard();
            for _ in 0..options.jobs.get().min(runs.len()) {
                let (sender, work, over) = (sender.clone(), &work, &over);
                std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, move || {
                    match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                        Ok(runtime) => _ = runtime.block_on(over.run_until_cancelled(work(sender))),
                        Err(error) => _ = sender.send((0, Err(error.into()))),
                    }
                })?;
            }
            drop(sender);
            for at in 0..reports.len() {
                while reports[at].problems.is_empty() && reports[at].runs.len() < repeat {
                    let (of, run) = ended.recv().expect("a thread that runs cases has panicked");
                    reports[of].runs.push(run?);
                    tell(Progress::RunEnded);
                }
                let report = &mut reports[at];
                report.pass_rate = report.passes() as f64 / repeat as f64;
                report.passed = report.problems.is_empty()
                    && 100 * report.passes() >= usize::from(options.pass_percent) * repeat;
                tell(Progress::CaseEnded(report));
            }
            Ok::<_, EvalError>(())
        })?;
        let agent = &self.subject.agent;
        Ok(Report {
            agent: agent.name.clone(),
            model: agent.model.name.clone(),
            instructions: agent.instructions.clone(),
            cases: reports,
        })
    }
}

/// Each case's name and path, in the order of the names. A name is the path from `folder`, without `.toml`.
fn case_files(folder: &Path) -> Result<Vec<(String, PathBuf)>, EvalError> {
    let is_wanted = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        !name.starts_with(['.', '#', '~']) && !name.eq_ignore_ascii_case(FILES_FOLDER)
    };
    let mut files = Vec::new();
    if folder.is_dir() {
        for entry in WalkDir::new(folder).min_depth(1).follow_links(true).into_iter().filter_entry(is_wanted)
        {
            let path = entry?.into_path();
            if path.is_file()
                && path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
            {
                let name = path.strip_prefix(folder).unwrap_or(&path).with_extension("");
                files.push((name.to_string_lossy().replace('\\', "/"), path));
            }
        }
    }
    files.sort();
    if files.is_empty() { Err(EvalError::NoCases(folder.to_owned())) } else { Ok(files) }
}
