//! Machines for `dev`: the real server, confined by bubblewrap. They end with this process.

#[cfg(target_os = "linux")]
mod arguments;
#[cfg(target_os = "linux")]
mod process;

use std::collections::HashMap;
use std::path::PathBuf;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use threadline_ports::{MachineId, MachineSpec, Machines, PortError};

use self::process::Confined;

/// What to start in each machine, and what to keep out of it.
#[derive(Clone, Debug)]
pub struct Launch {
    /// A program that is the machine's server when its first argument is `threadline_machine::SUBCOMMAND`.
    pub server: PathBuf,
    /// The folders to look for `bwrap` in, written as `PATH` is.
    pub search_path: String,
    /// The user's folders. A machine sees only the system's, but in a container these may lie among them.
    pub hidden: Vec<PathBuf>,
}

impl Launch {
    /// For the `threadline` command, which has the server built in.
    pub fn of_this_program(mut hidden: Vec<PathBuf>) -> Self {
        hidden.extend(std::env::home_dir().into_iter().chain(std::env::current_dir()));
        let search_path = std::env::var("PATH").unwrap_or_else(|_| "/usr/local/bin:/usr/bin:/bin".into());
        // Unlike the file's own path, this still leads to the running program after a rebuild.
        Self { server: "/proc/self/exe".into(), search_path, hidden }
    }
}

pub struct Bubblewrap {
    launch: Launch,
    running: Mutex<HashMap<MachineId, Confined>>,
}

impl Bubblewrap {
    pub fn new(launch: Launch) -> Self {
        Self { launch, running: Mutex::default() }
    }
}

#[async_trait]
impl Machines for Bubblewrap {
    fn image(&self) -> String {
        "bubblewrap".into()
    }

    async fn check(&self, spec: &MachineSpec) -> Result<(), String> {
        Confined::start(&self.launch, spec).await.map(drop)
    }

    async fn start(&self, spec: &MachineSpec, token: &str) -> Result<MachineId, PortError> {
        let machine = Confined::start(&self.launch, spec)
            .await
            .map_err(|why| PortError::bug("start a machine", why))?;
        let (id, mut running) = (MachineId(token.to_owned()), self.running.lock());
        // A machine that has been idle for long ends itself.
        running.retain(|_, machine| machine.is_alive());
        running.entry(id.clone()).or_insert(machine);
        Ok(id)
    }

    async fn call(&self, id: &MachineId, request: Bytes) -> Result<Option<Bytes>, PortError> {
        let Some(machine) = self.running.lock().get(id).map(Confined::address) else { return Ok(None) };
        machine.call(request).await.map_err(|error| PortError::outage("call a machine", error))
    }

    async fn end(&self, id: &MachineId) -> Result<(), PortError> {
        self.running.lock().remove(id);
        Ok(())
    }
}

#[cfg(not(target_os = "linux"))]
mod process {
    #[derive(Clone, Copy)]
    pub(super) enum Confined {}

    impl Confined {
        pub(super) async fn start(_: &super::Launch, _: &super::MachineSpec) -> Result<Self, String> {
            Err("bubblewrap runs only on Linux".into())
        }

        pub(super) fn is_alive(&self) -> bool {
            match *self {}
        }

        pub(super) fn address(&self) -> Self {
            match *self {}
        }

        pub(super) async fn call(&self, _: super::Bytes) -> Result<Option<super::Bytes>, String> {
            match *self {}
        }
    }
}
