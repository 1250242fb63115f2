//! Updates, read leniently: a field that is missing or has a new shape costs only itself.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use threadline_channel::files::RemoteFile;
use threadline_protocol::Timestamp;

use crate::{Address, Prompt, rich};

#[derive(Clone, Debug, PartialEq)]
pub struct Update {
    pub id: i64,
    pub kind: UpdateKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum UpdateKind {
    Message(Message),
    Edit(Message),
    Callback(Callback),
    /// Joins, pins, polls, channel posts and whatever Telegram adds next.
    Other,
}

/// A person or a bot, as in `getMe`'s result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub id: i64,
    #[serde(default)]
    pub is_bot: bool,
    #[serde(default)]
    pub first_name: String,
    #[serde(default)]
    pub username: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub id: i64,
    pub address: Address,
    /// The chat has a public username, so anyone can read it.
    pub in_public_chat: bool,
    /// A group's title.
    pub chat_title: Option<String>,
    /// When it was first sent.
    pub sent_at: Option<Timestamp>,
    pub from: User,
    /// The sender's first and last names.
    pub sender_name: String,
    /// The text or caption, with the targets of its links and where it was forwarded from. A sticker, a
    /// location, a contact, a poll or a die is described.
    pub text: String,
    pub files: Vec<RemoteFile>,
    /// The author and text of the message that this replies to.
    pub reply_to: Option<(User, String)>,
    /// The ids and names of the people who were mentioned by name, since they have no username.
    pub mentioned: Vec<(i64, String)>,
}

/// A press of an inline button.
#[derive(Clone, Debug, PartialEq)]
pub struct Callback {
    /// What `answerCallbackQuery` takes to acknowledge the press.
    pub id: String,
    pub from: User,
    /// Where the button is. `None` for a message sent in inline mode.
    pub address: Option<Address>,
    pub data: String,
}

/// A group has become a supergroup, which has another id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Migration {
    pub from: Address,
    pub to: Address,
}

impl Migration {
    /// Reads the update that the new chat gets. Gives `None` for any other.
    pub fn read(update: &Value) -> Option<Self> {
        let message = &update["message"];
        Some(Self {
            from: Address { chat: message["migrate_from_chat_id"].as_i64()?, topic: None },
            to: address(message)?,
        })
    }
}

/// `/name@bot` at the start of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Command<'a> {
    pub name: &'a str,
    pub bot: Option<&'a str>,
}

impl Update {
    /// `None` when there is no `update_id`.
    pub fn read(update: &Value) -> Option<Self> {
        // A live location is edited every few seconds, for hours.
        let edited = Some(&update["edited_message"]).filter(|message| message["location"].is_null());
        let kind = None
            .or_else(|| Message::read(&update["message"]).map(UpdateKind::Message))
            .or_else(|| Message::read(edited?).map(UpdateKind::Edit))
            .or_else(|| Callback::read(&update["callback_query"]).map(UpdateKind::Callback));
        Some(Self { id: update["update_id"].as_i64()?, kind: kind.unwrap_or(UpdateKind::Other) })
    }

    pub fn address(&self) -> Option<Address> {
        match &self.kind {
            UpdateKind::Message(message) | UpdateKind::Edit(message) => Some(message.address),
            UpdateKind::Callback(callback) => callback.address,
            UpdateKind::Other => None,
        }
    }
}

impl Callback {
    fn read(query: &Value) -> Option<Self> {
        Some(Self {
            id: query["id"].as_str()?.to_owned(),
            from: User::deserialize(&query["from"]).ok()?,
            address: address(&query["message"]),
            data: query["data"].as_str().unwrap_or_default().to_owned(),
        })
    }
}

