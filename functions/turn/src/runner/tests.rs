use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use threadline_agent::Agent;
use threadline_channel::Channels;
use threadline_channel::tools::ToolHost;
use threadline_local_ports::{Fault, LocalInvoke, LocalPorts, Verdict};
use threadline_model::{Reply, ScriptedModel};
use threadline_ports::{Blobs, Clock};
use threadline_protocol::{
    Attachment, BlobKey, Input, InputBody, InputKey, Message, MessageId, Origin, Post, Principal, SessionId,
    Timestamp,
};
use threadline_tools::{Tool, ToolContext, ToolError};
use tokio::time::Instant;

use crate::inbox::Inbox;
use crate::{Extensions, Ports, TurnFunction};

fn ports(local: &LocalPorts) -> Ports {
    Ports::of_local(local, LocalInvoke::new("delivery", &local.probe, |_| async { Ok(String::new()) }))
}

fn ticks(local: &LocalPorts) -> usize {
    local.timers.peek().iter().filter(|timer| timer.body.contains("tick")).count()
}

/// Returns whether the wake-up was handled.
async fn run_next(turn: &TurnFunction, local: &LocalPorts) -> bool {
    let batch = local.runs.receive().await;
    let receipt = batch[0].receipt.clone();
    let is_done = turn.run(batch, local.clock.now() + Duration::from_secs(900)).await.is_empty();
    if is_done {
        local.runs.delete(&receipt);
    }
    is_done
}

fn session() -> SessionId {
    SessionId::new("test:1")
}

async fn start(extensions: Extensions) -> (LocalPorts, TurnFunction) {
    let local = LocalPorts::in_memory(Clock::simulated(Timestamp(1_800_000_000_000)));
    let settings = "[model]\nprovider = 'demo'\n[tools]\nenable = ['sleep', 'read_file']";
    let agent = Agent::from_files([("agent.toml", settings), ("instructions.md", "Wait.")], &[]).unwrap();
    let turn = TurnFunction::new(Channels(&[]), Arc::new(agent), extensions, ports(&local)).await.unwrap();
    (local, turn)
}

async fn say(local: &LocalPorts, id: &str, action_token: Option<&str>) {
    submit(local, id, |message| message.action_token = action_token.map(str::to_owned)).await;
}

async fn submit(local: &LocalPorts, id: &str, change: impl FnOnce(&mut Message)) {
    let post = Post { id: MessageId::new(id), attributes: Default::default(), text: "Wait.".into() };
    let mut message = Message::new(post, Principal::new("test:ana"), Origin::Person);
    change(&mut message);
    let body = InputBody::Message(Box::new(message));
    let input = Input { key: InputKey::new(id), at: local.clock.now(), body };
    Inbox::new(&ports(local)).submit(&session(), &input, "").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_tool_gets_the_action_token_of_a_message_that_steered_its_run() {
    let run = |_: Value, context: ToolContext| async move {
        Ok::<_, ToolError>(context.action_token().unwrap_or("none").to_owned())
    };
    let tool = Tool::with_schema("token", "Gives the token.", json!({ "type": "object" }), run);
    let model =
        ScriptedModel::from_iter([Reply::hang(), Reply::call("token", json!({})), Reply::text("Done.")]);
    let (local, turn) = start(Extensions::default().tool(tool).model(Arc::new(model.clone()))).await;

    say(&local, "1", None).await;
    let steer = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        say(&local, "2", Some("newer")).await;
    };
    assert!(tokio::join!(run_next(&turn, &local), steer).0);
    assert_eq!(model.requests()[2].last_results()[0].text, "newer");
}

#[tokio::test(start_paused = true)]
async fn effects_that_a_retry_has_sent_are_not_sent_by_every_later_run() {
    let model = ScriptedModel::from_iter([Reply::call("sleep", json!({ "seconds": 600 }))]);
    let (local, turn) = start(Extensions::default().model(Arc::new(model))).await;
    say(&local, "1", None).await;

    local
        .probe
        .set_hook(|call| if call.resource == "timers" { Fault::Before.into() } else { Verdict::default() });
    assert!(!run_next(&turn, &local).await);
    local.probe.clear_hook();
    assert!(run_next(&turn, &local).await);
    assert_eq!(ticks(&local), 1);

    Inbox::new(&ports(&local)).wake(&session(), "", false).await.unwrap();
    assert!(run_next(&turn, &local).await);
    assert_eq!(ticks(&local), 1);
}

#[tokio::test(start_paused = true)]
async fn a_tool_waits_for_an_attachment_and_for_nothing_else() {
    for (failing, seconds, result) in
        [("node#", 10, "Figures."), ("node#", 40, "Not run"), ("tick", 40, "Figures.")]
    {
        let blob = BlobKey::new(format!("{}attachments/a", session().blob_prefix()));
        let file = Attachment { name: "a.txt".into(), media_type: "text/plain".into(), size_bytes: 8, blob };
        let model = ScriptedModel::with(|request| {
            let told = format!("{:?}", request.history);
            let path = told.split_once("/workspace/attachments/").unwrap().1[..14].to_owned();
            match request.last_results() {
                [] => Reply::call("read_file", json!({ "path": format!("attachments/{path}") })),
                _ => Reply::text("Done."),
            }
        });
        let (local, turn) = start(Extensions::default().model(Arc::new(model.clone()))).await;
        local.blobs.put(&file.blob, "Figures.".into()).await.unwrap();
        submit(&local, "1", |message| message.attachments.push(file)).await;

        let (began, refusals) = (Instant::now(), Arc::new(AtomicUsize::new(0)));
        let counted = refusals.clone();
        local.probe.set_hook(move |call| {
            let fails = call.payload.contains(failing)
                && call.operation != "Query"
                && began.elapsed().as_secs() < seconds;
            counted.fetch_add(fails.into(), Ordering::Relaxed);
            if fails { Fault::Before.into() } else { Verdict::default() }
        });
        run_next(&turn, &local).await;
        assert!(refusals.load(Ordering::Relaxed) > 0, "{failing}");
        let given = model.requests()[1].last_results()[0].text.clone();
        assert!(given.contains(result), "{failing} for {seconds} s: {given}");
    }
}
