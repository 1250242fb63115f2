//! Remote MCP servers and OpenAPI descriptions, behind two tools whose definitions never change.

mod account;
mod callback;
mod catalog;
mod content;
mod discovery;
mod link;
mod mcp;
mod oauth;
mod openapi;
mod search;
mod server;
mod sessions;
mod sign_in;
mod sign_ins;
mod signature;
mod signing;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use reqwest::Method;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use threadline_agent::Agent;
use threadline_protocol::{Note, digest};
use threadline_rest::openapi::INCLUDE_HEADERS_INPUT;
use threadline_rest::{Request, RequestTemplate};

use self::catalog::{Catalog, RemoteTool};
use self::server::{CATALOG_LIFETIME, Server};
use super::outbound::target;
use super::rest::Sender;
use super::results::Results;
use super::workspace::Workspaces;
use crate::tool::{check_input, invalid_input};
use crate::{Approval, Plan, Tool, ToolContext, ToolError};

pub(super) use self::callback::finish as finish_sign_in;
pub(super) use self::sign_in::revoke as revoke_sign_in;
pub use self::sign_ins::SignIns;

const SEARCH: &str = "connection_search";
const EXECUTE: &str = "connection_execute";

/// A tool that a remembered list lacks may be new, but a model's wrong guesses should not each cost a listing.
const MISSING_TOOL_CATALOG_AGE: Duration = Duration::from_secs(10);

pub(super) struct Connections {
    servers: Vec<Server>,
    sender: Sender,
    results: Results,
}

#[derive(Deserialize, JsonSchema)]
struct Execute {
    /// The connection's name.
    connection: String,
    /// The tool's name, as connection_search gave it.
    tool: String,
    /// The tool's input, which must fit its signature.
    #[serde(default)]
    input: Map<String, Value>,
}

impl Connections {
    pub(super) fn new(agent: &Agent, workspaces: &Arc<Workspaces>, results: Results) -> Arc<Self> {
        Arc::new(Self {
            servers: agent.connections.iter().map(|config| Server::new(config, &agent.name)).collect(),
            sender: Sender::new(workspaces),
            results,
        })
    }

    pub(super) fn tools(self: &Arc<Self>) -> Vec<Tool> {
        if self.servers.is_empty() {
            return Vec::new();
        }
        let searches = "Find tools of the connected services. Gives each one's connection, name, description and \
            input signature, and says which connections are unavailable.";
        let executes = "Call a tool that connection_search found. If the person must sign in or approve first, \
            they are asked.";
        let [searcher, planner, executor] = [(); 3].map(|()| self.clone());
        let search =
            Tool::new(SEARCH, searches, move |input, context| search::run(searcher.clone(), input, context));
        let execute =
            Tool::new(EXECUTE, executes, move |input, context| executor.clone().execute(input, context));
        let execute = execute.refine(move |plan, input, context| planner.clone().plan(plan, input, context));
        vec![search.label("Search connections").idempotent().erase(), execute.erase()]
    }

    fn visible(&self, context: &ToolContext) -> Vec<&Server> {
        self.servers
            .iter()
            .filter(|server| !context.hidden_connections.contains(&server.config.name))
            .collect()
    }

    /// The list of connections. Its id follows from its text, so a session hears again exactly when the list has changed.
    pub(super) fn note(&self, context: &ToolContext) -> Option<Note> {
        let line = |Server { config, .. }: &Server| format!("\n- {}: {}", config.name, config.description);
        let list: String = self.visible(context).into_iter().map(line).collect();
        let text = format!("These are now your connections. Find their tools with {SEARCH}.{list}");
        (!list.is_empty()).then(|| Note {
            id: format!("connections:{}", digest(&[&list])),
            text,
            personal: false,
            pinned: true,
        })
    }

    fn server(&self, name: &str, context: &ToolContext) -> Result<&Server, ToolError> {
        let servers = self.visible(context);
        servers.iter().copied().find(|server| server.config.name.eq_ignore_ascii_case(name)).ok_or_else(
            || {
                let names: Vec<_> = servers.iter().map(|server| server.config.name.as_str()).collect();
                ToolError::new(format!(
                    "There is no such connection. The connections are: {}.",
                    names.join(", ")
                ))
            },
        )
    }

