use threadline_ports::Blobs;
use threadline_protocol::{BlobKey, RequestKind, TaskId, TaskInfo};
use threadline_slack::calls::{Action, ActionOutcome, MessageRef};

use super::*;
use crate::assert_fault_fired;

impl World {
    async fn act(
        &self,
        session: &SessionId,
        key: &str,
        action: Action,
    ) -> Result<ActionOutcome, DeliveryError> {
        self.ask(Call::Action { session: session.clone(), key: key.into(), action }).await
    }

    async fn stored_file(&self, prefix: &str) -> Action {
        let blob = BlobKey::new(format!("{prefix}uploads/a"));
        self.local.blobs.put(&blob, "a,b".into()).await.unwrap();
        Action::UploadFile { name: "a.csv".into(), blob, comment: Some("<!here> for <@U0BEN> <@x y>".into()) }
    }
}

fn post(markdown: &str) -> Action {
    Action::PostMessage { markdown: markdown.into() }
}

fn react(timestamp: &str) -> Action {
    Action::AddReaction { name: ":eyes:".into(), timestamp: timestamp.into() }
}

fn update(timestamp: &str) -> Action {
    Action::UpdateMessage { timestamp: timestamp.into(), markdown: "**New** <!channel>".into() }
}

#[tokio::test(start_paused = true)]
async fn a_tasks_post_lands_in_the_roots_thread_once_and_notifies_no_group() {
    let world = World::new("");
    let (root, session) = world.conversation().await;
    let task = session.child(&TaskId::new("task_1"));
    let first = world.act(&task, "call", post("<!channel> hi <@U0BEN>")).await;
    assert_eq!(world.act(&task, "call", post("again")).await, first);

    let [reply] = &world.slack.bot_replies(&root)[..] else { panic!("not one reply") };
    assert_eq!(
        first,
        Ok(ActionOutcome::Message(MessageRef { channel: root.channel, timestamp: reply.ts.clone() }))
    );
    assert!(reply.broadcasts.is_empty() && reply.mentions == [ids::BEN]);
    assert_eq!(world.slack.calls("chat.postMessage")[0].args["unfurl_links"], "false");
}

