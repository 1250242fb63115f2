use serde::{Deserialize, Serialize};

use crate::{InputKey, MessageId, Principal, Record, Seq, SessionId};

/// A message on the deliveries queue, in the group of its (root) session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dispatch {
    pub session: SessionId,
    /// Follows one webhook through the logs of every function.
    pub trace: String,
    pub body: Dispatched,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dispatched {
    /// From admit: a message arrived, so show `Thinking...`.
    Received { message: MessageId, from: Principal },
    /// From admit: a hook dropped the message after all, so clear the status.
    Dropped,
    /// From the runner: committed events in order, which may repeat earlier ones, and then how things stand.
    Update { records: Vec<Record>, progress: Progress },
    /// Post this Markdown without a turn, once per key. In a session with no thread yet it becomes the root.
    Post { key: InputKey, markdown: String },
    /// Tell one person something privately without a turn, such as why their click was refused.
    Whisper { to: Principal, text: String, reply_to: Option<String> },
    /// Delivery's own timer fired: write what was put off.
    Flush,
}

/// Passing state that skips the journal. Only the newest matters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// The last event that the runner had sent. Progress from behind what was delivered is a zombie's.
    pub after: Seq,
    pub status: Status,
    /// The runner has sent this status before, and knows of nothing that cleared it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub status_stands: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub draft: Option<Draft>,
    /// What the conversation is about, in one line of Markdown. It is for that conversation's readers only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// The latest message that joined the running turn. The model has been given the thread up to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub steered_by: Option<MessageId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// One line of plain text, which may come from the model.
    Working(String),
    WaitingOnPerson,
    Idle,
}

/// All the words of a model call so far. Sent only when streaming is on.
///
/// A draft ends with the reply that names it. If a later update has another draft or none, the
/// call was abandoned or went on to use tools.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Draft {
    /// New for each attempt at a model call.
    pub id: u64,
    pub text: String,
    /// The turn's caller, since a draft can be ahead of the turn's first event.
    pub caller: Principal,
}
