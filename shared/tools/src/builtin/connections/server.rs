//! One connection: whose credential a request carries, and the tool lists that are remembered.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use secrecy::SecretString;
use serde_json::{Map, Value};
use threadline_agent::Connection;
use threadline_ports::secret_names;
use threadline_protocol::{Principal, Timestamp};
use threadline_rest::Request;

use super::account::Account;
use super::catalog::{Catalog, RemoteTool};
use super::link::Service;
use super::mcp::CallResult;
use super::openapi::{LazyApi, token_refusal};
use super::sessions::Sessions;
use super::sign_in::{self, Refusal};
use crate::builtin::outbound::{Authenticator, Credentials};
use crate::builtin::rest::{Response, Sender};
use crate::{ToolContext, ToolError};

pub(super) const CATALOG_LIFETIME: Duration = Duration::from_secs(5 * 60);
const CATALOGS_KEPT: NonZeroUsize = NonZeroUsize::new(32).expect("not zero");

/// Locked while it is being filled, so that calls side by side list once.
type Slot = Arc<tokio::sync::Mutex<Option<Listing>>>;

/// An MCP server's tools, as it listed them at one time.
#[derive(Clone)]
struct Listing {
    catalog: Arc<Catalog>,
    listed_at: Timestamp,
    /// It was listed with a person's sign-in.
    is_personal: bool,
}

pub(super) struct Server {
    pub(super) config: Connection,
    /// What the service's sign-in page calls us.
    client_name: String,
    authenticator: Authenticator,
    /// Set for an OpenAPI connection, which has no use for the two fields below.
    api: Option<LazyApi>,
    /// Each person's list of tools, and under `None` the list that is the same for everyone.
    listings: Mutex<LruCache<Option<Principal>, Slot>>,
    sessions: Sessions,
}

/// Why one request got no answer that counts.
#[derive(Debug)]
pub(super) enum Fault {
    /// The server wants another credential, and did nothing. With its `WWW-Authenticate` header, if any.
    Unauthorized(Option<String>),
    /// The server's own refusal of the request.
    Refused(String),
    /// Anything else. A call may or may not have run.
    Broken(String),
}

/// Why a connection did not serve a request.
pub(super) enum Unavailable {
    SignIn(Refusal),
    Failed(ToolError),
}

impl From<ToolError> for Unavailable {
    fn from(error: ToolError) -> Self {
        Self::Failed(error)
    }
}

impl Server {
    pub(super) fn new(config: &Connection, client_name: &str) -> Self {
        Self {
            config: config.clone(),
            client_name: client_name.to_owned(),
            authenticator: Authenticator::new(&config.access),
            api: config.openapi.as_ref().map(LazyApi::new),
            listings: Mutex::new(LruCache::new(CATALOGS_KEPT)),
            sessions: Sessions::new(),
        }
    }

    /// Any MCP server may turn out to want a person's sign-in, unless the app has a credential for it.
    fn takes_sign_in(&self) -> bool {
        let Connection { oauth, access, openapi, .. } = &self.config;
        let is_credential = |(name, value): (&String, &String)| {
            name.eq_ignore_ascii_case("authorization") || secret_names(value).next().is_some()
        };
        oauth.is_some()
            || (openapi.is_none() && access.aws.is_none() && !access.headers.iter().any(is_credential))
    }

    fn slot(&self, owner: Option<&Principal>) -> Slot {
        let mut listings = self.listings.lock();
        listings.get_or_insert(owner.cloned(), Slot::default).clone()
    }

    /// The caller's token, if they have signed in.
    async fn token(
        &self,
        context: &ToolContext,
        rejected: Option<&SecretString>,
    ) -> Result<Option<SecretString>, ToolError> {
        if !self.takes_sign_in() || *context.caller() == Principal::app() {
            return Ok(None);
        }
        let account = Account::new(&context.services, context.caller(), &self.config);
        let token = account.access_token(rejected).await?;
        if token.is_some() {
            context.mark_personal();
        }
        Ok(token)
    }

    /// An MCP server asks for a sign-in when its tools are listed. An OpenAPI connection's are listed
    /// without one, so this asks in its place.
    pub(super) async fn require_sign_in(&self, context: &ToolContext) -> Result<(), Unavailable> {
        if self.api.is_some() && self.takes_sign_in() && self.token(context, None).await?.is_none() {
            return Err(Unavailable::SignIn(Refusal::default()));
        }
        Ok(())
    }

    pub(super) async fn within<T>(
        &self,
        timeout: Duration,
        request: impl Future<Output = Result<T, Unavailable>>,
    ) -> Result<T, Unavailable> {
        let slow = || format!("{} is unavailable: it did not answer within {timeout:?}", self.config.label);
        tokio::time::timeout(timeout, request).await.map_err(|_| ToolError::new(slow()))?
    }

