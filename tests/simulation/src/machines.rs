//! Machines that speak the server's protocol and run no program. A command makes one file, and prints all the
//! mail that its machine has ever been sent, as a real one could.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use fastrand::Rng;
use serde_json::{Value, json};
use threadline_machine::wire::{self, Answer, Command, Ended, Entry, Listing, Request, Shape};
use threadline_ports::{MachineId, MachineSpec, Machines, PortError};
use threadline_protocol::Timestamp;
use tokio::time::sleep;

use crate::faults::{Fault, Service};
use crate::mark::{Kind, Mark};
use crate::ports::{Via, plant};
use crate::world::World;

/// The share of calls, while faults are at work, that find their machine gone.
const VANISHING: f64 = 0.02;
/// The time limit of a command that is not a task.
const SHORT_SECONDS: u64 = 60;

#[derive(Default)]
pub(crate) struct Fleet {
    machines: BTreeMap<String, Machine>,
    /// The commands whose result has been given out, or that were about to end when somebody tried to kill them.
    attended: BTreeSet<String>,
    /// Those whose call a runner has given up.
    pub(crate) given_up: BTreeSet<String>,
    /// Those that began after that. Only a replaced runner can want their result, so it does not count.
    begun_late: BTreeSet<String>,
}

#[derive(Default)]
struct Machine {
    is_gone: bool,
    /// Each file that it has been sent, with its version.
    copies: BTreeMap<PathBuf, String>,
    lacking: BTreeMap<PathBuf, String>,
    /// What commands have made, until it is stored.
    made: BTreeMap<PathBuf, String>,
    mail: BTreeSet<Mark>,
    /// By id, each one's call and when it ends.
    commands: BTreeMap<String, (Mark, Timestamp)>,
    killed: BTreeSet<String>,
}

pub(crate) fn input(number: u64, mail: &str, random: &mut Rng) -> Value {
    let seconds = [0, 0, 2, 30, 200, 900][random.usize(..6)];
    let command = format!("{seconds} seconds for {}. {mail}", Mark(Kind::Call, number));
    json!({ "command": command, "timeout_seconds": if seconds > 30 { 3600 } else { SHORT_SECONDS } })
}

impl Fleet {
    pub(crate) fn commands_run(&self) -> usize {
        self.machines.values().map(|machine| machine.commands.len()).sum()
    }

    /// Commands that were left to run, with nobody to read their result.
    pub(crate) fn abandoned(&self) -> Vec<Mark> {
        let machines = self.machines.values().filter(|it| !it.is_gone);
        let commands = machines.flat_map(|it| it.commands.iter().filter(|(id, _)| !it.killed.contains(*id)));
        commands.filter(|(id, _)| !self.attended.contains(*id)).map(|(_, (call, _))| *call).collect()
    }
}

fn path_of(call: Mark) -> PathBuf {
    format!("/workspace/{}.txt", call.with_kind(Kind::File)).into()
}

impl Machine {
    /// Gives the call that begins now, if any, or else the files that it lacks.
    fn begin(
        &mut self,
        command: &Command,
        listing: &Listing,
        now: Timestamp,
    ) -> Result<Option<Mark>, Answer> {
        if self.commands.contains_key(&command.id) || self.killed.contains(&command.id) {
            return Ok(None);
        }
        let files = listing.entries.iter().filter(|entry| matches!(entry.shape, Shape::File { .. }));
        let lacking = files.filter(|file| self.copies.get(&file.path) != Some(&file.version));
        let lacking: BTreeMap<_, _> = lacking.map(|file| (file.path.clone(), file.version.clone())).collect();
        if !lacking.is_empty() {
            self.lacking.extend(lacking.clone());
            return Err(Answer::Lacks(lacking.into_keys().collect()));
        }
        let call = Kind::Call.first_in(&command.script).expect("the model marks every call");
        let seconds = command.script.split(' ').next().and_then(|it| it.parse().ok()).unwrap_or_default();
        self.mail.extend(Kind::Mail.all_in(&command.script));
        self.commands.insert(command.id.clone(), (call, now + Duration::from_secs(seconds)));
        Ok(Some(call))
    }

    fn time_left(&self, id: &str, now: Timestamp) -> Duration {
        let running = self.commands.get(id).filter(|_| !self.killed.contains(id));
        running.map_or(Duration::ZERO, |(_, ends)| ends.since(now))
    }

    fn result(&mut self, id: &str) -> (Answer, String) {
        let mut ended =
            Ended { ending: Ok(0), notes: vec![], written: vec![], removed: vec![], is_broken: false };
        let Some((call, _)) = self.commands.get(id).filter(|_| !self.killed.contains(id)) else {
            return (Answer::Ended(Ended { ending: Err("it was killed".into()), ..ended }), String::new());
        };
        let (path, text) = (path_of(*call), call.with_kind(Kind::Body).to_string());
        let shape = Shape::File { size_bytes: text.len() as u64, mode: 0o644, modified_ms: 0 };
        ended.written.push(Entry { path: path.clone(), shape, version: String::new() });
        let output = format!("Made {} knowing {:?}", path.display(), self.mail);
        self.made.insert(path, text);
        (Answer::Ended(ended), output)
    }
}

fn with<T>(world: &World, id: &MachineId, act: impl FnOnce(&mut Machine) -> T) -> Option<T> {
    world.state().seen.fleet.machines.get_mut(&id.0).filter(|machine| !machine.is_gone).map(act)
}

