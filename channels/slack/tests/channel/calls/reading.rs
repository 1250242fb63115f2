//! What a read gives, and what it says when it cannot give everything.

use threadline_slack::reading::{ChannelRef, Period, Permalink, Read, Transcript, Ts};

use super::*;

const HISTORY: &str = "conversations.history";
const REPLIES: &str = "conversations.replies";
const SEARCH: &str = "assistant.search.context";

pub(super) fn whole(channel: &str) -> Read {
    Read::Channel { channel: Some(ChannelRef::parse(channel).unwrap()), period: Period::default() }
}

pub(super) fn thread_of(message: &Message) -> Read {
    let link = Permalink { channel: message.channel.clone(), ts: ts(message), thread_ts: None };
    Read::Thread { link, since: None }
}

fn ts(message: &Message) -> Ts {
    Ts::parse(&message.ts).unwrap()
}

fn during(since: Option<Ts>, until: Option<Ts>) -> Read {
    Read::Channel { channel: None, period: Period { since, until } }
}

fn texts(transcript: &Transcript) -> Vec<&str> {
    transcript.messages.iter().map(|entry| entry.text.as_str()).collect()
}

/// The `ts` with which a partial result's note says to read on.
fn continuation(transcript: &Transcript) -> Option<Ts> {
    transcript.summary.notes.iter().find_map(|note| Ts::parse(note.split('"').nth(1)?))
}

impl World {
    /// Ana reads from a thread in #general.
    async fn read(&self, request: Read) -> Result<Transcript, DeliveryError> {
        self.ask(Call::Read { session: session_in(ids::GENERAL), caller: bot().principal(ids::ANA), request })
            .await
    }

    pub(super) async fn say(&self, channel: &str, text: &str) -> Message {
        self.slack.user(ids::ANA).post(channel, text).await.unwrap().message
    }

    async fn answer(&self, root: &Message, text: &str) -> Message {
        self.slack.user(ids::BEN).reply(root, text).await.unwrap().message
    }

    /// A search with the action token of a direct message that Ana sends now.
    pub(super) async fn search_for(&self, query: &str) -> Read {
        let asked = self.slack.user(ids::ANA).dm("find it").await.unwrap();
        let action_token = asked.events[0].body["event"]["action_token"].as_str().map(str::to_owned);
        Read::Search { query: query.into(), action_token }
    }
}

#[tokio::test(start_paused = true)]
async fn a_channel_comes_with_threads_authors_attachments_and_links_that_open() {
    let world = World::new("");
    let root = world.say(ids::INCIDENTS, "Is *checkout* down, <@U0CHLOE>?").await;
    let alert = world.slack.user(ids::OTHER_BOT).post(ids::INCIDENTS, "");
    alert.attachments(vec![json!({ "title": "Disk full" })]).await.unwrap();
    let reply = world.answer(&root, "Yes.").await;
    world.slack.user(ids::BEN).reply(&root, "Fixed.").broadcast().await.unwrap();

    let read = world.read(whole("#incidents")).await.unwrap();
    assert_eq!(
        texts(&read),
        ["Is **checkout** down, <@U0CHLOE>?", "Yes.", "Fixed.", "Attachment:\n> Disk full"]
    );
    let authors: Vec<_> = read.messages.iter().map(|it| (it.author.as_deref().unwrap(), it.is_bot)).collect();
    assert_eq!(
        authors,
        [("Ana Ortiz", false), ("Ben Okafor", false), ("Ben Okafor", false), ("Deploybot", true)]
    );
    assert_eq!(
        json!(read.summary),
        json!({ "channel": ids::INCIDENTS, "channel_name": "incidents", "complete": true, "notes": [], "people": { ids::CHLOE: "Chloe Tanaka" } })
    );
    assert_eq!((read.messages[0].reply_count, &read.messages[1].thread_ts), (Some(2), &Some(root.ts)));

    let arguments = json!({ "channel": ids::INCIDENTS, "message_ts": reply.ts });
    let slacks: Value =
        world.ask(Call::WebApi { bot: bot(), method: "chat.getPermalink".into(), arguments }).await.unwrap();
    assert_eq!(slacks["permalink"], read.messages[1].link);
}

#[tokio::test(start_paused = true)]
async fn an_author_from_another_organisation_is_marked() {
    let world = World::new("");
    world.say(ids::SHARED, "Ours").await;
    world.slack.user(ids::GUEST).post(ids::SHARED, "Theirs").await.unwrap();
    let read = world.read(whole(ids::SHARED)).await.unwrap();
    assert_eq!(Vec::from_iter(read.messages.iter().map(|entry| entry.is_external)), [false, true]);
}

