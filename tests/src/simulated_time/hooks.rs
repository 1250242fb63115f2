//! Who starts a turn: the policies of `agent.toml`, and hooks.

use serde_json::json;
use threadline::hooks::Target;
use threadline::{App, Approval, Hooks, Verdict};
use threadline_simulator::{PairOrder, ids};

use super::{Runs, bash, call, click, last_request, say, scripted, told, whispers};
use crate::{assert_has, assert_lacks};

#[tokio::test(start_paused = true)]
async fn a_post_meets_its_hook_once_in_whichever_order_its_copies_come() {
    for order in [PairOrder::MessageFirst, PairOrder::MentionFirst, PairOrder::Together] {
        let hooks = Hooks::new().on_app_mention(async |cx, _| {
            cx.whisper("Seen.").await?;
            Ok(Verdict::accept().with_context("Ana is on call."))
        });
        let agent = scripted(App::new().hooks(hooks), "", []).await;
        agent.slack.configure(|settings| settings.pair_order = order);
        let posted = agent.slack.user(ids::ANA).mention(ids::GENERAL, "hello").await.unwrap();
        agent.advance(super::seconds(47 * 3600)).await;
        agent.slack.redeliver(&posted.events).await;
        agent.settle().await;
        assert_eq!(whispers(&agent, ids::ANA), ["Seen."]);
        assert_eq!(super::texts(&agent, &posted.message), ["Done."]);
        assert_eq!(super::status(&agent, &posted.message), None);
        assert_has(&told(&last_request(&agent)), "Ana is on call.");
    }
}

