use proptest::prelude::*;
use serde_json::{Value, json};
use threadline_protocol::Audience;

use super::*;

fn with(mut base: Value, changes: Value) -> Value {
    base.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    base
}

fn said(changes: Value) -> Value {
    with(
        json!({"type": "message", "user": "U1", "team": "T1", "channel": "C1", "ts": "100.1", "text": "hi"}),
        changes,
    )
}

fn envelope(event: Value) -> Value {
    json!({
        "type": "event_callback", "team_id": "T1", "api_app_id": "A1", "event_id": "Ev1", "event": event,
        "authorizations": [{"team_id": "T1", "user_id": "UBOT", "is_bot": true}],
    })
}

fn changed(previous: Value, now: Value) -> Value {
    envelope(json!({
        "type": "message", "subtype": "message_changed", "channel": "C1", "ts": "200.1",
        "previous_message": said(previous), "message": said(now),
    }))
}

fn inbound(payload: &Value) -> Inbound<'_> {
    match Payload::read(payload) {
        Payload::Inbound(inbound) => *inbound,
        other => panic!("not inbound: {other:?}"),
    }
}

fn is_ignored(payload: &Value) -> bool {
    matches!(Payload::read(payload), Payload::Ignored(_))
}

fn markdown(message: Value) -> String {
    Message(&message).markdown()
}

fn rich(elements: Value) -> Value {
    json!({"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": elements}]})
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
fn typed_text_is_not_doubled_by_its_rich_text_twin() {
    let mut twin = rich(json!([
        {"type": "user", "user_id": "UBOT"}, {"type": "text", "text": " fix ", "style": {"bold": true}},
        {"type": "link", "url": "https://a.example/?x&y", "text": "this"}, {"type": "usergroup", "usergroup_id": "S1"},
    ]));
    let item = json!({"type": "rich_text_section", "elements": [{"type": "text", "text": "now"}]});
    let list = json!({"type": "rich_text_list", "style": "ordered", "elements": [item]});
    twin["elements"].as_array_mut().unwrap().push(list);
    let message = json!({"text": "<@UBOT> *fix* <https://a.example/?x&amp;y|this> <!subteam^S1|@ops>\na. now", "blocks": [twin]});
    assert_eq!(Message(&message).words("UBOT"), "**fix** [this](https://a.example/?x&y) @ops\na. now");
    assert_eq!(
        markdown(json!({"blocks": [twin]})),
        "<@UBOT> **fix** [this](https://a.example/?x&y)@S1\n1. now"
    );
}

#[test]
fn an_alerts_blocks_are_read_and_its_summary_is_not_repeated() {
    let cell = |text| json!({"type": "raw_text", "text": text});
    let blocks = json!([
        {"type": "header", "text": {"type": "plain_text", "text": "Disk full"}},
        {"type": "section", "fields": [{"type": "mrkdwn", "text": "*Host:* db1"}]},
        {"type": "table", "rows": [[cell("used"), cell("99%")]]},
        {"type": "actions", "elements": [{"type": "button", "text": {"type": "plain_text", "text": "Graph"}, "url": "https://g.example"}]},
    ]);
    assert_eq!(
        markdown(json!({"text": "Disk full", "blocks": blocks})),
        "Disk full\n\n**Host:** db1\n\n| used | 99% |\n\n[Graph](https://g.example)"
    );
}

#[test]
fn attachments_previews_and_forwards_are_read_as_quotes() {
    let attachments = json!([
        {"fields": [{"title": "Env", "value": "prod"}], "fallback": "unused"},
        {"from_url": "https://a.example", "title": "A", "text": "About"},
        {"is_share": true, "author_name": "Ben", "text": "one\ntwo",
         "message_blocks": [{"message": {"blocks": [rich(json!([{"type": "text", "text": "one\ntwo"}]))]}}]},
        {"fallback": "Only this"},
    ]);
    assert_eq!(
        markdown(json!({"text": "See", "attachments": attachments})),
        "See\n\nAttachment:\n> Env: prod\n\nLink preview (https://a.example):\n> A\n> About\n\n\
         Forwarded message from Ben:\n> one\n> two\n\nAttachment:\n> Only this"
    );
}

