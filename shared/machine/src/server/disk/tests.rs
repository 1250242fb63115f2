use proptest::prelude::*;
use tempfile::TempDir;

use super::*;
use crate::wire::batches;

/// A stored workspace, kept as the turn function keeps it. A file's version is its text.
#[derive(Default)]
struct Store(BTreeMap<PathBuf, Entry>);

impl Store {
    fn put(&mut self, path: &str, text: &str) {
        for folder in Path::new(path).ancestors().skip(1).filter(|folder| folder.parent().is_some()) {
            self.0.insert(
                folder.into(),
                Entry { path: folder.into(), shape: Shape::Folder, version: FOLDER.into() },
            );
        }
        let shape = Shape::File { size_bytes: text.len() as u64, mode: 0o644, modified_ms: 1000 };
        self.0.insert(path.into(), Entry { path: path.into(), shape, version: text.into() });
    }

    fn listing(&self) -> Listing {
        Listing { at_ms: 1, entries: self.0.values().cloned().collect() }
    }

    /// Gives the files that had to be sent.
    fn send(&self, disk: &mut Disk) -> Vec<PathBuf> {
        let paths = match disk.update("id", &self.listing()) {
            None => Vec::new(),
            Some(Answer::Lacks(paths)) => paths,
            Some(_) => panic!("the listing was refused"),
        };
        for batch in batches(paths.iter().map(|path| (path.clone(), self.0[path].version.len() as u64)), 3) {
            let part = |piece: &Piece| {
                &self.0[&piece.path].version[piece.offset as usize..][..piece.size_bytes as usize]
            };
            let bytes: String = batch.iter().map(part).collect();
            (0..2).for_each(|_| disk.write(&batch, bytes.as_bytes()));
        }
        assert!(disk.update("id", &self.listing()).is_none());
        paths
    }

    /// Gives the notes.
    fn save(&mut self, disk: &mut Disk) -> Vec<String> {
        let mut notes = Vec::new();
        let (written, removed) = disk.changes(&mut notes);
        self.0.retain(|path, _| !removed.contains(path));
        let keep = |entry: Entry| {
            let stored = match &entry.shape {
                Shape::Folder => FOLDER.into(),
                Shape::Link(target) => target.display().to_string(),
                Shape::File { size_bytes, .. } => {
                    let piece = Piece { path: entry.path.clone(), offset: 0, size_bytes: *size_bytes };
                    String::from_utf8(disk.read(&[piece]).1).unwrap()
                }
            };
            self.0.insert(entry.path.clone(), Entry { version: stored.clone(), ..entry.clone() });
            Kept { path: entry.path, on_disk: entry.version, stored }
        };
        let kept = written.into_iter().map(keep).collect();
        disk.saved(1, kept, &removed);
        notes
    }
}

fn machine(store: &Store) -> (TempDir, Disk) {
    let root = TempDir::new().unwrap();
    let mut disk = Disk::new(root.path().into());
    store.send(&mut disk);
    (root, disk)
}

/// Everything below `folder`, with each file's text and each link's target.
fn contents(root: &Path, folder: &Path) -> BTreeMap<PathBuf, String> {
    let mut found = BTreeMap::new();
    for child in fs::read_dir(root.join(folder)).unwrap().flatten() {
        let path = folder.join(child.file_name());
        if child.file_type().unwrap().is_dir() {
            found.extend(contents(root, &path));
        }
        let link = fs::read_link(child.path()).map(|target| format!("to {}", target.display()));
        found.insert(path, link.or_else(|_| fs::read_to_string(child.path())).unwrap_or_default());
    }
    found
}

#[test]
fn storage_wins_where_both_changed_and_the_authors_files_are_put_back() {
    let mut store = Store::default();
    for path in ["/workspace/both", "/workspace/here", "/skills/a/run", "/data/elsewhere", "/usr/x"] {
        store.put(path, "old");
    }
    let (root, mut disk) = machine(&store);
    for path in ["workspace/both", "workspace/here", "skills/a/run", "data/elsewhere"] {
        fs::write(root.path().join(path), "the machine's").unwrap();
    }
    store.put("/workspace/both", "newer");
    assert_eq!(store.send(&mut disk), ["/skills/a/run", "/workspace/both"].map(PathBuf::from));
    assert_eq!(
        store.save(&mut disk),
        [
            "Stored, but missing from the machine (the folder is the system's): /usr, /usr/x",
            "The stored version replaced the machine's copy of /skills/a/run, /workspace/both"
        ]
    );
    let texts = ["/workspace/both", "/workspace/here", "/skills/a/run", "/data/elsewhere", "/usr/x"]
        .map(|path| store.0[Path::new(path)].version.as_str());
    assert_eq!(texts, ["newer", "the machine's", "old", "the machine's", "old"]);
}

#[test]
fn a_change_that_is_lost_to_a_removal_in_storage_is_named() {
    let mut store = Store::default();
    ["/workspace/changed", "/workspace/same"].into_iter().for_each(|path| store.put(path, "old"));
    let (root, mut disk) = machine(&store);
    fs::write(root.path().join("workspace/changed"), "the machine's").unwrap();
    store.0.retain(|_, entry| entry.shape == Shape::Folder);
    store.send(&mut disk);
    assert_eq!(
        store.save(&mut disk),
        ["The stored version replaced the machine's copy of /workspace/changed"]
    );
}

#[test]
fn a_listing_from_before_a_save_removes_nothing() {
    let mut store = Store::default();
    store.put("/workspace/a", "a");
    let (root, mut disk) = machine(&store);
    let old = Listing { at_ms: 0, ..store.listing() };
    fs::write(root.path().join("workspace/b"), "b").unwrap();
    store.save(&mut disk);
    assert!(matches!(disk.update("other", &old), Some(Answer::Stale { at_ms: 1 })));
    assert!(root.path().join("workspace/b").exists());
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn whatever_is_done_a_new_machine_gets_the_same_files_and_the_old_one_is_sent_none(
        steps in prop::collection::vec((0..7u8, "(/[ab]){1,3}", "(/[ab]){1,2}"), 0..24),
    ) {
        let mut store = Store::default();
        store.put("/workspace/a/b", "first");
        let (root, mut disk) = machine(&store);
        let at = |path: &str| root.path().join(format!("workspace{path}"));
        for (number, (operation, path, other)) in steps.iter().enumerate() {
            _ = match operation {
                0 | 1 => fs::write(at(path), "x".repeat(number)),
                2 => fs::create_dir_all(at(path)),
                3 => fs::remove_file(at(path)).or_else(|_| fs::remove_dir_all(at(path))),
                4 => fs::rename(at(path), at(other)),
                5 => std::os::unix::fs::symlink(&other[1..], at(path)),
                _ => {
                    store.save(&mut disk);
                    Ok(())
                }
            };
        }
        prop_assert!(store.save(&mut disk).is_empty());
        prop_assert!(store.send(&mut disk).is_empty());
        prop_assert_eq!(disk.changes(&mut Vec::new()), (vec![], vec![]));
        let (new_root, _) = machine(&store);
        prop_assert_eq!(contents(new_root.path(), "".as_ref()), contents(root.path(), "".as_ref()));
    }
}