impl Message {
    /// `None` for a service message, which has nothing to read.
    fn read(message: &Value) -> Option<Self> {
        let (text, files) = (text(message), files(message));
        // In a forum every message that replies to nothing replies to the topic's creation notice.
        let replied = Some(&message["reply_to_message"]).filter(|to| to["forum_topic_created"].is_null());
        let read = Self {
            id: message["message_id"].as_i64()?,
            address: address(message)?,
            in_public_chat: message["chat"]["type"] != "private" && message["chat"]["username"].is_string(),
            chat_title: message["chat"]["title"].as_str().map(str::to_owned),
            sent_at: message["date"].as_u64().map(|secs| Timestamp(secs.saturating_mul(1000))),
            from: User::deserialize(&message["from"]).ok()?,
            sender_name: full_name(&message["from"]),
            reply_to: replied.and_then(|to| Some((User::deserialize(&to["from"]).ok()?, self::text(to)))),
            mentioned: entities(message)
                .chain(rich::objects(&message["rich_message"]))
                .filter_map(|entity| Some((entity["user"]["id"].as_i64()?, full_name(&entity["user"]))))
                .collect(),
            text,
            files,
        };
        (!read.text.is_empty() || !read.files.is_empty()).then_some(read)
    }

    /// What a `callback_query` would be if its person had said `text` where the button is.
    pub fn of_press(query: &Value, text: &str) -> Option<Self> {
        let mut said = serde_json::json!({ "from": query["from"], "text": text });
        for field in ["message_id", "chat", "message_thread_id", "is_topic_message"] {
            said[field] = query["message"][field].clone();
        }
        Self::read(&said)
    }

    pub fn command(&self) -> Option<Command<'_>> {
        let word = self.text.strip_prefix('/')?.split(char::is_whitespace).next()?;
        let (name, bot) = word.split_once('@').map_or((word, None), |(name, bot)| (name, Some(bot)));
        (!name.is_empty() && name.chars().all(is_name_char)).then_some(Command { name, bot })
    }

    /// Whether knowing who the bot is could make a difference.
    pub fn may_address_a_bot(&self) -> bool {
        self.text.contains('@')
            || !self.mentioned.is_empty()
            || self.reply_to.as_ref().is_some_and(|(author, _)| author.is_bot)
    }

    pub fn mentions(&self, bot: &User) -> bool {
        self.mentioned.iter().any(|(id, _)| *id == bot.id) || self.mentions_of(bot).next().is_some()
    }

    /// The text without its mentions of the bot.
    pub fn words(&self, bot: &User) -> String {
        let (mut words, mut from) = (String::new(), 0);
        for mention in self.mentions_of(bot) {
            words.push_str(&self.text[from..mention.start]);
            from = mention.end;
        }
        (words + &self.text[from..]).trim().to_owned()
    }

    fn mentions_of<'a>(&'a self, bot: &'a User) -> impl Iterator<Item = std::ops::Range<usize>> + 'a {
        self.text.match_indices('@').filter_map(|(at, _)| {
            let name = self.text[at + 1..].split(|c| !is_name_char(c)).next()?;
            let is_mention = !self.text[..at].ends_with(is_name_char);
            (is_mention && bot.is_named(name)).then(|| at..at + 1 + name.len())
        })
    }

    /// The prompt that this replies to, if a bot wrote one.
    pub fn prompt(&self) -> Option<Prompt> {
        self.reply_to.as_ref().filter(|(author, _)| author.is_bot).and_then(|(_, text)| Prompt::read(text))
    }
}

impl User {
    /// Usernames ignore letter case.
    pub fn is_named(&self, username: &str) -> bool {
        self.username.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(username))
    }
}

