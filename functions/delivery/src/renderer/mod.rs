//! How an author changes what people see.

mod chain;
mod context;
mod reply;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use threadline_protocol::{Event, MessageId, Principal, Status};
use threadline_slack::outbound::{CardView, Message};

pub use chain::Next;
pub(crate) use chain::{Rendered, status, task_card};
pub use context::Context;
pub use reply::Reply;

pub type RenderError = Box<dyn std::error::Error + Send + Sync>;
pub type RenderResult = Result<(), RenderError>;

/// Gives the modal's `view` for Slack's payload, or `None` to open nothing.
pub type ModalBuilder = Arc<dyn Fn(&Value) -> Option<Value> + Send + Sync>;

/// A message has arrived, and no turn has begun on it yet.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Incoming {
    pub message: MessageId,
    pub from: Principal,
}

/// One layer around Threadline's own rendering. Implement only the methods that you need.
///
/// Run `next` before or after your own work, with what you were given or something changed, or
/// leave it out to take over. A method runs again when its event is retried. Its posts are counted
/// in order and each is made once, so make the same ones each time.
#[async_trait]
pub trait Renderer: Send + Sync {
    /// By default, shows `Thinking...`.
    async fn received(
        &self,
        cx: &mut Context<'_>,
        incoming: Incoming,
        next: Next<'_, Incoming>,
    ) -> RenderResult {
        next.run(cx, incoming).await
    }

    /// Every event of the session. A reply that gets through every `event` goes on to every `reply`.
    async fn event(&self, cx: &mut Context<'_>, event: Event, next: Next<'_, Event>) -> RenderResult {
        next.run(cx, event).await
    }

    /// An interim or final reply.
    async fn reply(&self, cx: &mut Context<'_>, reply: Reply, next: Next<'_, Reply>) -> RenderResult {
        next.run(cx, reply).await
    }

    /// The status to show, or `None` to leave the last one.
    fn status(&self, status: Status, next: Next<'_, Status>) -> Option<Status> {
        next.run(status)
    }

    /// The card for a view, or `None` for no card. It must depend on the view alone.
    fn task_card(&self, view: &CardView, next: Next<'_, CardView>) -> Option<Message> {
        next.run(view)
    }

    /// A stream shows the model's words before any renderer sees them, so a renderer turns streaming
    /// off. Return `true` if this one neither changes nor withholds replies.
    fn allows_streaming(&self) -> bool {
        false
    }
}

/// What an author adds to delivery in Rust.
#[derive(Clone, Default)]
pub struct Extensions {
    /// The first is outermost.
    pub renderers: Vec<Arc<dyn Renderer>>,
    /// By slash command, shortcut `callback_id`, or button `action_id`.
    pub modals: BTreeMap<String, ModalBuilder>,
}

impl Extensions {
    /// Adds a renderer inside those added before it.
    #[must_use]
    pub fn renderer(mut self, renderer: impl Renderer + 'static) -> Self {
        self.renderers.push(Arc::new(renderer));
        self
    }

    /// Opens a modal when someone uses this command, shortcut or button.
    #[must_use]
    pub fn modal(
        mut self,
        trigger: impl Into<String>,
        build: impl Fn(&Value) -> Option<Value> + Send + Sync + 'static,
    ) -> Self {
        self.modals.insert(trigger.into(), Arc::new(build));
        self
    }
}
