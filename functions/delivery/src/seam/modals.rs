//! Opening a modal within the three seconds that its trigger lives.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use serde_json::{Value, json};
use threadline_agent::SlackConfig;
use threadline_protocol::{RequestId, SessionId};
use threadline_slack::address::{Address, Bot};
use threadline_slack::controls::answer_modal;
use threadline_slack::inbound::Payload;
use threadline_slack::seam::{Modal, SeamError};

use super::rejected;
use crate::Delivery;
use crate::thread::Store;

const TRIGGER_LIFETIME: Duration = Duration::from_secs(3);
const QUESTION_TIMEOUT: Duration = Duration::from_millis(300);

/// Whether there was one to open.
pub(super) async fn open(
    delivery: &Delivery,
    bot: &Bot,
    trigger_id: &str,
    modal: Modal,
) -> Result<bool, SeamError> {
    let view = match modal {
        // Anyone may type. The session decides whether the answer counts, and says why if not.
        Modal::Answer { session, request, channel }
            if Address::of(&session).is_some_and(|it| it.bot == *bot) =>
        {
            let question = question(delivery, &session, &request).await;
            Some(answer_modal(&session, &request, channel.as_deref(), question.as_deref()))
        }
        Modal::Answer { .. } => None,
        Modal::Declared { trigger, payload } => match delivery.extensions.modals.get(&trigger) {
            Some(build) if is_admitted(&delivery.agent.slack, &payload) => {
                catch_unwind(AssertUnwindSafe(|| build(&payload)))
                    .map_err(|_| rejected(format!("the modal declared for {trigger} panicked")))?
            }
            _ => None,
        },
    };
    let Some(view) = view else { return Ok(false) };
    let arguments = json!({ "trigger_id": trigger_id, "view": view });
    delivery.slack(bot).call_within("views.open", &arguments, TRIGGER_LIFETIME).await?;
    Ok(true)
}

/// The modal covers the message that asks, so it repeats the question if that can be read in time.
async fn question(delivery: &Delivery, session: &SessionId, request: &RequestId) -> Option<String> {
    let state =
        tokio::time::timeout(QUESTION_TIMEOUT, Store { delivery, session }.read()).await.ok()?.ok()?;
    Some(state.requests.get(request)?.summary.heading())
}

fn is_admitted(config: &SlackConfig, payload: &Value) -> bool {
    let Payload::Inbound(inbound) = Payload::read(payload) else { return false };
    let Some(sender) = inbound.sender.filter(|sender| config.allow_external || !sender.is_external) else {
        return false;
    };
    match inbound.place {
        Some(place) => config.admits(&sender.id, &place.channel, place.is_direct_message),
        // A global shortcut happens in no conversation.
        None => config.allow_users.as_ref().is_none_or(|users| users.contains(&sender.id)),
    }
}
