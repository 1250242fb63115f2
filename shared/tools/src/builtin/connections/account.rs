//! One person's tokens for one connection.
//!
//! A rotating refresh token can be spent once. So a worker takes a lease before it refreshes, every
//! write names the revision that it read, and a refusal erases only the very token that was refused.

use std::sync::Arc;
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use threadline_agent::Connection;
use threadline_ports::{Expect, PortError, Sealer, Table};
use threadline_protocol::{Principal, Timestamp, digest, wire};

use super::oauth::{Grant, REQUEST_TIMEOUT, TokenError};
use crate::{Services, ToolError};

const LEASE: Duration = REQUEST_TIMEOUT.saturating_add(Duration::from_secs(5));
const LEASE_POLL: Duration = Duration::from_millis(100);
/// The pauses between failed writes of a refreshed grant. Together they fit what a lease has beyond its request.
const STORE_WAITS_MS: [u64; 4] = [100, 500, 1_000, 3_000];

pub(super) fn partition(owner: &Principal) -> String {
    format!("accounts#{}", digest(&[owner.as_str()]))
}

/// How many accounts the person has tokens for. A refused refresh leaves a record without any.
pub(super) async fn count(table: &Table, owner: &Principal) -> Result<usize, PortError> {
    let records = table.list::<Record>(&partition(owner), "").await?;
    Ok(records.iter().filter(|(_, stored)| !stored.value.sealed_grant.is_empty()).count())
}

/// Holds the server's URL, so that a token never follows a connection's name to another server.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct AccountKey {
    partition: String,
    sort_key: String,
}

