use std::time::Duration;

use serde_json::{Value, json};
use threadline_channel::calls::DeliveryError;
use threadline_local_ports::Fault;
use threadline_protocol::{Alarm, Dispatched, InputBody, Intake, Origin, Principal, SessionId, Start, Timer};
use threadline_slack::calls::Call as SlackCall;
use threadline_testkit::admit::*;

fn start(target: Value) -> Start {
    serde_json::from_value(json!({"idempotency_key": "k", "message": "Report.", "target": target})).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_firing_happens_once_and_each_has_a_session_of_its_own() {
    let rig = Rig::new("");
    for due in ["2027-01-04T09:00:00Z", "2027-01-04T09:00:00Z", "2027-01-11T09:00:00Z"] {
        rig.take(Intake::Schedule { name: "weekly".into(), due: due.into() }).await;
    }
    let sessions: Vec<_> = rig.wakes().into_iter().map(|wake| wake.session).collect();
    assert!(sessions[0] == sessions[1] && sessions[1] != sessions[2]);
    let [message] = &rig.messages(sessions[0].as_str()).await[..] else { panic!("not one message") };
    assert_eq!(
        (message.words(), &message.principal, message.origin),
        ("Sum up the week.", &Principal::app(), Origin::Proactive)
    );
    assert!(rig.dispatched().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_firing_of_a_removed_schedule_is_given_up() {
    let rig = Rig::new("");
    rig.take(Intake::Schedule { name: "gone".into(), due: "2027-01-04T09:00:00Z".into() }).await;
    assert!(rig.wakes().is_empty() && rig.local.turns.dead_letters().is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_initial_message_is_posted_once_and_the_model_knows_of_it() {
    let rig = Rig::new("");
    let start = start(json!({"channel_id": "C1", "initial_message": "Alarm!"}));
    let session = rig.start(start.clone()).await.unwrap();
    assert_eq!(rig.start(start).await.unwrap(), session);
    assert!(matches!(&rig.dispatched()[..], [Dispatched::Post { markdown, .. }] if markdown == "Alarm!"));
    assert!(rig.messages(session.as_str()).await[0].context[0].ends_with("Alarm!"));
}

#[tokio::test(start_paused = true)]
async fn a_start_reaches_an_existing_thread_or_a_telegram_topic() {
    let rig = Rig::new("");
    for (target, session) in [
        (json!({"channel_id": "C1", "thread_ts": "100.1"}), THREAD),
        (json!({"telegram_chat_id": -5, "telegram_topic_id": 3}), "telegram:-5:3"),
    ] {
        assert_eq!(rig.start(start(target)).await.unwrap().as_str(), session);
        assert_eq!(rig.messages(session).await.len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_target_is_an_error_that_names_the_field() {
    let rig = Rig::new("");
    rig.script(|_| Some(Err(DeliveryError::NoToken)));
    for (target, field) in [
        (json!({}), "needs a `channel_id`"),
        (json!({"channel_id": "#general"}), "not its name"),
        (json!({"channel_id": "C1", "telegram_chat_id": 1}), "takes no `channel_id`"),
        (json!({"channel_id": "C1", "thread_ts": "1.1", "initial_message": "x"}), "not both"),
        (json!({"channel_id": "C1", "thread_ts": "p123"}), "`thread_ts` must"),
        (json!({"channel_id": "C1", "endpoint": "other"}), "`endpoint`"),
        (json!({"channel_id": "C1", "installation_team_id": "T404"}), "`installation_team_id`"),
    ] {
        let error = rig.start(start(target)).await.unwrap_err();
        assert!(error.contains(field), "{error}");
    }
    assert!(rig.wakes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_mention_under_the_bots_own_root_continues_the_proactive_session() {
    let (rig, owner) = (Rig::new(""), "slack:default:T1:C1:@abc");
    rig.script(move |call| matches!(call, Asked::Slack(SlackCall::Locate { .. })).then(|| Ok(json!(owner))));
    let _fault = rig.local.probe.fail_once(Fault::Before, |call| call.operation == "Invoke");
    for ts in ["100.2", "100.3"] {
        rig.slack(&mention(with(in_thread(ts), json!({"parent_user_id": "UBOT"})))).await;
    }
    assert_eq!((rig.messages(owner).await.len(), rig.messages(THREAD).await.len()), (2, 0));
    assert_eq!(
        rig.calls().iter().filter(|call| matches!(call, Asked::Slack(SlackCall::Locate { .. }))).count(),
        1
    );
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_minutes_does_not_split_a_proactive_thread_into_two_sessions() {
    for root_author in [json!({"parent_user_id": "UBOT"}), json!({"parent_user_id": null})] {
        let (rig, owner) = (Rig::new(""), "slack:default:T1:C1:@abc");
        let back_at = tokio::time::Instant::now() + Duration::from_secs(600);
        rig.script(move |_| match tokio::time::Instant::now() < back_at {
            true => Some(Err(DeliveryError::Transient("down".into()))),
            false => Some(Ok(json!(owner))),
        });
        rig.slack(&mention(with(in_thread("100.2"), root_author))).await;
        assert_eq!((rig.messages(owner).await.len(), rig.messages(THREAD).await.len()), (1, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_mention_is_still_answered_when_its_thread_can_never_be_located() {
    let rig = Rig::new("");
    rig.script(|_| Some(Err(DeliveryError::Transient("down".into()))));
    rig.slack(&mention(with(in_thread("100.2"), json!({"parent_user_id": "UBOT"})))).await;
    assert_eq!(rig.messages(THREAD).await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_early_timer_is_set_again_and_a_due_one_fires_once() {
    let rig = Rig::new("");
    let due = rig.local.clock.now() + Duration::from_secs(60);
    let timer = |alarm| Intake::Timer(Timer { session: SessionId::new(THREAD), due, alarm });
    rig.take(timer(Alarm::Tick)).await;
    assert_eq!((rig.local.timers.len(), rig.inputs(THREAD).await), (1, vec![]));
    rig.local.clock.sleep_until(due).await;
    for alarm in [Alarm::Tick, Alarm::Tick, Alarm::Flush] {
        rig.take(timer(alarm)).await;
    }
    assert_eq!(
        (rig.inputs(THREAD).await, rig.dispatched()),
        (vec![InputBody::Tick], vec![Dispatched::Flush])
    );
}

#[tokio::test(start_paused = true)]
async fn a_stop_waits_out_a_slow_look_up_of_its_threads_owner() {
    let (rig, owner) = (Rig::new(""), "slack:default:T1:C1:@abc");
    let back_at = tokio::time::Instant::now() + Duration::from_secs(600);
    rig.script(move |_| Some(Ok(json!(owner))));
    rig.local.probe.set_hook(move |call| threadline_local_ports::Verdict {
        delay_before: if call.operation == "Invoke" && tokio::time::Instant::now() < back_at {
            Duration::from_secs(20)
        } else {
            Duration::ZERO
        },
        ..Default::default()
    });
    let stop = json!({"type": "agent_session_stopped", "user": "U1", "channel": "C1", "thread_ts": "100.1"});
    rig.slack(&envelope(stop)).await;
    assert!(matches!(rig.inputs(owner).await[..], [InputBody::Stop(_)]));
}
