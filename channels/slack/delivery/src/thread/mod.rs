//! A Slack thread as a [`Conversation`].

mod card;
mod people;
mod post;
mod reply;
mod requests;
mod root;
mod status;
mod stream;
mod title;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};
use threadline_channel::Message;
use threadline_channel::delivery::{
    ApiCall, ApiError, Batch, Conversation, Line, OpenRequest, Posted, Private, Rendering, Reply, Shown,
};
use threadline_channel::request::RequestSummary;
use threadline_ports::Expiring;
use threadline_protocol::{Draft, Principal, Record, Request, RequestOutcome, SessionId, Status};
use threadline_slack::address::{Address, Bot, Thread, user_of};
use threadline_slack::outbound::Broadcasts;
use threadline_slack::{controls, outbound};

use self::post::{Place, content};
use crate::api::{Client, Slack, merged};
use crate::state::SlackState;

pub(crate) use reply::MARKDOWN_MAX_UNITS;
pub(crate) use root::ensure_root;
pub(crate) use status::{StatusMemory, status_call};

/// This field is stored among an ephemeral message's arguments. It says where to send the text if Slack
/// refuses the call.
const RESPONSE_URL: &str = "response_url";

type SlackBatch = Batch<SlackState>;

pub(crate) struct SlackThread {
    pub(crate) address: Address,
    pub(crate) client: Arc<Client>,
    pub(crate) rendering: Arc<dyn Rendering>,
    pub(crate) statuses: Arc<StatusMemory>,
    /// The installations in which Slack has lately refused or limited streams, so that none is begun.
    pub(crate) streaming_paused: Arc<Expiring<Bot, ()>>,
}

impl SlackThread {
    fn api(&self) -> Slack<'_> {
        self.client.slack(&self.address.bot)
    }

    fn broadcasts(&self) -> Broadcasts {
        Broadcasts::allowed_if(self.client.config().allow_broadcasts)
    }

    /// Gives the root's `ts`. A session that began without a thread has none until its first post.
    fn root(&self, batch: &SlackBatch) -> Option<String> {
        match &self.address.thread {
            Thread::Under(ts) => Some(ts.clone()),
            Thread::Unanchored(_) => batch.own.root_ts.clone(),
        }
    }
}

#[async_trait]
impl Conversation for SlackThread {
    type State = SlackState;

    const LABEL: &'static str = threadline_slack::address::LABEL;

    fn current_thread(&self, batch: &SlackBatch) -> SessionId {
        let under = |ts| Address { thread: Thread::Under(ts), ..self.address.clone() }.session();
        self.root(batch).map_or_else(|| batch.session.clone(), under)
    }

    async fn call(&self, call: &ApiCall, timeout: Duration) -> Result<Value, ApiError> {
        let (api, mut arguments) = (self.api(), call.arguments.clone());
        let fallback = arguments.as_object_mut().and_then(|fields| fields.remove(RESPONSE_URL));
        match (api.call_within(&call.method, &arguments, timeout).await, fallback) {
            (Err(ApiError::Refused(_)), Some(Value::String(url))) => {
                self.client.app.web.respond(&url, &arguments["text"], timeout).await.map(|()| Value::Null)
            }
            (answer, _) => answer,
        }
    }

    fn needs_state(&self) -> bool {
        matches!(self.address.thread, Thread::Unanchored(_))
    }

    async fn show_status(&self, batch: &SlackBatch, status: &Status) -> Result<(), ApiError> {
        self.set_status(batch, status).await
    }

    async fn reply(&self, batch: &mut SlackBatch, label: &str, reply: &Reply) -> Result<Posted, ApiError> {
        self.post_reply(batch, label, reply).await
    }

    async fn say(&self, batch: &mut SlackBatch, label: &str, line: Line<'_>) -> Result<Posted, ApiError> {
        let message = match line {
            Line::Text(text) => Message::plain(text),
            Line::WithButton(text, turn, button) => {
                outbound::line(text, Some(controls::turn_block(&batch.session, turn, button)))
            }
            Line::StoppedBy(person) => outbound::stopped(person),
        };
        self.post_once(batch, label, &Place::Thread, content(&message)).await
    }

    fn remove_button(&self, posted: &Posted, text: &str) -> Option<ApiCall> {
        post::update(posted, &outbound::line(text, None))
    }

    fn delete(&self, posted: &Posted) -> Option<ApiCall> {
        post::delete(posted)
    }

    async fn whisper(
        &self,
        batch: &SlackBatch,
        to: &Principal,
        words: Private<'_>,
        reply_to: Option<&str>,
    ) -> Option<ApiCall> {
        // `reply_to` has the form `channel[/thread_ts][ response_url]`.
        let mut parts = reply_to.into_iter().flat_map(|reply_to| reply_to.splitn(2, ' '));
        let (channel, thread_ts) = match parts.next() {
            Some(place) => {
                place.split_once('/').map_or((place, None), |(channel, ts)| (channel, Some(ts.to_owned())))
            }
            // Slack shows an ephemeral message in a thread only if the thread has replies, which is certain
            // once we have posted one.
            None => {
                (self.address.channel.as_str(), self.root(batch).filter(|_| batch.own.last_post_ts.is_some()))
            }
        };
        let content = match words {
            Private::Text(text) => json!({ "text": outbound::safe_mrkdwn(text, Broadcasts::Inert) }),
            Private::Notice(kind) => content(&outbound::notice(kind)),
            Private::Rich(reply) => reply::as_ephemeral(reply),
        };
        let place = json!({ "channel": channel, "thread_ts": thread_ts, "user": user_of(to)?, RESPONSE_URL: parts.next() });
        Some(ApiCall::new("chat.postEphemeral", merged(place, content)))
    }

    async fn open_request(&self, batch: &mut SlackBatch, request: &Request) -> Result<OpenRequest, ApiError> {
        Ok(OpenRequest { summary: outbound::summary(request), shown: self.ask(batch, request).await? })
    }

    async fn retire(
        &self,
        _batch: &SlackBatch,
        shown: &Shown,
        request: &RequestSummary,
        outcome: &RequestOutcome,
    ) -> Vec<ApiCall> {
        requests::retire(shown, request, outcome).into_iter().collect()
    }

    async fn follow(&self, batch: &mut SlackBatch, record: &Record) {
        self.end_stream_at(batch, &record.event).await;
        self.fold_card(batch, record).await;
    }

    async fn catch_up(&self, batch: &mut SlackBatch) {
        self.drop_stream(batch, &[]).await;
        self.write_due_cards(batch).await;
    }

    fn streams(&self) -> bool {
        self.is_set_to_stream() && self.streaming_paused.get(&self.address.bot, self.client.now()).is_none()
    }

    async fn show_draft(&self, batch: &mut SlackBatch, draft: Option<&Draft>) {
        self.stream(batch, draft).await;
    }

    fn show_title(&self, batch: &mut SlackBatch, topic: &str, status: Option<&Status>) {
        self.set_title(batch, topic, status);
    }
}
