use serde_json::json;

use super::*;

fn task(id: usize, status: &str) -> Value {
    json!({ "type": "task_card", "task_id": format!("t{id}"), "title": "Look", "status": status })
}

#[tokio::test(start_paused = true)]
async fn blocks_are_held_to_their_shapes_and_limits() {
    let bot = Bot::new();
    let plan = |tasks: Vec<Value>| json!([{ "type": "plan", "title": "Plan", "tasks": tasks }]);
    let markdown = |length| json!({ "type": "markdown", "text": "x".repeat(length) });
    let section = |length| json!({ "type": "section", "text": plain(&"x".repeat(length)) });
    let button =
        |id, length| json!({ "type": "button", "action_id": id, "text": plain(&"x".repeat(length)) });
    let actions = |elements: Value| json!([{ "type": "actions", "elements": elements }]);
    let table = json!({ "type": "table", "rows": [[{ "type": "raw_text", "text": "a" }]] });
    let divider = json!({ "type": "divider", "block_id": "same" });
    for (blocks, expected) in [
        (json!([task(1, "complete")]), "ok"),
        (json!([task(1, "pending")]), "invalid_blocks"),
        (json!([crate::args::merged(task(1, "error"), json!({ "output": "a string" }))]), "invalid_blocks"),
        (plan((0..50).map(|id| task(id, "pending")).collect()), "ok"),
        (plan((0..51).map(|id| task(id, "pending")).collect()), "invalid_blocks"),
        (plan(vec![task(1, "error"), task(1, "error")]), "invalid_blocks"),
        (json!([markdown(6_000), markdown(6_000)]), "ok"),
        (json!([markdown(6_000), markdown(6_001)]), "msg_blocks_too_long"),
        (json!([section(3_000)]), "ok"),
        (json!([section(3_001)]), "invalid_blocks"),
        (json!([section(0)]), "invalid_blocks"),
        (json!(vec![section(3_000); 5]), "msg_blocks_too_long"),
        (json!(vec![section(1); 51]), "invalid_blocks"),
        (actions(json!([button("a", 75), button("b", 1)])), "ok"),
        (actions(json!([button("a", 76)])), "invalid_blocks"),
        (actions(json!([button("a", 1), button("a", 1)])), "invalid_blocks"),
        (json!([table]), "ok"),
        (json!([table, table]), "invalid_blocks"),
        (json!([divider, divider]), "invalid_blocks"),
        (json!([{ "type": "card", "subtitle": plain("a") }]), "invalid_blocks"),
        (json!([{ "type": "divider", "colour": "red" }]), "invalid_blocks"),
        (json!([7]), "invalid_blocks"),
        (json!("[{"), "invalid_blocks_format"),
    ] {
        let outcome = bot.outcome("chat.postMessage", in_general(json!({ "blocks": blocks }))).await;
        assert_eq!(outcome, expected, "{:.200}", blocks.to_string());
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_points_at_the_mistake() {
    let reply = Bot::new().call("chat.postMessage", in_general(json!({ "blocks": [task(1, "done")] }))).await;
    assert!(
        reply["response_metadata"]["messages"][0]
            .as_str()
            .unwrap()
            .ends_with("[json-pointer:/blocks/0/status]")
    );
}

#[tokio::test(start_paused = true)]
async fn broadcasts_are_recorded_on_every_surface_that_fires_them() {
    let bot = Bot::new();
    let section = |text: Value| json!({ "blocks": [{ "type": "section", "text": text }] });
    for (content, expected) in [
        (json!({ "text": "<!channel> and <!subteam^S1|ops>" }), vec!["channel", "subteam^S1"]),
        (json!({ "text": "@here &lt;!channel&gt;" }), vec![]),
        (json!({ "markdown_text": "`<!everyone>`" }), vec!["everyone"]),
        (section(json!({ "type": "mrkdwn", "text": "hi @here" })), vec!["here"]),
        (section(json!({ "type": "mrkdwn", "text": "hi @here", "verbatim": true })), vec![]),
        (section(plain("<!channel>")), vec![]),
    ] {
        assert_eq!(bot.post(content.clone()).await.broadcasts, expected, "{content}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_link_unfurls_unless_both_switches_are_off() {
    let (bot, text) = (Bot::new(), "https://example.com");
    assert!(bot.post(json!({ "text": text, "unfurl_links": false })).await.unfurls);
    assert!(!bot.post(json!({ "text": text, "unfurl_links": false, "unfurl_media": false })).await.unfurls);
}
