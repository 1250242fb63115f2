//! The five Slack actions, as tools for the model.

use std::sync::Arc;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use threadline_slack::address::Address;
use threadline_slack::seam::SeamError;

use super::workspace::Workspaces;
use crate::{Output, SlackHandle, Tool, ToolContext, ToolError};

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

pub(super) fn tool(name: &str, workspaces: &Arc<Workspaces>) -> Option<Tool> {
    let workspaces = workspaces.clone();
    Some(match name {
        "slack_post_message" => action(
            name,
            "Post an extra message in this Slack thread. Your final answer is posted without this tool.",
            |post: Post, slack| async move { outcome(slack.post_message(post.text).await) },
        ),
        "slack_add_reaction" => action(
            name,
            "Add an emoji reaction to a message in this Slack conversation.",
            |react: React, slack| async move {
                let added = slack.add_reaction(&react.name, react.timestamp).await;
                outcome(added.map(|already_there| json!({ "already_there": already_there })))
            },
        ),
        "slack_update_message" => action(
            name,
            "Replace the text of one of your own messages in this Slack conversation.",
            |update: Update, slack| async move {
                outcome(slack.update_message(update.timestamp, update.text).await)
            },
        ),
        "slack_lookup_user" => {
            action(name, "Look up a Slack user's names and time zone.", |lookup: Lookup, slack| async move {
                outcome(slack.lookup_user(&lookup.user).await)
            })
        }
        "slack_upload_file" => action(
            name,
            "Share a file in this Slack thread: text that you give, or a file from the workspace.",
            move |input, slack| upload(workspaces.clone(), input, slack),
        )
        .keeps_files(),
        _ => return None,
    })
}

fn action<I, F>(
    name: &str,
    description: &str,
    act: impl Fn(I, SlackHandle) -> F + Send + Sync + 'static,
) -> Tool
where
    I: serde::de::DeserializeOwned + JsonSchema + 'static,
    F: Future<Output = Result<Output, ToolError>> + Send + 'static,
{
    let run = move |here: Here<I>, context: ToolContext| {
        let own = Address::of(context.session()).map(|address| address.channel);
        let elsewhere = here.channel.zip(own).is_some_and(|(named, own)| named != own);
        let acting = (!elsewhere).then(|| act(here.input, context.slack()));
        async move { acting.ok_or(SeamError::Rejected("only this conversation can be acted in".into()))?.await }
    };
    let label = threadline_protocol::text::name_in_words(name.trim_start_matches("slack_"));
    Tool::new(name, description, run).label(label).idempotent().erase()
}

async fn upload(workspaces: Arc<Workspaces>, input: Upload, slack: SlackHandle) -> Result<Output, ToolError> {
    let given = |field: Option<String>| field.filter(|text| !text.is_empty());
    let (name, content) = match (given(input.filename), given(input.content), given(input.path)) {
        (Some(name), Some(content), None) => (name, Bytes::from(content)),
        (name, None, Some(path)) => {
            let content = workspaces.open(&slack.context).await?.read(&path).await?;
            (name.unwrap_or_else(|| path.rsplit('/').next().unwrap_or_default().to_owned()), content)
        }
        _ => {
            return Err(
                SeamError::InvalidArgument("give either `path`, or `content` and `filename`".into()).into()
            );
        }
    };
    outcome(slack.upload_file(name, content, given(input.comment)).await)
}

fn outcome(result: Result<impl Serialize, SeamError>) -> Result<Output, ToolError> {
    match result {
        Ok(outcome) => Ok(Output::json(&outcome)?),
        Err(error @ SeamError::Transient(_)) => Err(ToolError::Transient(error.to_string())),
        Err(error) => Err(error.into()),
    }
}
