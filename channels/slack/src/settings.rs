//! Reading Slack's part of the agent's folder.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};
use threadline_agent::{Agent, ChannelSettings, Field, RoomConfig, Table, quoted};
use threadline_ports::SecretHolders;

use crate::address::{NAME, SECRETS};
use crate::config::{
    ChannelConfig, Respond, Shortcut, SlackConfig, SlashCommand, StatusApi, Streaming, ThreadContext,
};
use crate::reading::is_digits;

/// The letters that each kind of Slack id starts with.
const USER_INITIALS: &str = "UWB";
const APPROVER_INITIALS: &str = "UWBS";
const CHANNEL_INITIALS: &str = "CGD";

/// Slack's limits.
const MAX_COMMAND_CHARS: usize = 32;
const MAX_SHORTCUT_NAME_CHARS: usize = 24;
const MAX_SUGGESTED_PROMPTS: usize = 4;

/// A channel that people write in stays well below this, and a storm of alerts soon reaches it.
const DEFAULT_MAX_TURNS: u64 = 15;

const THREAD_CONTEXTS: &[(&str, ThreadContext)] = &[
    ("last-agent-reply", ThreadContext::LastAgentReply),
    ("thread-root", ThreadContext::ThreadRoot),
    ("off", ThreadContext::Off),
];
const STATUS_APIS: &[(&str, StatusApi)] = &[("text", StatusApi::Text), ("session", StatusApi::Session)];
const STREAMING: &[(&str, Streaming)] =
    &[("off", Streaming::Off), ("dm", Streaming::Dm), ("always", Streaming::Always)];

/// Slack's settings and secrets, for the functions that need nothing else of it.
pub struct SlackSettings;

impl ChannelSettings for SlackSettings {
    fn name(&self) -> &'static str {
        NAME
    }

    fn secrets(&self) -> SecretHolders {
        SECRETS
    }

    fn tool_names(&self) -> &'static [&'static str] {
        &[
            "slack_add_reaction",
            "slack_lookup_user",
            "slack_post_message",
            "slack_read_channel",
            "slack_read_thread",
            "slack_search",
            "slack_update_message",
            "slack_upload_file",
        ]
    }

    fn read_settings(&self, table: &Table<'_>, agent: &mut Agent) {
        let mut config = config(table);
        for (id, field) in table.entries("channels") {
            let (channel, room) = field.table(channel);
            match checked_id(id, CHANNEL_INITIALS) {
                Err(problem) => field.complain(problem),
                Ok(id)
                    if room.hears_everything
                        && config.allow_channels.as_ref().is_some_and(|ids| !ids.contains(&id)) =>
                {
                    field.complain(
                        "has `respond = \"all\"`, but is never heard; add it to `slack.allow_channels`",
                    );
                }
                Ok(id) => {
                    config.channels.insert(id.clone(), channel);
                    agent.rooms.insert(id, room);
                }
            }
        }
        agent.channel_settings.insert(config);
    }

    fn target_keys(&self) -> &'static [&'static str] {
        &["channel_id", "thread_ts", "installation_team_id", "endpoint"]
    }

    fn read_target(&self, table: &Table<'_>, agent: &Agent) -> Map<String, Value> {
        if let (Some(field), Some(_)) = (table.get("initial_message"), table.get("thread_ts")) {
            field.complain("cannot go with `thread_ts`, as it starts a new thread; keep one of them");
        }
        let is_ts = |text: &str| {
            text.split_once('.').is_some_and(|(seconds, rest)| is_digits(seconds) && is_digits(rest))
        };
        let listed_endpoint = |field: &Field<'_>| match endpoint(field)? {
            name if SlackConfig::of(agent).endpoints.contains(&name) => Some(name),
            name => field
                .reject(format!("is `{name}`, which `endpoints` under [slack] in agent.toml does not list")),
        };
        let values = [
            table.get("channel_id").and_then(|field| slack_id(field, CHANNEL_INITIALS)),
            table
                .get("thread_ts")
                .and_then(|field| field.text_where(is_ts, "a timestamp such as 1700000000.000100")),
            table.get("installation_team_id").and_then(|field| slack_id(field, "TE")),
            table.get("endpoint").and_then(listed_endpoint),
        ];
        self.target_keys().iter().zip(values).map(|(key, value)| (key.to_string(), value.into())).collect()
    }

    fn read_approver(&self, text: &str) -> Option<Result<String, String>> {
        Some(checked_id(text, APPROVER_INITIALS))
    }

    /// Who is in a user group is not known until someone clicks, so only people are checked.
    fn approver_warning(&self, approver: &str, agent: &Agent) -> Option<String> {
        let id = match approver.split_once(':') {
            Some((channel, rest)) => rest.rsplit(':').next().filter(|_| channel == NAME)?,
            None => approver,
        };
        let (id, config) = (checked_id(id, USER_INITIALS).ok()?, SlackConfig::of(agent));
        let mut of_channels = config.channels.values().filter_map(|channel| channel.allow_users.as_ref());
        let is_heard = config.allow_users.as_ref()?.contains(&id) || of_channels.any(|ids| ids.contains(&id));
        (!is_heard)
            .then(|| format!("has `{id}`, whom `allow_users` shuts out, so their click would be refused"))
    }
}

