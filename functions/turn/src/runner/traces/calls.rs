//! The spans of model calls and tool calls.

use std::sync::Arc;

use parking_lot::Mutex;
use threadline_agent::{Agent, Provider};
use threadline_model::{ModelError, ModelErrorKind, ModelRequest};
use threadline_ports::Clock;
use threadline_protocol::history::{Completion, Stop, ToolCall, Usage};
use threadline_session::CallResult;
use threadline_telemetry::{Attribute, Kind, Span, Tracer, TurnTrace};

use super::content;

/// Makes the spans of one turn's calls. For a turn that is not traced it does nothing.
pub(crate) struct CallSpans {
    tracer: Tracer,
    trace: Option<TurnTrace>,
    agent: Arc<Agent>,
    clock: Clock,
}

/// A call in flight. One that is dropped before it has an outcome was stopped.
pub(crate) struct CallSpan {
    span: Span,
    tracer: Tracer,
    clock: Clock,
    has_outcome: bool,
    /// The latest count of a model call, which is billed even if the call then fails or is stopped.
    usage: Mutex<Option<Usage>>,
}

pub(super) fn provider_name(provider: Provider) -> &'static str {
    match provider {
        Provider::OpenAi => "openai",
        Provider::Anthropic => "anthropic",
        Provider::Bedrock => "aws.bedrock",
        Provider::Demo => "demo",
    }
}

impl CallSpans {
    pub(super) fn new(tracer: &Tracer, trace: Option<TurnTrace>, agent: &Arc<Agent>, clock: Clock) -> Self {
        Self { tracer: tracer.clone(), trace, agent: agent.clone(), clock }
    }

    fn begin(&self, operation: &str, subject: &str, kind: Kind) -> Option<CallSpan> {
        let Self { tracer, trace, clock, .. } = self;
        let mut span = trace.as_ref()?.part(format!("{operation} {subject}"), kind, clock.now());
        span.set("gen_ai.operation.name", operation);
        Some(CallSpan {
            span,
            tracer: tracer.clone(),
            clock: *clock,
            has_outcome: false,
            usage: Mutex::default(),
        })
    }

    pub(crate) fn model(&self, request: &ModelRequest<'_>) -> Option<CallSpan> {
        let mut call = self.begin("chat", request.model, Kind::Client)?;
        // A channel can name another model of the usual provider.
        let provider =
            self.agent.models().find(|it| it.name == request.model).unwrap_or(&self.agent.model).provider;
        call.span
            .set("gen_ai.provider.name", provider_name(provider))
            .set("gen_ai.request.model", request.model);
        if call.tracer.captures_content() {
            call.span
                .set("gen_ai.system_instructions", content::instructions(request.instructions))
                .set("gen_ai.input.messages", content::input(request.history));
        }
        Some(call)
    }

    pub(crate) fn tool(&self, ToolCall { id, name, input, .. }: &ToolCall) -> Option<CallSpan> {
        let mut call = self.begin("execute_tool", name, Kind::Internal)?;
        call.span
            .set("gen_ai.tool.name", name.as_str())
            .set("gen_ai.tool.call.id", id.as_str())
            .set("gen_ai.tool.type", "function");
        if call.tracer.captures_content() {
            call.span.set("gen_ai.tool.call.arguments", content::arguments(input).to_string());
        }
        Some(call)
    }
}

impl CallSpan {
    pub(crate) fn reported(&self, usage: Usage) {
        *self.usage.lock() = Some(usage);
    }

    pub(crate) fn answered(mut self, outcome: &Result<Completion, ModelError>) {
        self.has_outcome = true;
        let completion = match outcome {
            Ok(completion) => completion,
            Err(error) => {
                self.span.fail(error_type(error.kind));
                return;
            }
        };
        let reason = match completion.stop {
            Stop::Done if completion.calls().next().is_some() => "tool_call",
            Stop::Done => "stop",
            Stop::OutputLimit => "length",
            Stop::Filtered => "content_filter",
            Stop::Paused => "pause",
        };
        self.reported(completion.usage);
        self.span.set("gen_ai.response.finish_reasons", Attribute::Texts(vec![reason.to_owned()]));
        if self.tracer.captures_content() {
            self.span.set("gen_ai.output.messages", content::output(&completion.parts, reason));
        }
    }

    pub(crate) fn ran(mut self, result: &CallResult) {
        self.has_outcome = true;
        let text = match result {
            CallResult::Output(text) => text,
            CallResult::Error(text) => {
                self.span.fail("tool_error");
                text
            }
            CallResult::Needs(_) => {
                self.span.set("threadline.outcome", "waiting");
                return;
            }
        };
        if self.tracer.captures_content() {
            self.span.set("gen_ai.tool.call.result", content::cut(text));
        }
    }
}

impl Drop for CallSpan {
    fn drop(&mut self) {
        if !self.has_outcome {
            self.span.set("threadline.outcome", "cancelled");
        }
        if let Some(usage) = *self.usage.get_mut() {
            self.span
                .set("gen_ai.usage.input_tokens", usage.input_tokens)
                .set("gen_ai.usage.cache_read.input_tokens", usage.cached_tokens)
                .set("gen_ai.usage.output_tokens", usage.output_tokens);
        }
        self.tracer.end(&self.span, self.clock.now());
    }
}

fn error_type(kind: ModelErrorKind) -> &'static str {
    match kind {
        ModelErrorKind::Transient { .. } => "unavailable",
        ModelErrorKind::Throttled { .. } => "throttled",
        ModelErrorKind::ContextOverflow => "context_overflow",
        ModelErrorKind::Refused => "invalid_request",
        ModelErrorKind::Filtered => "content_filter",
        ModelErrorKind::TooLong => "answer_too_long",
        ModelErrorKind::Misconfigured => "misconfigured",
        ModelErrorKind::OutOfCredit => "out_of_credit",
        ModelErrorKind::NoAccess => "no_access",
    }
}
