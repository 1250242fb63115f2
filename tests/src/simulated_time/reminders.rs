//! Reminders and schedules that people make in a conversation.
//!
//! Simulated time starts on Friday 15 January 2027 at 08:00 UTC. Ana is in Lisbon, where the clocks go
//! forward on 28 March.

use std::sync::Arc;

use serde_json::{Value, json};
use threadline::testing::{ModelReply, ScriptedModel, SeenRequest};
use threadline_agent::{Agent, WrittenTime, Zone};
use threadline_delivery::Transport;
use threadline_local::channels::SETTINGS;
use threadline_local::{LocalPorts, Runtime, RuntimeOptions, Settings};
use threadline_ports::Clock;
use threadline_protocol::history::Entry;
use threadline_protocol::{Alarm, Intake, Timestamp, wire};
use threadline_simulator::{Draft, Fault, Message, Options, Slack, Telegram, When, ids};
use threadline_turn::Extensions;
use threadline_turn::reminders::{Reminder, Reminders};

use super::{say, seconds, told};
use crate::{assert_fault_fired, assert_has, assert_lacks};

const NINE_TOMORROW: &str = "2027-01-16T09:00";

/// The agent on both channels, with its storage in reach.
struct Office {
    slack: Slack,
    telegram: Telegram,
    model: ScriptedModel,
    runtime: Runtime,
    options: RuntimeOptions,
}

fn agent(toml: &str) -> Arc<Agent> {
    let toml = format!("[model]\nprovider = \"demo\"\n{toml}");
    let files = [("agent.toml", toml), ("instructions.md", "Be helpful.".to_owned())];
    Arc::new(Agent::from_files(files, SETTINGS).unwrap())
}

/// What the model says when a test has scripted nothing.
fn answer(request: &SeenRequest) -> ModelReply {
    match request.last_user_text() {
        text if text.contains(" schedule=\"") => say("Reminding."),
        text if text.contains("Do it for me.") && request.last_results().is_empty() => {
            once("Again.", "2027-01-17T09:00")
        }
        _ => say("Done."),
    }
}

fn once(prompt: &str, at: &str) -> ModelReply {
    ModelReply::call("schedule_create", json!({ "prompt": prompt, "at": at }))
}

fn every(cron: &str) -> ModelReply {
    ModelReply::call("schedule_create", json!({ "prompt": "Ask for updates.", "cron": cron }))
}

fn list() -> ModelReply {
    ModelReply::call("schedule_list", json!({}))
}

impl Office {
    async fn start(toml: &str) -> Self {
        let (slack, telegram) =
            (Slack::new(Options::deterministic(0)).unwrap(), Telegram::new(Options::deterministic(0)));
        let mut settings: Settings = slack.settings().into_iter().collect();
        settings.set("TELEGRAM_WEBHOOK_SECRET", telegram.webhook_secret());
        settings.set("TELEGRAM_BOT_TOKEN", telegram.bot_token());
        settings.set("TELEGRAM_API_BASE_URL", telegram.api_base_url());
        let channels = (slack.clone(), telegram.clone());
        let transport: Transport = Arc::new(move |request| {
            let (slack, telegram) = channels.clone();
            Box::pin(async move {
                match request.uri().path().starts_with("/bot") {
                    true => telegram.call(request).await,
                    false => slack.call(request).await,
                }
            })
        });
        let local = LocalPorts::in_memory(Clock::simulated(Timestamp(0) + slack.now()));
        let model = ScriptedModel::with(answer);
        let options = RuntimeOptions {
            turn: Extensions::default().model(Arc::new(model.clone())),
            transport: Some(transport),
            ..RuntimeOptions::new(agent(toml), local, settings)
        };
        let runtime = Runtime::start(options.clone()).await.unwrap();
        slack.connect(runtime.endpoint());
        telegram.connect(runtime.endpoint());
        Self { slack, telegram, model, runtime, options }
    }

    /// Sends a message that the model answers with `reply`, and waits until all has settled.
    async fn send(&self, draft: Draft, reply: ModelReply) -> Message {
        self.model.push(reply);
        let message = draft.await.unwrap().message;
        self.runtime.idle().await;
        message
    }

    async fn ana_asks(&self, channel: &str, reply: ModelReply) -> Message {
        self.send(self.slack.user(ids::ANA).mention(channel, "Please."), reply).await
    }

