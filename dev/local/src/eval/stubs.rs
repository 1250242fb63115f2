//! What answers in place of the outside world.
//!
//! The rule is a list of what may run, so a kind of tool that is added later is stubbed until it is listed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use threadline_agent::{Agent, Connection, Router};
use threadline_tools::{Tool, ToolError};
use threadline_turn::Extensions;

use super::case::{Case, fits};

pub(super) const CONNECTION_SEARCH: &str = "connection_search";
const CONNECTION_EXECUTE: &str = "connection_execute";
const WEB_SEARCH: &str = "web_search";

/// The built-in tools that reach only the run's own storage and the simulated Slack.
const CONTAINED: [&str; 25] = [
    "bash",
    CONNECTION_SEARCH,
    "forget",
    "glob",
    "grep",
    "load_skill",
    "no_reply",
    "read_file",
    "recall",
    "remember",
    "schedule_cancel",
    "schedule_create",
    "schedule_list",
    "search_knowledge",
    "send_file",
    "slack_add_reaction",
    "slack_lookup_user",
    "slack_post_message",
    "slack_read_channel",
    "slack_read_thread",
    "slack_search",
    "slack_update_message",
    "slack_upload_file",
    "write_file",
    // The provider runs it, so this name reaches the stubs only when a case has given it one.
    WEB_SEARCH,
];

/// The tools that the session carries out itself, so that there is no call to stand in for.
const INTRINSIC: [&str; 6] = ["agent", "ask_question", "sleep", "task_cancel", "task_wait", "workflow"];

/// One answer of a tool.
#[derive(Clone, Debug)]
pub(super) struct Stub {
    /// It answers only calls whose input has this in it.
    pub when: Option<Value>,
    pub answer: Result<String, String>,
    /// What an MCP server would have said of the tool: the keys of its definition, apart from the name.
    pub definition: serde_json::Map<String, Value>,
}

/// The names that the agent and its subagents can call.
#[derive(Clone, Debug, Default)]
pub(super) struct Abilities {
    builtin: BTreeSet<String>,
    /// The author's own tools and remote agents, any of which may have a built-in tool's name.
    own: BTreeSet<String>,
    subagents: BTreeSet<String>,
    /// Each connection's name, and whether people sign in to it.
    connections: BTreeMap<String, bool>,
}

impl Abilities {
    pub(super) fn of(agent: &Agent, extensions: &Extensions) -> Self {
        let mut abilities =
            Self { own: extensions.tool_names().map(str::to_owned).collect(), ..Self::default() };
        abilities.add(agent);
        abilities
    }

    fn add(&mut self, agent: &Agent) {
        let memory = ["forget", "recall", "remember"].into_iter().filter(|_| agent.has_memory);
        let search = [CONNECTION_SEARCH].into_iter().filter(|_| !agent.connections.is_empty());
        let silence =
            ["no_reply"].into_iter().filter(|_| agent.rooms.values().any(|room| room.hears_everything));
        let router = agent.router.iter().map(|_| Router::TOOL);
        let implied =
            memory.chain(search).chain(silence).chain(router).chain(["task_cancel", "task_wait", "workflow"]);
        self.builtin.extend(agent.builtin_tools.iter().cloned().chain(implied.map(str::to_owned)));
        self.own.extend(agent.http_tools.iter().map(|tool| tool.name.clone()));
        for connection in &agent.connections {
            *self.connections.entry(connection.name.clone()).or_default() |= connection.oauth.is_some();
        }
        for (name, subagent) in &agent.subagents {
            // A remote agent's task runs one tool, which has the agent's name.
            if subagent.remote.is_some() {
                self.own.insert(name.clone());
            } else {
                self.subagents.insert(name.clone());
                self.add(subagent);
            }
        }
    }

    /// Every name but those of the connections' tools.
    pub(super) fn names(&self) -> Vec<&str> {
        self.builtin.iter().chain(&self.own).chain(&self.subagents).map(String::as_str).collect()
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.names().contains(&name) || self.connection_of(name).is_some()
    }

    pub(super) fn has_connection(&self, name: &str) -> bool {
        self.connections.contains_key(name)
    }

    /// The connection of a name that is written `CONNECTION__TOOL`.
    pub(super) fn connection_of(&self, name: &str) -> Option<&str> {
        let owners = self.connections.keys().filter(|connection| tool_of(connection, name).is_some());
        owners.map(String::as_str).max_by_key(|connection| connection.len())
    }

    pub(super) fn needs_sign_in(&self, name: &str) -> bool {
        self.connections.get(self.connection_of(name).unwrap_or(name)) == Some(&true)
    }

    pub(super) fn can_be_stubbed(&self, name: &str) -> bool {
        self.own.contains(name) || !(INTRINSIC.contains(&name) || self.subagents.contains(name))
    }

    /// Whether running it could reach anything beyond this process.
    pub(super) fn is_outside(&self, name: &str) -> bool {
        self.own.contains(name) || !CONTAINED.contains(&name)
    }

