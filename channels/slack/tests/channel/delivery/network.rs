//! Over loopback sockets, where errors come from the real HTTP client, and with the log captured.

use std::fs::File;
use std::io::{Read, Seek};
use std::sync::Arc;

use threadline_ports::SecretMap;
use threadline_simulator::{Fault, Options, Slack, Telegram, When, ids};
use threadline_slack::address::Thread;
use tracing::subscriber::{DefaultGuard, NoSubscriber};

use threadline_testkit::delivery::*;

use crate::assert_fault_fired;

struct Log {
    file: Arc<File>,
    _guards: (DefaultGuard, tracing::Dispatch),
}

impl Log {
    fn capture() -> Self {
        let file = Arc::new(tempfile::tempfile().unwrap());
        // With only one subscriber in the process, another test's thread could switch a call site off.
        let second = tracing::Dispatch::new(NoSubscriber::new());
        let subscriber = tracing_subscriber::fmt().json().with_writer(file.clone()).finish();
        Self { file, _guards: (tracing::subscriber::set_default(subscriber), second) }
    }

    fn text(mut self) -> String {
        let mut text = String::new();
        self.file.rewind().unwrap();
        self.file.read_to_string(&mut text).unwrap();
        text
    }
}

#[tokio::test]
async fn a_post_whose_connection_drops_appears_once_and_the_log_has_ids_but_no_text() {
    let (mut rig, log) = (Rig::new().await, Log::capture());
    rig.slack = Slack::serve(Options::default()).await.unwrap();
    rig.root = rig.slack.user(ids::ANA).post(ids::GENERAL, "hello").await.unwrap().message;
    rig.session = address(ids::GENERAL, Thread::Under(rig.root.ts.clone())).session();
    let settings =
        [("SLACK_BOT_TOKEN", rig.slack.bot_token()), ("SLACK_API_BASE_URL", rig.slack.api_base_url())];
    rig.use_network(SecretMap::from_iter(settings)).await.unwrap();

    rig.slack.inject(POST, Fault::StoredThenDropped, When::Next(1));
    rig.turn("Confidential").await;
    rig.settle().await;
    assert_fault_fired(&rig.slack, POST);
    assert_eq!(rig.texts(), ["Confidential"]);

    rig.slack.inject(POST, Fault::Refuse("msg_too_long"), When::Next(1));
    rig.slack.withdraw_scope("files:write");
    rig.turn("Confidential").await;
    rig.settle().await;
    rig.assert_reported_undelivered();

    let (log, notice) = (log.text(), rig.texts().remove(1));
    let error_id = notice.split_once("error id ").unwrap().1.split_once(')').unwrap().0;
    for expected in [error_id, "msg_too_long", "missing_scope", "reply_ms", "trace", rig.session.as_str()] {
        assert!(log.contains(expected), "{expected} is not in {log}");
    }
    assert!(!log.contains("Confidential") && !log.contains(&rig.slack.bot_token()));
}

#[tokio::test]
async fn telegrams_token_stays_out_of_the_log_when_a_connection_fails() {
    let (mut rig, log) = (Rig::new().await, Log::capture());
    let telegram = Telegram::serve(Options::default()).await.unwrap();
    telegram.private(42).send("hello").await;
    rig.session = threadline_telegram::Address { chat: 42, topic: None }.session();
    let settings =
        [("TELEGRAM_BOT_TOKEN", telegram.bot_token()), ("TELEGRAM_API_BASE_URL", telegram.api_base_url())];
    rig.use_network(SecretMap::from_iter(settings)).await.unwrap();

    telegram.inject("sendMessage", Fault::Dropped, When::Next(1));
    rig.turn("Hi").await;
    rig.settle().await;
    assert_eq!(telegram.private(42).bot_messages().len(), 1);
    let log = log.text();
    assert!(log.contains("will be retried") && !log.contains(&telegram.bot_token()));
}

#[tokio::test(start_paused = true)]
async fn a_bad_base_url_is_named_at_start() {
    let mut rig = Rig::new().await;
    for name in ["SLACK_API_BASE_URL", "SLACK_FILES_BASE_URL", "TELEGRAM_API_BASE_URL"] {
        for value in ["nonsense", "http://unencrypted.example/"] {
            let error = rig.use_network(SecretMap::from_iter([(name, value)])).await.unwrap_err();
            assert!(error.to_string().starts_with(name));
        }
    }
}
