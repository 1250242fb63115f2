use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use threadline_ports::{Blobs, PortError, random_token};
use threadline_protocol::BlobKey;

use crate::{Call, Probe, Service};

/// A stand-in for S3, which keeps each blob in a file or else in memory.
pub struct LocalBlobs {
    store: Store,
    probe: Probe,
}

enum Store {
    Memory(Mutex<BTreeMap<String, Bytes>>),
    Files(PathBuf),
}

impl LocalBlobs {
    pub(crate) fn new(dir: Option<PathBuf>, probe: Probe) -> Self {
        Self { store: dir.map_or_else(|| Store::Memory(Mutex::default()), Store::Files), probe }
    }

    /// Deletes the files under `prefix` that are older than `age`, as a bucket's lifecycle rule does.
    pub fn expire(&self, prefix: &str, age: Duration) -> io::Result<()> {
        match &self.store {
            Store::Memory(_) => Ok(()),
            Store::Files(root) => unless_absent(expire_under(&folder(root, prefix), age)).map(drop),
        }
    }

    async fn call<T>(
        &self,
        operation: &'static str,
        key: &str,
        effect: impl FnOnce(&Store) -> io::Result<T>,
    ) -> Result<T, PortError> {
        let judged = self.probe.judge(&Call { service: Service::S3, operation, resource: key, payload: "" });
        judged.run(async { effect(&self.store).map_err(|error| PortError::outage(operation, error)) }).await
    }
}

#[async_trait]
impl Blobs for LocalBlobs {
    async fn put(&self, key: &BlobKey, bytes: Bytes) -> Result<(), PortError> {
        self.call("PutObject", key.as_str(), |store| match store {
            Store::Memory(blobs) => {
                blobs.lock().insert(key.to_string(), bytes);
                Ok(())
            }
            Store::Files(root) => {
                let path = file(root, key);
                fs::create_dir_all(path.parent().unwrap_or(root))?;
                // The file is renamed into place, so that a reader never meets half a blob.
                let partial = path.with_file_name(format!("{}.partial", random_token()));
                fs::write(&partial, bytes)?;
                fs::rename(partial, path)
            }
        })
        .await
    }

    async fn get(&self, key: &BlobKey) -> Result<Option<Bytes>, PortError> {
        self.call("GetObject", key.as_str(), |store| match store {
            Store::Memory(blobs) => Ok(blobs.lock().get(key.as_str()).cloned()),
            Store::Files(root) => unless_absent(fs::read(file(root, key)).map(Bytes::from)),
        })
        .await
    }

    async fn delete(&self, key: &BlobKey) -> Result<(), PortError> {
        self.call("DeleteObject", key.as_str(), |store| match store {
            Store::Memory(blobs) => {
                blobs.lock().remove(key.as_str());
                Ok(())
            }
            Store::Files(root) => unless_absent(fs::remove_file(file(root, key))).map(drop),
        })
        .await
    }

    async fn delete_prefix(&self, prefix: &str) -> Result<(), PortError> {
        self.call("DeleteObjects", prefix, |store| match store {
            _ if !prefix.ends_with('/') => Err(io::Error::other("a prefix must end in /")),
            Store::Memory(blobs) => {
                blobs.lock().retain(|key, _| !key.starts_with(prefix));
                Ok(())
            }
            Store::Files(root) => unless_absent(fs::remove_dir_all(folder(root, prefix))).map(drop),
        })
        .await
    }
}

/// A key can be any text, but a file name is limited in length, may ignore letter case and must not be `..`.
/// Plain segments stay readable, and any other becomes its digest.
fn file_name(segment: &str) -> String {
    let plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_');
    if (1..=100).contains(&segment.len()) && segment.bytes().all(plain) {
        return segment.to_owned();
    }
    format!("={}", threadline_protocol::digest(&[segment]))
}

fn folder(root: &Path, prefix: &str) -> PathBuf {
    prefix.split_terminator('/').fold(root.to_owned(), |path, segment| path.join(file_name(segment)))
}

/// The file that holds a blob. It has an extension, so that the keys `a` and `a/b` can both exist.
fn file(root: &Path, key: &BlobKey) -> PathBuf {
    folder(root, &format!("{key}/")).with_extension("blob")
}

fn expire_under(dir: &Path, age: Duration) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let metadata = entry.metadata()?;
        if metadata.is_dir() {
            expire_under(&entry.path(), age)?;
        } else if metadata.modified()?.elapsed().is_ok_and(|elapsed| elapsed >= age) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

fn unless_absent<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
