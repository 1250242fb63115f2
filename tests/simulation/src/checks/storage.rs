//! What nobody sees until the next message: a session that is stuck, or work that was left behind.

use std::collections::BTreeSet;

use threadline_aws::{Item, Table};
use threadline_protocol::{Event, Input, InputBody, Origin, ReplyKind, wire};
use threadline_turn::archive::{Archive, Export};

use crate::mark::{Kind, Mark};
use crate::world::World;

/// What the journals say of replies.
#[derive(Default)]
pub(super) struct Committed {
    pub(super) replies: BTreeSet<Mark>,
    /// Words in passing, which answer nobody.
    pub(super) interim: BTreeSet<Mark>,
    /// Those of scheduled runs, which leave them out.
    pub(super) unshown: BTreeSet<Mark>,
}

pub(super) async fn sessions(world: &World) -> Committed {
    let archive = Archive::new(world.twins.sessions.clone(), world.twins.blobs.clone());
    let mut pending: Vec<Export> = Vec::new();
    for listed in archive.list().await.expect("the table can be read") {
        pending.extend(archive.export(&listed.session).await.expect("the journal can be read"));
    }
    let mut committed = Committed::default();
    while let Some(Export { session, events, tasks, .. }) = pending.pop() {
        let mut turn = None;
        for record in events {
            match record.event {
                Event::TurnStarted(info) => turn = Some(info.origin),
                Event::TurnEnded { .. } => turn = None,
                Event::Reply(reply) => {
                    let mark = Kind::Reply.first_in(&reply.text);
                    let interim = mark.filter(|_| reply.kind == ReplyKind::Interim);
                    committed.replies.extend(mark);
                    committed.interim.extend(interim);
                    committed.unshown.extend(interim.filter(|_| turn == Some(Origin::Proactive)));
                }
                _ => {}
            }
        }
        if turn.is_some() {
            world.violation(format!("session stuck: {session}"));
        }
        pending.extend(tasks);
    }
    committed
}

pub(super) async fn leftovers(world: &World) {
    let Table { client, name, .. } = &world.twins.sessions;
    let scan = client.scan().table_name(name).into_paginator().items();
    let items = scan.send().try_collect().await.expect("the table can be read");
    let is_in = |item: &Item, part: &str| Table::text_in(item, "sk").is_some_and(|key| key.starts_with(part));
    for input in items.iter().filter(|item| is_in(item, "q#")) {
        let session = Table::text_in(input, "pk");
        let has_journal = items.iter().any(|item| is_in(item, "j#") && Table::text_in(item, "pk") == session);
        // Rather than wait for a thread's owner, Stop goes to the likely one, which may never have run.
        if has_journal || !is_stop(input) {
            world.violation(format!("input left in the inbox: {}", session.unwrap_or_default()));
        }
    }
    for queue in world.twins.queues().into_iter().filter(|queue| !queue.dead_letters().is_empty()) {
        world.violation(format!("dead letter: {}", queue.spec.name));
    }
}

fn is_stop(item: &Item) -> bool {
    let packed = item.get("data").and_then(|data| data.as_b().ok());
    let json = packed.and_then(|packed| lz4_flex::decompress_size_prepended(packed.as_ref()).ok());
    json.and_then(|json| wire::decode::<Input>(json).ok())
        .is_some_and(|input| input.body == InputBody::Cancel)
}
