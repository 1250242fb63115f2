//! One session with an MCP server.

use std::collections::HashMap;
use std::error::Error;
use std::sync::LazyLock;
use std::time::Duration;

use reqwest::redirect::Policy;
use rmcp::model::{
    CallToolRequestParams, ClientCapabilities, ClientConfig, ClientRequest, ErrorCode, Implementation,
    ListToolsRequest, PaginatedRequestParams, PingRequest, ProtocolVersion,
};
use rmcp::service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError};
use rmcp::{RoleClient, ServiceError};
use serde_json::{Map, Value};
use threadline_protocol::text;
use url::Url;

use crate::builtin::outbound::Headers;

const TOOLS_MAX: usize = 10_000;
const PAGES_MAX: usize = 1_000;
const CAUSE_MAX_CHARS: usize = 1_000;
const REDIRECTS_MAX: usize = 3;
const PING_TIMEOUT: Duration = Duration::from_secs(3);

/// Many servers redirect between `/mcp` and `/mcp/`. A credential still never leaves its origin.
static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| {
    let policy = Policy::custom(|hop| {
        let stays = hop.previous().iter().all(|url| url.origin() == hop.url().origin());
        let keeps_body = matches!(hop.status().as_u16(), 307 | 308);
        if stays && keeps_body && hop.previous().len() <= REDIRECTS_MAX { hop.follow() } else { hop.stop() }
    });
    threadline_net::builder().redirect(policy).build().expect("the client's settings are fixed and valid")
});

#[derive(Debug)]
pub(super) enum Fault {
    /// The server wants another credential, and did nothing. With its `WWW-Authenticate` header, if any.
    Unauthorized(Option<String>),
    /// The server's own refusal of the request.
    Refused(String),
    /// Anything else. A call may or may not have run.
    Broken(String),
}

