//! Slack's events, in admit's terms.

use serde_json::Value;
use threadline_channel::admit::{
    Admit, Arrival, Cap, Home, NewMessage, Notification, Root, Trigger, attributes,
};
use threadline_channel::hooks::{IncomingEvent, IncomingMessage};
use threadline_channel::wording::NOT_ALLOWED;
use threadline_ports::PortError;
use threadline_protocol::{MessageId, Origin, Post, Timestamp, digest};

use super::SlackAdmitter;
use super::history::ThreadHistory;
use super::interactions::{interaction, shortcut};
use crate::address::{Address, Bot, LABEL, Thread};
use crate::calls::Call;
use crate::config::{Respond, ThreadContext};
use crate::controls;
use crate::inbound::{Inbound, Kind, Message, Payload, Place, Sender, message_key};
use crate::reading::Ts;

impl SlackAdmitter {
    /// What a payload amounts to once the access policy has been applied. `blank` has the trace and the
    /// times, and the payload gives the rest of the trigger.
    pub(super) async fn arrival(
        &self,
        endpoint: &str,
        payload: &Value,
        blank: Trigger,
        admit: &dyn Admit,
    ) -> Result<Option<Arrival>, PortError> {
        let Payload::Inbound(mut inbound) = Payload::read(payload) else { return Ok(None) };
        if !self.config().has_endpoint(endpoint) {
            tracing::warn!(endpoint, "dropped a payload for a bot that is not among `[slack] endpoints`");
            return Ok(None);
        }
        let bot = Bot { endpoint: endpoint.to_owned(), installation: inbound.installation.clone() };
        if inbound.bot_user.is_none() && self.needs_bot_user(&inbound) {
            inbound.bot_user = self.bot_user(&bot).await;
            if inbound.sender.as_ref().is_some_and(|sender| Some(&sender.id) == inbound.bot_user.as_ref()) {
                return Ok(None);
            }
        }
        let access = self.config();
        if let Some(sender) = access.sender_to_look_up(&inbound).cloned() {
            if !self.is_worth_a_look_up(&inbound, trigger(&inbound, &bot, payload, blank.clone()), admit) {
                if let Kind::Command { command, .. } = inbound.kind {
                    log_unhandled(command);
                }
                return Ok(None);
            }
            let channel = inbound.possibly_unshared_channel().map(str::to_owned);
            let call = Call::LookUpSender { bot: bot.clone(), sender, channel };
            if let Some(known) = self.delivery.look_up(&call, blank.is_patient()).await? {
                inbound.sender = Some(known);
            }
        }
        let trigger = trigger(&inbound, &bot, payload, blank);

        // A deletion or an uninstall only makes the agent forget something, which no setting should prevent.
        let is_exempt = matches!(inbound.kind, Kind::Uninstall | Kind::Delete(_));
        if !is_exempt && let Err(setting) = access.check_access(&inbound) {
            if trigger.expects_answer || self.cap(&inbound, &trigger).is_some() {
                tracing::info!(unanswered = true, setting, principal = %trigger.principal, "refused by the access policy");
            }
            // A control that does nothing looks broken. A message that gets no answer does not.
            let is_told = trigger.expects_answer && !matches!(inbound.kind, Kind::Message(_));
            return Ok(is_told.then(|| Arrival::Whisper(trigger, NOT_ALLOWED.to_owned())));
        }
        let arrival = match (inbound.kind, &inbound.sender, &inbound.place) {
            (Kind::Message(message), Some(sender), Some(place)) => {
                Arrival::Message(self.new_message(&inbound, message, (sender, place), trigger))
            }
            (Kind::Edit(message), Some(sender), Some(place)) => {
                let or_message = inbound.edit_may_start_turn().then(|| {
                    let as_message = Trigger {
                        key: message_key(place.ts.as_deref().unwrap_or_default()),
                        mentions_bot: trigger.mentions_bot || !place.is_direct_message,
                        expects_answer: true,
                        ..trigger.clone()
                    };
                    self.new_message(&inbound, message, (sender, place), as_message)
                });
                Arrival::Edit {
                    trigger,
                    post: post(&inbound, message, sender, place),
                    version: version_of(message),
                    or_message,
                }
            }
            (Kind::Delete(_), _, Some(Place { ts: Some(ts), .. })) => {
                Arrival::Delete { trigger, id: MessageId::new(ts), key: message_key(ts) }
            }
            (Kind::Stop, ..) => Arrival::Stop(trigger),
            (Kind::Uninstall, ..) => {
                self.uninstall(bot).await?;
                event(trigger, payload)
            }
            (Kind::Event(_), ..) => event(trigger, payload),
            (Kind::Interaction(id), ..) if controls::is_ours(id) => {
                return Ok(self.control(&inbound, trigger, payload));
            }
            (Kind::Interaction(id), Some(sender), _) => interaction(trigger, id, sender, payload),
            (Kind::Shortcut(id), Some(sender), _) => shortcut(trigger, id, sender, payload),
            (Kind::Command { command, .. }, ..) if !self.takes_command(command, admit) => {
                log_unhandled(command);
                return Ok(None);
            }
            (Kind::Command { command, text }, Some(sender), Some(place)) => {
                self.command(trigger, bot, (command, text), (sender, place), payload)
            }
            _ => return Ok(None),
        };
        Ok(Some(arrival))
    }

