//! `threadline dev`: the runtime on 127.0.0.1, with its state in a folder.

mod cases;
mod channels;
mod data;
mod delays;
mod demo;
mod env_file;
mod error;
mod explanations;
mod page;
mod reload;
mod reminders;
mod routes;
mod socket_mode;

use std::io::Write;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;

use axum::middleware::from_fn;
use axum::serve::ListenerExt;
use channels::SlackMode;
use data::DataDir;
use env_file::Refresher;
use explanations::Recipient;
use threadline_agent::Agent;
use threadline_aws::logging;
use threadline_ports::ENCRYPTION_KEY;
use threadline_ports::settings::base_url;
use threadline_simulator::{McpServer, Page, Slack, way_back};
use tokio::net::TcpListener;

use crate::channels::SETTINGS;
use crate::{Bubblewrap, Launch, Runtime, RuntimeOptions, Settings, mocks};

pub use data::{Purged, purge, storage_dir};
pub use env_file::EnvFile;
pub use error::DevError;

const PUBLIC_URL: &str = "THREADLINE_PUBLIC_URL";

#[derive(Clone)]
pub struct DevOptions {
    pub agent_dir: PathBuf,
    /// Whose overrides the agent gets, from its `environments/`.
    pub environment: Option<String>,
    /// Zero takes any free port.
    pub port: u16,
    pub data_dir: PathBuf,
    /// The environment and `.env`. The server reads no other.
    pub settings: Settings,
    /// Without this, the settings stay as they are until a restart.
    pub env_file: Option<EnvFile>,
    /// Without this, an agent that asks for a machine gets the embedded sandbox.
    pub machines: Option<Launch>,
    pub turn: threadline_turn::Extensions,
    pub delivery: threadline_delivery::Extensions,
}

/// Starts the server, prints its address, and serves until the process ends. It needs no orderly
/// shutdown. It is fastest on a current-thread runtime, where no message crosses between threads.
pub async fn serve(options: DevOptions) -> Result<(), DevError> {
    let recipient = Recipient::default();
    logging::init_text(options.settings.get(logging::LEVEL), explanations::layer(recipient.clone()))?;
    let agent_dir = options.agent_dir.clone();
    let server = start(options).await?;
    let mocks = mocks::start_all(&agent_dir).await;
    if let Some(page) = &server.page {
        recipient.get_or_init(|| page.clone());
    }
    // Nobody may be reading, which is no reason to stop.
    let _ = writeln!(std::io::stdout(), "{}{mocks}", server.greeting);
    std::future::pending().await
}

/// A running server. Dropping it stops the server and frees its data folder.
pub struct Server {
    /// The server's address, without a final slash.
    pub url: String,
    pub runtime: Arc<Runtime>,
    /// This is present when no real Slack is set up.
    pub simulator: Option<Slack>,
    page: Option<Page>,
    greeting: String,
    data: DataDir,
}

impl Drop for Server {
    fn drop(&mut self) {
        self.runtime.kill();
    }
}

/// As [`serve`], but it returns once the server is ready, prints nothing and sets up no log.
pub async fn start(options: DevOptions) -> Result<Server, DevError> {
    let DevOptions {
        agent_dir,
        environment,
        port,
        data_dir,
        mut settings,
        env_file,
        machines,
        turn,
        delivery,
    } = options;
    let agent = Agent::load_in(&agent_dir, environment.as_deref(), SETTINGS)?;
    let mode = channels::check(&agent, &settings)?;

    let cannot_listen = |error| DevError::listening(port, error);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(cannot_listen)?;
    let url = format!("http://{}", listener.local_addr().map_err(cannot_listen)?);

    let data = DataDir::open(data_dir)?;
    let local = data.local()?;
    delays::inject(&settings, &local.probe)?;
    if !settings.has(ENCRYPTION_KEY) {
        settings.set(ENCRYPTION_KEY, data.encryption_key()?);
    }
    let simulator =
        (mode == SlackMode::Simulated).then(|| page::simulator(&url, &data, &mut settings)).transpose()?;
    let source = demo::Source {
        agent_dir,
        environment,
        tracker: simulator.is_some().then(|| McpServer::tracker(&url)),
    };
    let agent = source.complete(agent);
    let sockets = socket_mode::connections(&agent, &settings)?;
    let greeting = channels::greeting(&agent, &settings, mode, &url);

    let public_url = Some(base_url(PUBLIC_URL, settings.get(PUBLIC_URL).unwrap_or(&url))?);
    let refresher = env_file.map(|file| Refresher::new(file, settings.clone()));
    let machines = machines.map(|launch| Arc::new(Bubblewrap::new(launch)) as _);
    let options = RuntimeOptions {
        turn,
        delivery,
        machines,
        public_url,
        ..RuntimeOptions::new(agent.clone(), local, settings)
    };
    let runtime = Arc::new(Runtime::start(options).await?);
    let page = simulator.as_ref().map(|slack| Page::new(slack.clone(), page::info(&agent)));
    let server = Server { url, runtime: runtime.clone(), simulator, page: page.clone(), greeting, data };

    let mut router = routes::router(runtime.clone());
    if let Some((slack, page)) = server.simulator.as_ref().zip(page.as_ref()) {
        page::grant_scopes(slack, &agent);
        slack.connect(runtime.endpoint());
        router = router.layer(from_fn(way_back)).merge(slack.router()).merge(page.router());
        router = router.merge(cases::router(runtime.clone(), slack.clone(), &source.agent_dir));
    }

    if let Some(tracker) = &source.tracker {
        router = router.merge(tracker.router());
    }

    let tasks = runtime.tasks();
    reload::watch(source, refresher, &server.data, runtime.clone(), server.simulator.clone().zip(page));
    runtime.run_schedules();
    tasks.spawn(data::sweep(runtime.local().clone()));
    for socket in sockets {
        tasks.spawn(socket.run(runtime.ingress().clone()));
    }
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    tasks.spawn(axum::serve(listener, router.into_make_service()).into_future());
    Ok(server)
}
