//! A connection's `openapi` file.

use std::collections::BTreeMap;
use std::path::Path;

use bytes::Bytes;

use super::field::{Field, Table, quoted};
use super::report::nearest;
use crate::remote::Location;
use crate::{Connection, DescriptionFile, NamePattern};

/// Where the root agent's files are.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Disk(&'a Path),
    Memory(&'a BTreeMap<String, Bytes>),
}

/// Finds the file without reading it. `folder` is the path of the agent or subagent that names it.
pub(super) fn locate(field: &Field<'_>, folder: &str, source: Source<'_>) -> Option<DescriptionFile> {
    let text = field.text()?;
    if text.contains("://") {
        return field.reject("must be a file in the agent's folder, so download the description into it");
    }
    let Some(path) = inside_root(folder, &text) else {
        return field.reject("must be a relative path that stays inside the agent's folder");
    };
    let location = match source {
        Source::Disk(root) => Location::Disk(root.join(&path)),
        Source::Memory(files) => match files.get(&path) {
            Some(bytes) => Location::Memory(bytes.clone()),
            None => return field.reject(format!("cannot be used: there is no file {path}")),
        },
    };
    Some(DescriptionFile { path, location })
}

/// With `..` resolved, which lets a subagent share the root's file.
fn inside_root(folder: &str, path: &str) -> Option<String> {
    if path.starts_with(['/', '\\']) || path.contains(':') {
        return None;
    }
    let mut names = Vec::new();
    for name in folder.split('/').chain(path.split(['/', '\\'])) {
        match name {
            "" | "." => {}
            ".." => _ = names.pop()?,
            name => names.push(name),
        }
    }
    Some(names.join("/"))
}

/// Reads the description, and holds the connection's patterns against its operations.
pub(super) fn check(connection: &Connection, table: &Table<'_>) {
    let Some((file, field)) = connection.openapi.as_ref().zip(table.get("openapi")) else { return };
    let description = match file.parse() {
        Ok(description) => description,
        Err(why) => return field.complain(format!("cannot be used: {why}")),
    };
    let names = || description.operations().iter().map(|operation| operation.name.as_str());
    if names().next().is_none() {
        let why = description.unreadable_paths().first().map(|why| format!("; {why}")).unwrap_or_default();
        return field.complain(format!("cannot be used: {} has no operations{why}", file.path));
    }
    let allow = connection.allow.as_deref().unwrap_or_default();
    for (key, patterns) in [("allow", allow), ("read_only", &connection.read_only)] {
        let Some(field) = table.get(key) else { continue };
        let unmatched = patterns.iter().filter(|pattern| !names().any(|name| pattern.matches(name)));
        for NamePattern(pattern) in unmatched {
            let hint = match nearest(pattern, names()) {
                Some(name) => format!("did you mean `{name}`?"),
                None => format!("they have names such as {}", quoted(names().next().unwrap_or_default())),
            };
            field.complain(format!("has {}, which matches no operation; {hint}", quoted(pattern)));
        }
    }
}

impl Connection {
    /// A sentence for each of an OpenAPI connection's operations that is allowed and cannot be called.
    /// It works out every operation, so it is for `threadline check` and not for a turn.
    pub fn unusable_operations(&self) -> Result<Vec<String>, String> {
        let Some(file) = &self.openapi else { return Ok(Vec::new()) };
        let (description, settings) = (file.parse()?, self.openapi_settings());
        let allowed = description.operations().iter().filter(|operation| self.allows(&operation.name));
        let unusable = allowed.filter_map(|operation| {
            let usable = description.callable(operation, &settings).and_then(|callable| {
                super::remote::check_schema(&callable.input_schema)
                    .map_err(|(_, cause)| format!("its schema is invalid: {cause}"))
            });
            Some(format!("{} cannot be called: {}", operation.name, usable.err()?))
        });
        Ok(description.unreadable_paths().iter().cloned().chain(unusable).collect())
    }
}
