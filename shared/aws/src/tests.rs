//! What an emulator does not show of the AWS sides: caching, retries and the exact requests.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::{HeaderMap, HeaderName, StatusCode, Uri};
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use threadline_net::aws::{Aws, Credentials};
use threadline_ports::{Blobs, Invoke, Secrets, Timers};
use threadline_ports::{Clock, Received};
use threadline_protocol::{Alarm, BlobKey, SessionId, Timer, Timestamp};

use crate::{sqs_client, *};

const MINUTE: Duration = Duration::from_secs(60);

/// The path and JSON body of each request.
type Requests = Arc<Mutex<Vec<(String, Value)>>>;

/// A loopback server that gives these answers in order. A 202 stands for a function that failed.
async fn aws_answering(answers: impl IntoIterator<Item = (u16, Value)>) -> (Aws, Requests) {
    let answers = Arc::new(Mutex::new(VecDeque::from_iter(answers)));
    let requests = Requests::default();
    let seen = requests.clone();
    let answer = move |uri: Uri, headers: HeaderMap, body: String| async move {
        assert!(headers["authorization"].as_bytes().starts_with(b"AWS4-HMAC-SHA256 Credential=test/"));
        seen.lock().unwrap().push((uri.path().to_owned(), serde_json::from_str(&body).unwrap_or_default()));
        let (status, body) = answers.lock().unwrap().pop_front().unwrap();
        let failed =
            (status == 202).then_some([(HeaderName::from_static("x-amz-function-error"), "Unhandled")]);
        (StatusCode::from_u16(status).unwrap(), failed, body.to_string())
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap()).parse().ok();
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    (Aws::new("us-east-1", Credentials::new("test", "test", None, None, "test"), endpoint), requests)
}

/// The clock runs during a call, or a paused one would time it out at once.
async fn skip(duration: Duration) {
    tokio::time::pause();
    tokio::time::advance(duration).await;
    tokio::time::resume();
}

fn secret(text: &str) -> (u16, Value) {
    (200, json!({"SecretString": text}))
}

#[tokio::test]
async fn secrets_are_cached_refreshed_and_kept_through_a_failed_refresh() {
    let (aws, requests) =
        aws_answering([secret(r#"{"A":"old"}"#), (403, json!({})), secret("\u{feff}{\"A\":\"new\"}\r\n")])
            .await;
    let secrets = SecretsManager::new(&aws, "id".into(), Clock::simulated(Timestamp(0)));
    for (after_minutes, value, calls) in
        [(0, "old", 1), (3, "old", 1), (3, "old", 2), (0, "old", 2), (1, "new", 3)]
    {
        skip(MINUTE * after_minutes).await;
        assert_eq!(secrets.get("A").await.unwrap().unwrap().expose_secret(), value);
        assert_eq!(requests.lock().unwrap().len(), calls);
    }
}

#[tokio::test]
async fn a_malformed_secret_is_named_and_not_quoted() {
    let (aws, _) = aws_answering([secret(r#""xoxb-pasted-alone""#)]).await;
    let error = SecretsManager::new(&aws, "my-secret".into(), Clock::System).get("A").await.unwrap_err();
    assert_eq!(error.to_string(), "GetSecretValue: my-secret must hold a JSON object of strings");
}

#[tokio::test]
async fn a_failed_function_is_an_error_that_does_not_quote_it_and_is_not_called_again() {
    let (aws, requests) =
        aws_answering([(200, json!(1)), (202, json!("private words")), (500, json!({}))]).await;
    let function = LambdaInvoke { aws, function: "delivery".into() };
    assert_eq!(function.invoke("{}".into()).await.unwrap(), "1");
    assert_eq!(
        function.invoke("{}".into()).await.unwrap_err().to_string(),
        "run the function: delivery failed: see its log"
    );
    assert!(function.invoke("{}".into()).await.is_err());
    assert_eq!(
        *requests.lock().unwrap(),
        vec![("/2015-03-31/functions/delivery/invocations".to_owned(), json!({})); 3]
    );
}

#[tokio::test]
async fn a_near_timer_is_a_delay_and_a_far_one_an_early_schedule_that_deletes_itself() {
    let (aws, requests) = aws_answering([(200, json!({})), (429, json!({})), (409, json!({}))]).await;
    let now = Timestamp(1_800_000_000_000);
    let timers = AwsTimers {
        queue: SqsQueue { client: sqs_client(&aws), url: "timers".into(), overflow: None },
        aws,
        clock: Clock::simulated(now),
        queue_arn: "queue".into(),
        schedule_group: "group".into(),
        scheduler_role_arn: "role".into(),
    };
    for after in [15 * MINUTE, 60 * MINUTE] {
        timers
            .set(&Timer { session: SessionId::new("chat:1"), due: now + after, alarm: Alarm::Tick })
            .await
            .unwrap();
    }
    let requests = requests.lock().unwrap();
    assert!(requests[0].1["DelaySeconds"].as_u64().is_some_and(|delay| (840..=900).contains(&delay)));
    let (path, schedule) = &requests[2];
    assert!(path.starts_with("/schedules/timer-") && *path == requests[1].0);
    assert_eq!(schedule["ScheduleExpression"], "at(2027-01-15T08:58:00)");
    assert_eq!(schedule["ActionAfterCompletion"], "DELETE");
}

#[tokio::test]
async fn a_blob_call_is_tried_again_and_a_refusal_is_not_taken_for_absence() {
    let (aws, requests) = aws_answering([(503, json!({})), (200, json!(7)), (403, json!({}))]).await;
    let blobs = S3Blobs::new(&aws, "bucket").unwrap();
    assert_eq!(blobs.get(&BlobKey::new("k")).await.unwrap().unwrap(), "7");
    assert!(blobs.get(&BlobKey::new("k")).await.is_err());
    assert!(blobs.get(&BlobKey::new("a/../k")).await.is_err());
    assert_eq!(requests.lock().unwrap().len(), 3, "a key with `..` is never sent");
}

#[tokio::test]
async fn the_message_of_a_permission_check_reaches_no_handler() {
    struct FailsAll;
    impl lambda::Handler for FailsAll {
        async fn batch(&self, _: &str, batch: Vec<Received>, _: Timestamp) -> Vec<String> {
            batch.into_iter().map(|message| message.id).collect()
        }

        async fn invoke(&self, _: &[u8]) -> String {
            unreachable!()
        }
    }
    let blobs = S3Blobs::new(&aws_answering([]).await.0, "bucket").unwrap();
    let records =
        [("check", check::MESSAGE), ("real", "{}")].map(|(id, body)| json!({"messageId": id, "body": body}));

    let answer =
        lambda::handle_event(&FailsAll, &blobs, &json!({"Records": records}).to_string(), Timestamp(0)).await;

    let answer: Value = serde_json::from_str(answer.unwrap().get()).unwrap();
    assert_eq!(answer["batchItemFailures"], json!([{"itemIdentifier": "real"}]));
}
