//! A model that says what a test tells it to.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::{Value, json};
use threadline_protocol::history::{Completion, Entry, Part, Stop, ToolCall, ToolResult, ToolSpec, Usage};
use threadline_protocol::{BlobKey, CallId, digest};
use tokio::time::sleep;

use crate::model::OnDelta;
use crate::{Delta, Model, ModelError, ModelErrorKind, ModelRequest};

/// One response of a [`ScriptedModel`]. The default is an empty one.
#[derive(Clone, Debug, Default)]
pub struct Reply {
    delay: Duration,
    pace: Duration,
    reasoning: String,
    text: String,
    calls: Vec<(String, Value)>,
    stop: Option<Stop>,
    usage: Usage,
    ending: Ending,
}

#[derive(Clone, Debug, Default)]
enum Ending {
    #[default]
    Complete,
    Fail(ModelError),
    Hang,
}

impl Reply {
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// An `input` that is no JSON object makes a malformed call.
    pub fn call(name: impl Into<String>, input: Value) -> Self {
        Self::default().and_call(name, input)
    }

    pub fn error(kind: ModelErrorKind) -> Self {
        Self::default().then_fail(ModelError::new(kind, "a scripted failure"))
    }

    /// Never answers.
    pub fn hang() -> Self {
        Self::default().then_hang()
    }

    pub fn and_call(mut self, name: impl Into<String>, input: Value) -> Self {
        self.calls.push((name.into(), input));
        self
    }

    /// Adds reasoning, which is streamed before the text.
    pub fn reasoning(self, reasoning: impl Into<String>) -> Self {
        Self { reasoning: reasoning.into(), ..self }
    }

    /// Waits this long before the first piece.
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Streams word by word, with this pause after each.
    pub fn paced(self, pace: Duration) -> Self {
        Self { pace, ..self }
    }

    pub fn stop(self, stop: Stop) -> Self {
        Self { stop: Some(stop), ..self }
    }

    /// Sets the token counts. They are otherwise zero, as from a server that gives none.
    pub fn usage(self, usage: Usage) -> Self {
        Self { usage, ..self }
    }

    /// Streams its pieces and then breaks off.
    pub fn then_fail(self, error: ModelError) -> Self {
        Self { ending: Ending::Fail(error), ..self }
    }

    /// Streams its pieces and then never ends.
    pub fn then_hang(self) -> Self {
        Self { ending: Ending::Hang, ..self }
    }

    pub(crate) async fn play(
        self,
        history: &[Entry],
        on_delta: OnDelta<'_>,
    ) -> Result<Completion, ModelError> {
        if !self.delay.is_zero() {
            sleep(self.delay).await;
        }
        if self.usage != Usage::default() {
            on_delta(Delta::Usage { usage: self.usage, cache_written_tokens: 0 });
        }
        self.stream(&self.reasoning, |piece| on_delta(Delta::Reasoning(piece))).await;
        self.stream(&self.text, |piece| on_delta(Delta::Text(piece))).await;
        self.calls.iter().for_each(|_| on_delta(Delta::Call));
        match self.ending {
            Ending::Complete => {}
            Ending::Fail(error) => return Err(error),
            Ending::Hang => std::future::pending().await,
        }
        // Ids come from the history's content. A repeat then gets the same ones, and a history that
        // compaction has cut to an earlier length gets new ones.
        let last = serde_json::to_string(&history.last()).unwrap_or_default();
        let step = digest(&[&history.len().to_string(), &last]);
        let calls = self.calls.into_iter().enumerate().map(|(nth, (name, input))| {
            let id = CallId::new(format!("call_{}_{nth}", &step[..8]));
            let malformed = !input.is_object();
            Part::Call(ToolCall { id, name, input: if malformed { json!({}) } else { input }, malformed })
        });
        let text = Some(self.text).filter(|text| !text.is_empty()).map(Part::Text);
        let parts = text.into_iter().chain(calls).collect();
        Ok(Completion { parts, stop: self.stop.unwrap_or(Stop::Done), usage: self.usage })
    }

