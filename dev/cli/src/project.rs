//! The folder that a command works on, and its settings.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use threadline_agent::{Agent, ModelConfig, environment_names};
use threadline_local::channels::SETTINGS;
use threadline_ports::settings::{self, non_blank};

use crate::args::ProjectArgs;
use crate::terminal::tell;

/// Settings by name. None is blank.
pub(crate) type Values = BTreeMap<String, String>;

#[derive(Default)]
pub(crate) struct Project {
    pub agent_dir: PathBuf,
    /// The folder that holds the agent's.
    pub root: PathBuf,
    /// What `--env` names, in lower case.
    pub environment: Option<String>,
    /// The file that stands for `.env`, by its path from the root. `None` if there is none.
    pub settings_file: Option<String>,
    /// What `.env` sets.
    pub file_settings: Values,
    /// The environment's values, over those of `.env`.
    pub settings: Values,
}

impl Project {
    pub(crate) fn open(args: &ProjectArgs) -> Result<Self> {
        let agent_dir = args.agent.clone();
        let root = std::path::absolute(&agent_dir)?.parent().map(Path::to_owned).unwrap_or_default();
        let mut project = Self { agent_dir, root, environment: args.env.clone(), ..Self::default() };
        let usual = || project.usual_settings_files().into_iter().find(|path| path.is_file());
        if let Some(path) = args.env_file.clone().or_else(usual) {
            project.file_settings = read_env_file(&path)?;
            project.settings_file = Some(path_from(&project.root, &path));
        }
        project.require_known_environment()?;
        project.settings = project.file_settings.clone();
        // A file that was named outranks what the shell happens to hold, such as another app's token.
        let is_named = args.env_file.is_some() || args.env.is_some();
        for (name, value) in settings::all() {
            if !is_named || !project.settings.contains_key(&name) {
                project.settings.insert(name, value);
            }
        }
        Ok(project)
    }

    /// An environment never falls back on `.env`, whose secrets are another's.
    fn usual_settings_name(&self) -> String {
        self.environment.as_ref().map_or(".env".into(), |name| format!(".env.{name}"))
    }

    pub(crate) fn usual_settings_files(&self) -> Vec<PathBuf> {
        let name = self.usual_settings_name();
        let as_spelled = |dir: &Path| {
            let mut names = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.file_name());
            let other_case =
                names.find(|it| it.eq_ignore_ascii_case(&name)).filter(|_| !dir.join(&name).exists());
            dir.join(other_case.unwrap_or(name.clone().into()))
        };
        vec![as_spelled(&self.root), as_spelled(Path::new("."))]
    }

    /// Where a person should put a setting.
    pub(crate) fn settings_file_name(&self) -> String {
        self.settings_file.clone().unwrap_or_else(|| self.usual_settings_name())
    }

    /// Advice about `.env`, with the file that is read in its place.
    pub(crate) fn with_its_file(&self, advice: &str) -> String {
        advice.replace(" .env", &format!(" {}", self.settings_file_name()))
    }

    /// A misspelt name would otherwise be a new stack, whose agent calls what the folder names.
    fn require_known_environment(&self) -> Result<()> {
        let Some(name) = &self.environment else { return Ok(()) };
        let known = environment_names(&self.agent_dir);
        let others: String = known.iter().map(|other| format!(" --env {other}, or")).collect();
        ensure!(
            known.contains(name) || self.settings_file.is_some(),
            "there is no environment {name}:{}{others} create {} (it may be empty) or .env.{name}",
            if others.is_empty() { "" } else { " pass" },
            self.agent_dir.join(format!("environments/{name}.toml")).display(),
        );
        Ok(())
    }

    pub(crate) fn setting(&self, name: &str) -> Option<&str> {
        self.settings.get(name).map(String::as_str)
    }

    /// Loads the agent as it is in the environment, and shows its warnings.
    pub(crate) fn agent(&self) -> Result<Agent> {
        let agent = self.agent_in(self.environment.as_deref())?;
        agent.warnings.iter().for_each(|warning| tell(format_args!("warning: {warning}")));
        Ok(agent)
    }

    pub(crate) fn agent_in(&self, environment: Option<&str>) -> Result<Agent> {
        self.require_agent_dir()?;
        Ok(Agent::load_in(&self.agent_dir, environment, SETTINGS)?)
    }

    pub(crate) fn require_agent_dir(&self) -> Result<()> {
        if !self.agent_dir.exists() {
            bail!(
                "there is no agent in {}: name its folder with --agent, or create one with `threadline init DIR`",
                self.agent_dir.display()
            );
        }
        Ok(())
    }
}

/// The agent and every subagent under it.
fn family(agent: &Agent) -> Vec<&Agent> {
    [agent].into_iter().chain(agent.subagents.values().flat_map(|subagent| family(subagent))).collect()
}

/// Every model that the agent or a subagent may call.
pub(crate) fn models(agent: &Agent) -> impl Iterator<Item = &ModelConfig> {
    family(agent).into_iter().flat_map(Agent::models)
}

/// The same in every checkout, and for a link as for the file behind it.
fn path_from(root: &Path, file: &Path) -> String {
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let (root, file) = (real(root), real(file));
    let shared = root.iter().zip(&file).take_while(|(a, b)| a == b).count();
    let down = file.iter().skip(shared).map(|name| name.to_string_lossy());
    root.iter().skip(shared).map(|_| "..".into()).chain(down).collect::<Vec<_>>().join("/")
}

fn read_env_file(path: &Path) -> Result<Values> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    parse_env_file(&bytes).map_err(|line| {
        anyhow!(
            "{}:{line}: write each line as NAME=value, with single quotes around a value that has spaces",
            path.display()
        )
    })
}

/// Fails with a line's number and never its text, which may be a secret.
pub(crate) fn parse_env_file(bytes: &[u8]) -> Result<Values, usize> {
    let text = encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n");
    let mut values = Values::new();
    for entry in dotenvy::from_read_iter(text.as_bytes()) {
        let (name, value) = entry.map_err(|error| {
            let dotenvy::Error::LineParse(quoted, _) = error else { return 1 };
            let start = quoted.lines().next().unwrap_or_default();
            let is_culprit = |line: &str| !line.trim_start().starts_with('#') && line.contains(start);
            text.lines().position(is_culprit).unwrap_or_default() + 1
        })?;
        values.extend(non_blank(value).map(|value| (name, value)));
    }
    Ok(values)
}
