//! The session's jobs, each as a task of its own. Dropping this stops them all.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use threadline_ports::PortError;
use threadline_session::{Finished, Job, JobId, Session};
use tokio::task::{JoinError, JoinSet};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Instrument;

use super::calls::{CANCEL_GRACE, TurnContext};
use super::meter::Metering;
use super::programs::Engines;
use super::think::{self, Live};

const SAVES_AT_ONCE: usize = 8;

#[derive(Default)]
pub(super) struct Jobs {
    tasks: JoinSet<Option<(JobId, Finished)>>,
    /// Dropping a job's guard cancels it.
    wanted: HashMap<JobId, DropGuard>,
    /// The model call in flight.
    pub(super) live: Option<(JobId, Arc<Live>)>,
    engines: Engines,
}

/// What a job needs to know besides itself.
pub(super) struct JobContext {
    pub(super) metering: Metering,
    pub(super) turn_context: Arc<TurnContext>,
    pub(super) time_left: Duration,
    pub(super) is_tool_task: bool,
}

impl Jobs {
    pub(super) fn start(&mut self, id: JobId, job: Job, context: JobContext) {
        let JobContext { metering, turn_context, time_left, is_tool_task } = context;
        let cancel = CancellationToken::new();
        self.wanted.insert(id, cancel.clone().drop_guard());
        let live = Live::new(turn_context.streams);
        if matches!(job, Job::Think { .. }) {
            self.live = Some((id, live.clone()));
        }
        let grace = if matches!(job, Job::Run { .. }) { CANCEL_GRACE } else { Duration::ZERO };
        let engines = self.engines.clone();
        let task = async move {
            let runner = &metering.runner;
            let budget_key = turn_context.caller.lineage.as_ref().map(|lineage| lineage.budget_key.as_str());
            let work = async {
                match job {
                    Job::Prepare => Finished::Prepare(turn_context.notes(&cancel).await),
                    Job::Think { history, call } => {
                        let profile = &turn_context.profile;
                        let think = think::Think { profile, history, call, live: &live, budget_key };
                        match runner.caps.refusal(&metering.caller).await {
                            Ok(None) => Finished::Think(runner.think(think, &metering, time_left).await),
                            Ok(Some(reason)) => Finished::AtCap(reason),
                            Err(error) => Finished::Think(Err(think::storage_failure(error))),
                        }
                    }
                    Job::Summarise { instructions, transcripts } => {
                        if !matches!(runner.caps.refusal(&metering.caller).await, Ok(None)) {
                            return Finished::Summarise(None);
                        }
                        let summarise = |transcript| {
                            think::summarise(
                                &turn_context.profile,
                                instructions,
                                transcript,
                                &metering,
                                time_left,
                            )
                        };
                        let summaries: Vec<_> = transcripts.into_iter().map(summarise).collect();
                        Finished::Summarise(join_all(summaries).await.into_iter().collect())
                    }
                    Job::Shorten(results) => {
                        let saving: Vec<_> =
                            results.into_iter().map(|result| turn_context.shorten(result, &cancel)).collect();
                        Finished::Shorten(stream::iter(saving).buffered(SAVES_AT_ONCE).collect().await)
                    }
                    Job::Review { call, by, .. } => {
                        Finished::Review(turn_context.review(&call, &by, time_left).await)
                    }
                    Job::Plan(calls) => {
                        let plans: Vec<_> = calls
                            .iter()
                            .map(|call| turn_context.plan(call, is_tool_task, time_left))
                            .collect();
                        Finished::Plan(join_all(plans).await)
                    }
                    Job::Pick(pick) => Finished::Pick(
                        runner.pick(&turn_context.profile, pick, budget_key, &metering, time_left).await,
                    ),
                    Job::Program(job) => {
                        turn_context.resume(job, &engines, runner.agents.program_limits, &cancel).await
                    }
                    Job::Run { call, timeout } => {
                        let span = metering.spans.tool(&call.call);
                        let ran = turn_context.run(call, timeout.min(time_left), &cancel).await;
                        if let Some(span) = span {
                            span.ran(&ran.result);
                        }
                        Finished::Run(ran)
                    }
                }
            };
            let cancelled = async {
                cancel.cancelled().await;
                if !grace.is_zero() {
                    tokio::time::sleep(grace).await;
                }
            };
            tokio::select! {
                biased;
                () = cancelled => None,
                finished = work => Some((id, finished)),
            }
        };
        self.tasks.spawn(task.in_current_span());
    }

    /// For a job whose outcome is known without any work.
    pub(super) fn answer(&mut self, id: JobId, finished: Finished) {
        self.wanted.insert(id, CancellationToken::new().drop_guard());
        self.tasks.spawn(std::future::ready(Some((id, finished))));
    }

    /// Cancels the jobs that the session has lost interest in.
    pub(super) fn keep_wanted(&mut self, session: &Session) {
        self.wanted.retain(|id, _| session.wants(*id));
        self.engines.keep_wanted(session);
        self.live.take_if(|(id, _)| !session.wants(*id));
    }

    pub(super) fn any_wanted(&self) -> bool {
        !self.wanted.is_empty()
    }

    /// Waits for a job to end, and gives all that have. With none running it waits for ever.
    pub(super) async fn ended(&mut self) -> Result<Vec<(JobId, Finished)>, PortError> {
        let Some(first) = self.tasks.join_next().await else { return std::future::pending().await };
        let ended = std::iter::once(first).chain(std::iter::from_fn(|| self.tasks.try_join_next()));
        ended
            .filter_map(Result::transpose)
            .collect::<Result<_, JoinError>>()
            .map_err(|_| PortError::bug("job", "panicked"))
    }

    /// Gives cancelled tools their moment to tidy up, which a frozen function would deny them.
    pub(super) async fn wind_down(mut self) {
        self.wanted.clear();
        while self.tasks.join_next().await.is_some() {}
    }
}
