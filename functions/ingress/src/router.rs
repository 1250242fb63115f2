use std::sync::Arc;

use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Method, Request, Response};
use secrecy::SecretString;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;
use threadline_aws::{Clock, Invoke, Outgoing, PortError, Queue, Secrets};
use threadline_protocol::{Intake, wire};
use threadline_slack::address::{DEFAULT_ENDPOINT, is_id};
use threadline_slack::seam::{Call, SeamError};

use crate::refusal::Refusal;

/// Half as much again as the largest payloads that Slack sends.
pub const BODY_MAX_BYTES: usize = 1536 * 1024;

const TRACE_DIGITS: usize = 16;

/// Everything outside the ingress function.
#[derive(Clone)]
pub struct Ports {
    pub turns: Arc<dyn Queue>,
    /// Opens modals and installs the app. Without it, neither is offered.
    pub delivery: Option<Arc<dyn Invoke>>,
    /// Completes a connection's sign-in.
    pub turn: Option<Arc<dyn Invoke>>,
    pub secrets: Arc<dyn Secrets>,
    pub clock: Clock,
}

/// The webhooks and the OAuth callbacks.
#[derive(Clone)]
pub struct Ingress {
    pub(crate) ports: Ports,
}

/// A response, beside what the log says of it.
pub(crate) struct Handled {
    pub(crate) response: Response<String>,
    pub(crate) outcome: &'static str,
    pub(crate) trace: Option<String>,
}

impl Handled {
    pub(crate) fn empty(outcome: &'static str) -> Self {
        Self { response: Response::default(), outcome, trace: None }
    }
}

enum Route<'a> {
    Slack(&'a str),
    Telegram,
    Install(&'a str),
    SignIn,
}

impl Ingress {
    pub fn new(ports: Ports) -> Self {
        Self { ports }
    }

    /// Answers one request, whose body is the bytes that its sender signed.
    pub async fn handle(&self, request: Request<Bytes>) -> Response<String> {
        let started = self.ports.clock.now();
        let handled = self.route(&request).await;
        let ack_ms = self.ports.clock.now().since(started).as_millis() as u64;
        let mut response = match handled {
            Ok(Handled { response, outcome, trace }) => {
                tracing::info!(ack_ms, trace, outcome, "acknowledged");
                response
            }
            Err(refusal) => {
                match &refusal {
                    Refusal::Unavailable(cause) => {
                        tracing::error!(ack_ms, %cause, "could not take a request")
                    }
                    _ => {
                        tracing::warn!(ack_ms, status = refusal.status().as_u16(), cause = %refusal, "refused")
                    }
                }
                refused(&refusal)
            }
        };
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        response
    }

    async fn route(&self, request: &Request<Bytes>) -> Result<Handled, Refusal> {
        let path: Vec<_> = request.uri().path().trim_matches('/').splitn(4, '/').collect();
        let (method, route) = match path[..] {
            ["slack"] => (Method::POST, Route::Slack(DEFAULT_ENDPOINT)),
            ["slack", endpoint] if is_id(endpoint) => (Method::POST, Route::Slack(endpoint)),
            ["telegram"] => (Method::POST, Route::Telegram),
            ["oauth", "slack"] => (Method::GET, Route::Install(DEFAULT_ENDPOINT)),
            ["oauth", "slack", endpoint] if is_id(endpoint) => (Method::GET, Route::Install(endpoint)),
            ["oauth", "connection"] => (Method::GET, Route::SignIn),
            _ => return Err(Refusal::NotFound),
        };
        if request.method() != method {
            return Err(Refusal::WrongMethod(method));
        }
        if request.body().len() > BODY_MAX_BYTES {
            return Err(Refusal::TooLarge);
        }
        match route {
            Route::Slack(endpoint) => self.slack(endpoint, request).await,
            Route::Telegram => self.telegram(request).await,
            Route::Install(endpoint) => self.install(endpoint, request).await,
            Route::SignIn => self.sign_in(request).await,
        }
    }

    pub(crate) async fn secret(&self, name: String) -> Result<SecretString, Refusal> {
        self.ports.secrets.get(&name).await?.ok_or(Refusal::ChannelOff(name))
    }

    /// The trace comes from `dedup`, a digest, so every copy of a webhook has the same one.
    pub(crate) async fn enqueue(
        &self,
        (group, dedup): (String, String),
        payload: &Value,
        intake: impl FnOnce(String, Box<RawValue>) -> Intake,
    ) -> Result<Handled, PortError> {
        let trace = dedup[..TRACE_DIGITS].to_owned();
        let payload = serde_json::value::to_raw_value(payload).expect("a JSON value is JSON");
        let body = wire::encode(&intake(trace.clone(), payload));
        self.ports.turns.send(Outgoing { group, dedup: Some(dedup), body }).await?;
        Ok(Handled { trace: Some(trace), ..Handled::empty("stored") })
    }

    pub(crate) async fn ask_delivery<T: DeserializeOwned>(&self, call: &Call) -> Result<T, PortError> {
        let failed = |cause: &dyn std::fmt::Display| PortError::new("ask delivery", cause);
        let delivery =
            self.ports.delivery.as_ref().ok_or_else(|| failed(&"no delivery function is configured"))?;
        let answer = delivery.invoke(wire::encode(call)).await?;
        wire::decode::<Result<T, SeamError>>(answer)?.map_err(|error| failed(&error))
    }
}

/// Empty when the header is missing or is not text.
pub(crate) fn header<'a>(request: &'a Request<Bytes>, name: &str) -> &'a str {
    request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn refused(refusal: &Refusal) -> Response<String> {
    let mut response = Response::builder().status(refusal.status());
    if let Refusal::WrongMethod(allowed) = refusal {
        response = response.header(ALLOW, allowed.as_str());
    }
    response.body(refusal.to_string()).expect("a method's name is a valid header")
}
