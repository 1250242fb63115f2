//! Stored sessions as an operator sees them: listed, shown, exported and deleted.

mod calls;
mod conversation;
mod fold;
mod timeline;
mod trace;

use std::collections::HashMap;
use std::sync::Arc;

use futures::TryStreamExt;
use futures::stream::BoxStream;
use serde::Serialize;
use threadline_ports::{Blobs, Item, PortError, Table};
use threadline_protocol::history::Entry as HistoryEntry;
use threadline_protocol::{ErrorId, Event, Input, Record, RequestKind, SessionId, Timestamp, wire};
use threadline_session::{Change, State, Transcript};
use threadline_tools::Toolkit;

use self::fold::News;
use crate::journal::Entry;
use crate::store;
use crate::store::{INBOX_PREFIX, JOURNAL_PREFIX, PARTITION_PREFIX};

pub use self::timeline::{
    CallLine, Piece, RequestLine, SentLine, Span, SpanKind, StepLine, TaskLine, Timeline, TurnLine,
};
pub use crate::preambles::{OfferedTool, Preamble};

pub struct Archive {
    sessions: Table,
    blobs: Arc<dyn Blobs>,
}

#[derive(Debug, Serialize)]
pub struct Listed {
    pub session: SessionId,
    pub title: String,
    pub last_active: Timestamp,
    /// A turn is running or waiting.
    pub in_turn: bool,
}

/// All that is stored of a session's conversation. Sign-in links are left out.
#[derive(Debug, Serialize)]
pub struct Export {
    pub session: SessionId,
    pub title: String,
    /// As the model would read it next.
    pub history: Vec<HistoryEntry>,
    pub events: Vec<Record>,
    pub tasks: Vec<Export>,
}

struct Replayed {
    state: State,
    transcript: Transcript,
    records: Vec<Record>,
}

impl Archive {
    pub fn new(sessions: Table, blobs: Arc<dyn Blobs>) -> Self {
        Self { sessions, blobs }
    }

    /// The live root sessions, most recently active first. It scans the table.
    pub async fn list(&self) -> Result<Vec<Listed>, PortError> {
        let mut newest: HashMap<SessionId, Item> = HashMap::new();
        let mut items = self.journals();
        while let Some(item) = items.try_next().await? {
            let Some(session) = session_of(&item).filter(SessionId::is_root) else {
                continue;
            };
            if newest.get(&session).is_none_or(|known| known.text("sk") < item.text("sk")) {
                newest.insert(session, item);
            }
        }
        let mut listed = Vec::new();
        for (session, item) in
            newest.into_iter().filter(|(_, item)| store::keeps_session_alive(&self.sessions, item))
        {
            if let Some(state) = self.entry(&item).await?.map(|entry| entry.commit.state) {
                let (last_active, in_turn) = (state.last_active(), state.has_turn());
                listed.push(Listed { session, title: state.title().to_owned(), last_active, in_turn });
            }
        }
        listed.sort_by(|a, b| (b.last_active, &b.session).cmp(&(a.last_active, &a.session)));
        Ok(listed)
    }

    /// The session, or task, whose journal tells of this error. It scans the table.
    pub async fn find_error(&self, error: &ErrorId) -> Result<Option<SessionId>, PortError> {
        let mut items = self.journals();
        while let Some(item) = items.try_next().await? {
            let json = store::json_of(&*self.blobs, &item).await?.unwrap_or_default();
            let json = String::from_utf8_lossy(&json);
            if json.contains(&format!("\"{error}\"")) || json.contains(&format!("(error id {error})")) {
                return Ok(session_of(&item));
            }
        }
        Ok(None)
    }

    /// The inputs that no commit has consumed yet, or whose run has not ended, oldest first.
    pub async fn waiting(&self, session: &SessionId) -> Result<Vec<Input>, PortError> {
        let mut inputs = Vec::<Input>::new();
        for item in self.sessions.items(&store::partition(session), INBOX_PREFIX).await? {
            inputs.extend(store::json_of(&*self.blobs, &item).await?.map(wire::decode::<Input>).transpose()?);
        }
        inputs.sort_by_key(|input| input.at);
        Ok(inputs)
    }