    /// Whether it is worth asking who the bot is, for an event that does not say.
    fn needs_bot_user(&self, inbound: &Inbound<'_>) -> bool {
        let (Kind::Message(message) | Kind::Edit(message)) = inbound.kind else { return false };
        message.0["text"].as_str().is_some_and(|text| text.contains("<@"))
            || inbound
                .place
                .as_ref()
                .is_some_and(|place| place.is_direct_message || self.config().allows_bots_in(&place.channel))
    }

    /// Whether to ask who the sender is. Most of what is said and done in a channel is nothing to the
    /// agent, whoever it is from.
    fn is_worth_a_look_up(&self, inbound: &Inbound<'_>, trigger: Trigger, admit: &dyn Admit) -> bool {
        match (inbound.kind, &inbound.sender, &inbound.place) {
            (Kind::Message(message), Some(sender), Some(place)) => {
                admit.may_matter(&self.new_message(inbound, message, (sender, place), trigger))
            }
            (Kind::Event(_), ..) => admit.has_event_hook(),
            (Kind::Command { command, .. }, ..) => self.takes_command(command, admit),
            _ => true,
        }
    }

    /// Where a message at `ts` stands, if it is in a thread whose earlier messages are wanted.
    pub(super) fn history(
        &self,
        inbound: &Inbound<'_>,
        trigger: &Trigger,
        ts: &str,
    ) -> Option<ThreadHistory> {
        let is_wanted = self.config().thread_context != ThreadContext::Off;
        let place = inbound.place.as_ref().filter(|place| is_wanted && place.is_reply())?;
        Some(ThreadHistory {
            delivery: self.delivery.clone(),
            context: self.config().thread_context,
            is_direct: place.is_direct_message,
            bot: Bot::of(trigger.account.as_ref()?)?,
            bot_user: inbound.bot_user.clone(),
            organisation: inbound.organisation.clone(),
            channel: inbound.possibly_unshared_channel().map(str::to_owned),
            thread_ts: place.thread_ts.clone()?,
            ts: ts.to_owned(),
        })
    }

    /// Set for a message outside any thread, in a channel where each of those starts a turn. It holds for an
    /// edit too, which can start the turn that its message did not.
    fn cap(&self, inbound: &Inbound<'_>, trigger: &Trigger) -> Option<Cap> {
        let place = inbound.place.as_ref().filter(|place| !place.is_reply())?;
        let (Kind::Message(_) | Kind::Edit(_), Respond::All { max_turns }) =
            (inbound.kind, self.config().respond_in(&place.channel))
        else {
            return None;
        };
        if trigger.expects_answer && trigger.origin == Origin::Person {
            return None;
        }
        let (account, channel) = (trigger.account.as_ref()?, place.channel.clone());
        // The notice stands in the channel itself, since nobody would find it in one of a storm's threads.
        let thread = Thread::Unanchored(digest(&["storm", trigger.key.as_str()]));
        Some(Cap {
            room: format!("{account}:{channel}"),
            max_turns,
            notice_in: Address { bot: Bot::of(account)?, channel, thread }.session(),
        })
    }

    fn new_message(
        &self,
        inbound: &Inbound<'_>,
        message: Message<'_>,
        (sender, place): (&Sender, &Place),
        trigger: Trigger,
    ) -> Box<NewMessage> {
        let config = self.config();
        let (post, files) = (post(inbound, message, sender, place), message.files());
        Box::new(NewMessage {
            history: self.history(inbound, &trigger, post.id.as_str()).map(|it| Box::new(it) as _),
            may_stop: true,
            cap: self.cap(inbound, &trigger),
            trigger,
            is_direct: place.is_direct_message,
            may_follow: config.follow_threads && place.is_reply(),
            incoming: IncomingMessage {
                platform: LABEL,
                id: post.id.to_string(),
                channel: place.channel.clone(),
                user: sender.id.clone(),
                is_from_bot: sender.may_be_bot(),
                text: post.text.clone(),
                words: message.words(inbound.bot_user.as_deref().unwrap_or_default()),
                file_names: files.iter().map(|file| file.name.clone()).collect(),
                raw: message.0.clone(),
            },
            posted_at: Ts::parse(post.id.as_str()).map(|ts| Timestamp(ts.as_secs() * 1000)),
            post,
            replies_to: None,
            files,
        })
    }

    async fn uninstall(&self, bot: Bot) -> Result<(), PortError> {
        match self.delivery.ask::<()>(&Call::Uninstall { bot }).await {
            Err(cause) if cause.is_temporary() => return Err(PortError::outage("uninstall", cause)),
            Err(cause) => tracing::warn!(%cause, "there was no installation to forget"),
            Ok(()) => tracing::info!("forgot an installation"),
        }
        Ok(())
    }
}

