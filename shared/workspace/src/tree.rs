//! A workspace's files and folders in memory, with their limits.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Error, ErrorKind, Result};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use threadline_protocol::{BlobKey, Timestamp};

use crate::{HOME, KNOWLEDGE_FOLDER, SKILLS_FOLDER};

pub const FILE_MAX_BYTES: u64 = 64 << 20;
pub const TOTAL_MAX_BYTES: u64 = 128 << 20;
pub const ENTRIES_MAX: usize = 10_000;
pub const DEVICES: [&str; 4] = ["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"];
/// A larger text gets a blob, because every call lists the table's items and so they must be small.
const INLINE_MAX_BYTES: usize = 1024;
const PATH_MAX_BYTES: usize = 900;
const LINK_HOPS_MAX: usize = 40;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub kind: Kind,
    pub mode: u32,
    pub modified: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Folder,
    Link(PathBuf),
    File(Content),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    Inline(String),
    /// The blob is never overwritten: a new version gets a new key.
    Blob {
        key: BlobKey,
        size_bytes: u64,
    },
    /// An attachment or a saved result. History refers to the same blob, so removing the file keeps it.
    Attached {
        key: BlobKey,
        size_bytes: u64,
    },
    /// This call wrote it, and it is not stored yet.
    #[serde(skip)]
    Fresh(Arc<Vec<u8>>),
    /// A file of a read-only folder: a range of the one blob that holds them all. It is never stored as a node.
    Packed {
        key: BlobKey,
        start: usize,
        end: usize,
    },
}

impl Content {
    /// The bytes as inline content, if they are a text so small that it needs no blob.
    pub fn inline(bytes: &[u8]) -> Option<Self> {
        let text = (bytes.len() <= INLINE_MAX_BYTES).then(|| str::from_utf8(bytes).ok()).flatten();
        text.map(|text| Self::Inline(text.to_owned()))
    }

    pub fn blob(&self) -> Option<&BlobKey> {
        match self {
            Self::Blob { key, .. } | Self::Attached { key, .. } | Self::Packed { key, .. } => Some(key),
            Self::Inline(_) | Self::Fresh(_) => None,
        }
    }

    pub fn size_bytes(&self) -> u64 {
        match self {
            Self::Inline(text) => text.len() as u64,
            Self::Blob { size_bytes, .. } | Self::Attached { size_bytes, .. } => *size_bytes,
            Self::Fresh(bytes) => bytes.len() as u64,
            Self::Packed { start, end, .. } => end.saturating_sub(*start) as u64,
        }
    }
}

impl Node {
    pub fn new(kind: Kind, modified: Timestamp) -> Self {
        Self { mode: if matches!(kind, Kind::File(_)) { 0o644 } else { 0o755 }, kind, modified }
    }

    pub fn content(&self) -> Option<&Content> {
        match &self.kind {
            Kind::File(content) => Some(content),
            Kind::Folder | Kind::Link(_) => None,
        }
    }

    fn charged_bytes(&self) -> u64 {
        match &self.kind {
            Kind::File(Content::Attached { .. } | Content::Packed { .. }) | Kind::Folder | Kind::Link(_) => 0,
            Kind::File(content) => content.size_bytes(),
        }
    }
}

/// What one call did to a tree.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Changes {
    pub written: BTreeMap<PathBuf, Node>,
    pub removed: Vec<PathBuf>,
}

impl Changes {
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.written.keys().chain(&self.removed)
    }

    /// Whether a tree could have given these paths. The sandbox runs a model's code, so this is checked.
    pub fn has_valid_paths(&self) -> bool {
        let is_normal = |path: &Path| path.has_root() && normalize(path).as_os_str() == path.as_os_str();
        self.paths().all(|path| is_normal(path) && check_writable(path).is_ok())
    }
}

