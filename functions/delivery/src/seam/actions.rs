//! The five Slack actions. The bot, channel and thread come from the session, and no argument can change them.

use std::iter::successors;
use std::time::Duration;

use serde_json::{Value, json};
use threadline_aws::TRANSIENT_PREFIX;
use threadline_protocol::text::utf16_len;
use threadline_protocol::{BlobKey, SessionId};
use threadline_slack::address::{Address, Bot, Thread, is_id};
use threadline_slack::outbound::{Broadcasts, escape_mrkdwn, is_managed, safe_markdown};
use threadline_slack::seam::{Action, ActionOutcome, MessageRef, SeamError, UploadedFile, User};

use super::attachments::FILE_MAX_BYTES;
use super::history::instant;
use super::once::Once;
use super::{invalid, locate, rejected, unavailable};
use crate::slack::{Slack, Sought, metadata};
use crate::{ApiError, Delivery, installations, thread};

const MARKDOWN_MAX_UNITS: usize = 12_000;
const COMMENT_MAX_UNITS: usize = 4000;
const NAME_MAX_BYTES: usize = 255;
/// A tool can run before its turn's first event has left the queue. About a second and a half in all.
const FIRST_EVENT_WAITS_MS: [u64; 7] = [10, 25, 50, 100, 200, 400, 800];

pub(super) async fn perform(
    delivery: &Delivery,
    session: &SessionId,
    key: &str,
    action: Action,
) -> Result<ActionOutcome, SeamError> {
    let here = Conversation::of(delivery, session).await?;
    match action {
        Action::PostMessage { markdown } => here.post(key, &markdown).await,
        Action::AddReaction { name, timestamp } => here.react(&name, timestamp.trim()).await,
        Action::UpdateMessage { timestamp, markdown } => here.update(timestamp.trim(), &markdown).await,
        Action::LookupUser { user } => here.look_up(&user).await,
        Action::UploadFile { name, blob, comment } => {
            here.upload(key, name.trim(), &blob, comment.as_deref()).await
        }
    }
}

struct Conversation<'a> {
    delivery: &'a Delivery,
    session: &'a SessionId,
    bot: Bot,
    channel: String,
    root_ts: String,
    last_post_ts: Option<String>,
    opening_ts: Option<String>,
}

impl<'a> Conversation<'a> {
    async fn of(delivery: &'a Delivery, session: &'a SessionId) -> Result<Self, SeamError> {
        let Address { bot, channel, thread } = Address::of(session).ok_or(SeamError::NotASlackSession)?;
        let mut waits = FIRST_EVENT_WAITS_MS.into_iter();
        loop {
            let facts = thread::facts(&delivery.ports.threads, &session.root()).await.map_err(unavailable)?;
            let root_ts = match &thread {
                Thread::Under(ts) => Some(ts.clone()),
                Thread::Unanchored(_) => facts.root_ts,
            };
            match root_ts {
                Some(root_ts) if facts.reached => {
                    return Ok(Self {
                        delivery,
                        session,
                        bot,
                        channel,
                        root_ts,
                        last_post_ts: facts.last_post_ts,
                        opening_ts: facts.opening_ts,
                    });
                }
                None if facts.turn_seen && facts.reached => {
                    return Err(rejected("this conversation has no thread yet"));
                }
                _ if facts.turn_seen => return Err(SeamError::NotASlackSession),
                _ => {}
            }
            let wait = waits
                .next()
                .ok_or_else(|| SeamError::Transient("the turn has not reached Slack yet".into()))?;
            tokio::time::sleep(Duration::from_millis(wait)).await;
        }
    }

