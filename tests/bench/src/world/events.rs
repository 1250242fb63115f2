//! Events as Slack sends them.

use std::time::{SystemTime, UNIX_EPOCH};

use ring::hmac;
use serde_json::{Value, json};

pub(crate) const SIGNING_SECRET: &str = "bench-secret";
pub(crate) const CHANNEL: &str = "C0BENCH";
pub(crate) const PERSON: &str = "U0ANA";
pub(crate) const BOT_USER: &str = "U0BOT";
pub(super) const BOT: &str = "B0BENCH";
pub(super) const APP: &str = "A0BENCH";
pub(super) const TEAM: &str = "T0BENCH";

pub(crate) fn unix_secs() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

pub(crate) fn envelope(id: u64, event: &Value) -> String {
    let mut envelope = json!({
        "type": "event_callback", "team_id": TEAM, "api_app_id": APP, "event": event,
        "event_id": format!("Ev{id:010}"), "event_time": unix_secs(), "is_ext_shared_channel": false,
        "authorizations": [{ "team_id": TEAM, "user_id": BOT_USER, "is_bot": true, "is_enterprise_install": false }],
    });
    envelope["event"]["team"] = TEAM.into();
    envelope.to_string()
}

pub(crate) fn signed_headers(body: &str) -> [(&'static str, String); 3] {
    let now = unix_secs();
    let key = hmac::Key::new(hmac::HMAC_SHA256, SIGNING_SECRET.as_bytes());
    let signature = hmac::sign(&key, format!("v0:{now}:{body}").as_bytes());
    [
        ("content-type", "application/json".to_owned()),
        ("x-slack-request-timestamp", now.to_string()),
        ("x-slack-signature", format!("v0={}", hex::encode(signature))),
    ]
}
