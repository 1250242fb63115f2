//! Calling other agents: one made with A2A's official SDK, and a second Threadline.

use std::process::Stdio;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use threadline_simulator::Message;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::sync::watch;
use tokio::time::timeout;

use super::backend::{Answer, Asked, listen};
use super::rig::{Dev, PATIENCE};
use crate::{assert_has, assert_lacks, has_controls, is_card, row_states};

const TOKEN: &str = "the-peers-token";

/// Hands each message to `billing`, continuing the first task if there is one, and posts each result.
fn delegate(asked: &Asked) -> Answer {
    let last = asked.last();
    if let Some((_, result)) = last.rsplit_once("<task_result").and_then(|(_, rest)| rest.split_once(">\n")) {
        Answer::say(format!("Result: {}", result.split("\n</task_result>").next().unwrap_or_default()))
    } else if asked.result().is_some() {
        Answer::say("Asked.")
    } else {
        let earlier = asked.all().contains("task_1").then_some("task_1");
        Answer::call("billing", json!({ "message": asked.words(), "task_id": earlier }))
    }
}

async fn caller(peer_url: &str) -> Dev {
    let mut dev = Dev::new("").await;
    let remote = format!("description = \"Bills.\"\na2a = \"{peer_url}\"\ntoken = \"${{PEER_TOKEN}}\"");
    dev.write("subagents/billing/agent.toml", &remote);
    dev.settings.insert("PEER_TOKEN", TOKEN.to_owned());
    dev.backend.answer(delegate);
    start_for_good(&mut dev).await;
    dev
}

/// Later starts use the same port, which the other side remembers.
async fn start_for_good(dev: &mut Dev) {
    dev.start().await;
    dev.port = dev.url.rsplit(':').next().unwrap().trim_end_matches('/').parse().unwrap();
}

async fn say_and_expect(dev: &Dev, thread: &Message, words: &str, result: &str) -> Message {
    dev.ana().mention_in(thread, words).await.unwrap();
    dev.slack.wait_for_message(thread, |it| it.text.starts_with("Result:") && it.text.contains(result)).await
}

async fn question(dev: &Dev, thread: &Message, words: &str) -> Message {
    dev.slack.wait_for_message(thread, |it| has_controls(it) && it.visible_text().contains(words)).await
}

struct Sdk {
    url: String,
    lines: Lines<BufReader<ChildStdout>>,
    said: Vec<String>,
    _child: Child,
}

impl Sdk {
    async fn start(args: [&str; 2]) -> Self {
        let python = std::env::var("THREADLINE_TEST_PYTHON").expect("THREADLINE_TEST_PYTHON is set");
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/tools/testdata/a2a_server.py");
        let mut command = Command::new(python);
        command.args(["-B", script]).args(args).env("OTEL_SDK_DISABLED", "true");
        let mut child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let url = timeout(PATIENCE, lines.next_line()).await.unwrap().unwrap().expect("it did not start");
        Self { url, lines, said: Vec::new(), _child: child }
    }

    async fn wait_for(&mut self, line: &str) {
        while !self.said.iter().any(|said| said == line) {
            let next = timeout(PATIENCE, self.lines.next_line()).await;
            self.said
                .push(next.unwrap_or_else(|_| panic!("no {line:?} in {:?}", self.said)).unwrap().unwrap());
        }
    }

    fn messages(&self) -> Vec<&str> {
        self.said.iter().filter_map(|line| line.strip_prefix("got ")).collect()
    }
}

/// A question, a file, a second message in the same context, a reply with no task, and Stop.
async fn converse(sdk: &mut Sdk) {
    let dev = caller(&sdk.url).await;
    let thread = dev.mention("refund").await;
    question(&dev, &thread, "Billing asks: Which invoice?").await;
    let result = say_and_expect(&dev, &thread, "no. 7", "Refunded no. 7.").await;
    assert_has(&result.text, "/receipt.csv");
    say_and_expect(&dev, &thread, "thanks", "Message 3 here was thanks.").await;
    say_and_expect(&dev, &thread, "hello", "Hello, with no task.").await;

    dev.ana().mention_in(&thread, "audit").await.unwrap();
    sdk.wait_for("got audit").await;
    dev.ana().mention_in(&thread, "stop").await.unwrap();
    sdk.wait_for("cancelled").await;
    assert_eq!(sdk.messages(), ["refund", "no. 7", "thanks", "hello", "audit"]);
    assert_lacks(&dev.log(), TOKEN);
}

#[tokio::test]
#[ignore = "needs a Python with a2a-sdk at THREADLINE_TEST_PYTHON"]
async fn the_official_sdk_is_called_with_notifications() {
    let mut sdk = Sdk::start(["1.0", "push"]).await;
    converse(&mut sdk).await;
    sdk.wait_for("pushed 200").await;
}

#[tokio::test]
#[ignore = "needs a Python with a2a-sdk at THREADLINE_TEST_PYTHON"]
async fn the_official_sdk_is_polled_in_the_older_protocol() {
    converse(&mut Sdk::start(["0.3", "poll"]).await).await;
}

