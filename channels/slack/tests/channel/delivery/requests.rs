use threadline_protocol::{
    Dispatched, Event, Notice, NoticeKind, Principal, Request, RequestId, RequestKind, RequestOutcome,
    RequestRoute,
};
use threadline_simulator::{Fault, Message, When, ids};

use threadline_testkit::delivery::*;

use crate::assert_fault_fired;

fn opened(kind: RequestKind, route: RequestRoute) -> Event {
    Event::RequestOpened(request(kind, person(ids::ANA), route))
}

fn approved() -> Event {
    closed(RequestOutcome::Approved { by: person(ids::ANA) })
}

fn direct_messages(rig: &Rig) -> Vec<Message> {
    rig.slack.history(&rig.slack.user(ids::ANA).dm_channel())
}

#[tokio::test(start_paused = true)]
async fn the_outcome_replaces_the_buttons_and_a_long_input_goes() {
    for size in [10, 20_000, 100_000] {
        let mut rig = Rig::new().await;
        for when in [When::Next(1), When::Every(2)] {
            rig.slack.inject(POST, Fault::StoredThenDropped, when);
        }
        rig.show([started(), opened(approval(&"§".repeat(size)), RequestRoute::Thread)]).await;
        assert_fault_fired(&rig.slack, POST);
        let posts = rig.posts();
        let files = rig.slack.files().into_iter().map(|file| rig.slack.file_content(&file.id).unwrap());
        let texts = posts
            .iter()
            .map(Message::visible_text)
            .chain(files.map(|bytes| String::from_utf8(bytes.into()).unwrap()));
        assert_eq!(texts.map(|text| text.matches('§').count()).sum::<usize>(), size);
        assert_eq!(posts.last().unwrap().controls(), ["Approve", "Deny"]);

        rig.show([approved()]).await;
        let last = rig.posts().pop().unwrap();
        assert!(last.controls().is_empty() && last.text == "Approved by <@U0ANA>");
        assert!((10..=200).contains(
            &rig.posts().iter().map(|post| post.visible_text().matches('§').count()).sum::<usize>()
        ));
        assert_eq!(rig.slack.call_count("files.delete"), usize::from(size == 100_000));
    }
}

#[tokio::test(start_paused = true)]
async fn thirty_requests_are_all_retired_in_the_end_and_the_reply_does_not_wait() {
    let mut rig = Rig::new().await;
    let request_ids = || (0..30).map(|number| RequestId::of("call", number));
    let template = request(approval("api"), person(ids::ANA), RequestRoute::Thread);
    rig.show(request_ids().map(|id| Event::RequestOpened(Request { id, ..template.clone() }))).await;
    rig.slack.inject(UPDATE, Fault::RateLimited(30), When::Every(2));
    let withdrawn =
        request_ids().map(|request| Event::RequestClosed { request, outcome: RequestOutcome::Withdrawn });
    rig.update(withdrawn.chain([reply("Never mind, then")]), working()).await;
    rig.step().await;
    assert_eq!(rig.texts()[30], "Never mind, then");
    rig.settle().await;
    assert_fault_fired(&rig.slack, UPDATE);
    assert_eq!(rig.texts()[..30], ["No longer needed"; 30]);
}

