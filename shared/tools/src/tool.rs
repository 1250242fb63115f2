use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;
use threadline_agent::ApprovalConfig;
use threadline_protocol::history::ToolSpec;
use threadline_protocol::{Principal, RequestRoute, digest, text};

use crate::{Approval, Approvers, Output, ToolContext, ToolError};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
const SCHEMA_ERRORS_SHOWN: usize = 5;

type RunCall = dyn Fn(Value, ToolContext) -> BoxFuture<'static, Result<Output, ToolError>> + Send + Sync;
type Refine = dyn Fn(Plan, Value, ToolContext) -> BoxFuture<'static, Result<Plan, ToolError>> + Send + Sync;

/// Something that the model can call. `I` is its input, whose JSON Schema is derived.
pub type Tool<I = Value> = TypedTool<I, ToolContext>;

/// A [`Tool`] whose function takes its context as `C`, which is how the `threadline` crate adds each
/// channel's own actions to that.
pub struct TypedTool<I, C> {
    spec: Arc<ToolSpec>,
    /// Compiled at the first call, so that unused tools cost a cold start nothing.
    validator: Arc<OnceLock<Result<jsonschema::Validator, String>>>,
    plan: Plan,
    refiners: Vec<Arc<Refine>>,
    run: Arc<RunCall>,
    input: PhantomData<fn(I, C)>,
}

/// How one call is to be treated, settled before it runs.
#[derive(Clone, Debug)]
pub struct Plan {
    /// What people see of the call: on a card, in a request and in the status.
    pub title: String,
    /// Set when the call stands for another, as `connection_execute` does: that one's name and input.
    pub nested: Option<(String, Value)>,
    pub approval: Approval,
    pub approvers: Approvers,
    /// Stands for where the call goes. An approval does not outlast a change to it.
    pub target: String,
    /// What an approval that is given once is limited to, beyond the tool, such as a host.
    pub scope: String,
    /// An outside service writes its result.
    pub from_outside: bool,
    pub idempotent: bool,
    pub task: bool,
    pub ends_turn: bool,
    /// The call may store files that must be removed when its session expires.
    pub keeps_files: bool,
    /// Its work goes on elsewhere, and must be stopped there if the call is.
    pub outlives_run: bool,
    pub timeout: Duration,
}

impl<I: DeserializeOwned + JsonSchema + 'static, C: From<ToolContext>> TypedTool<I, C> {
    /// A tool that runs without approval, is never run twice, and times out after two minutes.
    pub fn new<F, O>(name: &str, description: &str, run: impl Fn(I, C) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<O, ToolError>> + Send + 'static,
        O: Into<Output>,
    {
        Self::with_schema(name, description, threadline_channel::tools::input_schema::<I>(), run)
    }
}

