//! Telegram: the Bot API client, and a chat as a [`Channel`].
//!
//! Telegram cannot be asked what was posted. So each message is recorded before the next is sent,
//! and a crash or a lost answer repeats at most one.

mod api;
mod requests;

use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};
use threadline_protocol::text::clip;
use threadline_protocol::{Principal, Request, RequestOutcome, Status};
use threadline_slack::outbound::{RequestSummary, wording};
use threadline_telegram::{Address, MESSAGE_MAX_UTF16, split, user_of};

use crate::channel::{Channel, Private};
use crate::engine::Run;
use crate::thread::{ApiCall, Mark, Shown};
use crate::{ApiError, Posted, Reply};

const TYPING_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct TelegramChat(pub(crate) Address);

/// With no `parse_mode`, so that text stays text.
fn message(to: Address, text: &str) -> Value {
    json!({
        "chat_id": to.chat,
        "message_thread_id": to.topic,
        "text": text,
        "link_preview_options": { "is_disabled": true },
    })
}

fn name(person: &Principal) -> String {
    user_of(person).map_or_else(|| "someone outside Telegram".to_owned(), |user| format!("user {user}"))
}

fn own_chat(person: &Principal) -> Option<Address> {
    Some(Address { chat: user_of(person)?, topic: None }).filter(Address::is_private_chat)
}

impl TelegramChat {
    /// Where a chat is now: the session's own may have become a supergroup.
    fn current(&self, run: &Run<'_>, address: Address) -> Address {
        Address {
            chat: run.state.moved_to_chat.filter(|_| address == self.0).unwrap_or(address.chat),
            ..address
        }
    }

    async fn send_once(
        &self,
        run: &mut Run<'_>,
        label: &str,
        to: Address,
        text: &str,
        markup: Value,
    ) -> Result<Posted, ApiError> {
        if let Some(Mark::Posted(posted)) = run.mark_of(label) {
            return Ok(posted.clone());
        }
        loop {
            run.prepare_blind().await?;
            let current = self.current(run, to);
            let mut arguments = message(current, text);
            arguments["reply_markup"] = markup.clone();
            match run.delivery.telegram().call("sendMessage", &arguments).await {
                Ok(sent) => {
                    let id = sent["message_id"].as_i64().map(|id| id.to_string());
                    let posted = Posted { channel: current.chat.to_string(), id };
                    run.mark(label, Mark::Posted(posted.clone()));
                    return Ok(posted);
                }
                // A group migrates once, which also bounds this loop.
                Err(error) => match api::migrated_to(&error)
                    .filter(|_| to == self.0 && run.state.moved_to_chat.is_none())
                {
                    Some(chat) => run.state.moved_to_chat = Some(chat),
                    None => return Err(error),
                },
            }
        }
    }

    async fn send_parts(
        &self,
        run: &mut Run<'_>,
        label: &str,
        to: Address,
        text: &str,
    ) -> Result<Vec<Posted>, ApiError> {
        let mut sent = Vec::new();
        for (index, part) in split(text).into_iter().enumerate() {
            sent.push(self.send_once(run, &format!("{label}.{index}"), to, part, Value::Null).await?);
        }
        Ok(sent)
    }
}

#[async_trait]
impl Channel for TelegramChat {
    fn name(&self) -> &'static str {
        "Telegram"
    }

    async fn call(&self, run: &Run<'_>, call: &ApiCall, timeout: Duration) -> Result<Value, ApiError> {
        run.delivery.telegram().call_within(&call.method, &call.arguments, timeout).await
    }

    /// Typing ends by itself, so there is nothing to clear.
    async fn show_status(&self, run: &Run<'_>, status: &Status) {
        let Status::Working(_) = status else { return };
        let Address { chat, topic } = self.current(run, self.0);
        let arguments = json!({ "chat_id": chat, "message_thread_id": topic, "action": "typing" });
        if let Err(error) =
            run.delivery.telegram().call_within("sendChatAction", &arguments, TYPING_TIMEOUT).await
        {
            tracing::warn!(%error, "the typing indicator was not shown");
        }
    }

    async fn reply(&self, run: &mut Run<'_>, label: &str, reply: &Reply) -> Result<Posted, ApiError> {
        self.say(run, label, &reply.markdown).await
    }

    async fn say(&self, run: &mut Run<'_>, label: &str, text: &str) -> Result<Posted, ApiError> {
        self.send_parts(run, label, self.0, text).await?.pop().ok_or(ApiError::Refused("no_text".into()))
    }

    /// Nothing in a group is private, so this goes to the person's own chat wherever they answered.
    fn whisper(
        &self,
        _run: &Run<'_>,
        to: &Principal,
        words: Private<'_>,
        _reply_to: Option<&str>,
    ) -> Option<ApiCall> {
        let text = match words {
            Private::Text(text) => text,
            Private::Notice(kind) => &wording::notice(kind, name),
            Private::Rich(reply) => &reply.markdown,
        };
        Some(ApiCall::new("sendMessage", message(own_chat(to)?, &clip(text, MESSAGE_MAX_UTF16))))
    }

    async fn open_request(&self, run: &mut Run<'_>, request: &Request) -> Result<Vec<Shown>, ApiError> {
        self.ask(run, request).await
    }

    fn retire(&self, shown: &Shown, request: &RequestSummary, outcome: &RequestOutcome) -> Vec<ApiCall> {
        requests::retire(shown, request, outcome).unwrap_or_default()
    }
}
