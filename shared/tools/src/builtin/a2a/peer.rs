//! Requests to one remote agent. Its card is a stranger's text, and decides nothing about where credentials go.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use reqwest::{RequestBuilder, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use threadline_a2a_wire::{AgentCard, CARD_PATH, Call, Request, RpcError, VERSION_HEADER, read_response};
use threadline_agent::RemoteAgent;
use threadline_net::address::PUBLIC;
use threadline_protocol::{Timestamp, text};
use url::Url;

use crate::builtin::outbound::{Authenticator, CLIENT, Credentials};
use crate::{Services, ToolContext, ToolError};

const CARD_FRESH_FOR: Duration = Duration::from_secs(300);
const CARD_MAX_BYTES: usize = 1 << 20;
pub(super) const RESPONSE_MAX_BYTES: usize = 16 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);
/// An agent that has no tasks answers a message only when it has done the work.
const SEND_TIMEOUT: Duration = Duration::from_secs(180);
const QUOTE_MAX_CHARS: usize = 300;

/// Why a request gave no result. Each text goes on from the agent's name.
#[derive(Debug)]
pub(super) enum Trouble {
    /// It did not act on the request, and may next time.
    Unreached(String),
    /// It may have acted on the request.
    Unclear(String),
    /// It did not act on the request, and will not.
    Refused { why: String, code: Option<i64> },
    /// It acted on the request, and its response is more than we read.
    TooLarge,
}

impl Trouble {
    fn refused(why: String) -> Self {
        Self::Refused { why, code: None }
    }
}

impl std::fmt::Display for Trouble {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Unreached(why) | Self::Unclear(why) | Self::Refused { why, .. } => f.write_str(why),
            Self::TooLarge => write!(f, "sent more than the {} MB that are read", RESPONSE_MAX_BYTES >> 20),
        }
    }
}

pub(super) struct Card {
    pub(super) card: AgentCard,
    endpoint: Url,
    pub(super) is_idempotent: bool,
}

/// Kept for the life of the process. Making one does no I/O.
pub(super) struct Peer {
    pub(super) config: RemoteAgent,
    authenticator: Authenticator,
    card: Mutex<Option<(Timestamp, Arc<Card>)>>,
}

/// A peer, with the credentials of one run.
pub(super) struct Client<'a> {
    peer: &'a Peer,
    services: &'a Services,
    /// Or why there are none for now.
    credentials: Result<Credentials, String>,
    now: Timestamp,
}

impl Peer {
    pub(super) fn new(config: &RemoteAgent) -> Self {
        Self {
            config: config.clone(),
            authenticator: Authenticator::new(&config.access),
            card: Mutex::default(),
        }
    }

    pub(super) async fn client<'a>(&'a self, context: &'a ToolContext) -> Result<Client<'a>, ToolError> {
        let credentials = match self.authenticator.credentials(context).await {
            Err(ToolError::Transient(why)) => Err(why),
            other => Ok(other?),
        };
        Ok(Client {
            peer: self,
            services: &context.services,
            credentials,
            now: context.services.table.clock.now(),
        })
    }
}

