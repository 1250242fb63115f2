//! Bot tokens: which one an installation uses, and how it is obtained, renewed and removed.
//!
//! An endpoint without a client id has one token, from the secrets. With a client id it has one for each
//! workspace that installed it, encrypted in the threads table, and there is no default.

mod install;
mod rotation;
mod store;

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use threadline_agent::Agent;
use threadline_channel::delivery::{ApiError, CALL_TIMEOUT, Services, SetupError, Threads};
use threadline_ports::{Expiring, Secrets};
use threadline_protocol::Timestamp;
use threadline_slack::address::{Bot, is_id, secret_name};
use threadline_slack::config::SlackConfig;
use url::Url;

use self::store::Store;
use crate::base_urls::BaseUrls;
use crate::web::{Web, bearer};

pub(crate) use self::install::oauth;

/// An uninstall that another process handled can go unnoticed here for this long. That is harmless, since
/// Slack has already revoked the token.
const TOKEN_CACHE_LIFETIME: Duration = Duration::from_secs(60);
/// The identity is looked up again after this, because the secret can be changed to another bot's token while
/// a process runs.
const IDENTITY_CACHE_LIFETIME: Duration = Duration::from_secs(3600);

/// The Slack app: its credentials, and those of each installation.
pub(crate) struct App {
    pub(crate) web: Web,
    pub(crate) agent: Arc<Agent>,
    pub(crate) threads: Threads,
    secrets: Arc<dyn Secrets>,
    public_url: Option<Url>,
    tokens: Expiring<Bot, SecretString>,
    identities: Expiring<Bot, Identity>,
}

impl App {
    pub(crate) async fn new(services: &Services) -> Result<Self, SetupError> {
        let Services { agent, threads, secrets, http, public_url, .. } = services.clone();
        let web = Web { urls: BaseUrls::read(&*secrets, &http).await?, http };
        Ok(Self {
            web,
            agent,
            threads,
            secrets,
            public_url,
            tokens: Expiring::default(),
            identities: Expiring::default(),
        })
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.threads.now()
    }

    /// Calls the Web API as one bot, and once more if its token had to be renewed.
    pub(crate) async fn call(
        &self,
        bot: &Bot,
        method: &str,
        arguments: &Value,
        timeout: Duration,
    ) -> Result<Value, ApiError> {
        let send = async |authorization: String| {
            self.web.call(Some(&authorization), method, arguments, timeout).await
        };
        // Getting and renewing a token are both boxed, or their large futures would be part of every
        // caller's.
        let token = token(self, bot).boxed().await?;
        match send(bearer(&token)).await {
            Err(error) => match renew(self, bot, &token, &error).boxed().await? {
                Some(fresh) => send(bearer(&fresh)).await,
                None => Err(error),
            },
            answer => answer,
        }
    }

    fn forget(&self, bot: &Bot) {
        self.tokens.remove(bot);
        self.identities.remove(bot);
    }
}

/// Who a token belongs to, as `auth.test` says.
#[derive(Clone, Debug)]
pub(crate) struct Identity {
    pub(crate) user_id: String,
    pub(crate) bot_id: Option<String>,
    pub(crate) installation: Option<String>,
    pub(crate) enterprise: Option<String>,
    /// The address under which links to messages lie, such as `https://example.slack.com/`.
    pub(crate) workspace_url: Option<String>,
}

impl Identity {
    pub(crate) fn wrote(&self, message: &Value) -> bool {
        message["user"] == self.user_id.as_str()
            || self.bot_id.as_deref().is_some_and(|id| message["bot_id"] == id)
    }
}

/// Reads one of an endpoint's settings from the secrets.
async fn setting(app: &App, endpoint: &str, name: &str) -> Result<Option<SecretString>, ApiError> {
    if !SlackConfig::of(&app.agent).has_endpoint(endpoint) {
        return Err(ApiError::EndpointGone);
    }
    Ok(app.secrets.get(&secret_name(name, endpoint)).await?)
}

async fn uses_oauth(app: &App, endpoint: &str) -> Result<bool, ApiError> {
    Ok(setting(app, endpoint, "SLACK_CLIENT_ID").await?.is_some())
}

/// Calls `oauth.v2.access` as the app.
async fn exchange(app: &App, endpoint: &str, mut grant: Value) -> Result<Value, ApiError> {
    for (argument, name) in [("client_id", "SLACK_CLIENT_ID"), ("client_secret", "SLACK_CLIENT_SECRET")] {
        let unset =
            || ApiError::Unavailable(format!("the secret {} is not set", secret_name(name, endpoint)));
        grant[argument] = setting(app, endpoint, name).await?.ok_or_else(unset)?.expose_secret().into();
    }
    app.web.call(None, "oauth.v2.access", &grant, CALL_TIMEOUT).await
}

