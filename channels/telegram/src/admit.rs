//! Telegram's updates, in admit's terms.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::Value;
use threadline_agent::Agent;
use threadline_channel::admit::facts::{self, Readership};
use threadline_channel::admit::{
    Admit, Admitter, Arrival, DeliveryClient, Home, NO_ACCESS, NewMessage, Notification, StartError, Trigger,
    attributes,
};
use threadline_channel::controls::{RETRY_WORDS, retry_key};
use threadline_channel::hooks::{CallbackQuery, IncomingMessage};
use threadline_channel::wording::NOT_ALLOWED;
use threadline_ports::PortError;
use threadline_protocol::text::{clip, is_stop};
use threadline_protocol::{
    AccountId, Audience, Choice, Input, InputBody, InputKey, MessageId, Origin, Post, SessionId, Target,
    Timestamp, TurnId,
};

use crate::{
    Address, Call, Callback, Control, LABEL, Message, Migration, Prompt, TelegramAllow, TelegramConfig,
    TurnControl, Update, UpdateKind, User, principal, user_of,
};

/// How much of a message the model is shown beside a reply to it.
const QUOTE_MAX_UTF16: usize = 1_000;
/// In a group, any other command that names no bot is taken to be another bot's.
const OWN_COMMANDS: [&str; 4] = ["ask", "reset", "start", "stop"];

pub(crate) struct TelegramAdmitter {
    pub(crate) agent: Arc<Agent>,
    pub(crate) delivery: DeliveryClient,
    pub(crate) bot: OnceLock<User>,
}

#[derive(Deserialize)]
struct TelegramTarget {
    telegram_chat_id: i64,
    telegram_topic_id: Option<i64>,
}

#[async_trait]
impl Admitter for TelegramAdmitter {
    async fn resolve(
        &self,
        target: &Target,
        _: &InputKey,
        _: Option<&AccountId>,
    ) -> Result<SessionId, StartError> {
        let TelegramTarget { telegram_chat_id: chat, telegram_topic_id: topic } = target.address_as()?;
        Ok(Address { chat, topic }.session())
    }

    async fn readmit(&self, session: &SessionId, trigger: Trigger) -> Result<Trigger, StartError> {
        let user = user_of(&trigger.principal).filter(|user| TelegramConfig::of(&self.agent).admits(*user));
        let Some((address, user)) = Address::of(session).zip(user) else {
            return Err(StartError::Invalid(NO_ACCESS.to_owned()));
        };
        if address.is_private_chat() {
            return Ok(Trigger { audience: Audience::Private, ..trigger });
        }
        // Telegram promises an answer only to an administrator, so a refusal to say does not count against them.
        let call = Call::ChatMember { chat: address.chat, user };
        let member: Value = self.delivery.look_up(&call, true).await?.unwrap_or_default();
        let has_left =
            matches!(member["status"].as_str(), Some("left" | "kicked")) || member["is_member"] == false;
        StartError::require(!has_left, "you have left that conversation")?;
        Ok(trigger)
    }

    async fn read(&self, _: &str, json: &Value, blank: Trigger, admit: &dyn Admit) -> Result<(), PortError> {
        let Some(update) = Update::read(json) else { return Ok(()) };
        let from = match &update.kind {
            UpdateKind::Message(message) | UpdateKind::Edit(message) => &message.from,
            UpdateKind::Callback(callback) => &callback.from,
            UpdateKind::Other => return migration(json, blank.trace, admit).await,
        };
        let trigger = Trigger {
            key: InputKey::new(format!("update:{}", update.id)),
            principal: principal(from.id),
            origin: if from.is_bot { Origin::Bot } else { Origin::Person },
            home: update.address().map_or(Home::Nowhere, |address| Home::Session(address.session())),
            reply_to: update.address().map(|address| address.encode()),
            ..blank
        };
        let allowed = self.allows(from);
        if !allowed {
            tracing::info!(unanswered = true, setting = "telegram.allow", principal = %trigger.principal, "refused by the access policy");
        }
        match &update.kind {
            UpdateKind::Callback(callback) => self.callback(trigger, callback, allowed, json, admit).await,
            UpdateKind::Message(message) if allowed => self.message(trigger, message, json, admit).await,
            UpdateKind::Edit(message) if allowed => {
                let version = json["edited_message"]["edit_date"].as_u64().unwrap_or_default();
                let post = post(message, None, None, trigger.at);
                admit.take(Arrival::Edit { trigger, post, version, or_message: None }).await
            }
            _ => Ok(()),
        }
    }
}

impl TelegramAdmitter {
    /// Anyone can find a Telegram bot, so nobody is admitted until the author has chosen. A bot must be listed.
    fn allows(&self, user: &User) -> bool {
        let config = TelegramConfig::of(&self.agent);
        config.admits(user.id) && !(user.is_bot && config.allow == Some(TelegramAllow::Anyone))
    }

