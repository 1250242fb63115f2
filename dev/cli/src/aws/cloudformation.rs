//! Reading a stack, and changing it through a change set.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use aws_sdk_cloudformation::Client;
use aws_sdk_cloudformation::config::retry::RetryConfig;
use aws_sdk_cloudformation::config::timeout::TimeoutConfig;
use aws_sdk_cloudformation::config::{Region, StalledStreamProtectionConfig};
use aws_sdk_cloudformation::error::ProvideErrorMetadata;
use aws_sdk_cloudformation::types::{
    Capability, ChangeSetStatus, ChangeSetType, ExecutionStatus, OperationEvent, Parameter, StackEvent, Tag,
    TemplateStage,
};
use threadline_aws::sdk_http_client;
use threadline_ports::Clock;
use url::Url;

use super::{Login, sdk_failure};
use crate::project::Values;
use crate::terminal::{Progress, one_line};

const CALL_TIMEOUT: Duration = Duration::from_secs(60);
const CALL_ATTEMPTS: u32 = 6;
const FIRST_POLL: Duration = Duration::from_millis(100);
const SLOWEST_POLL: Duration = Duration::from_secs(3);
const DELETE_START_POLLS: usize = 20;

/// Holds a change set and no resources.
const IN_REVIEW: &str = "REVIEW_IN_PROGRESS";
/// Its creation failed and was undone. It can only be deleted.
const ROLLED_BACK: &str = "ROLLBACK_COMPLETE";

/// The output that says which environment a stack belongs to.
pub(crate) const ENVIRONMENT_OUTPUT: &str = "Environment";

#[derive(Default)]
pub(crate) struct Stack {
    pub name: String,
    pub status: String,
    pub parameters: Values,
    outputs: Values,
}

impl Stack {
    fn of(stack: aws_sdk_cloudformation::types::Stack) -> Self {
        Self {
            name: stack.stack_name.unwrap_or_default(),
            status: stack.stack_status.map(|status| status.to_string()).unwrap_or_default(),
            parameters: (stack.parameters.into_iter().flatten())
                .filter_map(|parameter| parameter.parameter_key.zip(parameter.parameter_value))
                .collect(),
            outputs: (stack.outputs.into_iter().flatten())
                .filter_map(|output| output.output_key.zip(output.output_value))
                .collect(),
        }
    }

    pub(crate) fn environment(&self) -> Option<&str> {
        self.outputs.get(ENVIRONMENT_OUTPUT).map(String::as_str)
    }

    pub(crate) fn was_created(&self) -> bool {
        ![IN_REVIEW, ROLLED_BACK].contains(&self.status.as_str())
    }

    pub(crate) fn is_changing(&self) -> bool {
        self.status.ends_with("_IN_PROGRESS") && self.status != IN_REVIEW
    }

    pub(crate) fn output(&self, key: &str) -> Result<&str> {
        let Self { name, status, .. } = self;
        self.outputs.get(key).map(String::as_str).with_context(|| {
            if self.is_changing() {
                return format!("stack {name} is {status}: wait for that to end");
            }
            if status.ends_with("_FAILED") {
                return format!("stack {name} is {status}: see its events in the CloudFormation console");
            }
            format!(
                "stack {name} ({status}) has no output {key}, so it is not Threadline's: pass another --stack"
            )
        })
    }

    pub(crate) fn public_url(&self) -> Result<Url> {
        self.output("PublicUrl")?.parse().context("the stack's PublicUrl is not a URL")
    }

    pub(crate) fn serves_telegram(&self) -> bool {
        self.parameters.get("Telegram").is_some_and(|value| value == "true")
    }
}

pub(crate) struct Resource {
    pub logical_id: String,
    pub physical_id: String,
    /// Such as `AWS::S3::Bucket`.
    pub kind: String,
}

pub(crate) enum Template {
    Body(String),
    /// In S3, where it may be twenty times as large.
    Url(String),
}

