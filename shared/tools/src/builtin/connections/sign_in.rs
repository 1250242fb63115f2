//! A sign-in link: what is stored for it, from when it is made until it is used or revoked.

use std::time::Duration;

use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use threadline_ports::{Expect, PortError, Sealer, Table};
use threadline_protocol::{
    Need, Principal, RequestId, Response, SessionId, SignIn, Timestamp, digest, text, wire,
};

use super::account::{Account, AccountKey, sealer};
use super::link::{self, Authorization, NewLink, Service};
use crate::{Services, ToolContext, ToolError};

const LINK_LIFETIME: Duration = Duration::from_secs(30 * 60);
/// Longer than a callback takes.
const CLAIM: Duration = Duration::from_secs(30);
const CALLBACK_PATH: &str = "oauth/connection";
const PENDING: &str = "pending";
const REVOKED: &str = "revoked";

/// Why a request needs a sign-in.
#[derive(Default)]
pub(super) struct Refusal {
    /// The server's `WWW-Authenticate` header.
    pub(super) challenge: Option<String>,
    /// The token that the server would not take.
    pub(super) token: Option<SecretString>,
}

/// All that the callback needs, under the link's `state`. Nothing in the callback's query can change it.
#[derive(Serialize, Deserialize)]
pub(super) struct Pending {
    pub(super) session: SessionId,
    pub(super) request: RequestId,
    pub(super) principal: Principal,
    pub(super) account: AccountKey,
    pub(super) service: String,
    pub(super) expires_at: Timestamp,
    pub(super) authorization: Authorization,
    /// A callback is at work on it until then.
    #[serde(default)]
    claimed_until: Timestamp,
    /// This link or another has connected the account. It can still resume its turn, and connects nothing.
    #[serde(default, rename = "is_served")]
    pub(super) is_superseded: bool,
}

/// A [`Pending`] as it was read.
pub(super) struct StoredLink {
    partition: String,
    revision: u64,
    pub(super) pending: Pending,
}

pub(super) fn partition(state: &str) -> String {
    format!("sign-in#{}", digest(&[state]))
}

/// Where a revocation is stored. It goes by the request, since a call that ran twice has made two links for one.
fn revocation(session: &SessionId, request: &RequestId) -> String {
    format!("sign-in#{}", digest(&[session.as_str(), request.as_str()]))
}

/// Makes a link for the call's own caller.
pub(super) async fn start(
    context: &ToolContext,
    service: &Service<'_>,
    refusal: Refusal,
) -> Result<Need, ToolError> {
    let (services, label) = (&context.services, &service.connection.label);
    let impossible = |why: &str| ToolError::new(format!("{label} needs a sign-in, but {why}."));
    if *context.caller() == Principal::app() {
        return Err(impossible("no person started this turn, so nobody can sign in"));
    }
    // The person has just signed in for this very call, so asking them again could go on for ever.
    if context.call.responses.last() == Some(&Response::SignedIn) {
        return Err(ToolError::new(format!("{label} still refuses this request after the sign-in.")));
    }
    let public_url = services
        .public_url
        .as_ref()
        .ok_or_else(|| impossible("this agent has no public URL to return to"))?;
    Sealer::from_secrets(&*services.secrets).await.map_err(|error| impossible(&error.to_string()))?;
    let made =
        Box::pin(link::make(service, public_url.join(CALLBACK_PATH)?, refusal.challenge.as_deref())).await;
    let NewLink { url, state, authorization } = made.map_err(|error| {
        impossible(&format!("it could not be started: {}", text::clip(&error.to_string(), 500)))
    })?;

    let account = Account::new(services, context.caller(), service.connection);
    let pending = Pending {
        session: context.session().root(),
        request: context.next_request_id(),
        principal: context.caller().clone(),
        account: account.key.clone(),
        service: label.clone(),
        expires_at: services.table.clock.now() + LINK_LIFETIME,
        authorization,
        claimed_until: Timestamp::default(),
        is_superseded: false,
    };
    let link = StoredLink { partition: partition(&state), revision: 0, pending };
    tokio::try_join!(link.write(services, Expect::Anything), link.list(services))
        .map_err(ToolError::storage)?;
    // A sign-in that ended before this link was listed will never answer it.
    if account.has_token_besides(refusal.token.as_ref()).await.map_err(ToolError::storage)? {
        return Err(ToolError::Transient(format!("{label} was connected just now")));
    }
    let StoredLink { pending, .. } = link;
    let sign_in = SignIn { service: pending.service, url: url.into(), expires_at: pending.expires_at };
    Ok(Need::SignIn { id: pending.request, sign_in })
}

