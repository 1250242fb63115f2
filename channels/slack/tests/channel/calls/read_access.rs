//! What a turn may read is no wider than who may read its answer.

use threadline_protocol::Principal;
use threadline_simulator::ChannelKind::{Direct, Group, Private, Public};
use threadline_slack::reading::{Read, Transcript};

use super::reading::{thread_of, whole};
use super::*;

/// A conversation that holds one message, whose text is the secret of that conversation.
struct Place {
    name: String,
    message: Message,
    is_public: bool,
    /// Nobody from outside reads it, and it is not a guest's direct message.
    is_internal: bool,
}

fn secret_of(name: &str) -> String {
    format!("falcon [{name}]")
}

/// Two conversations of each kind, so that each kind also meets another of its own.
async fn places(world: &World, guest: &str) -> Vec<Place> {
    let kinds = [
        ("public", Public, &[ids::ANA, guest][..], true),
        ("private", Private, &[ids::ANA, guest], true),
        ("group", Group, &[ids::ANA, ids::BEN], true),
        ("direct", Direct, &[ids::ANA], true),
        ("guests-direct", Direct, &[guest], false),
        ("connect-public", Public, &[ids::ANA, ids::GUEST], false),
        ("connect-private", Private, &[ids::ANA, ids::GUEST], false),
        ("connect-group", Group, &[ids::ANA, ids::GUEST], false),
        ("connect-direct", Direct, &[ids::GUEST], false),
    ];
    let mut places = Vec::new();
    for (label, kind, people, is_internal) in kinds {
        for name in [format!("{label}-a"), format!("{label}-b")] {
            let channel =
                world.slack.add_channel(ids::TEAM, &name, kind, &[people, &[ids::BOT_USER]].concat());
            let message =
                world.slack.user(people[0]).post(&channel, &secret_of(&name)).await.unwrap().message;
            places.push(Place { name, message, is_public: kind == Public, is_internal });
        }
    }
    places
}