    /// The bot's own user. This waits out any temporary failure, because without the bot's name a mention would be passed over.
    async fn bot(&self) -> Result<Option<&User>, PortError> {
        if self.bot.get().is_none()
            && let Some(bot) = self.delivery.look_up(&Call::Identify, true).await?
        {
            self.bot.get_or_init(|| bot);
        }
        Ok(self.bot.get())
    }

    async fn message(
        &self,
        trigger: Trigger,
        message: &Message,
        json: &Value,
        admit: &dyn Admit,
    ) -> Result<(), PortError> {
        let is_direct = message.address.is_private_chat();
        let may_name_us = message.may_address_a_bot() && !is_direct;
        let bot = if may_name_us { self.bot().await? } else { None };

        let command = message.command().filter(|command| match command.bot {
            _ if is_direct => true,
            Some(name) => bot.is_some_and(|bot| bot.is_named(name)),
            None => OWN_COMMANDS.iter().any(|own| own.eq_ignore_ascii_case(command.name)),
        });
        let replies_to_us = message.reply_to.as_ref().is_some_and(|(author, _)| {
            // Without its own id, the bot relies on Telegram, which by default shows it only replies to itself.
            author.is_bot && bot.is_none_or(|bot| bot.id == author.id)
        });
        let mentions_bot = command.is_some() || replies_to_us || bot.is_some_and(|bot| message.mentions(bot));
        let trigger = Trigger {
            mentions_bot,
            expects_answer: is_direct || mentions_bot,
            audience: audience(message),
            ..trigger
        };

        match command.map(|command| command.name.to_ascii_lowercase()).as_deref() {
            Some("stop") => return admit.take(stop(trigger, None)).await,
            Some("reset") => {
                admit.take(to_session(&trigger, trigger.input(InputBody::Reset))).await?;
                return admit.take(say(trigger, "I've started a fresh conversation.".to_owned())).await;
            }
            // Telegram sends it when someone first opens the chat. With words after it, it is a message.
            Some("start") if message.text.split_whitespace().count() == 1 => {
                return admit.take(say(trigger, self.greeting())).await;
            }
            _ => {}
        }

        let prompt = message.prompt().filter(|_| replies_to_us);
        if let Some(Prompt { request, elsewhere: Some(address) }) = prompt {
            let (session, choice) = (address.session(), Choice::Text(message.text.clone()));
            return admit
                .take(Arrival::Answer { trigger, session, request, choice, raw: json.clone() })
                .await;
        }
        let replies_to = prompt.map(|prompt| prompt.request);
        let arrival = NewMessage { replies_to, ..new_message(trigger, message, bot, &json["message"]) };
        let is_only_words = arrival.replies_to.is_none() && arrival.files.is_empty();
        if arrival.trigger.expects_answer && is_only_words && is_stop(&arrival.incoming.words) {
            return admit.take(stop(arrival.trigger, None)).await;
        }
        admit.take(Arrival::Message(Box::new(arrival))).await
    }

    fn greeting(&self) -> String {
        let agent = &self.agent;
        let opening = format!("Hi, I'm {}. {}", agent.name, agent.description);
        format!(
            "{}\n\nSend me a message. /stop stops what I'm doing, and /reset starts afresh.",
            opening.trim_end()
        )
    }

    /// The button spins until it is acknowledged, so that happens beside the work and whatever comes of it.
    async fn callback(
        &self,
        trigger: Trigger,
        callback: &Callback,
        allowed: bool,
        json: &Value,
        admit: &dyn Admit,
    ) -> Result<(), PortError> {
        let trigger = Trigger { expects_answer: true, ..trigger };
        let acknowledge = async {
            let text = (!allowed).then(|| NOT_ALLOWED.to_owned());
            if let Err(cause) =
                self.delivery.ask::<()>(&Call::AnswerCallback { id: callback.id.clone(), text }).await
            {
                tracing::warn!(%cause, "a button's press was not acknowledged");
            }
        };
        let arrival = match (Control::decode(&callback.data), TurnControl::decode(&callback.data)) {
            _ if !allowed => None,
            (_, Some(_)) if callback.address.is_none() => None,
            (_, Some(TurnControl::Stop(turn))) => Some(stop(trigger, Some(turn))),
            (_, Some(TurnControl::Retry(turn))) => retry(trigger, &turn, &json["callback_query"]),
            (Some(Control { address, request, press }), None) => Some(Arrival::Answer {
                trigger,
                session: address.session(),
                request,
                choice: press.into(),
                raw: json.clone(),
            }),
            (None, None) => {
                let (data, raw) = (callback.data.clone(), json["callback_query"].clone());
                Some(Arrival::Notification(
                    trigger,
                    Notification::CallbackQuery(CallbackQuery { data, user: callback.from.id, raw }),
                ))
            }
        };
        let work = async {
            match arrival {
                Some(arrival) => admit.take(arrival).await,
                None => Ok(()),
            }
        };
        tokio::join!(acknowledge, work).1
    }
}

