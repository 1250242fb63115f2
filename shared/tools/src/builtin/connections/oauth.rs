//! HTTP with an authorisation server.

use std::time::Duration;

use reqwest::StatusCode;
use rmcp::transport::auth::{OAuthHttpClient, OAuthHttpClientError, OAuthHttpClientFuture, OAuthHttpRequest};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use threadline_net::address::{PUBLIC, is_public};
use threadline_ports::expand_secrets;
use threadline_protocol::{Timestamp, text};
use url::{Host, Url, form_urlencoded};

use crate::Services;
use crate::builtin::outbound::CLIENT;

pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const RESPONSE_MAX_BYTES: usize = 1 << 20;
const EARLY_REFRESH: Duration = Duration::from_secs(60);

/// Where a server's metadata may send us. One on the internet may not point into the function's own network.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Reach {
    Internet,
    Anywhere,
}

impl Reach {
    pub(super) async fn of(server: &Url) -> std::io::Result<Self> {
        let on_internet = match server.host() {
            Some(Host::Ipv4(address)) => is_public(address.into()),
            Some(Host::Ipv6(address)) => is_public(address.into()),
            Some(Host::Domain(name)) => {
                tokio::net::lookup_host((name, 0)).await?.any(|found| is_public(found.ip()))
            }
            None => true,
        };
        Ok(if on_internet { Self::Internet } else { Self::Anywhere })
    }

    /// The client to request `url` with, if it may be requested.
    pub(super) fn client_for(self, url: &Url) -> Result<&'static reqwest::Client, String> {
        match (self, url.scheme()) {
            (Self::Anywhere, "http" | "https") => Ok(&CLIENT),
            (Self::Internet, "https") => PUBLIC.client_for(url).map_err(|refusal| refusal.to_string()),
            _ => Err("the authorisation server does not use https".into()),
        }
    }
}

impl OAuthHttpClient for Reach {
    fn execute(&self, request: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        Box::pin(async move {
            let mut request = reqwest::Request::try_from(request.request)?;
            *request.timeout_mut() = Some(REQUEST_TIMEOUT);
            let client = self.client_for(request.url())?;
            let response = client.execute(request).await.map_err(threadline_net::describe)?;
            let whole = threadline_net::read_response(response, RESPONSE_MAX_BYTES).await;
            let whole = whole.map_err(threadline_net::describe)?.ok_or("the response is too large")?;
            Ok::<_, OAuthHttpClientError>(whole.map(Vec::from))
        })
    }
}

/// Who we are to one authorisation server. It is stored encrypted, and never printed.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Client {
    pub(super) id: String,
    pub(super) secret: Option<ClientSecret>,
    /// The server takes the secret in the form, and not as HTTP Basic.
    pub(super) secret_in_form: bool,
    pub(super) token_endpoint: Url,
    /// The server which alone the tokens are good for. Only a discovered authorisation server is told it.
    pub(super) resource: Option<String>,
    pub(super) reach: Reach,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ClientSecret {
    Issued(String),
    /// Refers to a secret as `${NAME}`, so that rotating it signs nobody out.
    Configured(String),
}

/// What a person's sign-in gave us. It is stored encrypted, and never printed.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Grant {
    pub(super) client: Client,
    pub(super) access_token: String,
    pub(super) refresh_token: Option<String>,
    /// A little before the access token expires.
    pub(super) stale_at: Option<Timestamp>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum TokenError {
    /// The code, refresh token or registered client is no longer good.
    #[error("the authorisation server refused ({0})")]
    Revoked(String),
    #[error("the authorisation server failed: {0}")]
    Failed(String),
}

/// Whether asking again would be in vain, so that only a new sign-in helps. Many servers have codes of their own,
/// and some give them with HTTP 200. The author can mend a `configured` secret, which must sign nobody out.
fn is_final(status: StatusCode, code: &str, configured: bool) -> bool {
    match code {
        "invalid_grant" => true,
        "temporarily_unavailable" | "server_error" | "slow_down" => false,
        _ if code.contains("client") || status == StatusCode::UNAUTHORIZED => !configured,
        _ => status == StatusCode::BAD_REQUEST || (status.is_success() && code.contains("token")),
    }
}

