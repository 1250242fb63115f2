//! OpenAI's Chat Completions API, and the many servers that speak some of it.

mod request;
mod response;

use async_trait::async_trait;
use reqwest::header::AUTHORIZATION;
use threadline_agent::ModelConfig;
use threadline_protocol::history::Completion;
use url::Url;

use self::request::Server;
use crate::draft::Draft;
use crate::key::{self, Key};
use crate::transport::{self, Transport};
use crate::{Delta, Model, ModelError, ModelRequest};

const DIALECT: &str = "openai";
/// Servers differ on the name, and take reasoning back only under the one that they gave it.
const REASONING_KEYS: [&str; 2] = ["reasoning_content", "reasoning"];

pub(crate) struct OpenAi {
    config: ModelConfig,
    url: Url,
    server: Server,
    key: Key,
    transport: Transport,
}

impl OpenAi {
    pub(crate) fn new(config: &ModelConfig, key: Key) -> Self {
        let official = || "https://api.openai.com".parse().expect("a valid address");
        let base: Url = config.base_url.clone().unwrap_or_else(official);
        let path = if base.path() == "/" { "/v1/chat/completions" } else { "/chat/completions" };
        let host = base.host_str().unwrap_or_default();
        let official = ["api.openai.com", ".openai.azure.com"].iter().any(|end| host.ends_with(end));
        Self {
            config: config.clone(),
            url: transport::endpoint(&base, path),
            server: if official { Server::OpenAi } else { Server::Compatible },
            key,
            transport: Transport::new(config, threadline_net::client()),
        }
    }
}

#[async_trait]
impl Model for OpenAi {
    async fn complete(
        &self,
        request: ModelRequest<'_>,
        on_delta: &(dyn for<'d> Fn(Delta<'d>) + Send + Sync),
    ) -> Result<Completion, ModelError> {
        let key = self.key.read().await?;
        let mut post = transport::post(self.url.clone(), &request::body(&self.config, self.server, request));
        if let Some(key) = &key {
            post.headers_mut().insert(AUTHORIZATION, key::header("Bearer ", key));
        }
        let reader = response::Chunks::new(Draft::new(request, on_delta));
        let outcome = self.transport.exchange(post, transport::sse_frames, reader).await;
        outcome.map_err(|fault| fault.into_error(request, key.as_ref()))
    }
}