pub(crate) async fn token(app: &App, bot: &Bot) -> Result<SecretString, ApiError> {
    if !uses_oauth(app, &bot.endpoint).await? {
        return setting(app, &bot.endpoint, "SLACK_BOT_TOKEN").await?.ok_or(ApiError::NoToken);
    }
    match app.tokens.get(bot, app.now()) {
        Some(token) => Ok(token),
        None => load(app, bot, None).await,
    }
}

/// Gives another token to try, if `error` says that Slack refused this one and there is a newer one.
pub(crate) async fn renew(
    app: &App,
    bot: &Bot,
    refused: &SecretString,
    error: &ApiError,
) -> Result<Option<SecretString>, ApiError> {
    let expired = match error.code() {
        Some("token_expired") => Some(refused),
        // The workspace may have installed the app again since the token was cached.
        Some("token_revoked" | "invalid_auth" | "account_inactive") => None,
        _ => return Ok(None),
    };
    if !uses_oauth(app, &bot.endpoint).await? {
        return Ok(None);
    }
    app.forget(bot);
    let token = load(app, bot, expired).await?;
    Ok(Some(token).filter(|token| token.expose_secret() != refused.expose_secret()))
}

async fn load(app: &App, bot: &Bot, expired: Option<&SecretString>) -> Result<SecretString, ApiError> {
    let token = rotation::current(&Store::open(app, bot).await?, expired).await?;
    app.tokens.put(bot.clone(), token.clone(), app.now() + TOKEN_CACHE_LIFETIME);
    Ok(token)
}

pub(crate) async fn identity(app: &App, bot: &Bot) -> Result<Identity, ApiError> {
    if let Some(identity) = app.identities.get(bot, app.now()) {
        return Ok(identity);
    }
    let answer = app.call(bot, "auth.test", &json!({}), CALL_TIMEOUT).await?;
    let org_wide = answer["is_enterprise_install"] == true;
    let identity = Identity {
        user_id: id(&answer["user_id"]).ok_or_else(|| ApiError::Refused("not_a_bot_token".into()))?,
        bot_id: id(&answer["bot_id"]),
        installation: id(&answer[if org_wide { "enterprise_id" } else { "team_id" }]),
        enterprise: id(&answer["enterprise_id"]),
        workspace_url: answer["url"].as_str().map(str::to_owned),
    };
    remember(app, bot, &identity);
    Ok(identity)
}

fn remember(app: &App, bot: &Bot, identity: &Identity) {
    let until = app.now() + IDENTITY_CACHE_LIFETIME;
    app.identities.put(bot.clone(), identity.clone(), until);
}

pub(crate) fn id(value: &Value) -> Option<String> {
    value.as_str().filter(|id| is_id(id)).map(str::to_owned)
}

/// The endpoint's installation, or `None` when it has several.
pub(crate) async fn only(app: &App, endpoint: &str) -> Result<Option<Bot>, ApiError> {
    let bot = |installation| Bot { endpoint: endpoint.to_owned(), installation };
    if !uses_oauth(app, endpoint).await? {
        // The one token does not depend on the installation, so Slack can be asked which that is.
        let identity = identity(app, &bot(String::new())).await?;
        let only = bot(identity.installation.clone().ok_or(ApiError::NoToken)?);
        remember(app, &only, &identity);
        return Ok(Some(only));
    }
    match &store::installations(app, endpoint).await?[..] {
        [] => Err(ApiError::NoToken),
        [only] => Ok(Some(bot(only.clone()))),
        _ => Ok(None),
    }
}

/// Forgets an installation's tokens, unless they work: Slack can report an uninstall hours late, when
/// the workspace has installed the app again.
pub(crate) async fn uninstall(app: &App, bot: &Bot) -> Result<(), ApiError> {
    if !uses_oauth(app, &bot.endpoint).await? {
        return Ok(());
    }
    app.forget(bot);
    let store = Store::open(app, bot).await?;
    let Some(judged) = store.read().await? else { return Ok(()) };
    if store.unseal(&judged.value).is_ok() {
        // The token is renewed before it is tried, since a later install's token may have expired too.
        let probe = async {
            let token = rotation::current(&store, None).await?;
            app.web.call(Some(&bearer(&token)), "auth.test", &json!({}), CALL_TIMEOUT).await
        };
        match probe.await {
            Ok(_) => return Ok(()),
            Err(error) if error.is_transient() => return Err(error),
            Err(_) => {}
        }
    }
    // A refused renewal leaves the same tokens under a new revision.
    let Some(stored) = store.read().await? else { return Ok(()) };
    if stored.value.sealed != judged.value.sealed || !store.remove(stored.revision).await? {
        return Err(ApiError::Unavailable("the installation changed while it was being removed".into()));
    }
    tracing::info!(endpoint = bot.endpoint, installation = bot.installation, "removed an installation");
    Ok(())
}
