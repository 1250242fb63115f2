use std::time::Duration;

use bytes::Bytes;
use threadline_channel::calls::Call;
use threadline_channel::files::{OutgoingFile, UploadedFile};
use threadline_ports::Blobs;
use threadline_protocol::{
    BlobKey, Event, Notice, NoticeKind, Question, QuestionOption, RequestKind, RequestOutcome, RequestRoute,
    TurnId, TurnOutcome,
};
use threadline_simulator::{Fault, TelegramChat, When};
use threadline_telegram::{Address, Control, Press, Prompt, TurnControl, principal};

use threadline_testkit::delivery::*;

const SEND: &str = "sendMessage";
const SEND_RICH: &str = "sendRichMessage";
const TYPING: &str = "sendChatAction";
const ANA: i64 = 42;

/// A session in a forum topic, with a person who has also opened a chat of their own with the bot.
async fn in_topic() -> (Rig, TelegramChat) {
    let mut rig = Rig::new().await;
    let chat = rig.telegram.group(GROUP, ANA).topic(7);
    chat.send("hello").await;
    rig.telegram.private(ANA).send("/start").await;
    rig.session = Address { chat: GROUP, topic: Some(7) }.session();
    (rig, chat)
}

fn texts(chat: &TelegramChat) -> Vec<String> {
    chat.bot_messages().into_iter().map(|message| message.text).collect()
}

/// The injected faults that calls of `method` have met, in order.
fn faults_met(rig: &Rig, method: &str) -> Vec<Fault> {
    rig.telegram.calls(method).into_iter().filter_map(|call| call.fault).collect()
}

fn opened(kind: RequestKind) -> Event {
    Event::RequestOpened(request(kind, principal(ANA), RequestRoute::Thread))
}

#[tokio::test(start_paused = true)]
async fn a_turn_shows_typing_and_replies_in_its_topic_for_two_writes() {
    let (mut rig, chat) = in_topic().await;
    rig.enqueue(received()).await;
    rig.settle().await;
    rig.turn("<b>plain</b>").await;
    rig.local.probe.take_counts();
    rig.settle().await;
    assert_eq!(texts(&chat), ["<b>plain</b>"]);
    assert_eq!((rig.telegram.call_count("sendChatAction"), rig.local.probe.counts().total), (1, 2));
    assert!(rig.telegram.refused_calls().is_empty());
}

#[tokio::test(start_paused = true)]
async fn twenty_thousand_emoji_arrive_whole_and_in_order_through_a_rate_limit_and_a_kill() {
    let (mut rig, chat) = in_topic().await;
    let text: String = ('😀'..='🙏').cycle().take(20_000).collect();
    rig.telegram.inject(SEND, Fault::Hang, When::Nth(3));
    rig.telegram.inject(SEND, Fault::RateLimited(7), When::Nth(6));
    rig.turn(&text).await;
    rig.kill_and_restart().await;
    rig.settle().await;
    assert!(texts(&chat).concat() == text);
    assert_eq!(faults_met(&rig, SEND), [Fault::Hang, Fault::RateLimited(7)]);
    let calls = rig.telegram.calls(SEND);
    let limited = calls.iter().position(|call| call.fault == Some(Fault::RateLimited(7))).unwrap();
    assert!((calls[limited + 1].at - calls[limited].at).as_secs() >= 7);
}

