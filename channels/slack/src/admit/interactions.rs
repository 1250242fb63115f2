//! Slack's clicks, modals, shortcuts and slash commands, once the access policy has allowed them.

use futures::FutureExt;
use serde_json::{Value, json};
use threadline_channel::admit::{
    Admit, Arrival, Command, DeliveryClient, Home, NewMessage, Notification, Trigger, attributes,
};
use threadline_channel::calls::DeliveryError;
use threadline_channel::controls::{RETRY_WORDS, TurnButton, retry_key};
use threadline_channel::hooks::{IncomingMessage, Interaction, ShortcutCall, SlashCall};
use threadline_protocol::text::clip;
use threadline_protocol::{Choice, MessageId, SessionId};

use super::SlackAdmitter;
use crate::address::{Address, Bot, LABEL};
use crate::calls::Call;
use crate::controls;
use crate::controls::{Click, TurnClick, VoteClick};
use crate::inbound::{Inbound, Message, Place, Sender, to_markdown};

/// How much of a command's text its thread's root repeats.
const ROOT_QUOTE_MAX_UTF16: usize = 500;
const NOT_A_MEMBER: &str = "I can't post here, so I haven't started. Add me to this channel and try again, or send me a direct message.";

impl SlackAdmitter {
    /// Reads the use of one of our own buttons, selects or modals.
    pub(super) fn control(
        &self,
        inbound: &Inbound<'_>,
        trigger: Trigger,
        payload: &Value,
    ) -> Option<Arrival> {
        if let Some(click) = controls::decode_turn_click(&payload["actions"][0]) {
            return self.turn_click(inbound, trigger, click, payload);
        }
        if let Some(VoteClick { session, turn, is_good }) = controls::decode_vote(&payload["actions"][0]) {
            own_address(&trigger, &session)?;
            let message = payload["message"]["ts"].as_str().map(MessageId::new);
            return Some(Arrival::Vote { trigger, session, turn, message, is_good });
        }
        let (session, request, choice) = if payload["type"] == "view_submission" {
            let typed = controls::decode_submission(&payload["view"])?;
            (typed.session, typed.request, Choice::Text(typed.text))
        } else {
            let click = controls::decode_click(&payload["actions"][0]);
            let Some(Click::Answer { session, request, choice }) = click else { return None };
            (session, request, choice)
        };
        own_address(&trigger, &session)?;
        Some(Arrival::Answer { trigger, session, request, choice, raw: payload.clone() })
    }

    fn turn_click(
        &self,
        inbound: &Inbound<'_>,
        trigger: Trigger,
        TurnClick { session, turn, button }: TurnClick,
        payload: &Value,
    ) -> Option<Arrival> {
        let (Some(address), Some(sender), Some(place)) =
            (own_address(&trigger, &session), &inbound.sender, &inbound.place)
        else {
            return None;
        };
        // These buttons stand in their session's conversation, which a target may name by its person.
        if address.channel != place.channel && address.channel != sender.id {
            tracing::warn!(%session, "dropped a click from another conversation");
            return None;
        }
        if button == TurnButton::Stop {
            return Some(Arrival::Input { session, input: trigger.stop(Some(turn)), trace: trigger.trace });
        }

        let trigger = Trigger {
            key: retry_key(&turn),
            home: Home::Session(session),
            mentions_bot: !place.is_direct_message,
            ..trigger
        };
        let mut post = trigger.message(&trigger.key, &sender.id, RETRY_WORDS.to_owned()).post;
        post.attributes.extend(attributes([("sender_is_external", trigger.is_outsider.then_some("true"))]));
        // People may have written since the failure, and a click does not say which messages are the bot's.
        let clicked_at = payload["actions"][0]["action_ts"].as_str();
        let mut history = clicked_at.and_then(|ts| self.history(inbound, &trigger, ts));
        if let Some(history) = &mut history {
            history.bot_user = Message(&payload["message"]).author();
        }
        let incoming = IncomingMessage {
            platform: LABEL,
            id: post.id.to_string(),
            channel: place.channel.clone(),
            user: sender.id.clone(),
            is_from_bot: false,
            text: post.text.clone(),
            words: post.text.clone(),
            file_names: Vec::new(),
            raw: payload.clone(),
        };
        let (is_direct, files) = (place.is_direct_message, Vec::new());
        Some(Arrival::Message(Box::new(NewMessage {
            trigger,
            is_direct,
            may_follow: false,
            may_stop: true,
            cap: None,
            post,
            posted_at: None,
            incoming,
            replies_to: None,
            files,
            history: history.map(|it| Box::new(it) as _),
        })))
    }

