//! Telling a payload's kind. Ingress and admit both use this, so they cannot disagree.

use serde_json::Value;
use threadline_protocol::{Audience, InputKey, digest};

use super::organisation::Organisation;
use super::{Message, Sender, content, first_id, items, text};
use crate::address::{Address, Thread, is_id};
use crate::controls;

#[derive(Clone, Debug)]
pub enum Payload<'a> {
    /// `url_verification`, to be answered with this text.
    Challenge(&'a str),
    /// It can never matter, for this reason.
    Ignored(&'static str),
    Inbound(Box<Inbound<'a>>),
}

/// A payload that may matter, depending on the agent's policy and hooks.
#[derive(Clone, Debug)]
pub struct Inbound<'a> {
    /// The team id, or the enterprise id of an org-wide install.
    pub installation: String,
    /// The bot's own user id, when the payload says.
    pub bot_user: Option<String>,
    /// The same for every copy and redelivery.
    pub key: InputKey,
    pub sender: Option<Sender>,
    pub place: Option<Place>,
    pub kind: Kind<'a>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub channel: String,
    /// The message that was posted, edited, clicked or reacted to.
    pub ts: Option<String>,
    /// The thread's root, which for a message outside any thread is that message.
    pub thread_ts: Option<String>,
    pub is_direct_message: bool,
    pub audience: Audience,
}

#[derive(Clone, Copy, Debug)]
pub enum Kind<'a> {
    Message(Message<'a>),
    /// The message as it now reads.
    Edit(Message<'a>),
    Stop,
    /// The app was removed, or its bot token revoked.
    Uninstall,
    /// Any other event, by its `type`.
    Event(&'a str),
    /// A click, or a modal that was submitted or closed, by its action or callback id.
    Interaction(&'a str),
    /// By its callback id.
    Shortcut(&'a str),
    Command {
        command: &'a str,
        text: &'a str,
    },
}

impl<'a> Payload<'a> {
    pub fn read(payload: &'a Value) -> Self {
        let name = |value: &'a Value| value.as_str().unwrap_or_default();
        let read = match (name(&payload["type"]), text(&payload["command"])) {
            ("url_verification", _) => return Self::Challenge(name(&payload["challenge"])),
            ("event_callback", _) => event(payload),
            ("app_rate_limited", _) => {
                Err("Slack is holding back events: the workspace sent too many this hour")
            }
            ("block_actions", _) => {
                interaction(payload, Kind::Interaction(name(&payload["actions"][0]["action_id"])))
            }
            ("view_submission" | "view_closed", _) => {
                interaction(payload, Kind::Interaction(name(&payload["view"]["callback_id"])))
            }
            ("shortcut" | "message_action", _) => {
                interaction(payload, Kind::Shortcut(name(&payload["callback_id"])))
            }
            (_, Some(command)) => {
                interaction(payload, Kind::Command { command, text: name(&payload["text"]) })
            }
            _ => Err("a kind of payload that is not used"),
        };
        read.map_or_else(Self::Ignored, |inbound| Self::Inbound(Box::new(inbound)))
    }
}

impl Inbound<'_> {
    pub fn mentions_bot(&self) -> bool {
        let (Kind::Message(message) | Kind::Edit(message)) = self.kind else { return false };
        message.mentions(self.bot_user.as_deref().unwrap_or_default())
    }

    /// The queue group that keeps one conversation in order, and apart from every other.
    pub fn group(&self, endpoint: &str) -> String {
        let channel = self.place.as_ref().map_or("", |place| &place.channel);
        let thread = self.place.as_ref().and_then(|place| place.thread_ts.as_deref());
        digest(&[endpoint, &self.installation, channel, thread.unwrap_or(self.key.as_str())])
    }

    /// The queue's deduplication id. Two copies of a post share it only if they would be treated alike,
    /// so a copy that is going to be ignored never hides one that counts.
    pub fn dedup(&self, endpoint: &str) -> String {
        let files = if let Kind::Message(message) = self.kind { message.files().len() } else { 0 };
        let treatment = format!("{} {files} {:?}", self.mentions_bot(), self.sender);
        digest(&[&self.group(endpoint), self.key.as_str(), &treatment])
    }
}

impl Place {
    fn new(channel: String, kind: &Value, ts: Option<String>, thread_ts: Option<String>) -> Self {
        let is_direct_message =
            *kind == "im" || *kind == "app_home" || (kind.is_null() && channel.starts_with('D'));
        let audience = match kind.as_str() {
            _ if is_direct_message => Audience::Private,
            Some("group" | "mpim") => Audience::Private,
            Some("channel") => Audience::Public,
            _ => Audience::Unknown,
        };
        Self { channel, thread_ts: thread_ts.or_else(|| ts.clone()), ts, is_direct_message, audience }
    }

    /// Whether the message is a reply inside a thread.
    pub fn is_reply(&self) -> bool {
        self.thread_ts != self.ts
    }
}

type Read<'a> = Result<Inbound<'a>, &'static str>;

const NO_INSTALLATION: &str = "it names no installation";

fn event(envelope: &Value) -> Read<'_> {
    let organisation = Organisation::of_event(envelope).ok_or(NO_INSTALLATION)?;
    let authorization = &envelope["authorizations"][0];
    let bot_user = first_id([&authorization["user_id"]]).filter(|_| authorization["is_bot"] != false);
    let event = &envelope["event"];
    let kind = match text(&event["type"]).ok_or("an envelope without an event")? {
        "message" | "app_mention" => return message(envelope, &organisation, bot_user),
        "agent_session_stopped" => Kind::Stop,
        "app_uninstalled" => Kind::Uninstall,
        "tokens_revoked" if !items(&event["tokens"]["bot"]).is_empty() => Kind::Uninstall,
        "reaction_added" | "reaction_removed"
            if bot_user.as_deref().is_some_and(|bot| event["user"] == bot) =>
        {
            return Err("the app's own reaction");
        }
        other => Kind::Event(other),
    };
    let (item, thread) = (&event["item"], &event["assistant_thread"]);
    let channel =
        first_id([&event["channel"], &event["channel_id"], &item["channel"], &thread["channel_id"]]);
    let thread_ts = first_id([&event["thread_ts"], &thread["thread_ts"]]);
    let user = first_id([&event["user"], &event["user"]["id"], &event["user_id"], &thread["user_id"]]);
    let home = first_id([&event["user_team"], &event["team"]]);
    let id = text(&envelope["event_id"]).map_or_else(|| envelope.to_string(), str::to_owned);
    Ok(Inbound {
        sender: user.map(|id| person(id, home, &organisation)),
        installation: organisation.installation,
        bot_user,
        key: InputKey::new(format!("event:{}", digest(&[&id]))),
        place: channel.map(|channel| Place::new(channel, &Value::Null, first_id([&item["ts"]]), thread_ts)),
        kind,
    })
}

fn message<'a>(envelope: &'a Value, organisation: &Organisation, bot_user: Option<String>) -> Read<'a> {
    let event = &envelope["event"];
    let is_edit = event["subtype"] == "message_changed";
    let (fields, previous) = (if is_edit { &event["message"] } else { event }, &event["previous_message"]);
    let message = Message(fields);
    if message.is_notice() {
        return Err("a notice that nobody wrote");
    }
    let author = message.author().ok_or("a message without an author")?;
    let app = text(&fields["app_id"]).or(text(&fields["bot_profile"]["app_id"]));
    let is_our_app = message.is_from_bot() && app.is_some_and(|app| envelope["api_app_id"] == app);
    if is_our_app || bot_user.as_ref() == Some(&author) {
        return Err("the app's own message");
    }
    let ts = message.ts().or_else(|| Message(previous).ts()).ok_or("a message without a ts")?;
    let (kind, key) = if is_edit {
        // Slack also reports an unfurl or a new reply count as a change.
        let is_rewritten = match previous {
            Value::Null => fields["edited"].is_object(),
            _ => content::written(previous) != content::written(fields),
        };
        if !is_rewritten {
            return Err("a change that left the text alone");
        }
        let when = first_id([&event["event_ts"], &event["ts"], &fields["edited"]["ts"]]).unwrap_or_default();
        (Kind::Edit(message), format!("edit:{ts}:{}", digest(&[&when, &content::written(fields)])))
    } else {
        (Kind::Message(message), format!("message:{ts}"))
    };

    let channel = first_id([&event["channel"]]).ok_or("a message without a channel")?;
    let homes =
        [&fields["user_team"], &fields["source_team"], &fields["team"], &fields["files"][0]["user_team"]];
    // In a shared channel, someone whose home is not given is taken for a stranger.
    let is_external = first_id(homes)
        .map_or(envelope["is_ext_shared_channel"] == true, |home| organisation.is_foreign(&home));
    Ok(Inbound {
        installation: organisation.installation.clone(),
        bot_user,
        key: InputKey::new(key),
        sender: Some(Sender { id: author, is_bot: message.is_from_bot(), is_external }),
        place: Some(Place::new(channel, &event["channel_type"], Some(ts), first_id([&fields["thread_ts"]]))),
        kind,
    })
}

fn interaction<'a>(payload: &'a Value, kind: Kind<'a>) -> Read<'a> {
    let organisation = Organisation::of_interaction(payload).ok_or(NO_INSTALLATION)?;
    let (user, container, message) = (&payload["user"], &payload["container"], &payload["message"]);
    let id = first_id([&user["id"], &payload["user_id"]]).ok_or("an interaction without a user")?;
    let channel = first_id([&payload["channel"]["id"], &container["channel_id"], &payload["channel_id"]]);
    // No thread can hang under a message that only one person sees.
    let ts = first_id([&container["message_ts"], &message["ts"], &payload["message_ts"]]);
    let ts = ts.filter(|_| container["is_ephemeral"] != true);
    let thread_ts = first_id([&container["thread_ts"], &message["thread_ts"]]);
    Ok(Inbound {
        sender: Some(person(id, first_id([&user["enterprise_id"], &user["team_id"]]), &organisation)),
        installation: organisation.installation,
        bot_user: None,
        // Each has a trigger or a time of its own, and no id.
        key: InputKey::new(format!("interaction:{}", digest(&[&payload.to_string()]))),
        place: channel
            .map(|channel| Place::new(channel, &Value::Null, ts, thread_ts))
            .or_else(|| place_of_modal(&payload["view"])),
        kind,
    })
}

/// Slack does not say where a modal was opened, but ours remembers.
fn place_of_modal(view: &Value) -> Option<Place> {
    let submission = controls::decode_submission(view)?;
    let channel = submission.channel.filter(|channel| is_id(channel))?;
    let thread_ts = match Address::of(&submission.session) {
        Some(Address { channel: home, thread: Thread::Under(ts), .. }) if home == channel => Some(ts),
        _ => None,
    };
    Some(Place::new(channel, &Value::Null, None, thread_ts))
}

fn person(id: String, home: Option<String>, organisation: &Organisation) -> Sender {
    Sender { id, is_bot: false, is_external: home.is_some_and(|home| organisation.is_foreign(&home)) }
}
