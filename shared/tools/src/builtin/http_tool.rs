//! `tools/NAME.toml`: the input becomes a request, and the response's body is the result.

use std::sync::Arc;

use futures::future::OptionFuture;
use reqwest::{Method, StatusCode};
use serde_json::{Map, Value};
use threadline_agent::HttpTool;

use super::outbound::{Authenticator, target};
use super::rest::Sender;
use super::results::Results;
use super::workspace::Workspaces;
use crate::tool::invalid_input;
use crate::{Plan, Tool, ToolContext, ToolError};

type Input = Map<String, Value>;

struct Endpoint {
    config: HttpTool,
    authenticator: Authenticator,
    sender: Sender,
    results: Results,
}

pub(super) fn tool(config: &HttpTool, workspaces: &Arc<Workspaces>, results: Results) -> Tool {
    let (authenticator, sender) = (Authenticator::new(&config.access), Sender::new(workspaces));
    let endpoint = Arc::new(Endpoint { config: config.clone(), authenticator, sender, results });
    let planner = endpoint.clone();
    let run = move |input, context| endpoint.clone().call(input, context);
    let mut tool = Tool::with_schema(&config.name, &config.description, config.input_schema.clone(), run)
        .approval_as(&config.approval)
        .target(&target(config.request.method(), config.request.url(), &config.access))
        .timeout(config.timeout)
        .refine(move |plan, input, context| planner.clone().plan(plan, input, context));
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
    tool.erase()
}

impl Endpoint {
    /// Makes the request here too, so that nobody is asked to approve one that cannot be sent.
    async fn plan(
        self: Arc<Self>,
        plan: Plan,
        input: Input,
        context: ToolContext,
    ) -> Result<Plan, ToolError> {
        let request = self.config.request.fill(&input).map_err(invalid_input)?;
        self.sender.plan(plan, &request, &context).await
    }

    async fn call(self: Arc<Self>, input: Input, context: ToolContext) -> Result<String, ToolError> {
        let mut request = self.config.request.fill(&input).map_err(invalid_input)?;
        let credentials = self.authenticator.credentials(&context).await?;
        let callback =
            OptionFuture::from(self.config.callback.map(|wait| context.callback(wait))).await.transpose()?;
        if let Some(callback) = &callback {
            let url = callback.url().as_str().parse().expect("a URL is a valid header");
            request.headers.insert("threadline-callback-url", url);
        }
        let response = self.sender.send(&request, credentials, self.config.idempotent, &context).await?;
        if let Some(callback) = callback.filter(|_| response.status() == StatusCode::ACCEPTED) {
            return Err(callback.wait());
        }
        response.into_result(request.method == Method::HEAD, self.results, &context).await
    }
}
