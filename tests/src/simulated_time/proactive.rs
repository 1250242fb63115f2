//! Turns that a schedule starts.

use serde_json::json;
use threadline::testing::{ModelReply, ScriptedModel, TestAgent};
use threadline::{App, Approval};
use threadline_simulator::{Fault, When, ids};

use super::{Runs, call, last_request, say, setup, told, work};
use crate::{assert_each_has, assert_fault_fired, assert_has};

const TOOLS: &str = "[tools]\nenable = [\"no_reply\", \"ask_question\", \"slack_post_message\"]";

async fn with_digest(app: App, target: &str, replies: impl IntoIterator<Item = ModelReply>) -> TestAgent {
    let schedule = format!("---\ncron: 0 9 * * 1\nchannel_id: C0INCIDENTS\n{target}\n---\nSum up the week.");
    let setup = setup(app, TOOLS, &[("schedules/digest.md", &schedule)]);
    let agent = setup.model(ScriptedModel::with(|_| say("Done."))).start().await;
    agent.script(replies);
    agent
}

fn all_texts(agent: &TestAgent) -> Vec<String> {
    agent.slack.all_messages().iter().map(|message| message.visible_text()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_mention_that_beats_the_anchoring_continues_the_same_session() {
    let agent = with_digest(App::new(), "", [say("A quiet week.")]).await;
    agent.slack.inject("chat.postMessage", Fault::StoredThenHang, When::Next(1));
    let mention_at_once = async {
        let root = agent.slack.wait_for(|| agent.slack.history(ids::INCIDENTS).pop()).await;
        agent.slack.user(ids::ANA).mention_in(&root, "details?").await.unwrap();
        root
    };
    let ((), root) = tokio::join!(agent.fire_schedule("digest"), mention_at_once);
    agent.advance(super::seconds(120)).await;

    assert_fault_fired(&agent.slack, "chat.postMessage");
    assert_eq!(agent.slack.history(ids::INCIDENTS).len(), 1);
    assert_eq!(agent.slack.thread(ids::INCIDENTS, &root.ts).last().unwrap().text, "Done.");
    assert_has(&told(&last_request(&agent)), "Sum up the week.");
}

#[tokio::test(start_paused = true)]
async fn an_initial_message_is_the_root_and_the_answer_goes_under_it() {
    let agent = with_digest(App::new(), "initial_message: This week", []).await;
    agent.fire_schedule("digest").await;
    let root = agent.slack.history(ids::INCIDENTS).remove(0);
    assert_eq!(all_texts(&agent), ["This week", "Done."]);
    assert_eq!(agent.slack.thread(ids::INCIDENTS, &root.ts).len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_scheduled_run_has_no_card_and_no_interim_words_and_may_stay_silent() {
    let app = App::new().tool(Runs::default().tool("work").task());
    let agent = with_digest(app, "", [work(5), say("Started."), say("Finished."), call("no_reply")]).await;
    agent.fire_schedule("digest").await;
    agent.fire_schedule("digest").await;
    assert_eq!((all_texts(&agent), agent.model.request_count()), (vec!["Finished.".to_owned()], 4));
}

#[tokio::test(start_paused = true)]
async fn nobody_can_be_asked_but_the_run_can_post_in_its_own_thread() {
    let runs = Runs::default();
    let post = json!({ "text": "Extra." });
    let calls = call("work")
        .and_call("ask_question", json!({ "question": "Which?" }))
        .and_call("slack_post_message", post.clone());
    let app = App::new().tool(runs.tool("work").approval(Approval::Always));
    let agent =
        with_digest(app, "", [calls, say("Digest."), ModelReply::call("slack_post_message", post)]).await;
    agent.fire_schedule("digest").await;
    let results: Vec<_> = agent.tool_results().iter().map(|result| result.to_lowercase()).collect();
    assert_each_has(&results, &["denied", "unavailable", "timestamp"]);
    assert_eq!(runs.count(), 0);

    let root = agent.slack.history(ids::INCIDENTS).remove(0);
    agent.send(agent.slack.user(ids::ANA).mention_in(&root, "more")).await;
    assert_eq!(all_texts(&agent)[..2], ["Extra.", "Digest."]);
    assert_eq!(all_texts(&agent)[3..], ["Extra.", "Done."]);
    assert_has(&told(&last_request(&agent)), "Sum up the week.");
}

#[tokio::test(start_paused = true)]
async fn a_scheduled_report_arrives_as_a_file_in_one_thread() {
    for (target, root_text) in [("", "The figures"), ("initial_message: This week", "This week")] {
        let write = ModelReply::call("write_file", json!({ "path": "week.csv", "content": "a,b" }));
        let send = ModelReply::call("send_file", json!({ "path": "week.csv", "comment": "The figures" }));
        let agent = with_digest(App::new(), target, [write, send]).await;
        agent.fire_schedule("digest").await;

        let [root] = &agent.slack.history(ids::INCIDENTS)[..] else { panic!("not one root") };
        let [_, file, answer] = &agent.slack.thread(ids::INCIDENTS, &root.ts)[..] else {
            panic!("not three")
        };
        assert_eq!((&*root.text, &*answer.text), (root_text, "Done."));
        assert_eq!(agent.slack.file_content(&file.files[0].id).unwrap(), "a,b");
    }
}
