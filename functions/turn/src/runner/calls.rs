//! The jobs that plan and run tool calls. Whatever a tool does, the model gets a result.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use threadline_protocol::history::ToolCall;
use threadline_protocol::{Audience, Need, Note, Origin, Principal, SessionId, text};
use threadline_session::{
    CallJob, CallPlan, CallResult, Caller, Gate, Oversized, Planned, Ran, Review, Route,
};
use threadline_tools::{Approval, Invocation, Plan, Services, ToolContext, ToolError};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::approvers::Terms;
use super::{Runner, approvers};
use crate::agents::{Ability, Profile};
use crate::extensions::Stubs;

const PLAN_TIMEOUT: Duration = Duration::from_secs(60);
const TRANSIENT_RETRY_WAITS: [Duration; 3] =
    [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(3)];
const RELAY_PAUSE: Duration = Duration::from_secs(15);
/// How long a tool has to tidy up after its cancel signal.
pub(super) const CANCEL_GRACE: Duration = Duration::from_millis(200);

/// What all the calls of one turn have in common.
#[derive(Clone)]
pub(super) struct TurnContext {
    pub(super) caller: Caller,
    pub(super) profile: Arc<Profile>,
    /// Whether people watch the reply being written.
    pub(super) streams: bool,
    session: SessionId,
    audience: Audience,
    services: Arc<Services>,
    lifetime: Duration,
    stubs: Option<Arc<Stubs>>,
}

impl Runner {
    pub(super) fn turn_context(
        &self,
        session: &SessionId,
        caller: Caller,
        audience: Audience,
        profile: Arc<Profile>,
    ) -> Arc<TurnContext> {
        let may_stream =
            self.channels.of(session).is_some_and(|channel| channel.streams(&self.agent, session));
        Arc::new(TurnContext {
            streams: may_stream && session.is_root() && caller.origin != Origin::Proactive,
            session: session.clone(),
            caller,
            audience,
            profile,
            services: self.services.clone(),
            lifetime: self.agent.turns.session_lifetime,
            stubs: self.agents.stubs.clone(),
        })
    }
}

impl TurnContext {
    pub(super) fn invocation(&self, idempotency_key: &str) -> Invocation {
        let workspace = self.caller.lineage.as_ref().map_or(&self.session, |lineage| &lineage.workspace);
        Invocation {
            session: self.session.clone(),
            workspace: workspace.clone(),
            caller: self.caller.principal.clone(),
            origin: self.caller.origin,
            is_outsider: self.caller.is_outsider,
            audience: self.audience,
            is_shared: self.caller.is_shared,
            action_token: self.caller.action_token.clone(),
            idempotency_key: idempotency_key.to_owned(),
            responses: Vec::new(),
            personal: false,
            given_links: Vec::new(),
            approved_by: None,
            in_program: false,
        }
    }

    pub(super) fn context(&self, call: Invocation, cancel: &CancellationToken) -> ToolContext {
        ToolContext::new(call, self.services.clone(), cancel.clone())
            .hiding_connections(self.profile.hidden_connections.clone())
            .hiding_tools(self.profile.hidden_tools.clone())
    }

    fn context_of(&self, job: &CallJob, cancel: &CancellationToken) -> ToolContext {
        let (personal, given_links) = (job.personal, job.given_links.clone());
        let call = Invocation {
            responses: job.responses.clone(),
            approved_by: job.approved_by.clone(),
            in_program: job.in_program,
            personal,
            given_links,
            ..self.invocation(&job.idempotency_key)
        };
        self.context(call, cancel)
    }

    /// A failure costs the turn its memories, and no more.
    pub(super) async fn notes(&self, cancel: &CancellationToken) -> Vec<Note> {
        let notes = self.profile.loaded.toolkit.notes(&self.context(self.invocation("notes"), cancel)).await;
        let notes = notes.inspect_err(|cause| tracing::warn!(%cause, "the turn goes on without its notes"));
        notes.unwrap_or_default()
    }

