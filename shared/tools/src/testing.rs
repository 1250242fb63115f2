//! An agent's tools over the local ports, called the way that the runner calls them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::TryStreamExt;
use serde_json::{Value, json};
use threadline_agent::Agent;
use threadline_channel::Channels;
use threadline_channel::calls::{Call, DeliveryError, Envelope};
use threadline_local_ports::{LocalInvoke, LocalPorts};
use threadline_ports::{Clock, ENCRYPTION_KEY, SecretMap, random_token};
use threadline_protocol::{Audience, Origin, Principal, SessionId, Timestamp, wire};
use threadline_sandbox::Sandbox;
use threadline_slack::calls::Call as SlackCall;
use tokio_util::sync::CancellationToken;

use crate::{Invocation, Plan, Services, Tool, ToolContext, ToolError, Toolkit};

pub(crate) const CHANNELS: Channels = Channels(&[&threadline_slack::Slack]);

/// A call that a tool made of delivery.
pub(crate) enum Asked {
    Common(Call),
    Slack(SlackCall),
}

pub(crate) const API_KEY: &str = "key-0123456789";

pub(crate) fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() }
}

/// Serves on a free loopback port, and gives the origin.
pub(crate) async fn serve(router: axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move { axum::serve(listener, router).await });
    origin
}

/// Moves the clock on at once. Sockets need it to run between times.
pub(crate) async fn skip(time: Duration) {
    tokio::time::pause();
    tokio::time::advance(time).await;
    tokio::time::resume();
}

