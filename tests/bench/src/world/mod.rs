//! Everything around an agent, on one loopback port: Slack, Telegram, a model, a tool and an MCP server.
//! It does as little as it can, so that it is never what is measured, and it judges every post.

mod events;
mod job;
mod model;
mod slack;
mod telegram;
#[cfg(test)]
mod tests;
mod tools;

use std::collections::{HashMap, HashSet};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use axum::Router;
use axum::body::Bytes;
use axum::extract::DefaultBodyLimit;
use axum::routing::{any, get, post};
use axum::serve::ListenerExt;
use parking_lot::{Mutex, MutexGuard};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::AbortHandle;

pub(crate) use self::events::{
    BOT_USER, CHANNEL, PERSON, SIGNING_SECRET, envelope, signed_headers, unix_secs,
};
pub(crate) use self::job::{Job, Progress, Script};

/// Stops accepting connections when dropped.
pub(crate) struct Server(AbortHandle);

impl Server {
    /// `router` is given the server's address.
    pub(crate) async fn start(router: impl FnOnce(String) -> Router) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let router = router(format!("http://{}", listener.local_addr()?)).layer(DefaultBodyLimit::disable());
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        Ok(Self(tokio::spawn(axum::serve(listener, router.into_make_service()).into_future()).abort_handle()))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub(crate) struct World {
    pub url: String,
    pub slack_latency: Duration,
    state: Mutex<State>,
    fault: watch::Sender<Option<String>>,
}

#[derive(Default)]
pub(crate) struct State {
    pub last_model_request: Bytes,
    pub slack_calls: usize,
    pub mcp_tools: usize,
    last_id: u64,
    jobs: HashMap<u64, Arc<Job>>,
    threads: HashMap<String, slack::Thread>,
    /// The thread of each card, by the card's `ts`.
    cards: HashMap<String, String>,
    /// The threads in which Stop was pressed, until its note is posted.
    stopped: HashSet<String>,
    files: HashMap<String, Bytes>,
    keys_looked_up: HashSet<String>,
}

impl World {
    pub(crate) async fn serve(slack_latency: Duration) -> Result<(Arc<Self>, Server)> {
        let mut world = None;
        let server = Server::start(|url| {
            let fault = watch::Sender::new(None);
            let world = world.insert(Arc::new(Self { url, slack_latency, state: Mutex::default(), fault }));
            Router::new()
                .route("/v1/chat/completions", post(model::complete))
                .route("/api/{method}", any(slack::call))
                .route("/api/files/{id}", get(slack::download).post(slack::upload))
                .route("/tools/lookup", post(tools::lookup))
                .route("/mcp", post(tools::mcp))
                .route("/{bot}/{method}", post(telegram::call))
                .with_state(world.clone())
        })
        .await?;
        Ok((world.expect("the router was built"), server))
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub(crate) fn next_id(&self) -> u64 {
        let mut state = self.state();
        state.last_id += 1;
        state.last_id
    }

    /// All have one length, so they sort as text.
    pub(crate) fn next_ts(&self) -> String {
        let id = self.next_id();
        format!("{}.{:06}", unix_secs() + id / 1_000_000, id % 1_000_000)
    }

    /// `place` is where the answer belongs: a thread's root `ts`, or a chat's id.
    pub(crate) fn add_job(&self, script: Script, place: String, expected: Vec<String>) -> Arc<Job> {
        let job = Arc::new(Job { id: self.next_id(), script, place, expected, progress: Default::default() });
        self.state().jobs.insert(job.id, job.clone());
        job
    }

    /// The job whose id follows the last `mark` in `text`.
    fn job_named(&self, mark: &str, text: &str) -> Option<Arc<Job>> {
        let id = text[text.rfind(mark)? + mark.len()..].split(|c: char| !c.is_ascii_digit()).next()?;
        self.state().jobs.get(&id.parse().ok()?).cloned()
    }

    /// Takes a post as an answer. It must be one, word for word, in the right place, for the first time.
    fn judge(&self, place: &str, text: &str) {
        let opening: String = text.chars().take(200).collect();
        let Some(job) = self.job_named(job::ANSWER, &opening) else {
            return self.fail(format!("something other than an answer was posted: {opening:?}"));
        };
        let mark = job.answer_mark();
        if job.place != place {
            self.fail(format!("{mark} was posted in {place}, not in {}", job.place));
        } else if text != job.answer() {
            self.fail(format!("{mark} was changed on its way, to {} bytes: {opening:?}", text.len()));
        } else if job.progress.borrow().answered.is_some() {
            self.fail(format!("{mark} was posted twice"));
        } else {
            job.progress.send_modify(|progress| progress.answered = Some(Instant::now()));
        }
    }

    fn fail(&self, fault: String) {
        self.fault.send_modify(|first| _ = first.get_or_insert(fault));
    }

    pub(crate) fn verdict(&self) -> Result<()> {
        self.fault.borrow().clone().map_or(Ok(()), |fault| Err(anyhow!(fault)))
    }

    pub(crate) async fn first_fault(&self) -> anyhow::Error {
        let mut faults = self.fault.subscribe();
        let fault = faults.wait_for(Option::is_some).await.ok().and_then(|fault| fault.clone());
        anyhow!(fault.unwrap_or_default())
    }
}
