use serde_json::{Map, Value, json};
use threadline_protocol::history::{Completion, Part, Stop, Usage};

use super::{DIALECT, REASONING_KEYS};
use crate::ModelError;
use crate::draft::{Draft, Kind, arguments, items, text};
use crate::fault::Fault;
use crate::transport::{Progress, Reader};

/// Only calls have indexes here, so the other blocks take ones that no server uses.
const TEXT: u64 = u64::MAX;
const REASONING: u64 = u64::MAX - 1;

pub(crate) struct Chunks<'a> {
    draft: Draft<'a>,
    reasoning_key: &'static str,
    /// The positions of the calls among the draft's blocks.
    calls: Vec<usize>,
    /// By the call's place among the calls.
    extra_content: Map<String, Value>,
}

impl<'a> Chunks<'a> {
    pub(crate) fn new(draft: Draft<'a>) -> Self {
        Self { draft, reasoning_key: REASONING_KEYS[0], calls: Vec::new(), extra_content: Map::new() }
    }

    fn read_delta(&mut self, delta: &Value) -> Result<(), ModelError> {
        if let Some(key) = REASONING_KEYS.into_iter().find(|key| !text(&delta[*key]).is_empty()) {
            self.reasoning_key = key;
            self.write(REASONING, Kind::Reasoning, text(&delta[key]))?;
        }
        self.write(TEXT, Kind::Text, text(&delta["content"]))?;
        for part in items(&delta["content"]) {
            self.write(TEXT, Kind::Text, text(&part["text"]))?;
        }
        if !text(&delta["refusal"]).is_empty() {
            self.draft.stop = Stop::Filtered;
            self.write(TEXT, Kind::Text, text(&delta["refusal"]))?;
        }
        items(&delta["tool_calls"]).iter().try_for_each(|fragment| self.read_call(fragment))
    }

    fn write(&mut self, index: u64, kind: Kind, piece: &str) -> Result<(), ModelError> {
        if piece.is_empty() {
            return Ok(());
        }
        let position = self.draft.find_or_open(index, kind)?;
        self.draft.append(position, piece)
    }

    fn read_call(&mut self, fragment: &Value) -> Result<(), ModelError> {
        let (id, name) = (text(&fragment["id"]), text(&fragment["function"]["name"]));
        let piece = match &fragment["function"]["arguments"] {
            whole @ Value::Object(_) => &whole.to_string(),
            piece => text(piece),
        };
        let index = fragment["index"].as_u64().filter(|index| *index < REASONING).unwrap_or_default();
        let position = match self.draft.position(index).filter(|open| self.continues(*open, id, name, piece))
        {
            Some(open) => open,
            None => {
                let position = self.draft.open(index, Kind::Call { id: id.into(), name: name.into() })?;
                self.calls.push(position);
                position
            }
        };
        if let Kind::Call { id: known_id, name: known_name } = &mut self.draft.blocks[position].kind {
            for (known, late) in [(known_id, id), (known_name, name)] {
                if known.is_empty() {
                    known.push_str(late);
                }
            }
        }
        if let Some(extra) = fragment.get("extra_content").filter(|extra| extra.is_object()) {
            self.draft.keep(extra.to_string().len())?;
            self.extra_content
                .insert(self.calls.partition_point(|at| *at < position).to_string(), extra.clone());
        }
        self.draft.append(position, piece)
    }

    /// Some servers give every call the same index or none, some give no ids, and some repeat the
    /// id or the name in every fragment.
    fn continues(&self, position: usize, id: &str, name: &str, piece: &str) -> bool {
        let block = &self.draft.blocks[position];
        let Kind::Call { id: open_id, name: open_name } = &block.kind else { return false };
        if name.is_empty() || open_name.is_empty() {
            return true;
        }
        let has_other_id = !id.is_empty() && !open_id.is_empty() && id != open_id;
        let starts_over = || {
            piece.trim_start().starts_with('{')
                && block.body.trim_end().ends_with('}')
                && arguments(&block.body).is_some()
        };
        !(has_other_id || name != open_name || starts_over())
    }
}

impl Reader for Chunks<'_> {
    fn read(&mut self, chunk: Value) -> Result<Progress, Fault> {
        let choice = &chunk["choices"][0];
        let finish_reason = text(&choice["finish_reason"]);
        if !chunk["error"].is_null() || finish_reason == "error" {
            return Err(Fault::of_event(None, if chunk["error"].is_null() { choice } else { &chunk }));
        }
        if chunk["usage"].is_object() {
            let count = |pointer| chunk["usage"].pointer(pointer).and_then(Value::as_u64).unwrap_or_default();
            self.draft.usage = Usage {
                input_tokens: count("/prompt_tokens"),
                cached_tokens: count("/prompt_tokens_details/cached_tokens"),
                output_tokens: count("/completion_tokens"),
            };
        }
        let is_whole = !choice["delta"].is_object() && choice["message"].is_object();
        self.read_delta(&choice[if is_whole { "message" } else { "delta" }])?;
        match finish_reason {
            "length" | "model_length" => self.draft.stop = Stop::OutputLimit,
            "content_filter" => self.draft.stop = Stop::Filtered,
            "" if !is_whole => return Ok(Progress::Partial),
            _ => {}
        }
        Ok(Progress::Answered)
    }

    fn finish(self) -> Completion {
        let mut completion =
            self.draft.finish(DIALECT, |block| Some(json!({self.reasoning_key: block.body})));
        if !self.extra_content.is_empty() {
            let block = json!({"extra_content": self.extra_content});
            completion.parts.insert(0, Part::Native { dialect: DIALECT.into(), block });
        }
        completion
    }
}
