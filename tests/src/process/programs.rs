//! Programs in a real process: with HTTP tools, a connection, and `kill -9`.

use serde_json::json;
use threadline_simulator::ids;

use super::backend::Answer;
use super::rig::Dev;
use super::sign_in::{consent, private_prompt, with_tracker};
use crate::assert_has;

/// The model runs this program, and then says its result.
fn runs(dev: &Dev, js: &'static str) {
    dev.backend.answer(move |asked| {
        asked.result().map_or(Answer::call("workflow", json!({ "js": js })), Answer::Say)
    });
}

#[tokio::test]
async fn a_program_goes_on_after_a_kill_and_repeats_no_call() {
    let mut dev = Dev::new("").await;
    ["first", "stuck", "last"].into_iter().for_each(|tool| dev.add_tool(tool, ""));
    runs(
        &dev,
        "const first = await tools.first({});
         const lost = await tools.stuck({}).catch(error => error.message.slice(0, 29));
         return [first, lost, await tools.last({})].join('; ')",
    );
    dev.start().await;
    let thread = dev.mention("go").await;
    dev.backend.wait_until(|seen| seen.tool_calls.len() == 2).await;
    dev.restart().await;
    dev.all_replies(&thread, "first succeeded; stuck failed: Outcome unknown; last succeeded").await;
    assert_eq!(dev.backend.seen().tool_calls, ["first", "stuck", "last"]);
}

#[tokio::test]
async fn a_program_waits_for_one_sign_in_across_a_restart() {
    let (mut dev, tracker) = with_tracker("").await;
    runs(
        &dev,
        "return 'Got ' + JSON.stringify(await Promise.all([1, 2].map(() => tools.linear__list_issues({}))))",
    );
    let thread = dev.mention("what is open?").await;
    let prompt = private_prompt(&dev, ids::ANA).await;
    dev.restart().await;

    let callback = consent(&dev, &tracker, &prompt);
    assert_eq!(threadline_net::client().get(callback).send().await.unwrap().status(), 200);
    let reply = dev.slack.wait_for_message(&thread, |message| message.text.starts_with("Got ")).await;
    assert_has(&reply.text, "ana has 3 open");
    assert_eq!(reply.text.matches("ana has").count(), 2);
}
