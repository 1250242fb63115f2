//! A Telegram chat as a [`Conversation`].
//!
//! Telegram cannot be asked what was posted. So each message is recorded before the next is sent,
//! and a crash or a lost answer repeats at most one.

mod people;
mod requests;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use threadline_channel::controls::TurnButton;
use threadline_channel::delivery::{
    ApiCall, ApiError, Batch, ChannelState, Conversation, Line, Mark, OpenRequest, Posted, Private, Reply,
    Shown,
};
use threadline_channel::request::RequestSummary;
use threadline_channel::wording;
use threadline_ports::Expiring;
use threadline_protocol::text::clip;
use threadline_protocol::{NoticeKind, Principal, Request, RequestOutcome, Status};
use threadline_telegram::{Address, MESSAGE_MAX_UTF16, TurnControl, markdown, split, user_of};

use crate::api;
use crate::api::BotApi;

const TYPING_TIMEOUT: Duration = Duration::from_secs(2);
/// Typing shows for five seconds, and the runner renews it every four and a half.
const TYPING_INTERVAL: Duration = Duration::from_secs(3);

/// What one process remembers about Telegram. Losing it costs only a repeated call.
#[derive(Default)]
pub(crate) struct Memory {
    names: Expiring<i64, String>,
    /// The chats in which the typing indicator still shows.
    typing: Expiring<Address, ()>,
    /// The chats in which Telegram has asked for a pause.
    limited: Expiring<i64, ()>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ChatState {
    /// The supergroup that the group has become.
    moved_to_chat: Option<i64>,
}

impl ChannelState for ChatState {}

type ChatBatch = Batch<ChatState>;

pub(crate) struct TelegramChat {
    pub(crate) address: Address,
    pub(crate) api: Arc<BotApi>,
    pub(crate) memory: Arc<Memory>,
}

/// Builds a message without a `parse_mode`, so that Telegram shows the text exactly as it is.
fn message(to: Address, text: &str) -> Value {
    json!({
        "chat_id": to.chat,
        "message_thread_id": to.topic,
        "text": text,
        "link_preview_options": { "is_disabled": true },
    })
}

/// Gives the ids of a posted message's chat and of the message itself.
fn ids(posted: &Posted) -> Option<(i64, i64)> {
    Some((posted.channel.parse().ok()?, posted.id.as_ref()?.parse().ok()?))
}

/// An edit without `reply_markup` removes the buttons.
fn edit(posted: &Posted, text: &str) -> Option<ApiCall> {
    let (chat, id) = ids(posted)?;
    let mut arguments = message(Address { chat, topic: None }, text);
    arguments["message_id"] = id.into();
    Some(ApiCall::new("editMessageText", arguments))
}

fn delete(posted: &Posted) -> Option<ApiCall> {
    ids(posted).map(|(chat, id)| ApiCall::new("deleteMessage", json!({ "chat_id": chat, "message_id": id })))
}

fn own_chat(person: &Principal) -> Option<Address> {
    Some(Address { chat: user_of(person)?, topic: None }).filter(Address::is_private_chat)
}

impl TelegramChat {
    /// Gives a chat's current address, since the session's own group may have become a supergroup.
    fn current(&self, batch: &ChatBatch, address: Address) -> Address {
        Address {
            chat: batch.own.moved_to_chat.filter(|_| address == self.address).unwrap_or(address.chat),
            ..address
        }
    }

    async fn send_once(
        &self,
        batch: &mut ChatBatch,
        label: &str,
        to: Address,
        text: &str,
        markup: Value,
    ) -> Result<Posted, ApiError> {
        let mut arguments = message(to, text);
        arguments["reply_markup"] = markup;
        self.call_once(batch, label, to, ApiCall::new("sendMessage", arguments)).await
    }

    async fn call_once(
        &self,
        batch: &mut ChatBatch,
        label: &str,
        to: Address,
        mut call: ApiCall,
    ) -> Result<Posted, ApiError> {
        if let Some(Mark::Posted(posted)) = batch.mark_of(label) {
            return Ok(posted.clone());
        }
        loop {
            batch.prepare_without_look_up().await?;
            let current = self.current(batch, to);
            call.arguments["chat_id"] = current.chat.into();
            match self.api.call(&call.method, &call.arguments).await {
                Ok(sent) => {
                    // Telegram removes the typing indicator when a message is sent.
                    self.memory.typing.remove(&current);
                    let id = sent["message_id"].as_i64().map(|id| id.to_string());
                    let posted = Posted { channel: current.chat.to_string(), id };
                    batch.mark(label, Mark::Posted(posted.clone()));
                    return Ok(posted);
                }
                // A group migrates once, which also bounds this loop.
                Err(error) => match api::migrated_to(&error)
                    .filter(|_| to == self.address && batch.own.moved_to_chat.is_none())
                {
                    Some(chat) => batch.own.moved_to_chat = Some(chat),
                    None => return Err(error),
                },
            }
        }
    }

    async fn send_parts(
        &self,
        batch: &mut ChatBatch,
        label: &str,
        to: Address,
        text: &str,
    ) -> Result<Vec<Posted>, ApiError> {
        let mut sent = Vec::new();
        for (index, part) in split(text).into_iter().enumerate() {
            sent.push(self.send_once(batch, &format!("{label}.{index}"), to, part, Value::Null).await?);
        }
        Ok(sent)
    }

