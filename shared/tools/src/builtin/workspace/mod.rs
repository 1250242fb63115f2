//! A session's files, and the tools that work on them.

mod backend;
mod files;
mod shell;
mod store;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use bytes::Bytes;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use threadline_agent::Agent;
use threadline_aws::PortError;
use threadline_protocol::{Attachment, SessionId, digest};
use tokio::sync::{Mutex as Turnstile, OwnedMutexGuard};

use self::store::Snapshot;
use self::tree::{Node, Tree};
use crate::{Services, Tool, ToolContext, ToolError};

const HOME: &str = "/workspace";
pub(super) const SKILLS_FOLDER: &str = "/skills";
const ATTACHMENT_NAME_MAX_BYTES: usize = 200;
const CONFLICTS_SHOWN: usize = 10;

/// One agent's workspaces.
pub(super) struct Workspaces {
    agent: Arc<Agent>,
    /// Calls in one process take turns in a workspace, so each sees the files of those before it.
    in_use: Mutex<HashMap<SessionId, Weak<Turnstile<()>>>>,
}

/// A workspace, held by one call.
pub(super) struct Workspace {
    snapshot: Snapshot,
    services: Arc<Services>,
    _turn: OwnedMutexGuard<()>,
}

impl Workspaces {
    pub(super) fn new(agent: &Arc<Agent>) -> Arc<Self> {
        Arc::new(Self { agent: agent.clone(), in_use: Mutex::default() })
    }

    pub(super) async fn open(&self, context: &ToolContext) -> Result<Workspace, ToolError> {
        let (services, id) = (context.services.clone(), context.call.workspace.clone());
        let turn = self.turnstile(&id).lock_owned().await;
        let snapshot =
            Snapshot::load(services.clone(), id, &self.agent.skills).await.map_err(ToolError::storage)?;
        Ok(Workspace { snapshot, services, _turn: turn })
    }

    fn turnstile(&self, id: &SessionId) -> Arc<Turnstile<()>> {
        let mut in_use = self.in_use.lock().unwrap_or_else(PoisonError::into_inner);
        in_use.retain(|_, turnstile| turnstile.strong_count() > 0);
        let turnstile = in_use.get(id).and_then(Weak::upgrade).unwrap_or_default();
        in_use.insert(id.clone(), Arc::downgrade(&turnstile));
        turnstile
    }

    pub(super) fn tool(self: &Arc<Self>, name: &str) -> Option<Tool> {
        let reads = "Read a text file from the workspace.";
        let writes =
            "Create or replace a file in the workspace. To replace one, read it with read_file first.";
        Some(match name {
            "bash" => self.bind(name, shell::DESCRIPTION, shell::run).label("Run a command"),
            "read_file" => self.bind(name, reads, files::read).idempotent(),
            "write_file" => self.bind(name, writes, files::write).idempotent(),
            "glob" => {
                self.bind(name, "Find workspace files by name.", files::glob).idempotent().label("Find files")
            }
            "grep" => self
                .bind(name, "Search the text of workspace files.", files::grep)
                .idempotent()
                .label("Search files"),
            _ => return None,
        })
    }

    fn bind<I, F>(
        self: &Arc<Self>,
        name: &str,
        description: &str,
        run: fn(Arc<Self>, I, ToolContext) -> F,
    ) -> Tool
    where
        I: DeserializeOwned + JsonSchema + 'static,
        F: Future<Output = Result<String, ToolError>> + Send + 'static,
    {
        let workspaces = self.clone();
        Tool::new(name, description, move |input, context| run(workspaces.clone(), input, context))
            .keeps_files()
            .erase()
    }
}

impl Workspace {
    /// Where an existing file or folder is.
    fn find(&self, path: &str) -> Result<PathBuf, ToolError> {
        let tree = &self.snapshot.tree;
        tree.resolve(path).and_then(|found| tree.get(&found).map(|_| found)).map_err(at(path))
    }

    pub(super) async fn read(&self, path: &str) -> Result<Bytes, ToolError> {
        let content = self.snapshot.tree.content(&self.find(path)?).map_err(at(path))?;
        store::bytes_of(&*self.services.blobs, content).await.map_err(at(path))
    }

    /// Gives the nodes that were written. A failure is never transient, since some may have been.
    async fn save(&self, changed: Tree) -> Result<BTreeMap<PathBuf, Node>, ToolError> {
        let saved = self.snapshot.save(changed).await.map_err(|error| {
            tracing::warn!(%error, "could not save a workspace");
            ToolError::new(
                "Storage failed, so some changes may not be saved. Check the files, and try again.",
            )
        })?;
        if saved.conflicts.is_empty() {
            return Ok(saved.written);
        }
        let paths: Vec<_> =
            saved.conflicts.iter().take(CONFLICTS_SHOWN).map(|path| path.to_string_lossy()).collect();
        Err(ToolError::new(format!(
            "Another call changed {} meanwhile, and its version was kept. Files that this call removed may \
             still be there. Look again, and redo your change.",
            paths.join(", ")
        )))
    }
}

/// Names the path in a file system's error.
fn at(path: &str) -> impl Fn(std::io::Error) -> ToolError {
    move |error| ToolError::new(format!("{}: {error}", threadline_protocol::text::clip(path, 200)))
}

/// In a folder of its own, since many files are called `image.png`.
pub(super) fn attachment_path(file: &Attachment) -> String {
    let plain = |c: char| if c.is_alphanumeric() || "._-".contains(c) { c } else { '_' };
    let name: String = file.name.chars().map(plain).collect();
    // The end of a long name is kept, for its extension.
    let name = &name[name.ceil_char_boundary(name.len().saturating_sub(ATTACHMENT_NAME_MAX_BYTES))..];
    let name = if name.trim_matches('.').is_empty() { "file" } else { name };
    format!("{HOME}/attachments/{}/{name}", &digest(&[file.blob.as_str()])[..8])
}

pub(super) async fn attach(
    services: &Services,
    workspace: &SessionId,
    files: &[Attachment],
) -> Result<(), PortError> {
    let attach = |file| store::attach(&services.table, workspace, file);
    let attaching: Vec<_> = files.iter().map(attach).collect();
    futures::future::try_join_all(attaching).await.map(drop)
}

pub(super) async fn clear(table: &threadline_aws::Table, workspace: &SessionId) -> Result<(), PortError> {
    table.delete_partition(&store::partition(workspace)).await
}
