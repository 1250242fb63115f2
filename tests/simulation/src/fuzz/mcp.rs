//! An MCP server's answers, served from a loopback port, through a search and a call.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use bytes::Bytes;
use serde_json::{Value, json};
use threadline_agent::Agent;
use threadline_local::channels::{CHANNELS, SETTINGS};
use threadline_local_ports::{LocalInvoke, LocalPorts};
use threadline_ports::{Clock, ENCRYPTION_KEY, SecretMap};
use threadline_protocol::{Audience, Origin, Principal, SessionId, Timestamp};
use threadline_tools::{Invocation, Services, ToolContext, ToolError, Toolkit, Transport};
use tokio_util::sync::CancellationToken;

use super::loopback::Loopback;
use super::{Target, Verdict, require, require_in_proportion};

pub(super) const KEY: &str = "dummy-key-0123456789";
/// An input has a line for each, which is its result.
const METHODS: [&str; 3] = ["initialize", "tools/list", "tools/call"];

fn sample() -> String {
    let schema = json!({
        "type": "object",
        "required": ["team"],
        "properties": {
            "team": { "type": "string", "pattern": "^[a-z]+$", "maxLength": 9, "description": "Its key. More." },
            "labels": { "type": ["array", "null"], "items": { "$ref": "#/$defs/label" } },
        },
        "$defs": { "label": { "anyOf": [{ "enum": ["bug"] }, { "allOf": [{ "const": 1 }, { "$ref": "#" }] }] } },
    });
    let hints = json!({ "readOnlyHint": true });
    let tool = json!({ "name": "list", "description": format!("Lists, as {KEY}."), "inputSchema": schema, "annotations": hints });
    let content = json!([
        { "type": "text", "text": format!("Two issues, for {KEY}.") },
        { "type": "image", "data": "AA==", "mimeType": "image/png" },
        { "type": "resource", "resource": { "uri": "issue:1", "text": "One" } },
    ]);
    let server = json!({ "name": "tracker", "version": "1" });
    let results = [
        json!({ "protocolVersion": "2025-06-18", "capabilities": { "tools": {} }, "serverInfo": server }),
        json!({ "tools": [tool, { "name": "ping", "inputSchema": {} }], "nextCursor": "2" }),
        json!({ "content": content, "structuredContent": { "count": 2 }, "isError": false }),
    ];
    results.map(|result| result.to_string()).join("\n")
}

fn respond(results: &[u8], request: Bytes) -> axum::response::Response {
    let request: Value = serde_json::from_slice(&request).unwrap_or_default();
    let Some(id) = request.get("id") else { return StatusCode::ACCEPTED.into_response() };
    let mut lines = METHODS.into_iter().zip(results.split(|byte| *byte == b'\n'));
    let result = match lines.find(|(method, _)| request["method"] == *method) {
        _ if request["params"]["cursor"].is_string() => br#"{"tools":[]}"#,
        Some((_, result)) => result,
        None => return StatusCode::BAD_REQUEST.into_response(),
    };
    let body = [format!(r#"{{"jsonrpc":"2.0","id":{id},"result":"#).as_bytes(), result, b"}"].concat();
    ([("content-type", "application/json")], body).into_response()
}

pub(super) fn targets() -> Vec<Target> {
    let server = Loopback::start(respond);
    let settings = format!(
        "[model]\nprovider = 'demo'\n[tools]\ndefaults = false\n\
         [connections.tracker]\nurl = '{}'\ndescription = 'Issues'\ntimeout_seconds = 1\n\
         headers = {{ Authorization = 'Bearer ${{KEY}}' }}\n",
        server.url
    );
    let agent =
        Agent::from_files([("agent.toml", settings), ("instructions.md", "Help.".to_owned())], SETTINGS);
    let agent = Arc::new(agent.expect("the agent is valid"));
    let context = server.runtime.block_on(async { context(services(None)) });
    let valid = sample();
    let check = move |results: &[u8]| -> Verdict {
        // A fresh one has no list of tools to remember.
        let [search, execute] = &Toolkit::new(CHANNELS, &agent).tools()[..] else {
            return Err("there are other tools");
        };
        let call =
            json!({ "connection": "tracker", "tool": "list", "input": { "team": "ops", "labels": ["bug"] } });
        for (tool, input) in [(search, json!({})), (execute, call)] {
            let outcome = server.serving(results, async {
                tool.plan(&input, &context).await?;
                tool.run(input, context.clone()).await
            });
            require(outcome.is_ok() || results != valid.as_bytes(), "valid answers are refused")?;
            let text = match outcome {
                Ok(output) => output.0,
                Err(ToolError::Failed(why) | ToolError::Transient(why)) => why,
                Err(_) => return Err("it asks a person"),
            };
            require_in_proportion(results.len(), text.len())?;
            require(!text.contains(KEY), "the model is shown the key")?;
        }
        Ok(())
    };
    vec![Target::new("mcp-answers", [sample()], check)]
}

pub(super) fn services(transport: Option<Transport>) -> Services {
    let local = LocalPorts::in_memory(Clock::simulated(Timestamp(0)));
    Services {
        timers: local.timers.clone(),
        channels: CHANNELS,
        table: local.sessions.clone(),
        blobs: local.blobs.clone(),
        delivery: Arc::new(LocalInvoke::new("delivery", &local.probe, |_| async { Ok(String::new()) })),
        machines: None,
        sandbox: Arc::new(LocalInvoke::new("sandbox", &local.probe, |_| async { Ok(String::new()) })),
        secrets: Arc::new(SecretMap::from_iter([
            ("KEY", KEY),
            (ENCRYPTION_KEY, "the fuzzer's key, which guards nothing"),
        ])),
        public_url: "https://agent.invalid/".parse().ok(),
        transport,
        background: Default::default(),
    }
}

pub(super) fn context(services: Services) -> ToolContext {
    let session = SessionId::new("telegram:42:0");
    let call = Invocation {
        workspace: session.clone(),
        session,
        caller: Principal::new("telegram:42"),
        audience: Audience::Private,
        idempotency_key: "1".to_owned(),
        responses: Vec::new(),
        personal: false,
        is_shared: false,
        action_token: None,
        given_links: Vec::new(),
        origin: Origin::Person,
        is_outsider: false,
        approved_by: None,
        in_program: false,
    };
    ToolContext::new(call, Arc::new(services), CancellationToken::new())
}
