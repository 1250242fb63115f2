//! Takes one queue group's messages through the channel, in order and once.

mod chores;
mod defaults;
mod run;
mod session;
mod units;

use std::time::Duration;

use futures::future::join_all;
use threadline_aws::{Received, backoff};
use threadline_protocol::wire::{self, DecodeError};
use threadline_protocol::{Dispatch, Timestamp};

pub(crate) use chores::whisper;
pub(crate) use defaults::show_event;
pub(crate) use run::Run;

use crate::{Delivery, channel};

/// Enough to outlast a deploy. After that, a message that nothing can read must not block its thread.
const UNREADABLE_MAX_RECEIVES: u32 = 6;

/// Work that has to wait.
struct Paused {
    /// How many messages, from the first, are finished.
    finished: usize,
    retry_in: Duration,
}

/// Gives the number of messages, from the first, that are finished.
pub(crate) async fn deliver_group(delivery: &Delivery, group: Vec<Received>, deadline: Timestamp) -> usize {
    let mut finished = 0;
    while finished < group.len() {
        match deliver_next(delivery, &group[finished..], deadline).await {
            Ok(count) => finished += count,
            Err(paused) => {
                finished += paused.finished;
                // Every one of them, since a FIFO group waits for the last to become visible.
                let queue = &delivery.ports.deliveries;
                let hide =
                    group[finished..].iter().map(|it| queue.change_visibility(&it.receipt, paused.retry_in));
                if let Some(error) = join_all(hide).await.into_iter().find_map(Result::err) {
                    tracing::warn!(%error, "the retry will wait for the queue's own timeout");
                }
                break;
            }
        }
    }
    finished
}

/// Delivers the leading messages that belong to one session, and counts them.
async fn deliver_next(
    delivery: &Delivery,
    messages: &[Received],
    deadline: Timestamp,
) -> Result<usize, Paused> {
    let Received { id, body, receive_count, .. } = &messages[0];
    let first = match wire::decode::<Dispatch>(body) {
        Ok(dispatch) => dispatch,
        Err(error @ DecodeError::Malformed { .. }) if *receive_count >= UNREADABLE_MAX_RECEIVES => {
            tracing::error!(message_id = id, %error, "dropped a message that cannot be read");
            return Ok(1);
        }
        Err(error) => {
            tracing::warn!(message_id = id, %error, "cannot read a message yet");
            return Err(Paused { finished: 0, retry_in: backoff(*receive_count) });
        }
    };
    let session = first.session.root();
    let same_session = |message: &Received| {
        wire::decode(&message.body).ok().filter(|it: &Dispatch| it.session.root() == session)
    };
    let dispatches: Vec<_> =
        [first].into_iter().chain(messages[1..].iter().map_while(same_session)).collect();
    match channel::of(&session) {
        Some(channel) => {
            let run = Run::new(delivery, session, channel, units::of(delivery, &dispatches), deadline);
            session::deliver(run, &dispatches, *receive_count).await?;
        }
        None => tracing::warn!(%session, "the session is on no channel, so nothing is shown"),
    }
    Ok(dispatches.len())
}
