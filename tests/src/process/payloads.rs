//! Payloads recorded from Slack, one in each JSON file of the folder `THREADLINE_SLACK_PAYLOADS`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde_json::Value;

use super::rig::Dev;
use crate::assert_lacks;

const FORM: &str = "application/x-www-form-urlencoded";

/// As Slack would send it.
fn encode(payload: &Value) -> (&'static str, String) {
    if payload["command"].is_string() {
        let fields: BTreeMap<String, String> = serde_json::from_value(payload.clone()).unwrap();
        (FORM, serde_urlencoded::to_string(fields).unwrap())
    } else if payload["user"].is_object() {
        (FORM, serde_urlencoded::to_string([("payload", payload.to_string())]).unwrap())
    } else {
        ("application/json", payload.to_string())
    }
}

/// The `ts` of a mention or direct message that a person wrote.
fn addressed_ts(payload: &Value) -> Option<&str> {
    let (event, bot) = (&payload["event"], payload["authorizations"][0]["user_id"].as_str()?);
    let is_post = event["type"] == "app_mention" || event["type"] == "message";
    let is_addressed =
        event["text"].as_str()?.contains(&format!("<@{bot}>")) || event["channel_type"] == "im";
    event["ts"].as_str().filter(|_| is_post && is_addressed && event["bot_id"].is_null())
}

#[tokio::test]
#[ignore = "needs a folder of payloads at THREADLINE_SLACK_PAYLOADS"]
async fn every_recorded_payload_is_acknowledged_and_only_those_for_the_bot_start_a_turn() {
    let folder = std::env::var_os("THREADLINE_SLACK_PAYLOADS").expect("THREADLINE_SLACK_PAYLOADS is set");
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let paths: BTreeSet<_> = paths.filter(|path| path.extension().is_some_and(|end| end == "json")).collect();
    assert!(!paths.is_empty());

    let dev = Dev::started("").await;
    let mut addressed = BTreeSet::new();
    for path in paths {
        let payload: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let (content_type, body) = encode(&payload);
        let response = dev.post_signed(content_type, body.into_bytes()).await;
        assert_eq!(response.status(), 200, "{}", path.display());
        let answer = response.text().await.unwrap();
        assert!(
            payload["challenge"].as_str().map_or(answer.is_empty(), |challenge| answer.contains(challenge))
        );
        addressed.extend(addressed_ts(&payload).map(str::to_owned));
    }

    dev.backend.wait_until(|seen| seen.asked.len() >= addressed.len()).await;
    dev.assert_only_reply(&dev.mention("hello").await, "Re: hello").await;
    let asked = dev.backend.seen().asked;
    for ts in &addressed {
        assert_eq!(asked.iter().filter(|asked| asked.all().contains(ts)).count(), 1, "{ts}");
    }
    assert_eq!(asked.len(), addressed.len() + 2);
    assert_lacks(&dev.log(), "panicked");
}
