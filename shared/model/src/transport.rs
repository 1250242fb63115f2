//! One request and its streamed response, bounded in time and size.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, BoxStream, Stream, StreamExt};
use parking_lot::Mutex;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Method, Request, Response};
use serde::Serialize;
use serde_json::Value;
use sse_stream::SseByteStream;
use threadline_agent::ModelConfig;
use threadline_protocol::history::Completion;
use tokio::time::{Instant, timeout, timeout_at};
use url::Url;

use crate::ModelError;
use crate::draft::{Activity, Draft, MAX_RESPONSE_BYTES, too_large};
use crate::fault::Fault;

const MAX_ERROR_BYTES: usize = 64 * 1024;
/// JSON can spell a character in six bytes.
const MAX_EVENT_BYTES: usize = 6 * MAX_RESPONSE_BYTES;
/// How many stall timeouts a first byte may take, since a model may read and think for a long while.
const START_TIMEOUT_FACTOR: u32 = 3;
/// How many stall timeouts hidden work may take. Bedrock sends nothing for up to 150 s of a long call.
const HIDDEN_WORK_TIMEOUT_FACTOR: u32 = 5;
/// How long to wait for what may follow a finished answer: its usage, and the end of the body.
const TAIL_TIMEOUT: Duration = Duration::from_secs(2);

/// How far a response has come.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Progress {
    Partial,
    /// The answer is whole, though its usage may follow.
    Answered,
    Ended,
}

/// Builds a completion from one protocol's events.
pub(crate) trait Reader: Send {
    fn read(&mut self, event: Value) -> Result<Progress, Fault>;

    fn draft(&self) -> &Draft<'_>;

    fn finish(self) -> Completion;
}

/// What a response's framing yields.
pub(crate) enum Frame {
    Event(Value),
    /// The `[DONE]` line.
    End,
    KeepAlive,
}

pub(crate) type Chunks = BoxStream<'static, Result<Bytes, ModelError>>;
pub(crate) type Frames = BoxStream<'static, Result<Frame, Fault>>;

pub(crate) struct Transport {
    client: reqwest::Client,
    start_timeout: Duration,
    stall_timeout: Duration,
    hidden_work_timeout: Duration,
}

/// When a body's last bytes came, and how many have come since its last whole event.
struct Received {
    latest: Instant,
    unframed_bytes: usize,
}

type BodyMonitor = Arc<Mutex<Received>>;

impl Transport {
    pub(crate) fn new(config: &ModelConfig, client: reqwest::Client) -> Self {
        Self {
            client,
            start_timeout: config.stall_timeout * START_TIMEOUT_FACTOR,
            stall_timeout: config.stall_timeout,
            hidden_work_timeout: config.stall_timeout * HIDDEN_WORK_TIMEOUT_FACTOR,
        }
    }

    /// `frame` cuts the body into events, given its content type.
    pub(crate) async fn exchange(
        &self,
        request: Request,
        frame: fn(&str, Chunks) -> Frames,
        mut reader: impl Reader,
    ) -> Result<Completion, Fault> {
        let response = self.send(request).await?;
        let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let content_type = content_type.unwrap_or_default().to_ascii_lowercase();
        let mut grew_at = Instant::now();
        let monitor = Arc::new(Mutex::new(Received { latest: grew_at, unframed_bytes: 0 }));
        let mut frames = frame(&content_type, chunks(response, monitor.clone()));
        let mut progress = Progress::Partial;
        while progress != Progress::Ended {
            let next = match progress {
                Progress::Answered if grew_at.elapsed() >= TAIL_TIMEOUT => None,
                Progress::Answered => timeout_at(grew_at + TAIL_TIMEOUT, frames.next())
                    .await
                    .ok()
                    .flatten()
                    .and_then(Result::ok),
                _ => {
                    let next =
                        self.next_frame(&mut frames, &monitor, reader.draft().activity(), grew_at).await?;
                    Some(next.ok_or_else(|| ended_early(&content_type))?)
                }
            };
            monitor.lock().unframed_bytes = 0;
            let (size, progress_before) = (reader.draft().size(), progress);
            match next {
                Some(Frame::Event(event)) => match read_and_count(&mut reader, event)? {
                    Progress::Partial => {}
                    further => progress = further,
                },
                Some(Frame::KeepAlive) => {}
                Some(Frame::End) => progress = Progress::Ended,
                None => return Ok(reader.finish()),
            }
            if reader.draft().size() > size || progress != progress_before {
                grew_at = Instant::now();
            }
        }
        // Only a body that was read to its end frees its connection for the next call.
        tokio::spawn(timeout(TAIL_TIMEOUT, async move { while let Some(Ok(_)) = frames.next().await {} }));
        Ok(reader.finish())
    }

    /// Any byte ends a silence, but keep-alives alone do not keep a response open for ever.
    async fn next_frame(
        &self,
        frames: &mut Frames,
        monitor: &BodyMonitor,
        activity: Activity,
        grew_at: Instant,
    ) -> Result<Option<Frame>, Fault> {
        let silence_limit = match activity {
            Activity::Starting => self.start_timeout,
            Activity::Writing => self.stall_timeout,
            Activity::HiddenWork => self.hidden_work_timeout,
        };
        // Claude sends only keep-alives while it thinks, which can take up its whole output limit.
        let idling_limit = self.hidden_work_timeout * if activity == Activity::HiddenWork { 2 } else { 1 };
        loop {
            let (silence_ends, idling_ends) = (monitor.lock().latest + silence_limit, grew_at + idling_limit);
            if silence_ends <= Instant::now() {
                return Err(stalled(silence_limit).into());
            }
            if idling_ends <= Instant::now() {
                let cause = format!("the provider sent only keep-alives for {idling_limit:?}");
                return Err(ModelError::transient(cause).into());
            }
            if let Ok(next) = timeout_at(silence_ends.min(idling_ends), frames.next()).await {
                return next.transpose();
            }
        }
    }

