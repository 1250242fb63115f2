//! Reloads the agent when its folder or `.env` changes.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use notify::{RecommendedWatcher, RecursiveMode, Watcher};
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
    let (mut watcher, watched) = match watcher(&source.agent_dir, env_files, &data.path, changed.clone()) {
        Ok(watching) => watching,
        Err(error) => {
            return tracing::warn!(%error, "cannot watch the agent folder: restart after each change");
        }
    };
    runtime.tasks().clone().spawn(async move {
        loop {
            changed.notified().await;
            while timeout(SETTLE_TIME, changed.notified()).await.is_ok() {}
            // The folder itself may have been replaced, as when Git switches branches.
            let _ = watcher.watch(&watched, RecursiveMode::Recursive);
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

/// Returns the watcher, and the folder's real path.
fn watcher(
    agent_dir: &Path,
    env_files: &[PathBuf],
    data_dir: &Path,
    changed: Arc<Notify>,
) -> notify::Result<(RecommendedWatcher, PathBuf)> {
    let (agent_dir, data_dir) = (agent_dir.canonicalize()?, data_dir.canonicalize()?);
    let inside = agent_dir.clone();
    let data_is_inside = data_dir.starts_with(&agent_dir) && data_dir != agent_dir;
    // Where `.env` is a link, it is the file behind the link that changes.
    let env_files: Vec<_> =
        env_files.iter().flat_map(|file| [real_path(file), file.canonicalize().ok()]).flatten().collect();
    // An editor may save by replacing a file, so it is the folder around each that is watched.
    let parents: Vec<_> =
        env_files.iter().chain([&agent_dir]).filter_map(|path| Some(path.parent()?.to_owned())).collect();
    let matters = move |path: &PathBuf| {
        env_files.contains(path)
            || path.starts_with(&inside) && !(data_is_inside && path.starts_with(&data_dir))
    };
    let mut watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
        // Loading the agent reads its files, which must not count as a change.
        if event.is_ok_and(|event| {
            event.need_rescan() || (!event.kind.is_access() && event.paths.iter().any(&matters))
        }) {
            changed.notify_one();
        }
    })?;
    for parent in &parents {
        // Changes to the agent itself are still seen if this fails.
        let _ = watcher.watch(parent, RecursiveMode::NonRecursive);
    }
    watcher.watch(&agent_dir, RecursiveMode::Recursive)?;
    Ok((watcher, agent_dir))
}