/// The SDK takes a repeated message for a new one.
#[tokio::test]
#[ignore = "needs a Python with a2a-sdk at THREADLINE_TEST_PYTHON"]
async fn a_message_whose_response_was_lost_to_a_crash_is_found_and_not_sent_again() {
    let mut sdk = Sdk::start(["1.0", "poll"]).await;
    let mut dev = caller(&sdk.url).await;
    let thread = dev.mention("stall").await;
    sdk.wait_for("got stall").await;
    dev.restart().await;
    dev.slack.wait_for_message(&thread, |it| it.text == "Result: Message 1 here was stall.").await;
    say_and_expect(&dev, &thread, "thanks", "Message 2 here was thanks.").await;
}

/// Stands between two Threadlines, and keeps back the response to the first copy of each message.
#[derive(Clone, Default)]
struct Gateway {
    to: watch::Sender<String>,
    /// The id of each message that got through, copies too.
    messages: watch::Sender<Vec<String>>,
}

impl Gateway {
    async fn forward(State(gateway): State<Self>, request: Request) -> Response {
        let (head, body) = request.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
        let json: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        let url = format!("{}{}", gateway.to.borrow().trim_end_matches('/'), head.uri);
        let sent = threadline_net::client().request(head.method, url).headers(head.headers).body(body).send();
        let Ok(response) = sent.await else { return StatusCode::BAD_GATEWAY.into_response() };
        if let Some(id) = json["params"]["message"]["messageId"].as_str().map(str::to_owned) {
            let is_first = !gateway.messages.borrow().contains(&id);
            gateway.messages.send_modify(|messages| messages.push(id));
            if is_first {
                std::future::pending::<()>().await;
            }
        }
        (response.status(), response.bytes().await.unwrap_or_default()).into_response()
    }

    async fn wait_for(&self, count: usize) {
        let mut messages = self.messages.subscribe();
        assert!(
            timeout(PATIENCE, messages.wait_for(|all| all.len() >= count)).await.is_ok(),
            "no message {count}"
        );
    }
}

#[tokio::test]
async fn two_threadlines_give_each_answer_once_through_crashes() {
    let (gateway, (listener, url)) = (Gateway::default(), listen().await);
    let routes = axum::Router::new().fallback(Gateway::forward).with_state(gateway.clone());
    tokio::spawn(axum::serve(listener, routes).into_future());
    let toml = "[a2a]\ntoken = '${PEER_TOKEN}'\ntrusted = true\nprivate_hosts = ['127.0.0.1']";
    let mut billing = Dev::new(toml).await;
    billing.add_tool("refund", "approval = 'always'");
    billing.settings.extend([("PEER_TOKEN", TOKEN.to_owned()), ("THREADLINE_PUBLIC_URL", url.clone())]);
    billing.backend.answer(|_| Answer::Hang);
    start_for_good(&mut billing).await;
    gateway.to.send_replace(billing.url.clone());
    let mut front = caller(&url).await;

    // Both die with the brief taken, its response lost, and the model at work.
    let thread = front.mention("refund").await;
    gateway.wait_for(1).await;
    billing.backend.wait_until(|seen| !seen.asked.is_empty()).await;
    tokio::join!(front.kill(), billing.kill());
    billing
        .backend
        .answer(|asked| asked.result().map_or(Answer::call("refund", json!({})), |_| Answer::Hang));
    // Billing starts first, here and below. If it came up while front was trying it, front could find the task
    // and so never send the copy that the gateway counts.
    billing.start().await;
    front.start().await;

    // Both die with the approval open, and it is given while the agent that asked is still down.
    let request = question(&front, &thread, "Billing asks:").await;
    tokio::join!(front.restart(), billing.kill());
    assert!(front.ana().click(&request, "Approve").await.unwrap().is_ok());
    front.wait_for_log("a remote agent is not answering").await;
    billing.start().await;

    // Both die with the response to the approval lost, and the refund made.
    gateway.wait_for(3).await;
    billing.backend.wait_until(|seen| seen.asked.iter().any(|asked| asked.result().is_some())).await;
    tokio::join!(front.kill(), billing.kill());
    billing.backend.answer(|_| Answer::say("Refunded."));
    billing.start().await;
    front.start().await;

    let replies = front.all_replies(&thread, "Result: Refunded.").await;
    let count =
        |part: &str| replies.iter().filter(|it| !is_card(it) && it.visible_text().contains(part)).count();
    assert_eq!((count("Billing asks:"), count("Refunded."), replies.len()), (1, 1, 4));
    assert_eq!(row_states(replies.iter().find(|it| is_card(it)).unwrap()), ["complete"]);
    assert_eq!(billing.backend.seen().tool_calls, ["refund"]);
    let mut messages = gateway.messages.borrow().clone();
    assert!(messages.len() >= 4);
    messages.dedup();
    assert_eq!(messages.len(), 2);
    let last = billing.backend.seen().asked.pop().unwrap().all();
    assert_eq!(last.matches("</message>").count(), 1);
}
