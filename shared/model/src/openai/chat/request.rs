use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;
use threadline_agent::ModelConfig;
use threadline_protocol::CallId;
use threadline_protocol::history::{self, Entry, Part};

use super::{DIALECT, REASONING_KEYS};
use crate::ModelRequest;
use crate::conversation::{
    Base64, File, MAX_FILES_BYTES, PDF, ShownFiles, alias, identifier, non_blank, result_text,
};
use crate::openai::{Content, as_json_text, data_url};

const MAX_OPENAI_ID_BYTES: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Server {
    OpenAi,
    Compatible,
}

#[derive(Serialize)]
pub(crate) struct Body<'a> {
    model: &'a str,
    stream: bool,
    stream_options: StreamOptions,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_completion_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_effort: Option<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool<'a>>,
    messages: Vec<Message<'a>>,
}

#[derive(Serialize)]
struct StreamOptions {
    include_usage: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Tool<'a> {
    function: Definition<'a>,
}

#[derive(Serialize)]
struct Definition<'a> {
    name: &'a str,
    description: &'a str,
    parameters: &'a Value,
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "lowercase")]
enum Message<'a> {
    System {
        content: &'a str,
    },
    User {
        content: Content<'a, ContentPart<'a>>,
    },
    Assistant {
        content: Option<Cow<'a, str>>,
        #[serde(flatten)]
        reasoning: BTreeMap<&'static str, &'a Value>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<Call<'a>>,
    },
    Tool {
        tool_call_id: Cow<'a, str>,
        content: &'a str,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ContentPart<'a> {
    Text { text: &'a str },
    ImageUrl { image_url: Image<'a> },
    File { file: Document<'a> },
}

#[derive(Serialize)]
struct Image<'a> {
    url: Base64<'a>,
}

#[derive(Serialize)]
struct Document<'a> {
    filename: &'a str,
    file_data: Base64<'a>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Call<'a> {
    id: Cow<'a, str>,
    function: Invocation<'a>,
    /// Where Gemini keeps a call's reasoning signature.
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<&'a Value>,
}

#[derive(Serialize)]
struct Invocation<'a> {
    name: Cow<'a, str>,
    #[serde(serialize_with = "as_json_text")]
    arguments: &'a Value,
}

pub(crate) fn body<'a>(config: &'a ModelConfig, server: Server, request: ModelRequest<'a>) -> Body<'a> {
    let mut files = ShownFiles::choose(request, MAX_FILES_BYTES);
    let mut messages = Vec::with_capacity(request.history.len() + 1);
    messages.extend(non_blank(request.instructions).map(|content| Message::System { content }));
    for entry in request.history {
        match entry {
            Entry::User(user) => {
                messages.push(Message::User { content: content(&user.text, files.take(user)) })
            }
            Entry::Assistant(parts) => messages.extend(assistant(parts, server)),
            Entry::Results(results) => messages.extend(results.iter().map(|result| Message::Tool {
                tool_call_id: call_id(&result.call, server),
                content: result_text(result),
            })),
        }
    }
    let tools = request.tools.iter().map(|tool| Tool {
        function: Definition {
            name: &tool.name,
            description: &tool.description,
            parameters: &tool.input_schema,
        },
    });
    Body {
        model: request.model,
        stream: true,
        stream_options: StreamOptions { include_usage: true },
        // OpenAI's reasoning models refuse the old name, and many other servers ignore the new one.
        max_completion_tokens: config.max_output_tokens.filter(|_| server == Server::OpenAi),
        max_tokens: config.max_output_tokens.filter(|_| server == Server::Compatible),
        reasoning_effort: config.reasoning.as_deref(),
        tools: tools.collect(),
        messages,
    }
}

fn content<'a>(text: &'a str, files: Vec<File<'a>>) -> Content<'a, ContentPart<'a>> {
    if files.is_empty() {
        return Content::Plain(text);
    }
    let files = files.iter().map(|file| match file.media_type {
        PDF => ContentPart::File { file: Document { filename: file.name, file_data: data_url(file) } },
        _ => ContentPart::ImageUrl { image_url: Image { url: data_url(file) } },
    });
    Content::Parts([ContentPart::Text { text }].into_iter().chain(files).collect())
}

/// `None` when all of it was another provider's.
fn assistant(parts: &[Part], server: Server) -> Option<Message<'_>> {
    let natives = || {
        parts.iter().filter_map(|part| match part {
            Part::Native { dialect, block } if dialect == DIALECT && server == Server::Compatible => {
                Some(block)
            }
            _ => None,
        })
    };
    let reasoning =
        REASONING_KEYS.into_iter().filter_map(|key| Some((key, natives().find_map(|block| block.get(key))?)));
    let tool_calls = history::calls(parts).enumerate().map(|(nth, call)| Call {
        id: call_id(&call.id, server),
        function: Invocation { name: identifier(&call.name), arguments: &call.input },
        extra_content: natives().find_map(|block| block["extra_content"].get(nth.to_string())),
    });
    let tool_calls: Vec<_> = tool_calls.collect();
    let words: Cow<'_, str> = match parts {
        [Part::Text(text)] => text.into(),
        _ => history::words(parts).into(),
    };
    let content = Some(words).filter(|words| !words.trim().is_empty());
    (content.is_some() || !tool_calls.is_empty()).then(|| Message::Assistant {
        content,
        reasoning: reasoning.collect(),
        tool_calls,
    })
}

/// Other servers get their own ids back as they were, since some read meaning into them.
fn call_id(id: &CallId, server: Server) -> Cow<'_, str> {
    let too_long = server == Server::OpenAi && id.as_str().len() > MAX_OPENAI_ID_BYTES;
    if too_long { alias(id.as_str()).into() } else { id.as_str().into() }
}
