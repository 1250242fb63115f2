//! An MCP server that is also its own authorisation server.

mod oauth;
mod tracker;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::from_fn;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

use crate::same_origin;

const RESOURCE_METADATA_PATH: &str = "/.well-known/oauth-protected-resource/mcp";
const PAGE_TOOLS: usize = 300;

/// A call of one of the server's tools.
pub struct McpCall<'a> {
    /// The tool's name.
    pub tool: &'a str,
    /// Its arguments.
    pub input: &'a Value,
    /// The bearer token that came with the call, whether or not it is valid.
    pub token: Option<&'a str>,
    /// Whom the token belongs to.
    pub person: Option<&'a str>,
}

/// How a tool call ends.
pub enum McpOutcome {
    /// It succeeds with this text.
    Done(String),
    /// It gives this text, marked as an error.
    Failed(String),
    /// It gives this result, exactly as it is.
    Raw(Value),
    /// The server answers HTTP 502.
    Crashed,
}

/// What the server knows and how it behaves. Tests change it as they go.
#[derive(Default)]
pub struct McpWorld {
    /// The definitions that it lists.
    pub tools: Vec<Value>,
    /// A JSON-RPC method needs a token if its name starts with this.
    pub guarded: Option<&'static str>,
    /// The server never answers any request.
    pub hangs: bool,
    /// It counts a tool's call, and never answers it.
    pub hangs_in_calls: bool,
    /// The server speaks only the revision of MCP that has no `initialize` handshake.
    pub refuses_handshake: bool,
    /// The issuer that its metadata names in place of its own address, as Atlassian's and Slack's do.
    pub issuer: Option<String>,
    /// The token endpoint wants `client_id` in the form beside HTTP Basic, as the official Python SDK's
    /// does. Otherwise it refuses that, as Notion's does.
    pub wants_id_beside_basic: bool,
    /// The token endpoint answers 503.
    pub token_endpoint_down: bool,
    /// How long the token endpoint takes to answer, once it has spent the code or token.
    pub token_delay: Duration,
    /// The person behind each live access token.
    pub access_tokens: HashMap<String, String>,
    /// The person behind each live refresh token.
    pub refresh_tokens: HashMap<String, String>,
    /// The `Authorization` header of the last token request.
    pub client_authorization: Option<String>,
    codes: HashMap<String, (String, oauth::Link)>,
    counts: HashMap<String, usize>,
}

impl McpWorld {
    fn record(&mut self, request: &str) {
        *self.counts.entry(request.to_owned()).or_default() += 1;
    }
}

/// Serves `/mcp`, with discovery, client registration, a consent page and PKCE. It stores nothing on disk.
#[derive(Clone)]
pub struct McpServer {
    origin: String,
    world: Arc<Mutex<McpWorld>>,
    run_tool: Arc<dyn Fn(McpCall<'_>) -> McpOutcome + Send + Sync>,
}

impl McpServer {
    /// A server that asks for no sign-in, to be served at `origin`.
    pub fn new(
        origin: &str,
        tools: Vec<Value>,
        run_tool: impl Fn(McpCall<'_>) -> McpOutcome + Send + Sync + 'static,
    ) -> Self {
        let world = Arc::new(Mutex::new(McpWorld { tools, ..McpWorld::default() }));
        Self { origin: origin.to_owned(), world, run_tool: Arc::new(run_tool) }
    }

    /// The address to connect to.
    pub fn url(&self) -> String {
        format!("{}/mcp", self.origin)
    }

    /// Locks its state, for a test to read or change.
    pub fn world(&self) -> MutexGuard<'_, McpWorld> {
        self.world.lock()
    }

    /// How often it has served a JSON-RPC method, a grant type or `register`.
    pub fn count(&self, request: &str) -> usize {
        self.world().counts.get(request).copied().unwrap_or_default()
    }

    /// The routes `/mcp`, `/mcp/…` and `/.well-known/…`, behind [`same_origin`].
    pub fn router(&self) -> Router {
        Router::new()
            .route("/mcp", post(rpc))
            .route(RESOURCE_METADATA_PATH, get(oauth::resource))
            .route("/.well-known/oauth-authorization-server", get(oauth::metadata))
            .route("/mcp/register", post(oauth::register))
            .route("/mcp/authorize", get(oauth::consent_page).post(oauth::decide))
            .route("/mcp/token", post(oauth::token))
            .layer(from_fn(same_origin))
            .with_state(self.clone())
    }
}

async fn rpc(State(server): State<McpServer>, headers: HeaderMap, Json(request): Json<Value>) -> Response {
    let hangs_here = request["method"] == "tools/call" && server.world().hangs_in_calls;
    if hangs_here {
        server.world().record("tools/call");
    }
    if hangs_here || server.world().hangs {
        std::future::pending::<()>().await;
    }
    let (mut world, method) = (server.world(), request["method"].as_str().unwrap_or_default());
    let token = headers.get("authorization").and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let person = token.and_then(|token| world.access_tokens.get(token)).cloned();
    if person.is_none() && world.guarded.is_some_and(|guarded| method.starts_with(guarded)) {
        let challenge = format!("Bearer resource_metadata=\"{}{RESOURCE_METADATA_PATH}\"", server.origin);
        return (StatusCode::UNAUTHORIZED, [("www-authenticate", challenge)]).into_response();
    }
    world.record(method);
    let params = &request["params"];
    let result = match method {
        "server/discover" => json!({
            "resultType": "complete",
            "supportedVersions": ["2026-07-28"],
            "capabilities": { "tools": {} },
            "ttlMs": 0,
            "cacheScope": "private",
        }),
        "initialize" if !world.refuses_handshake => json!({
            "protocolVersion": "2025-06-18",
            "capabilities": { "tools": {} },
            "serverInfo": { "name": "threadline-simulator", "version": "1" },
        }),
        "tools/list" => {
            let start = params["cursor"].as_str().and_then(|cursor| cursor.parse().ok()).unwrap_or(0);
            let page: Vec<_> = world.tools.iter().skip(start).take(PAGE_TOOLS).collect();
            let end = start + page.len();
            json!({ "tools": page, "nextCursor": (end < world.tools.len()).then(|| end.to_string()) })
        }
        "tools/call" => {
            let (tool, input) = (params["name"].as_str().unwrap_or_default(), &params["arguments"]);
            let text =
                |text, failed| json!({ "isError": failed, "content": [{ "type": "text", "text": text }] });
            match (server.run_tool)(McpCall { tool, input, token, person: person.as_deref() }) {
                McpOutcome::Done(said) => text(said, false),
                McpOutcome::Failed(said) => text(said, true),
                McpOutcome::Raw(result) => result,
                McpOutcome::Crashed => return StatusCode::BAD_GATEWAY.into_response(),
            }
        }
        _ if request.get("id").is_none() => return StatusCode::ACCEPTED.into_response(),
        _ => {
            let error = json!({ "code": -32601, "message": "Method not found" });
            return Json(json!({ "jsonrpc": "2.0", "id": request["id"], "error": error })).into_response();
        }
    };
    Json(json!({ "jsonrpc": "2.0", "id": request["id"], "result": result })).into_response()
}
