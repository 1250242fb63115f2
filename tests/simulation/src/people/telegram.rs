//! What people do on Telegram.

use threadline_protocol::SessionId;
use threadline_simulator::{Telegram, TelegramChat, TelegramMessage};
use threadline_telegram::Address;

use super::{choose, is_request};
use crate::mark::{Kind, Mark};
use crate::world::World;
use crate::{files, sign_in};

/// A private chat or a group, whose people are in no other.
#[derive(Clone)]
pub(crate) struct Chat {
    pub(crate) id: i64,
    people: Vec<i64>,
}

/// Message ids rise across all chats.
pub(crate) fn position(message: &TelegramMessage) -> String {
    format!("{:012}", message.id)
}

impl Chat {
    pub(super) fn open(world: &World, nth: i64, is_group: bool) -> Self {
        let first = 100 + 2 * nth;
        let chat = match is_group {
            true => Self { id: -first, people: vec![first, first + 1] },
            false => Self { id: first, people: vec![first] },
        };
        // The bot can write only to someone who has opened a chat with it.
        chat.people.iter().for_each(|person| drop(world.telegram.private(*person)));
        world.state().chats.push(chat.clone());
        chat
    }

    pub(super) fn session(&self) -> SessionId {
        Address { chat: self.id, topic: None }.session()
    }

    pub(crate) fn is_group(&self) -> bool {
        self.id < 0
    }

    /// What the bot sent here, and to these people in their own chats, oldest first.
    pub(crate) fn bot_messages(&self, world: &World) -> Vec<TelegramMessage> {
        let chats = self.people.iter().copied().chain(self.is_group().then_some(self.id));
        let mut sent: Vec<_> = chats.flat_map(|chat| world.telegram.group(chat, 0).bot_messages()).collect();
        sent.sort_by_key(|message| message.id);
        sent
    }

    fn someone(&self, world: &World) -> TelegramChat {
        world.telegram.group(self.id, world.pick(&self.people))
    }

    /// Gives the message's mark and position.
    pub(super) async fn say(&self, world: &World) -> (Mark, String) {
        let mark = world.next_mark(Kind::Ask);
        world.trace.note(|| format!("PERSON writes {mark} in Telegram's {}", self.id));
        let mention = if self.is_group() { format!("@{} ", Telegram::BOT_USERNAME) } else { String::new() };
        let (person, text) = (self.someone(world), format!("{mention}{mark} please"));
        let sent = match files::attachment(world, mark) {
            Some((name, content)) => person.send_document(&text, &name, "text/plain", content).await,
            None => person.send(&text).await,
        };
        (mark, position(&sent.message))
    }

    pub(super) async fn command(&self, world: &World, command: &str) {
        self.someone(world).send(command).await;
    }
}

/// Each with those who can see it. A repeated prompt keeps its buttons, so nobody presses one for ever.
pub(super) fn open_requests(world: &World) -> Vec<(TelegramMessage, Vec<i64>)> {
    let chats = world.state().chats.clone();
    let mut open = Vec::new();
    for chat in chats {
        for message in chat.bot_messages(world) {
            if is_request(&message.buttons()) && !world.state().prompts_pressed.contains(&message.id) {
                let people =
                    if message.chat_id == chat.id { chat.people.clone() } else { vec![message.chat_id] };
                open.push((message, people));
            }
        }
    }
    open
}

/// A prompt does not say whose it is, so everyone presses.
pub(super) async fn answer(world: &World, request: &TelegramMessage, people: &[i64]) {
    world.state().prompts_pressed.insert(request.id);
    for person in people {
        let label = choose(world, &request.text, request.buttons());
        if label == "Connect" {
            return sign_in::open(world, &threadline_telegram::principal(*person), request).await;
        }
        world.trace.note(|| format!("PERSON {person} presses {label} on {}", request.id));
        world
            .telegram
            .group(request.chat_id, *person)
            .press(request, label)
            .await
            .expect("the button is there");
    }
}
