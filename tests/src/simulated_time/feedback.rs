//! Feedback buttons under replies, and the votes that they take.

use threadline::testing::ModelReply;
use threadline_simulator::{Fault, Message, When, ids};
use threadline_turn::votes::Votes;

use super::stack::Stack;
use super::{answering, say, seconds};
use crate::assert_fault_fired;

const THUMBS: [&str; 2] = ["Good response", "Bad response"];

async fn stack(toml: &str, reply: ModelReply) -> Stack {
    Stack::start(toml, answering([reply]).1).await
}

async fn vote(stack: &Stack, user: &str, reply: &Message, label: &str) {
    stack.slack.user(user).click(reply, label).await.unwrap();
    stack.runtime.idle().await;
}

#[tokio::test(start_paused = true)]
async fn each_person_has_one_vote_on_each_reply_and_a_vote_starts_no_turn() {
    let stack = stack("[slack]\nfeedback = true\nallow_users = [\"U0ANA\"]", say("It is **42**.")).await;
    let thread = stack.mention("what is it?").await;
    let first = stack.last_reply(&thread);
    assert_eq!(first.blocks[0]["text"], "It is **42**.");
    assert_eq!(first.controls(), THUMBS);
    stack.mention_in(&thread, "and again?").await;
    let second = stack.last_reply(&thread);

    vote(&stack, ids::ANA, &first, THUMBS[0]).await;
    vote(&stack, ids::ANA, &first, THUMBS[1]).await;
    vote(&stack, ids::ANA, &second, THUMBS[0]).await;
    vote(&stack, ids::BEN, &second, THUMBS[1]).await;

    let votes = Votes(stack.runtime.local().sessions.clone()).all().await.unwrap();
    let mut cast: Vec<_> =
        votes.iter().map(|it| (it.message.as_ref().unwrap().as_str(), it.is_good)).collect();
    cast.sort();
    assert_eq!(cast, [(&*first.ts, false), (&*second.ts, true)]);
    assert!(votes.iter().all(|it| it.session.as_str().ends_with(&thread.ts) && it.by.is_meant_by(ids::ANA)));
    assert_eq!(stack.slack.ephemerals(ids::ANA)[0].text, "Thanks for the feedback.");
    assert_eq!(stack.slack.bot_replies(&thread).len(), 2);
}

#[tokio::test(start_paused = true)]
async fn there_are_no_buttons_by_default_and_a_refusal_of_them_loses_no_reply() {
    for (toml, refusals) in [("", 0), ("[slack]\nfeedback = true", 1)] {
        let stack = stack(toml, say("Hello.")).await;
        stack.slack.inject("chat.postMessage", Fault::Refuse("invalid_blocks"), When::Next(refusals));
        let reply = stack.last_reply(&stack.mention("hello").await);
        assert_eq!((&*reply.text, reply.blocks.len()), ("Hello.", 0));
        assert_eq!(stack.slack.calls("chat.postMessage")[0].fault.is_some(), refusals > 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_streamed_reply_stays_the_same_message_and_gains_the_buttons() {
    // This is more text than an edit takes beside its blocks.
    let text = format!("{} {}", "word ".repeat(5).trim(), "é".repeat(3000));
    let faults = [
        None,
        Some(("chat.appendStream", Fault::StoredThenDropped)),
        Some(("chat.stopStream", Fault::RateLimited(1))),
        // Slack ends the stream by itself before this limit does.
        Some(("chat.stopStream", Fault::RateLimited(400))),
        Some(("chat.stopStream", Fault::Dropped)),
        Some(("chat.stopStream", Fault::StoredThenDropped)),
    ];
    for fault in faults {
        let stack = stack("[slack]\nfeedback = true", say(&text).paced(seconds(1))).await;
        if let Some((method, fault)) = fault.clone() {
            stack.slack.inject(method, fault, When::Next(1));
        }
        let thread = stack.send(stack.slack.user(ids::ANA).dm("talk")).await;
        stack.expire_after(seconds(600)).await;
        if let Some((method, _)) = &fault {
            assert_fault_fired(&stack.slack, method);
        }

        let [reply] = &stack.slack.bot_replies(&thread)[..] else { panic!("not one reply: {fault:?}") };
        assert!(reply.was_streamed() && !stack.slack.is_streaming(reply), "{fault:?}");
        assert_eq!(reply.visible_text().lines().next().unwrap(), text, "{fault:?}");
        assert_eq!(reply.controls(), THUMBS, "{fault:?}");
        assert_eq!(stack.slack.call_count("chat.postMessage") + stack.slack.call_count("chat.delete"), 0);
    }
}