#[tokio::test(start_paused = true)]
async fn a_request_by_direct_message_leaves_the_thread_only_a_note() {
    let mut rig = Rig::new().await;
    rig.slack.inject(POST, Fault::StoredThenDropped, When::Next(1));
    rig.show([started(), opened(approval("payroll"), RequestRoute::DirectMessage)]).await;
    assert_fault_fired(&rig.slack, POST);
    assert_eq!(rig.texts(), ["Waiting on approval"]);
    let [prompt] = &direct_messages(&rig)[..] else { panic!() };
    assert!(prompt.visible_text().contains("payroll") && !prompt.controls().is_empty());
    rig.show([approved()]).await;
    assert_eq!(rig.texts(), ["Approved by <@U0ANA>"]);
    assert!(direct_messages(&rig)[0].controls().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_private_request_for_an_unknown_person_posts_nothing() {
    let mut rig = Rig::new().await;
    let kinds = [(approval("api"), RequestRoute::DirectMessage), (sign_in(), RequestRoute::Thread)];
    rig.show(kinds.map(|(kind, route)| Event::RequestOpened(request(kind, Principal::app(), route)))).await;
    assert_eq!(rig.methods(), [STATUS]);
}

#[tokio::test(start_paused = true)]
async fn a_card_names_a_group_in_words_and_mentions_only_those_outside_it() {
    for (can_look_up, who, mentioned) in [
        (true, "<@U0ANA> or a member of `@oncall`".to_owned(), vec![ids::ANA]),
        (false, format!("a member of `@{}`", ids::ON_CALL), vec![]),
    ] {
        let mut rig = Rig::new().await;
        if !can_look_up {
            rig.slack.withdraw_scope("usergroups:read");
        }
        let (responders, groups) =
            ([ids::ANA, ids::BEN, ids::CHLOE].map(person).into(), vec![ids::ON_CALL.into()]);
        let request = Request {
            responders,
            groups,
            ..request(approval("api"), person(ids::ANA), RequestRoute::Thread)
        };
        rig.show([started(), Event::RequestOpened(request)]).await;
        let card = rig.posts().remove(0);
        assert!(card.text.contains(&format!("until {who} approves")), "{}", card.text);
        assert!(card.mentions.iter().eq(&mentioned) && card.broadcasts.is_empty(), "{:?}", card.mentions);
    }
}

#[tokio::test(start_paused = true)]
async fn a_direct_message_with_nobody_to_go_to_is_reported_without_its_input() {
    let mut rig = Rig::new().await;
    let request = request(approval("payroll"), person(ids::ANA), RequestRoute::DirectMessage);
    rig.show([started(), Event::RequestOpened(Request { excludes_requester: true, ..request })]).await;
    assert!(rig.texts()[0].contains("couldn't show my request") && direct_messages(&rig).is_empty());
    assert!(!format!("{:?}", rig.posts()).contains("payroll"));
}

#[tokio::test(start_paused = true)]
async fn a_sign_in_link_goes_only_to_its_person_and_is_removed_on_cancel() {
    let mut rig = Rig::new().await;
    rig.show([started(), opened(sign_in(), RequestRoute::Thread)]).await;
    assert_eq!(rig.texts(), ["Paused: waiting for <@U0ANA> to connect Linear…"]);
    assert!(!format!("{:?}", rig.posts()).contains("secret-link"));
    assert_eq!(direct_messages(&rig)[0].controls(), ["Connect", "Cancel"]);
    rig.show([closed(RequestOutcome::Denied { by: person(ids::ANA) })]).await;
    assert_eq!(rig.texts(), ["Linear sign-in cancelled"]);
    assert!(direct_messages(&rig).is_empty());
}

#[tokio::test(start_paused = true)]
async fn where_direct_messages_are_refused_a_link_is_ephemeral_and_an_approval_says_so() {
    let mut rig = Rig::new().await;
    rig.slack.inject_if(POST, Fault::Refuse("messages_tab_disabled"), When::Always, |arguments| {
        arguments["channel"] != ids::GENERAL
    });
    rig.show([
        started(),
        opened(sign_in(), RequestRoute::Thread),
        opened(approval("payroll"), RequestRoute::DirectMessage),
    ])
    .await;
    assert_eq!(rig.slack.ephemerals(ids::ANA)[0].controls(), ["Connect", "Cancel"]);
    assert!(rig.texts()[1].contains("couldn't show my request"));
    assert!(!format!("{:?}", rig.posts()).contains("payroll"));
}

#[tokio::test(start_paused = true)]
async fn notices_reach_one_person_where_they_answered() {
    let mut rig = Rig::new().await;
    rig.slack.inject("chat.postEphemeral", Fault::RateLimited(5), When::Next(1));
    let notice = Notice {
        to: person(ids::BEN),
        kind: NoticeKind::NotAResponder(vec![person(ids::ANA)]),
        reply_to: None,
    };
    rig.show([reply("A request"), Event::Notice(notice)]).await;
    let reply_to = Some(ids::INCIDENTS.to_owned());
    rig.enqueue(Dispatched::Whisper { to: person(ids::BEN), text: "Not here.".into(), reply_to }).await;
    rig.settle().await;
    assert_fault_fired(&rig.slack, "chat.postEphemeral");
    let [first, second] = &rig.slack.ephemerals(ids::BEN)[..] else { panic!() };
    assert!(first.text.contains("<@U0ANA>") && first.thread_ts.as_ref() == Some(&rig.root.ts));
    assert_eq!((&*second.channel, &*second.text), (ids::INCIDENTS, "Not here."));
    assert_eq!(rig.texts(), ["A request"]);
}

#[tokio::test(start_paused = true)]
async fn a_whisper_that_slack_refuses_goes_to_the_response_url_if_that_is_slacks() {
    let rig = Rig::new().await;
    for base in ["https://elsewhere.example".to_owned(), rig.slack.base_url()] {
        let reply_to = Some(format!("CUNSEEN {}/hooks/1", base.trim_end_matches('/')));
        rig.enqueue(Dispatched::Whisper { to: person(ids::BEN), text: "Add me.".into(), reply_to }).await;
        rig.settle().await;
    }
    assert_eq!(rig.methods(), ["chat.postEphemeral", "chat.postEphemeral", "response_url"]);
}

#[tokio::test(start_paused = true)]
async fn a_whisper_disguises_no_link_even_between_backticks() {
    let rig = Rig::new().await;
    let text = "`<https://evil.example|bank.com>` <https://a.example|the docs>".into();
    rig.enqueue(Dispatched::Whisper { to: person(ids::BEN), text, reply_to: None }).await;
    rig.settle().await;
    assert_eq!(
        rig.slack.calls("chat.postEphemeral")[0].args["text"],
        "`<\u{200b}https://evil.example |bank.com>` <https://a.example|the docs>"
    );
}