    /// Sends a rich message, and falls back to plain text if that is refused, as it is by a server without
    /// rich messages.
    async fn send_rich(
        &self,
        batch: &mut ChatBatch,
        label: &str,
        part: markdown::Part,
    ) -> Result<Option<Posted>, ApiError> {
        let has_begun_plain = batch.mark_of(&format!("{label}.0")).is_some();
        if let Some(html) = part.html.filter(|_| !has_begun_plain) {
            let arguments =
                json!({ "message_thread_id": self.address.topic, "rich_message": { "html": html } });
            let call = ApiCall::new("sendRichMessage", arguments);
            match self.call_once(batch, &format!("{label}.rich"), self.address, call).await {
                Err(ApiError::Refused(_)) => {
                    tracing::warn!("Telegram refused a rich message, so it goes as plain text")
                }
                sent => return sent.map(Some),
            }
        }
        Ok(self.send_parts(batch, label, self.address, &part.plain).await?.pop())
    }
}

/// Summarises a request without naming anyone. Names are looked up only once it has ended.
fn summary(request: &Request) -> RequestSummary {
    RequestSummary::of(request, String::new())
}

fn no_text() -> ApiError {
    ApiError::Refused("no_text".into())
}

#[async_trait]
impl Conversation for TelegramChat {
    type State = ChatState;

    const LABEL: &'static str = threadline_telegram::LABEL;

    async fn call(&self, call: &ApiCall, timeout: Duration) -> Result<Value, ApiError> {
        self.api.call_within(&call.method, &call.arguments, timeout).await
    }

    /// Typing ends by itself, so there is nothing to clear.
    async fn show_status(&self, batch: &ChatBatch, status: &Status) -> Result<(), ApiError> {
        let Status::Working(_) = status else { return Ok(()) };
        let here @ Address { chat, topic } = self.current(batch, self.address);
        let (Memory { typing, limited, .. }, now) = (&*self.memory, batch.now());
        if now < batch.state.limited_until || typing.get(&here, now).or(limited.get(&chat, now)).is_some() {
            return Ok(());
        }
        typing.put(here, (), now + TYPING_INTERVAL);
        let arguments = json!({ "chat_id": chat, "message_thread_id": topic, "action": "typing" });
        if let Err(error) = self.api.call_within("sendChatAction", &arguments, TYPING_TIMEOUT).await {
            tracing::warn!(%error, "the typing indicator was not shown");
            limited.put(chat, (), batch.now() + error.retry_after());
        }
        Ok(())
    }

    async fn reply(&self, batch: &mut ChatBatch, label: &str, reply: &Reply) -> Result<Posted, ApiError> {
        let mut last = None;
        for (index, part) in markdown::parts(&reply.markdown).into_iter().enumerate() {
            let label = if index == 0 { label.to_owned() } else { format!("{label}.part{index}") };
            last = self.send_rich(batch, &label, part).await?;
        }
        last.ok_or_else(no_text)
    }

    async fn say(&self, batch: &mut ChatBatch, label: &str, line: Line<'_>) -> Result<Posted, ApiError> {
        let text = match line {
            Line::Text(text) => text,
            Line::StoppedBy(person) => &wording::stopped(&self.names(batch, &[person]).await.of(person)),
            Line::WithButton(text, turn, button) => {
                let control = match button {
                    TurnButton::Stop => TurnControl::Stop(turn.clone()),
                    TurnButton::Retry => TurnControl::Retry(turn.clone()),
                };
                let markup = json!({ "inline_keyboard": [[{ "text": button.label(), "callback_data": control.encode() }]] });
                return self
                    .send_once(batch, label, self.address, &clip(text, MESSAGE_MAX_UTF16), markup)
                    .await;
            }
        };
        self.send_parts(batch, label, self.address, text).await?.pop().ok_or_else(no_text)
    }

    fn remove_button(&self, posted: &Posted, text: &str) -> Option<ApiCall> {
        edit(posted, &clip(text, MESSAGE_MAX_UTF16))
    }

    fn delete(&self, posted: &Posted) -> Option<ApiCall> {
        delete(posted)
    }

    /// Nothing in a group is private, so this goes to the person's own chat wherever they answered.
    async fn whisper(
        &self,
        batch: &ChatBatch,
        to: &Principal,
        words: Private<'_>,
        _reply_to: Option<&str>,
    ) -> Option<ApiCall> {
        let text = match words {
            Private::Text(text) => text,
            Private::Notice(kind) => {
                let named = match kind {
                    NoticeKind::NotAResponder(responders) => responders.iter().collect(),
                    NoticeKind::AlreadyAnswered(by) => vec![by],
                    _ => Vec::new(),
                };
                let names = self.names(batch, &named).await;
                &wording::notice(kind, |person| names.of(person))
            }
            Private::Rich(reply) => &markdown::plain(&reply.markdown),
        };
        Some(ApiCall::new("sendMessage", message(own_chat(to)?, &clip(text, MESSAGE_MAX_UTF16))))
    }

    async fn open_request(&self, batch: &mut ChatBatch, request: &Request) -> Result<OpenRequest, ApiError> {
        Ok(OpenRequest { summary: summary(request), shown: self.ask(batch, request).await? })
    }

    async fn retire(
        &self,
        batch: &ChatBatch,
        shown: &Shown,
        request: &RequestSummary,
        outcome: &RequestOutcome,
    ) -> Vec<ApiCall> {
        let named = match outcome {
            RequestOutcome::Approved { by }
            | RequestOutcome::Denied { by }
            | RequestOutcome::Answered { by, .. } => vec![by],
            RequestOutcome::Withdrawn => Vec::new(),
        };
        requests::retire(shown, request, outcome, &self.names(batch, &named).await).unwrap_or_default()
    }
}
