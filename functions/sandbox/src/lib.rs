//! Threadline's sandbox function: runs the shell, reads documents and scales images.
//!
//! It keeps nothing, and reaches only the blobs that each call grants it.

mod backend;
pub mod lambda;
mod office;
mod reading;
mod script;
pub mod shell;
mod storage;

use std::sync::Arc;

use serde::Serialize;
use threadline_aws::PresignedBlobs;
use threadline_ports::{Blobs, Clock};
use threadline_protocol::wire;
use threadline_workspace::job::{Answer, Failure, Job, PAYLOAD_MAX_BYTES, Request, answer_key};

use self::storage::{Granted, Storage};

#[derive(Clone)]
pub struct Sandbox {
    storage: Storage,
    clock: Clock,
}

impl Sandbox {
    fn on_aws() -> Self {
        Self { storage: Storage::Presigned(PresignedBlobs::default()), clock: Clock::System }
    }

    /// A sandbox that runs in the same process as the turn function. It still enforces each call's grant.
    pub fn local(blobs: Arc<dyn Blobs>, clock: Clock) -> Self {
        Self { storage: Storage::Local(blobs), clock }
    }

    /// Answers a [`Request`]. Dropping the future stops the job.
    pub async fn invoke(&self, payload: &[u8]) -> String {
        self.answer(payload).await.unwrap_or_else(|failure| wire::encode(&Answer::<()>::Failed(failure)))
    }

    async fn answer(&self, payload: &[u8]) -> Result<String, Failure> {
        let (job, blobs) = self.open(payload).await?;
        let answer = match job {
            Job::Script { script, nodes, personal } => {
                encode(script::run(&script, nodes, personal, &blobs, self.clock).await?)
            }
            Job::Read { file, page, cache } => encode(reading::read(&file, page, cache, &blobs).await?),
            Job::Text { file } => encode(reading::text(&file, &blobs).await?),
            Job::FitImage { file, limits, into } => {
                encode(reading::fit_image(&file, limits, &into, &blobs).await?)
            }
            Job::CountPages { file } => encode(reading::count_pages(&file, &blobs).await?),
        };
        if answer.len() <= PAYLOAD_MAX_BYTES {
            return Ok(answer);
        }
        blobs.put(&answer_key(blobs.write_prefix()), answer.into()).await?;
        Ok(wire::encode(&Answer::<()>::Stored))
    }

    async fn open(&self, payload: &[u8]) -> Result<(Job, Arc<Granted>), Failure> {
        let mut request = wire::decode(payload).map_err(unavailable)?;
        if let Request::Stored { key, grant } = request {
            request = wire::decode(self.storage.granted(grant).get(&key).await?).map_err(unavailable)?;
        }
        match request {
            Request::Whole { job, grant } => Ok((job, Arc::new(self.storage.granted(grant)))),
            Request::Stored { .. } => Err(unavailable("a stored request names another")),
        }
    }
}

fn encode(outcome: impl Serialize) -> String {
    wire::encode(&Answer::Whole(outcome))
}

fn unavailable(cause: impl ToString) -> Failure {
    Failure::Unavailable(cause.to_string())
}
