use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use threadline_protocol::wire::DecodeError;
use threadline_protocol::{MessageId, Principal, RequestId, Seq, Timestamp, TurnId, TurnInfo, wire};

use super::{Failures, Ledger, Posted, TurnState, Turns};
use crate::card::Card;
use crate::request::RequestSummary;

/// This leaves a margin under DynamoDB's limit of 400 KB for an item.
const ENCODED_MAX_BYTES: usize = 380_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ThreadState {
    pub ledger: Ledger,
    /// The failures of the first unfinished unit.
    #[serde(alias = "trouble")]
    pub failures: Option<Failures>,
    /// When the last rate limit ends. It is stored because a restart, or a lost change of visibility, brings
    /// a message back sooner.
    pub limited_until: Timestamp,
    pub turns: Turns,
    /// Where format 1 kept its one turn, ended or not.
    #[serde(rename = "turn", skip_serializing)]
    turn_of_format_1: Option<TurnState>,
    /// Where format 1 kept the card of that turn.
    #[serde(rename = "cards", skip_serializing)]
    cards_of_format_1: CardsOfFormat1,
    /// The last event at which work may have begun or resumed, after which a working status must be set
    /// again.
    pub resumed: Seq,
    pub requests: BTreeMap<RequestId, OpenRequest>,
    pub retry_offers: Vec<RetryOffer>,
    #[serde(alias = "chores")]
    pub deferred: Vec<Deferred>,
    /// When the earliest timer that is set will fire.
    pub flush_due: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct CardsOfFormat1 {
    current: Card,
}

/// Serde's traits, in a form that a trait object can have.
pub trait Encoded {
    /// Replaces this value with what the stored item holds.
    fn load(&mut self, encoded: &str) -> Result<(), DecodeError>;

    fn to_json(&self) -> Value;
}

impl<T: Serialize + DeserializeOwned> Encoded for T {
    fn load(&mut self, encoded: &str) -> Result<(), DecodeError> {
        wire::decode(encoded).map(|stored| *self = stored)
    }

    fn to_json(&self) -> Value {
        serde_json::json!(self)
    }
}

/// What one channel keeps of a thread, beyond [`ThreadState`]. Its fields are stored beside those, in the
/// same JSON object, so none may have the same name.
pub trait ChannelState: Encoded + Send + Sync + 'static {
    fn turn_started(&mut self, _turn: &TurnInfo) {}

    /// Whether the state would change on hearing that the model has been given the thread up to `message`.
    fn is_behind(&self, _message: &MessageId) -> bool {
        false
    }

    fn given_until(&mut self, _message: &MessageId) {}

    /// Called when the last worker died, after which the channel may show any state that it reached.
    fn after_crash(&mut self) {}

    /// Called when an earlier attempt may have made posts that the state does not record.
    fn doubt_posts(&mut self) {}

    /// Called before the last write of a batch.
    fn before_release(&mut self, _ledger: &Ledger) {}

    /// Whether a draft is on show, which each update may have to take down.
    fn shows_draft(&self) -> bool {
        false
    }

    /// Gives the time at which the channel's own postponed work is next due.
    fn next_due(&self) -> Option<Timestamp> {
        None
    }

    /// Drops some cosmetic work to make the state smaller. Gives whether there was any.
    fn shed(&mut self) -> bool {
        false
    }
}

/// A failure's message, while it still has its button.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RetryOffer {
    pub turn: TurnId,
    pub caller: Option<Principal>,
    pub posted: Posted,
    pub text: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenRequest {
    pub summary: RequestSummary,
    pub shown: Vec<Shown>,
}

/// Something that an open request put on screen.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shown {
    /// The message with the buttons, which the outcome replaces.
    Controls(Posted),
    /// A prompt for a typed answer, which cannot be edited.
    TypingPrompt {
        posted: Posted,
        topic: Option<i64>,
    },
    /// The thread's note about a request that was put privately.
    Note(Posted),
    /// A message that is deleted when the request ends, such as a long input or a sign-in link.
    Temporary(Posted),
    File(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApiCall {
    pub method: String,
    pub arguments: Value,
}

/// Calls to make in order, which nothing else waits for, such as removing a request's buttons or sending a
/// private notice.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Deferred {
    pub calls: Vec<ApiCall>,
    pub not_before: Timestamp,
    #[serde(alias = "trouble")]
    pub failures: Option<Failures>,
}

impl ApiCall {
    pub fn new(method: &str, arguments: Value) -> Self {
        Self { method: method.to_owned(), arguments }
    }
}

impl ThreadState {
    pub(super) fn decode<S: ChannelState + ?Sized>(encoded: &str, own: &mut S) -> Result<Self, DecodeError> {
        let mut state: Self = wire::decode(encoded)?;
        own.load(encoded)?;
        if let Some(turn) = state.turn_of_format_1.take() {
            own.turn_started(&turn.info);
            state
                .turns
                .push(TurnState { card: std::mem::take(&mut state.cards_of_format_1.current), ..turn });
        }
        Ok(state)
    }

    pub fn defer(&mut self, calls: Vec<ApiCall>) {
        if !calls.is_empty() {
            self.deferred.push(Deferred { calls, not_before: Timestamp(0), failures: None });
        }
    }

    /// Encodes the state. If cosmetic work has piled up past what an item holds, some is dropped so that
    /// replies can go on.
    pub(super) fn encode<S: ChannelState + ?Sized>(&mut self, own: &mut S) -> String {
        #[derive(Serialize)]
        struct Both<'a> {
            #[serde(flatten)]
            common: &'a ThreadState,
            #[serde(flatten)]
            own: Value,
        }
        loop {
            let encoded = wire::encode(&Both { common: self, own: own.to_json() });
            if encoded.len() <= ENCODED_MAX_BYTES {
                return encoded;
            }
            tracing::warn!(
                bytes = encoded.len(),
                "the thread's state is too large, so its oldest edits are dropped"
            );
            if !self.deferred.is_empty() {
                self.deferred.drain(..self.deferred.len().div_ceil(2));
            } else if own.shed() || self.turns.iter_mut().any(|turn| turn.card.forget_actions()) {
                continue;
            } else if let Some(turn) = self.turns.iter_mut().find(|turn| turn.card.view().is_some()) {
                turn.card = Default::default();
            } else if self.requests.pop_first().is_none() {
                return encoded;
            }
        }
    }
}