impl<I: DeserializeOwned + 'static, C: From<ToolContext>> TypedTool<I, C> {
    /// As [`new`](Self::new), for a schema that is known only at run time.
    pub fn with_schema<F, O>(
        name: &str,
        description: &str,
        input_schema: Value,
        run: impl Fn(I, C) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<O, ToolError>> + Send + 'static,
        O: Into<Output>,
    {
        let run = move |input, context: ToolContext| {
            let running = parse(input).map(|input| run(input, context.into()));
            async move { Ok(running?.await?.into()) }.boxed()
        };
        Self {
            spec: Arc::new(ToolSpec {
                name: name.to_owned(),
                description: description.to_owned(),
                input_schema,
            }),
            validator: Arc::default(),
            plan: Plan {
                title: text::name_in_words(name),
                nested: None,
                approval: Approval::Never,
                approvers: Approvers::default(),
                target: String::new(),
                scope: String::new(),
                from_outside: true,
                idempotent: false,
                task: false,
                ends_turn: false,
                keeps_files: false,
                outlives_run: false,
                timeout: DEFAULT_TIMEOUT,
            },
            refiners: Vec::new(),
            run: Arc::new(run),
            input: PhantomData,
        }
    }

    /// What people see in place of the tool's name.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.plan.title = label.into();
        self
    }

    /// A label that depends on the input.
    pub fn label_with(self, label: impl Fn(&I) -> String + Send + Sync + 'static) -> Self {
        self.refine(move |plan, input, _| std::future::ready(Ok(Plan { title: label(&input), ..plan })))
    }

    pub fn approval(mut self, approval: Approval) -> Self {
        self.plan.approval = approval;
        self
    }

    /// Decides for each call, from its input and its caller.
    pub fn approval_with(self, policy: impl Fn(&I, &Principal) -> Approval + Send + Sync + 'static) -> Self {
        self.refine(move |plan, input, context| {
            std::future::ready(Ok(Plan { approval: policy(&input, context.caller()), ..plan }))
        })
    }

    /// Only these may approve: users, or Slack user groups, by id. Without it, only the turn's caller may.
    pub fn approvers(mut self, users: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.plan.approvers.users = users.into_iter().map(Into::into).collect();
        self
    }

    /// With `false`, nobody approves their own call. Without `approvers`, anyone else in the organisation may.
    pub fn requester_may_approve(mut self, may: bool) -> Self {
        self.plan.approvers.excludes_requester = !may;
        self
    }

    /// The model can make its result say anything, as it can a shell's. So `web_fetch` treats an address
    /// in it as one that the model composed.
    pub fn echoes_input(mut self) -> Self {
        self.plan.from_outside = false;
        self
    }

    /// Names where its calls go, such as a URL. A call that was approved for another target asks again.
    pub fn target(mut self, target: &str) -> Self {
        self.plan.target = digest(&[target]);
        self
    }

    /// Where its approvals are asked for: in the thread, or by direct message, for which Slack needs `im:write` in
    /// `[slack] extra_scopes`.
    pub fn request_route(mut self, route: RequestRoute) -> Self {
        self.plan.approvers.route = route;
        self
    }

    /// Running a call twice is harmless, so after a crash it is run again instead of reported as unknown.
    pub fn idempotent(mut self) -> Self {
        self.plan.idempotent = true;
        self
    }

    /// Calls run in the background: the model gets a receipt at once, and people get a row on the card.
    pub fn task(mut self) -> Self {
        self.plan.task = true;
        self
    }

    /// When it is a step's only call and succeeds, the turn ends without a reply.
    pub fn ends_turn(mut self) -> Self {
        self.plan.ends_turn = true;
        self
    }

    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.plan.timeout = timeout;
        self
    }

    pub(crate) fn approval_as(mut self, config: &ApprovalConfig) -> Self {
        (self.plan.approval, self.plan.approvers) = (config.when.into(), config.into());
        self
    }

    pub(crate) fn keeps_files(mut self) -> Self {
        self.plan.keeps_files = true;
        self
    }

    /// Adjusts each call's plan before it runs. A failure here is the call's result.
    pub(crate) fn refine<F>(
        mut self,
        refine: impl Fn(Plan, I, ToolContext) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Plan, ToolError>> + Send + 'static,
    {
        self.refiners.push(Arc::new(move |plan, input, context| {
            let refining = parse(input).map(|input| refine(plan, input, context));
            async move { refining?.await }.boxed()
        }));
        self
    }

    /// Forgets the input's type, so that tools of many types fit one list.
    pub fn erase(self) -> Tool {
        let Self { spec, validator, plan, refiners, run, input: _ } = self;
        Tool { spec, validator, plan, refiners, run, input: PhantomData }
    }
}

impl<I, C> Clone for TypedTool<I, C> {
    fn clone(&self) -> Self {
        Self {
            spec: self.spec.clone(),
            validator: self.validator.clone(),
            plan: self.plan.clone(),
            refiners: self.refiners.clone(),
            run: self.run.clone(),
            input: PhantomData,
        }
    }
}

impl Tool {
    pub fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    /// Whether its calls run in the background.
    pub fn is_task(&self) -> bool {
        self.plan.task
    }

    /// Checks the input, and settles how the call is to be treated.
    pub async fn plan(&self, input: &Value, context: &ToolContext) -> Result<Plan, ToolError> {
        let validator = self.validator.get_or_init(|| compile_schema(&self.spec.input_schema));
        check_input(validator.as_ref().map_err(ToolError::new)?, input)?;
        let mut plan = self.plan.clone();
        for refine in &self.refiners {
            plan = refine(plan, input.clone(), context.clone()).await?;
        }
        Ok(plan)
    }

    pub async fn run(&self, input: Value, context: ToolContext) -> Result<Output, ToolError> {
        (self.run)(input, context).await
    }
}

pub(crate) fn compile_schema(schema: &Value) -> Result<jsonschema::Validator, String> {
    jsonschema::validator_for(schema).map_err(|error| format!("the tool's input schema is invalid: {error}"))
}

pub(crate) fn check_input(validator: &jsonschema::Validator, input: &Value) -> Result<(), ToolError> {
    let describe = |error: jsonschema::ValidationError| {
        format!("input{}: {}", error.instance_path(), text::clip(&error.to_string(), 300))
    };
    let errors: Vec<_> = validator.iter_errors(input).take(SCHEMA_ERRORS_SHOWN).map(describe).collect();
    if errors.is_empty() { Ok(()) } else { Err(invalid_input(errors.join("; "))) }
}

fn parse<I: DeserializeOwned>(input: Value) -> Result<I, ToolError> {
    serde_json::from_value(input).map_err(invalid_input)
}

pub(crate) fn invalid_input(cause: impl std::fmt::Display) -> ToolError {
    ToolError::new(format!("Invalid input, so the tool did not run: {cause}"))
}
