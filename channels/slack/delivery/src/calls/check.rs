//! The Slack check of `threadline doctor`. It makes the calls that a turn makes, with this function's own
//! token and network.

use bytes::Bytes;
use serde_json::{Value, json};
use threadline_channel::Message;
use threadline_channel::card::{CardState, CardView, Tally, TaskStatus, TaskView};
use threadline_channel::delivery::ApiError;
use threadline_ports::{Finding, random_token};
use threadline_protocol::{
    Audience, Request, RequestId, RequestKind, SessionId, Status, TaskId, TaskOutcome, TurnId,
};
use threadline_slack::address::Bot;
use threadline_slack::outbound;

use crate::api::{Client, Marker, Slack, metadata};
use crate::installations;
use crate::thread::status_call;

const OPENING: &str = "Checking that everything works here. This thread is deleted in a moment.";
const FILE_NAME: &str = "check.txt";
const FILE_CONTENT: &[u8] = b"This file is deleted in a moment.\n";

/// Without a channel, nothing is posted.
pub(super) async fn run(
    client: &Client,
    endpoint: String,
    installation: Option<String>,
    channel: Option<String>,
) -> Vec<Finding> {
    let (bot, user) = match identify(client, endpoint, installation).await {
        Ok(found) => found,
        Err(problem) => return vec![Finding::new("call to Slack", Err::<&str, _>(problem))],
    };
    let api = client.slack(&bot);
    let mut findings = vec![Finding::new("blocks", validate_blocks(api, &bot, &user).await)];
    if let Some(channel) = channel {
        let mut trip = RoundTrip { client, api, channel, findings, posts: Vec::new(), file: None };
        trip.go(&user).await;
        trip.clean_up().await;
        findings = trip.findings;
    }
    findings
}

/// Gives the bot and its own user id.
async fn identify(
    client: &Client,
    endpoint: String,
    installation: Option<String>,
) -> Result<(Bot, String), String> {
    let bot = match installation {
        Some(installation) => Bot { endpoint, installation },
        None => (installations::only(&client.app, &endpoint).await.map_err(explain)?)
            .ok_or("the app is in several workspaces: name one with --team")?,
    };
    let user = installations::identity(&client.app, &bot).await.map_err(explain)?.user_id;
    Ok((bot, user))
}

fn explain(error: ApiError) -> String {
    let fix = match error.code() {
        Some("not_in_channel" | "channel_not_found") => ": invite the bot to the channel, and check its id",
        Some("missing_scope") => ": update the app from `threadline manifest --url`, and reinstall it",
        Some("is_archived" | "restricted_action") => ": choose a channel where the bot may post",
        _ if error.is_transient() => ": try again",
        _ => "",
    };
    format!("{error}{fix}")
}

/// The default card, which is one block for one task and another for several.
fn card(statuses: &[TaskStatus]) -> Message {
    let task = |(index, status): (usize, &TaskStatus)| TaskView {
        id: TaskId::new(format!("task_{index}")),
        title: "Check the card".into(),
        agent: None,
        status: status.clone(),
        summary: matches!(status, TaskStatus::Ended(_)).then(|| "It works.".into()),
        elapsed_ms: 1000,
    };
    let view = CardView {
        id: "threadline_check".into(),
        state: if statuses.contains(&TaskStatus::Working) { CardState::Working } else { CardState::Finished },
        audience: Audience::Public,
        tasks: statuses.iter().enumerate().map(task).collect(),
        unlisted: Tally::default(),
        actions: Vec::new(),
        elapsed_ms: 1000,
        stop: None,
    };
    let view = outbound::with_stop(view, &SessionId::new("check"), &TurnId::new("check"));
    outbound::card_message(&view).expect("there is a task")
}

fn cards() -> [Message; 2] {
    let done = TaskStatus::Ended(TaskOutcome::Completed);
    [card(&[TaskStatus::Working]), card(&[done.clone(), done])]
}

fn approval(bot: &Bot, user: &str) -> Message {
    let kind =
        RequestKind::Approval { tool: "check".into(), title: "Check".into(), input: json!({ "a": 1 }) };
    let request = Request::new(RequestId::new("check"), kind, bot.principal(user));
    outbound::prompt(&SessionId::new("check"), &request).message
}

async fn validate_blocks(api: Slack<'_>, bot: &Bot, user: &str) -> Result<String, String> {
    let [one, several] = cards();
    let samples = [
        ("a task's card", one),
        ("the card of several tasks", several),
        ("an approval", approval(bot, user)),
    ];
    for (name, Message { blocks, .. }) in samples {
        match api.call("blocks.validate", &json!({ "blocks": blocks })).await {
            Ok(_) => {}
            Err(ApiError::Refused(code)) if code == "invalid_blocks" => {
                return Err(format!("Slack finds {name} invalid: please report this to Threadline"));
            }
            Err(ApiError::Refused(code)) => {
                return Ok(format!("not checked, since Slack refuses to ({code})"));
            }
            Err(error) => return Err(explain(error)),
        }
    }
    Ok("Slack finds the cards and an approval valid".into())
}

struct RoundTrip<'a> {
    client: &'a Client,
    api: Slack<'a>,
    channel: String,
    findings: Vec<Finding>,
    /// The `ts` of each message to delete, the thread's root first.
    posts: Vec<String>,
    file: Option<String>,
}

