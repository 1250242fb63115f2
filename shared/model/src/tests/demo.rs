use serde_json::json;
use threadline_protocol::history::{Completion, Entry, ToolResult, UserEntry, words};

use super::{Ask, text, tool, user};
use crate::demo::{Demo, PROMPTS};

const TOOLS: [&str; 11] = [
    "ask_question",
    "bash",
    "connection_execute",
    "load_skill",
    "no_reply",
    "researcher",
    "reviewer",
    "send_file",
    "sleep",
    "task_wait",
    "write_file",
];

fn message(text: &str) -> Entry {
    user(&format!(
        "<context>\nhelp\n</context>\n<message sender=\"U1\" mentioned=\"true\">\n<@U0BOT> {text}\n</message>"
    ))
}

fn saying(text: &str) -> Ask {
    let instructions = "## Skills\n\nCall `load_skill` first.\n\n- triage: Sort bugs.".into();
    Ask { tools: TOOLS.map(tool).into(), instructions, ..Ask::new([message(text)]) }
}

/// Takes a step, and answers each of its calls with `output`.
async fn step(ask: &mut Ask, output: &str) -> Completion {
    let completion = ask.send(&Demo).await.unwrap();
    let results: Vec<_> =
        completion.calls().map(|call| ToolResult::new(call.id.clone(), output, false)).collect();
    ask.history.push(Entry::Assistant(completion.parts.clone()));
    ask.history.extend((!results.is_empty()).then_some(Entry::Results(results)));
    completion
}

fn names(completion: &Completion) -> Vec<&str> {
    completion.calls().map(|call| call.name.as_str()).collect()
}

#[tokio::test(start_paused = true)]
async fn each_prompt_shows_its_own_feature() {
    let expected = [
        "demo model**",
        "researcher reviewer",
        "write_file",
        "ask_question",
        "connection_execute",
        "bash",
        "bash",
        "load_skill",
        "7 × 11",
        "nobody interrupted",
        "sleep",
        "first message",
        "| 365 |",
        "no_reply",
        "demo model failed",
    ];
    assert_eq!(PROMPTS.len(), expected.len());
    for (prompt, expected) in PROMPTS.iter().zip(expected) {
        let outcome = saying(prompt).send(&Demo).await;
        let shown =
            outcome.map_or_else(|error| error.detail, |done| words(&done.parts) + &names(&done).join(" "));
        assert!(shown.contains(expected), "{prompt}: {shown}");
    }
}

#[tokio::test(start_paused = true)]
async fn it_calls_only_tools_that_are_offered() {
    for prompt in PROMPTS.iter().filter(|prompt| !prompt.starts_with("Fail")) {
        let completion = Ask { tools: Vec::new(), ..saying(prompt) }.send(&Demo).await.unwrap();
        assert!(names(&completion).is_empty() && !words(&completion.parts).is_empty(), "{prompt}");
    }
}

#[tokio::test(start_paused = true)]
async fn it_speaks_of_a_tools_result_and_then_ends() {
    let cases = [
        ("Run `echo hi` in bash", json!({"command": "echo hi"}), "hi", "$ echo hi\nhi"),
        ("sleep 2 minutes", json!({"seconds": 120}), "slept", "after 120 s"),
        (
            "Close issue 2",
            json!({"connection": "demo_tracker", "tool": "close_issue", "input": {"number": 2}}),
            "Closed.",
            "Closed.",
        ),
        ("Use a skill", json!({"name": "triage"}), "Sort them.", "Sort them."),
    ];
    for (prompt, input, output, expected) in cases {
        let mut ask = saying(prompt);
        assert_eq!(step(&mut ask, output).await.calls().next().unwrap().input, input);
        let last = step(&mut ask, "").await;
        assert!(names(&last).is_empty() && words(&last.parts).contains(expected), "{last:?}");
    }
    let mut denied = saying("Save a note");
    step(&mut denied, "Not run: approval was denied.").await;
    assert!(words(&step(&mut denied, "").await.parts).starts_with("I didn't save"));
}

#[tokio::test(start_paused = true)]
async fn it_goes_back_to_a_turn_that_waited_while_others_were_answered() {
    for (status, expected) in [("completed", "Saved as `note-1.md`"), ("failed", "I didn't save")] {
        let mut ask = saying("Save a note");
        let id = step(&mut ask, "Not run yet.").await.calls().next().unwrap().id.clone();
        ask.history.push(message("Is 1001 prime?"));
        assert!(words(&step(&mut ask, "").await.parts).contains("7 × 11"));
        ask.history.push(user("<context>\nYou are back in the turn of U1.\n</context>"));
        ask.history.push(user(&format!(
            "<call_result id=\"{id}\" tool=\"write_file\" status=\"{status}\">\nx\n</call_result>"
        )));
        assert!(words(&step(&mut ask, "").await.parts).starts_with(expected), "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn research_waits_for_both_subagents_and_reports_what_each_found() {
    let mut ask = saying("Research İstanbul's ferries");
    let delegated = step(&mut ask, "{\"status\":\"working\"}").await;
    for call in delegated.calls() {
        assert_eq!(names(&step(&mut ask, "waited").await), ["task_wait"]);
        let brief = call.input["message"].as_str().unwrap();
        assert!(brief.ends_with(" İstanbul's ferries."), "{brief}");
        let found = words(&Ask::new([user(brief)]).send(&Demo).await.unwrap().parts);
        ask.history
            .push(user(&format!("<task_result id=\"t\" tool=\"{}\">\n{found}\n</task_result>", call.name)));
    }
    let report = words(&step(&mut ask, "").await.parts);
    assert!(
        report.contains("**Researcher:** Found three") && report.contains("**Reviewer:** Two risks"),
        "{report}"
    );
}

#[tokio::test(start_paused = true)]
async fn it_remembers_the_thread_and_notices_steering() {
    let answer = async |history: Vec<Entry>| words(&Ask::new(history).send(&Demo).await.unwrap().parts);
    let thread =
        vec![message("Blue is best"), Entry::Assistant(vec![text("Noted.")]), message("What have I said?")];
    let note = UserEntry { sources: vec!["note:1".into()], ..UserEntry::text("A connection was added.") };
    let thread = [thread, vec![Entry::User(note)]].concat();
    assert!(answer(thread).await.ends_with("1. Blue is best"));
    assert!(
        answer(vec![message("Answer slowly"), message("In French")]).await.starts_with("Changing course")
    );
}

#[tokio::test(start_paused = true)]
async fn the_long_report_needs_a_snippet_and_a_repeated_step_is_the_same() {
    assert!(words(&saying("Write a long report").send(&Demo).await.unwrap().parts).len() > 12_000);
    assert_eq!(saying("Ask me").send(&Demo).await.unwrap(), saying("Ask me").send(&Demo).await.unwrap());
}
