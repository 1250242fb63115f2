use std::time::Duration;

use serde_json::{Value, json};
use threadline_delivery::Extensions;
use threadline_protocol::{Status, TurnOutcome};
use threadline_simulator::{Fault, When, ids};
use threadline_slack::address::Address;
use threadline_slack::calls::Call;
use threadline_slack::config::{SlackConfig, StatusApi};
use threadline_testkit::delivery::*;

use crate::assert_fault_fired;

const DIRECT: &str = "D0ANATHREADLINE";
const SET_TITLE: &str = "assistant.threads.setTitle";
const RENAME: &str = "agents.sessions.rename";

async fn about_the_budget(channel: &str, configure: impl FnOnce(&mut SlackConfig)) -> Rig {
    let mut rig = Rig::with(channel, configure, Extensions::default()).await;
    rig.title = Some("Plan the [budget](https://a.example)".into());
    rig
}

async fn answer_in(rig: &mut Rig, seconds: u64) {
    rig.enqueue(received()).await;
    rig.settle().await;
    rig.show([started()]).await;
    tokio::time::sleep(Duration::from_secs(seconds)).await;
    rig.update([reply("Done."), ended(TurnOutcome::Replied)], Status::Idle).await;
    rig.settle().await;
    assert!(!rig.slack.status(&rig.root.channel, &rig.root.ts).is_busy());
}

fn title(rig: &Rig) -> Option<String> {
    rig.slack.status(&rig.root.channel, &rig.root.ts).title
}

#[tokio::test(start_paused = true)]
async fn a_title_adds_no_call_to_a_fast_answer() {
    for (api, is_named_at_once) in [(StatusApi::Text, true), (StatusApi::Session, false)] {
        let mut rig = about_the_budget(DIRECT, |slack| slack.status_api = api).await;
        let mut untitled = Rig::with(DIRECT, |slack| slack.status_api = api, Extensions::default()).await;
        answer_in(&mut rig, 0).await;
        answer_in(&mut untitled, 0).await;
        assert_eq!(rig.methods().len(), untitled.methods().len(), "{:?}", rig.methods());
        assert_eq!(rig.local.probe.counts().total, untitled.local.probe.counts().total);
        assert_eq!(title(&rig).is_some(), is_named_at_once);

        answer_in(&mut rig, 2).await;
        answer_in(&mut rig, 2).await;
        assert_eq!(title(&rig).as_deref(), Some("Plan the budget"));
        assert_eq!(rig.slack.call_count(SET_TITLE) + rig.slack.call_count(RENAME), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_title_is_set_only_where_slack_shows_one() {
    for (channel, api, agent_view, is_named) in [
        (ids::GENERAL, StatusApi::Text, true, false),
        (ids::GENERAL, StatusApi::Session, true, true),
        (DIRECT, StatusApi::Text, false, false),
    ] {
        let mut rig =
            about_the_budget(channel, |slack| (slack.status_api, slack.agent_view) = (api, agent_view)).await;
        answer_in(&mut rig, 2).await;
        assert_eq!(title(&rig).is_some(), is_named, "{channel} {api:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_installation_that_fell_back_to_sessions_is_never_left_processing() {
    let mut rig = about_the_budget(DIRECT, |_| {}).await;
    rig.slack.inject(STATUS, Fault::Refuse("method_deprecated"), When::Always);
    rig.show([started()]).await;
    assert_fault_fired(&rig.slack, STATUS);
    // The process that posts the reply has not seen the refusal.
    rig.deploy(|_| {}).await;
    rig.update([reply("Done."), ended(TurnOutcome::Replied)], Status::Idle).await;
    rig.settle().await;
    assert!(!rig.slack.status(DIRECT, &rig.root.ts).is_busy());
}

#[tokio::test(start_paused = true)]
async fn a_refused_title_costs_nothing_and_a_limited_one_is_set_later() {
    for (fault, is_named) in [(Fault::Refuse("missing_scope"), false), (Fault::RateLimited(30), true)] {
        let mut rig = about_the_budget(DIRECT, |_| {}).await;
        rig.slack.inject(SET_TITLE, fault, When::Next(1));
        answer_in(&mut rig, 0).await;
        assert_fault_fired(&rig.slack, SET_TITLE);
        assert_eq!((rig.texts().len(), title(&rig).is_some()), (1, is_named));
    }
}

#[tokio::test(start_paused = true)]
async fn a_hooks_title_stays_and_a_schedules_prompt_never_becomes_one() {
    let mut rig = about_the_budget(DIRECT, |_| {}).await;
    let arguments = json!({ "channel_id": DIRECT, "thread_ts": rig.root.ts, "title": "Mine" });
    let bot = Address::of(&rig.session).unwrap().bot;
    rig.ask::<Value>(Call::WebApi { bot, method: SET_TITLE.into(), arguments }).await.unwrap();
    answer_in(&mut rig, 2).await;
    assert_eq!(title(&rig).as_deref(), Some("Mine"));

    let mut rig = about_the_budget(DIRECT, |_| {}).await;
    rig.show([scheduled(), reply("Reminder."), ended(TurnOutcome::Replied)]).await;
    answer_in(&mut rig, 2).await;
    assert_eq!(title(&rig), None);
}
