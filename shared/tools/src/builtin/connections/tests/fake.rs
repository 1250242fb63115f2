//! An MCP server and its authorisation server, on loopback.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Form, Json, Router};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};
use url::Url;

use crate::testing::serve;

type Fields = HashMap<String, String>;

#[derive(Default)]
pub(super) struct World {
    origin: String,
    pub(super) tools: Vec<Value>,
    /// The JSON-RPC methods that need a token: all that start with this.
    pub(super) guarded: Option<&'static str>,
    pub(super) hangs: bool,
    /// It speaks only the revision that has no handshake.
    pub(super) refuses_handshake: bool,
    pub(super) token_endpoint_down: bool,
    pub(super) token_delay: Duration,
    /// The person behind each live token.
    pub(super) access_tokens: HashMap<String, String>,
    pub(super) refresh_tokens: HashMap<String, String>,
    codes: HashMap<String, (String, Fields)>,
    issued: usize,
    /// JSON-RPC methods, grant types and registrations, in order.
    pub(super) log: Vec<String>,
    pub(super) client_authorization: Option<String>,
}

#[derive(Clone, Default)]
pub(super) struct Fake(Arc<Mutex<World>>);

impl Fake {
    pub(super) async fn start() -> Self {
        let fake = Self::default();
        let router = Router::new()
            .route("/mcp", post(mcp))
            .route("/.well-known/oauth-protected-resource/mcp", get(resource))
            .route("/.well-known/oauth-authorization-server", get(metadata))
            .route("/register", post(register))
            .route("/token", post(token));
        let origin = serve(router.with_state(fake.clone())).await;
        let team =
            json!({ "type": "object", "properties": { "team": { "type": "string" } }, "required": ["team"] });
        let tools = vec![
            json!({ "name": "list_issues", "description": "List a team's issues.", "inputSchema": team,
                    "annotations": { "readOnlyHint": true } }),
            json!({ "name": "close_ticket", "description": "Close an issue.", "inputSchema": { "type": "object" } }),
        ];
        *fake.world() = World { origin, tools, ..World::default() };
        fake
    }

    pub(super) fn world(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap()
    }

    pub(super) fn url(&self) -> String {
        format!("{}/mcp", self.world().origin)
    }

    pub(super) fn count(&self, entry: &str) -> usize {
        self.world().log.iter().filter(|logged| *logged == entry).count()
    }

    /// `person` opens a sign-in link and agrees. Gives the callback's query.
    pub(super) fn consent(&self, link: &str, person: &str) -> String {
        let fields: Fields = Url::parse(link).unwrap().query_pairs().into_owned().collect();
        assert_eq!((&*fields["code_challenge_method"], &fields["resource"]), ("S256", &self.url()));
        let code = threadline_aws::random_token();
        let query = format!("code={code}&state={}", fields["state"]);
        self.world().codes.insert(code, (person.into(), fields));
        query
    }
}

