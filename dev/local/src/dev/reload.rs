//! Reloads the agent when its folder changes.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use notify::{RecommendedWatcher, RecursiveMode, Watcher};
use threadline_simulator::{Notice, Page, PageInfo};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::data::DataDir;
use super::demo::Source;
use super::{DevError, page};
use crate::Runtime;

/// An editor's save is several changes in a row. The folder is read once it has been still this long.
const SETTLE_TIME: Duration = Duration::from_millis(20);

pub(super) fn watch(source: Source, data: &DataDir, runtime: Arc<Runtime>, page: Option<Page>) {
    let changed = Arc::new(Notify::new());
    let (mut watcher, watched) = match watcher(&source.agent_dir, &data.path, changed.clone()) {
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
            let notice = match reload(&source, &runtime).await {
                Ok(()) => {
                    tracing::info!("reloaded the agent");
                    None
                }
                Err(error) => {
                    let text =
                        format!("The agent was not reloaded, so its last good version is running.\n{error}");
                    tracing::error!("{text}");
                    Some(Notice::Error(text))
                }
            };
            if let Some(page) = &page {
                let info = page::info(&runtime.agent());
                page.set_info(PageInfo { notice: notice.or(info.notice), ..info });
            }
        }
    });
}

async fn reload(source: &Source, runtime: &Runtime) -> Result<(), DevError> {
    Ok(runtime.reload(source.load()?).await?)
}

/// The watcher, and the folder's real path.
fn watcher(
    agent_dir: &Path,
    data_dir: &Path,
    changed: Arc<Notify>,
) -> notify::Result<(RecommendedWatcher, PathBuf)> {
    let (agent_dir, data_dir) = (agent_dir.canonicalize()?, data_dir.canonicalize()?);
    let inside = agent_dir.clone();
    let data_is_inside = data_dir.starts_with(&agent_dir) && data_dir != agent_dir;
    let matters =
        move |path: &PathBuf| path.starts_with(&inside) && !(data_is_inside && path.starts_with(&data_dir));
    let mut watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
        // Loading the agent reads its files, which must not count as a change.
        if event.is_ok_and(|event| {
            event.need_rescan() || (!event.kind.is_access() && event.paths.iter().any(&matters))
        }) {
            changed.notify_one();
        }
    })?;
    if let Some(parent) = agent_dir.parent() {
        // Only for seeing the folder come back, so it is no loss if the parent cannot be watched.
        let _ = watcher.watch(parent, RecursiveMode::NonRecursive);
    }
    watcher.watch(&agent_dir, RecursiveMode::Recursive)?;
    Ok((watcher, agent_dir))
}
