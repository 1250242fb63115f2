//! A workspace's files and folders in memory, with their limits. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Error, ErrorKind, Result};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use threadline_agent::Skill;
use threadline_protocol::{BlobKey, Timestamp};

use super::{HOME, SKILLS_FOLDER};

pub(super) const FILE_MAX_BYTES: u64 = 64 << 20;
pub(super) const TOTAL_MAX_BYTES: u64 = 128 << 20;
pub(super) const ENTRIES_MAX: usize = 10_000;
pub(super) const DEVICES: [&str; 4] = ["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"];
const PATH_MAX_BYTES: usize = 900;
const LINK_HOPS_MAX: usize = 40;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Node {
    pub(super) kind: Kind,
    pub(super) mode: u32,
    pub(super) modified: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    Folder,
    Link(PathBuf),
    File(Content),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Content {
    Inline(String),
    /// Never overwritten: a new version gets a new key.
    Blob {
        key: BlobKey,
        size_bytes: u64,
    },
    /// History refers to the same blob, so the workspace never deletes it.
    Attached {
        key: BlobKey,
        size_bytes: u64,
    },
    /// Written by this call, and not stored yet.
    #[serde(skip)]
    Fresh(Arc<Vec<u8>>),
    /// Part of the agent.
    #[serde(skip)]
    Bundled(Bytes),
}

impl Content {
    pub(super) fn size_bytes(&self) -> u64 {
        match self {
            Self::Inline(text) => text.len() as u64,
            Self::Blob { size_bytes, .. } | Self::Attached { size_bytes, .. } => *size_bytes,
            Self::Fresh(bytes) => bytes.len() as u64,
            Self::Bundled(bytes) => bytes.len() as u64,
        }
    }
}

impl Node {
    pub(super) fn new(kind: Kind, modified: Timestamp) -> Self {
        Self { mode: if matches!(kind, Kind::File(_)) { 0o644 } else { 0o755 }, kind, modified }
    }

    fn charged_bytes(&self) -> u64 {
        match &self.kind {
            Kind::File(Content::Attached { .. } | Content::Bundled(_)) | Kind::Folder | Kind::Link(_) => 0,
            Kind::File(content) => content.size_bytes(),
        }
    }
}

/// Paths are absolute and normal, and every node's parent is a folder.
#[derive(Clone, Default)]
pub(super) struct Tree {
    /// Paths sort by component, so a folder's descendants follow it at once.
    pub(super) nodes: BTreeMap<PathBuf, Node>,
    pub(super) total_bytes: u64,
}

impl Tree {
    pub(super) fn new(stored: impl IntoIterator<Item = (PathBuf, Node)>, skills: &[Skill]) -> Self {
        let epoch = Timestamp::default();
        let mut nodes = BTreeMap::from_iter(stored);
        for skill in skills {
            let body = ("SKILL.md", Bytes::from(skill.body.clone()));
            let files = skill.files.iter().map(|(name, bytes)| (name.as_str(), bytes.clone()));
            for (name, bytes) in std::iter::once(body).chain(files) {
                let node = Node { kind: Kind::File(Content::Bundled(bytes)), mode: 0o555, modified: epoch };
                nodes.insert(Path::new(SKILLS_FOLDER).join(&skill.name).join(name), node);
            }
        }
        nodes.extend(
            DEVICES.map(|path| (path.into(), Node::new(Kind::File(Content::Bundled(Bytes::new())), epoch))),
        );
        // An attachment's folders are not stored, and a call may add to a folder that another removes.
        let parents = nodes.keys().filter_map(|path| path.parent()).chain([HOME, "/tmp"].map(Path::new));
        let folders: BTreeSet<_> = parents.flat_map(Path::ancestors).collect();
        for folder in folders.into_iter().map(Path::to_owned).collect::<Vec<_>>() {
            nodes.entry(folder).or_insert_with(|| Node::new(Kind::Folder, epoch));
        }
        Self { total_bytes: nodes.values().map(Node::charged_bytes).sum(), nodes }
    }

    pub(super) fn get(&self, path: &Path) -> Result<&Node> {
        self.nodes.get(path).ok_or_else(|| Error::new(ErrorKind::NotFound, "No such file or directory"))
    }

    pub(super) fn content(&self, path: &Path) -> Result<&Content> {
        match &self.get(path)?.kind {
            Kind::File(content) => Ok(content),
            Kind::Folder => Err(ErrorKind::IsADirectory.into()),
            Kind::Link(_) => Err(ErrorKind::NotFound.into()),
        }
    }

    /// The node at `path` and everything below it.
    pub(super) fn under<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = (&'a PathBuf, &'a Node)> {
        self.nodes.range(path.to_owned()..).take_while(move |(inner, _)| inner.starts_with(path))
    }

    /// Where a path from the model leads: from the home folder, and through links.
    pub(super) fn resolve(&self, path: &str) -> Result<PathBuf> {
        let mut path = Path::new(HOME).join(path.strip_prefix("~/").unwrap_or(path));
        check_length(&path)?;
        for _ in 0..LINK_HOPS_MAX {
            path = bashkit::normalize_path(&path);
            let through_link = path.ancestors().find_map(|link| match &self.nodes.get(link)?.kind {
                Kind::Link(target) => Some(link.parent()?.join(target).join(path.strip_prefix(link).ok()?)),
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
    pub(super) fn put(&mut self, path: &Path, node: Node) -> Result<()> {
        self.check_room(path, node.charged_bytes())?;
        if let Kind::Link(target) = &node.kind {
            check_length(target)?;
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
        } else if old.is_none() && self.nodes.len() >= ENTRIES_MAX {
            format!("No space left: the workspace's limit is {ENTRIES_MAX} files and folders")
        } else {
            return Ok(());
        };
        Err(Error::other(limit))
    }

    pub(super) fn write(&mut self, path: &Path, bytes: &[u8], now: Timestamp) -> Result<()> {
        self.check_room(path, bytes.len() as u64)?;
        let mut node = Node::new(Kind::File(Content::Fresh(Arc::new(bytes.to_vec()))), now);
        if let Some(Node { kind: Kind::File(_), mode, .. }) = self.nodes.get(path) {
            node.mode = *mode;
        }
        self.put(path, node)
    }

    /// Appends in place to a file that this call has written. Gives false for any other.
    pub(super) fn append(&mut self, path: &Path, bytes: &[u8], now: Timestamp) -> Result<bool> {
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
    pub(super) fn make_folders(&mut self, path: &Path, now: Timestamp) -> Result<()> {
        check_length(path)?;
        let missing: Vec<_> =
            path.ancestors().take_while(|folder| !self.nodes.contains_key(*folder)).collect();
        missing.into_iter().rev().try_for_each(|folder| self.put(folder, Node::new(Kind::Folder, now)))
    }

    pub(super) fn change(&mut self, path: &Path, change: impl FnOnce(&mut Node)) -> Result<()> {
        check_writable(path)?;
        change(self.nodes.get_mut(path).ok_or(ErrorKind::NotFound)?);
        Ok(())
    }

    pub(super) fn remove(&mut self, path: &Path, recursive: bool) -> Result<Vec<(PathBuf, Node)>> {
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

    /// Moves nodes, and not their contents.
    pub(super) fn rename(&mut self, from: &Path, to: &Path) -> Result<()> {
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

fn check_length(path: &Path) -> Result<()> {
    if path.as_os_str().len() > PATH_MAX_BYTES {
        return Err(Error::other(format!("File name too long: a path's limit is {PATH_MAX_BYTES} bytes")));
    }
    Ok(())
}

fn check_writable(path: &Path) -> Result<()> {
    if path.parent().is_none() || path.starts_with(SKILLS_FOLDER) || path.starts_with("/dev") {
        return Err(Error::new(ErrorKind::PermissionDenied, "Read-only file system"));
    }
    check_length(path)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_changes_leave_a_tree_whose_sizes_add_up(
            steps in prop::collection::vec((0..5u8, "(/[ab]){1,3}", "(/[ab]){1,3}", 0..9usize), 0..40),
        ) {
            let (mut tree, now) = (Tree::new([], &[]), Timestamp(1));
            for (operation, path, other, size) in steps {
                let (before, path) = (tree.nodes.clone(), Path::new(&path));
                let result = match operation {
                    0 => tree.write(path, &vec![0; size], now),
                    1 => tree.append(path, &vec![0; size], now).map(drop),
                    2 => tree.make_folders(path, now),
                    3 => tree.remove(path, size > 4).map(drop),
                    _ => tree.rename(path, Path::new(&other)),
                };
                prop_assert!(result.is_ok() || tree.nodes == before);
                prop_assert_eq!(tree.total_bytes, tree.nodes.values().map(Node::charged_bytes).sum::<u64>());
                for parent in tree.nodes.keys().filter_map(|path| path.parent()) {
                    prop_assert_eq!(&tree.nodes[parent].kind, &Kind::Folder);
                }
            }
        }
    }
}
