//! `bash` on a real machine. The stored workspace stays the truth, and the machine has a copy.

mod files;
mod link;
mod report;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::try_join_all;
use schemars::JsonSchema;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use threadline_machine::wire::{Answer, Command, Ended, Limits, Request, WAIT_MAX_MS};
use threadline_ports::{Expect, MachineId, PortError, PortErrorKind};
use threadline_protocol::{Halt, Need, SessionId, Timestamp, text};
use threadline_workspace::{KNOWLEDGE_FOLDER, Tree};

use self::link::{Fault, Machine, Newness, unsound};
use super::store::{Layer, partition};
use super::{Workspace, Workspaces, bash};
use crate::{Plan, Services, Tool, ToolContext, ToolError, Toolkit};

/// A command that may take longer than this is a task.
const SHORT_SECONDS: u32 = 120;
const LONGEST_SECONDS: u32 = 3600;
/// The kernel's limit for one argument is 128 KiB.
const SCRIPT_MAX_BYTES: usize = 120_000;
/// The time for starting a machine and carrying files each way, beside the command's own.
const HANDLING: Duration = Duration::from_secs(180);
/// A task waits this long for its command before it lets its runner go.
const TASK_WAIT_MS: u64 = 500;
/// AWS suspends a machine that is not called for five minutes, even while it works.
const LOOK_EVERY: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));
const RECORD_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);
/// Longer than any runner lives.
const ABANDONED_FOR: Duration = Duration::from_secs(3600);
/// Each time round, another call has saved first, or the machine has asked for files.
const ROUNDS_MAX: usize = 20;
const TITLE_MAX_CHARS: usize = 80;

#[derive(Deserialize, JsonSchema)]
struct Script {
    command: String,
    #[schemars(range(min = 1, max = LONGEST_SECONDS))]
    timeout_seconds: Option<u32>,
}

impl Script {
    fn seconds(&self) -> u32 {
        self.timeout_seconds.unwrap_or(SHORT_SECONDS)
    }

    fn is_task(&self) -> bool {
        self.seconds() > SHORT_SECONDS
    }
}

/// Where a command was sent. A task stores this first, so that no later run can send it to another machine.
#[derive(Serialize, Deserialize)]
struct Placement {
    machine: MachineId,
    /// The machine is the caller's own.
    is_personal: bool,
    newness: Newness,
    at: Timestamp,
}

/// A workspace as one machine may see it.
struct View {
    workspace: Workspace,
    read_at: Timestamp,
}

pub(super) fn tool(workspaces: &Arc<Workspaces>) -> Tool {
    let (description, workspaces) = (report::description(&workspaces.agent.sandbox), workspaces.clone());
    Tool::new("bash", &description, move |script, context| run(workspaces.clone(), script, context))
        .label("Run a command")
        .task()
        .keeps_files()
        .refine(|plan, script: Script, context| std::future::ready(refine(plan, &script, &context)))
        .erase()
}

fn refine(plan: Plan, script: &Script, context: &ToolContext) -> Result<Plan, ToolError> {
    if script.command.len() > SCRIPT_MAX_BYTES || script.command.contains('\0') {
        return Err(ToolError::new(format!(
            "Not run: a command may have {SCRIPT_MAX_BYTES} bytes at most, and no NUL. Put it in a file, and run that."
        )));
    }
    let task = script.is_task();
    // The whole thread reads a task's row, and a personal turn's command may quote what is personal.
    let title = match task && !context.is_personal() {
        true => format!("Run: {}", text::clip(&text::first_line(&script.command), TITLE_MAX_CHARS)),
        false => plan.title,
    };
    let timeout = HANDLING + Duration::from_secs(if task { 0 } else { script.seconds().into() });
    Ok(Plan { title, task, idempotent: task, outlives_run: true, timeout, ..plan })
}

