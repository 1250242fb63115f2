//! What an event shows when no renderer takes it over. Replies have a chain of their own.

use threadline_protocol::{Event, Notice, Request, TurnOutcome};
use threadline_slack::outbound::{RequestSummary, wording};

use super::{Run, chores};
use crate::ApiError;
use crate::channel::Private;
use crate::thread::{Mark, OpenRequest};

pub(crate) async fn show_event(run: &mut Run<'_>, event: &Event) -> Result<(), ApiError> {
    let channel = run.channel.clone();
    match event {
        Event::RequestOpened(request) => open_request(run, request).await?,
        Event::RequestClosed { request, outcome } => {
            if let Some(OpenRequest { summary, shown }) = run.state.requests.remove(request) {
                shown.iter().for_each(|shown| run.state.add_chore(channel.retire(shown, &summary, outcome)));
            }
        }
        Event::Notice(Notice { to, kind, reply_to }) if run.mark_of("notice").is_none() => {
            chores::whisper(run, to, Private::Notice(kind), reply_to.as_deref());
            run.mark("notice", Mark::Done);
        }
        Event::TurnEnded { outcome: TurnOutcome::Failed(failure), .. } => {
            channel.say(run, "failure", &wording::failure(failure)).await?;
        }
        _ => {}
    }
    Ok(())
}

async fn open_request(run: &mut Run<'_>, request: &Request) -> Result<(), ApiError> {
    let channel = run.channel.clone();
    match channel.open_request(run, request).await {
        Ok(shown) => {
            run.state
                .requests
                .insert(request.id.clone(), OpenRequest { summary: RequestSummary::of(request), shown });
            Ok(())
        }
        Err(error) if error.is_transient() => Err(error),
        // The turn is parked on a request that nobody can see, so say how to get it moving.
        Err(error) => {
            let text = format!(
                "I need an answer to go on, but couldn't show my request (error id {}). \
                 Send me a message and I'll continue without it.",
                run.error_id()
            );
            channel.say(run, "unshown", &text).await.and(Err(error))
        }
    }
}
