//! Who may approve a call, by the agent's settings and the channel's own directory.

use std::collections::HashSet;

use futures::future::try_join_all;
use threadline_channel::Approver;
use threadline_channel::calls::{Call, call_delivery};
use threadline_protocol::{Principal, SessionId, Standing, digest};
use threadline_session::Gate;
use threadline_tools::{Approval, Approvers, Services, ToolError};

/// What a tool's settings say of one call.
pub(super) struct Terms<'a> {
    pub(super) tool: &'a str,
    pub(super) approval: &'a Approval,
    pub(super) approvers: &'a Approvers,
    pub(super) target: &'a str,
    pub(super) scope: &'a str,
}

/// `None` when the call needs no approval.
pub(super) async fn gate(
    services: &Services,
    session: &SessionId,
    terms: Terms<'_>,
) -> Result<Option<Gate>, ToolError> {
    let Terms { tool, approval, approvers, target, scope } = terms;
    if *approval == Approval::Never {
        return Ok(None);
    }
    let root = session.root();
    let (mut named, mut groups) = (Vec::new(), Vec::new());
    for id in &approvers.users {
        match services
            .channels
            .of(&root)
            .filter(|_| !id.contains(':'))
            .and_then(|channel| channel.approver(&root, id))
        {
            Some(Approver::Group) => groups.push(id.clone()),
            Some(Approver::Person(person)) => named.push(person),
            // It is a whole principal, or another channel's id, which nobody here can match.
            None => named.push(Principal::new(id)),
        }
    }
    let look_ups: Vec<_> = groups.iter().map(|group| members(services, &root, group)).collect();
    named.extend(try_join_all(look_ups).await?.into_iter().flatten());
    let mut listed = HashSet::new();
    named.retain(|person| listed.insert(person.clone()));

    let &Approvers { excludes_requester, route, .. } = approvers;
    // An approval by the earlier approvers does not stand for one by today's.
    let who = format!("{}:{excludes_requester}", approvers.users.join(","));
    Ok(Some(Gate {
        target: target.to_owned(),
        covers: (*approval == Approval::Once).then(|| digest(&[tool, target, scope, &who])),
        approvers: (!approvers.users.is_empty()).then_some(named),
        groups,
        excludes_requester,
        route,
    }))
}

async fn members(services: &Services, root: &SessionId, group: &str) -> Result<Vec<Principal>, ToolError> {
    let call = Call::GroupMembers { session: root.clone(), group: group.to_owned() };
    call_delivery(&*services.delivery, &call).await.map_err(|cause| {
        let why =
            format!("Not run: its approvers, the user group {group}, could not be looked up ({cause}).");
        if cause.is_temporary() { ToolError::Transient(why) } else { ToolError::Failed(why) }
    })
}

/// Someone who cannot be looked up is no member.
pub(super) async fn is_member(services: &Services, session: &SessionId, person: &Principal) -> bool {
    let call = Call::Standing { session: session.root(), person: person.clone() };
    let standing = call_delivery(&*services.delivery, &call).await;
    standing.inspect_err(|cause| tracing::warn!(%cause, "an approver could not be looked up"))
        == Ok(Standing::Member)
}
