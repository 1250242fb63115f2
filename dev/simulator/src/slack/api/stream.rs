//! Streamed messages.

use serde_json::{Value, json};

use super::{Outcome, Refusal, Request, chat, threads};
use crate::args::{Args, length, without_nulls};
use crate::slack::blocks::{self, MAX_MARKDOWN_CHARS};
use crate::slack::message::{Message, Stream, StreamEnd};
use crate::slack::{ChannelKind, State, StatusChange};

pub(super) fn start(request: &mut Request) -> Outcome {
    let args = request.args;
    let mut message = request.draft(request.required("channel")?)?;
    message.thread_ts.as_ref().ok_or("invalid_thread_ts")?;
    if request.channel(&message.channel)?.kind != ChannelKind::Direct {
        let user = args.text("recipient_user_id").ok_or("missing_recipient_user_id")?;
        let team = args.text("recipient_team_id").ok_or("missing_recipient_team_id")?;
        request.state.directory.users.get(user).filter(|user| user.team == team).ok_or("user_not_found")?;
    }
    let mut stream = Stream {
        expires: request.state.clock.now() + request.state.settings.stream_lifetime,
        ended: None,
        chunked: None,
        as_plan: args["task_display_mode"] == "plan",
    };
    message.is_markdown = true;
    feed(&mut message, &mut stream, args)?;
    let message = request.state.publish(Message { stream: Some(stream), ..message });
    Ok(json!({ "channel": message.channel, "ts": message.ts }))
}

pub(super) fn append(request: &mut Request) -> Outcome {
    let (mut message, mut stream) = open_stream(request, "stopped_by_user")?;
    if !feed(&mut message, &mut stream, request.args)? {
        return Err("no_text".into());
    }
    message.stream = Some(stream);
    request.state.save(&mut message);
    Ok(json!({ "channel": message.channel, "ts": message.ts }))
}

pub(super) fn stop(request: &mut Request) -> Outcome {
    let args = request.args;
    let (mut message, mut stream) = open_stream(request, "message_not_in_streaming_state")?;
    let session = threads::session_state(args.text("session_status").unwrap_or("active"))?;
    feed(&mut message, &mut stream, args)?;
    message
        .blocks
        .extend(args.nested("blocks").as_ref().map(blocks::for_message).transpose()?.unwrap_or_default());
    chat::set_metadata(&mut message, args)?;
    message.stream = Some(Stream { ended: Some(StreamEnd::ByApp), ..stream });
    let state = &mut *request.state;
    if let Some(status) = state.statuses.get_mut(&message.channel, message.root()) {
        status.apply(StatusChange::Session(session), state.clock.now());
    }
    let message = state.replace(message);
    Ok(request.describe(&message))
}

fn open_stream(request: &Request, if_stopped_by_user: &str) -> Result<(Message, Stream), Refusal> {
    let message = request.own_message("message_not_owned_by_app")?;
    match message.stream.clone() {
        Some(stream) if message.is_streaming(request.state.clock.now()) => Ok((message, stream)),
        Some(Stream { ended: Some(StreamEnd::ByUser), .. }) => Err(if_stopped_by_user.into()),
        _ => Err("message_not_in_streaming_state".into()),
    }
}

/// Adds a call's content to the message. False if it had none.
fn feed(message: &mut Message, stream: &mut Stream, args: &Value) -> Result<bool, Refusal> {
    let (chunked, chunks) = match (args.text("markdown_text"), args.nested("chunks")) {
        (None, None) => return Ok(false),
        (Some(_), Some(_)) => return Err("cannot_provide_both_markdown_text_and_chunks".into()),
        (Some(text), None) => (false, json!([{ "type": "markdown_text", "text": text }])),
        (None, Some(chunks)) => (true, chunks),
    };
    if *stream.chunked.get_or_insert(chunked) != chunked {
        return Err("streaming_mode_mismatch".into());
    }
    blocks::check_chunks(&chunks)?;
    for chunk in chunks.as_array().into_iter().flatten() {
        match chunk.text("type") {
            Some("markdown_text") => message.text += chunk.text("text").unwrap_or_default(),
            Some("plan_update") => plan(&mut message.blocks)["title"] = chunk["title"].clone(),
            Some("task_update") => match plan_tasks(&mut message.blocks, stream.as_plan) {
                Some(tasks) => put_task(tasks, chunk),
                None => put_task(&mut message.blocks, chunk),
            },
            _ => message.blocks.extend(blocks::for_message(&chunk["blocks"])?),
        }
    }
    if length(&message.text) > MAX_MARKDOWN_CHARS {
        return Err("msg_too_long".into());
    }
    Ok(true)
}

fn plan(blocks: &mut Vec<Value>) -> &mut Value {
    let index = blocks.iter().position(|block| block["type"] == "plan").unwrap_or_else(|| {
        blocks.push(json!({ "type": "plan", "block_id": "plan", "title": "Working", "tasks": [] }));
        blocks.len() - 1
    });
    &mut blocks[index]
}

fn plan_tasks(blocks: &mut Vec<Value>, as_plan: bool) -> Option<&mut Vec<Value>> {
    as_plan.then(|| plan(blocks))?["tasks"].as_array_mut()
}

fn put_task(tasks: &mut Vec<Value>, chunk: &Value) {
    let rich = |key| {
        let section = json!({ "type": "rich_text_section", "elements": [{ "type": "text", "text": chunk.text(key)? }] });
        Some(json!({ "type": "rich_text", "elements": [section] }))
    };
    let card = without_nulls(json!({
        "type": "task_card",
        "task_id": chunk["id"],
        "title": chunk["title"],
        "status": chunk["status"],
        "details": rich("details"),
        "output": rich("output"),
        "sources": chunk["sources"],
    }));
    match tasks.iter_mut().find(|task| task["task_id"] == chunk["id"]) {
        Some(task) => *task = card,
        None => tasks.push(card),
    }
}

impl State {
    /// Applies `end` to a thread's open streams and returns their `ts`.
    pub(in crate::slack) fn end_streams(
        &mut self,
        channel: &str,
        root: &str,
        end: impl Fn(&mut Stream),
    ) -> Vec<String> {
        let replies = self.store.resolve(channel, self.store.replies(channel, root));
        let mut open: Vec<_> =
            replies.filter(|reply| reply.is_streaming(self.clock.now())).cloned().collect();
        for message in &mut open {
            message.stream.iter_mut().for_each(&end);
            self.save(message);
        }
        open.into_iter().map(|message| message.ts).collect()
    }
}
