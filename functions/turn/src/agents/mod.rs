//! The root agent and its subagents, each with its model and tools, made once for the process.

mod intrinsic;
mod profile;

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::Mutex;
use threadline_agent::{Agent, ModelConfig, RESERVED_TOOLS, RoomConfig, Router, tool_name_problem};
use threadline_channel::Channels;
use threadline_model::{Model, ModelError};
use threadline_ports::{Clock, Secrets};
use threadline_protocol::{Audience, SessionId};
use threadline_session::Caller;
use threadline_tools::{Tool, Toolkit};

use crate::extensions::{Stubs, Tailor};
use crate::{Extensions, Ports, Tailoring};

pub(crate) use self::profile::{Ability, LoadedAgent, Profile};

const ABOUT_HEARING_EVERYTHING: &str = "In this channel you are given every new message, also those that do not \
    mention you. When you have nothing useful to add to one of those, call no_reply.";

type RoomAndPath = (String, Vec<String>);

pub(crate) struct Agents {
    channels: Channels,
    clock: Clock,
    root: Arc<Profile>,
    /// The agents that run tasks, by their path from the root. The empty path is the root's twin.
    helpers: HashMap<Vec<String>, Arc<Profile>>,
    /// The agents that have run in a room which changes their tools.
    in_rooms: Mutex<HashMap<RoomAndPath, Arc<LoadedAgent>>>,
    /// The tools that the program adds, each with the path of its agent.
    authored: Vec<(Vec<String>, Tool)>,
    tailor: Option<Arc<Tailor>>,
    pub(crate) stubs: Option<Arc<Stubs>>,
    pub(crate) program_limits: threadline_workflow::Limits,
}

impl Agents {
    pub(crate) async fn new(
        channels: Channels,
        agent: &Arc<Agent>,
        extensions: &Extensions,
        Ports { secrets, sessions, .. }: &Ports,
    ) -> Result<Self, SetupError> {
        extensions.check_rooms(agent)?;
        if let Some((path, tool)) = extensions.tools.iter().find(|(path, _)| agent.descend(path).is_none()) {
            return Err(tool_error(tool, format!("the agent has no subagent `{}`", path.join("/"))));
        }
        let mut helpers = HashMap::new();
        let mut pending = vec![(Vec::new(), agent.clone())];
        while let Some((path, agent)) = pending.pop() {
            for (name, subagent) in &agent.subagents {
                pending.push(([path.as_slice(), std::slice::from_ref(name)].concat(), subagent.clone()));
            }
            let model = connect(&agent.model, extensions, secrets).await?;
            let fallback = match &agent.fallback_model {
                Some(config) => Some(connect(config, extensions, secrets).await?),
                None => None,
            };
            let router = match &agent.router {
                Some(router) => Some(connect(&router.model, extensions, secrets).await?),
                None => None,
            };
            let authored = extensions.tools.iter().filter(|(owner, _)| *owner == path).map(|(_, tool)| tool);
            let has_own_tools = authored.clone().next().is_some()
                || !agent.http_tools.is_empty()
                || !agent.connections.is_empty();
            let offers_workflow = agent.builtin_tools.contains(intrinsic::WORKFLOW)
                || (agent.workflow_by_default && has_own_tools);
            let toolkit = Toolkit::new(channels, &agent);
            let tools = merge_tools(&agent, toolkit.tools(), authored)?;
            helpers.insert(
                path,
                Arc::new(Profile::new(
                    Arc::new(LoadedAgent { agent, model, fallback, router, toolkit, tools, offers_workflow }),
                    false,
                )),
            );
        }
        let root = Arc::new(Profile::new(helpers[&Vec::new()].loaded.clone(), true));
        Ok(Self {
            channels,
            clock: sessions.clock,
            root,
            helpers,
            in_rooms: Mutex::default(),
            authored: extensions.tools.clone(),
            tailor: extensions.tailor.clone(),
            stubs: extensions.stubs.clone(),
            program_limits: extensions.program_limits,
        })
    }

    pub(crate) fn root(&self) -> &Arc<Profile> {
        &self.root
    }

    pub(crate) fn is_tailored(&self) -> bool {
        self.tailor.is_some()
    }

    /// The agent as this turn meets it. The error is a cause for the log.
    pub(crate) fn profile(
        &self,
        session: &SessionId,
        caller: &Caller,
        audience: Audience,
    ) -> Result<Arc<Profile>, String> {
        let path = caller.lineage.as_ref().map(|lineage| &lineage.agent_path);
        let subagent = path.map(|path| path.join("/")).unwrap_or_default();
        let profile = path.map_or(Some(&self.root), |path| self.helpers.get(path));
        let profile = profile.ok_or_else(|| format!("the agent no longer has a subagent `{subagent}`"))?;

        // A remote agent has no instructions, model or tools of ours to change.
        if profile.loaded.agent.remote.is_some() {
            return Ok(profile.clone());
        }
        let channel = self.channels.place(session).map(|place| place.room);
        let room = channel.as_ref().and_then(|id| self.root.loaded.agent.rooms.get_key_value(id));
        let lines = match path {
            None => vec![
                self.channels.of(session).and_then(|channel| channel.prompt_line()).map(str::to_owned),
                room.filter(|(_, room)| room.hears_everything).map(|_| ABOUT_HEARING_EVERYTHING.to_owned()),
            ],
            Some(_) => vec![self.today()],
        };
        let lines = lines.into_iter().flatten();
        if room.is_none() && self.tailor.is_none() {
            return Ok(Arc::new(Profile::clone(profile).with_lines(lines)));
        }
        let loaded = match room.filter(|(_, room)| room.changes_tools()) {
            Some(room) => self.within(room, path.cloned().unwrap_or_default(), &profile.loaded)?,
            None => profile.loaded.clone(),
        };
        // A room's tools bind a declared subagent too, but its instructions and its model are the root's.
        let for_channel = room.map(|(_, room)| room).filter(|_| subagent.is_empty());
        let Agent { instructions, model, .. } = &*profile.loaded.agent;
        let mut tailoring = Tailoring {
            session: session.clone(),
            caller: caller.principal.clone(),
            channel,
            audience,
            subagent,
            instructions: match for_channel.and_then(|config| config.instructions.as_ref()) {
                Some(more) => format!("{instructions}\n\n{more}"),
                None => instructions.clone(),
            },
            model: for_channel.and_then(|config| config.model.as_ref()).unwrap_or(&model.name).clone(),
            hidden_tools: Default::default(),
            hidden_connections: Default::default(),
        };
        if let Some(tailor) = &self.tailor {
            // The function may have been about to hide a tool, so the turn must not go on without it.
            catch_unwind(AssertUnwindSafe(|| tailor(&mut tailoring)))
                .map_err(|_| "the tailor function panicked")?;
        }
        let profile = Profile::tailored(loaded, path.is_none(), tailoring, room.map(|(_, room)| room));
        Ok(Arc::new(profile.with_lines(lines)))
    }

