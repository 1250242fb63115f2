//! `knowledge/`, from the folder to the model.

use std::fs;

use serde_json::json;
use threadline::App;
use threadline::testing::{ModelReply, ScriptedModel, Setup, TestAgent};
use threadline_simulator::ids;

use super::{bash, history, say};
use crate::{assert_has, assert_lacks};

const LEAVE: &[u8] =
    b"---\r\nurl: https://wiki.example.com/leave\r\n---\r\nAt the caf\xe9, all have 28 days of leave.";

async fn start(app: App, toml: &str) -> TestAgent {
    let (dir, toml) = (tempfile::tempdir().unwrap(), format!("[model]\nprovider = \"demo\"\n{toml}"));
    fs::create_dir(dir.path().join("knowledge")).unwrap();
    for (path, bytes) in [
        ("agent.toml", toml.as_bytes()),
        ("instructions.md", b"Be helpful."),
        ("knowledge/leave.md", LEAVE),
        ("knowledge/figures.xlsx", include_bytes!("../../samples/sales.xlsx")),
    ] {
        fs::write(dir.path().join(path), bytes).unwrap();
    }
    Setup::new(app, dir.path()).model(ScriptedModel::with(|_| say("Done."))).start().await
}

fn search(query: &str) -> ModelReply {
    ModelReply::call("search_knowledge", json!({ "query": query }))
}

#[tokio::test(start_paused = true)]
async fn a_text_in_a_legacy_encoding_and_a_workbook_are_found_and_open_in_the_shell() {
    let agent = start(App::new(), "").await;
    let script =
        json!({ "command": "grep -c café /knowledge/*.md; in2csv /knowledge/figures.xlsx | grep -c North" });
    agent.script([search("leave"), search("north"), ModelReply::call("bash", script)]);
    agent.send(agent.slack.user(ids::ANA).mention(ids::GENERAL, "Tell me")).await;
    for part in ["https://wiki.example.com/leave", "At the café", "| North |", "\"1\\n2\\n"] {
        assert_has(&history(&agent), part);
    }
}

#[tokio::test(start_paused = true)]
async fn a_guest_gets_the_documents_neither_by_searching_nor_from_a_members_turn_before() {
    let agent = start(App::new(), "").await;
    let guest = agent.slack.add_guest("gus");
    agent.slack.set_member(ids::GENERAL, &guest, true);
    agent.script([search("leave")]);
    let thread = agent.send(agent.slack.user(ids::ANA).mention(ids::GENERAL, "Leave?")).await;
    assert_has(&history(&agent), "28 days");

    agent.script([search("leave"), bash("cat /knowledge/*")]);
    agent.send(agent.slack.user(&guest).mention_in(&thread.opener, "And me?")).await;
    assert_has(&history(&agent), "is a guest of this organisation");
    assert_lacks(&history(&agent), "28 days");
}

#[tokio::test(start_paused = true)]
async fn a_shared_channel_has_the_documents_only_if_its_tools_name_the_search() {
    let opened = format!("[slack.channels.{}]\ntools = [\"search_knowledge\", \"read_file\"]", ids::SHARED);
    for (toml, times_read) in [("", 0), (opened.as_str(), 2)] {
        let agent = start(App::new(), toml).await;
        agent.script([
            search("leave"),
            ModelReply::call("read_file", json!({ "path": "/knowledge/leave.md" })),
        ]);
        agent.send(agent.slack.user(ids::ANA).mention(ids::SHARED, "Leave?")).await;
        assert_eq!(history(&agent).matches("28 days").count(), times_read, "{}", history(&agent));
    }
}

#[tokio::test(start_paused = true)]
async fn hiding_the_search_from_a_caller_hides_the_files_too() {
    let agent = start(App::new().tailor(|turn| turn.hide_tool("search_knowledge")), "").await;
    agent.script([bash("cat /knowledge/leave.md")]);
    agent.mention("Leave?").await;
    assert_has(&history(&agent), "not available in this turn");
    assert_lacks(&history(&agent), "28 days");
}