impl Client<'_> {
    /// Servers quote credentials back, and whatever is handed on enters a history or a thread.
    pub(super) fn redact(&self, text: String) -> String {
        match &self.credentials {
            Ok(credentials) => credentials.headers.redact(text),
            Err(_) => text,
        }
    }

    fn quote(&self, words: String) -> String {
        text::clip(self.redact(words).trim(), QUOTE_MAX_CHARS)
    }

    pub(super) async fn card(&self) -> Result<Arc<Card>, Trouble> {
        let kept = || self.peer.card.lock();
        let fresh = kept().clone().filter(|(at, _)| self.now < *at + CARD_FRESH_FOR);
        if let Some((_, card)) = fresh {
            return Ok(card);
        }
        // Whatever became of this request, the one that needs the card has not been made.
        let card = Arc::new(self.fetch_card().await.map_err(|trouble| match trouble {
            Trouble::Unclear(why) => Trouble::Unreached(why),
            Trouble::TooLarge => {
                Trouble::refused(format!("has an agent card of over {CARD_MAX_BYTES} bytes"))
            }
            other => other,
        })?);
        *kept() = Some((self.now, card.clone()));
        Ok(card)
    }

    async fn fetch_card(&self) -> Result<Card, Trouble> {
        let config = &self.peer.config;
        for url in card_addresses(&config.url) {
            let (status, body) = self.execute(CLIENT.get(url).timeout(TIMEOUT), CARD_MAX_BYTES).await?;
            if matches!(status, StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED) {
                continue;
            }
            self.check(status, &body)?;
            let json: Value = serde_json::from_slice(body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&body))
                .map_err(|_| Trouble::refused("has an agent card that is not JSON".to_owned()))?;
            let card = AgentCard::from_json(&json)
                .map_err(|why| Trouble::refused(format!("cannot be called: {why}")))?;
            let endpoint =
                endpoint(&config.url, &card.url).map_err(|why| Trouble::refused(self.quote(why)))?;
            let is_idempotent = config.idempotent || card.idempotent_send;
            return Ok(Card { card, endpoint, is_idempotent });
        }
        Err(Trouble::refused(format!("has no agent card at {CARD_PATH}, so its `a2a` address may be wrong")))
    }

    pub(super) async fn call<T: DeserializeOwned>(&self, call: Call) -> Result<T, Trouble> {
        let Card { card, endpoint, .. } = &*self.card().await?;
        let timeout = if matches!(call, Call::Send(_)) { SEND_TIMEOUT } else { TIMEOUT };
        let json = Request { id: 1.into(), version: card.version, call }.to_json(card.tenant.as_deref());
        let request = CLIENT.post(endpoint.clone()).header(VERSION_HEADER, card.version.as_str());
        let (status, body) = self.execute(request.json(&json).timeout(timeout), RESPONSE_MAX_BYTES).await?;
        let answer = read_response(&body);
        // Some servers give a JSON-RPC error under an HTTP status of their own choosing.
        let is_rpc_error = answer.as_ref().is_err_and(|error| error.code != RpcError::INVALID_AGENT_RESPONSE);
        if !is_rpc_error || ![StatusCode::BAD_REQUEST, StatusCode::NOT_FOUND].contains(&status) {
            self.check(status, &body)?;
        }
        answer.map_err(|error| {
            let (code, said) = (error.code, self.quote(error.to_string()));
            match code {
                RpcError::INTERNAL | RpcError::INVALID_AGENT_RESPONSE => {
                    Trouble::Unclear(format!("failed: {said}"))
                }
                // The codes up to here are the protocol's. What a server means by one of its own is not known.
                -32700..=-32600 | -32009..=-32001 => {
                    Trouble::Refused { why: format!("refused: {said}"), code: Some(code) }
                }
                _ => Trouble::Unclear(format!("gave an error: {said}")),
            }
        })
    }

    /// A file that the agent names. Any host but its own must be public, and gets no credentials.
    pub(super) async fn download(&self, address: &str) -> Result<Bytes, String> {
        let url = Url::parse(address).map_err(|_| "its address is not a URL")?;
        let (status, body) = if is_own(&self.peer.config.url, &url) {
            let request = CLIENT.get(url).timeout(TIMEOUT);
            self.execute(request, RESPONSE_MAX_BYTES).await
        } else {
            let client = PUBLIC.client_for(&url).map_err(|refusal| refusal.to_string())?;
            let request = client.get(url).timeout(TIMEOUT).build().map_err(threadline_net::describe)?;
            read(self.services.send(client, request).await, RESPONSE_MAX_BYTES).await
        }
        .map_err(|trouble| format!("its server {trouble}"))?;
        if status.is_success() { Ok(body) } else { Err(format!("its server answered {status}")) }
    }

    /// Follows no redirect.
    async fn execute(
        &self,
        request: RequestBuilder,
        max_bytes: usize,
    ) -> Result<(StatusCode, Bytes), Trouble> {
        let unsendable = |cause: String| Trouble::refused(format!("cannot be called: {cause}"));
        let mut request = request.build().map_err(|error| unsendable(threadline_net::describe(error)))?;
        (self
            .credentials
            .as_ref()
            .map_err(|why| Trouble::Unreached(format!("could not be called: {why}")))?)
        .add_to(&mut request)
        .map_err(|_| unsendable("the request cannot be signed".into()))?;
        read(self.services.send(&CLIENT, request).await, max_bytes).await
    }

    fn check(&self, status: StatusCode, body: &[u8]) -> Result<(), Trouble> {
        let said =
            || format!("answered {status}: {}", self.quote(String::from_utf8_lossy(body).into_owned()));
        Err(match status.as_u16() {
            200..300 => return Ok(()),
            300..400 => Trouble::refused(format!("answered {status}, and a redirect is not followed")),
            401 | 403 => {
                Trouble::refused(format!("answered {status}, so its `token` may be missing or wrong"))
            }
            408 | 429 => Trouble::Unreached(said()),
            400..500 => Trouble::refused(said()),
            _ => Trouble::Unclear(said()),
        })
    }
}

async fn read(
    response: reqwest::Result<reqwest::Response>,
    max_bytes: usize,
) -> Result<(StatusCode, Bytes), Trouble> {
    let broken = |error: reqwest::Error| match error.is_connect() {
        true => Trouble::Unreached(format!("could not be reached ({})", threadline_net::describe(error))),
        false => Trouble::Unclear(format!("gave no response ({})", threadline_net::describe(error))),
    };
    let response =
        threadline_net::read_response(response.map_err(broken)?, max_bytes).await.map_err(broken)?;
    response.map(|response| (response.status(), response.into_body())).ok_or(Trouble::TooLarge)
}

/// An author may give the card's own address, a base with a path, or the endpoint.
pub(super) fn card_addresses(configured: &Url) -> Vec<Url> {
    if configured.path().ends_with(".json") {
        return vec![configured.clone()];
    }
    let mut paths =
        vec![format!("{}{CARD_PATH}", configured.path().trim_end_matches('/')), CARD_PATH.to_owned()];
    paths.dedup();
    let with_path = |path: String| {
        let mut url = configured.clone();
        url.set_path(&path);
        url
    };
    paths.into_iter().map(with_path).collect()
}

fn is_own(configured: &Url, url: &Url) -> bool {
    // A `blob:` address has the origin of the one inside it.
    url.scheme() == configured.scheme()
        && url.origin() == configured.origin()
        && url.username().is_empty()
        && url.password().is_none()
}

/// Where the card says that requests go, if that is the origin which the author named.
pub(super) fn endpoint(configured: &Url, named: &str) -> Result<Url, String> {
    let url =
        configured.join(named).map_err(|_| "has an agent card whose address is not a URL".to_owned())?;
    if is_own(configured, &url) {
        return Ok(url);
    }
    Err(format!(
        "has an agent card that points to {}, and is called only at {}, which its `a2a` setting names",
        url.origin().ascii_serialization(),
        configured.origin().ascii_serialization()
    ))
}
