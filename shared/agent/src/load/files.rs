//! An agent's files: read from disk within limits, and looked up in any letter case.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use walkdir::WalkDir;

use super::report::{Report, nearest};
use crate::LoadError;

const MIB: u64 = 1024 * 1024;
const MAX_TEXT_BYTES: u64 = MIB;
const MAX_FILE_BYTES: u64 = 10 * MIB;
const MAX_FOLDER_BYTES: u64 = 50 * MIB;
const MAX_ENTRIES: usize = 10_000;
const MAX_DEPTH: usize = 32;

/// The folders that are read.
pub(super) const FOLDERS: [&str; 6] = ["tools", "skills", "schedules", "webhooks", "subagents", "knowledge"];
/// A misspelling of one of these stops the agent from loading. Any other unread folder is only a warning.
const FOLDERS_NOT_TO_MISSPELL: [&str; 4] = ["tools", "skills", "schedules", "subagents"];

/// The files that make up the agent in `dir`, by relative path with `/`: what [`Agent::from_files`]
/// takes. A deployment carries these and the OpenAPI descriptions, which are left on disk until they are used.
///
/// [`Agent::from_files`]: crate::Agent::from_files
pub fn read_folder(dir: impl AsRef<Path>) -> Result<Vec<(String, Bytes)>, LoadError> {
    walk_agent(dir.as_ref(), |_, names| is_part_of_an_agent(names))
}

/// The files in the agent's `sandbox/`, by their paths inside it: what a machine's image is built from.
pub fn read_sandbox_folder(dir: &Path) -> Result<Vec<(String, Bytes)>, LoadError> {
    let files = walk_agent(dir, |_, names| names[0].eq_ignore_ascii_case("sandbox"))?;
    let inside = |(path, bytes): (String, Bytes)| Some((path.split_once('/')?.1.to_owned(), bytes));
    Ok(files.into_iter().filter_map(inside).collect())
}

/// The files in a `knowledge/` folder, by their paths inside it.
pub(crate) fn read_documents(dir: &Path) -> Result<Vec<(String, Bytes)>, LoadError> {
    walk(dir, |_, names| !has_stray_name(&[&["knowledge"], names].concat()))
}

/// Reads those of an agent's files and folders that are not stray and that `is_wanted` accepts.
fn walk_agent(
    dir: &Path,
    is_wanted: impl Fn(&Path, &[&str]) -> bool,
) -> Result<Vec<(String, Bytes)>, LoadError> {
    if !dir.is_dir() {
        let message = "no such folder; an agent is a folder with agent.toml and instructions.md";
        return Err(LoadError::of_file(dir.display().to_string(), message));
    }
    walk(dir, |path, names| !has_stray_name(names) && is_wanted(path, names))
}

/// `is_wanted` is given each entry's path, and the names that lead to it from `dir`.
fn walk(dir: &Path, is_wanted: impl Fn(&Path, &[&str]) -> bool) -> Result<Vec<(String, Bytes)>, LoadError> {
    let fail = |path: &Path, message: String| LoadError::of_file(path.display().to_string(), message);
    let relative = |path: &Path| path.strip_prefix(dir).unwrap_or(path).to_string_lossy().replace('\\', "/");
    let wanted = |path: &Path| is_wanted(path, &relative(path).split('/').collect::<Vec<_>>());
    let walk = WalkDir::new(dir).min_depth(1).follow_links(true).sort_by_file_name().into_iter();
    let (mut files, mut totals) = (Vec::new(), Totals::default());
    for entry in walk.filter_entry(|entry| wanted(entry.path())) {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => {
                let path = error.path().unwrap_or(dir);
                // A link back to a folder above holds nothing new.
                if error.loop_ancestor().is_some() || (error.depth() > 0 && !wanted(path)) {
                    continue;
                }
                let cause = error.io_error().map_or_else(|| error.to_string(), ToString::to_string);
                return Err(fail(path, format!("cannot be read: {cause}")));
            }
        };
        let path = entry.path();
        let unreadable = |error: std::io::Error| fail(path, format!("cannot be read: {error}"));
        let is_file = entry.file_type().is_file();
        let size_bytes = if is_file { path.metadata().map_err(unreadable)?.len() } else { 0 };
        totals.add(size_bytes, entry.depth()).map_err(|message| fail(path, message))?;
        if is_file {
            files.push((relative(path), std::fs::read(path).map_err(unreadable)?.into()));
        }
    }
    Ok(files)
}

/// The end of a path, from the folder of the agent or subagent that it is in.
fn inside_agent<'a, 'n>(names: &'a [&'n str]) -> &'a [&'n str] {
    match names {
        [first, _, rest @ ..] if first.eq_ignore_ascii_case("subagents") && !rest.is_empty() => {
            inside_agent(rest)
        }
        _ => names,
    }
}