impl RoundTrip<'_> {
    /// A step that fails stops no other, so that one run shows all that is wrong.
    async fn go(&mut self, user: &str) {
        let root = self.post(None, &random_token(), json!({ "text": OPENING })).await;
        self.findings
            .push(Finding::new("post", root.as_ref().map(|_| format!("began a thread in {}", self.channel))));
        let Ok(root) = root else { return };

        let status = self.show_status(&root).await;
        let card = self.show_card(&root).await;
        let upload = self.upload(&root).await;
        let key = random_token();
        let reply = self.post(Some(&root), &key, json!({ "markdown_text": "A **reply**." })).await;
        let look_up = self.look_up(&root, reply.is_ok().then_some(&key), user).await;
        let reply = reply.map(|_| "posted in Markdown");
        let steps =
            [("status", status), ("card", card), ("upload", upload), ("reply", reply), ("look-up", look_up)];
        self.findings.extend(steps.map(|(step, outcome)| Finding::new(step, outcome)));
    }

    async fn call(&self, method: &str, arguments: Value) -> Result<Value, String> {
        self.api.call(method, &arguments).await.map_err(|error| format!("{method}: {}", explain(error)))
    }

    async fn post(&mut self, root: Option<&str>, key: &str, content: Value) -> Result<String, String> {
        let posted =
            self.api.post(&self.channel, root, metadata(key, None), content).await.map_err(explain)?;
        let ts = posted["ts"].as_str().ok_or("Slack did not say what it posted")?;
        Ok(self.posts.push_mut(ts.to_owned()).clone())
    }

    async fn show_status(&self, root: &str) -> Result<&'static str, String> {
        let show_and_clear = async |api| {
            for status in [Status::Working("Checking...".into()), Status::Idle] {
                let (method, arguments) = status_call(api, &status, &self.channel, root);
                self.call(method, arguments).await?;
            }
            Ok::<_, String>(())
        };
        let chosen = self.client.config().status_api;
        let Err(problem) = show_and_clear(chosen).await else { return Ok("shown and cleared") };
        show_and_clear(chosen.other()).await.map_err(|_| problem)?;
        Ok("shown and cleared, by the API that status_api does not name")
    }

    async fn show_card(&mut self, root: &str) -> Result<&'static str, String> {
        let [first, last] = cards();
        let ts = self.post(Some(root), &random_token(), json!(first)).await?;
        let update = json!({ "channel": self.channel, "ts": ts, "text": last.text, "blocks": last.blocks });
        self.call("chat.update", update).await.map(|_| "posted and updated")
    }

    async fn upload(&mut self, root: &str) -> Result<&'static str, String> {
        let id =
            self.api.stage_file(FILE_NAME, Bytes::from_static(FILE_CONTENT), None).await.map_err(explain)?;
        self.api.share_file(&id, FILE_NAME, &self.channel, Some(root), None).await.map_err(explain)?;
        self.file = Some(id.clone());

        let info = self.call("files.info", json!({ "file": id })).await?;
        let url = info["file"]["url_private_download"].as_str().and_then(|url| url.parse().ok());
        let url = url.ok_or("Slack gives no address to download the file from")?;
        match self
            .api
            .download(&url, 1 << 20)
            .await
            .map_err(|error| format!("download: {}", explain(error)))?
        {
            content if content == FILE_CONTENT => Ok("shared a file, and read it back"),
            _ => Err("the file came back changed: check that the app has files:read".into()),
        }
    }

    /// Finding a post again by its key is what keeps a reply from appearing twice.
    async fn look_up(&self, root: &str, key: Option<&str>, user: &str) -> Result<&'static str, String> {
        self.call("conversations.info", json!({ "channel": self.channel })).await?;
        self.call("users.info", json!({ "user": user })).await?;
        let key = key.ok_or("there is no reply to look for")?;
        match self.api.find_post(&self.channel, Some(root), None, Marker::Key(key)).await.map_err(explain)? {
            Some(_) => Ok("found the channel, a user and the reply"),
            None => {
                Err("the reply cannot be found again: check that the app has this channel's history scope"
                    .into())
            }
        }
    }

    async fn clean_up(&mut self) {
        let Some(root) = self.posts.first().cloned() else { return };
        let mut problems = Vec::new();
        if let Some(id) = &self.file {
            // Slack makes a message for a shared file, and leaves it behind when the file goes.
            let share = self.api.find_post(&self.channel, Some(&root), None, Marker::File(id)).await;
            self.posts.extend(share.ok().flatten().and_then(|share| share["ts"].as_str().map(str::to_owned)));
            problems.extend(self.call("files.delete", json!({ "file": id })).await.err());
        }
        // The root goes last, or Slack would keep a placeholder for it.
        for ts in self.posts.iter().rev() {
            match self.api.call("chat.delete", &json!({ "channel": self.channel, "ts": ts })).await {
                Err(error) if error.code() != Some("message_not_found") => {
                    problems.push(format!("chat.delete: {error}"))
                }
                _ => {}
            }
        }
        problems.dedup();
        let outcome = match problems.as_slice() {
            [] => Ok("deleted the thread and the file"),
            _ => Err(format!("{}: delete what is left of the thread yourself", problems.join("; "))),
        };
        self.findings.push(Finding::new("clean-up", outcome));
    }
}
