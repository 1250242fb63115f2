use async_trait::async_trait;
use serde_json::{Value, json};
use threadline_channel::Message;
use threadline_channel::card::CardView;
use threadline_delivery::{Context, Extensions, Incoming, Next, RenderResult, Renderer, Reply};
use threadline_protocol::{ActionInfo, CallId, Event, RequestRoute, Status};
use threadline_simulator::{Fault, When, ids};
use threadline_slack::outbound::{is_managed, literal};
use threadline_testkit::delivery::*;

use crate::assert_fault_fired;

async fn rig(extensions: Extensions) -> Rig {
    Rig::with(ids::GENERAL, |_| {}, extensions).await
}

fn only(renderer: impl Renderer + 'static) -> Extensions {
    Extensions::default().renderer(renderer)
}

struct Around(&'static str);

#[async_trait]
impl Renderer for Around {
    async fn reply(&self, cx: &mut Context, reply: Reply, next: Next<'_, Reply>) -> RenderResult {
        // Errors are ignored on purpose: the retry must not depend on them being passed on.
        _ = cx.post(format!("before {}", self.0)).await;
        let markdown = format!("{}{}", reply.markdown, self.0);
        _ = next.run(cx, reply.with_markdown(markdown)).await;
        _ = cx.post(format!("after {}", self.0)).await;
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn renderers_wrap_in_order_and_their_posts_appear_once() {
    for fault in [Fault::RateLimited(1), Fault::StoredThenDropped, Fault::StoredThenHang] {
        for nth in 1..=5 {
            let mut rig = rig(only(Around("A")).renderer(Around("B"))).await;
            rig.slack.inject(POST, fault.clone(), When::Nth(nth));
            rig.turn("-").await;
            rig.kill_and_restart().await;
            rig.settle().await;
            assert_fault_fired(&rig.slack, POST);
            assert_eq!(rig.texts(), ["before A", "before B", "-AB", "after B", "after A"], "{fault:?} {nth}");
        }
    }
}

struct Changes(fn(Reply) -> Reply);

#[async_trait]
impl Renderer for Changes {
    async fn reply(&self, cx: &mut Context, reply: Reply, next: Next<'_, Reply>) -> RenderResult {
        next.run(cx, self.0(reply)).await
    }
}

fn section(text: &str) -> Value {
    json!({ "type": "section", "text": { "type": "mrkdwn", "text": text } })
}

#[tokio::test(start_paused = true)]
async fn a_redaction_holds_on_every_rung() {
    for refusals in 0..=2 {
        let redact = Changes(|reply| Reply { markdown: reply.markdown.replace("hunter2", "***"), ..reply });
        let mut rig =
            rig(only(Changes(|reply| reply.with_footer(section("Sources")))).renderer(redact)).await;
        rig.slack.inject(POST, Fault::Refuse("invalid_blocks"), When::Next(refusals));
        rig.turn("It is hunter2").await;
        rig.settle().await;
        let [post] = &rig.posts()[..] else { panic!() };
        match refusals {
            0 => assert_eq!((&*post.text, post.blocks.len()), ("It is ***", 2)),
            1 => assert!(post.is_markdown && post.text == "It is ***"),
            _ => assert_eq!(rig.slack.file_content(&post.files[0].id).unwrap(), "It is ***"),
        }
        assert!(!format!("{:?}", rig.slack.calls("*")).contains("hunter2"));
    }
}

#[tokio::test(start_paused = true)]
async fn model_text_in_a_renderers_blocks_notifies_nobody() {
    let mut rig = rig(only(Changes(|reply| reply.clone().with_blocks([section(&reply.markdown)])))).await;
    rig.turn("<!channel> and @here").await;
    rig.settle().await;
    let post = rig.posts().remove(0);
    assert!(post.block("section").is_some() && post.broadcasts.is_empty());
}

#[derive(Clone, Copy)]
enum Breaks {
    Panics,
    Errs,
    Hangs,
}

#[async_trait]
impl Renderer for Breaks {
    async fn event(&self, cx: &mut Context, event: Event, next: Next<'_, Event>) -> RenderResult {
        match (&event, self) {
            (Event::Reply(reply), _) if reply.text == "Fine" => {
                next.run(cx, event).await.and(Err("late".into()))
            }
            (_, Self::Panics) => panic!("a renderer's bug"),
            (_, Self::Errs) => Err("a renderer's error".into()),
            (_, Self::Hangs) => std::future::pending().await,
        }
    }

    fn task_card(&self, _: &CardView, _: Next<'_, CardView>) -> Option<Message> {
        panic!("a renderer's bug")
    }
}

#[tokio::test(start_paused = true)]
async fn a_broken_renderer_loses_no_later_event_and_never_shows_the_reply_it_failed_on() {
    for renderer in [Breaks::Panics, Breaks::Errs, Breaks::Hangs] {
        let mut rig = rig(only(renderer)).await;
        let opened = Event::RequestOpened(request(approval("api"), person(ids::ANA), RequestRoute::Thread));
        rig.show([started(), task(1), opened, reply("Fine"), reply("Unredacted")]).await;
        rig.assert_reported_undelivered();
        let [prompt, fine, _] = &rig.posts()[..] else { panic!() };
        assert!(!prompt.controls().is_empty() && fine.text == "Fine");
    }
}

struct TakesOver;

#[async_trait]
impl Renderer for TakesOver {
    async fn received(&self, cx: &mut Context, _: Incoming, _: Next<'_, Incoming>) -> RenderResult {
        cx.post("Got it").await?;
        Ok(())
    }

    async fn event(&self, cx: &mut Context, event: Event, _: Next<'_, Event>) -> RenderResult {
        if let Event::RequestOpened(request) = event {
            assert!(cx.post("link").await.is_err());
            assert!(cx.call_api(POST, json!({ "channel": ids::GENERAL, "text": "link" })).await.is_err());
            assert!(cx.whisper(&person(ids::BEN), "link").await.is_err());
            cx.whisper(&request.requester, "link").await?;
        }
        Ok(())
    }

    fn status(&self, _: Status, next: Next<'_, Status>) -> Option<Status> {
        next.run(Status::Working("Busy".into()))
    }

    fn task_card(&self, view: &CardView, _: Next<'_, CardView>) -> Option<Message> {
        Some(Message { text: "Plan".into(), blocks: vec![literal(&view.actions[0].title)] })
    }
}

#[tokio::test(start_paused = true)]
async fn a_renderer_can_replace_the_acknowledgement_the_status_and_the_card() {
    let mut rig = rig(only(TakesOver)).await;
    for _ in 0..2 {
        rig.enqueue(received()).await;
        rig.settle().await;
    }
    assert_eq!(rig.methods(), [POST]);
    let action = ActionInfo {
        call: CallId::new("c1"),
        name: "plan".into(),
        title: "Step one".into(),
        input: None,
        parent: None,
    };
    rig.show([started(), Event::ActionStarted(action)]).await;
    let card = rig.posts().remove(1);
    assert!(card.visible_text().contains("Step one") && is_managed(&json!({ "blocks": card.blocks })));
    assert_eq!(rig.slack.status(ids::GENERAL, &rig.root.ts).text.unwrap(), "Busy");
}

#[tokio::test(start_paused = true)]
async fn a_renderer_can_word_the_notification_of_its_blocks() {
    let reword = Changes(|reply| reply.with_blocks([section("Details")]).with_notification("News"));
    let mut rig = rig(only(reword)).await;
    rig.turn("The answer").await;
    rig.settle().await;
    assert_eq!(rig.posts()[0].text, "News");
}

#[tokio::test(start_paused = true)]
async fn an_acknowledgement_that_was_given_up_in_doubt_is_not_posted_by_a_repeat() {
    let rig = rig(only(TakesOver)).await;
    rig.slack.inject(POST, Fault::StoredThenDropped, When::Next(1));
    rig.slack.inject("conversations.replies", Fault::ServerError(500), When::Always);
    for _ in 0..2 {
        rig.enqueue(received()).await;
        rig.settle().await;
    }
    assert_fault_fired(&rig.slack, POST);
    assert_eq!(rig.texts(), ["Got it"]);
}

#[tokio::test(start_paused = true)]
async fn a_renderer_of_a_sign_in_can_only_whisper_to_its_requester() {
    let mut rig = rig(only(TakesOver)).await;
    rig.show([Event::RequestOpened(request(sign_in(), person(ids::ANA), RequestRoute::Thread))]).await;
    assert_eq!(rig.methods(), ["chat.postEphemeral", STATUS]);
    assert_eq!(rig.slack.ephemerals(ids::ANA).len(), 1);
}