/// Whether a path is read. Near misses count, so that `skill/` is reported and not passed over.
fn is_part_of_an_agent(names: &[&str]) -> bool {
    inside_agent(names).first().is_some_and(|name| {
        ["agent.toml", "instructions.md"].iter().chain(&FOLDERS).any(|known| name.eq_ignore_ascii_case(known))
            || nearest(name, FOLDERS_NOT_TO_MISSPELL).is_some()
    })
}

/// How many of a path's names lead to the `knowledge/` folder that it is, or is in, if there is one.
pub(crate) fn knowledge_depth(names: &[&str]) -> Option<usize> {
    let inside = inside_agent(names);
    inside.first()?.eq_ignore_ascii_case("knowledge").then(|| names.len() - inside.len() + 1)
}

/// Whether a path is left out. A document may be called `#general.md`, though Emacs's `#notes.md#` is stray.
fn has_stray_name(names: &[&str]) -> bool {
    let is_document = knowledge_depth(names).is_some();
    let may_have_hash = |name: &str| is_document && !name.ends_with('#');
    names.iter().any(|name| is_stray(if may_have_hash(name) { name.trim_start_matches('#') } else { name }))
}

/// Whether an editor, an operating system or a package manager left this name behind.
pub(super) fn is_stray(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.starts_with(['.', '#', '~'])
        || ["~", ".swp", ".bak", ".orig", ".rej", ".tmp", "zone.identifier"]
            .iter()
            .any(|end| name.ends_with(end))
        || ["thumbs.db", "desktop.ini", "icon\r", "__macosx", "__pycache__", "node_modules"]
            .contains(&name.as_str())
}

#[derive(Default)]
struct Totals {
    entries: usize,
    bytes: u64,
}

impl Totals {
    fn add(&mut self, size_bytes: u64, depth: usize) -> Result<(), String> {
        self.entries += 1;
        self.bytes += size_bytes;
        if size_bytes > MAX_FILE_BYTES {
            Err(format!("is larger than the {} MiB that one file may be", MAX_FILE_BYTES / MIB))
        } else if self.bytes > MAX_FOLDER_BYTES {
            Err(format!("takes the agent past its limit of {} MiB", MAX_FOLDER_BYTES / MIB))
        } else if self.entries > MAX_ENTRIES {
            Err(format!("takes the agent past its limit of {MAX_ENTRIES} files and folders"))
        } else if depth > MAX_DEPTH {
            Err(format!("is more than {MAX_DEPTH} folders deep"))
        } else {
            Ok(())
        }
    }
}

pub(super) struct File {
    /// The path from the root agent's folder, as its author spelled it.
    pub(super) path: String,
    pub(super) bytes: Bytes,
}

impl File {
    pub(super) fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Its text with `\n` line ends, whichever it was saved with.
    pub(super) fn text(&self, report: &Report) -> Option<String> {
        if self.bytes.len() as u64 > MAX_TEXT_BYTES {
            report.add(
                &self.path,
                None,
                format!("is larger than the {} MiB it may be", MAX_TEXT_BYTES / MIB),
            );
            return None;
        }
        let (text, _, malformed) = encoding_rs::UTF_8.decode(&self.bytes);
        if let Some(at) = text.find(|c| c == '\0' || (malformed && c == char::REPLACEMENT_CHARACTER)) {
            let line = text[..at].matches('\n').count() + 1;
            report.add(&self.path, Some(line), "is not UTF-8 text; save it as UTF-8");
            return None;
        }
        Some(text.replace("\r\n", "\n").replace('\r', "\n"))
    }
}

#[derive(Default)]
pub(super) struct Folder {
    /// The path is empty for the root, and otherwise ends in `/`.
    pub(super) path: String,
    pub(super) files: BTreeMap<String, File>,
    pub(super) folders: BTreeMap<String, Folder>,
    /// Where the folder is, if its contents were not read.
    pub(super) left_on_disk: Option<PathBuf>,
}

impl Folder {
    /// The agent in `dir`. The folders in it that are no part of an agent are there by name.
    pub(super) fn read(dir: &Path) -> Result<Self, LoadError> {
        // A Rust project whose root is the agent's folder has many folders of its own.
        let is_project = dir.join("Cargo.toml").exists();
        let has_contents = |path: &Path| path.read_dir().is_ok_and(|mut inside| inside.next().is_some());
        Self::read_leaving(dir, |path, names| {
            !is_project && !is_part_of_an_agent(names) && has_contents(path)
        })
    }

    /// The agent in `dir`, without a look inside any `knowledge/`, so that a start takes no longer for it.
    pub(super) fn read_deployed(dir: &Path) -> Result<Self, LoadError> {
        Self::read_leaving(dir, |path, names| knowledge_depth(names).is_some() && path.is_dir())
    }

