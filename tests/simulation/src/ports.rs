//! The local ports and the simulated channels, as one process reaches them.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use async_trait::async_trait;
use aws_smithy_runtime_api::client::http::HttpClient;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::HttpRequest;
use aws_smithy_runtime_api::client::result::ConnectorError;
use bytes::Bytes;
use futures::TryFutureExt;
use http::{Request, Response};
use threadline_aws::DynamoDb;
use threadline_delivery::Transport;
use threadline_local_ports::{LocalBlobs, LocalQueue};
use threadline_ports::{Blobs, Outgoing, PortError, Queue, Table, Timers};
use threadline_protocol::{Alarm, BlobKey, Input, InputBody, Intake, SessionId, Timer, Timestamp, wire};

use crate::faults::{Fault, Service};
use crate::process::{Lost, Process};
use crate::world::{Cancel, World};
use crate::{Sabotage, callers, mailbox, rotation, stored, supplier};

#[derive(Clone)]
pub(crate) struct Via<T>(pub(crate) Arc<Process>, pub(crate) T);

pub(crate) fn via<T>(process: &Arc<Process>, port: &Arc<T>) -> Arc<Via<Arc<T>>> {
    Arc::new(Via(process.clone(), port.clone()))
}

impl<T: Clone + Send + Sync + 'static> Via<T> {
    pub(crate) async fn call<A, O, F>(
        &self,
        service: Service,
        describe: impl FnOnce() -> String,
        argument: &A,
        effect: fn(T, A) -> F,
    ) -> Result<O, PortError>
    where
        A: Clone + Send + Sync + 'static,
        O: Send + 'static,
        F: Future<Output = Result<O, PortError>> + Send + 'static,
    {
        self.0.call(service, describe, self.repeatable(argument, effect)).await?
    }

    /// A fault may have a call take effect twice.
    pub(crate) fn repeatable<A: Clone, F>(
        &self,
        argument: &A,
        effect: fn(T, A) -> F,
    ) -> impl Fn() -> F + use<T, A, F> {
        let (port, argument) = (self.1.clone(), argument.clone());
        move || effect(port.clone(), argument.clone())
    }
}

#[async_trait]
impl Queue for Via<Arc<LocalQueue>> {
    async fn send(&self, message: Outgoing) -> Result<(), PortError> {
        let describe = || format!("send to {}: {:.900}", self.1.spec.name, message.body);
        let planted = outlasts_its_sender(&self.0.world, message.body.contains("\"received\""));
        let send = self.repeatable(&message, |queue, message| async move { queue.send(message).await });
        self.0.call_meeting(planted, Service::Sqs, describe, send).await?
    }

    async fn change_visibility(&self, receipt: &str, hidden_for: Duration) -> Result<(), PortError> {
        if self.0.is_stale() {
            return Ok(());
        }
        let describe = || format!("hide {} {receipt} for {hidden_for:?}", self.1.spec.name);
        let hide = |queue: Arc<LocalQueue>, (receipt, hidden_for): (String, _)| async move {
            queue.hide(&receipt, hidden_for)
        };
        self.call(Service::Sqs, describe, &(receipt.to_owned(), hidden_for), hide).await
    }
}

#[async_trait]
impl Timers for Via<Arc<LocalQueue>> {
    async fn set(&self, timer: &Timer) -> Result<(), PortError> {
        let describe = || format!("set {timer:?}");
        let Process { world, clock, .. } = &*self.0;
        let without = match timer.alarm {
            Alarm::Status if self.0.is_delivery() => Some(Sabotage::NoStatusRetry),
            Alarm::Status => Some(Sabotage::NoStatusTimer),
            Alarm::Halt(_) => Some(Sabotage::NoSecondHalt),
            _ => None,
        };
        if without.is_some() && world.sabotage == without {
            return Ok(());
        }
        // SQS is given a delay, which the caller works out by its own clock.
        let message =
            (world.now() + timer.due.since(clock.now()), wire::encode(&Intake::Timer(timer.clone())));
        let push =
            |queue: Arc<LocalQueue>, (at, body): (Timestamp, String)| async move { queue.push_at(at, body) };
        self.call(Service::Sqs, describe, &message, push).await
    }
}

#[async_trait]
impl Blobs for Via<Arc<LocalBlobs>> {
    async fn put(&self, key: &BlobKey, bytes: Bytes) -> Result<(), PortError> {
        let put = |blobs: Arc<LocalBlobs>, (key, bytes)| async move { blobs.put(&key, bytes).await };
        self.call(Service::S3, || "put".to_owned(), &(key.clone(), bytes), put).await
    }

    async fn get(&self, key: &BlobKey) -> Result<Option<Bytes>, PortError> {
        self.call(Service::S3, || "get".to_owned(), key, |blobs, key| async move { blobs.get(&key).await })
            .await
    }

    async fn delete(&self, key: &BlobKey) -> Result<(), PortError> {
        let delete = |blobs: Arc<LocalBlobs>, key| async move { blobs.delete(&key).await };
        self.call(Service::S3, || "delete".to_owned(), key, delete).await
    }