/// Paths are absolute and normal, and every node's parent is a folder.
#[derive(Clone, Default)]
pub struct Tree {
    /// Paths sort by component, so a folder's descendants follow it at once.
    pub nodes: BTreeMap<PathBuf, Node>,
    pub total_bytes: u64,
    /// The author's files and folders, which take none of the room that a session has.
    authors_entries: usize,
}

impl Tree {
    pub fn new(nodes: impl IntoIterator<Item = (PathBuf, Node)>) -> Self {
        let epoch = Timestamp::default();
        let mut nodes = BTreeMap::from_iter(nodes);
        let device = Node::new(Kind::File(Content::Inline(String::new())), epoch);
        nodes.extend(DEVICES.map(|path| (path.into(), device.clone())));
        // An attachment's folders are not stored, and a call may add to a folder that another removes.
        let parents = nodes.keys().filter_map(|path| path.parent()).chain([HOME, "/tmp"].map(Path::new));
        let folders: BTreeSet<_> = parents.flat_map(Path::ancestors).collect();
        for folder in folders.into_iter().map(Path::to_owned).collect::<Vec<_>>() {
            nodes.entry(folder).or_insert_with(|| Node::new(Kind::Folder, epoch));
        }
        let authors_entries = nodes.keys().filter(|path| is_authors(path)).count();
        Self { total_bytes: nodes.values().map(Node::charged_bytes).sum(), authors_entries, nodes }
    }

    pub fn changes_since(mut self, before: &Self) -> Changes {
        let removed = before.nodes.keys().filter(|path| !self.nodes.contains_key(*path)).cloned().collect();
        self.nodes.retain(|path, node| before.nodes.get(path) != Some(node));
        Changes { written: self.nodes, removed }
    }

    pub fn get(&self, path: &Path) -> Result<&Node> {
        self.nodes.get(path).ok_or_else(|| Error::new(ErrorKind::NotFound, "No such file or directory"))
    }

    pub fn content(&self, path: &Path) -> Result<&Content> {
        match &self.get(path)?.kind {
            Kind::File(content) => Ok(content),
            Kind::Folder => Err(ErrorKind::IsADirectory.into()),
            Kind::Link(_) => Err(ErrorKind::NotFound.into()),
        }
    }

    /// The node at `path` and everything below it.
    pub fn under<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = (&'a PathBuf, &'a Node)> {
        self.nodes.range(path.to_owned()..).take_while(move |(inner, _)| inner.starts_with(path))
    }

    /// Where a path from the model leads: from the home folder, and through links.
    pub fn resolve(&self, path: &str) -> Result<PathBuf> {
        self.follow(path, |_| {})
    }

    /// As [`resolve`](Self::resolve), and tells `on_link` of each link on the way.
    pub fn follow(&self, path: &str, mut on_link: impl FnMut(&Path)) -> Result<PathBuf> {
        let mut path = Path::new(HOME).join(path.strip_prefix("~/").unwrap_or(path));
        check_path(&path)?;
        for _ in 0..LINK_HOPS_MAX {
            path = normalize(&path);
            let through_link = path.ancestors().find_map(|link| match &self.nodes.get(link)?.kind {
                Kind::Link(target) => {
                    on_link(link);
                    Some(link.parent()?.join(target).join(path.strip_prefix(link).ok()?))
                }
                _ => None,
            });
            match through_link {
                Some(next) => path = next,
                None => return Ok(path),
            }
        }
        Err(Error::other("Too many levels of symbolic links"))
    }

    /// Adds a node, or replaces one that is no folder.
    pub fn put(&mut self, path: &Path, node: Node) -> Result<()> {
        self.check_room(path, node.charged_bytes())?;
        if let Kind::Link(target) = &node.kind {
            check_path(target)?;
        }
        self.total_bytes += node.charged_bytes();
        self.total_bytes -= self.nodes.insert(path.to_owned(), node).map_or(0, |old| old.charged_bytes());
        Ok(())
    }

