//! Looking up what people and a conversation are called. The caller remembers the answers.

use std::time::Duration;

use futures::future::{OptionFuture, join, join_all};
use serde_json::json;
use threadline_channel::calls::DeliveryError;
use threadline_slack::address::Bot;
use threadline_slack::names::{ChannelProfile, Names, Profile};

use crate::api::{Client, Slack, directory};

/// A message may be waiting, and is better answered without a name than late.
const LOOK_UP_TIMEOUT: Duration = Duration::from_millis(1500);

pub(super) async fn look_up(client: &Client, bot: &Bot, users: &[String], channel: Option<&str>) -> Names {
    let slack = client.slack(bot);
    let people = join_all(users.iter().map(|user| person(slack, user)));
    let channel = OptionFuture::from(channel.map(|channel| conversation(slack, channel)));
    let (people, channel) = join(people, channel).await;
    Names { people, channel }
}

async fn person(slack: Slack<'_>, id: &str) -> Result<Profile, DeliveryError> {
    let info = slack.call_within("users.info", &json!({ "user": id }), LOOK_UP_TIMEOUT).await?;
    Ok(directory::profile(&info["user"]))
}

async fn conversation(slack: Slack<'_>, id: &str) -> Result<ChannelProfile, DeliveryError> {
    let info = slack.call_within("conversations.info", &json!({ "channel": id }), LOOK_UP_TIMEOUT).await?;
    Ok(directory::channel_profile(&info["channel"]))
}
