//! The simulated Telegram Bot API, for one bot.

mod api;
mod chat;
mod rich;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::ops::Deref;
use std::sync::Arc;

use axum::Router;
use axum::http::{Request, Response};
use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

pub use chat::{TelegramChat, TelegramUpdate};

use crate::args::{Args, merged, without_nulls};
use crate::options::Secrets;
use crate::{Endpoint, Options, Traffic, endpoint};

/// A simulated Telegram. Clones share one world.
#[derive(Clone)]
pub struct Telegram(Arc<World>);

struct World {
    traffic: Traffic,
    base_url: String,
    bot_token: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each chat's messages. A chat exists once a test has named it.
    chats: HashMap<i64, BTreeMap<i64, TelegramMessage>>,
    /// Each chat's id, with that of each person whom a test has put in it.
    members: HashSet<(i64, i64)>,
    /// Those of `members` who have left their chat.
    leavers: HashSet<(i64, i64)>,
    privacy_mode: bool,
    lacks_rich_messages: bool,
    files: HashMap<String, Bytes>,
    /// Each callback query's answer, once it has one.
    callbacks: HashMap<String, Option<String>>,
    webhook: Option<Endpoint>,
    webhook_url: String,
    webhook_secret: String,
    last_id: i64,
}

/// A Telegram message, as it was when it was read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TelegramMessage {
    /// `message_id`.
    pub id: i64,
    /// Positive for a private chat, negative for a group.
    pub chat_id: i64,
    /// The forum topic.
    pub topic: Option<i64>,
    /// The sender's user id.
    pub from: i64,
    /// Its text or caption, or the words of a rich message.
    pub text: String,
    /// The markup of a rich message from the bot.
    pub html: Option<String>,
    /// What the bot uploaded with it.
    pub file: Option<TelegramFile>,
    /// The message that it replies to.
    pub reply_to: Option<i64>,
    /// Its inline keyboard or `ForceReply`.
    pub reply_markup: Option<Value>,
    /// How often it was edited.
    pub edits: u32,
    date: u64,
    /// The `photo`, `document` or `rich_message` field.
    media: Option<Value>,
}

/// A file that the bot sent.
#[derive(Clone, Debug, PartialEq)]
pub struct TelegramFile {
    /// The name that it was uploaded under.
    pub name: String,
    /// Its bytes.
    pub content: Bytes,
    /// Whether it shows as a picture, and not as a document.
    pub is_photo: bool,
}

impl TelegramMessage {
    /// The labels of its inline buttons.
    pub fn buttons(&self) -> Vec<&str> {
        self.reply_markup.iter().flat_map(buttons).filter_map(|button| button.text("text")).collect()
    }
}

fn buttons(markup: &Value) -> impl Iterator<Item = &Value> {
    markup.list("inline_keyboard").iter().filter_map(Value::as_array).flatten()
}

fn wire_user(id: i64) -> Value {
    if id == Telegram::BOT_ID {
        json!({ "id": id, "is_bot": true, "first_name": "Threadline", "username": Telegram::BOT_USERNAME })
    } else {
        json!({ "id": id, "is_bot": false, "first_name": format!("User {id}"), "username": format!("user{id}") })
    }
}

impl State {
    fn next_id(&mut self) -> i64 {
        self.last_id += 1;
        self.last_id
    }

    fn store(&mut self, content: Bytes) -> Value {
        let id = format!("file{}", self.next_id());
        let described = json!({ "file_id": id, "file_unique_id": id, "file_size": content.len() });
        self.files.insert(id, content);
        described
    }

    fn get(&self, chat_id: i64, id: i64) -> Option<&TelegramMessage> {
        self.chats.get(&chat_id)?.get(&id)
    }

    fn put(&mut self, message: TelegramMessage) -> Value {
        let wire = self.wire(&message);
        self.chats.entry(message.chat_id).or_default().insert(message.id, message);
        wire
    }

    fn wire(&self, message: &TelegramMessage) -> Value {
        let parent = message.reply_to.and_then(|id| self.get(message.chat_id, id));
        let reply = parent.map(|parent| json!({ "reply_to_message": wire_alone(parent) }));
        merged(wire_alone(message), reply.into())
    }
}

