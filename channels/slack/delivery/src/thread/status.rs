//! The thread's status, through whichever of Slack's two APIs an installation accepts.

use std::time::Duration;

use serde_json::{Value, json};
use threadline_channel::delivery::ApiError;
use threadline_ports::Expiring;
use threadline_protocol::text::clip;
use threadline_protocol::{Seq, SessionId, Status, Timestamp};
use threadline_slack::address::Bot;
use threadline_slack::config::StatusApi;
use threadline_slack::outbound::inert;

use super::{SlackBatch, SlackThread};
use crate::api::merged;

/// The thread's next post waits behind a status call, so that call gets little time.
const STATUS_TIMEOUT: Duration = Duration::from_secs(2);
const STATUS_MAX_UNITS: usize = 100;
const LOADING_MESSAGE_MAX_UNITS: usize = 50;
const ACCEPTED_LIFETIME: Duration = Duration::from_secs(3600);
const PROCESSING_LIFETIME: Duration = Duration::from_secs(30);
pub(super) const REFUSED_LIFETIME: Duration = Duration::from_secs(300);

/// What one process remembers about statuses. Losing it costs only a repeated call.
#[derive(Default)]
pub(crate) struct StatusMemory {
    /// The status API that an installation accepts, or `None` if it refused both.
    status_apis: Expiring<Bot, Option<StatusApi>>,
    /// For each session, the event after which its status was last set to `processing`. It is not set again
    /// until the work has paused and resumed.
    processing: Expiring<SessionId, Option<Seq>>,
}

impl SlackThread {
    /// The status API that this process has seen the installation accept.
    pub(super) fn accepted_status_api(&self, now: Timestamp) -> Option<StatusApi> {
        self.statuses.status_apis.get(&self.address.bot, now).flatten()
    }

    pub(super) async fn set_status(&self, batch: &SlackBatch, status: &Status) -> Result<(), ApiError> {
        if *status == Status::Idle && batch.own.skips_clearing_status {
            return Ok(());
        }
        let Some(thread_ts) = self.root(batch) else { return Ok(()) };
        let (known, bot) = (&self.statuses.status_apis, &self.address.bot);
        let Some(first) = known.get(bot, batch.now()).unwrap_or(Some(self.client.config().status_api)) else {
            return Ok(());
        };
        // The session API shows all of a turn's work as one status, so it is set once. Ending a stream resets
        // it, so a turn that has streamed sets it every time.
        let processing = &self.statuses.processing;
        let is_steady = matches!(status, Status::Working(_))
            && batch.state.turns.latest().is_some()
            && !batch.own.has_streamed;
        let stretch = is_steady.then_some(batch.state.resumed);
        if first == StatusApi::Session
            && is_steady
            && processing.get(&batch.session, batch.now()) == Some(stretch)
        {
            return Ok(());
        }
        let mut unsupported = 0;
        for api in [first, first.other()] {
            let (method, arguments) = status_call(api, status, &self.address.channel, &thread_ts);
            let Err(error) = self.api().call_within(method, &arguments, STATUS_TIMEOUT).await else {
                if api == StatusApi::Session {
                    processing.put(batch.session.clone(), stretch, batch.now() + PROCESSING_LIFETIME);
                }
                if self.accepted_status_api(batch.now()) != Some(api) {
                    known.put(bot.clone(), Some(api), batch.now() + ACCEPTED_LIFETIME);
                }
                return Ok(());
            };
            tracing::warn!(method, %error, "the status was not set");
            if !may_be_about_the_api(&error) {
                return if error.is_transient() { Err(error) } else { Ok(()) };
            }
            unsupported += usize::from(is_unsupported(&error));
        }
        if unsupported == 2 {
            known.put(bot.clone(), None, batch.now() + REFUSED_LIFETIME);
        }
        Ok(())
    }
}

/// The method and arguments that show `status` in a thread.
pub(crate) fn status_call(
    api: StatusApi,
    status: &Status,
    channel: &str,
    thread_ts: &str,
) -> (&'static str, Value) {
    let method = match api {
        StatusApi::Text => "assistant.threads.setStatus",
        StatusApi::Session => "agents.sessions.setStatus",
    };
    let shown = match (api, status) {
        (StatusApi::Text, Status::Working(text)) => {
            let text = inert(text);
            // Without its own loading message, Slack shows stock phrases in place of the status.
            let loading = [clip(&text, LOADING_MESSAGE_MAX_UNITS)];
            json!({ "status": clip(&text, STATUS_MAX_UNITS), "loading_messages": loading })
        }
        (StatusApi::Text, _) => json!({ "status": "" }),
        (StatusApi::Session, Status::Working(_)) => json!({ "status": "processing" }),
        (StatusApi::Session, Status::WaitingOnPerson) => json!({ "status": "suspended" }),
        (StatusApi::Session, Status::Idle) => json!({ "status": "active" }),
    };
    (method, merged(shown, json!({ "channel_id": channel, "thread_ts": thread_ts })))
}

/// Slack does not document how a retired API will refuse, so any code may mean that, except those known to
/// mean something else.
fn may_be_about_the_api(error: &ApiError) -> bool {
    const OTHER_CAUSES: [&str; 8] = [
        "invalid_auth",
        "token_revoked",
        "account_inactive",
        "channel_not_found",
        "not_in_channel",
        "is_archived",
        "invalid_thread_ts",
        "invalid_arguments",
    ];
    error.code().is_some_and(|code| !OTHER_CAUSES.contains(&code))
}

/// Whether the refusal holds for the whole installation, and not only for this thread.
pub(super) fn is_unsupported(error: &ApiError) -> bool {
    const CODES: [&str; 7] = [
        "unknown_method",
        "method_deprecated",
        "deprecated_endpoint",
        "feature_disabled",
        "missing_scope",
        "not_allowed_token_type",
        "http_404",
    ];
    error.code().is_some_and(|code| CODES.contains(&code))
}
