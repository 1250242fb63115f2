//! The protocol's methods, for one caller whose token ingress has checked.

use serde_json::{Value, json};
use threadline_a2a::{A2aConfig, Action, Address, Begun, Outcome, Ticket, words_of};
use threadline_a2a_wire::{
    Call, Content, Message, Part, PushConfig, RpcError, SendMessage, Sent, TaskQuery, TaskState, Version,
};
use threadline_channel::delivery::Services;
use threadline_channel::files::MAX_FILES;
use threadline_ports::PortError;
use threadline_protocol::{digest, text};

use crate::push::{MAX_CONFIGS, Subscription};
use crate::record::{Answer, Change, Kind, Record};
use crate::store::{Said, Store};
use crate::view::{RESPONSE_MAX_BYTES, View, response_bytes};
use crate::{outbound, requests};

const ID_MAX_BYTES: usize = 200;
const DEFAULT_PAGE_SIZE: usize = 50;
const MAX_PAGE_SIZE: usize = 100;

enum Failure {
    /// The caller is told this.
    Refused(RpcError),
    Unavailable(PortError),
}

impl From<PortError> for Failure {
    fn from(error: PortError) -> Self {
        Self::Unavailable(error)
    }
}

fn refused(code: i64, message: impl Into<String>) -> Failure {
    Failure::Refused(RpcError::new(code, message))
}

fn invalid(message: impl Into<String>) -> Failure {
    refused(RpcError::INVALID_PARAMS, message)
}

fn not_found() -> Failure {
    refused(RpcError::TASK_NOT_FOUND, "You have no task with this id")
}

fn already_ended() -> Failure {
    refused(RpcError::TASK_NOT_CANCELABLE, "This task has already ended")
}

fn id_reused() -> Failure {
    invalid("This messageId was used for another message. Give each message its own")
}

pub(crate) struct Methods<'a> {
    pub(crate) services: &'a Services,
    pub(crate) caller: &'a str,
    pub(crate) version: Version,
}

