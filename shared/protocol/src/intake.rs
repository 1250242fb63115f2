use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::wire::DecodeError;
use crate::{Audience, Input, Principal, ReminderId, SessionId, Timestamp, wire};

/// A message for admit, on the turns queue or the timers queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Intake {
    Payload(Payload),
    /// A ready input, such as delivery's report of an undelivered reply.
    Input {
        session: SessionId,
        input: Input,
    },
    Timer(Timer),
    /// One firing of `schedules/<name>.md`. `due` is RFC 3339, as EventBridge Scheduler writes it.
    Schedule {
        name: String,
        due: String,
    },
    Start(Start),
    Webhook(crate::WebhookEvent),
}

/// What a channel sent, once ingress has verified it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Payload {
    #[serde(default)]
    pub channel: String,
    /// Which of the channel's addresses it came to, where the channel has several.
    #[serde(default)]
    pub endpoint: String,
    pub trace: String,
    pub at: Timestamp,
    #[serde(alias = "payload", alias = "update")]
    pub json: Box<RawValue>,
}

impl Intake {
    /// Decodes a queued message. Format 1 queued a payload under the name of its channel, which is read too.
    pub fn decode(body: &str) -> Result<Self, DecodeError> {
        wire::decode(body).or_else(|error| {
            let by_channel = wire::decode::<BTreeMap<String, Payload>>(body).unwrap_or_default();
            let (channel, payload) = by_channel.into_iter().next().ok_or(error)?;
            Ok(Self::Payload(Payload { channel, ..payload }))
        })
    }
}

/// An alarm for a session. It fires at `due` or later, and at least once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timer {
    pub session: SessionId,
    pub due: Timestamp,
    pub alarm: Alarm,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Alarm {
    /// Becomes [`InputBody::Tick`](crate::InputBody::Tick).
    Tick,
    /// Becomes [`Dispatched::Flush`](crate::Dispatched::Flush).
    Flush,
    /// Admit checks that a runner has taken up the wake-up that was sent at `since`.
    Watch { since: Timestamp },
    /// Admit has the thread's status put right, since an attempt that failed may have left one showing.
    Status,
    /// Admit starts the turn of a reminder that was made in the session, unless it has been cancelled.
    Reminder { creator: Principal, id: ReminderId },
    /// Admit passes it to a runner, since only a runner may call a machine.
    Halt(Halt),
}

/// An order for a machine, kept because the machine could not be reached.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Halt {
    pub machine: String,
    /// The command to kill. Without one, the whole machine is to end.
    pub command: Option<String>,
}

/// A request to start a turn that no message asked for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Start {
    /// Requests with the same key and target start only one turn.
    pub idempotency_key: String,
    pub message: String,
    pub target: Target,
}

/// Where a proactive turn speaks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Target {
    /// Posted as the thread's root before the agent runs.
    pub initial_message: Option<String>,
    pub audience: Audience,
    /// The conversation, in the keys of one channel. A null counts as left out.
    #[serde(flatten)]
    pub address: Map<String, Value>,
}

impl Target {
    /// The keys of the address that have a value.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.address.iter().filter(|(_, value)| !value.is_null()).map(|(key, _)| key.as_str())
    }

    /// Reads the address as one channel's own type.
    pub fn address_as<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        T::deserialize(&self.address)
    }
}

/// A message on the runs queue: look at this session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wake {
    pub session: SessionId,
    pub trace: String,
    /// Admit has shown a status, so the runner must leave the right one even if it finds nothing to do.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub status_shown: bool,
    /// When it was sent. A spare has the time of the wake-up that it stands in for.
    #[serde(default)]
    pub sent_at: Timestamp,
    /// This is a spare wake-up. It travels in a queue group of its own, because the session's is held up.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub spare: bool,
    /// The runner does only this, and leaves the session alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub halt: Option<Halt>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_payload_that_format_1_queued_names_its_channel() {
        for (channel, endpoint, fields) in [
            ("slack", "help", r#""endpoint":"help","payload":{"a":1}"#),
            ("telegram", "", r#""update":{"a":1}"#),
        ] {
            let body = format!(r#"{{"v":1,"body":{{"{channel}":{{"trace":"t","at":5,{fields}}}}}}}"#);
            let Ok(Intake::Payload(payload)) = Intake::decode(&body) else { panic!("{body}") };
            assert_eq!(
                (&*payload.channel, &*payload.endpoint, payload.json.get()),
                (channel, endpoint, r#"{"a":1}"#)
            );
        }
        assert!(matches!(Intake::decode(r#"{"v":999,"body":{}}"#), Err(DecodeError::FromTheFuture(_))));
    }
}
