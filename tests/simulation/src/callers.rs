//! A program that calls the agent over A2A: it sends, answers, cancels, and repeats whatever got no response.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::join_all;
use http::{Request, Response};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::mark::{Kind, Mark};
use crate::other_systems::{self, WEBHOOK_SECRET};
use crate::world::World;
use crate::{Sabotage, sign_in};

pub(crate) const SETTINGS: &str = "[a2a.callers.partner]\ntoken = '${PARTNER}'\ntrusted = true\n";
pub(crate) const PUSH_HOST: &str = "partner.example";

/// One message, and what the caller has done about the task that it began.
#[derive(Clone)]
pub(crate) struct Errand {
    pub(crate) ask: Mark,
    pub(crate) task: String,
    pub(crate) is_cancelled: bool,
    /// The state in the latest notification. `None` if it asked for none.
    pub(crate) pushed: Option<String>,
}

pub(crate) fn state_of(task: &Value) -> &str {
    task["status"]["state"].as_str().unwrap_or_default().trim_start_matches("TASK_STATE_")
}

/// Gives the response's `result`, which is null after an error.
async fn call(world: &World, method: &str, params: impl Fn(u32) -> Value) -> Value {
    let request = |attempt| {
        let body = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params(attempt) });
        let request = Request::post("/a2a").header("authorization", format!("Bearer {WEBHOOK_SECRET}"));
        request.body(body.to_string().into()).expect("the request is valid")
    };
    let response = other_systems::post(world, request).await.map(Response::into_body).unwrap_or_default();
    world.trace.note(|| format!("CALLER's {method} gives {:.400}", String::from_utf8_lossy(&response)));
    serde_json::from_slice::<Value>(&response).unwrap_or_default()["result"].take()
}

pub(crate) async fn get(world: &World, errand: &Errand) -> Value {
    call(world, "GetTask", |_| json!({ "id": errand.task })).await
}

pub(crate) async fn send_errands(world: Arc<World>) {
    if world.features.has_caller {
        join_all((0..world.pick(&[1, 2, 3, 4])).map(|_| send_errand(&world))).await;
    }
}

async fn send_errand(world: &World) {
    sleep(world.span(0..world.pick(&[1_000, 120_000]))).await;
    let (ask, context) = (world.next_mark(Kind::Ask), world.pick(&["one", "one", "two"]));
    let push = world.chance(0.5).then(|| json!({ "url": format!("https://{PUSH_HOST}/{ask}") }));
    let configuration = json!({ "returnImmediately": world.chance(0.7), "taskPushNotificationConfig": push });
    let pushed = push.is_some().then(String::new);
    let errand = Errand { ask, task: String::new(), is_cancelled: false, pushed };
    world.state().errands.insert(ask, errand);
    world.trace.note(|| format!("CALLER sends {ask} in {context}"));
    let send = |attempt| {
        let id = format!("{ask}-{}", if world.sabotage == Some(Sabotage::NoMessageId) { attempt } else { 0 });
        let message =
            json!({ "messageId": id, "contextId": context, "parts": [{ "text": format!("{ask} please") }] });
        json!({ "message": message, "configuration": configuration })
    };
    let Some(task) = call(world, "SendMessage", send).await["task"]["id"].as_str().map(str::to_owned) else {
        return world.violation(format!("message refused: {ask}"));
    };
    world.state().seen.acknowledged.insert(ask);
    update(world, ask, |errand| errand.task.clone_from(&task));
    if world.chance(0.2) {
        sleep(world.span(0..world.pick(&[100, 5_000, 60_000]))).await;
        update(world, ask, |errand| errand.is_cancelled = true);
        call(world, "CancelTask", |_| json!({ "id": task })).await;
    }
}

fn update(world: &World, ask: Mark, change: impl FnOnce(&mut Errand)) {
    change(world.state().errands.get_mut(&ask).expect("it was begun"));
}

pub(crate) fn hear_push(world: &World, request: &Request<Bytes>) {
    let body: Value = serde_json::from_slice(request.body()).unwrap_or_default();
    let ask = Kind::Ask.first_in(request.uri().path()).expect("each address has its mark");
    // A stale deliverer's notification can come last, and an end is final.
    update(world, ask, |errand| {
        if !errand.pushed.as_deref().is_some_and(has_ended) {
            errand.pushed = Some(state_of(&body["task"]).to_owned());
        }
    });
}

pub(crate) fn has_ended(state: &str) -> bool {
    ["COMPLETED", "FAILED", "CANCELED", "REJECTED"].contains(&state)
}

/// Answers each open request with this probability. Returns whether there was one.
pub(crate) async fn answer_requests(world: &World, probability: f64) -> bool {
    let errands: Vec<_> = world.state().errands.values().filter(|it| !it.task.is_empty()).cloned().collect();
    let mut has_found = false;
    for errand in errands.iter().filter(|_| world.chance(probability)) {
        let task = get(world, errand).await;
        match state_of(&task) {
            "AUTH_REQUIRED" => {
                sign_in::open(world, &threadline_a2a::principal("partner"), &task["status"]).await
            }
            "INPUT_REQUIRED" => answer(world, errand, &task["status"]["message"]).await,
            _ => continue,
        }
        has_found = true;
    }
    has_found
}

async fn answer(world: &World, errand: &Errand, asked: &Value) {
    let request = asked["messageId"].as_str().unwrap_or_default();
    let options = asked["metadata"]["options"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let label = world.pick(&Vec::from_iter(options.filter(|label| *label != "Stop")));
    if label == "Approve" {
        world
            .state()
            .seen
            .approved
            .extend(Kind::Call.first_in(&asked["metadata"]["input"]["name"].to_string()));
    }
    let id = format!("{request}-{label}");
    let message = json!({
        "messageId": id, "taskId": errand.task, "parts": [{ "text": label }], "metadata": { "inReplyTo": request },
    });
    call(
        world,
        "SendMessage",
        |_| json!({ "message": message, "configuration": { "returnImmediately": true } }),
    )
    .await;
}
