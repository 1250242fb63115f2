mod anthropic;
mod bedrock;
mod demo;
mod demo_calls;
mod every_provider;
mod live;
mod openai;
mod responses;
mod scripted;
mod sdk_types;
mod server;
mod strict;

use std::collections::HashMap;
use std::sync::Mutex;

use bytes::Bytes;
use serde_json::{Value, json};
use threadline_protocol::history::{Completion, Entry, Part, ToolCall, ToolResult, ToolSpec, UserEntry};
use threadline_protocol::{Attachment, BlobKey, CallId};

use crate::{Delta, Model, ModelError, ModelRequest};

/// A request that owns its parts.
#[derive(Clone)]
struct Ask {
    model: &'static str,
    instructions: String,
    history: Vec<Entry>,
    tools: Vec<ToolSpec>,
    web_search: bool,
    files: HashMap<BlobKey, Bytes>,
}

#[derive(Debug, Default, PartialEq)]
struct Streamed {
    reasoning: String,
    text: String,
    calls: usize,
}

impl Ask {
    fn new(history: impl IntoIterator<Item = Entry>) -> Self {
        Self {
            model: "claude-sonnet-5",
            instructions: "Be brief.".into(),
            history: history.into_iter().collect(),
            tools: vec![tool("deploy")],
            web_search: false,
            files: HashMap::new(),
        }
    }

    fn hello() -> Self {
        Self::new([user("Hello")])
    }

    /// Adds a file to the first entry.
    fn attach(mut self, name: &str, media_type: &str, bytes: impl Into<Bytes>) -> Self {
        let (blob, bytes) = (BlobKey::new(name), bytes.into());
        let Entry::User(entry) = &mut self.history[0] else { panic!("a history begins with a user entry") };
        let size_bytes = bytes.len() as u64;
        entry.files.push(Attachment {
            name: name.into(),
            media_type: media_type.into(),
            size_bytes,
            blob: blob.clone(),
        });
        self.files.insert(blob, bytes);
        self
    }

    async fn watch(&self, model: &dyn Model) -> (Result<Completion, ModelError>, Streamed) {
        let streamed = Mutex::new(Streamed::default());
        let on_delta = |delta: Delta<'_>| {
            let mut streamed = streamed.lock().unwrap();
            match delta {
                Delta::Reasoning(piece) => streamed.reasoning.push_str(piece),
                Delta::Text(piece) => streamed.text.push_str(piece),
                Delta::Call => streamed.calls += 1,
                Delta::Usage { .. } => {}
            }
        };
        let Self { model: name, instructions, history, tools, web_search, files } = self;
        let request =
            ModelRequest { model: name, instructions, history, tools, web_search: *web_search, files };
        (model.complete(request, &on_delta).await, streamed.into_inner().unwrap())
    }

    async fn send(&self, model: &dyn Model) -> Result<Completion, ModelError> {
        self.watch(model).await.0
    }
}

fn tool(name: &str) -> ToolSpec {
    ToolSpec {
        name: name.into(),
        description: "Does it.".into(),
        input_schema: json!({"type": "object", "properties": {}}),
    }
}

fn user(text: &str) -> Entry {
    Entry::User(UserEntry::text(text))
}

fn text(text: &str) -> Part {
    Part::Text(text.into())
}

fn call(id: &str, name: &str, input: Value) -> Part {
    Part::Call(ToolCall { id: CallId::new(id), name: name.into(), input, malformed: false })
}

fn native(dialect: &str, block: Value) -> Part {
    Part::Native { dialect: dialect.into(), block }
}

fn result(id: &str, text: &str, is_error: bool) -> Entry {
    Entry::Results(vec![ToolResult::new(CallId::new(id), text, is_error)])
}
