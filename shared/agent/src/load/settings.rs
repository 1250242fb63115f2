//! `[model]`, `[turns]`, `[web_fetch]` and `[memory]`.

use std::time::Duration;

use threadline_protocol::RequestRoute;

use super::field::{Field, Table};
use crate::{Agent, HostPattern, ModelConfig, Provider, TurnsConfig};

pub(super) const ROUTES: &[(&str, RequestRoute)] =
    &[("thread", RequestRoute::Thread), ("direct-message", RequestRoute::DirectMessage)];

const PROVIDERS: &[(&str, Provider)] = &[
    ("openai", Provider::OpenAi),
    ("anthropic", Provider::Anthropic),
    ("bedrock", Provider::Bedrock),
    ("demo", Provider::Demo),
];
const EFFORTS: &[&str] = &["none", "minimal", "low", "medium", "high", "xhigh", "max"];
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// The model and its fallback.
pub(super) fn models(table: &Table<'_>, parent: Option<&Agent>) -> (ModelConfig, Option<ModelConfig>) {
    let main = model(table, parent.map(|parent| &parent.model));
    let fallback = match table.get("fallback") {
        Some(field) => Some(field.table(|table| model(table, Some(&main)))),
        // A subagent may have been given another server so that its work goes nowhere else.
        None => parent
            .filter(|parent| {
                (parent.model.provider, &parent.model.base_url) == (main.provider, &main.base_url)
            })
            .and_then(|parent| parent.fallback_model.clone()),
    };
    let fallback = fallback.filter(|fallback| *fallback != main);
    (main, fallback)
}

/// A subagent's or a fallback's table changes only what it names, unless it names another provider.
pub(super) fn model(table: &Table<'_>, inherited: Option<&ModelConfig>) -> ModelConfig {
    let provider = match inherited {
        Some(_) => table.get("provider"),
        None => table.require("provider", "\"anthropic\", \"openai\", \"bedrock\" or \"demo\""),
    };
    let provider = provider.and_then(|field| field.choice(PROVIDERS));
    let inherited = inherited.filter(|parent| provider.is_none_or(|provider| provider == parent.provider));
    let base = inherited.cloned().unwrap_or_else(|| ModelConfig::new(provider.unwrap_or(Provider::Demo)));
    let base_url = table.get("base_url").and_then(Field::url);
    // A key that was chosen for one server does not follow to another.
    let inherited_key = base.api_key_secret.filter(|_| base_url.is_none() || base_url == base.base_url);
    ModelConfig {
        provider: base.provider,
        name: table.text("name").unwrap_or(base.name),
        base_url: base_url.or(base.base_url),
        context_window_tokens: table
            .count("context_window", 256..=1_000_000_000)
            .unwrap_or(base.context_window_tokens),
        max_output_tokens: table.count("max_output_tokens", 1..=10_000_000).or(base.max_output_tokens),
        reasoning: table
            .get("reasoning")
            .and_then(|field| field.word(EFFORTS))
            .map(str::to_owned)
            .or(base.reasoning),
        prompt_caching: table.flag("prompt_caching").unwrap_or(base.prompt_caching),
        api_key_secret: table.get("api_key").and_then(secret_name).or(inherited_key),
        stall_timeout: table.count("stall_seconds", 1..=600).map_or(base.stall_timeout, Duration::from_secs),
    }
}

/// The `NAME` of a value that is `${NAME}` and nothing else.
pub(super) fn secret_name(field: &Field<'_>) -> Option<String> {
    field.secret_name_or("must name a secret, as in \"${MY_KEY}\", and never hold it")
}

pub(super) fn turns(table: &Table<'_>) -> TurnsConfig {
    let default = TurnsConfig::default();
    let lifetime = table.count("session_lifetime_days", 1..=3650).map(|days| DAY * days as u32);
    TurnsConfig {
        steer: table.choice("policy", &[("steer", true), ("queue", false)]).unwrap_or(default.steer),
        max_steps: table.count("max_steps", 1..=1_000_000).unwrap_or(default.max_steps),
        max_tokens: table.count("max_tokens", 1..=1_000_000_000_000).unwrap_or(default.max_tokens),
        max_tasks: table.count("max_tasks", 1..=1_000_000).unwrap_or(default.max_tasks),
        max_bot_turns: table
            .count("max_bot_turns", 1..=1000)
            .map_or(default.max_bot_turns, |turns| turns as u32),
        session_lifetime: lifetime.unwrap_or(default.session_lifetime),
        question_route: table.choice("question_route", ROUTES).unwrap_or(default.question_route),
    }
}

pub(super) fn web_fetch_allow(table: &Table<'_>) -> Vec<HostPattern> {
    table.list("allow", |field| HostPattern::read(&field))
}

/// The table's presence turns memory on.
pub(super) fn memory(table: &Table<'_>) -> bool {
    table.flag("enabled").unwrap_or(true)
}