    pub async fn export(&self, session: &SessionId) -> Result<Option<Export>, PortError> {
        let Some(Replayed { state, transcript, mut records }) = self.replay(session).await? else {
            return Ok(None);
        };
        for record in &mut records {
            if let Event::RequestOpened(request) = &mut record.event
                && let RequestKind::SignIn(sign_in) = &mut request.kind
            {
                sign_in.url.clear();
            }
        }
        let mut tasks = Vec::new();
        for task in state.tasks_started() {
            tasks.extend(Box::pin(self.export(&session.child(&task))).await?);
        }
        let (title, history) = (state.title().to_owned(), transcript.entries().to_vec());
        Ok(Some(Export { session: session.clone(), title, history, events: records, tasks }))
    }

    /// Deletes a session's journal, inbox, workspace and blobs, and its tasks'. Returns whether there was one.
    pub async fn delete(&self, session: &SessionId) -> Result<bool, PortError> {
        let state = self.replay(session).await?.map(|replayed| replayed.state);
        // The journal goes last, so that a repeat after a failure still finds the tasks.
        for task in state.iter().flat_map(State::tasks_started) {
            Box::pin(self.delete(&session.child(&task))).await?;
        }
        self.delete_belongings(session).await?;
        self.sessions.delete_partition(&store::partition(session)).await?;
        Ok(state.is_some())
    }

    /// Deletes all that one session has outside its own partition.
    pub(crate) async fn delete_belongings(&self, session: &SessionId) -> Result<(), PortError> {
        Toolkit::clear_workspace(&self.sessions, session, &[], None).await?;
        Toolkit::forget_remote(&self.sessions, session).await?;
        self.blobs.delete_prefix(&session.blob_prefix()).await?;
        self.sessions.delete_partition(&store::lost_partition(session)).await
    }

    fn journals(&self) -> BoxStream<'static, Result<Item, PortError>> {
        self.sessions.database.scan((PARTITION_PREFIX, JOURNAL_PREFIX))
    }

    async fn entry(&self, item: &Item) -> Result<Option<Entry>, PortError> {
        Ok(store::json_of(&*self.blobs, item).await?.map(wire::decode).transpose()?)
    }

    async fn replay(&self, session: &SessionId) -> Result<Option<Replayed>, PortError> {
        self.replay_with(session, |_| {}).await
    }

    /// Shows `watch` what each commit adds.
    async fn replay_with(
        &self,
        session: &SessionId,
        mut watch: impl FnMut(News<'_>),
    ) -> Result<Option<Replayed>, PortError> {
        let (mut state, mut transcript, mut records) = (None, Transcript::default(), Vec::<Record>::new());
        let mut has_base = false;
        for item in self.sessions.items(&store::partition(session), JOURNAL_PREFIX).await? {
            let Some(Entry { commit, .. }) = self.entry(&item).await? else { continue };
            let replaces_history = matches!(commit.changes.first(), Some(Change::Replace { .. }));
            has_base |= replaces_history;
            commit.changes.into_iter().for_each(|change| transcript.apply(change));
            // A record stays in the outbox of each commit until it has been sent.
            let (known, last) = (records.len(), records.last().map(|record| record.seq));
            records.extend(commit.outbox.records.into_iter().filter(|record| Some(record.seq) > last));
            let history = if has_base { &transcript.entries()[..] } else { &[] };
            let (records, marks) = (&records[known..], commit.marks);
            watch(News { records, marks, state: &commit.state, history, replaces_history });
            state = Some(commit.state);
        }
        Ok(state.map(|state| Replayed { state, transcript, records }))
    }
}

pub(crate) fn session_of(item: &Item) -> Option<SessionId> {
    item.text("pk")?.strip_prefix(PARTITION_PREFIX).map(SessionId::new)
}