    async fn send(&self, request: Request) -> Result<Response, Fault> {
        let silence_limit = self.start_timeout;
        let response = timeout(silence_limit, self.client.execute(request)).await;
        let mut response = response.map_err(|_| stalled(silence_limit))?.map_err(broken)?;
        if response.status().is_success() {
            return Ok(response);
        }
        let (status, headers) = (response.status().as_u16(), std::mem::take(response.headers_mut()));
        let body = timeout(TAIL_TIMEOUT, threadline_net::read_body(response, MAX_ERROR_BYTES)).await;
        let body = body.ok().and_then(Result::ok).map(|body| body.bytes).unwrap_or_default();
        Err(Fault::of_response(status, &headers, &body))
    }
}

/// An event that ends the response with an error may still say what it cost.
fn read_and_count(reader: &mut impl Reader, event: Value) -> Result<Progress, Fault> {
    let usage_before = reader.draft().usage;
    let progress = reader.read(event);
    if reader.draft().usage != usage_before {
        reader.draft().report_usage();
    }
    progress
}

fn chunks(response: Response, monitor: BodyMonitor) -> Chunks {
    let chunks = stream::try_unfold((response, monitor), |(mut response, monitor)| async move {
        let Some(chunk) = response.chunk().await.map_err(broken)? else { return Ok(None) };
        let unframed_bytes = monitor.lock().unframed_bytes + chunk.len();
        if unframed_bytes > MAX_EVENT_BYTES {
            return Err(too_large());
        }
        *monitor.lock() = Received { latest: Instant::now(), unframed_bytes };
        Ok(Some((chunk, (response, monitor))))
    });
    chunks.fuse().boxed()
}

pub(crate) fn post(url: Url, body: &impl Serialize) -> Request {
    let mut request = Request::new(Method::POST, url);
    request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    *request.body_mut() = Some(serde_json::to_vec(body).expect("a request has only string keys").into());
    request
}

/// `base` with `path` appended. If `base` already ends in the start of `path`, that part is not repeated.
pub(crate) fn endpoint(base: &Url, path: &str) -> Url {
    let own = base.path().trim_end_matches('/');
    let ends = path.match_indices('/').map(|(at, _)| at).chain([path.len()]);
    let held = ends.filter(|end| own.ends_with(&path[..*end])).max().unwrap_or(0);
    let mut url = base.clone();
    url.set_path(&format!("{own}{}", &path[held..]));
    url
}

/// Server-sent events, or the one JSON document of a server that does not stream.
pub(crate) fn sse_frames(content_type: &str, chunks: Chunks) -> Frames {
    if content_type.starts_with("application/json") {
        return stream::once(whole_document(chunks)).boxed();
    }
    // Some servers leave out the blank line after their last event.
    let chunks = chunks.chain(stream::iter([Ok(Bytes::from_static(b"\n\n"))]));
    let frames = SseByteStream::new(chunks).map(|event| match event {
        Ok(event) => match event.data.as_deref().unwrap_or_default().trim() {
            "" => Ok(Frame::KeepAlive),
            "[DONE]" => Ok(Frame::End),
            data if event.event.as_deref() == Some("error") => {
                Err(Fault::of_event(None, &serde_json::from_str(data).unwrap_or_else(|_| data.into())))
            }
            data => Ok(Frame::Event(parse(data.as_bytes())?)),
        },
        Err(sse_stream::Error::Body(cause)) => {
            Err(cause.downcast::<ModelError>().map_or_else(|_| garbled(), |cause| *cause).into())
        }
        Err(_) => Err(garbled().into()),
    });
    frames.boxed()
}

async fn whole_document(
    mut chunks: impl Stream<Item = Result<Bytes, ModelError>> + Unpin,
) -> Result<Frame, Fault> {
    let mut body = Vec::new();
    while let Some(chunk) = chunks.next().await {
        body.extend_from_slice(&chunk?);
    }
    Ok(Frame::Event(parse(&body)?))
}

pub(crate) fn parse(json: &[u8]) -> Result<Value, ModelError> {
    threadline_protocol::json::read(json).map_err(|_| garbled())
}

pub(crate) fn garbled() -> ModelError {
    ModelError::transient("the response held an event that cannot be read")
}

fn ended_early(content_type: &str) -> ModelError {
    if content_type.starts_with("text/html") {
        return ModelError::misconfigured(
            "a web page came back in place of a model's response: check base_url",
        );
    }
    ModelError::transient("the response ended before the model had finished")
}

fn stalled(silence_limit: Duration) -> ModelError {
    ModelError::transient(format!("the provider sent nothing for {silence_limit:?}"))
}

fn broken(error: reqwest::Error) -> ModelError {
    ModelError::transient(format!(
        "the connection to the provider failed: {}",
        threadline_net::describe(error)
    ))
}
