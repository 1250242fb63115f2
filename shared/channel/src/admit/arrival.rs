use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;
use serde_json::Value;
use threadline_ports::PortError;
use threadline_protocol::{
    Choice, Input, InputKey, Message, MessageId, Post, RequestId, SessionId, Timestamp, TurnId,
};

use crate::admit::{Admit, Trigger};
use crate::files::RemoteFile;
use crate::hooks::{CallbackQuery, IncomingEvent, IncomingMessage, Interaction, ShortcutCall, SlashCall};

/// The time over which a [`Cap`] counts.
pub const CAP_PERIOD: Duration = Duration::from_secs(10 * 60);

/// The queue drops copies for five minutes. The rest of that is a margin for clocks and backlogs.
const FRESH_FOR: Duration = Duration::from_secs(60);

/// What a payload that the access policy allows amounts to, in no channel's terms.
pub enum Arrival {
    Message(Box<NewMessage>),
    /// The new text of a message. The session decides whether it was ever given the old one.
    Edit {
        trigger: Trigger,
        post: Post,
        version: u64,
        /// Answered in place of the edit, if the message that it stands for was never admitted.
        or_message: Option<Box<NewMessage>>,
    },
    /// `key` is that of the deleted message, which the deletion may have overtaken.
    Delete {
        trigger: Trigger,
        id: MessageId,
        key: InputKey,
    },
    /// Someone used a request's controls. The session decides whether they may.
    Answer {
        trigger: Trigger,
        session: SessionId,
        request: RequestId,
        choice: Choice,
        raw: Value,
    },
    /// Someone said whether a turn's reply was good. `message` is that reply.
    Vote {
        trigger: Trigger,
        session: SessionId,
        turn: TurnId,
        message: Option<MessageId>,
        is_good: bool,
    },
    /// An input for a session that is known, such as the press of its Stop button.
    Input {
        session: SessionId,
        input: Input,
        trace: String,
    },
    /// The channel's own Stop control, which leaves a status showing that the runner must put right.
    Stop(Trigger),
    Command(Box<Command>),
    /// Something that only a hook can have a use for.
    Notification(Trigger, Notification),
    /// Markdown for a conversation, without a turn. It is posted once for each key.
    Post {
        session: SessionId,
        key: InputKey,
        markdown: String,
        trace: String,
    },
    /// Words for the trigger's person alone, such as why they were refused.
    Whisper(Trigger, String),
}

pub struct NewMessage {
    pub trigger: Trigger,
    pub is_direct: bool,
    /// Whether it counts in a thread that has a session, even unaddressed.
    pub may_follow: bool,
    /// Whether the bare word `stop` is for the agent even unaddressed. It is not where one session hears all
    /// of a group's talk.
    pub may_stop: bool,
    /// Set in a room where every message that begins a thread starts a turn, addressed or not. A person who
    /// addresses the agent is never capped.
    pub cap: Option<Cap>,
    pub post: Post,
    /// When it was written, by the channel's clock. A click has no such time.
    pub posted_at: Option<Timestamp>,
    pub incoming: IncomingMessage,
    pub replies_to: Option<RequestId>,
    pub files: Vec<RemoteFile>,
    /// Set when earlier messages of its thread may be wanted.
    pub history: Option<Box<dyn History>>,
}

/// How many turns a room's messages may start in a [`CAP_PERIOD`].
pub struct Cap {
    /// Tells the room from every other, on every channel.
    pub room: String,
    pub max_turns: usize,
    /// Where the room is told, if this is the first message to be skipped.
    pub notice_in: SessionId,
}

/// The part of a thread that came before a message. It is read only if the message is admitted.
#[async_trait]
pub trait History: Send + Sync {
    async fn read(&self, session: &SessionId, admit: &dyn Admit) -> Result<Earlier, PortError>;
}

#[derive(Default)]
pub struct Earlier {
    pub posts: Vec<Post>,
    /// The files to fetch, oldest first, each with the index of its post.
    pub files: Vec<(usize, RemoteFile)>,
    /// Tells the model what it is missing.
    pub note: Option<String>,
}

/// A command leaves no message behind, so its turn gets a root that says who asked what.
pub struct Command {
    pub trigger: Trigger,
    pub call: SlashCall,
    /// What the model is given.
    pub message: Message,
    /// The root, as Markdown.
    pub root: String,
    /// Gives why no turn can start here, if that is so. It is awaited only once the command is accepted.
    pub obstacle: BoxFuture<'static, Option<&'static str>>,
}

pub enum Notification {
    Event(IncomingEvent),
    Interaction(Interaction),
    Shortcut(ShortcutCall),
    CallbackQuery(CallbackQuery),
}

impl NewMessage {
    /// Whether this stands for a click on `Try again`. All clicks on one such button share a key, so a click
    /// that a hook drops must leave the key free for the next.
    pub fn is_retry(&self) -> bool {
        self.post.id.as_str() == self.trigger.key.as_str()
    }

    /// Whether it came too soon to be a late copy of a message that was answered long ago.
    pub fn is_fresh(&self) -> bool {
        self.trigger.attempt == 1 && self.posted_at.is_some_and(|at| self.trigger.at.since(at) < FRESH_FOR)
    }

    pub fn message(&self) -> Message {
        Message {
            overheard: !self.trigger.expects_answer,
            words: Some(self.incoming.words.clone())
                .filter(|words| !words.is_empty() && *words != self.post.text),
            replies_to: self.replies_to.clone(),
            ..self.trigger.message_of(self.post.clone())
        }
    }
}
