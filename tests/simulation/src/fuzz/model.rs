//! Providers' streams, served from a loopback port.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use threadline_agent::{ModelConfig, Provider};
use threadline_aws::SecretMap;
use threadline_model::ModelRequest;
use threadline_protocol::history::{self, Entry, UserEntry};

use super::{Target, Verdict, require, require_in_proportion};
use crate::world::lock;

pub(super) fn targets() -> Vec<Target> {
    let call = json!({ "index": 0, "id": "a", "function": { "name": "look", "arguments": "{\"q\":" } });
    let openai = [
        json!({ "choices": [{ "delta": { "reasoning_content": "Hm.", "content": "Hello" } }] }),
        json!({ "choices": [{ "delta": { "tool_calls": [call] } }] }),
        json!({ "choices": [{ "delta": { "tool_calls": [{ "index": 0, "function": { "arguments": "1}" } }] } }] }),
        json!({ "choices": [{ "delta": {}, "finish_reason": "tool_calls" }] }),
        json!({ "choices": [], "usage": { "prompt_tokens": 9, "completion_tokens": 2 } }),
    ];
    let start =
        |index, block| json!({ "type": "content_block_start", "index": index, "content_block": block });
    let delta = |index, delta| json!({ "type": "content_block_delta", "index": index, "delta": delta });
    let usage = json!({ "input_tokens": 9, "cache_read_input_tokens": 5, "cache_creation_input_tokens": 1 });
    let anthropic = [
        json!({ "type": "message_start", "message": { "usage": usage } }),
        start(0, json!({ "type": "thinking", "thinking": "" })),
        delta(0, json!({ "type": "thinking_delta", "thinking": "Hm." })),
        delta(0, json!({ "type": "signature_delta", "signature": "abc" })),
        start(1, json!({ "type": "text", "text": "" })),
        delta(1, json!({ "type": "text_delta", "text": "Hello" })),
        delta(1, json!({ "type": "citations_delta", "citation": { "url": "https://a.com", "title": "A" } })),
        start(2, json!({ "type": "tool_use", "id": "a", "name": "look", "input": {} })),
        delta(2, json!({ "type": "input_json_delta", "partial_json": "{\"q\":1}" })),
        json!({ "type": "content_block_stop", "index": 2 }),
        json!({ "type": "message_delta", "delta": { "stop_reason": "tool_use" }, "usage": { "output_tokens": 2 } }),
        json!({ "type": "message_stop" }),
    ];
    vec![
        target("openai-stream", Provider::OpenAi, &openai),
        target("anthropic-stream", Provider::Anthropic, &anthropic),
    ]
}

fn target(name: &'static str, provider: Provider, events: &[Value]) -> Target {
    let sample: String = events.iter().map(|event| format!("data: {event}\n\n")).collect();
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime starts");
    let body = Arc::new(Mutex::new(Vec::new()));
    let served = body.clone();
    let model = runtime.block_on(async {
        let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("a port is free");
        let base_url =
            listener.local_addr().ok().and_then(|address| format!("http://{address}/").parse().ok());
        let respond =
            move || std::future::ready(([("content-type", "text/event-stream")], lock(&served).clone()));
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(respond)).into_future());
        let config = ModelConfig {
            base_url: Some(base_url.expect("it has an address")),
            ..ModelConfig::new(provider)
        };
        let keys = SecretMap::from_iter([("OPENAI_API_KEY", "dummy"), ("ANTHROPIC_API_KEY", "dummy")]);
        threadline_model::connect(&config, Arc::new(keys)).await.expect("the key is set")
    });
    Target::new(name, [sample.clone()], move |stream| -> Verdict {
        *lock(&body) = stream.to_vec();
        let (history, files) = (&[Entry::User(UserEntry::text("Hi"))], &HashMap::new());
        let request =
            ModelRequest { model: "m", instructions: "", history, tools: &[], web_search: false, files };
        let Ok(completion) = runtime.block_on(model.complete(request, &|_| {})) else {
            return require(stream != sample.as_bytes(), "a valid stream is refused");
        };
        require(completion.calls().all(|call| call.input.is_object()), "a call's input is no object")?;
        require_in_proportion(stream.len(), history::words(&completion.parts).len())
    })
}
