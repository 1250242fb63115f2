use std::collections::HashMap;
use std::sync::Arc;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use threadline_agent::Agent;
use threadline_protocol::Need;

use super::*;
use crate::Toolkit;
use crate::builtin::rest::tests::{Recorded, Recorder};
use crate::testing::CHANNELS;

const SHOP: &str = "openapi: 3.1.0
servers: [{url: 'https://shop.example.com/v1'}]
security: [{login: [read]}]
components:
  securitySchemes:
    login: {type: oauth2, flows: {authorizationCode: {authorizationUrl: /authorize, tokenUrl: /token}}}
paths:
  /orders:
    get:
      operationId: listOrders
      summary: List the orders
      description: |
        Newest first.

        Needs a key.
      parameters: [{name: state, in: query, schema: {enum: [open, paid]}}]
      responses: {200: {headers: {Link: {}}}}
    post:
      operationId: createOrder
      summary: Create an order
      security: [{login: [write]}]
      requestBody:
        required: true
        content: {application/json: {schema: {required: [sku], properties: {sku: {type: string}}}}}
  /orders/{id}:
    get: {operationId: getOrder}
    delete: {operationId: deleteOrder, parameters: [{$ref: '#/nothing'}]}
";

fn shop(server: &Recorder, more: &str) -> Rig {
    let settings =
        connection("shop", &format!("{}/v1", server.origin), &format!("openapi = 'apis/shop.yaml'\n{more}"));
    Rig::new(&settings, &[("apis/shop.yaml", SHOP)])
}

fn operation(name: &str, input: Value) -> Value {
    json!({ "connection": "shop", "tool": name, "input": input })
}

fn get_order() -> Value {
    operation("getOrder", json!({ "id": 7 }))
}

fn link_in<T: std::fmt::Debug>(result: Result<T, ToolError>) -> (String, HashMap<String, String>) {
    let Err(ToolError::Needs(need)) = result else { panic!("expected a sign-in, got {result:?}") };
    let Need::SignIn { sign_in, .. } = *need else { panic!("expected a sign-in") };
    let url = url::Url::parse(&sign_in.url).unwrap();
    (url.path().to_owned(), url.query_pairs().into_owned().collect())
}

/// The agent in `dir`, loaded as a function loads it.
pub(super) fn deployed(dir: &std::path::Path, settings: &str) -> Rig {
    std::fs::write(dir.join("agent.toml"), format!("[model]\nprovider = 'demo'\n{settings}")).unwrap();
    std::fs::write(dir.join("instructions.md"), "Help.").unwrap();
    let agent = Arc::new(Agent::load_deployed(dir, &CHANNELS.settings()).unwrap());
    Rig { toolkit: Toolkit::new(CHANNELS, &agent), agent, ..Rig::new("", &[]) }
}

#[tokio::test]
async fn search_gives_each_operation_or_why_it_cannot_be_used() {
    let server = Recorder::start().await;
    let rig = shop(&server, "");
    let found = rig.json(&ana(), SEARCH, json!({})).await;
    assert_eq!(names(&found), ["listOrders", "createOrder", "getOrder", "deleteOrder"]);
    assert_eq!(found["tools"][0]["description"], "GET /orders. List the orders. Newest first.");
    assert_eq!(found["tools"][1]["signature"], "{body: {sku: string}}");
    assert_has(found["tools"][3]["unavailable"].as_str().unwrap(), "#/nothing");
    assert_has(
        failure(rig.call(&ana(), EXECUTE, operation("deleteOrder", json!({}))).await),
        "cannot be used",
    );

    let by_name = rig.json(&ana(), SEARCH, json!({ "query": "listOrders" })).await;
    assert_has(by_name["tools"][0]["description"].as_str().unwrap(), "Needs a key.");
    assert_eq!(server.count(), 0);
}