    async fn delete_prefix(&self, prefix: &str) -> Result<(), PortError> {
        let delete =
            |blobs: Arc<LocalBlobs>, prefix: String| async move { blobs.delete_prefix(&prefix).await };
        self.call(Service::S3, || format!("delete {prefix}"), &prefix.to_owned(), delete).await
    }
}

pub(crate) fn table(process: &Arc<Process>, port: &DynamoDb) -> Table {
    let clock = process.clock;
    let config = port.client.config();
    let (process, direct) = (process.clone(), config.http_client().expect("the port is an HTTP client"));
    let client = http_client_fn(move |settings, components| {
        SharedHttpConnector::new(Via(process.clone(), direct.http_connector(settings, components)))
    });
    let client = aws_sdk_dynamodb::Client::from_conf(config.to_builder().http_client(client).build());
    Table::new(DynamoDb { client, ..port.clone() }, clock)
}

impl fmt::Debug for Via<SharedHttpConnector> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.1.fmt(f)
    }
}

impl HttpConnector for Via<SharedHttpConnector> {
    fn call(&self, mut request: HttpRequest) -> HttpConnectorFuture {
        let Self(process, port) = self.clone();
        let (input, given_up) = (stored::input_in(&request), stored::call_given_up(&request));
        if let Some(sabotage) = process.world.sabotage {
            sabotage.tamper_with_write(&mut request);
        }
        HttpConnectorFuture::new(async move {
            let request = Arc::new(request);
            let (world, sent) = (process.world.clone(), request.clone());
            let send = move || {
                let (world, input, given_up) = (world.clone(), input.clone(), given_up.clone());
                let answer = port.call(sent.try_clone().expect("the body is in memory"));
                answer.inspect_ok(move |answer| {
                    world.state().seen.fleet.given_up.extend(given_up);
                    if let Some((session, input)) = input.filter(|_| answer.status().is_success()) {
                        note_stored(&world, session, input);
                    }
                })
            };
            let planted =
                outlasts_its_sender(&process.world, stored::body_has(&request, "\"ConditionCheck\""))
                    .or_else(|| overtaken_look(&process.world, &request));
            let answer = process
                .call_meeting(planted, Service::DynamoDb, || describe_table_call(&request), send)
                .await;
            if matches!(answer, Err(Lost::Request)) && stored::is_salvage(&request) {
                process.put_bills_at_risk();
            }
            let mut answer = answer.map_err(|lost| ConnectorError::io(PortError::from(lost).into()))??;
            crate::replica::lag(&process.world, &request, &mut answer);
            if let Some(sabotage) = process.world.sabotage {
                sabotage.tamper_with_read(&mut answer);
            }
            Ok(answer)
        })
    }
}

/// While faults are at work, gives a chosen call one that chance would rarely bring.
pub(crate) fn plant(world: &World, is_chosen: bool, chance: f64, fault: Fault) -> Option<Fault> {
    let is_stormy = world.state().weather.rate > 0.0;
    (is_chosen && is_stormy && world.chance(chance)).then_some(fault)
}

/// For a status or an attachment. Left to the weather, one seldom arrives after its removal.
fn outlasts_its_sender(world: &World, is_chosen: bool) -> Option<Fault> {
    plant(world, is_chosen && world.features.has_late_arrivals, 0.3, Fault::DieStale)
}

/// For a runner's read of how far a remote agent has got, or of which machine a command is for.
fn overtaken_look(world: &World, request: &HttpRequest) -> Option<Fault> {
    let has = |text| stored::body_has(request, text);
    let is_read = (has("\"remote#") || has("\"machine#")) && has("\"ConsistentRead\"") && has("\"Key\"");
    plant(world, is_read, 0.1, Fault::SlowStale)
}

/// For the call that ends a status. Most are made twice, or beside a post that ends it too.
fn refused_clearing(world: &World, method: &str, body: &[u8]) -> Option<Fault> {
    let is_end = |field: &[u8]| matches!(field, b"status=" | b"status=active");
    let is_chosen = method.ends_with(".setStatus") && body.split(|byte| *byte == b'&').any(is_end);
    plant(world, is_chosen && world.features.has_late_arrivals, 0.7, Fault::Refuse)
}

fn note_stored(world: &World, session: SessionId, input: Input) {
    let seen = &mut world.state().seen;
    let stop = match input.body {
        InputBody::Cancel | InputBody::Reset => None,
        InputBody::Stop(stop) => Some(stop),
        InputBody::Delete(message) => {
            world.trace.note(|| format!("DELETION of {message} is stored"));
            seen.deletions_stored.entry(message.to_string()).or_insert(world.now());
            return;
        }
        _ => return,
    };
    world.trace.note(|| format!("CANCEL is stored for {session}: {stop:?}"));
    let cancel = Cancel { stop, made_at: input.at, stored_at: world.now() };
    seen.cancels.entry((session, input.key)).or_insert(cancel);
}