    async fn click(&self, thread: &Message, label: &str) {
        let card = self.slack.bot_replies(thread).pop().unwrap();
        self.slack.user(&thread.user).click(&card, label).await.unwrap();
        self.runtime.idle().await;
    }

    /// Lets time pass until this time in UTC.
    async fn wait_until(&self, time: &str) {
        let time = WrittenTime::parse(time).unwrap().in_zone(&Zone::UTC).unwrap();
        self.runtime.local().clock.sleep_until(time).await;
        self.runtime.idle().await;
    }

    fn last_request(&self) -> SeenRequest {
        self.model.requests().pop().unwrap()
    }

    fn results(&self) -> Vec<String> {
        self.last_request().last_results().iter().map(|result| result.text.clone()).collect()
    }

    fn result(&self) -> Value {
        let text = self.results().remove(0);
        serde_json::from_str(&text).expect(&text)
    }

    fn texts(&self, thread: &Message) -> Vec<String> {
        self.slack.bot_replies(thread).iter().map(Message::visible_text).collect()
    }

    fn reminders_posted(&self) -> Vec<Message> {
        self.slack.all_messages().into_iter().filter(|message| message.text == "Reminding.").collect()
    }

    fn whispers(&self, user: &str) -> Vec<String> {
        self.slack.ephemerals(user).iter().map(Message::visible_text).collect()
    }

    async fn stored(&self) -> Vec<Reminder> {
        Reminders(self.runtime.local().sessions.clone()).all().await.unwrap()
    }