    pub(super) fn takes_command(&self, command: &str, admit: &dyn Admit) -> bool {
        let mut declared = self.config().commands.iter();
        admit.has_command_hook()
            || declared.any(|it| it.starts_turn && it.command.eq_ignore_ascii_case(command))
    }

    pub(super) fn command(
        &self,
        trigger: Trigger,
        bot: Bot,
        (command, text): (&str, &str),
        (sender, place): (&Sender, &Place),
        payload: &Value,
    ) -> Arrival {
        let (text, user, channel) = (to_markdown(text.trim()), sender.id.clone(), place.channel.clone());
        let typed = format!("{command} {text}").trim_end().to_owned();
        let root = format!("<@{user}> asked: {}", clip(&typed, ROOT_QUOTE_MAX_UTF16));
        let mut message =
            trigger.message(&trigger.key, &user, if text.is_empty() { typed } else { text.clone() });
        message.post.attributes.extend(attributes([("command", Some(command)), ("channel", Some(&channel))]));
        let posts_anywhere = self.config().extra_scopes.iter().any(|scope| scope == "chat:write.public");
        let obstacle = obstacle(self.delivery.clone(), bot, channel.clone(), posts_anywhere).boxed();
        let call = SlashCall { command: command.to_owned(), text, user, channel, raw: payload.clone() };
        Arrival::Command(Box::new(Command { trigger, call, message, root, obstacle }))
    }
}

pub(super) fn interaction(trigger: Trigger, id: &str, sender: &Sender, payload: &Value) -> Arrival {
    let interaction = Interaction {
        kind: payload["type"].as_str().unwrap_or_default().to_owned(),
        id: id.to_owned(),
        value: Interaction::value_of(&payload["actions"][0]).map(str::to_owned),
        user: sender.id.clone(),
        raw: payload.clone(),
    };
    Arrival::Notification(trigger, Notification::Interaction(interaction))
}

pub(super) fn shortcut(trigger: Trigger, callback_id: &str, sender: &Sender, payload: &Value) -> Arrival {
    let shortcut = ShortcutCall {
        callback_id: callback_id.to_owned(),
        user: sender.id.clone(),
        message_text: payload.get("message").map(|message| Message(message).markdown()),
        raw: payload.clone(),
    };
    Arrival::Notification(trigger, Notification::Shortcut(shortcut))
}

/// Set when Slack says that the bot cannot post in the channel. When in doubt, the turn is worth trying.
async fn obstacle(
    delivery: DeliveryClient,
    bot: Bot,
    channel: String,
    posts_anywhere: bool,
) -> Option<&'static str> {
    let call = Call::WebApi {
        bot,
        method: "conversations.info".to_owned(),
        arguments: json!({ "channel": channel }),
    };
    let is_shut_out = match delivery.ask::<Value>(&call).await {
        Ok(info) => info["channel"]["is_member"] == false && !posts_anywhere,
        // It is a private channel, or a direct message between other people.
        Err(error) => error == DeliveryError::rejected("channel_not_found"),
    };
    is_shut_out.then_some(NOT_A_MEMBER)
}

/// The address of a session that a control names, if that session is the trigger's bot's.
fn own_address(trigger: &Trigger, session: &SessionId) -> Option<Address> {
    let address = Address::of(session).filter(|address| Some(address.bot.account()) == trigger.account);
    if address.is_none() {
        tracing::warn!(%session, "dropped a control of another bot or installation");
    }
    address
}
