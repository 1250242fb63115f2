//! Threadline's one HTTP client set-up.

pub mod address;
pub mod aws;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::{Bytes, BytesMut};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A frozen function does not see a server or a gateway drop its idle connections, and a request on
/// such a one is lost. Servers keep them for 20 s or more.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);
/// Each holds about 35 KB, so a burst's connections must not all stay.
const IDLE_CONNECTIONS_PER_HOST: usize = 64;

/// Mozilla's roots, compiled in: reading the system's would cost every cold start milliseconds.
static TLS: LazyLock<rustls::ClientConfig> = LazyLock::new(|| {
    #[allow(deprecated, reason = "the successor, aws-lc, spends 22 ms of a cold start seeding itself")]
    let provider = rustls::crypto::ring::default_provider();
    // Libraries that build a client of their own look for the process's default. A second install is harmless.
    let _ = provider.clone().install_default();
    let roots = rustls::RootCertStore { roots: webpki_roots::TLS_SERVER_ROOTS.to_vec() };
    rustls::ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .expect("ring supports the default protocol versions")
        .with_root_certificates(roots)
        .with_no_client_auth()
});

/// A client that follows no redirects, so a credential goes only where it was addressed.
pub fn builder() -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .tls_backend_preconfigured(TLS.clone())
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(IDLE_TIMEOUT)
        .pool_max_idle_per_host(IDLE_CONNECTIONS_PER_HOST)
        .user_agent(concat!("threadline/", env!("CARGO_PKG_VERSION")))
}

/// A new client with a pool of its own. Keep it, and give each request a timeout.
pub fn client() -> reqwest::Client {
    builder().build().expect("the client's settings are fixed and valid")
}

/// The start of a response's body.
pub struct Body {
    pub bytes: Bytes,
    /// There was more than the limit.
    pub cut: bool,
}

/// Gives the response with all of its body, or `None` if that has more than `max_bytes`.
pub async fn read_response(
    mut response: reqwest::Response,
    max_bytes: usize,
) -> Result<Option<http::Response<Bytes>>, reqwest::Error> {
    if response.content_length().is_some_and(|length| length > max_bytes as u64) {
        return Ok(None);
    }
    let mut head = http::Response::new(());
    (*head.status_mut(), *head.headers_mut()) = (response.status(), std::mem::take(response.headers_mut()));
    let body = read_body(response, max_bytes).await?;
    Ok((!body.cut).then(|| head.map(|()| body.bytes)))
}

/// Reads no more than `max_bytes`, whatever the server sends.
pub async fn read_body(mut response: reqwest::Response, max_bytes: usize) -> Result<Body, reqwest::Error> {
    let expected = response.content_length().map_or(0, |length| length.min(max_bytes as u64) as usize);
    let mut bytes = BytesMut::with_capacity(expected);
    while let Some(chunk) = response.chunk().await? {
        let room = max_bytes - bytes.len();
        bytes.extend_from_slice(&chunk[..chunk.len().min(room)]);
        if chunk.len() > room {
            return Ok(Body { bytes: bytes.freeze(), cut: true });
        }
    }
    Ok(Body { bytes: bytes.freeze(), cut: false })
}

/// The error with its causes, and without the URL, which can hold a token.
pub fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

    use super::*;

    /// Answers each request with the number of its connection.
    async fn serve(listener: tokio::net::TcpListener) {
        for number in 1.. {
            let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
            tokio::spawn(async move {
                while let Ok(Some(line)) = lines.next_line().await {
                    if line.is_empty() {
                        let answer = format!("HTTP/1.1 200 OK\r\ncontent-length: 1\r\n\r\n{number}");
                        lines.get_mut().write_all(answer.as_bytes()).await.unwrap();
                    }
                }
            });
        }
    }

    #[tokio::test]
    async fn a_connection_is_used_again_unless_it_has_been_idle_for_long() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (client, url) = (client(), format!("http://{}", listener.local_addr().unwrap()));
        tokio::spawn(serve(listener));
        for (idle_secs, connection) in [(0, "1"), (1, "1"), (20, "2")] {
            tokio::task::yield_now().await;
            tokio::time::pause();
            tokio::time::advance(Duration::from_secs(idle_secs)).await;
            tokio::time::resume();
            assert_eq!(client.get(&url).send().await.unwrap().text().await.unwrap(), connection);
        }
    }
}