fn full_name(user: &Value) -> String {
    Vec::from_iter(["first_name", "last_name"].into_iter().filter_map(|part| user[part].as_str())).join(" ")
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn address(message: &Value) -> Option<Address> {
    // Outside a forum `message_thread_id` marks a plain chain of replies.
    let topic = message["message_thread_id"].as_i64().filter(|_| message["is_topic_message"] == true);
    Some(Address { chat: message["chat"]["id"].as_i64()?, topic })
}

fn entities(message: &Value) -> impl Iterator<Item = &Value> {
    ["entities", "caption_entities"].into_iter().filter_map(|name| message[name].as_array()).flatten()
}

fn text(message: &Value) -> String {
    let written = message["text"].as_str().or(message["caption"].as_str()).map(str::to_owned);
    let written = written
        .or_else(|| Some(rich::markdown(&message["rich_message"]["blocks"])).filter(|it| !it.is_empty()));
    let links =
        entities(message).filter_map(|entity| entity["url"].as_str()).map(|url| format!("Link: {url}"));
    let lines: Vec<_> =
        forwarded(message).into_iter().chain(written).chain(links).chain(described(message)).collect();
    lines.join("\n")
}

/// The line that marks a forward. It comes first, so that somebody else's words pass neither for the sender's nor for a command.
fn forwarded(message: &Value) -> Option<String> {
    let origin = message.get("forward_origin")?;
    let names = [
        &origin["sender_user"]["first_name"],
        &origin["sender_user_name"],
        &origin["sender_chat"]["title"],
        &origin["chat"]["title"],
    ];
    Some(format!("Forwarded from {}:", names.into_iter().find_map(Value::as_str).unwrap_or("someone")))
}

/// A line for each thing that is neither text nor a file.
fn described(message: &Value) -> impl Iterator<Item = String> {
    const THINGS: [(&str, &str, &[&str]); 6] = [
        ("sticker", "Sticker", &["emoji"]),
        ("venue", "Place", &["title", "address"]),
        ("location", "Location", &["latitude", "longitude"]),
        ("contact", "Contact", &["first_name", "last_name", "phone_number"]),
        ("poll", "Poll", &["question"]),
        ("dice", "Die", &["emoji", "value"]),
    ];
    THINGS.into_iter().filter_map(|(field, name, parts)| {
        let thing = message.get(field).filter(|thing| thing.is_object())?;
        let options = thing["options"].as_array().into_iter().flatten().map(|option| &option["text"]);
        let parts = parts.iter().map(|part| &thing[part]).chain(options).filter(|part| !part.is_null());
        let parts: Vec<_> =
            parts.map(|part| part.as_str().map_or_else(|| part.to_string(), str::to_owned)).collect();
        Some(format!("{name}: {}", parts.join(", ")))
    })
}

/// A rich message's blocks hold their files as a message does.
fn files(message: &Value) -> Vec<RemoteFile> {
    [message].into_iter().chain(rich::objects(&message["rich_message"])).flat_map(own_files).collect()
}

fn own_files(message: &Value) -> Vec<RemoteFile> {
    // A photo comes in several sizes.
    let photo =
        message["photo"].as_array().and_then(|sizes| sizes.iter().max_by_key(|size| size["width"].as_u64()));
    let others = ["document", "audio", "voice", "voice_note", "video", "video_note"]
        .map(|kind| (&message[kind], kind));
    let read = |(file, unnamed): (&Value, &str)| {
        Some(RemoteFile {
            media_type: file["mime_type"].as_str().map(str::to_owned),
            size_bytes: file["file_size"].as_u64(),
            ..RemoteFile::new(file["file_id"].as_str()?, file["file_name"].as_str().unwrap_or(unnamed))
        })
    };
    let photo = photo.and_then(|size| read((size, "photo.jpg")));
    let photo = photo.map(|photo| RemoteFile { media_type: Some("image/jpeg".into()), ..photo });
    photo.into_iter().chain(others.into_iter().filter_map(read)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn kind(fields: Value) -> UpdateKind {
        let mut message =
            json!({"message_id": 1, "chat": {"id": -5, "type": "supergroup"}, "from": {"id": 7}});
        message.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        Update::read(&json!({"update_id": 1, "message": message, "novel": [1]})).unwrap().kind
    }

    fn message(fields: Value) -> Message {
        let UpdateKind::Message(message) = kind(fields) else { panic!("not a message") };
        message
    }

    fn bot() -> User {
        User { id: 9, is_bot: true, first_name: "Bot".into(), username: Some("Line_bot".into()) }
    }

    #[test]
    fn only_a_forum_topic_is_its_own_address() {
        assert_eq!(message(json!({"text": "a", "message_thread_id": 3})).address.topic, None);
        let in_topic = message(json!({"text": "a", "message_thread_id": 3, "is_topic_message": true}));
        assert_eq!(in_topic.address.topic, Some(3));
    }

    #[test]
    fn a_message_in_a_topic_that_the_bot_made_is_no_reply_to_the_bot() {
        let notice = json!({"from": bot(), "forum_topic_created": {"name": "Ops"}});
        assert_eq!(message(json!({"text": "a", "reply_to_message": notice})).reply_to, None);
    }

    #[test]
    fn a_mention_is_the_whole_username_in_any_letter_case() {
        let mention = message(json!({"text": "😀 @line_BOT, hi"}));
        assert!(mention.mentions(&bot()));
        assert_eq!(mention.words(&bot()), "😀 , hi");
        for text in ["@line_bot2 hi", "me@line_bot.example", "line_bot"] {
            assert!(!message(json!({"text": text})).mentions(&bot()), "{text}");
        }
    }

    #[test]
    fn a_command_may_name_its_bot_and_a_path_is_no_command() {
        let stop = message(json!({"text": "/stop@line_bot now"}));
        assert_eq!(stop.command(), Some(Command { name: "stop", bot: Some("line_bot") }));
        assert_eq!(message(json!({"text": "/etc/hosts is empty"})).command(), None);
    }

    #[test]
    fn a_photo_is_fetched_in_its_largest_size_and_its_caption_is_the_text() {
        let sizes = json!([{"file_id": "big", "width": 800}, {"file_id": "small", "width": 90}]);
        let photo = message(json!({"photo": sizes, "caption": "What is it?"}));
        assert_eq!((photo.files.len(), &*photo.files[0].id, &*photo.text), (1, "big", "What is it?"));
    }

    #[test]
    fn what_is_neither_text_nor_a_file_is_described() {
        for (fields, text) in [
            (json!({"sticker": {"emoji": "👍"}}), "Sticker: 👍"),
            (json!({"location": {"latitude": 48.5, "longitude": 2}}), "Location: 48.5, 2"),
            (json!({"contact": {"first_name": "Ben", "phone_number": "+331"}}), "Contact: Ben, +331"),
            (json!({"poll": {"question": "Ship?", "options": [{"text": "Yes"}]}}), "Poll: Ship?, Yes"),
        ] {
            assert_eq!(message(fields).text, text);
        }
    }

    #[test]
    fn a_rich_message_is_read_as_markdown_with_its_mentions_and_files() {
        let paragraph = |text| json!([{"type": "paragraph", "text": text}]);
        let blocks = json!([
            {"type": "heading", "size": 2, "text": [{"type": "mention", "text": "@line_bot"}, " costs"]},
            {"type": "list", "items": [{"value": 3, "has_checkbox": true, "blocks": paragraph(json!("tea"))}]},
            {"type": "table", "cells": [[{"text": "a"}, {}], [{"text": {"type": "bold", "text": "1"}}, {"text": "2"}]]},
            {"type": "blockquote", "blocks": paragraph(json!({"type": "url", "text": "docs", "url": "https://a.example"}))},
            {"type": "novel", "text": ["10", {"type": "superscript", "text": "3"}]},
            {"type": "photo", "photo": [{"file_id": "p"}], "caption": {"text": "The bill"}},
        ]);
        let rich = message(json!({"rich_message": {"blocks": blocks}}));
        assert_eq!(
            rich.text,
            "## @line_bot costs\n\n3. [ ] tea\n\n| a |  |\n|---|---|\n| 1 | 2 |\n\n> [docs](https://a.example)\n\n\
             10^(3)\n\nThe bill"
        );
        assert!(rich.mentions(&bot()) && rich.files.len() == 1);
    }

    #[test]
    fn a_forwarded_message_names_its_author_and_is_no_command() {
        let forward = message(json!({"text": "/reset", "forward_origin": {"sender_user_name": "Ben"}}));
        assert_eq!((&*forward.text, forward.command()), ("Forwarded from Ben:\n/reset", None));
    }

    #[test]
    fn a_live_location_that_moves_is_no_edit() {
        let edited = |field: &str, value: Value| {
            let message = json!({"message_id": 1, "chat": {"id": 7}, "from": {"id": 7}, field: value});
            Update::read(&json!({"update_id": 1, "edited_message": message})).unwrap().kind
        };
        assert!(matches!(edited("text", json!("new")), UpdateKind::Edit(_)));
        assert_eq!(edited("location", json!({"latitude": 1, "longitude": 2})), UpdateKind::Other);
    }

    #[test]
    fn a_service_message_is_nothing_to_answer() {
        assert_eq!(kind(json!({"new_chat_members": [{"id": 1}]})), UpdateKind::Other);
    }
}
