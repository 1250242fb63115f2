//! `environments/NAME.toml`: how an agent differs in one environment.
//!
//! The differences are merged into the agent's files before those are checked or bundled. A deployed
//! function therefore reads a plain folder, which holds no other environment's settings.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use serde_json::Value;

use super::description::Source;
use super::document::{Content, Markdown, Node, parse_toml};
use super::field::{Field, quoted};
use super::files::{File, Folder};
use super::merge::{Origin, Tree};
use super::report::{Report, nearest};
use crate::{Agent, KnownChannels, LoadError, Problem};

const FOLDER: &str = "environments";

/// What an environment made of an agent's files. The default changes nothing.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    /// The stack that the environment names, in place of the usual one.
    pub stack: Option<String>,
    /// Each address of a tool, a connection or a remote agent that the environment does not mention,
    /// as the file and line where it stands.
    pub unmoved_addresses: Vec<String>,
    /// By path. `None` for a file that is left out.
    files: BTreeMap<String, Option<Bytes>>,
}

impl Overrides {
    /// The files that [`read_folder`](crate::read_folder) gave, as they are in this environment.
    pub fn applied_to(&self, files: Vec<(String, Bytes)>) -> Vec<(String, Bytes)> {
        let apply = |(path, bytes): (String, Bytes)| {
            let bytes = self.files.get(&path).map_or(Some(bytes), Clone::clone)?;
            Some((path, bytes))
        };
        files.into_iter().filter_map(apply).collect()
    }
}

/// The environments that the agent in `dir` has something for, in lower case.
pub fn environment_names(dir: &Path) -> BTreeSet<String> {
    entries(dir).iter().map(|path| name_of(path)).collect()
}

fn entries(dir: &Path) -> Vec<PathBuf> {
    let inside = |dir: &Path| fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let lower = |path: &PathBuf| path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let folders = inside(dir).filter(|path| lower(path) == FOLDER);
    let mut entries: Vec<_> = folders.flat_map(|folder| inside(&folder)).collect();
    entries.retain(|path| !super::files::is_stray(&lower(path)) && name_of(path) != "readme");
    entries.sort();
    entries
}

fn name_of(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().to_lowercase()
}

impl Agent {
    /// [`Agent::load`], with the overrides of an environment. One that has no file overrides nothing.
    pub fn load_in(
        dir: impl AsRef<Path>,
        environment: Option<&str>,
        channels: KnownChannels<'_>,
    ) -> Result<Self, LoadError> {
        let dir = dir.as_ref();
        let Some(environment) = environment else { return Self::load(dir, channels) };
        let mut folder = Folder::read(dir)?;
        let (file, report) = (read_file(dir, environment)?, Report::new(channels));
        let merged = Merged::of(&folder, &file, &report);
        let merged = report.finish(merged).map_err(|error| error.inside(dir))?;
        merged.change(&mut folder);

        let place = |problem: &mut Problem| {
            merged.trace_back(problem, &file);
            problem.prefix_with(dir);
        };
        let mut agent = super::check(&folder, channels, Source::Disk(dir)).map_err(|mut error| {
            error.problems.iter_mut().for_each(place);
            error.problems.sort();
            error
        })?;
        agent.warnings.iter_mut().for_each(place);
        Ok(Self { overrides: merged.overrides, ..agent })
    }
}

fn read_file(dir: &Path, environment: &str) -> Result<File, LoadError> {
    let mut found = None;
    for path in entries(dir).iter().filter(|path| name_of(path).eq_ignore_ascii_case(environment)) {
        let fail = |message: String| LoadError::of_file(path.display().to_string(), message);
        if found.is_some() || !path.extension().is_some_and(|it| it.eq_ignore_ascii_case("toml")) {
            return Err(fail(format!("would not be read; an environment is one file, {environment}.toml")));
        }
        let bytes = fs::read(path).map_err(|error| fail(format!("cannot be read: {error}")))?.into();
        found = Some(File { path: path.strip_prefix(dir).unwrap_or(path).display().to_string(), bytes });
    }
    Ok(found.unwrap_or(File { path: String::new(), bytes: Bytes::new() }))
}

