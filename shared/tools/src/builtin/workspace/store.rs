//! A workspace at rest: an item for each path, and a blob for each file that is not tiny.
//!
//! Saving stores blobs first, then items, and only then removes what they replace, so a crash at
//! any point leaves every file whole. Each item is written on the revision that was read, so a call
//! in another process is never overwritten unseen.
//!
//! The items are in layers: one that everybody shares, and one for each person who has personal
//! files. A person sees their own layer over the shared one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use threadline_ports::{Expect, Fence, PortError, Stored, Table};
use threadline_protocol::{BlobKey, Principal, SessionId, digest};
use threadline_workspace::{Changes, Content, Kind, Node};

use crate::Services;

const REQUESTS_AT_ONCE: usize = 16;
const NODE_PREFIX: &str = "node#";

pub(super) fn partition(workspace: &SessionId) -> String {
    format!("workspace#{}", workspace.group())
}

/// Where one call puts the blobs that it makes.
pub(super) fn new_folder(workspace: &SessionId) -> String {
    format!("{}files/{:032x}/", workspace.blob_prefix(), fastrand::u128(..))
}

/// What is worked out from a blob is kept below its key, and is deleted with it.
pub(super) fn cache_prefix(blob: &BlobKey) -> String {
    format!("{blob}/")
}

/// The start of the sort keys of a layer's items. Each goes on with an absolute path.
#[derive(Clone)]
pub(super) struct Layer(String);

impl Layer {
    pub(super) fn shared() -> Self {
        Self(NODE_PREFIX.to_owned())
    }

    pub(super) fn of(person: &Principal) -> Self {
        Self(format!("{NODE_PREFIX}{}", digest(&[person.as_str()])))
    }

    pub(super) fn key(&self, path: &Path) -> String {
        format!("{}{}", self.0, path.display())
    }

    fn path_in<'a>(&self, key: &'a str) -> Option<&'a Path> {
        key.strip_prefix(&self.0).filter(|path| path.starts_with('/')).map(Path::new)
    }

    /// Adds a file without reading the workspace, and outside its limits.
    pub(super) async fn mount(
        &self,
        table: &Table,
        workspace: &SessionId,
        path: &str,
        file: Content,
        fence: Option<&Fence>,
    ) -> Result<(), PortError> {
        let (partition, key) = (partition(workspace), self.key(path.as_ref()));
        let node = Node::new(Kind::File(file), table.clock.now());
        match fence {
            Some(fence) => table.add_before(fence, (&partition, &key), &node).await,
            None => table.put((&partition, &key), &node, None, Expect::Absent).await.map(drop),
        }
    }
}

/// In a person's layer, `None` hides the shared node that they removed.
type Item = Option<Node>;

/// A workspace's items, of every layer, as one call found them.
pub(super) struct Snapshot {
    items: BTreeMap<String, Stored<Item>>,
    services: Arc<Services>,
    workspace: SessionId,
}

impl Snapshot {
    /// Reads the names and sizes. Blobs wait until they are wanted.
    pub(super) async fn load(services: Arc<Services>, workspace: SessionId) -> Result<Self, PortError> {
        let items = services.table.list(&partition(&workspace), NODE_PREFIX).await?;
        Ok(Self { items: items.into_iter().collect(), services, workspace })
    }