/// A PDF with one page for each text. It is all ASCII, as some PDFs are.
pub(crate) fn pdf(pages: &[&str]) -> String {
    let kids: String = (0..pages.len()).map(|page| format!("{} 0 R ", 4 + 2 * page)).collect();
    let mut objects = vec![
        "<< /Type /Catalog /Pages 2 0 R >>".to_owned(),
        format!("<< /Type /Pages /Kids [{kids}] /Count {} >>", pages.len()),
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>".to_owned(),
    ];
    for text in pages {
        let (stream, number) = (format!("BT /F1 12 Tf 72 700 Td ({text}) Tj ET"), objects.len() + 2);
        let page = "/Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Resources << /Font << /F1 3 0 R >> >>";
        objects.push(format!("<< {page} /Contents {number} 0 R >>"));
        objects.push(format!("<< /Length {} >>\nstream\n{stream}\nendstream", stream.len()));
    }
    let (mut file, mut index) = ("%PDF-1.4\n".to_owned(), "0000000000 65535 f \n".to_owned());
    for (number, object) in (1..).zip(&objects) {
        index += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    let (count, start) = (objects.len() + 1, file.len());
    format!(
        "{file}xref\n0 {count}\n{index}trailer\n<< /Size {count} /Root 1 0 R >>\nstartxref\n{start}\n%%EOF\n"
    )
}

/// A call by `user` in a thread of a Slack channel. A channel whose id starts with `C` is public.
pub(crate) fn by(user: &str, channel: &str, thread: &str) -> Invocation {
    let session = SessionId::new(format!("slack:default:T1:{channel}:{thread}"));
    Invocation {
        workspace: session.clone(),
        session,
        caller: Principal::new(format!("slack:T1:{user}")),
        audience: if channel.starts_with('C') { Audience::Public } else { Audience::Private },
        idempotency_key: random_token(),
        responses: Vec::new(),
        personal: false,
        is_shared: false,
        action_token: None,
        given_links: Vec::new(),
        origin: Origin::Person,
        is_outsider: false,
        approved_by: None,
        in_program: false,
    }
}

pub(crate) fn ana() -> Invocation {
    by("UANA", "C1", "100.1")
}

/// Someone else in Ana's thread.
pub(crate) fn ben() -> Invocation {
    by("UBEN", "C1", "100.1")
}

/// For [`Rig::deliver`]. Channels with `SHARED` in their ids are shared with another organisation, `UGUEST` and
/// `UOUT` are not members, and nothing can be found out about `CDARK` or `UDARK`.
pub(crate) fn who_reads(call: &Asked, _: usize) -> Result<Value, DeliveryError> {
    match call {
        Asked::Common(Call::IsShared { session }) if !session.as_str().contains("CDARK") => {
            Ok(json!(session.as_str().contains("SHARED")))
        }
        Asked::Common(Call::Standing { person, .. }) => match person.as_str().rsplit(':').next() {
            Some("UGUEST") => Ok(json!("guest")),
            Some("UOUT") => Ok(json!("outsider")),
            Some("UDARK") => Err(DeliveryError::Rejected("missing_scope".into())),
            _ => Ok(json!("member")),
        },
        _ => Err(DeliveryError::NoToken),
    }
}

pub(crate) fn failure<T: std::fmt::Debug>(result: Result<T, ToolError>) -> String {
    match result {
        Err(ToolError::Failed(text)) => text,
        other => panic!("expected a failure, got {other:?}"),
    }
}

#[track_caller]
pub(crate) fn assert_has(text: impl AsRef<str>, part: &str) {
    assert!(
        text.as_ref().contains(part),
        "no {part:?} in {:?}",
        threadline_protocol::text::clip(text.as_ref(), 2_000)
    );
}

pub(crate) struct Rig {
    pub(crate) local: LocalPorts,
    pub(crate) services: Arc<Services>,
    pub(crate) agent: Arc<Agent>,
    pub(crate) toolkit: Toolkit,
}

impl Rig {
    /// An agent with these settings and other files.
    pub(crate) fn new(settings: &str, files: &[(&str, &str)]) -> Self {
        let settings = format!("[model]\nprovider = \"demo\"\n{settings}");
        let basics = [("agent.toml", settings.as_str()), ("instructions.md", "Help.")];
        let files = basics.iter().chain(files).map(|(path, text)| (*path, text.to_string()));
        let agent = Arc::new(Agent::from_files(files, &CHANNELS.settings()).unwrap());
        let local = LocalPorts::in_memory(Clock::simulated(Timestamp(1_800_000_000_000)));
        let unanswered = |_| async { Ok(wire::encode(&Err::<(), _>(DeliveryError::NoToken))) };
        let sandbox = Sandbox::local(local.blobs.clone(), local.clock);
        let run_job = move |payload: String| {
            let sandbox = sandbox.clone();
            async move { Ok(sandbox.invoke(payload.as_bytes()).await) }
        };
        let services = Services {
            transport: None,
            background: Default::default(),
            channels: CHANNELS,
            table: local.sessions.clone(),
            blobs: local.blobs.clone(),
            timers: local.timers.clone(),
            delivery: Arc::new(LocalInvoke::new("delivery", &local.probe, unanswered)),
            machines: None,
            sandbox: Arc::new(LocalInvoke::new("sandbox", &local.probe, run_job)),
            secrets: Arc::new(SecretMap::from_iter([("API_KEY", API_KEY), (ENCRYPTION_KEY, "test")])),
            public_url: Some("http://127.0.0.1:1/".parse().unwrap()),
        };
        Self { local, services: Arc::new(services), toolkit: Toolkit::new(CHANNELS, &agent), agent }
    }

    /// Another process: the same storage, and nothing else.
    pub(crate) fn other_process(&self) -> Self {
        let toolkit = Toolkit::new(CHANNELS, &self.agent);
        Self {
            local: self.local.clone(),
            services: self.services.clone(),
            agent: self.agent.clone(),
            toolkit,
        }
    }

    /// Stands in for the delivery function, and gives the calls that it gets.
    pub(crate) fn deliver(
        &mut self,
        answer: impl Fn(&Asked, usize) -> Result<Value, DeliveryError> + Send + Sync + 'static,
    ) -> Arc<Mutex<Vec<Asked>>> {
        let calls = Arc::new(Mutex::new(Vec::new()));
        let seen = calls.clone();
        let handle = move |payload| {
            let call = match wire::decode(payload).unwrap() {
                Envelope::Common(call) => Asked::Common(call),
                Envelope::Own { call, .. } => Asked::Slack(serde_json::from_value(call).unwrap()),
            };
            let mut seen = seen.lock().unwrap();
            let answer = wire::encode(&answer(&call, seen.len()));
            seen.push(call);
            std::future::ready(Ok(answer))
        };
        Arc::make_mut(&mut self.services).delivery =
            Arc::new(LocalInvoke::new("delivery", &self.local.probe, handle));
        calls
    }

    pub(crate) fn context(&self, call: &Invocation) -> ToolContext {
        ToolContext::new(call.clone(), self.services.clone(), CancellationToken::new())
    }

    pub(crate) fn tool(&self, name: &str) -> Tool {
        self.toolkit.tools().into_iter().find(|tool| tool.spec().name == name).expect(name)
    }

    pub(crate) async fn plan(&self, call: &Invocation, name: &str, input: Value) -> Result<Plan, ToolError> {
        self.tool(name).plan(&input, &self.context(call)).await
    }

    pub(crate) async fn call(
        &self,
        call: &Invocation,
        name: &str,
        input: Value,
    ) -> Result<String, ToolError> {
        let (tool, context) = (self.tool(name), self.context(call));
        tool.plan(&input, &context).await?;
        Ok(tool.run(input, context).await?.0)
    }

    pub(crate) async fn json(&self, call: &Invocation, name: &str, input: Value) -> Value {
        serde_json::from_str(&self.call(call, name, input).await.unwrap()).unwrap()
    }

    /// A run's result or failure as the model reads it, and whether it is the caller's own.
    pub(crate) async fn outcome(&self, call: &Invocation, name: &str, input: Value) -> (String, bool) {
        let context = self.context(call);
        let result = self.tool(name).run(input, context.clone()).await;
        (result.map_or_else(|error| failure::<()>(Err(error)), |output| output.0), context.is_personal())
    }

    /// Every item of the table, as text.
    pub(crate) async fn stored(&self) -> String {
        format!("{:?}", self.services.table.database.scan(("", "")).try_collect::<Vec<_>>().await.unwrap())
    }
}
