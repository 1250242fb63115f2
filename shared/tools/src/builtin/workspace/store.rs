//! A workspace at rest: an item for each path, and a blob for each file that is not tiny.
//!
//! Saving stores blobs first, then items, and only then removes what they replace, so a crash at
//! any point leaves every file whole. Each item is written on the revision that was read, so a call
//! in another process is never overwritten unseen.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use threadline_agent::Skill;
use threadline_aws::{Blobs, Expect, PortError, Table};
use threadline_protocol::{Attachment, BlobKey, SessionId, digest};

use super::tree::{Content, Kind, Node, Tree};
use crate::Services;

/// Every call lists the items, so they are kept small.
const INLINE_MAX_BYTES: usize = 1024;
const REQUESTS_AT_ONCE: usize = 16;
const NODE_PREFIX: &str = "node#";

pub(super) fn partition(workspace: &SessionId) -> String {
    format!("workspace#{}", workspace.group())
}

fn node_key(path: &Path) -> String {
    format!("{NODE_PREFIX}{}", path.display())
}

pub(super) async fn attach(table: &Table, workspace: &SessionId, file: &Attachment) -> Result<(), PortError> {
    let content = Content::Attached { key: file.blob.clone(), size_bytes: file.size_bytes };
    let node = Node::new(Kind::File(content), table.clock.now());
    let sort_key = node_key(Path::new(&super::attachment_path(file)));
    table.put((&partition(workspace), &sort_key), &node, None, Expect::Absent).await.map(drop)
}

/// A workspace as one call found it.
pub(super) struct Snapshot {
    pub(super) tree: Tree,
    revisions: BTreeMap<PathBuf, u64>,
    services: Arc<Services>,
    workspace: SessionId,
}

pub(super) struct Saved {
    /// The nodes that were written, as they are stored.
    pub(super) written: BTreeMap<PathBuf, Node>,
    /// Paths that another call changed first, which keep its version.
    pub(super) conflicts: Vec<PathBuf>,
}

impl Snapshot {
    /// Reads the names and sizes. Blobs wait until they are wanted.
    pub(super) async fn load(
        services: Arc<Services>,
        workspace: SessionId,
        skills: &[Skill],
    ) -> Result<Self, PortError> {
        let stored = services.table.list::<Node>(&partition(&workspace), NODE_PREFIX).await?;
        let path = |key: &str| PathBuf::from(&key[NODE_PREFIX.len()..]);
        let revisions = stored.iter().map(|(key, node)| (path(key), node.revision)).collect();
        let tree = Tree::new(stored.into_iter().map(|(key, node)| (path(&key), node.value)), skills);
        Ok(Self { tree, revisions, services, workspace })
    }

    /// Stores whatever differs from this snapshot.
    pub(super) async fn save(&self, mut changed: Tree) -> Result<Saved, PortError> {
        let gone: Vec<_> =
            self.revisions.keys().filter(|path| !changed.nodes.contains_key(*path)).cloned().collect();
        let mut unreferenced: BTreeSet<_> = self.tree.nodes.values().filter_map(own_blob).collect();
        for key in changed.nodes.values().filter_map(own_blob) {
            unreferenced.remove(key);
        }
        changed.nodes.retain(|path, node| self.tree.nodes.get(path) != Some(node));

        let mut saved = Saved { written: BTreeMap::new(), conflicts: Vec::new() };
        let writes = stream::iter(changed.nodes).map(|(path, node)| self.write(path, node));
        for (path, node) in writes.buffer_unordered(REQUESTS_AT_ONCE).try_collect::<Vec<_>>().await? {
            match node {
                Some(node) => drop(saved.written.insert(path, node)),
                None => saved.conflicts.push(path),
            }
        }
        // A removal may be the other half of a move that was just refused.
        if saved.conflicts.is_empty() {
            let removals =
                stream::iter(gone).map(|path| self.remove(path)).buffer_unordered(REQUESTS_AT_ONCE);
            saved.conflicts = removals.try_collect::<Vec<_>>().await?.into_iter().flatten().collect();
        }
        // Another call that changed one of these paths may still refer to its blob.
        if saved.conflicts.is_empty() {
            let unreferenced: Vec<_> = unreferenced.into_iter().cloned().collect();
            stream::iter(unreferenced).for_each_concurrent(REQUESTS_AT_ONCE, |key| self.discard(key)).await;
        }
        Ok(saved)
    }