async fn mcp(State(fake): State<Fake>, headers: HeaderMap, Json(request): Json<Value>) -> Response {
    if fake.world().hangs {
        std::future::pending::<()>().await;
    }
    let (mut world, method) = (fake.world(), request["method"].as_str().unwrap_or_default());
    let token = headers.get("authorization").and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let person = token.and_then(|token| world.access_tokens.get(token)).cloned();
    if person.is_none() && world.guarded.is_some_and(|guarded| method.starts_with(guarded)) {
        let metadata = format!("{}/.well-known/oauth-protected-resource/mcp", world.origin);
        let challenge = format!("Bearer resource_metadata=\"{metadata}\"");
        return (StatusCode::UNAUTHORIZED, [("www-authenticate", challenge)]).into_response();
    }
    world.log.push(method.into());
    let params = &request["params"];
    let result = match (method, params["arguments"]["act"].as_str()) {
        ("initialize", _) if world.refuses_handshake => {
            let error = json!({ "code": -32601, "message": "Method not found" });
            return Json(json!({ "jsonrpc": "2.0", "id": request["id"], "error": error })).into_response();
        }
        ("server/discover", _) => json!({
            "resultType": "complete",
            "supportedVersions": ["2026-07-28"],
            "capabilities": { "tools": {} },
            "ttlMs": 0,
            "cacheScope": "private",
        }),
        ("initialize", _) => json!({
            "protocolVersion": "2025-06-18",
            "capabilities": { "tools": {} },
            "serverInfo": { "name": "fake", "version": "1" },
        }),
        ("tools/list", _) => {
            let start = params["cursor"].as_str().map_or(0, |cursor| cursor.parse().unwrap());
            let end = world.tools.len().min(start + 300);
            json!({ "tools": world.tools[start..end], "nextCursor": (end < world.tools.len()).then(|| end.to_string()) })
        }
        ("tools/call", Some("crash")) => return StatusCode::BAD_GATEWAY.into_response(),
        ("tools/call", Some("fail")) => {
            json!({ "isError": true, "content": [{ "type": "text", "text": format!("no: {}", token.unwrap_or("-")) }] })
        }
        ("tools/call", _) => {
            let text = format!("{} for {}", params["arguments"], person.as_deref().unwrap_or("anyone"));
            json!({ "content": [{ "type": "text", "text": text }] })
        }
        _ => return StatusCode::ACCEPTED.into_response(),
    };
    Json(json!({ "jsonrpc": "2.0", "id": request["id"], "result": result })).into_response()
}

async fn resource(State(fake): State<Fake>) -> Json<Value> {
    let origin = fake.world().origin.clone();
    Json(json!({ "resource": fake.url(), "authorization_servers": [origin], "scopes_supported": ["issues"] }))
}

async fn metadata(State(fake): State<Fake>) -> Json<Value> {
    let origin = fake.world().origin.clone();
    Json(json!({
        "issuer": origin,
        "authorization_endpoint": format!("{origin}/authorize"),
        "token_endpoint": format!("{origin}/token"),
        "registration_endpoint": format!("{origin}/register"),
        "response_types_supported": ["code"],
        "code_challenge_methods_supported": ["S256"],
    }))
}

async fn register(State(fake): State<Fake>, Json(client): Json<Value>) -> Json<Value> {
    fake.world().log.push("register".into());
    Json(json!({ "client_id": "registered", "redirect_uris": client["redirect_uris"] }))
}

/// Codes and refresh tokens work once.
async fn token(State(fake): State<Fake>, headers: HeaderMap, Form(form): Form<Fields>) -> Response {
    let (resource, delay) = (fake.url(), fake.world().token_delay);
    let response = {
        let mut world = fake.world();
        if world.token_endpoint_down {
            return StatusCode::SERVICE_UNAVAILABLE.into_response();
        }
        world.log.push(form["grant_type"].clone());
        world.client_authorization = headers.get("authorization").map(|value| value.to_str().unwrap().into());
        let proven = |(person, asked): (String, Fields)| {
            let hash = ring::digest::digest(&ring::digest::SHA256, form["code_verifier"].as_bytes());
            let same = ["client_id", "redirect_uri"].iter().all(|field| asked[*field] == form[*field]);
            (same && asked["code_challenge"] == URL_SAFE_NO_PAD.encode(hash)).then_some(person)
        };
        let person = match form.get("code") {
            Some(code) => world.codes.remove(code).and_then(proven),
            None => world.refresh_tokens.remove(&form["refresh_token"]),
        };
        let Some(person) = person.filter(|_| form["resource"] == resource) else {
            return (StatusCode::BAD_REQUEST, Json(json!({ "error": "invalid_grant" }))).into_response();
        };
        world.issued += 1;
        let [access, refresh] = ["access", "refresh"].map(|kind| format!("{kind}-token-{}", world.issued));
        world.access_tokens.insert(access.clone(), person.clone());
        world.refresh_tokens.insert(refresh.clone(), person);
        json!({ "access_token": access, "refresh_token": refresh, "token_type": "Bearer", "expires_in": 3600 })
    };
    tokio::time::sleep(delay).await;
    Json(response).into_response()
}
