//! Turns that no message asked for: schedules and direct invocations.

use threadline_aws::PortError;
use threadline_protocol::{Dispatched, InputKey, SessionId, Start, Target, digest};
use threadline_slack::address::{Address, Bot, DEFAULT_ENDPOINT, Thread, is_id};
use threadline_slack::seam::{Call, Identity};

use super::message::input;
use super::trigger::Root;
use super::{Admit, Home, MAX_PATIENT_ATTEMPTS, Services, Trigger, is_temporary, trace_of};

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The same request will never work. The text says what to change.
    #[error("{0}")]
    Invalid(String),
    /// Worth trying again with the same key.
    #[error("temporarily unavailable: {0}")]
    Unavailable(#[from] PortError),
}

fn require(condition: bool, otherwise: &str) -> Result<(), StartError> {
    if condition { Ok(()) } else { Err(StartError::Invalid(otherwise.to_owned())) }
}

/// For a start that came by queue, where nobody waits for its error.
pub(super) fn settle(started: Result<SessionId, StartError>) -> Result<(), PortError> {
    match started {
        Err(StartError::Unavailable(cause)) => return Err(cause),
        Err(StartError::Invalid(cause)) => tracing::error!(cause, "a proactive turn cannot start"),
        Ok(_) => {}
    }
    Ok(())
}

impl Admit {
    /// Starts a turn, once for each idempotency key and target.
    pub(crate) async fn start(&self, start: Start) -> Result<SessionId, StartError> {
        require(
            !start.idempotency_key.trim().is_empty(),
            "`idempotency_key` is blank: give this start a name",
        )?;
        require(!start.message.trim().is_empty(), "`message` is blank: say what the agent should do")?;
        self.begin(&["start", &start.idempotency_key], start.message, &start.target, None).await
    }

    pub(super) async fn schedule(&self, name: &str, due: &str, attempt: u32) -> Result<(), PortError> {
        let Some(schedule) = self.services.agent.schedules.iter().find(|schedule| schedule.name == name)
        else {
            let cause = format!("the agent has no schedules/{name}.md");
            // During a deploy, a new schedule can fire before the function that knows it is running.
            if attempt < MAX_PATIENT_ATTEMPTS {
                return Err(PortError::new("schedule", cause));
            }
            return settle(Err(StartError::Invalid(cause)));
        };
        let facts = [("schedule", name), ("due", due)];
        settle(
            self.begin(&["schedule", name, due], schedule.prompt.clone(), &schedule.target, Some(facts))
                .await,
        )
    }

    async fn begin(
        &self,
        identity: &[&str],
        prompt: String,
        target: &Target,
        facts: Option<[(&str, &str); 2]>,
    ) -> Result<SessionId, StartError> {
        let Services { inbox, ports, .. } = &self.services;
        let key = InputKey::new(format!("start:{}", digest(identity)));
        let session = self.services.resolve(target, &key).await?;
        let trigger = Trigger::proactive(key.clone(), trace_of(key.as_str()), ports.sessions.clock.now());
        let mut message = Trigger { audience: target.audience, ..trigger.clone() }.message(&key, prompt);
        message
            .post
            .attributes
            .extend(facts.into_iter().flatten().map(|(name, value)| (name.into(), value.into())));
        if let Some(markdown) = &target.initial_message {
            message
                .context
                .push(format!("This was posted in your name to open the conversation:\n{markdown}"));
            if !inbox.has_seen(&session, &key).await? {
                inbox
                    .dispatch(&session, &trigger.trace, Dispatched::Post { key, markdown: markdown.clone() })
                    .await?;
            }
        }
        self.services.inbox.submit(&session, &input(&trigger, trigger.at, message), &trigger.trace).await?;
        tracing::info!(%session, trace = trigger.trace, "started a proactive turn");
        Ok(session)
    }
}

impl Services {
    /// The session that speaks at `target`. Where there is no thread yet, `key` names a new one.
    pub(crate) async fn resolve(&self, target: &Target, key: &InputKey) -> Result<SessionId, StartError> {
        let Target { channel_id, thread_ts, initial_message, installation_team_id, endpoint, .. } = target;
        let has_words = initial_message.as_ref().is_none_or(|text| !text.trim().is_empty());
        require(has_words, "`initial_message` is blank: give it text or leave it out")?;
        if let Some(chat) = target.telegram_chat_id {
            require(
                [channel_id, thread_ts, installation_team_id, endpoint].iter().all(|field| field.is_none()),
                "a target with `telegram_chat_id` takes no `channel_id`, `thread_ts`, `installation_team_id` or `endpoint`",
            )?;
            return Ok(threadline_telegram::Address { chat, topic: target.telegram_topic_id }.session());
        }

        let channel = channel_id.clone().unwrap_or_default();
        require(channel_id.is_some(), "the target needs a `channel_id` or a `telegram_chat_id`")?;
        require(target.telegram_topic_id.is_none(), "`telegram_topic_id` needs a `telegram_chat_id`")?;
        require(
            is_id(&channel) && channel.starts_with(['C', 'G', 'D']),
            "`channel_id` must be a conversation's id, such as C0123456789, and not its name",
        )?;
        require(
            thread_ts.is_none() || initial_message.is_none(),
            "give `thread_ts` or `initial_message`, not both: an initial message starts a new thread",
        )?;
        require(
            thread_ts
                .as_deref()
                .is_none_or(|ts| is_id(ts) && ts.bytes().all(|b| b.is_ascii_digit() || b == b'.')),
            "`thread_ts` must be a message's ts, such as \"1700000000.000100\"",
        )?;
        require(
            installation_team_id.as_deref().is_none_or(is_id),
            "`installation_team_id` must be a team's id",
        )?;
        let endpoint = endpoint.as_deref().unwrap_or(DEFAULT_ENDPOINT);
        require(self.has_endpoint(endpoint), "`endpoint` is not among `[slack] endpoints` in agent.toml")?;

        let bot = self.bot_at(endpoint, installation_team_id).await?;
        let Some(ts) = thread_ts else {
            return Ok(
                Address { bot, channel, thread: Thread::Unanchored(digest(&[key.as_str()])) }.session()
            );
        };
        let address = Address { bot, channel, thread: Thread::Under(ts.clone()) };
        let unowned = address.session();
        let home = Home::Thread { address, root: Root::Unknown };
        let trigger = Trigger { home, ..Trigger::proactive(key.clone(), String::new(), Default::default()) };
        Ok(self.session_of(&trigger).await?.unwrap_or(unowned))
    }

    pub(super) fn has_endpoint(&self, name: &str) -> bool {
        name == DEFAULT_ENDPOINT || self.agent.slack.endpoints.iter().any(|endpoint| endpoint == name)
    }

    /// Asks even when the installation is named, so that a wrong one fails here and not after a whole turn.
    async fn bot_at(&self, endpoint: &str, installation: &Option<String>) -> Result<Bot, StartError> {
        match self
            .ask(&Call::Identify { endpoint: endpoint.to_owned(), installation: installation.clone() })
            .await
        {
            Ok(Identity { bot, .. }) => Ok(bot),
            Err(cause) if is_temporary(&cause) => Err(PortError::new("identify the bot", cause).into()),
            Err(cause) => Err(StartError::Invalid(format!(
                "no Slack installation for this target ({cause}): check `installation_team_id`, and that the app is installed"
            ))),
        }
    }
}