#[tokio::test(start_paused = true)]
async fn an_attempt_whose_claim_was_answered_after_its_lease_does_not_post() {
    let world = World::new("");
    let (root, session) = world.conversation().await;
    world.local.probe.set_hook(|call| threadline_local_ports::Verdict {
        delay_after: Duration::from_secs(if call.operation == "PutItem" { 25 } else { 0 }),
        ..Default::default()
    });
    let second = async {
        tokio::time::sleep(Duration::from_secs(16)).await;
        world.local.probe.clear_hook();
        world.act(&session, "call", post("hi")).await
    };
    let (first, second) = tokio::join!(world.act(&session, "call", post("hi")), second);
    assert!(matches!((first, second), (Err(DeliveryError::Transient(_)), Ok(_))));
    assert_eq!(world.slack.bot_replies(&root).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_post_or_upload_appears_once_whatever_goes_wrong() {
    let faults = [
        Fault::StoredThenDropped,
        Fault::StoredThenError(500),
        Fault::StoredThenHang,
        Fault::Dropped,
        Fault::RateLimited(3),
    ];
    for (fault, method) in
        faults.iter().flat_map(|it| [(it, "chat.postMessage"), (it, "files.completeUploadExternal")])
    {
        for killed in [false, true] {
            let world = World::new("");
            let (root, session) = world.conversation().await;
            let action = if method == "chat.postMessage" {
                post("hi")
            } else {
                world.stored_file(&session.blob_prefix()).await
            };
            world.slack.inject(method, fault.clone(), When::Next(1));
            let patience = Duration::from_secs(if killed { 1 } else { 60 });
            match tokio::time::timeout(patience, world.act(&session, "call", action.clone())).await {
                Ok(first) => assert!(matches!(
                    first,
                    Err(DeliveryError::Transient(_) | DeliveryError::RateLimited { retry_after_secs: 3 })
                )),
                Err(_) => {
                    assert_fails(world.act(&session, "call", action.clone()).await, "may still be running");
                    tokio::time::sleep(Duration::from_secs(15)).await;
                }
            }
            world.act(&session, "call", action).await.unwrap();
            assert_eq!(world.slack.bot_replies(&root).len(), 1, "{fault:?} on {method}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn two_attempts_at_once_post_once() {
    let world = World::new("");
    let (root, session) = world.conversation().await;
    world.slack.inject("chat.postMessage", Fault::Latency(Duration::from_secs(1)), When::Always);
    let (a, b) =
        tokio::join!(world.act(&session, "call", post("hi")), world.act(&session, "call", post("hi")));
    assert!(a.is_ok() != b.is_ok());
    assert_eq!(world.slack.bot_replies(&root).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_reaction_says_whether_it_was_already_there() {
    let world = World::new("");
    let (root, session) = world.conversation().await;
    let reply = world.slack.user(ids::BEN).reply(&root, "me too").await.unwrap().message;
    for (ts, already_there) in [(&root.ts, false), (&reply.ts, false), (&reply.ts, true)] {
        assert_eq!(
            world.act(&session, "call", react(ts)).await,
            Ok(ActionOutcome::Reaction { already_there })
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_reaction_to_the_message_that_opened_the_turn_needs_no_look_up() {
    let world = World::new("");
    let (root, session) = world.conversation().await;
    let asked = world.slack.user(ids::BEN).reply(&root, "me too").await.unwrap().message;
    let (turn, caller, message) = (TurnId::new("next"), bot().principal(ids::BEN), MessageId::new(&asked.ts));
    let info = TurnInfo { turn, caller, origin: Origin::Person, audience: Audience::Public, message };
    world.emit(&session, Event::TurnStarted(info)).await;
    world.slack.inject("conversations.replies", Fault::RateLimited(60), When::Always);
    assert!(world.act(&session, "call", react(&asked.ts)).await.is_ok());
    assert_eq!(world.slack.call_count("conversations.replies"), 0);
}

#[tokio::test(start_paused = true)]
async fn forgetting_a_thread_forgets_its_actions() {
    let world = World::new("");
    let (_, session) = world.conversation().await;
    let first = world.act(&session, "call", post("hi")).await.unwrap();
    threadline_delivery::forget(CONNECTORS, &world.local.threads, &[&session]).await.unwrap();
    world.begin_turn(&session, Origin::Person).await;
    assert_ne!(world.act(&session, "call", post("hi")).await.unwrap(), first);
}

#[tokio::test(start_paused = true)]
async fn no_timestamp_reaches_a_message_outside_the_conversation() {
    let world = World::new("");
    let (_, session) = world.conversation().await;
    let (other_root, other) = world.conversation().await;
    world.reply(&other, "for another thread").await;
    for ts in [other_root.ts.clone(), world.slack.bot_replies(&other_root)[0].ts.clone(), "1.5".into()] {
        assert_fails(world.act(&session, "call", react(&ts)).await, "no message of this conversation");
        assert_fails(world.act(&session, "call", update(&ts)).await, "no message of this conversation");
    }
    for ts in ["", "latest", "1.2&channel=C0LEADS", "-1.0"] {
        assert_fails(world.act(&session, "call", react(ts)).await, "invalid argument");
    }
    assert_eq!(world.slack.call_count("reactions.add") + world.slack.call_count("chat.update"), 0);
}

#[tokio::test(start_paused = true)]
async fn only_the_bots_own_ordinary_messages_can_be_updated() {
    let world = World::new("");
    let (root, session) = world.conversation().await;
    let theirs = world.slack.user(ids::OTHER_BOT).reply(&root, "deployed").await.unwrap().message;
    for ts in [&root.ts, &theirs.ts] {
        assert_fails(world.act(&session, "call", update(ts)).await, "only the bot's own");
    }

    let kind =
        RequestKind::Approval { tool: "rm".into(), title: "Remove".into(), input: json!("x".repeat(5000)) };
    world
        .emit(
            &session,
            Event::TaskStarted(TaskInfo { id: TaskId::new("t"), title: "Work".into(), agent: None }),
        )
        .await;
    world.request(&session, kind).await;
    let ours =
        || Vec::from_iter(world.slack.bot_replies(&root).into_iter().filter(|it| it.user == ids::BOT_USER));
    assert_eq!(ours().len(), 3);
    for message in ours() {
        assert_fails(world.act(&session, "call", update(&message.ts)).await, "a task card or a request");
    }

    world.reply(&session, "Old").await;
    world.act(&session, "call", update(&ours()[3].ts)).await.unwrap();
    assert!(ours()[3].text.starts_with("**New**") && ours()[3].broadcasts.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_user_look_up_gives_names_and_no_address() {
    let world = World::new("");
    let (_, session) = world.conversation().await;
    let look_up = |user: &str| world.act(&session, "call", Action::LookupUser { user: user.into() });
    let Ok(ActionOutcome::User(user)) = look_up("<@U0BEN>").await else { panic!("no user") };
    assert!(
        user.id == ids::BEN && user.real_name.contains("Ben") && !user.is_bot && user.time_zone.is_some()
    );
    assert!(!json!(user).to_string().contains('@'));
    assert_eq!(look_up("U0NOBODY").await, Err(DeliveryError::Rejected("user_not_found".into())));
    assert_fails(look_up("ben smith").await, "invalid argument");
}

#[tokio::test(start_paused = true)]
async fn an_upload_takes_only_this_conversations_blobs() {
    let world = World::new("");
    let ((root, session), (_, other)) = (world.conversation().await, world.conversation().await);
    let task = session.child(&TaskId::new("task_1"));
    assert_fails(
        world.act(&task, "a", world.stored_file(&other.blob_prefix()).await).await,
        "does not belong",
    );
    let blob = BlobKey::new(format!("{}../../{}uploads/a", session.blob_prefix(), other.blob_prefix()));
    assert_fails(
        world.act(&task, "b", Action::UploadFile { name: "a".into(), blob, comment: None }).await,
        "does not belong",
    );

    for prefix in [session.blob_prefix(), task.blob_prefix()] {
        let Ok(ActionOutcome::File(file)) = world.act(&task, &prefix, world.stored_file(&prefix).await).await
        else {
            panic!("no file")
        };
        assert!(file.link.is_some() && world.slack.file_content(&file.id).unwrap() == "a,b");
    }
    assert_eq!(world.slack.bot_replies(&root)[0].text, "&lt;!here&gt; for <@U0BEN> &lt;@x y&gt;");
}

#[tokio::test(start_paused = true)]
async fn a_blank_or_oversized_post_is_explained_to_the_model() {
    let world = World::new("");
    let (_, session) = world.conversation().await;
    for markdown in [" ".to_owned(), "x".repeat(12_001)] {
        assert_fails(world.act(&session, "call", post(&markdown)).await, "1 to 12,000 characters");
    }
}

#[tokio::test(start_paused = true)]
async fn a_session_on_another_channel_borrows_no_bot() {
    assert_eq!(
        World::new("").act(&SessionId::new("telegram:1:0"), "call", post("hi")).await,
        Err(threadline_slack::calls::not_a_slack_session())
    );
}

impl World {
    /// A scheduled run in #general that has posted nothing yet.
    async fn scheduled_run(&self) -> SessionId {
        let session = address(Thread::Unanchored("run".into())).session();
        self.begin_turn(&session, Origin::Proactive).await;
        session
    }

    /// The texts of the one thread in #general, with a file's name in front of its comment.
    #[track_caller]
    fn only_thread(&self) -> Vec<String> {
        let [root] = &self.slack.history(ids::GENERAL)[..] else {
            panic!("not one root: {:?}", self.slack.history(ids::GENERAL))
        };
        let shown = |it: Message| {
            it.files.first().map_or(it.text.clone(), |file| format!("{}{}", file.name, it.text))
        };
        self.slack.thread(ids::GENERAL, &root.ts).into_iter().map(shown).collect()
    }

    async fn report(&self, session: &SessionId) -> Action {
        let Action::UploadFile { name, blob, .. } = self.stored_file(&session.blob_prefix()).await else {
            unreachable!()
        };
        Action::UploadFile { name, blob, comment: Some("First".into()) }
    }
}

#[tokio::test(start_paused = true)]
async fn a_scheduled_runs_first_post_becomes_the_root_of_its_session() {
    let world = World::new("");
    let session = world.scheduled_run().await;
    assert_fails(world.act(&session, "early", react("1.5")).await, "no message of this conversation");
    let Ok(ActionOutcome::Message(root)) = world.act(&session, "first", post("First")).await else {
        panic!("no root")
    };
    assert_eq!(world.act(&session, "first", post("First")).await, Ok(ActionOutcome::Message(root.clone())));
    world.act(&session, "second", world.report(&session).await).await.unwrap();
    world.act(&session, "third", react(&root.timestamp)).await.unwrap();
    world.reply(&session, "Done").await;
    assert_eq!(world.only_thread(), ["First", "a.csvFirst", "Done"]);

    let thread = address(Thread::Under(root.timestamp));
    assert_eq!(world.ask(Call::Locate { thread, root_is_ours: true }).await, Ok(session));
}

#[tokio::test(start_paused = true)]
async fn a_file_that_cannot_be_sent_leaves_no_root_behind() {
    let world = World::new("");
    let session = world.scheduled_run().await;
    world.slack.inject("files.getUploadURLExternal", Fault::Refuse("file_uploads_disabled"), When::Always);
    assert_fails(world.act(&session, "call", world.report(&session).await).await, "file_uploads_disabled");
    assert!(world.slack.all_messages().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_scheduled_run_has_one_root_whatever_goes_wrong_and_whoever_posts_next() {
    let faults =
        [Fault::StoredThenDropped, Fault::StoredThenError(500), Fault::StoredThenHang, Fault::Dropped];
    for (fault, is_file) in faults.iter().flat_map(|fault| [(fault, false), (fault, true)]) {
        for (is_killed, reply_goes_first) in [(false, false), (false, true), (true, false), (true, true)] {
            let world = World::new("");
            let session = world.scheduled_run().await;
            let action = if is_file { world.report(&session).await } else { post("First") };
            world.slack.inject("chat.postMessage", fault.clone(), When::Next(1));
            let patience = Duration::from_secs(if is_killed { 1 } else { 60 });
            _ = tokio::time::timeout(patience, world.act(&session, "call", action.clone())).await;
            assert_fault_fired(&world.slack, "chat.postMessage");
            tokio::time::sleep(Duration::from_secs(21)).await;
            // An event that posts nothing must not make delivery forget that a root may exist.
            world.emit(&session, Event::Compacted).await;
            if reply_goes_first {
                world.reply(&session, "Done").await;
            }
            world.act(&session, "call", action).await.unwrap();
            if !reply_goes_first {
                world.reply(&session, "Done").await;
            }
            let shown = world.only_thread().concat();
            let counts = ["First", "Done", "a.csv"].map(|text| shown.matches(text).count());
            assert_eq!(
                counts,
                [1, 1, usize::from(is_file)],
                "{fault:?} {is_killed} {reply_goes_first}: {shown}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn tools_that_race_each_other_and_a_reply_for_the_root_share_one_thread() {
    let world = World::new("");
    let session = world.scheduled_run().await;
    world.slack.inject("chat.postMessage", Fault::Latency(Duration::from_millis(200)), When::Always);
    let report = world.report(&session).await;
    let (a, b) = tokio::join!(world.act(&session, "a", post("Other")), world.act(&session, "b", report));
    assert!(a.is_ok() && b.is_ok());
    assert_eq!(world.only_thread().len(), 2 + usize::from(world.only_thread()[0] == "First"));

    let world = World::new("");
    let session = world.scheduled_run().await;
    world.slack.inject("chat.postMessage", Fault::Latency(Duration::from_millis(200)), When::Always);
    let meanwhile = async {
        tokio::time::sleep(Duration::from_millis(100)).await;
        world.act(&session, "a", post("Other")).await.unwrap();
    };
    tokio::join!(world.reply(&session, "Done"), meanwhile);
    assert_eq!(world.only_thread(), ["Done", "Other"]);
}

#[tokio::test(start_paused = true)]
async fn an_action_ahead_of_its_turns_first_event_waits_for_it() {
    let world = World::new("");
    let session = session_of(&world.slack.user(ids::ANA).mention(ids::GENERAL, "hi").await.unwrap().message);
    assert!(matches!(world.act(&session, "call", post("hi")).await, Err(DeliveryError::Transient(_))));
    let late = async {
        tokio::time::sleep(Duration::from_millis(300)).await;
        world.begin_turn(&session, Origin::Person).await;
    };
    tokio::join!(world.act(&session, "call", post("hi")), late).0.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_schedules_opening_message_is_the_root_even_if_a_tool_is_quicker() {
    let world = World::new("");
    let session = address(Thread::Unanchored("run".into())).session();
    let late = async {
        tokio::time::sleep(Duration::from_millis(300)).await;
        world
            .dispatch(&session, Dispatched::Post { key: InputKey::new("a"), markdown: "Opening".into() })
            .await;
        world.begin_turn(&session, Origin::Proactive).await;
    };
    tokio::join!(world.act(&session, "call", post("hi")), late).0.unwrap();
    assert_eq!(world.only_thread(), ["Opening", "hi"]);
}

#[tokio::test(start_paused = true)]
async fn a_repeated_upload_that_slack_refuses_counts_only_if_the_file_is_there() {
    const SHARE: &str = "files.completeUploadExternal";
    for (fault, is_shared) in [(Fault::StoredThenDropped, true), (Fault::Dropped, false)] {
        let world = World::new("");
        let (_, session) = world.conversation().await;
        let upload = world.stored_file(&session.blob_prefix()).await;
        world.slack.inject(SHARE, fault, When::Next(1));
        world.act(&session, "call", upload.clone()).await.unwrap_err();
        world.slack.inject("conversations.replies", Fault::Refuse("missing_scope"), When::Always);
        if !is_shared {
            for method in [SHARE, "files.info"] {
                world.slack.inject(method, Fault::Refuse("file_not_found"), When::Always);
            }
        }
        match world.act(&session, "call", upload).await {
            Ok(ActionOutcome::File(file)) => assert!(is_shared && file.link.is_some()),
            other => {
                assert_eq!((is_shared, other), (false, Err(DeliveryError::Rejected("file_not_found".into()))))
            }
        }
    }
}
