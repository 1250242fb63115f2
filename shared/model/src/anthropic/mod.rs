//! Anthropic's Messages API.

mod request;
mod response;

use async_trait::async_trait;
use reqwest::header::HeaderValue;
use threadline_agent::ModelConfig;
use threadline_protocol::history::Completion;
use url::Url;

use crate::draft::Draft;
use crate::key::{self, Key};
use crate::transport::{self, Transport};
use crate::{Delta, Model, ModelError, ModelRequest};

const DIALECT: &str = "anthropic";

pub(crate) struct Anthropic {
    config: ModelConfig,
    url: Url,
    key: Key,
    transport: Transport,
}

impl Anthropic {
    pub(crate) fn new(config: &ModelConfig, key: Key) -> Self {
        let official = || "https://api.anthropic.com".parse().expect("a valid address");
        let url = transport::endpoint(&config.base_url.clone().unwrap_or_else(official), "/v1/messages");
        Self { config: config.clone(), url, key, transport: Transport::new(config, threadline_net::client()) }
    }
}

#[async_trait]
impl Model for Anthropic {
    async fn complete(
        &self,
        request: ModelRequest<'_>,
        on_delta: &(dyn for<'d> Fn(Delta<'d>) + Send + Sync),
    ) -> Result<Completion, ModelError> {
        let key = self.key.read().await?;
        let mut post = transport::post(self.url.clone(), &request::body(&self.config, request));
        post.headers_mut().insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
        if let Some(key) = &key {
            post.headers_mut().insert("x-api-key", key::header("", key));
        }
        let reader = response::Events::new(Draft::new(request, on_delta));
        let outcome = self.transport.exchange(post, transport::sse_frames, reader).await;
        outcome.map_err(|fault| fault.into_error(request, key.as_ref()))
    }
}
