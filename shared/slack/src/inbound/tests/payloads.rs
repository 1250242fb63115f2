use proptest::prelude::*;
use threadline_protocol::Audience;

use super::*;

fn is_ignored(payload: &Value) -> bool {
    matches!(Payload::read(payload), Payload::Ignored(_))
}

fn changed(previous: Value, now: Value) -> Value {
    envelope(json!({
        "type": "message", "subtype": "message_changed", "channel": "C1", "ts": "200.1",
        "previous_message": said(previous), "message": said(now),
    }))
}

#[test]
fn both_copies_of_a_mention_are_the_same_input() {
    let message = envelope(said(json!({"text": "<@UBOT> hi", "channel_type": "channel"})));
    let mention = with(
        envelope(said(json!({"type": "app_mention", "text": "<@UBOT> hi"}))),
        json!({"event_id": "Ev2"}),
    );
    let (message, mention) = (inbound(&message), inbound(&mention));
    assert!(message.mentions_bot() && mention.mentions_bot());
    assert_eq!((&message.key, message.dedup("default")), (&mention.key, mention.dedup("default")));
    assert_ne!(message.dedup("default"), message.dedup("support"));
}

#[test]
fn a_copy_that_will_be_ignored_does_not_hide_the_mention_in_the_queue() {
    let mention =
        with(envelope(said(json!({"type": "app_mention"}))), json!({"is_ext_shared_channel": true}));
    let unaddressed = envelope(said(json!({})));
    let homeless = with(
        envelope(said(json!({"text": "<@UBOT>", "team": null}))),
        json!({"is_ext_shared_channel": true}),
    );
    for copy in [unaddressed, homeless] {
        assert_ne!(inbound(&copy).dedup("default"), inbound(&mention).dedup("default"));
    }
}

#[test]
fn a_thread_is_one_group_and_its_neighbour_another() {
    let group = |changes| inbound(&envelope(said(changes))).group("default");
    assert_eq!(group(json!({})), group(json!({"ts": "100.2", "thread_ts": "100.1"})));
    assert_ne!(group(json!({})), group(json!({"ts": "100.2"})));
}

#[test]
fn own_posts_unfurls_deletions_and_joins_never_matter() {
    let unfurled =
        json!({"attachments": [{"from_url": "https://a.example", "title": "A"}], "edited": {"ts": "1.0"}});
    for payload in [
        envelope(said(json!({"user": "UBOT"}))),
        envelope(said(json!({"user": null, "bot_id": "B1", "app_id": "A1"}))),
        changed(json!({"user": "UBOT"}), json!({"user": "UBOT", "text": "new"})),
        changed(json!({}), unfurled),
        changed(json!({}), json!({"subtype": "tombstone", "text": "gone"})),
        envelope(said(json!({"subtype": "message_deleted"}))),
        envelope(said(
            json!({"type": "app_mention", "subtype": "channel_join", "text": "<@UBOT> has joined"}),
        )),
    ] {
        assert!(is_ignored(&payload), "{payload}");
    }
}

#[test]
fn an_unknown_subtype_or_block_loses_nothing() {
    let blocks = json!([7, {"type": "hologram", "title": {"type": "plain_text", "text": "Look"}}, {"type": "section", "text": 3}]);
    for subtype in ["file_share", "thread_broadcast", "from_the_future"] {
        let payload = envelope(said(json!({"subtype": subtype, "blocks": blocks, "files": "odd"})));
        let Kind::Message(message) = inbound(&payload).kind else { panic!("{subtype}") };
        assert_eq!(message.markdown(), "hi\n\nLook");
    }
}

#[test]
fn an_edit_belongs_to_the_message_and_not_to_the_change() {
    let (first, second) =
        (changed(json!({}), json!({"text": "a"})), changed(json!({"text": "a"}), json!({"text": "b"})));
    let edit = inbound(&first);
    assert!(matches!(edit.kind, Kind::Edit(_)));
    assert_ne!(edit.key, inbound(&second).key);
    assert_eq!(edit.place.unwrap().thread_ts.as_deref(), Some("100.1"));
}

#[test]
fn a_quoted_or_typed_mention_is_no_mention() {
    let typed =
        json!({"text": "&lt;@UBOT&gt;", "blocks": [rich(json!([{"type": "text", "text": "<@UBOT>"}]))]});
    for changes in [typed, json!({"attachments": [{"text": "<@UBOT>"}]}), json!({"text": "<@UBOT2>"})] {
        assert!(!inbound(&envelope(said(changes))).mentions_bot());
    }
    let in_block =
        json!({"blocks": [{"type": "section", "text": {"type": "mrkdwn", "text": "<@UBOT|bot>"}}]});
    assert!(inbound(&envelope(said(in_block))).mentions_bot());
}

