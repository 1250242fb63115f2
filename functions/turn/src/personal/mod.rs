//! Everything that is stored about one person: finding it, exporting it and erasing it. All of this scans the
//! table, so it is for operators only.

mod export;
mod thread;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::TryStreamExt;
use threadline_ports::{Blobs, Item, PortError, Table};
use threadline_protocol::{Person, Principal, SessionId};
use threadline_tools::reminders::{Reminder, Reminders};
use threadline_tools::{Memories, SavedMemory, SignIns};

use crate::archive::{Archive, session_of};
use crate::store;
use crate::usage::{self, Ledger, Line};
use crate::votes::{self, Vote, Votes};

pub use self::export::{Export, SessionExport, Written};
pub use self::thread::Thread;

pub struct PersonalData {
    sessions: Table,
    blobs: Arc<dyn Blobs>,
    archive: Archive,
}

/// What is stored about a person.
pub struct Holdings {
    pub person: Person,
    /// The conversations in which they wrote, or in which the model read something that names them.
    pub threads: Vec<Thread>,
    /// Those that were saved in their turns, or that name them.
    pub memories: Vec<SavedMemory>,
    pub sign_ins: usize,
    pub schedules: Vec<Reminder>,
    pub votes: Vec<Vote>,
    pub usage: Vec<Line>,
}

impl Holdings {
    pub fn is_empty(&self) -> bool {
        let Self { person: _, threads, memories, sign_ins, schedules, votes, usage } = self;
        threads.len() + memories.len() + sign_ins + schedules.len() + votes.len() + usage.len() == 0
    }
}

/// What one pass over the table has shown.
#[derive(Default)]
struct Survey {
    /// Each root with its tasks' sessions.
    families: BTreeMap<SessionId, BTreeSet<SessionId>>,
    /// The roots whose items have the id anywhere, which is far more than those that involve the person.
    candidates: BTreeSet<SessionId>,
    callers: BTreeSet<Principal>,
    has_written: bool,
    /// Everybody's memories, reminders and votes.
    belongings: Vec<Item>,
    /// The model calls of whoever has the id, in any installation.
    usage: Vec<Line>,
}

impl PersonalData {
    pub fn new(sessions: Table, blobs: Arc<dyn Blobs>) -> Self {
        Self { archive: Archive::new(sessions.clone(), blobs.clone()), sessions, blobs }
    }

    /// `typed` is a principal, or a user id. Gives `None` for a user id that is not known as a person's, since
    /// it could as well be a channel's, which many sessions name.
    pub async fn find(&self, typed: &str) -> Result<Option<Holdings>, PortError> {
        let typed = Principal::new(typed.trim());
        let table = || self.sessions.clone();
        let Survey { mut families, candidates, callers: mut known, has_written, belongings, mut usage } =
            self.survey(typed.user_id()).await?;
        let (mut memories, mut schedules, mut votes) =
            (Memories::among(&belongings)?, Reminders::among(&belongings)?, Votes::among(&belongings)?);
        known.extend(memories.iter().map(|memory| memory.from.clone()));
        known.extend(schedules.iter().map(|reminder| reminder.creator.clone()));
        known.extend(votes.iter().map(|vote| vote.by.clone()));
        let is_whole = !typed.channel().is_empty();
        let is_known = is_whole || has_written || known.iter().any(|it| it.user_id() == typed.user_id());
        known.extend(is_whole.then(|| typed.clone()));

        // Sign-ins are stored under a digest, so the id is tried in every installation that anybody is from.
        let in_installation = |known: &Principal| {
            let (installation, _) = known.as_str().rsplit_once(':')?;
            (!is_whole || known.channel() == typed.channel())
                .then(|| Principal::new(format!("{installation}:{}", typed.user_id())))
        };
        let person = Person::new(typed.user_id(), known.iter().filter_map(in_installation));
        let mut sign_ins = 0;
        for principal in person.principals() {
            sign_ins += SignIns(table()).count(principal).await?;
        }
        usage.retain(|line| person.principals().contains(&line.person));
        usage.sort_by_key(|line| line.at);
        if person.principals().is_empty() || !is_known && sign_ins + usage.len() == 0 {
            return Ok(None);
        }

        let mut threads = Vec::new();
        for root in candidates {
            let tasks = families.remove(&root).unwrap_or_default();
            threads.extend(self.thread(&person, root, tasks).await?);
        }
        memories.retain(|memory| person.is(&memory.from) || person.is_named_in(&memory.text));
        schedules.retain(|reminder| person.is(&reminder.creator));
        votes.retain(|vote| person.is(&vote.by));
        Ok(Some(Holdings { person, threads, memories, sign_ins, schedules, votes, usage }))
    }

    /// Expired items count too, since DynamoDB may keep them for days.
    async fn survey(&self, id: &str) -> Result<Survey, PortError> {
        let (mut survey, sender) = (Survey::default(), Person::new(id, []));
        let mut items = self.sessions.database.scan(("", ""));
        while let Some(item) = items.try_next().await? {
            if [Memories::PREFIX, Reminders::PREFIX, votes::PARTITION_PREFIX]
                .iter()
                .any(|it| item.is_under(it))
            {
                survey.belongings.push(item);
                continue;
            }
            if item.is_under(usage::PARTITION_PREFIX) && item.text("sk").is_some_and(|key| key.contains(id)) {
                survey.usage.push(Line::read(&item)?);
            }
            let Some(session) = session_of(&item) else { continue };
            let json = store::json_of(&*self.blobs, &item).await?.unwrap_or_default();
            let json = String::from_utf8_lossy(&json);
            // In JSON these can only be our own keys, since a quotation mark in a text is escaped.
            for key in ["\"caller\":\"", "\"principal\":\""] {
                let values = json.split(key).skip(1).filter_map(|rest| rest.split('"').next());
                survey.callers.extend(values.map(Principal::new));
            }
            if json.contains(id) {
                survey.candidates.insert(session.root());
                survey.has_written |= sender.is_sender_in(&json);
            }
            if !session.is_root() {
                survey.families.entry(session.root()).or_default().insert(session);
            }
        }
        Ok(survey)
    }

    /// If it fails partway, finding and erasing again finishes the work.
    pub async fn erase(&self, holdings: &Holdings) -> Result<(), PortError> {
        let (table, person) = (|| self.sessions.clone(), &holdings.person);
        // What could bring their words into a session again goes before the sessions do.
        for reminder in &holdings.schedules {
            Reminders(table()).cancel(&reminder.creator, &reminder.id).await?;
        }
        for memory in &holdings.memories {
            Memories(table()).delete(memory).await?;
        }
        for principal in person.principals() {
            SignIns(table()).forget(principal).await?;
            Votes(table()).forget(principal).await?;
            Ledger::new(table()).forget(principal).await?;
        }
        for thread in &holdings.threads {
            self.erase_thread(person, thread).await?;
        }
        Ok(())
    }
}
