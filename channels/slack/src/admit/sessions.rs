//! Which session a thread belongs to, and which speaks at a target.

use serde::Deserialize;
use serde_json::{Value, json};
use threadline_channel::admit::{Home, Root, StartError, Trigger};
use threadline_ports::PortError;
use threadline_protocol::{InputKey, SessionId, Target, digest};

use super::SlackAdmitter;
use crate::address::{Address, Bot, DEFAULT_ENDPOINT, Thread, is_id};
use crate::calls::{Call, Identity};

/// How often a message comes back while its thread's owner is unknown, which takes about an hour.
const MAX_OWNER_ATTEMPTS: u32 = 20;

#[derive(Deserialize)]
struct SlackTarget {
    channel_id: String,
    thread_ts: Option<String>,
    installation_team_id: Option<String>,
    /// Which of the agent's bots speaks, when it has several.
    endpoint: Option<String>,
}

impl SlackAdmitter {
    /// The session that owns the conversation where `trigger` happened. It waits long for an answer,
    /// because a wrong guess would split the conversation into two sessions.
    pub(super) async fn owner(&self, trigger: &Trigger) -> Result<Option<SessionId>, PortError> {
        let Home::Thread { unowned, root } = &trigger.home else {
            let session = trigger.home.provisional_session();
            // Remembering it spares a look-up for a later reply that does not say who wrote the root.
            if let Some((address, session)) = session.as_ref().and_then(Address::of).zip(session.clone()) {
                self.known.lock().owners.put(address, session);
            }
            return Ok(session);
        };
        let Some(address) = &Address::of(unowned) else { return Ok(None) };
        if let Some(owner) = self.known.lock().owners.get(address) {
            return Ok(Some(owner.clone()));
        }
        let thread = match root {
            Root::Unconfirmed => self.thread_around(address, trigger).await?,
            Root::Ours | Root::Unknown => address.clone(),
        };
        let unowned = thread.session();
        let locate = Call::Locate { thread, root_is_ours: *root == Root::Ours };
        let Some(owner) =
            self.delivery.look_up::<SessionId>(&locate, trigger.attempt < MAX_OWNER_ATTEMPTS).await?
        else {
            return Ok(Some(unowned));
        };
        // Delivery may have yet to record that a post of ours is a root.
        if owner != unowned || *root != Root::Ours {
            self.known.lock().owners.put(address.clone(), owner.clone());
        }
        Ok(Some(owner))
    }

    /// The thread of the message that `address` names.
    async fn thread_around(&self, address: &Address, trigger: &Trigger) -> Result<Address, PortError> {
        let Thread::Under(ts) = &address.thread else { return Ok(address.clone()) };
        let call = Call::WebApi {
            bot: address.bot.clone(),
            method: "conversations.replies".to_owned(),
            arguments: json!({ "channel": address.channel, "ts": ts, "limit": 1 }),
        };
        let page: Value = self.delivery.look_up(&call, trigger.is_patient()).await?.unwrap_or_default();
        let root = page["messages"][0]["thread_ts"].as_str().filter(|root| is_id(root)).unwrap_or(ts);
        Ok(Address { thread: Thread::Under(root.to_owned()), ..address.clone() })
    }

    /// The bot's own user id, for the rare event that does not give it. A failure costs only the id.
    pub(super) async fn bot_user(&self, bot: &Bot) -> Option<String> {
        if let Some(user) = self.known.lock().bot_users.get(bot) {
            return Some(user.clone());
        }
        let call =
            Call::Identify { endpoint: bot.endpoint.clone(), installation: Some(bot.installation.clone()) };
        let Identity { user_id, .. } = self.delivery.ask(&call).await.ok()?;
        self.known.lock().bot_users.put(bot.clone(), user_id.clone());
        Some(user_id)
    }

    /// The session that speaks at `target`. Where there is no thread yet, `key` names a new one.
    pub(super) async fn session_at(
        &self,
        target: &Target,
        key: &InputKey,
        usual: Option<Bot>,
    ) -> Result<SessionId, StartError> {
        let SlackTarget { channel_id: channel, thread_ts, mut installation_team_id, mut endpoint } =
            target.address_as()?;
        if let Some(bot) = usual
            && *endpoint.get_or_insert_with(|| bot.endpoint.clone()) == bot.endpoint
        {
            installation_team_id.get_or_insert(bot.installation);
        }
        StartError::require(
            is_id(&channel) && channel.starts_with(['C', 'G', 'D']),
            "`channel_id` must be a conversation's id, such as C0123456789, and not its name",
        )?;
        StartError::require(
            thread_ts.is_none() || target.initial_message.is_none(),
            "give `thread_ts` or `initial_message`, not both: an initial message starts a new thread",
        )?;
        StartError::require(
            thread_ts
                .as_deref()
                .is_none_or(|ts| is_id(ts) && ts.bytes().all(|b| b.is_ascii_digit() || b == b'.')),
            "`thread_ts` must be a message's ts, such as \"1700000000.000100\"",
        )?;
        StartError::require(
            installation_team_id.as_deref().is_none_or(is_id),
            "`installation_team_id` must be a team's id",
        )?;
        let endpoint = endpoint.as_deref().unwrap_or(DEFAULT_ENDPOINT);
        StartError::require(
            self.config().has_endpoint(endpoint),
            "`endpoint` is not among `[slack] endpoints` in agent.toml",
        )?;

        let bot = self.bot_at(endpoint, &installation_team_id).await?;
        let Some(ts) = thread_ts else {
            return Ok(
                Address { bot, channel, thread: Thread::Unanchored(digest(&[key.as_str()])) }.session()
            );
        };
        let address = Address { bot, channel, thread: Thread::Under(ts.clone()) };
        let unowned = address.session();
        let home = Home::Thread { unowned: unowned.clone(), root: Root::Unknown };
        let trigger = Trigger { home, ..Trigger::proactive(key.clone(), String::new(), Default::default()) };
        Ok(self.owner(&trigger).await?.unwrap_or(unowned))
    }

    /// The bot that a target means. Delivery is asked even when the installation is named, so that a wrong one
    /// fails here and not after a whole turn.
    async fn bot_at(&self, endpoint: &str, installation: &Option<String>) -> Result<Bot, StartError> {
        match self
            .delivery
            .ask(&Call::Identify { endpoint: endpoint.to_owned(), installation: installation.clone() })
            .await
        {
            Ok(Identity { bot, .. }) => Ok(bot),
            Err(cause) if cause.is_temporary() => Err(PortError::outage("identify the bot", cause).into()),
            Err(cause) => Err(StartError::Invalid(format!(
                "no Slack installation for this target ({cause}): check `installation_team_id`, and that the app is installed"
            ))),
        }
    }
}