impl AccountKey {
    /// The partition that lists the links which wait for this account.
    pub(super) fn links_partition(&self) -> String {
        format!("sign-in-links#{}", digest(&[&self.partition, &self.sort_key]))
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Record {
    sealed_grant: String,
    /// A worker is refreshing the grant until this time.
    leased_until: Timestamp,
}

struct StoredGrant {
    grant: Grant,
    leased_until: Timestamp,
    revision: u64,
}

#[derive(Clone)]
pub(super) struct Account {
    pub(super) services: Arc<Services>,
    pub(super) key: AccountKey,
}

impl Account {
    pub(super) fn new(services: &Arc<Services>, owner: &Principal, connection: &Connection) -> Self {
        let partition = partition(owner);
        let sort_key = digest(&[&connection.name, connection.url.as_str()]);
        Self { services: services.clone(), key: AccountKey { partition, sort_key } }
    }

    /// A token other than `rejected`, refreshed if need be. `None` when the person must sign in.
    pub(super) async fn access_token(
        &self,
        rejected: Option<&SecretString>,
    ) -> Result<Option<SecretString>, ToolError> {
        let mut first_seen = None;
        loop {
            let Some(held) = self.read().await.map_err(ToolError::storage)? else { return Ok(None) };
            let (grant, now) = (&held.grant, self.services.table.clock.now());
            // A token that was refreshed while we waited is used, however short its life.
            let renewed = *first_seen.get_or_insert_with(|| grant.access_token.clone()) != grant.access_token;
            // A token that cannot be refreshed is used until the server refuses it.
            let stale =
                grant.refresh_token.is_some() && grant.stale_at.is_some_and(|at| at <= now) && !renewed;
            if !stale && rejected.is_none_or(|rejected| rejected.expose_secret() != grant.access_token) {
                return Ok(Some(held.grant.access_token.into()));
            }
            let Some(refresh_token) = grant.refresh_token.clone() else { return Ok(None) };
            if held.leased_until > now {
                tokio::time::sleep(LEASE_POLL).await;
                continue;
            }
            let leased = self.write(grant, now + LEASE, Expect::Revision(held.revision)).await;
            if let Some(lease) = leased.map_err(ToolError::storage)? {
                // It runs as a task of its own, since a call that was cancelled halfway would lose the new refresh token.
                let refreshing =
                    self.services.background.spawn(self.clone().refresh(held.grant, refresh_token, lease));
                if let Some(token) = refreshing.await?? {
                    return Ok(Some(token));
                }
            }
        }
    }

    /// `None` when the refresh token was refused, and what is stored must be read again.
    async fn refresh(self, old: Grant, spent: String, lease: u64) -> Result<Option<SecretString>, ToolError> {
        let fields = [("grant_type", "refresh_token"), ("refresh_token", spent.as_str())];
        match old.client.request_grant(&self.services, &fields).await {
            Ok(mut new) => {
                new.refresh_token.get_or_insert(spent);
                self.store_refreshed(&old, &new, lease).await.map_err(ToolError::storage)?;
                Ok(Some(new.access_token.into()))
            }
            Err(TokenError::Revoked(_)) => {
                // An empty record stays for a while, so that a slower refresh which succeeded can tell this from
                // a person's being forgotten.
                let (table, empty) = (&self.services.table, Record::default());
                let expires = table.clock.now() + LEASE * 4;
                let erased = table.put(self.keys(), &empty, Some(expires), Expect::Revision(lease)).await;
                erased.map(|_| None).map_err(ToolError::storage)
            }
            Err(error) => {
                self.write(&old, Timestamp::default(), Expect::Revision(lease))
                    .await
                    .map_err(ToolError::storage)?;
                Err(ToolError::Transient(format!("the sign-in could not be renewed: {error}")))
            }
        }
    }

    /// This is the only copy of the new refresh token, so it outlasts a lost lease or a failed write.
    async fn store_refreshed(&self, old: &Grant, new: &Grant, lease: u64) -> Result<(), PortError> {
        let mut expect = Expect::Revision(lease);
        for wait_ms in STORE_WAITS_MS {
            match self.write(new, Timestamp::default(), expect).await {
                Ok(Some(_)) => return Ok(()),
                Ok(None) => {}
                Err(_) => tokio::time::sleep(Duration::from_millis(wait_ms)).await,
            }
            match self.read_record().await {
                // The person has been forgotten.
                Ok(None) => return Ok(()),
                Ok(Some((_, Some(held)))) if held.grant.access_token != old.access_token => return Ok(()),
                Ok(Some((revision, _))) => expect = Expect::Revision(revision),
                Err(_) => tokio::time::sleep(LEASE_POLL).await,
            }
        }
        self.write(new, Timestamp::default(), expect).await.map(drop)
    }

    /// Whether it holds a token other than this one, fresh or not.
    pub(super) async fn has_token_besides(&self, refused: Option<&SecretString>) -> Result<bool, PortError> {
        let refused = refused.map(ExposeSecret::expose_secret);
        Ok(self.read().await?.is_some_and(|held| refused != Some(&held.grant.access_token)))
    }

    pub(super) async fn sign_in(&self, grant: &Grant) -> Result<(), PortError> {
        self.write(grant, Timestamp::default(), Expect::Anything).await.map(drop)
    }

    fn keys(&self) -> (&str, &str) {
        (&self.key.partition, &self.key.sort_key)
    }

    fn seal_context(&self) -> String {
        format!("{}#{}", self.key.partition, self.key.sort_key)
    }

    async fn read(&self) -> Result<Option<StoredGrant>, PortError> {
        Ok(self.read_record().await?.and_then(|(_, held)| held))
    }

    /// Gives the record's revision, and its grant if it has one.
    async fn read_record(&self) -> Result<Option<(u64, Option<StoredGrant>)>, PortError> {
        let stored = self.services.table.get::<Record>(&self.key.partition, &self.key.sort_key).await?;
        let Some(stored) = stored else { return Ok(None) };
        // A grant that was encrypted under an earlier key counts as absent, so the person signs in again.
        let Ok(plain) = sealer(&self.services).await?.open(&stored.value.sealed_grant, &self.seal_context())
        else {
            return Ok(Some((stored.revision, None)));
        };
        let (leased_until, revision) = (stored.value.leased_until, stored.revision);
        Ok(Some((revision, Some(StoredGrant { grant: wire::decode(plain)?, leased_until, revision }))))
    }

    async fn write(
        &self,
        grant: &Grant,
        leased_until: Timestamp,
        expect: Expect,
    ) -> Result<Option<u64>, PortError> {
        let sealed_grant = sealer(&self.services).await?.seal(wire::encode(grant), &self.seal_context());
        self.services.table.put(self.keys(), &Record { sealed_grant, leased_until }, None, expect).await
    }
}

pub(super) async fn sealer(services: &Services) -> Result<Sealer, PortError> {
    Sealer::from_secrets(&*services.secrets).await.map_err(|error| PortError::bug("seal", error))
}