async fn run(workspaces: Arc<Workspaces>, script: Script, context: ToolContext) -> Result<String, ToolError> {
    let services = &context.services;
    let command = command(&workspaces, &script, &context).await?;
    let key = (&*partition(&context.call.workspace), &*format!("command#{}", command.id));
    let earlier = match script.is_task() {
        true => services.table.get::<Placement>(key.0, key.1).await.map_err(ToolError::storage)?,
        false => None,
    };
    let (placement, view) = match earlier {
        Some(stored) => (stored.value, None),
        None => {
            let (placement, view) = place(&workspaces, &script, &context).await?;
            if script.is_task() {
                let expires = Some(placement.at + RECORD_LIFETIME);
                let stored = services.table.put(key, &placement, expires, Expect::Absent).await;
                stored
                    .map_err(ToolError::storage)?
                    .ok_or(ToolError::Transient("another run has it".into()))?;
            }
            (placement, Some(view))
        }
    };
    if placement.is_personal {
        context.mark_personal();
    }
    let machine = Machine::known_as(services, placement.machine.clone()).map_err(not_run)?;
    let call =
        Call { workspaces: &workspaces, context: &context, script: &script, command, machine, placement };
    let ran = call.see_through(view).await;
    let running_for = services.table.clock.now().since(call.placement.at);
    let may_look_again =
        script.is_task() && running_for < Duration::from_secs(script.seconds().into()) + HANDLING;
    match ran {
        Ok(Some(result)) => return result,
        Err(Fault::Gone) => return Err(ToolError::new(report::VANISHED)),
        Ok(None) => {}
        Err(Fault::Failed(error)) => {
            tracing::warn!(%error, "a command's machine or files could not be reached");
            if error.kind == PortErrorKind::Bug {
                return Err(call.give_up().await);
            }
        }
    }
    if !may_look_again {
        return Err(call.give_up().await);
    }
    // A result is then late by a tenth at most.
    let until = services.table.clock.now() + (running_for / 10).clamp(LOOK_EVERY.0, LOOK_EVERY.1);
    Err(ToolError::Needs(Box::new(Need::Later { until })))
}

async fn command(
    workspaces: &Workspaces,
    script: &Script,
    context: &ToolContext,
) -> Result<Command, ToolError> {
    let config = &workspaces.agent.sandbox;
    let mut environment = BTreeMap::new();
    for name in &config.secrets {
        environment.insert(name.clone(), context.secret(name).await?.expose_secret().to_owned());
    }
    Ok(Command {
        id: context.idempotency_key().to_owned(),
        script: script.command.clone(),
        environment,
        limits: Limits {
            seconds: script.seconds(),
            processes: config.max_processes,
            memory_mb: config.memory_mb,
        },
    })
}

/// Chooses the machine, and sees that it runs.
async fn place(
    workspaces: &Workspaces,
    script: &Script,
    context: &ToolContext,
) -> Result<(Placement, View), ToolError> {
    let view = View::open(workspaces, context, Timestamp::default()).await?;
    // Nothing tells which files a real program has read, so one that could read a personal file is taken to have.
    let could_read = |path: &std::path::PathBuf| {
        !path.starts_with(KNOWLEDGE_FOLDER) || script.command.contains("knowledge")
    };
    let is_personal = context.is_personal() || view.workspace.personal.iter().any(could_read);
    let (services, owner) = (&context.services, is_personal.then(|| context.caller()));
    let ready = Machine::ready(services, &workspaces.agent.sandbox, &context.call.workspace, owner).await;
    let (machine, newness) = ready.map_err(not_run)?;
    let mark = (&*partition(&context.call.workspace), &*abandoned_key(context.idempotency_key()));
    if services.table.item(mark).await.map_err(ToolError::storage)?.is_some() {
        return Err(ToolError::new("Not run: it was cancelled."));
    }
    let placement = Placement { machine: machine.id, is_personal, newness, at: services.table.clock.now() };
    Ok((placement, view.for_machine(is_personal)))
}

/// Abandoning a call writes this and then looks for machines. The call has its machine recorded and then looks
/// for this. So one of the two always sees the other.
fn abandoned_key(call: &str) -> String {
    format!("abandoned#{call}")
}

/// The cause names AWS resources, so only the log gets it.
fn not_run(error: PortError) -> ToolError {
    tracing::warn!(%error, "a machine could not be started");
    match error.kind {
        PortErrorKind::Bug => {
            ToolError::new("Not run: no machine could be started. The agent's log says why.")
        }
        _ => ToolError::Transient("Not run: no machine is available just now.".into()),
    }
}

impl View {
    /// `known` is a time that has passed, whatever this process's clock says.
    async fn open(
        workspaces: &Workspaces,
        context: &ToolContext,
        known: Timestamp,
    ) -> Result<Self, ToolError> {
        let read_at = context.services.table.clock.now().max(known);
        Ok(Self { workspace: workspaces.open(context).await?, read_at })
    }

    /// The machine that everyone shares is given nothing personal.
    fn for_machine(mut self, is_personal: bool) -> Self {
        let Workspace { tree, personal, snapshot, packed, .. } = &mut self.workspace;
        if !is_personal && !personal.is_empty() {
            let authors =
                packed.iter().flat_map(|folder| &folder.nodes).filter(|(path, _)| !personal.contains(path));
            *tree = Tree::new(snapshot.seen_through(&Layer::shared()).0.into_iter().chain(authors.cloned()));
            personal.clear();
        }
        self
    }
}

/// One run of a call whose machine is settled.
struct Call<'a> {
    workspaces: &'a Workspaces,
    context: &'a ToolContext,
    script: &'a Script,
    command: Command,
    machine: Machine,
    placement: Placement,
}

