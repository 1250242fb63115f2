//! A channel's part in delivery, and what every channel needs to post once.

mod base_url;
mod batch;
mod conversation;
mod download;
mod error;
mod failures;
mod http;
mod ledger;
mod once;
mod reply;
mod state;
mod store;
mod thread;
mod turns;
mod upload;

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use threadline_agent::{Agent, ChannelSettings};
use threadline_ports::{Blobs, PortError, Secrets, Table};
use threadline_protocol::{Audience, Principal, SessionId, Standing};
use url::Url;

use crate::Message;
use crate::calls::DeliveryError;
use crate::card::CardView;
use crate::files::{Fetched, OutgoingFile, RemoteFile, UploadedFile};

pub use self::base_url::BaseUrl;
pub use self::batch::{Batch, NewBatch};
pub use self::conversation::{Conversation, Line, Posted, Private, asked_privately, noted};
pub use self::download::{Download, check_size, media_type};
pub use self::error::{ApiError, SetupError};
pub use self::failures::Failures;
pub use self::http::{
    ANSWER_MAX_BYTES, CALL_TIMEOUT, Exchange, FILE_TIMEOUT, Http, Transport, check_status, lost, malformed,
    retry_after_secs, too_large,
};
pub use self::ledger::{Ledger, Mark, Scope};
pub use self::once::Once;
pub use self::reply::Reply;
pub use self::state::{ApiCall, ChannelState, Deferred, OpenRequest, RetryOffer, Shown, ThreadState};
pub use self::store::{Threads, keep_only, read_state};
pub use self::thread::{Thread, open_thread};
pub use self::turns::{TurnState, Turns};
pub use self::upload::Upload;

/// A channel as the delivery function registers it.
#[async_trait]
pub trait Connector: Sync {
    fn settings(&self) -> &'static dyn ChannelSettings;

    /// Checks its settings, and calls nobody.
    async fn connect(&self, services: Services) -> Result<Box<dyn Deliverer>, SetupError>;

    /// The fields of its stored state that say where a thread is and how far it has been read. They hold no text.
    fn locating_fields(&self) -> &'static [&'static str] {
        &[]
    }

    /// Removes what it keeps about these sessions outside their own partitions.
    async fn forget(&self, _threads: &Table, _sessions: &[SessionId]) -> Result<(), PortError> {
        Ok(())
    }
}

/// Holds a channel's token, for the life of the process. It is given only its own sessions and people.
#[async_trait]
pub trait Deliverer: Send + Sync {
    /// Opens the session's conversation. Gives `None` if the session's id is not one of this channel's
    /// addresses.
    fn open(&self, batch: NewBatch) -> Option<Box<dyn Thread>>;

    /// Gives who can read the conversation, or `Unknown` when that cannot be found out.
    async fn audience(&self, session: &SessionId) -> Audience;

    /// Whether people from outside the organisation can read the conversation.
    async fn is_shared(&self, session: &SessionId) -> Result<bool, DeliveryError>;

    /// Gives whether a person is a member, a guest or an outsider. The session may be another channel's, if a
    /// hook acts there as this person.
    async fn standing(&self, session: &SessionId, person: &Principal) -> Result<Standing, DeliveryError>;

    async fn group_members(
        &self,
        _session: &SessionId,
        _group: &str,
    ) -> Result<Vec<Principal>, DeliveryError> {
        Ok(Vec::new())
    }

    async fn fetch_file(&self, session: &SessionId, file: RemoteFile) -> Result<Fetched, DeliveryError>;

    /// Shares a file in the session's conversation, once for each `key`.
    async fn send_file(
        &self,
        session: &SessionId,
        key: &str,
        file: OutgoingFile,
    ) -> Result<UploadedFile, DeliveryError>;

    /// Gives the encoded [`answer`](crate::calls::answer) to one of the channel's own calls.
    async fn answer(&self, call: Value) -> Result<String, serde_json::Error>;
}

/// What a channel is given to work with.
#[derive(Clone)]
pub struct Services {
    pub agent: Arc<Agent>,
    pub threads: Threads,
    pub blobs: Arc<dyn Blobs>,
    pub secrets: Arc<dyn Secrets>,
    pub http: Http,
    /// Where browsers reach the stack, for OAuth redirects.
    pub public_url: Option<Url>,
    pub rendering: Arc<dyn Rendering>,
}

/// Gives a modal's `view` for the channel's payload, or `None` to open nothing.
pub type ModalBuilder = Arc<dyn Fn(&Value) -> Option<Value> + Send + Sync>;

/// A channel's own way to show a card.
pub type RenderCard = fn(&CardView) -> Option<Message>;

/// The parts of an author's Rust extensions that a channel needs to consult.
pub trait Rendering: Send + Sync {
    fn has_renderers(&self) -> bool;

    fn allows_streaming(&self) -> bool;

    /// Gives the card as the renderers leave it. `default` is the innermost step of the chain.
    fn task_card(&self, view: &CardView, default: RenderCard) -> Option<Message>;

    /// The modal that was declared for a command, a shortcut or a button.
    fn modal(&self, trigger: &str) -> Option<&ModalBuilder>;
}