    /// The agent in `dir`, with the folders that `is_left` chooses left on disk.
    fn read_leaving(dir: &Path, is_left: impl Fn(&Path, &[&str]) -> bool) -> Result<Self, LoadError> {
        let unread = RefCell::new(Self::default());
        let files = walk_agent(dir, |path, names| {
            let (is_left, is_part) = (is_left(path, names), is_part_of_an_agent(names));
            if is_left {
                unread.borrow_mut().descend(names).left_on_disk = Some(path.to_owned());
            } else if !is_part {
                // A subagent's folder with only misnamed files in it must still be seen, to be reported.
                unread.borrow_mut().descend(&names[..names.len() - 1]);
            }
            is_part && !is_left
        })?;
        unread.into_inner().with_files(files.into_iter())
    }

    /// The folder that these names lead to, which is made if it is missing.
    fn descend(&mut self, names: &[&str]) -> &mut Self {
        names.iter().fold(self, |folder, name| {
            let path = format!("{}{name}/", folder.path);
            folder.folders.entry((*name).to_owned()).or_insert_with(|| Self { path, ..Self::default() })
        })
    }

    pub(super) fn of(files: impl Iterator<Item = (String, Bytes)>) -> Result<Self, LoadError> {
        Self::default().with_files(files)
    }

    fn with_files(mut self, files: impl Iterator<Item = (String, Bytes)>) -> Result<Self, LoadError> {
        let mut totals = Totals::default();
        for (path, bytes) in files {
            let names: Vec<_> = path.split(['/', '\\']).filter(|name| !matches!(*name, "" | ".")).collect();
            let Some((name, parents)) = names.split_last().filter(|_| !has_stray_name(&names)) else {
                continue;
            };
            totals
                .add(bytes.len() as u64, names.len())
                .map_err(|message| LoadError::of_file(&path, message))?;
            self.descend(parents).files.insert((*name).to_owned(), File { path: names.join("/"), bytes });
        }
        Ok(self)
    }

    pub(super) fn name(&self) -> &str {
        self.path.rsplit('/').nth(1).unwrap_or_default()
    }

    pub(super) fn files_named(&self, name: &'static str) -> impl Iterator<Item = &File> {
        self.files.values().filter(move |file| file.name().eq_ignore_ascii_case(name))
    }

    /// `purpose` tells the author what a missing file is for.
    pub(super) fn required_file(&self, name: &'static str, purpose: &str, report: &Report) -> Option<&File> {
        let mut matches = self.files_named(name);
        let file = matches.next();
        match (file, matches.next()) {
            (None, _) => report.add(&format!("{}{name}", self.path), None, format!("is missing; {purpose}")),
            (Some(file), Some(other)) => {
                report.add(&other.path, None, format!("differs from {} only in case; keep one", file.name()));
            }
            (Some(_), None) => {}
        }
        file
    }

    pub(super) fn folders_named(&self, name: &'static str) -> impl Iterator<Item = &Folder> {
        self.folders.values().filter(move |folder| folder.name().eq_ignore_ascii_case(name))
    }

    /// Each `NAME.extension` with its name. Any other file but a README or licence was meant to count, and is reported.
    pub(super) fn named_files(&self, extension: &str, report: &Report) -> Vec<(&str, &File)> {
        let mut found = Vec::new();
        for file in self.files.values() {
            let (stem, its_extension) = file.name().rsplit_once('.').unwrap_or((file.name(), ""));
            if ["readme", "license", "licence"].iter().any(|name| stem.eq_ignore_ascii_case(name))
                && !its_extension.eq_ignore_ascii_case("toml")
            {
                continue;
            }
            if its_extension.eq_ignore_ascii_case(extension) {
                found.push((stem, file));
            } else {
                report.add(
                    &file.path,
                    None,
                    format!("would not be read; files here are named NAME.{extension}"),
                );
            }
        }
        found
    }

    /// As [`Folder::named_files`], and any folder in it is reported too.
    pub(super) fn only_named_files(&self, extension: &str, report: &Report) -> Vec<(&str, &File)> {
        for folder in self.folders.values() {
            report.add(&folder.path, None, format!("would not be read; move its files up to {}", self.path));
        }
        self.named_files(extension, report)
    }

    pub(super) fn report_misspelt_folders(&self, report: &Report) {
        for folder in self.folders.values() {
            let meant = nearest(folder.name(), FOLDERS_NOT_TO_MISSPELL)
                .filter(|meant| self.folders_named(meant).next().is_none());
            if let Some(meant) = meant {
                report.add(&folder.path, None, format!("would not be read; did you mean `{meant}`?"));
            }
        }
    }

    /// Every file in it and below it.
    pub(super) fn all_files(&self) -> Vec<&File> {
        self.files.values().chain(self.folders.values().flat_map(Self::all_files)).collect()
    }
}