fn wire_alone(message: &TelegramMessage) -> Value {
    let in_group = message.chat_id < 0;
    let [text, entities] =
        if message.media.is_some() { ["caption", "caption_entities"] } else { ["text", "entities"] };
    // A rich message has no `text`.
    let (words, rich) = match message.html {
        Some(_) => ("", Some(json!({ "blocks": [{ "type": "paragraph", "text": message.text }] }))),
        None => (&*message.text, None),
    };
    let wire = without_nulls(json!({
        "message_id": message.id,
        "date": message.date,
        "from": wire_user(message.from),
        "chat": without_nulls(json!({
            "id": message.chat_id,
            "type": if in_group { "supergroup" } else { "private" },
            "is_forum": message.topic.map(|_| true),
        })),
        // Telegram also sets this on a plain reply in a group, where it is no topic.
        "message_thread_id": message.topic.or(message.reply_to.filter(|_| in_group)),
        "is_topic_message": message.topic.map(|_| true),
        "rich_message": rich,
        text: Some(words).filter(|text| !text.is_empty()),
        entities: Some(find_entities(words)).filter(|found| !found.is_empty()),
        "reply_markup": message.reply_markup.as_ref().filter(|markup| markup.get("inline_keyboard").is_some()),
    }));
    merged(wire, message.media.clone().into())
}

/// Commands and mentions, with offsets in UTF-16 units.
fn find_entities(text: &str) -> Vec<Value> {
    let (mut found, mut offset) = (Vec::new(), 0);
    for word in text.split(char::is_whitespace) {
        let name = word
            .chars()
            .skip(1)
            .take_while(|it| it.is_ascii_alphanumeric() || matches!(it, '_' | '@'))
            .count();
        let kind =
            [('/', "bot_command"), ('@', "mention")].into_iter().find(|(sigil, _)| word.starts_with(*sigil));
        if let Some((_, kind)) = kind.filter(|_| name > 0) {
            found.push(json!({ "type": kind, "offset": offset, "length": name + 1 }));
        }
        offset += crate::args::length(word) + 1;
    }
    found
}

impl Deref for Telegram {
    type Target = Traffic;

    fn deref(&self) -> &Traffic {
        &self.0.traffic
    }
}

impl Telegram {
    /// The bot's user id.
    pub const BOT_ID: i64 = 7_000_000_001;
    /// The bot's username, without the `@`.
    pub const BOT_USERNAME: &str = "threadline_bot";

    /// A Telegram that listens nowhere: mount its [`router`](Self::router), or [`call`](Self::call) it.
    pub fn new(options: Options) -> Self {
        let mut secrets = Secrets::new(options.seed);
        let traffic = Traffic::new(&options, api::DIALECT);
        let bot_token = options.bot_token.unwrap_or_else(|| secrets.mint(&format!("{}:", Self::BOT_ID)));
        let webhook_secret = options.signing_secret.unwrap_or_else(|| secrets.mint(""));
        let state = Mutex::new(State { webhook_secret, ..State::default() });
        Self(Arc::new(World { traffic, base_url: options.base_url, bot_token, state }))
    }

    /// A Telegram on a free loopback port, until the runtime ends.
    pub async fn serve(options: Options) -> io::Result<Self> {
        let (listener, base_url) = endpoint::bind().await?;
        let telegram = Self::new(Options { base_url, ..options });
        endpoint::serve(listener, telegram.router());
        Ok(telegram)
    }

    /// `/bot<token>/<method>` and `/file/bot<token>/<path>`.
    pub fn router(&self) -> Router {
        api::routes().with_state(self.clone())
    }

    /// Answers one request with no socket. An error is a connection that a fault dropped.
    pub async fn call(&self, request: Request<Bytes>) -> io::Result<Response<Bytes>> {
        endpoint::call(self.router(), request).await
    }

    /// The value for `TELEGRAM_API_BASE_URL`.
    pub fn api_base_url(&self) -> String {
        self.0.base_url.clone()
    }

    /// The value for `TELEGRAM_BOT_TOKEN`.
    pub fn bot_token(&self) -> String {
        self.0.bot_token.clone()
    }

    /// The value for `TELEGRAM_WEBHOOK_SECRET`.
    pub fn webhook_secret(&self) -> String {
        self.state().webhook_secret.clone()
    }

    /// Sets the webhook without a call of `setWebhook`.
    pub fn connect(&self, endpoint: Endpoint) {
        self.state().webhook = Some(endpoint);
    }

    /// In privacy mode a bot hears, of a group's messages, only commands and replies to itself. Here it
    /// starts off, though on Telegram it starts on.
    pub fn set_privacy_mode(&self, is_on: bool) {
        self.state().privacy_mode = is_on;
    }

    /// Makes this a server from before Bot API 10.1, which does not know `sendRichMessage`.
    pub fn withdraw_rich_messages(&self) {
        self.state().lacks_rich_messages = true;
    }

    /// The text with which the bot answered a button press, once it has.
    pub fn callback_answer(&self, press: &TelegramUpdate) -> Option<String> {
        self.state().callbacks.get(press.body["callback_query"].text("id")?)?.clone()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock()
    }
}
