//! Erasing a person from conversations that others share, that are old, or that are under way.

use std::sync::Arc;

use futures::TryStreamExt;
use serde_json::json;
use threadline::Approval;
use threadline::testing::{ModelReply, ScriptedModel, SeenRequest};
use threadline_local::channels::CONNECTORS;
use threadline_ports::Attribute;
use threadline_protocol::{Input, InputBody, InputKey, Intake, SessionId, wire};
use threadline_simulator::{Message, ids};
use threadline_turn::Extensions;
use threadline_turn::personal::PersonalData;

use super::stack::Stack;
use super::{DAY, Runs, call, pass, say, seconds, told};
use crate::{assert_has, assert_lacks};

const STREET: &str = "12 Quokka Lane";

/// The model repeats the address whenever it has been given it, and never says whose it is.
async fn stack(toml: &str) -> (Stack, ScriptedModel) {
    let knows = |request: &SeenRequest| json!(request.history).to_string().contains(STREET);
    let model =
        ScriptedModel::with(move |request| say(if knows(request) { STREET } else { "I know nothing." }));
    let tool = Runs::default().tool("work").approval(Approval::Always);
    (Stack::start(toml, Extensions::default().model(Arc::new(model.clone())).tool(tool)).await, model)
}

fn data(stack: &Stack) -> PersonalData {
    let local = stack.runtime.local();
    PersonalData::new(local.sessions.clone(), local.blobs.clone())
}

async fn erase_ana(stack: &Stack) {
    let holdings = data(stack).find(&format!("slack:{}:{}", ids::TEAM, ids::ANA)).await.unwrap().unwrap();
    for thread in &holdings.threads {
        let threads = &stack.runtime.local().threads;
        threadline_delivery::forget_content(CONNECTORS, threads, thread.session()).await.unwrap();
    }
    data(stack).erase(&holdings).await.unwrap();
}

/// Every item of both tables, unpacked.
async fn stored(stack: &Stack) -> String {
    let (local, mut all) = (stack.runtime.local(), String::new());
    for table in [&local.sessions, &local.threads] {
        for item in table.database.scan(("", "")).try_collect::<Vec<_>>().await.unwrap() {
            for value in item.0.values() {
                all += &match value {
                    Attribute::Bytes(packed) => {
                        String::from_utf8(lz4_flex::decompress_size_prepended(packed).unwrap()).unwrap()
                    }
                    other => format!("{other:?}\n"),
                };
            }
        }
    }
    all
}

async fn assert_ana_is_gone(stack: &Stack) {
    let stored = stored(stack).await;
    assert_lacks(&stored, STREET);
    assert_lacks(&stored, ids::ANA);
}

async fn ben_says(stack: &Stack, thread: &Message, text: &str) {
    stack.send(stack.slack.user(ids::BEN).mention_in(thread, text)).await;
}

fn last_history(model: &ScriptedModel) -> String {
    json!(model.requests().pop().unwrap().history).to_string()
}

