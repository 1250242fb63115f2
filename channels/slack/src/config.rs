//! `[slack]`, checked and with every default filled in.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use threadline_agent::Agent;

use crate::address::DEFAULT_ENDPOINT;

/// `[slack]`.
#[derive(Clone, Debug)]
pub struct SlackConfig {
    /// `None` admits everyone in the organisation.
    pub allow_users: Option<BTreeSet<String>>,
    /// `None` admits every channel. Direct messages are governed by `direct_messages`.
    pub allow_channels: Option<BTreeSet<String>>,
    /// Whether a direct message starts a turn. On by default.
    pub direct_messages: bool,
    pub allow_bots: bool,
    /// People from other organisations, in Slack Connect channels.
    pub allow_external: bool,
    /// Answer every message in a thread that has a session, mentioned or not.
    pub follow_threads: bool,
    pub thread_context: ThreadContext,
    /// By the channel's id. What is not Slack's own is in [`Agent::rooms`].
    pub channels: BTreeMap<String, ChannelConfig>,

    pub commands: Vec<SlashCommand>,
    pub shortcuts: Vec<Shortcut>,
    /// Bot events beyond the usual ones, for `on_event`.
    pub extra_events: Vec<String>,
    pub extra_scopes: Vec<String>,
    /// Further bot identities, each served at `/slack/<name>`.
    pub endpoints: Vec<String>,
    /// Whether the app is one of Slack's agents, which a workspace's guests cannot use. On by default.
    pub agent_view: bool,
    pub status_api: StatusApi,
    pub streaming: Streaming,
    /// Let the model's text notify a channel or a group.
    pub allow_broadcasts: bool,
    pub unfurl_links: bool,
    pub suggested_prompts: Vec<String>,
    /// Put Slack's feedback buttons under each turn's final reply.
    pub feedback: bool,
}

impl Default for SlackConfig {
    fn default() -> Self {
        Self {
            allow_users: None,
            allow_channels: None,
            direct_messages: true,
            allow_bots: false,
            allow_external: false,
            follow_threads: false,
            thread_context: ThreadContext::default(),
            channels: BTreeMap::new(),

            commands: Vec::new(),
            shortcuts: Vec::new(),
            extra_events: Vec::new(),
            extra_scopes: Vec::new(),
            endpoints: Vec::new(),
            agent_view: true,
            status_api: StatusApi::default(),
            streaming: Streaming::default(),
            allow_broadcasts: false,
            unfurl_links: false,
            suggested_prompts: Vec::new(),
            feedback: false,
        }
    }
}

/// `[slack.channels.ID]`. A rule of access that is set here replaces the workspace's in this channel.
#[derive(Clone, Debug, Default)]
pub struct ChannelConfig {
    pub allow_users: Option<BTreeSet<String>>,
    pub allow_bots: Option<bool>,
    pub allow_external: Option<bool>,
    pub respond: Respond,
}

/// Which of a channel's messages start a turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Respond {
    #[default]
    Mentions,
    /// Also every message outside a thread, up to this many in ten minutes.
    All { max_turns: usize },
}

#[derive(Clone, Debug)]
pub struct SlashCommand {
    /// The name with its slash, as in `/ask`.
    pub command: String,
    pub description: String,
    /// Whether its text starts a turn when no hook takes it. On by default.
    pub starts_turn: bool,
}

#[derive(Clone, Debug)]
pub struct Shortcut {
    pub callback_id: String,
    pub name: String,
    pub description: String,
    /// On a message's menu, rather than global.
    pub on_message: bool,
}

/// Which earlier messages the agent gets when it is mentioned inside a thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ThreadContext {
    #[default]
    LastAgentReply,
    ThreadRoot,
    Off,
}

/// The status API to try first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StatusApi {
    /// `assistant.threads.setStatus`.
    #[default]
    Text,
    /// `agents.sessions.setStatus`.
    Session,
}

impl StatusApi {
    /// The API to fall back on when Slack refuses this one.
    pub fn other(self) -> Self {
        match self {
            Self::Text => Self::Session,
            Self::Session => Self::Text,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Streaming {
    Off,
    #[default]
    Dm,
    Always,
}

impl SlackConfig {
    pub fn of(agent: &Agent) -> &Self {
        static DEFAULT: LazyLock<SlackConfig> = LazyLock::new(SlackConfig::default);
        agent.channel_settings.get::<Self>().unwrap_or_else(|| &DEFAULT)
    }

    pub fn respond_in(&self, channel: &str) -> Respond {
        self.channels.get(channel).map(|channel| channel.respond).unwrap_or_default()
    }

    pub fn has_endpoint(&self, name: &str) -> bool {
        name == DEFAULT_ENDPOINT || self.endpoints.iter().any(|endpoint| endpoint == name)
    }

    /// Whether replies in this channel are shown while they are written.
    pub fn streams_in(&self, channel: &str) -> bool {
        match self.streaming {
            Streaming::Off => false,
            Streaming::Dm => channel.starts_with('D'),
            Streaming::Always => true,
        }
    }
}
