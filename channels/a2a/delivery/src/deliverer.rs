use async_trait::async_trait;
use serde_json::Value;
use threadline_a2a::{A2aConfig, A2aSettings, Address, Call, NAME, caller_of};
use threadline_a2a_wire::{AgentCard, Skill, Version};
use threadline_agent::ChannelSettings;
use threadline_channel::calls::{DeliveryError, answer};
use threadline_channel::delivery::{
    Connector, Deliverer, NewBatch, Services, SetupError, Thread, open_thread,
};
use threadline_channel::files::{Fetched, OutgoingFile, RemoteFile, UploadedFile};
use threadline_ports::{PortError, Table};
use threadline_protocol::{Audience, Principal, SessionId, Standing};

use crate::context::Context;
use crate::methods::Methods;
use crate::{files, store};

/// A2A, as the delivery function registers it.
pub struct A2aConnector;

#[async_trait]
impl Connector for A2aConnector {
    fn settings(&self) -> &'static dyn ChannelSettings {
        &A2aSettings
    }

    async fn connect(&self, services: Services) -> Result<Box<dyn Deliverer>, SetupError> {
        Ok(Box::new(A2aDeliverer { services }))
    }

    async fn forget(&self, threads: &Table, sessions: &[SessionId]) -> Result<(), PortError> {
        store::forget(threads, sessions.iter().filter_map(Address::of)).await
    }
}

struct A2aDeliverer {
    services: Services,
}

impl A2aDeliverer {
    /// Anyone can read the card, so it has the agent's name and description and nothing of its tools or skills.
    fn card(&self) -> Result<Option<Value>, DeliveryError> {
        let Services { agent, public_url, .. } = &self.services;
        let config = A2aConfig::of(agent);
        if !config.is_on() {
            return Ok(None);
        }
        let url = config.url.clone().or_else(|| public_url.as_ref()?.join(NAME).ok());
        let url =
            url.ok_or_else(|| DeliveryError::rejected("the card has no address: set `url` in [a2a]"))?;
        let name = agent.name.clone();
        let description = if agent.description.is_empty() { name.clone() } else { agent.description.clone() };
        let skill = Skill {
            id: "ask".into(),
            name: name.clone(),
            description: description.clone(),
            tags: vec!["general".into()],
        };
        let card = AgentCard {
            name,
            description,
            agent_version: env!("CARGO_PKG_VERSION").into(),
            url: url.into(),
            version: Version::V1_0,
            tenant: None,
            push_notifications: true,
            idempotent_send: true,
            skills: vec![skill],
        };
        Ok(Some(card.to_json()))
    }
}

#[async_trait]
impl Deliverer for A2aDeliverer {
    fn open(&self, batch: NewBatch) -> Option<Box<dyn Thread>> {
        Some(open_thread(
            Context { address: Address::of(&batch.session)?, services: self.services.clone() },
            batch,
        ))
    }

    async fn audience(&self, _: &SessionId) -> Audience {
        Audience::Private
    }

    /// It is the caller who reads the answer, whoever a hook has let the turn act as.
    async fn is_shared(&self, session: &SessionId) -> Result<bool, DeliveryError> {
        let address = Address::of(session).ok_or(DeliveryError::NoChannel)?;
        Ok(A2aConfig::of(&self.services.agent).standing(&address.caller) != Standing::Member)
    }

    async fn standing(&self, _: &SessionId, person: &Principal) -> Result<Standing, DeliveryError> {
        Ok(A2aConfig::of(&self.services.agent).standing(caller_of(person).unwrap_or_default()))
    }

    async fn fetch_file(&self, session: &SessionId, file: RemoteFile) -> Result<Fetched, DeliveryError> {
        files::fetch(&self.services, session, file).await
    }

    async fn send_file(
        &self,
        session: &SessionId,
        key: &str,
        file: OutgoingFile,
    ) -> Result<UploadedFile, DeliveryError> {
        files::send(&self.services, session, key, file).await
    }

    async fn answer(&self, call: Value) -> Result<String, serde_json::Error> {
        let services = &self.services;
        Ok(match serde_json::from_value(call)? {
            Call::Card => answer(self.card()),
            Call::Begin { caller, version, call } => {
                answer(Methods { services, caller: &caller, version }.begin(call).await.map_err(Into::into))
            }
            Call::Finish { version, ticket, waits } => {
                let methods = Methods { services, caller: &ticket.address.caller, version };
                answer(methods.finish(&ticket, waits).await.map_err(Into::into))
            }
        })
    }
}
