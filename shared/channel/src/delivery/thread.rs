//! A conversation joined to its batch, so that the engine can drive one without knowing its channel.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;
use threadline_protocol::{Draft, Principal, Record, Request, RequestOutcome, SessionId, Status};

use super::{
    ApiCall, ApiError, Batch, Conversation, Line, NewBatch, OpenRequest, Posted, Private, Reply, Shown,
};
use crate::request::RequestSummary;

/// Each method is the [`Conversation`]'s of the same name. It dereferences to the [`Batch`].
#[async_trait]
pub trait Thread: Send + Sync {
    fn batch(&self) -> &Batch;
    fn batch_mut(&mut self) -> &mut Batch;
    fn label(&self) -> &'static str;
    async fn call(&self, call: &ApiCall, timeout: Duration) -> Result<Value, ApiError>;
    fn needs_state(&self) -> bool;
    fn current_thread(&self) -> SessionId;
    async fn show_status(&self, status: &Status) -> Result<(), ApiError>;
    async fn reply(&mut self, label: &str, reply: &Reply) -> Result<Posted, ApiError>;
    async fn say(&mut self, label: &str, line: Line<'_>) -> Result<Posted, ApiError>;
    fn remove_button(&self, posted: &Posted, text: &str) -> Option<ApiCall>;
    fn delete(&self, posted: &Posted) -> Option<ApiCall>;
    async fn whisper(&self, to: &Principal, words: Private<'_>, reply_to: Option<&str>) -> Option<ApiCall>;
    async fn open_request(&mut self, request: &Request) -> Result<OpenRequest, ApiError>;
    async fn retire(&self, shown: &Shown, request: &RequestSummary, outcome: &RequestOutcome)
    -> Vec<ApiCall>;
    async fn follow(&mut self, record: &Record);
    async fn catch_up(&mut self);
    fn streams(&self) -> bool;
    async fn show_draft(&mut self, draft: Option<&Draft>);
    fn show_title(&mut self, topic: &str, status: Option<&Status>);
}

pub fn open_thread<C: Conversation>(conversation: C, batch: NewBatch) -> Box<dyn Thread> {
    Box::new(Joined { conversation, batch: batch.into() })
}

impl Deref for dyn Thread + '_ {
    type Target = Batch;

    fn deref(&self) -> &Batch {
        self.batch()
    }
}

impl DerefMut for dyn Thread + '_ {
    fn deref_mut(&mut self) -> &mut Batch {
        self.batch_mut()
    }
}

struct Joined<C: Conversation> {
    conversation: C,
    batch: Batch<C::State>,
}

#[async_trait]
impl<C: Conversation> Thread for Joined<C> {
    fn batch(&self) -> &Batch {
        &self.batch
    }

    fn batch_mut(&mut self) -> &mut Batch {
        &mut self.batch
    }

    fn label(&self) -> &'static str {
        C::LABEL
    }

    async fn call(&self, call: &ApiCall, timeout: Duration) -> Result<Value, ApiError> {
        self.conversation.call(call, timeout).await
    }

    fn needs_state(&self) -> bool {
        self.conversation.needs_state()
    }

    fn current_thread(&self) -> SessionId {
        self.conversation.current_thread(&self.batch)
    }

    async fn show_status(&self, status: &Status) -> Result<(), ApiError> {
        self.conversation.show_status(&self.batch, status).await
    }

    async fn reply(&mut self, label: &str, reply: &Reply) -> Result<Posted, ApiError> {
        self.conversation.reply(&mut self.batch, label, reply).await
    }

    async fn say(&mut self, label: &str, line: Line<'_>) -> Result<Posted, ApiError> {
        self.conversation.say(&mut self.batch, label, line).await
    }

    fn remove_button(&self, posted: &Posted, text: &str) -> Option<ApiCall> {
        self.conversation.remove_button(posted, text)
    }

    fn delete(&self, posted: &Posted) -> Option<ApiCall> {
        self.conversation.delete(posted)
    }

    async fn whisper(&self, to: &Principal, words: Private<'_>, reply_to: Option<&str>) -> Option<ApiCall> {
        self.conversation.whisper(&self.batch, to, words, reply_to).await
    }

    async fn open_request(&mut self, request: &Request) -> Result<OpenRequest, ApiError> {
        self.conversation.open_request(&mut self.batch, request).await
    }

    async fn retire(
        &self,
        shown: &Shown,
        request: &RequestSummary,
        outcome: &RequestOutcome,
    ) -> Vec<ApiCall> {
        self.conversation.retire(&self.batch, shown, request, outcome).await
    }

    async fn follow(&mut self, record: &Record) {
        self.conversation.follow(&mut self.batch, record).await
    }

    async fn catch_up(&mut self) {
        self.conversation.catch_up(&mut self.batch).await
    }

    fn streams(&self) -> bool {
        self.conversation.streams()
    }

    async fn show_draft(&mut self, draft: Option<&Draft>) {
        self.conversation.show_draft(&mut self.batch, draft).await
    }

    fn show_title(&mut self, topic: &str, status: Option<&Status>) {
        self.conversation.show_title(&mut self.batch, topic, status);
    }
}