/// Gives whether the command still runs after the wait.
async fn wait(world: &World, machine: &MachineId, id: &str, wait_ms: u64) -> Option<bool> {
    let time_left = || with(world, machine, |it| it.time_left(id, world.now()));
    sleep(time_left()?.min(Duration::from_millis(wait_ms))).await;
    Some(!time_left()?.is_zero())
}

async fn serve(world: &World, id: &MachineId, body: &[u8]) -> Option<(Answer, String)> {
    if world.state().weather.rate > 0.0 && world.chance(VANISHING) {
        world.trace.note(|| "A MACHINE vanishes".to_owned());
        with(world, id, |machine| machine.is_gone = true);
    }
    let (request, bytes) = wire::decode(body).expect("a request is valid");
    let plain = |answer| (answer, String::new());
    match request {
        Request::Run { command, listing, wait_ms } => {
            match with(world, id, |machine| machine.begin(&command, &listing, world.now()))? {
                Err(lacks) => return Some(plain(lacks)),
                Ok(Some(call)) => {
                    note_run(world, call);
                    let Fleet { given_up, begun_late, .. } = &mut world.state().seen.fleet;
                    begun_late.extend(given_up.get(&command.id).cloned());
                }
                Ok(None) => {}
            }
            if wait(world, id, &command.id, wait_ms).await? {
                return Some(plain(Answer::Running));
            }
            if !world.state().seen.fleet.begun_late.contains(&command.id) {
                world.state().seen.fleet.attended.insert(command.id.clone());
            }
            with(world, id, |machine| machine.result(&command.id))
        }
        Request::Status { id: command, wait_ms } => {
            Some(plain(if wait(world, id, &command, wait_ms).await? {
                Answer::Running
            } else {
                Answer::Done
            }))
        }
        Request::Read(pieces) => with(world, id, |machine| {
            let text = pieces.iter().map(|piece| machine.made[&piece.path].as_str()).collect();
            (Answer::Pieces(vec![true; pieces.len()]), text)
        }),
        request => with(world, id, |machine| {
            match request {
                Request::Kill { id } => _ = machine.killed.insert(id),
                Request::Write(pieces) => {
                    machine.mail.extend(Kind::Mail.all_in(&String::from_utf8_lossy(bytes)));
                    let sent = pieces.iter().filter_map(|piece| machine.lacking.remove_entry(&piece.path));
                    machine.copies.extend(sent);
                }
                Request::Saved { written, .. } => {
                    machine.copies.extend(written.into_iter().map(|kept| (kept.path, kept.stored)));
                }
                _ => {}
            }
            plain(Answer::Done)
        }),
    }
}

/// A kill is tried four times at once, so only an outage would otherwise outlast it.
fn refused_halt(world: &World, is_halt: bool) -> Option<Fault> {
    plant(world, is_halt, 0.8, Fault::Refuse)
}

fn note_run(world: &World, call: Mark) {
    if world.state().seen.runs.insert(call, false).is_some() {
        world.violation(format!("tool run twice: {call}"));
    }
}

#[async_trait]
impl Machines for Via<Arc<World>> {
    fn image(&self) -> String {
        String::new()
    }

    async fn start(&self, _: &MachineSpec, _: &str) -> Result<MachineId, PortError> {
        // The token is the one thing that the seed does not decide, so this stands for it.
        let id = MachineId(self.1.next_mark(Kind::Parcel).1.to_string());
        let start = |world: Arc<World>, id: MachineId| async move {
            world.state().seen.fleet.machines.entry(id.0.clone()).or_default();
            Ok(id)
        };
        Via::call(self, Service::Machine, || format!("start {}", id.0), &id, start).await
    }

    async fn call(&self, id: &MachineId, request: Bytes) -> Result<Option<Bytes>, PortError> {
        let killed = wire::decode(&request).ok().and_then(|(request, _)| match request {
            Request::Kill { id } => Some(id),
            _ => None,
        });
        let planted = refused_halt(&self.1, killed.is_some());
        let time_left = |command| with(&self.1, id, |machine| machine.time_left(command, self.1.now()));
        if let Some(command) = &killed
            && time_left(command).unwrap_or_default().as_secs() <= SHORT_SECONDS
        {
            self.1.state().seen.fleet.attended.insert(command.clone());
        }
        let describe = || format!("{} {:.200}", id.0, String::from_utf8_lossy(&request).replace('\n', " "));
        let call = |world: Arc<World>, (id, request): (MachineId, Bytes)| async move {
            let answer = serve(&world, &id, &request).await;
            Ok(answer.map(|(answer, text)| wire::encode(&answer, text.as_bytes()).into()))
        };
        let call = self.repeatable(&(id.clone(), request.clone()), call);
        self.0.call_meeting(planted, Service::Machine, describe, call).await?
    }

    async fn end(&self, id: &MachineId) -> Result<(), PortError> {
        let end = |world: Arc<World>, id: MachineId| async move {
            with(&world, &id, |machine| machine.is_gone = true);
            Ok(())
        };
        let (planted, end) = (refused_halt(&self.1, true), self.repeatable(id, end));
        self.0.call_meeting(planted, Service::Machine, || format!("end {}", id.0), end).await?
    }
}
