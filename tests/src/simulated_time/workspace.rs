//! Files, and the sandbox that works on them.

use std::io::{Cursor, Write};

use serde_json::json;
use threadline::App;
use threadline::model::Entry;
use threadline::testing::{ModelReply, SeenRequest, TestAgent};
use threadline_simulator::ids;
use threadline_turn::Extensions;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::stack::Stack;
use super::{bash, last_request, ruled, say, scripted};
use crate::assert_has;

fn send(path: &str) -> ModelReply {
    ModelReply::call("send_file", json!({ "path": path }))
}

/// The name and the text of each file in Slack.
fn shared_files(agent: &TestAgent) -> Vec<(String, String)> {
    let text = |id: &str| String::from_utf8_lossy(&agent.slack.file_content(id).unwrap()).into_owned();
    agent.slack.files().into_iter().map(|file| (file.name, text(&file.id))).collect()
}

#[tokio::test(start_paused = true)]
async fn the_default_agent_hands_back_a_file_that_it_made() {
    let with_comment =
        ModelReply::call("send_file", json!({ "path": "out/totals.csv", "comment": "The totals." }));
    let agent = scripted(App::new(), "", [bash("mkdir out; seq 1000 > out/totals.csv"), with_comment]).await;
    let thread = agent.mention("total it").await;

    let numbers: String = (1..=1000).map(|number| format!("{number}\n")).collect();
    assert_eq!(shared_files(&agent), [("totals.csv".to_owned(), numbers)]);
    let [file, answer] = &thread.messages()[..] else { panic!("{:?}", thread.texts()) };
    assert_eq!((file.files.len(), &*file.text, &*answer.text), (1, "The totals.", "Done."));
}

#[tokio::test(start_paused = true)]
async fn a_subagent_sends_a_file_from_its_own_workspace() {
    let rule =
        |request: &SeenRequest| match (request.instructions.contains("You research."), request.history.len())
        {
            (true, 1) => bash("echo found > notes.txt"),
            (true, 3) => send("notes.txt"),
            (false, 1) => ModelReply::call("researcher", json!({ "message": "Look." })),
            _ => say("Done."),
        };
    let agent = ruled(App::new(), "", rule).await;
    agent.mention("research it").await;
    assert_eq!(shared_files(&agent), [("notes.txt".to_owned(), "found\n".to_owned())]);
}

#[tokio::test(start_paused = true)]
async fn a_file_that_cannot_be_sent_says_why() {
    let make = bash(": > empty; head -c 1000000 /dev/zero > 1; cat 1 1 1 1 1 1 1 1 1 > 9; cat 9 9 9 > large");
    let sends = ["empty", "large", "/workspace"]
        .into_iter()
        .fold(send("missing"), |reply, path| reply.and_call("send_file", json!({ "path": path })));
    let agent = scripted(App::new(), "", [make, sends]).await;
    agent.mention("send them").await;

    let (request, causes) =
        (last_request(&agent), ["No such file", "is empty", "limit is 25 MB", "directory"]);
    assert_eq!(request.last_results().len(), causes.len());
    for (result, cause) in request.last_results().iter().zip(causes) {
        assert!(result.is_error);
        assert_has(&result.text, cause);
    }
    assert!(agent.slack.files().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_huge_or_damaged_document_ends_with_its_cause_and_the_next_turn_works() {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file("word/document.xml", SimpleFileOptions::default()).unwrap();
    archive.write_all(b"<w:document><w:body><w:p>Cut off").unwrap();
    let mut cut_off = archive.finish().unwrap().into_inner();
    cut_off.truncate(cut_off.len() - 30);
    let mut huge = b"%PDF-1.7\n".to_vec();
    huge.resize(25_000_000, 0xfe);

    for (name, content) in [("cut.docx", cut_off), ("huge.pdf", huge)] {
        let read = ModelReply::call("read_file", json!({ "path": name }));
        let agent = scripted(App::new(), "", [bash("mv attachments/*/* ."), read]).await;
        let draft = agent.slack.user(ids::ANA).mention(ids::GENERAL, "read this");
        let thread = agent.send(draft.attach(name, "application/octet-stream", content)).await;
        assert_has(&agent.tool_results()[1], &format!("Cannot read /workspace/{name}"));
        assert_has(&agent.tool_results()[1], "damaged");

        agent.script([bash("echo $((6 * 7))")]);
        thread.mention("and now?").await;
        assert_eq!((&*agent.tool_results()[2], &*thread.last().text), ("42\n", "Done."));
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_script_or_a_document_calls_the_sandbox() {
    let rule = |request: &SeenRequest| match (request.history.last(), request.last_user_text()) {
        (Some(Entry::Results(_)), _) => say("Done."),
        (_, asked) if asked.contains("write") => {
            ModelReply::call("write_file", json!({ "path": "a", "content": "words ".repeat(1000) }))
        }
        (_, asked) if asked.contains("read it") => ModelReply::call("read_file", json!({ "path": "a" })),
        (_, asked) if asked.contains("count") => bash("wc -w a"),
        _ => say("Done."),
    };
    let model = threadline::testing::ScriptedModel::with(rule);
    let stack = Stack::start("", Extensions::default().model(std::sync::Arc::new(model))).await;
    let calls = super::Runs::default();
    let counted = calls.0.clone();
    stack.runtime.local().probe.set_hook(move |call| {
        counted.fetch_add(usize::from(call.resource == "sandbox"), std::sync::atomic::Ordering::Relaxed);
        Default::default()
    });
    let thread = stack.mention("hello").await;
    for (text, calls_so_far) in [("write it", 0), ("read it", 0), ("count it", 1)] {
        stack.mention_in(&thread, text).await;
        assert_eq!(calls.count(), calls_so_far, "{text}");
    }
}
