//! A subagent's `a2a`, and `[router]`.

use std::time::Duration;

use super::document::{Content, parse_toml};
use super::field::{Field, Table};
use super::files::{FOLDERS, Folder};
use super::remote::access;
use super::report::Report;
use super::settings::{model, secret_name};
use crate::{Agent, ModelConfig, RemoteAgent, Router};

const KEY: &str = "a2a";
const MAX_WAIT_SECONDS: u64 = 30 * 24 * 3600;
const DEFAULT_WAIT: Duration = Duration::from_secs(24 * 3600);

/// Whether a subagent's folder describes a remote agent. A table of that name is the root's channel, misplaced.
pub(super) fn is_remote(folder: &Folder, report: &Report) -> bool {
    let mentions_key =
        |bytes: &[u8]| bytes.windows(KEY.len()).any(|it| it.eq_ignore_ascii_case(KEY.as_bytes()));
    let file = folder.files_named("agent.toml").next();
    // The file's faults are reported when it is read in earnest.
    let unheard = Report::new(report.channels());
    let Some(file) = file.filter(|file| mentions_key(&file.bytes)) else { return false };
    let Some(Content::Table(entries)) = parse_toml(file, &unheard).map(|root| root.content) else {
        // A typing mistake in a remote agent's one file is no reason to ask for its instructions.
        return folder.files.len() == 1;
    };
    entries
        .iter()
        .any(|(key, node)| key.eq_ignore_ascii_case(KEY) && !matches!(node.content, Content::Table(_)))
}

pub(super) fn read_remote(table: &Table<'_>, folder: &Folder, agent: &mut Agent, report: &Report) {
    for found in FOLDERS.into_iter().flat_map(|kind| folder.folders_named(kind)) {
        report.add(
            &found.path,
            None,
            "would not be read, as `a2a` makes this a remote agent, which has its own",
        );
    }
    agent.description = table.text("description").unwrap_or_default();
    let url = table.get(KEY).and_then(Field::url);
    let origin = url.as_ref().map(|url| url.origin().ascii_serialization()).unwrap_or_default();
    let mut access = access(table, &format!("{}agent.toml", folder.path), &origin);
    if let Some(token) = table.get("token") {
        if access.aws.is_some()
            || access.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"))
        {
            token.complain("cannot go with `aws` or an Authorization header, as it is sent in that header");
        } else if let Some(name) = secret_name(token) {
            access.headers.insert("Authorization".to_owned(), format!("Bearer ${{{name}}}"));
        }
    }
    let idempotent = table.flag("idempotent").unwrap_or(false);
    let timeout =
        table.count("timeout_seconds", 1..=MAX_WAIT_SECONDS).map_or(DEFAULT_WAIT, Duration::from_secs);
    agent.remote = url.map(|url| RemoteAgent { url, access, idempotent, timeout });
}

/// The table's presence turns the router on. `model` is a name at the agent's own provider, or a table like `[model]`.
pub(super) fn read_router(settings: &Table<'_>, agent: &Agent, folder: &Folder) -> Option<Router> {
    let field = settings.get("router")?;
    let (router, is_on) = field.table(|table| {
        let chosen = table.get("model").and_then(|field| match field.is_scalar() {
            true => field.text().map(|name| ModelConfig { name, ..agent.model.clone() }),
            false => Some(field.table(|table| model(table, Some(&agent.model)))),
        });
        let router = Router {
            model: chosen.unwrap_or_else(|| agent.model.clone()),
            description: table.text("description"),
        };
        (router, table.flag("enabled").unwrap_or(true))
    });
    if !is_on {
        None
    } else if folder.folders_named("subagents").all(|subagents| subagents.folders.is_empty()) {
        field.reject("has nobody to pick, as this agent has no folder in subagents/")
    } else if agent.http_tools.iter().any(|tool| tool.name.eq_ignore_ascii_case(Router::TOOL)) {
        field.reject("is offered as the tool `agent`, and tools/ has one of that name; rename that one")
    } else {
        Some(router)
    }
}

/// What would run, and is most likely not what the author meant.
pub(super) fn warn_of_remote(folder: &Folder, agent: &Agent, report: &Report) {
    for file in folder.files.values() {
        if file.name().eq_ignore_ascii_case("instructions.md") {
            report.add(&file.path, None, "would not be read, as a remote agent has instructions of its own");
        } else if file.name().eq_ignore_ascii_case("agent.toml") && agent.description.is_empty() {
            report.add(
                &file.path,
                None,
                "has no `description`, so the parent knows this agent by its name alone",
            );
        }
    }
}
