//! The server. It has no authentication of its own: only its one caller can reach its socket.

mod commands;
mod disk;
mod http;
mod output;
mod processes;
mod start;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use self::commands::{Commands, Outcome};
use self::disk::Disk;
pub use self::start::main;
use crate::wire::{self, Answer, Command, Ended, Listing, Request, WAIT_MAX_MS};

struct Server {
    disk: Mutex<Disk>,
    commands: Arc<Commands>,
    last_call: Mutex<Instant>,
}

impl Server {
    /// With `has_machine`, every process that descends from this one is a command's.
    fn new(root: PathBuf, has_machine: bool) -> Arc<Self> {
        Arc::new(Self {
            commands: Commands::new(root.clone(), has_machine),
            disk: Mutex::new(Disk::new(root)),
            last_call: Mutex::new(Instant::now()),
        })
    }

    fn call(&self, body: &[u8]) -> Result<Vec<u8>, serde_json::Error> {
        *self.last_call.lock() = Instant::now();
        let (request, bytes) = wire::decode(body)?;
        let done = || (Answer::Done, Vec::new());
        let wait = |wait_ms: u64| Duration::from_millis(wait_ms.min(WAIT_MAX_MS));
        let (answer, bytes) = match request {
            Request::Ping => done(),
            Request::Run { command, listing, wait_ms } => self.run(command, &listing, wait(wait_ms)),
            Request::Status { id, wait_ms } if self.commands.is_running_after(&id, wait(wait_ms)) => {
                (Answer::Running, Vec::new())
            }
            Request::Status { .. } => done(),
            Request::Kill { id } => {
                self.commands.kill(&id);
                done()
            }
            Request::Write(pieces) => {
                self.disk.lock().write(&pieces, bytes);
                done()
            }
            Request::Read(pieces) => {
                let (were_read, bytes) = self.disk.lock().read(&pieces);
                (Answer::Pieces(were_read), bytes)
            }
            Request::Saved { at_ms, written, removed } => {
                self.disk.lock().saved(at_ms, written, &removed);
                done()
            }
        };
        Ok(wire::encode(&answer, &bytes))
    }

    fn run(&self, command: Command, listing: &Listing, wait: Duration) -> (Answer, Vec<u8>) {
        if let Some(unready) = self.disk.lock().update(&command.id, listing) {
            return (unready, Vec::new());
        }
        let Some(outcome) = self.commands.run(command, wait) else { return (Answer::Running, Vec::new()) };
        let mut disk = self.disk.lock();
        // The changes are to be measured from the caller's listing, and another caller may have moved on from it.
        if let Some(stale) = disk.staleness(listing) {
            return (stale, Vec::new());
        }
        let Outcome { ending, output, mut notes, is_broken } = outcome;
        let (written, removed) = disk.changes(&mut notes);
        (Answer::Ended(Ended { ending, notes, written, removed, is_broken }), output)
    }
}
