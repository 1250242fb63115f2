//! What Threadline's functions need from the world: queues, timers, tables, blobs, invokes, secrets and a
//! clock. Nothing here knows AWS's SDK, which implements these in `threadline-aws`.

mod batch;
mod cache;
mod clock;
mod database;
mod error;
mod finding;
mod function;
mod machines;
mod ports;
mod seal;
mod secrets;
pub mod settings;
mod table;
pub mod webhook;

pub use batch::{Decoded, Retry, backoff, consume};
pub use cache::Expiring;
pub use clock::Clock;
pub use database::{Attribute, Condition, Database, Item, Key, Query, SortKeys, Update};
pub use error::{PortError, PortErrorKind};
pub use finding::Finding;
pub use function::{Function, SecretHolders};
pub use machines::{MachineId, MachineSpec, Machines};
pub use ports::{
    Blobs, Grant, Invoke, Outgoing, Queue, Received, Secrets, TRANSIENT_LIFETIME, TRANSIENT_PREFIX, Timers,
    UploadForm,
};
pub use seal::{ENCRYPTION_KEY, Sealer, UnsealError, random_token};
pub use secrets::{SecretError, SecretMap, expand_secrets, require_secret, secret_names};
pub use table::{Expect, Fence, Stored, Table};