#[tokio::test(start_paused = true)]
async fn a_shared_thread_keeps_other_peoples_words_and_does_not_read_hers_again() {
    for context in ["last-agent-reply", "thread-root"] {
        let (stack, model) = stack(&format!("[slack]\nthread_context = \"{context}\"")).await;
        model.push(say("Ben's first answer."));
        let thread = stack.send(stack.slack.user(ids::BEN).mention(ids::GENERAL, "ben opens")).await;
        // She never addresses the agent, so her message comes in only as context.
        stack.send(stack.slack.user(ids::ANA).reply(&thread, &format!("I live at {STREET}"))).await;
        model.push(ModelReply::call("write_file", json!({ "path": "/workspace/a.txt", "content": STREET })));
        model.push(ModelReply::call("agent", json!({ "message": STREET })));
        ben_says(&stack, &thread, "ben goes on").await;
        assert_has(&stored(&stack).await, "/task_1");
        let holdings = data(&stack).find(ids::ANA).await.unwrap().unwrap();
        let export = json!(data(&stack).export(&holdings).await.unwrap()).to_string();
        assert_has(&export, STREET);
        assert_lacks(&export, "ben opens");

        erase_ana(&stack).await;

        assert_ana_is_gone(&stack).await;
        ben_says(&stack, &thread, "where does she live?").await;
        assert_eq!(stack.last_reply(&thread).text, "I know nothing.");
        for kept in ["ben opens", "Ben's first answer.", "ben goes on", "was erased"] {
            assert_eq!(last_history(&model).matches(kept).count(), 1, "{kept}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_summary_is_erased_after_the_entries_that_named_her_have_expired() {
    let (stack, _) = stack("").await;
    let thread = stack.mention(&format!("I live at {STREET}. {}", "More words. ".repeat(50))).await;
    ben_says(&stack, &thread, "hello").await;
    let session = SessionId::new(format!("slack:default:{}:{}:{}", ids::TEAM, thread.channel, thread.ts));
    let local = stack.runtime.local();
    let input = Input { key: InputKey::new("compact"), at: local.clock.now(), body: InputBody::Compact };
    let body = wire::encode(&Intake::Input { session: session.clone(), input });
    let compact = threadline_ports::Outgoing { group: session.group(), dedup: None, body };
    threadline_ports::Queue::send(&*local.turns, compact).await.unwrap();
    stack.runtime.idle().await;
    for _ in 0..3 {
        stack.expire_after(seconds(20 * DAY)).await;
        ben_says(&stack, &thread, "still here").await;
    }
    assert_eq!(stack.last_reply(&thread).text, STREET);
    assert_lacks(&stored(&stack).await, &format!("sender=\\\"{}", ids::ANA));

    erase_ana(&stack).await;

    assert_ana_is_gone(&stack).await;
}

#[tokio::test(start_paused = true)]
async fn a_turn_that_is_under_way_cannot_write_her_words_back() {
    for is_first_turn in [true, false] {
        let (stack, model) = stack("").await;
        let ana = stack.slack.user(ids::ANA);
        let draft = match is_first_turn {
            true => ana.mention(ids::GENERAL, STREET),
            false => ana.mention_in(&stack.mention("hello").await, STREET),
        };
        model.push(say(&format!("So you live at {STREET}")).paced(seconds(5)));
        let thread = draft.await.unwrap().message;
        pass(2).await;
        stack.slack.user(ids::BEN).mention_in(&thread, "ben waits").await.unwrap();
        pass(2).await;

        erase_ana(&stack).await;
        pass(120).await;

        assert_lacks(&stored(&stack).await, STREET);
        assert_has(&told(&model.requests().pop().unwrap()), "ben waits");
        assert_eq!(stack.last_reply(&thread).text, "I know nothing.");
        assert!(!stack.slack.status(&thread.channel, thread.root()).is_busy());
    }
}

#[tokio::test(start_paused = true)]
async fn her_memory_leaves_the_threads_that_read_it_and_an_open_request_is_closed() {
    let (stack, model) = stack("[memory]").await;
    let untouched = stack.send(stack.slack.user(ids::BEN).mention(ids::GENERAL, "before")).await;
    model.push(ModelReply::call("remember", json!({ "text": STREET, "scope": "workspace" })));
    stack.mention("remember where I live").await;
    model.push(ModelReply::call("work", json!({ "at": STREET })));
    let thread = stack.send(stack.slack.user(ids::BEN).mention(ids::GENERAL, "send flowers")).await;
    let request = stack.last_reply(&thread);
    assert_eq!(data(&stack).find(ids::ANA).await.unwrap().unwrap().threads.len(), 2);

    erase_ana(&stack).await;

    assert_ana_is_gone(&stack).await;
    stack.slack.user(ids::BEN).click(&request, "Approve").await.unwrap();
    stack.runtime.idle().await;
    assert_eq!(stack.slack.ephemerals(ids::BEN).len(), 1);
    model.push(call("recall"));
    ben_says(&stack, &untouched, "what do you recall?").await;
    assert_eq!(stack.last_reply(&untouched).text, "I know nothing.");
    assert_lacks(&last_history(&model), "was erased");
}

#[tokio::test(start_paused = true)]
async fn a_thread_that_the_agent_began_is_still_answered_in_place() {
    let (stack, _) = stack("").await;
    stack.runtime.fire_schedule("digest").unwrap();
    stack.runtime.idle().await;
    let root = stack.slack.history(ids::INCIDENTS).pop().unwrap();
    stack.mention_in(&root, STREET).await;

    erase_ana(&stack).await;

    assert_ana_is_gone(&stack).await;
    ben_says(&stack, &root, "hello").await;
    assert_eq!(stack.last_reply(&root).text, "I know nothing.");
}
