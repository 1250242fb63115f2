//! Requests and set-ups that are wrong get a clear refusal.

use threadline_simulator::ids;

use super::backend::listen;
use super::rig::Dev;
use crate::assert_has;

#[tokio::test]
async fn bad_requests_are_refused_and_the_next_mention_is_answered() {
    let dev = Dev::started("").await;
    assert!(dev.slack.verify_url(ids::APP).await);
    let request = || threadline_net::client().post(format!("{}/slack", dev.url)).body("{}");
    assert_eq!(request().send().await.unwrap().status(), 401);
    let signed_for_another_body = request().headers(dev.slack.sign(ids::APP, b"[]"));
    assert_eq!(signed_for_another_body.send().await.unwrap().status(), 401);

    for body in [&b"{\"type\":"[..], b"", b"\xff\xfe", b"[1]"] {
        assert_eq!(dev.post_signed("application/json", body.to_vec()).await.status(), 400, "{body:?}");
    }
    for size_bytes in [2_000_000, 20_000_000] {
        assert_eq!(dev.post_signed("application/json", vec![b' '; size_bytes]).await.status(), 413);
    }
    dev.assert_only_reply(&dev.mention("hello").await, "Re: hello").await;
}

#[tokio::test]
async fn a_mistyped_key_is_named_with_its_file_line_and_the_nearest_key() {
    let refusal = Dev::new("context_windw = 1000").await.refusal().await;
    for part in ["agent.toml:5", "`context_windw`", "`context_window`"] {
        assert_has(&refusal, part);
    }
}

#[tokio::test]
async fn broken_toml_is_named_with_its_file_and_line() {
    assert_has(&Dev::new("[tools").await.refusal().await, "agent.toml:5");
}

#[tokio::test]
async fn a_wrong_schedule_is_named_with_its_file_and_line() {
    let dev = Dev::new("").await;
    dev.write(
        "schedules/daily.md",
        "---\ncron: 0 9 * * *\ntimezone: Mars/Base\nchannel_id: C0GENERAL\n---\nGo.",
    );
    assert_has(&dev.refusal().await, "daily.md:3");
}

#[tokio::test]
async fn a_missing_setting_is_named() {
    for name in ["SLACK_SIGNING_SECRET", "TELEGRAM_WEBHOOK_SECRET"] {
        let mut dev = Dev::new("").await;
        dev.settings.remove(name);
        assert_has(&dev.refusal().await, name);
    }
}

#[tokio::test]
async fn a_missing_model_key_is_named_at_the_start() {
    let dev = Dev::new("").await;
    dev.write("agent.toml", "[model]\nprovider = \"anthropic\"");
    assert_has(&dev.refusal().await, "ANTHROPIC_API_KEY");
}

#[tokio::test]
async fn a_port_in_use_is_one_line_with_the_fix() {
    let (mut dev, (taken, _)) = (Dev::new("").await, listen().await);
    dev.port = taken.local_addr().unwrap().port();
    let refusal = dev.refusal().await;
    assert_eq!(refusal.lines().count(), 1, "{refusal}");
    assert_has(&refusal, &format!("port {} is already in use", dev.port));
    assert_has(&refusal, "--port");
}
