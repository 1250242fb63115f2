use serde::{Deserialize, Serialize};
use threadline_protocol::{Attachment, Event, Input, ModelUse, Record, RequestId, SessionId, Timestamp};

/// Decided and not yet sent. It is committed first, and sending any of it twice is harmless.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outbox {
    pub records: Vec<Record>,
    /// In order.
    pub effects: Vec<Effect>,
    /// For the ledger.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub model_uses: Vec<ModelUse>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// Store an input for a parent, a task or the root, and wake it.
    Send {
        to: SessionId,
        input: Input,
    },
    /// Have a tick arrive at this time.
    Tick(Timestamp),
    /// Put these in the session's workspace.
    Attach(Vec<Attachment>),
    /// Their message was deleted, so take them out again.
    Detach(Vec<Attachment>),
    /// The request has ended, so its link must no longer connect an account.
    RevokeSignIn(RequestId),
    /// The call with this idempotency key was stopped, so its work on the workspace's machine must be too.
    AbandonCall {
        workspace: SessionId,
        key: String,
    },
    ClearWorkspace,
    /// The session expired: delete its blobs.
    DeleteBlobs,
}

impl Effect {
    pub fn changes_workspace(&self) -> bool {
        matches!(self, Self::Attach(_) | Self::Detach(_) | Self::ClearWorkspace | Self::DeleteBlobs)
    }
}

impl Outbox {
    /// Whether a person is waiting to see one of the records. The rest can ride with the next status.
    pub fn has_urgent_records(&self) -> bool {
        self.records.iter().any(|record| is_urgent(&record.event))
    }
}

fn is_urgent(event: &Event) -> bool {
    !matches!(
        event,
        Event::TurnStarted(_)
            | Event::StepFinished { .. }
            | Event::ActionStarted(_)
            | Event::ActionFinished { .. }
    )
}