/// Ends the links of a request that was cancelled or withdrawn.
pub(in crate::builtin) async fn revoke(
    table: &Table,
    session: &SessionId,
    request: &RequestId,
) -> Result<(), PortError> {
    // The revocation lasts twice a link's life, to outlast one that a stopped call was still making.
    let expires = table.clock.now() + LINK_LIFETIME * 2;
    let key = (&*revocation(session, request), REVOKED);
    table.put(key, &(), Some(expires), Expect::Anything).await.map(drop)
}

impl StoredLink {
    /// `None` for a link that was used, has expired or was revoked.
    pub(super) async fn read(services: &Services, partition: String) -> Result<Option<Self>, PortError> {
        let Some(stored) = services.table.get::<String>(&partition, PENDING).await? else { return Ok(None) };
        let Ok(plain) = sealer(services).await?.open(&stored.value, &partition) else { return Ok(None) };
        let pending: Pending = wire::decode(plain)?;
        let revoked =
            services.table.get::<()>(&revocation(&pending.session, &pending.request), REVOKED).await?;
        Ok(revoked.is_none().then_some(Self { partition, revision: stored.revision, pending }))
    }

    /// The links that wait for this account, in any thread.
    pub(super) async fn all_for(services: &Services, account: &AccountKey) -> Result<Vec<Self>, PortError> {
        let listed = services.table.list::<()>(&account.links_partition(), "").await?;
        let reading = listed.into_iter().map(|(partition, _)| Self::read(services, partition));
        let mut links: Vec<_> = futures::future::try_join_all(reading).await?.into_iter().flatten().collect();
        links.sort_by_key(|link| (link.pending.expires_at, link.pending.request.clone()));
        Ok(links)
    }

    /// Of the callbacks that try, only one is told `true`. If that one dies, the link soon works again.
    pub(super) async fn claim(&mut self, services: &Services) -> Result<bool, PortError> {
        let now = services.table.clock.now();
        if now < self.pending.claimed_until {
            return Ok(false);
        }
        self.pending.claimed_until = now + CLAIM;
        self.update(services).await
    }

    pub(super) async fn release(&mut self, services: &Services) -> Result<(), PortError> {
        self.pending.claimed_until = Timestamp::default();
        self.update(services).await.map(drop)
    }

    pub(super) async fn mark_superseded(&mut self, services: &Services) -> Result<(), PortError> {
        self.pending.is_superseded = true;
        self.update(services).await.map(drop)
    }

    pub(super) async fn delete(&self, services: &Services) -> Result<(), PortError> {
        services.table.delete(&self.partition, &[PENDING]).await
    }

    /// Gives `false` if it has changed since it was read.
    async fn update(&mut self, services: &Services) -> Result<bool, PortError> {
        let revision = self.write(services, Expect::Revision(self.revision)).await?;
        self.revision = revision.unwrap_or(self.revision);
        Ok(revision.is_some())
    }

    async fn write(&self, services: &Services, expect: Expect) -> Result<Option<u64>, PortError> {
        let sealed = sealer(services).await?.seal(wire::encode(&self.pending), &self.partition);
        let key = (self.partition.as_str(), PENDING);
        services.table.put(key, &sealed, Some(self.pending.expires_at), expect).await
    }

    async fn list(&self, services: &Services) -> Result<(), PortError> {
        let key = (&*self.pending.account.links_partition(), self.partition.as_str());
        services.table.put(key, &(), Some(self.pending.expires_at), Expect::Anything).await.map(drop)
    }
}
