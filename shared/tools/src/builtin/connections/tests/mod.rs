mod content;
mod fake;
mod openapi;
mod samples;
mod sign_in;

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use threadline_simulator::McpServer;

use super::{EXECUTE, SEARCH};
use crate::testing::{API_KEY, Rig, ana, assert_has, by, failure, skip};
use crate::{Approval, ToolError};

fn connection(name: &str, url: &str, more: &str) -> String {
    format!("[connections.{name}]\nurl = \"{url}\"\ndescription = \"Our tracker\"\n{more}\n")
}

async fn linear(more: &str) -> (McpServer, Rig) {
    let fake = fake::start().await;
    let rig = Rig::new(&connection("linear", &fake.url(), more), &[]);
    (fake, rig)
}

fn execute(tool: &str, input: Value) -> Value {
    json!({ "connection": "linear", "tool": tool, "input": input })
}

fn list_issues() -> Value {
    execute("list_issues", json!({ "team": "ops" }))
}

fn names(found: &Value) -> Vec<&str> {
    found["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap()).collect()
}

fn many_tools() -> Vec<Value> {
    let schema =
        json!({ "type": "object", "properties": { "id": { "type": "string", "description": "The id." } } });
    let description =
        |n| format!("Fetch record {n} from the archive, with its owner, history and linked documents.");
    (0..1_000)
        .map(|n| json!({ "name": format!("get_{n}"), "description": description(n), "inputSchema": schema }))
        .collect()
}

#[tokio::test]
async fn any_number_of_connections_adds_the_same_two_tools_and_one_note() {
    let mut seen = Vec::new();
    for count in [1, 3] {
        let connections: String =
            (0..count).map(|n| connection(&format!("c{n}"), "http://127.0.0.1:1", "")).collect();
        let rig = Rig::new(&format!("[tools]\ndefaults = false\n{connections}"), &[]);
        let specs: Vec<_> = rig.toolkit.tools().iter().map(|tool| tool.spec().clone()).collect();
        assert_eq!(specs.iter().map(|spec| &spec.name).collect::<Vec<_>>(), [SEARCH, EXECUTE]);
        assert_eq!(rig.toolkit.instructions(), None);
        let note = rig.toolkit.notes(&rig.context(&ana())).await.unwrap().remove(0);
        assert_has(&note.text, "- c0: Our tracker");
        seen.push((specs, note.id));
    }
    assert!(seen[0].0 == seen[1].0 && seen[0].1 != seen[1].1);
}

#[tokio::test]
async fn a_hidden_connection_does_not_exist_for_that_caller() {
    let (fake, rig) = linear("").await;
    let context = rig.context(&ana()).hiding_connections(std::sync::Arc::new(["linear".into()].into()));
    assert_eq!(rig.toolkit.notes(&context).await.unwrap(), []);
    assert_has(rig.tool(SEARCH).run(json!({}), context.clone()).await.unwrap().0, r#""total":0"#);
    assert_has(failure(rig.tool(EXECUTE).run(list_issues(), context).await), "no such connection");
    assert_eq!(fake.count("initialize"), 0);
}

#[tokio::test]
async fn a_redirect_is_followed_only_within_the_servers_origin() {
    let fake = fake::start().await;
    let redirect = axum::routing::any(axum::response::Redirect::temporary(&fake.url()));
    let elsewhere = crate::testing::serve(axum::Router::new().fallback_service(redirect)).await;
    for (url, total) in [(elsewhere, 0), (format!("{}/", fake.url()), 2)] {
        let rig = Rig::new(&connection("linear", &url, ""), &[]);
        assert_eq!(rig.json(&ana(), SEARCH, json!({})).await["total"], total);
    }
    assert_eq!(fake.count("initialize"), 1);
}

#[tokio::test]
async fn search_ranks_matches_and_gives_their_signatures() {
    let (_fake, rig) = linear("").await;
    let found = rig.json(&ana(), SEARCH, json!({ "query": "close issues" })).await;
    assert_eq!(names(&found), ["close_ticket", "list_issues"]);
    let expected = json!({
        "connection": "linear", "name": "list_issues", "description": "List a team's issues.", "signature": "{team: string}",
    });
    assert_eq!(found["tools"][1], expected);
    assert_eq!(rig.json(&ana(), SEARCH, json!({ "query": "weather" })).await["total"], 0);
    assert_has(failure(rig.call(&ana(), SEARCH, json!({ "connection": "jira" })).await), "are: linear");
    assert_has(failure(rig.call(&ana(), SEARCH, json!({ "sign_in": true })).await), "name one connection");
}

#[tokio::test]
async fn paging_reaches_each_of_a_thousand_tools_from_one_listing() {
    let (fake, rig) = linear("").await;
    fake.world().tools = many_tools();
    let (mut all, mut offset) = (Vec::new(), json!(0));
    while !offset.is_null() {
        let page = rig.json(&ana(), SEARCH, json!({ "offset": offset, "limit": 1_000 })).await;
        assert!(page.to_string().len() < 45_000);
        all.extend(names(&page).into_iter().map(str::to_owned));
        offset = page["next_offset"].clone();
    }
    assert_eq!(all, (0..1_000).map(|n| format!("get_{n}")).collect::<Vec<_>>());
    assert_eq!(
        names(&rig.json(&by("UBEN", "C1", "2"), SEARCH, json!({ "query": "get_77" })).await)[0],
        "get_77"
    );
    assert_eq!(fake.count("initialize"), 1);
}

#[tokio::test]
async fn a_new_tool_is_found_once_the_list_is_old_or_the_tool_is_called() {
    let (fake, rig) = linear("").await;
    rig.json(&ana(), SEARCH, json!({})).await;
    fake.world().tools.push(json!({ "name": "new" }));
    skip(Duration::from_secs(11)).await;
    assert_eq!(rig.call(&ana(), EXECUTE, execute("new", json!({}))).await.unwrap(), "{} for anyone");
    fake.world().tools.clear();
    skip(Duration::from_secs(301)).await;
    assert_eq!(rig.json(&ana(), SEARCH, json!({})).await["total"], 0);
}

#[tokio::test]
async fn a_call_is_reported_as_its_tool_and_needs_approval_unless_read_only() {
    let (_fake, rig) = linear("").await;
    let plan = rig.plan(&ana(), EXECUTE, list_issues()).await.unwrap();
    assert_eq!(
        (plan.title.as_str(), plan.approval, plan.idempotent),
        ("Linear: List issues", Approval::Never, true)
    );
    assert_eq!(plan.nested, Some(("linear__list_issues".into(), json!({ "team": "ops" }))));
    let plan = rig.plan(&ana(), EXECUTE, execute("close_ticket", json!({}))).await.unwrap();
    assert_eq!((plan.approval, plan.idempotent), (Approval::Always, false));
    let (_fake, rig) = linear("approval = \"never\"").await;
    assert_eq!(
        rig.plan(&ana(), EXECUTE, execute("close_ticket", json!({}))).await.unwrap().approval,
        Approval::Never
    );
}

#[tokio::test]
async fn a_calls_target_changes_with_its_server_and_its_headers() {
    let fake = fake::start().await;
    let target = async |url: String, more| {
        let rig = Rig::new(&connection("linear", &url, more), &[]);
        rig.plan(&ana(), EXECUTE, list_issues()).await.unwrap().target
    };
    let first = target(fake.url(), "").await;
    assert_eq!(target(fake.url(), "label = \"Other\"").await, first);
    assert_ne!(target(fake.url() + "/", "").await, first);
    assert_ne!(target(fake.url(), "headers.X-Tenant = \"b\"").await, first);
}

#[tokio::test]
async fn a_wrong_input_or_tool_is_refused_before_anyone_is_asked() {
    let (fake, rig) = linear("").await;
    assert_has(
        failure(rig.plan(&ana(), EXECUTE, execute("list_issues", json!({ "team": 1 }))).await),
        "{team: string}",
    );
    assert_has(failure(rig.plan(&ana(), EXECUTE, execute("nothing", json!({}))).await), "no such tool");
    assert_eq!(fake.count("tools/call"), 0);
}

#[tokio::test]
async fn a_call_that_broke_off_is_repeated_only_if_that_is_harmless() {
    let (fake, rig) = linear("").await;
    let crash = json!({ "act": "crash", "team": "ops" });
    assert_has(
        failure(rig.call(&ana(), EXECUTE, execute("close_ticket", crash.clone())).await),
        "outcome is unknown",
    );
    assert_eq!(fake.count("tools/call"), 1);
    assert!(matches!(
        rig.call(&ana(), EXECUTE, execute("list_issues", crash)).await,
        Err(ToolError::Transient(_))
    ));
}

#[tokio::test]
async fn an_app_credential_is_sent_never_shown_and_never_leads_to_a_sign_in() {
    let (fake, rig) = linear("headers.Authorization = \"Bearer ${API_KEY}\"").await;
    fake.world().guarded = Some("");
    fake.world().access_tokens.insert(API_KEY.into(), "the app".into());
    assert_eq!(rig.call(&ana(), EXECUTE, list_issues()).await.unwrap(), r#"{"team":"ops"} for the app"#);
    assert_eq!(
        failure(rig.call(&ana(), EXECUTE, execute("close_ticket", json!({ "act": "fail" }))).await),
        "no: [secret]"
    );
    fake.world().access_tokens.clear();
    assert_has(failure(rig.call(&ana(), EXECUTE, list_issues()).await), "refused the app's credential");
    assert_eq!(rig.local.probe.counts().total, 0);
}

#[tokio::test]
async fn a_connection_that_is_down_slow_or_broken_costs_only_its_own_tools() {
    let (good, slow, broken) = (fake::start().await, fake::start().await, fake::start().await);
    slow.world().hangs = true;
    broken.world().tools = vec![
        json!({ "name": "bad_type", "inputSchema": { "type": 5 } }),
        json!({ "name": "not_a_schema", "inputSchema": "text" }),
        json!({ "name": "remote", "inputSchema": { "$ref": good.url() } }),
        json!({ "name": format!("${}", "x".repeat(80)), "inputSchema": {} }),
        json!(7),
    ];
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let settings = [
        connection("down", &format!("http://{closed}/?key=hidden"), ""),
        connection("good", &good.url(), ""),
        connection("linear", &broken.url(), ""),
        connection("slow", &slow.url(), "timeout_seconds = 1"),
    ];
    let rig = Rig::new(&settings.concat(), &[]);
    let found = rig.json(&ana(), SEARCH, json!({})).await;
    let usable = found["tools"].as_array().unwrap().iter().map(|tool| tool["unavailable"].is_null());
    assert_eq!(usable.collect::<Vec<_>>(), [true, true, false, false, false, true]);
    for (entry, reason) in
        ["Down is unavailable", "1 of its tool definitions", "within 1s"].into_iter().enumerate()
    {
        assert_has(found["unavailable"][entry]["reason"].as_str().unwrap(), reason);
    }
    assert!(!found.to_string().contains("hidden"));
    assert_has(failure(rig.call(&ana(), EXECUTE, execute("bad_type", json!({}))).await), "schema is invalid");
}

#[tokio::test]
async fn a_schema_that_is_only_a_reference_to_itself_does_no_harm() {
    let (fake, rig) = linear("").await;
    fake.world().tools = vec![json!({ "name": "loop", "inputSchema": { "allOf": [{ "$ref": "#" }] } })];
    assert_eq!(rig.call(&ana(), EXECUTE, execute("loop", json!({}))).await.unwrap(), "{} for anyone");
}

#[tokio::test]
async fn a_server_that_refuses_the_handshake_is_used_without_it() {
    let (fake, rig) = linear("").await;
    fake.world().refuses_handshake = true;
    assert_has(rig.call(&ana(), EXECUTE, list_issues()).await.unwrap(), "for anyone");
    assert_eq!(fake.count("server/discover"), 1);
}

#[tokio::test]
async fn a_session_is_shared_only_by_one_persons_calls_in_one_conversation() {
    let (fake, rig) = linear("").await;
    let ana = ana();
    let calls = [(); 3].map(|()| rig.call(&ana, EXECUTE, list_issues()));
    futures::future::try_join_all(calls).await.unwrap();
    assert_eq!([fake.count("initialize"), fake.count("tools/call")], [1, 3]);
    for other in [by("UBEN", "C1", "100.1"), by("UANA", "C1", "200.2")] {
        rig.call(&other, EXECUTE, list_issues()).await.unwrap();
    }
    assert_eq!(fake.count("initialize"), 3);
}

#[tokio::test]
async fn an_idle_session_is_closed() {
    let (fake, rig) = linear("").await;
    for (idle_seconds, sessions) in [(0, 1), (200, 1), (200, 1), (301, 2)] {
        skip(Duration::from_secs(idle_seconds)).await;
        tokio::time::sleep(Duration::from_millis(1)).await;
        rig.call(&ana(), EXECUTE, list_issues()).await.unwrap();
        assert_eq!(fake.count("initialize"), sessions);
    }
}

#[tokio::test]
async fn a_session_that_the_server_has_lost_is_replaced_before_the_call_is_sent() {
    let (fake, rig) = linear("").await;
    let close = || execute("close_ticket", json!({}));
    rig.call(&ana(), EXECUTE, close()).await.unwrap();
    fake.world().guarded = Some("ping");
    rig.call(&ana(), EXECUTE, close()).await.unwrap();
    assert_eq!([fake.count("initialize"), fake.count("tools/call")], [2, 2]);
}

#[tokio::test]
#[ignore = "needs `testdata/mcp_server.py` at THREADLINE_TEST_MCP_URL"]
async fn a_server_made_with_the_official_sdk_is_searched_and_called() {
    let url = std::env::var("THREADLINE_TEST_MCP_URL").expect("THREADLINE_TEST_MCP_URL is set");
    let rig = Rig::new(&connection("linear", &url, ""), &[]);
    let found = rig.json(&ana(), SEARCH, json!({ "query": "add numbers" })).await;
    assert_eq!(found["tools"][0]["signature"], "{a: integer, b: integer}", "{found}");
    let add = execute("add", json!({ "a": 2, "b": 40 }));
    assert_eq!(rig.plan(&ana(), EXECUTE, add.clone()).await.unwrap().approval, Approval::Never);
    assert_eq!(rig.call(&ana(), EXECUTE, add).await.unwrap(), "42");
    let file = |title| execute("file_issue", json!({ "issue": { "title": title, "priority": "high" } }));
    assert_eq!(rig.plan(&ana(), EXECUTE, file("Crash")).await.unwrap().approval, Approval::Always);
    assert_eq!(rig.call(&ana(), EXECUTE, file("Crash")).await.unwrap(), "Filed Crash as high");
    assert_has(failure(rig.call(&ana(), EXECUTE, file("")).await), "needs a title");
    let session = async |caller| rig.call(&caller, EXECUTE, execute("session_id", json!({}))).await.unwrap();
    assert_eq!(session(ana()).await, session(ana()).await);
    assert_ne!(session(ana()).await, session(by("UBEN", "C1", "100.1")).await);
}

#[tokio::test]
#[ignore = "prints a measurement"]
async fn bench_warm_search_of_1000_tools() {
    let (fake, rig) = linear("").await;
    fake.world().tools = many_tools();
    let (tool, context) = (rig.tool(SEARCH), rig.context(&ana()));
    let mut times = Vec::new();
    for n in 0..=200 {
        let (input, started) = (json!({ "query": format!("fetch archive record {n}") }), Instant::now());
        tool.plan(&input, &context).await.unwrap();
        assert_has(tool.run(input, context.clone()).await.unwrap().0, "\"total\":1000");
        times.push(started.elapsed());
    }
    let cold = times.remove(0);
    times.sort();
    println!("search of 1,000 tools: cold {cold:?}, warm median {:?}, warm p99 {:?}", times[100], times[197]);
}
