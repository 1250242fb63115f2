//! A caller's [`Work`], in admit's terms.

use std::sync::Arc;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};
use threadline_a2a_wire::{Content, Message, Part};
use threadline_agent::Agent;
use threadline_channel::admit::facts::{self, Readership};
use threadline_channel::admit::{
    Admit, Admitter, Arrival, Home, NO_ACCESS, NewMessage, StartError, Trigger, attributes,
};
use threadline_channel::files::RemoteFile;
use threadline_channel::hooks::IncomingMessage;
use threadline_ports::PortError;
use threadline_protocol::{
    AccountId, Audience, InputBody, InputKey, MessageId, Origin, Post, SessionId, Standing, Target, TurnId,
};
use url::Url;

use crate::{A2aConfig, Action, Address, LABEL, ReplyTo, Work, principal};

/// Ends a task, or leaves its request open, when a hook has dropped the caller's message.
pub const DROP_NOTICE: &str = "The agent did not accept this message.";
/// Ends a task that was cancelled before it had a turn to report that.
pub const CANCEL_NOTICE: &str = "The task was cancelled.";
/// Starts the `url` of a file whose bytes came with the message. They follow, in Base64.
pub const INLINE_FILE_PREFIX: &str = "data:;base64,";

pub(crate) struct A2aAdmitter {
    pub(crate) agent: Arc<Agent>,
}

#[async_trait]
impl Admitter for A2aAdmitter {
    async fn read(&self, _: &str, json: &Value, blank: Trigger, admit: &dyn Admit) -> Result<(), PortError> {
        let Ok(Work { address, task, action, message }) = Work::deserialize(json) else { return Ok(()) };
        let (session, message) = (address.session(), message.unwrap_or_default());
        let trigger = Trigger {
            key: InputKey::new(format!("task:{task}")),
            principal: principal(&address.caller),
            // With any other origin, a message would steer the caller's running turn or answer its question,
            // and the word `stop` would end it. Each task must be a turn of its own.
            origin: Origin::Proactive,
            is_outsider: A2aConfig::of(&self.agent).standing(&address.caller) != Standing::Member,
            home: Home::Session(session.clone()),
            audience: Audience::Private,
            mentions_bot: true,
            expects_answer: true,
            reply_to: Some(ReplyTo { task: &task, answer: None }.encode()),
            ..blank
        };
        match action {
            Action::Start => {
                admit.take(Arrival::Message(Box::new(new_message(trigger, &address, &task, &message)))).await
            }
            Action::Answer { key, request, choice } => {
                let reply_to = Some(ReplyTo { task: &task, answer: Some(&key) }.encode());
                let trigger = Trigger { key: InputKey::new(format!("answer:{key}")), reply_to, ..trigger };
                // Only a message can carry files.
                let arrival = match new_message(trigger, &address, &key, &message) {
                    NewMessage { trigger, files, .. } if files.is_empty() => {
                        Arrival::Answer { trigger, session, request, choice, raw: json!(message) }
                    }
                    with_files => {
                        Arrival::Message(Box::new(NewMessage { replies_to: Some(request), ..with_files }))
                    }
                };
                admit.take(arrival).await
            }
            Action::Cancel { has_started } => {
                let turn = TurnId::of(&session, &trigger.key);
                // Delivery has checked whose task it is.
                let trigger =
                    Trigger { key: InputKey::new(format!("cancel:{task}")), is_outsider: false, ..trigger };
                // A message that may still wait behind another task has no turn to stop. Deleting it ends
                // it either way.
                let input = match has_started {
                    true => trigger.stop(Some(turn)),
                    false => trigger.input(InputBody::Delete(MessageId::new(task))),
                };
                admit.take(Arrival::Input { session, input, trace: trigger.trace.clone() }).await?;
                if !has_started {
                    admit.take(Arrival::Whisper(trigger, CANCEL_NOTICE.to_owned())).await?;
                }
                Ok(())
            }
        }
    }

    async fn resolve(
        &self,
        _: &Target,
        _: &InputKey,
        _: Option<&AccountId>,
    ) -> Result<SessionId, StartError> {
        Err(StartError::Invalid("an A2A caller cannot be written to first".to_owned()))
    }

    /// Only a person's turn can set a reminder, so no caller has one.
    async fn readmit(&self, _: &SessionId, _: Trigger) -> Result<Trigger, StartError> {
        Err(StartError::Invalid(NO_ACCESS.to_owned()))
    }

    fn drop_notice(&self) -> Option<&'static str> {
        Some(DROP_NOTICE)
    }
}

/// A message's text and data parts, as the model reads them.
pub fn words_of(message: &Message) -> String {
    let words = message.parts.iter().filter_map(|part| match &part.content {
        Content::Text(text) => Some(text.clone()),
        Content::Data(data) => Some(data.to_string()),
        Content::Raw(_) | Content::Url(_) => None,
    });
    words.collect::<Vec<_>>().join("\n\n").trim().to_owned()
}

/// `id` is the task's, by which delivery knows the turn that the message opens.
fn new_message(trigger: Trigger, address: &Address, id: &str, message: &Message) -> NewMessage {
    let file = |(index, part): (usize, &Part)| {
        let (url, named) = match &part.content {
            Content::Raw(bytes) => (format!("{INLINE_FILE_PREFIX}{}", STANDARD.encode(bytes)), None),
            Content::Url(url) => (url.clone(), last_segment(url)),
            Content::Text(_) | Content::Data(_) => return None,
        };
        let name = part.filename.clone().or(named).unwrap_or_else(|| format!("file-{index}"));
        Some(RemoteFile {
            url: Some(url),
            media_type: part.media_type.clone(),
            ..RemoteFile::new(format!("{id}:{index}"), name)
        })
    };
    let files: Vec<_> = message.parts.iter().enumerate().filter_map(file).collect();
    let attributes = attributes([("sender", Some(trigger.principal.as_str()))]);
    let mut post = Post { id: MessageId::new(id), attributes, text: words_of(message) };
    facts::set_time(&mut post, trigger.at);
    facts::set_readers(&mut post, if trigger.is_outsider { Readership::Shared } else { Readership::Direct });
    let incoming = IncomingMessage {
        platform: LABEL,
        id: message.message_id.clone(),
        channel: address.context.clone(),
        user: address.caller.clone(),
        is_from_bot: false,
        text: post.text.clone(),
        words: post.text.clone(),
        file_names: files.iter().map(|file| file.name.clone()).collect(),
        raw: json!(message),
    };
    NewMessage {
        trigger,
        is_direct: true,
        may_follow: false,
        may_stop: false,
        cap: None,
        posted_at: None,
        post,
        incoming,
        replies_to: None,
        files,
        history: None,
    }
}

fn last_segment(url: &str) -> Option<String> {
    Url::parse(url).ok()?.path_segments()?.next_back().filter(|name| !name.is_empty()).map(str::to_owned)
}
