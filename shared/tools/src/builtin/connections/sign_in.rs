//! A person's sign-in: the link that starts it, and the callback that ends it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use rmcp::transport::auth::{AuthorizationManager, InMemoryStateStore, OAuthClientConfig, StateStore};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use threadline_agent::Connection;
use threadline_aws::{Expect, PortError, Sealer};
use threadline_protocol::{
    Answer, Choice, Principal, RequestId, SessionId, SignIn, Timestamp, digest, text, wire,
};
use threadline_slack::seam::Page;
use url::{Url, form_urlencoded};

use super::account::{Account, AccountKey, sealer};
use super::oauth::{Client, ClientSecret, Reach};
use crate::builtin::delete_revision;
use crate::{Need, Response, Services, ToolContext, ToolError};

const LINK_LIFETIME: Duration = Duration::from_secs(30 * 60);
const CALLBACK_PATH: &str = "oauth/connection";
const SORT_KEY: &str = "pending";

/// All that the callback needs, under the link's `state`. Nothing in the callback's query can change it.
#[derive(Serialize, Deserialize)]
struct Pending {
    session: SessionId,
    request: RequestId,
    principal: Principal,
    account: AccountKey,
    service: String,
    expires_at: Timestamp,
    authorization: Authorization,
}

#[derive(Serialize, Deserialize)]
struct Authorization {
    client: Client,
    redirect_uri: String,
    code_verifier: String,
    issuer: Option<String>,
    issuer_required: bool,
}

fn partition(state: &str) -> String {
    format!("sign-in#{}", digest(&[state]))
}

/// Makes a link for the call's own caller.
pub(super) async fn start(
    context: &ToolContext,
    connection: &Connection,
    client_name: &str,
    challenge: Option<&str>,
) -> Result<Need, ToolError> {
    let (services, service) = (&context.services, &connection.label);
    let impossible = |why: &str| ToolError::new(format!("{service} needs a sign-in, but {why}."));
    if *context.caller() == Principal::app() {
        return Err(impossible("no person started this turn, so nobody can sign in"));
    }
    // Asking again could go on for ever.
    if context.call.responses.last() == Some(&Response::SignedIn) {
        return Err(ToolError::new(format!("{service} still refuses this request after the sign-in.")));
    }
    let public_url = services
        .public_url
        .as_ref()
        .ok_or_else(|| impossible("this agent has no public URL to return to"))?;
    let sealer =
        Sealer::from_secrets(&*services.secrets).await.map_err(|error| impossible(&error.to_string()))?;
    let prepared =
        Box::pin(prepare(connection, client_name, public_url.join(CALLBACK_PATH)?, challenge)).await;
    let (url, state, authorization) = prepared.map_err(|error| {
        impossible(&format!("it could not be started: {}", text::clip(&error.to_string(), 500)))
    })?;

    let pending = Pending {
        session: context.session().root(),
        request: context.next_request_id(),
        principal: context.caller().clone(),
        account: Account::new(services, context.caller(), connection).key,
        service: service.clone(),
        expires_at: services.table.clock.now() + LINK_LIFETIME,
        authorization,
    };
    store(services, &sealer, &partition(&state), &pending).await.map_err(ToolError::storage)?;
    let sign_in = SignIn { service: pending.service, url: url.into(), expires_at: pending.expires_at };
    Ok(Need::SignIn { id: pending.request, sign_in })
}

async fn store(
    services: &Services,
    sealer: &Sealer,
    partition: &str,
    pending: &Pending,
) -> Result<(), PortError> {
    let sealed = sealer.seal(wire::encode(pending), partition);
    services
        .table
        .put((partition, SORT_KEY), &sealed, Some(pending.expires_at), Expect::Anything)
        .await
        .map(drop)
}

