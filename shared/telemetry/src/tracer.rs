//! Collecting ended spans, and sending them where nobody waits.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::HeaderValue;
use http::header::CONTENT_TYPE;
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use threadline_ports::{Clock, Secrets};
use threadline_protocol::{SessionId, Timestamp, TurnId};

use crate::{Config, Span, TurnTrace, config, otlp};

/// How long a span waits for others to share its request.
const BATCH_DELAY: Duration = Duration::from_millis(500);
/// Spans beyond this are dropped, so a collector that is down cannot use up a function's memory.
pub(crate) const WAITING_MAX_BYTES: usize = 2 << 20;
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(5 * 60);
/// The statuses after which OTLP lets a request be sent again.
const RETRYABLE: [u16; 4] = [429, 502, 503, 504];

/// Takes spans without ever waiting or failing. It is cheap to clone, and by default it is off.
#[derive(Clone, Default)]
pub struct Tracer(Option<Arc<Exporter>>);

struct Exporter {
    config: Config,
    clock: Clock,
    client: OnceLock<reqwest::Client>,
    waiting: Mutex<Waiting>,
    /// Held for the length of a request.
    sending: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Waiting {
    spans: Vec<u8>,
    dropped: usize,
    has_sender: bool,
    /// How long the last failure made it leave the collector alone, and until when.
    pause: Duration,
    paused_until: Timestamp,
}

impl Tracer {
    /// A bad setting turns tracing off with a warning, since it is no reason to stop answering people.
    pub async fn from_secrets(secrets: &dyn Secrets, agent_name: &str, clock: Clock) -> Self {
        let mut settings = HashMap::new();
        for name in config::names() {
            match secrets.get(name).await {
                Ok(value) => settings.extend(value.map(|value| (name, value))),
                Err(cause) => {
                    tracing::warn!(%cause, "no traces are sent, since their settings cannot be read");
                    return Self::default();
                }
            }
        }
        let config = Config::read(|name| settings.get(name).map(ExposeSecret::expose_secret));
        let config = config.inspect_err(|cause| tracing::warn!(%cause, "no traces are sent"));
        Self(config.unwrap_or_default().map(|mut config| {
            config.resource.entry("service.name".into()).or_insert_with(|| agent_name.to_owned());
            config.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-protobuf"));
            let (client, waiting, sending) = Default::default();
            Arc::new(Exporter { config, clock, client, waiting, sending })
        }))
    }

    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// Whether the operator has asked for what was said, and for tools' inputs and results.
    pub fn captures_content(&self) -> bool {
        self.0.as_ref().is_some_and(|exporter| exporter.config.captures_content)
    }

    /// As [`TurnTrace::new`], if the turn is to be traced. Every function decides the same for one trace.
    pub fn turn(&self, session: &SessionId, turn: &TurnId, above: &[TurnId]) -> Option<TurnTrace> {
        let ratio = self.0.as_ref()?.config.ratio;
        let turn = TurnTrace::new(session, turn, above);
        (f64::from(turn.trace as u32) < ratio * (f64::from(u32::MAX) + 1.0)).then_some(turn)
    }

    pub fn end(&self, span: &Span, at: Timestamp) {
        let Some(exporter) = &self.0 else { return };
        let encoded = otlp::span(span, at);
        let mut waiting = exporter.waiting.lock();
        if waiting.spans.len() + encoded.len() > WAITING_MAX_BYTES {
            waiting.dropped += 1;
            return;
        }
        waiting.spans.extend(encoded);
        // A span can end as its runtime shuts down.
        if let (false, Ok(runtime)) = (waiting.has_sender, tokio::runtime::Handle::try_current()) {
            waiting.has_sender = true;
            drop(waiting);
            runtime.spawn(exporter.clone().send_in_background());
        }
    }

    /// Sends what is waiting, for a process that is about to be frozen. It returns at once while the collector
    /// is being left alone.
    pub async fn flush(&self) {
        if let Some(exporter) = &self.0 {
            exporter.send().await;
        }
    }
}

struct Failure {
    cause: String,
    is_retryable: bool,
}

impl Exporter {
    async fn send_in_background(self: Arc<Self>) {
        loop {
            let pause = self.waiting.lock().paused_until.since(self.clock.now());
            tokio::time::sleep(pause.max(BATCH_DELAY)).await;
            self.send().await;
            let mut waiting = self.waiting.lock();
            // A tracer that has been replaced gets this one last try.
            if waiting.spans.is_empty() || Arc::strong_count(&self) == 1 {
                waiting.has_sender = false;
                return;
            }
        }
    }

    async fn send(&self) {
        let _sending = self.sending.lock().await;
        let mut spans = {
            let mut waiting = self.waiting.lock();
            if waiting.spans.is_empty() || self.clock.now() < waiting.paused_until {
                return;
            }
            std::mem::take(&mut waiting.spans)
        };
        let outcome = self.post(&spans).await;
        let mut waiting = self.waiting.lock();
        if let dropped @ 1.. = std::mem::take(&mut waiting.dropped) {
            tracing::warn!(dropped, "spans were dropped, since too many were waiting for the collector");
        }
        let Err(Failure { cause, is_retryable }) = outcome else {
            waiting.pause = Duration::ZERO;
            return;
        };
        waiting.pause = (waiting.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        waiting.paused_until = self.clock.now() + waiting.pause;
        let are_kept = is_retryable && spans.len() + waiting.spans.len() <= WAITING_MAX_BYTES;
        tracing::warn!(cause, are_kept, pause_secs = waiting.pause.as_secs(), "could not send traces");
        if are_kept {
            spans.append(&mut waiting.spans);
            waiting.spans = spans;
        }
    }

    async fn post(&self, spans: &[u8]) -> Result<(), Failure> {
        let Config { url, headers, timeout, resource, .. } = &self.config;
        let request = self.client.get_or_init(threadline_net::client).post(url.clone());
        let request = request.headers(headers.clone()).timeout(*timeout).body(otlp::request(resource, spans));
        match request.send().await.map(|response| response.status()) {
            Ok(status) if status.is_success() => Ok(()),
            Ok(status) => Err(Failure {
                cause: format!("the collector answered {status}"),
                is_retryable: RETRYABLE.contains(&status.as_u16()),
            }),
            Err(error) => Err(Failure { cause: threadline_net::describe(error), is_retryable: true }),
        }
    }
}
