use std::sync::Arc;

use futures::FutureExt;
use threadline_agent::Agent;
use threadline_channel::delivery::{Http, Services, SetupError, Threads, Transport, keep_only};
use threadline_ports::{Blobs, PortError, Queue, Received, Secrets, Table, Timers, consume};
use threadline_protocol::{SessionId, Timestamp, wire};
use threadline_telemetry::Tracer;
use url::Url;

use crate::calls;
use crate::channels::{Connectors, Deliverers};
use crate::engine::Engine;
use crate::network::Network;
use crate::renderer::Extensions;

/// What delivery needs from the world.
#[derive(Clone)]
pub struct Ports {
    pub threads: Table,
    pub deliveries: Arc<dyn Queue>,
    pub turns: Arc<dyn Queue>,
    pub timers: Arc<dyn Timers>,
    pub blobs: Arc<dyn Blobs>,
    pub secrets: Arc<dyn Secrets>,
    /// Where browsers reach the stack, for OAuth redirects.
    pub public_url: Option<Url>,
    /// A runtime that is the only worker passes its start time, so that it need not wait out the
    /// leases of its previous life.
    pub leases_void_before: Option<Timestamp>,
    pub transport: Option<Transport>,
}

/// The delivery function. A process makes one, and any number may run side by side, since everything that
/// matters is in the threads table.
pub struct Delivery {
    channels: Deliverers,
    engine: Engine,
    deliveries: Arc<dyn Queue>,
}

impl Delivery {
    /// Checks each channel's settings, and calls none of them.
    pub async fn new(
        channels: Connectors,
        agent: Arc<Agent>,
        extensions: Extensions,
        ports: Ports,
    ) -> Result<Self, SetupError> {
        let Ports {
            threads: table,
            deliveries,
            turns,
            timers,
            blobs,
            secrets,
            public_url,
            leases_void_before,
            transport,
        } = ports;
        let threads = Threads { table, session_lifetime: agent.turns.session_lifetime, leases_void_before };
        let http = match transport {
            Some(transport) => Http(Arc::new(transport)),
            None => Http(Arc::new(Network::default())),
        };
        let tracer = Tracer::from_secrets(&*secrets, &agent.name, threads.table.clock).await;
        let extensions = Arc::new(extensions);
        let services = Services {
            agent,
            threads: threads.clone(),
            blobs,
            secrets,
            http,
            public_url,
            rendering: extensions.clone(),
        };
        Ok(Self {
            channels: Deliverers::connect(channels, services).await?,
            engine: Engine { threads, turns, timers, extensions, tracer },
            deliveries,
        })
    }

    /// Handles a batch from the deliveries queue, and gives the ids to report as failed. Each of those is
    /// already hidden until its retry is due.
    pub async fn deliver(&self, batch: Vec<Received>, deadline: Timestamp) -> Vec<String> {
        let deliver = |group| self.engine.deliver(&self.channels, group, deadline).boxed();
        consume(&*self.deliveries, batch, |body| wire::decode(body), deliver).await
    }

    /// Sends the spans that are waiting. Call it before the process may be frozen.
    pub async fn flush_traces(&self) {
        self.engine.tracer.flush().await;
    }

    /// Answers a call from another function.
    pub async fn invoke(&self, payload: &[u8]) -> String {
        calls::handle(&self.channels, payload).boxed().await
    }
}

/// Removes everything that the threads table holds about these sessions. Their messages stay where they are.
pub async fn forget(channels: Connectors, threads: &Table, sessions: &[&SessionId]) -> Result<(), PortError> {
    for channel in channels {
        let own = sessions.iter().filter(|session| session.channel() == channel.settings().name());
        channel.forget(threads, &own.map(|session| session.root()).collect::<Vec<_>>()).await?;
    }
    for session in sessions {
        threads.delete_partition(session.root().as_str()).await?;
    }
    Ok(())
}

/// As [`forget`], for a session that goes on. What its channel needs in order to find the thread is kept.
pub async fn forget_content(
    channels: Connectors,
    threads: &Table,
    session: &SessionId,
) -> Result<(), PortError> {
    let channel = channels.iter().find(|channel| channel.settings().name() == session.channel());
    keep_only(threads, session, channel.map_or(&[], |channel| channel.locating_fields())).await
}
