use std::time::Duration;

use threadline_delivery::Extensions;
use threadline_protocol::{Dispatched, Progress, Seq, Status, TurnOutcome};
use threadline_simulator::{Fault, When, ids};
use threadline_slack::config::StatusApi;
use threadline_testkit::delivery::*;

use crate::assert_fault_fired;

const SESSION_STATUS: &str = "agents.sessions.setStatus";

fn shown(rig: &Rig) -> Vec<String> {
    rig.slack.calls(STATUS).iter().map(|call| call.args["status"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test(start_paused = true)]
async fn an_arrival_shows_thinking_and_a_drop_clears_it_with_no_storage_call() {
    let rig = Rig::new().await;
    for body in [received(), Dispatched::Dropped] {
        rig.enqueue(body).await;
        rig.local.probe.take_counts();
        rig.settle().await;
        assert_eq!(rig.local.probe.counts().total, 0);
    }
    assert_eq!(shown(&rig), ["Thinking...", ""]);
}

#[tokio::test(start_paused = true)]
async fn an_overtaken_status_is_not_sent_and_the_last_follows_the_posts() {
    let mut rig = Rig::new().await;
    rig.enqueue(received()).await;
    rig.update([started()], working()).await;
    rig.update([reply("Hi"), ended(TurnOutcome::Replied)], Status::Idle).await;
    rig.settle().await;
    assert_eq!(rig.methods(), [POST, STATUS]);
    assert_eq!(shown(&rig), [""]);
}

#[tokio::test(start_paused = true)]
async fn progress_costs_one_read_and_a_zombies_is_dropped() {
    let mut rig = Rig::new().await;
    rig.show([started()]).await;
    rig.update([], Status::WaitingOnPerson).await;
    let progress = Progress {
        title: None,
        steered_by: None,
        after: Seq(1),
        status: Status::Working("Stale".into()),
        status_stands: false,
        draft: None,
    };
    rig.enqueue(Dispatched::Update { records: Vec::new(), progress }).await;
    rig.local.probe.take_counts();
    rig.settle().await;
    let counts = rig.local.probe.counts();
    assert_eq!((counts.total, counts.of("GetItem")), (1, 1));
    assert_eq!(shown(&rig), ["Working...", ""]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_status_is_skipped_and_barely_delays_the_reply() {
    for fault in [Fault::Hang, Fault::RateLimited(60), Fault::ServerError(500)] {
        let mut rig = Rig::new().await;
        rig.slack.inject(STATUS, fault, When::Next(1));
        let began = rig.now();
        rig.show([started()]).await;
        rig.show([reply("Hi")]).await;
        assert_fault_fired(&rig.slack, STATUS);
        assert_eq!(rig.methods(), [STATUS, POST, STATUS]);
        assert!(rig.now().since(began) < Duration::from_secs(3));
    }
}

#[tokio::test(start_paused = true)]
async fn a_status_survives_a_connection_that_died_in_the_pool() {
    let mut rig = Rig::new().await;
    rig.slack.inject(STATUS, Fault::Dropped, When::Next(1));
    rig.show([started()]).await;
    assert_fault_fired(&rig.slack, STATUS);
    assert_eq!(rig.slack.status(ids::GENERAL, &rig.root.ts).text.as_deref(), Some("Working..."));
}

#[tokio::test(start_paused = true)]
async fn an_installation_that_refuses_the_text_status_gets_the_other_and_no_repeats() {
    let mut rig = Rig::new().await;
    rig.slack.inject(STATUS, Fault::Refuse("unknown_method"), When::Always);
    for status in
        [working(), Status::Working("Reading".into()), Status::WaitingOnPerson, working(), Status::Idle]
    {
        let events = (rig.methods().is_empty()).then(started);
        rig.update(events, status).await;
        rig.settle().await;
    }
    let states: Vec<_> =
        rig.slack.calls(SESSION_STATUS).into_iter().map(|call| call.args["status"].clone()).collect();
    assert_eq!(states, ["processing", "suspended", "processing", "active"]);
    assert_eq!(rig.slack.call_count(STATUS), 1);
}

#[tokio::test(start_paused = true)]
async fn an_installation_that_refuses_the_session_status_gets_the_text() {
    let mut rig =
        Rig::with(ids::GENERAL, |slack| slack.status_api = StatusApi::Session, Extensions::default()).await;
    rig.slack.configure(|settings| settings.agent_sessions = false);
    rig.update([started()], Status::Working(format!("<!here> {}", "long ".repeat(99)))).await;
    rig.settle().await;
    let text = rig.slack.status(ids::GENERAL, &rig.root.ts).text.unwrap();
    assert!(text.ends_with('…') && !text.contains("<!here>"));
}

#[tokio::test(start_paused = true)]
async fn a_status_that_still_stands_is_not_sent_again() {
    let mut rig = Rig::new().await;
    rig.show([started()]).await;
    let progress = Progress {
        title: None,
        after: Seq(u64::MAX),
        status: working(),
        status_stands: true,
        draft: None,
        steered_by: None,
    };
    rig.enqueue(Dispatched::Update { records: Vec::new(), progress }).await;
    rig.settle().await;
    assert_eq!(shown(&rig), ["Working..."]);
}