fn describe_table_call(request: &HttpRequest) -> String {
    let operation = request.headers().get("x-amz-target").and_then(|target| target.rsplit('.').next());
    let body = stored::body_of(request);
    let values = &body["ExpressionAttributeValues"];
    let keys = [&body["Item"], &body["Key"], &body["TransactItems"][1]["Put"]["Item"]];
    let keys =
        keys.into_iter().flat_map(|key| [&key["pk"], &key["sk"]]).chain([&values[":pk"], &values[":prefix"]]);
    let words = operation.into_iter().chain(keys.filter_map(|key| key["S"].as_str()));
    // The seed does not decide the address of a callback or a sign-in.
    let words = words
        .map(|word| ["callback#", "sign-in#"].into_iter().find(|it| word.starts_with(it)).unwrap_or(word));
    words.collect::<Vec<_>>().join(" ")
}

pub(crate) fn channels(process: &Arc<Process>) -> Transport {
    let process = process.clone();
    Arc::new(move |request| {
        if request.uri().host() == Some(callers::PUSH_HOST) {
            Box::pin(notify_caller(process.clone(), request))
        } else if ["/bot", "/file/bot"].iter().any(|it| request.uri().path().starts_with(it)) {
            Box::pin(call_telegram(process.clone(), request))
        } else {
            Box::pin(call_slack(process.clone(), request))
        }
    })
}

pub(crate) fn services(process: &Arc<Process>) -> threadline_tools::Transport {
    let process = process.clone();
    Arc::new(move |request| Box::pin(call_service(process.clone(), request)))
}

async fn call_service(process: Arc<Process>, request: reqwest::Request) -> reqwest::Response {
    let request = Request::<reqwest::Body>::try_from(request).expect("the request is valid");
    let request = request.map(|body| Bytes::copy_from_slice(body.as_bytes().unwrap_or_default()));
    let (caller, sent) = (process.clone(), request.clone());
    let serve = move || {
        std::future::ready(match sent.uri().host() {
            Some(mailbox::HOST) => mailbox::serve(&caller, &sent),
            _ => supplier::serve(&caller.world, &sent),
        })
    };
    let answer = process.call(Service::Remote, || describe_channel_call(&request), serve).await;
    let is_throttled = |lost| lost == Lost::Request && process.world.chance(0.5);
    let (status, body) =
        answer.unwrap_or_else(|lost| (if is_throttled(lost) { 429 } else { 502 }, ().into()));
    let response = Response::builder().status(status).header("content-type", "application/json");
    response.body(body.to_string()).expect("the response is valid").into()
}

async fn notify_caller(process: Arc<Process>, request: Request<Bytes>) -> io::Result<Response<Bytes>> {
    let (world, sent) = (process.world.clone(), request.clone());
    let send = move || {
        callers::hear_push(&world, &sent);
        std::future::ready(Ok(Response::default()))
    };
    let answer = process.call(Service::Tool, || describe_channel_call(&request), send).await;
    answer.unwrap_or_else(|lost| failure(&process.world, lost))
}

fn describe_channel_call(request: &Request<Bytes>) -> String {
    let method = request.uri().path().rsplit('/').next().unwrap_or_default();
    format!("{method} {:.700}", String::from_utf8_lossy(request.body()))
}

async fn call_telegram(process: Arc<Process>, request: Request<Bytes>) -> io::Result<Response<Bytes>> {
    let (telegram, sent) = (process.world.telegram.clone(), request.clone());
    let send = move || {
        let (telegram, request) = (telegram.clone(), sent.clone());
        async move { telegram.call(request).await }
    };
    let answer = process.call(Service::Telegram, || describe_channel_call(&request), send).await;
    answer.unwrap_or_else(|lost| failure(&process.world, lost))
}

async fn call_slack(process: Arc<Process>, request: Request<Bytes>) -> io::Result<Response<Bytes>> {
    let world = &process.world;
    let method = request.uri().path().trim_start_matches("/api/");
    if let Some(answer) = world.sabotage.and_then(|sabotage| sabotage.answer_for_slack(method)) {
        return Ok(answer);
    }
    let is_renewal =
        method == "oauth.v2.access" && String::from_utf8_lossy(request.body()).contains("refresh_token");
    let (caller, faults_before, sent) = (process.clone(), process.faults_met(), request.clone());
    let send = move || {
        let (caller, request) = (caller.clone(), sent.clone());
        async move {
            let mut answer = caller.world.slack.call(request).await?;
            if is_renewal {
                rotation::note_renewal(&caller, faults_before, &answer).await;
                caller.world.sabotage.inspect(|sabotage| sabotage.tamper_with_renewal(&mut answer));
            }
            Ok(answer)
        }
    };
    let planted = refused_clearing(world, method, request.body());
    let answer =
        process.call_meeting(planted, Service::Slack, || describe_channel_call(&request), send).await;
    answer.unwrap_or_else(|lost| failure(world, lost))
}

/// One of the ways in which a caller hears of a loss.
fn failure(world: &World, lost: Lost) -> io::Result<Response<Bytes>> {
    if world.chance(0.3) {
        return Err(io::ErrorKind::ConnectionReset.into());
    }
    let status = if lost == Lost::Request && world.chance(0.6) { 429 } else { 503 };
    let response = Response::builder().status(status).header("retry-after", world.pick(&[1, 3, 30, 60]));
    response.body(Bytes::new()).map_err(io::Error::other)
}
