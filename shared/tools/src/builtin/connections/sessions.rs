//! The MCP sessions that a process keeps open with one server.
//!
//! A server may hold state in a session, such as an open page or transaction, so a conversation's
//! calls share one. No two people or conversations do.

use std::num::NonZeroUsize;
use std::sync::{Arc, Weak};
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use threadline_protocol::{Principal, SessionId};
use tokio::task::JoinSet;
use url::Url;

use super::mcp::Session;
use super::server::Fault;
use crate::ToolContext;
use crate::builtin::outbound::Credentials;

const IDLE_LIFETIME: Duration = Duration::from_secs(5 * 60);
const SESSIONS_KEPT: NonZeroUsize = NonZeroUsize::new(32).expect("not zero");

/// Locked while a session is being opened, so that calls side by side get the same one.
type Slot = Arc<tokio::sync::Mutex<OpenSession>>;

#[derive(Default)]
struct OpenSession {
    session: Weak<Session>,
    /// Holds the session open until it has been idle for too long, or this is dropped.
    _idle_timer: JoinSet<()>,
}

pub(super) struct Sessions(Mutex<LruCache<(SessionId, Principal), Slot>>);

impl Sessions {
    pub(super) fn new() -> Self {
        Self(Mutex::new(LruCache::new(SESSIONS_KEPT)))
    }

    /// This caller's session in this conversation, or a new one if it is gone or its credential has changed.
    pub(super) async fn get(
        &self,
        context: &ToolContext,
        url: &Url,
        credentials: Credentials,
    ) -> Result<Arc<Session>, Fault> {
        let mut kept = self.slot(context).lock_owned().await;
        let known = kept.session.upgrade();
        // The slot is empty while the session is checked, so that one which hangs is not tried by the next call.
        *kept = OpenSession::default();
        let session = match known {
            Some(session) if session.carries(&credentials) && session.is_alive().await => session,
            _ => Arc::new(Session::open(url, credentials).await?),
        };
        *kept = OpenSession::holding(session.clone());
        Ok(session)
    }

    fn slot(&self, context: &ToolContext) -> Slot {
        let key = (context.session().clone(), context.caller().clone());
        self.0.lock().get_or_insert(key, Slot::default).clone()
    }
}

impl OpenSession {
    fn holding(session: Arc<Session>) -> Self {
        let (weak, mut idle_timer) = (Arc::downgrade(&session), JoinSet::new());
        idle_timer.spawn(async move {
            tokio::time::sleep(IDLE_LIFETIME).await;
            drop(session);
        });
        Self { session: weak, _idle_timer: idle_timer }
    }
}
