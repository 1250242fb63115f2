//! `mocks/NAME.toml`: a made-up HTTP service on 127.0.0.1, for an agent's tools to call under `threadline dev`.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use axum::Router;
use axum::extract::State;
use axum::middleware::from_fn;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, Method, StatusCode, Uri, header};
use parking_lot::Mutex;
use serde_json::Value;
use threadline_agent::{Field, LoadError, Table};
use threadline_simulator::same_origin;
use tokio::net::TcpListener;

const FOLDER: &str = "mocks";
const METHODS: [&str; 6] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"];
const CALLBACK_HEADER: &str = "threadline-callback-url";
const CALLBACK_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
enum MockError {
    #[error(transparent)]
    Invalid(#[from] LoadError),
    #[error("{}: cannot be read: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{}: cannot listen on port {port} ({cause}): stop what is using it, or change the port there and in the tools", path.display())]
    Listen { path: PathBuf, port: u16, cause: io::Error },
}

struct Route {
    method: &'static str,
    path: String,
    /// It answers only while the mock is in this state.
    when: Option<String>,
    /// The state that it puts the mock in.
    then: Option<String>,
    status: StatusCode,
    body: Body,
    /// What to send to the request's callback address, and how much later.
    callback: Option<(Body, Duration)>,
}

#[derive(Clone, Default)]
struct Body {
    text: String,
    media_type: String,
}

struct Mock {
    path: PathBuf,
    state: Mutex<Option<String>>,
}

/// Starts the mocks beside an agent's folder, and gives a line about each. The agent can run without them, so a
/// mistake in one stops nothing else.
pub(crate) async fn start_all(agent_dir: &Path) -> String {
    let mut lines = String::new();
    for path in files(agent_dir) {
        lines += &match start(path.clone()).await {
            Ok(url) => format!("\n  Mock: {} is at {url}", path.display()),
            Err(error) => format!("\n  Mock not started: {}", error.to_string().replace('\n', "\n    ")),
        };
    }
    lines
}

fn files(agent_dir: &Path) -> Vec<PathBuf> {
    let is_mock = |path: &PathBuf| {
        let is_hidden = path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(['.', '#']));
        !is_hidden && path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
    };
    let entries = fs::read_dir(crate::folder_beside(agent_dir, FOLDER)).into_iter().flatten().flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.path()).filter(is_mock).collect();
    files.sort();
    files
}

/// Serves a mock until tokio's runtime ends, and gives its address.
async fn start(path: PathBuf) -> Result<String, MockError> {
    let (port, _) = read(&path)?;
    let cannot_listen = |cause| MockError::Listen { path: path.clone(), port, cause };
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(cannot_listen)?;
    let url = format!("http://{}", listener.local_addr().map_err(cannot_listen)?);
    let mock = Arc::new(Mock { path, state: Mutex::default() });
    let router = Router::new().fallback(answer).layer(from_fn(same_origin)).with_state(mock);
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(url)
}

