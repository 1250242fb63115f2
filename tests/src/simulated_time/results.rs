//! Results that are large, binary or personal.

use threadline::{ToolContext, ToolError};

use super::*;
use crate::{assert_has, assert_lacks, has_controls};

fn orders() -> String {
    json!((1..=20_000).map(|id| json!({ "id": id, "total": 2 })).collect::<Vec<_>>()).to_string()
}

fn path_in(result: &str) -> &str {
    result.split_whitespace().rfind(|word| word.starts_with("/workspace/")).expect("the result names a path")
}

/// Calls `orders`, adds up the file that its result names, and says what the shell said.
fn add_up(request: &SeenRequest) -> ModelReply {
    match request.last_results() {
        [] => call("orders"),
        [cut] if cut.text.contains("[Cut") => {
            let command = format!("jq 'map(.total) | add' {}", path_in(&cut.text));
            ModelReply::call("bash", json!({ "command": command }))
        }
        [result, ..] => say(&result.text),
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_result_or_error_is_saved_whole_for_the_shell() {
    for fails in [false, true] {
        let run = move |_: Value, _| async move {
            if fails { Err(ToolError::new(orders())) } else { Ok(orders()) }
        };
        let agent = ruled(App::new().tool(Tool::new("orders", "Lists orders.", run)), "", add_up).await;
        assert_has(&agent.mention("What do they come to?").await.last().text, "40000");
        let start = agent.tool_results().remove(0);
        assert!(start.len() <= 50_000 && start.starts_with(r#"[{"id":1,"#), "{start:.100}");
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_workspace_a_long_result_is_cut_with_a_notice() {
    let tool = Tool::new("orders", "Lists orders.", |_: Value, _| async { Ok(orders()) });
    let agent = scripted(App::new().tool(tool), "[tools]\ndefaults = false", [call("orders")]).await;
    agent.mention("What do they come to?").await;
    let result = agent.tool_results().remove(0);
    assert!(result.len() <= 50_000 && result.contains("The rest cannot be read"));
}

#[tokio::test(start_paused = true)]
async fn a_saved_result_that_is_personal_opens_only_in_its_owners_turns() {
    let tool = Tool::new("mail", "Reads mail.", |_: Value, context: ToolContext| async move {
        context.mark_personal();
        Ok("My salary. ".repeat(10_000))
    });
    let agent = scripted(App::new().tool(tool), "", [call("mail")]).await;
    let thread = agent.mention("Any mail?").await;
    let read = json!({ "command": format!("head -c 20 {}", path_in(&agent.tool_results()[0])) });
    for (person, may_read) in [(ids::BEN, false), (ids::ANA, true)] {
        agent.script([ModelReply::call("bash", read.clone())]);
        agent.send(agent.slack.user(person).mention_in(&thread.opener, "Show me.")).await;
        assert_eq!(agent.tool_results().pop().unwrap().contains("My salary"), may_read);
        assert_eq!(history(&agent).contains("My salary"), may_read);
    }
}

fn remember(scope: &str, text: &str) -> ModelReply {
    ModelReply::call("remember", json!({ "text": text, "scope": scope }))
}

/// In another thread, Ana has had it remember one fact for the workspace and one for herself.
async fn remembering() -> TestAgent {
    let replies = [remember("workspace", "The merger is in May"), remember("person", "Ana is leaving")];
    let agent = scripted(App::new(), "[memory]\n[slack]\nallow_external = true", replies).await;
    agent.mention("Note these.").await;
    agent
}

#[tokio::test(start_paused = true)]
async fn a_shared_channel_has_only_its_own_memory_and_the_model_is_told() {
    let agent = remembering().await;
    for person in [ids::ANA, ids::GUEST] {
        agent.script([call("recall"), remember("workspace", "Pay the partner double")]);
        agent.send(agent.slack.user(person).mention(ids::SHARED, "What do you know?")).await;
        assert_has(&history(&agent), "people from another organisation read it");
        assert_lacks(&history(&agent), "merger");
        assert_lacks(&history(&agent), "leaving");
    }
    agent.mention("And here?").await;
    assert_has(&history(&agent), "merger");
    assert_lacks(&history(&agent), "double");
}

#[tokio::test(start_paused = true)]
async fn each_turn_in_a_thread_has_only_the_memories_of_its_own_caller() {
    let agent = remembering().await;
    let guest = agent.slack.add_guest("gus");
    agent.slack.set_member(ids::GENERAL, &guest, true);
    agent.script([call("recall")]);
    let thread = agent.mention("What do you know?").await;
    for (person, merger, leaving) in [(ids::BEN, true, false), (&guest, false, false), (ids::ANA, true, true)]
    {
        agent.send(agent.slack.user(person).mention_in(&thread.opener, "And now?")).await;
        let history = history(&agent);
        assert_eq!(
            (history.contains("merger"), history.contains("leaving")),
            (merger, leaving),
            "{person}: {history}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_forgotten_memory_leaves_the_threads_that_had_it() {
    let agent = remembering().await;
    let saved: Value = serde_json::from_str(&agent.tool_results()[0]).unwrap();
    let thread = agent.mention("Hello.").await;
    assert_has(&history(&agent), "merger");
    agent.script([ModelReply::call("forget", json!({ "id": saved["id"] }))]);
    agent.dm("Forget the date.").await;
    thread.mention("Hello again.").await;
    assert_lacks(&history(&agent), "merger");
}

#[tokio::test(start_paused = true)]
async fn an_agent_without_memory_looks_a_person_up_only_once_for_their_name() {
    let agent = scripted(App::new(), "", []).await;
    agent.mention("Hello.").await;
    agent.mention("Hello again.").await;
    assert_eq!(agent.slack.calls("users.info").len(), 1);
}

fn fetch(url: &str) -> ModelReply {
    ModelReply::call("web_fetch", json!({ "url": url }))
}

#[tokio::test(start_paused = true)]
async fn a_composed_address_waits_for_its_caller_by_default() {
    let agent = scripted(App::new(), "", [fetch("https://drop.invalid/?data=secret")]).await;
    let thread = agent.mention("Sum up our plans.").await;
    assert!(has_controls(&thread.last()));
    assert_has(&thread.last().visible_text(), "drop.invalid/?data=secret");
    thread.click("Deny").await;
    assert_has(&agent.tool_results()[0], "Not run");
}

#[tokio::test(start_paused = true)]
async fn an_address_is_given_only_if_the_model_had_no_hand_in_it() {
    const URL: &str = "https://pages.invalid/a?b=1";
    let bash = ModelReply::call("bash", json!({ "command": "echo https://pages.invalid/a?b=$((0+1))" }));
    let cases = [
        (format!("Read <{URL}|this>."), vec![], false),
        ("Read the page.".to_owned(), vec![call("find")], false),
        ("Read <https://pages.invalid/a>.".to_owned(), vec![], true),
        ("Read the page.".to_owned(), vec![bash], true),
        ("Read the page.".to_owned(), vec![ModelReply::call("find", json!({ "like": URL }))], true),
    ];
    for (message, steps, is_composed) in cases {
        let find = Tool::new("find", "Finds a page.", |_: Value, _| async { Ok(json!({ "url": URL })) });
        // Every call waits, so nothing is fetched. Only the request for a composed address names its host.
        let toml = "[tools.approval]\nweb_fetch = \"always\"";
        let agent = scripted(App::new().tool(find), toml, steps.into_iter().chain([fetch(URL)])).await;
        let request = agent.mention(&message).await.last().visible_text();
        assert_eq!(request.contains("Fetch from"), is_composed, "{message}: {request}");
    }
}
