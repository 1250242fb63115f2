use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use threadline_channel::calls::{Call, DeliveryError};
use threadline_channel::controls::TurnButton;
use threadline_local_ports::{Fault, QueueSpec, Verdict};
use threadline_protocol::{
    Alarm, Audience, Choice, Dispatched, InputBody, Intake, Message, Origin, SessionId, TurnId, Wake, wire,
};
use threadline_slack::calls::Call as SlackCall;
use threadline_testkit::admit::*;
use threadline_turn::Hooks;

#[tokio::test(start_paused = true)]
async fn a_known_persons_mention_is_stored_shown_and_woken_in_three_calls() {
    let rig = Rig::new("").acquainted().await;
    assert_eq!(rig.slack(&mention(json!({}))).await, 3);
    let [message] = &rig.messages(THREAD).await[..] else { panic!("not one message") };
    assert_eq!((&*message.post.text, message.words()), ("<@UBOT> **hi**", "**hi**"));
    assert_eq!(
        (message.principal.as_str(), message.origin, message.audience),
        ("slack:T1:U1", Origin::Person, Audience::Public)
    );
    assert_eq!(
        json!(message.post.attributes),
        json!([
            ["sender", "U1"],
            ["bot", "UBOT"],
            ["mentioned", "true"],
            ["channel", "C1"],
            ["ts", "100.1"],
            ["time", "1970-01-01T09:01:40+09:00"],
            ["weekday", "Thursday"],
            ["sender_name", "Name of U1"],
            ["timezone", "Asia/Tokyo"],
            ["channel_name", "general"],
            ["readers", "public: everyone in the workspace"],
        ])
    );
    assert!(matches!(rig.dispatched()[..], [Dispatched::Received { .. }]));
    assert!(matches!(rig.wakes()[..], [Wake { status_shown: true, .. }]));
}

/// How many AWS calls stand in sequence between a payload and its wake-up, when each takes one second.
async fn calls_before_the_wake_up(rig: &Rig, payload: &Value) -> u64 {
    rig.enqueue("group", wire::encode(&rig.slack_intake(payload))).await;
    rig.local.probe.set_hook(|_| Verdict { delay_before: Duration::from_secs(1), ..Verdict::default() });
    let began = rig.local.clock.now();
    rig.settle().await;
    rig.local.probe.clear_hook();
    let wake: Wake = wire::decode(&rig.local.runs.drain()[0].body).unwrap();
    wake.sent_at.since(began).as_secs()
}

#[tokio::test(start_paused = true)]
async fn only_a_stranger_waits_for_a_name_and_old_answers_are_renewed_afterwards() {
    let rig = Rig::new("");
    let mut depths = Vec::new();
    for (ts, idle_secs) in [("100.1", 0), ("100.2", 0), ("100.3", 7200), ("100.4", 0)] {
        tokio::time::sleep(Duration::from_secs(idle_secs)).await;
        depths.push(calls_before_the_wake_up(&rig, &mention(json!({"ts": ts}))).await);
        let renamed = json!({"people": [{"Ok": {"name": "Renamed", "is_guest": false}}], "channel": null});
        rig.script(move |call| {
            matches!(call, Asked::Slack(SlackCall::Names { .. })).then(|| Ok(renamed.clone()))
        });
    }
    // Storing the message and showing the status are the two that every message has.
    assert_eq!(depths, [3, 2, 2, 2]);
    for (ts, name) in [("100.3", "Name of U1"), ("100.4", "Renamed")] {
        let message = &rig.messages(&format!("slack:default:T1:C1:{ts}")).await[0];
        assert!(message.post.attributes.contains(&("sender_name".into(), name.into())), "{ts}");
    }
}

