//! Delivers one session's messages from a batch. It makes all their posts in order, and then shows only the
//! newest card, draft and status.

use std::time::Duration;

use threadline_channel::delivery::{ApiError, Failures, Private, Thread};
use threadline_ports::{Retry, backoff};
use threadline_protocol::{Alarm, Dispatch, Dispatched, Progress, Status, Timer};
use tracing::Instrument;

use super::units;
use super::units::Unit;
use crate::engine::Engine;
use crate::renderer::{Context, Incoming};
use crate::{deferred, renderer};

/// Longer than the function's time limit.
const ATTEMPTS_END_WITHIN: Duration = Duration::from_secs(100);
const STATUS_RETRY_AFTER: Duration = Duration::from_secs(15);

/// What is left to show once the posts are made.
#[derive(Default)]
struct Latest<'a> {
    status: Option<Status>,
    progress: Option<&'a Progress>,
}

pub(super) async fn deliver(
    engine: &Engine,
    thread: Box<dyn Thread>,
    dispatches: &[Dispatch],
    receive_count: u32,
) -> Result<(), Retry> {
    let session = thread.session.clone();
    let span = |dispatch: &Dispatch| tracing::info_span!("delivery", %session, trace = dispatch.trace);
    let mut cx = Context::new(thread, engine.extensions.clone());
    let mut latest = Latest::default();
    let mut paused = None;
    for (finished, dispatch) in dispatches.iter().enumerate() {
        let attempt = async {
            // A message may have come back only because a timer could not be set, and setting one needs the
            // lease.
            let needs_lease = receive_count > 1
                || dispatches[finished..].iter().any(|it| changes_state(&*cx.thread, &it.body));
            let error = handle(engine, &mut cx, &dispatch.body, needs_lease, &mut latest).await.err()?;
            Some(Retry { finished, after: retry_in(&mut *cx.thread, &error, receive_count) })
        };
        paused = attempt.instrument(span(dispatch)).await;
        if paused.is_some() {
            // A working status would be out of date by the time of the retry, but a status that ends the work
            // must still be shown.
            latest.status.take_if(|status| matches!(status, Status::Working(_)));
            latest.progress = None;
            break;
        }
    }
    let last = dispatches.len() - 1;
    // A paused batch comes again, and is a later attempt then.
    let follows_an_attempt = receive_count > 1 && paused.is_none();
    let finishing = finish(engine, &mut *cx.thread, latest, last, follows_an_attempt);
    let failed_from = finishing.instrument(span(&dispatches[last])).await;
    match (paused, failed_from) {
        (Some(paused), failed_from) => {
            Err(Retry { finished: failed_from.unwrap_or(last).min(paused.finished), ..paused })
        }
        (None, Some(finished)) => Err(Retry { finished, after: backoff_by_receives(receive_count) }),
        (None, None) => Ok(()),
    }
}

/// Handles one message from the queue. It fails only with errors that are worth retrying.
async fn handle<'a>(
    engine: &Engine,
    cx: &mut Context,
    body: &'a Dispatched,
    needs_lease: bool,
    latest: &mut Latest<'a>,
) -> Result<(), ApiError> {
    let thread = &mut *cx.thread;
    if needs_lease {
        thread.hold().await?;
        let retry_after = thread.state.limited_until.since(thread.now());
        if !retry_after.is_zero() {
            return Err(ApiError::RateLimited { retry_after });
        }
    } else if thread.needs_state() || matches!(body, Dispatched::Update { .. }) {
        thread.read().await?;
    }
    match body {
        Dispatched::Received { message, from } => {
            let incoming = Incoming { message: message.clone(), from: from.clone() };
            units::deliver(engine, cx, Unit::Received(&incoming)).await?;
            if cx.take_acknowledged() {
                latest.status = Some(Status::Working("Thinking...".into()));
            }
        }
        // The dropped message may have arrived during someone else's turn, whose status must then stay.
        Dispatched::Dropped => {
            latest.status = Some(latest.progress.map_or(Status::Idle, |it| it.status.clone()))
        }
        Dispatched::Update { records, progress } => {
            thread.live_draft = progress.draft.as_ref().map(|draft| draft.id);
            for record in records {
                if record.seq > cx.thread.state.ledger.done {
                    units::deliver(engine, cx, Unit::Event(record)).await?;
                }
            }
            if progress.after >= cx.thread.state.ledger.done {
                let is_news = !progress.status_stands || latest.status.is_some() || cx.thread.has_marked;
                *latest =
                    Latest { status: is_news.then(|| progress.status.clone()), progress: Some(progress) };
                if cx.thread.own.shows_draft() {
                    cx.thread.hold().await?;
                }
                if let Some(message) = progress.steered_by.as_ref().filter(|it| cx.thread.own.is_behind(it)) {
                    cx.thread.hold().await?;
                    cx.thread.own.given_until(message);
                }
            }
        }
        Dispatched::Post { key, markdown } => {
            units::deliver(engine, cx, Unit::Post { key, markdown }).await?
        }
        Dispatched::Whisper { to, text, reply_to } => {
            deferred::whisper(thread, to, Private::Text(text), reply_to.as_deref()).await
        }
        Dispatched::Flush => thread.state.flush_due = None,
    }
    Ok(())
}