    /// A task gets a brief and no dated message. It is told only the day, so that its prompt stays cached.
    fn today(&self) -> Option<String> {
        let now = jiff::Timestamp::from_second(self.clock.now().as_secs().try_into().ok()?).ok()?;
        Some(now.strftime("Today is %A, %Y-%m-%d, in UTC.").to_string())
    }

    /// The agent with only what the room offers, made when it is first needed. It has a toolkit of its own, so
    /// that nothing which the model reads refers to a tool or a connection that is not there.
    fn within(
        &self,
        (id, room): (&String, &RoomConfig),
        path: Vec<String>,
        whole: &LoadedAgent,
    ) -> Result<Arc<LoadedAgent>, String> {
        let (mut made, key) = (self.in_rooms.lock(), (id.clone(), path));
        if let Some(loaded) = made.get(&key) {
            return Ok(loaded.clone());
        }
        let agent = Arc::new(whole.agent.within(room));
        let toolkit = Toolkit::new(self.channels, &agent);
        let authored = self.authored.iter().filter(|(owner, _)| *owner == key.1).map(|(_, tool)| tool);
        let mut tools = merge_tools(&agent, toolkit.tools(), authored).map_err(|error| error.to_string())?;
        tools.retain(|tool| room.offers_tool(&tool.spec().name));
        let (model, fallback) = (whole.model.clone(), whole.fallback.clone());
        let loaded = Arc::new(LoadedAgent {
            agent,
            model,
            fallback,
            router: whole.router.clone(),
            toolkit,
            tools,
            offers_workflow: whole.offers_workflow,
        });
        made.insert(key, loaded.clone());
        Ok(loaded)
    }
}

impl Extensions {
    /// Checks that the agent or this program has every tool and connection that a channel's settings name.
    pub fn check_rooms(&self, agent: &Agent) -> Result<(), SetupError> {
        let names: Vec<_> = self.tool_names().collect();
        let problems = agent.unknown_names_in_rooms(&names);
        if problems.is_empty() { Ok(()) } else { Err(SetupError::Rooms(problems)) }
    }
}

async fn connect(
    config: &ModelConfig,
    extensions: &Extensions,
    secrets: &Arc<dyn Secrets>,
) -> Result<Arc<dyn Model>, ModelError> {
    match &extensions.model {
        Some(model) => Ok(model.clone()),
        None => threadline_model::connect(config, secrets.clone()).await,
    }
}

/// An author's tool takes the place of a built-in one, and of nothing else.
fn merge_tools<'a>(
    agent: &Agent,
    mut tools: Vec<Tool>,
    authored: impl Iterator<Item = &'a Tool>,
) -> Result<Vec<Tool>, SetupError> {
    let mut taken: Vec<&str> = agent.http_tools.iter().map(|tool| tool.name.as_str()).collect();
    taken.extend(agent.subagents.keys().map(String::as_str));
    taken.extend(agent.router.as_ref().map(|_| Router::TOOL));
    for tool in authored {
        let name = tool.spec().name.as_str();
        if agent.remote.is_some() {
            return Err(tool_error(
                tool,
                format!("`{}` is a remote agent, which has its own tools", agent.name),
            ));
        }
        if RESERVED_TOOLS.contains(&name) {
            return Err(tool_error(tool, "that name is reserved for the runtime"));
        }
        if let Some(problem) = tool_name_problem(name) {
            return Err(tool_error(tool, problem));
        }
        if taken.contains(&name) {
            return Err(tool_error(tool, "another tool or a subagent has that name"));
        }
        taken.push(name);
        tools.retain(|builtin| builtin.spec().name != name);
        tools.push(tool.clone());
    }
    Ok(tools)
}

fn tool_error(tool: &Tool, problem: impl Into<String>) -> SetupError {
    SetupError::Tool { name: tool.spec().name.clone(), problem: problem.into() }
}

/// The function cannot start. Only a change to the agent or its settings helps.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    Model(#[from] ModelError),
    #[error("the Rust tool `{name}` cannot be added: {problem}")]
    Tool { name: String, problem: String },
    #[error("agent.toml: {}", .0.join("\nagent.toml: "))]
    Rooms(Vec<String>),
}
