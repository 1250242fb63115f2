use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::Value;
use threadline_channel::admit::{Home, StartError, Trigger};
use threadline_channel::calls::{Call, DeliveryError};
use threadline_ports::{Invoke, PortError};
use threadline_protocol::{
    AccountId, Answer, Audience, Choice, Dispatched, Input, InputBody, InputKey, Principal, RequestId,
    SessionId, Target, Timestamp, digest,
};

use super::HookError;
use crate::services::Services;

const HOOK_TIMEOUT: Duration = Duration::from_secs(15);

pub(crate) type Hook<Given, Output> =
    Arc<dyn Fn(HookContext, Given) -> BoxFuture<'static, Result<Output, HookError>> + Send + Sync>;

/// Why a question or an act of a hook failed. Pass it on with `?`: if the cause was temporary, the hook
/// runs again later.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ContextError {
    #[error("this happened in no conversation: name one with `at`")]
    NoConversation,
    /// With the name of the channel, as people know it.
    #[error("this conversation is not on {0}")]
    NotOnChannel(&'static str),
    #[error("the text is blank")]
    BlankText,
    #[error(transparent)]
    Target(#[from] StartError),
    #[error(transparent)]
    Delivery(#[from] DeliveryError),
    #[error(transparent)]
    Unavailable(#[from] PortError),
}

/// A hook gave no verdict.
pub(crate) struct HookFailure {
    pub(crate) cause: String,
    pub(crate) is_temporary: bool,
}

/// A hook's view of the conversation in which something happened, and its way to act there.
///
/// Each act has a key made of what happened, the kind of act and its number, so a hook that runs again
/// and does the same things does none of them twice.
#[derive(Clone)]
pub struct HookContext {
    services: Services,
    trigger: Trigger,
    /// Names what happened, among all conversations.
    cause: String,
    /// How many acts of each kind there were in each session. Shared by the contexts of one run.
    acts: Arc<Mutex<HashMap<(SessionId, &'static str), u64>>>,
}

impl HookContext {
    pub(crate) fn new(services: &Services, trigger: &Trigger) -> Self {
        let home = trigger.home.provisional_session();
        let cause = digest(&[home.as_ref().map_or("", SessionId::as_str), trigger.key.as_str()]);
        Self { services: services.clone(), trigger: trigger.clone(), cause, acts: Arc::default() }
    }

    /// Runs a hook, whatever it does, for a bounded time.
    pub(crate) async fn run<G, O>(&self, hook: &Hook<G, O>, given: G) -> Result<O, HookFailure> {
        let contained = AssertUnwindSafe(async { hook(self.clone(), given).await }).catch_unwind();
        let (cause, is_temporary) = match tokio::time::timeout(HOOK_TIMEOUT, contained).await {
            Ok(Ok(Ok(output))) => return Ok(output),
            Ok(Ok(Err(error))) => (error.to_string(), is_ours_and_temporary(&*error)),
            Ok(Err(_)) => ("it panicked".to_owned(), false),
            Err(_) => (format!("it took more than {} s", HOOK_TIMEOUT.as_secs()), false),
        };
        Err(HookFailure { cause, is_temporary })
    }

    /// A session takes inputs in the order of their times, so each act moves this on.
    pub(crate) fn next_input_at(&self) -> Timestamp {
        let acts = self.acts.lock().values().sum();
        self.trigger.at + Duration::from_millis(acts)
    }

    /// Who acts: the sender, or the app when nobody caused the event.
    pub fn principal(&self) -> &Principal {
        &self.trigger.principal
    }

    pub fn is_bot_mentioned(&self) -> bool {
        self.trigger.mentions_bot
    }

    /// The id that this conversation's session has, or would have.
    pub async fn session(&self) -> Result<SessionId, ContextError> {
        self.services.session_of(&self.trigger).await?.ok_or(ContextError::NoConversation)
    }

    pub async fn has_session(&self) -> Result<bool, ContextError> {
        Ok(self.services.inbox.session_exists(&self.session().await?).await?)
    }

    /// Who can read the conversation. `Unknown` when the look-up fails.
    pub async fn audience(&self) -> Audience {
        match (self.trigger.audience, self.trigger.home.provisional_session()) {
            (Audience::Unknown, Some(session)) => {
                self.services.delivery.ask(&Call::Audience { session }).await.unwrap_or_default()
            }
            (known, _) => known,
        }
    }

    /// True only for a conversation that is known to be private.
    pub async fn is_private(&self) -> bool {
        self.audience().await == Audience::Private
    }

    /// The user ids of the people who wrote in a Slack thread, in the order that they joined it.
    pub async fn participants(&self) -> Result<Vec<String>, ContextError> {
        let session = self.session().await?;

        let admitter = self.services.admitter(session.channel()).ok_or(DeliveryError::NoChannel)?;
        Ok(admitter.participants(session, &self.trigger).await?)
    }

    /// The agent's identity that heard of this, and the delivery function that holds its token.
    #[doc(hidden)]
    pub fn account(&self) -> Option<(&AccountId, Arc<dyn Invoke>)> {
        Some((self.trigger.account.as_ref()?, self.services.ports.delivery.clone()))
    }

    /// The same questions and acts for another conversation, on any channel, as the app.
    ///
    /// A Slack target has this event's bot unless it names another. Its `initial_message` is posted now.
    pub async fn at(&self, target: Target) -> Result<Self, ContextError> {
        // Each conversation counts its own new threads, so that their names do not depend on the others.
        let conversation = Value::Object(target.address.clone()).to_string();
        let key = self.key(&SessionId::new(conversation), "at");
        let session = self.services.resolve(&target, &key, self.trigger.account.as_ref()).await?;
        let trigger = Trigger {
            account: self.services.channels.place(&session).map(|place| place.account),
            home: Home::Session(session),
            audience: target.audience,
            ..Trigger::proactive(self.trigger.key.clone(), self.trigger.trace.clone(), self.trigger.at)
        };
        let there = Self { trigger, ..self.clone() };
        if let Some(markdown) = target.initial_message {
            there.post(markdown).await?;
        }
        Ok(there)
    }

    /// The same context, with `send`, `respond` and `whisper` on behalf of someone else.
    #[must_use]
    pub fn acting_as(&self, principal: Principal) -> Self {
        Self { trigger: Trigger { principal, reply_to: None, ..self.trigger.clone() }, ..self.clone() }
    }

    /// Posts Markdown in the conversation, without a turn.
    pub async fn post(&self, markdown: impl Into<String>) -> Result<(), ContextError> {
        let (markdown, session) = (not_blank(markdown.into())?, self.session().await?);
        let post = Dispatched::Post { key: self.key(&session, "post"), markdown };
        Ok(self.services.inbox.dispatch(&session, &self.trigger.trace, post).await?)
    }

    /// Tells the sender something privately. It may be repeated if the hook runs again.
    pub async fn whisper(&self, text: impl Into<String>) -> Result<(), ContextError> {
        let (text, session) = (not_blank(text.into())?, self.session().await?);
        Ok(self.services.whisper(&session, &self.trigger, text).await?)
    }

    /// Gives the agent a message, which starts or steers a turn.
    pub async fn send(&self, text: impl Into<String>) -> Result<(), ContextError> {
        let text = not_blank(text.into())?;
        let sender = self.services.channels.sender_id(&self.trigger.principal);
        self.act("send", |key| InputBody::Message(Box::new(self.trigger.message(key, sender, text)))).await
    }

    /// Answers an open request. The session still checks that this principal may.
    pub async fn respond(&self, request: RequestId, choice: Choice) -> Result<(), ContextError> {
        let (by, reply_to) = (self.trigger.principal.clone(), self.trigger.reply_to.clone());
        self.act("respond", |_| InputBody::Answer(Answer { request, by, choice, reply_to })).await
    }

    /// Stops the turn and all its tasks.
    pub async fn cancel(&self) -> Result<(), ContextError> {
        self.act("cancel", |_| InputBody::Cancel).await
    }

    /// Summarises the older history now.
    pub async fn compact(&self) -> Result<(), ContextError> {
        self.act("compact", |_| InputBody::Compact).await
    }

    /// Forgets the history, and keeps the rest of the session.
    pub async fn clear(&self) -> Result<(), ContextError> {
        self.act("clear", |_| InputBody::Clear).await
    }

    /// Cancels, and begins a fresh session in the same conversation.
    pub async fn reset(&self) -> Result<(), ContextError> {
        self.act("reset", |_| InputBody::Reset).await
    }

    async fn act(
        &self,
        kind: &'static str,
        body: impl FnOnce(&InputKey) -> InputBody,
    ) -> Result<(), ContextError> {
        let session = self.session().await?;
        let (at, key) = (self.next_input_at(), self.key(&session, kind));
        let input = Input { body: body(&key), key, at };
        Ok(self.services.inbox.submit(&session, &input, &self.trigger.trace).await?)
    }

    fn key(&self, session: &SessionId, kind: &'static str) -> InputKey {
        let mut acts = self.acts.lock();
        let nth = acts.entry((session.clone(), kind)).or_default();
        *nth += 1;
        InputKey::new(format!("hook:{}", digest(&[&self.cause, kind, &nth.to_string()])))
    }
}

fn not_blank(text: String) -> Result<String, ContextError> {
    if text.trim().is_empty() { Err(ContextError::BlankText) } else { Ok(text) }
}

/// Whether the hook passed on a failure of ours that may not happen again.
fn is_ours_and_temporary(error: &(dyn std::error::Error + 'static)) -> bool {
    std::iter::successors(Some(error), |error| error.source()).any(|error| match error.downcast_ref() {
        Some(ContextError::Unavailable(_) | ContextError::Target(StartError::Unavailable(_))) => true,
        Some(ContextError::Delivery(error)) => error.is_temporary(),
        _ => error.downcast_ref().is_some_and(DeliveryError::is_temporary),
    })
}