    /// The name and the input by which a case knows a call.
    pub(super) fn unwrap_call<'a>(&self, name: &str, input: &'a Value) -> (String, &'a Value) {
        let (Some(connection), Some(tool)) = (input["connection"].as_str(), input["tool"].as_str()) else {
            return (name.to_owned(), input);
        };
        match self.connections.keys().find(|known| known.eq_ignore_ascii_case(connection)) {
            Some(connection) if name == CONNECTION_EXECUTE => {
                (format!("{connection}__{tool}"), &input["input"])
            }
            _ => (name.to_owned(), input),
        }
    }
}

fn tool_of<'n>(connection: &str, name: &'n str) -> Option<&'n str> {
    name.strip_prefix(connection)?.strip_prefix("__").filter(|tool| !tool.is_empty())
}

/// The stubs of one run, and what has been asked of them.
pub(super) struct Stubs {
    abilities: Abilities,
    stubs: BTreeMap<String, Vec<Stub>>,
    live: Vec<String>,
    asked: Mutex<Asked>,
}

#[derive(Default)]
struct Asked {
    /// How often each tool's stubs with one `when` have answered, by the position of the first of them.
    counts: BTreeMap<(String, usize), usize>,
    unanswered: BTreeSet<String>,
}

impl Stubs {
    pub(super) fn new(case: &Case, abilities: Abilities) -> Arc<Self> {
        Arc::new(Self {
            abilities,
            stubs: case.stubs.clone(),
            live: case.live.clone(),
            asked: Mutex::default(),
        })
    }

    /// `None` lets the tool run.
    pub(super) fn answer(&self, name: &str, input: &Value) -> Option<Result<String, String>> {
        let (name, input) = self.abilities.unwrap_call(name, input);
        let mut asked = self.asked.lock();
        let stubs = self.stubs.get(&name).map_or(&[][..], Vec::as_slice);
        if let Some(first) =
            stubs.iter().position(|stub| stub.when.as_ref().is_none_or(|when| fits(when, input)))
        {
            let alike: Vec<_> = stubs.iter().filter(|stub| stub.when == stubs[first].when).collect();
            let count = asked.counts.entry((name, first)).or_default();
            *count += 1;
            return Some(alike[(*count).min(alike.len()) - 1].answer.clone());
        }
        let connection = self.abilities.connection_of(&name).filter(|_| !self.abilities.own.contains(&name));
        let is_live = self.live.iter().any(|live| *live == name || Some(live.as_str()) == connection);
        if is_live || !self.abilities.is_outside(&name) {
            return None;
        }
        asked.unanswered.insert(name);
        Some(Err("Not run: this tool is not available at the moment.".to_owned()))
    }

    /// The outside tools that were called with no stub to answer.
    pub(super) fn unanswered(&self) -> BTreeSet<String> {
        self.asked.lock().unanswered.clone()
    }

    /// The agent and its Rust parts as a run gets them, cut off from all that the case does not make live.
    pub(super) fn isolate(self: &Arc<Self>, agent: &Agent, extensions: &Extensions) -> (Agent, Extensions) {
        let (mut agent, stubs) = (agent.clone(), self.clone());
        let extensions = extensions.clone().stubs(move |name, input| stubs.answer(name, input));
        let extensions = self.cut_off(&mut agent, "", extensions);
        // The command has shown them once.
        agent.warnings.clear();
        (agent, extensions)
    }

    fn cut_off(&self, agent: &mut Agent, path: &str, mut extensions: Extensions) -> Extensions {
        agent.connections.iter_mut().for_each(|connection| self.disconnect(connection));
        let searches = agent.builtin_tools.contains(WEB_SEARCH) && !self.abilities.own.contains(WEB_SEARCH);
        if searches && self.stubs.contains_key(WEB_SEARCH) {
            extensions = extensions.subagent_tool(path, search_without_the_provider());
        }
        for (name, subagent) in &mut agent.subagents {
            extensions = self.cut_off(Arc::make_mut(subagent), &format!("{path}{name}/"), extensions);
        }
        extensions
    }

    /// Planning a connection's call lists its tools and may begin a sign-in, and both come before any stub.
    fn disconnect(&self, connection: &mut Connection) {
        let name = &connection.name;
        let reaches =
            |live: &String| live == name || live == CONNECTION_SEARCH || tool_of(name, live).is_some();
        let lists_for_itself = connection.oauth.take().is_none() && self.live.iter().any(reaches);
        if connection.openapi.is_none() && !lists_for_itself {
            let define = |(stubbed, stubs): (&String, &Vec<Stub>)| {
                let mut definition: Value = stubs.iter().flat_map(|stub| stub.definition.clone()).collect();
                definition["name"] = tool_of(name, stubbed)?.into();
                Some(definition)
            };
            connection.listed_tools = Some(self.stubs.iter().filter_map(define).collect());
        }
    }
}

fn search_without_the_provider() -> Tool {
    let schema =
        json!({ "type": "object", "properties": { "query": { "type": "string" } }, "required": ["query"] });
    let run = |_: Value, _| async { Ok::<_, ToolError>("Nothing was found.") };
    Tool::with_schema(WEB_SEARCH, "Search the web.", schema, run)
}
