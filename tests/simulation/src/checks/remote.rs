//! A sign-in that was completed resumes its turn, and a remote agent's task is heard to its end or cancelled.

use super::storage::Committed;
use crate::mark::Kind;
use crate::supplier::{self, State};
use crate::world::World;

pub(super) fn sign_ins(world: &World, committed: &Committed) {
    let visits = world.state().seen.mailbox.visits.clone();
    for (request, expired_at) in &committed.expired_links {
        if visits
            .iter()
            .any(|(prompt, at)| prompt.contains(request) && *at + world.features.skew < *expired_at)
        {
            world.violation(format!("sign-in lost: {request}"));
        }
    }
}

pub(super) fn tasks(world: &World, committed: &Committed) {
    let jobs = world.state().seen.supplier.jobs.clone();
    for (call, job) in jobs {
        if job.state == State::Working && job.is_known {
            world.violation(format!("remote task left running: {call}"));
        }
        for (_, result) in committed.remote_results.iter().filter(|(of, _)| *of == call) {
            let has_failed = result.contains(&format!("remote agent {}", supplier::NAME));
            let is_in_doubt = job.was_overtaken && result.contains("Outcome unknown");
            // An answer that never arrived leaves the task asking.
            if has_failed && !is_in_doubt && !supplier::never_ends(call) && job.state != State::Asking {
                world.violation(format!("remote answer lost: {call}: {result:.80}"));
            }
            if Kind::Parcel.all_in(result).any(|parcel| parcel != call.with_kind(Kind::Parcel)) {
                world.violation(format!("remote answer to the wrong task: {call}"));
            }
        }
    }
}