fn changes_state(thread: &dyn Thread, body: &Dispatched) -> bool {
    match body {
        Dispatched::Received { .. } | Dispatched::Dropped => false,
        Dispatched::Update { records, progress } => {
            !records.is_empty() || progress.draft.is_some() && thread.streams()
        }
        Dispatched::Post { .. } | Dispatched::Whisper { .. } | Dispatched::Flush => true,
    }
}

fn retry_in(thread: &mut dyn Thread, error: &ApiError, receive_count: u32) -> Duration {
    let now = thread.now();
    thread.state.limited_until = thread.state.limited_until.max(now + error.retry_after());
    let delay = match thread.is_held() {
        true => Failures::count(&mut thread.state.failures, now).delay(error),
        false if error.retry_after().is_zero() => backoff_by_receives(receive_count),
        // Without the lease, this only means that another worker holds it, and that worker will soon be done.
        false => error.retry_after(),
    };
    tracing::warn!(%error, attempts = receive_count, retry_in_secs = delay.as_secs(), "delivery will be retried");
    delay
}

/// The backoff for when the state's own count of failures cannot be read. Waiting for a lease uses up
/// receives too, so the receive count overstates the failures and the delay is capped. At this cap a message
/// still lasts for eight hours.
fn backoff_by_receives(receive_count: u32) -> Duration {
    backoff(receive_count).min(Duration::from_secs(30))
}

/// Shows the newest draft and status, and saves the state. If that fails, it gives the index of the first
/// message that must be delivered again.
async fn finish(
    engine: &Engine,
    thread: &mut dyn Thread,
    latest: Latest<'_>,
    last: usize,
    follows_an_attempt: bool,
) -> Option<usize> {
    let mut failed_from = None;
    if thread.is_held() {
        if let Some(progress) = latest.progress {
            thread.show_draft(progress.draft.as_ref()).await;
            if let Some(title) = &progress.title {
                thread.show_title(title, latest.status.as_ref());
            }
        }
        deferred::catch_up(thread).await;
        if let Err(error) = deferred::set_timer(thread, &*engine.timers).await {
            tracing::warn!(%error, "could not set a timer, so the last message will come again");
            failed_from = Some(last);
        }
    }
    let sealed = thread.seal();
    let thread = &*thread;
    let status = async {
        let status = renderer::status(&engine.extensions, latest.status?)?;
        // The runner repeats a working status by itself.
        thread.show_status(&status).await.err().filter(|_| !matches!(status, Status::Working(_)))
    };
    let (released, status_error) = tokio::join!(thread.release(sealed), status);
    if let Err(error) = released {
        tracing::warn!(%error, "could not record the batch, so all of it will come again");
        return Some(0);
    }
    // An earlier attempt may still be running, and its status would then land after this one.
    let in_doubt_for = follows_an_attempt.then_some(ATTEMPTS_END_WITHIN);
    if let Some(delay) =
        in_doubt_for.max(status_error.map(|error| error.retry_after().max(STATUS_RETRY_AFTER)))
    {
        let timer =
            Timer { session: thread.session.clone(), due: thread.now() + delay, alarm: Alarm::Status };
        if let Err(error) = engine.timers.set(&timer).await {
            tracing::warn!(%error, "could not set a timer, so the last message will come again");
            return Some(last);
        }
    }
    failed_from
}
