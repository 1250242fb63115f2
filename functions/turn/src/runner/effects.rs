//! Carrying out what a commit decided. Each of these may be done twice.

use std::borrow::Cow;

use futures::future::try_join_all;
use threadline_ports::PortError;
use threadline_protocol::{Alarm, Attachment, SessionId, Timer, Wake};
use threadline_session::Effect;
use threadline_tools::Toolkit;

use super::Runner;

/// Effects are repeated from their start, and a stale runner that failed midway would put back for good a file
/// that its successor has removed.
fn without_undone_attachments(effects: &[Effect]) -> Vec<Cow<'_, Effect>> {
    let is_undone = |file: &Attachment, later: &[Effect]| {
        later.iter().any(|effect| match effect {
            Effect::Detach(files) => files.contains(file),
            other => *other == Effect::ClearWorkspace,
        })
    };
    let trimmed = effects.iter().enumerate().map(|(index, effect)| match effect {
        Effect::Attach(files) => {
            let kept = files.iter().filter(|file| !is_undone(file, &effects[index..]));
            Cow::Owned(Effect::Attach(kept.cloned().collect()))
        }
        other => Cow::Borrowed(other),
    });
    trimmed.collect()
}

impl Runner {
    /// Effects on one session go in order, and those on different sessions side by side.
    pub(super) async fn carry_out(&self, wake: &Wake, effects: &[Effect]) -> Result<(), PortError> {
        let mut lanes: Vec<(&SessionId, Vec<&Effect>)> = Vec::new();
        let effects = without_undone_attachments(effects);
        for effect in effects.iter().map(Cow::as_ref) {
            let target = if let Effect::Send { to, .. } = effect { to } else { &wake.session };
            match lanes.iter_mut().find(|(session, _)| *session == target) {
                Some((_, lane)) => lane.push(effect),
                None => lanes.push((target, vec![effect])),
            }
        }
        let in_order = |(_, lane): (_, Vec<_>)| async move {
            for effect in lane {
                self.carry_out_one(wake, effect).await?;
            }
            Ok::<_, PortError>(())
        };
        let running: Vec<_> = lanes.into_iter().map(in_order).collect();
        try_join_all(running).await.map(drop)
    }

    async fn carry_out_one(
        &self,
        Wake { session, trace, .. }: &Wake,
        effect: &Effect,
    ) -> Result<(), PortError> {
        match effect {
            Effect::Send { to, input } => self.inbox.submit(to, input, trace).await,
            Effect::Tick(due) => {
                self.ports
                    .timers
                    .set(&Timer { session: session.clone(), due: *due, alarm: Alarm::Tick })
                    .await
            }
            Effect::Attach(files) => Toolkit::attach(&self.services, session, files).await,
            Effect::Detach(files) => Toolkit::detach(&self.services, session, files).await,
            Effect::RevokeSignIn(request) => Toolkit::revoke_sign_in(&self.services, session, request).await,
            Effect::AbandonCall { workspace, key } => {
                Toolkit::abandon_call(&self.services, workspace, key).await
            }
            Effect::ClearWorkspace => {
                Toolkit::end_machines(&self.services, session).await?;
                Toolkit::clear_workspace(&self.ports.sessions, session).await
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
            let effects = [both.clone(), removal.clone(), both.clone()];
            let carried_out: Vec<_> =
                without_undone_attachments(&effects).into_iter().map(Cow::into_owned).collect();
            assert_eq!(carried_out, [Effect::Attach(kept), removal, both.clone()]);
        }
    }
}