    /// Gives the stored node, or `None` if another call changed the path first.
    async fn write(&self, path: PathBuf, mut node: Node) -> Result<(PathBuf, Option<Node>), PortError> {
        let mut new_blob = None;
        if let Kind::File(content) = &mut node.kind
            && let Content::Fresh(fresh) = content
        {
            *content = self.store(Arc::unwrap_or_clone(std::mem::take(fresh))).await?;
            new_blob = own_blob(&node).cloned();
        }
        let expect = self.revisions.get(&path).map_or(Expect::Absent, |revision| Expect::Revision(*revision));
        let key = (&*partition(&self.workspace), &*node_key(&path));
        let stored = self.services.table.put(key, &node, None, expect).await?.is_some();
        if let Some(key) = new_blob.filter(|_| !stored) {
            self.discard(key).await;
        }
        // Two calls that make the same folder agree.
        Ok((path, (stored || node.kind == Kind::Folder).then_some(node)))
    }

    async fn store(&self, bytes: Vec<u8>) -> Result<Content, PortError> {
        if let Some(text) = (bytes.len() <= INLINE_MAX_BYTES).then(|| str::from_utf8(&bytes).ok()).flatten() {
            return Ok(Content::Inline(text.to_owned()));
        }
        // A folder of its own, since blobs are deleted by folder.
        let key = BlobKey::new(format!(
            "{}files/{:032x}/content",
            self.workspace.blob_prefix(),
            fastrand::u128(..)
        ));
        let size_bytes = bytes.len() as u64;
        self.services.blobs.put(&key, bytes.into()).await?;
        Ok(Content::Blob { key, size_bytes })
    }

    /// Gives the path back if another call changed it first.
    async fn remove(&self, path: PathBuf) -> Result<Option<PathBuf>, PortError> {
        let key = (&*partition(&self.workspace), &*node_key(&path));
        let removed =
            crate::builtin::delete_revision(&self.services.table, key, self.revisions[&path]).await?;
        Ok((!removed).then_some(path))
    }

    async fn discard(&self, key: BlobKey) {
        // One that is left behind goes with its session.
        if let Err(error) = self.services.blobs.delete_prefix(key.as_str().trim_end_matches("content")).await
        {
            tracing::warn!(%error, "could not remove a file's old version");
        }
    }
}

fn own_blob(node: &Node) -> Option<&BlobKey> {
    match &node.kind {
        Kind::File(Content::Blob { key, .. }) => Some(key),
        _ => None,
    }
}

/// Differs whenever a stored file's bytes do.
pub(super) fn version(content: &Content) -> String {
    match content {
        Content::Inline(text) => digest(&[text]),
        Content::Blob { key, .. } | Content::Attached { key, .. } => key.to_string(),
        Content::Fresh(_) | Content::Bundled(_) => String::new(),
    }
}

pub(super) async fn bytes_of(blobs: &dyn Blobs, content: &Content) -> std::io::Result<Bytes> {
    match content {
        Content::Inline(text) => Ok(text.clone().into()),
        Content::Fresh(bytes) => Ok(Bytes::copy_from_slice(bytes)),
        Content::Bundled(bytes) => Ok(bytes.clone()),
        Content::Blob { key, .. } | Content::Attached { key, .. } => match blobs.get(key).await {
            Ok(Some(bytes)) => Ok(bytes),
            Ok(None) => Err(std::io::Error::other("another call has just replaced this file; try again")),
            Err(error) => {
                tracing::warn!(%error, "could not load a workspace file");
                Err(std::io::Error::other("storage is temporarily unavailable; try again"))
            }
        },
    }
}
