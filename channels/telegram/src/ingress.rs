use async_trait::async_trait;
use bytes::Bytes;
use http::{Method, Request};
use secrecy::ExposeSecret;
use serde_json::Value;
use subtle::ConstantTimeEq;
use threadline_channel::ingress::{Receiver, Refusal, Services, Verified, header};
use threadline_ports::SecretHolders;
use threadline_protocol::digest;

use crate::address::SECRETS;
use crate::{Migration, NAME, Update, UpdateKind};

/// Carries the secret that was given to `setWebhook`.
pub const SECRET_HEADER: &str = "x-telegram-bot-api-secret-token";

/// Compares the header with the webhook's secret in constant time.
fn is_authentic(secret: &str, header: &[u8]) -> bool {
    !secret.is_empty() && bool::from(secret.as_bytes().ct_eq(header))
}

/// Telegram, as ingress registers it.
pub struct TelegramReceiver;

#[async_trait]
impl Receiver for TelegramReceiver {
    fn name(&self) -> &'static str {
        NAME
    }

    fn secrets(&self) -> SecretHolders {
        SECRETS
    }

    fn route(&self, path: &[&str]) -> Option<Method> {
        (path == [NAME]).then_some(Method::POST)
    }

    async fn receive(
        &self,
        _: &[&str],
        request: &Request<Bytes>,
        services: &Services,
    ) -> Result<Verified, Refusal> {
        let secret = services.secret("TELEGRAM_WEBHOOK_SECRET".to_owned()).await?;
        if !is_authentic(secret.expose_secret(), header(request, SECRET_HEADER).as_bytes()) {
            return Err(Refusal::Unverified("the secret token does not match the webhook's".to_owned()));
        }
        let malformed = || Refusal::Malformed("the body is not a JSON object with an update_id".to_owned());
        let json: Value = threadline_protocol::json::read(request.body()).map_err(|_| malformed())?;
        let update = Update::read(&json).ok_or_else(malformed)?;
        let migrated_to = Migration::read(&json).map(|migration| migration.to);
        if update.kind == UpdateKind::Other && migrated_to.is_none() {
            return Ok(Verified::Done("a kind of update that is not used"));
        }
        let dedup = digest(&[NAME, &update.id.to_string()]);
        let address = update.address().or(migrated_to);
        let group = address.map_or_else(|| dedup.clone(), |address| address.session().group());
        Ok(Verified::Store { endpoint: String::new(), group, dedup, json })
    }
}
