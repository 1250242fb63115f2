//! A context as a [`Conversation`]: what its turns report becomes their tasks.

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use threadline_a2a::{Address, CANCEL_NOTICE, DROP_NOTICE, ReplyTo};
use threadline_a2a_wire::TaskState;
use threadline_channel::delivery::{
    self, ApiCall, ApiError, Batch, ChannelState, Conversation, Failures, Line, Posted, Private, Reply,
    Services, Shown,
};
use threadline_channel::request::RequestSummary;
use threadline_channel::wording;
use threadline_protocol::{
    self as protocol, Event, Principal, Request, RequestOutcome, Status, Timestamp, TurnOutcome, digest,
};

use crate::record::{Change, OpenRequest, Record};
use crate::store::{Said, Store, is_task_id};
use crate::{files, push, requests};

const NEWS_REMEMBERED: usize = 64;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ContextState {
    /// What has yet to be written to each task, in order. Following an event may not fail, so it waits here.
    unwritten: Vec<(String, Step)>,
    write_failures: Option<Failures>,
    write_again_at: Timestamp,
    /// The latest news for which notifications were queued.
    announced: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Step {
    Change(Change),
    ClaimFiles { until: Timestamp },
}

impl ChannelState for ContextState {
    fn next_due(&self) -> Option<Timestamp> {
        (!self.unwritten.is_empty()).then_some(self.write_again_at)
    }
}

/// A call that the engine makes later, and again if it fails.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Errand {
    Notify {
        task: String,
        config: String,
    },
    /// Words for the caller about a message or an answer. `is_refusal` says that it has come to nothing.
    Tell {
        reply_to: String,
        text: String,
        is_refusal: bool,
    },
}

impl From<Errand> for ApiCall {
    fn from(errand: Errand) -> Self {
        Self::new(if matches!(errand, Errand::Notify { .. }) { "notify" } else { "tell" }, json!(errand))
    }
}

type ContextBatch = Batch<ContextState>;

pub(crate) struct Context {
    pub(crate) address: Address,
    pub(crate) services: Services,
}

/// The task of the current turn. A turn that no caller opened, such as a hook's, gets one of its own.
fn task_of(batch: &ContextBatch) -> Option<String> {
    let opener = batch.turn()?.info.message.as_str();
    Some(if is_task_id(opener) { opener.to_owned() } else { digest(&[batch.session.as_str(), opener]) })
}

impl Context {
    fn store(&self) -> Store {
        Store(self.services.threads.clone())
    }

    /// Writes what is waiting, and queues a notification for each task that then has news.
    async fn write(&self, batch: &mut ContextBatch) -> Result<(), ApiError> {
        let (store, first) =
            (self.store(), Record { context: self.address.context.clone(), ..Record::default() });
        while let Some((task, _)) = batch.own.unwritten.first().cloned() {
            let steps: Vec<_> =
                batch.own.unwritten.iter().take_while(|(other, _)| *other == task).cloned().collect();
            let mut changes = Vec::new();
            for (_, step) in &steps {
                match step {
                    Step::Change(change) => changes.push(change),
                    Step::ClaimFiles { until } => files::claim(&store, &batch.session, &task, *until).await?,
                }
            }
            let apply =
                |record: &mut Record| changes.iter().for_each(|change| record.apply((*change).clone()));
            let record =
                store.update(&self.address.caller, &task, Some(&first), apply).await?.unwrap_or_default();
            batch.own.unwritten.drain(..steps.len());
            let announced = &mut batch.own.announced;
            let news =
                record.news().filter(|_| !record.pushes.is_empty()).map(|news| format!("{task} {news}"));
            if let Some(news) = news.filter(|news| !announced.contains(news)) {
                announced.drain(..announced.len().saturating_sub(NEWS_REMEMBERED - 1));
                announced.push(news);
                for config in record.pushes.into_keys() {
                    batch.state.defer(vec![Errand::Notify { task: task.clone(), config }.into()]);
                }
            }
        }
        batch.own.write_failures = None;
        Ok(())
    }

    /// What is said outside any turn, as by a hook, is a finished task of its own.
    async fn keep(&self, batch: &mut ContextBatch, label: &str, said: Said) -> Result<Posted, ApiError> {
        batch.prepare().await?;
        let (key, task) = (batch.key(label), task_of(batch));
        self.store().add(&batch.session, task.as_ref().unwrap_or(&key), &key, 0, &said).await?;
        if task.is_none() {
            batch.own.unwritten.push((key.clone(), Step::Change(Change::ended(TaskState::Completed, None))));
        }
        Ok(Posted { channel: self.address.context.clone(), id: Some(key) })
    }

    async fn tell(
        &self,
        about: ReplyTo<'_>,
        text: String,
        is_refusal: bool,
        timeout: Duration,
    ) -> Result<(), ApiError> {
        let (store, caller, task) = (self.store(), &self.address.caller, about.task);
        let change = match about.answer {
            _ if !is_refusal => {
                return Ok(store
                    .add(&self.address.session(), task, &digest(&[&text]), 0, &Said::Note(text))
                    .await?);
            }
            Some(key) => Change::AnswerRefused { key: key.to_owned(), why: text },
            None if text == CANCEL_NOTICE => Change::ended(TaskState::Canceled, None),
            None => Change::ended(TaskState::Rejected, Some(text)),
        };
        let record = store.update(caller, task, None, |record| record.apply(change.clone())).await?;
        let mut outcome = Ok(());
        for config in record.unwrap_or_default().pushes.into_keys() {
            outcome = outcome.and(push::notify(&self.services, caller, task, &config, timeout).await);
        }
        outcome
    }
}

