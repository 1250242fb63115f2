//! OpenAI's two protocols, and the choice between them.

mod chat;
mod responses;

use async_trait::async_trait;
use reqwest::header::AUTHORIZATION;
use serde::{Serialize, Serializer};
use serde_json::Value;
use threadline_agent::ModelConfig;
use threadline_protocol::history::Completion;
use url::Url;

use self::chat::Server;
use crate::conversation::{Base64, File};
use crate::draft::Draft;
use crate::key::{self, Key};
use crate::transport::{self, Transport, sse_frames};
use crate::{Delta, Model, ModelError, ModelRequest};

const CHAT_PATH: &str = "/chat/completions";
const RESPONSES_PATH: &str = "/responses";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Api {
    Responses,
    Chat(Server),
}

pub(crate) struct OpenAi {
    config: ModelConfig,
    api: Api,
    url: Url,
    key: Key,
    transport: Transport,
}

impl OpenAi {
    pub(crate) fn new(config: &ModelConfig, key: Key) -> Self {
        let (api, url) = locate(config.base_url.as_ref());
        let transport = Transport::new(config, threadline_net::client());
        let transport = if api == Api::Responses { transport.allowing_silent_thought() } else { transport };
        Self { config: config.clone(), api, url, key, transport }
    }
}

/// OpenAI's current models take tools only through Responses, and most other servers know only Chat
/// Completions. An address that ends in either one's path settles it.
fn locate(base_url: Option<&Url>) -> (Api, Url) {
    let base =
        base_url.cloned().unwrap_or_else(|| "https://api.openai.com".parse().expect("a valid address"));
    let (host, path) = (base.host_str().unwrap_or_default(), base.path().trim_end_matches('/'));
    let is_openai = host.ends_with("api.openai.com");
    let (api, end) = if path.ends_with(RESPONSES_PATH) || (is_openai && !path.ends_with(CHAT_PATH)) {
        (Api::Responses, RESPONSES_PATH)
    } else if is_openai || host.ends_with(".openai.azure.com") {
        (Api::Chat(Server::OpenAi), CHAT_PATH)
    } else {
        (Api::Chat(Server::Compatible), CHAT_PATH)
    };
    let version = if path.is_empty() { "/v1" } else { "" };
    (api, transport::endpoint(&base, &format!("{version}{end}")))
}

#[async_trait]
impl Model for OpenAi {
    async fn complete(
        &self,
        request: ModelRequest<'_>,
        on_delta: &(dyn for<'d> Fn(Delta<'d>) + Send + Sync),
    ) -> Result<Completion, ModelError> {
        let key = self.key.read().await?;
        let mut post = match self.api {
            Api::Responses => transport::post(self.url.clone(), &responses::body(&self.config, request)),
            Api::Chat(server) => {
                transport::post(self.url.clone(), &chat::body(&self.config, server, request))
            }
        };
        if let Some(key) = &key {
            post.headers_mut().insert(AUTHORIZATION, key::header("Bearer ", key));
        }
        let draft = Draft::new(request, on_delta);
        let outcome = match self.api {
            Api::Responses => self.transport.exchange(post, sse_frames, responses::Events::new(draft)).await,
            Api::Chat(_) => self.transport.exchange(post, sse_frames, chat::Chunks::new(draft)).await,
        };
        outcome.map_err(|fault| fault.into_error(request, key.as_ref()))
    }
}

/// Both protocols take a call's arguments as JSON inside a string.
fn as_json_text<S: Serializer>(value: &&Value, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

fn data_url<'a>(file: &File<'a>) -> Base64<'a> {
    Base64 { prefix: format!("data:{};base64,", file.media_type), bytes: file.data.bytes }
}

/// A message's content.
#[derive(Serialize)]
#[serde(untagged)]
enum Content<'a, P> {
    Plain(&'a str),
    Parts(Vec<P>),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn openai_itself_gets_responses_and_other_servers_chat_unless_the_address_says() {
        let (own, other) = (Api::Chat(Server::OpenAi), Api::Chat(Server::Compatible));
        for (base, api, path) in [
            (None, Api::Responses, "/v1/responses"),
            (Some("https://eu.api.openai.com/v1/"), Api::Responses, "/v1/responses"),
            (Some("https://api.openai.com/v1/chat/completions"), own, "/v1/chat/completions"),
            (Some("https://a.openai.azure.com/openai/v1"), own, "/openai/v1/chat/completions"),
            (Some("https://a.openai.azure.com/openai/v1/responses/"), Api::Responses, "/openai/v1/responses"),
            (Some("http://127.0.0.1:4010/v1"), other, "/v1/chat/completions"),
        ] {
            let (found, url) = locate(base.map(|base| base.parse().unwrap()).as_ref());
            assert_eq!((found, url.path()), (api, path), "{base:?}");
        }
    }
}
