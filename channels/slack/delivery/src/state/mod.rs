//! The part of a thread's stored state that is specific to Slack.

mod cards;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use threadline_channel::delivery::{
    ApiError, Batch, ChannelState, Failures, Ledger, NewBatch, Threads, read_state,
};
use threadline_ports::{Expect, PortError, Table};
use threadline_protocol::{MessageId, Origin, SessionId, Timestamp, TurnInfo};
use threadline_slack::address::{Address, Thread};
use threadline_slack::reading::Ts;

pub(crate) use cards::{CardPost, Cards};

const ALIAS: &str = "alias";
/// The pauses between attempts to see the queue's worker finish. They come to about a second and a half.
pub(crate) const PAUSES_FOR_THE_QUEUE_MS: [u64; 7] = [10, 25, 50, 100, 200, 400, 800];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SlackState {
    /// The latest message that opened or steered a turn.
    pub(crate) opening_ts: Option<String>,
    /// The first post of a session that began without a thread.
    pub(crate) root_ts: Option<String>,
    /// The idempotency key of that first post.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) root_key: Option<String>,
    /// An earlier attempt may have posted a root that `root_ts` does not name.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) root_in_doubt: bool,
    pub(crate) last_post_ts: Option<String>,
    /// Every post whose outcome is unknown is newer than this, so a look-up for one can start here.
    pub(crate) floor_ts: Option<String>,
    pub(crate) cards: Cards,
    pub(crate) stream: Option<Stream>,
    /// A stream was begun during the latest turn.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_streamed: bool,
    pub(crate) title: Title,
    /// The current batch has posted in the thread.
    #[serde(skip)]
    pub(crate) has_just_posted: bool,
    /// The current batch relies on its post to have cleared the status.
    #[serde(skip)]
    pub(crate) skips_clearing_status: bool,
}

/// Who names the thread.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Title {
    /// The next turn to start decides.
    #[default]
    Undecided,
    /// Delivery does. This holds the digest of the title that it last set.
    Ours(Option<String>),
    /// A hook has named it, or it did not begin with someone's message, or it may have had a title already.
    LeftAlone,
}

/// The first message of a thread.
#[derive(Clone, Debug)]
pub(crate) struct Root {
    pub(crate) ts: String,
    /// The idempotency key that we posted it under, if it is ours.
    pub(crate) key: Option<String>,
}

impl SlackState {
    /// The root that the session posted, if it began without a thread.
    pub(crate) fn root(&self) -> Option<Root> {
        Some(Root { ts: self.root_ts.clone()?, key: self.root_key.clone() })
    }
}

/// A reply that is being written in front of its readers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Stream {
    pub(crate) draft: u64,
    pub(crate) ts: Option<String>,
    /// The stream's first words, by which its message can be found. They are kept for as long as a message
    /// may exist whose `ts` is unknown.
    pub(crate) opening: Option<String>,
    /// The length in bytes and the digest of what Slack has. `None` once that is uncertain or the
    /// stream has ended, after which only an edit can finish the message.
    pub(crate) confirmed: Option<(usize, String)>,
    pub(crate) not_before: Timestamp,
    /// The methods that are still to be called to end the stream, once it has been abandoned.
    #[serde(default)]
    #[serde(alias = "owed")]
    pub(crate) pending_methods: Vec<String>,
    #[serde(default)]
    #[serde(alias = "trouble")]
    pub(crate) failures: Option<Failures>,
}

/// A command or a button opens a turn too, and leaves no message.
fn is_ts(message: &MessageId) -> bool {
    Ts::parse(message.as_str()).is_some()
}

impl ChannelState for SlackState {
    fn turn_started(&mut self, turn: &TurnInfo) {
        let has_message = is_ts(&turn.message) && turn.origin != Origin::Proactive;
        if self.title == Title::Undecided {
            let is_new = has_message && self.opening_ts.is_none();
            self.title = if is_new { Title::Ours(None) } else { Title::LeftAlone };
        }
        if has_message {
            self.given_until(&turn.message);
        }
        self.has_streamed = self.stream.is_some();
    }

    fn is_behind(&self, message: &MessageId) -> bool {
        // Every `ts` has ten digits before its point and six after, so they sort as text.
        is_ts(message) && self.opening_ts.as_deref() < Some(message.as_str())
    }

    fn given_until(&mut self, message: &MessageId) {
        self.opening_ts = Some(message.to_string());
    }