fn event(trigger: Trigger, envelope: &Value) -> Arrival {
    let raw = envelope["event"].clone();
    let event =
        IncomingEvent { kind: raw["type"].as_str().unwrap_or_default().to_owned(), message: None, raw };
    Arrival::Notification(trigger, Notification::Event(event))
}

fn log_unhandled(command: &str) {
    tracing::info!(unanswered = true, command, "no hook or setting takes this command");
}

fn trigger(inbound: &Inbound<'_>, bot: &Bot, payload: &Value, blank: Trigger) -> Trigger {
    // Commands and shortcuts work where the bot is no member, and their `response_url` is then the only way
    // to answer.
    let works_anywhere = matches!(inbound.kind, Kind::Command { .. } | Kind::Shortcut(_));
    let response_url = payload["response_url"].as_str().filter(|_| works_anywhere);
    let response_url = response_url.map(|url| format!(" {url}")).unwrap_or_default();
    let (place, mentions_bot) = (inbound.place.as_ref(), inbound.mentions_bot());
    let (principal, origin) = match &inbound.sender {
        // An app that posts for a person can loop as a bot can, so it comes under the same cap.
        Some(sender) => {
            (bot.principal(&sender.id), if sender.is_automated { Origin::Bot } else { Origin::Person })
        }
        None => (blank.principal.clone(), blank.origin),
    };
    Trigger {
        key: inbound.key.clone(),
        principal,
        origin,
        is_outsider: inbound.sender.as_ref().is_some_and(Sender::may_be_external),
        is_shared: inbound.organisation.is_shared,
        action_token: action_token(&payload["event"]),
        home: place.map_or(Home::Nowhere, |place| home(inbound, bot, place)),
        audience: place.map(|place| place.audience).unwrap_or_default(),
        account: Some(bot.account()),
        mentions_bot,
        expects_answer: match inbound.kind {
            Kind::Message(_) => mentions_bot || place.is_some_and(|place| place.is_direct_message),
            Kind::Edit(_) | Kind::Delete(_) | Kind::Event(_) | Kind::Uninstall => false,
            Kind::Stop | Kind::Interaction(_) | Kind::Shortcut(_) | Kind::Command { .. } => true,
        },
        // Slack shows a private note in a thread only if the thread exists.
        reply_to: place.map(|place| match &place.thread_ts {
            Some(thread_ts) if place.is_reply() => format!("{}/{thread_ts}{response_url}", place.channel),
            _ => format!("{}{response_url}", place.channel),
        }),
        ..blank
    }
}

/// Slack has sent the token in both of these places.
fn action_token(event: &Value) -> Option<String> {
    event["action_token"].as_str().or(event["assistant_thread"]["action_token"].as_str()).map(str::to_owned)
}

fn home(inbound: &Inbound<'_>, bot: &Bot, place: &Place) -> Home {
    let address = |thread| Address { bot: bot.clone(), channel: place.channel.clone(), thread };
    let Some(thread_ts) = place.thread_ts.clone() else {
        return Home::Session(address(Thread::Unanchored(digest(&[inbound.key.as_str()]))).session());
    };
    let address = address(Thread::Under(thread_ts));
    let root = match inbound.kind {
        Kind::Message(_) | Kind::Edit(_) | Kind::Delete(_) if !place.is_reply() => {
            return Home::Session(address.session());
        }
        Kind::Message(message) | Kind::Edit(message) | Kind::Delete(message) => {
            match (message.root_author(), &inbound.bot_user) {
                (Some(author), Some(bot)) if author == bot => Root::Ours,
                (Some(_), Some(_)) => return Home::Session(address.session()),
                _ => Root::Unknown,
            }
        }
        // Slack does not say whose the root is. The agent is at work there, so a thread that has no turn of
        // its own is one that the agent began, and a guess would stop nothing.
        Kind::Stop => Root::Ours,
        Kind::Event(_) if !place.is_reply() => Root::Unconfirmed,
        _ => Root::Unknown,
    };
    Home::Thread { unowned: address.session(), root }
}

/// Orders a message's edits. It is the time of the last one, in microseconds.
fn version_of(message: Message<'_>) -> u64 {
    message.0["edited"]["ts"].as_str().and_then(|ts| ts.replace('.', "").parse().ok()).unwrap_or_default()
}

fn post(inbound: &Inbound<'_>, message: Message<'_>, sender: &Sender, place: &Place) -> Post {
    let ts = place.ts.as_deref().unwrap_or_default();
    let attributes = attributes([
        ("sender", Some(&sender.id)),
        ("sender_is_bot", sender.may_be_bot().then_some("true")),
        ("through_app", (sender.is_automated && !sender.may_be_bot()).then_some("true")),
        ("sender_is_external", sender.may_be_external().then_some("true")),
        ("bot", inbound.bot_user.as_deref()),
        ("mentioned", Some(&inbound.mentions_bot().to_string())),
        ("channel", Some(&place.channel)),
        ("ts", Some(ts)),
    ]);
    message.with_own_facts(Post { id: MessageId::new(ts), attributes, text: message.markdown() })
}
