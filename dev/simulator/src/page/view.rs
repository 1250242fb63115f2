//! What one person sees of the workspace, sent again whenever it may have changed.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::Json;
use axum::extract::{Query, State as Shared};
use serde::Deserialize;
use serde_json::{Value, json};

use super::names::Names;
use super::{Notice, Page, Starter, explanation, files, html};
use crate::args::{Args, merged};
use crate::slack::State;
use crate::{ChannelKind, Message, ids};

/// How long a request waits for a change. Statuses and streams that lapsed are seen this late.
const POLL_LIMIT: Duration = Duration::from_secs(20);
const MAX_FACES: usize = 3;

#[derive(Deserialize)]
pub(super) struct Viewpoint {
    user: String,
    channel: String,
    thread: Option<String>,
    /// How many of the latest messages each pane shows.
    limit: usize,
    /// The version that the page already has.
    seen: Option<u64>,
}

pub(super) async fn next(Shared(page): Shared<Page>, Query(from): Query<Viewpoint>) -> Json<Value> {
    let slack = &page.slack;
    slack.wait_within(POLL_LIMIT, || (Some(slack.version()) != from.seen).then_some(())).await;
    let (version, info) = (slack.version(), page.info.lock().clone());
    let explanation = page.explanation.lock().clone().map(|(id, it)| merged(json!(it), json!({ "id": id })));
    let state = slack.state();
    let user = if state.directory.users.contains_key(&from.user) { &from.user } else { ids::ANA };
    let viewer = Viewer { state: &state, names: Names::of(&state), user, limit: from.limit };
    let channels = viewer.channels();
    let channel = channels.iter().find(|channel| channel["id"] == from.channel).or(channels.first());
    let channel = channel.and_then(|channel| channel.text("id")).unwrap_or_default();
    let notice = info.notice.as_ref().map(|notice| match notice {
        Notice::Info(text) => json!({ "kind": "info", "html": html::markdown(text, &viewer.names) }),
        Notice::Error(text) => json!({ "kind": "error", "html": html::code(text) }),
    });
    let starters =
        json!({ "schedules": viewer.starters(&info.schedules), "webhooks": viewer.starters(&info.webhooks) });
    let modal = state.modals.get(user).and_then(|stack| stack.last());
    Json(json!({
        "version": version,
        "info": merged(json!(info), starters),
        "explanation": explanation,
        "notice": notice,
        "bot": ids::BOT_USER,
        "other_bot": ids::OTHER_BOT,
        "user": user,
        "users": viewer.users(),
        "channels": channels,
        "channel": channel,
        "history": viewer.pane(channel, None),
        "thread": from.thread.as_ref().and_then(|root| viewer.thread(channel, root)),
        "modal": modal.map(|modal| json!({ "view": viewer.drawn(&modal.view), "errors": modal.errors })),
    }))
}

pub(super) fn mentions_bot(message: &Message) -> bool {
    message.text.contains(&format!("<@{}>", ids::BOT_USER))
}

/// Describes the workspace as one person sees it.
struct Viewer<'a> {
    state: &'a State,
    names: Names,
    user: &'a str,
    limit: usize,
}

