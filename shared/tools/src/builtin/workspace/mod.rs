//! A session's files, and the tools that work on them.

mod attachments;
mod bash;
mod machine;
mod media;
mod packed;
mod read;
mod results;
mod sandbox;
mod search;
mod send;
mod store;
#[cfg(test)]
mod tests;
mod write;

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use threadline_agent::Agent;
use threadline_protocol::SessionId;
pub(super) use threadline_workspace::SKILLS_FOLDER;
use threadline_workspace::{Changes, Content, HOME, KNOWLEDGE_FOLDER, Tree};
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

pub(super) use self::attachments::attachment_path;
use self::packed::PackedFolder;
use self::store::{Layer, Snapshot};
use super::knowledge;
use crate::{Tool, ToolContext, ToolError};

const NAME_MAX_BYTES: usize = 200;
const CONFLICTS_SHOWN: usize = 10;

/// One agent's workspaces.
pub(super) struct Workspaces {
    agent: Arc<Agent>,
    skills: OnceLock<Arc<PackedFolder>>,
    knowledge: OnceLock<Arc<PackedFolder>>,
    /// Calls in one process take turns in a workspace, so each sees the files of those before it.
    in_use: Mutex<HashMap<SessionId, Weak<AsyncMutex<()>>>>,
}

/// A workspace as its caller sees it, held by one call.
pub(super) struct Workspace {
    tree: Tree,
    /// The paths at which the tree may differ from what other people see.
    personal: BTreeSet<PathBuf>,
    snapshot: Snapshot,
    packed: Vec<Arc<PackedFolder>>,
    /// A sentence on why the agent's `/knowledge` is missing from the tree, if this call cannot have it.
    withheld: Option<String>,
    has_machine: bool,
    context: ToolContext,
    _lock: OwnedMutexGuard<()>,
}

/// Whether one call has `/knowledge`.
enum KnowledgeAccess {
    NoFolder,
    Granted { folder: Arc<PackedFolder>, is_personal: bool },
    Withheld(String),
}

impl Workspaces {
    pub(super) fn new(agent: &Arc<Agent>) -> Arc<Self> {
        let (skills, knowledge, in_use) = Default::default();
        Arc::new(Self { agent: agent.clone(), skills, knowledge, in_use })
    }

    /// The workspace with all that the caller may see.
    pub(super) async fn open(&self, context: &ToolContext) -> Result<Workspace, ToolError> {
        let (workspace, knowledge) =
            tokio::join!(self.open_without_knowledge(context), self.knowledge(context));
        Ok(workspace?.with_knowledge(knowledge))
    }

    /// The workspace for a call that looks only at `path` and below it. Finding out who may read `/knowledge`
    /// takes calls of delivery, which are saved when the path leads elsewhere.
    pub(super) async fn open_at(&self, context: &ToolContext, path: &str) -> Result<Workspace, ToolError> {
        let workspace = self.open_without_knowledge(context).await?;
        let reaches = |found: PathBuf| found.starts_with(KNOWLEDGE_FOLDER) || found.parent().is_none();
        match workspace.tree.resolve(path).is_ok_and(reaches) {
            true => Ok(workspace.with_knowledge(self.knowledge(context).await)),
            false => Ok(workspace),
        }
    }

    async fn open_without_knowledge(&self, context: &ToolContext) -> Result<Workspace, ToolError> {
        let (services, id) = (context.services.clone(), context.call.workspace.clone());
        let _lock = self.lock_for(&id).lock_owned().await;
        let snapshot = Snapshot::load(services, id).await.map_err(ToolError::storage)?;
        let skills =
            self.skills.get_or_init(|| Arc::new(PackedFolder::of_skills(&self.agent.skills))).clone();
        let (nodes, personal) = snapshot.seen_through(&Layer::of(context.caller()));
        let tree = Tree::new(nodes.into_iter().chain(skills.nodes.iter().cloned()));
        let (packed, has_machine, context) = (vec![skills], self.agent.sandbox.is_machine(), context.clone());
        Ok(Workspace { tree, personal, snapshot, packed, withheld: None, has_machine, context, _lock })
    }

