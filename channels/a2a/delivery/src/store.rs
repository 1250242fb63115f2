//! Tasks in the threads table.
//!
//! A task's [`Record`] lies in its caller's partition, so no id can lead to another caller's task. What was
//! said lies in the session's own partition, as entries that never change.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use threadline_a2a::Address;
use threadline_a2a_wire::Message;
use threadline_channel::delivery::Threads;
use threadline_ports::{Expect, PortError, Table};
use threadline_protocol::{BlobKey, SessionId, Timestamp, wire};

use crate::record::Record;

/// Escaped once more, this still fits DynamoDB's 400 KB for an item.
const PIECE_MAX_BYTES: usize = 150_000;
const WRITE_ATTEMPTS: usize = 8;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Said {
    /// The caller's message, or a request as the caller is shown it.
    Message(Message),
    /// A sign-in's link, which is shown only while it is awaited.
    Link(Message),
    Reply(String),
    /// One of our own sentences.
    Note(String),
    File(File),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct File {
    pub(crate) name: String,
    pub(crate) media_type: String,
    pub(crate) comment: Option<String>,
    pub(crate) size_bytes: usize,
    pub(crate) blob: BlobKey,
    pub(crate) sent_at: Timestamp,
}

pub(crate) struct Entry {
    pub(crate) key: String,
    pub(crate) at: Timestamp,
    /// Orders the messages of a task, which workers with different clocks write. It also puts the reply
    /// before the files.
    pub(crate) round: usize,
    pub(crate) said: Said,
}

/// One item of an entry.
#[derive(Serialize, Deserialize)]
struct Piece {
    key: String,
    at: Timestamp,
    round: usize,
    count: usize,
    json: String,
}

#[derive(Clone)]
pub(crate) struct Store(pub(crate) Threads);

fn partition(caller: &str) -> String {
    format!("a2a-tasks#{caller}")
}

fn entry_prefix(task: &str) -> String {
    format!("entry#{task}#")
}

fn piece_key(task: &str, key: &str, index: usize) -> String {
    format!("{}{key}#{index:04}", entry_prefix(task))
}

impl Store {
    pub(crate) fn now(&self) -> Timestamp {
        self.0.now()
    }

    pub(crate) async fn get(&self, caller: &str, task: &str) -> Result<Option<Record>, PortError> {
        // The id is a caller's text, which DynamoDB might refuse as a key.
        if !is_task_id(task) {
            return Ok(None);
        }
        Ok(self.0.table.get(&partition(caller), task).await?.map(|stored| stored.value))
    }

    pub(crate) async fn all(&self, caller: &str) -> Result<Vec<(String, Record)>, PortError> {
        let stored = self.0.table.list(&partition(caller), "").await?;
        Ok(stored.into_iter().map(|(task, stored)| (task, stored.value)).collect())
    }

    /// Changes a task and gives it as it has become. One that does not exist begins as `first`, if there is one.
    pub(crate) async fn update(
        &self,
        caller: &str,
        task: &str,
        first: Option<&Record>,
        change: impl Fn(&mut Record),
    ) -> Result<Option<Record>, PortError> {
        let (table, partition) = (&self.0.table, partition(caller));
        for _ in 0..WRITE_ATTEMPTS {
            let stored = table.get::<Record>(&partition, task).await?;
            let old = stored.as_ref().map(|stored| &stored.value);
            let Some(mut record) = old.or(first).cloned() else { return Ok(None) };
            change(&mut record);
            if old == Some(&record) {
                return Ok(Some(record));
            }
            if old.is_none_or(|old| (old.state(), old.news()) != (record.state(), record.news())) {
                record.updated = self.now();
            }
            let expect = stored.map_or(Expect::Absent, |stored| Expect::Revision(stored.revision));
            if table.put((&partition, task), &record, Some(self.0.expires()), expect).await?.is_some() {
                return Ok(Some(record));
            }
        }
        Err(PortError::conflict("change a task", "others kept changing it"))
    }

    /// Adds an entry, unless the task has one under this key.
    pub(crate) async fn add(
        &self,
        session: &SessionId,
        task: &str,
        key: &str,
        round: usize,
        said: &Said,
    ) -> Result<(), PortError> {
        let json = wire::encode(said);
        let pieces = split(&json);
        for (index, json) in pieces.iter().enumerate() {
            let piece = Piece {
                key: key.to_owned(),
                at: self.now(),
                round,
                count: pieces.len(),
                json: json.to_string(),
            };
            let place = (session.as_str(), &*piece_key(task, key, index));
            self.0.table.put(place, &piece, Some(self.0.expires()), Expect::Absent).await?;
        }
        Ok(())
    }

    /// A task's entries in order, without any that is still being written.
    pub(crate) async fn entries(&self, session: &SessionId, task: &str) -> Result<Vec<Entry>, PortError> {
        let pieces = self.0.table.list::<Piece>(session.as_str(), &entry_prefix(task)).await?;
        let mut entries = Vec::new();
        for pieces in pieces.chunk_by(|(_, a), (_, b)| a.value.key == b.value.key) {
            let Piece { key, at, round, count, .. } = &pieces[0].1.value;
            if pieces.len() == *count {
                let json: String = pieces.iter().map(|(_, piece)| piece.value.json.as_str()).collect();
                entries.push(Entry { key: key.clone(), at: *at, round: *round, said: wire::decode(json)? });
            }
        }
        entries.sort_by_key(|entry| (entry.round, entry.at));
        Ok(entries)
    }

    /// Removes an entry that is small enough to be one item.
    pub(crate) async fn remove(&self, session: &SessionId, task: &str, key: &str) -> Result<(), PortError> {
        self.0.table.delete(session.as_str(), &[piece_key(task, key, 0)]).await
    }
}

/// Removes the records of these contexts' tasks. Their entries go with each session's partition.
pub(crate) async fn forget(table: &Table, addresses: impl Iterator<Item = Address>) -> Result<(), PortError> {
    let mut contexts_by_caller = BTreeMap::<_, BTreeSet<_>>::new();
    for Address { caller, context } in addresses {
        contexts_by_caller.entry(caller).or_default().insert(context);
    }
    for (caller, contexts) in contexts_by_caller {
        let all = table.list::<Record>(&partition(&caller), "").await?;
        let theirs = all.iter().filter(|(_, stored)| contexts.contains(&stored.value.context));
        let tasks: Vec<_> = theirs.map(|(task, _)| task).collect();
        table.delete(&partition(&caller), &tasks).await?;
    }
    Ok(())
}

/// Every task's id is a digest.
pub(crate) fn is_task_id(text: &str) -> bool {
    text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn split(mut text: &str) -> Vec<&str> {
    let mut pieces = Vec::new();
    while !text.is_empty() {
        let (piece, rest) = text.split_at(text.floor_char_boundary(PIECE_MAX_BYTES));
        pieces.push(piece);
        text = rest;
    }
    pieces
}