/// One of the agent's files that holds settings.
struct Document {
    settings: Tree,
    /// What follows the front matter, in a Markdown file.
    prompt: Option<String>,
    is_changed: bool,
}

#[derive(Default)]
struct Merged {
    overrides: Overrides,
    /// The paths of the folders that are left out.
    removed_folders: Vec<String>,
    /// Where each line of each rewritten file came from.
    origins: BTreeMap<String, Vec<Origin>>,
}

impl Merged {
    fn of(folder: &Folder, file: &File, report: &Report) -> Self {
        let (mut merged, mut documents) = (Self::default(), BTreeMap::new());
        read_documents(folder, report, &mut documents);
        let Some(root) = parse_toml(file, report) else { return merged };
        let entries = Field::root(&root, file, report).entries();
        let (urls, entries): (Vec<_>, _) =
            entries.into_iter().partition(|(key, _)| key.eq_ignore_ascii_case("urls"));
        // First, so that an address which the environment itself sets is taken as it is written.
        move_addresses(urls.iter().flat_map(|(_, table)| table.entries()).collect(), &mut documents);

        let mut settings = Vec::new();
        for (key, field) in entries {
            if key.eq_ignore_ascii_case("stack") {
                merged.overrides.stack = field.text();
            } else if key.contains(['/', '\\', '.']) {
                merged.override_path(key, &field, folder, &mut documents);
            } else {
                settings.push((key.to_owned(), Tree::of(field.node, Origin::Environment)));
            }
        }
        let root = documents.iter_mut().find(|(path, _)| path.eq_ignore_ascii_case("agent.toml"));
        if let Some((_, document)) = root.filter(|_| !settings.is_empty()) {
            document.settings.merge(Tree::Table(settings, Origin::Environment(1)), "");
            document.is_changed = true;
        }
        for (path, document) in documents {
            merged.finish(path, document);
        }
        merged
    }