    /// The server and list in which to look for a call's tool.
    async fn locate(
        &self,
        call: &Execute,
        context: &ToolContext,
    ) -> Result<(&Server, Arc<Catalog>), ToolError> {
        let server = self.server(&call.connection, context)?;
        let listing = async {
            let catalog = server.catalog(context, CATALOG_LIFETIME).await?;
            match catalog.tool(&call.tool) {
                Some(_) => Ok(catalog),
                None => server.catalog(context, MISSING_TOOL_CATALOG_AGE).await,
            }
        };
        match server.within(server.config.timeout, listing).await {
            Ok(catalog) => Ok((server, catalog)),
            Err(why) => Err(server.fail_or_wait(context, why).await),
        }
    }

    async fn plan(
        self: Arc<Self>,
        plan: Plan,
        call: Execute,
        context: ToolContext,
    ) -> Result<Plan, ToolError> {
        let (server, catalog) = self.locate(&call, &context).await?;
        let (config, (tool, request)) = (&server.config, checked(&catalog, &call)?);
        // The sign-in comes first, so that nobody approves a call whose caller cannot make it.
        if let Err(why) = server.require_sign_in(&context).await {
            return Err(server.fail_or_wait(&context, why).await);
        }
        let target = match &request {
            Some((template, _)) => target(template.method(), template.url(), &config.access),
            None => target(&Method::POST, &config.url, &config.access),
        };
        let plan = Plan {
            title: format!("{}: {}", config.label, tool.title),
            approval: if tool.read_only { Approval::Never } else { config.approval.when.into() },
            approvers: (&config.approval).into(),
            target: digest(&[&target]),
            idempotent: tool.idempotent,
            timeout: config.timeout,
            nested: Some((format!("{}__{}", config.name, tool.name), call.input.into())),
            ..plan
        };
        match &request {
            Some((_, request)) => self.sender.plan(plan, request, &context).await,
            None => Ok(plan),
        }
    }

    async fn execute(self: Arc<Self>, call: Execute, context: ToolContext) -> Result<String, ToolError> {
        let (server, catalog) = self.locate(&call, &context).await?;
        let why = match checked(&catalog, &call)? {
            (tool, None) => match server.call(&context, tool, &call.input).await {
                Ok(result) => return content::render(result, self.results, &context).await,
                Err(why) => why,
            },
            (tool, Some((_, request))) => match server.send(&context, &self.sender, tool, &request).await {
                Ok(response) => {
                    let is_asked = call.input.get(INCLUDE_HEADERS_INPUT).is_some_and(|flag| flag == true);
                    let includes_headers = is_asked || request.method == Method::HEAD;
                    return response.into_result(includes_headers, self.results, &context).await;
                }
                Err(why) => why,
            },
        };
        Err(server.fail_or_wait(&context, why).await)
    }
}

/// An OpenAPI operation's template, and the request that a call's input makes of it.
type Filled<'a> = (&'a RequestTemplate, Request);

/// The call's tool, if it has one and the input fits.
fn checked<'a>(
    catalog: &'a Catalog,
    call: &Execute,
) -> Result<(&'a RemoteTool, Option<Filled<'a>>), ToolError> {
    let missing =
        || ToolError::new(format!("{} has no such tool. Find its tools with {SEARCH}.", call.connection));
    let tool = catalog.tool(&call.tool).ok_or_else(missing)?;
    let broken = |why| ToolError::new(format!("This tool of {} cannot be used: {why}", call.connection));
    let input = tool.input().map_err(broken)?;
    check_input(&input.validator, &call.input.clone().into()).map_err(|error| match error {
        ToolError::Failed(why) => ToolError::new(format!("{why}. Its signature is {}", input.signature)),
        other => other,
    })?;
    let filled = input.request.as_ref().map(|template| template.fill(&call.input).map(|it| (template, it)));
    Ok((tool, filled.transpose().map_err(invalid_input)?))
}
