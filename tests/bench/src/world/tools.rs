//! An HTTP tool and an MCP server.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::World;
use super::job::result;

pub(super) async fn lookup(State(world): State<Arc<World>>, Json(input): Json<Value>) -> String {
    let key = input["key"].as_str().unwrap_or_default();
    let is_new = world.state().keys_looked_up.insert(key.to_owned());
    if !is_new {
        world.fail(format!("the tool call {key} ran twice"));
    }
    result(key)
}

pub(super) async fn mcp(State(world): State<Arc<World>>, Json(request): Json<Value>) -> Response {
    if request["id"].is_null() {
        return StatusCode::ACCEPTED.into_response();
    }
    let mut answer = json!({ "jsonrpc": "2.0", "id": request["id"] });
    match request["method"].as_str() {
        Some("initialize") => {
            answer["result"] = json!({
                "protocolVersion": "2025-06-18", "capabilities": { "tools": {} },
                "serverInfo": { "name": "tracker", "version": "1" },
            });
        }
        Some("tools/list") => {
            answer["result"] = json!({ "tools": (0..world.state().mcp_tools).map(tool).collect::<Value>() });
        }
        _ => answer["error"] = json!({ "code": -32601, "message": "Method not found" }),
    }
    Json(answer).into_response()
}

/// `list_issues_0`, `create_issues_1` and so on.
fn tool(number: usize) -> Value {
    const VERBS: [&str; 4] = ["list", "create", "update", "archive"];
    const NOUNS: [&str; 5] = ["issues", "projects", "comments", "invoices", "customers"];
    let (verb, noun) = (VERBS[number % VERBS.len()], NOUNS[number / VERBS.len() % NOUNS.len()]);
    json!({
        "name": format!("{verb}_{noun}_{number}"),
        "description": format!(
            "Use this to {verb} the {noun} of a team. The newest come first, a page at a time, and those that \
             the caller may not see are left out."
        ),
        "inputSchema": { "type": "object", "required": ["team"], "properties": {
            "team": { "type": "string", "description": "The team's key." },
            "limit": { "type": "integer", "description": "How many at most." },
        }},
    })
}
