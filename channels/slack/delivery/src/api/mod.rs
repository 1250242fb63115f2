//! A client that calls the Web API as one bot, and caches some of the answers.

use std::time::Duration;

use serde_json::{Value, json};
use threadline_channel::delivery::{ApiError, CALL_TIMEOUT};
use threadline_ports::Expiring;
use threadline_protocol::{Audience, Timestamp};
use threadline_slack::address::Bot;
use threadline_slack::config::SlackConfig;
use threadline_slack::names::ChannelKind;

use crate::installations::App;

pub(crate) mod directory;
mod files;
mod lookup;

pub(crate) use lookup::{Marker, key_of, metadata, session_of_root};

const AUDIENCE_TIMEOUT: Duration = Duration::from_secs(2);

/// Hooks, tools and cards all ask for the audience, so caching it spares Slack's rate limit. The time is
/// short because a channel can be made public or private, and because callers cache the answer too.
const AUDIENCE_LIFETIME: Duration = Duration::from_secs(60);

pub(crate) struct Client {
    pub(crate) app: App,
    directory: directory::Directory,
    audiences: Expiring<(Bot, String), Audience>,
}

#[derive(Clone, Copy)]
pub(crate) struct Slack<'a> {
    client: &'a Client,
    bot: &'a Bot,
}

impl Client {
    pub(crate) fn new(app: App) -> Self {
        Self { app, directory: Default::default(), audiences: Expiring::default() }
    }

    pub(crate) fn slack<'a>(&'a self, bot: &'a Bot) -> Slack<'a> {
        Slack { client: self, bot }
    }

    pub(crate) fn config(&self) -> &SlackConfig {
        SlackConfig::of(&self.app.agent)
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.app.now()
    }
}

impl Slack<'_> {
    pub(crate) async fn call(&self, method: &str, arguments: &Value) -> Result<Value, ApiError> {
        self.call_within(method, arguments, CALL_TIMEOUT).await
    }

    pub(crate) async fn call_within(
        &self,
        method: &str,
        arguments: &Value,
        timeout: Duration,
    ) -> Result<Value, ApiError> {
        self.client.app.call(self.bot, method, arguments, timeout).await
    }

    /// Posts with the `metadata` that a look-up will seek. Unfurling is off unless `content` turns it on.
    pub(crate) async fn post(
        &self,
        channel: &str,
        thread_ts: Option<&str>,
        metadata: Value,
        content: Value,
    ) -> Result<Value, ApiError> {
        let arguments = json!({
            "channel": channel,
            "thread_ts": thread_ts,
            "metadata": metadata,
            "unfurl_links": false,
            "unfurl_media": false,
        });
        self.call("chat.postMessage", &merged(arguments, content)).await
    }

    /// Gives `Unknown` when the look-up fails, when its answer is unclear, and when another organisation
    /// reads the channel.
    pub(crate) async fn audience(&self, channel: &str) -> Audience {
        let (known, now) = (&self.client.audiences, self.client.now());
        let key = (self.bot.clone(), channel.to_owned());
        if let Some(audience) = known.get(&key, now) {
            return audience;
        }
        let info = match self
            .call_within("conversations.info", &json!({ "channel": channel }), AUDIENCE_TIMEOUT)
            .await
        {
            Ok(info) => info,
            Err(error) => {
                tracing::warn!(%error, "could not look up who can read the conversation");
                return Audience::Unknown;
            }
        };
        let profile = directory::channel_profile(&info["channel"]);
        let audience = match profile.kind {
            // A channel that another organisation reads is neither public nor private to ours.
            _ if profile.is_shared => Audience::Unknown,
            ChannelKind::Direct | ChannelKind::Group | ChannelKind::Private => Audience::Private,
            ChannelKind::Public => Audience::Public,
            ChannelKind::Unknown => Audience::Unknown,
        };
        known.put(key, audience, now + AUDIENCE_LIFETIME);
        audience
    }
}

pub(crate) fn merged(mut arguments: Value, more: Value) -> Value {
    if let (Some(arguments), Value::Object(more)) = (arguments.as_object_mut(), more) {
        arguments.extend(more);
    }
    arguments
}
