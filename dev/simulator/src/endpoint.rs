//! Where a simulator sends its webhooks, and the two ways to reach its own API.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderMap, Request, Response};
use axum::serve::ListenerExt;
use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::Value;
use tokio::net::TcpListener;
use tower::ServiceExt;

pub(crate) type Handler =
    dyn Fn(Request<Bytes>) -> BoxFuture<'static, io::Result<Response<Bytes>>> + Send + Sync;

/// A bot's webhook: a URL, or code in this process.
#[derive(Clone)]
pub struct Endpoint(Arc<Handler>);

impl Endpoint {
    /// POSTs to `url`.
    pub fn url(url: impl Into<String>) -> Self {
        let (client, url) = (threadline_net::client(), url.into());
        Self::callback(move |request| {
            post(client.post(&url), request).map(|sent| sent.map_err(io::Error::other))
        })
    }

    /// Calls `handler` with no socket in between. An error stands for a failed connection.
    pub fn callback<F>(handler: impl Fn(Request<Bytes>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = io::Result<Response<Bytes>>> + Send + 'static,
    {
        Self(Arc::new(move |request| handler(request).boxed()))
    }

    pub(crate) async fn send(
        &self,
        path: &'static str,
        headers: HeaderMap,
        body: Bytes,
        limit: Duration,
    ) -> Ack {
        let mut request = Request::post(path).body(body).expect("a constant path is valid");
        *request.headers_mut() = headers;
        // A task of its own, since a real server carries on after its caller has given up.
        match tokio::time::timeout(limit, tokio::spawn((self.0)(request))).await {
            Ok(Ok(Ok(response))) => Ack::Answered {
                status: response.status().as_u16(),
                no_retry: response.headers().contains_key("x-slack-no-retry"),
                body: response.into_body(),
            },
            Ok(_) => Ack::ConnectionFailed,
            Err(_) => Ack::TimedOut,
        }
    }
}

async fn post(to: reqwest::RequestBuilder, request: Request<Bytes>) -> reqwest::Result<Response<Bytes>> {
    let (parts, body) = request.into_parts();
    let answer = to.headers(parts.headers).body(body).send().await?;
    let mut response = Response::new(Bytes::new());
    *response.status_mut() = answer.status();
    *response.headers_mut() = answer.headers().clone();
    *response.body_mut() = answer.bytes().await?;
    Ok(response)
}

/// How a bot answered one webhook request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ack {
    /// It answered in time.
    Answered {
        /// The HTTP status.
        status: u16,
        /// The response body.
        body: Bytes,
        /// Whether it sent `x-slack-no-retry`.
        no_retry: bool,
    },
    /// It was too slow.
    TimedOut,
    /// It could not be reached.
    ConnectionFailed,
}

impl Ack {
    /// The HTTP status, if there was an answer.
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Answered { status, .. } => Some(*status),
            _ => None,
        }
    }

    /// Whether the answer was a 2xx.
    pub fn is_ok(&self) -> bool {
        self.status().is_some_and(|status| (200..300).contains(&status))
    }

    /// The response body.
    pub fn body(&self) -> &[u8] {
        match self {
            Self::Answered { body, .. } => body,
            _ => &[],
        }
    }

    /// The body as JSON, or null.
    pub fn json(&self) -> Value {
        serde_json::from_slice(self.body()).unwrap_or_default()
    }
}

/// Runs one request through `router` with no socket. An error is a dropped connection.
pub(crate) async fn call(router: Router, request: Request<Bytes>) -> io::Result<Response<Bytes>> {
    let Ok(response) = router.oneshot(request.map(Body::from)).await;
    let (parts, body) = response.into_parts();
    let body = axum::body::to_bytes(body, usize::MAX).await;
    Ok(Response::from_parts(parts, body.map_err(|_| io::ErrorKind::ConnectionReset)?))
}

/// A free loopback port, and its URL.
pub(crate) async fn bind() -> io::Result<(TcpListener, String)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let url = format!("http://{}", listener.local_addr()?);
    Ok((listener, url))
}

/// Serves until the runtime ends.
pub(crate) fn serve(listener: TcpListener, router: Router) {
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    tokio::spawn(axum::serve(listener, router).into_future());
}