    fn after_crash(&mut self) {
        self.cards.posts.iter_mut().for_each(CardPost::forget_content);
        if let Some(stream) = &mut self.stream {
            stream.confirmed = None;
        }
    }

    fn doubt_posts(&mut self) {
        self.cards.posts.iter_mut().for_each(|post| post.unsure = true);
        self.root_in_doubt = self.root_ts.is_none();
    }

    /// Moves up the point from which look-ups start, unless an earlier post may still have to be looked for.
    fn before_release(&mut self, ledger: &Ledger) {
        let unsure = ledger.has_doubts()
            || self.cards.posts.iter().any(|post| post.unsure)
            || self.stream.as_ref().is_some_and(|stream| stream.opening.is_some());
        if !unsure {
            self.floor_ts.clone_from(&self.last_post_ts);
        }
    }

    fn shows_draft(&self) -> bool {
        self.stream.as_ref().is_some_and(|stream| stream.ts.is_some() || stream.opening.is_some())
    }

    fn next_due(&self) -> Option<Timestamp> {
        let stream =
            self.stream.iter().filter(|stream| !stream.pending_methods.is_empty()).map(|it| it.not_before);
        self.cards.posts.iter().filter_map(CardPost::due).chain(stream).min()
    }

    fn shed(&mut self) -> bool {
        let posts = &mut self.cards.posts;
        if posts.first().is_some_and(|post| post.closed) {
            posts.remove(0);
            return true;
        }
        posts.iter_mut().any(|post| post.pending.take().is_some())
    }
}

/// What calls from other functions need to know about a conversation.
#[derive(Clone, Debug)]
pub(crate) struct Snapshot {
    /// This is set only for a session that began without a thread.
    pub(crate) root: Option<Root>,
    pub(crate) last_post_ts: Option<String>,
    /// The latest message that opened or steered a turn.
    pub(crate) opening_ts: Option<String>,
    /// Until this is true, the session's first event may still be in the queue.
    pub(crate) turn_seen: bool,
}

pub(crate) async fn snapshot(table: &Table, session: &SessionId) -> Result<Snapshot, PortError> {
    let (common, own) = read_state::<SlackState>(table, session).await?;
    Ok(Snapshot {
        root: own.root(),
        last_post_ts: own.last_post_ts,
        opening_ts: own.opening_ts,
        turn_seen: common.turns.latest().is_some(),
    })
}

/// Takes a thread's lease for a call from another function, which must then [`release_lease`].
pub(crate) async fn take_lease(threads: &Threads, session: SessionId) -> Result<Batch<SlackState>, ApiError> {
    // A batch from the queue stops at its deadline. This one makes a single post, which is always tried.
    let deadline = Timestamp(u64::MAX);
    let mut batch = Batch::from(NewBatch { threads: threads.clone(), session, units: Vec::new(), deadline });
    for pause_ms in PAUSES_FOR_THE_QUEUE_MS {
        match batch.hold().await {
            Err(ApiError::RateLimited { .. }) => tokio::time::sleep(Duration::from_millis(pause_ms)).await,
            held => return held.map(|()| batch),
        }
    }
    Err(ApiError::Unavailable("another worker is busy with this thread".into()))
}

/// If this fails, the next worker finds the lease abandoned and checks Slack for what was posted.
pub(crate) async fn release_lease(mut batch: Batch<SlackState>) {
    let state = batch.seal();
    if let Err(error) = batch.release(state).await {
        tracing::warn!(%error, "could not save a thread's state after a call");
    }
}

/// Records that a session owns the thread that its first post began.
pub(crate) async fn save_alias(
    threads: &Threads,
    session: &SessionId,
    thread: &Address,
) -> Result<(), PortError> {
    threads
        .table
        .put((thread.session().as_str(), ALIAS), session, Some(threads.expires()), Expect::Anything)
        .await
        .map(drop)
}

/// The proactive session whose first post is this thread's root.
pub(crate) async fn alias(table: &Table, thread: &Address) -> Result<Option<SessionId>, PortError> {
    Ok(table.get(thread.session().as_str(), ALIAS).await?.map(|stored| stored.value))
}

pub(crate) async fn forget_alias(table: &Table, session: &SessionId) -> Result<(), PortError> {
    let Some((address, root)) = Address::of(session).zip(snapshot(table, session).await?.root) else {
        return Ok(());
    };
    table.delete(Address { thread: Thread::Under(root.ts), ..address }.session().as_str(), &[ALIAS]).await
}