#[test]
fn the_audience_comes_from_the_event() {
    for (changes, audience) in [
        (json!({"channel_type": "channel"}), Audience::Public),
        (json!({"channel_type": "group"}), Audience::Private),
        (json!({"channel_type": "mpim"}), Audience::Private),
        (json!({"channel": "D1"}), Audience::Private),
        (json!({}), Audience::Unknown),
    ] {
        assert_eq!(inbound(&envelope(said(changes))).place.unwrap().audience, audience);
    }
}

#[test]
fn a_guest_is_external_and_a_colleague_in_a_sister_workspace_is_not() {
    let is_external = |home: &str, enterprise: Option<&str>, is_shared: bool| {
        let authorizations = json!([{"team_id": "T1", "enterprise_id": enterprise, "user_id": "UBOT"}]);
        let changes =
            json!({"team_id": "T9", "authorizations": authorizations, "is_ext_shared_channel": is_shared});
        let payload = with(envelope(said(json!({"user_team": home}))), changes);
        let inbound = inbound(&payload);
        assert_eq!(inbound.installation, "T1");
        inbound.sender.unwrap().is_external
    };
    assert!(
        is_external("T9", None, true)
            && is_external("T9", None, false)
            && is_external("T9", Some("E1"), true)
    );
    assert!(!is_external("T1", None, true) && !is_external("E1", Some("E1"), true));
    assert!(!is_external("T2", Some("E1"), false));
}

#[test]
fn only_the_loss_of_a_bot_token_is_an_uninstall() {
    let revoked = |tokens| envelope(json!({"type": "tokens_revoked", "tokens": tokens}));
    assert!(matches!(inbound(&revoked(json!({"bot": ["UBOT"]}))).kind, Kind::Uninstall));
    assert!(matches!(inbound(&revoked(json!({"oauth": ["U1"]}))).kind, Kind::Event("tokens_revoked")));
}

#[test]
fn an_id_that_could_bend_an_address_is_refused() {
    for changes in [json!({"channel": "C1:x"}), json!({"ts": "1/task_1"}), json!({"ts": "@abc"})] {
        assert!(is_ignored(&envelope(said(changes))));
    }
}

#[test]
fn forms_and_json_become_one_object_and_anything_else_is_malformed() {
    assert_eq!(Body::parse(b"payload=%7B%22a%22%3A%22b+%2B%22%7D").unwrap().0, json!({"a": "b +"}));
    assert_eq!(Body::parse(b"command=%2Fask&text=").unwrap().0, json!({"command": "/ask", "text": ""}));
    for body in ["", "{", "[]", "null", "payload=3", "a=b", &"{\"a\":".repeat(10_000)] {
        assert_eq!(Body::parse(body.as_bytes()).unwrap_err(), MalformedBody);
    }
}

#[test]
fn half_an_emoji_costs_only_itself() {
    let body = Body::parse(br#"{"text": "\ud83d\ude00 \\ud83d \ud83d"}"#).unwrap();
    assert_eq!(body.0["text"], "😀 \\ud83d \u{fffd}");
}

fn any_json() -> impl Strategy<Value = Value> {
    let names =
        "type|text|elements|blocks|style|rows|url|user|ts|message|files|attachments|fields|subtype|indent";
    let leaves = prop_oneof![
        Just(Value::Null),
        any::<u64>().prop_map(Value::from),
        "rich_text(_list|_quote)?|mrkdwn|table|message_changed|[a é*<>\n]{0,6}".prop_map(Value::from),
    ];
    leaves.prop_recursive(5, 40, 5, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((names, inner), 0..5).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_mention_survives_whatever_else_it_carries(blocks in any_json(), attachments in any_json(), files in any_json()) {
        let extras = json!({"text": "<@UBOT> needle", "blocks": [blocks], "attachments": [attachments], "files": [files]});
        let payload = envelope(said(extras));
        let inbound = inbound(&payload);
        let Kind::Message(message) = inbound.kind else { panic!("not a message") };
        prop_assert!(inbound.mentions_bot() && message.markdown().starts_with("<@UBOT> needle"));
    }
}
