//! Reloads the agent when its folder or `.env` changes.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use threadline_simulator::{Notice, Page, PageInfo, Slack};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::data::DataDir;
use super::demo::Source;
use super::env_file::{Refreshed, Refresher};
use super::page;
use crate::Runtime;

/// An editor's save is several changes in a row. The folder is read once it has been still this long.
const SETTLE_TIME: Duration = Duration::from_millis(20);

pub(super) fn watch(
    source: Source,
    refresher: Option<Refresher>,
    data: &DataDir,
    runtime: Arc<Runtime>,
    simulated: Option<(Slack, Page)>,
) {
    let changed = Arc::new(Notify::new());
    let env_files = refresher.as_ref().map_or(&[][..], |refresher| &refresher.file.paths);
    let mut watchers = match Watchers::start(&source.agent_dir, env_files, &data.path, changed.clone()) {
        Ok(watchers) => watchers,
        Err(error) => {
            return tracing::warn!(%error, "cannot watch the agent folder: restart after each change");
        }
    };
    runtime.tasks().clone().spawn(async move {
        loop {
            changed.notified().await;
            while timeout(SETTLE_TIME, changed.notified()).await.is_ok() {}
            // A file or the folder itself may have been replaced, as when Git switches branches.
            let _ = watchers.renew();
            let notice = match reload(&source, refresher.as_ref(), &runtime).await {
                Ok(need_restart) if need_restart.is_empty() => {
                    tracing::info!("reloaded the agent");
                    None
                }
                Ok(need_restart) => {
                    let text =
                        format!("Restart `threadline dev` to use the new `{}`.", need_restart.join("`, `"));
                    tracing::warn!("{text}");
                    Some(Notice::Info(text))
                }
                Err(error) => {
                    let text =
                        format!("The agent was not reloaded, so its last good version is running.\n{error}");
                    tracing::error!("{text}");
                    Some(Notice::Error(text))
                }
            };
            if let Some((slack, page)) = &simulated {
                page::grant_scopes(slack, &runtime.agent());
                let info = page::info(&runtime.agent());
                page.set_info(PageInfo { notice: notice.or(info.notice), ..info });
            }
        }
    });
}

/// Returns the names of the settings that have changed and cannot be taken up without a restart.
async fn reload(
    source: &Source,
    refresher: Option<&Refresher>,
    runtime: &Runtime,
) -> Result<Vec<String>, String> {
    let agent = source.load().map_err(|error| error.to_string())?;
    let (reloaded, need_restart) = match refresher.map(Refresher::read).transpose()? {
        Some(Refreshed { settings, need_restart }) => {
            (runtime.reload_with(agent, &settings).await, need_restart)
        }
        None => (runtime.reload(agent).await, Vec::new()),
    };
    reloaded.map(|()| need_restart).map_err(|error| error.to_string())
}

/// The path by which the watcher names a file, which may not exist yet.
fn real_path(file: &Path) -> Option<PathBuf> {
    let file = std::path::absolute(file).ok()?;
    Some(file.parent()?.canonicalize().ok()?.join(file.file_name()?))
}

struct Watchers {
    contents: RecommendedWatcher,
    /// An editor may save by replacing a file, which only the folder around it shows. This one hears of names
    /// alone, or each line of a log that is kept there would wake it.
    _names: RecommendedWatcher,
    agent_dir: PathBuf,
    env_files: Vec<PathBuf>,
}

impl Watchers {
    fn start(
        agent_dir: &Path,
        env_files: &[PathBuf],
        data_dir: &Path,
        changed: Arc<Notify>,
    ) -> notify::Result<Self> {
        let (agent_dir, data_dir) = (agent_dir.canonicalize()?, data_dir.canonicalize()?);
        let data_is_inside = data_dir.starts_with(&agent_dir) && data_dir != agent_dir;
        // Where `.env` is a link, it is the file behind the link that changes.
        let env_files: Vec<_> =
            env_files.iter().flat_map(|file| [real_path(file), file.canonicalize().ok()]).flatten().collect();
        let (inside, beside) = (agent_dir.clone(), env_files.clone());
        let matters = move |path: &PathBuf| {
            beside.contains(path)
                || path.starts_with(&inside) && !(data_is_inside && path.starts_with(&data_dir))
        };
        let on_event = move |event: notify::Result<notify::Event>| {
            if event.is_ok_and(|event| event.need_rescan() || event.paths.iter().any(&matters)) {
                changed.notify_one();
            }
        };
        let watcher =
            |kinds| RecommendedWatcher::new(on_event.clone(), Config::default().with_event_kinds(kinds));
        let mut names = watcher(EventKindMask::CREATE | EventKindMask::REMOVE | EventKindMask::MODIFY_NAME)?;
        for parent in env_files.iter().chain([&agent_dir]).filter_map(|path| path.parent()) {
            // Changes to the agent itself are still seen if this fails.
            let _ = names.watch(parent, RecursiveMode::NonRecursive);
        }
        // Loading the agent reads its files, and `CORE` leaves reads out.
        let mut watchers =
            Self { contents: watcher(EventKindMask::CORE)?, _names: names, agent_dir, env_files };
        watchers.renew()?;
        Ok(watchers)
    }

    fn renew(&mut self) -> notify::Result<()> {
        for file in &self.env_files {
            // It may not exist yet.
            let _ = self.contents.watch(file, RecursiveMode::NonRecursive);
        }
        self.contents.watch(&self.agent_dir, RecursiveMode::Recursive)
    }
}
