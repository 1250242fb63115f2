//! What nobody sees until the next message: a session that is stuck, or work that was left behind.

use std::collections::BTreeSet;

use threadline_aws::Table;
use threadline_protocol::{Event, Origin, Record, ReplyKind, SessionId, TaskOutcome, Timestamp, TurnOutcome};
use threadline_turn::archive::{Archive, Export};

use crate::mark::{Kind, Mark};
use crate::people::Conversation;
use crate::reading::Read;
use crate::stored::INBOX_PREFIX;
use crate::world::World;

/// What the journals say.
#[derive(Default)]
pub(super) struct Committed {
    pub(super) histories: Vec<(SessionId, Read)>,
    pub(super) turns: Vec<Turn>,
    /// Each task that its parent stopped, and when.
    pub(super) tasks_stopped: Vec<(SessionId, Timestamp)>,
    pub(super) replies: BTreeSet<Mark>,
    /// Words in passing, which answer nobody.
    pub(super) interim: BTreeSet<Mark>,
    /// Those of scheduled runs, which leave them out.
    pub(super) unshown: BTreeSet<Mark>,
    pub(super) compactions: usize,
}

pub(super) struct Turn {
    pub(super) session: SessionId,
    pub(super) began_at: Timestamp,
    pub(super) cancelled_at: Option<Timestamp>,
    /// Its tool calls and replies.
    pub(super) deeds: Vec<Mark>,
}

impl Committed {
    pub(super) async fn read(world: &World) -> Self {
        let archive = Archive::new(world.twins.sessions.clone(), world.twins.blobs.clone());
        let mut pending: Vec<Export> = Vec::new();
        for listed in archive.list().await.expect("the table can be read") {
            pending.extend(archive.export(&listed.session).await.expect("the journal can be read"));
        }
        let mut committed = Self::default();
        while let Some(Export { session, history, events, tasks, .. }) = pending.pop() {
            for records in events.split_inclusive(|record| matches!(record.event, Event::TurnEnded { .. })) {
                if let Err(flaw) = committed.take_turn(&session, records) {
                    world.violation(format!("{flaw}: {session}"));
                }
            }
            committed.histories.push((session, Read::of(&history)));
            pending.extend(tasks);
        }
        committed
    }

    /// When each of the conversation's stopped turns ended.
    pub(super) fn stops_in(&self, talk: &Conversation) -> impl Iterator<Item = Timestamp> {
        self.turns
            .iter()
            .filter(|turn| talk.venue.has_session(&turn.session))
            .filter_map(|it| it.cancelled_at)
    }

    /// `records` hold at most one turn, and nothing after its end.
    fn take_turn(&mut self, session: &SessionId, records: &[Record]) -> Result<(), &'static str> {
        let (mut start, mut deeds, mut open) = (None, Vec::new(), BTreeSet::new());
        for Record { at, event, .. } in records {
            match event {
                Event::TurnStarted(info) => start = Some((*at, info.origin)),
                Event::ActionStarted(action) => deeds.extend(Kind::Call.first_in(&action.title)),
                Event::RequestOpened(request) => _ = open.insert(request.id.as_str()),
                Event::RequestClosed { request, .. } => _ = open.remove(request.as_str()),
                Event::TaskStarted(task) => _ = open.insert(task.id.as_str()),
                Event::TaskSettled { task, outcome, .. } => {
                    use TaskOutcome::{NoLongerNeeded, TurnCancelled, TurnEnded};
                    open.remove(task.as_str());
                    if matches!(outcome, NoLongerNeeded | TurnCancelled | TurnEnded) {
                        self.tasks_stopped.push((session.child(task), *at));
                    }
                }
                Event::Reply(reply) => {
                    let mark = Kind::Reply.first_in(&reply.text);
                    let interim = mark.filter(|_| reply.kind == ReplyKind::Interim);
                    deeds.extend(mark);
                    self.replies.extend(mark);
                    self.interim.extend(interim);
                    self.unshown.extend(interim.filter(|_| matches!(start, Some((_, Origin::Proactive)))));
                }
                Event::Compacted => self.compactions += 1,
                Event::TurnEnded { outcome, .. } => {
                    let (began_at, _) = start.ok_or("turn without a beginning")?;
                    let cancelled_at = (*outcome == TurnOutcome::Cancelled).then_some(*at);
                    self.turns.push(Turn { session: session.clone(), began_at, cancelled_at, deeds });
                    return if open.is_empty() { Ok(()) } else { Err("task or request outlives its turn") };
                }
                _ => {}
            }
        }
        start.map_or(Ok(()), |_| Err("session stuck"))
    }
}

pub(super) async fn leftovers(world: &World) {
    let Table { client, name, .. } = &world.twins.sessions;
    let keys = client.scan().table_name(name).projection_expression("pk, sk").into_paginator().items();
    for key in keys.send().try_collect().await.expect("the table can be read") {
        if Table::text_in(&key, "sk").is_some_and(|key| key.starts_with(INBOX_PREFIX)) {
            world.violation(format!(
                "input left in the inbox: {}",
                Table::text_in(&key, "pk").unwrap_or_default()
            ));
        }
    }
    for queue in world.twins.queues().into_iter().filter(|queue| !queue.dead_letters().is_empty()) {
        world.violation(format!("dead letter: {}", queue.spec.name));
    }
}
