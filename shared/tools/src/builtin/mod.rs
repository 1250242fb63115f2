//! The tools that come with Threadline, and the state that they keep.

pub(crate) mod a2a;
mod channel_tools;
mod connections;
mod content;
mod http_tool;
mod knowledge;
mod memories;
mod memory;
mod outbound;
mod readers;
mod rest;
mod results;
mod schedules;
mod skills;
#[cfg(test)]
mod tests;
mod web;
mod workspace;

pub use self::connections::SignIns;
pub use self::memories::{Memories, SavedMemory};

use std::sync::Arc;

use threadline_agent::Agent;
use threadline_channel::Channels;
use threadline_channel::calls::Page;
use threadline_ports::{PortError, Table};
use threadline_protocol::{Answer, Attachment, InputKey, Note, RequestId, SessionId};

use self::connections::Connections;
use self::results::Results;
use self::workspace::Workspaces;
use crate::{Services, Tool, ToolContext, ToolError};

/// This is below the runner's own cap, so that a tool chooses its cut and can say how to read on.
const RESULT_MAX_BYTES: usize = 40_000;
/// The stack is only reserved, and pages that are never touched cost no memory.
const DEEP_STACK_BYTES: usize = 256 << 20;
const SEARCH_TERMS_MAX: usize = 16;

/// One agent's built-in, HTTP and connection tools. Making one does no I/O.
///
/// Keep it for the life of the process: it remembers the connections' tool lists, and orders the
/// calls in each workspace.
///
/// `agent`, subagents, `task_wait`, `task_cancel`, `sleep`, `ask_question`, `no_reply` and
/// `web_search` are not here: the session and the model provide those.
pub struct Toolkit {
    channels: Channels,
    agent: Arc<Agent>,
    workspaces: Arc<Workspaces>,
    connections: Arc<Connections>,
    results: Results,
}

impl Toolkit {
    pub fn new(channels: Channels, agent: &Arc<Agent>) -> Self {
        let (workspaces, results) = (Workspaces::new(agent), Results::new(channels, agent));
        Self {
            channels,
            agent: agent.clone(),
            connections: Connections::new(agent, &workspaces, results),
            workspaces,
            results,
        }
    }

    /// Its tools in a fixed order, which keeps the provider's prompt cache warm.
    pub fn tools(&self) -> Vec<Tool> {
        let agent = &self.agent;
        if let Some(remote) = &agent.remote {
            return vec![a2a::tool(agent, remote)];
        }
        let builtin = agent.builtin_tools.iter().filter_map(|name| self.builtin(name));
        let builtin = builtin.map(|tool| match agent.builtin_approvals.get(&tool.spec().name) {
            Some(approval) => tool.approval_as(approval),
            None => tool,
        });
        let memory = agent.has_memory.then(memory::tools).into_iter().flatten().map(Tool::echoes_input);
        let memory = memory.filter(|tool| agent.http_tools.iter().all(|own| own.name != tool.spec().name));
        let http =
            agent.http_tools.iter().map(|config| http_tool::tool(config, &self.workspaces, self.results));
        builtin.chain(memory).chain(self.connections.tools()).chain(http).collect()
    }

    fn builtin(&self, name: &str) -> Option<Tool> {
        match name {
            "schedule_cancel" | "schedule_create" | "schedule_list" => schedules::tool(name),
            "web_fetch" => Some(web::tool(&self.agent)),
            knowledge::NAME => knowledge::tool(&self.agent, self.results.has_use_for_files()),
            "load_skill" => Some(skills::tool(&self.agent, self.results.has_use_for_files())),
            _ => self
                .workspaces
                .tool(name)
                .or_else(|| channel_tools::tool(self.channels, name, &self.workspaces))
                .map(Tool::echoes_input),
        }
    }

    /// A result or an error as the model may read it. One over `max_bytes` is saved in the workspace,
    /// if the agent can read it there, and its start is given with a notice.
    pub async fn fit_result(&self, context: &ToolContext, text: String, max_bytes: usize) -> String {
        self.results.fit(context, text, max_bytes).await
    }

    /// Cuts a result further, and still points at the whole.
    pub async fn shorten_result(&self, context: &ToolContext, text: String, max_bytes: usize) -> String {
        self.results.shorten(context, text, max_bytes).await
    }

    /// What to add to the agent's instructions, such as the list of skills.
    pub fn instructions(&self) -> Option<String> {
        let has_skills = self.agent.builtin_tools.contains("load_skill");
        let skills = has_skills.then(|| skills::instructions(&self.agent.skills));
        let memory = self.agent.has_memory.then(|| memory::INSTRUCTIONS.to_owned());
        skills.into_iter().chain(memory).reduce(|first, second| format!("{first}\n\n{second}"))
    }

    /// All the memories and news about connections that apply to this turn. It does no I/O unless memory is on.
    pub async fn notes(&self, context: &ToolContext) -> Result<Vec<Note>, PortError> {
        let mut notes = Vec::from_iter(self.connections.note(context));
        if self.agent.has_memory {
            notes.extend(memory::notes(context).await?);
        }
        Ok(notes)
    }

    /// Says where a file will be. It is `None` when this agent has no tool that could read it there.
    pub fn attachment_path(&self) -> Option<fn(&Attachment) -> String> {
        self.results.has_use_for_files().then_some(workspace::attachment_path)
    }

    /// Deletes what a task's session knows of the remote agent that it called.
    pub async fn forget_remote(table: &Table, session: &SessionId) -> Result<(), PortError> {
        table.delete_partition(&a2a::link::partition(session)).await
    }

    /// `GET /oauth/connection`: gives the page to show. `submit` is handed an answer for each request that the
    /// sign-in settles, with its root session and its key, and may be handed it again.
    pub async fn finish_sign_in<F: Future<Output = Result<(), PortError>>>(
        services: &Services,
        query: &str,
        submit: impl Fn((SessionId, Answer, InputKey)) -> F,
    ) -> Result<Page, PortError> {
        connections::finish_sign_in(services, query, submit).await
    }

    /// Ends the link of a root session's sign-in request that was cancelled or withdrawn. A repeat is harmless.
    pub async fn revoke_sign_in(
        services: &Services,
        session: &SessionId,
        request: &RequestId,
    ) -> Result<(), PortError> {
        connections::revoke_sign_in(&services.table, session, request).await
    }
}

/// Runs busy or deeply recursive work on its own thread, where it neither stalls the runtime nor overflows its stack.
async fn on_deep_stack<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, ToolError> {
    let thread = std::thread::Builder::new().stack_size(DEEP_STACK_BYTES).spawn(work)?;
    // The thread is awaited as a blocking task, which also keeps a simulated clock from running ahead of it.
    let ended = tokio::task::spawn_blocking(move || thread.join()).await?;
    ended.map_err(|_| ToolError::new("The tool crashed on this input, and changed nothing."))
}

/// A query's words in lower case. A plural loses its `s`, so that it finds the singular too.
fn search_terms(query: &str) -> Vec<String> {
    let words = query.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    let stem =
        |word: &str| word.strip_suffix('s').filter(|stem| stem.len() > 2).unwrap_or(word).to_lowercase();
    words.take(SEARCH_TERMS_MAX).map(stem).collect()
}