/// The file is read for each request, so an edit takes effect at once. The body is taken only to drain it.
async fn answer(
    State(mock): State<Arc<Mock>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    _: bytes::Bytes,
) -> Response {
    let routes = match read(&mock.path) {
        Ok((_, routes)) => routes,
        Err(error) => return (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    };
    let state = mock.state.lock().clone();
    let fitting = routes
        .into_iter()
        .filter(|it| it.method == method.as_str() && (it.when.is_none() || it.when == state));
    let mut matches = fitting.filter_map(|route| Some((captures(&route.path, uri.path())?, route)));
    let Some((captures, route)) = matches.next() else {
        return (StatusCode::NOT_FOUND, format!("The mock has no route for {method} {}.", uri.path()))
            .into_response();
    };
    let fill = |body: Body| Body {
        text: captures.iter().fold(body.text, |text, (name, value)| text.replace(name, value)),
        ..body
    };
    let advance = move || {
        if route.then.is_some() {
            *mock.state.lock() = route.then;
        }
    };
    match route.callback.zip(headers.get(CALLBACK_HEADER).and_then(|url| url.to_str().ok())) {
        Some(((result, delay), url)) => {
            let Body { text, media_type } = fill(result);
            let request =
                threadline_net::client().post(url).header(header::CONTENT_TYPE, media_type).body(text);
            tokio::spawn(async move {
                tokio::time::sleep(delay).await;
                advance();
                if let Err(error) = request.timeout(CALLBACK_TIMEOUT).send().await {
                    tracing::warn!(cause = threadline_net::describe(error), "a mock could not call back");
                }
            });
        }
        None => advance(),
    }
    let Body { text, media_type } = fill(route.body);
    (route.status, [(header::CONTENT_TYPE, media_type)], text).into_response()
}

/// What each `{name}` of a route's path stands for, as the request wrote it, if the path is the route's.
fn captures(pattern: &str, path: &str) -> Option<BTreeMap<String, String>> {
    let [wanted, given] = [pattern, path].map(|path| path.trim_matches('/').split('/').collect::<Vec<_>>());
    let mut captures = BTreeMap::new();
    for (wanted, given) in wanted.iter().zip(&given) {
        if wanted.starts_with('{') && wanted.ends_with('}') {
            captures.insert((*wanted).to_owned(), given.replace('"', "%22").replace('\\', "%5C"));
        } else if wanted != given {
            return None;
        }
    }
    (wanted.len() == given.len()).then_some(captures)
}

fn read(path: &Path) -> Result<(u16, Vec<Route>), MockError> {
    let bytes = fs::read(path).map_err(|cause| MockError::Unreadable { path: path.to_owned(), cause })?;
    let folder = path.parent().unwrap_or(path);
    Ok(Table::read_toml(&path.display().to_string(), bytes, |table| {
        let port = table.require("port", "4010").and_then(|port| port.count(0..=u16::MAX.into()));
        (port.unwrap_or_default() as u16, table.list("routes", |it| it.table(|table| route(table, folder))))
    })?)
}

fn route(table: &Table<'_>, folder: &Path) -> Option<Route> {
    let delay = Duration::from_secs(table.count("callback_seconds", 0..=86_400).unwrap_or(0));
    let callback = table.get("callback").map(|result| (body(result), delay));
    let status = table.count("status", 200..=599).unwrap_or(if callback.is_some() { 202 } else { 200 });
    let body = match (table.get("body"), table.get("file")) {
        (Some(_), Some(file)) => file.reject("cannot go with `body`"),
        (None, Some(file)) => file_body(file, folder),
        (given, None) => given.map(body),
    };
    Some(Route {
        method: table.get("method").and_then(|method| method.word(&METHODS)).unwrap_or("GET"),
        when: table.text("when"),
        then: table.text("then"),
        status: StatusCode::from_u16(status as u16).expect("the range was checked"),
        body: body.unwrap_or_else(|| Body { media_type: "text/plain".into(), ..Body::default() }),
        callback,
        // It comes last, so that every key has been asked for before the `?` can leave.
        path: table.require("path", "\"/orders/{id}\"")?.text()?,
    })
}

fn body(field: &Field<'_>) -> Body {
    match field.to_json() {
        Value::String(text) => Body { text, media_type: "text/plain; charset=utf-8".into() },
        json => Body { text: json.to_string(), media_type: "application/json".into() },
    }
}

fn file_body(field: &Field<'_>, folder: &Path) -> Option<Body> {
    let path = folder.join(field.text()?);
    match fs::read_to_string(&path) {
        Ok(text) => {
            Some(Body { text, media_type: mime_guess::from_path(path).first_or_text_plain().to_string() })
        }
        Err(cause) => field.reject(format!("cannot be read as text: {cause}")),
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;

    const SHIPPING: &str = r#"
port = 0
[[routes]]
path = "/orders/{id}"
when = "shipped"
body = { id = "{id}", state = "shipped" }
[[routes]]
path = "/orders/{id}"
body = "{id} is open"
[[routes]]
method = "post"
path = "/orders/{id}/ship"
callback = "{id} has left"
then = "shipped"
"#;

    #[tokio::test]
    async fn a_mock_answers_by_its_state_calls_back_and_takes_up_edits() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("mocks/Shop.TOML");
        fs::create_dir(path.parent().unwrap()).unwrap();
        fs::write(&path, SHIPPING).unwrap();
        let (url, client) =
            (start(files(&root.path().join("agent")).remove(0)).await.unwrap(), threadline_net::client());
        let get = async |path: &str| {
            let response = client.get(format!("{url}{path}")).send().await.unwrap();
            format!("{} {}", response.status().as_u16(), response.text().await.unwrap())
        };
        assert_eq!(get("/orders/7?full=1").await, "200 7 is open");
        assert_eq!(get("/orders/7/ship").await, "404 The mock has no route for GET /orders/7/ship.");

        let (results, mut received) = mpsc::unbounded_channel();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let address = format!("http://{}/", listener.local_addr().unwrap());
        let receiver = Router::new().fallback(async move |result: String| results.send(result).unwrap());
        tokio::spawn(axum::serve(listener, receiver).into_future());
        let order = client.post(format!("{url}/orders/7/ship")).header(CALLBACK_HEADER, address);
        assert_eq!(order.send().await.unwrap().status(), 202);
        assert_eq!(received.recv().await.unwrap(), "7 has left");
        assert_eq!(get("/orders/7").await, r#"200 {"id":"7","state":"shipped"}"#);

        fs::write(&path, SHIPPING.replace("when", "wen")).unwrap();
        assert!(
            get("/orders/7")
                .await
                .ends_with("Shop.TOML:5: unknown key `wen` in [routes]; did you mean `when`?")
        );
    }
}
