use std::sync::Arc;

use threadline_channel::Channels;
use threadline_ports::{Blobs, Invoke, Machines, Queue, Secrets, Table, Timers};
use url::Url;

/// Everything outside the turn function. It has no way to a bot token or to the threads table.
#[derive(Clone)]
pub struct Ports {
    /// Its clock tells the time.
    pub sessions: Table,
    /// The turns and timers queues, for changing the visibility of their messages.
    pub turns: Arc<dyn Queue>,
    pub timers_queue: Arc<dyn Queue>,
    pub runs: Arc<dyn Queue>,
    pub deliveries: Arc<dyn Queue>,
    pub timers: Arc<dyn Timers>,
    pub blobs: Arc<dyn Blobs>,
    pub delivery: Arc<dyn Invoke>,
    pub sandbox: Arc<dyn Invoke>,
    /// Needed only by an agent with `[sandbox] backend = "machine"`.
    pub machines: Option<Arc<dyn Machines>>,
    pub secrets: Arc<dyn Secrets>,
    /// Where a browser reaches ingress, for OAuth callbacks. Ends in `/`.
    pub public_url: Option<Url>,
    pub transport: Option<threadline_tools::Transport>,
}

impl Ports {
    pub(crate) fn for_tools(&self, channels: Channels) -> threadline_tools::Services {
        threadline_tools::Services {
            channels,
            table: self.sessions.clone(),
            blobs: self.blobs.clone(),
            timers: self.timers.clone(),
            delivery: self.delivery.clone(),
            sandbox: self.sandbox.clone(),
            machines: self.machines.clone(),
            secrets: self.secrets.clone(),
            public_url: self.public_url.clone(),
            transport: self.transport.clone(),
            background: Default::default(),
        }
    }
}

#[cfg(test)]
impl Ports {
    pub(crate) fn of_local(
        local: &threadline_local_ports::LocalPorts,
        delivery: impl Invoke + 'static,
    ) -> Self {
        Self {
            sessions: local.sessions.clone(),
            turns: local.turns.clone(),
            timers_queue: local.timers.clone(),
            runs: local.runs.clone(),
            deliveries: local.deliveries.clone(),
            timers: local.timers.clone(),
            blobs: local.blobs.clone(),
            delivery: Arc::new(delivery),
            sandbox: Arc::new(threadline_local_ports::LocalInvoke::new("sandbox", &local.probe, |_| async {
                Err(threadline_ports::PortError::outage("Invoke", "these tests have no sandbox"))
            })),
            machines: None,
            secrets: Arc::new(threadline_ports::SecretMap::default()),
            public_url: None,
            transport: None,
        }
    }
}
