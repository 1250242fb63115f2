//! What only `threadline dev` does: Socket Mode, reloading, and schedules on demand.

use std::fs;

use threadline_simulator::ids;

use super::backend::Answer;
use super::rig::Dev;

#[tokio::test]
async fn socket_mode_answers_once_through_a_lost_connection_and_a_refresh() {
    let mut dev = Dev::new("").await;
    dev.slack.use_socket_mode(ids::APP);
    dev.settings.remove("SLACK_SIGNING_SECRET");
    dev.settings.insert("SLACK_APP_TOKEN", dev.slack.app(ids::APP).app_token);
    dev.start().await;

    for connections in 1..=3 {
        dev.slack.wait_for_calls("apps.connections.open", connections).await;
        dev.slack.wait_until(|| dev.slack.socket_count(ids::APP) > 0).await;
        let posted = dev.ana().mention(ids::GENERAL, "hello").await.unwrap();
        dev.assert_only_reply(&posted.message, "Re: hello").await;
        if connections == 1 { dev.slack.drop_sockets(ids::APP) } else { dev.slack.refresh_sockets(ids::APP) }
    }
}

#[tokio::test]
async fn a_thread_carries_on_with_the_edited_agent_and_a_broken_edit_keeps_it() {
    let dev = Dev::started("").await;
    dev.backend.answer(|asked| Answer::say(asked.instructions().lines().next().unwrap()));
    let thread = dev.mention("hello").await;
    dev.slack.wait_for_reply(&thread).await;

    dev.write("instructions.md", "\u{feff}Be brief.\r\n");
    dev.wait_for_log("reloaded the agent").await;
    dev.write("agent.toml", "[modle]");
    dev.wait_for_log("agent.toml:1").await;

    dev.ana().mention_in(&thread, "again").await.unwrap();
    let replies = dev.slack.wait_for_replies(&thread, 2).await;
    assert_eq!([&replies[0].text, &replies[1].text], ["Be helpful.", "Be brief."]);
}

#[tokio::test]
async fn each_way_of_saving_the_env_file_is_noticed() {
    let dev = Dev::started("").await;
    let (file, draft) = (dev.path(".env"), dev.path("draft"));
    // A made file and a replaced one must each be watched afresh for the write that follows.
    for (number, replaces) in [false, false, true, false].into_iter().enumerate() {
        let name = format!("THREADLINE_SAVE_{number}");
        fs::write(if replaces { &draft } else { &file }, format!("{name}=1\n")).unwrap();
        if replaces {
            fs::rename(&draft, &file).unwrap();
        }
        dev.wait_for_log(&name).await;
    }
}

#[tokio::test]
async fn a_schedule_fired_by_hand_starts_a_thread_that_outlives_the_process() {
    let mut dev = Dev::new("").await;
    dev.write("schedules/digest.md", "---\ncron: 0 0 29 2 *\nchannel_id: C0INCIDENTS\n---\ndigest");
    dev.start().await;
    let fired = threadline_net::client().post(format!("{}/dev/schedules/digest", dev.url)).send().await;
    assert_eq!(fired.unwrap().status(), 200);
    let root = dev.slack.wait_for(|| dev.slack.history(ids::INCIDENTS).pop()).await;
    assert_eq!(root.text, "Re: digest");

    dev.restart().await;
    dev.backend.answer(|asked| Answer::say(format!("remembered: {}", asked.all().contains("schedule="))));
    dev.ana().mention_in(&root, "more").await.unwrap();
    let reply = dev.slack.wait_for_message(&root, |message| message.text.starts_with("remembered")).await;
    assert_eq!(reply.text, "remembered: true");
    assert_eq!(dev.slack.history(ids::INCIDENTS).len(), 1);
}

#[tokio::test]
async fn the_simulator_grants_the_scopes_that_the_agent_asks_for() {
    let dir = tempfile::tempdir().unwrap();
    let toml = "[model]\nprovider = \"demo\"\n[slack]\nextra_scopes = [\"reactions:read\"]";
    std::fs::write(dir.path().join("agent.toml"), toml).unwrap();
    std::fs::write(dir.path().join("instructions.md"), "Be helpful.").unwrap();
    let options = threadline_local::dev::DevOptions {
        agent_dir: dir.path().into(),
        data_dir: dir.path().join(".data"),
        environment: None,
        port: 0,
        settings: Default::default(),
        env_file: None,
        machines: None,
        turn: Default::default(),
        delivery: Default::default(),
    };
    let server = threadline_local::dev::start(options).await.unwrap();
    let installation = server.simulator.as_ref().unwrap().installation(ids::APP, ids::TEAM).unwrap();
    assert!(installation.scopes.contains("reactions:read"));
}
