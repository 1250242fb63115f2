//! The five Slack actions, from the model's call to Slack and back.

use serde_json::{Value, json};
use threadline::App;
use threadline::testing::{ModelReply, TestAgent};
use threadline_simulator::{Fault, When, ids};

use super::{last_request, say, scripted};
use crate::{assert_has, assert_lacks};

const ACTIONS: &str = r#"[tools]
enable = ["slack_post_message", "slack_add_reaction", "slack_update_message", "slack_lookup_user", "slack_upload_file"]"#;

async fn acting() -> TestAgent {
    scripted(App::new(), ACTIONS, []).await
}

fn together(calls: &[(&str, Value)]) -> ModelReply {
    calls.iter().fold(ModelReply::default(), |reply, (name, input)| reply.and_call(*name, input.clone()))
}

#[tokio::test(start_paused = true)]
async fn each_action_acts_in_the_sessions_own_thread() {
    let agent = acting().await;
    agent.script([ModelReply::call("slack_post_message", json!({ "text": "A draft." })), say("Posted.")]);
    let thread = agent.mention("post").await;
    let draft = super::first(&thread);
    assert_has(&agent.tool_results()[0], &draft.ts);

    let react = ("slack_add_reaction", json!({ "name": "eyes", "timestamp": thread.opener.ts }));
    agent.script([
        together(&[react.clone(), ("bash", json!({ "command": "echo figures > report.txt" }))]),
        together(&[
            react,
            ("slack_update_message", json!({ "timestamp": draft.ts, "text": "The **final** text." })),
            ("slack_lookup_user", json!({ "user": ids::BEN })),
            ("slack_upload_file", json!({ "path": "report.txt", "comment": "Here." })),
        ]),
    ]);
    thread.mention("do the rest").await;

    let request = last_request(&agent);
    let results = request.last_results();
    assert!(results.iter().all(|result| !result.is_error), "{results:?}");
    assert_has(&results[0].text, "\"already_there\":true");
    assert_has(&results[2].text, "Ben");
    assert_lacks(&results[2].text, "@");
    assert_eq!(thread.texts(), ["The **final** text.", "Posted.", "Here.", "Done."]);
    assert_eq!(agent.slack.file_content(&thread.messages()[2].files[0].id).unwrap(), "figures\n");
    assert_eq!(agent.slack.message(ids::GENERAL, &thread.opener.ts).unwrap().reactions[0].name, "eyes");
}

#[tokio::test(start_paused = true)]
async fn no_argument_reaches_another_conversation_or_a_persons_message() {
    let agent = acting().await;
    let other_thread = agent.mention("hello").await.last();
    let other_channel = agent.send(agent.slack.user(ids::ANA).mention(ids::PRIVATE, "hello")).await.last();
    let thread = agent.mention("hello").await;
    let before = format!("{:?}", agent.slack.all_messages());
    agent.script([together(&[
        ("slack_post_message", json!({ "text": "x", "channel": ids::PRIVATE })),
        ("slack_upload_file", json!({ "filename": "x", "content": "x", "channel_id": ids::PRIVATE })),
        ("slack_add_reaction", json!({ "name": "eyes", "timestamp": other_thread.ts })),
        (
            "slack_add_reaction",
            json!({ "name": "eyes", "timestamp": other_channel.ts, "channel": ids::PRIVATE }),
        ),
        ("slack_update_message", json!({ "text": "x", "timestamp": other_thread.ts })),
        ("slack_update_message", json!({ "text": "x", "timestamp": other_channel.ts })),
        ("slack_update_message", json!({ "text": "x", "timestamp": thread.opener.ts })),
    ])]);
    thread.mention("try").await;

    let request = last_request(&agent);
    assert_eq!(request.last_results().iter().filter(|result| result.is_error).count(), 7);
    let old =
        agent.slack.all_messages().into_iter().filter(|message| before.contains(&format!("{message:?}")));
    assert_eq!((old.count(), agent.slack.all_messages().len()), (6, 8));
}

#[tokio::test(start_paused = true)]
async fn a_post_whose_answer_is_lost_appears_once_and_a_rate_limit_goes_to_the_model() {
    let agent = acting().await;
    let post = |text: &str| ModelReply::call("slack_post_message", json!({ "text": text }));
    agent.script([post("Lost answer."), post("Limited.")]);
    for (text, fault) in [("Lost answer.", Fault::StoredThenDropped), ("Limited.", Fault::RateLimited(120))] {
        agent
            .slack
            .inject_if("chat.postMessage", fault, When::Next(1), move |args| args.to_string().contains(text));
    }
    let thread = agent.mention("post").await;
    agent.advance(super::seconds(200)).await;
    assert_eq!(agent.slack.calls("chat.postMessage")[0].fault, Some(Fault::StoredThenDropped));
    assert_eq!(thread.texts(), ["Lost answer.", "Done."]);
    assert_has(&agent.tool_results()[1], "120");
}
