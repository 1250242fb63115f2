use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use threadline_ports::{Clock, SecretMap};
use threadline_protocol::{SessionId, TaskId, Timestamp, TurnId};

use crate::tracer::WAITING_MAX_BYTES;
use crate::{Config, Kind, Tracer, TurnTrace};

const ENDPOINT: (&str, &str) = ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:4318");

fn read(settings: &[(&'static str, &'static str)]) -> Result<Option<Config>, String> {
    let get = |wanted: &str| settings.iter().find(|(name, _)| *name == wanted).map(|(_, value)| *value);
    Config::read(get).map_err(|error| error.to_string())
}

#[test]
fn the_standard_variables_are_read_as_the_standard_says() {
    let url = |settings| read(settings).unwrap().map(|config| config.url.to_string());
    assert_eq!(url(&[]), None);
    assert_eq!(url(&[ENDPOINT, ("OTEL_SDK_DISABLED", "TRUE")]), None);
    assert_eq!(url(&[ENDPOINT, ("OTEL_TRACES_EXPORTER", "none")]), None);
    assert_eq!(url(&[ENDPOINT]).unwrap(), "http://127.0.0.1:4318/v1/traces");
    assert_eq!(url(&[(ENDPOINT.0, "https://c.test/otlp/")]).unwrap(), "https://c.test/otlp/v1/traces");
    let whole = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "https://c.test/in");
    assert_eq!(read(&[ENDPOINT, whole]).unwrap().unwrap().url.as_str(), whole.1);

    let config = read(&[
        ENDPOINT,
        ("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Basic%20YQ==, x-team = a b,"),
        ("OTEL_RESOURCE_ATTRIBUTES", "service.name=loses,region=eu%2Cwest"),
        ("OTEL_SERVICE_NAME", "wins"),
    ]);
    let Config { headers, resource, captures_content, .. } = config.unwrap().unwrap();
    assert!(headers["authorization"] == "Basic YQ==" && headers["x-team"] == "a b");
    assert_eq!((&*resource["service.name"], &*resource["region"]), ("wins", "eu,west"));
    assert!(!captures_content);
}

#[test]
fn a_bad_setting_is_named_and_never_quoted() {
    for bad in [
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "secret.test:4318"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "Bearer secret"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "key=secret%0D%0Ahost: other"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "5s"),
        ("OTEL_TRACES_SAMPLER", "xray"),
    ] {
        let error = read(&[ENDPOINT, bad]).err().unwrap();
        assert!(error.starts_with(bad.0) && !error.contains("secret"), "{error}");
    }
}

#[tokio::test]
async fn a_turn_and_its_tasks_are_sampled_together() {
    let settings =
        [ENDPOINT, ("OTEL_TRACES_SAMPLER", "parentbased_traceidratio"), ("OTEL_TRACES_SAMPLER_ARG", "0.25")];
    let tracer = Tracer::from_secrets(&SecretMap::from_iter(settings), "agent", Clock::System).await;
    let root = SessionId::new("chat:1");
    let is_sampled = |nth: &u32| {
        let turn = TurnId::new(nth.to_string());
        let is_sampled = tracer.turn(&root, &turn, &[]).is_some();
        let task = tracer.turn(&root.child(&TaskId::new("task_1")), &TurnId::new("own"), &[turn]);
        assert_eq!(task.is_some(), is_sampled);
        is_sampled
    };
    assert!((200..300).contains(&(0..1000).filter(is_sampled).count()));
}

/// A collector that answers with each of `statuses` in turn, and keeps what it was sent.
struct Rig {
    tracer: Tracer,
    requests: Arc<Mutex<Vec<(HeaderMap, Bytes)>>>,
}

impl Rig {
    async fn new(statuses: &[u16]) -> Self {
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let (seen, statuses) = (requests.clone(), Arc::new(Mutex::new(VecDeque::from(statuses.to_vec()))));
        let take = move |headers: HeaderMap, body: Bytes| async move {
            seen.lock().unwrap().push((headers, body));
            StatusCode::from_u16(statuses.lock().unwrap().pop_front().unwrap_or(200)).unwrap()
        };
        let router = axum::Router::new().route("/v1/traces", axum::routing::post(take));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, router).into_future());
        let secrets = SecretMap::from_iter([
            (ENDPOINT.0, &*url),
            ("OTEL_EXPORTER_OTLP_HEADERS", "x-key=k"),
            ("OTEL_EXPORTER_OTLP_TIMEOUT", "60000"),
        ]);
        Self {
            tracer: Tracer::from_secrets(&secrets, "agent", Clock::simulated(Timestamp(0))).await,
            requests,
        }
    }

    fn end(&self, name: &str) {
        let turn = TurnTrace::new(&SessionId::new("chat:1"), &TurnId::new("turn"), &[]);
        self.tracer.end(&turn.part(name.to_owned(), Kind::Client, Timestamp(1)), Timestamp(2));
    }

    /// Lets time pass and flushes. Gives which of the spans `alpha` and `beta` each request so far has held.
    async fn flush_after(&self, seconds: u64) -> Vec<Vec<&'static str>> {
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(seconds)).await;
        tokio::time::resume();
        self.tracer.flush().await;
        let names = |(_, body): &(_, Bytes)| {
            let body = String::from_utf8_lossy(body);
            ["alpha", "beta"].into_iter().filter(|name| body.contains(name)).collect()
        };
        self.requests.lock().unwrap().iter().map(names).collect()
    }
}

#[tokio::test]
async fn a_collector_that_fails_is_left_alone_and_then_gets_what_waited() {
    let rig = Rig::new(&[503]).await;
    rig.end("alpha");
    assert_eq!(rig.flush_after(0).await, [["alpha"]]);
    rig.end("beta");
    assert_eq!(rig.flush_after(0).await, [["alpha"]]);
    assert_eq!(rig.flush_after(6).await, [vec!["alpha"], vec!["alpha", "beta"]]);
    assert_eq!(rig.flush_after(600).await.len(), 2);
    let (headers, _) = &rig.requests.lock().unwrap()[0];
    assert!(headers["x-key"] == "k" && headers["content-type"] == "application/x-protobuf");
}

#[tokio::test]
async fn spans_that_were_refused_are_not_sent_again() {
    let rig = Rig::new(&[400]).await;
    rig.end("alpha");
    rig.flush_after(0).await;
    rig.end("beta");
    assert_eq!(rig.flush_after(0).await, [["alpha"]], "the refusal began no pause");
    assert_eq!(rig.flush_after(6).await, [["alpha"], ["beta"]]);
}

#[tokio::test]
async fn only_so_much_waits() {
    let rig = Rig::new(&[]).await;
    (0..10).for_each(|_| rig.end(&"x".repeat(WAITING_MAX_BYTES / 4)));
    rig.flush_after(0).await;
    assert!((WAITING_MAX_BYTES / 2..WAITING_MAX_BYTES).contains(&rig.requests.lock().unwrap()[0].1.len()));
}
