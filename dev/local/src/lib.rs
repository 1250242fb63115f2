//! Runs Threadline's functions in one process.
//!
//! [`Runtime`] stands in for Lambda: the same handlers over the [`LocalPorts`], with no sockets of its
//! own, so it also runs on tokio's paused clock. [`dev`] puts a server in front of it.

pub mod channels;
mod consumer;
pub mod dev;
pub mod eval;
mod functions;
pub mod knowledge;
mod mocks;
mod runtime;
mod schedules;
mod settings;
mod tasks;
#[cfg(test)]
mod tests;
mod webhooks;

use std::path::{Path, PathBuf};

pub use runtime::{Runtime, RuntimeOptions, StartError};
pub use settings::Settings;
pub use threadline_local_ports::{
    Bubblewrap, Call, Counts, Fault, Launch, LocalPorts, Probe, Service, Verdict,
};
pub use webhooks::FireError;

/// The field that marks a log line which says why nobody was answered.
const UNANSWERED_FIELD: &str = "unanswered";
/// These fields tie log lines together, and explain nothing to a reader.
const UNSHOWN_FIELDS: [&str; 6] = [UNANSWERED_FIELD, "session", "trace", "turn", "principal", "message_id"];

/// The folder of this name beside an agent's, whose own path may be `.` or `..`.
fn folder_beside(agent_dir: &Path, name: &str) -> PathBuf {
    match agent_dir.file_name() {
        Some(_) => agent_dir.with_file_name(name),
        None => agent_dir.join("..").join(name),
    }
}
