//! What nobody sees until the next message: a session that is stuck, or work that was left behind.

use std::collections::{BTreeMap, BTreeSet};

use futures::TryStreamExt;
use threadline_protocol::history::{self, Entry};
use threadline_protocol::{
    Event, MessageId, Origin, Principal, Record, ReplyKind, RequestKind, RequestOutcome, SessionId,
    TaskOutcome, Timestamp, TurnId, TurnOutcome,
};
use threadline_turn::archive::{Archive, Export};

use crate::mark::{Kind, Mark};
use crate::people::Conversation;
use crate::reading::Read;
use crate::stored::INBOX_PREFIX;
use crate::supplier;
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
    pub(super) calls_by_programs: usize,
    pub(super) decisions: Vec<Decision>,
    pub(super) turns_during_waits: usize,
    pub(super) resets: Vec<Reset>,
    /// The tasks whose callback did not come.
    pub(super) timed_out: BTreeSet<SessionId>,
    /// The id of each request for a sign-in that was waited for to its end, and when that was.
    pub(super) expired_links: Vec<(String, Timestamp)>,
    /// What came of each call of the remote agent.
    pub(super) remote_results: Vec<(Mark, String)>,
}

pub(super) struct Reset {
    pub(super) session: SessionId,
    pub(super) at: Timestamp,
    pub(super) replies_before: Vec<Mark>,
}

/// A person's answer to a call's request for approval.
pub(super) struct Decision {
    pub(super) call: Mark,
    pub(super) is_approval: bool,
    pub(super) is_over_a2a: bool,
    pub(super) at: Timestamp,
}

pub(super) struct Turn {
    pub(super) session: SessionId,
    pub(super) id: TurnId,
    pub(super) message: MessageId,
    pub(super) has_failed: bool,
    pub(super) caller: Principal,
    pub(super) stopped_by: Option<Principal>,
    pub(super) began_at: Timestamp,
    pub(super) ended_at: Timestamp,
    pub(super) cancelled_at: Option<Timestamp>,
    /// Its tool calls and replies.
    pub(super) deeds: Vec<Mark>,
}

