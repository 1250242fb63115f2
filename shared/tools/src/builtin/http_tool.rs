//! `tools/NAME.toml`: the input is POSTed as JSON, and the response's body is the result.

use std::sync::Arc;

use serde_json::Value;
use threadline_agent::HttpTool;

use super::outbound::{CLIENT, Headers, read_text};
use crate::{Tool, ToolContext, ToolError};

const BODY_MAX_BYTES: usize = 16 << 20;

pub(super) fn tool(config: &HttpTool) -> Tool {
    let shared = Arc::new(config.clone());
    let run = move |input, context| post(shared.clone(), input, context);
    let mut tool = Tool::with_schema(&config.name, &config.description, config.input_schema.clone(), run)
        .approval_as(&config.approval)
        .timeout(config.timeout);
    if let Some(label) = &config.label {
        tool = tool.label(label);
    }
    if config.idempotent {
        tool = tool.idempotent();
    }
    if config.task {
        tool = tool.task();
    }
    if config.ends_turn {
        tool = tool.ends_turn();
    }
    tool
}

async fn post(config: Arc<HttpTool>, input: Value, context: ToolContext) -> Result<String, ToolError> {
    let headers = Headers::expand(&config.headers, &*context.services.secrets).await?;
    let request = CLIENT.post(config.url.clone()).json(&input).headers(headers.map.clone());
    let request = request.header("Idempotency-Key", context.idempotency_key());
    let broken = |error: reqwest::Error| {
        if error.is_connect() || config.idempotent {
            return ToolError::Transient(format!("the request failed: {}", threadline_net::describe(error)));
        }
        let cause = threadline_net::describe(error);
        ToolError::new(format!("The request broke off, so its outcome is unknown: {cause}"))
    };
    let response = request.send().await.map_err(broken)?;
    let status = response.status();
    let body = read_text(response, BODY_MAX_BYTES).await.map_err(broken)?;
    let text = headers.redact(body.text);
    if !status.is_success() {
        Err(ToolError::new(format!("HTTP {status}: {text}")))
    } else if body.cut {
        Ok(format!("{text}\n[The response was cut after {} MB.]", BODY_MAX_BYTES >> 20))
    } else if text.trim().is_empty() {
        Ok(format!("HTTP {status}, with an empty body."))
    } else {
        Ok(text)
    }
}
