//! The commands for votes, memories and a person's data, on a data folder.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use threadline_simulator::{Message, ids};

use super::backend::Answer;
use super::rig::Dev;
use super::sign_in::{consent, private_prompt, with_tracker};
use crate::{assert_has, assert_lacks, has_controls};

const STREET: &str = "Quokka";

fn files_with(folder: &Path, text: &str) -> Vec<PathBuf> {
    let search = |path: PathBuf| match path.is_dir() {
        true => files_with(&path, text),
        false => {
            Vec::from_iter(String::from_utf8_lossy(&fs::read(&path).unwrap()).contains(text).then_some(path))
        }
    };
    fs::read_dir(folder).unwrap().flat_map(|entry| search(entry.unwrap().path())).collect()
}

async fn json_of(dev: &Dev, args: &[&str]) -> Value {
    serde_json::from_str(&dev.operate(args).await.unwrap()).unwrap()
}

/// A recurring schedule needs its creator's approval. Gives the reply that follows.
async fn approve_and_wait(dev: &Dev, thread: &Message) -> Message {
    let request = dev.slack.wait_for_message(thread, has_controls).await;
    dev.slack.user(&thread.user).click(&request, "Approve").await.unwrap();
    dev.slack.wait_for_message(thread, |message| message.block("context_actions").is_some()).await
}

#[tokio::test]
async fn an_address_that_was_erased_is_neither_recalled_nor_left_in_any_file() {
    let (mut dev, tracker) = with_tracker("[memory]\n[slack]\nfeedback = true").await;
    let signing_in = dev.mention("what is open?").await;
    let prompt = private_prompt(&dev, ids::ANA).await;
    let callback = consent(&dev, &tracker, &prompt);
    threadline_net::client().get(callback).send().await.unwrap();
    dev.slack.wait_for_message(&signing_in, has_controls).await;

    dev.backend.answer(|asked| match asked.result() {
        Some(_) => asked.echo(),
        None => Answer::Call(vec![
            ("remember", json!({ "text": asked.words() })),
            ("schedule_create", json!({ "prompt": asked.words(), "cron": "0 9 29 2 *" })),
        ]),
    });
    let ana = dev.ana().mention(ids::GENERAL, &format!("I live at 12 {STREET} Lane"));
    let ana = ana.attach("lease.txt", "text/plain", format!("Lease of {STREET} Lane")).await.unwrap().message;
    let reply = approve_and_wait(&dev, &ana).await;
    dev.ana().click(&reply, "Bad response").await.unwrap();
    let ben = dev.slack.user(ids::BEN).mention(ids::GENERAL, "I like tea").await.unwrap().message;
    approve_and_wait(&dev, &ben).await;
    dev.slack.wait_until(|| !dev.slack.ephemerals(ids::ANA).is_empty()).await;

    let votes = dev.operate(&["feedback", "--bad"]).await.unwrap();
    assert_has(
        &votes,
        &format!("bad   slack:{0}:U0ANA  slack:default:{0}:{1}:{2}", ids::TEAM, ana.channel, ana.ts),
    );
    assert_has(&dev.operate(&["memories", "--person", "u0ana"]).await.unwrap(), STREET);
    let export = json_of(&dev, &["person", "export", "U0ANA", "--files", "out"]).await;
    assert_has(export["sessions"][1]["messages"][0]["text"].as_str().unwrap(), STREET);
    assert_has(export["sessions"][1]["replies"][0].as_str().unwrap(), STREET);
    let lengths = ["memories", "schedules", "votes"].map(|kind| export[kind].as_array().unwrap().len());
    assert_eq!((lengths, &export["sign_ins"]), ([1, 1, 1], &json!(1)));
    assert_lacks(&export.to_string(), "I like tea");
    assert_eq!(files_with(&dev.path("out"), "Lease of").len(), 1);

    assert_has(&dev.operate(&["person", "erase", "U0ANA"]).await.unwrap_err(), "pass --yes");
    assert_has(
        &dev.operate(&["person", "erase", ids::GENERAL, "--yes"]).await.unwrap_err(),
        "nobody with the id",
    );
    assert_has(
        &dev.operate(&["person", "erase", "U0ANA", "--dry-run"]).await.unwrap(),
        "2  Sessions to delete",
    );
    assert!(!files_with(&dev.path("data"), STREET).is_empty());

    assert_has(&dev.operate(&["person", "erase", "U0ANA", "--yes"]).await.unwrap(), "Erased");
    dev.restart().await;

    assert_eq!(files_with(&dev.path("data"), STREET), [""; 0].map(PathBuf::from));
    let whole = format!("slack:{}:U0ANA", ids::TEAM);
    assert_has(&dev.operate(&["person", "erase", &whole]).await.unwrap(), "Nothing is stored");
    assert_eq!(json_of(&dev, &["sessions", "--json"]).await.as_array().unwrap().len(), 1);
    dev.backend.answer(|asked| asked.result().map_or(Answer::call("recall", json!({})), Answer::Say));
    let again = dev.mention("where do I live?").await;
    assert_has(&dev.slack.wait_for_message(&again, has_controls).await.text, "\"total\":0");
    assert_lacks(&dev.backend.seen().asked.pop().unwrap().all(), STREET);

    let memories = json_of(&dev, &["memories", "--json"]).await;
    let id = memories[0]["id"].as_str().unwrap();
    assert_eq!(memories[0]["text"], "I like tea");
    assert_has(&dev.operate(&["memories", "delete", id, "typo"]).await.unwrap_err(), "no memory \"typo\"");
    assert_has(&dev.operate(&["memories", "delete", id]).await.unwrap(), "Deleted");
    assert_eq!(json_of(&dev, &["memories", "--json"]).await, json!([]));

    dev.kill().await;
    dev.operate(&["person", "erase", "U0BEN", "--yes"]).await.unwrap();
    assert_eq!(files_with(&dev.path("data"), "like tea"), [""; 0].map(PathBuf::from));
}

#[tokio::test]
async fn erasing_again_once_the_server_has_stopped_clears_its_files() {
    let mut dev = Dev::started("").await;
    let thread = dev.mention(STREET).await;
    dev.slack.wait_for_message(&thread, |message| message.text.starts_with("Re: ")).await;
    let erase = ["person", "erase", &format!("slack:{}:U0ANA", ids::TEAM), "--yes"];
    dev.operate(&erase).await.unwrap();
    dev.kill().await;

    dev.operate(&erase).await.unwrap();

    assert_eq!(files_with(&dev.path("data"), STREET), [""; 0].map(PathBuf::from));
}
