//! `threadline dev` on a loopback port.

use std::fs;
use std::time::Duration;

use reqwest::{Method, StatusCode};
use serde_json::Value;
use tempfile::TempDir;
use threadline_protocol::{Principal, ReminderId, SessionId, Timestamp};
use threadline_simulator::ids::{ANA, APP, GENERAL};
use threadline_simulator::{Options, Slack};
use threadline_turn::reminders::{Reminder, Reminders};

use super::AGENT_FILES;
use crate::dev::{DevError, DevOptions, Server, start};
use crate::{Fault, Settings};

const PAGE_VIEW: &str = "/page/view?user=U0ANA&channel=C0GENERAL&limit=1";

/// No passing test comes near this limit. It is there so that a failing test ends.
const PATIENCE: Duration = Duration::from_secs(60);

fn project(settings: &[(&str, &str)]) -> (TempDir, DevOptions) {
    let dir = TempDir::new().unwrap();
    let agent_dir = dir.path().join("agent");
    fs::create_dir_all(agent_dir.join("schedules")).unwrap();
    AGENT_FILES.iter().for_each(|(name, text)| fs::write(agent_dir.join(name), text).unwrap());
    let options = DevOptions {
        agent_dir,
        environment: None,
        port: 0,
        data_dir: dir.path().join("data"),
        settings: settings.iter().copied().collect::<Settings>(),
        env_file: None,
        machines: None,
        turn: Default::default(),
        delivery: Default::default(),
    };
    (dir, options)
}

fn request(server: &Server, method: Method, path: &str) -> reqwest::RequestBuilder {
    threadline_net::client().request(method, format!("{}{path}", server.url))
}

async fn status(server: &Server, method: Method, path: &str) -> StatusCode {
    request(server, method, path).send().await.unwrap().status()
}

async fn get(server: &Server, path: &str) -> String {
    request(server, Method::GET, path).send().await.unwrap().text().await.unwrap()
}

async fn eventually(condition: impl AsyncFn() -> bool) {
    let holds = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(PATIENCE, holds).await.expect("the condition never held");
}

async fn refusal(options: DevOptions) -> String {
    start(options).await.err().map(|error: DevError| error.to_string()).expect("it should not start")
}

#[tokio::test]
async fn with_no_settings_a_mention_in_the_simulator_is_answered_counted_and_inspectable() {
    let (_dir, options) = project(&[]);
    let server = start(options).await.unwrap();
    let slack = server.simulator.as_ref().unwrap();
    let question = slack.user(ANA).mention(GENERAL, "hello").await.unwrap();
    slack.wait_for_reply(&question).await;

    let calls: Value = serde_json::from_str(&get(&server, "/dev/calls").await).unwrap();
    assert!(
        calls["calls"]["sqs"]["SendMessage"].as_u64() >= Some(3) && calls["write_units"].as_f64() > Some(0.0)
    );
    let inspect = |ts: &str| format!("/dev/inspect?channel={GENERAL}&thread_ts={ts}");
    assert_eq!(status(&server, Method::GET, &inspect(&question.message.ts)).await, StatusCode::OK);
    assert_eq!(status(&server, Method::GET, &inspect("1.2")).await, StatusCode::NOT_FOUND);
    assert_eq!(status(&server, Method::GET, "/dev/inspect").await, StatusCode::BAD_REQUEST);
    assert_eq!(status(&server, Method::GET, "/").await, StatusCode::OK);
}

#[tokio::test]
async fn a_schedule_can_be_fired_by_hand_but_not_by_another_site() {
    let (_dir, options) = project(&[]);
    let server = start(options).await.unwrap();
    for (header, value) in [("origin", "http://other.example"), ("host", "other.example")] {
        for (method, path) in [(Method::POST, "/dev/schedules/standup"), (Method::GET, "/dev/calls")] {
            let response = request(&server, method, path).header(header, value).send().await.unwrap();
            assert_eq!(response.status(), StatusCode::FORBIDDEN);
        }
    }
    assert_eq!(status(&server, Method::POST, "/dev/schedules/other").await, StatusCode::NOT_FOUND);
    assert_eq!(status(&server, Method::POST, "/dev/schedules/standup").await, StatusCode::OK);
    server.runtime.idle().await;
    assert_eq!(server.simulator.as_ref().unwrap().history(GENERAL).len(), 1);
}