    async fn knowledge(&self, context: &ToolContext) -> KnowledgeAccess {
        let Some(documents) = &self.agent.knowledge else { return KnowledgeAccess::NoFolder };
        match knowledge::open(&self.agent, documents, context).await {
            Ok(knowledge::Granted { index, is_personal }) => {
                let folder =
                    self.knowledge.get_or_init(|| Arc::new(PackedFolder::of_knowledge(index))).clone();
                KnowledgeAccess::Granted { folder, is_personal }
            }
            Err(why) => KnowledgeAccess::Withheld(why),
        }
    }

    fn lock_for(&self, id: &SessionId) -> Arc<AsyncMutex<()>> {
        let mut in_use = self.in_use.lock();
        in_use.retain(|_, lock| lock.strong_count() > 0);
        let lock = in_use.get(id).and_then(Weak::upgrade).unwrap_or_default();
        in_use.insert(id.clone(), Arc::downgrade(&lock));
        lock
    }

    pub(super) fn tool(self: &Arc<Self>, name: &str) -> Option<Tool> {
        Some(match name {
            "bash" if self.agent.sandbox.is_machine() => machine::tool(self),
            "bash" => self.bind(name, bash::DESCRIPTION, bash::run).label("Run a command"),
            "read_file" => self.bind(name, read::DESCRIPTION, read::run).idempotent(),
            "write_file" => self.bind(name, write::DESCRIPTION, write::run).idempotent(),
            "send_file" => self.bind(name, send::DESCRIPTION, send::run).idempotent(),
            "glob" => self
                .bind(name, "Find workspace files by name.", search::glob)
                .idempotent()
                .label("Find files"),
            "grep" => self
                .bind(name, "Search the text of workspace files.", search::grep)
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
    fn with_knowledge(mut self, access: KnowledgeAccess) -> Self {
        match access {
            KnowledgeAccess::NoFolder => {}
            KnowledgeAccess::Withheld(why) => self.withheld = Some(why),
            KnowledgeAccess::Granted { folder, is_personal } => {
                self.tree = Tree::new(self.tree.nodes.into_iter().chain(folder.nodes.iter().cloned()));
                if is_personal {
                    // The folder's own name gives nothing away, so `ls /` does not make a call personal.
                    let inside = self.tree.under(Path::new(KNOWLEDGE_FOLDER)).skip(1);
                    self.personal.extend(inside.map(|(path, _)| path.clone()));
                }
                self.packed.push(folder);
            }
        }
        self
    }

    /// A result that is made from a personal file, or names one, is personal too.
    fn note_read(&self, path: &Path) {
        if self.personal.contains(path) {
            self.context.mark_personal();
        }
    }

    /// Where a path from the model leads.
    fn resolve(&self, path: &str) -> Result<PathBuf, ToolError> {
        let found = self.tree.follow(path, |link| self.note_read(link)).map_err(at(path))?;
        if let Some(why) = self.withheld.as_ref().filter(|_| found.starts_with(KNOWLEDGE_FOLDER)) {
            return Err(ToolError::new(why));
        }
        self.note_read(&found);
        Ok(found)
    }

    /// Where an existing file or folder is.
    fn find(&self, path: &str) -> Result<PathBuf, ToolError> {
        let found = self.resolve(path)?;
        self.tree.get(&found).map_err(self.lacking(path))?;
        Ok(found)
    }

    fn file(&self, path: &str) -> Result<(PathBuf, &Content), ToolError> {
        let found = self.resolve(path)?;
        self.tree.content(&found).map(|file| (found, file)).map_err(self.lacking(path))
    }

    /// As [`at`]. A model that has just seen a file in `bash` needs to know why no other tool does.
    fn lacking(&self, path: &str) -> impl Fn(io::Error) -> ToolError {
        move |error| match self.has_machine && error.kind() == io::ErrorKind::NotFound {
            true => at(path)(io::Error::other(format!(
                "{error} among the stored files. If bash sees it, it is on the machine only: copy it into {HOME}"
            ))),
            false => at(path)(error),
        }
    }

    pub(super) fn size_bytes(&self, path: &str) -> Result<u64, ToolError> {
        Ok(self.file(path)?.1.size_bytes())
    }

    pub(super) async fn read(&self, path: &str) -> Result<Bytes, ToolError> {
        self.bytes_of(self.file(path)?.1).await.map_err(at(path))
    }

    /// The read-only folder that a file is packed in, if it is in one.
    fn folder_of(&self, file: &Content) -> Option<&Arc<PackedFolder>> {
        self.packed.iter().find(|folder| file.blob() == Some(&folder.key))
    }

    async fn bytes_of(&self, file: &Content) -> io::Result<Bytes> {
        let key = match file {
            Content::Inline(text) => return Ok(text.clone().into()),
            Content::Fresh(bytes) => return Ok(Bytes::copy_from_slice(bytes)),
            Content::Packed { start, end, .. } => {
                return self.folder_of(file).ok_or(io::ErrorKind::NotFound)?.read(*start..*end).await;
            }
            Content::Blob { key, .. } | Content::Attached { key, .. } => key,
        };
        match self.context.services.blobs.get(key).await {
            Ok(Some(bytes)) => Ok(bytes),
            Ok(None) => Err(io::Error::other("another call has just replaced this file; try again")),
            Err(error) => {
                tracing::warn!(%error, "could not load a workspace file");
                Err(io::Error::other("storage is temporarily unavailable; try again"))
            }
        }
    }

    /// Stores the changes. A failure is never transient, since some of the changes may have been saved.
    async fn save(&self, changes: Changes) -> Result<(), ToolError> {
        // A call that changes a personal file is personal, or moving the file would share it.
        changes.paths().for_each(|path| self.note_read(path));
        let conflicts = self.snapshot.save(&layer_for(&self.context), changes).await.map_err(|error| {
            tracing::warn!(%error, "could not save a workspace");
            ToolError::new(
                "Storage failed, so some changes may not be saved. Check the files, and try again.",
            )
        })?;
        if conflicts.is_empty() {
            return Ok(());
        }
        let paths: Vec<_> =
            conflicts.iter().take(CONFLICTS_SHOWN).map(|path| path.to_string_lossy()).collect();
        Err(ToolError::new(format!(
            "Another call changed {} meanwhile, and its version was kept. Files that this call removed may \
             still be there. Look again, and redo your change.",
            paths.join(", ")
        )))
    }
}

/// Where a call's files go.
fn layer_for(context: &ToolContext) -> Layer {
    if context.is_personal() { Layer::of(context.caller()) } else { Layer::shared() }
}

/// Names the path in a file system's error.
fn at(path: &str) -> impl Fn(io::Error) -> ToolError {
    move |error| ToolError::new(format!("{}: {error}", threadline_protocol::text::clip(path, 200)))
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or("file".as_ref()).to_string_lossy().into_owned()
}

fn digest_of(bytes: &[u8]) -> String {
    ring::digest::digest(&ring::digest::SHA256, bytes)
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// A name from outside, made fit for a path and for a shell.
fn plain_name(name: &str) -> String {
    let plain = |c: char| if c.is_alphanumeric() || "._-".contains(c) { c } else { '_' };
    let name: String = name.chars().map(plain).collect();
    // The end of a long name is kept, for its extension.
    let name = &name[name.ceil_char_boundary(name.len().saturating_sub(NAME_MAX_BYTES))..];
    if name.trim_matches('.').is_empty() { "file" } else { name }.to_owned()
}
