//! The copy of the sessions table that serves a query which does not ask to be consistent.

use std::collections::BTreeMap;

use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};

use crate::Sabotage;
use crate::stored::{self, INBOX_PREFIX};
use crate::world::World;

const STALE_SHARE: f64 = 0.2;

#[derive(Default)]
pub(crate) struct Replica {
    /// By the query's operands.
    last_answers: BTreeMap<Vec<String>, Vec<u8>>,
    /// By partition, what its latest look was shown in place of the truth.
    shown: BTreeMap<String, Vec<u8>>,
}

/// Now and then gives the answer that the query had last time. That hides a new input for one look, and shows a
/// new run the inputs that the run before it answered and deleted.
pub(crate) fn lag(world: &World, request: &HttpRequest, answer: &mut HttpResponse) {
    let has = |text| stored::body_has(request, text);
    if !has("\"KeyConditionExpression\"") || !has(INBOX_PREFIX) || !answer.status().is_success() {
        return;
    }
    let operands = stored::operands_of(request);
    let partition = operands[0].clone();
    let stale = if has("\"ConsistentRead\":false") {
        let is_behind = world.chance(STALE_SHARE);
        let replica = &mut world.state().replica;
        let truth = answer.body().bytes().unwrap_or_default().to_vec();
        let stale = replica.last_answers.insert(operands, truth).filter(|_| is_behind);
        replica.shown.remove(&partition);
        replica.shown.extend(stale.clone().map(|stale| (partition, stale)));
        stale
    } else {
        world
            .state()
            .replica
            .shown
            .remove(&partition)
            .filter(|_| world.sabotage == Some(Sabotage::NoSecondLook))
    };
    if let Some(stale) = stale {
        *answer.body_mut() = stale.into();
    }
}
