//! `read_file`, `write_file`, `glob` and `grep`.

use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;

use futures::{StreamExt, stream};
use globset::{GlobBuilder, GlobMatcher};
use regex::bytes::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::Deserialize;
use threadline_aws::Expect;
use threadline_protocol::{digest, text};

use super::store::{bytes_of, partition, version};
use super::tree::{Content, Kind, Node};
use super::{HOME, Workspaces, at};
use crate::builtin::RESULT_MAX_BYTES;
use crate::{ToolContext, ToolError};

const READ_LINES_DEFAULT: usize = 2_000;
const MATCHES_MAX: usize = 200;
const MATCH_MAX_CHARS: usize = 300;
const LOADS_AT_ONCE: usize = 8;
/// A file with a zero byte this early is taken for binary, as grep does.
const SNIFFED_BYTES: usize = 8192;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Read {
    /// Absolute, or relative to /workspace.
    path: String,
    /// The first line to read, counting from 1.
    offset: Option<usize>,
    /// How many lines to read.
    limit: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Replace {
    /// Absolute, or relative to /workspace. Missing folders are made.
    path: String,
    /// The whole of the file's new text.
    content: String,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Glob {
    /// Such as `**/*.csv`.
    pattern: String,
    /// The folder to look in. /workspace by default.
    path: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Grep {
    /// A regular expression.
    pattern: String,
    /// The file or folder to search. /workspace by default.
    path: Option<String>,
    /// Search only the files that match this, such as `*.md`.
    glob: Option<String>,
    ignore_case: Option<bool>,
}

fn is_binary(bytes: &[u8]) -> bool {
    bytes[..bytes.len().min(SNIFFED_BYTES)].contains(&0)
}

/// Where the version of a file that this session last saw is kept. The root and its twin each have their own.
fn seen_key(context: &ToolContext, path: &Path) -> (String, String) {
    let sort_key = format!("seen#{}", digest(&[context.session().as_str(), &path.to_string_lossy()]));
    (partition(&context.call.workspace), sort_key)
}

async fn note_seen(context: &ToolContext, path: &Path, content: &Content) -> Result<(), ToolError> {
    let (partition, sort_key) = seen_key(context, path);
    let noted =
        context.services.table.put((&partition, &sort_key), &version(content), None, Expect::Anything).await;
    noted.map(drop).map_err(ToolError::storage)
}

pub(super) async fn read(
    workspaces: Arc<Workspaces>,
    input: Read,
    context: ToolContext,
) -> Result<String, ToolError> {
    let workspace = workspaces.open(&context).await?;
    let bytes = workspace.read(&input.path).await?;
    if is_binary(&bytes) {
        let size = bytes.len();
        return Err(ToolError::new(format!("{} is a binary file of {size} bytes, not text.", input.path)));
    }
    let path = workspace.snapshot.tree.resolve(&input.path)?;
    note_seen(&context, &path, workspace.snapshot.tree.content(&path)?).await?;
    Ok(excerpt(&bytes, input.offset.unwrap_or(1).max(1), input.limit.unwrap_or(READ_LINES_DEFAULT).max(1)))
}

/// The file's own text, with no line numbers, so that it can be written back as it is.
fn excerpt(bytes: &[u8], first: usize, limit: usize) -> String {
    let mut shown = String::new();
    let lines = bytes.split_inclusive(|byte| *byte == b'\n').enumerate().skip(first - 1);
    for (taken, (index, line)) in lines.enumerate() {
        if taken == limit || (taken > 0 && shown.len() + line.len() > RESULT_MAX_BYTES) {
            return format!("{shown}[More follows. Read on with offset {}.]", index + 1);
        }
        shown.push_str(&String::from_utf8_lossy(&line[..line.len().min(RESULT_MAX_BYTES)]));
        if line.len() > RESULT_MAX_BYTES {
            let _ = writeln!(shown, "\n[Line {} was cut: it has {} bytes.]", index + 1, line.len());
        }
    }
    match (shown.is_empty(), bytes.is_empty()) {
        (_, true) => "[The file is empty.]".into(),
        (true, _) => format!("[The file has fewer than {first} lines.]"),
        _ => shown,
    }
}

pub(super) async fn write(
    workspaces: Arc<Workspaces>,
    input: Replace,
    context: ToolContext,
) -> Result<String, ToolError> {
    let workspace = workspaces.open(&context).await?;
    let (tree, table) = (&workspace.snapshot.tree, &context.services.table);
    let path = tree.resolve(&input.path).map_err(at(&input.path))?;
    let mut changed = tree.clone();
    changed.make_folders(path.parent().unwrap_or(&path), table.clock.now()).map_err(at(&input.path))?;
    changed.write(&path, input.content.as_bytes(), table.clock.now()).map_err(at(&input.path))?;
    let wrote = format!("Wrote {} bytes to {}.", input.content.len(), path.display());

    if let Ok(old) = tree.content(&path) {
        // Nothing can be lost then, and it makes a repeat of this call harmless.
        if old.size_bytes() == input.content.len() as u64
            && workspace.read(&input.path).await? == input.content
        {
            return note_seen(&context, &path, old).await.map(|()| wrote);
        }
        let (partition, sort_key) = seen_key(&context, &path);
        let seen = table.get::<String>(&partition, &sort_key).await.map_err(ToolError::storage)?;
        let objection = match seen {
            None => Some("exists, and you have not read it"),
            Some(seen) => (seen.value != version(old)).then_some("has changed since you read it"),
        };
        if let Some(objection) = objection {
            let path = path.display();
            return Err(ToolError::new(format!(
                "Not written: {path} {objection}. Read it with read_file first."
            )));
        }
    }
    if let Some(Node { kind: Kind::File(stored), .. }) = workspace.save(changed).await?.get(&path) {
        note_seen(&context, &path, stored).await?;
    }
    Ok(wrote)
}

fn matcher(pattern: &str) -> Result<GlobMatcher, ToolError> {
    let glob = GlobBuilder::new(pattern.trim_start_matches("./")).literal_separator(true).build()?;
    // globset panics on a pattern that is too big for a regular expression, so that is tried first.
    Regex::new(glob.regex())?;
    Ok(glob.compile_matcher())
}

fn matches(matcher: &GlobMatcher, path: &Path, folder: &Path) -> bool {
    matcher.is_match(path) || path.strip_prefix(folder).is_ok_and(|relative| matcher.is_match(relative))
}

pub(super) async fn glob(
    workspaces: Arc<Workspaces>,
    input: Glob,
    context: ToolContext,
) -> Result<String, ToolError> {
    let matcher = matcher(&input.pattern)?;
    let workspace = workspaces.open(&context).await?;
    let start = input.path.as_deref().unwrap_or(if input.pattern.starts_with('/') { "/" } else { HOME });
    let folder = workspace.find(start)?;
    let files = workspace.snapshot.tree.under(&folder).filter(|(_, node)| node.kind != Kind::Folder);
    let found = files.filter(|(path, _)| matches(&matcher, path, &folder));
    Ok(listing(found.take(MATCHES_MAX + 1).map(|(path, _)| path.display().to_string()).collect()))
}

pub(super) async fn grep(
    workspaces: Arc<Workspaces>,
    input: Grep,
    context: ToolContext,
) -> Result<String, ToolError> {
    let regex =
        RegexBuilder::new(&input.pattern).case_insensitive(input.ignore_case == Some(true)).build()?;
    let only = input.glob.as_deref().filter(|glob| !glob.is_empty()).map(matcher).transpose()?;
    let workspace = workspaces.open(&context).await?;
    let folder = workspace.find(input.path.as_deref().unwrap_or(HOME))?;
    let wanted = |path: &Path| {
        let by_name = |only: &GlobMatcher| path.file_name().is_some_and(|name| only.is_match(name));
        only.as_ref().is_none_or(|only| by_name(only) || matches(only, path, &folder))
    };
    let files: Vec<_> = (workspace.snapshot.tree.under(&folder))
        .filter_map(|(path, node)| match &node.kind {
            Kind::File(content) if wanted(path) => Some((path.display().to_string(), content.clone())),
            _ => None,
        })
        .collect();
    let blobs = &*context.services.blobs;
    let load = |(path, content): (String, Content)| async move { (bytes_of(blobs, &content).await, path) };
    let mut loads = stream::iter(files).map(load).buffered(LOADS_AT_ONCE);
    let mut found = Vec::new();
    while found.len() <= MATCHES_MAX
        && let Some((bytes, path)) = loads.next().await
    {
        let (bytes, regex) = (bytes.map_err(at(&path))?, regex.clone());
        found.extend(tokio::task::spawn_blocking(move || matching_lines(&regex, &path, &bytes)).await?);
    }
    Ok(listing(found))
}

fn matching_lines(regex: &Regex, path: &str, bytes: &[u8]) -> Vec<String> {
    if is_binary(bytes) {
        return Vec::new();
    }
    let lines =
        bytes.split_inclusive(|byte| *byte == b'\n').map(|line| line.strip_suffix(b"\n").unwrap_or(line));
    let lines = lines.map(|line| line.strip_suffix(b"\r").unwrap_or(line)).enumerate();
    let show = |(index, line): (usize, &[u8])| {
        format!("{path}:{}:{}", index + 1, text::clip(&String::from_utf8_lossy(line), MATCH_MAX_CHARS))
    };
    lines.filter(|(_, line)| regex.is_match(line)).take(MATCHES_MAX + 1).map(show).collect()
}

fn listing(mut lines: Vec<String>) -> String {
    if lines.is_empty() {
        return "No matches.".into();
    }
    if lines.len() > MATCHES_MAX {
        lines.truncate(MATCHES_MAX);
        lines.push(format!("[Only the first {MATCHES_MAX} matches are shown. Narrow the search.]"));
    }
    lines.join("\n")
}