    /// The tools that this caller is offered, listed at most `max_age` ago.
    pub(super) async fn catalog(
        &self,
        context: &ToolContext,
        max_age: Duration,
    ) -> Result<Arc<Catalog>, Unavailable> {
        if let Some(api) = &self.api {
            return Ok(api.get(&self.config).await?.catalog);
        }
        if let Some(definitions) = &self.config.listed_tools {
            return Ok(Arc::new(Catalog::of_definitions(definitions.clone(), &self.config)));
        }
        let now = context.services.table.clock.now();
        let fresh =
            |slot: &Option<Listing>| slot.clone().filter(|listing| now.since(listing.listed_at) < max_age);
        let mut own = self.slot(Some(context.caller())).lock_owned().await;
        if let Some(listing) = fresh(&own) {
            if listing.is_personal {
                context.mark_personal();
            }
            return Ok(listing.catalog);
        }
        let token = self.token(context, None).await?;
        let is_personal = token.is_some();
        let mut shared = match token {
            None => Some(self.slot(None).lock_owned().await),
            Some(_) => None,
        };
        let list = |credentials| async {
            self.sessions.get(context, &self.config.url, credentials).await?.list_tools().await
        };
        let listing = match shared.as_deref().and_then(fresh) {
            Some(listing) => listing,
            None => {
                let catalog =
                    Catalog::of_definitions(self.authorized(context, token, list).await?, &self.config);
                Listing { catalog: Arc::new(catalog), listed_at: now, is_personal }
            }
        };
        if let Some(shared) = &mut shared {
            **shared = Some(listing.clone());
        }
        Ok(own.insert(listing).catalog.clone())
    }

    /// Sends an OpenAPI operation's request.
    pub(super) async fn send(
        &self,
        context: &ToolContext,
        sender: &Sender,
        tool: &RemoteTool,
        request: &Request,
    ) -> Result<Response, Unavailable> {
        let send = |credentials| async move {
            let sent = sender.send(request, credentials, tool.idempotent, context).await;
            // Where nobody can sign in, the service's own words about the refusal are the most useful result.
            match sent.as_ref().ok().and_then(token_refusal).filter(|_| self.takes_sign_in()) {
                Some(fault) => Err(fault),
                None => Ok(sent),
            }
        };
        let token = self.token(context, None).await?;
        Ok(self.authorized(context, token, send).await??)
    }

    /// Calls an MCP tool.
    pub(super) async fn call(
        &self,
        context: &ToolContext,
        tool: &RemoteTool,
        input: &Map<String, Value>,
    ) -> Result<CallResult, Unavailable> {
        let call = |credentials| async move {
            let session = self.sessions.get(context, &self.config.url, credentials).await?;
            if tool.wants_headers() {
                // The transport learns from the list which inputs to repeat as headers.
                session.list_tools().await?;
            }
            match session.call(&tool.name, input.clone()).await {
                Err(Fault::Broken(cause)) if !tool.idempotent => Ok(Err(format!(
                    "The call to {} broke off, so its outcome is unknown: {cause}",
                    self.config.label
                ))),
                settled => settled.map(Ok),
            }
        };
        let token = self.token(context, None).await?;
        Ok(self.authorized(context, token, call).await?.map_err(ToolError::new)?)
    }

    /// Makes a request with the right credential, and once more if a refreshed token may help.
    async fn authorized<T, F>(
        &self,
        context: &ToolContext,
        mut token: Option<SecretString>,
        request: impl Fn(Credentials) -> F,
    ) -> Result<T, Unavailable>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        if token.is_none() && self.config.oauth.is_some() {
            return Err(Unavailable::SignIn(Refusal::default()));
        }
        let (label, mut refreshed) = (&self.config.label, false);
        loop {
            let mut credentials = self.authenticator.credentials(context).await?;
            if let Some(token) = &token {
                credentials.headers.set_bearer(token)?;
            }
            let failure = match request(credentials).await {
                Ok(answer) => return Ok(answer),
                Err(Fault::Broken(cause)) => ToolError::Transient(format!("{label} is unavailable: {cause}")),
                Err(Fault::Refused(cause)) => ToolError::new(format!("{label} refused the request: {cause}")),
                Err(Fault::Unauthorized(_)) if !self.takes_sign_in() => ToolError::new(format!(
                    "{label} refused the app's credential. The agent's author must renew it."
                )),
                Err(Fault::Unauthorized(challenge)) => {
                    let lacks_scope =
                        challenge.as_ref().is_some_and(|text| text.contains("insufficient_scope"));
                    let refused = token.take();
                    if let Some(rejected) = refused.as_ref().filter(|_| !refreshed && !lacks_scope) {
                        token = self.token(context, Some(rejected)).await?;
                    }
                    if token.is_none() {
                        return Err(Unavailable::SignIn(Refusal { challenge, token: refused }));
                    }
                    refreshed = true;
                    continue;
                }
            };
            return Err(failure.into());
        }
    }

    /// What a call that cannot go on ends with: its failure, or the wait for a sign-in.
    pub(super) async fn fail_or_wait(&self, context: &ToolContext, why: Unavailable) -> ToolError {
        match why {
            Unavailable::Failed(error) => error,
            Unavailable::SignIn(refusal) => {
                // The person may sign in to another account, whose tools differ.
                self.listings.lock().pop(&Some(context.caller().clone()));
                let asking = async {
                    let loaded = match &self.api {
                        Some(api) => Some(api.get(&self.config).await?),
                        None => None,
                    };
                    let api = loaded.as_ref().map(|loaded| &*loaded.api);
                    let service = Service { connection: &self.config, api, client_name: &self.client_name };
                    sign_in::start(context, &service, refusal).await
                };
                asking.await.map_or_else(|error| error, |need| ToolError::Needs(Box::new(need)))
            }
        }
    }
}
