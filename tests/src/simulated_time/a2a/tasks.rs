//! Sending, reading and cancelling, with files and notifications.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use threadline::testing::{ModelReply, ScriptedModel};
use threadline::{Hooks, Verdict};
use threadline_local::channels::CONNECTORS;
use threadline_model::ModelErrorKind;
use threadline_protocol::SessionId;
use threadline_turn::Extensions;

use super::{PARTNER, Served, push_to, replies, state, status_text};
use crate::simulated_time::{Runs, bash, pass, say, seconds, work};
use crate::{assert_has, assert_lacks};

async fn serve(replies: impl IntoIterator<Item = ModelReply>) -> Served {
    Served::start(Extensions::default(), "", replies).await
}

fn in_context() -> Value {
    json!({ "contextId": "app/ana:1" })
}

#[tokio::test(start_paused = true)]
async fn a_repeated_message_is_one_task_and_its_context_goes_on_in_the_next() {
    let agent = serve([say("Paris.").after(seconds(3))]).await;
    let send = || agent.send(PARTNER, "The capital?", json!({ "messageId": "m" }));
    let (first, twin) = tokio::join!(send(), send());
    pass(3600).await;
    assert_eq!((replies(&first), &twin, &send().await), (vec!["Paris."], &first, &first));
    assert_eq!(agent.model.request_count(), 1);
    assert_has(
        &agent.send(PARTNER, "Another", json!({ "messageId": "m" })).await.to_string(),
        "used for another",
    );

    let parts = json!([{ "text": "And here?" }, { "data": { "country": "Peru" } }]);
    let next = agent.send(PARTNER, "", json!({ "contextId": first["contextId"], "parts": parts })).await;
    assert_ne!(next["id"], first["id"]);
    assert_eq!((replies(&next), &next["history"][0]["parts"]), (vec!["Done."], &parts));
    assert!(["Paris.", "Peru"].iter().all(|part| agent.history().contains(part)));
}

#[tokio::test(start_paused = true)]
async fn a_send_stops_waiting_before_the_gateway_does_and_the_task_goes_on() {
    let agent = serve([say("At last.").after(seconds(50))]).await;
    let began = tokio::time::Instant::now();
    let task = agent.send(PARTNER, "Think", Value::Null).await;
    assert_eq!((state(&task), began.elapsed().as_secs()), ("SUBMITTED", 20));
    assert_eq!(agent.answer(PARTNER, &task, "Hurry").await["code"], -32004);
    assert_eq!(replies(&agent.get(PARTNER, &task).await), ["At last."]);
}

#[tokio::test(start_paused = true)]
async fn tasks_in_one_context_take_turns_and_each_is_cancelled_alone() {
    let runs = Runs::default();
    let agent = Served::start(Extensions::default().tool(runs.tool("work")), "", [work(15)]).await;
    let mut tasks = Vec::new();
    for text in ["running", "withdrawn", "stop"] {
        tasks.push(agent.begin(PARTNER, text, in_context()).await);
        pass(1).await;
    }
    for (task, before) in [(&tasks[1], "SUBMITTED"), (&tasks[0], "WORKING"), (&tasks[0], "CANCELED")] {
        let id = json!({ "id": task["id"] });
        assert_eq!(state(&agent.call(PARTNER, "GetTask", id.clone()).await), before);
        assert_eq!(state(&agent.call(PARTNER, "CancelTask", id).await), "CANCELED");
        pass(1).await;
    }
    assert_eq!(replies(&agent.get(PARTNER, &tasks[2]).await), ["Done."]);
    assert_eq!((runs.count(), agent.model.request_count()), (0, 2));
    assert_lacks(&agent.history(), "withdrawn");
    assert_eq!(agent.call(PARTNER, "CancelTask", json!({ "id": tasks[2]["id"] })).await["code"], -32002);

    let first = agent.call(PARTNER, "ListTasks", json!({ "pageSize": 2 })).await;
    let second = agent.call(PARTNER, "ListTasks", json!({ "pageToken": first["nextPageToken"] })).await;
    let listed = [&first["tasks"][0], &first["tasks"][1], &second["tasks"][0]].map(|task| &task["id"]);
    assert_eq!((listed, &second["nextPageToken"]), ([2, 0, 1].map(|n| &tasks[n]["id"]), &json!("")));
}

