//! A benchmark is worth only as much as its judge, so each kind of bad answer is shown to be caught.

use serde_json::{Value, json};

use super::*;

const ROOT: &str = "1700000000.000001";

async fn send(world: &World, path: &str, body: Value) -> String {
    let client = threadline_net::builder().no_proxy().build().unwrap();
    client.post(format!("{}{path}", world.url)).json(&body).send().await.unwrap().text().await.unwrap()
}

/// The fault, if any, after these posts of (thread, text) for job 1.
async fn fault_after(posts: &[(&str, &str)]) -> Option<String> {
    let (world, _server) = World::serve(Duration::ZERO).await.unwrap();
    world.add_job(Script::Answer, ROOT.into(), Vec::new());
    for (thread, text) in posts {
        send(&world, "/api/chat.postMessage", json!({ "thread_ts": thread, "markdown_text": text })).await;
    }
    world.verdict().err().map(|fault| fault.to_string())
}

#[tokio::test]
async fn only_the_exact_answer_once_in_its_own_thread_passes() {
    let right = (ROOT, "ANSWER-1.");
    assert_eq!(fault_after(&[right]).await, None);
    assert!(fault_after(&[right, right]).await.unwrap().contains("twice"));
    assert!(fault_after(&[("1.2", "ANSWER-1.")]).await.unwrap().contains("posted in 1.2"));
    assert!(fault_after(&[(ROOT, "ANSWER-1")]).await.unwrap().contains("changed"));
    assert!(fault_after(&[right, (ROOT, "Sorry")]).await.unwrap().contains("other than an answer"));
}

#[tokio::test]
async fn the_model_withholds_the_answer_when_history_or_a_result_is_missing() {
    let (world, _server) = World::serve(Duration::ZERO).await.unwrap();
    world.add_job(Script::Lookups(1), ROOT.into(), vec!["earlier words".into()]);
    let answers = async |request: &str| {
        send(&world, "/v1/chat/completions", request.into()).await.contains("ANSWER-1.")
    };
    assert!(answers("earlier words QUESTION-1? call_1_0_ RESULT-1-0.").await);
    assert!(!answers("earlier words QUESTION-1? call_1_0_").await);
    assert!(!answers("QUESTION-1? call_1_0_ RESULT-1-0.").await);
}

#[tokio::test]
async fn a_tool_call_that_runs_twice_is_a_fault() {
    let (world, _server) = World::serve(Duration::ZERO).await.unwrap();
    send(&world, "/tools/lookup", json!({ "key": "a" })).await;
    assert!(world.verdict().is_ok());
    send(&world, "/tools/lookup", json!({ "key": "a" })).await;
    assert!(world.verdict().is_err());
}