    async fn stream(&self, text: &str, emit: impl Fn(&str)) {
        for piece in text.split_inclusive(|c| c == ' ' && !self.pace.is_zero()) {
            emit(piece);
            if !self.pace.is_zero() {
                sleep(self.pace).await;
            }
        }
    }
}

/// A request as a [`ScriptedModel`] received it.
#[derive(Clone, Debug)]
pub struct SeenRequest {
    pub model: String,
    pub instructions: String,
    pub history: Vec<Entry>,
    pub tools: Vec<ToolSpec>,
    pub web_search: bool,
    /// The files whose bytes came with it.
    pub files: Vec<BlobKey>,
}

impl SeenRequest {
    /// The newest user entry's text, wrapper included.
    pub fn last_user_text(&self) -> &str {
        let text = self.history.iter().rev().find_map(|entry| match entry {
            Entry::User(user) => Some(user.text.as_str()),
            _ => None,
        });
        text.unwrap_or_default()
    }

    /// The results of the calls that the model made last. Empty if it made none.
    pub fn last_results(&self) -> &[ToolResult] {
        match self.history.iter().rfind(|entry| !matches!(entry, Entry::User(_))) {
            Some(Entry::Results(results)) => results,
            _ => &[],
        }
    }

    pub fn offers(&self, tool: &str) -> bool {
        self.tools.iter().any(|spec| spec.name == tool)
    }
}

type Script = dyn Fn(&SeenRequest) -> Reply + Send + Sync;

/// Gives the queued replies in order, then asks its closure. Clones share the queue and the record.
#[derive(Clone, Default)]
pub struct ScriptedModel {
    state: Arc<Mutex<State>>,
    script: Option<Arc<Script>>,
}

#[derive(Default)]
struct State {
    queued: VecDeque<Reply>,
    seen: Vec<SeenRequest>,
}

impl ScriptedModel {
    /// A call that finds the queue empty fails as misconfigured, so the test sees it at once.
    pub fn new() -> Self {
        Self::default()
    }

    pub fn with(script: impl Fn(&SeenRequest) -> Reply + Send + Sync + 'static) -> Self {
        Self { script: Some(Arc::new(script)), ..Self::default() }
    }

    pub fn push(&self, reply: Reply) -> &Self {
        self.state.lock().queued.push_back(reply);
        self
    }

    /// Every request so far, abandoned ones included.
    pub fn requests(&self) -> Vec<SeenRequest> {
        self.state.lock().seen.clone()
    }

    pub fn request_count(&self) -> usize {
        self.state.lock().seen.len()
    }
}

impl FromIterator<Reply> for ScriptedModel {
    fn from_iter<I: IntoIterator<Item = Reply>>(replies: I) -> Self {
        let model = Self::new();
        model.state.lock().queued.extend(replies);
        model
    }
}

#[async_trait]
impl Model for ScriptedModel {
    async fn complete(
        &self,
        request: ModelRequest<'_>,
        on_delta: &(dyn for<'d> Fn(Delta<'d>) + Send + Sync),
    ) -> Result<Completion, ModelError> {
        let mut files: Vec<_> = request.files.keys().cloned().collect();
        files.sort();
        let seen = SeenRequest {
            model: request.model.to_owned(),
            instructions: request.instructions.to_owned(),
            history: request.history.to_vec(),
            tools: request.tools.to_vec(),
            web_search: request.web_search,
            files,
        };
        self.state.lock().seen.push(seen.clone());
        let queued = self.state.lock().queued.pop_front();
        let reply = queued.or_else(|| self.script.as_ref().map(|script| script(&seen)));
        let reply = reply.ok_or_else(|| ModelError::misconfigured("the scripted model has no reply left"))?;
        reply.play(request.history, on_delta).await
    }
}
