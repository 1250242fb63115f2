use threadline_delivery::{Extensions, Renderer};
use threadline_protocol::{
    Dispatched, Draft, Event, Progress, Record, Reply, ReplyKind, Seq, TurnId, TurnOutcome,
};
use threadline_simulator::{Fault, When, ids};
use threadline_slack::config::Streaming;
use threadline_testkit::delivery::*;

use crate::assert_fault_fired;

async fn streaming(mode: Streaming, extensions: Extensions) -> Rig {
    let mut rig = Rig::with(ids::GENERAL, |slack| slack.streaming = mode, extensions).await;
    rig.show([started()]).await;
    rig
}

fn finished(draft: u64, text: &str) -> [Event; 2] {
    [
        Event::Reply(Reply { text: text.into(), kind: ReplyKind::Final, draft: Some(draft) }),
        ended(TurnOutcome::Replied),
    ]
}

fn assert_only_reply(rig: &Rig, text: &str, case: &str) {
    assert_eq!(rig.texts(), [text], "{case}");
    assert!(!rig.slack.is_streaming(&rig.posts()[0]), "{case}");
}

#[tokio::test(start_paused = true)]
async fn a_draft_grows_into_the_reply_and_no_broadcast_forms_across_chunks() {
    let mut rig = streaming(Streaming::Always, Extensions::default()).await;
    rig.draft(1, "Hello <").await;
    assert_eq!(rig.texts(), ["Hello "]);
    for text in ["Hello <!chan", "Hello <!channel> and"] {
        rig.draft(1, text).await;
        assert!(rig.posts()[0].broadcasts.is_empty());
    }
    rig.show(finished(1, "Hello <!channel> and all")).await;
    assert_only_reply(&rig, "Hello <\u{200b}!channel> and all", "");
    assert_eq!((rig.slack.call_count(POST), rig.slack.call_count(UPDATE)), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_streamed_reply_appears_whole_and_once_whatever_a_call_meets() {
    for method in ["chat.startStream", "chat.appendStream", "chat.stopStream"] {
        let faults = [
            Fault::RateLimited(1),
            Fault::Refuse("not_allowed"),
            Fault::Dropped,
            Fault::StoredThenDropped,
            Fault::StoredThenHang,
        ];
        for fault in faults {
            let mut rig = streaming(Streaming::Always, Extensions::default()).await;
            rig.slack.inject(method, fault.clone(), When::Next(1));
            for text in ["One ", "One two ", "One two three "] {
                let worked =
                    tokio::time::timeout(std::time::Duration::from_millis(100), rig.draft(1, text)).await;
                if worked.is_err() {
                    rig.local.deliveries.release_in_flight();
                    rig.kill_and_restart().await;
                }
            }
            rig.update(finished(1, "One two three four"), working()).await;
            rig.kill_and_restart().await;
            rig.settle().await;
            assert_fault_fired(&rig.slack, method);
            assert_only_reply(&rig, "One two three four", &format!("{method} {fault:?}"));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_expired_stream_is_finished_by_an_edit() {
    let mut rig = streaming(Streaming::Always, Extensions::default()).await;
    rig.draft(1, "One ").await;
    rig.slack.expire_streams(ids::GENERAL, &rig.root.ts);
    rig.draft(1, "One two ").await;
    rig.show(finished(1, "One two three")).await;
    assert_only_reply(&rig, "One two three", "");
}

#[tokio::test(start_paused = true)]
async fn an_abandoned_draft_is_taken_back_and_a_stopped_one_stays() {
    let mut rig = streaming(Streaming::Always, Extensions::default()).await;
    rig.draft(1, "Let me check ").await;
    rig.show([]).await;
    assert!(rig.posts().is_empty());
    rig.draft(2, "First try ").await;
    rig.draft(3, "Second try ").await;
    rig.show([ended(TurnOutcome::Cancelled)]).await;
    assert_only_reply(&rig, "Second try ", "");
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_outgrows_a_message_becomes_the_snippet() {
    let mut rig = streaming(Streaming::Always, Extensions::default()).await;
    let long = "word ".repeat(3_000);
    rig.draft(1, "word ").await;
    rig.draft(1, &long).await;
    rig.show(finished(1, &long)).await;
    assert_eq!(rig.posts().iter().map(|post| post.files.len()).collect::<Vec<_>>(), [1]);
}

#[tokio::test(start_paused = true)]
async fn nothing_streams_when_off_outside_a_dm_or_behind_a_renderer() {
    struct Anything;
    impl Renderer for Anything {}
    let none = Extensions::default;
    for (mode, extensions) in
        [(Streaming::Off, none()), (Streaming::Dm, none()), (Streaming::Always, none().renderer(Anything))]
    {
        let mut rig = streaming(mode, extensions).await;
        rig.draft(1, "One ").await;
        assert!(rig.posts().is_empty());
        rig.show(finished(1, "One two")).await;
        assert_only_reply(&rig, "One two", "");
    }
}

#[tokio::test(start_paused = true)]
async fn a_draft_that_cannot_be_looked_for_at_once_is_taken_back_later() {
    let mut rig = streaming(Streaming::Always, Extensions::default()).await;
    rig.slack.inject("chat.startStream", Fault::StoredThenDropped, When::Next(1));
    rig.slack.inject("conversations.replies", Fault::RateLimited(30), When::Next(3));
    rig.draft(1, "First try ").await;
    rig.show(finished(2, "Second try")).await;
    assert_fault_fired(&rig.slack, "conversations.replies");
    assert_only_reply(&rig, "Second try", "");
}

#[tokio::test(start_paused = true)]
async fn a_reply_never_lands_in_a_draft_that_is_about_to_be_deleted() {
    let mut rig = streaming(Streaming::Always, Extensions::default()).await;
    rig.draft(1, "One two ").await;
    rig.slack.inject("chat.delete", Fault::RateLimited(30), When::Next(1));
    rig.slack.inject("chat.startStream", Fault::Dropped, When::Next(1));
    let deleting = tokio::time::timeout(std::time::Duration::from_secs(1), rig.draft(2, "One two ")).await;
    assert!(deleting.is_err());
    rig.show(finished(2, "One two three")).await;
    assert_fault_fired(&rig.slack, "chat.startStream");
    assert_only_reply(&rig, "One two three", "");
}

fn drafting(user: &str, text: &str, after: Seq) -> Progress {
    let draft = Some(Draft { id: 1, text: text.into(), caller: person(user) });
    Progress { after, status: working(), status_stands: false, draft, title: None, steered_by: None }
}

#[tokio::test(start_paused = true)]
async fn a_stream_names_its_readers_own_team() {
    let rig =
        Rig::with(ids::SHARED, |slack| slack.streaming = Streaming::Always, Extensions::default()).await;
    rig.enqueue(Dispatched::Update { records: Vec::new(), progress: drafting(ids::GUEST, "Hello", Seq(1)) })
        .await;
    rig.settle().await;
    assert_eq!(rig.slack.calls("chat.startStream")[0].args["recipient_team_id"], ids::PARTNER_TEAM);
    assert_eq!(rig.texts(), ["Hello"]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_goes_on_when_another_turn_ends() {
    let mut rig = streaming(Streaming::Always, Extensions::default()).await;
    rig.show_in("b", [start_of("b", person(ids::ANA))]).await;
    rig.draft(1, "Hello").await;
    let (seq, event) = (Seq(1000), ended(TurnOutcome::Cancelled));
    let records = vec![Record { seq, at: rig.now(), turn: Some(TurnId::new("turn")), event }];
    rig.enqueue(Dispatched::Update { records, progress: drafting(ids::ANA, "Hello again", seq) }).await;
    rig.settle().await;
    assert!(rig.texts() == ["Hello again"] && rig.slack.is_streaming(&rig.posts()[0]));
}

#[tokio::test(start_paused = true)]
async fn no_refusal_or_rate_limit_of_streams_delays_the_reply() {
    const LIMITED: Fault = Fault::RateLimited(60);
    let (start, append, stop) = ("chat.startStream", "chat.appendStream", "chat.stopStream");
    let cases: [&[(&str, Fault)]; 8] = [
        &[(start, Fault::Refuse("feature_disabled"))],
        &[(start, LIMITED)],
        &[(append, LIMITED)],
        &[(stop, LIMITED)],
        &[(stop, Fault::Refuse("service_unavailable"))],
        &[(append, LIMITED), (stop, LIMITED)],
        &[(append, Fault::Dropped), (UPDATE, LIMITED)],
        &[(start, Fault::StoredThenDropped), ("conversations.replies", LIMITED)],
    ];
    for faults in cases {
        let mut rig = streaming(Streaming::Always, Extensions::default()).await;
        for (method, fault) in faults {
            rig.slack.inject(method, fault.clone(), When::Always);
        }
        rig.draft(1, "One ").await;
        rig.draft(1, "One two ").await;
        let began = rig.now();
        rig.update(finished(1, "One two three"), working()).await;
        rig.step().await;
        assert!(rig.texts().contains(&"One two three".to_owned()) && rig.now() == began, "{faults:?}");

        rig.slack.clear_faults();
        rig.settle().await;
        for (method, _) in faults {
            assert_fault_fired(&rig.slack, method);
        }
        assert_only_reply(&rig, "One two three", &format!("{faults:?}"));
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_refusal_or_a_limit_drafts_cost_no_call_and_no_write_for_a_while() {
    for (fault, pause_secs) in [(Fault::Refuse("feature_disabled"), 300), (Fault::RateLimited(40), 40)] {
        let mut rig = streaming(Streaming::Always, Extensions::default()).await;
        rig.slack.inject("chat.startStream", fault, When::Next(1));
        rig.draft(1, "One ").await;
        rig.show(finished(1, "One two")).await;

        rig.local.probe.set_hook(|call| {
            assert!(!["PutItem", "UpdateItem"].contains(&call.operation));
            threadline_local_ports::Verdict::default()
        });
        rig.draft(2, "Three ").await;
        rig.local.probe.clear_hook();
        assert_eq!(rig.slack.call_count("chat.startStream"), 1);

        tokio::time::sleep(std::time::Duration::from_secs(pause_secs)).await;
        rig.draft(2, "Three four ").await;
        assert_eq!(rig.texts(), ["One two", "Three four "]);
    }
}