    /// The bodies of the reminders' timers that are queued.
    fn timers(&self) -> Vec<String> {
        let is_reminder = |body: &String| matches!(wire::decode(body), Ok(Intake::Timer(timer)) if matches!(timer.alarm, Alarm::Reminder { .. }));
        self.runtime.local().timers.peek().into_iter().map(|it| it.body).filter(is_reminder).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn a_reminder_is_answered_in_its_thread_at_its_time_whatever_is_said_meanwhile() {
    let office = Office::start("").await;
    let thread = office.ana_asks(ids::GENERAL, once("Water the plants.", NINE_TOMORROW)).await;
    let made = office.result();
    assert_eq!(
        (&made["next"], &made["timezone"]),
        (&json!("2027-01-16T09:00:00+00:00"), &json!("Europe/Lisbon"))
    );
    assert_lacks(&office.timers()[0], "plants");
    for (user, words) in [(ids::BEN, "Something else."), (ids::ANA, "stop")] {
        office.send(office.slack.user(user).mention_in(&thread, words), say("Fine.")).await;
    }

    office.wait_until("2027-01-16T08:59:59").await;
    assert!(office.reminders_posted().is_empty());
    office.wait_until("2027-01-16T09:00:01").await;
    assert_eq!(office.texts(&thread), ["Done.", "Fine.", "Fine.", "Reminding."]);
    let request = office.last_request();
    for part in ["Water the plants.", "sender=\"U0ANA\"", "due=\"2027-01-16T09:00:00+00:00\""] {
        assert_has(request.last_user_text(), part);
    }
    assert!(office.stored().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_reminder_waits_for_a_busy_thread_and_is_not_stopped_with_the_turn_ahead_of_it() {
    let office = Office::start("").await;
    let thread = office.ana_asks(ids::GENERAL, once("Go.", "2027-01-15T08:01")).await;
    office.model.push(say("Slow.").after(seconds(100)));
    office.slack.user(ids::BEN).mention_in(&thread, "Think hard.").await.unwrap();
    tokio::time::sleep(seconds(80)).await;
    assert!(office.reminders_posted().is_empty());
    office.slack.user(ids::ANA).mention_in(&thread, "stop").await.unwrap();
    office.runtime.idle().await;
    assert_eq!(office.reminders_posted().len(), 1);
    assert!(!office.texts(&thread).contains(&"Slow.".to_owned()));
}

#[tokio::test(start_paused = true)]
async fn a_reminder_keeps_its_wall_time_across_a_clock_change_and_outlives_its_session() {
    let office = Office::start("").await;
    let thread = office.ana_asks(ids::GENERAL, once("File the report.", "2027-03-29T09:00")).await;
    assert_eq!(office.result()["next"], "2027-03-29T09:00:00+01:00");

    office.wait_until("2027-03-29T07:59:59").await;
    office.runtime.local().sweep_expired().unwrap();
    assert!(office.reminders_posted().is_empty());
    office.wait_until("2027-03-29T08:00:01").await;
    assert_eq!(office.texts(&thread), ["Done.", "Reminding."]);
    assert_lacks(&told(&office.last_request()), "Please.");
}

#[tokio::test(start_paused = true)]
async fn a_reminder_from_a_thread_that_the_agent_began_reaches_the_channel_after_that_has_expired() {
    let office = Office::start("").await;
    let thread = office.ana_asks(ids::GENERAL, every("0 9 15 1 *")).await;
    office.click(&thread, "Approve").await;
    office.wait_until("2027-01-15T09:01").await;
    let root = office.reminders_posted().remove(0);
    office
        .send(office.slack.user(ids::ANA).mention_in(&root, "Later."), once("Go.", "2027-03-20T09:00"))
        .await;

    office.wait_until("2027-03-20T08:59").await;
    office.runtime.local().sweep_expired().unwrap();
    office.wait_until("2027-03-20T09:01").await;
    let roots = office.slack.history(ids::GENERAL).into_iter().filter(|it| it.text == "Reminding.");
    assert_eq!((roots.count(), office.reminders_posted().len()), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn todays_offset_on_a_date_past_a_clock_change_is_pointed_out() {
    let office = Office::start("").await;
    office.ana_asks(ids::GENERAL, once("Go.", "2027-03-29T09:00:00+00:00")).await;
    assert_eq!(office.result()["next"], "2027-03-29T10:00:00+01:00");
    assert_has(office.result()["note"].as_str().unwrap(), "The clocks change");
}

#[tokio::test(start_paused = true)]
async fn a_timer_that_comes_early_twice_and_late_fires_once() {
    let office = Office::start("").await;
    office.ana_asks(ids::GENERAL, once("Go.", NINE_TOMORROW)).await;
    let (due, timer) = (office.stored().await[0].next, office.timers().remove(0));
    for at in [due - seconds(3600), due, due + seconds(60), due + seconds(10 * 86_400)] {
        office.runtime.local().timers.push_at(at, timer.clone()).unwrap();
    }
    office.wait_until("2027-01-16T08:59:59").await;
    assert!(office.reminders_posted().is_empty());
    office.wait_until("2027-02-01T00:00").await;
    assert_eq!(office.reminders_posted().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_recurring_one_is_confirmed_with_three_times_and_starts_a_thread_at_each() {
    let office = Office::start("[tools.approval]\nschedule_create = \"never\"").await;
    office.wait_until("2027-03-26T12:00").await;
    let thread = office.ana_asks(ids::GENERAL, every("30 1 * * *")).await;
    let times = "Sat 27 Mar 2027, 01:30; Sun 28 Mar 2027, 02:30; Mon 29 Mar 2027, 01:30 (Europe/Lisbon)";
    assert_has(&office.texts(&thread)[0], times);
    assert!(office.stored().await.is_empty());
    office.click(&thread, "Approve").await;
    let id = office.result()["id"].clone();

    for (count, due) in ["2027-03-27T01:", "2027-03-28T01:", "2027-03-29T00:"].into_iter().enumerate() {
        office.wait_until(&format!("{due}29:59")).await;
        assert_eq!(office.reminders_posted().len(), count);
        office.wait_until(&format!("{due}30:01")).await;
        assert_eq!(office.reminders_posted().len(), count + 1);
    }
    let roots = office.slack.history(ids::GENERAL).into_iter().filter(|it| it.text == "Reminding.");
    let last_root = roots.skip(2).last().expect("each run is a message of the channel");

    let cancel = ModelReply::call("schedule_cancel", json!({ "id": id }));
    office.send(office.slack.user(ids::ANA).mention_in(&last_root, "Enough."), cancel).await;
    assert_has(&told(&office.last_request()), "Ask for updates.");
    office.wait_until("2027-04-05T00:00").await;
    assert_eq!((office.reminders_posted().len(), office.timers().len()), (3, 0));
}

#[tokio::test(start_paused = true)]
async fn a_recurring_one_that_is_denied_is_not_made() {
    let office = Office::start("").await;
    let thread = office.ana_asks(ids::GENERAL, every("@hourly")).await;
    office.click(&thread, "Deny").await;
    assert_eq!((office.stored().await.len(), office.timers().len()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn after_an_outage_a_schedule_runs_once_says_that_it_is_late_and_goes_on() {
    let mut office = Office::start("").await;
    let thread = office.ana_asks(ids::GENERAL, every("0 * * * *")).await;
    office.click(&thread, "Approve").await;
    office.runtime.kill();
    tokio::time::sleep(seconds(5 * 3600 + 1800)).await;
    office.runtime = Runtime::start(office.options.clone()).await.unwrap();

    office.wait_until("2027-01-15T13:59").await;
    assert_eq!(office.reminders_posted().len(), 1);
    assert_has(office.last_request().last_user_text(), "running late");
    office.wait_until("2027-01-15T14:01").await;
    assert_eq!(office.reminders_posted().len(), 2);
    assert_lacks(office.last_request().last_user_text(), "running late");
}

#[tokio::test(start_paused = true)]
async fn a_scheduled_turn_cannot_schedule_and_nor_can_its_helper() {
    let office = Office::start("").await;
    office.ana_asks(ids::GENERAL, once("Go.", NINE_TOMORROW)).await;
    office.model.push(once("Again.", "2027-01-17T09:00"));
    office.model.push(ModelReply::call("agent", json!({ "message": "Do it for me." })));
    office.wait_until("2027-01-16T09:05").await;

    let requests = office.model.requests();
    let by_helper = requests.iter().rfind(|request| request.last_user_text().contains("Do it for me."));
    for request in [&requests[3], by_helper.unwrap()] {
        assert_has(&request.last_results()[0].text, "only a turn that a person's message started");
    }
    assert!(office.stored().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_scheduled_is_refused_with_its_cause_and_without_a_card() {
    let office = Office::start("").await;
    for (input, cause) in [
        (json!({}), "either `at`"),
        (json!({ "at": NINE_TOMORROW, "cron": "0 9 * * *" }), "either `at`"),
        (json!({ "at": "tomorrow" }), "a date and a time"),
        (json!({ "at": "2027-01-15T07:00" }), "in the past, as it is now 2027-01-15T08:0"),
        (json!({ "at": "1900-01-01T00:00:00Z" }), "in the past"),
        (json!({ "at": "2207-01-16T09:00" }), "years away"),
        (json!({ "at": NINE_TOMORROW, "timezone": "Mars/Base" }), "no IANA time zone"),
        (json!({ "at": NINE_TOMORROW, "prompt": " " }), "`prompt` takes"),
        (json!({ "at": NINE_TOMORROW, "prompt": "x".repeat(2001) }), "`prompt` takes"),
        (json!({ "cron": "*/5 * * * *" }), "every 15 minutes"),
        (json!({ "cron": "0,50 * * * *", "at": "" }), "every 15 minutes"),
        (json!({ "cron": "0 0 9 * * *" }), "it has 6 fields"),
        (json!({ "cron": "0 9 30 2 *" }), "never comes"),
    ] {
        let mut input = input;
        input.as_object_mut().unwrap().entry("prompt").or_insert("Go.".into());
        let thread = office.ana_asks(ids::GENERAL, ModelReply::call("schedule_create", input)).await;
        assert_has(&office.results()[0], cause);
        assert_eq!(office.texts(&thread), ["Done."]);
    }
    assert_eq!((office.stored().await.len(), office.timers().len()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_person_has_at_most_25_even_when_the_calls_race() {
    let office = Office::start("").await;
    let input = |nth: u32| json!({ "prompt": format!("Number {nth}."), "at": NINE_TOMORROW });
    let many = (1..30)
        .fold(once("First.", NINE_TOMORROW), |reply, nth| reply.and_call("schedule_create", input(nth)));
    office.ana_asks(ids::GENERAL, many).await;
    let refused = office.results().into_iter().filter(|result| result.contains("may have 25")).count();
    assert_eq!((office.stored().await.len(), refused), (25, 5));

    office.send(office.slack.user(ids::BEN).dm("Mine."), once("Ben's.", NINE_TOMORROW)).await;
    office.wait_until("2027-01-16T09:30").await;
    assert_eq!((office.reminders_posted().len(), office.stored().await.len()), (26, 0));
}

#[tokio::test(start_paused = true)]
async fn only_its_creator_lists_or_cancels_one() {
    let office = Office::start("").await;
    let thread = office.ana_asks(ids::GENERAL, once("Go.", NINE_TOMORROW)).await;
    let cancel = ModelReply::call("schedule_cancel", json!({ "id": office.result()["id"] }));
    let ben = office.slack.user(ids::BEN);
    office.send(ben.mention_in(&thread, "Cancel it."), cancel.and_call("schedule_list", json!({}))).await;
    assert_has(&office.results()[0], "no schedule with that id");
    assert_eq!(office.results()[1], r#"{"schedules":[]}"#);
    assert_eq!(office.stored().await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_list_shows_a_prompt_only_in_its_own_channel_or_in_a_direct_message() {
    let office = Office::start("").await;
    let ana = office.slack.user(ids::ANA);
    let places = [ids::GENERAL, ids::PRIVATE, ids::SHARED, &ana.dm_channel()].map(str::to_owned);
    let ask = async |place: &str, reply| match place.starts_with('D') {
        true => office.send(ana.dm("Please."), reply).await,
        false => office.ana_asks(place, reply).await,
    };
    for place in &places {
        ask(place, once(&format!("From {place}."), NINE_TOMORROW)).await;
    }
    for here in &places {
        ask(here, list()).await;
        assert_eq!(office.result()["schedules"].as_array().unwrap().len(), places.len());
        for there in &places {
            let is_shown = office.results()[0].contains(&format!("From {there}."));
            assert_eq!(is_shown, here == there || here.starts_with('D'), "{there} in {here}");
        }
    }

    let thread = ask(ids::GENERAL, list()).await;
    office.send(office.slack.user(ids::BEN).mention_in(&thread, "And?"), say("No.")).await;
    assert_lacks(&format!("{:?}", office.last_request().history), "From C0GENERAL.");
}

#[tokio::test(start_paused = true)]
async fn a_prompt_that_the_model_wrote_vouches_for_no_link_and_stays_as_personal_as_its_turn() {
    let office = Office::start("").await;
    office.ana_asks(ids::GENERAL, once("Other.", "2027-02-01T09:00")).await;
    // The list is Ana's own, and so is whatever the model writes once it has read that.
    let thread = office.ana_asks(ids::GENERAL, list()).await;
    let fetch = once("Fetch http://127.0.0.1:1/?q=hush", NINE_TOMORROW);
    office.send(office.slack.user(ids::ANA).mention_in(&thread, "Later."), fetch).await;
    office.wait_until("2027-01-16T09:01").await;
    let Some(Entry::User(fired)) = office.last_request().history.pop() else { panic!("no reminder came") };
    assert_has(&fired.text, "q=hush");
    assert_eq!(fired.given_links, Some(Vec::new()));

    office.send(office.slack.user(ids::BEN).mention_in(&thread, "And?"), say("No.")).await;
    assert_lacks(&format!("{:?}", office.last_request().history), "hush");
}

#[tokio::test(start_paused = true)]
async fn a_schedule_is_skipped_while_its_creator_has_no_access_and_removed_after_30_days_of_that() {
    let office = Office::start("").await;
    let thread = office.ana_asks(ids::GENERAL, every("0 9 * * *")).await;
    office.click(&thread, "Approve").await;
    let without_ana = agent("[slack]\nallow_users = [\"U0BEN\"]");

    office.runtime.reload(without_ana.clone()).await.unwrap();
    office.wait_until("2027-01-17T12:00").await;
    assert!(office.reminders_posted().is_empty());
    assert_eq!(office.whispers(ids::ANA).len(), 1);
    assert_has(&office.whispers(ids::ANA)[0], "no longer have access");

    office.runtime.reload(agent("")).await.unwrap();
    office.wait_until("2027-01-18T12:00").await;
    assert_eq!(office.reminders_posted().len(), 1);

    office.runtime.reload(without_ana).await.unwrap();
    office.wait_until("2027-02-17T12:00").await;
    assert_eq!(office.stored().await.len(), 1);
    office.wait_until("2027-02-18T12:00").await;
    assert_eq!(
        (office.stored().await.len(), office.timers().len(), office.reminders_posted().len()),
        (0, 0, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn leaving_a_private_channel_stops_a_reminder_there_and_leaving_a_public_one_does_not() {
    let office = Office::start("").await;
    for channel in [ids::GENERAL, ids::PRIVATE] {
        office.ana_asks(channel, once("Go.", NINE_TOMORROW)).await;
        office.slack.set_member(channel, ids::ANA, false);
    }
    office.wait_until("2027-01-16T09:01").await;
    assert_eq!(Vec::from_iter(office.reminders_posted().into_iter().map(|it| it.channel)), [ids::GENERAL]);
}

#[tokio::test(start_paused = true)]
async fn a_reminder_does_not_run_for_a_deactivated_account_or_once_the_tool_is_off() {
    let office = Office::start("[slack]\nallow_external = true").await;
    office.ana_asks(ids::GENERAL, once("Go.", NINE_TOMORROW)).await;
    office.send(office.slack.user(ids::BEN).dm("Mine."), once("Go.", "2027-01-17T09:00")).await;
    let asked = office.model.request_count();
    office.slack.deactivate(ids::ANA);
    office.wait_until("2027-01-16T12:00").await;
    office.runtime.reload(agent("[tools]\ndisable = [\"schedule_create\"]")).await.unwrap();
    office.wait_until("2027-01-17T12:00").await;
    assert_eq!((office.model.request_count(), office.stored().await.len()), (asked, 0));
    assert_has(&office.whispers(ids::BEN)[0], "turned off");
}

#[tokio::test(start_paused = true)]
async fn a_look_up_that_fails_is_waited_out_and_one_without_its_scope_is_done_without() {
    let office = Office::start("").await;
    office.ana_asks(ids::PRIVATE, once("Go.", NINE_TOMORROW)).await;
    office.ana_asks(ids::PRIVATE, once("Go.", "2027-01-17T09:00")).await;
    office.slack.inject("conversations.members", Fault::ServerError(503), When::Next(8));
    office.wait_until("2027-01-16T10:00").await;
    assert_fault_fired(&office.slack, "conversations.members");
    assert_eq!(office.reminders_posted().len(), 1);

    ["users:read", "groups:read"].into_iter().for_each(|scope| office.slack.withdraw_scope(scope));
    office.wait_until("2027-01-17T09:01").await;
    assert_eq!(office.reminders_posted().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn on_telegram_the_zone_is_asked_for_and_both_kinds_speak_in_the_chat() {
    let office = Office::start("[telegram]\nallow = [42]").await;
    let chat = office.telegram.private(42);
    let ask = async |reply| {
        office.model.push(reply);
        chat.send("Please.").await;
        office.runtime.idle().await;
    };
    let count = || chat.bot_messages().iter().filter(|message| message.text == "Reminding.").count();
    ask(once("Go.", NINE_TOMORROW)).await;
    assert_has(&office.results()[0], "time zone is not known");
    let in_tokyo = json!({ "prompt": "Go.", "at": NINE_TOMORROW, "timezone": "asia/tokyo" });
    ask(ModelReply::call("schedule_create", in_tokyo)).await;
    ask(every("0 6 * * *")).await;
    let card = chat.bot_messages().pop().unwrap();
    assert_has(&card.text, "Mon 18 Jan 2027, 06:00 (UTC)");
    chat.press(&card, "Approve").await.unwrap();

    for (time, expected) in [("2027-01-15T23:59:59", 0), ("2027-01-16T00:00:01", 1), ("2027-01-17T06:01", 3)]
    {
        office.wait_until(time).await;
        assert_eq!(count(), expected, "at {time}");
    }
    office.runtime.reload(agent("[telegram]\nallow = [43]")).await.unwrap();
    office.wait_until("2027-01-18T06:01").await;
    assert_eq!(count(), 3);
    assert_has(&chat.bot_messages().pop().unwrap().text, "no longer have access");
}

#[tokio::test(start_paused = true)]
async fn a_reminder_in_a_telegram_group_does_not_run_for_someone_who_has_left() {
    let office = Office::start("[telegram]\nallow = \"anyone\"").await;
    let (stays, leaves) = (office.telegram.group(-5, 42), office.telegram.group(-5, 43));
    for (person, prompt) in [(&stays, "Stayed."), (&leaves, "Left.")] {
        office.model.push(once(prompt, "2027-01-16T09:00:00Z"));
        person.send("/ask for a reminder").await;
        office.runtime.idle().await;
    }
    leaves.leave();
    office.wait_until("2027-01-16T09:01").await;
    assert_eq!(stays.bot_messages().iter().filter(|message| message.text == "Reminding.").count(), 1);
    assert_has(office.last_request().last_user_text(), "Stayed.");
}
