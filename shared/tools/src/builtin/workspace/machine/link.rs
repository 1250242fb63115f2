//! Which machine serves a workspace, and calls to it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use threadline_agent::SandboxConfig;
use threadline_machine::wire::{self, Answer, Request};
use threadline_ports::{Expect, MachineId, Machines, PortError, PortErrorKind, random_token};
use threadline_protocol::{Alarm, Halt, Principal, SessionId, Timer, digest};

use crate::Services;
use crate::builtin::workspace::store::partition;

const SORT_PREFIX: &str = "machine#";
const RETRY_WAITS: [Duration; 3] =
    [Duration::from_millis(20), Duration::from_millis(500), Duration::from_secs(2)];

/// Kept among the workspace's items, so that it goes when they do.
#[derive(Serialize, Deserialize)]
struct Record {
    id: MachineId,
    /// Stands for all that a machine cannot change once it has started, or forget once it has seen.
    made_for: String,
}

/// Why a machine may lack what earlier commands left.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Newness {
    /// It is the workspace's first, or has run commands before.
    Unremarkable,
    Replacement,
    /// It has just been started, while the workspace has one for other people or for personal commands.
    Additional,
}

#[derive(Debug)]
pub(super) enum Fault {
    Gone,
    Failed(PortError),
}

impl From<PortError> for Fault {
    fn from(error: PortError) -> Self {
        Self::Failed(error)
    }
}

pub(super) struct Machine {
    port: Arc<dyn Machines>,
    pub(super) id: MachineId,
}

impl Machine {
    pub(super) fn known_as(services: &Services, id: MachineId) -> Result<Self, PortError> {
        Ok(Self { port: port(services)?, id })
    }

    /// A machine that has just answered or started.
    ///
    /// What a command leaves in memory or outside the stored folders cannot be told apart by whose it is, so
    /// a person's own things go only to a machine of which they are the `owner`.
    pub(super) async fn ready(
        services: &Services,
        config: &SandboxConfig,
        workspace: &SessionId,
        owner: Option<&Principal>,
    ) -> Result<(Self, Newness), PortError> {
        let (port, spec) = (port(services)?, config.machine_spec());
        let made_for = digest(&[&port.image(), &serde_json::json!([spec, config.secrets]).to_string()]);
        let sort_key = format!("{SORT_PREFIX}{}", owner.map(|it| digest(&[it.as_str()])).unwrap_or_default());
        let key = (&*partition(workspace), &*sort_key);
        let earlier = services.table.get::<Record>(key.0, key.1).await?;
        if let Some(Record { id, made_for: was_made_for }) = earlier.as_ref().map(|stored| &stored.value) {
            let machine = Self { port: port.clone(), id: id.clone() };
            if *was_made_for == made_for {
                match machine.ask(&Request::Ping, &[]).await {
                    Ok(_) => return Ok((machine, Newness::Unremarkable)),
                    Err(Fault::Gone) => {}
                    // Keeping one that never answers would fail every later command too.
                    Err(Fault::Failed(error)) => {
                        tracing::warn!(%error, "a machine does not answer, and is replaced")
                    }
                }
            }
            machine.halt_surely(services, workspace, None).await?;
        }
        let newness = match earlier {
            Some(_) => Newness::Replacement,
            None if Self::all_of(services, workspace).await?.is_empty() => Newness::Unremarkable,
            None => Newness::Additional,
        };
        let machine = Self { id: port.start(&spec, &random_token()).await?, port };
        let expect = earlier.as_ref().map_or(Expect::Absent, |stored| Expect::Revision(stored.revision));
        let recorded =
            services.table.put(key, &Record { id: machine.id.clone(), made_for }, None, expect).await;
        if let Ok(Some(_)) = recorded {
            return Ok((machine, newness));
        }
        // It has run nothing, and a machine that nobody calls ends by itself.
        _ = machine.halt(None).await;
        Err(recorded
            .err()
            .unwrap_or_else(|| PortError::conflict("start a machine", "another call started one first")))
    }

    /// All of a workspace's machines, whether or not they still run.
    pub(super) async fn all_of(services: &Services, workspace: &SessionId) -> Result<Vec<Self>, PortError> {
        let Some(port) = &services.machines else { return Ok(Vec::new()) };
        let records = services.table.list::<Record>(&partition(workspace), SORT_PREFIX).await?;
        Ok(records.into_iter().map(|(_, stored)| Self { port: port.clone(), id: stored.value.id }).collect())
    }

    pub(super) async fn ask(&self, request: &Request, bytes: &[u8]) -> Result<(Answer, Bytes), Fault> {
        let (request, mut waits) = (Bytes::from(wire::encode(request, bytes)), RETRY_WAITS.into_iter());
        let body = loop {
            match (self.port.call(&self.id, request.clone()).await, waits.next()) {
                (Err(error), Some(wait)) if error.kind == PortErrorKind::Outage => {
                    tokio::time::sleep(wait).await
                }
                (settled, _) => break settled?.ok_or(Fault::Gone)?,
            }
        };
        let (answer, bytes) = wire::decode(&body).map_err(|_| unsound())?;
        Ok((answer, body.slice_ref(bytes)))
    }

    /// Kills one command, or else ends the machine.
    pub(super) async fn halt(&self, command: Option<&str>) -> Result<(), PortError> {
        let Some(id) = command else { return self.port.end(&self.id).await };
        match self.ask(&Request::Kill { id: id.to_owned() }, &[]).await {
            Ok(_) | Err(Fault::Gone) => Ok(()),
            Err(Fault::Failed(error)) => Err(error),
        }
    }

    /// Halts it now if it can. A machine that is out of reach must not hold up the thread, so a timer takes over.
    pub(super) async fn halt_surely(
        &self,
        services: &Services,
        workspace: &SessionId,
        command: Option<&str>,
    ) -> Result<(), PortError> {
        let Err(error) = self.halt(command).await else { return Ok(()) };
        tracing::warn!(%error, "could not halt a machine or its command, and will try again");
        let alarm = Alarm::Halt(Halt { machine: self.id.0.clone(), command: command.map(str::to_owned) });
        services
            .timers
            .set(&Timer { session: workspace.clone(), due: services.table.clock.now(), alarm })
            .await
    }
}

pub(super) fn unsound() -> Fault {
    PortError::bug("call a machine", "its answer was not valid").into()
}

fn port(services: &Services) -> Result<Arc<dyn Machines>, PortError> {
    services
        .machines
        .clone()
        .ok_or_else(|| PortError::bug("start a machine", "this deployment has no machines"))
}
