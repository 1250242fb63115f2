//! In-process stand-ins for the AWS services that Threadline uses, in memory or on disk.
//!
//! None but [`Bubblewrap`] opens a socket or starts a thread, so the rest run on tokio's paused clock. On disk,
//! whatever a call has confirmed survives `kill -9`. A [`Probe`] counts, delays and fails calls.

mod blobs;
mod bubblewrap;
#[cfg(test)]
mod contract;
mod dynamodb;
mod invoke;
mod probe;
mod queue;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;

use threadline_aws::DynamoDb;
use threadline_ports::{Clock, PortError, Table};

pub use blobs::LocalBlobs;
pub use bubblewrap::{Bubblewrap, Launch};
pub use invoke::LocalInvoke;
pub use probe::{Call, Counts, Fault, Injected, Probe, Service, Verdict};
pub use queue::{LocalQueue, QueueSpec};
pub use threadline_ports::SecretMap;

/// The tables, queues and blobs of one local stack. Clones share them.
#[derive(Clone)]
pub struct LocalPorts {
    pub clock: Clock,
    pub probe: Probe,
    pub sessions: Table,
    pub threads: Table,
    /// The SDK's clients under the two tables, for a test that comes between them and the database.
    pub raw_sessions: DynamoDb,
    pub raw_threads: DynamoDb,
    pub turns: Arc<LocalQueue>,
    pub runs: Arc<LocalQueue>,
    pub deliveries: Arc<LocalQueue>,
    /// Both the `Timers` port and the queue that timers arrive on.
    pub timers: Arc<LocalQueue>,
    pub blobs: Arc<LocalBlobs>,
    database: dynoxide::Database,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Files(#[from] std::io::Error),
    #[error(transparent)]
    Database(#[from] dynoxide::DynoxideError),
}

impl LocalPorts {
    pub fn in_memory(clock: Clock) -> Self {
        Self::open(None, None, clock).expect("memory needs no files")
    }

    /// Keeps everything in `dir`. Messages that were in flight when it was last used are visible at once.
    /// The caller must keep other processes out of `dir`.
    pub fn on_disk(dir: &Path, clock: Clock) -> Result<Self, OpenError> {
        std::fs::create_dir_all(dir)?;
        Self::open(Some(dir), Some(dir), clock)
    }

    /// The tables and blobs of a `dir` that another process may be using. The queues are empty
    /// ones in memory, which leaves that process's alone.
    pub fn beside(dir: &Path, clock: Clock) -> Result<Self, OpenError> {
        Self::open(Some(dir), None, clock)
    }

    fn open(dir: Option<&Path>, queues_dir: Option<&Path>, clock: Clock) -> Result<Self, OpenError> {
        let probe = Probe::default();
        let database = dynamodb::open(dir, clock)?;
        let table = |name| dynamodb::table(&database, name, &probe);
        let queue = |spec| LocalQueue::open(spec, queues_dir, clock, probe.clone()).map(Arc::new);
        let (raw_sessions, raw_threads) = (table("sessions")?, table("threads")?);
        Ok(Self {
            sessions: Table::new(raw_sessions.clone(), clock),
            threads: Table::new(raw_threads.clone(), clock),
            raw_sessions,
            raw_threads,
            turns: queue(QueueSpec::TURNS)?,
            runs: queue(QueueSpec::RUNS)?,
            deliveries: queue(QueueSpec::DELIVERIES)?,
            timers: queue(QueueSpec::TIMERS)?,
            blobs: Arc::new(LocalBlobs::new(dir.map(|dir| dir.join("blobs")), probe.clone())),
            clock,
            probe,
            database,
        })
    }

    pub fn queues(&self) -> [&Arc<LocalQueue>; 4] {
        [&self.turns, &self.runs, &self.deliveries, &self.timers]
    }

    /// Waits until every message has been handled, apart from timers that are not due yet.
    pub async fn idle(&self) {
        queue::idle(self.queues().map(Arc::as_ref)).await;
    }

    /// Rewrites the files, which otherwise keep the bytes of what was deleted. The database's log is removed
    /// when its last connection closes, so this takes the ports.
    pub fn purge(self) -> Result<(), OpenError> {
        self.queues().into_iter().try_for_each(|queue| queue.compact())?;
        Ok(self.database.vacuum()?)
    }

    /// Deletes expired items, as DynamoDB does in its own time, and returns how many. It blocks
    /// while it reads every item.
    pub fn sweep_expired(&self) -> Result<usize, PortError> {
        self.database.sweep_ttl().map_err(|error| PortError::outage("SweepExpired", error))
    }
}