fn slack_id(field: &Field<'_>, initials: &str) -> Option<String> {
    checked_id(&field.text()?, initials).map_or_else(|problem| field.reject(problem), Some)
}

/// An id that starts with one of `initials`. A name is refused, as it would never match.
fn checked_id(text: &str, initials: &str) -> Result<String, String> {
    let id = text.to_ascii_uppercase();
    let is_shaped =
        id.starts_with(|c| initials.contains(c)) && id.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    // `general` would otherwise pass for the id `GENERAL`.
    if is_shaped && (id == text || id.contains(|c: char| c.is_ascii_digit())) {
        return Ok(id);
    }
    Err(format!("takes Slack ids such as {}0123ABCD, not {}", &initials[..1], quoted(text)))
}

fn config(table: &Table<'_>) -> SlackConfig {
    let default = SlackConfig::default();
    let ids = |key, initials| table.get(key).map(|field| field.list(|id| slack_id(&id, initials)));
    SlackConfig {
        allow_users: ids("allow_users", USER_INITIALS),
        allow_channels: ids("allow_channels", CHANNEL_INITIALS),
        direct_messages: table.flag("direct_messages").unwrap_or(default.direct_messages),
        allow_bots: table.flag("allow_bots").unwrap_or(default.allow_bots),
        allow_external: table.flag("allow_external").unwrap_or(default.allow_external),
        follow_threads: table.flag("follow_threads").unwrap_or(default.follow_threads),
        thread_context: table.choice("thread_context", THREAD_CONTEXTS).unwrap_or(default.thread_context),
        channels: BTreeMap::new(),

        commands: distinct(table, "commands", |field| field.table(command), |command| &command.command),
        shortcuts: distinct(
            table,
            "shortcuts",
            |field| field.table(shortcut),
            |shortcut| &shortcut.callback_id,
        ),
        extra_events: table.list("extra_events", |event| api_name(&event)),
        extra_scopes: table.list("extra_scopes", |scope| api_name(&scope)),
        endpoints: distinct(table, "endpoints", endpoint, |name| name),
        agent_view: table.flag("agent_view").unwrap_or(default.agent_view),
        status_api: table.choice("status_api", STATUS_APIS).unwrap_or(default.status_api),
        streaming: table.choice("streaming", STREAMING).unwrap_or(default.streaming),
        allow_broadcasts: table.flag("allow_broadcasts").unwrap_or(default.allow_broadcasts),
        feedback: table.flag("feedback").unwrap_or(default.feedback),
        unfurl_links: table.flag("unfurl_links").unwrap_or(default.unfurl_links),
        suggested_prompts: table.get("suggested_prompts").and_then(suggested_prompts).unwrap_or_default(),
    }
}

/// `[slack.channels.ID]`: the part that only Slack's admission reads, and the part that shapes the agent.
fn channel(table: &Table<'_>) -> (ChannelConfig, RoomConfig) {
    let hears_everything = table.choice("respond", &[("mentions", false), ("all", true)]).unwrap_or(false);
    let max_turns = table.get("max_turns_per_10_minutes").and_then(|field| match hears_everything {
        true => field.count(1..=1000),
        false => field.reject("would do nothing without `respond = \"all\"`"),
    });
    let channel = ChannelConfig {
        allow_users: table.get("allow_users").map(|field| field.list(|id| slack_id(&id, USER_INITIALS))),
        allow_bots: table.flag("allow_bots"),
        allow_external: table.flag("allow_external"),
        respond: match hears_everything {
            true => Respond::All { max_turns: max_turns.unwrap_or(DEFAULT_MAX_TURNS) as usize },
            false => Respond::Mentions,
        },
    };
    let names = |key| table.get(key).map(|field| field.list(|name| name.text()));
    let room = RoomConfig {
        instructions: table.text("instructions"),
        model: table.text("model"),
        hears_everything,
        tools: names("tools"),
        connections: names("connections"),
    };
    (channel, room)
}