#[tokio::test]
async fn webhooks_are_judged_by_their_signature_under_any_host_name() {
    let (_dir, options) = project(&[
        ("TELEGRAM_WEBHOOK_SECRET", "s"),
        ("TELEGRAM_BOT_TOKEN", "1:t"),
        ("TELEGRAM_API_BASE_URL", "http://127.0.0.1:1"),
    ]);
    let server = start(options).await.unwrap();
    for path in ["/slack", "/telegram"] {
        let response =
            request(&server, Method::POST, path).header("host", "tunnel.example").body("{}").send().await;
        assert_eq!(response.unwrap().status(), StatusCode::UNAUTHORIZED);
    }
    let oversized = vec![b' '; threadline_channel::ingress::BODY_MAX_BYTES + 1];
    let response = request(&server, Method::POST, "/slack").body(oversized).send().await;
    assert_eq!(response.unwrap().status(), StatusCode::PAYLOAD_TOO_LARGE);
}

#[tokio::test]
async fn a_port_or_data_folder_in_use_gives_its_cause_and_fix() {
    let (_dir, options) = project(&[]);
    let server = start(options.clone()).await.unwrap();
    let port = server.url.rsplit(':').next().unwrap().parse().unwrap();
    let expected =
        format!("port {port} is already in use: stop what is using it, or choose another with --port");
    assert_eq!(refusal(DevOptions { port, ..options.clone() }).await, expected);
    assert!(refusal(options.clone()).await.starts_with("another `threadline dev` is using"));
    drop(server);
    start(options).await.unwrap();
}

#[tokio::test]
async fn half_a_channel_is_an_error_that_names_the_other_half() {
    let halves = [
        ("SLACK_BOT_TOKEN", "SLACK_SIGNING_SECRET"),
        ("SLACK_CLIENT_ID", "SLACK_SIGNING_SECRET"),
        ("SLACK_APP_TOKEN", "SLACK_BOT_TOKEN"),
        ("TELEGRAM_BOT_TOKEN", "TELEGRAM_WEBHOOK_SECRET"),
        ("TELEGRAM_WEBHOOK_SECRET", "TELEGRAM_BOT_TOKEN"),
    ];
    for (present, missing) in halves {
        let (_dir, options) = project(&[(present, "value")]);
        assert!(refusal(options).await.starts_with(&format!("{missing} is not set")), "{present}");
    }
}

#[tokio::test]
async fn an_edit_reloads_the_agent_and_a_broken_one_keeps_the_last_and_shows_why() {
    let (dir, options) = project(&[]);
    let agent_dir = options.agent_dir.clone();
    let server = start(options).await.unwrap();
    let rename = |name: &str| {
        fs::write(agent_dir.join("agent.toml"), AGENT_FILES[0].1.replace("First", name)).unwrap()
    };

    rename("Second");
    eventually(async || server.runtime.agent().name == "Second").await;
    fs::write(agent_dir.join("agent.toml"), "[model]\nprovidr = \"demo\"").unwrap();
    eventually(async || get(&server, PAGE_VIEW).await.contains("providr")).await;
    assert_eq!(server.runtime.agent().name, "Second");

    fs::rename(&agent_dir, dir.path().join("old")).unwrap();
    fs::create_dir(&agent_dir).unwrap();
    fs::write(agent_dir.join("instructions.md"), "Help.").unwrap();
    for name in ["Third", "Fourth"] {
        rename(name);
        eventually(async || server.runtime.agent().name == name).await;
    }
    assert!(!get(&server, PAGE_VIEW).await.contains("providr"));
}

