//! Which of the operator's settings go to a stack, and what they make of those that it has.

use anyhow::{Result, bail, ensure};
use threadline_agent::Agent;
use threadline_aws::{ENCRYPTION_KEY, Function, random_token};
use threadline_slack::address::{DEFAULT_ENDPOINT, secret_name};

use crate::aws::StoredSecrets;
use crate::check;
use crate::project::{Project, Values};

/// The operator's own login, the command's settings, and Socket Mode's token.
const LOCAL_PREFIXES: [&str; 3] = ["AWS_", "THREADLINE_", "SLACK_APP_TOKEN"];
const TELEGRAM_SECRET: &str = "TELEGRAM_WEBHOOK_SECRET";
const TELEGRAM_SECRET_MAX_CHARS: usize = 256;

pub(crate) struct SecretChanges {
    set: Values,
    unset: Vec<String>,
}

impl SecretChanges {
    /// All of `.env` goes, since a tool in Rust may read any name. Of the environment, only what the
    /// channels or the agent's files name.
    pub(crate) fn of(project: &Project, agent: &Agent, unset: &[String]) -> Result<Self> {
        ensure!(
            !unset.iter().any(|name| name == ENCRYPTION_KEY),
            "{ENCRYPTION_KEY} cannot be removed: every stored token would be lost with it"
        );
        let named = agent.secret_names();
        let goes = |name: &String| {
            let is_local = LOCAL_PREFIXES.iter().any(|prefix| name.to_ascii_uppercase().starts_with(prefix));
            let is_wanted =
                project.file_settings.contains_key(name) || Function::holding(name) != Function::Turn;
            (named.contains(name) || is_wanted && !is_local) && !unset.contains(name)
        };
        let mut set = project.settings.clone();
        set.retain(|name, _| goes(name));
        Ok(Self { set, unset: unset.to_vec() })
    }

    /// What is not mentioned stays. A generated secret is made once and never replaced.
    pub(crate) fn applied_to(&self, stored: &StoredSecrets) -> StoredSecrets {
        let mut secrets = stored.clone();
        for name in &self.unset {
            secrets.of_mut(Function::holding(name)).remove(name);
        }
        for (name, value) in &self.set {
            secrets.of_mut(Function::holding(name)).insert(name.clone(), value.clone());
        }
        for function in [Function::Turn, Function::Delivery] {
            secrets.of_mut(function).entry(ENCRYPTION_KEY.into()).or_insert_with(random_token);
        }
        let has_telegram = secrets.get("TELEGRAM_BOT_TOKEN").is_some();
        let ingress = secrets.of_mut(Function::Ingress);
        if has_telegram {
            ingress.entry(TELEGRAM_SECRET.into()).or_insert_with(random_token);
        } else {
            ingress.remove(TELEGRAM_SECRET);
        }
        secrets
    }
}

pub(crate) fn endpoints(agent: &Agent) -> impl Iterator<Item = &str> {
    [DEFAULT_ENDPOINT].into_iter().chain(agent.slack.endpoints.iter().map(String::as_str))
}

/// Refuses secrets with which a turn would fail, or a channel could hear and not speak.
pub(crate) fn check_complete(project: &Project, agent: &Agent, secrets: &StoredSecrets) -> Result<()> {
    let all = secrets.all();
    check::require_telegram_choice(project, agent, &all)?;
    let missing = check::missing_secrets(agent, &all);
    ensure!(missing.is_empty(), "the agent needs {}: add it to .env or the environment", missing.join(", "));
    for endpoint in endpoints(agent) {
        let name = |base| secret_name(base, endpoint);
        let is_set = |base| all.contains_key(&name(base));
        let needs = [
            ("SLACK_BOT_TOKEN", "SLACK_SIGNING_SECRET"),
            ("SLACK_CLIENT_ID", "SLACK_SIGNING_SECRET"),
            ("SLACK_CLIENT_ID", "SLACK_CLIENT_SECRET"),
            (
                "SLACK_SIGNING_SECRET",
                if is_set("SLACK_CLIENT_ID") { "SLACK_CLIENT_ID" } else { "SLACK_BOT_TOKEN" },
            ),
        ];
        if let Some((present, missing)) = needs.into_iter().find(|(one, other)| is_set(one) && !is_set(other))
        {
            bail!(
                "{} is not set, and {} needs it: add it to .env or the environment",
                name(missing),
                name(present)
            );
        }
    }
    let fits = |secret: &str| {
        secret.len() <= TELEGRAM_SECRET_MAX_CHARS
            && secret.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b))
    };
    ensure!(
        secrets.get(TELEGRAM_SECRET).is_none_or(fits),
        "Telegram takes only letters, digits, _ and - in {TELEGRAM_SECRET}: remove it from .env, and one is generated"
    );
    Ok(())
}

pub(crate) fn changed_names(before: &StoredSecrets, after: &StoredSecrets) -> Vec<String> {
    let (before, after) = (before.all(), after.all());
    let mut names = before.clone();
    names.extend(after.clone());
    names.into_keys().filter(|name| before.get(name) != after.get(name)).collect()
}