impl Client {
    /// Trades a code or a refresh token for tokens.
    pub(super) async fn request_grant(
        &self,
        services: &Services,
        fields: &[(&str, &str)],
    ) -> Result<Grant, TokenError> {
        let asking = async {
            let first = self.ask(services, fields, false).await?;
            // Notion refuses an id in the form beside HTTP Basic, as the standard lets it. Servers made with
            // the official Python SDK refuse the lack of one. Neither has spent the code or token by then.
            if first.0 != StatusCode::UNAUTHORIZED || self.secret.is_none() || self.secret_in_form {
                return Ok(first);
            }
            let again = self.ask(services, fields, true).await?;
            Ok(if again.1["error"] == "invalid_request" { first } else { again })
        };
        // Both requests share one limit, which a refresh's lease outlasts.
        let asked = tokio::time::timeout(REQUEST_TIMEOUT, asking).await;
        let (status, answer) =
            asked.map_err(|_| TokenError::Failed("it did not answer in time".into()))??;
        let field = |name| answer[name].as_str().filter(|value| !value.is_empty()).map(str::to_owned);
        let Some(access_token) = field("access_token").filter(|_| status.is_success()) else {
            // Only the error's code is passed on, since its description may quote the token.
            let code = text::clip(&field("error").unwrap_or_default(), 40);
            let configured = matches!(self.secret, Some(ClientSecret::Configured(_)));
            let why = format!("HTTP {status} {code}");
            return Err(match is_final(status, &code, configured) {
                true => TokenError::Revoked(why),
                false => TokenError::Failed(why),
            });
        };
        let lifetime = answer["expires_in"].as_u64().or_else(|| field("expires_in")?.parse().ok());
        let usable =
            lifetime.map(Duration::from_secs).map(|lifetime| lifetime - EARLY_REFRESH.min(lifetime / 2));
        let stale_at = usable.map(|usable| services.table.clock.now() + usable);
        Ok(Grant { client: self.clone(), access_token, refresh_token: field("refresh_token"), stale_at })
    }

    async fn ask(
        &self,
        services: &Services,
        fields: &[(&str, &str)],
        repeats_id: bool,
    ) -> Result<(StatusCode, Value), TokenError> {
        let secret = match &self.secret {
            None => None,
            Some(ClientSecret::Issued(secret)) => Some(secret.as_str().into()),
            Some(ClientSecret::Configured(template)) => Some(
                expand_secrets(template, &*services.secrets)
                    .await
                    .map_err(|error| TokenError::Failed(error.to_string()))?,
            ),
        };
        let client = self.reach.client_for(&self.token_endpoint).map_err(TokenError::Failed)?;
        let mut request = client.post(self.token_endpoint.clone());
        let mut form = fields.to_vec();
        form.extend(self.resource.as_deref().map(|resource| ("resource", resource)));
        if secret.is_none() || self.secret_in_form || repeats_id {
            form.push(("client_id", &self.id));
        }
        let encoded = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        match secret.as_ref().map(ExposeSecret::expose_secret) {
            Some(secret) if self.secret_in_form => form.push(("client_secret", secret)),
            Some(secret) => request = request.basic_auth(encoded(&self.id), Some(encoded(secret))),
            None => {}
        }
        let broken = |error| TokenError::Failed(threadline_net::describe(error));
        let request = request.header(reqwest::header::ACCEPT, "application/json").form(&form);
        let response = services.send(client, request.build().map_err(broken)?).await.map_err(broken)?;
        let status = response.status();
        let body = threadline_net::read_body(response, RESPONSE_MAX_BYTES).await.map_err(broken)?;
        Ok((status, serde_json::from_slice(&body.bytes).unwrap_or_default()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_refusal_that_will_not_pass_ends_a_sign_in() {
        let ends = |(status, code)| is_final(StatusCode::from_u16(status).unwrap(), code, true);
        let lasting =
            [(403, "invalid_grant"), (200, "bad_refresh_token"), (400, "invalid_request"), (400, "")];
        assert!(lasting.into_iter().all(ends));
        let passing =
            [(400, "server_error"), (429, ""), (503, ""), (404, ""), (200, ""), (200, "ratelimited")];
        let the_authors = [(401, ""), (400, "invalid_client"), (200, "incorrect_client_credentials")];
        assert!(!passing.into_iter().chain(the_authors).any(ends));
        assert!(is_final(StatusCode::UNAUTHORIZED, "invalid_client", false));
    }

    #[test]
    fn a_server_on_the_internet_cannot_send_us_inside_or_off_https() {
        let allows = |url| Reach::Internet.client_for(&Url::parse(url).unwrap()).is_ok();
        assert!(allows("https://login.example.com/token"));
        assert!(!allows("http://login.example.com/token"));
        assert!(!allows("https://127.0.0.1/token"));
    }
}
