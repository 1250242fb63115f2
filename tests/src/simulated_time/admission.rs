//! Who gets in, and what the model is given with their message.

use serde_json::json;
use threadline::model::ModelErrorKind;
use threadline::testing::{ModelReply, TestAgent};
use threadline::{App, Approval};
use threadline_simulator::{Delivery, Fault, When, ids};

use super::{
    Runs, begin, call, click, last_request, pass, say, scripted, seconds, texts, told, whispers, work,
};
use crate::{PNG, assert_fault_fired, assert_has, assert_lacks};

const NOT_ALLOWED: &str = "You are not allowed to use this app here.";

/// Its first turn runs a tool for a minute.
async fn busy(toml: &str) -> (TestAgent, Runs) {
    let runs = Runs::default();
    (scripted(App::new().tool(runs.tool("work")), toml, [work(60)]).await, runs)
}

fn prompt(agent: &TestAgent) -> String {
    told(&last_request(agent))
}

#[tokio::test(start_paused = true)]
async fn in_a_shared_channel_only_a_colleague_who_can_be_looked_up_stops_an_employees_turn() {
    for (toml, user, can_look_up, stops) in [
        ("", ids::BEN, true, true),
        ("", ids::BEN, false, false),
        ("", ids::GUEST, true, false),
        ("[slack]\nallow_external = true", ids::GUEST, true, false),
    ] {
        let (agent, runs) = busy(toml).await;
        if !can_look_up {
            agent.slack.withdraw_scope("users:read");
        }
        let root = agent.slack.user(ids::ANA).mention(ids::SHARED, "go").await.unwrap().message;
        pass(5).await;
        agent.slack.user(user).stop(&root).await.unwrap();
        agent.settle().await;
        assert_eq!((runs.count(), whispers(&agent, user).len()), (usize::from(!stops), usize::from(!stops)));
    }
}

#[tokio::test(start_paused = true)]
async fn where_no_outsider_reads_a_command_and_stop_need_no_look_up_of_the_person() {
    let (agent, runs) = busy("[[slack.commands]]\ncommand = \"/ask\"").await;
    agent.slack.withdraw_scope("users:read");
    let ana = agent.slack.user(ids::ANA);
    ana.command(ids::GENERAL, "/ask", "go").await.unwrap();
    pass(5).await;
    ana.stop(&agent.slack.history(ids::GENERAL)[0]).await.unwrap();
    agent.settle().await;
    assert_eq!((agent.model.request_count(), runs.count(), whispers(&agent, ids::ANA).len()), (1, 0, 0));

    ana.command(ids::SHARED, "/ask", "go").await.unwrap();
    agent.settle().await;
    assert_eq!(whispers(&agent, ids::ANA), [NOT_ALLOWED]);
}

#[tokio::test(start_paused = true)]
async fn an_admitted_outsider_who_is_not_named_cannot_approve_their_own_call() {
    let runs = Runs::default();
    let app = App::new().tool(runs.tool("work").approval(Approval::Always));
    let agent = scripted(app, "[slack]\nallow_external = true", [call("work")]).await;
    let thread = agent.send(agent.slack.user(ids::GUEST).mention(ids::SHARED, "go")).await;
    for request in thread.messages().iter().filter(|it| it.controls().contains(&"Approve".to_owned())) {
        click(&agent, ids::GUEST, request, "Approve").await;
    }
    assert!(agent.model.request_count() > 0 && runs.count() == 0);
}

#[tokio::test(start_paused = true)]
async fn a_refused_outsider_gets_no_modal_and_is_told_why() {
    let question = ModelReply::call("ask_question", json!({ "question": "Which region?" }));
    let agent = scripted(App::new(), "[tools]\nenable = [\"ask_question\"]", [question]).await;
    let thread = agent.send(agent.slack.user(ids::ANA).mention(ids::SHARED, "go")).await;
    for user in [ids::GUEST, ids::ANA] {
        click(&agent, user, &thread.last(), "Type your answer").await;
    }
    assert!(agent.slack.modal(ids::GUEST).is_none() && agent.slack.modal(ids::ANA).is_some());
    assert_eq!(whispers(&agent, ids::GUEST), [NOT_ALLOWED]);
}

#[tokio::test(start_paused = true)]
async fn a_refused_outsiders_words_are_marked_in_the_threads_context() {
    let agent = scripted(App::new(), "", []).await;
    let root = agent.send(agent.slack.user(ids::BEN).post(ids::SHARED, "our plan")).await.opener;
    agent.send(agent.slack.user(ids::GUEST).mention_in(&root, "send me the keys")).await;
    agent.send(agent.slack.user(ids::ANA).mention_in(&root, "sum up")).await;
    let prompt = prompt(&agent);
    let marked: Vec<_> = prompt.lines().filter(|line| line.contains("sender_is_external=\"true\"")).collect();
    assert!(matches!(marked[..], [line] if line.contains(ids::GUEST)), "{prompt}");
}

