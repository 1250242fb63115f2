//! Who may use the agent. It is decided from the payload alone, before any hook and any AWS call.

use std::collections::BTreeSet;

use threadline_agent::{SlackConfig, TelegramAllow, TelegramConfig};
use threadline_slack::inbound::{Place, Sender};
use threadline_telegram::User;

/// All that a refused person is told, when they are told anything.
pub(super) const NOT_ALLOWED: &str = "You are not allowed to use this app here.";

/// The setting that refused someone, for the log.
pub(super) type Refusal = &'static str;

pub(super) fn slack(
    config: &SlackConfig,
    sender: Option<&Sender>,
    place: Option<&Place>,
) -> Result<(), Refusal> {
    if let Some(sender) = sender {
        require(!sender.is_bot || config.allow_bots, "slack.allow_bots")?;
        require(!sender.is_external || config.allow_external, "slack.allow_external")?;
        require(lists(config.allow_users.as_ref(), &sender.id), "slack.allow_users")?;
    }
    match place {
        Some(place) if place.is_direct_message => require(config.direct_messages, "slack.direct_messages"),
        Some(place) => require(lists(config.allow_channels.as_ref(), &place.channel), "slack.allow_channels"),
        None => Ok(()),
    }
}

/// Anyone can find a Telegram bot, so nobody is admitted until the author has chosen. A bot must be listed.
pub(super) fn telegram(config: &TelegramConfig, user: &User) -> Result<(), Refusal> {
    let is_unlisted_bot = user.is_bot && config.allow == Some(TelegramAllow::Anyone);
    require(config.admits(user.id) && !is_unlisted_bot, "telegram.allow")
}

fn lists(allowed: Option<&BTreeSet<String>>, id: &str) -> bool {
    allowed.is_none_or(|allowed| allowed.contains(id))
}

fn require(condition: bool, setting: Refusal) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err(setting) }
}
