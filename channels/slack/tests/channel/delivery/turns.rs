//! Several turns of one session at once, and what a turn shows besides its replies.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use serde_json::json;
use threadline_channel::controls::retry_key;
use threadline_delivery::{Context, Extensions, Next, RenderResult, Renderer};
use threadline_ports::Expect;
use threadline_protocol::{Event, MessageId, Principal, RequestRoute, TurnId, TurnInfo, TurnOutcome};
use threadline_simulator::{Fault, Message, When, ids};
use threadline_slack::controls::decode_turn_click;
use threadline_testkit::delivery::*;

use super::{done, rows};
use crate::assert_fault_fired;

/// The turn that a message's button names.
fn turn_of(message: &Message) -> Option<String> {
    Some(decode_turn_click(&message.block("actions")?["elements"][0])?.turn.to_string())
}

#[tokio::test(start_paused = true)]
async fn another_turns_start_and_end_leave_a_waiting_turns_card_and_buttons_live() {
    let mut rig = Rig::new().await;
    let asks = Event::RequestOpened(request(approval("api"), person(ids::ANA), RequestRoute::Thread));
    rig.show_in("a", [start_of("a", person(ids::ANA)), task(1), task(2), asks]).await;
    rig.show_in("b", [start_of("b", person(ids::BEN)), task(3)]).await;
    rig.show_in("a", [done(1)]).await;
    let [card_a, _, card_b] = &rig.posts()[..] else { panic!("{:?}", rig.texts()) };
    assert_eq!([turn_of(card_a).unwrap(), turn_of(card_b).unwrap()], ["a", "b"]);

    rig.show_in("b", [end_of("b", TurnOutcome::Cancelled)]).await;
    let [card_a, request, card_b] = &rig.posts()[..] else { panic!() };
    assert_eq!((rows(card_a), rows(card_b)), (vec!["complete", "in_progress"], vec!["error"]));
    assert_eq!([card_a, request, card_b].map(|it| it.controls().join(" ")), ["Stop", "Approve Deny", ""]);

    rig.show_in("a", [done(2), reply("Done"), end_of("a", TurnOutcome::Replied)]).await;
    assert_eq!((rows(&rig.posts()[0]), turn_of(&rig.posts()[0])), (vec!["complete"; 2], None));
    assert!(rig.posts().len() == 4 && rig.slack.refused_calls().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_schedule_that_runs_during_a_wait_silences_only_its_own_card_and_interim_words() {
    let mut rig = Rig::new().await;
    rig.show_in("a", [start_of("a", person(ids::ANA))]).await;
    rig.show_in("b", [start_of("b", Principal::app()), task(1), interim("Unseen")]).await;
    rig.show_in("a", [task(2), interim("Seen")]).await;
    assert_eq!(rig.texts(), ["Task 2", "Seen"]);
}

struct Callers(Arc<Mutex<Vec<Principal>>>);

#[async_trait]
impl Renderer for Callers {
    async fn event(&self, cx: &mut Context, event: Event, next: Next<'_, Event>) -> RenderResult {
        self.0.lock().unwrap().extend(cx.turn().map(|turn| turn.caller.clone()));
        next.run(cx, event).await
    }
}

#[tokio::test(start_paused = true)]
async fn a_renderer_sees_each_events_own_turn() {
    let (seen, [ana, ben]) = (Arc::default(), [ids::ANA, ids::BEN].map(person));
    let mut rig =
        Rig::with(ids::GENERAL, |_| {}, Extensions::default().renderer(Callers(Arc::clone(&seen)))).await;
    rig.show_in("a", [start_of("a", ana.clone())]).await;
    rig.show_in("b", [start_of("b", ben.clone()), end_of("b", TurnOutcome::Silent)]).await;
    rig.show_in("a", [reply("Done")]).await;
    assert_eq!(*seen.lock().unwrap(), [ana.clone(), ben.clone(), ben, ana]);
}

#[tokio::test(start_paused = true)]
async fn a_card_that_format_1_stored_goes_on_beside_a_new_turn() {
    let mut rig = Rig::new().await;
    rig.show([started(), task(1)]).await;
    let (table, key) = (rig.local.threads.clone(), rig.session.to_string());
    let item = table.item((&key, "thread")).await.unwrap().unwrap();
    let mut state: serde_json::Value =
        threadline_protocol::wire::decode(item.text("value").unwrap()).unwrap();
    let turn = state.as_object_mut().unwrap().remove("turns").unwrap()[0].take();
    state["turn"] = json!({ "info": turn["info"], "started_at": turn["started_at"] });
    state["cards"]["current"] = turn["card"].clone();
    table.put((&key, "thread"), &state, None, Expect::Anything).await.unwrap();

    rig.show_in("b", [start_of("b", person(ids::BEN)), end_of("b", TurnOutcome::Silent)]).await;
    rig.show_in("turn", [done(1), ended(TurnOutcome::Silent)]).await;
    assert_eq!(rig.posts().iter().map(rows).collect::<Vec<_>>(), [["complete"]]);
}

#[tokio::test(start_paused = true)]
async fn a_long_sleep_leaves_one_note_until_its_own_turn_goes_on() {
    let mut rig = Rig::new().await;
    rig.slack.inject(POST, Fault::StoredThenDropped, When::Next(1));
    let until = rig.now() + Duration::from_secs(2400);
    rig.show_in("a", [start_of("a", person(ids::ANA)), Event::Sleeping { until }]).await;
    rig.show_in("b", [start_of("b", person(ids::BEN)), end_of("b", TurnOutcome::Silent)]).await;
    assert_fault_fired(&rig.slack, POST);
    assert_eq!(rig.texts(), ["Waiting 40m before I go on. You can still write to me here."]);
    assert_eq!(turn_of(&rig.posts()[0]).as_deref(), Some("a"));
    rig.show_in("a", [Event::Stopped { by: person(ids::BEN) }, end_of("a", TurnOutcome::Cancelled)]).await;
    assert_eq!(rig.texts(), ["Stopped by <@U0BEN>."]);
}

#[tokio::test(start_paused = true)]
async fn a_note_stays_text() {
    let mut rig = Rig::new().await;
    rig.show([started(), Event::Note("I left out <!channel>.png".into())]).await;
    assert_eq!(rig.texts(), ["I left out &lt;!channel&gt;.png"]);
}

#[tokio::test(start_paused = true)]
async fn try_again_stays_until_it_is_used_or_its_person_moves_on() {
    let Event::TurnStarted(by_ben) = start_of("c", person(ids::BEN)) else { panic!() };
    let message = MessageId::new(retry_key(&TurnId::new("a")).as_str());
    for next in [start_of("c", person(ids::ANA)), Event::TurnStarted(TurnInfo { message, ..by_ben })] {
        let mut rig = Rig::new().await;
        rig.show_in("a", [start_of("a", person(ids::ANA)), end_of("a", failed())]).await;
        rig.show_in("b", [start_of("b", person(ids::BEN)), end_of("b", TurnOutcome::Silent)]).await;
        assert_eq!(rig.posts()[0].controls(), ["Try again"]);
        rig.show_in("c", [next]).await;
        let failure = rig.posts().remove(0);
        assert!(failure.controls().is_empty() && failure.visible_text().contains("error id e1"));
    }
}