    /// `is_the_task` when this session is the call's own task, which its parent has let through already.
    pub(super) async fn plan(&self, job: &CallJob, is_the_task: bool, time_left: Duration) -> CallPlan {
        let (cancel, personal) = (CancellationToken::new(), AtomicBool::new(false));
        let attempt = || async {
            let context = self.context_of(job, &cancel);
            let plan = self.try_to_plan(&job.call, &context, is_the_task).await;
            personal.store(context.is_personal(), Ordering::Relaxed);
            plan
        };
        match contain(&job.call.name, attempt, PLAN_TIMEOUT.min(time_left), &cancel).await {
            Ok(plan) => plan,
            Err(ToolError::Needs(need)) => CallPlan::Needs(*need),
            Err(ToolError::Failed(why) | ToolError::Transient(why)) => {
                CallPlan::Refuse { why, personal: personal.into_inner() }
            }
        }
    }

    async fn try_to_plan(
        &self,
        call: &ToolCall,
        context: &ToolContext,
        is_the_task: bool,
    ) -> Result<CallPlan, ToolError> {
        let tool = match self.profile.ability(&call.name) {
            None => return Err(ToolError::new(unknown_tool(&call.name))),
            Some(Ability::Tool(tool)) => tool,
            Some(Ability::Intrinsic(intrinsic)) => {
                let route = intrinsic.route(&call.input, self.lifetime).map_err(ToolError::new)?;
                let config =
                    self.profile.loaded.agent.builtin_approvals.get(&call.name).cloned().unwrap_or_default();
                let (approval, approvers) = (&config.when.into(), &(&config).into());
                let gate = approvers::gate(
                    &self.services,
                    &self.session,
                    Terms { tool: &call.name, approval, approvers, target: "", scope: "" },
                )
                .await?;
                let title = text::name_in_words(&call.name);
                let plan = Planned { title, nested_name: None, route, from_outside: false };
                return Ok(CallPlan::Go { plan, gate, nested_input: None });
            }
        };
        let plan = tool.plan(&call.input, context).await?;
        let approval = match &plan.approval {
            Approval::Deny(why) => return Err(ToolError::new(format!("Not run: denied by policy. {why}"))),
            _ if is_the_task => &Approval::Never,
            approval => approval,
        };
        let Plan { approvers, target, scope, nested, .. } = &plan;
        let name = nested.as_ref().map_or(&call.name, |(name, _)| name);
        let gate = approvers::gate(
            &self.services,
            &self.session,
            Terms { tool: name, approval, approvers, target, scope },
        )
        .await?;
        let Plan {
            title,
            nested,
            idempotent,
            task,
            ends_turn,
            keeps_files,
            outlives_run,
            timeout,
            from_outside,
            ..
        } = plan;
        let route = match task && !is_the_task {
            true => Route::ToolTask,
            false => Route::Tool { idempotent, ends_turn, keeps_files, outlives_run, timeout },
        };
        let (nested_name, nested_input) = nested.unzip();
        Ok(CallPlan::Go { plan: Planned { title, nested_name, route, from_outside }, gate, nested_input })
    }

    pub(super) async fn review(&self, job: &CallJob, by: &Principal, time_left: Duration) -> Review {
        let plan = self.plan(job, false, time_left).await;
        let any_member_may = matches!(
            &plan,
            CallPlan::Go { gate: Some(Gate { approvers: None, excludes_requester: true, .. }), .. }
        );
        Review {
            by_member: any_member_may && approvers::is_member(&self.services, &self.session, by).await,
            plan,
        }
    }