impl Methods<'_> {
    pub(crate) async fn begin(&self, call: Call) -> Result<Begun, PortError> {
        if !A2aConfig::of(&self.services.agent).callers.contains_key(self.caller) {
            return Ok(Begun::UnknownCaller);
        }
        let answered = |result| Begun::Answered(Ok(result));
        let begun = match call {
            Call::Send(send) => self.send(*send).await.map(Begun::Pending),
            Call::CancelTask { task_id } => self.cancel(&task_id).await.map(Begun::Pending),
            Call::GetTask { task_id, history_length } => {
                self.get(&task_id, history_length).await.map(answered)
            }
            Call::ListTasks(query) => self.list(query).await.map(answered),
            Call::SetPush { task_id, config } => self.set_push(&task_id, config).await.map(answered),
            Call::GetPush { task_id, config_id } => self.get_push(&task_id, config_id).await.map(answered),
            Call::ListPush { task_id } => self.list_pushes(&task_id).await.map(answered),
            Call::DeletePush { task_id, config_id } => {
                self.delete_push(&task_id, &config_id).await.map(answered)
            }
        };
        match begun {
            Ok(begun) => Ok(begun),
            Err(Failure::Refused(error)) => Ok(Begun::Answered(Err(error))),
            Err(Failure::Unavailable(error)) => Err(error),
        }
    }

    /// The ticket's work is queued, so the task may now show it.
    pub(crate) async fn finish(&self, ticket: &Ticket, waits: bool) -> Result<Option<Outcome>, PortError> {
        let finished = async {
            let apply = |record: &mut Record| match &ticket.action {
                Some(Action::Answer { key, .. }) => record.apply(Change::AnswerQueued { key: key.clone() }),
                Some(Action::Cancel { .. }) => record.apply(Change::ended(TaskState::Canceled, None)),
                Some(Action::Start) | None => {}
            };
            let record =
                self.store().update(self.caller, &ticket.task, None, apply).await?.ok_or_else(not_found)?;
            if !ticket.is_send && record.state() != TaskState::Canceled {
                return Err(already_ended());
            }
            if waits && record.news().is_none() {
                return Ok(None);
            }
            let task = View::new(self.services, ticket.history_length)
                .task(self.caller, &ticket.task, &record)
                .await?;
            Ok(Some(if ticket.is_send {
                Sent::Task(task).to_json(self.version)
            } else {
                task.to_json(self.version)
            }))
        };
        match finished.await {
            Ok(result) => Ok(result.map(Ok)),
            Err(Failure::Refused(error)) => Ok(Some(Err(error))),
            Err(Failure::Unavailable(error)) => Err(error),
        }
    }

    fn store(&self) -> Store {
        Store(self.services.threads.clone())
    }

    fn address(&self, record: &Record) -> Address {
        Address { caller: self.caller.to_owned(), context: record.context.clone() }
    }

    async fn record(&self, task: &str) -> Result<Record, Failure> {
        self.store().get(self.caller, task).await?.ok_or_else(not_found)
    }

    async fn send(
        &self,
        SendMessage { message, history_length, push, .. }: SendMessage,
    ) -> Result<Ticket, Failure> {
        self.check(&message)?;
        // The same id always gives the same task, which is how a repeat does no work twice.
        let task = message.task_id.clone().unwrap_or_else(|| digest(&[self.caller, &message.message_id]));
        let push = match push {
            Some(config) => Some(self.subscription(&task, config).await?),
            None => None,
        };
        let (record, action) = match message.task_id {
            Some(_) => self.answer(&task, &message, push).await?,
            None => self.start(&task, &message, push).await?,
        };
        Ok(Ticket { address: self.address(&record), task, action, is_send: true, history_length })
    }

    fn check(&self, message: &Message) -> Result<(), Failure> {
        if !(1..=ID_MAX_BYTES).contains(&message.message_id.len()) {
            return Err(invalid(format!(
                "message.messageId is required: 1 to {ID_MAX_BYTES} bytes that no other message has"
            )));
        }
        if message.context_id.as_ref().is_some_and(|id| id.len() > ID_MAX_BYTES) {
            return Err(invalid(format!("message.contextId is longer than {ID_MAX_BYTES} bytes")));
        }
        for part in &message.parts {
            if let Content::Url(url) = &part.content {
                let checked = outbound::check(A2aConfig::of(&self.services.agent), url);
                checked.map_err(|why| invalid(format!("A file cannot be fetched: {why}")))?;
            }
        }
        // A program would take an answer to the start of its message for an answer to all of it.
        let (words, window) = (words_of(message), self.services.agent.model.context_window_tokens);
        let max_bytes = text::message_max_bytes(window);
        if words.len() > max_bytes {
            return Err(invalid(format!("Text and data can have {max_bytes} bytes. Send more as a file")));
        }
        match message.parts.iter().filter(|part| part.is_file()).count() {
            0 if words.is_empty() => Err(invalid("The message has no text, data or file")),
            0..=MAX_FILES => Ok(()),
            _ => Err(invalid(format!("A message can have {MAX_FILES} files"))),
        }
    }

    async fn start(
        &self,
        task: &str,
        message: &Message,
        push: Option<(String, String)>,
    ) -> Result<(Record, Option<Action>), Failure> {
        let context = message.context_id.clone().unwrap_or_else(|| digest(&["context", task]));
        let first = Record { context, content: content_of(message), ..Record::default() };
        let is_same = |record: &Record| {
            record.content == first.content
                && message.context_id.as_ref().is_none_or(|id| *id == record.context)
        };
        let subscribe = |record: &mut Record| add_push(record, push.clone().filter(|_| is_same(record)));
        let record = self.store().update(self.caller, task, Some(&first), subscribe).await?;
        let record = record.filter(is_same).ok_or_else(id_reused)?;
        if record.state() != TaskState::Submitted {
            return Ok((record, None));
        }
        self.store().add(&self.address(&record).session(), task, "message", 0, &for_history(message)).await?;
        Ok((record, Some(Action::Start)))
    }

    async fn answer(
        &self,
        task: &str,
        message: &Message,
        push: Option<(String, String)>,
    ) -> Result<(Record, Option<Action>), Failure> {
        let record = self.record(task).await?;
        if message.context_id.as_ref().is_some_and(|id| *id != record.context) {
            return Err(invalid("This task is in another context"));
        }
        let (key, content) = (digest(&[task, &message.message_id]), content_of(message));
        let request = match record.answer(&key) {
            Some(earlier) if earlier.content != content => return Err(id_reused()),
            // A repeat is for the request that it first met, and never for the next one.
            Some(earlier) => {
                match record.requests.iter().find(|open| open.id == earlier.request && !earlier.is_queued) {
                    Some(request) => request,
                    None => return Ok((record, None)),
                }
            }
            None => record.awaited().ok_or_else(|| {
                let stage =
                    if record.end.is_some() { "has ended" } else { "is at work, and has asked nothing" };
                let advice = "To go on with its conversation, send its contextId without a taskId";
                refused(RpcError::UNSUPPORTED_OPERATION, format!("This task {stage}. {advice}"))
            })?,
        };
        let meant = message.metadata.as_ref().and_then(|metadata| metadata["inReplyTo"].as_str());
        if meant.is_some_and(|id| !id.starts_with(request.id.as_str())) {
            return Err(refused(
                RpcError::UNSUPPORTED_OPERATION,
                "This task no longer waits for that answer",
            ));
        }
        if request.kind == Kind::Blocked {
            return Ok((record, Some(Action::Cancel { has_started: true })));
        }
        let choice =
            requests::choice(request.kind, &words_of(message), message.parts.iter().any(Part::is_file))
                .map_err(invalid)?;
        check_room(&record, push.as_ref())?;
        let (session, round) = (self.address(&record).session(), 2 * record.answers.len() + 2);
        self.store().add(&session, task, &key, round, &for_history(message)).await?;
        let answer = Answer {
            key: key.clone(),
            content,
            request: request.id.clone(),
            is_queued: false,
            refusal: None,
        };
        let note = |record: &mut Record| {
            record.apply(Change::Answered(answer.clone()));
            add_push(record, push.clone());
        };
        let record = self.store().update(self.caller, task, None, note).await?.ok_or_else(not_found)?;
        // A copy of this message may have come first, and met an earlier request.
        let is_ours = record.answer(&key).is_some_and(|stored| stored.request == answer.request);
        Ok((record, is_ours.then_some(Action::Answer { key, request: answer.request, choice })))
    }

    async fn cancel(&self, task: &str) -> Result<Ticket, Failure> {
        let record = self.record(task).await?;
        let action = match record.state() {
            TaskState::Canceled => None,
            state if state.is_terminal() => return Err(already_ended()),
            _ => Some(Action::Cancel { has_started: record.has_started }),
        };
        Ok(Ticket {
            address: self.address(&record),
            task: task.to_owned(),
            action,
            is_send: false,
            history_length: None,
        })
    }

    async fn get(&self, task: &str, history_length: Option<usize>) -> Result<Value, Failure> {
        let record = self.record(task).await?;
        Ok(View::new(self.services, history_length)
            .task(self.caller, task, &record)
            .await?
            .to_json(self.version))
    }

    /// The task whose state changed last comes first. A page of large tasks ends early, but never before its first.
    async fn list(&self, query: TaskQuery) -> Result<Value, Failure> {
        let page_size = query.page_size.unwrap_or(DEFAULT_PAGE_SIZE);
        if !(1..=MAX_PAGE_SIZE).contains(&page_size) {
            return Err(invalid(format!("pageSize must be from 1 to {MAX_PAGE_SIZE}")));
        }
        let since = query.status_timestamp_after.as_deref().map(str::parse::<jiff::Timestamp>).transpose();
        let since = since.map_err(|_| invalid("statusTimestampAfter must be a time in RFC 3339"))?;
        let mut tasks = self.store().all(self.caller).await?;
        tasks.retain(|(_, record)| {
            query.context_id.as_ref().is_none_or(|id| *id == record.context)
                && query.status.is_none_or(|state| state == TaskState::Unknown || state == record.state())
                && since.is_none_or(|since| since.as_millisecond() <= record.updated.0 as i64)
        });
        let place = |(task, record): &(String, Record)| format!("{:016}{task}", record.updated.0);
        tasks.sort_by_cached_key(|task| std::cmp::Reverse(place(task)));
        let start =
            tasks.partition_point(|task| query.page_token.as_ref().is_some_and(|last| place(task) >= *last));

        let (mut view, mut shown) = (View::new(self.services, query.history_length), Vec::new());
        view.has_artifacts = query.include_artifacts;
        let mut page_bytes = 0;
        for (task, record) in tasks[start..].iter().take(page_size) {
            let task = view.task(self.caller, task, record).await?;
            page_bytes += response_bytes(&task);
            if page_bytes > RESPONSE_MAX_BYTES && !shown.is_empty() {
                break;
            }
            shown.push(task);
        }
        let (page, rest) = tasks[start..].split_at(shown.len());
        let next = page.last().filter(|_| !rest.is_empty()).map(place).unwrap_or_default();
        Ok(json!({ "tasks": shown, "nextPageToken": next, "pageSize": page_size, "totalSize": tasks.len() }))
    }

    /// A config's id, beside the config as it is stored.
    async fn subscription(&self, task: &str, config: PushConfig) -> Result<(String, String), Failure> {
        let subscription = Subscription::checked(self.services, task, config, self.version)
            .map_err(|why| invalid(format!("Notifications cannot go there: {why}")))?;
        Ok((subscription.id().to_owned(), subscription.seal(self.services, task).await?))
    }

    async fn set_push(&self, task: &str, config: PushConfig) -> Result<Value, Failure> {
        let record = self.record(task).await?;
        let push = self.subscription(task, config).await?;
        check_room(&record, Some(&push))?;
        self.store().update(self.caller, task, None, |record| add_push(record, Some(push.clone()))).await?;
        self.get_push(task, Some(push.0)).await
    }

    async fn pushes(&self, task: &str) -> Result<Vec<PushConfig>, Failure> {
        let mut configs = Vec::new();
        for sealed in self.record(task).await?.pushes.values() {
            configs.extend(Subscription::open(self.services, task, sealed).await?.map(|it| it.config));
        }
        Ok(configs)
    }

    async fn get_push(&self, task: &str, id: Option<String>) -> Result<Value, Failure> {
        let config = self.pushes(task).await?.into_iter().find(|config| id.is_none() || config.id == id);
        let config =
            config.ok_or_else(|| refused(RpcError::TASK_NOT_FOUND, "This task has no such push config"))?;
        Ok(config.of_task_json(task, self.version))
    }

    async fn list_pushes(&self, task: &str) -> Result<Value, Failure> {
        let configs: Value =
            self.pushes(task).await?.iter().map(|config| config.of_task_json(task, self.version)).collect();
        Ok(if self.version == Version::V0_3 { configs } else { json!({ "configs": configs }) })
    }

    async fn delete_push(&self, task: &str, id: &str) -> Result<Value, Failure> {
        self.record(task).await?;
        self.store().update(self.caller, task, None, |record| drop(record.pushes.remove(id))).await?;
        Ok(if self.version == Version::V0_3 { Value::Null } else { json!({}) })
    }
}

fn has_room(record: &Record, id: &str) -> bool {
    record.pushes.len() < MAX_CONFIGS || record.pushes.contains_key(id)
}

fn check_room(record: &Record, push: Option<&(String, String)>) -> Result<(), Failure> {
    match push {
        Some((id, _)) if !has_room(record, id) => {
            Err(invalid(format!("A task can have {MAX_CONFIGS} push configs")))
        }
        _ => Ok(()),
    }
}

fn add_push(record: &mut Record, push: Option<(String, String)>) {
    let push = push.filter(|(id, _)| has_room(record, id));
    record.pushes.extend(push);
}

fn content_of(message: &Message) -> String {
    digest(&[&json!(message.parts).to_string()])
}

/// A file's bytes are not kept twice, so history has its name in their place.
fn for_history(message: &Message) -> Said {
    let shown = |part: &Part| match &part.content {
        Content::Raw(bytes) => Part::text(format!(
            "(The file {:?}, of {} bytes.)",
            part.filename.as_deref().unwrap_or_default(),
            bytes.len()
        )),
        _ => part.clone(),
    };
    Said::Message(Message { parts: message.parts.iter().map(shown).collect(), ..message.clone() })
}