#[tokio::test]
async fn reads_run_and_writes_need_approval() {
    let server = Recorder::start().await;
    let create = || operation("createOrder", json!({ "body": { "sku": "tea" } }));
    for (more, call, approval) in [
        ("", get_order(), Approval::Never),
        ("", create(), Approval::Always),
        ("read_only = ['create*']", create(), Approval::Never),
    ] {
        let plan = shop(&server, more).plan(&ana(), EXECUTE, call).await.unwrap();
        assert_eq!((plan.idempotent, &plan.approval), (approval == Approval::Never, &approval));
    }
    let rig = shop(&server, "headers.X-Key = '${API_KEY}'");
    let plan = rig.plan(&ana(), EXECUTE, create()).await.unwrap();
    assert_eq!(
        (plan.title.as_str(), plan.nested.unwrap().0.as_str()),
        ("Shop: Create an order", "shop__createOrder")
    );
    assert_eq!(rig.call(&ana(), EXECUTE, create()).await.unwrap(), r#"{"ok":true}"#);
    let request = server.last();
    assert_eq!((request.line().as_str(), request.text()), ("POST /v1/orders", r#"{"sku":"tea"}"#));
    assert_eq!(request.header("x-key"), Some(API_KEY));
}

#[tokio::test]
async fn a_wrong_input_is_refused_before_anyone_is_asked() {
    let rig = shop(&Recorder::start().await, "");
    for (call, why) in [
        (operation("createOrder", json!({ "sku": "tea" })), "Its signature is {body: {sku: string}}"),
        (operation("listOrders", json!({ "state": "lost" })), "input/state"),
        (operation("getOrder", json!({ "id": ".." })), "URL's path"),
    ] {
        assert_has(failure(rig.plan(&ana(), EXECUTE, call).await), why);
    }
}

#[tokio::test]
async fn a_tool_that_allow_leaves_out_can_be_neither_found_nor_called() {
    let (server, (fake, mcp)) = (Recorder::start().await, linear("allow = ['list_*']").await);
    for (rig, offered, other) in [
        (shop(&server, "allow = ['get*']"), "getOrder", operation("listOrders", json!({}))),
        (mcp, "list_issues", execute("close_ticket", json!({}))),
    ] {
        assert_eq!(names(&rig.json(&ana(), SEARCH, json!({})).await), [offered]);
        assert_has(failure(rig.tool(EXECUTE).run(other, rig.context(&ana())).await), "no such tool");
    }
    assert_eq!((server.count(), fake.count("tools/call")), (0, 0));
}

#[tokio::test]
async fn the_next_page_can_be_read_from_the_headers() {
    let page = |_: &Recorded| {
        ([("link", "</orders?after=9>"), ("set-cookie", "id=1")], "[12345678901234567890123]").into_response()
    };
    let server = Recorder::answering(page).await;
    let call = operation("listOrders", json!({ "include_response_headers": true }));
    let result = shop(&server, "").call(&ana(), EXECUTE, call).await.unwrap();
    assert!(
        result.ends_with(r#""body":[12345678901234567890123]}"#) && !result.contains("cookie"),
        "{result}"
    );
    assert_eq!(serde_json::from_str::<Value>(&result).unwrap()["headers"]["link"], "</orders?after=9>");
    assert_eq!(server.last().line(), "GET /v1/orders");
}

#[tokio::test]
async fn a_refusal_without_oauth_is_an_error_and_no_sign_in() {
    let server = Recorder::answering(|_| (StatusCode::UNAUTHORIZED, "Who?").into_response()).await;
    assert_eq!(
        failure(shop(&server, "").call(&ana(), EXECUTE, get_order()).await),
        "HTTP 401 Unauthorized: Who?"
    );
}

#[tokio::test]
async fn a_person_signs_in_where_the_description_says_and_a_refused_token_is_renewed() {
    let server = Recorder::answering(|request| match (request.uri.path(), request.header("authorization")) {
        ("/token", _) => {
            let token = if request.field("code").is_some() { "first-token" } else { "second-token" };
            axum::Json(json!({ "access_token": token, "refresh_token": "again" })).into_response()
        }
        (_, Some("Bearer second-token")) => "Yours, second-token".into_response(),
        _ => StatusCode::UNAUTHORIZED.into_response(),
    })
    .await;
    let rig = shop(&server, "auth = 'oauth'\nclient_id = 'us'\nallow = ['get*']");
    assert_eq!(rig.json(&ana(), SEARCH, json!({})).await["total"], 1);
    let (path, query) = link_in(rig.plan(&ana(), EXECUTE, get_order()).await);
    assert_eq!([&path, &query["client_id"], &query["scope"]], ["/authorize", "us", "read"]);

    let (page, answers) = rig.callback(&format!("state={}&code=c", query["state"])).await;
    assert_eq!((page.status, answers.len(), server.last().field("resource")), (200, 1, None));
    let verifier = server.last().field("code_verifier").unwrap();
    let challenge = URL_SAFE_NO_PAD.encode(ring::digest::digest(&ring::digest::SHA256, verifier.as_bytes()));
    assert_eq!(challenge, query["code_challenge"]);

    let context = rig.context(&ana());
    assert_eq!(rig.tool(EXECUTE).run(get_order(), context.clone()).await.unwrap().0, "Yours, [secret]");
    assert!(context.is_personal());
    link_in(rig.call(&by("UBEN", "C1", "100.1"), EXECUTE, get_order()).await);
}

#[tokio::test]
async fn the_connections_own_oauth_settings_outrank_the_descriptions() {
    let server =
        Recorder::answering(|_| axum::Json(json!({ "access_token": "a-token" })).into_response()).await;
    let origin = &server.origin;
    let more = format!(
        "auth = 'oauth'\nclient_id = 'us'\nclient_secret = '${{API_KEY}}'\nclient_auth = 'form'\nscopes = ['all']\n\
         authorization_url = '{origin}/own?prompt=consent'\ntoken_url = '{origin}/own/token'"
    );
    let (rig, search) = (shop(&server, &more), json!({ "connection": "shop", "sign_in": true }));
    let (path, query) = link_in(rig.call(&ana(), SEARCH, search.clone()).await);
    assert_eq!([&path, &query["prompt"], &query["scope"]], ["/own", "consent", "all"]);
    rig.callback(&format!("state={}&code=c", query["state"])).await;
    assert_eq!(
        (server.last().uri.path(), server.last().field("client_secret").unwrap().as_str()),
        ("/own/token", API_KEY)
    );
    assert_eq!(rig.json(&ana(), SEARCH, search).await["total"], 4);
}

#[tokio::test]
async fn a_description_is_read_at_its_connections_first_use_and_only_then() {
    let (dir, server) = (tempfile::tempdir().unwrap(), Recorder::start().await);
    let settings =
        ["shop", "gone"].map(|name| connection(name, &server.origin, &format!("openapi = '{name}.yaml'")));
    // Neither file exists yet, so whatever read one here would remember that it is missing.
    let rig = deployed(dir.path(), &settings.concat());
    assert_eq!(rig.toolkit.notes(&rig.context(&ana())).await.unwrap().len(), 1);
    assert_has(
        rig.call(&ana(), SEARCH, json!({ "connection": "gone" })).await.unwrap(),
        "gone.yaml cannot be read",
    );

    let file = dir.path().join("shop.yaml");
    std::fs::write(&file, SHOP).unwrap();
    assert_eq!(rig.json(&ana(), SEARCH, json!({})).await["total"], 4);
    std::fs::remove_file(file).unwrap();
    rig.call(&ana(), EXECUTE, get_order()).await.unwrap();
}