impl Call<'_> {
    /// The call's result, or `None` while a task's command runs. A task that only looks reads no file's item.
    async fn see_through(&self, view: Option<View>) -> Result<Option<Result<String, ToolError>>, Fault> {
        let mut view = match view {
            Some(view) => view,
            None if self.is_running_after(0).await? => return Ok(None),
            None => self.reopen(Timestamp::default()).await?,
        };
        let wait_ms = if self.script.is_task() { 0 } else { WAIT_MAX_MS };
        for _ in 0..ROUNDS_MAX {
            let listing = files::listing(&view.workspace.tree, view.read_at);
            match self
                .machine
                .ask(&Request::Run { command: self.command.clone(), listing, wait_ms }, &[])
                .await?
            {
                (Answer::Ended(ended), output) => {
                    return self.finish(&view.workspace, ended, output).await.map(Some);
                }
                (Answer::Running, _) if self.script.is_task() => {
                    // The view holds the workspace's lock, and other calls are not to wait for a task.
                    drop(view);
                    if self.is_running_after(TASK_WAIT_MS).await? {
                        return Ok(None);
                    }
                    view = self.reopen(Timestamp::default()).await?;
                }
                (Answer::Running, _) => {}
                (Answer::Lacks(paths), _) => files::send(&self.machine, &view.workspace, paths).await?,
                (Answer::Stale { at_ms }, _) => {
                    drop(view);
                    view = self.reopen(Timestamp(at_ms)).await?;
                }
                _ => return Err(unsound()),
            }
        }
        Err(PortError::conflict("run a command", "its files kept changing").into())
    }

    async fn is_running_after(&self, wait_ms: u64) -> Result<bool, Fault> {
        let status = Request::Status { id: self.command.id.clone(), wait_ms };
        Ok(matches!(self.machine.ask(&status, &[]).await?.0, Answer::Running))
    }

    async fn reopen(&self, known: Timestamp) -> Result<View, Fault> {
        let view = View::open(self.workspaces, self.context, known).await;
        let view = view.map_err(|_| PortError::outage("open a workspace", "storage failed"))?;
        Ok(view.for_machine(self.placement.is_personal))
    }

    async fn finish(
        &self,
        workspace: &Workspace,
        ended: Ended,
        output: Bytes,
    ) -> Result<Result<String, ToolError>, Fault> {
        let Ended { ending, mut notes, written, removed, is_broken } = ended;
        let saved = files::save(&self.machine, workspace, (written, removed), &mut notes).await?;
        let output = report::output(self.context, &output, &self.command.environment, &mut notes).await;
        notes.extend(report::newness(self.placement.newness).map(str::to_owned));
        if is_broken {
            self.halt(None).await;
            notes.push(report::BROKEN.to_owned());
        }
        notes.extend(workspace.withheld.clone().filter(|_| self.script.command.contains("knowledge")));
        Ok(bash::result(output, notes, ending, saved))
    }

    async fn give_up(&self) -> ToolError {
        self.halt(Some(&self.command.id)).await;
        ToolError::new(report::UNREACHABLE)
    }

    /// The call has its result either way, and the command its time limit.
    async fn halt(&self, command: Option<&str>) {
        _ = self.machine.halt_surely(&self.context.services, &self.context.call.workspace, command).await;
    }
}

impl Toolkit {
    /// Kills the command of the call with this idempotency key, if it has one. A repeat is harmless.
    pub async fn abandon_call(
        services: &Services,
        workspace: &SessionId,
        key: &str,
    ) -> Result<(), PortError> {
        let expires = services.table.clock.now() + ABANDONED_FOR;
        services
            .table
            .put((&partition(workspace), &abandoned_key(key)), &(), Some(expires), Expect::Anything)
            .await?;
        halt_all(services, workspace, Some(key)).await
    }

    /// Ends a workspace's machines. Do this before the workspace is emptied, which forgets them.
    pub async fn end_machines(services: &Services, workspace: &SessionId) -> Result<(), PortError> {
        halt_all(services, workspace, None).await
    }

    /// Gives a machine the order that it missed.
    pub async fn halt(services: &Services, halt: &Halt) -> Result<(), PortError> {
        Machine::known_as(services, MachineId(halt.machine.clone()))?.halt(halt.command.as_deref()).await
    }
}

async fn halt_all(
    services: &Services,
    workspace: &SessionId,
    command: Option<&str>,
) -> Result<(), PortError> {
    let machines = Machine::all_of(services, workspace).await?;
    try_join_all(machines.iter().map(|machine| machine.halt_surely(services, workspace, command)))
        .await
        .map(drop)
}