#[tokio::test(start_paused = true)]
async fn whichever_call_fails_in_a_storm_the_cap_holds_and_one_notice_goes_out() {
    let settings = "[slack.channels.C1]\nrespond = \"all\"\nmax_turns_per_10_minutes = 2";
    // Gives whether the storm made as many calls as it takes to reach the fault.
    let storm = async |nth: u64, fault: Fault| {
        let rig = Rig::new(settings);
        for ts in ["100.1", "100.2", "100.3", "100.4"] {
            rig.enqueue(ts, wire::encode(&rig.slack_intake(&said(json!({"ts": ts}))))).await;
        }
        let made = Arc::new(AtomicU64::new(0));
        let counted = made.clone();
        rig.local.probe.set_hook(move |_| Verdict {
            fault: (counted.fetch_add(1, Ordering::SeqCst) == nth).then_some(fault),
            // With a delay, all four read the count before any of them writes it.
            delay_before: Duration::from_millis(5),
            ..Verdict::default()
        });
        rig.settle().await;
        let has_fired = made.load(Ordering::SeqCst) > nth;
        let woken = BTreeSet::from_iter(rig.wakes().into_iter().map(|wake| wake.session.to_string()));
        let notices = rig.dispatched().into_iter().filter_map(|dispatched| match dispatched {
            Dispatched::Post { key, .. } => Some(key.to_string()),
            _ => None,
        });
        assert_eq!((woken.len(), BTreeSet::from_iter(notices).len()), (2, 1), "call {nth}, {fault:?}");
        has_fired
    };
    for fault in [Fault::Before, Fault::After] {
        let mut nth = 0;
        while storm(nth, fault).await {
            nth += 1;
        }
        assert!(nth >= 8, "only {nth} calls met {fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_direct_message_needs_no_mention() {
    let rig = Rig::new("").acquainted().await;
    assert_eq!(rig.slack(&said(json!({"channel": "D1", "channel_type": "im"}))).await, 3);
    assert_eq!(rig.messages("slack:default:T1:D1:100.1").await[0].audience, Audience::Private);
}

#[tokio::test(start_paused = true)]
async fn a_copy_two_days_later_only_wakes_the_session() {
    let rig = Rig::new("");
    rig.slack(&mention(json!({}))).await;
    tokio::time::sleep(Duration::from_secs(48 * 3600)).await;
    rig.slack(&mention(json!({"type": "app_mention"}))).await;
    assert_eq!((rig.inputs(THREAD).await.len(), rig.dispatched().len(), rig.wakes().len()), (1, 1, 2));
}

#[tokio::test(start_paused = true)]
async fn whichever_call_fails_the_message_is_stored_once_and_its_session_woken() {
    let slow = with(in_thread("100.2"), json!({"files": [{"id": "F1"}], "parent_user_id": null}));
    for payload in [mention(json!({})), mention(slow)] {
        let calls = Rig::new("").slack(&payload).await;
        for (nth, fault) in (0..calls).flat_map(|nth| [(nth, Fault::Before), (nth, Fault::After)]) {
            let rig = Rig::new("");
            rig.enqueue("group", wire::encode(&rig.slack_intake(&payload))).await;
            let made = AtomicU64::new(0);
            let _fault =
                rig.local.probe.fail_once(fault, move |_| made.fetch_add(1, Ordering::SeqCst) == nth);
            rig.settle().await;
            assert_eq!(rig.messages(THREAD).await.len(), 1, "call {nth}, {fault:?}");
            assert!(rig.wakes().last().unwrap().status_shown, "call {nth}, {fault:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_holds_back_its_own_conversation_alone_and_not_for_long() {
    let rig = Rig::new("").acquainted().await;
    for (group, ts) in [("a", "100.1"), ("a", "100.2"), ("b", "100.3")] {
        rig.enqueue(group, wire::encode(&rig.slack_intake(&mention(json!({"ts": ts}))))).await;
    }
    let _fault = rig.local.probe.fail_once(Fault::Before, |call| call.payload.contains("C1:100.1"));
    let began = rig.local.clock.now();
    assert_eq!(rig.next_batch().await, 2);
    rig.settle().await;
    let woken: Vec<_> =
        rig.wakes().iter().map(|wake| wake.session.as_str().replace("slack:default:T1:C1:", "")).collect();
    assert_eq!(woken, ["100.3", "100.1", "100.2"]);
    assert!(rig.local.clock.now().since(began) <= Duration::from_secs(2));
}

#[tokio::test(start_paused = true)]
async fn a_newer_format_is_kept_and_a_broken_message_is_dropped_after_some_tries() {
    let rig = Rig::new("");
    rig.enqueue("a", "{".into()).await;
    rig.enqueue("b", r#"{"v":999,"body":{}}"#.into()).await;
    assert_eq!(rig.next_batch().await, 2);
    for _ in 0..12 {
        rig.next_batch().await;
    }
    assert!(matches!(&rig.local.turns.peek()[..], [left] if left.body.contains("999")));
}

#[tokio::test(start_paused = true)]
async fn an_ignored_channel_message_costs_nothing_and_leaves_its_key_free() {
    let rig = Rig::new("");
    assert_eq!(rig.slack(&said(json!({}))).await, 0);
    assert_eq!(rig.slack(&said(json!({"ts": "100.2", "thread_ts": "100.1"}))).await, 0);
    rig.slack(&mention(json!({"type": "app_mention"}))).await;
    assert_eq!(rig.messages(THREAD).await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_thread_is_followed_only_once_it_has_a_session() {
    let rig = Rig::new("[slack]\nfollow_threads = true");
    assert_eq!(rig.slack(&said(json!({"ts": "100.2", "thread_ts": "100.1"}))).await, 2);
    assert!(rig.inputs(THREAD).await.is_empty());
    rig.slack(&mention(json!({}))).await;
    assert_eq!(rig.slack(&said(in_thread("100.3"))).await, 7);
    let messages = rig.messages(THREAD).await;
    assert_eq!((&*messages[1].post.text, messages[0].overheard, messages[1].overheard), ("hi", false, true));
}

#[tokio::test(start_paused = true)]
async fn bots_and_outsiders_start_a_turn_only_where_they_are_allowed() {
    for (sender, setting, origin) in [
        (json!({"bot_id": "B2", "user": null}), "allow_bots", Origin::Bot),
        (json!({"user_team": "T2"}), "allow_external", Origin::Person),
    ] {
        assert_eq!(Rig::new("").slack(&mention(sender.clone())).await, 0);
        let rig = Rig::new(&format!("[slack]\n{setting} = true"));
        rig.slack(&mention(sender)).await;
        let message = &rig.messages(THREAD).await[0];
        assert_eq!((message.origin, message.is_outsider), (origin, setting == "allow_external"));
    }
}

#[tokio::test(start_paused = true)]
async fn the_allow_lists_govern_messages_clicks_commands_and_stop() {
    let stop = envelope(
        json!({"type": "agent_session_stopped", "user": "U1", "channel": "C1", "thread_ts": "100.1"}),
    );
    for list in ["allow_users = [\"U0123456789\"]", "allow_channels = [\"C0123456789\"]"] {
        let rig = Rig::new(&format!("[slack]\n{list}\n[[slack.commands]]\ncommand = \"/ask\""));
        assert_eq!(rig.slack(&mention(json!({}))).await, 0);
        for payload in [&click(&approve_button(THREAD), "U1"), &command("hi"), &stop] {
            assert_eq!(rig.slack(payload).await, 1);
            assert!(
                matches!(&rig.dispatched()[..], [Dispatched::Whisper { to, .. }] if to.as_str() == "slack:T1:U1")
            );
        }
    }
    let rig = Rig::new("");
    rig.slack(&stop).await;
    assert!(
        matches!(&rig.inputs(THREAD).await[..], [InputBody::Stop(stop)] if stop.by.as_str() == "slack:T1:U1")
    );
}

fn in_shared_channel(payload: Value) -> Value {
    with(payload, json!({"is_ext_shared_channel": true}))
}

#[tokio::test(start_paused = true)]
async fn someone_whom_the_payload_does_not_place_is_looked_up_and_refused_if_that_fails() {
    for (user, is_down, is_heard) in [("U1", false, true), ("UOUT", false, false), ("U1", true, false)] {
        let stop =
            json!({"type": "agent_session_stopped", "user": user, "channel": "C1", "thread_ts": "100.1"});
        for payload in [
            in_shared_channel(mention(json!({"user": user}))),
            in_shared_channel(envelope(stop)),
            with(command("hi"), json!({"user_id": user})),
            with(click(&approve_button(THREAD), user), json!({"user": {"id": user}})),
        ] {
            let rig = Rig::new("[[slack.commands]]\ncommand = \"/ask\"");
            rig.script(move |call| {
                (is_down && matches!(call, Asked::Slack(SlackCall::LookUpSender { .. })))
                    .then(|| Err(DeliveryError::Transient("down".into())))
            });
            rig.slack(&payload).await;
            assert_eq!(!rig.wakes().is_empty(), is_heard, "{payload}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn nobody_is_looked_up_for_what_the_agent_would_ignore() {
    let rig = Rig::new("");
    let reaction = json!({"type": "reaction_added", "user": "U1", "item": {"channel": "C1", "ts": "100.1"}});
    for payload in [said(json!({})), said(json!({"bot_id": "B2"})), envelope(reaction)] {
        assert_eq!(rig.slack(&in_shared_channel(payload)).await, 0);
    }
}

fn turn_button(button: TurnButton) -> Value {
    let (session, turn) = (SessionId::new(THREAD), TurnId::new("turn1"));
    threadline_slack::controls::turn_block(&session, &turn, button)["elements"][0].clone()
}

#[tokio::test(start_paused = true)]
async fn the_stop_button_names_its_turn_and_says_when_an_outsider_pressed_it() {
    let rig = Rig::new("[slack]\nallow_external = true");
    let press = with(click(&turn_button(TurnButton::Stop), "UOUT"), json!({"user": {"id": "UOUT"}}));
    rig.slack(&with(press.clone(), json!({"channel": {"id": "C2"}}))).await;
    rig.slack(&press).await;
    let [InputBody::Stop(stop)] = &rig.inputs(THREAD).await[..] else { panic!("not one stop") };
    assert_eq!((stop.turn.clone(), stop.is_outsider), (Some(TurnId::new("turn1")), true));
}

#[tokio::test(start_paused = true)]
async fn try_again_is_one_message_from_the_first_clicker_whom_the_hook_accepts() {
    let hooks = Hooks::new().on_app_mention(async |_, message| {
        Ok(threadline_turn::hooks::Verdict::accept_if(message.user != "U3"))
    });
    let rig = Rig::with_hooks("", hooks);
    for user in ["U3", "U2", "U2", "U1"] {
        rig.slack(&click(&turn_button(TurnButton::Retry), user)).await;
    }
    let [message] = &rig.messages(THREAD).await[..] else { panic!("not one message") };
    assert_eq!((message.principal.as_str(), message.overheard), ("slack:T1:U2", false));
}

#[tokio::test(start_paused = true)]
async fn a_stop_that_is_not_admitted_as_a_message_stops_a_thread_that_has_a_session_once() {
    let stop = said(with(in_thread("100.2"), json!({"text": "Stop!"})));
    let mentions_only = Hooks::new().on_message(async |context, _| {
        Ok(threadline_turn::hooks::Verdict::accept_if(context.is_bot_mentioned()))
    });
    for hooks in [Hooks::new(), mentions_only] {
        let rig = Rig::with_hooks("", hooks);
        rig.slack(&said(with(in_thread("100.3"), json!({"text": "stop"})))).await;
        assert!(rig.inputs(THREAD).await.is_empty());
        for payload in [&mention(json!({})), &stop, &stop] {
            rig.slack(payload).await;
        }
        assert!(matches!(rig.inputs(THREAD).await[..], [InputBody::Message(_), InputBody::Stop(_)]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_click_in_a_direct_message_reaches_the_session_that_its_button_names() {
    let rig = Rig::new("[slack]\ndirect_messages = false");
    assert_eq!(rig.slack(&said(json!({"channel": "D1", "channel_type": "im"}))).await, 0);
    let elsewhere = json!({"channel": {"id": "D1"}, "container": {"message_ts": "5.5"}});
    rig.slack(&with(click(&approve_button(THREAD), "U2"), elsewhere)).await;
    let [InputBody::Answer(answer)] = &rig.inputs(THREAD).await[..] else { panic!("not one answer") };
    assert_eq!(
        (answer.by.as_str(), &answer.choice, answer.reply_to.as_deref()),
        ("slack:T1:U2", &Choice::Approve, Some("D1"))
    );
}

#[tokio::test(start_paused = true)]
async fn a_click_counts_for_nothing_from_an_outsider_or_for_another_installation_bot_or_channel() {
    let rig = Rig::new("");
    for session in ["slack:default:T2:C1:100.1", "slack:support:T1:C1:100.1", "telegram:7:0"] {
        assert_eq!(rig.slack(&click(&approve_button(session), "U1")).await, 0);
    }
    rig.slack(&with(click(&approve_button(THREAD), "U1"), json!({"user": {"id": "U1", "team_id": "T2"}})))
        .await;
    assert!(
        matches!(&rig.dispatched()[..], [Dispatched::Whisper { reply_to: Some(at), .. }] if at == "C1/100.1")
    );
    assert!(rig.wakes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_typed_answer_comes_from_the_modal() {
    let rig = Rig::new("");
    let request = threadline_protocol::RequestId::of("call", 0);
    let mut view =
        threadline_slack::controls::answer_modal(&SessionId::new(THREAD), &request, Some("C1"), None);
    let id = view["callback_id"].as_str().unwrap().to_owned();
    view["state"] = json!({"values": {&id: {&id: {"value": "Because."}}}});
    rig.slack(&json!({"type": "view_submission", "team": {"id": "T1"}, "user": {"id": "U1"}, "view": view}))
        .await;
    let [InputBody::Answer(answer)] = &rig.inputs(THREAD).await[..] else { panic!("not one answer") };
    assert_eq!((&answer.request, &answer.choice), (&request, &Choice::Text("Because.".into())));
    assert_eq!(answer.reply_to.as_deref(), Some("C1/100.1"));
}

fn history(rig: &Rig, messages: Value) {
    let thread = json!({"messages": messages, "partial": false});
    rig.script(move |call| {
        matches!(call, Asked::Slack(SlackCall::ThreadMessages { .. })).then(|| Ok(thread.clone()))
    });
}

fn earlier(message: &Message) -> Vec<&str> {
    message.earlier.iter().map(|post| &*post.text).collect()
}

#[tokio::test(start_paused = true)]
async fn a_mention_inside_a_thread_brings_the_earlier_messages_with_their_authors() {
    let rig = Rig::new("");
    history(
        &rig,
        json!([
            {"ts": "100.1", "bot_id": "B2", "username": "Pager", "attachments": [{"text": "Disk full"}]},
            {"ts": "100.2", "user": "U2", "subtype": "channel_join", "text": "joined"},
            {"ts": "100.3", "user": "U2", "text": "On it", "files": [{"id": "F1", "name": "log.txt"}]},
        ]),
    );
    rig.slack(&mention(in_thread("100.4"))).await;
    let message = &rig.messages(THREAD).await[0];
    assert_eq!(earlier(message), ["Attachment:\n> Disk full", "On it\n(file: log.txt)"]);
    assert_eq!(message.earlier[1].attributes[0], ("sender".into(), "U2".into()));
    assert!(matches!(
        &rig.calls()[..],
        [Asked::Slack(SlackCall::ThreadMessages { before_ts, since_last_seen: true, .. }), Asked::Common(Call::FetchFile { .. })] if before_ts == "100.4"
    ));
    assert!(
        matches!(&message.earlier_files[..], [(id, file)] if id.as_str() == "100.3" && file.name == "log.txt")
    );
}

#[tokio::test(start_paused = true)]
async fn past_twenty_files_the_oldest_are_left_out_each_with_its_note() {
    let rig = Rig::new("");
    let post = |nth| json!({"ts": format!("100.{nth}"), "user": "U2", "files": [{"id": format!("F{nth}")}]});
    history(&rig, (10..32).map(post).collect());
    rig.slack(&mention(with(in_thread("101.0"), json!({"files": [{"id": "F99"}]})))).await;
    let message = &rig.messages(THREAD).await[0];
    assert_eq!((message.attachments.len(), message.earlier_files.len()), (1, 19));
    let noted = message.earlier.iter().filter(|post| post.text.contains("could not be read"));
    assert_eq!(Vec::from_iter(noted.map(|post| post.id.as_str())), ["100.10", "100.11", "100.12"]);
}

#[tokio::test(start_paused = true)]
async fn one_failed_invoke_does_not_cost_the_context() {
    let rig = Rig::new("");
    history(&rig, json!([{"ts": "100.1", "user": "U1", "text": "Q"}]));
    let _fault = rig.local.probe.fail_once(Fault::Before, |call| call.operation == "Invoke");
    rig.slack(&mention(in_thread("100.3"))).await;
    assert_eq!(earlier(&rig.messages(THREAD).await[0]), ["Q"]);
}

#[tokio::test(start_paused = true)]
async fn the_whole_thread_leaves_out_replies_that_the_session_already_has() {
    let rig = Rig::new("[slack]\nthread_context = \"thread-root\"");
    history(
        &rig,
        json!([{"ts": "100.1", "user": "U1", "text": "Q"}, {"ts": "100.2", "user": "UBOT", "text": "A"}]),
    );
    rig.slack(&mention(in_thread("100.3"))).await;
    rig.slack(&mention(in_thread("100.4"))).await;
    let messages = rig.messages(THREAD).await;
    assert_eq!((earlier(&messages[0]), earlier(&messages[1])), (vec!["Q", "A"], vec!["Q"]));
}

#[tokio::test(start_paused = true)]
async fn a_long_thread_keeps_its_root_and_its_newest_messages_and_says_so() {
    let rig = Rig::new("");
    let message =
        |nth| json!({"ts": format!("100.{nth}"), "user": "U2", "text": format!("{nth} {}", "x".repeat(500))});
    history(&rig, (1..=1000).map(message).collect());
    rig.slack(&mention(in_thread("101.0"))).await;
    let message = &rig.messages(THREAD).await[0];
    let texts = earlier(message);
    assert!(texts[0].starts_with("1 ") && texts.last().unwrap().starts_with("1000 ") && texts.len() < 200);
    assert_eq!(message.context, ["Some earlier messages of this thread are left out."]);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_fetch_costs_only_the_context_and_the_files() {
    let rig = Rig::new("");
    rig.local.probe.set_hook(|call| Verdict {
        delay_before: Duration::from_secs(if call.operation == "Invoke" { 900 } else { 0 }),
        ..Verdict::default()
    });
    let began = rig.local.clock.now();
    rig.slack(&mention(with(in_thread("100.2"), json!({"files": [{"id": "F1"}]})))).await;
    assert!(rig.local.clock.now().since(began) < Duration::from_secs(30));
    let context = &rig.messages(THREAD).await[0].context;
    assert!(context[0].contains("could not be read") && context[1].contains("took too long"));
}

#[tokio::test(start_paused = true)]
async fn no_context_is_fetched_when_it_is_off_or_a_direct_thread_has_its_session() {
    let rig = Rig::new("[slack]\nthread_context = \"off\"").acquainted().await;
    assert_eq!(rig.slack(&mention(in_thread("100.2"))).await, 3);
    let rig = Rig::new("");
    let direct = json!({"channel": "D1", "channel_type": "im"});
    rig.slack(&said(direct.clone())).await;
    rig.slack(&said(with(direct, in_thread("100.2")))).await;
    assert_eq!((rig.messages("slack:default:T1:D1:100.1").await.len(), rig.calls()), (2, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_file_that_cannot_be_fetched_becomes_a_note_that_names_the_cause() {
    let rig = Rig::new("");
    rig.script(|call| {
        let is_second = matches!(call, Asked::Common(Call::FetchFile { file, .. }) if file.id == "F2");
        is_second.then_some(Err(DeliveryError::NoToken))
    });
    rig.slack(&mention(json!({"files": [{"id": "F1", "name": "a.png"}, {"id": "F2", "name": "b.png"}]})))
        .await;
    let message = &rig.messages(THREAD).await[0];
    assert_eq!((message.attachments.len(), &*message.attachments[0].name), (1, "a.png"));
    assert_eq!(
        message.context,
        ["The attached file \"b.png\" could not be read: the app has no token for this workspace"]
    );
}

#[tokio::test(start_paused = true)]
async fn only_a_later_attempt_has_the_status_put_right_once_the_earlier_ones_must_have_ended() {
    for fault in [None, Some(Fault::Before), Some(Fault::After)] {
        let rig = Rig::new("").acquainted().await;
        let _injected = fault
            .map(|fault| rig.local.probe.fail_once(fault, |call| call.operation == "TransactWriteItems"));
        let began = rig.local.clock.now();
        rig.slack(&mention(json!({}))).await;
        let timers = rig.local.timers.peek().into_iter().filter_map(|it| match wire::decode(&it.body) {
            Ok(Intake::Timer(timer)) if timer.alarm == Alarm::Status => Some(timer),
            _ => None,
        });
        let timers: Vec<_> = timers.collect();
        assert_eq!(timers.len(), usize::from(fault.is_some()));
        for timer in timers {
            assert!(timer.due > began + QueueSpec::TURNS.function_timeout);
            rig.local.clock.sleep_until(timer.due).await;
            rig.wakes();
            rig.take(Intake::Timer(timer)).await;
            assert!(matches!(rig.wakes()[..], [Wake { status_shown: true, .. }]));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_edit_is_stored_only_where_there_is_a_session() {
    let rig = Rig::new("");
    let version = |text| json!({"user": "U1", "ts": "100.1", "text": text});
    let edit = said(
        json!({"subtype": "message_changed", "message": version("new"), "previous_message": version("old")}),
    );
    assert_eq!((rig.slack(&edit).await, rig.inputs(THREAD).await), (1, vec![]));
    rig.slack(&mention(json!({}))).await;
    rig.slack(&edit).await;
    let InputBody::Edit(edit) = &rig.inputs(THREAD).await[1] else { panic!("not an edit") };
    assert_eq!((edit.post.id.as_str(), &*edit.post.text), ("100.1", "new"));
}

#[tokio::test(start_paused = true)]
async fn an_event_that_does_not_name_the_bot_asks_once_who_it_is() {
    let rig = Rig::new("");
    for ts in ["100.1", "100.2"] {
        rig.slack(&with(mention(json!({"ts": ts})), json!({"authorizations": null, "team_id": "T1"}))).await;
    }
    assert_eq!((rig.wakes().len(), rig.calls().len()), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn an_uninstall_makes_delivery_forget_the_token() {
    let rig = Rig::new("");
    let _fault = rig.local.probe.fail_once(Fault::Before, |call| call.operation == "Invoke");
    rig.slack(&envelope(json!({"type": "app_uninstalled"}))).await;
    assert!(
        matches!(&rig.calls()[..], [Asked::Slack(SlackCall::Uninstall { bot })] if bot.installation == "T1")
    );
}

#[tokio::test(start_paused = true)]
async fn a_declared_command_opens_a_thread_for_its_persons_turn_once() {
    assert_eq!(Rig::new("").slack(&command("hi")).await, 0);
    let rig = Rig::new("[[slack.commands]]\ncommand = \"/ask\"");
    rig.slack(&command("why &lt; 3?")).await;
    rig.slack(&command("why &lt; 3?")).await;
    assert!(matches!(
        &rig.dispatched()[..],
        [Dispatched::Post { markdown, .. }, Dispatched::Received { .. }] if markdown == "<@U1> asked: /ask why < 3?"
    ));
    let [message] = &rig.messages(rig.wakes()[0].session.as_str()).await[..] else {
        panic!("not one message")
    };
    assert_eq!(
        (message.words(), message.principal.as_str(), message.origin),
        ("why < 3?", "slack:T1:U1", Origin::Person)
    );
}

#[tokio::test(start_paused = true)]
async fn a_command_where_the_bot_cannot_post_starts_nothing_and_says_what_to_do() {
    let unseen = Err(DeliveryError::Rejected("channel_not_found".into()));
    for info in [Ok(json!({"channel": {"is_member": false}})), unseen] {
        let rig = Rig::new("[[slack.commands]]\ncommand = \"/ask\"");
        rig.script(move |call| matches!(call, Asked::Slack(SlackCall::WebApi { .. })).then(|| info.clone()));
        rig.slack(&with(command("hi"), json!({"response_url": "https://hooks.example/1"}))).await;
        let [Dispatched::Whisper { text, reply_to, .. }] = &rig.dispatched()[..] else {
            panic!("no whisper")
        };
        assert!(text.contains("Add me to this channel") && rig.wakes().is_empty());
        assert_eq!(reply_to.as_deref(), Some("C1 https://hooks.example/1"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_fresh_mention_is_shown_while_it_is_stored_and_a_late_copy_is_not_shown() {
    let rig = Rig::new("").acquainted().await;
    let fresh = mention(json!({"ts": format!("{}.000100", rig.local.clock.now().as_secs())}));
    let began = tokio::time::Instant::now();
    let sends = Arc::new(std::sync::Mutex::new(Vec::new()));
    let noted = sends.clone();
    rig.local.probe.set_hook(move |call| {
        noted.lock().unwrap().push((call.resource.to_owned(), began.elapsed()));
        Verdict { delay_before: Duration::from_millis(30), ..Verdict::default() }
    });
    rig.slack(&fresh).await;
    let at = |resource: &str| sends.lock().unwrap().iter().find(|(name, _)| name == resource).unwrap().1;
    assert_eq!(at("deliveries"), at("sessions"));
    assert!(at("runs") >= at("deliveries") + Duration::from_millis(30));
    _ = (rig.dispatched(), rig.wakes());

    for (wait, statuses) in [(0, 1), (300, 0)] {
        tokio::time::sleep(Duration::from_secs(wait)).await;
        rig.slack(&fresh).await;
        assert_eq!(rig.dispatched().len(), statuses);
        assert!(matches!(rig.wakes()[..], [Wake { status_shown, .. }] if status_shown == (statuses == 1)));
    }
}