    pub(super) async fn run(&self, job: CallJob, limit: Duration, cancel: &CancellationToken) -> Ran {
        let name = &job.call.name;
        let Some(Ability::Tool(tool)) = self.profile.ability(name) else {
            return CallResult::Error(unknown_tool(name)).into();
        };
        // Each attempt counts its own questions and actions. The last one's context says what the result is.
        let last = Mutex::new(self.context_of(&job, cancel));
        let cancel = cancel.child_token();
        let attempt = || {
            let context = self.context_of(&job, &cancel);
            *last.lock() = context.clone();
            match self.stubs.as_ref().and_then(|stubs| stubs(name, &job.call.input)) {
                Some(answer) => {
                    std::future::ready(answer.map(Into::into).map_err(ToolError::new)).left_future()
                }
                None => tool.run(job.call.input.clone(), context).right_future(),
            }
        };
        let outcome = contain(name, attempt, limit, &cancel).await;
        let context = last.into_inner();
        let fit = |text| self.profile.loaded.toolkit.fit_result(&context, text, job.result_max_bytes);
        let result = match outcome {
            Ok(output) => CallResult::Output(fit(output.0).await),
            Err(ToolError::Needs(need)) => CallResult::Needs(*need),
            // The other side works on meanwhile, and this call can be run again at any point.
            Err(ToolError::Transient(_)) if self.profile.loaded.agent.remote.is_some() => {
                CallResult::Needs(Need::Later { until: self.services.table.clock.now() + RELAY_PAUSE })
            }
            Err(ToolError::Failed(why) | ToolError::Transient(why)) => CallResult::Error(fit(why).await),
        };
        Ran {
            result,
            personal: context.is_personal(),
            shown: context.take_shown(),
            saved_files: context.has_saved_files(),
        }
    }

    /// What is saved of a person's own result stays theirs, whoever's turn it is.
    pub(super) async fn shorten(&self, result: Oversized, cancel: &CancellationToken) -> String {
        let Oversized { key, text, max_bytes, owner } = result;
        let call = self.invocation(&key);
        let call = Invocation { personal: owner.is_some(), caller: owner.unwrap_or(call.caller), ..call };
        self.profile.loaded.toolkit.shorten_result(&self.context(call, cancel), text, max_bytes).await
    }
}

/// Runs an author's code with retries, a time limit, and its panics caught.
async fn contain<T, F>(
    tool: &str,
    attempt: impl Fn() -> F,
    limit: Duration,
    cancel: &CancellationToken,
) -> Result<T, ToolError>
where
    F: Future<Output = Result<T, ToolError>>,
{
    let attempts = async {
        let mut waits = TRANSIENT_RETRY_WAITS.into_iter();
        // The grace after a cancel is for tidying up, and no attempt may begin in it.
        while !cancel.is_cancelled() {
            match (attempt().await, waits.next()) {
                (Err(ToolError::Transient(_)), Some(wait)) => {
                    _ = cancel.run_until_cancelled(sleep(wait)).await
                }
                (settled, _) => return settled,
            }
        }
        Err(ToolError::new("The call was stopped."))
    };
    let mut attempts = pin!(AssertUnwindSafe(attempts).catch_unwind());
    match timeout(limit, &mut attempts).await {
        Ok(Ok(settled)) => settled,
        Ok(Err(_panic)) => {
            tracing::warn!(tool, "a tool panicked");
            Err(ToolError::new("The tool crashed. It may have taken effect before that."))
        }
        Err(_elapsed) => {
            tracing::warn!(tool, "a tool timed out");
            cancel.cancel();
            let _ = timeout(CANCEL_GRACE, attempts).await;
            let seconds = limit.as_secs_f32();
            Err(ToolError::Transient(format!(
                "The tool timed out after {seconds:.0} s. It may have taken effect."
            )))
        }
    }
}

fn unknown_tool(name: &str) -> String {
    format!("Unknown tool `{}`: call only the tools that you are offered.", text::clip(name, 100))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// How often a tool that always fails for the moment is begun.
    async fn attempts(limit: Duration, cancel: &CancellationToken) -> u32 {
        let count = Cell::new(0);
        let attempt = || async {
            count.update(|count| count + 1);
            Err::<(), _>(ToolError::Transient("busy".into()))
        };
        assert!(contain("flaky", attempt, limit, cancel).await.is_err());
        count.get()
    }

    #[tokio::test(start_paused = true)]
    async fn no_attempt_begins_after_a_cancel_or_a_timeout() {
        let (ample, just_before_a_retry) = (Duration::from_secs(60), Duration::from_millis(240));
        assert_eq!(attempts(ample, &CancellationToken::new()).await, 4);
        assert_eq!(attempts(just_before_a_retry, &CancellationToken::new()).await, 1);

        let cancel = CancellationToken::new();
        let stop = sleep(just_before_a_retry).map(|()| cancel.cancel());
        assert_eq!(tokio::join!(attempts(ample, &cancel), stop).0, 1);
        assert_eq!(attempts(ample, &cancel).await, 0);
    }
}
