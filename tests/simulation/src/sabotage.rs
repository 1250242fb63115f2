//! Takes one of the product's safeguards away, from outside, to show that the checks notice.

use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use bytes::Bytes;
use http::Response;
use serde_json::{Value, json};

use crate::stored::{self, INBOX_PREFIX, JOURNAL_PREFIX};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Sabotage {
    /// A look for an earlier post finds nothing.
    NoPostLookUp,
    /// A journal's entry is written whether or not another runner has written that version.
    NoVersionCheck,
    /// A journal's entry is loaded without its outbox, so a restart has nothing to send.
    NoResend,
    /// A cancel is stored as an input that does nothing.
    NoCancel,
    /// So is an edit.
    NoEdit,
    /// So is a deletion.
    NoDelete,
    /// A tool does not say that what it fetched is its caller's own.
    NoPersonalMark,
    /// A later attempt at a message sets no timer to put the status right.
    NoStatusTimer,
    /// A message that an edit stood in for is stored without that edit's version.
    NoEditVersion,
    /// A reset is stored as an input that does nothing.
    NoReset,
    /// So is a callback's result.
    NoCallback,
    /// A webhook's retries do not say that they are the same event.
    NoWebhookId,
    /// A restart does not put in the workspace the attachments that the last commit names.
    NoReattach,
    /// Nothing is ever deleted from a workspace.
    NoFileRemoval,
    /// A restart does not enter in the ledger the model calls that the last commit holds.
    NoLedgerResend,
    /// A run that fails does not enter those that no commit holds.
    NoSalvage,
    /// The refresh token that comes with a renewed bot token is not kept.
    NoRefreshToken,
    /// A call that is given up finds no machine on which to kill its command.
    NoKill,
    /// A caller's retries over A2A do not say that they are the same message.
    NoMessageId,
    /// Delivery sets no timer after a status call that failed, or that an earlier attempt may overtake.
    NoStatusRetry,
    /// A message to a remote agent is not stored as one that may have arrived.
    NoUnconfirmed,
    /// A person's token is refreshed under no lease.
    NoRefreshLease,
    /// A sign-in link is gone as soon as its callback begins.
    NoSecondVisit,
    /// A runner takes the inputs that a stale look showed it.
    NoSecondLook,
    /// A runner that has been replaced can still attach a file.
    NoFence,
    /// A replaced runner cannot tell that a remote agent has been sent a later message.
    NoStepOrder,
    /// A call that was given up before it had a machine cannot tell.
    NoAbandonedMark,
    /// A machine that was out of reach is not told again to end, or to kill a command.
    NoSecondHalt,
}

