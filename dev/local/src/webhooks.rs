//! What `deploy` does for webhooks on AWS, and a sender for trying one out.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use http::{Request, Response};
use parking_lot::RwLock;
use secrecy::SecretString;
use threadline_ports::webhook::{Verifier, setting_name};
use threadline_ports::{PortError, SecretMap, Secrets, random_token};

use crate::Runtime;

/// The current agent's webhook settings, which change when it is reloaded.
#[derive(Clone, Default)]
pub(crate) struct WebhookSettings(Arc<RwLock<BTreeMap<String, String>>>);

impl WebhookSettings {
    pub(crate) fn replace(&self, settings: Vec<(String, String)>) {
        *self.0.write() = settings.into_iter().collect();
    }

    fn get(&self, name: &str) -> Option<String> {
        self.0.read().get(name).cloned()
    }
}

pub(crate) struct IngressSecrets {
    pub(crate) fixed: SecretMap,
    pub(crate) webhooks: WebhookSettings,
}

#[async_trait]
impl Secrets for IngressSecrets {
    async fn get(&self, name: &str) -> Result<Option<SecretString>, PortError> {
        match self.webhooks.get(name) {
            Some(value) => Ok(Some(value.into())),
            None => self.fixed.get(name).await,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum FireError {
    #[error("There is no webhooks/{0}.md.")]
    Unknown(String),
    #[error("The webhook's secret {0} is not set, or cannot be sent in a header. Put it in .env.")]
    NoSecret(String),
}

impl Runtime {
    /// Signs `payload` as the webhook's sender would sign a new event, and gives ingress's answer to it.
    pub async fn fire_webhook(&self, name: &str, payload: Bytes) -> Result<Response<String>, FireError> {
        let agent = self.agent();
        let webhook = agent.webhook(name).ok_or_else(|| FireError::Unknown(name.to_owned()))?;
        let no_secret = || FireError::NoSecret(webhook.secret.clone());
        let setting = self.webhook_settings().get(&setting_name(name));
        let verifier = setting.and_then(|setting| Verifier::parse(&setting).ok()).ok_or_else(no_secret)?;
        let headers = verifier.sign(&random_token(), &payload, self.local().clock.now());
        let request = Request::post(format!("/webhooks/{}", webhook.name));
        let request = headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));
        Ok(self.ingress().handle(request.body(payload).map_err(|_| no_secret())?).await)
    }
}
