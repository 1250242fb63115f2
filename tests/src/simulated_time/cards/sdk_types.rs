//! Every kind of call that we make to Slack, compiled against the types of Slack's own SDK.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use threadline::testing::{ModelReply, TestAgent};
use threadline::tools::RequestRoute;
use threadline::{App, Approval};
use threadline_simulator::{Call, Endpoint, Fault, PairOrder, When, ids};

use super::fail;
use crate::assert_fault_fired;
use crate::simulated_time::{Runs, call, say, scripted, seconds, work};

const SETTINGS: &str = r#"[tools]
enable = ["ask_question", "sleep", "slack_post_message", "slack_add_reaction", "slack_update_message", "slack_lookup_user",
    "slack_read_channel", "slack_search"]"#;

/// The scenes must go on reaching each of these.
const METHODS: &str = "agents.sessions.rename agents.sessions.setStatus assistant.search.context \
    assistant.threads.setStatus assistant.threads.setTitle auth.test chat.appendStream chat.delete \
    chat.postEphemeral chat.postMessage chat.startStream chat.stopStream chat.update conversations.history \
    conversations.info conversations.open conversations.replies files.completeUploadExternal files.delete \
    files.getUploadURLExternal reactions.add users.conversations users.info views.open";

/// The SDK lets any object with a `type` pass for a block, so blocks are also held to those that it knows.
const PRELUDE: &str = r#"import type { KnownBlock, WebClient } from "@slack/web-api";
import type { BlockFeedbackButtonsAction } from "@slack/bolt";
declare const slack: WebClient;
// @ts-expect-error
slack.chat.postMessage({ channel: "C1", text: "a", thread: "1.1" });
// @ts-expect-error
[{ type: "actions", elements: [{ type: "button", text: "a" }] }] satisfies KnownBlock[];
"#;

async fn agent(settings: &str) -> TestAgent {
    let runs = Runs::default();
    let app = App::new()
        .tool(runs.tool("work").task())
        .tool(runs.tool("deploy").approval(Approval::Once))
        .tool(runs.tool("pay").approval(Approval::Always).request_route(RequestRoute::DirectMessage));
    scripted(app, &format!("{SETTINGS}\n{settings}"), []).await
}

async fn requests() -> Vec<Call> {
    let agent = agent("").await;
    for size in [10, 20_000, 100_000] {
        agent.script([ModelReply::call("deploy", json!({ "notes": "x".repeat(size) }))]);
        let thread = agent.mention("deploy").await;
        agent.slack.user(ids::BEN).click(&thread.last(), "Approve").await.unwrap();
        thread.click("Approve").await;
    }
    for count in [2, 40] {
        let options: Vec<_> = (0..count).map(|nth| format!("Region {nth}")).collect();
        agent.script([ModelReply::call("ask_question", json!({ "question": "Where?", "options": options }))]);
        agent.mention("ask").await.click("Region 1").await;
    }
    agent.script([ModelReply::call("ask_question", json!({ "question": "Why?" }))]);
    agent.mention("ask").await.click("Type your answer").await;
    agent.script([call("pay")]);
    agent.mention("pay").await;
    agent.slack.calls("*")
}

async fn tasks_and_actions() -> Vec<Call> {
    let agent = agent("").await;
    // This event does not say who can read the channel, so the card asks.
    agent.slack.configure(|settings| settings.pair_order = PairOrder::MentionFirst);
    agent.script([work(3), work(3), call("task_wait"), call("task_wait")]);
    agent.mention("work").await;
    agent.script([ModelReply::call("sleep", json!({ "seconds": 600 })), fail()]);
    agent.mention("wait").await;
    agent.advance(seconds(700)).await;

    agent.slack.inject("chat.postMessage", Fault::StoredThenDropped, When::Next(1));
    let thread = agent.mention("hello").await;
    assert_fault_fired(&agent.slack, "chat.postMessage");
    agent.script([
        ModelReply::call("slack_post_message", json!({ "text": "A draft." }))
            .and_call("slack_add_reaction", json!({ "name": "eyes", "timestamp": thread.opener.ts }))
            .and_call("slack_update_message", json!({ "timestamp": thread.last().ts, "text": "New." }))
            .and_call("slack_lookup_user", json!({ "user": ids::BEN })),
        say(&"long ".repeat(3000)),
    ]);
    thread.mention("act").await;

    let period = json!({ "channel": "#general", "since": "2020-01-01", "until": "2100-01-01" });
    agent
        .script([ModelReply::call("slack_read_channel", period)
            .and_call("slack_search", json!({ "query": "hello" }))]);
    agent.dm("read").await;
    agent.slack.calls("*")
}

