//! The job that lets a program compute, and the engines that a run keeps between two such jobs.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use threadline_protocol::{ProgramCall, ProgramProgress, ProgramState};
use threadline_session::{Finished, ProgramId, ProgramJob, Session};
use threadline_tools::Invocation;
use threadline_workflow::{Engine, Limits};
use tokio_util::sync::CancellationToken;

use super::calls::TurnContext;

/// The engines that no job is using. They go with the run, and the next run replays what it needs.
#[derive(Clone, Default)]
pub(super) struct Engines(Arc<Mutex<HashMap<ProgramId, Engine>>>);

impl Engines {
    pub(super) fn keep_wanted(&self, session: &Session) {
        self.0.lock().retain(|program, _| session.wants_engine(program));
    }
}

impl TurnContext {
    pub(super) async fn resume(
        &self,
        job: ProgramJob,
        engines: &Engines,
        limits: Limits,
        cancel: &CancellationToken,
    ) -> Finished {
        // The job owns the engine while it computes, so that dropping the job stops the program.
        let idle = engines.0.lock().remove(&job.id);
        let Some(mut engine) = job.start.map(|start| Engine::new(start, limits)).or(idle) else {
            let state = ProgramState::Failed("The program's engine was lost.".to_owned());
            return Finished::Program {
                progress: ProgramProgress { calls_made: 0, state },
                saved_files: false,
            };
        };
        let mut progress = engine.resume(job.results, job.wanted).await;
        engines.0.lock().insert(job.id, engine);
        let mut saved_files = false;
        match &mut progress.state {
            ProgramState::Waiting(calls) => calls.iter_mut().for_each(|call| self.route_to_connection(call)),
            ProgramState::Returned(text) | ProgramState::Failed(text) => {
                let call = Invocation { personal: job.personal, ..self.invocation(&job.idempotency_key) };
                let (context, toolkit) = (self.context(call, cancel), &self.profile.loaded.toolkit);
                *text = toolkit.fit_result(&context, std::mem::take(text), job.result_max_bytes).await;
                saved_files = context.has_saved_files();
            }
        }
        Finished::Program { progress, saved_files }
    }

    /// Makes `CONNECTION__TOOL` the call that the model would have made, so that it meets the same checks.
    fn route_to_connection(&self, call: &mut ProgramCall) {
        let names = self.profile.loaded.agent.connections.iter().map(|connection| &connection.name);
        let matches =
            names.filter_map(|name| Some((name, call.tool.strip_prefix(name)?.strip_prefix("__")?)));
        if self.profile.ability(&call.tool).is_none()
            && let Some((connection, tool)) = matches.max_by_key(|(name, _)| name.len())
        {
            call.input = json!({ "connection": connection, "tool": tool, "input": call.input.take() });
            call.tool = "connection_execute".to_owned();
        }
    }
}