/// Discovers the authorisation server and registers with it. Gives the link, and its `state`.
///
/// Each sign-in registers afresh. A remembered registration that the server has dropped would strand
/// people on its error page, where we would never hear of it.
async fn prepare(
    connection: &Connection,
    client_name: &str,
    redirect_uri: Url,
    challenge: Option<&str>,
) -> Result<(Url, String, Authorization), Box<dyn std::error::Error + Send + Sync>> {
    let oauth = connection.oauth.clone().unwrap_or_default();
    let reach = Reach::of(&connection.url).await?;
    let mut manager =
        AuthorizationManager::new_with_oauth_http_client(connection.url.clone(), Arc::new(reach)).await?;
    let states = InMemoryStateStore::new();
    manager.set_state_store(states.clone());
    let metadata = manager.resolve_metadata_from_challenge(challenge).await?.metadata;
    manager.set_metadata(metadata.clone());

    let mut scopes = if oauth.scopes.is_empty() { manager.select_scopes(None, &[]) } else { oauth.scopes };
    let challenged =
        challenge.map(|header| rmcp::transport::auth::WWWAuthenticateParams::parse(header, &connection.url));
    for scope in
        challenged.and_then(|challenge| challenge.scope).iter().flat_map(|scope| scope.split_whitespace())
    {
        if !scopes.iter().any(|known| known == scope) {
            scopes.push(scope.to_owned());
        }
    }
    let scopes: Vec<_> = scopes.iter().map(String::as_str).collect();

    // OpenID servers allow a plain-HTTP callback, which a local run has, only to a native client.
    let kind = if redirect_uri.scheme() == "https" { "web" } else { "native" };
    let config = OAuthClientConfig::new(oauth.client_id.clone().unwrap_or_default(), redirect_uri.as_str());
    manager.configure_client(config.with_application_type(kind))?;
    let (id, secret) = match oauth.client_id {
        Some(id) => (id, oauth.client_secret.map(ClientSecret::Configured)),
        None if metadata.registration_endpoint.is_none() => {
            return Err(
                "the service does not register clients itself, so the connection needs a `client_id`".into(),
            );
        }
        None => {
            let registered = manager.register_client(client_name, redirect_uri.as_str(), &scopes).await?;
            (registered.client_id, registered.client_secret.map(ClientSecret::Issued))
        }
    };

    let url = Url::parse(&manager.get_authorization_url(&scopes).await?)?;
    // A person will open it, so it is held to the same rule as our own requests.
    reach.client_for(&url)?;
    let mut query: HashMap<_, _> = url.query_pairs().into_owned().collect();
    let state = query.remove("state").ok_or("the link has no state")?;
    let stored = states.load(&state).await?.ok_or("the link has no verifier")?;
    let methods =
        metadata.additional_fields.get("token_endpoint_auth_methods_supported").and_then(Value::as_array);
    let client = Client {
        id,
        secret,
        secret_in_form: methods
            .is_some_and(|methods| !methods.iter().any(|method| method == "client_secret_basic")),
        token_endpoint: Url::parse(&metadata.token_endpoint)?,
        resource: query.remove("resource").ok_or("the link names no resource")?,
        reach,
    };
    let authorization = Authorization {
        client,
        redirect_uri: redirect_uri.into(),
        code_verifier: stored.pkce_verifier,
        issuer: stored.expected_issuer,
        issuer_required: stored.require_issuer,
    };
    Ok((url, state, authorization))
}

fn page(status: u16, text: String) -> Page {
    Page { status, text, location: None, set_cookie: None }
}

pub(in crate::builtin) async fn finish(
    services: &Services,
    query: &str,
) -> Result<(Page, Option<(SessionId, Answer)>), PortError> {
    let query: HashMap<_, _> = form_urlencoded::parse(query.trim_start_matches('?').as_bytes()).collect();
    let field = |name: &str| query.get(name).map(AsRef::as_ref);
    let partition = partition(field("state").unwrap_or_default());
    let Some((sealer, pending)) = take(services, &partition).await? else {
        let text = "This sign-in link has expired or was already used. Ask the agent again for a new one.";
        return Ok((page(400, text.into()), None));
    };
    let (service, authorization) = (&pending.service, &pending.authorization);
    let answered = |text, choice| {
        let answer = Answer {
            request: pending.request.clone(),
            by: pending.principal.clone(),
            choice,
            reply_to: None,
        };
        Ok((page(200, text), Some((pending.session.clone(), answer))))
    };

    let from_its_issuer = match (field("iss"), &authorization.issuer) {
        (Some(named), Some(expected)) => named == expected,
        (Some(_), None) => true,
        (None, _) => !authorization.issuer_required || field("error").is_some(),
    };
    let failure = match (field("code"), field("error")) {
        _ if !from_its_issuer => "the answer came from another authorisation server".to_owned(),
        (_, Some(_)) => {
            return answered(format!("{service} was not connected. You can close this page."), Choice::Deny);
        }
        (None, None) => "the answer holds no code".to_owned(),
        (Some(code), None) => match connect(services, &pending, code).await {
            Ok(()) => {
                return answered(
                    format!("{service} is connected. You can close this page."),
                    Choice::Approve,
                );
            }
            Err(cause) => cause,
        },
    };
    // The turn still waits, so its link must still work.
    store(services, &sealer, &partition, &pending).await?;
    tracing::warn!(service, failure, "a sign-in failed");
    Ok((
        page(
            400,
            format!("{service} could not be connected: {failure}. Open the sign-in link again to retry."),
        ),
        None,
    ))
}

/// Removes a pending sign-in, and gives it to only one of the callbacks that ask.
async fn take(services: &Services, partition: &str) -> Result<Option<(Sealer, Pending)>, PortError> {
    let Some(stored) = services.table.get::<String>(partition, SORT_KEY).await? else { return Ok(None) };
    let sealer = sealer(services).await?;
    let Ok(plain) = sealer.open(&stored.value, partition) else { return Ok(None) };
    let pending = wire::decode(plain)?;
    let taken = delete_revision(&services.table, (partition, SORT_KEY), stored.revision).await?;
    Ok(taken.then_some((sealer, pending)))
}

async fn connect(services: &Services, pending: &Pending, code: &str) -> Result<(), String> {
    let Authorization { client, redirect_uri, code_verifier, .. } = &pending.authorization;
    let fields = [
        ("grant_type", "authorization_code"),
        ("code", code),
        ("redirect_uri", redirect_uri),
        ("code_verifier", code_verifier),
    ];
    let grant = client.request_grant(services, &fields).await.map_err(|error| error.to_string())?;
    let account = Account { services: Arc::new(services.clone()), key: pending.account.clone() };
    account.sign_in(&grant).await.map_err(|error| {
        tracing::warn!(%error, "could not store a sign-in");
        "storage is temporarily unavailable".to_owned()
    })
}