async fn streams() -> Vec<Call> {
    let agent = agent("[slack]\nstreaming = \"always\"\nstatus_api = \"session\"").await;
    let slowly = || say(&"word ".repeat(20)).paced(seconds(1));
    agent.script([slowly(), slowly()]);
    agent.mention("talk").await;
    agent.dm("talk").await;
    agent.slack.calls("*")
}

/// The calls that put feedback buttons under a reply, and what the simulator sends for a click on one.
async fn feedback() -> (Vec<Call>, Value) {
    let agent = agent("[slack]\nfeedback = true").await;
    let slowly = || say(&"word ".repeat(20)).paced(seconds(1));
    agent.script([slowly(), slowly()]);
    agent.dm("talk").await;
    // This stream has to be finished by an edit.
    agent.slack.inject("chat.appendStream", Fault::StoredThenDropped, When::Next(1));
    agent.dm("talk").await;
    assert_fault_fired(&agent.slack, "chat.appendStream");
    let reply = agent.mention("hello").await.last();

    let (sender, sent) = std::sync::mpsc::channel();
    agent.slack.connect(Endpoint::callback(move |request| {
        sender.send(request.into_body()).unwrap();
        async { Ok(Default::default()) }
    }));
    agent.slack.user(ids::ANA).click(&reply, "Bad response").await.unwrap();
    let form: BTreeMap<String, String> = serde_urlencoded::from_bytes(&sent.try_recv().unwrap()).unwrap();
    let mut click: Value = form["payload"].parse().unwrap();
    // Outside Enterprise Grid, Slack sends a null `enterprise`, which the SDK's type has as absent.
    click.as_object_mut().unwrap().retain(|_, field| !field.is_null());
    (agent.slack.calls("*"), click)
}

/// A form holds only strings, where the SDK is given lists, objects, flags and counts.
fn typed(arguments: &Value) -> Value {
    let typed = |field: &Value| match field.as_str().map(serde_json::from_str::<Value>) {
        Some(Ok(parsed)) if !parsed.is_f64() && !parsed.is_string() => parsed,
        _ => field.clone(),
    };
    arguments.as_object().unwrap().iter().map(|(name, field)| (name.clone(), typed(field))).collect()
}

#[tokio::test(start_paused = true)]
#[ignore = "needs `npm ci` in tests/sdk-types/slack"]
async fn every_call_has_the_type_that_slacks_sdk_gives_it() {
    let (with_feedback, click) = feedback().await;
    let mut calls = [requests().await, tasks_and_actions().await, streams().await, with_feedback].concat();
    // The bytes of a file go to an address of their own, which is no method.
    calls.retain(|call| call.method != "files.upload");
    let seen: BTreeSet<_> = calls.iter().map(|call| call.method.as_str()).collect();
    assert_eq!(Vec::from_iter(METHODS.split(' ').filter(|method| !seen.contains(method))), [""; 0]);

    let mut source = PRELUDE.to_owned();
    writeln!(source, "({click}) satisfies BlockFeedbackButtonsAction;").unwrap();
    for Call { method, args, .. } in &calls {
        let arguments = typed(args);
        writeln!(source, "slack.{method}({arguments});").unwrap();
        for blocks in
            [&arguments["blocks"], &arguments["view"]["blocks"]].into_iter().filter(|it| it.is_array())
        {
            writeln!(source, "{blocks} satisfies KnownBlock[];").unwrap();
        }
    }
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("sdk-types/slack");
    std::fs::write(folder.join("calls.ts"), source).unwrap();
    let compiler = Command::new(folder.join("node_modules/.bin/tsc")).current_dir(&folder).output();
    let compiler = compiler.expect("`npm ci` was run in tests/sdk-types/slack");
    assert!(compiler.status.success(), "{}", String::from_utf8_lossy(&compiler.stdout));
}
