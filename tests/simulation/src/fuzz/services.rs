//! What a token endpoint and a remote agent answer. The runtime has no sockets, whatever address an input names.

use std::future::ready;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use threadline_agent::Agent;
use threadline_local::channels::{CHANNELS, SETTINGS};
use threadline_protocol::Need;
use threadline_tools::{Tool, ToolError, Toolkit, Transport};

use super::mcp::{KEY, context, services};
use super::{Target, Verdict, require, require_in_proportion};
use crate::mark::{Kind, Mark};
use crate::{mailbox, run};

const SUPPLIER: &str = "description = 'Supplies.'\na2a = 'https://supplier.invalid'\ntoken = '${KEY}'";

pub(super) fn targets() -> Vec<Target> {
    let files = [
        (
            "agent.toml",
            format!("[model]\nprovider = 'demo'\n[tools]\ndefaults = false\n{}", mailbox::settings()),
        ),
        ("instructions.md", "Help.".to_owned()),
        ("mail.json", mailbox::DESCRIPTION.to_owned()),
        ("subagents/supplier/agent.toml", SUPPLIER.to_owned()),
    ];
    let agent = Arc::new(Agent::from_files(files, SETTINGS).expect("the agent is valid"));
    let supplier = agent.subagents["supplier"].clone();
    let execute = Toolkit::new(CHANNELS, &agent).tools().swap_remove(1);

    let grant = json!({ "access_token": "a-token", "refresh_token": "r-token", "expires_in": "0" });
    let grants =
        [format!("{grant}\n{grant}"), format!("{grant}\n{}", json!({ "error": "bad_refresh_token" }))];
    let sign_in = move |input: &[u8]| run::on_simulated_time(0, sign_in(&execute, answering(input)));
    let delegate = move |input: &[u8]| {
        // A fresh one has no card to remember.
        let tool = Toolkit::new(CHANNELS, &supplier).tools().swap_remove(0);
        run::on_simulated_time(0, delegate(&tool, answering(input), input.len()))
    };
    vec![Target::new("token-answers", grants, sign_in), Target::new("a2a-answers", tasks(), delegate)]
}

/// Each is a card, and then an answer to the message.
fn tasks() -> [String; 3] {
    let interface = json!({ "url": "/rpc", "protocolBinding": "JSONRPC", "protocolVersion": "1.0" });
    let card = json!({ "supportedInterfaces": [interface], "capabilities": { "pushNotifications": true } });
    let old_card = json!({ "url": "https://supplier.invalid/", "protocolVersion": "0.3.0" });
    let parts = json!([
        { "text": format!("For {KEY}.") }, { "data": { "a": 1 } }, { "raw": "AA==", "filename": "a.bin" }, { "url": "https://supplier.invalid/a" },
    ]);
    let message =
        json!({ "messageId": "m", "role": "ROLE_AGENT", "parts": parts, "metadata": { "options": ["Red"] } });
    let task = |state: &str| {
        let status = json!({ "state": state, "message": message });
        json!({ "task": { "id": "t", "contextId": "c", "status": status, "artifacts": [{ "name": "n", "parts": parts }] } })
    };
    let reply = json!({ "kind": "message", "messageId": "m", "role": "agent", "parts": [{ "kind": "text", "text": "Hi" }] });
    [(&card, task("TASK_STATE_COMPLETED")), (&card, task("TASK_STATE_INPUT_REQUIRED")), (&old_card, reply)]
        .map(|(card, result)| format!("{card}\n{}", json!({ "jsonrpc": "2.0", "id": 1, "result": result })))
}

/// Each line of the input is the body of one answer, in order. An input's length picks the second one's status.
fn answering(input: &[u8]) -> Transport {
    let lines: Vec<_> = input.split(|byte| *byte == b'\n').map(<[u8]>::to_vec).collect();
    let statuses =
        [200, [200, 200, 200, 400, 401, 503][input.len() % 6]].into_iter().chain(std::iter::repeat(200));
    let answers = Mutex::new(statuses.zip(lines));
    Arc::new(move |_| {
        let (status, body) = answers.lock().next().unwrap_or((404, Vec::new()));
        let response = http::Response::builder().status(status).body(body).expect("the response is valid");
        Box::pin(ready(response.into()))
    })
}

/// Signs in, and then makes a call, for which the token may be refreshed.
async fn sign_in(execute: &Tool, transport: Transport) -> Verdict {
    let services = services(Some(transport));
    let (context, call) = (context(services.clone()), mailbox::input(Mark(Kind::Call, 1)));
    let Err(ToolError::Needs(need)) = execute.run(call.clone(), context.clone()).await else {
        return Err("nobody is asked to sign in");
    };
    let Need::SignIn { sign_in, .. } = *need else { return Err("a question is asked") };
    let query = format!("code=c&state={}", mailbox::state_in(&sign_in.url).unwrap_or_default());
    let page = Toolkit::finish_sign_in(&services, &query, |_| ready(Ok(()))).await;
    require(
        page.map_err(|_| "the callback fails")?.text.len() < 400,
        "the page quotes the server at length",
    )?;
    drop(execute.run(call, context).await);
    Ok(())
}

async fn delegate(tool: &Tool, transport: Transport, input_bytes: usize) -> Verdict {
    let text = match tool.run(json!({ "message": "Order it." }), context(services(Some(transport)))).await {
        Ok(output) => output.0,
        Err(ToolError::Failed(why) | ToolError::Transient(why)) => why,
        Err(need) => format!("{need:?}"),
    };
    require_in_proportion(input_bytes + 1024, text.len())?;
    require(!text.contains(KEY), "the token is shown")
}
