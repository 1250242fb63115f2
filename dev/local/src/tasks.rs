use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures::FutureExt;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

/// Tasks that end together, wherever each stands, as they would in a killed process.
#[derive(Clone, Default)]
pub(crate) struct Tasks(CancellationToken);

impl Tasks {
    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<Option<T>> {
        let killed = self.0.clone().cancelled_owned();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = killed => None,
                output = work => Some(output),
            }
        })
    }

    pub(crate) fn kill(&self) {
        self.0.cancel();
    }

    pub(crate) fn are_killed(&self) -> bool {
        self.0.is_cancelled()
    }
}

/// How an invocation can end without an answer.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Crash {
    #[error("the function panicked")]
    Panicked,
    #[error("the function ran out of time")]
    TimedOut,
}

/// Runs a handler as Lambda would: a panic or the time limit ends this invocation and nothing else.
pub(crate) async fn invocation<T>(
    time_limit: Duration,
    handler: impl Future<Output = T>,
) -> Result<T, Crash> {
    let outcome = tokio::time::timeout(time_limit, AssertUnwindSafe(handler).catch_unwind()).await;
    outcome.map_err(|_| Crash::TimedOut)?.map_err(|_| Crash::Panicked)
}
