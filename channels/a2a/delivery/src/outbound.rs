//! Requests to addresses that a caller chose. They stay on the public internet, but for the hosts that the
//! author lists.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::header::LOCATION;
use http::{Request, Response, request};
use threadline_a2a::A2aConfig;
use threadline_channel::delivery::{
    ApiError, Exchange, FILE_TIMEOUT, Http, Services, check_status, lost, malformed, too_large,
};
use threadline_channel::files::FILE_MAX_BYTES;
use threadline_net::address::{PUBLIC, Refusal};
use url::Url;

const URL_MAX_BYTES: usize = 2048;
const MAX_REDIRECTS: usize = 3;
const NOT_PUBLIC: &str = "the address is not public, and `private_hosts` in [a2a] does not list its host";

fn is_listed(config: &A2aConfig, url: &Url) -> bool {
    url.host_str().is_some_and(|host| config.private_hosts.iter().any(|pattern| pattern.matches(host)))
}

/// All that can be said of an address without resolving it. A name is judged when it is connected to.
pub(crate) fn check(config: &A2aConfig, text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("the address must be a whole URL that starts with https://")?;
    let is_this_machine =
        url.domain().is_some_and(|name| name.trim_end_matches('.').rsplit('.').next() == Some("localhost"));
    match () {
        _ if text.len() > URL_MAX_BYTES => Err("the address is longer than 2,048 bytes"),
        _ if !url.username().is_empty() || url.password().is_some() => {
            Err("the address must have no user name or password")
        }
        _ if is_listed(config, &url) => Ok(url),
        _ if is_this_machine || PUBLIC.client_for(&url).is_err() => Err(NOT_PUBLIC),
        _ if url.scheme() != "https" => Err("the address must start with https://"),
        _ => Ok(url),
    }
}

/// Makes one request, and follows no redirect.
pub(crate) async fn send(
    services: &Services,
    url: &str,
    (request, body): (request::Builder, Bytes),
    timeout: Duration,
    max_bytes: usize,
) -> Result<Response<Bytes>, ApiError> {
    let config = A2aConfig::of(&services.agent);
    let url = check(config, url).map_err(|why| ApiError::Refused(why.into()))?;
    let needs_guard = services.http.0.uses_network() && !is_listed(config, &url);
    let http = if needs_guard { Http(Arc::new(PublicInternet)) } else { services.http.clone() };
    http.send(request.uri(url.as_str()).body(body), timeout, max_bytes).await
}

pub(crate) async fn download(services: &Services, url: &str) -> Result<Bytes, ApiError> {
    let mut url = url.to_owned();
    for _ in 0..=MAX_REDIRECTS {
        let response =
            send(services, &url, (Request::builder(), Bytes::new()), FILE_TIMEOUT, FILE_MAX_BYTES).await?;
        let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
        match location.and_then(|next| Url::parse(&url).ok()?.join(next.to_str().ok()?).ok()) {
            Some(next) => url = next.into(),
            None => return check_status(&response).map(|()| response.into_body()),
        }
    }
    Err(ApiError::Refused("too many redirects".into()))
}

struct PublicInternet;

#[async_trait]
impl Exchange for PublicInternet {
    async fn exchange(&self, request: Request<Bytes>, max_bytes: usize) -> Result<Response<Bytes>, ApiError> {
        let not_public = || ApiError::Refused(NOT_PUBLIC.into());
        let failed = |error: reqwest::Error| {
            if std::iter::successors(error.source(), |cause| (*cause).source())
                .any(|cause| cause.is::<Refusal>())
            {
                return not_public();
            }
            lost(threadline_net::describe(error))
        };
        let request = reqwest::Request::try_from(request).map_err(|_| malformed())?;
        let client = PUBLIC.client_for(request.url()).map_err(|_| not_public())?;
        let answer = client.execute(request).await.map_err(failed)?;
        threadline_net::read_response(answer, max_bytes).await.map_err(failed)?.ok_or_else(too_large)
    }

    fn uses_network(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use threadline_agent::HostPattern;

    use super::*;

    #[test]
    fn an_address_must_be_public_and_encrypted_unless_its_host_is_listed() {
        let config =
            A2aConfig { private_hosts: vec![HostPattern::Exact("10.0.0.7".into())], ..A2aConfig::default() };
        for good in ["https://hooks.example/a?b", "http://10.0.0.7:81/"] {
            assert!(check(&config, good).is_ok(), "{good}");
        }
        let bad = "hooks.example http://hooks.example https://a:b@hooks.example file:///etc/hosts ftp://10.0.0.7 \
            https://10.0.0.8 https://127.1 https://[::1] https://169.254.169.254 https://LOCALHOST. https://a.localhost";
        for bad in bad.split(' ') {
            assert!(check(&config, bad).is_err(), "{bad}");
        }
    }

    #[tokio::test]
    async fn a_name_that_leads_to_this_machine_is_refused_for_good_and_never_connected_to() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let request = Request::get(format!("http://localhost:{}/", listener.local_addr().unwrap().port()));
        let answer = PublicInternet.exchange(request.body(Bytes::new()).unwrap(), 10).await;
        assert_eq!(answer.unwrap_err(), ApiError::Refused(NOT_PUBLIC.into()));
        assert!(listener.accept().is_err());
    }
}