#[tokio::test(start_paused = true)]
async fn a_failure_names_its_error_id_and_the_context_goes_on() {
    let agent = serve([ModelReply::error(ModelErrorKind::TooLong)]).await;
    let failed = agent.send(PARTNER, "Hello", in_context()).await;
    assert_eq!(state(&failed), "FAILED");
    assert_has(&status_text(&failed), "error id");
    assert_eq!(replies(&agent.send(PARTNER, "Hello", in_context()).await), ["Done."]);
}

#[tokio::test(start_paused = true)]
async fn a_reply_larger_than_an_item_is_whole_and_its_notification_is_small() {
    let long = "é\"\\ ".repeat(90_000);
    let agent = serve([say(&format!("{long}end"))]).await;
    let task = agent.send_with(PARTNER, "Write", Value::Null, push_to("https://hooks.example/")).await;
    assert!(replies(&agent.get(PARTNER, &task).await) == [format!("{long}end")]);
    assert_eq!(state(&agent.notifications()[0]["statusUpdate"]), "COMPLETED");
}

#[tokio::test(start_paused = true)]
async fn a_page_of_large_tasks_ends_early_and_the_next_goes_on_from_there() {
    // Escaped twice, each reply takes 990,000 bytes.
    let model = ScriptedModel::with(|_| say(&"é\"\\ ".repeat(90_000)));
    let agent = Served::with_model(Extensions::default(), "", model).await;
    let mut sent = Vec::new();
    for _ in 0..7 {
        sent.insert(0, agent.send(PARTNER, "Write", Value::Null).await["id"].clone());
        pass(1).await;
    }
    let (mut token, mut pages) = (json!(""), Vec::<Vec<Value>>::new());
    for _ in 0..2 {
        let page =
            agent.call(PARTNER, "ListTasks", json!({ "includeArtifacts": true, "pageToken": token })).await;
        assert!(json!(page.to_string()).to_string().len() < 6_000_000);
        pages.push(page["tasks"].as_array().unwrap().iter().map(|task| task["id"].clone()).collect());
        token = page["nextPageToken"].clone();
    }
    assert_eq!(pages, [sent[..5].to_vec(), sent[5..].to_vec()]);
    assert_eq!(token, "");
}

#[tokio::test(start_paused = true)]
async fn a_notification_is_retried_and_its_credentials_are_not_stored_in_the_clear() {
    let agent = serve([]).await;
    agent.runtime.local().probe.set_hook(|call| {
        assert!(call.resource == "delivery" || !call.payload.contains("proof"), "{call:?}");
        Default::default()
    });
    let task = agent.send_with(PARTNER, "Hello", Value::Null, push_to("https://hooks.example/flaky")).await;
    pass(3600).await;
    let notifications = agent.notifications();
    assert_eq!((notifications.len(), &notifications[1]["task"]["id"]), (2, &task["id"]));
    assert_eq!(replies(&notifications[1]["task"]), ["Done."]);
    assert_eq!(agent.sent.lock().unwrap()[1].headers()["x-a2a-notification-token"], "proof");
}

#[tokio::test(start_paused = true)]
async fn files_come_by_value_or_by_address_and_go_back_with_their_own_task() {
    let send = |path: &str| ModelReply::call("send_file", json!({ "path": path, "comment": "Both." }));
    let agent =
        serve([bash("cat attachments/*/a.txt attachments/*/moved.txt > both.txt"), send("both.txt")]).await;
    let parts = json!([
        { "raw": "SGkuIA==", "filename": "a.txt" },
        { "url": "https://files.example/moved.txt" },
        { "url": "https://files.example/inward.txt" },
    ]);
    let task = agent.begin(PARTNER, "", json!({ "contextId": "c", "parts": parts })).await;
    let next = agent.begin(PARTNER, "And?", json!({ "contextId": "c" })).await;
    let file = &agent.get(PARTNER, &task).await["artifacts"][1];
    assert_eq!(
        file["parts"],
        json!([{ "raw": "SGkuIFNhbGVzIHJvc2Uu", "filename": "both.txt", "mediaType": "text/plain" }])
    );
    assert_eq!(file["description"], "Both.");
    assert_eq!(agent.get(PARTNER, &next).await["artifacts"].as_array().unwrap().len(), 1);
    assert_has(&agent.history(), "the address is not public");
    assert!(agent.sent.lock().unwrap().iter().all(|request| request.uri().host() == Some("files.example")));
}