#[async_trait]
impl Conversation for Context {
    type State = ContextState;

    const LABEL: &'static str = threadline_a2a::LABEL;

    async fn call(&self, call: &ApiCall, timeout: Duration) -> Result<Value, ApiError> {
        let unknown = || ApiError::Refused("A2A has no such call".into());
        match Errand::deserialize(&call.arguments).map_err(|_| unknown())? {
            Errand::Notify { task, config } => {
                push::notify(&self.services, &self.address.caller, &task, &config, timeout).await?
            }
            Errand::Tell { reply_to, text, is_refusal } => {
                self.tell(ReplyTo::decode(&reply_to).ok_or_else(unknown)?, text, is_refusal, timeout).await?
            }
        }
        Ok(Value::Null)
    }

    async fn show_status(&self, _: &ContextBatch, _: &Status) -> Result<(), ApiError> {
        Ok(())
    }

    async fn reply(&self, batch: &mut ContextBatch, label: &str, reply: &Reply) -> Result<Posted, ApiError> {
        self.keep(batch, label, Said::Reply(reply.markdown.clone())).await
    }

    /// A failure or a stop is not said here, since the task's state says it.
    async fn say(&self, batch: &mut ContextBatch, label: &str, line: Line<'_>) -> Result<Posted, ApiError> {
        match line {
            Line::Text(text) => self.keep(batch, label, Said::Note(text.to_owned())).await,
            Line::WithButton(..) | Line::StoppedBy(_) => {
                Ok(Posted { channel: self.address.context.clone(), id: None })
            }
        }
    }

    fn remove_button(&self, _: &Posted, _: &str) -> Option<ApiCall> {
        None
    }

    fn delete(&self, _: &Posted) -> Option<ApiCall> {
        None
    }

    async fn whisper(
        &self,
        _: &ContextBatch,
        _: &Principal,
        words: Private<'_>,
        reply_to: Option<&str>,
    ) -> Option<ApiCall> {
        let (text, is_refusal) = match words {
            Private::Text(text) => (text.to_owned(), [DROP_NOTICE, CANCEL_NOTICE].contains(&text)),
            Private::Notice(kind) => (wording::notice(kind, Principal::to_string), true),
            Private::Rich(reply) => (reply.markdown.clone(), false),
        };
        Some(Errand::Tell { reply_to: reply_to?.to_owned(), text, is_refusal }.into())
    }

    async fn open_request(
        &self,
        batch: &mut ContextBatch,
        request: &Request,
    ) -> Result<delivery::OpenRequest, ApiError> {
        batch.prepare().await?;
        let task = task_of(batch).ok_or_else(|| ApiError::Refused("the request has no task".into()))?;
        let (store, kind) = (self.store(), requests::kind_of(request, &self.address.caller));
        let answers = store.get(&self.address.caller, &task).await?.map_or(0, |record| record.answers.len());
        store
            .add(&batch.session, &task, request.id.as_str(), 2 * answers + 1, &requests::shown(request, kind))
            .await?;
        batch
            .own
            .unwritten
            .push((task, Step::Change(Change::Opened(OpenRequest { id: request.id.clone(), kind }))));
        Ok(delivery::OpenRequest { summary: RequestSummary::of(request, String::new()), shown: Vec::new() })
    }

    async fn retire(
        &self,
        _: &ContextBatch,
        _: &Shown,
        _: &RequestSummary,
        _: &RequestOutcome,
    ) -> Vec<ApiCall> {
        Vec::new()
    }

    async fn follow(&self, batch: &mut ContextBatch, record: &protocol::Record) {
        let Some(task) = task_of(batch) else { return };
        let claim = Step::ClaimFiles { until: record.at };
        let steps = match &record.event {
            Event::TurnStarted(_) => vec![Step::Change(Change::Started)],
            Event::RequestClosed { request, .. } => vec![Step::Change(Change::Closed(request.clone()))],
            Event::RequestOpened(_) | Event::TurnWaiting | Event::Sleeping { .. } => vec![claim],
            Event::TurnEnded { outcome, .. } => {
                let end = match outcome {
                    TurnOutcome::Replied | TurnOutcome::Silent => Change::ended(TaskState::Completed, None),
                    TurnOutcome::Cancelled => Change::ended(TaskState::Canceled, None),
                    TurnOutcome::Failed(failure) => {
                        Change::ended(TaskState::Failed, Some(wording::failure(failure)))
                    }
                };
                vec![claim, Step::Change(end)]
            }
            _ => Vec::new(),
        };
        batch.own.unwritten.extend(steps.into_iter().map(|step| (task.clone(), step)));
    }

    async fn catch_up(&self, batch: &mut ContextBatch) {
        if let Err(error) = self.write(batch).await {
            tracing::warn!(%error, "a task was not brought up to date, and will be later");
            let now = batch.now();
            batch.own.write_again_at =
                now + Failures::count(&mut batch.own.write_failures, now).delay(&error);
        }
    }
}
