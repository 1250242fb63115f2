//! A remote agent, as the one tool of its task's session.
//!
//! Each run takes one step: it sends the latest message, or looks at the task that this started. It then ends,
//! asks a person, or pauses until a notification or a timer. The [`Link`] says which step is next, so a run may
//! be repeated at any point.

mod answer;
pub(super) mod link;
mod peer;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use threadline_a2a_wire::{
    Call, Message, Part, PushConfig, Role, RpcError, SendMessage, Sent, Task, TaskQuery, TaskState, Version,
};
use threadline_agent::{Agent, RemoteAgent};
use threadline_protocol::{Need, Origin, Principal, Question, Response, Seq, Timestamp, digest};
use url::{Host, Url};

pub(super) use self::link::forget;
use self::link::{Link, Outgoing, Stage, StoredLink};
use self::peer::{Client, Peer, Trouble};
use crate::{Tool, ToolContext, ToolError};

/// Holds a card, a message and some files, each at its own timeout.
const RUN_TIMEOUT: Duration = Duration::from_secs(420);
/// How long an agent may be out of reach before it has the message, and after.
const PATIENCE_BEFORE: Duration = Duration::from_secs(60);
const PATIENCE_AFTER: Duration = Duration::from_secs(15 * 60);
/// How long a task may go on showing a question that was answered. After that it is taken to ask again.
const STALE_QUESTION_FOR: Duration = Duration::from_secs(5 * 60);
/// A wait ends this long before the session would expire, so that the parent is still there to be told.
const EXPIRY_MARGIN: Duration = Duration::from_secs(3600);
const TASKS_SEARCHED: usize = 100;

#[derive(Deserialize)]
struct Input {
    #[serde(default)]
    message: String,
    /// The task was stopped, and the other side is to be told.
    #[serde(default)]
    stop: bool,
    /// Grows from each of the session's calls to the next. A call that an earlier release stored has none.
    seq: Option<Seq>,
}

struct Remote {
    name: String,
    peer: Peer,
    lifetime: Duration,
}

pub(super) fn tool(agent: &Agent, config: &RemoteAgent) -> Tool {
    let (name, lifetime) = (agent.name.clone(), agent.turns.session_lifetime);
    let remote = Arc::new(Remote { name, peer: Peer::new(config), lifetime });
    let run = move |input: Input, context: ToolContext| {
        let remote = remote.clone();
        async move { remote.run(input, &context).await }
    };
    Tool::with_schema(&agent.name, &agent.description, json!({ "type": "object" }), run)
        .idempotent()
        .timeout(RUN_TIMEOUT)
        .erase()
}

/// Whether a notification may mean that the task has ended or needs us. Some agents send one for each word.
pub(crate) fn is_news(notification: &str) -> bool {
    let Ok(json) = serde_json::from_str::<Value>(notification) else { return true };
    let about = json.get("statusUpdate").or(json.get("task")).unwrap_or(&json);
    let state = TaskState::deserialize(&about["status"]["state"]).unwrap_or_default();
    json.get("artifactUpdate").is_none() && !matches!(state, TaskState::Submitted | TaskState::Working)
}

/// The time until the next look grows with the wait so far. Where notifications are promised, a look only
/// guards against a lost one.
fn next_look_in(waited: Duration, is_pushed: bool) -> Duration {
    match is_pushed {
        true => (waited / 2).clamp(Duration::from_secs(5), Duration::from_secs(15 * 60)),
        false => (waited / 4).clamp(Duration::from_secs(1), Duration::from_secs(60)),
    }
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        Some(Host::Domain(name)) => name == "localhost",
        None => false,
    }
}

fn later(until: Timestamp) -> ToolError {
    ToolError::Needs(Box::new(Need::Later { until }))
}

type Outcome = Result<String, ToolError>;

impl Remote {
    async fn run(&self, input: Input, context: &ToolContext) -> Outcome {
        let (client, stored) =
            tokio::join!(self.peer.client(context), StoredLink::load(context, self.lifetime));
        let mut exchange = Exchange { remote: self, client: client?, stored: stored?, context };
        if let Some(step) = input.seq.map(|seq| (seq, context.call.responses.len())) {
            if step < exchange.link().step {
                return Err(ToolError::new("Another run has taken over."));
            }
            exchange.link().step = step;
        }
        let outcome = if input.stop { exchange.stop().await } else { exchange.step(&input.message).await };
        match exchange.stored.save(context).await {
            // A reply that came without a task can never be fetched again.
            Err(_) if outcome.is_ok() && exchange.message().stage == Stage::Unconfirmed => outcome,
            saved => saved.and(outcome),
        }
    }
}