#[tokio::test(start_paused = true)]
async fn a_refused_reply_is_reported_in_telegrams_name() {
    let (mut rig, chat) = in_topic().await;
    rig.telegram.inject(SEND, Fault::Refuse("Bad Request: nope"), When::Next(1));
    rig.turn("Lost").await;
    rig.settle().await;
    assert!(texts(&chat)[0].starts_with("I finished, but couldn't deliver my answer in Telegram"));
    assert_eq!(rig.local.turns.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_approval_shows_its_whole_input_and_loses_its_buttons_when_it_ends() {
    let (mut rig, chat) = in_topic().await;
    rig.show([started(), opened(approval(&"§".repeat(9_000)))]).await;
    assert_eq!(texts(&chat).concat().matches('§').count(), 9_000);
    let prompt = chat.bot_messages().pop().unwrap();
    assert_eq!(prompt.buttons(), ["Approve", "Deny"]);
    let control = Control::decode(
        prompt.reply_markup.unwrap()["inline_keyboard"][0][0]["callback_data"].as_str().unwrap(),
    )
    .unwrap();
    assert_eq!((control.address.session(), control.press), (rig.session.clone(), Press::Approve));

    rig.show([closed(RequestOutcome::Approved { by: principal(ANA) })]).await;
    let [record] = &chat.bot_messages()[..] else { panic!() };
    assert!(record.buttons().is_empty() && record.text.ends_with("Approved by User 42 (@user42)"));
    assert!(record.text.starts_with("Deploy\n\nservice: \"§§"), "{}", record.text);
}

#[tokio::test(start_paused = true)]
async fn a_free_text_question_forces_a_reply_that_names_it() {
    let (mut rig, chat) = in_topic().await;
    rig.show([opened(RequestKind::Question(Question {
        prompt: "Which?".into(),
        options: Vec::new(),
        free_text: true,
    }))])
    .await;
    let prompt = chat.bot_messages().remove(0);
    assert!(Prompt::read(&prompt.text).is_some() && prompt.reply_markup.unwrap()["force_reply"] == true);
    rig.show([closed(RequestOutcome::Withdrawn)]).await;
    assert_eq!(texts(&chat), ["Which?\n\nNo longer needed"]);
}

#[tokio::test(start_paused = true)]
async fn links_and_notices_go_only_to_the_persons_own_chat() {
    let (mut rig, chat) = in_topic().await;
    let notice =
        Notice { to: principal(ANA), kind: NoticeKind::NoLongerOpen, reply_to: Some(format!("{GROUP}:7")) };
    rig.show([opened(sign_in()), Event::Notice(notice)]).await;
    assert_eq!(texts(&chat), ["Paused: waiting for User 42 (@user42) to connect Linear…"]);
    let [link, notice] = &rig.telegram.private(ANA).bot_messages()[..] else { panic!() };
    assert!(link.buttons() == ["Connect", "Cancel"] && notice.text.contains("no longer open"));
}

#[tokio::test(start_paused = true)]
async fn a_reply_follows_its_group_into_a_supergroup() {
    let (mut rig, _) = in_topic().await;
    rig.session = Address { chat: MIGRATED_GROUP, topic: None }.session();
    rig.turn("Moved").await;
    rig.settle().await;
    assert_eq!(texts(&rig.telegram.group(GROUP, ANA)), ["Moved"]);
}

#[tokio::test(start_paused = true)]
async fn every_option_can_be_read_and_chosen() {
    let (mut rig, chat) = in_topic().await;
    let long = "x".repeat(70);
    let labels = [" ".to_owned(), long.clone()].into_iter().chain((0..100).map(|number| number.to_string()));
    let options = labels.map(|label| QuestionOption { label, description: None }).collect();
    rig.show([opened(RequestKind::Question(Question {
        prompt: "Which?".into(),
        options,
        free_text: false,
    }))])
    .await;
    let prompt = chat.bot_messages().remove(0);
    assert_eq!(prompt.buttons()[..2], ["Option 1", &long]);
    assert!(prompt.text.contains("Reply to this message"), "two options have no button");
}

#[tokio::test(start_paused = true)]
async fn a_private_request_is_retired_even_if_the_group_refused_its_note() {
    let (mut rig, chat) = in_topic().await;
    rig.telegram.inject(SEND, Fault::Refuse("Bad Request: TOPIC_CLOSED"), When::Nth(2));
    rig.show([opened(sign_in()), closed(RequestOutcome::Withdrawn)]).await;
    let [link] = &rig.telegram.private(ANA).bot_messages()[..] else { panic!() };
    assert!(link.buttons().is_empty() && texts(&chat).is_empty());
    assert_eq!(faults_met(&rig, SEND).len(), 1);
}

const FORMATTED: &str = "## Totals\n\n- **Tea**: 3";

#[tokio::test(start_paused = true)]
async fn a_formatted_reply_is_a_rich_message() {
    let (mut rig, chat) = in_topic().await;
    rig.show([started(), reply(FORMATTED)]).await;
    let [sent] = &chat.bot_messages()[..] else { panic!() };
    assert_eq!(sent.html.as_deref(), Some("<h2>Totals</h2><ul><li><b>Tea</b>: 3</li></ul>"));
    assert!(rig.telegram.refused_calls().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_server_without_rich_messages_gets_readable_text() {
    let (mut rig, chat) = in_topic().await;
    rig.telegram.withdraw_rich_messages();
    rig.show([started(), reply(FORMATTED)]).await;
    assert_eq!(texts(&chat), ["Totals\n\n• Tea: 3"]);
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_began_as_plain_text_does_not_also_come_as_a_rich_message() {
    let (mut rig, chat) = in_topic().await;
    rig.telegram.inject(SEND_RICH, Fault::Refuse("Bad Request: RICH_MESSAGE_EMAIL_INVALID"), When::Next(1));
    rig.telegram.inject(SEND, Fault::RateLimited(1), When::Nth(2));
    rig.show([started(), reply(&format!("**{}**", "§".repeat(5000)))]).await;
    assert_eq!(texts(&chat).concat(), "§".repeat(5000));
    assert_eq!((faults_met(&rig, SEND_RICH).len(), faults_met(&rig, SEND).len()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn typing_is_not_repeated_while_it_shows_or_during_a_rate_limit() {
    let (mut rig, _) = in_topic().await;
    rig.telegram.inject(TYPING, Fault::RateLimited(20), When::Nth(2));
    for _ in 0..300 {
        rig.show([]).await;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let calls = rig.telegram.calls(TYPING);
    let gaps: Vec<_> = calls.windows(2).map(|pair| (pair[1].at - pair[0].at).as_secs()).collect();
    assert_eq!(gaps, [3, 20, 3, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_name_comes_from_the_persons_own_chat_where_the_group_does_not_give_it() {
    let (mut rig, chat) = in_topic().await;
    rig.telegram.private(43);
    rig.show([started(), Event::Stopped { by: principal(43) }, Event::Stopped { by: principal(44) }]).await;
    assert_eq!(texts(&chat), ["Stopped by User 43 (@user43).", "Stopped by user 44."]);
}

#[tokio::test(start_paused = true)]
async fn a_sleep_can_be_stopped_and_a_failure_tried_again() {
    let (mut rig, chat) = in_topic().await;
    let controls = || {
        let data = |markup: serde_json::Value| {
            TurnControl::decode(markup["inline_keyboard"][0][0]["callback_data"].as_str()?)
        };
        chat.bot_messages().into_iter().map(|it| it.reply_markup.and_then(data)).collect::<Vec<_>>()
    };
    let until = rig.now() + Duration::from_secs(600);
    rig.show_in("a", [start_of("a", principal(ANA)), Event::Sleeping { until }]).await;
    assert_eq!(controls(), [Some(TurnControl::Stop(TurnId::new("a")))]);
    rig.show_in("a", [end_of("a", failed())]).await;
    assert_eq!(controls(), [Some(TurnControl::Retry(TurnId::new("a")))]);
    rig.show_in("b", [start_of("b", principal(ANA)), end_of("b", TurnOutcome::Silent)]).await;
    assert_eq!(controls(), [None]);
}

#[tokio::test(start_paused = true)]
async fn a_picture_goes_as_a_photo_and_whatever_cannot_as_a_document() {
    let (rig, chat) = in_topic().await;
    let png = Bytes::from_static(b"\x89PNG\r\n\x1a\n\0");
    rig.telegram.inject("sendPhoto", Fault::Refuse("Bad Request: PHOTO_INVALID_DIMENSIONS"), When::Nth(2));
    let files = [
        ("chart.png", png.clone(), true),
        ("wide.png", png, false),
        ("größe 1.csv", "a\r\n--b".into(), false),
    ];
    for (name, content, is_photo) in files {
        let blob = BlobKey::new(format!("{}file", rig.session.blob_prefix()));
        rig.local.blobs.put(&blob, content.clone()).await.unwrap();
        let file = OutgoingFile {
            name: name.into(),
            blob,
            comment: Some("**Here** it is".into()),
            sent_at: Default::default(),
        };
        let call = Call::SendFile { session: rig.session.clone(), key: name.into(), file };
        for _repeat in 0..2 {
            rig.ask::<UploadedFile>(call.clone()).await.unwrap();
        }
        let sent = chat.bot_messages().pop().unwrap();
        let file = sent.file.unwrap();
        assert_eq!(
            (&*sent.text, &*file.name, file.content, file.is_photo),
            ("Here it is", name, content, is_photo)
        );
    }
    assert_eq!(chat.bot_messages().len(), 3);
}