#[test]
fn blocks_are_read_only_so_deep() {
    let deep = (0..100).fold(json!("deep"), |inner, _| json!({"elements": inner}));
    assert_eq!(markdown(json!({"text": "top", "blocks": [deep]})), "top");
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

/// Runs over a folder of recorded payloads, each named for its kind.
#[test]
fn every_recorded_payload_is_read_as_its_kind() {
    let Some(folder) = std::env::var_os("THREADLINE_SLACK_PAYLOADS") else { return };
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> = paths.filter(|path| path.extension().is_some_and(|it| it == "json")).collect();
    assert!(!paths.is_empty());
    for path in paths {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let Body(mut payload) = Body::parse(&std::fs::read(&path).unwrap()).unwrap();
        // Some recordings are cut down to the fields that they illustrate.
        if name.starts_with("inner_event") {
            payload = envelope(payload);
        } else if name.starts_with("connect_") {
            payload["event"]["ts"] = "100.1".into();
        }
        assert_eq!(describe(&payload), deserved(name), "{name}");
        if let Payload::Inbound(inbound) = Payload::read(&payload) {
            let authorization = &payload["authorizations"][0];
            let named = [
                &authorization["team_id"],
                &authorization["enterprise_id"],
                &payload["view"]["app_installed_team_id"],
            ];
            let expected = first_id(named.into_iter().chain([&payload["team"]["id"], &payload["team_id"]]));
            assert_eq!(Some(inbound.installation), expected, "{name}");
        }
    }
}

fn describe(payload: &Value) -> String {
    let inbound = match Payload::read(payload) {
        Payload::Challenge(_) => return "challenge".into(),
        Payload::Ignored(_) => return "ignored".into(),
        Payload::Inbound(inbound) => inbound,
    };
    let (kind, has_files) = match inbound.kind {
        Kind::Message(message) => {
            assert_eq!(message.markdown(), to_markdown(message.0["text"].as_str().unwrap_or_default()));
            let is_direct = inbound.place.as_ref().unwrap().is_direct_message;
            let kind = if is_direct {
                "dm"
            } else if inbound.mentions_bot() {
                "mention"
            } else {
                "message"
            };
            (kind, !message.files().is_empty())
        }
        Kind::Edit(_) => ("edit", false),
        Kind::Stop => ("stop", false),
        Kind::Uninstall => ("uninstall", false),
        Kind::Event(_) => ("event", false),
        Kind::Interaction(_) => ("interaction", false),
        Kind::Shortcut(_) => ("shortcut", false),
        Kind::Command { .. } => ("command", false),
    };
    let sender = inbound.sender.as_ref();
    let traits = [
        (has_files, " with files"),
        (sender.is_some_and(|it| it.is_bot), " from a bot"),
        (sender.is_some_and(|it| it.is_external), " from outside"),
    ];
    traits.into_iter().filter(|(holds, _)| *holds).fold(kind.to_owned(), |all, (_, words)| all + words)
}

fn deserved(name: &str) -> &'static str {
    let by_part_of_name = [
        ("url_verification", "challenge"),
        ("rate_limited", "ignored"),
        ("user_edit", "edit"),
        ("message_changed", "ignored"),
        ("message_deleted", "ignored"),
        ("own_bot", "ignored"),
        ("bot_message", "message from a bot"),
        ("uninstalled", "uninstall"),
        ("tokens_revoked", "uninstall"),
        ("connect_installed_team", "interaction from outside"),
        ("block_actions", "interaction"),
        ("view_", "interaction"),
        ("shortcut", "shortcut"),
        ("slash_command", "command"),
        ("enterprise_user_team", "mention from outside"),
        ("mention_with_file", "mention with files"),
        ("app_mention", "mention"),
        ("pair_same_post", "mention"),
        ("message_org_wide", "mention"),
        ("message_im", "dm"),
        ("file_share", "message with files"),
        ("message", "message"),
    ];
    by_part_of_name
        .into_iter()
        .find(|(part, _)| name.contains(part))
        .map_or("event", |(_, deserved)| deserved)
}