#[tokio::test(start_paused = true)]
async fn what_a_hook_posts_is_a_task_of_its_own_and_forgetting_the_session_removes_them_all() {
    let hooks = Hooks::new().on_message(async |cx, _| {
        cx.post("Welcome.").await?;
        Ok(Verdict::accept())
    });
    let agent = Served::start(Extensions::default().hooks(hooks), "", [say("Hi.").after(seconds(1))]).await;
    agent.send(PARTNER, "Hello", json!({ "contextId": "c" })).await;
    let list = || agent.call(PARTNER, "ListTasks", json!({ "includeArtifacts": true }));
    let listed = list().await;
    assert_eq!([0, 1].map(|n| replies(&listed["tasks"][n])), [["Hi."], ["Welcome."]]);

    let (threads, session) = (&agent.runtime.local().threads, SessionId::new("a2a:partner:c"));
    threadline_delivery::forget(CONNECTORS, threads, &[&session]).await.unwrap();
    assert_eq!(list().await["totalSize"], 0);
}

#[tokio::test(start_paused = true)]
async fn a_bad_message_is_refused_with_its_cause_and_leaves_nothing() {
    let agent = serve([]).await;
    for (fields, configuration, cause) in [
        (json!({ "messageId": null }), Value::Null, "messageId is required"),
        (json!({ "parts": [{ "text": " " }] }), Value::Null, "no text, data or file"),
        (json!({ "parts": [{ "data": ["x".repeat(200_000)] }] }), Value::Null, "Send more as a file"),
        (json!({ "parts": vec![json!({ "raw": "AA" }); 21] }), Value::Null, "20 files"),
        (json!({ "parts": [{ "url": "file:///a" }] }), Value::Null, "https://"),
        (json!({ "contextId": "x".repeat(201) }), Value::Null, "200 bytes"),
        (json!({ "taskId": "x".repeat(5000) }), Value::Null, "no task with this id"),
        (Value::Null, push_to("https://127.0.0.1/"), "private_hosts"),
        (
            Value::Null,
            json!({ "taskPushNotificationConfig": { "url": "https://a.example", "token": "a\nb: c" } }),
            "one line",
        ),
    ] {
        assert_has(
            &agent.send_with(PARTNER, "Hello", fields, configuration).await["message"].to_string(),
            cause,
        );
    }
    assert_eq!(agent.call(PARTNER, "ListTasks", Value::Null).await["totalSize"], 0);
}

#[tokio::test(start_paused = true)]
async fn a_task_that_is_cancelled_before_its_turn_sends_its_notification() {
    let agent = serve([say("Slow.").after(seconds(15))]).await;
    agent.begin(PARTNER, "First", in_context()).await;
    pass(1).await;
    let waiting = agent.send_with(PARTNER, "Second", in_context(), push_to("https://hooks.example/")).await;
    assert_eq!(state(&agent.call(PARTNER, "CancelTask", json!({ "id": waiting["id"] })).await), "CANCELED");
    agent.runtime.idle().await;
    assert_eq!(Vec::from_iter(agent.notifications().iter().map(|body| state(&body["task"]))), ["CANCELED"]);
}

#[tokio::test(start_paused = true)]
async fn forgetting_many_sessions_reads_their_callers_tasks_once() {
    let agent = serve([]).await;
    for context in 0..5 {
        agent.send(PARTNER, "Hello", json!({ "contextId": context.to_string() })).await;
    }
    agent.runtime.idle().await;
    let (local, reads) = (agent.runtime.local(), Arc::new(AtomicUsize::new(0)));
    let counted = reads.clone();
    local.probe.set_hook(move |call| {
        counted.fetch_add(
            usize::from(call.operation == "Query" && call.payload.contains("a2a-tasks#")),
            Ordering::Relaxed,
        );
        Default::default()
    });
    let sessions = [0, 1, 2, 3].map(|context| SessionId::new(format!("a2a:partner:{context}")));
    threadline_delivery::forget(CONNECTORS, &local.threads, &sessions.each_ref()).await.unwrap();
    assert_eq!(reads.load(Ordering::Relaxed), 1);
    let left = agent.call(PARTNER, "ListTasks", json!({})).await;
    assert_eq!((&left["totalSize"], &left["tasks"][0]["contextId"]), (&json!(1), &json!("4")));
}
