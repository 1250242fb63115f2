//! The earlier messages of a Slack thread that the agent is called into.

use serde_json::Value;
use threadline_agent::ThreadContext;
use threadline_aws::PortError;
use threadline_protocol::text::clip;
use threadline_protocol::{Post, SessionId};
use threadline_slack::inbound;
use threadline_slack::seam::{Call, ThreadMessages};

use super::Admit;
use super::message::Arrival;

/// About 16,000 tokens. The root and the newest messages are kept.
const CONTEXT_MAX_BYTES: usize = 64 * 1024;
const POST_MAX_UTF16: usize = 8_000;
/// What the wrapper and attributes of a post add to its text.
const POST_OVERHEAD_BYTES: usize = 80;

const PARTIAL_NOTE: &str = "Some earlier messages of this thread are left out.";

/// Where in a thread a message stands.
pub(super) struct Reply {
    pub(super) thread_ts: String,
    pub(super) bot_user: Option<String>,
}

#[derive(Default)]
pub(super) struct Earlier {
    pub(super) posts: Vec<Post>,
    /// Tells the model what it is missing.
    pub(super) note: Option<String>,
}

impl Admit {
    pub(super) async fn earlier(&self, session: &SessionId, arrival: &Arrival) -> Result<Earlier, PortError> {
        let Some(Reply { thread_ts, bot_user }) = &arrival.reply else { return Ok(Earlier::default()) };
        let has_session = || self.services.inbox.session_exists(session);
        // Where the agent listens without being mentioned, its session has missed nothing.
        let listens = arrival.is_direct || !arrival.trigger.mentions_bot;
        if listens && has_session().await? {
            return Ok(Earlier::default());
        }

        let call = Call::ThreadMessages {
            session: session.clone(),
            thread_ts: thread_ts.clone(),
            before_ts: arrival.post.id.to_string(),
            since_last_reply: self.services.agent.slack.thread_context == ThreadContext::LastAgentReply,
        };
        let ThreadMessages { mut messages, partial } = match self.services.ask(&call).await {
            Ok(thread) => thread,
            Err(cause) => {
                tracing::warn!(%cause, %session, "going on without the thread's earlier messages");
                let note = format!("The earlier messages of this thread could not be read ({cause}).");
                return Ok(Earlier { posts: Vec::new(), note: Some(note) });
            }
        };
        // A session knows its own replies, though not by their `ts`.
        let is_own_reply = |message: &Value| {
            message["ts"] != **thread_ts && bot_user.as_ref().is_some_and(|bot| message["user"] == **bot)
        };
        if !listens && messages.iter().any(is_own_reply) && has_session().await? {
            messages.retain(|message| !is_own_reply(message));
        }
        let (posts, is_cut) = within_budget(&messages, thread_ts);
        Ok(Earlier { posts, note: (partial || is_cut).then(|| PARTIAL_NOTE.to_owned()) })
    }
}

/// Oldest first, beside whether any had to be left out.
fn within_budget(messages: &[Value], thread_ts: &str) -> (Vec<Post>, bool) {
    let read = |message| {
        let post = inbound::Message(message).earlier_post()?;
        Some(Post { text: clip(&post.text, POST_MAX_UTF16), ..post })
    };
    let (root, replies) =
        messages.split_at(usize::from(messages.first().is_some_and(|it| it["ts"] == thread_ts)));
    let mut bytes = 0;
    let fits = |post: &Post| {
        bytes += post.text.len() + POST_OVERHEAD_BYTES;
        bytes <= CONTEXT_MAX_BYTES
    };
    let newest: Vec<_> = replies.iter().rev().filter_map(read).take_while(fits).collect();
    (root.iter().filter_map(read).chain(newest.into_iter().rev()).collect(), bytes > CONTEXT_MAX_BYTES)
}
