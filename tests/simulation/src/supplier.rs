//! A remote agent that takes orders over A2A. It may ask a question first, and some of its tasks never end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use serde_json::{Value, json};
use threadline_protocol::Timestamp;
use tokio::time::sleep;

use crate::faults::Service;
use crate::mark::{Kind, Mark};
use crate::other_systems::post;
use crate::world::World;

pub(crate) const NAME: &str = "supplier";
pub(crate) const HOST: &str = "supplier.invalid";

#[derive(Default)]
pub(crate) struct Supplier {
    is_idempotent: bool,
    pushes: bool,
    /// By their ids, which are the marks of the calls that began them.
    pub(crate) jobs: BTreeMap<Mark, Job>,
    searched_at: Option<Timestamp>,
}

#[derive(Clone)]
pub(crate) struct Job {
    pub(crate) state: State,
    message_ids: Vec<String>,
    /// Its sender has asked for it by its id.
    pub(crate) is_known: bool,
    /// One of its messages came so late that its sender may already have looked for it in vain.
    pub(crate) was_overtaken: bool,
    looked_at: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum State {
    Working,
    Asking,
    Completed,
    Canceled,
}

pub(crate) fn never_ends(call: Mark) -> bool {
    call.1.is_multiple_of(7)
}

/// Its `agent.toml`. The timeout is longer than any storm.
pub(crate) fn settings(world: &World) -> String {
    let (is_idempotent, pushes) = (world.chance(0.4), world.chance(0.6));
    world.state().seen.supplier = Supplier { is_idempotent, pushes, ..Supplier::default() };
    format!(
        "description = 'Supplies.'\na2a = 'https://{HOST}'\nidempotent = {is_idempotent}\ntimeout_seconds = 3600\n"
    )
}

pub(crate) fn serve(world: &Arc<World>, request: &Request<Bytes>) -> (u16, Value) {
    let Ok(call) = serde_json::from_slice::<Value>(request.body()) else {
        let interface = json!({ "url": "/rpc", "protocolBinding": "JSONRPC", "protocolVersion": "1.0" });
        let capabilities = json!({ "pushNotifications": world.state().seen.supplier.pushes });
        return (200, json!({ "supportedInterfaces": [interface], "capabilities": capabilities }));
    };
    let params = &call["params"];
    let named = Kind::Call.first_in(params["id"].as_str().unwrap_or_default());
    let result = match (call["method"].as_str().unwrap_or_default(), named) {
        ("SendMessage", _) => take(world, params).map(|id| json!({ "task": task(world, id) })),
        ("ListTasks", _) => {
            let ids = {
                let supplier = &mut world.state().seen.supplier;
                supplier.searched_at = Some(world.now());
                Vec::from_iter(supplier.jobs.keys().copied())
            };
            Some(json!({ "tasks": Vec::from_iter(ids.into_iter().map(|id| task(world, id))) }))
        }
        (method, Some(id)) => {
            update(world, id, |job| {
                (job.is_known, job.looked_at) = (true, Some(world.now()));
                if method == "CancelTask" && job.state != State::Completed {
                    job.state = State::Canceled;
                }
            });
            Some(task(world, id))
        }
        _ => None,
    };
    let (name, value) = match result {
        Some(result) => ("result", result),
        None => ("error", json!({ "code": -32004, "message": "The task takes no message now." })),
    };
    (200, json!({ "jsonrpc": "2.0", "id": call["id"], name: value }))
}

fn update<T>(world: &World, id: Mark, change: impl FnOnce(&mut Job) -> T) -> T {
    change(world.state().seen.supplier.jobs.get_mut(&id).expect("only the supplier names its tasks"))
}

fn task(world: &World, id: Mark) -> Value {
    let Job { state, message_ids, .. } = update(world, id, |job| job.clone());
    let (state, words) = match state {
        State::Working => ("WORKING", "Soon.".to_owned()),
        State::Asking => ("INPUT_REQUIRED", format!("Which {id}?")),
        State::Completed => ("COMPLETED", id.with_kind(Kind::Parcel).to_string()),
        State::Canceled => ("CANCELED", "Stopped.".to_owned()),
    };
    let message = |id: &str, text: &str| json!({ "messageId": id, "parts": [{ "text": text }], "metadata": { "options": ["Red"] } });
    json!({
        "id": id.to_string(),
        "contextId": "orders",
        "status": { "state": format!("TASK_STATE_{state}"), "message": message(state, &words) },
        "history": Vec::from_iter(message_ids.iter().map(|id| message(id, "An order."))),
    })
}

/// Gives the task that has the message, unless it is refused.
fn take(world: &Arc<World>, params: &Value) -> Option<Mark> {
    let message = &params["message"];
    let message_id = message["messageId"].as_str()?.to_owned();
    let answered = Kind::Call.first_in(message["taskId"].as_str().unwrap_or_default());
    let id = answered.or(Kind::Call.first_in(&message["parts"].to_string()))?;
    let (known, is_idempotent, searched_at) = {
        let supplier = &world.state().seen.supplier;
        (supplier.jobs.get(&id).cloned(), supplier.is_idempotent, supplier.searched_at)
    };
    let is_repeat = known.as_ref().is_some_and(|job| job.message_ids.contains(&message_id));
    if is_repeat && is_idempotent {
        return Some(id);
    }
    if is_repeat || known.is_some() && answered.is_none() {
        world.violation(format!("remote message twice: {id}"));
        return Some(id);
    }
    let blank = Job {
        state: State::Asking,
        message_ids: Vec::new(),
        is_known: false,
        was_overtaken: false,
        looked_at: None,
    };
    let mut job = Some(known.unwrap_or(blank)).filter(|job| job.state == State::Asking)?;
    let last_look = searched_at.max(job.looked_at);
    job.was_overtaken |= last_look.is_some_and(|at| world.now() < at + Service::Remote.slowest_request());
    job.state = State::Working;
    job.message_ids.push(message_id);
    world.state().seen.supplier.jobs.insert(id, job);
    if !never_ends(id) {
        let push = params["configuration"]["taskPushNotificationConfig"]["url"].as_str().map(str::to_owned);
        let next =
            if answered.is_none() && id.1.is_multiple_of(3) { State::Asking } else { State::Completed };
        tokio::spawn(work(world.clone(), id, next, push));
    }
    Some(id)
}

async fn work(world: Arc<World>, id: Mark, next: State, push: Option<String>) {
    sleep(world.span(0..world.pick(&[10, 3_000, 200_000]))).await;
    let is_working = update(&world, id, |job| job.state == State::Working);
    if is_working {
        update(&world, id, |job| job.state = next);
        world.trace.note(|| format!("SUPPLIER moves {id} on"));
    }
    // Some notifications are never sent.
    if let Some(url) = push.filter(|_| is_working && world.chance(0.8)) {
        sleep(Duration::from_millis(1)).await;
        let body = json!({ "task": task(&world, id) }).to_string();
        post(&world, |_| Request::post(&url).body(body.clone().into()).expect("the request is valid")).await;
    }
}