    fn check_room(&self, path: &Path, size_bytes: u64) -> Result<()> {
        check_writable(path)?;
        let old = self.nodes.get(path);
        if old.is_some_and(|old| old.kind == Kind::Folder) {
            return Err(ErrorKind::IsADirectory.into());
        }
        if self.get(path.parent().unwrap_or(path))?.kind != Kind::Folder {
            return Err(ErrorKind::NotADirectory.into());
        }
        let growth = size_bytes.saturating_sub(old.map_or(0, Node::charged_bytes));
        let limit = if size_bytes > FILE_MAX_BYTES {
            format!("File too large: the limit is {} MB", FILE_MAX_BYTES >> 20)
        } else if growth > 0 && self.total_bytes + growth > TOTAL_MAX_BYTES {
            format!("No space left: the workspace's limit is {} MB", TOTAL_MAX_BYTES >> 20)
        } else if old.is_none() && self.nodes.len() >= ENTRIES_MAX + self.authors_entries {
            format!("No space left: the workspace's limit is {ENTRIES_MAX} files and folders")
        } else {
            return Ok(());
        };
        Err(Error::other(limit))
    }

    pub fn write(&mut self, path: &Path, bytes: &[u8], now: Timestamp) -> Result<()> {
        self.check_room(path, bytes.len() as u64)?;
        let mut node = Node::new(Kind::File(Content::Fresh(Arc::new(bytes.to_vec()))), now);
        if let Some(Node { kind: Kind::File(_), mode, .. }) = self.nodes.get(path) {
            node.mode = *mode;
        }
        self.put(path, node)
    }

    /// Appends in place to a file that this call has written. Gives false for any other.
    pub fn append(&mut self, path: &Path, bytes: &[u8], now: Timestamp) -> Result<bool> {
        self.check_room(path, self.content(path).map_or(0, Content::size_bytes) + bytes.len() as u64)?;
        let Some(Node { kind: Kind::File(Content::Fresh(fresh)), modified, .. }) = self.nodes.get_mut(path)
        else {
            return Ok(false);
        };
        Arc::make_mut(fresh).extend_from_slice(bytes);
        *modified = now;
        self.total_bytes += bytes.len() as u64;
        Ok(true)
    }

    /// Makes a folder and its missing parents.
    pub fn make_folders(&mut self, path: &Path, now: Timestamp) -> Result<()> {
        check_path(path)?;
        let missing: Vec<_> =
            path.ancestors().take_while(|folder| !self.nodes.contains_key(*folder)).collect();
        missing.into_iter().rev().try_for_each(|folder| self.put(folder, Node::new(Kind::Folder, now)))
    }

    pub fn change(&mut self, path: &Path, change: impl FnOnce(&mut Node)) -> Result<()> {
        check_writable(path)?;
        change(self.nodes.get_mut(path).ok_or(ErrorKind::NotFound)?);
        Ok(())
    }

