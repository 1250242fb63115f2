//! Tasks whose result another system sends.

use std::sync::{Arc, Mutex};

use serde_json::Value;
use threadline::testing::TestAgent;
use threadline::{App, Tool, ToolContext, ToolError};

use super::{DAY, bash, begin, call, last_request, pass, say, scripted, seconds, told};
use crate::{assert_has, assert_lacks};

/// The addresses that the tool `ship` was given.
#[derive(Clone, Default)]
struct Addresses(Arc<Mutex<Vec<String>>>);

impl Addresses {
    #[track_caller]
    fn only(&self) -> String {
        let [address] = &self.0.lock().unwrap()[..] else { panic!("the tool did not run exactly once") };
        address.clone()
    }

    /// Its request takes ten seconds, and is then accepted or breaks off.
    fn tool(&self, is_accepted: bool) -> Tool {
        let addresses = self.clone();
        Tool::new("ship", "Ships.", move |_: Value, cx: ToolContext| {
            let addresses = addresses.clone();
            async move {
                let callback = cx.callback(seconds(3 * DAY)).await?;
                addresses.0.lock().unwrap().push(callback.url().to_string());
                pass(10).await;
                Err::<String, _>(if is_accepted { callback.wait() } else { ToolError::new("It broke off.") })
            }
        })
    }
}

async fn shipping(toml: &str, is_accepted: bool) -> (TestAgent, Addresses) {
    let addresses = Addresses::default();
    let app = App::new().tool(addresses.tool(is_accepted).task());
    (scripted(app, toml, [call("ship"), say("Started.")]).await, addresses)
}

#[tokio::test(start_paused = true)]
async fn a_result_that_comes_days_later_is_read_once() {
    for (query, status) in [("", "completed"), ("?status=failed", "failed")] {
        let (agent, addresses) = shipping("", true).await;
        let thread = agent.mention("Ship it.").await;
        agent.advance(seconds(2 * DAY)).await;
        assert_eq!(agent.model.request_count(), 2);

        let url = addresses.only();
        let guess = format!("https://agent.example/callbacks/{}", "A".repeat(43));
        assert_eq!(agent.post(&guess, &[], "Forged.").await, 404);
        assert_eq!(agent.post(&format!("{url}?status=odd"), &[], "Odd.").await, 400);
        assert_eq!(agent.post(&url, &[], "x".repeat(1_000_001)).await, 413);
        assert_eq!(agent.post(&format!("{url}{query}"), &[], "Release 42.").await, 200);
        assert_eq!(agent.post(&url, &[], "Again.").await, 410);
        agent.advance(seconds(2 * DAY)).await;
        assert_has(&told(&last_request(&agent)), &format!("status=\"{status}\">\nRelease 42.\n"));
        assert_eq!((thread.texts().pop().unwrap(), agent.model.request_count()), ("Done.".to_owned(), 3));
    }
}

#[tokio::test(start_paused = true)]
async fn a_result_that_beats_the_response_counts_whatever_the_response_is() {
    for is_accepted in [true, false] {
        let (agent, addresses) = shipping("", is_accepted).await;
        begin(&agent, "Ship it.").await;
        pass(5).await;
        let url = addresses.only();
        let again = async {
            pass(1).await;
            agent.post(&url, &[], "Second.").await
        };
        assert_eq!(tokio::join!(agent.post(&url, &[], "First."), again), (200, 410));
        let told = told(&last_request(&agent));
        assert_has(&told, "status=\"completed\">\nFirst.\n");
        assert_eq!(told.matches("<task_result").count(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_ends_at_its_timeout_or_before_its_session_expires() {
    for (toml, wait) in [("", 3 * DAY), ("[turns]\nsession_lifetime_days = 1", DAY - 3600)] {
        let (agent, addresses) = shipping(toml, true).await;
        agent.mention("Ship it.").await;
        agent.advance(seconds(wait - 120)).await;
        assert_eq!(agent.model.request_count(), 2);
        agent.advance(seconds(240)).await;
        assert_has(&told(&last_request(&agent)), "sent no result in the time allowed");
        assert_eq!(agent.post(&addresses.only(), &[], "Late.").await, 410);
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_stop_the_address_is_gone_and_nothing_more_is_said() {
    let (agent, addresses) = shipping("", true).await;
    let thread = agent.mention("Ship it.").await;
    thread.mention("stop").await;
    let texts = thread.texts();
    assert_eq!(agent.post(&addresses.only(), &[], "Released.").await, 410);
    agent.advance(seconds(4 * DAY)).await;
    assert_eq!((thread.texts(), agent.model.request_count()), (texts, 2));
}

#[tokio::test(start_paused = true)]
async fn a_long_result_is_saved_whole() {
    let (agent, addresses) = shipping("", true).await;
    agent.mention("Ship it.").await;
    agent.script([bash("tail -c 7 $(find . -type f)")]);
    assert_eq!(agent.post(&addresses.only(), &[], format!("{}the end", "line\n".repeat(190_000))).await, 200);
    assert_lacks(&told(&last_request(&agent)), "the end");
    assert_has(agent.tool_results().last().unwrap(), "the end");
}

#[tokio::test(start_paused = true)]
async fn a_tool_that_is_no_task_cannot_wait_for_one() {
    let agent = scripted(App::new().tool(Addresses::default().tool(true)), "", [call("ship")]).await;
    agent.mention("Ship it.").await;
    assert_has(&agent.tool_results()[0], "only a task can");
}
