use serde_json::json;

use super::*;

fn controls() -> Value {
    json!([{ "type": "actions", "block_id": "b", "elements": [
        { "type": "button", "action_id": "go", "text": plain("Approve"), "value": "yes" },
        { "type": "static_select", "action_id": "pick", "options": [{ "text": plain("Red"), "value": "r" }] },
    ]}])
}

fn open(trigger: &Value) -> Value {
    let input = json!({ "type": "input", "block_id": "b", "label": plain("Why"), "element": { "type": "plain_text_input", "action_id": "a" } });
    json!({ "trigger_id": trigger["trigger_id"], "view": { "type": "modal", "title": plain("Ask"), "submit": plain("Send"), "blocks": [input] } })
}

#[tokio::test(start_paused = true)]
async fn clicks_carry_the_choice_and_only_the_recipient_can_click_an_ephemeral() {
    let bot = Bot::new();
    bot.call("chat.postEphemeral", in_general(json!({ "user": ids::ANA, "blocks": controls() }))).await;
    let message = &bot.slack.ephemerals(ids::ANA)[0];
    assert!(bot.slack.user(ids::BEN).click(message, "Approve").await.is_err());
    for name in ["Approve", "Red"] {
        bot.slack.user(ids::ANA).click(message, name).await.unwrap();
    }
    let clicks = bot.inbox.bodies();
    assert_eq!(clicks[0]["actions"][0]["value"], "yes");
    assert_eq!(clicks[1]["actions"][0]["selected_option"]["value"], "r");
    assert_eq!(
        (&clicks[0]["message"], &clicks[0]["container"]["is_ephemeral"]),
        (&Value::Null, &json!(true))
    );
    assert_eq!(bot.slack.history(ids::GENERAL), []);
}

#[tokio::test(start_paused = true)]
async fn a_trigger_works_once_and_for_three_seconds() {
    let bot = Bot::new();
    for _ in 0..2 {
        bot.slack.user(ids::ANA).shortcut("new").await.unwrap();
    }
    let triggers = bot.inbox.bodies();
    assert_eq!(bot.outcome("views.open", open(&triggers[0])).await, "ok");
    assert_eq!(bot.outcome("views.open", open(&triggers[0])).await, "exchanged_trigger_id");
    pass(4).await;
    assert_eq!(bot.outcome("views.open", open(&triggers[1])).await, "expired_trigger_id");
}

#[tokio::test(start_paused = true)]
async fn a_modal_stays_open_until_the_app_accepts_it() {
    let bot = Bot::new();
    let ana = bot.slack.user(ids::ANA);
    ana.command(ids::GENERAL, "/ask", "").await.unwrap();
    bot.call("views.open", open(&bot.inbox.bodies()[0])).await;
    assert_eq!(ana.submit(&[]).await.unwrap_err().0, "Why is required");
    bot.inbox.answer(200, r#"{"response_action":"errors","errors":{"b":"Too short"}}"#);
    ana.submit_text("no").await.unwrap();
    assert_eq!(bot.slack.modal(ids::ANA).unwrap().errors["b"], "Too short");
    bot.inbox.answer(200, "");
    ana.submit(&[("Why", "because")]).await.unwrap();
    assert!(bot.slack.modal(ids::ANA).is_none());
    assert_eq!(bot.inbox.bodies()[1]["view"]["state"]["values"]["b"]["a"]["value"], "because");
}

#[tokio::test(start_paused = true)]
async fn a_response_url_takes_five_answers_and_no_markdown() {
    let bot = Bot::new();
    bot.slack.user(ids::ANA).command(ids::GENERAL, "/ask", "why").await.unwrap();
    let url = bot.inbox.bodies()[0]["response_url"].as_str().unwrap().to_owned();
    let mut statuses = Vec::new();
    for key in ["markdown_text", "text", "text", "text", "text", "text"] {
        statuses.push(
            bot.send(&url, "application/json", json!({ key: "a" }).to_string()).await.unwrap().status(),
        );
    }
    assert_eq!(statuses, [400, 200, 200, 200, 200, 404]);
    assert_eq!(bot.slack.ephemerals(ids::ANA).len(), 4);
}
