use std::io::Write;
use std::path::Path;

use serde_json::json;

use super::*;

/// Each start has the same epoch, as if the clock had been set back.
fn start(directory: &Path) -> Bot {
    Bot::on(
        Slack::new(Options { data_dir: Some(directory.to_owned()), ..Options::deterministic(1) }).unwrap(),
    )
}

#[tokio::test(start_paused = true)]
async fn messages_and_files_outlive_a_crash_in_mid_write() {
    let directory = tempfile::tempdir().unwrap();
    let slack = start(directory.path()).slack;
    let root = slack.user(ids::ANA).dm("hi").attach("a.txt", "text/plain", "hello").await.unwrap();
    let gone = slack.user(ids::ANA).reply(&root, "oops").await.unwrap();
    slack.user(ids::ANA).delete(&gone).await.unwrap();
    let log = std::fs::OpenOptions::new().append(true).open(directory.path().join("messages.v1.jsonl"));
    log.unwrap().write_all(br#"{"message":{"chan"#).unwrap();

    let later = start(directory.path()).slack.user(ids::ANA).reply(&root, "again").await.unwrap();
    assert!(later.ts > gone.ts);
    let slack = start(directory.path()).slack;
    assert_eq!(slack.thread(&root.channel, &root.ts), [root.message.clone(), later.message]);
    assert_eq!(slack.file_content(&root.files[0].id).unwrap(), "hello");
}

#[tokio::test(start_paused = true)]
async fn a_log_of_edits_is_compacted() {
    let directory = tempfile::tempdir().unwrap();
    let bot = start(directory.path());
    bot.slack.configure(|settings| settings.echo = false);
    let card = bot.post(json!({ "text": "0" })).await;
    for version in 1..=1_100 {
        bot.call("chat.update", in_general(json!({ "ts": card.ts, "text": version }))).await;
    }
    start(directory.path()).post(json!({ "text": "next" })).await;
    assert_eq!(
        std::fs::read_to_string(directory.path().join("messages.v1.jsonl")).unwrap().lines().count(),
        3
    );
    let texts =
        Vec::from_iter(start(directory.path()).slack.history(ids::GENERAL).into_iter().map(|it| it.text));
    assert_eq!(texts, ["1100", "next"]);
}
