//! What Slack says of an installation's people and conversations.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};
use threadline_channel::delivery::ApiError;
use threadline_ports::Expiring;
use threadline_protocol::Standing;
use threadline_slack::address::Bot;
use threadline_slack::names::{ChannelKind, ChannelProfile, Profile};

use super::Client;
use crate::installations::{id, identity};

/// A person is waiting on these look-ups. When one times out, its caller assumes the most restrictive answer.
const LOOK_UP_TIMEOUT: Duration = Duration::from_secs(2);
/// Answers are cached only briefly, because they decide what people may read and approve.
const ANSWER_LIFETIME: Duration = Duration::from_secs(60);

/// A cache of Slack's answers, keyed by the bot that asked and the id that it asked about.
#[derive(Default)]
pub(super) struct Directory {
    people: Expiring<(Bot, String), Person>,
    channels: Expiring<(Bot, String), Value>,
}

#[derive(Clone, Debug)]
pub(crate) struct Person {
    /// Their home workspace, or for some Enterprise Grid accounts their enterprise.
    pub(crate) team: String,
    /// Every workspace that they belong to. Outside Enterprise Grid, that is only their home.
    pub(crate) workspaces: BTreeSet<String>,
    enterprise: Option<String>,
    pub(crate) name: Option<String>,
    pub(crate) is_bot: bool,
    is_guest: bool,
    is_deactivated: bool,
}

/// Reads the `user` of `users.info`.
pub(crate) fn profile(user: &Value) -> Profile {
    let profile = &user["profile"];
    // Slack leaves out some of these for a person from another organisation.
    let names = [&profile["real_name"], &user["real_name"], &profile["display_name"], &user["name"]];
    Profile {
        name: names.into_iter().find_map(text).unwrap_or_default(),
        time_zone: text(&user["tz"]),
        is_guest: user["is_restricted"] == true || user["is_ultra_restricted"] == true,
    }
}

/// Reads the `channel` of `conversations.info`.
pub(crate) fn channel_profile(channel: &Value) -> ChannelProfile {
    let kind = match channel["is_private"].as_bool() {
        _ if channel["is_im"] == true => ChannelKind::Direct,
        _ if channel["is_mpim"] == true => ChannelKind::Group,
        Some(true) => ChannelKind::Private,
        Some(false) => ChannelKind::Public,
        None => ChannelKind::Unknown,
    };
    ChannelProfile {
        // A group message's name is one that Slack made up and shows to nobody.
        name: text(&channel["name"]).filter(|_| kind != ChannelKind::Group),
        kind,
        is_shared: channel["is_ext_shared"] == true || channel["is_pending_ext_shared"] == true,
    }
}

fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.trim().is_empty()).map(str::to_owned)
}

pub(crate) async fn person(client: &Client, bot: &Bot, user: &str) -> Result<Person, ApiError> {
    let (known, key) = (&client.directory.people, (bot.clone(), user.to_owned()));
    if let Some(person) = known.get(&key, client.now()) {
        return Ok(person);
    }
    let info = client.slack(bot).call_within("users.info", &json!({ "user": user }), LOOK_UP_TIMEOUT).await?;
    let user = &info["user"];
    let enterprise = id(&user["enterprise_user"]["enterprise_id"]).or_else(|| id(&user["enterprise_id"]));
    let team = id(&user["team_id"]).or_else(|| enterprise.clone());
    let team = team.ok_or_else(|| ApiError::Refused("no_home_team".into()))?;
    let joined = user["enterprise_user"]["teams"].as_array().into_iter().flatten().filter_map(id);
    let Profile { name, is_guest, .. } = profile(user);
    let person = Person {
        workspaces: joined.chain([team.clone()]).collect(),
        team,
        enterprise,
        name: Some(name).filter(|name| !name.is_empty()),
        is_bot: user["is_bot"] == true,
        is_guest,
        is_deactivated: user["deleted"] == true,
    };
    known.put(key, person.clone(), client.now() + ANSWER_LIFETIME);
    Ok(person)
}

/// Slack has no flag for an outsider, so this checks for our workspace or our enterprise.
pub(crate) async fn is_ours(client: &Client, bot: &Bot, person: &Person) -> Result<bool, ApiError> {
    let theirs = person.enterprise.as_ref().unwrap_or(&person.team);
    Ok(person.team == bot.installation
        || identity(&client.app, bot).await?.enterprise.as_ref() == Some(theirs))
}

pub(crate) async fn standing(client: &Client, bot: &Bot, user: &str) -> Result<Standing, ApiError> {
    let person = person(client, bot, user).await?;
    Ok(match (is_ours(client, bot, &person).await? && !person.is_deactivated, person.is_guest) {
        (false, _) => Standing::Outsider,
        (true, true) => Standing::Guest,
        (true, false) => Standing::Member,
    })
}

/// What `conversations.info` says of a conversation.
pub(crate) async fn channel(client: &Client, bot: &Bot, channel: &str) -> Result<Value, ApiError> {
    let (known, key) = (&client.directory.channels, (bot.clone(), channel.to_owned()));
    if let Some(info) = known.get(&key, client.now()) {
        return Ok(info);
    }
    let arguments = json!({ "channel": channel });
    let mut answer = client.slack(bot).call_within("conversations.info", &arguments, LOOK_UP_TIMEOUT).await?;
    let info = answer["channel"].take();
    known.put(key, info.clone(), client.now() + ANSWER_LIFETIME);
    Ok(info)
}

/// Whether another organisation reads the conversation, or has been invited to.
pub(crate) async fn is_shared(client: &Client, bot: &Bot, id: &str) -> Result<bool, ApiError> {
    // A proactive session's target can name a person in place of their direct messages.
    if id.starts_with(['U', 'W']) {
        return Ok(standing(client, bot, id).await? == Standing::Outsider);
    }
    has_outsiders(client, bot, &channel(client, bot, id).await?).await
}

/// Answers the same question as [`is_shared`], from what `conversations.info` said.
pub(crate) async fn has_outsiders(client: &Client, bot: &Bot, info: &Value) -> Result<bool, ApiError> {
    Ok(match (info["is_ext_shared"].as_bool(), info["user"].as_str()) {
        (None, Some(user)) => standing(client, bot, user).await? == Standing::Outsider,
        (flag, _) => flag.unwrap_or(info["is_shared"] == true) || info["is_pending_ext_shared"] == true,
    })
}