impl Viewer<'_> {
    fn users(&self) -> Vec<Value> {
        let users = self.state.directory.users.values();
        users.map(|it| json!({ "id": it.id, "name": it.name, "bot": it.bot.is_some(), "guest": it.team != ids::TEAM })).collect()
    }

    fn starters(&self, starters: &[Starter]) -> Vec<Value> {
        let described = starters.iter().map(|Starter { name, channel }| {
            let problem = channel.as_ref().and_then(|channel| explanation::unreachable(self.state, channel));
            json!({ "name": name, "channel": channel, "problem": problem })
        });
        described.collect()
    }

    fn channels(&self) -> Vec<Value> {
        let (directory, store) = (&self.state.directory, &self.state.store);
        let joined = directory.channels.values().filter(|channel| channel.members.contains(self.user));
        let described = joined.map(|channel| {
            let other = channel.members.iter().find(|member| *member != self.user).and_then(|id| directory.users.get(id));
            let other = other.filter(|_| channel.kind == ChannelKind::Direct);
            json!({
                "id": channel.id,
                "name": other.map_or(&channel.name, |other| &other.name),
                "kind": channel.kind,
                "shared": directory.is_shared(channel),
                "members": channel.members,
                "latest": store.resolve(&channel.id, store.top_level(&channel.id)).next_back().map(|it| &it.ts),
            })
        });
        described.collect()
    }

    fn thread(&self, channel: &str, root: &str) -> Option<Value> {
        let message = self.message(self.state.store.get(channel, root)?);
        Some(merged(self.pane(channel, Some(root)), json!({ "root": message })))
    }

    /// The latest messages of a channel or thread, with the viewer's ephemeral ones among them.
    fn pane(&self, channel: &str, root: Option<&str>) -> Value {
        let mut messages = Vec::new();
        for store in [&*self.state.store, &self.state.ephemerals] {
            let keys = root.map_or(store.top_level(channel), |root| store.replies(channel, root));
            let visible = store
                .resolve(channel, keys)
                .filter(|it| it.visible_to.as_deref().is_none_or(|only| only == self.user));
            messages.extend(visible.rev().take(self.limit.saturating_add(1)));
        }
        messages.sort_by_key(|message| &message.ts);
        let hidden = messages.len().saturating_sub(self.limit);
        let messages: Vec<_> = messages[hidden..].iter().map(|message| self.message(message)).collect();
        json!({ "messages": messages, "more": hidden > 0 })
    }

    fn message(&self, message: &Message) -> Value {
        let (state, channel) = (self.state, &message.channel);
        let draw = if message.is_markdown { html::markdown } else { html::mrkdwn };
        let replies = state.store.replies(channel, &message.ts);
        let faces: BTreeSet<_> =
            state.store.resolve(channel, replies).rev().take(20).map(|reply| &reply.user).collect();
        let status = state.status(channel, &message.ts);
        let files = message.files.iter().map(|file| {
            let textual = file.snippet_type.is_some() || file.mimetype.starts_with("text/");
            let kind = if files::is_image(file) {
                "image"
            } else if textual {
                "text"
            } else {
                "other"
            };
            json!({ "id": file.id, "name": file.name, "title": file.title, "size": file.size, "kind": kind })
        });
        let editable = message.user == self.user;
        json!({
            "ts": message.ts,
            "root": message.root(),
            "user": message.user,
            "html": message.shows_text().then(|| draw(&message.text, &self.names)),
            "source": editable.then(|| self.names.to_typed(&message.text)),
            "blocks": message.blocks.iter().map(|block| self.drawn(block)).collect::<Vec<_>>(),
            "attachments": message.attachments.iter().map(|it| self.attachment(it)).collect::<Vec<_>>(),
            "link": state.permalink(message),
            "files": files.collect::<Vec<_>>(),
            "reactions": message.reactions,
            "mentions_bot": mentions_bot(message),
            "edited": message.edits > 0 && !message.is_from_bot(),
            "ephemeral": message.visible_to.is_some(),
            "streaming": message.is_streaming(state.clock.now()),
            "replies": replies.len(),
            "faces": faces.into_iter().take(MAX_FACES).collect::<Vec<_>>(),
            "title": status.title,
            "stoppable": status.shows_stop(),
            "status": status.is_busy().then(|| status.text.unwrap_or_else(|| "Working...".to_owned())),
        })
    }

    /// Draws one of the older attachments, whose parts Slack shows one under another.
    fn attachment(&self, attachment: &Value) -> Value {
        let titled = |part: &Value, body| {
            let title = part.text("title").map(|title| format!("*{title}*"));
            title.into_iter().chain(part.text(body).map(str::to_owned))
        };
        let pretext = attachment.text("pretext").map(str::to_owned);
        let fields = attachment.list("fields").iter().flat_map(|field| titled(field, "value"));
        let parts = pretext.into_iter().chain(titled(attachment, "text")).chain(fields);
        let html: String = parts.map(|part| html::mrkdwn(&part, &self.names)).collect();
        json!({ "html": html, "color": attachment["color"] })
    }

    /// Returns a block with `html` beside every piece of text, and only addresses that are safe to follow.
    fn drawn(&self, value: &Value) -> Value {
        match value {
            Value::Array(items) => items.iter().map(|item| self.drawn(item)).collect(),
            Value::Object(fields) => match value.text("type") {
                Some("markdown" | "mrkdwn" | "plain_text" | "rich_text" | "raw_text" | "raw_number") => {
                    json!({ "type": value["type"], "text": value["text"], "html": html::element(value, &self.names) })
                }
                _ => {
                    let kept = fields.iter().filter(|(key, _)| *key != "html").map(|(key, field)| match key
                        .as_str()
                    {
                        "url" | "image_url" => (key.clone(), field.as_str().and_then(html::safe_url).into()),
                        _ => (key.clone(), self.drawn(field)),
                    });
                    Value::Object(kept.collect())
                }
            },
            other => other.clone(),
        }
    }
}