    pub fn remove(&mut self, path: &Path, recursive: bool) -> Result<Vec<(PathBuf, Node)>> {
        self.get(path)?;
        check_writable(path)?;
        let paths: Vec<_> = self.under(path).map(|(path, _)| path.clone()).collect();
        if paths.len() > 1 && !recursive {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        let removed: Vec<_> = paths.iter().filter_map(|path| self.nodes.remove_entry(path)).collect();
        self.total_bytes -= removed.iter().map(|(_, node)| node.charged_bytes()).sum::<u64>();
        Ok(removed)
    }

    /// Moves a file or a folder. Only the nodes change, so no blob is copied.
    pub fn rename(&mut self, from: &Path, to: &Path) -> Result<()> {
        let is_folder = self.get(from)?.kind == Kind::Folder;
        if from == to {
            return Ok(());
        }
        if to.starts_with(from) {
            return Err(Error::new(ErrorKind::InvalidInput, "cannot move a directory into itself"));
        }
        let depth = from.components().count();
        let moved = |path: &Path| PathBuf::from_iter(to.components().chain(path.components().skip(depth)));
        check_writable(from)?;
        self.under(from).try_for_each(|(path, _)| check_writable(&moved(path)))?;
        if self.get(to.parent().unwrap_or(to))?.kind != Kind::Folder {
            return Err(ErrorKind::NotADirectory.into());
        }
        match self.nodes.get(to).map(|old| old.kind == Kind::Folder) {
            Some(true) if !is_folder => return Err(ErrorKind::IsADirectory.into()),
            Some(false) if is_folder => return Err(ErrorKind::NotADirectory.into()),
            Some(_) => drop(self.remove(to, false)?),
            None => {}
        }
        for (path, node) in self.remove(from, true)? {
            self.total_bytes += node.charged_bytes();
            self.nodes.insert(moved(&path), node);
        }
        Ok(())
    }
}

/// The path with `.` and `..` resolved. At the root, `..` stays at the root.
fn normalize(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut normal, component| {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(normal.pop()),
            _ => normal.push(component),
        }
        normal
    })
}

fn check_path(path: &Path) -> Result<()> {
    let text = path.to_str().ok_or_else(|| Error::new(ErrorKind::InvalidInput, "a path must be UTF-8"))?;
    if text.len() > PATH_MAX_BYTES {
        return Err(Error::other(format!("File name too long: a path's limit is {PATH_MAX_BYTES} bytes")));
    }
    Ok(())
}

/// Whether the path is among the files that come from the agent's folder.
fn is_authors(path: &Path) -> bool {
    path.starts_with(SKILLS_FOLDER) || path.starts_with(KNOWLEDGE_FOLDER)
}

fn check_writable(path: &Path) -> Result<()> {
    if path.parent().is_none() || is_authors(path) || path.starts_with("/dev") {
        return Err(Error::new(ErrorKind::PermissionDenied, "Read-only file system"));
    }
    check_path(path)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_authors_documents_take_none_of_a_sessions_room() {
        let node = Node::new(Kind::File(Content::Inline(String::new())), Timestamp(1));
        let documents = (0..ENTRIES_MAX).map(|number| (format!("/knowledge/{number}").into(), node.clone()));
        let mut tree = Tree::new(documents);
        assert!(tree.nodes.len() > ENTRIES_MAX);
        tree.write(Path::new("/tmp/a"), b"", Timestamp(1)).unwrap();
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_changes_leave_a_tree_whose_sizes_add_up(
            steps in prop::collection::vec((0..5u8, "(/[ab]){1,3}", "(/[ab]){1,3}", 0..9usize), 0..40),
        ) {
            let (mut tree, now) = (Tree::new([]), Timestamp(1));
            for (operation, path, other, size) in steps {
                let (before, path) = (tree.clone(), Path::new(&path));
                let result = match operation {
                    0 => tree.write(path, &vec![0; size], now),
                    1 => tree.append(path, &vec![0; size], now).map(drop),
                    2 => tree.make_folders(path, now),
                    3 => tree.remove(path, size > 4).map(drop),
                    _ => tree.rename(path, Path::new(&other)),
                };
                prop_assert!(result.is_ok() || tree.nodes == before.nodes);
                let changes = tree.clone().changes_since(&before);
                prop_assert!(changes.has_valid_paths());
                let mut replayed = before.nodes;
                replayed.retain(|path, _| !changes.removed.contains(path));
                replayed.extend(changes.written);
                prop_assert_eq!(&replayed, &tree.nodes);
                prop_assert_eq!(tree.total_bytes, tree.nodes.values().map(Node::charged_bytes).sum::<u64>());
                for parent in tree.nodes.keys().filter_map(|path| path.parent()) {
                    prop_assert_eq!(&tree.nodes[parent].kind, &Kind::Folder);
                }
            }
        }
    }
}
