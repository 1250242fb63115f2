//! What nobody sees until the next message: a session that is stuck, or work that was left behind.

use std::collections::BTreeSet;

use threadline_aws::Table;
use threadline_protocol::{Event, Origin, ReplyKind};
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
    let keys = client.scan().table_name(name).projection_expression("pk, sk").into_paginator().items();
    for key in keys.send().try_collect().await.expect("the table can be read") {
        if Table::text_in(&key, "sk").is_some_and(|key| key.starts_with("q#")) {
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