impl Committed {
    pub(super) async fn read(world: &World) -> Self {
        let archive = Archive::new(world.local.sessions.clone(), world.local.blobs.clone());
        let mut pending: Vec<Export> = Vec::new();
        for listed in archive.list().await.expect("the table can be read") {
            pending.extend(archive.export(&listed.session).await.expect("the journal can be read"));
        }
        let mut committed = Self::default();
        while let Some(Export { session, history, events, tasks, .. }) = pending.pop() {
            let (mut turns, mut open) = (BTreeMap::<_, Vec<_>>::new(), 0);
            let mut replies = Vec::new();
            for record in &events {
                turns.entry(&record.turn).or_default().push(record);
                match &record.event {
                    Event::TurnStarted(_) => {
                        committed.turns_during_waits += usize::from(open > 0);
                        open += 1;
                    }
                    Event::TurnEnded { .. } => open -= 1,
                    Event::Reply(reply) => replies.extend(Kind::Reply.first_in(&reply.text)),
                    Event::Reset => committed.resets.push(Reset {
                        session: session.clone(),
                        at: record.at,
                        replies_before: replies.clone(),
                    }),
                    _ => {}
                }
            }
            for records in turns.values() {
                if let Err(flaw) = committed.take_turn(&session, records) {
                    world.violation(format!("{flaw}: {session}"));
                }
            }
            if history.iter().any(has_timed_out) {
                committed.timed_out.insert(session.clone());
            }
            committed.remote_results.extend(remote_results(&history));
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

    pub(super) fn resets_in(&self, talk: &Conversation) -> impl Iterator<Item = &Reset> {
        self.resets.iter().filter(|reset| talk.venue.has_session(&reset.session))
    }

    /// `records` are those of one turn, or all that belong to none.
    fn take_turn(&mut self, session: &SessionId, records: &[&Record]) -> Result<(), &'static str> {
        let (mut start, mut deeds, mut open) = (None, Vec::new(), BTreeSet::new());
        let (mut stopped_by, mut calls_asked, mut links) = (None, BTreeMap::new(), BTreeMap::new());
        for Record { at, event, .. } in records {
            match event {
                Event::TurnStarted(info) => start = Some((*at, info)),
                Event::ActionStarted(action) => {
                    self.calls_by_programs += usize::from(action.parent.is_some());
                    deeds.extend(Kind::Call.first_in(&action.title));
                }
                Event::RequestOpened(request) => {
                    open.insert(request.id.as_str());
                    if let RequestKind::SignIn(link) = &request.kind {
                        links.insert(&request.id, link.expires_at);
                    }
                    if let RequestKind::Approval { title, .. } = &request.kind {
                        calls_asked.extend(Kind::Call.first_in(title).map(|call| (&request.id, call)));
                    }
                }
                Event::RequestClosed { request, outcome } => {
                    open.remove(request.as_str());
                    let is_approval = matches!(outcome, RequestOutcome::Approved { .. });
                    let expired = links.get(request).filter(|end| !is_approval && *end <= at);
                    self.expired_links.extend(expired.map(|end| (request.to_string(), *end)));
                    let call = calls_asked.get(request).filter(|_| *outcome != RequestOutcome::Withdrawn);
                    if let Some(&call) = call.filter(|_| session.is_root()) {
                        let is_over_a2a = session.channel() == threadline_a2a::NAME;
                        self.decisions.push(Decision { call, is_approval, is_over_a2a, at: *at });
                    }
                }
                Event::Stopped { by } => stopped_by = Some(by.clone()),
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
                    self.unshown.extend(
                        interim.filter(|_| start.is_some_and(|(_, info)| info.origin == Origin::Proactive)),
                    );
                }
                Event::Compacted => self.compactions += 1,
                Event::TurnEnded { outcome, .. } => {
                    let (began_at, info) = start.ok_or("turn without a beginning")?;
                    let cancelled_at = (*outcome == TurnOutcome::Cancelled).then_some(*at);
                    self.turns.push(Turn {
                        session: session.clone(),
                        id: info.turn.clone(),
                        message: info.message.clone(),
                        has_failed: matches!(outcome, TurnOutcome::Failed(_)),
                        caller: info.caller.clone(),
                        stopped_by,
                        began_at,
                        ended_at: *at,
                        cancelled_at,
                        deeds,
                    });
                    return if open.is_empty() { Ok(()) } else { Err("task or request outlives its turn") };
                }
                _ => {}
            }
        }
        start.map_or(Ok(()), |_| Err("session stuck"))
    }
}

fn remote_results(history: &[Entry]) -> impl Iterator<Item = (Mark, String)> {
    let exchanges = history.windows(2).filter_map(|pair| match pair {
        [Entry::Assistant(parts), Entry::Results(results)] => Some(history::calls(parts).zip(results)),
        _ => None,
    });
    let remote = exchanges.flatten().filter(|(call, _)| call.name == supplier::NAME);
    remote.filter_map(|(call, result)| {
        Some((Kind::Call.first_in(&call.input.to_string())?, result.text.clone()))
    })
}

fn has_timed_out(entry: &Entry) -> bool {
    matches!(entry, Entry::Results(results) if results.iter().any(|it| it.text.contains("sent no result in the time")))
}

pub(super) async fn leftovers(world: &World) {
    for key in world
        .local
        .sessions
        .database
        .scan(("", INBOX_PREFIX))
        .try_collect::<Vec<_>>()
        .await
        .expect("the table can be read")
    {
        world.violation(format!("input left in the inbox: {}", key.text("pk").unwrap_or_default()));
    }
    for queue in world.local.queues().into_iter().filter(|queue| !queue.dead_letters().is_empty()) {
        world.violation(format!("dead letter: {}", queue.spec.name));
    }
}
