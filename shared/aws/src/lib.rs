//! Threadline's ports (queues, timers, blobs, invokes, secrets, tables) and their AWS side.

mod batch;
mod clock;
mod ports;
mod table;

pub use batch::{backoff, by_group};
pub use clock::Clock;
pub use ports::{Blobs, Invoke, Outgoing, PortError, Queue, Received, Secrets, Timers};
pub use table::{Expect, Item, Stored, Table};
