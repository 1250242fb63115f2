//! What one process remembers about Slack. Losing it costs only a repeated call.

use threadline_agent::StatusApi;
use threadline_aws::Expiring;
use threadline_protocol::{Audience, Seq, SessionId};
use threadline_slack::address::Bot;

#[derive(Default)]
pub(crate) struct Memory {
    pub(super) audiences: Expiring<(Bot, String), Audience>,
    /// The status API that an installation accepts, or `None` if it refused both.
    pub(super) status_apis: Expiring<Bot, Option<StatusApi>>,
    /// The stretch of work for which the status without text was last set to `processing`.
    pub(super) processing: Expiring<SessionId, Option<Seq>>,
}
