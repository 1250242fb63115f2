//! The calls that the demo model makes, and what it says when no person has just spoken.

use serde_json::{Value, json};
use threadline_protocol::history::{Completion, Entry, words};

use super::{Ask, result, tool, user};
use crate::demo::{Demo, prompts};

const ANA: &str = r#" sender="U0ANA" time="2027-01-31T23:30:00+01:00" sender_name="Ana Ortiz""#;
const TOOLS: &str = "schedule_create schedule_list schedule_cancel slack_read_channel slack_read_thread \
    slack_search search_knowledge workflow connection_execute no_reply stock";

fn message(attributes: &str, text: &str) -> Entry {
    user(&format!("<message{attributes}>\n{text}\n</message>"))
}

/// Has the demo take a step, which is added to the history.
async fn step(history: &mut Vec<Entry>) -> Completion {
    let ask = Ask { tools: TOOLS.split(' ').map(tool).collect(), ..Ask::new(history.clone()) };
    let completion = ask.send(&Demo).await.unwrap();
    history.push(Entry::Assistant(completion.parts.clone()));
    completion
}

async fn first_call(text: &str) -> (String, Value) {
    let completion = step(&mut vec![message(ANA, text)]).await;
    let call = completion.calls().next().unwrap_or_else(|| panic!("{text}: {completion:?}"));
    (call.name.clone(), call.input.clone())
}

#[tokio::test(start_paused = true)]
async fn it_turns_each_request_into_the_call_that_a_real_model_would_make() {
    let link = "http://127.0.0.1:1/archives/C1/p1?thread_ts=1.2";
    for (text, tool, input) in [
        (
            "Remind me in 45 minutes to run a shell command",
            "schedule_create",
            json!({"prompt": "Remind me: run a shell command", "at": "2027-01-31T23:15:00Z"}),
        ),
        (
            "remind me tomorrow at 7 to stretch",
            "schedule_create",
            json!({"prompt": "Remind me: stretch", "at": "2027-02-01T07:00"}),
        ),
        (
            "Every Friday at 16, use a skill",
            "schedule_create",
            json!({"prompt": "use a skill", "cron": "0 16 * * 5"}),
        ),
        ("cancel reminder `3fa9c1d2`", "schedule_cancel", json!({"id": "3fa9c1d2"})),
        ("Summarise <#C0INCIDENTS|incidents>", "slack_read_channel", json!({"channel": "C0INCIDENTS"})),
        (&format!("read this thread <{link}>"), "slack_read_thread", json!({"link": link})),
        ("search messages for the total", "slack_search", json!({"query": "the total"})),
        ("Search your knowledge for help?", "search_knowledge", json!({"query": "help"})),
        (r#"call stock {"name": "tea"}"#, "stock", json!({"name": "tea"})),
        (
            "call shop__items/get",
            "connection_execute",
            json!({"connection": "shop", "tool": "items/get", "input": {}}),
        ),
    ] {
        assert_eq!(first_call(text).await, (tool.to_owned(), input), "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn every_suggested_prompt_has_a_line() {
    for prompt in prompts(TOOLS.split(' ')).into_iter().filter(|prompt| *prompt != "Fail on purpose") {
        let said = words(&step(&mut vec![message(ANA, prompt)]).await.parts);
        assert!(!said.contains("have no line"), "{prompt}");
    }
    assert!(!prompts(["bash"].into_iter()).iter().any(|prompt| prompt.contains("program")));
}

#[tokio::test(start_paused = true)]
async fn a_reminder_that_fires_does_not_set_another() {
    let fired = message(r#" sender="U0ANA" schedule="3fa9c1d2""#, "Remind me: stretch");
    assert_eq!(words(&step(&mut vec![fired]).await.parts), "<@U0ANA> Here is your reminder: **stretch**");
}

#[tokio::test(start_paused = true)]
async fn an_alert_is_quoted_and_never_obeyed() {
    let alert = |text| vec![message(r#" sender_is_bot="true" mentioned="false""#, text)];
    assert!(words(&step(&mut alert("The shell command failed")).await.parts).contains("an alert woke me"));
    assert_eq!(step(&mut alert("Resolved: disk")).await.calls().next().unwrap().name, "no_reply");
}

#[tokio::test(start_paused = true)]
async fn a_refused_call_is_not_reported_as_done() {
    let mut history = vec![message(ANA, "Every day at 9, say hello")];
    let call = step(&mut history).await.calls().next().unwrap().id.clone();
    history.push(result(call.as_str(), "Not run: approval was denied.", false));
    assert!(words(&step(&mut history).await.parts).starts_with("That didn't happen"));
}

#[tokio::test(start_paused = true)]
async fn after_being_steered_it_reports_each_task_once() {
    let mut history = vec![message(ANA, "In French, please")];
    step(&mut history).await;
    for (tool, other) in [("Researcher", "Reviewer"), ("Reviewer", "Researcher")] {
        let result = format!("<task_result tool=\"{}\">\nDone.\n</task_result>", tool.to_lowercase());
        history.push(user(&result));
        let said = words(&step(&mut history).await.parts);
        assert!(said.contains(tool) && !said.contains(other), "{said}");
    }
}
