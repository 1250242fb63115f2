//! Mistakes that do not stop an agent from running, though a part of it then does nothing.
//!
//! `threadline check` fails on them. They are looked for in a pass of their own over a valid agent, which
//! a deployed function leaves out.

use super::document::{Content, Node, parse_toml};
use super::field::{quoted, same_word};
use super::files::{FOLDERS, File, Folder};
use super::report::{Report, nearest};
use crate::secrets::has_misspelt_reference;
use crate::{Agent, ModelConfig, Provider, speaks_responses};

/// Commands and tools read or write these in the agent's folder, and they are not deployed.
const TOOLS_FOLDERS: [&str; 3] = ["environments", "evals", "target"];
const FILE_READING_TOOLS: [&str; 4] = ["bash", "grep", "read_file", "search_knowledge"];

pub(super) fn find(folder: &Folder, agent: &Agent, report: &Report) {
    let mut named_files = Vec::new();
    let tools = folder.folders_named("tools").flat_map(|tools| tools.named_files("toml", report));
    for file in folder.files_named("agent.toml").chain(tools.map(|(_, file)| file)) {
        let Some(root) = parse_toml(file, report) else { continue };
        let mut values = Vec::new();
        collect_values(&root, &[], &mut values);
        values.iter().for_each(|value| check_value(value, file, agent, report));
        // A subagent that inherits its provider may be asking for the search wherever its parent's model has one.
        if values
            .iter()
            .any(|value| value.keys[0] == "model" && ["provider", "base_url"].contains(&value.key()))
        {
            check_web_search(&values, file, agent, report);
        }
        named_files
            .extend(values.into_iter().filter(|value| value.key() == "openapi").map(|value| value.text));
    }
    check_folders(folder, agent, &named_files, report);
    if agent.remote.is_some() {
        super::delegation::warn_of_remote(folder, agent, report);
    }
    for (name, folder) in folder.folders_named("subagents").flat_map(|subagents| &subagents.folders) {
        agent.subagents.get(name).into_iter().for_each(|subagent| find(folder, subagent, report));
    }
}

/// A single value in a TOML file, or one item of a list.
struct Value {
    /// The keys that lead to it, in lower case. There is at least one.
    keys: Vec<String>,
    text: String,
    line: usize,
}

impl Value {
    fn key(&self) -> &str {
        self.keys.last().map_or("", String::as_str)
    }

    /// Whether this is `[tools] enable` naming the tool, in any of the spellings that the key takes.
    fn enables(&self, tool: &str) -> bool {
        self.keys == ["tools", "enable"] && same_word(&self.text, tool)
    }
}

fn collect_values(node: &Node, keys: &[String], into: &mut Vec<Value>) {
    match &node.content {
        Content::Scalar(value) => {
            let text = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned());
            into.push(Value { keys: keys.to_vec(), text, line: node.line });
        }
        Content::List(items) => items.iter().for_each(|item| collect_values(item, keys, into)),
        Content::Table(entries) => {
            // A schema's keys are its author's, and are not settings.
            for (key, node) in entries.iter().filter(|(key, _)| !key.eq_ignore_ascii_case("input_schema")) {
                collect_values(node, &[keys, &[key.to_ascii_lowercase()]].concat(), into);
            }
        }
    }
}

fn check_value(value: &Value, file: &File, agent: &Agent, report: &Report) {
    let warn = |message: &str| {
        report.add(&file.path, Some(value.line), format!("{} {message}", quoted(&value.keys.join("."))));
    };
    let takes_secrets =
        value.keys.iter().rev().nth(1).is_some_and(|table| table == "headers" || table == "query");
    // The value is never repeated, since it may itself be a secret.
    if takes_secrets && has_misspelt_reference(&value.text) {
        warn("would be sent as it is written; a secret is referred to as `${NAME}`, with `$` and braces");
    } else if value.key() == "url" && has_variable(&value.text) {
        warn("would be used as it is written; a secret goes in `headers` or `query`, as `${NAME}`");
    } else if value.key() == "approvers" {
        let warnings = report.channels().iter().filter_map(|it| it.approver_warning(&value.text, agent));
        warnings.for_each(|warning| warn(&warning));
    } else if value.enables("search_knowledge") && agent.knowledge.is_none() {
        warn("has `search_knowledge`, and this agent has no knowledge/ folder with a file in it");
    }
}

/// Whether an address has a `$NAME`. Names in lower case are left alone, since OData has `$filter`.
fn has_variable(url: &str) -> bool {
    url.split('$').skip(1).any(|after| after.bytes().take(2).filter(u8::is_ascii_uppercase).count() == 2)
}

fn check_web_search(values: &[Value], file: &File, agent: &Agent, report: &Report) {
    let Some(value) = values.iter().find(|value| value.enables("web_search")) else { return };
    if let Some(lacking) =
        lacks_web_search(&agent.model).filter(|_| agent.builtin_tools.contains("web_search"))
    {
        let message = format!(
            "`tools.enable` has `web_search`, which {lacking} does not have; remove it, or write a \
             tools/web_search.toml that calls a search service"
        );
        report.add(&file.path, Some(value.line), message);
    }
}

/// What to blame, if the model cannot search. The demo model stands in for whichever comes later.
fn lacks_web_search(model: &ModelConfig) -> Option<&'static str> {
    match model.provider {
        Provider::Bedrock => Some("Bedrock"),
        Provider::OpenAi if model.base_url.as_ref().is_some_and(|url| !speaks_responses(url, false)) => {
            Some("the Chat Completions API at this `base_url`")
        }
        Provider::OpenAi | Provider::Anthropic | Provider::Demo => None,
    }
}

/// `named_files` are the paths that the agent's settings refer to.
fn check_folders(agent_folder: &Folder, agent: &Agent, named_files: &[String], report: &Report) {
    for folder in agent_folder.folders.values() {
        let is_this = |name: &str| folder.name().eq_ignore_ascii_case(name);
        let holds = |path: &String| path.split(['/', '\\']).find(|name| *name != ".").is_some_and(is_this);
        if is_this("knowledge") {
            let is_read = FILE_READING_TOOLS.iter().any(|tool| agent.builtin_tools.contains(*tool));
            if agent.knowledge.is_some() && !is_read {
                let message = "would not be read, as `search_knowledge` is off; name it in `[tools] enable`";
                report.add(&folder.path, None, message);
            }
        } else if is_this("sandbox") {
            if !agent.sandbox.is_machine() {
                report.add(
                    &folder.path,
                    None,
                    "would not be read without backend = \"machine\" under [sandbox]",
                );
            }
        } else if !(FOLDERS.into_iter().chain(TOOLS_FOLDERS).any(is_this) || named_files.iter().any(holds)) {
            let advice = nearest(folder.name(), FOLDERS).map_or_else(
                || {
                    "move it into knowledge/ if the model should read it, or else out of the agent's folder"
                        .into()
                },
                |meant| format!("did you mean `{meant}`?"),
            );
            report.add(&folder.path, None, format!("would not be read; {advice}"));
        }
    }
}