/// A list in which no two items have the same name.
fn distinct<T>(
    table: &Table<'_>,
    key: &'static str,
    read: impl Fn(&Field<'_>) -> Option<T>,
    name: impl Fn(&T) -> &String,
) -> Vec<T> {
    let mut seen = BTreeSet::new();
    table.list(key, |field| {
        let item = read(&field)?;
        if seen.insert(name(&item).clone()) {
            Some(item)
        } else {
            field.reject(format!("has {} twice", quoted(name(&item))))
        }
    })
}

fn command(table: &Table<'_>) -> Option<SlashCommand> {
    let valid = |text: &str| {
        let name = text.strip_prefix('/').unwrap_or(text);
        (1..MAX_COMMAND_CHARS).contains(&name.chars().count())
            && !name.contains(|c: char| c.is_whitespace() || c == '/')
    };
    let expected = format!("one word of at most {MAX_COMMAND_CHARS} characters, such as /ask");
    let name = table.require("command", "\"/ask\"").and_then(|field| field.text_where(valid, &expected));
    let description = table.text("description").unwrap_or_else(|| "Ask the agent".to_owned());
    let starts_turn = table.flag("starts_turn").unwrap_or(true);
    Some(SlashCommand {
        command: format!("/{}", name?.trim_start_matches('/').to_lowercase()),
        description,
        starts_turn,
    })
}

fn shortcut(table: &Table<'_>) -> Option<Shortcut> {
    let callback_id = table.require("callback_id", "\"summarise\"").and_then(|field| field.text_up_to(255));
    let name =
        table.require("name", "\"Summarise\"").and_then(|field| field.text_up_to(MAX_SHORTCUT_NAME_CHARS));
    let description = table.get("description").and_then(|field| field.text_up_to(150)).or(name.clone());
    let on_message = table.flag("on_message").unwrap_or(false);
    Some(Shortcut { callback_id: callback_id?, name: name?, description: description?, on_message })
}

fn api_name(field: &Field<'_>) -> Option<String> {
    let valid = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "_.:-".contains(c));
    field
        .text_where(valid, "names as Slack spells them, one to an item")
        .map(|name| name.to_ascii_lowercase())
}

/// An endpoint's name is kept plain, as it becomes part of a URL and of its secrets' names.
fn endpoint(field: &Field<'_>) -> Option<String> {
    let valid = |text: &str| {
        text.len() <= 32 && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-')
    };
    field.text_where(valid, "up to 32 letters, digits, `_` and `-`").map(|name| name.to_ascii_lowercase())
}

fn suggested_prompts(field: &Field<'_>) -> Option<Vec<String>> {
    let prompts: Vec<_> = field.list(|prompt| prompt.text());
    if prompts.len() > MAX_SUGGESTED_PROMPTS {
        return field.reject(format!(
            "has {} prompts, and Slack shows at most {MAX_SUGGESTED_PROMPTS}",
            prompts.len()
        ));
    }
    Some(prompts)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(settings: &str) -> Result<Agent, String> {
        let settings = format!("[model]\nprovider = \"demo\"\n{settings}");
        let files = [("agent.toml", settings), ("instructions.md", "Help.".to_owned())];
        Agent::from_files(files, &[&SlackSettings]).map_err(|error| error.to_string())
    }

    #[test]
    fn a_channels_setting_that_is_wrong_or_would_do_nothing_is_refused() {
        for (settings, problem) in [
            ("[slack.channels.C1]\nrespond = 'always'", "`all`"),
            ("[slack.channels.C1]\nallow_users = ['ana']", "takes Slack ids"),
            ("[slack.channels.C1]\nmax_turns_per_10_minutes = 5", "would do nothing"),
            (
                "[slack.channels.C1]\nrespond = 'all'\nmax_turns_per_10_minutes = 0",
                "max_turns_per_10_minutes",
            ),
            ("[slack]\nallow_channels = ['C2']\n[slack.channels.C1]\nrespond = 'all'", "is never heard"),
        ] {
            let error = load(settings).unwrap_err();
            assert!(error.contains(problem), "{error}");
        }
    }

    #[test]
    fn a_schedule_that_names_a_person_in_place_of_a_conversation_is_refused() {
        let schedule_in = |channel: &str| {
            let files = [
                ("agent.toml", "[model]\nprovider = \"demo\"".to_owned()),
                ("instructions.md", "Help.".to_owned()),
                ("schedules/daily.md", format!("---\ncron: 0 9 * * *\nchannel_id: {channel}\n---\nReport.")),
            ];
            Agent::from_files(files, &[&SlackSettings]).map_err(|error| error.to_string())
        };
        schedule_in("D0123ABCD").unwrap();
        let error = schedule_in("U0123ABCD").unwrap_err();
        assert!(error.contains("takes Slack ids such as C0123ABCD"), "{error}");
    }

    #[test]
    fn a_channel_may_list_only_what_the_agent_or_its_program_has() {
        let lists = "tools = ['bash', 'lookup', 'no_reply', 'sleep']\nconnections = ['crm']";
        let agent = load(&format!("[slack.channels.C1]\nrespond = 'all'\n{lists}")).unwrap();
        let problems = agent.unknown_names_in_rooms(&["lookup"]);
        assert!(
            matches!(&problems[..], [tool, connection] if tool.contains("`sleep`") && connection.contains("`crm`"))
        );
    }
}