pub(crate) struct Change<'a> {
    pub stack_name: &'a str,
    pub template: Template,
    pub parameters: Values,
    /// With none, the stack keeps those that it has.
    pub tags: Values,
}

pub(crate) struct CloudFormation<'a>(pub &'a Login);

impl CloudFormation<'_> {
    /// Made for each call, since a change can outlast the credentials that it began with.
    async fn client(&self) -> Result<Client> {
        let aws = self.0.aws().await?;
        let mut config = aws_sdk_cloudformation::Config::builder()
            .behavior_version_latest()
            .region(Region::new(aws.region.clone()))
            .credentials_provider(aws.credentials.clone())
            .http_client(sdk_http_client(aws.http.clone()))
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
            .retry_config(
                RetryConfig::standard().with_max_attempts(CALL_ATTEMPTS).with_initial_backoff(FIRST_POLL),
            )
            .timeout_config(TimeoutConfig::builder().operation_attempt_timeout(CALL_TIMEOUT).build());
        config.set_endpoint_url(aws.endpoint.as_ref().map(Url::to_string));
        Ok(Client::from_conf(config.build()))
    }

    pub(crate) async fn describe(&self, name: &str) -> Result<Option<Stack>> {
        let stacks = match self.client().await?.describe_stacks().stack_name(name).send().await {
            Ok(output) => output.stacks.unwrap_or_default(),
            Err(error) if error.message().is_some_and(|message| message.contains("does not exist")) => {
                Vec::new()
            }
            Err(error) => return Err(sdk_failure("read the stack")(error)),
        };
        let stack =
            stacks.into_iter().next().map(|stack| Stack { name: name.to_owned(), ..Stack::of(stack) });
        Ok(stack.filter(|stack| stack.status != "DELETE_COMPLETE"))
    }

    /// Every stack in the region.
    pub(crate) async fn list(&self) -> Result<Vec<Stack>> {
        let stacks =
            self.client().await?.describe_stacks().into_paginator().items().send().try_collect().await;
        Ok(stacks.map_err(sdk_failure("list the stacks"))?.into_iter().map(Stack::of).collect())
    }

    /// Those that exist.
    pub(crate) async fn resources(&self, stack: &Stack) -> Result<Vec<Resource>> {
        let request = self.client().await?.list_stack_resources().stack_name(&stack.name);
        let listed = request.into_paginator().items().send().try_collect().await;
        let mut listed = listed.map_err(sdk_failure("list the stack's resources"))?;
        listed.retain(|it| it.resource_status().is_none_or(|status| status.as_str() != "DELETE_COMPLETE"));
        let resources = listed.into_iter().filter_map(|resource| {
            Some(Resource {
                logical_id: resource.logical_resource_id?,
                physical_id: resource.physical_resource_id?,
                kind: resource.resource_type?,
            })
        });
        Ok(resources.collect())
    }

    /// As it was submitted.
    pub(crate) async fn template_of(&self, stack: &Stack) -> Result<String> {
        let request = self.client().await?.get_template().stack_name(&stack.name);
        let template = request.template_stage(TemplateStage::Original).send().await;
        Ok(template.map_err(sdk_failure("read the stack's template"))?.template_body.unwrap_or_default())
    }

    pub(crate) async fn delete(&self, name: &str, progress: &Progress) -> Result<()> {
        if self.settled(name, progress).await?.is_none() {
            return Ok(());
        }
        let last_event = self.latest_event(name).await?.and_then(|event| event.event_id);
        let delete = self.client().await?.delete_stack().stack_name(name);
        delete.send().await.map_err(sdk_failure("delete the stack"))?;
        for pause in polls().take(DELETE_START_POLLS) {
            let Some(stack) = self.settled(name, progress).await? else { return Ok(()) };
            // Until there is a new event, the status is the one from before.
            let events = self.events(name, last_event.as_deref()).await.unwrap_or_default();
            if stack.status == "DELETE_FAILED" && !events.is_empty() {
                bail!(
                    "stack {name} is DELETE_FAILED, because {}: fix that, and try again",
                    first_failure(&events)
                );
            }
            tokio::time::sleep(pause).await;
        }
        bail!("CloudFormation has not begun to delete stack {name}: see its events in the console")
    }

    /// The stack's parameters that differ from the defaults of the template that it was made from.
    pub(crate) async fn chosen_parameters(&self, stack: &Stack) -> Result<Values> {
        let summary = self.client().await?.get_template_summary().stack_name(&stack.name).send().await;
        let summary = summary.map_err(sdk_failure("read the stack's template"))?;
        let mut chosen = stack.parameters.clone();
        chosen.retain(|name, value| {
            let mut declared = summary.parameters().iter();
            !declared.any(|it| it.parameter_key() == Some(name) && it.default_value() == Some(value))
        });
        Ok(chosen)
    }

    /// Creates or updates the stack. Gives it as it then is, and whether anything changed.
    pub(crate) async fn apply(&self, change: Change<'_>, progress: &Progress) -> Result<(Stack, bool)> {
        let name = change.stack_name;
        let mut before = self.settled(name, progress).await?;
        if before.as_ref().is_some_and(|stack| stack.status == ROLLED_BACK) {
            self.delete(name, progress).await?;
            before = None;
        }
        let before = before.filter(Stack::was_created);
        let kind = if before.is_some() { ChangeSetType::Update } else { ChangeSetType::Create };
        let change_set = format!("threadline-{}", Clock::System.now().0);
        if !self.plan(change, &change_set, kind).await? {
            return Ok((before.context("a new stack came out empty")?, false));
        }

        let last_event = self.latest_event(name).await?.and_then(|event| event.event_id);
        let execute = self.client().await?.execute_change_set().stack_name(name).change_set_name(&change_set);
        // A failed first deploy then leaves no empty tables behind.
        execute.retain_except_on_create(true).send().await.map_err(sdk_failure("apply the change set"))?;
        // The stack may show its old status for a moment yet.
        for pause in polls() {
            let described = self
                .client()
                .await?
                .describe_change_set()
                .stack_name(name)
                .change_set_name(&change_set)
                .send()
                .await;
            if !described.is_ok_and(|set| set.execution_status == Some(ExecutionStatus::Available)) {
                break;
            }
            tokio::time::sleep(pause).await;
        }
        match self.settled(name, progress).await? {
            Some(stack) if ["CREATE_COMPLETE", "UPDATE_COMPLETE"].contains(&stack.status.as_str()) => {
                Ok((stack, true))
            }
            after => {
                let events = self.events(name, last_event.as_deref()).await.unwrap_or_default();
                let status = after.map_or("gone".to_owned(), |stack| stack.status);
                bail!(
                    "stack {name} is {status}, because {}: fix that, and deploy again",
                    first_failure(&events)
                )
            }
        }
    }

    /// False if there is nothing to change.
    async fn plan(&self, change: Change<'_>, change_set: &str, kind: ChangeSetType) -> Result<bool> {
        let Change { stack_name, template, parameters, tags } = change;
        let parameter = |(key, value)| Parameter::builder().parameter_key(key).parameter_value(value).build();
        let request =
            (self.client().await?.create_change_set().stack_name(stack_name).change_set_name(change_set))
                .change_set_type(kind)
                .capabilities(Capability::CapabilityNamedIam)
                .capabilities(Capability::CapabilityAutoExpand)
                .set_parameters(Some(parameters.into_iter().map(parameter).collect()));
        let tags = tags.into_iter().map(|(key, value)| Tag::builder().key(key).value(value).build());
        let request = tags.fold(request, |request, tag| request.tags(tag));
        let request = match template {
            Template::Body(body) => request.template_body(body),
            Template::Url(url) => request.template_url(url),
        };
        request.send().await.map_err(sdk_failure("create a change set"))?;

        for pause in polls() {
            let request =
                self.client().await?.describe_change_set().stack_name(stack_name).change_set_name(change_set);
            let planned = request.send().await.map_err(sdk_failure("read the change set"))?;
            match planned.status {
                Some(ChangeSetStatus::CreateComplete) => break,
                Some(ChangeSetStatus::CreatePending | ChangeSetStatus::CreateInProgress) => {}
                _ => {
                    let reason = planned.status_reason.unwrap_or_default();
                    let is_empty =
                        reason.contains("didn't contain changes") || reason.contains("No updates are to be");
                    // They are deleted with the change set.
                    let causes =
                        if is_empty { Vec::new() } else { self.causes(stack_name, change_set).await };
                    // A stack takes only so many, and a failed one is of no use.
                    let delete = self.client().await?.delete_change_set().stack_name(stack_name);
                    let _ = delete.change_set_name(change_set).send().await;
                    if is_empty {
                        return Ok(false);
                    }
                    bail!(
                        "CloudFormation refused the change, so nothing was deployed: {}",
                        one_line(&[vec![reason], causes].concat().join("; "))
                    );
                }
            }
            tokio::time::sleep(pause).await;
        }
        Ok(true)
    }

    /// A change set's own reason says only that a validation failed. Its events say which, and where.
    async fn causes(&self, stack_name: &str, change_set: &str) -> Vec<String> {
        let read = async {
            let request =
                self.client().await?.describe_events().stack_name(stack_name).change_set_name(change_set);
            request.send().await.map_err(sdk_failure("read the change set's events"))
        };
        match read.await {
            Ok(output) => output.operation_events().iter().filter_map(validation_failure).collect(),
            Err(error) => vec![error.to_string()],
        }
    }

    /// Waits for whatever is under way.
    pub(crate) async fn settled(&self, name: &str, progress: &Progress) -> Result<Option<Stack>> {
        for pause in polls() {
            match self.describe(name).await? {
                Some(stack) if stack.is_changing() => {
                    let latest = self.latest_event(name).await.ok().flatten();
                    progress.update(latest.map_or(stack.status, |event| {
                        format!("{} {}", event.logical_resource_id().unwrap_or_default(), status_of(&event))
                    }));
                }
                stack => return Ok(stack),
            }
            tokio::time::sleep(pause).await;
        }
        unreachable!("the polls never end")
    }

    async fn latest_event(&self, name: &str) -> Result<Option<StackEvent>> {
        Ok(self.events(name, None).await?.into_iter().next())
    }

    /// The latest first: all since the event `after`, or else one page.
    async fn events(&self, name: &str, after: Option<&str>) -> Result<Vec<StackEvent>> {
        let mut pages = self.client().await?.describe_stack_events().stack_name(name).into_paginator().send();
        let mut events = Vec::new();
        while let Some(page) = pages.try_next().await.map_err(sdk_failure("read the stack's events"))? {
            events.extend(page.stack_events.unwrap_or_default());
            let Some(after) = after else { break };
            if let Some(end) = events.iter().position(|event| event.event_id() == Some(after)) {
                events.truncate(end);
                break;
            }
        }
        Ok(events)
    }
}

fn polls() -> impl Iterator<Item = Duration> {
    std::iter::successors(Some(FIRST_POLL), |pause| Some((*pause * 3 / 2).min(SLOWEST_POLL)))
}

fn status_of(event: &StackEvent) -> &str {
    event.resource_status().map_or("", |status| status.as_str())
}

fn validation_failure(event: &OperationEvent) -> Option<String> {
    let reason = event.validation_status_reason()?;
    let place = event.validation_path().or(event.logical_resource_id());
    Some(place.map_or(reason.to_owned(), |place| format!("{place}: {reason}")))
}

/// The failures after the first are only its echoes.
fn first_failure(latest_first: &[StackEvent]) -> String {
    let first = latest_first.iter().rfind(|event| status_of(event).ends_with("_FAILED"));
    first.map_or("of a failure that its events in the CloudFormation console show".into(), |event| {
        let reason = one_line(event.resource_status_reason().unwrap_or_default());
        format!("{} failed ({reason})", event.logical_resource_id().unwrap_or_default())
    })
}
