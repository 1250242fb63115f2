//! What the page asks a person to do.

use axum::Json;
use axum::extract::State as Shared;
use axum::http::StatusCode;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Page;
use super::names::Names;
use super::view::mentions_bot;
use crate::args::length;
use crate::slack::{Control, controls};
use crate::{Ack, Impossible, Message, Slack, ids};

const MAX_TEXT_CHARS: usize = 40_000;

#[derive(Deserialize)]
pub(super) struct Request {
    user: String,
    channel: String,
    #[serde(flatten)]
    action: Action,
}

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
enum Action {
    Post { text: String, thread: Option<String>, files: Vec<Attachment> },
    Edit { ts: String, text: String },
    Delete { ts: String },
    React { ts: String, name: String },
    Stop { ts: String },
    Click { ts: String, block_id: String, action_id: String, value: Option<String> },
    Command { command: String, text: String },
    Shortcut { callback_id: String, ts: Option<String> },
    Submit { answers: Vec<(String, String)> },
    CloseModal,
    // The workspace's other bot posts this, whoever is acting.
    Alert { text: String },
}

#[derive(Deserialize)]
struct Attachment {
    name: String,
    mimetype: String,
    base64: String,
}

/// Answers with the `ts` of a new message, and a warning if the app did not acknowledge.
pub(super) async fn act(
    Shared(page): Shared<Page>,
    Json(request): Json<Request>,
) -> Result<Json<Value>, (StatusCode, String)> {
    if matches!(
        request.action,
        Action::Post { .. }
            | Action::Alert { .. }
            | Action::Click { .. }
            | Action::Command { .. }
            | Action::Shortcut { .. }
    ) && page.explanation.lock().take().is_some()
    {
        page.slack.changed();
    }
    // This runs as a task of its own, so that closing the tab cannot cut a delivery short.
    let done = tokio::spawn(perform(page.slack, request))
        .await
        .unwrap_or_else(|error| Err(Impossible(error.to_string())));
    let (posted, acks) = done.map_err(|Impossible(why)| (StatusCode::BAD_REQUEST, why))?;
    let warning = acks.iter().find(|ack| !ack.is_ok()).map(|ack| match ack {
        Ack::Answered { status, .. } => format!("The app answered with HTTP {status}."),
        Ack::TimedOut => "The app did not answer within three seconds.".to_owned(),
        Ack::ConnectionFailed => "The app could not be reached.".to_owned(),
    });
    Ok(Json(
        json!({ "ts": posted.as_ref().map(|it| &it.ts), "mentions_bot": posted.as_ref().is_some_and(mentions_bot), "warning": warning }),
    ))
}

async fn perform(
    slack: Slack,
    Request { user, channel, action }: Request,
) -> Result<(Option<Message>, Vec<Ack>), Impossible> {
    let (person, names) = (slack.user(&user), Names::of(&slack.state()));
    let message =
        |ts: &str| slack.message(&channel, ts).ok_or_else(|| Impossible("That message is gone.".to_owned()));
    let wire = |text: &str| {
        let too_long = || {
            Impossible(format!("A message holds at most {MAX_TEXT_CHARS} characters. Attach a file instead."))
        };
        (length(text) <= MAX_TEXT_CHARS).then(|| names.to_wire(text)).ok_or_else(too_long)
    };
    let acks = match action {
        Action::Post { text, thread, files } => {
            let mut draft = person.post(&channel, &wire(&text)?);
            if let Some(root) = thread {
                draft = draft.in_thread(&root);
            }
            for Attachment { name, mimetype, base64 } in files {
                let content =
                    BASE64_STANDARD.decode(base64).map_err(|error| Impossible(format!("{name}: {error}")))?;
                draft = draft.attach(&name, &mimetype, content);
            }
            let posted = draft.await?;
            return Ok((Some(posted.message), posted.acks));
        }
        Action::Alert { text } => {
            let text = wire(text.trim())?;
            let (title, details) = text.split_once('\n').unwrap_or((&text, ""));
            let attachment = json!({ "color": "danger", "fallback": title, "title": title, "text": details });
            let posted = slack.user(ids::OTHER_BOT).post(&channel, "").attachments(vec![attachment]).await?;
            return Ok((Some(posted.message), posted.acks));
        }
        Action::Edit { ts, text } => person.edit(&message(&ts)?, &wire(&text)?).await?.acks,
        Action::Delete { ts } => person.delete(&message(&ts)?).await?.acks,
        Action::React { ts, name } => person.react(&message(&ts)?, &name).await?.acks,
        Action::Stop { ts } => person.stop(&message(&ts)?).await?.acks,
        Action::Click { ts, block_id, action_id, value } => {
            let message = message(&ts)?;
            let is_meant = |control: &Control| {
                control.block_id == block_id
                    && control.element["action_id"] == action_id
                    && control.choice["value"].as_str() == value.as_deref()
            };
            // The app may have taken the control away since the page drew it, as it does with Approve once
            // that is pressed. The page is about to show as much, so the click needs no answer.
            if !controls(&message.blocks).iter().any(is_meant) {
                return Ok((None, Vec::new()));
            }
            vec![person.click_where(&message, is_meant).await?]
        }
        Action::Command { command, text } => vec![person.command(&channel, &command, &wire(&text)?).await?],
        Action::Shortcut { callback_id, ts: None } => vec![person.shortcut(&callback_id).await?],
        Action::Shortcut { callback_id, ts: Some(ts) } => {
            vec![person.message_shortcut(&message(&ts)?, &callback_id).await?]
        }
        Action::Submit { answers } => {
            let answers: Vec<_> =
                answers.iter().map(|(name, answer)| (name.as_str(), answer.as_str())).collect();
            vec![person.submit(&answers).await?]
        }
        Action::CloseModal => person.close_modal().await?.into_iter().collect(),
    };
    Ok((None, acks))
}