#[tokio::test]
async fn the_simulator_grants_the_scopes_that_a_reloaded_agent_needs() {
    let (_dir, options) = project(&[]);
    let agent_file = options.agent_dir.join("agent.toml");
    let server = start(options).await.unwrap();
    let token = server.simulator.as_ref().unwrap().bot_token();
    let hears_reactions = async || {
        let response =
            request(&server, Method::POST, "/api/auth.test").bearer_auth(&token).send().await.unwrap();
        response.headers()["x-oauth-scopes"].to_str().unwrap().contains("reactions:read")
    };
    assert!(!hears_reactions().await);

    fs::write(agent_file, format!("{}[slack]\nextra_events = ['reaction_added']", AGENT_FILES[0].1)).unwrap();
    eventually(hears_reactions).await;
}

#[tokio::test]
async fn socket_mode_acknowledges_only_what_is_stored_and_reconnects() {
    let slack = Slack::serve(Options::default()).await.unwrap();
    slack.use_socket_mode(APP);
    let (_dir, options) = project(&[
        ("SLACK_BOT_TOKEN", &slack.bot_token()),
        ("SLACK_APP_TOKEN", &slack.app(APP).app_token),
        ("SLACK_API_BASE_URL", &slack.api_base_url()),
    ]);
    let server = start(options).await.unwrap();
    assert!(server.simulator.is_none());

    for (opened, end) in
        [(1, Slack::refresh_sockets as fn(&Slack, &str)), (2, Slack::drop_sockets), (3, |_, _| {})]
    {
        slack.wait_for_calls("apps.connections.open", opened).await;
        eventually(async || slack.socket_count(APP) == 1).await;
        let question = slack.user(ANA).mention(GENERAL, "hello").await.unwrap();
        assert!(question.acks.iter().all(|ack| ack.is_ok()));
        server.runtime.idle().await;
        assert_eq!(slack.bot_replies(&question).len(), 1);
        end(&slack, APP);
    }

    slack.configure(|settings| settings.retry_delays = vec![Duration::ZERO]);
    let _fault = server.runtime.local().probe.fail_once(Fault::Before, |call| call.resource == "turns");
    let question = slack.user(ANA).dm("hello").await.unwrap();
    assert!(!question.acks[0].is_ok());
    slack.wait_for_reply(&question).await;
}

#[tokio::test]
async fn reminders_are_listed_fired_and_cancelled() {
    let (_dir, options) = project(&[]);
    let server = start(options).await.unwrap();
    let slack = server.simulator.as_ref().unwrap();
    let thread = slack.user(ANA).post(GENERAL, "Lunch?").await.unwrap().message;
    let store = Reminders(server.runtime.local().sessions.clone());
    for (id, next) in [("later", 4_102_531_200_000), ("sooner", 4_102_444_800_000)] {
        let reminder = Reminder {
            id: ReminderId::new(id),
            creator: Principal::new("slack:T0ACME:U0ANA"),
            session: SessionId::new(format!("slack:default:T0ACME:{GENERAL}:{}", thread.ts)),
            prompt: "Eat.".into(),
            cron: None,
            timezone: "Asia/Tokyo".into(),
            next: Timestamp(next),
            is_outsider: false,
            personal: false,
            refused_since: None,
        };
        store.add(reminder).await.unwrap();
    }
    let listed: Value = serde_json::from_str(&get(&server, "/dev/reminders").await).unwrap();
    for (field, value) in [
        ("id", "sooner"),
        ("next", "2100-01-01T09:00:00+09:00"),
        ("channel", GENERAL),
        ("thread_ts", &thread.ts),
    ] {
        assert_eq!(listed[0][field], value);
    }

    assert_eq!(status(&server, Method::DELETE, "/dev/reminders/sooner").await, StatusCode::OK);
    assert_eq!(status(&server, Method::POST, "/dev/reminders/sooner").await, StatusCode::NOT_FOUND);
    assert_eq!(status(&server, Method::POST, "/dev/reminders/later").await, StatusCode::OK);
    eventually(async || !slack.bot_replies(&thread).is_empty()).await;
    eventually(async || get(&server, "/dev/reminders").await == "[]").await;
}
