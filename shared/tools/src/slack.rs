use bytes::Bytes;
use threadline_protocol::{BlobKey, digest};
use threadline_slack::address::Address;
use threadline_slack::seam::{Action, ActionOutcome, Call, MessageRef, SeamError, UploadedFile, User};

use crate::ToolContext;
use crate::delivery::call_patiently;

/// Acts as the bot in the session's own conversation. The action travels, and the token stays with delivery.
///
/// A call's actions are numbered in the order that they start. A tool that runs again and takes the
/// same actions in the same order therefore posts and uploads nothing twice.
#[derive(Clone)]
pub struct SlackHandle {
    pub(crate) context: ToolContext,
}

impl SlackHandle {
    pub async fn post_message(&self, markdown: impl Into<String>) -> Result<MessageRef, SeamError> {
        self.message(Action::PostMessage { markdown: markdown.into() }).await
    }

    /// Only the bot's own messages in this conversation can be updated.
    pub async fn update_message(
        &self,
        timestamp: impl Into<String>,
        markdown: impl Into<String>,
    ) -> Result<MessageRef, SeamError> {
        self.message(Action::UpdateMessage { timestamp: timestamp.into(), markdown: markdown.into() }).await
    }

    /// Gives whether the reaction was already there. Colons around the name are optional.
    pub async fn add_reaction(&self, name: &str, timestamp: impl Into<String>) -> Result<bool, SeamError> {
        let action = Action::AddReaction { name: name.trim_matches(':').into(), timestamp: timestamp.into() };
        match self.act(self.next_key()?, action).await? {
            ActionOutcome::Reaction { already_there } => Ok(already_there),
            _ => Err(unexpected_outcome()),
        }
    }

    /// `user` is an id, bare or as a mention.
    pub async fn lookup_user(&self, user: &str) -> Result<User, SeamError> {
        let user = user.trim_start_matches("<@").trim_end_matches('>').to_owned();
        match self.act(self.next_key()?, Action::LookupUser { user }).await? {
            ActionOutcome::User(user) => Ok(user),
            _ => Err(unexpected_outcome()),
        }
    }

    pub async fn upload_file(
        &self,
        name: impl Into<String>,
        content: impl Into<Bytes>,
        comment: Option<String>,
    ) -> Result<UploadedFile, SeamError> {
        let key = self.next_key()?;
        let blobs = &self.context.services.blobs;
        let folder = format!("{}uploads/{}/", self.context.session().root().blob_prefix(), digest(&[&key]));
        let blob = BlobKey::new(format!("{folder}content"));
        if let Err(error) = blobs.put(&blob, content.into()).await {
            tracing::warn!(%error, "could not store a file to upload");
            return Err(SeamError::Transient("the file could not be stored".into()));
        }
        let outcome = self.act(key, Action::UploadFile { name: name.into(), blob, comment }).await;
        if let Err(error) = blobs.delete_prefix(&folder).await {
            tracing::warn!(%error, "could not remove an upload's copy");
        }
        match outcome? {
            ActionOutcome::File(file) => Ok(file),
            _ => Err(unexpected_outcome()),
        }
    }

    async fn message(&self, action: Action) -> Result<MessageRef, SeamError> {
        match self.act(self.next_key()?, action).await? {
            ActionOutcome::Message(message) => Ok(message),
            _ => Err(unexpected_outcome()),
        }
    }

    fn next_key(&self) -> Result<String, SeamError> {
        Address::of(self.context.session()).ok_or(SeamError::NotASlackSession)?;
        Ok(self.context.next_action_key())
    }

    async fn act(&self, key: String, action: Action) -> Result<ActionOutcome, SeamError> {
        let call = Call::Action { session: self.context.session().root(), key, action };
        call_patiently(&self.context, &call).await
    }
}

fn unexpected_outcome() -> SeamError {
    SeamError::Rejected("the delivery function answered for another kind of action".into())
}