#[tokio::test(start_paused = true)]
async fn a_period_includes_its_start_and_new_replies_to_older_threads() {
    let world = World::new("");
    let (quiet, revived) = (world.say(ids::GENERAL, "Quiet").await, world.say(ids::GENERAL, "Revived").await);
    world.answer(&revived, "Too early").await;
    let first = world.say(ids::GENERAL, "First").await;
    world.answer(&revived, "In time").await;
    let after = world.say(ids::GENERAL, "After").await;
    world.answer(&quiet, "Too late").await;
    world.answer(&first, "Late, under a root of the period").await;

    let read = world.read(during(Some(ts(&first)), Some(ts(&after)))).await.unwrap();
    assert_eq!(texts(&read), ["Revived", "In time", "First", "Late, under a root of the period"]);
    assert!(read.summary.complete);
}

#[tokio::test(start_paused = true)]
async fn following_the_notes_of_partial_results_gives_every_message_once() {
    let world = World::new("");
    let root = world.say(ids::GENERAL, "Root").await;
    for nth in 0..40 {
        world.say(ids::GENERAL, &format!("Post {nth}")).await;
        world.answer(&root, &format!("Reply {nth}")).await;
    }
    // An app that is sold outside the Marketplace gets 15 messages a minute.
    world.slack.configure(|settings| settings.page_limit_items = 15);
    for (method, word) in [(HISTORY, "Post"), (REPLIES, "Reply")] {
        let (mut seen, mut from, mut reads) = (Vec::new(), None, 0);
        loop {
            world.slack.clear_faults();
            world.slack.inject(method, Fault::RateLimited(60), When::Nth(2));
            let link = Permalink { channel: root.channel.clone(), ts: ts(&root), thread_ts: None };
            let request =
                if method == HISTORY { during(None, from) } else { Read::Thread { link, since: from } };
            let read = world.read(request).await.unwrap();
            seen.extend(
                texts(&read).iter().filter_map(|text| text.strip_prefix(word)?.trim().parse::<u32>().ok()),
            );
            reads += 1;
            if read.summary.complete {
                break;
            }
            assert!(read.summary.notes[0].contains("rate limit was reached, and lifts in 60 s"));
            from = Some(continuation(&read).unwrap());
        }
        seen.sort_unstable();
        assert_eq!((seen, reads), (Vec::from_iter(0..40), 3), "{method}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_rate_limit_or_a_lost_answer_is_waited_out_and_a_long_limit_is_reported() {
    let world = World::new("");
    world.answer(&world.say(ids::GENERAL, "Root").await, "Reply").await;
    for fault in [Fault::RateLimited(20), Fault::ServerError(503), Fault::Hang] {
        for method in [HISTORY, REPLIES] {
            world.slack.inject(method, fault.clone(), When::Next(1));
        }
        let read = world.read(during(None, None)).await.unwrap();
        assert_eq!(
            world.slack.calls("*").iter().filter(|call| call.fault.as_ref() == Some(&fault)).count(),
            2
        );
        assert!(read.summary.complete && texts(&read) == ["Root", "Reply"], "{fault:?}");
    }

    world.slack.inject(REPLIES, Fault::RateLimited(60), When::Always);
    let read = world.read(during(None, None)).await.unwrap();
    assert!(!read.summary.complete && read.messages[0].replies_missing);
    assert!(read.summary.notes[0].starts_with("Replies are missing from 1 of 1 threads: Slack's rate limit"));

    world.slack.inject(HISTORY, Fault::RateLimited(60), When::Always);
    assert_eq!(
        world.read(during(None, None)).await,
        Err(DeliveryError::RateLimited { retry_after_secs: 60 })
    );
}

#[tokio::test(start_paused = true)]
async fn a_read_stops_at_its_limits_and_says_so() {
    let world = World::new("");
    let first = world.say(ids::GENERAL, "First").await;
    for _ in 0..205 {
        world.answer(&world.say(ids::GENERAL, "Root").await, "Reply").await;
    }
    let latest = world.read(during(None, None)).await.unwrap();
    assert_eq!((latest.messages.len(), world.slack.call_count(REPLIES)), (300, 100));
    assert_eq!(latest.messages.iter().filter(|entry| entry.replies_missing).count(), 100);
    assert!(!latest.summary.complete && continuation(&latest).is_some());
    assert_eq!(texts(&world.read(during(Some(ts(&first)), None)).await.unwrap())[0], "First");

    for _ in 0..90 {
        world.say(ids::INCIDENTS, &"x".repeat(39_000)).await;
    }
    let heavy = world.read(whole(ids::INCIDENTS)).await.unwrap();
    assert!(!heavy.summary.complete && continuation(&heavy) == Ts::parse(&heavy.messages[0].ts));
    assert!((3_000_000..3_300_000).contains(&json!(heavy).to_string().len()));
}

#[tokio::test(start_paused = true)]
async fn a_link_to_any_message_of_a_thread_gives_the_whole_thread() {
    let world = World::new("");
    let root = world.say(ids::INCIDENTS, "Root").await;
    let reply = world.answer(&root, "One").await;
    world.answer(&root, "Two").await;
    world.slack.configure(|settings| settings.page_limit_items = 1);
    for message in [&root, &reply] {
        assert_eq!(texts(&world.read(thread_of(message)).await.unwrap()), ["Root", "One", "Two"]);
    }
    let gone = world.say(ids::INCIDENTS, "Gone").await;
    world.slack.user(ids::ANA).delete(&gone).await.unwrap();
    assert_fails(world.read(thread_of(&gone)).await, "no such message");
}

#[tokio::test(start_paused = true)]
async fn what_stands_in_the_way_of_a_read_is_named() {
    let world = World::new("");
    world.say(ids::GENERAL, "Hello").await;
    world.slack.set_member(ids::INCIDENTS, ids::BOT_USER, false);
    assert_fails(world.read(whole(ids::INCIDENTS)).await, "must invite me");
    assert_fails(world.read(whole("incidents")).await, "once I am invited");

    world.slack.withdraw_scope("users:read");
    let unnamed = world.read(during(None, None)).await.unwrap();
    assert_eq!((&unnamed.messages[0].author, &*unnamed.messages[0].author_id), (&None, ids::ANA));
    assert!(unnamed.summary.complete && unnamed.summary.notes[0].contains("could not be looked up"));

    world.slack.withdraw_scope("channels:history");
    assert_fails(world.read(during(None, None)).await, "lacks a scope");
}

#[tokio::test(start_paused = true)]
async fn a_search_gives_the_best_matches_with_links_and_no_address() {
    let world = World::new("");
    let root = world.say(ids::INCIDENTS, "The falcon launch").await;
    world.answer(&root, "The falcon *budget* is approved").await;
    let found = world.read(world.search_for("falcon budget").await).await.unwrap();
    assert_eq!(texts(&found), ["The falcon **budget** is approved", "The falcon launch"]);
    let best = &found.messages[0];
    assert_eq!(
        (best.author.as_deref(), best.channel_name.as_deref()),
        (Some("Ben Okafor"), Some("incidents"))
    );
    assert!(found.summary.complete && !json!(found).to_string().contains("@example.com"));

    let link = Permalink::parse(&best.link).unwrap();
    assert_eq!(world.read(Read::Thread { link, since: None }).await.unwrap().messages.len(), 2);

    for _ in 0..20 {
        world.say(ids::GENERAL, "falcon").await;
    }
    let many = world.read(world.search_for("falcon").await).await.unwrap();
    assert!(many.messages.len() == 20 && !many.summary.complete);
}

#[tokio::test(start_paused = true)]
async fn a_search_that_slack_would_refuse_says_what_to_do() {
    let world = World::new("");
    let without_token = Read::Search { query: "falcon".into(), action_token: None };
    assert_fails(world.read(without_token).await, "only in answer to a mention or a direct message");
    assert_fails(world.read(world.search_for(" ").await).await, "1 to 1,000 characters");
    assert_eq!(world.slack.call_count(SEARCH), 0);

    let stale = world.search_for("falcon").await;
    tokio::time::sleep(Duration::from_secs(601)).await;
    assert_fails(world.read(stale).await, "mention me again");

    world.slack.configure(|settings| settings.rate_limits = true);
    let search = world.search_for("falcon").await;
    for _ in 0..10 {
        world.read(search.clone()).await.unwrap();
    }
    assert!(matches!(world.read(search.clone()).await, Err(DeliveryError::RateLimited { .. })));

    world.slack.configure(|settings| settings.rate_limits = false);
    world.slack.withdraw_scope("search:read.public");
    assert_fails(world.read(search).await, "lacks a scope");
}
