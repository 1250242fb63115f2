//! What a channel implements to show one conversation. The engine takes care of order, leases, retries and
//! bookkeeping.

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use threadline_protocol::{
    Draft, NoticeKind, Principal, Record, Request, RequestKind, RequestOutcome, RequestRoute, SessionId,
    Status, TurnId,
};

use super::{ApiCall, ApiError, Batch, ChannelState, OpenRequest, Reply, Shown};
use crate::controls::TurnButton;
use crate::request::RequestSummary;
use crate::wording::named_responders;

/// A message that was posted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Posted {
    /// The id of the room or chat.
    pub channel: String,
    /// The channel's id for the message. A shared file may have none.
    pub id: Option<String>,
}

/// One of our own sentences, for the whole conversation.
#[derive(Clone, Copy)]
pub enum Line<'a> {
    Text(&'a str),
    WithButton(&'a str, &'a TurnId, TurnButton),
    StoppedBy(&'a Principal),
}

/// Words for one person.
pub enum Private<'a> {
    Text(&'a str),
    Notice(&'a NoticeKind),
    Rich(&'a Reply),
}

/// One session's conversation. A `label` names a post within the batch's current unit of work, and a post
/// that is recorded under its label is not made again.
#[async_trait]
pub trait Conversation: Send + Sync + 'static {
    type State: ChannelState + Default;

    /// The channel's name, as people know it.
    const LABEL: &'static str;

    async fn call(&self, call: &ApiCall, timeout: Duration) -> Result<Value, ApiError>;

    /// Whether the stored state must be read before it knows where to post.
    fn needs_state(&self) -> bool {
        false
    }

    /// Gives the id of the thread that it posts in now. For a session that began without a thread, this
    /// differs from its own id once it has posted.
    fn current_thread(&self, batch: &Batch<Self::State>) -> SessionId {
        batch.session.clone()
    }

    /// Shows a status. It fails only if the one before may stay on show, and a later attempt could replace it.
    async fn show_status(&self, batch: &Batch<Self::State>, status: &Status) -> Result<(), ApiError>;

    async fn reply(
        &self,
        batch: &mut Batch<Self::State>,
        label: &str,
        reply: &Reply,
    ) -> Result<Posted, ApiError>;

    async fn say(
        &self,
        batch: &mut Batch<Self::State>,
        label: &str,
        line: Line<'_>,
    ) -> Result<Posted, ApiError>;

    /// The call that leaves only the text of a [`Line::WithButton`].
    fn remove_button(&self, posted: &Posted, text: &str) -> Option<ApiCall>;

    fn delete(&self, posted: &Posted) -> Option<ApiCall>;

    /// Builds the call that tells one person something privately. Gives `None` when the person is not on this
    /// channel.
    async fn whisper(
        &self,
        batch: &Batch<Self::State>,
        to: &Principal,
        words: Private<'_>,
        reply_to: Option<&str>,
    ) -> Option<ApiCall>;

    async fn open_request(
        &self,
        batch: &mut Batch<Self::State>,
        request: &Request,
    ) -> Result<OpenRequest, ApiError>;

    /// The calls that end one of a request's messages.
    async fn retire(
        &self,
        batch: &Batch<Self::State>,
        shown: &Shown,
        request: &RequestSummary,
        outcome: &RequestOutcome,
    ) -> Vec<ApiCall>;

    /// Brings the card and the stream up to date with an event that is finished.
    async fn follow(&self, _batch: &mut Batch<Self::State>, _record: &Record) {}

    /// Writes the card, and drops an abandoned stream, if that is due. Never fails.
    async fn catch_up(&self, _batch: &mut Batch<Self::State>) {}

    fn streams(&self) -> bool {
        false
    }

    /// Shows more of the draft, or takes back one that is no longer current. Never fails.
    async fn show_draft(&self, _batch: &mut Batch<Self::State>, _draft: Option<&Draft>) {}

    /// Names the conversation after its topic, where the channel shows titles. `status` is the status that
    /// will be shown next, if there is a new one.
    fn show_title(&self, _batch: &mut Batch<Self::State>, _topic: &str, _status: Option<&Status>) {}
}

/// Gives the people to whom a request is sent privately, or `None` if it is posted in the conversation.
pub fn asked_privately(request: &Request) -> Result<Option<Vec<&Principal>>, ApiError> {
    match (&request.kind, request.route) {
        (RequestKind::SignIn(_), _) => Ok(Some(vec![&request.requester])),
        (_, RequestRoute::DirectMessage) => match named_responders(request) {
            named if named.is_empty() => Err(ApiError::Refused("nobody is named to write to".into())),
            named => Ok(Some(named)),
        },
        (_, RequestRoute::Thread) => Ok(None),
    }
}

/// Takes the result of posting the conversation's note about a private request. The request stands even if
/// the note was refused.
pub fn noted(request: &Request, note: Result<Posted, ApiError>) -> Result<Option<Shown>, ApiError> {
    match note {
        Ok(posted) => Ok(Some(Shown::Note(posted))),
        Err(error) if error.is_transient() => Err(error),
        Err(error) => {
            tracing::warn!(request = %request.id, %error, "the conversation was not told of a request");
            Ok(None)
        }
    }
}