impl Sabotage {
    pub(crate) fn answer_for_slack(self, method: &str) -> Option<Response<Bytes>> {
        let is_hidden = self == Self::NoPostLookUp && method == "conversations.replies";
        is_hidden.then(|| Response::new(Bytes::from_static(br#"{"ok":true,"messages":[]}"#)))
    }

    pub(crate) fn tamper_with_renewal(self, answer: &mut Response<Bytes>) {
        if self == Self::NoRefreshToken {
            *answer.body_mut() =
                String::from_utf8_lossy(answer.body()).replace("\"refresh_token\"", "\"x\"").into();
        }
    }

    pub(crate) fn tamper_with_write(self, request: &mut HttpRequest) {
        let mut body = stored::body_of(request);
        let misdirected = match self {
            Self::NoSalvage if stored::is_salvage(request) => Some("usage#"),
            Self::NoFileRemoval if body.get("RequestItems").is_some() => Some("workspace#"),
            _ => None,
        };
        if let Some(partition) = misdirected {
            *request.body_mut() = body.to_string().replace(partition, "elsewhere#").into();
        } else if self.tamper(&mut body).is_some() {
            *request.body_mut() = body.to_string().into();
        }
    }

    /// What is stored stays whole, so the checks still know what should have been sent.
    pub(crate) fn tamper_with_read(self, answer: &mut HttpResponse) {
        let forget: fn(&mut Value) = match self {
            Self::NoKill => {
                return change_items(answer, |items| items.retain(|it| !stored::has_prefix(it, "machine#")));
            }
            Self::NoResend => |outbox| *outbox = json!({}),
            Self::NoLedgerResend => |outbox| outbox["model_uses"] = json!([]),
            Self::NoReattach => |outbox| {
                if let Some(effects) = outbox["effects"].as_array_mut() {
                    effects.retain(|effect| effect.get("attach").is_none());
                }
            },
            _ => return,
        };
        change_items(answer, |items| {
            for item in items.iter_mut().filter(|item| stored::has_prefix(item, JOURNAL_PREFIX)) {
                let mut entry = stored::value_of(item);
                forget(&mut entry["commit"]["outbox"]);
                stored::set_value(item, &entry);
            }
        });
    }

    fn tamper(self, body: &mut Value) -> Option<()> {
        match self {
            Self::NoVersionCheck => {
                let put = stored::put_of(body, JOURNAL_PREFIX)?.as_object_mut()?;
                put.retain(|name, _| !name.contains("Expression"));
            }
            Self::NoAbandonedMark => {
                let put = stored::put_of(body, stored::ABANDONED_PREFIX)?;
                put["Item"]["sk"]["S"] = "elsewhere".into();
            }
            Self::NoFence => *body.pointer_mut("/TransactItems/0/ConditionCheck/Key/sk/S")? = "never".into(),
            Self::NoCancel => disarm_input(body, |input| input == "cancel" || input.get("stop").is_some())?,
            Self::NoEdit => disarm_input(body, |input| input.get("edit").is_some())?,
            Self::NoDelete => disarm_input(body, |input| input.get("delete").is_some())?,
            Self::NoReset => disarm_input(body, |input| input == "reset")?,
            Self::NoCallback => disarm_input(body, |input| input.get("callback").is_some())?,
            Self::NoUnconfirmed => replace_in_value(body, "remote#", "\"unconfirmed\"", "\"unsent\"")?,
            Self::NoStepOrder => replace_in_value(body, "remote#", "\"step\"", "\"ignored\"")?,
            Self::NoRefreshLease => {
                replace_in_value(body, "accounts#", "\"leased_until\"", "\"leased_until\":0,\"ignored\"")?;
            }
            Self::NoSecondVisit => {
                let is_claim =
                    body["Item"]["sk"]["S"] == "pending" && body.get("ConditionExpression").is_some();
                *body.pointer_mut("/Item/expires/N").filter(|_| is_claim)? = "1".into();
            }
            Self::NoEditVersion => {
                let item = &mut stored::put_of(body, INBOX_PREFIX)?["Item"];
                let mut input = stored::value_of(item);
                input["body"].get_mut("message")?.as_object_mut()?.remove("edit_version")?;
                stored::set_value(item, &input);
            }
            _ => return None,
        }
        Some(())
    }
}

fn replace_in_value(put: &mut Value, partition: &str, from: &str, to: &str) -> Option<()> {
    let item = put
        .get_mut("Item")
        .filter(|item| item["pk"]["S"].as_str().is_some_and(|pk| pk.starts_with(partition)))?;
    item["value"]["S"] = item["value"]["S"].as_str()?.replace(from, to).into();
    Some(())
}

fn change_items(answer: &mut HttpResponse, change: impl FnOnce(&mut Vec<Value>)) {
    let mut body: Value =
        serde_json::from_slice(answer.body().bytes().unwrap_or_default()).unwrap_or_default();
    if let Some(Value::Array(items)) = body.get_mut("Items") {
        change(items);
        *answer.body_mut() = body.to_string().into();
    }
}

fn disarm_input(body: &mut Value, is_chosen: fn(&Value) -> bool) -> Option<()> {
    let item = &mut stored::put_of(body, INBOX_PREFIX)?["Item"];
    let mut input = Some(stored::value_of(item)).filter(|input| is_chosen(&input["body"]))?;
    input["body"] = "tick".into();
    stored::set_value(item, &input);
    Some(())
}