    /// A key that names one of the agent's files or folders.
    fn override_path(
        &mut self,
        key: &str,
        field: &Field<'_>,
        folder: &Folder,
        documents: &mut BTreeMap<String, Document>,
    ) {
        let wanted = key.replace('\\', "/").trim_start_matches("./").trim_end_matches('/').to_lowercase();
        let is_meant = |path: &&str| {
            path.to_lowercase()
                .strip_prefix(&wanted)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let all: Vec<_> = folder.all_files().into_iter().map(|file| file.path.as_str()).collect();
        let meant: Vec<_> = all.iter().copied().filter(is_meant).collect();
        let Some(first) = meant.first() else {
            let hint = nearest(&wanted, all).map(|path| format!("; did you mean {}?", quoted(path)));
            return field.complain(format!("is no file or folder of this agent{}", hint.unwrap_or_default()));
        };
        let is_file = first.to_lowercase() == wanted;
        match (&field.node.content, documents.get_mut(*first).filter(|_| is_file)) {
            (Content::Scalar(Value::Bool(false)), _) => {
                for path in meant {
                    documents.remove(path);
                    self.overrides.files.insert(path.to_owned(), None);
                }
                self.removed_folders.push(wanted + "/");
            }
            (Content::Table(_), Some(document)) => {
                document.settings.merge(Tree::of(field.node, Origin::Environment), "");
                document.is_changed = true;
            }
            (_, Some(_)) => field.complain("must be a table of that file's keys, or `false` to leave it out"),
            (_, None) => field.complain("has no keys to override; only `false`, which leaves it out, fits"),
        }
    }

    fn finish(&mut self, path: String, mut document: Document) {
        document.settings.visit_addresses(&mut |key, _, origin| {
            if let (Origin::Agent(line), "url" | "a2a") = (*origin, key) {
                self.overrides.unmoved_addresses.push(format!("{path}:{line}"));
            }
        });
        if document.is_changed {
            let (text, origins) = match &document.prompt {
                Some(prompt) => document.settings.to_markdown(prompt),
                None => document.settings.to_toml(),
            };
            self.overrides.files.insert(path.clone(), Some(text.into()));
            self.origins.insert(path, origins);
        }
    }

    fn change(&self, folder: &mut Folder) {
        folder.files.retain(|_, file| match self.overrides.files.get(&file.path) {
            Some(Some(bytes)) => {
                file.bytes = bytes.clone();
                true
            }
            Some(None) => false,
            None => true,
        });
        folder.folders.retain(|_, inner| !self.removed_folders.contains(&inner.path.to_lowercase()));
        folder.folders.values_mut().for_each(|inner| self.change(inner));
    }

    /// Moves a problem in a rewritten file to the line that its author wrote.
    fn trace_back(&self, problem: &mut Problem, environment: &File) {
        let origin = || self.origins.get(&problem.file)?.get(problem.line?.checked_sub(1)?).copied();
        match origin() {
            Some(Origin::Agent(line)) => problem.line = Some(line),
            Some(Origin::Environment(line)) => {
                (problem.file, problem.line) = (environment.path.clone(), Some(line));
            }
            None => {}
        }
    }
}

fn read_documents(agent: &Folder, report: &Report, into: &mut BTreeMap<String, Document>) {
    let has_end = |file: &&File, end: &str| file.name().to_ascii_lowercase().ends_with(end);
    let files_in = |name| agent.folders_named(name).flat_map(|folder| folder.files.values());
    let mut add = |file: &File, node: Node, prompt| {
        let settings = Tree::of(&node, Origin::Agent);
        into.insert(file.path.clone(), Document { settings, prompt, is_changed: false });
    };
    for file in agent.files_named("agent.toml").chain(files_in("tools").filter(|file| has_end(file, ".toml")))
    {
        parse_toml(file, report).into_iter().for_each(|node| add(file, node, None));
    }
    for file in files_in("schedules").chain(files_in("webhooks")).filter(|file| has_end(file, ".md")) {
        if let Some(markdown) = Markdown::parse(file, report)
            && let Some(node) = markdown.settings(report)
        {
            add(file, node, Some(markdown.body));
        }
    }
    for subagent in agent.folders_named("subagents").flat_map(|subagents| subagents.folders.values()) {
        read_documents(subagent, report, into);
    }
}

/// `[urls]`: each address gets a new start from the longest entry that it starts with.
fn move_addresses(mut moves: Vec<(&str, Field<'_>)>, documents: &mut BTreeMap<String, Document>) {
    moves.sort_by_key(|(from, _)| std::cmp::Reverse(from.len()));
    for (from, field) in moves {
        let Some(to) = field.url().and(field.text()) else { continue };
        let mut is_used = false;
        for Document { settings, is_changed, .. } in documents.values_mut() {
            settings.visit_addresses(&mut |_, address, origin| {
                if let (Origin::Agent(_), Some(rest)) = (*origin, after(from, address)) {
                    *address = format!("{}{rest}", to.trim_end_matches('/'));
                    *origin = Origin::Environment(field.node.line);
                    (is_used, *is_changed) = (true, true);
                }
            });
        }
        // A slip here would leave the environment calling the very address that it meant to avoid.
        if !is_used {
            field.complain("is the start of no address in this agent; write it with its https://");
        }
    }
}

/// The rest of `address`, if it starts with the whole host and the whole path segments of `start`.
fn after<'a>(start: &str, address: &'a str) -> Option<&'a str> {
    let start = start.trim().trim_end_matches('/');
    let (head, rest) = address.trim().split_at_checked(start.len()).filter(|_| start.contains("://"))?;
    (head.eq_ignore_ascii_case(start) && (rest.is_empty() || rest.starts_with(['/', '?']))).then_some(rest)
}
