//! Slack's tools for the model: five that act in the session's own thread, and three that read.

use bytes::Bytes;
use futures::FutureExt;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use threadline_channel::calls::DeliveryError;
use threadline_channel::tools::{ChannelCall, ChannelTool, ReadFile, ToolError, input_schema};
use threadline_protocol::text::name_in_words;

use crate::SlackHandle;
use crate::address::Address;
use crate::reading::{ChannelRef, Period, Permalink, Transcript};

// The model is offered no destination. If it invents one, that is refused rather than ignored,
// or it would believe that it had acted there.
#[derive(Deserialize, JsonSchema)]
struct Here<I> {
    #[serde(flatten)]
    input: I,
    #[serde(default, alias = "channel_id")]
    #[schemars(skip)]
    channel: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Post {
    /// The message, in Markdown.
    text: String,
}

#[derive(Deserialize, JsonSchema)]
struct React {
    /// The emoji's name, such as `eyes`.
    name: String,
    /// The `ts` of a message in this conversation.
    timestamp: String,
}

#[derive(Deserialize, JsonSchema)]
struct Update {
    /// The `ts` of one of your own messages in this conversation.
    timestamp: String,
    /// The new text, in Markdown.
    text: String,
}

#[derive(Deserialize, JsonSchema)]
struct Lookup {
    /// A user id, such as `U012AB3CD`.
    user: String,
}

#[derive(Deserialize, JsonSchema)]
struct Upload {
    /// The name that people see. Needed with `content`.
    filename: Option<String>,
    /// The file's text. Give this or `path`.
    content: Option<String>,
    /// A file in the workspace.
    path: Option<String>,
    /// A message to go with the file.
    comment: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct ReadChannel {
    /// A public channel's id or name. Leave it out for this conversation's channel.
    #[serde(alias = "channel_id")]
    channel: Option<String>,
    /// An RFC 3339 time with its offset, or a date in UTC. Leave it out for the latest 200 messages.
    since: Option<String>,
    /// Like `since`. A date includes that whole day.
    until: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct ReadThread {
    /// A Slack link to any message in the thread.
    link: String,
    /// Leaves out replies from before this RFC 3339 time.
    since: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Search {
    /// Keywords or a question, without formatting.
    query: String,
}

pub(crate) fn named(name: &str) -> Option<ChannelTool> {
    Some(match name {
        "slack_post_message" => action(
            name,
            "Post an extra message in this Slack thread. Your final answer is posted without this tool.",
            |post: Post, slack, _| async move { outcome(slack.post_message(post.text).await) },
        ),
        "slack_add_reaction" => action(
            name,
            "Add an emoji reaction to a message in this Slack conversation.",
            |react: React, slack, _| async move {
                let added = slack.add_reaction(&react.name, react.timestamp).await;
                outcome(added.map(|already_there| json!({ "already_there": already_there })))
            },
        ),
        "slack_update_message" => action(
            name,
            "Replace the text of one of your own messages in this Slack conversation.",
            |update: Update, slack, _| async move {
                outcome(slack.update_message(update.timestamp, update.text).await)
            },
        ),
        "slack_lookup_user" => action(
            name,
            "Look up a Slack user's names and time zone.",
            |lookup: Lookup, slack, _| async move { outcome(slack.lookup_user(&lookup.user).await) },
        ),
        "slack_upload_file" => ChannelTool {
            sends_files: true,
            ..action(
                name,
                "Share a file in this Slack thread: text that you give, or a file from the workspace.",
                upload,
            )
        },
        "slack_read_channel" => reader(
            "Read a channel",
            "Read a Slack channel over a period, with threads, authors and links. If the result is not \
             `complete`, follow its notes or say what is missing.",
            |input: ReadChannel, slack| async move {
                let channel = given(input.channel).as_deref().map(ChannelRef::parse).transpose()?;
                let period = Period::parse(given(input.since).as_deref(), given(input.until).as_deref())?;
                slack.read_channel(channel, period).await
            },
        ),
        "slack_read_thread" => reader(
            "Read a thread",
            "Read a Slack thread by its link.",
            |input: ReadThread, slack| async move {
                let since = Period::parse(given(input.since).as_deref(), None)?.since;
                slack.read_thread(Permalink::parse(&input.link)?, since).await
            },
        ),
        "slack_search" => reader(
            "Search Slack",
            "Search the messages in Slack's public channels. Give the links of those that you rely on.",
            |input: Search, slack| async move { slack.search(input.query).await },
        ),
        _ => return None,
    })
}

fn reader<I, F>(label: &str, description: &'static str, read: fn(I, SlackHandle) -> F) -> ChannelTool
where
    I: DeserializeOwned + JsonSchema + Send + 'static,
    F: Future<Output = Result<Transcript, DeliveryError>> + Send + 'static,
{
    let run = move |input: Value, call: ChannelCall| async move {
        let input: I = serde_json::from_value(input)?;
        let transcript = read(input, SlackHandle::new(call.host)).await.map_err(tool_error)?;
        Ok::<_, ToolError>(transcript.to_json_text()?)
    };
    ChannelTool {
        description,
        label: label.to_owned(),
        input_schema: input_schema::<I>(),
        sends_files: false,
        run: Box::new(move |input, call| run(input, call).boxed()),
    }
}

fn action<I, F>(name: &str, description: &'static str, act: fn(I, SlackHandle, ReadFile) -> F) -> ChannelTool
where
    I: DeserializeOwned + JsonSchema + Send + 'static,
    F: Future<Output = Result<String, ToolError>> + Send + 'static,
{
    let run = move |input: Value, ChannelCall { host, read_file }| async move {
        let here: Here<I> = serde_json::from_value(input)?;
        let own = Address::of(host.session()).map(|address| address.channel);
        if here.channel.zip(own).is_some_and(|(named, own)| named != own) {
            return Err(DeliveryError::rejected("only this conversation can be acted in").into());
        }
        act(here.input, SlackHandle::new(host), read_file).await
    };
    ChannelTool {
        description,
        label: name_in_words(name.trim_start_matches("slack_")),
        input_schema: input_schema::<Here<I>>(),
        sends_files: false,
        run: Box::new(move |input, call| run(input, call).boxed()),
    }
}

async fn upload(input: Upload, slack: SlackHandle, read_file: ReadFile) -> Result<String, ToolError> {
    let (name, content) = match (given(input.filename), given(input.content), given(input.path)) {
        (Some(name), Some(content), None) => (name, Bytes::from(content)),
        (name, None, Some(path)) => {
            let content = read_file(path.clone()).await?;
            (name.unwrap_or_else(|| path.rsplit('/').next().unwrap_or_default().to_owned()), content)
        }
        _ => {
            return Err(DeliveryError::invalid("give either `path`, or `content` and `filename`").into());
        }
    };
    outcome(slack.upload_file(name, content, given(input.comment)).await)
}

/// Some models send an empty string for an argument that they mean to leave out.
fn given(field: Option<String>) -> Option<String> {
    field.filter(|text| !text.is_empty())
}

fn outcome(result: Result<impl Serialize, DeliveryError>) -> Result<String, ToolError> {
    Ok(serde_json::to_string(&result.map_err(tool_error)?)?)
}

fn tool_error(error: DeliveryError) -> ToolError {
    match error {
        DeliveryError::Transient(_) => ToolError::Transient(error.to_string()),
        error => error.into(),
    }
}
