//! The two short-lived ways to answer an interaction: `trigger_id` and `response_url`.

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State as Shared};
use axum::http::StatusCode;
use axum::response::Response;
use bytes::Bytes;
use serde_json::{Value, json};

use super::{Outcome, Refusal, Request, chat};
use crate::args::Args;
use crate::slack::interact::ResponseUrl;
use crate::slack::{Slack, State, blocks};
use crate::traffic::Answer;

const TRIGGER_LIFETIME: Duration = Duration::from_secs(3);
const RESPONSE_URL_LIFETIME: Duration = Duration::from_secs(30 * 60);
const MAX_RESPONSES: u32 = 5;

pub(super) fn open(request: &mut Request) -> Outcome {
    let id = request.required("trigger_id")?;
    let view = blocks::for_view(request.args.nested("view").unwrap_or_default())?;
    let (state, bot) = (&mut *request.state, &request.bot);
    let trigger = state
        .triggers
        .get_mut(id)
        .filter(|trigger| trigger.app_id == bot.app_id)
        .ok_or("invalid_trigger_id")?;
    if trigger.used {
        return Err("exchanged_trigger_id".into());
    }
    if state.clock.now() > trigger.issued + TRIGGER_LIFETIME {
        return Err("expired_trigger_id".into());
    }
    trigger.used = true;
    let user = trigger.user.clone();
    state.modals.remove(&user);
    Ok(json!({ "view": state.show_modal(&user, bot, view) }))
}

pub(super) async fn response_url(
    Shared(slack): Shared<Slack>,
    Path(id): Path<String>,
    body: Bytes,
) -> Response {
    let handle = |reply: &Value| {
        let outcome = slack.apply(|state| {
            let target = state.response_urls.get_mut(&id).ok_or("invalid_url")?;
            target.uses += 1;
            match target.clone() {
                target if target.uses > MAX_RESPONSES => Err("used_url".into()),
                target if state.clock.now() > target.issued + RESPONSE_URL_LIFETIME => {
                    Err("expired_url".into())
                }
                target => respond(state, &target, reply),
            }
        });
        let Err(Refusal { code, .. }) = outcome else { return Answer::json(json!({ "ok": true })) };
        let status = if code.ends_with("_url") { StatusCode::NOT_FOUND } else { StatusCode::BAD_REQUEST };
        Answer::refused(&code, (status, Json(json!({ "ok": false, "error": code }))))
    };
    slack.answer("response_url", None, serde_json::from_slice(&body).unwrap_or_default(), handle).await
}

/// Shows an app's answer to a command or click.
pub(in crate::slack) fn respond(
    state: &mut State,
    target: &ResponseUrl,
    reply: &Value,
) -> Result<(), Refusal> {
    let source = target.source_ts.as_ref().and_then(|ts| state.find(&target.channel, ts));
    let source = source.filter(|source| source.user == target.bot_user).cloned();
    if reply.flag("delete_original") == Some(true) {
        source.inspect(|source| state.delete(source));
        return Ok(());
    }
    if reply.text("markdown_text").is_some() {
        return Err("no_text".into());
    }
    // The answer to a click replaces the message unless it says otherwise.
    if let Some(mut source) = source.filter(|_| reply.flag("replace_original") != Some(false)) {
        chat::set_content(&mut source, reply)?;
        state.revise(source);
        return Ok(());
    }
    let parent = reply.text("thread_ts").and_then(|ts| state.store.get(&target.channel, ts));
    let mut message = state.draft(&target.channel, parent.map(|parent| parent.root()), &target.bot_user);
    chat::set_content(&mut message, reply)?;
    message.visible_to = (reply["response_type"] != "in_channel").then(|| target.user.clone());
    state.publish(message);
    Ok(())
}