async fn read_from(
    delivery: &Delivery,
    channel: &str,
    caller: &Principal,
    request: Read,
) -> Result<Transcript, DeliveryError> {
    ask(delivery, Call::Read { session: session_in(channel), caller: caller.clone(), request }).await
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_caller_in_every_kind_of_conversation_reads_exactly_what_it_may() {
    let world = World::new("");
    let guest = world.slack.add_guest("Gina Guest");
    let places = places(&world, &guest).await;
    let callers = [
        (bot().principal(ids::ANA), true),
        (bot().principal(ids::OTHER_BOT), true),
        (Principal::app(), true),
        (bot().principal(&guest), false),
        (bot().principal(ids::GUEST), false),
        (bot().principal("B0WEBHOOK"), false),
    ];
    // Every caller is handed a member's token, so that it is delivery that refuses them and not Slack.
    let (delivery, search) = (world.start().await, world.search_for("falcon").await);
    let secrets_in = |answer: &Result<Transcript, DeliveryError>| -> Vec<&str> {
        let answer = format!("{answer:?}");
        places.iter().map(|place| &*place.name).filter(|name| answer.contains(&secret_of(name))).collect()
    };

    for (caller, is_trusted) in &callers {
        for here in &places {
            let (channel, reads_public) = (&here.message.channel, *is_trusted && here.is_internal);
            for target in &places {
                let is_own = target.name == here.name;
                let may_read = is_own || reads_public && target.is_public;
                let mut requests = vec![whole(&target.message.channel), thread_of(&target.message)];
                // A direct message has no name.
                requests.extend((!target.name.contains("direct")).then(|| whole(&target.name)));
                for request in requests {
                    let case = format!("{caller} in {}: {request:?}", here.name);
                    let answer = read_from(&delivery, channel, caller, request).await;
                    assert_eq!(
                        secrets_in(&answer),
                        Vec::from_iter(may_read.then_some(&*target.name)),
                        "{case}"
                    );
                    match answer {
                        Ok(read) => {
                            let others_have_turns = !channel.starts_with('D');
                            assert_eq!(read.is_for_caller_only, !is_own && others_have_turns, "{case}");
                        }
                        Err(error) => assert!(matches!(error, DeliveryError::Rejected(_)), "{case}"),
                    }
                }
            }
            let found = read_from(&delivery, channel, caller, search.clone()).await;
            let open =
                places.iter().filter(|place| reads_public && place.is_public).map(|place| &*place.name);
            assert_eq!(secrets_in(&found), open.collect::<Vec<_>>(), "{caller} searches in {}", here.name);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_private_channel_cannot_be_told_from_one_that_does_not_exist() {
    let world = World::new("");
    let (delivery, ana) = (world.start().await, bot().principal(ids::ANA));
    let missing = read_from(&delivery, ids::GENERAL, &ana, whole("C0NOWHERE")).await;
    assert_fails(missing.clone(), "not a public channel");
    for channel in [ids::PRIVATE, "leads", "nowhere"] {
        assert_eq!(read_from(&delivery, ids::GENERAL, &ana, whole(channel)).await, missing);
    }
}

#[tokio::test(start_paused = true)]
async fn a_channel_that_was_just_shared_or_made_private_counts_as_such_at_once() {
    let world = World::new("");
    let (delivery, ana) = (world.start().await, bot().principal(ids::ANA));
    let read = async |channel| read_from(&delivery, ids::GENERAL, &ana, whole(channel)).await;
    for channel in [ids::GENERAL, ids::INCIDENTS, ids::SHARED] {
        read(channel).await.unwrap();
    }
    world.slack.make_private(ids::INCIDENTS);
    assert_fails(read(ids::INCIDENTS).await, "not a public channel");
    world.slack.set_member(ids::GENERAL, ids::GUEST, true);
    assert_fails(read(ids::SHARED).await, "another organisation");
}

#[tokio::test(start_paused = true)]
async fn when_a_look_up_fails_only_the_sessions_own_channel_is_read() {
    for method in ["conversations.info", "users.info"] {
        for fault in [Fault::Refuse("missing_scope"), Fault::RateLimited(600), Fault::ServerError(500)] {
            let world = World::new("");
            let search = world.search_for("falcon").await;
            world.say(ids::GENERAL, "falcon").await;
            world.slack.inject(method, fault, When::Always);
            let (delivery, ana) = (world.start().await, bot().principal(ids::ANA));
            for request in [whole(ids::INCIDENTS), search] {
                read_from(&delivery, ids::GENERAL, &ana, request).await.unwrap_err();
            }
            assert_eq!(
                read_from(&delivery, ids::GENERAL, &ana, whole(ids::GENERAL)).await.unwrap().messages.len(),
                1
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn on_enterprise_grid_another_workspaces_member_is_not_shown_our_channels() {
    let world = World::new("");
    let colleague = world.slack.add_user(&world.slack.add_sister_workspace("Labs"), "Lee Labs");
    let both = world.slack.add_channel(ids::TEAM, "both", Public, &[ids::ANA, &colleague, ids::BOT_USER]);
    let direct = world.slack.add_channel(ids::TEAM, "lee", Direct, &[&colleague, ids::BOT_USER]);
    world.say(ids::INCIDENTS, "falcon, for Acme").await;
    world.say(&both, "falcon, for both").await;
    let (delivery, search) = (world.start().await, world.search_for("falcon").await);

    for (here, caller, sees_acme) in
        [(ids::GENERAL, ids::ANA, true), (&both, ids::ANA, false), (&direct, &colleague, false)]
    {
        let caller = bot().principal(caller);
        read_from(&delivery, here, &caller, whole(&both)).await.unwrap();
        assert_eq!(read_from(&delivery, here, &caller, whole(ids::INCIDENTS)).await.is_ok(), sees_acme);
        let found = read_from(&delivery, here, &caller, search.clone()).await.unwrap();
        assert_eq!((found.messages.len(), found.summary.complete), (1 + usize::from(sees_acme), sees_acme));
    }
}