    fn slack(&self) -> Slack<'_> {
        self.delivery.slack(&self.bot)
    }

    fn reference(&self, timestamp: &str) -> ActionOutcome {
        ActionOutcome::Message(MessageRef { channel: self.channel.clone(), timestamp: timestamp.to_owned() })
    }

    /// The arguments that a post and an update share.
    fn content(&self, markdown: &str) -> Result<Value, SeamError> {
        let config = &self.delivery.agent.slack;
        let safe = safe_markdown(markdown, Broadcasts::allowed_if(config.allow_broadcasts));
        if safe.trim().is_empty() || utf16_len(&safe) > MARKDOWN_MAX_UNITS {
            return Err(invalid(
                "a message must hold 1 to 12,000 characters; upload a longer text as a file",
            ));
        }
        Ok(json!({
            "channel": self.channel,
            "markdown_text": safe,
            "unfurl_links": config.unfurl_links,
            "unfurl_media": config.unfurl_links,
        }))
    }

    async fn message(&self, timestamp: &str) -> Result<Value, SeamError> {
        instant(timestamp)
            .ok_or_else(|| invalid("timestamp must be a message's ts, such as 1712345678.123456"))?;
        let found =
            locate::message(self.delivery, &self.bot, &self.channel, &self.root_ts, timestamp).await?;
        found.ok_or_else(|| rejected("no message of this conversation has that timestamp"))
    }

    async fn find(&self, once: &Once<'_>, sought: Sought<'_>) -> Result<Option<Value>, ApiError> {
        self.slack().find_post(&self.channel, Some(&self.root_ts), once.after_ts(), sought).await
    }

    async fn post(&self, key: &str, markdown: &str) -> Result<ActionOutcome, SeamError> {
        let mut arguments = self.content(markdown)?;
        let mut once = Once::begin(self.delivery, self.session, key, self.last_post_ts.clone()).await?;
        if let Some(outcome) = once.outcome() {
            return Ok(outcome);
        }
        let posted = |message: Value| {
            message["ts"]
                .as_str()
                .map(|ts| self.reference(ts))
                .ok_or_else(|| ApiError::Unclear("no ts".into()))
        };
        if once.was_tried()
            && let Some(message) = self.find(&once, Sought::Key(&once.key)).await?
        {
            return once.finish(posted(message)).await;
        }
        once.claim(None).await?;
        (arguments["thread_ts"], arguments["metadata"]) =
            (self.root_ts.as_str().into(), metadata(&once.key, None));
        let answer = self.slack().call("chat.postMessage", &arguments).await;
        once.finish(answer.and_then(posted)).await
    }

    async fn update(&self, timestamp: &str, markdown: &str) -> Result<ActionOutcome, SeamError> {
        let mut arguments = self.content(markdown)?;
        let message = self.message(timestamp).await?;
        if !installations::identity(self.delivery, &self.bot).await?.wrote(&message) {
            return Err(rejected("only the bot's own messages can be updated"));
        }
        if is_managed(&message) {
            return Err(rejected("a task card or a request cannot be updated"));
        }
        arguments["ts"] = timestamp.into();
        self.slack().call("chat.update", &arguments).await?;
        Ok(self.reference(timestamp))
    }

    async fn react(&self, name: &str, timestamp: &str) -> Result<ActionOutcome, SeamError> {
        let name = name.trim().trim_matches(':');
        if !(1..=NAME_MAX_BYTES).contains(&name.len()) || name.contains(char::is_whitespace) {
            return Err(invalid("name must be an emoji's name, such as eyes"));
        }
        // Slack rations look-ups, and these are the messages that are reacted to most.
        let known = [Some(&self.root_ts), self.opening_ts.as_ref(), self.last_post_ts.as_ref()];
        if !known.into_iter().flatten().any(|ts| ts == timestamp) {
            self.message(timestamp).await?;
        }
        let arguments = json!({ "channel": self.channel, "timestamp": timestamp, "name": name });
        match self.slack().call("reactions.add", &arguments).await {
            Ok(_) => Ok(ActionOutcome::Reaction { already_there: false }),
            Err(error) if error.code() == Some("already_reacted") => {
                Ok(ActionOutcome::Reaction { already_there: true })
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn look_up(&self, user: &str) -> Result<ActionOutcome, SeamError> {
        let id = user.trim().trim_matches(['<', '@', '>']);
        if !is_id(id) {
            return Err(invalid("user must be a Slack user id, such as U0123ABCD"));
        }
        let answer = self.slack().call("users.info", &json!({ "user": id })).await?;
        let (user, profile) = (&answer["user"], &answer["user"]["profile"]);
        let first = |values: &[&Value]| {
            values.iter().filter_map(|value| value.as_str()).find(|text| !text.is_empty()).map(str::to_owned)
        };
        Ok(ActionOutcome::User(User {
            id: id.to_owned(),
            display_name: first(&[&profile["display_name"], &profile["real_name"], &user["name"]])
                .unwrap_or_default(),
            real_name: first(&[&profile["real_name"], &user["real_name"]]).unwrap_or_default(),
            is_bot: user["is_bot"] == true,
            time_zone: first(&[&user["tz"]]),
        }))
    }

    /// A task works in its own workspace or in that of a session above it.
    fn owns(&self, blob: &BlobKey) -> bool {
        let sessions = successors(Some(self.session.clone()), |session| Some(session.parent()?.0));
        let mut prefixes = sessions.map(|session| session.blob_prefix()).chain([TRANSIENT_PREFIX.to_owned()]);
        let plain = |part: &str| is_id(part) && !part.starts_with('.');
        prefixes
            .any(|prefix| blob.as_str().strip_prefix(&prefix).is_some_and(|rest| rest.split('/').all(plain)))
    }

    async fn stage(&self, name: &str, blob: &BlobKey) -> Result<String, SeamError> {
        let bytes = self.delivery.ports.blobs.get(blob).await.map_err(unavailable)?;
        let bytes = bytes.ok_or_else(|| invalid("the file no longer exists"))?;
        if !(1..=FILE_MAX_BYTES).contains(&bytes.len()) {
            return Err(invalid("a file must hold 1 byte to 25 MB"));
        }
        Ok(self.slack().stage_file(name, bytes, None).await?)
    }

    async fn upload(
        &self,
        key: &str,
        name: &str,
        blob: &BlobKey,
        comment: Option<&str>,
    ) -> Result<ActionOutcome, SeamError> {
        if !self.owns(blob) {
            return Err(rejected("the file does not belong to this conversation"));
        }
        if !(1..=NAME_MAX_BYTES).contains(&name.len()) || name.contains(char::is_control) {
            return Err(invalid("a file's name must be one line of 1 to 255 bytes"));
        }
        if comment.is_some_and(|comment| utf16_len(comment) > COMMENT_MAX_UNITS) {
            return Err(invalid("a comment can hold up to 4,000 characters"));
        }
        let comment = comment.filter(|comment| !comment.trim().is_empty()).map(comment_mrkdwn);
        let mut once = Once::begin(self.delivery, self.session, key, self.last_post_ts.clone()).await?;
        if let Some(outcome) = once.outcome() {
            return Ok(outcome);
        }
        // Slack shares a file once, so staying with the staged one cannot show it twice.
        let id = match once.file().map(str::to_owned) {
            Some(id) => match self.find(&once, Sought::File(&id)).await? {
                Some(message) => return once.finish(Ok(uploaded(&id, &message))).await,
                None => id,
            },
            None => self.stage(name, blob).await?,
        };
        let is_repeat = once.was_tried();
        once.claim(Some(&id)).await?;
        let answer =
            self.slack().share_file(&id, name, &self.channel, Some(&self.root_ts), comment.as_deref()).await;
        let answer = match answer {
            // The earlier attempt used it up, and its message can take a while to appear.
            Err(error) if is_repeat && error.code() == Some("file_not_found") => Ok(Value::Null),
            answer => answer,
        };
        once.finish(answer.map(|answer| uploaded(&id, &answer))).await
    }
}

/// From anything that lists `files`.
fn uploaded(id: &str, holder: &Value) -> ActionOutcome {
    let file = holder["files"].as_array().into_iter().flatten().find(|file| file["id"] == id);
    let link = file.and_then(|file| file["permalink"].as_str()).map(str::to_owned);
    ActionOutcome::File(UploadedFile { id: id.to_owned(), link })
}

/// A file's comment is mrkdwn. Of its tokens, only a person's mention stays one.
fn comment_mrkdwn(comment: &str) -> String {
    let mut parts = comment.split("<@");
    let first = escape_mrkdwn(parts.next().unwrap_or_default());
    parts.fold(first, |done, part| match part.split_once('>') {
        Some((user, rest)) if is_id(user) => format!("{done}<@{user}>{}", escape_mrkdwn(rest)),
        _ => format!("{done}&lt;@{}", escape_mrkdwn(part)),
    })
}