/// A session is its chat's, so the conversation does not follow the group, and its people should know.
async fn migration(json: &Value, trace: String, admit: &dyn Admit) -> Result<(), PortError> {
    let Some(Migration { from, to }) = Migration::read(json) else { return Ok(()) };
    if !admit.session_exists(&from.session()).await? {
        return Ok(());
    }
    let markdown = "Telegram has made this group a supergroup, so I start afresh here, without our earlier conversation.".to_owned();
    admit.take(Arrival::Post { session: to.session(), key: InputKey::new("migrated"), markdown, trace }).await
}

fn to_session(trigger: &Trigger, input: Input) -> Arrival {
    Arrival::Input { session: trigger.marker_session(), input, trace: trigger.trace.clone() }
}

fn stop(trigger: Trigger, turn: Option<TurnId>) -> Arrival {
    to_session(&trigger, trigger.stop(turn))
}

/// The answer to a command that the model never sees.
fn say(trigger: Trigger, markdown: String) -> Arrival {
    Arrival::Post { session: trigger.marker_session(), key: trigger.key, markdown, trace: trigger.trace }
}

/// The press stands for a message from its person, so the hooks that decide who starts a turn see it.
fn retry(trigger: Trigger, failed: &TurnId, query: &Value) -> Option<Arrival> {
    let message = Message::of_press(query, RETRY_WORDS)?;
    let trigger =
        Trigger { key: retry_key(failed), mentions_bot: true, audience: audience(&message), ..trigger };
    let id = MessageId::new(trigger.key.as_str());
    let mut message = new_message(trigger, &message, None, query);
    message.post.id = id;
    Some(Arrival::Message(Box::new(message)))
}

fn audience(message: &Message) -> Audience {
    if message.in_public_chat { Audience::Public } else { Audience::Private }
}

fn new_message(trigger: Trigger, message: &Message, bot: Option<&User>, raw: &Value) -> NewMessage {
    let post = post(message, bot, Some(trigger.mentions_bot), trigger.at);
    let incoming = IncomingMessage {
        platform: LABEL,
        id: message.id.to_string(),
        channel: message.address.chat.to_string(),
        user: message.from.id.to_string(),
        is_from_bot: message.from.is_bot,
        text: post.text.clone(),
        words: bot.map_or_else(|| message.text.clone(), |bot| message.words(bot)),
        file_names: message.files.iter().map(|file| file.name.clone()).collect(),
        raw: raw.clone(),
    };
    NewMessage {
        trigger,
        is_direct: message.address.is_private_chat(),
        may_follow: false,
        may_stop: false,
        cap: None,
        post,
        posted_at: message.sent_at,
        incoming,
        replies_to: None,
        files: message.files.clone(),
        history: None,
    }
}

/// Telegram says all that it can with the message, which does not include anyone's time zone. A button's press
/// has no time but `received_at`.
fn post(message: &Message, bot: Option<&User>, mentioned: Option<bool>, received_at: Timestamp) -> Post {
    let quoted = message.reply_to.as_ref().filter(|(_, text)| !text.is_empty() && message.prompt().is_none());
    let quote = quoted.map(|(author, text)| {
        format!(
            "\n\nIn reply to {}:\n> {}",
            author.first_name,
            clip(text, QUOTE_MAX_UTF16).replace('\n', "\n> ")
        )
    });
    let attributes = attributes([
        ("sender", Some(&message.from.id.to_string())),
        ("sender_username", message.from.username.as_deref()),
        ("bot", bot.and_then(|bot| bot.username.as_deref())),
        ("mentioned", mentioned.map(|mentioned| mentioned.to_string()).as_deref()),
        ("chat", Some(&message.address.chat.to_string())),
    ]);
    let mut post = Post {
        id: MessageId::new(message.id.to_string()),
        attributes,
        text: message.text.clone() + &quote.unwrap_or_default(),
    };
    facts::set_time(&mut post, message.sent_at.unwrap_or(received_at));
    facts::name_sender(&mut post, &message.sender_name);
    for (id, name) in &message.mentioned {
        facts::name_mentioned(&mut post, &id.to_string(), name);
    }
    facts::name_channel(&mut post, message.chat_title.as_deref().unwrap_or_default());
    let readers = match (message.address.is_private_chat(), message.in_public_chat) {
        (true, _) => Readership::Direct,
        (_, true) => Readership::World,
        _ => Readership::Members,
    };
    facts::set_readers(&mut post, readers);
    post
}
