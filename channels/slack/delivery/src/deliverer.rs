use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Value, json};
use threadline_agent::ChannelSettings;
use threadline_channel::calls::DeliveryError;
use threadline_channel::delivery::{Connector, Deliverer, NewBatch, Services, SetupError, open_thread};
use threadline_channel::files::{Fetched, OutgoingFile, RemoteFile, UploadedFile};
use threadline_ports::{Expiring, PortError, Table};
use threadline_protocol::{Audience, Principal, SessionId, Standing};
use threadline_slack::SlackSettings;
use threadline_slack::address::{Address, Bot, is_id, user_of};
use threadline_slack::calls::not_a_slack_session;
use threadline_slack::calls::{Action, ActionOutcome};

use crate::api::{Client, directory};
use crate::installations::App;
use crate::thread::{SlackThread, StatusMemory};
use crate::{calls, state};

/// Slack, as the delivery function registers it.
pub struct SlackConnector;

#[async_trait]
impl Connector for SlackConnector {
    fn settings(&self) -> &'static dyn ChannelSettings {
        &SlackSettings
    }

    async fn connect(&self, services: Services) -> Result<Box<dyn Deliverer>, SetupError> {
        let client = Arc::new(Client::new(App::new(&services).await?));
        Ok(Box::new(SlackDeliverer {
            client,
            services,
            statuses: Arc::default(),
            streaming_paused: Arc::default(),
        }))
    }

    fn locating_fields(&self) -> &'static [&'static str] {
        &["root_ts", "root_key", "opening_ts", "last_post_ts", "title"]
    }

    async fn forget(&self, threads: &Table, sessions: &[SessionId]) -> Result<(), PortError> {
        for session in sessions {
            state::forget_alias(threads, session).await?;
        }
        Ok(())
    }
}

struct SlackDeliverer {
    client: Arc<Client>,
    services: Services,
    statuses: Arc<StatusMemory>,
    streaming_paused: Arc<Expiring<Bot, ()>>,
}

#[async_trait]
impl Deliverer for SlackDeliverer {
    fn open(&self, batch: NewBatch) -> Option<Box<dyn threadline_channel::delivery::Thread>> {
        let thread = SlackThread {
            address: Address::of(&batch.session)?,
            client: self.client.clone(),
            rendering: self.services.rendering.clone(),
            statuses: self.statuses.clone(),
            streaming_paused: self.streaming_paused.clone(),
        };
        Some(open_thread(thread, batch))
    }

    async fn audience(&self, session: &SessionId) -> Audience {
        match Address::of(session) {
            Some(Address { bot, channel, .. }) => self.client.slack(&bot).audience(&channel).await,
            None => Audience::Unknown,
        }
    }

    async fn is_shared(&self, session: &SessionId) -> Result<bool, DeliveryError> {
        let Address { bot, channel, .. } = Address::of(session).ok_or_else(not_a_slack_session)?;
        Ok(directory::is_shared(&self.client, &bot, &channel).await?)
    }

    async fn standing(&self, session: &SessionId, person: &Principal) -> Result<Standing, DeliveryError> {
        match Address::of(session).zip(user_of(person)) {
            Some((address, user)) => Ok(directory::standing(&self.client, &address.bot, user).await?),
            // A principal that is not a Slack user can only have come from the author's own hook, which
            // vouches for it.
            None => Ok(Standing::Member),
        }
    }

    /// The answer is never cached, so that someone who has left a group can no longer approve.
    async fn group_members(&self, session: &SessionId, group: &str) -> Result<Vec<Principal>, DeliveryError> {
        if !is_id(group) {
            return Err(DeliveryError::invalid("a user group is named by its id, such as S0123ABCD"));
        }
        let bot = Address::of(session).ok_or_else(not_a_slack_session)?.bot;
        let answer =
            self.client.slack(&bot).call("usergroups.users.list", &json!({ "usergroup": group })).await?;
        let users = answer["users"].as_array().into_iter().flatten();
        Ok(users.filter_map(|user| Some(bot.principal(user.as_str()?))).collect())
    }

    async fn fetch_file(&self, session: &SessionId, file: RemoteFile) -> Result<Fetched, DeliveryError> {
        calls::attachments::fetch(&self.client, &*self.services.blobs, session, file).await
    }

    async fn send_file(
        &self,
        session: &SessionId,
        key: &str,
        file: OutgoingFile,
    ) -> Result<UploadedFile, DeliveryError> {
        let action = Action::UploadFile { name: file.name, blob: file.blob, comment: file.comment };
        match calls::actions::perform(&self.client, &*self.services.blobs, session, key, action).await? {
            ActionOutcome::File(file) => Ok(file),
            _ => Err(DeliveryError::rejected("this key was used for another kind of action")),
        }
    }

    async fn answer(&self, call: Value) -> Result<String, serde_json::Error> {
        Ok(calls::handle(&self.client, &self.services, serde_json::from_value(call)?).await)
    }
}
