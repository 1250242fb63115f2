//! The MCP sessions that a process keeps open with one server.
//!
//! A server may hold state in a session, such as an open page or transaction, so a conversation's
//! calls share one. No two people or conversations do.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use lru::LruCache;
use threadline_protocol::{Principal, SessionId};
use tokio::task::JoinSet;
use url::Url;

use super::mcp::{Fault, Session};
use crate::ToolContext;
use crate::builtin::outbound::Headers;

const IDLE_LIFETIME: Duration = Duration::from_secs(5 * 60);
const SESSIONS_KEPT: NonZeroUsize = NonZeroUsize::new(32).expect("not zero");

/// Locked while a session is being opened, so that calls side by side get the same one.
type Slot = Arc<tokio::sync::Mutex<Kept>>;

#[derive(Default)]
struct Kept {
    session: Weak<Session>,
    /// Holds the session open until it has been idle for too long, or this is dropped.
    _keeper: JoinSet<()>,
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
        headers: Headers,
    ) -> Result<Arc<Session>, Fault> {
        let mut kept = self.slot(context).lock_owned().await;
        let known = kept.session.upgrade();
        // Forgotten meanwhile, so that one which hangs until the call times out is not tried again.
        *kept = Kept::default();
        let session = match known {
            Some(session) if session.carries(&headers) && session.is_alive().await => session,
            _ => Arc::new(Session::open(url, headers).await?),
        };
        *kept = Kept::holding(session.clone());
        Ok(session)
    }

    fn slot(&self, context: &ToolContext) -> Slot {
        let key = (context.session().clone(), context.caller().clone());
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(key, Slot::default).clone()
    }
}

impl Kept {
    fn holding(session: Arc<Session>) -> Self {
        let (weak, mut keeper) = (Arc::downgrade(&session), JoinSet::new());
        keeper.spawn(async move {
            tokio::time::sleep(IDLE_LIFETIME).await;
            drop(session);
        });
        Self { session: weak, _keeper: keeper }
    }
}