/// One run.
struct Exchange<'a> {
    remote: &'a Remote,
    client: Client<'a>,
    stored: StoredLink,
    context: &'a ToolContext,
}

impl Exchange<'_> {
    fn link(&mut self) -> &mut Link {
        &mut self.stored.link
    }

    fn message(&mut self) -> &mut Outgoing {
        &mut self.stored.link.message
    }

    fn now(&self) -> Timestamp {
        self.context.services.table.clock.now()
    }

    fn timeout(&self) -> Duration {
        self.remote.peer.config.timeout.min(self.remote.lifetime.saturating_sub(EXPIRY_MARGIN))
    }

    /// A sentence about the agent, as the call's failure.
    fn failure(&self, what: impl std::fmt::Display) -> ToolError {
        ToolError::new(format!("The remote agent {} {what}", self.remote.name))
    }

    /// The latest message is the person's last answer, or else the brief.
    async fn step(&mut self, brief: &str) -> Outcome {
        let responses = &self.context.call.responses;
        let text = match responses.last() {
            Some(Response::Answered(answer)) => answer,
            _ => brief,
        };
        let id = digest(&[self.context.idempotency_key(), &responses.len().to_string()]);
        if self.message().id != id {
            self.begin(id);
        }
        if self.link().owner.is_some() {
            self.context.mark_personal();
        }
        match self.message().stage {
            Stage::Unsent => self.send(text).await,
            Stage::Unconfirmed => match self.client.card().await {
                Ok(card) if card.is_idempotent => self.send(text).await,
                Err(trouble @ Trouble::Unreached(_)) => self.bear(trouble),
                _ => {
                    self.recover(
                        "may not have got the message, as this system restarted or lost the connection",
                    )
                    .await
                }
            },
            Stage::Accepted => self.look().await,
        }
    }

    fn begin(&mut self, id: String) {
        let (since, context) = (self.now(), self.context);
        let link = self.link();
        // The other side remembers, and could repeat to this caller what was only an earlier one's to read.
        let lost_context = link.owner.as_ref().is_some_and(|owner| owner != context.caller());
        if lost_context {
            *link = Link { step: link.step, ..Link::default() };
        }
        if context.is_personal() {
            link.owner = Some(context.caller().clone());
        }
        let answers = link.question.take();
        if answers.is_none() {
            link.task_id = None;
        }
        link.message = Outgoing { id, since, answers, lost_context, ..Outgoing::default() };
    }

    async fn send(&mut self, text: &str) -> Outcome {
        let mut push = match self.client.card().await {
            Ok(card) if card.card.push_notifications => self.push_config().await,
            Ok(_) => None,
            Err(trouble) => return self.bear(trouble),
        };
        let before = std::mem::replace(&mut self.message().stage, Stage::Unconfirmed);
        if let Err(error) = self.stored.save(self.context).await {
            self.message().stage = before;
            return Err(error);
        }
        loop {
            let link = self.link();
            link.message.is_pushed = push.is_some();
            // A Threadline refuses an answer to a question that has given way to another.
            let question = link
                .task_id
                .as_ref()
                .and(link.message.answers.as_ref())
                .and_then(|it| it.message_id.as_ref());
            let message = Message {
                message_id: link.message.id.clone(),
                context_id: link.context_id.clone(),
                task_id: link.task_id.clone(),
                role: Role::User,
                parts: vec![Part::text(text)],
                metadata: question.map(|id| json!({ "inReplyTo": id })),
            };
            let send =
                SendMessage { message, return_immediately: true, history_length: None, push: push.clone() };
            let is_an_answer = !self.context.call.responses.is_empty();
            let trouble = match self.client.call(Call::Send(Box::new(send))).await {
                Ok(Sent::Task(task)) => return self.accepted(task).await,
                // It is left unconfirmed, since a later run would have no task in which to find this reply.
                Ok(Sent::Message(reply)) => {
                    let link = self.link();
                    (link.context_id, link.task_id) = (reply.context_id.or(link.context_id.take()), None);
                    return Ok(self.render(vec![reply.parts]).await);
                }
                Err(trouble) => trouble,
            };
            match trouble {
                // A refused message was not acted on, so it can go again without what may have been the cause.
                Trouble::Refused { code: Some(_), .. } if push.is_some() => push = None,
                Trouble::Refused { code: Some(_), why } if is_an_answer => {
                    return self.answer_refused(&why).await;
                }
                Trouble::Refused { code: Some(_), .. } if self.link().task_id.is_some() => {
                    self.link().task_id = None
                }
                Trouble::Refused { .. } | Trouble::Unreached(_) => {
                    self.message().stage = before;
                    return self.bear(trouble);
                }
                _ if self.client.card().await.is_ok_and(|card| card.is_idempotent) => {
                    return self.bear(trouble);
                }
                _ => return self.recover(&trouble.to_string()).await,
            }
        }
    }

    /// `None` where the other side could not reach us. Timers then do the work.
    async fn push_config(&self) -> Option<PushConfig> {
        let ours = self.context.services.public_url.as_ref()?;
        if is_loopback(ours) && !is_loopback(&self.remote.peer.config.url) {
            return None;
        }
        let url = self.context.notification_address(self.timeout()).await.ok()?;
        // Under one id, each address takes the place of the one before.
        Some(PushConfig { id: Some("threadline".to_owned()), url: url.into(), ..PushConfig::default() })
    }

    async fn accepted(&mut self, task: Task) -> Outcome {
        let link = self.link();
        link.task_id = Some(task.id.clone());
        link.context_id =
            Some(task.context_id.clone()).filter(|id| !id.is_empty()).or(link.context_id.take());
        link.message.stage = Stage::Accepted;
        self.stored.save(self.context).await?;
        self.read(task).await
    }

    /// The message may have arrived, and this agent would do the work twice if it came again. So it is looked
    /// for among the agent's tasks, and never sent again.
    async fn recover(&mut self, cause: &str) -> Outcome {
        match self.find().await {
            Ok(Some(task)) => {
                let link = self.link();
                (link.task_id, link.message.stage) = (Some(task.id), Stage::Accepted);
                link.context_id = Some(task.context_id).filter(|id| !id.is_empty());
                // A listed task comes without its artifacts.
                self.look().await
            }
            Err(trouble @ (Trouble::Unreached(_) | Trouble::Unclear(_))) => self.bear(trouble),
            Ok(None) | Err(_) => Err(ToolError::new(format!(
                "Outcome unknown: the remote agent {} {cause}. The message was not sent again. It may have taken \
                 effect, so check before you repeat it.",
                self.remote.name
            ))),
        }
    }

    /// The task that the unconfirmed message went to.
    async fn find(&self) -> Result<Option<Task>, Trouble> {
        #[derive(Deserialize)]
        struct Listed {
            #[serde(default)]
            tasks: Vec<Task>,
        }
        let Link { context_id, task_id, message, .. } = self.stored.link.clone();
        let has_message = |task: &Task| task.history.iter().any(|it| it.message_id == message.id);
        if let Some(task_id) = task_id {
            let task: Task = self.client.call(Call::GetTask { task_id, history_length: None }).await?;
            let has_moved_on = message.answers != Some(answer::asked(&task));
            return Ok((has_moved_on || has_message(&task)).then_some(task));
        }
        if self.client.card().await?.card.version != Version::V1_0 {
            return Ok(None);
        }
        let query = TaskQuery { context_id, page_size: Some(TASKS_SEARCHED), ..TaskQuery::default() };
        let Listed { tasks } = self.client.call(Call::ListTasks(query)).await?;
        Ok(tasks.into_iter().find(has_message))
    }

    async fn task(&self) -> Result<Task, Trouble> {
        let task_id = self.stored.link.task_id.clone().unwrap_or_default();
        self.client.call(Call::GetTask { task_id, history_length: Some(1) }).await
    }

    async fn look(&mut self) -> Outcome {
        match self.task().await {
            Ok(task) => self.read(task).await,
            Err(Trouble::Refused { code: Some(RpcError::TASK_NOT_FOUND), .. }) => Err(self.failure(
                "no longer knows the task, perhaps after a restart. Part of the work may have been done.",
            )),
            Err(trouble) => self.bear(trouble),
        }
    }

    /// The task has ended meanwhile, or wants another answer.
    async fn answer_refused(&mut self, why: &str) -> Outcome {
        let task =
            self.task().await.map_err(|_| self.failure(format!("did not take the answer. It {why}")))?;
        if task.status.state != TaskState::InputRequired {
            let note = format!("\n[The person's answer was not taken. The agent {why}]");
            return match self.accepted(task).await {
                Ok(text) => Ok(text + &note),
                Err(ToolError::Failed(text)) => Err(ToolError::Failed(text + &note)),
                waiting => waiting,
            };
        }
        let question = answer::question(&self.remote.name, &task, &self.client);
        self.message().stage = Stage::Accepted;
        self.message().answers = None;
        self.ask(&task, Question { prompt: format!("{}\n\nIt {why}", question.prompt), ..question })
    }

    async fn read(&mut self, task: Task) -> Outcome {
        let (now, timeout) = (self.now(), self.timeout());
        self.message().silent_since = None;
        let Outgoing { since, answers, is_pushed, .. } = self.message().clone();
        let is_answered = answers == Some(answer::asked(&task)) && now < since + STALE_QUESTION_FOR;
        let ending = match task.status.state {
            TaskState::Completed => return Ok(self.render(answer::contents(task)).await),
            TaskState::InputRequired if !is_answered => {
                return self.ask(&task, answer::question(&self.remote.name, &task, &self.client));
            }
            TaskState::AuthRequired => {
                let said = answer::without_links(&self.client.redact(answer::status_words(&task)));
                let _ = self.cancel().await;
                return Err(
                    self.failure(format!("needs a sign-in, which only its operator can set up. {said}"))
                );
            }
            TaskState::Failed => "failed",
            TaskState::Rejected => "declined the task",
            TaskState::Canceled => "cancelled the task",
            _ if now < since + timeout => {
                return Err(later((now + next_look_in(now.since(since), is_pushed)).min(since + timeout)));
            }
            _ => {
                let told = if self.cancel().await.is_ok() { "was told" } else { "could not be told" };
                return Err(self.failure(format!(
                    "gave no answer in {} s, and {told} to stop. Part of the work may have been done.",
                    timeout.as_secs()
                )));
            }
        };
        let said = self.render(answer::contents(task)).await;
        Err(self.failure(format!("{ending}: {said}")))
    }

    fn ask(&mut self, task: &Task, question: Question) -> Outcome {
        self.link().question = Some(answer::asked(task));
        let context = self.context;
        if context.call.origin != Origin::Bot && *context.caller() != Principal::app() {
            return Err(ToolError::Needs(Box::new(Need::Answer { id: context.next_request_id(), question })));
        }
        let options: String = question.options.iter().map(|option| format!("\n- {}", option.label)).collect();
        Ok(format!(
            "Not finished: {}{options}\n[No person can be asked. If the answer is yours to give, continue this \
             task by its id.]",
            question.prompt
        ))
    }

    async fn render(&self, contents: Vec<Vec<Part>>) -> String {
        let mut text = answer::render(contents, &self.client, self.context).await;
        if text.is_empty() {
            text = "(It said nothing.)".to_owned();
        }
        if self.stored.link.message.lost_context {
            text +=
                "\n[It saw none of this task's earlier messages, which drew on another person's own things.]";
        }
        text
    }

    /// Tries again later while the trouble may pass, and otherwise says what is known of the message.
    fn bear(&mut self, trouble: Trouble) -> Outcome {
        let now = self.now();
        let message = self.message();
        let (patience, consequence) = match message.stage {
            Stage::Unsent => (PATIENCE_BEFORE, "It did not take the message."),
            Stage::Unconfirmed => (PATIENCE_AFTER, "It may have the message, so check before you repeat it."),
            Stage::Accepted => (PATIENCE_AFTER, "It has the message, so the work may be done all the same."),
        };
        let silent_for = now.since(*message.silent_since.get_or_insert(now));
        if matches!(trouble, Trouble::Unreached(_) | Trouble::Unclear(_)) && silent_for < patience {
            tracing::warn!(
                agent = self.remote.name,
                "a remote agent is not answering, and will be tried again"
            );
            return Err(later(now + next_look_in(silent_for, false)));
        }
        Err(self.failure(format!("{}. {consequence}", trouble.to_string().trim_end_matches([':', ' ', '.']))))
    }

    async fn cancel(&mut self) -> Result<(), Trouble> {
        if self.link().task_id.is_none() && self.message().stage == Stage::Unconfirmed {
            self.link().task_id = self.find().await?.map(|task| task.id);
        }
        let Some(task_id) = self.link().task_id.clone() else { return Ok(()) };
        self.link().question = None;
        match self.client.call::<Value>(Call::CancelTask { task_id }).await {
            Ok(_) | Err(Trouble::Refused { code: Some(RpcError::TASK_NOT_FOUND), .. }) => Ok(()),
            Err(trouble) => Err(trouble),
        }
    }

    /// Nobody reads the result.
    async fn stop(&mut self) -> Outcome {
        match self.cancel().await {
            Ok(()) => Ok("Stopped.".to_owned()),
            Err(trouble) => self.bear(trouble).inspect_err(|error| {
                if !matches!(error, ToolError::Needs(_)) {
                    tracing::warn!(agent = self.remote.name, "a remote agent did not cancel its task");
                }
            }),
        }
    }
}