    fn layer<'a>(&'a self, layer: &'a Layer) -> impl Iterator<Item = (&'a Path, &'a Item)> {
        self.items.iter().filter_map(|(key, item)| Some((layer.path_in(key)?, &item.value)))
    }

    /// The nodes that the layer's owner sees, and the paths at which they differ from the shared ones.
    pub(super) fn seen_through(&self, own: &Layer) -> (Vec<(PathBuf, Node)>, BTreeSet<PathBuf>) {
        let shared = Layer::shared();
        let topmost: BTreeMap<_, _> = self.layer(&shared).chain(self.layer(own)).collect();
        let nodes = topmost.into_iter().filter_map(|(path, item)| Some((path.to_owned(), item.clone()?)));
        (nodes.collect(), self.layer(own).map(|(path, _)| path.to_owned()).collect())
    }

    /// Stores changes whose blobs are stored already. Gives the paths that another call changed
    /// first, which keep its version.
    pub(super) async fn save(&self, layer: &Layer, changes: Changes) -> Result<Vec<PathBuf>, PortError> {
        let Changes { written, removed } = changes;
        let replaced: BTreeSet<_> = written.keys().chain(&removed).map(|path| layer.key(path)).collect();
        let (old, kept): (Vec<_>, Vec<_>) = self.items.iter().partition(|(key, _)| replaced.contains(*key));
        let blobs_of = |items: Vec<(&String, &Stored<Item>)>| -> BTreeSet<_> {
            items.into_iter().filter_map(|(_, item)| own_blob(item.value.as_ref()?).cloned()).collect()
        };
        let (old, kept) = (blobs_of(old), blobs_of(kept));
        let new: BTreeMap<_, _> =
            written.iter().filter_map(|(path, node)| Some((own_blob(node)?.clone(), path.clone()))).collect();

        let writes = stream::iter(written).map(|(path, node)| self.write(layer, path, Some(node)));
        let mut conflicts = conflicts_of(writes).await?;
        // After a conflict nothing is removed, since a removal may be the other half of a refused move.
        if conflicts.is_empty() {
            conflicts = conflicts_of(stream::iter(removed).map(|path| self.remove(layer, path))).await?;
        }
        let mut unused: Vec<_> = if conflicts.is_empty() {
            old.into_iter().filter(|key| !new.contains_key(key)).collect()
        } else {
            // The other call may still refer to any blob that was there before.
            let refused =
                new.into_iter().filter(|(key, path)| conflicts.contains(path) && !old.contains(key));
            refused.map(|(key, _)| key).collect()
        };
        unused.retain(|key| !kept.contains(key));
        stream::iter(unused).for_each_concurrent(REQUESTS_AT_ONCE, |key| self.discard(key)).await;
        Ok(conflicts.into_iter().collect())
    }

    /// Writes one item, and gives the path back if another call changed it first.
    async fn write(&self, layer: &Layer, path: PathBuf, item: Item) -> Result<Option<PathBuf>, PortError> {
        let key = layer.key(&path);
        let expect = self.items.get(&key).map_or(Expect::Absent, |old| Expect::Revision(old.revision));
        let stored =
            self.services.table.put((&partition(&self.workspace), &key), &item, None, expect).await?;
        // It is no conflict when another call has made the same folder.
        let is_settled = stored.is_some() || item.is_some_and(|node| node.kind == Kind::Folder);
        Ok((!is_settled).then_some(path))
    }

    /// Removes one item, and gives the path back if another call changed it first.
    async fn remove(&self, layer: &Layer, path: PathBuf) -> Result<Option<PathBuf>, PortError> {
        let (key, shared_key) = (layer.key(&path), Layer::shared().key(&path));
        if key != shared_key && self.items.contains_key(&shared_key) {
            return self.write(layer, path, None).await;
        }
        // A folder that only its files imply has no item.
        let Some(old) = self.items.get(&key) else { return Ok(None) };
        let partition = partition(&self.workspace);
        let removed = self.services.table.delete_revision((&partition, &key), old.revision).await?;
        Ok((!removed).then_some(path))
    }

    async fn discard(&self, key: BlobKey) {
        // A failure is only logged, since a blob that is left behind is deleted with its session.
        if let Err(error) = self.services.blobs.delete_prefix(key.as_str().trim_end_matches("content")).await
        {
            tracing::warn!(%error, "could not remove a file's old version");
        }
    }

    /// Removes every file that is one of these blobs, wherever it has been moved and in every layer.
    pub(super) async fn unmount(&self, blobs: &[&BlobKey]) -> Result<(), PortError> {
        let is_wanted =
            |node: &Node| node.content().and_then(Content::blob).is_some_and(|key| blobs.contains(&key));
        let found = self.items.iter().filter(|(_, item)| item.value.as_ref().is_some_and(is_wanted));
        let keys: Vec<_> = found.map(|(key, _)| key).collect();
        self.services.table.delete(&partition(&self.workspace), &keys).await
    }
}

async fn conflicts_of<F>(steps: impl StreamExt<Item = F>) -> Result<BTreeSet<PathBuf>, PortError>
where
    F: Future<Output = Result<Option<PathBuf>, PortError>>,
{
    let outcomes: Vec<_> = steps.buffer_unordered(REQUESTS_AT_ONCE).try_collect().await?;
    Ok(outcomes.into_iter().flatten().collect())
}

fn own_blob(node: &Node) -> Option<&BlobKey> {
    match node.content()? {
        Content::Blob { key, .. } => Some(key),
        _ => None,
    }
}

/// A stored file's version, which differs whenever its bytes do.
pub(super) fn version(content: &Content) -> String {
    match content {
        Content::Inline(text) => digest(&[text]),
        _ => content.blob().map(BlobKey::to_string).unwrap_or_default(),
    }
}
