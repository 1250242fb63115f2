//! A person signs in to an MCP server by following the link that the bot sends.

use serde_json::json;
use threadline_simulator::{McpServer, Message, ids};

use super::backend::{Answer, listen};
use super::rig::Dev;
use crate::{assert_has, assert_lacks, has_controls};

pub(super) async fn with_tracker(toml: &str) -> (Dev, McpServer) {
    let (listener, origin) = listen().await;
    let tracker = McpServer::tracker(&origin);
    tokio::spawn(axum::serve(listener, tracker.router()).into_future());
    let dev =
        Dev::started(&format!("[connections.linear]\nurl = \"{}\"\nauth = \"oauth\"\n{toml}", tracker.url()))
            .await;
    let input = json!({ "connection": "linear", "tool": "list_issues", "input": {} });
    dev.backend.answer(move |asked| {
        asked.result().map_or(Answer::call("connection_execute", input.clone()), Answer::Say)
    });
    (dev, tracker)
}

pub(super) async fn private_prompt(dev: &Dev, user: &str) -> Message {
    let dm = dev.slack.user(user).dm_channel();
    dev.slack.wait_for(|| dev.slack.history(&dm).into_iter().find(has_controls)).await
}

/// Ana agrees on the page that `prompt` links to. Gives the address that her browser is sent back to.
pub(super) fn consent(dev: &Dev, tracker: &McpServer, prompt: &Message) -> String {
    let link = prompt.block("actions").unwrap()["elements"][0]["url"].as_str().unwrap();
    format!("{}/oauth/connection?{}", dev.url, tracker.consent(link, "ana"))
}

#[tokio::test]
async fn the_link_resumes_the_turn_works_once_and_serves_only_its_owner() {
    let (dev, tracker) = with_tracker("").await;
    let thread = dev.mention("what is open?").await;
    let prompt = private_prompt(&dev, ids::ANA).await;
    assert_eq!(prompt.controls(), ["Connect", "Cancel"]);
    assert_eq!(
        dev.slack.wait_for_reply(&thread).await.text,
        "Paused: waiting for <@U0ANA> to connect Linear…"
    );

    dev.ana().click(&prompt, "Connect").await.unwrap();
    let browser = threadline_net::client();
    let callback = &consent(&dev, &tracker, &prompt);
    assert_eq!(browser.get(callback).send().await.unwrap().status(), 200);
    let replies = dev.slack.wait_for_replies(&thread, 2).await;
    assert_eq!(replies[0].text, "Linear connected");
    assert_has(&replies[1].text, "ana has 3 open");
    assert!(browser.get(callback).send().await.unwrap().status().is_client_error());

    dev.slack.user(ids::BEN).mention_in(&thread, "and mine?").await.unwrap();
    private_prompt(&dev, ids::BEN).await;

    let state = callback.rsplit("state=").next().unwrap();
    let token = tracker.world().access_tokens.keys().next().unwrap().clone();
    let history = dev.backend.seen().asked.pop().unwrap().all();
    for place in [dev.log(), history, format!("{:?}", dev.slack.thread(&thread.channel, &thread.ts))] {
        assert_lacks(&place, state);
        assert_lacks(&place, &token);
    }
}

#[tokio::test]
async fn cancel_ends_the_turn_and_removes_the_prompt() {
    let (dev, _) = with_tracker("").await;
    let thread = dev.mention("what is open?").await;
    let prompt = private_prompt(&dev, ids::ANA).await;
    dev.ana().click(&prompt, "Cancel").await.unwrap();
    dev.assert_only_reply(&thread, "Linear sign-in cancelled").await;
    assert!(dev.slack.message(&prompt.channel, &prompt.ts).is_none());
    assert_has(&dev.backend.seen().asked[1].all(), "anything else?");
}
