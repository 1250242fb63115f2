//! The only file system that the shell sees.

use std::collections::{BTreeSet, HashMap};
use std::io::{Error, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bashkit::{DirEntry, FileType, FsBackend, FsLimits, FsUsage, Metadata, Result};
use bytes::Bytes;
use parking_lot::Mutex;
use ring::rand::{SecureRandom, SystemRandom};
use threadline_ports::Clock;
use threadline_protocol::{BlobKey, Timestamp};
use threadline_workspace::job::Failure;
use threadline_workspace::{
    Content, DEVICES, ENTRIES_MAX, FILE_MAX_BYTES, Kind, Node, TOTAL_MAX_BYTES, Tree,
};
use tokio::runtime::Handle;

use crate::storage::{Granted, part_of};

const CACHE_MAX_BYTES: usize = 32 << 20;
/// The shell reads files whole, so an endless one gives this much at each read.
const DEVICE_BYTES: usize = 1 << 20;

pub(crate) struct Backend {
    tree: Mutex<Tree>,
    personal: BTreeSet<PathBuf>,
    /// A loop that reads one file again and again fetches it once.
    cache: Mutex<HashMap<BlobKey, Bytes>>,
    seen: Mutex<Seen>,
    blobs: Arc<Granted>,
    clock: Clock,
    /// The function's runtime. Pooled connections must not belong to the shell's, which ends with the call.
    runtime: Handle,
}

/// What a script met that its output may not show.
#[derive(Default)]
pub(crate) struct Seen {
    pub(crate) personal: bool,
    /// A script can hide a failed read, and would then give a result made from part of its input.
    pub(crate) failed_load: Option<Failure>,
}

impl Backend {
    pub(crate) fn new(tree: Tree, personal: BTreeSet<PathBuf>, blobs: Arc<Granted>, clock: Clock) -> Self {
        Self {
            tree: Mutex::new(tree),
            personal,
            cache: Mutex::default(),
            seen: Mutex::default(),
            blobs,
            clock,
            runtime: Handle::current(),
        }
    }

    /// Takes the files out, so that a script that could not be stopped changes nothing more.
    pub(crate) fn finish(&self) -> (Tree, Seen) {
        (std::mem::take(&mut *self.tree.lock()), std::mem::take(&mut *self.seen.lock()))
    }

    /// Records that a personal file was seen. Its name and size are as private as its content.
    fn note_seen(&self, path: &Path) {
        if self.personal.contains(path) {
            self.seen.lock().personal = true;
        }
    }

    async fn load(&self, key: &BlobKey, holds_many_files: bool) -> Result<Bytes> {
        if let Some(cached) = self.cache.lock().get(key) {
            return Ok(cached.clone());
        }
        let (blobs, wanted) = (self.blobs.clone(), key.clone());
        let loading = self.runtime.spawn(async move { blobs.get(&wanted).await });
        let bytes = loading.await.map_err(Error::other)?.map_err(|failure| {
            self.seen.lock().failed_load = Some(failure);
            Error::other("Input/output error")
        })?;
        let mut cache = self.cache.lock();
        if holds_many_files || cache.values().map(Bytes::len).sum::<usize>() + bytes.len() <= CACHE_MAX_BYTES
        {
            cache.insert(key.clone(), bytes.clone());
        }
        Ok(bytes)
    }

    fn now(&self) -> Timestamp {
        // A simulated clock belongs to the function's runtime too.
        let _entered = self.runtime.enter();
        self.clock.now()
    }
}

fn metadata(node: &Node) -> Metadata {
    let (file_type, size) = match &node.kind {
        Kind::Folder => (FileType::Directory, 0),
        Kind::Link(target) => (FileType::Symlink, target.as_os_str().len() as u64),
        Kind::File(content) => (FileType::File, content.size_bytes()),
    };
    let modified = SystemTime::UNIX_EPOCH + Duration::from_millis(node.modified.0);
    Metadata { file_type, size, mode: node.mode, modified, created: modified }
}

/// Whether the path is a device, which discards whatever is written to it.
fn is_device(path: &Path) -> bool {
    DEVICES.iter().any(|device| path == Path::new(device))
}

#[async_trait]
impl FsBackend for Backend {
    async fn read(&self, path: &Path) -> Result<Vec<u8>> {
        if let Some(device @ ("/dev/zero" | "/dev/random" | "/dev/urandom")) = path.to_str() {
            let mut bytes = vec![0; DEVICE_BYTES];
            if device != "/dev/zero" {
                SystemRandom::new().fill(&mut bytes).map_err(|_| Error::other("no randomness"))?;
            }
            return Ok(bytes);
        }
        self.note_seen(path);
        let content = self.tree.lock().content(path)?.clone();
        let blob = match content.blob() {
            Some(key) => self.load(key, matches!(content, Content::Packed { .. })).await?,
            None => Bytes::new(),
        };
        Ok(part_of(&content, blob).into())
    }

    async fn write(&self, path: &Path, content: &[u8]) -> Result<()> {
        if is_device(path) { Ok(()) } else { Ok(self.tree.lock().write(path, content, self.now())?) }
    }

    async fn append(&self, path: &Path, content: &[u8]) -> Result<()> {
        if is_device(path) || self.tree.lock().append(path, content, self.now())? {
            return Ok(());
        }
        let mut whole = if self.exists(path).await? { self.read(path).await? } else { Vec::new() };
        whole.extend_from_slice(content);
        self.write(path, &whole).await
    }

    async fn mkdir(&self, path: &Path, _recursive: bool) -> Result<()> {
        // `PosixFs` has already refused a missing parent where that is an error.
        Ok(self.tree.lock().make_folders(path, self.now())?)
    }

    async fn remove(&self, path: &Path, recursive: bool) -> Result<()> {
        Ok(self.tree.lock().remove(path, recursive).map(drop)?)
    }

    async fn stat(&self, path: &Path) -> Result<Metadata> {
        self.note_seen(path);
        Ok(metadata(self.tree.lock().get(path)?))
    }

    async fn read_dir(&self, path: &Path) -> Result<Vec<DirEntry>> {
        let tree = self.tree.lock();
        tree.get(path)?;
        let child = |(inner, node): (&PathBuf, &Node)| {
            let name = inner.file_name().filter(|_| inner.parent() == Some(path))?;
            self.note_seen(inner);
            Some(DirEntry { name: name.to_string_lossy().into_owned(), metadata: metadata(node) })
        };
        Ok(tree.under(path).filter_map(child).collect())
    }

    async fn exists(&self, path: &Path) -> Result<bool> {
        self.note_seen(path);
        Ok(self.tree.lock().nodes.contains_key(path))
    }

    async fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        let mut tree = self.tree.lock();
        // Under its new path a personal file is not recognised, and moving it back leaves no change to show.
        tree.under(from).for_each(|(path, _)| self.note_seen(path));
        Ok(tree.rename(from, to)?)
    }

    async fn copy(&self, from: &Path, to: &Path) -> Result<()> {
        // The copy gets a blob of its own, so that removing either leaves the other.
        let mode = self.tree.lock().get(from)?.mode;
        self.write(to, &self.read(from).await?).await?;
        if is_device(to) { Ok(()) } else { self.chmod(to, mode).await }
    }

    async fn symlink(&self, target: &Path, link: &Path) -> Result<()> {
        if self.exists(link).await? {
            return Err(Error::new(ErrorKind::AlreadyExists, "File exists").into());
        }
        Ok(self.tree.lock().put(link, Node::new(Kind::Link(target.to_owned()), self.now()))?)
    }

    async fn read_link(&self, path: &Path) -> Result<PathBuf> {
        self.note_seen(path);
        match &self.tree.lock().get(path)?.kind {
            Kind::Link(target) => Ok(target.clone()),
            _ => Err(Error::new(ErrorKind::InvalidInput, "not a symbolic link").into()),
        }
    }

    async fn chmod(&self, path: &Path, mode: u32) -> Result<()> {
        Ok(self.tree.lock().change(path, |node| node.mode = mode)?)
    }

    async fn set_modified_time(&self, path: &Path, time: SystemTime) -> Result<()> {
        let modified = Timestamp(0) + time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Ok(self.tree.lock().change(path, |node| node.modified = modified)?)
    }

    fn usage(&self) -> FsUsage {
        let tree = self.tree.lock();
        FsUsage::new(tree.total_bytes, tree.nodes.len() as u64, 0)
    }

    fn limits(&self) -> FsLimits {
        let limits = FsLimits::new().max_total_bytes(TOTAL_MAX_BYTES).max_file_size(FILE_MAX_BYTES);
        limits.max_file_count(ENTRIES_MAX as u64)
    }
}

#[cfg(test)]
mod tests {
    use threadline_aws::PresignedBlobs;
    use threadline_ports::Grant;

    use super::*;
    use crate::storage::Storage;

    #[tokio::test]
    async fn a_personal_file_that_is_read_while_its_folder_is_moved_counts_as_seen() {
        let pay = Node::new(Kind::File(Content::Inline("salary".into())), Timestamp(1));
        let tree = Tree::new([(PathBuf::from("/box/pay"), pay)]);
        let nothing = Grant { readable: Default::default(), write_prefix: String::new(), upload: None };
        let blobs = Arc::new(Storage::Presigned(PresignedBlobs::default()).granted(nothing));
        let files = Backend::new(tree, BTreeSet::from([PathBuf::from("/box/pay")]), blobs, Clock::System);

        files.rename(Path::new("/box"), Path::new("/crate")).await.unwrap();
        assert_eq!(files.read(Path::new("/crate/pay")).await.unwrap(), b"salary");
        files.rename(Path::new("/crate"), Path::new("/box")).await.unwrap();
        assert!(files.finish().1.personal);
    }
}