impl Fault {
    fn of(error: &(dyn Error + 'static), headers: &Headers) -> Self {
        let describe = |cause: String| text::clip(&headers.redact(cause), CAUSE_MAX_CHARS);
        let transport = match (error.downcast_ref(), error.downcast_ref()) {
            (Some(ServiceError::McpError(error)), _)
            | (_, Some(ClientInitializeError::JsonRpcError(error))) => {
                return Self::Refused(describe(error.message.to_string()));
            }
            (Some(ServiceError::TransportSend(error)), _)
            | (_, Some(ClientInitializeError::TransportError { error, .. })) => error.error.downcast_ref(),
            _ => None,
        };
        match transport {
            Some(StreamableHttpError::<reqwest::Error>::AuthRequired(required)) => {
                Self::Unauthorized(Some(required.www_authenticate_header.clone()))
            }
            Some(StreamableHttpError::InsufficientScope(lacking)) => {
                Self::Unauthorized(Some(lacking.www_authenticate_header.clone()))
            }
            // rmcp has no variant for a 401 without a challenge.
            Some(StreamableHttpError::UnexpectedServerResponse(text)) if text.starts_with("HTTP 401") => {
                Self::Unauthorized(None)
            }
            Some(StreamableHttpError::UnexpectedServerResponse(text)) if text.starts_with("HTTP 4") => {
                Self::Refused(describe(text.to_string()))
            }
            // The outer errors quote the URL, which can hold a key.
            Some(StreamableHttpError::Client(error)) => {
                let cause = std::iter::successors(error.source(), |cause| (*cause).source()).last();
                Self::Broken(describe(cause.map_or_else(|| "the request failed".into(), ToString::to_string)))
            }
            Some(error) => Self::Broken(describe(error.to_string())),
            None => Self::Broken(describe(error.to_string())),
        }
    }
}

pub(super) struct Session {
    service: RunningService<RoleClient, ClientConfig>,
    headers: Headers,
}

impl Session {
    /// Most servers want the handshake, so that comes first. Those of the newest revision may refuse it.
    pub(super) async fn open(url: &Url, headers: Headers) -> Result<Self, Fault> {
        let service = match Self::start(ClientLifecycleMode::Initialize, url, &headers).await {
            Err(refused @ Fault::Refused(_)) => {
                let discover =
                    ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] };
                Self::start(discover, url, &headers).await.map_err(|_| refused)
            }
            settled => settled,
        };
        Ok(Self { service: service?, headers })
    }

    async fn start(
        lifecycle: ClientLifecycleMode,
        url: &Url,
        headers: &Headers,
    ) -> Result<RunningService<RoleClient, ClientConfig>, Fault> {
        let custom: HashMap<_, _> =
            headers.map.iter().map(|(name, value)| (name.clone(), value.clone())).collect();
        let config = StreamableHttpClientTransportConfig::with_uri(url.as_str()).custom_headers(custom);
        let transport = StreamableHttpClientTransport::with_client(CLIENT.clone(), config);
        let us = Implementation::new("threadline", env!("CARGO_PKG_VERSION"));
        let mut client = ClientConfig::new(ClientCapabilities::default(), us);
        if lifecycle == ClientLifecycleMode::Initialize {
            client = client.with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
        }
        let started = Box::pin(client.serve_with_lifecycle(transport, lifecycle)).await;
        started.map_err(|error| Fault::of(&error, headers))
    }

    pub(super) fn carries(&self, headers: &Headers) -> bool {
        self.headers.map == headers.map
    }

    /// The server may have restarted, or dropped the connection while the function was frozen. A call
    /// that found that out would have an unknown outcome, so a ping goes first.
    pub(super) async fn is_alive(&self) -> bool {
        let ping = self.service.send_request(ClientRequest::PingRequest(PingRequest::default()));
        match tokio::time::timeout(PING_TIMEOUT, ping).await {
            Ok(Ok(_)) => true,
            Ok(Err(ServiceError::McpError(error))) => error.code == ErrorCode::METHOD_NOT_FOUND,
            _ => false,
        }
    }

    /// The definitions as JSON, so that a malformed one costs only itself.
    pub(super) async fn list_tools(&self) -> Result<Vec<Value>, Fault> {
        let (mut tools, mut cursor) = (Vec::new(), None);
        for _ in 0..PAGES_MAX {
            let request = ListToolsRequest::with_param(PaginatedRequestParams::default().with_cursor(cursor));
            let page = self.service.send_request(ClientRequest::ListToolsRequest(request)).await;
            let mut page = serde_json::json!(page.map_err(|error| Fault::of(&error, &self.headers))?);
            let Some(Value::Array(listed)) = page.get_mut("tools") else {
                return Err(Fault::Broken("its tool list is malformed".into()));
            };
            tools.extend(listed.drain(..).map(|tool| self.headers.redact_json(tool)));
            cursor = page["nextCursor"].as_str().filter(|next| !next.is_empty()).map(str::to_owned);
            if tools.len() > TOOLS_MAX {
                break;
            }
            if cursor.is_none() {
                return Ok(tools);
            }
        }
        Err(Fault::Broken(format!("its tool list passes {TOOLS_MAX} tools or {PAGES_MAX} pages")))
    }

    /// The result's text: `Ok` for a success, and `Err` for an error that the tool reported.
    pub(super) async fn call(
        &self,
        tool: &str,
        input: Map<String, Value>,
    ) -> Result<Result<String, String>, Fault> {
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(input);
        let result =
            self.service.call_tool(request).await.map_err(|error| Fault::of(&error, &self.headers))?;
        let mut parts: Vec<_> =
            result.content.iter().map(|block| block_text(&serde_json::json!(block))).collect();
        // A server that has text is asked by the protocol to repeat its structured result there.
        if !result.content.iter().any(|block| block.as_text().is_some()) {
            parts.extend(result.structured_content.map(|structured| structured.to_string()));
        }
        let text = self.headers.redact(parts.join("\n"));
        let text = if text.trim().is_empty() { "[The tool returned nothing.]".into() } else { text };
        Ok(if result.is_error == Some(true) { Err(text) } else { Ok(text) })
    }
}

fn block_text(block: &Value) -> String {
    let inner = block.get("resource").unwrap_or(block);
    match (inner["text"].as_str(), inner["uri"].as_str()) {
        (Some(text), _) => text.to_owned(),
        (None, Some(uri)) => format!("[Resource: {uri}]"),
        (None, None) => format!("[Left out: {} content]", inner["mimeType"].as_str().unwrap_or("binary")),
    }
}