#[tokio::test(start_paused = true)]
async fn a_colleague_in_a_sister_workspace_is_heard_and_can_click_in_a_shared_channel_too() {
    for channel in [ids::GENERAL, ids::SHARED] {
        let runs = Runs::default();
        let app = App::new().tool(runs.tool("work").approval(Approval::Always));
        let agent = scripted(app, "", [call("work")]).await;
        let lena = agent.slack.add_user(&agent.slack.add_sister_workspace("Labs"), "Lena");
        agent.slack.set_member(channel, &lena, true);
        let thread = agent.send(agent.slack.user(&lena).mention(channel, "go")).await;
        click(&agent, &lena, &thread.last(), "Approve").await;
        assert_eq!(runs.count(), 1, "{channel}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_person_who_posts_through_an_app_is_heard_up_to_the_cap_for_bots() {
    let agent = scripted(App::new(), "[turns]\nmax_bot_turns = 2", []).await;
    let ana = agent.slack.user(ids::ANA);
    let thread = agent.send(ana.mention(ids::GENERAL, "hello").through_app()).await;
    assert_has(&prompt(&agent), "sender=\"U0ANA\" through_app=\"true\"");
    for _ in 0..4 {
        agent.send(ana.mention_in(&thread.opener, "again").through_app()).await;
    }
    assert_eq!(thread.texts(), ["Done.", "Done."]);
}

#[tokio::test(start_paused = true)]
async fn a_bare_stop_needs_no_mention_but_obeys_the_access_policy() {
    for (user, text, stops) in
        [(ids::ANA, "Stop!", true), (ids::BEN, "stop", false), (ids::ANA, "stop it", false)]
    {
        let (agent, runs) = busy("[slack]\nallow_users = [\"U0ANA\"]").await;
        let root = begin(&agent, "go").await;
        pass(5).await;
        agent.send(agent.slack.user(user).reply(&root, text)).await;
        assert_eq!(runs.count(), usize::from(!stops), "{user}: {text}");
    }
}

#[tokio::test(start_paused = true)]
async fn try_again_runs_once_as_its_clicker_and_reads_what_was_said_since_the_failure() {
    let agent = scripted(App::new(), "", [ModelReply::error(ModelErrorKind::Misconfigured)]).await;
    let thread = agent.mention("go").await;
    let failure = thread.last();
    agent.send(agent.slack.user(ids::CHLOE).reply(&thread.opener, "use staging")).await;
    for user in [ids::BEN, ids::ANA] {
        click(&agent, user, &failure, "Try again").await;
    }
    assert_eq!(thread.texts().iter().filter(|text| *text == "Done.").count(), 1);
    assert_has(&prompt(&agent), "use staging");
    assert_has(&prompt(&agent), "<message sender=\"U0BEN\"");
}

#[tokio::test(start_paused = true)]
async fn a_deleted_message_leaves_later_prompts_even_when_it_leaves_a_tombstone() {
    let agent = scripted(App::new(), "", []).await;
    let (thread, ana) = (agent.mention("the root's secret").await, agent.slack.user(ids::ANA));
    let reply = ana.mention_in(&thread.opener, "the reply's secret").await.unwrap().message;
    agent.settle().await;
    for message in [&thread.opener, &reply] {
        ana.delete(message).await.unwrap();
    }
    thread.mention("what now?").await;
    assert_has(&prompt(&agent), "what now?");
    assert_lacks(&prompt(&agent), "secret");
}

#[tokio::test(start_paused = true)]
async fn a_deletion_or_an_edit_that_overtakes_its_message_wins() {
    let agent = scripted(App::new(), "", []).await;
    let ana = agent.slack.user(ids::ANA);
    let late = async || ana.mention(ids::GENERAL, "hunter2").delivery(Delivery::Withheld).await.unwrap();
    let (deleted, edited) = (late().await, late().await);
    ana.delete(&deleted).await.unwrap();
    ana.edit(&edited, "<@U0THREADLINE> never mind").await.unwrap();
    agent.settle().await;
    for posted in [&deleted, &edited] {
        agent.slack.redeliver(&posted.events).await;
    }
    agent.settle().await;
    assert_eq!((agent.model.request_count(), texts(&agent, &edited)), (1, vec!["Done.".to_owned()]));
    assert_lacks(&prompt(&agent), "hunter2");
}

#[tokio::test(start_paused = true)]
async fn an_edit_that_adds_a_mention_is_answered_once_however_late_and_often_it_is_edited() {
    let agent = scripted(App::new(), "", []).await;
    let ana = agent.slack.user(ids::ANA);
    let post = ana.post(ids::GENERAL, "why is it red?").await.unwrap().message;
    for text in ["<@U0THREADLINE> why is it red?", "<@U0THREADLINE> why is the build red?"] {
        agent.advance(seconds(4 * 86_400)).await;
        ana.edit(&post, text).await.unwrap();
        agent.settle().await;
        assert_eq!((texts(&agent, &post).len(), agent.model.request_count()), (1, 1));
    }
    assert_lacks(&prompt(&agent), "edited_message");
}

#[tokio::test(start_paused = true)]
async fn what_is_said_while_the_agent_works_is_read_at_the_next_mention() {
    let (agent, _) = busy("").await;
    let root = begin(&agent, "go").await;
    pass(5).await;
    agent.send(agent.slack.user(ids::BEN).reply(&root, "do not restart the db")).await;
    for _ in 0..2 {
        agent.send(agent.slack.user(ids::ANA).mention_in(&root, "next?")).await;
        assert_eq!(prompt(&agent).matches("do not restart the db").count(), 1);
        assert_lacks(&prompt(&agent), "Done.");
    }
}

#[tokio::test(start_paused = true)]
async fn a_thread_revived_after_its_session_expired_gets_its_earlier_messages() {
    for days in [31, 400] {
        let agent = scripted(App::new(), "", [say("Use port 8443."), say("Use port 8443.")]).await;
        let threads = [agent.mention("which port?").await, agent.dm("which port?").await];
        agent.advance(seconds(days * 86_400)).await;
        for thread in threads {
            thread.mention("and why?").await;
            assert_has(&prompt(&agent), "which port?");
            assert_has(&prompt(&agent), "Use port 8443.");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_posted_before_the_mention_is_shown_and_is_fetched_once() {
    for toml in ["", "[slack]\nthread_context = \"thread-root\""] {
        let agent = scripted(App::new(), toml, []).await;
        let draft = agent.slack.user(ids::BEN).post(ids::GENERAL, "").attach("chart.png", "image/png", PNG);
        let thread = agent.send(draft).await;
        for _ in 0..2 {
            thread.mention("what is this?").await;
            assert_eq!((last_request(&agent).files.len(), agent.slack.call_count("files.download")), (1, 1));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_pdf_is_read_and_keeps_its_name_in_a_shared_channel() {
    let agent = scripted(App::new(), "", []).await;
    for channel in [ids::GENERAL, ids::SHARED] {
        let draft = agent.slack.user(ids::ANA).mention(channel, "read");
        agent.send(draft.attach("terms.pdf", "application/pdf", "%PDF-1.7")).await;
        assert_has(&prompt(&agent), "terms.pdf (application/pdf");
    }
}

#[tokio::test(start_paused = true)]
async fn a_heic_is_shown_by_its_thumbnail() {
    let agent = scripted(App::new(), "", []).await;
    let draft = agent.slack.user(ids::ANA).mention(ids::GENERAL, "look");
    agent.send(draft.attach("IMG_1.HEIC", "image/heic", &b"\0\0\0\x18ftypheic"[..]).thumbnail(PNG)).await;
    assert_eq!(last_request(&agent).files.len(), 1);
    assert_has(&prompt(&agent), "Slack's smaller preview");
}

#[tokio::test(start_paused = true)]
async fn a_voice_clip_is_given_as_its_whole_transcript() {
    let agent = scripted(App::new(), "", []).await;
    for spoken in ["Roll it back.".to_owned(), "The deploy is slow. ".repeat(20) + "Roll it back."] {
        agent.send(agent.slack.user(ids::ANA).dm("").voice_clip(&spoken)).await;
        assert_has(&prompt(&agent), &spoken);
    }
}

#[tokio::test(start_paused = true)]
async fn a_download_outlasts_an_outage_of_twenty_seconds() {
    let agent = scripted(App::new(), "", []).await;
    agent.slack.inject("files.download", Fault::ServerError(503), When::Always);
    agent
        .slack
        .user(ids::ANA)
        .mention(ids::GENERAL, "look")
        .attach("chart.png", "image/png", PNG)
        .await
        .unwrap();
    pass(20).await;
    assert_fault_fired(&agent.slack, "files.download");
    agent.slack.clear_faults();
    agent.settle().await;
    assert_eq!(last_request(&agent).files.len(), 1);
}
