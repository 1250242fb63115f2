use serde_json::{Value, json};
use threadline_channel::calls::DeliveryError;
use threadline_protocol::{Choice, Dispatched, InputBody, RequestId, Stop, TurnId};
use threadline_telegram::{Address, Call as TelegramCall, Control, Press, Prompt, TurnControl};
use threadline_testkit::admit::*;
use threadline_turn::Hooks;
use threadline_turn::hooks::Verdict;

const ALLOW: &str = "[telegram]\nallow = [7]";
const PRIVATE: &str = "telegram:7:0";
const GROUP: &str = "telegram:-5:0";

fn reply_to(bot: i64, text: &str) -> Value {
    json!({"reply_to_message": {"from": {"id": bot, "is_bot": true, "first_name": "Bot"}, "text": text}})
}

#[tokio::test(start_paused = true)]
async fn only_people_whom_the_author_admits_are_answered() {
    for (settings, calls) in
        [("", 0), ("[telegram]\nallow = [8]", 0), (ALLOW, 3), ("[telegram]\nallow = \"anyone\"", 3)]
    {
        assert_eq!(Rig::new(settings).chat(1, 7, json!({})).await, calls, "{settings}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_says_when_who_and_where_without_a_look_up() {
    let rig = Rig::new(ALLOW);
    let message = json!({
        "date": 1_700_000_000, "text": "/ask Ben",
        "from": {"id": 7, "first_name": "Ana", "last_name": "Ortiz", "username": "ana"},
        "entities": [{"type": "text_mention", "user": {"id": 8, "first_name": "Ben"}}],
    });
    for (id, chat, readers) in [
        (1, json!({"id": -5, "title": "Ops"}), "private: this channel's members"),
        (2, json!({"id": -5, "title": "Ops", "username": "ops"}), "public: anyone"),
    ] {
        rig.chat(id, -5, with(message.clone(), json!({"chat": chat}))).await;
        let attributes = rig
            .messages(GROUP)
            .await
            .into_iter()
            .find(|it| it.post.id.as_str() == id.to_string())
            .unwrap()
            .post
            .attributes;
        for (name, value) in [
            ("time", "2023-11-14T22:13:20+00:00"),
            ("sender_name", "Ana Ortiz"),
            ("sender_username", "ana"),
            ("name_of_8", "Ben"),
            ("channel_name", "Ops"),
            ("readers", readers),
        ] {
            assert!(attributes.contains(&(name.into(), value.into())), "{name} in {attributes:?}");
        }
    }
    assert_eq!(rig.chat(3, 7, json!({})).await, 3);
    let attributes = &rig.messages(PRIVATE).await[0].post.attributes;
    assert!(attributes.contains(&("readers".into(), "private: a direct message".into())));
}

#[tokio::test(start_paused = true)]
async fn a_redelivered_update_gives_one_input() {
    let rig = Rig::new(ALLOW);
    rig.chat(1, 7, json!({})).await;
    rig.chat(1, 7, json!({})).await;
    assert_eq!(rig.messages(PRIVATE).await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_group_is_answered_only_by_command_mention_or_reply_to_the_bot() {
    let rig = Rig::new(ALLOW);
    let text = |text| json!({"text": text});
    let ignored = [
        text("hi"),
        text("/ask@other_bot hi"),
        text("/stop@other_bot"),
        text("@other_bot"),
        reply_to(8, "x"),
    ];
    let answered = [text("/ask hi"), text("/ask@Line_Bot hi"), text("@line_bot hi"), reply_to(9, "Done.")];
    for (id, changes) in (1..).zip(ignored.into_iter().chain(answered)) {
        rig.chat(id, -5, changes).await;
    }
    let messages = rig.messages(GROUP).await;
    assert_eq!(messages.iter().map(|it| it.post.id.as_str()).collect::<Vec<_>>(), ["6", "7", "8", "9"]);
    assert_eq!((rig.inputs(GROUP).await.len(), messages[2].words()), (4, "hi"));
    assert_eq!(
        (&*messages[3].post.text, &messages[3].replies_to),
        ("hi\n\nIn reply to Bot:\n> Done.", &None)
    );
    assert_eq!(rig.calls(), [Asked::Telegram(TelegramCall::Identify)]);
}

#[tokio::test(start_paused = true)]
async fn a_mention_waits_for_as_long_as_the_bots_name_cannot_be_had() {
    let (rig, failures) = (Rig::new(ALLOW), std::cell::Cell::new(0));
    rig.script(move |_| {
        failures.update(|count| count + 1);
        (failures.get() <= 30).then(|| Err(DeliveryError::Transient("down".into())))
    });
    let entities = json!([{"type": "mention", "offset": 0, "length": 9}]);
    rig.chat(1, -5, json!({"text": "@line_bot hi", "entities": entities})).await;
    assert_eq!((rig.calls().len(), rig.wakes().len()), (31, 1));
}

#[tokio::test(start_paused = true)]
async fn a_group_that_had_a_conversation_is_told_that_its_supergroup_starts_afresh() {
    let rig = Rig::new(ALLOW);
    rig.chat(1, -5, json!({"text": "/ask hi"})).await;
    for (id, from) in [(2, -5), (3, -6)] {
        rig.chat(id, -1000 + from, json!({"text": null, "migrate_from_chat_id": from})).await;
    }
    assert!(matches!(rig.dispatched()[..], [Dispatched::Received { .. }, Dispatched::Post { .. }]));
}

#[tokio::test(start_paused = true)]
async fn each_forum_topic_is_its_own_session() {
    let rig = Rig::new(ALLOW);
    rig.chat(1, -5, json!({"text": "/ask", "message_thread_id": 3, "is_topic_message": true})).await;
    assert_eq!(rig.wakes()[0].session.as_str(), "telegram:-5:3");
}

#[tokio::test(start_paused = true)]
async fn stop_reset_and_start_never_reach_the_model() {
    let rig = Rig::new(ALLOW);
    for (id, command) in (1..).zip(["/start", "/stop", "/reset@line_bot"]) {
        rig.chat(id, 7, json!({"text": command})).await;
    }
    let [InputBody::Stop(stop), InputBody::Reset] = &rig.inputs(PRIVATE).await[..] else { panic!() };
    assert_eq!((stop.by.as_str(), &stop.turn), ("telegram:7", &None));
    assert!(matches!(rig.dispatched()[..], [Dispatched::Post { .. }, Dispatched::Post { .. }]));
}

#[tokio::test(start_paused = true)]
async fn the_bare_word_stops_only_when_it_is_addressed_to_the_bot() {
    let rig = Rig::new(ALLOW);
    for (id, text) in (1..).zip(["stop", "@line_bot Cancel!", "@line_bot stop the db"]) {
        rig.chat(id, -5, json!({"text": text})).await;
    }
    assert!(matches!(rig.inputs(GROUP).await[..], [InputBody::Stop(_), InputBody::Message(_)]));
}

#[tokio::test(start_paused = true)]
async fn another_bots_command_starts_no_turn_in_a_group() {
    let rig = Rig::new(ALLOW);
    rig.chat(1, -5, json!({"text": "/weather Paris"})).await;
    rig.chat(2, -5, json!({"text": "/weather@line_bot Paris"})).await;
    rig.chat(3, 7, json!({"text": "/weather Paris"})).await;
    let ids = |messages: Vec<_>| {
        Vec::from_iter(messages.into_iter().map(|it: threadline_protocol::Message| it.post.id.to_string()))
    };
    assert_eq!([ids(rig.messages(GROUP).await), ids(rig.messages(PRIVATE).await)], [["2"], ["3"]]);
}

#[tokio::test(start_paused = true)]
async fn a_rich_message_that_mentions_the_bot_is_answered() {
    let rig = Rig::new(ALLOW);
    let text = json!([{"type": "mention", "text": "@line_bot", "username": "line_bot"}, " hi"]);
    let rich = json!({"blocks": [{"type": "paragraph", "text": text}]});
    rig.chat(1, -5, json!({"text": null, "rich_message": rich})).await;
    assert_eq!(rig.messages(GROUP).await[0].words(), "hi");
}

#[tokio::test(start_paused = true)]
async fn stop_names_its_turn_and_try_again_counts_once_however_often_it_is_pressed() {
    let (rig, turn) = (Rig::new(ALLOW), TurnId::new("0123456789ab"));
    rig.press(1, 7, &TurnControl::Stop(turn.clone()).encode()).await;
    for (id, user) in [(2, 8), (3, 7), (4, 7)] {
        rig.press(id, user, &TurnControl::Retry(turn.clone()).encode()).await;
    }
    let inputs = rig.inputs(GROUP).await;
    assert_eq!(inputs.len(), 2);
    assert!(
        inputs
            .iter()
            .any(|it| matches!(it, InputBody::Stop(Stop { turn: Some(named), .. }) if *named == turn))
    );
    let again = rig.messages(GROUP).await.remove(0);
    assert_eq!((again.principal.as_str(), again.post.id.as_str()), ("telegram:7", "retry:0123456789ab"));
}

#[tokio::test(start_paused = true)]
async fn a_reply_to_a_prompt_names_its_request_wherever_the_prompt_was_shown() {
    let (rig, request) = (Rig::new(ALLOW), RequestId::of("call", 0));
    for (id, elsewhere) in [(1, None), (2, Some(Address { chat: -5, topic: None }))] {
        let prompt = Prompt { request: request.clone(), elsewhere };
        rig.chat(id, 7, reply_to(9, &format!("Why?\n{}", prompt.last_line()))).await;
    }
    let [message] = &rig.messages(PRIVATE).await[..] else { panic!("not one message") };
    assert_eq!((&*message.post.text, &message.replies_to), ("hi", &Some(request)));
    assert!(
        matches!(&rig.inputs(GROUP).await[..], [InputBody::Answer(it)] if it.choice == Choice::Text("hi".into()))
    );
}

#[tokio::test(start_paused = true)]
async fn every_press_is_acknowledged_and_only_an_admitted_persons_counts() {
    let hooks =
        Hooks::new().on_callback_query(|context, query| async move { Ok(context.post(query.data).await?) });
    let rig = Rig::with_hooks(ALLOW, hooks);
    let address = Address { chat: -5, topic: None };
    let approve = Control { address, request: RequestId::of("call", 0), press: Press::Approve }.encode();
    rig.press(1, 8, &approve).await;
    rig.press(2, 7, &approve).await;
    rig.press(3, 7, "vote").await;
    assert!(
        matches!(&rig.inputs(GROUP).await[..], [InputBody::Answer(it)] if it.by.as_str() == "telegram:7")
    );
    assert!(matches!(&rig.dispatched()[..], [Dispatched::Post { markdown, .. }] if markdown == "vote"));
    assert!(matches!(
        rig.calls()[..],
        [
            Asked::Telegram(TelegramCall::AnswerCallback { text: Some(_), .. }),
            Asked::Telegram(TelegramCall::AnswerCallback { text: None, .. }),
            Asked::Telegram(TelegramCall::AnswerCallback { text: None, .. })
        ]
    ));
}

#[tokio::test(start_paused = true)]
async fn a_photo_meets_the_same_hooks_and_arrives_as_an_attachment() {
    let hooks = Hooks::new().on_direct_message(|context, message| async move {
        Ok(Verdict::accept().with_context(format!("{} {}", message.platform, context.account().is_none())))
    });
    let rig = Rig::with_hooks(ALLOW, hooks);
    rig.chat(1, 7, json!({"text": null, "photo": [{"file_id": "p"}]})).await;
    let message = &rig.messages(PRIVATE).await[0];
    assert_eq!((&*message.attachments[0].name, &*message.context[0]), ("photo.jpg", "Telegram true"));
}