#[tokio::test(start_paused = true)]
async fn bots_outsiders_and_those_off_the_allow_lists_start_nothing() {
    let lists = "[slack]\nallow_users = [\"U0ANA\"]\nallow_channels = [\"C0GENERAL\"]";
    let refused = [
        ("", ids::OTHER_BOT, ids::GENERAL),
        ("", ids::GUEST, ids::SHARED),
        (lists, ids::BEN, ids::GENERAL),
        (lists, ids::ANA, ids::INCIDENTS),
    ];
    for (toml, user, channel) in refused {
        let agent = scripted(App::new(), toml, []).await;
        let thread = agent.send(agent.slack.user(user).mention(channel, "hello")).await;
        assert!(thread.texts().is_empty() && super::statuses(&agent, &thread.opener).is_empty(), "{user}");
        assert_eq!(agent.mention("hello").await.texts(), ["Done."]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_admitted_outsider_is_the_same_person_in_a_message_and_a_click() {
    let runs = Runs::default();
    let app = App::new().tool(runs.tool("work").approval(Approval::Always).approvers([ids::GUEST]));
    let agent = scripted(app, "[slack]\nallow_external = true", [call("work")]).await;
    let thread = agent.send(agent.slack.user(ids::GUEST).mention(ids::SHARED, "go")).await;
    click(&agent, ids::GUEST, &thread.last(), "Approve").await;
    assert_eq!(runs.count(), 1);
}

#[tokio::test(start_paused = true)]
async fn turns_that_a_bot_causes_are_capped_until_a_person_speaks() {
    let agent = scripted(App::new(), "[turns]\nmax_bot_turns = 2\n[slack]\nallow_bots = true", []).await;
    let thread = agent.mention("hello").await;
    let ping = async || agent.send(agent.slack.user(ids::OTHER_BOT).mention_in(&thread.opener, "ping")).await;
    for _ in 0..5 {
        ping().await;
    }
    assert_eq!((agent.model.request_count(), super::status(&agent, &thread.opener)), (3, None));
    thread.mention("go on").await;
    ping().await;
    assert_eq!(agent.model.request_count(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_followed_thread_needs_no_mention_and_others_stay_unanswered() {
    let agent = scripted(App::new(), "[slack]\nfollow_threads = true", []).await;
    let (thread, ben) = (agent.mention("hello").await, agent.slack.user(ids::BEN));
    agent.send(ben.reply(&thread.opener, "and me")).await;
    let other = agent.send(ben.post(ids::GENERAL, "lunch?")).await;
    agent.send(ben.reply(&other.opener, "anyone?")).await;
    assert_eq!((thread.texts().len(), other.texts().len()), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn a_slash_command_starts_a_thread_that_a_mention_continues() {
    let agent =
        scripted(App::new(), "[[slack.commands]]\ncommand = \"/ask\"\ndescription = \"Ask\"", []).await;
    let ana = agent.slack.user(ids::ANA);
    assert!(ana.command(ids::GENERAL, "/ask", "why red?").await.unwrap().body().is_empty());
    agent.settle().await;
    let root = agent.slack.history(ids::GENERAL).remove(0);
    agent.send(ana.mention_in(&root, "and now?")).await;
    let thread = agent.slack.thread(ids::GENERAL, &root.ts);
    assert_eq!(thread.iter().filter(|message| message.text == "Done.").count(), 2);
    assert_has(&format!("{:?}", last_request(&agent).history[..2].to_vec()), "Done.");
}

#[tokio::test(start_paused = true)]
async fn clear_and_reset_forget_the_history_and_only_reset_forgets_the_files() {
    for (word, kept) in [("clear", "kept"), ("reset", "gone")] {
        let hooks = Hooks::new().on_app_mention(async |cx, message| {
            match message.words.as_str() {
                "clear" => cx.clear().await?,
                "reset" => cx.reset().await?,
                _ => return Ok(Verdict::accept()),
            }
            cx.post("Forgotten.").await?;
            Ok(Verdict::Drop)
        });
        let replies = [bash("echo kept > note"), say("Saved."), bash("cat note || echo gone")];
        let agent = scripted(App::new().hooks(hooks), "", replies).await;
        let thread = agent.mention("the old topic").await;
        thread.mention(word).await;
        thread.mention("the new topic").await;
        assert_eq!(thread.texts(), ["Saved.", "Forgotten.", "Done."]);
        assert_lacks(&told(&last_request(&agent)), "the old topic");
        assert_has(&agent.tool_results()[0], kept);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hook_has_the_history_summarised() {
    let hooks = Hooks::new().on_app_mention(async |cx, message| {
        if message.words == "compact" {
            cx.compact().await?;
        }
        Ok(Verdict::accept_if(message.words != "compact"))
    });
    let agent =
        scripted(App::new().hooks(hooks), "", [say("One."), say("Two."), say("In short: owls.")]).await;
    let thread = agent.mention("first").await;
    for text in ["second", "compact", "third"] {
        thread.mention(text).await;
    }
    assert_eq!(thread.texts(), ["One.", "Two.", "Done."]);
    assert_has(&told(&last_request(&agent)), "In short: owls.");
}

#[tokio::test(start_paused = true)]
async fn a_shortcuts_modal_starts_a_turn_in_another_channel() {
    let text = |text: &str| json!({ "type": "plain_text", "text": text });
    let input = json!({ "type": "plain_text_input", "action_id": "text" });
    let view = json!({
        "type": "modal", "callback_id": "report", "title": text("Report"), "submit": text("Send"),
        "blocks": [{ "type": "input", "block_id": "what", "label": text("What?"), "element": input }],
    });
    let hooks = Hooks::new().on_interaction(async |cx, form| {
        let incidents = Target { channel_id: Some(ids::INCIDENTS.into()), ..Target::default() };
        Ok(cx.at(incidents).await?.send(form.input("what", "text").unwrap_or_default()).await?)
    });
    let agent = scripted(App::new().hooks(hooks).modal("report", move |_| Some(view.clone())), "", []).await;
    let ana = agent.slack.user(ids::ANA);
    ana.shortcut("report").await.unwrap();
    ana.submit_text("The site is down").await.unwrap();
    agent.settle().await;
    assert_eq!(agent.slack.history(ids::INCIDENTS)[0].text, "Done.");
    assert_has(&told(&last_request(&agent)), "The site is down");
}

#[tokio::test(start_paused = true)]
async fn a_hook_that_panics_costs_only_its_message() {
    let hooks = Hooks::new().on_app_mention(async |cx, message| {
        assert!(message.words != "boom", "a bug in a hook");
        let reaction = json!({ "channel": message.channel, "timestamp": message.raw["ts"], "name": "eyes" });
        cx.slack()?.call("reactions.add", reaction).await?;
        Ok(Verdict::accept())
    });
    let agent = scripted(App::new().hooks(hooks), "", []).await;
    let thread = agent.mention("boom").await;
    assert_has(&whispers(&agent, ids::ANA)[0], "error id");
    assert_eq!(super::status(&agent, &thread.opener), None);
    thread.mention("hello").await;
    assert_eq!((thread.texts().len(), agent.slack.call_count("reactions.add")), (1, 1));
}
