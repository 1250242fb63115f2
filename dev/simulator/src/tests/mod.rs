//! The simulator, tested from a bot's side of the wire.

mod blocks;
mod events;
mod faults;
mod interactions;
mod persistence;
mod sockets;
mod telegram;
mod web_api;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::{Request, Response};
use bytes::Bytes;
use serde_json::{Value, json};

use crate::{Endpoint, Message, Options, Slack, ids};

/// A webhook that records its requests and answers as it is told.
#[derive(Clone, Default)]
pub(crate) struct Inbox {
    requests: Arc<Mutex<Vec<Request<Bytes>>>>,
    reply: Arc<Mutex<Response<Bytes>>>,
}

impl Inbox {
    fn endpoint(&self) -> Endpoint {
        let inbox = self.clone();
        Endpoint::callback(move |request| {
            inbox.requests.lock().unwrap().push(request);
            std::future::ready(Ok(inbox.reply.lock().unwrap().clone()))
        })
    }

    fn answer(&self, status: u16, body: &str) {
        *self.reply.lock().unwrap() =
            Response::builder().status(status).body(body.to_owned().into()).unwrap();
    }

    fn take(&self) -> Vec<Request<Bytes>> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }

    /// The bodies since the last look, with a form's `payload` unwrapped.
    pub(crate) fn bodies(&self) -> Vec<Value> {
        let decode = |request: Request<Bytes>| {
            let body = crate::args::parse(None, request.headers(), request.body()).unwrap();
            body["payload"].as_str().map_or(body.clone(), |payload| serde_json::from_str(payload).unwrap())
        };
        self.take().into_iter().map(decode).collect()
    }
}

pub(crate) struct Bot {
    pub(crate) slack: Slack,
    pub(crate) inbox: Inbox,
    token: String,
}

impl Bot {
    pub(crate) fn new() -> Self {
        Self::on(Slack::new(Options::deterministic(1)).unwrap())
    }

    fn on(slack: Slack) -> Self {
        let inbox = Inbox::default();
        slack.connect(inbox.endpoint());
        Self { token: slack.bot_token(), slack, inbox }
    }

    async fn send(&self, url: &str, kind: &str, body: impl Into<Bytes>) -> std::io::Result<Response<Bytes>> {
        let request = Request::post(url).header("authorization", format!("Bearer {}", self.token));
        self.slack.call(request.header("content-type", kind).body(body.into()).unwrap()).await
    }

    async fn raw(&self, method: &str, args: Value) -> std::io::Result<Response<Bytes>> {
        let fields = args.as_object().unwrap().iter();
        let fields: Vec<_> =
            fields.map(|(key, it)| (key, it.as_str().map_or(it.to_string(), str::to_owned))).collect();
        let body = serde_urlencoded::to_string(fields).unwrap();
        self.send(&format!("/api/{method}"), "application/x-www-form-urlencoded", body).await
    }

    pub(crate) async fn call(&self, method: &str, args: Value) -> Value {
        serde_json::from_slice(self.raw(method, args).await.unwrap().body()).unwrap()
    }

    /// The error code, or `ok`.
    async fn outcome(&self, method: &str, args: Value) -> String {
        self.call(method, args).await["error"].as_str().unwrap_or("ok").to_owned()
    }

    /// Posts to the general channel.
    pub(crate) async fn post(&self, content: Value) -> Message {
        let reply = self.call("chat.postMessage", in_general(content)).await;
        self.slack.message(ids::GENERAL, reply["ts"].as_str().unwrap_or_else(|| panic!("{reply}"))).unwrap()
    }

    async fn question(&self) -> crate::Posted {
        self.slack.user(ids::ANA).mention(ids::GENERAL, "hi").await.unwrap()
    }

    async fn download(&self, url: &str) -> Bytes {
        let request = Request::get(url).header("authorization", format!("Bearer {}", self.token));
        self.slack.call(request.body(Bytes::new()).unwrap()).await.unwrap().into_body()
    }
}

fn in_general(args: Value) -> Value {
    crate::args::merged(json!({ "channel": ids::GENERAL }), args)
}

pub(crate) fn plain(text: &str) -> Value {
    json!({ "type": "plain_text", "text": text })
}

async fn pass(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}
