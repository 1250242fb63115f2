//! Carrying out what a commit decided. Each of these may be done twice.

use std::collections::BTreeSet;

use futures::future::join_all;
use threadline_ports::{Fence, PortError};
use threadline_protocol::{Alarm, Attachment, InputBody, SessionId, Timer, Wake};
use threadline_session::Effect;
use threadline_tools::Toolkit;

use super::Runner;

/// Two runners can both carry out one commit's effects. The one that fails midway would put back for good a file
/// that the other has removed.
fn drop_undone_attachments(effects: &mut [Effect]) {
    let mut rest = effects;
    while let [effect, later @ ..] = rest {
        if let Effect::Attach(files) = effect {
            files.retain(|file| {
                !later.iter().any(|effect| match effect {
                    Effect::Detach(removed) => removed.contains(file),
                    other => *other == Effect::ClearWorkspace,
                })
            });
        }
        rest = later;
    }
}

fn attachments_in(effects: &[Effect]) -> Vec<&Attachment> {
    let lists =
        effects.iter().filter_map(|it| if let Effect::Attach(files) = it { Some(files) } else { None });
    lists.flatten().collect()
}

/// Effects of one lane go in order, and the lanes side by side, so that one service's outage holds up no other's.
#[derive(PartialEq)]
enum Lane<'a> {
    Workspace,
    To(&'a SessionId),
    Alone(usize),
}

/// Each lane, as the indexes of its effects.
fn lanes(effects: &[Effect]) -> Vec<Vec<usize>> {
    // A task works in its parent's workspace, so it starts only once that is as it should be.
    let must_wait = |task: &SessionId| {
        let assigns = |effect: &Effect| matches!(effect, Effect::Send { to, input } if to == task && matches!(input.body, InputBody::Assign(_)));
        effects.iter().any(Effect::changes_workspace) && effects.iter().any(assigns)
    };
    let mut lanes: Vec<(Lane<'_>, Vec<usize>)> = Vec::new();
    for (index, effect) in effects.iter().enumerate() {
        let lane = match effect {
            Effect::Send { to, .. } if must_wait(to) => Lane::Workspace,
            Effect::Send { to, .. } => Lane::To(to),
            _ if effect.changes_workspace() => Lane::Workspace,
            _ => Lane::Alone(index),
        };
        match lanes.iter_mut().find(|(known, _)| *known == lane) {
            Some((_, indexes)) => indexes.push(index),
            None => lanes.push((lane, vec![index])),
        }
    }
    lanes.into_iter().map(|(_, indexes)| indexes).collect()
}

impl Runner {
    /// Leaves in `effects` only those that failed, or that wait behind one that did.
    pub(super) async fn carry_out(
        &self,
        wake: &Wake,
        effects: &mut Vec<Effect>,
        fence: &Fence,
    ) -> Result<(), PortError> {
        drop_undone_attachments(effects);
        let all = &*effects;
        let in_order = |lane: Vec<usize>| async move {
            for (done, index) in lane.iter().enumerate() {
                if let Err(cause) = self.carry_out_one(wake, &all[*index], &all[index + 1..], fence).await {
                    return Some((lane[done..].to_vec(), cause));
                }
            }
            None
        };
        let running: Vec<_> = lanes(all).into_iter().map(in_order).collect();
        let (left, mut causes): (Vec<_>, Vec<_>) = join_all(running).await.into_iter().flatten().unzip();
        let left: BTreeSet<_> = left.into_iter().flatten().collect();
        *effects = left.into_iter().map(|index| effects[index].clone()).collect();
        causes.pop().map_or(Ok(()), Err)
    }

    async fn carry_out_one(
        &self,
        Wake { session, trace, .. }: &Wake,
        effect: &Effect,
        later: &[Effect],
        fence: &Fence,
    ) -> Result<(), PortError> {
        match effect {
            Effect::Send { to, input } => self.inbox.submit(to, input, trace).await,
            Effect::Tick(due) => {
                self.ports
                    .timers
                    .set(&Timer { session: session.clone(), due: *due, alarm: Alarm::Tick })
                    .await
            }
            Effect::Attach(files) => Toolkit::attach(&self.services, session, files, fence).await,
            Effect::Detach(files) => Toolkit::detach(&self.services, session, files).await,
            Effect::RevokeSignIn(request) => Toolkit::revoke_sign_in(&self.services, session, request).await,
            Effect::AbandonCall { workspace, key } => {
                Toolkit::abandon_call(&self.services, workspace, key).await
            }
            Effect::ClearWorkspace => {
                Toolkit::end_machines(&self.services, session).await?;
                // Another runner may have got further through this commit, and attached these already.
                let kept = attachments_in(later);
                Toolkit::clear_workspace(&self.ports.sessions, session, &kept, Some(fence)).await
            }
            Effect::DeleteBlobs => self.ports.blobs.delete_prefix(&session.blob_prefix()).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use threadline_protocol::BlobKey;

    use super::*;

    #[test]
    fn a_file_that_a_later_effect_removes_is_never_attached() {
        let [a, b] = ["a", "b"].map(|name| Attachment {
            name: name.into(),
            media_type: "text/plain".into(),
            size_bytes: 1,
            blob: BlobKey::new(name),
        });
        let both = Effect::Attach(vec![a.clone(), b.clone()]);
        for (removal, kept) in [(Effect::Detach(vec![a]), vec![b]), (Effect::ClearWorkspace, vec![])] {
            let mut effects = [both.clone(), removal.clone(), both.clone()];
            drop_undone_attachments(&mut effects);
            assert_eq!(effects, [Effect::Attach(kept), removal, both.clone()]);
        }
    }
}
