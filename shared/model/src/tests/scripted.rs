use std::time::Duration;

use serde_json::json;
use threadline_protocol::history::Entry;
use tokio::time::{Instant, timeout};

use super::{Ask, result, text, user};
use crate::{ModelErrorKind, Reply, ScriptedModel};

#[tokio::test]
async fn queued_replies_come_first_then_the_closure_and_every_request_is_recorded() {
    let model = ScriptedModel::with(|request| Reply::text(format!("Got {}", request.last_results()[0].text)));
    model.push(Reply::call("deploy", json!({})).and_call("deploy", json!("broken")));
    let first = Ask::hello().send(&model).await.unwrap();
    let calls: Vec<_> = first.calls().cloned().collect();
    assert!(calls[0].id != calls[1].id && !calls[0].malformed && calls[1].malformed);

    let next =
        Ask::new([user("Hello"), Entry::Assistant(first.parts), result(calls[0].id.as_str(), "it", false)]);
    assert_eq!(next.send(&model.clone()).await.unwrap().parts, [text("Got it")]);
    let seen = model.requests();
    assert_eq!((seen.len(), seen[1].last_user_text(), seen[1].offers("deploy")), (2, "Hello", true));
}

#[tokio::test(start_paused = true)]
async fn a_reply_can_wait_fail_or_hang_and_an_empty_queue_is_an_error() {
    let late = Reply::text("Two words").reasoning("Hm").after(Duration::from_secs(9));
    let model =
        ScriptedModel::from_iter([late, Reply::error(ModelErrorKind::ContextOverflow), Reply::hang()]);
    let start = Instant::now();
    let (_, streamed) = Ask::hello().watch(&model).await;
    assert_eq!((start.elapsed().as_secs(), &*streamed.reasoning, &*streamed.text), (9, "Hm", "Two words"));
    assert_eq!(Ask::hello().send(&model).await.unwrap_err().kind, ModelErrorKind::ContextOverflow);
    assert!(timeout(Duration::from_secs(3600), Ask::hello().send(&model)).await.is_err());
    assert!(Ask::hello().send(&model).await.unwrap_err().detail.contains("no reply left"));
}
