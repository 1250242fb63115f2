//! A person who talks to the agent in one Slack thread or Telegram chat.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use reqwest::RequestBuilder;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::report::millis;
use crate::system::System;
use crate::world::{
    BOT_USER, CHANNEL, Job, PERSON, Progress, SIGNING_SECRET, Script, envelope, signed_headers, unix_secs,
};

/// After this long, an answer counts as lost.
const PATIENCE: Duration = Duration::from_secs(90);
const ACKNOWLEDGE_TIMEOUT: Duration = Duration::from_secs(3);
/// Slack waits minutes between tries, which would only make the run longer.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Conversation<'a> {
    system: &'a System,
    place: Place,
    /// What the model must find in its next request, or the answer counts as wrong.
    expected: Vec<String>,
    /// These go with the next message.
    words: String,
    files: Vec<Value>,
}

enum Place {
    /// The root's `ts`, once there is one.
    Slack(Option<String>),
    Telegram(u64),
}

/// A message that was sent and acknowledged.
pub(crate) struct Turn<'a> {
    system: &'a System,
    job: Arc<Job>,
    pub sent: Instant,
}

impl System {
    pub(crate) fn thread(&self) -> Conversation<'_> {
        Conversation {
            system: self,
            place: Place::Slack(None),
            expected: Vec::new(),
            words: String::new(),
            files: Vec::new(),
        }
    }

    pub(crate) fn telegram_chat(&self) -> Conversation<'_> {
        Conversation { place: Place::Telegram(self.world.next_id()), ..self.thread() }
    }

    /// Sends an event until it is acknowledged, as Slack does.
    async fn send_event(&self, event: &Value) -> Result<()> {
        let body = envelope(self.world.next_id(), event);
        self.send_until_acknowledged(|retry| {
            let mut request = self.http.post(&self.slack_url).body(body.clone());
            for (name, value) in signed_headers(&body) {
                request = request.header(name, value);
            }
            match retry {
                0 => request,
                _ => request.header("x-slack-retry-num", retry).header("x-slack-retry-reason", "http_error"),
            }
        })
        .await
    }

    async fn send_until_acknowledged(&self, request: impl Fn(u32) -> RequestBuilder) -> Result<()> {
        let began = Instant::now();
        for retry in 0.. {
            if let Ok(response) = request(retry).timeout(ACKNOWLEDGE_TIMEOUT).send().await {
                let status = response.status();
                ensure!(!status.is_client_error(), "an event was refused with {status}");
                // Reading the body frees the connection for the next event.
                if response.bytes().await.is_ok() && status.is_success() {
                    break;
                }
            }
            ensure!(began.elapsed() < PATIENCE, self.explain(anyhow!("an event was never acknowledged")));
            sleep(RETRY_PAUSE).await;
        }
        Ok(())
    }
}

impl<'a> Conversation<'a> {
    /// Milliseconds from sending the message to its answer.
    pub(crate) async fn ask(&mut self, script: Script) -> Result<f64> {
        self.mention(script).await?.answered().await
    }

    pub(crate) async fn mention(&mut self, script: Script) -> Result<Turn<'a>> {
        let (system, world) = (self.system, &self.system.world);
        let ts = world.next_ts();
        let place = match &self.place {
            Place::Slack(root) => root.clone().unwrap_or_else(|| ts.clone()),
            Place::Telegram(chat) => chat.to_string(),
        };
        let job = world.add_job(script, place, std::mem::take(&mut self.expected));
        if job.script.is_answered() {
            self.expected.push(job.answer_mark());
        }
        let sent = Instant::now();
        if let Place::Telegram(chat) = self.place {
            let update = json!({ "update_id": job.id, "message": {
                "message_id": job.id, "date": unix_secs(), "text": job.question(),
                "chat": { "id": chat, "type": "private" },
                "from": { "id": chat, "is_bot": false, "first_name": "Ana" },
            }});
            let request = |_| {
                let request = system.http.post(format!("{}/telegram", system.url)).json(&update);
                request.header("x-telegram-bot-api-secret-token", SIGNING_SECRET)
            };
            system.send_until_acknowledged(request).await?;
        } else {
            let text = format!("<@{BOT_USER}> {}{}", std::mem::take(&mut self.words), job.question());
            let mut event = self.write(ts, &text);
            event["type"] = "app_mention".into();
            system.send_event(&event).await?;
        }
        Ok(Turn { system, job, sent })
    }

    /// Adds a message to the thread, and tells the agent nothing.
    pub(crate) fn write_unseen(&mut self, text: &str) {
        self.write(self.system.world.next_ts(), text);
    }

    /// Sends a channel message that does not mention the agent.
    pub(crate) async fn chatter(&mut self, text: &str) -> Result<()> {
        let mut event = self.write(self.system.world.next_ts(), text);
        event["channel_type"] = "channel".into();
        self.system.send_event(&event).await
    }

    pub(crate) async fn press_stop(&self) -> Result<()> {
        self.system.world.expect_stop(self.root().unwrap_or_default());
        let event = json!({
            "type": "agent_session_stopped", "channel": CHANNEL, "thread_ts": self.root(), "user": PERSON,
            "event_ts": self.system.world.next_ts(),
        });
        self.system.send_event(&event).await
    }

    pub(crate) fn expect(&mut self, text: impl Into<String>) {
        self.expected.push(text.into());
    }

    pub(crate) fn add_words(&mut self, words: String) {
        self.words = words + " ";
    }

    pub(crate) fn attach(&mut self, name: &str, media_type: &str, content: Vec<u8>) {
        self.expect(format!("Attached: {name}"));
        self.files.push(self.system.world.host_file(name, media_type, content));
    }

    pub(crate) fn card_writes(&self) -> usize {
        self.root().map_or(0, |root| self.system.world.card_writes(root))
    }

    fn root(&self) -> Option<&str> {
        match &self.place {
            Place::Slack(root) => root.as_deref(),
            Place::Telegram(_) => None,
        }
    }

    /// Stores a message in Slack, and gives its event.
    fn write(&mut self, ts: String, text: &str) -> Value {
        let mut message = json!({ "type": "message", "user": PERSON, "text": text, "ts": ts });
        match self.root() {
            Some(root) => (message["thread_ts"], message["parent_user_id"]) = (root.into(), PERSON.into()),
            None => self.place = Place::Slack(Some(ts.clone())),
        }
        if !self.files.is_empty() {
            message["files"] = std::mem::take(&mut self.files).into();
        }
        self.system.world.store_message(self.root().unwrap_or(&ts), &message);
        message["channel"] = CHANNEL.into();
        message["event_ts"] = ts.into();
        message
    }
}

impl Turn<'_> {
    /// Milliseconds from sending the message to its answer.
    pub(crate) async fn answered(&self) -> Result<f64> {
        Ok(millis(self.until("an answer", |progress| progress.answered).await? - self.sent))
    }

    pub(crate) async fn until<T>(&self, what: &str, seen: impl Fn(&Progress) -> Option<T>) -> Result<T> {
        let mut progress = self.job.progress.subscribe();
        let lost = || anyhow!("{} never led to {what}", self.job.question());
        let outcome = tokio::select! {
            waited = timeout(PATIENCE, progress.wait_for(|progress| seen(progress).is_some())) => {
                waited.ok().and_then(|progress| seen(&*progress.ok()?)).ok_or_else(lost)
            }
            fault = self.system.world.first_fault() => Err(fault),
        };
        outcome.map_err(|error| self.system.explain(error))
    }
}
