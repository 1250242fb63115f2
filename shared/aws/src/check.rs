//! What `threadline doctor` asks of a function from inside, where its own role and secrets apply.
//!
//! Each permission is tried with a real call that leaves nothing behind, since only AWS can say what
//! a role, a resource's policy and an organisation's rules come to.

use std::time::Duration;

use aws_sdk_sqs::error::ProvideErrorMetadata;
use bytes::Bytes;
use futures::FutureExt;
use futures::future::{LocalBoxFuture, join_all};
use serde::{Deserialize, Serialize};
use threadline_ports::settings::required;
use threadline_ports::{
    Clock, Expect, Finding, Item, Outgoing, PortError, Queue, Secrets, TRANSIENT_PREFIX, Update,
    random_token, settings,
};
use threadline_protocol::BlobKey;

use crate::invoke::invocation;
use crate::sdk::sdk_error;
use crate::{PresignedBlobs, SECRET_ID, SecretsManager, SqsQueue, Stack};

/// A queue message that every function drops unread.
pub(crate) const MESSAGE: &str = r#"{"check":true}"#;

const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// Of whatever a check that was cut short leaves behind.
const LEFTOVER_LIFETIME: Duration = Duration::from_secs(120);

/// A direct invocation, answered with a list of [`Finding`]s.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Check {
    #[serde(rename = "check_permissions")]
    Permissions(Role),
    /// For the run function.
    #[serde(rename = "check_models")]
    Models {},
}

impl Check {
    /// Any other invocation is told apart by its first key, so it costs nothing to ask.
    pub fn of(payload: &[u8]) -> Option<Self> {
        serde_json::from_slice(payload).ok()
    }
}

/// One of the stack's deployed functions. Admit and run share a binary and its settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Ingress,
    Admit,
    Run,
    Sandbox,
    Delivery,
}

/// Something that a function does. The text is the setting that names the resource.
#[derive(Clone, Copy)]
enum Need {
    Secret,
    Table(&'static str),
    Send(&'static str),
    Receive(&'static str),
    Invoke(&'static str),
    Timers,
    /// Only the body of a request that is too big for its queue.
    WriteOverflow,
    ReadAndWriteBlobs,
    DeleteBlobs,
    GrantBlobs,
}

const TURNS: &str = "TURNS_QUEUE_URL";
const RUNS: &str = "RUNS_QUEUE_URL";
const DELIVERIES: &str = "DELIVERIES_QUEUE_URL";
const TIMERS: &str = "TIMERS_QUEUE_URL";
const DELIVERY: &str = "DELIVERY_FUNCTION";

impl Role {
    fn needs(self) -> Vec<Need> {
        use Need::*;
        let turn = [
            Secret,
            Table("SESSIONS_TABLE"),
            Send(TURNS),
            Send(RUNS),
            Send(DELIVERIES),
            Timers,
            ReadAndWriteBlobs,
            DeleteBlobs,
            Invoke(DELIVERY),
        ];
        match self {
            Self::Ingress => {
                vec![Secret, Send(TURNS), WriteOverflow, Invoke(DELIVERY), Invoke("TURN_FUNCTION")]
            }
            Self::Admit => [&turn[..], &[Receive(TURNS), Receive(TIMERS)]].concat(),
            Self::Run => [&turn[..], &[Receive(RUNS), GrantBlobs, Invoke("SANDBOX_FUNCTION")]].concat(),
            Self::Sandbox => Vec::new(),
            Self::Delivery => {
                vec![
                    Secret,
                    Table("THREADS_TABLE"),
                    Send(TURNS),
                    Receive(DELIVERIES),
                    Timers,
                    ReadAndWriteBlobs,
                ]
            }
        }
    }
}

type Failure = Box<dyn std::error::Error>;

pub(crate) async fn permissions(role: Role) -> Vec<Finding> {
    let stack = match Stack::from_env() {
        Ok(stack) => stack,
        Err(error) => return vec![Finding::new("settings", Err::<&str, _>(error))],
    };
    let finding = async |need| {
        let (step, attempt) = attempt(&stack, need);
        Finding::new(step, attempt.await.map(|()| "allowed"))
    };
    join_all(role.needs().into_iter().map(finding)).await
}

fn attempt(stack: &Stack, need: Need) -> (String, LocalBoxFuture<'_, Result<(), Failure>>) {
    let noun = |setting: &str| setting.trim_end_matches("_URL").to_ascii_lowercase().replace('_', " ");
    match need {
        Need::Secret => ("read its secret".into(), read_secret(stack).boxed_local()),
        Need::Table(table) => (format!("use the {}", noun(table)), use_table(stack, table).boxed_local()),
        Need::Send(queue) => (format!("send to the {}", noun(queue)), send(stack, queue).boxed_local()),
        Need::Receive(queue) => {
            (format!("take from the {}", noun(queue)), receive(stack, queue).boxed_local())
        }
        Need::Invoke(name) => (format!("invoke the {}", noun(name)), invoke(stack, name).boxed_local()),
        Need::Timers => ("set timers".into(), set_timers(stack).boxed_local()),
        Need::WriteOverflow => ("store a large request".into(), write_overflow(stack).boxed_local()),
        Need::ReadAndWriteBlobs => ("read and write files".into(), read_and_write(stack).boxed_local()),
        Need::GrantBlobs => ("lend files to the sandbox".into(), grant_blobs(stack).boxed_local()),
        Need::DeleteBlobs => ("delete files".into(), delete_blobs(stack).boxed_local()),
    }
}

async fn read_secret(stack: &Stack) -> Result<(), Failure> {
    // Without one, the secrets are in the environment.
    let Some(id) = settings::optional(SECRET_ID) else { return Ok(()) };
    Ok(SecretsManager::new(&stack.aws, id, Clock::System).get("").await.map(drop)?)
}

async fn use_table(stack: &Stack, setting: &'static str) -> Result<(), Failure> {
    let table = stack.table(setting)?;
    let (pk, sk) = (format!("check#{}", random_token()), "check");
    let expires = table.clock.now() + LEFTOVER_LIFETIME;
    table.put((&pk, sk), &(), Some(expires), Expect::Absent).await?;
    table.get::<()>(&pk, sk).await?;

    table.database.update((&pk, sk), Update { add: vec![("checks", 1.into())], ..Update::default() }).await?;
    let item = |sk| Item::new((&pk, sk)).with("expires", expires.as_secs());
    table.database.put_both(item("first"), &[], item("second")).await?;
    Ok(table.delete_partition(&pk).await?)
}

async fn send(stack: &Stack, setting: &'static str) -> Result<(), Failure> {
    // A group of its own, so that no check waits for an earlier one.
    let message = Outgoing { group: random_token(), dedup: None, body: MESSAGE.into() };
    Ok(stack.queue(setting)?.send(message).await?)
}

/// Receiving would take a real message. A receipt that SQS never gave changes nothing, and is refused
/// as invalid only to a caller who may use the queue.
async fn receive(stack: &Stack, setting: &'static str) -> Result<(), Failure> {
    fn allowed<E>(operation: &'static str, error: Option<E>) -> Result<(), PortError>
    where
        E: ProvideErrorMetadata + std::error::Error,
    {
        let is_about_the_receipt =
            |error: &E| matches!(error.code(), Some("ReceiptHandleIsInvalid" | "InvalidParameterValue"));
        error.filter(|error| !is_about_the_receipt(error)).map_or(Ok(()), |e| Err(sdk_error(operation, &e)))
    }
    let SqsQueue { client, url, .. } = stack.queue(setting)?;
    let hide =
        client.change_message_visibility().queue_url(&url).receipt_handle("check").visibility_timeout(1);
    allowed("ChangeMessageVisibility", hide.send().await.err())?;
    let delete = client.delete_message().queue_url(&url).receipt_handle("check");
    Ok(allowed("DeleteMessage", delete.send().await.err())?)
}

async fn invoke(stack: &Stack, setting: &'static str) -> Result<(), Failure> {
    let request = invocation(&stack.aws, &required(setting)?).timeout(CALL_TIMEOUT);
    let request = request.header("x-amz-invocation-type", "DryRun").body("{}");
    Ok(stack.aws.send("lambda", request).await.map(drop)?)
}

async fn set_timers(stack: &Stack) -> Result<(), Failure> {
    let timers = stack.aws_timers()?;
    timers.delay(Duration::ZERO, MESSAGE.into()).await?;
    Ok(timers.schedule(timers.clock.now() + LEFTOVER_LIFETIME, MESSAGE).await?)
}

/// Always the same empty object, which the bucket expires.
async fn write_overflow(stack: &Stack) -> Result<(), Failure> {
    Ok(stack.blobs()?.put(&BlobKey::new(format!("{TRANSIENT_PREFIX}queue/check")), Bytes::new()).await?)
}

async fn read_and_write(stack: &Stack) -> Result<(), Failure> {
    write_overflow(stack).await?;
    // A blob that is absent takes two permissions to miss: reading, and listing.
    Ok(stack.blobs()?.get(&BlobKey::new("sessions/check/absent")).await.map(drop)?)
}

async fn delete_blobs(stack: &Stack) -> Result<(), Failure> {
    let (blobs, folder) = (stack.blobs()?, format!("{TRANSIENT_PREFIX}check/{}/", random_token()));
    blobs.put(&BlobKey::new(format!("{folder}empty")), Bytes::new()).await?;
    Ok(blobs.delete_prefix(&folder).await?)
}

/// Uses the signed addresses as the sandbox would, with no credentials.
async fn grant_blobs(stack: &Stack) -> Result<(), Failure> {
    let (blobs, folder) = (stack.blobs()?, format!("{TRANSIENT_PREFIX}check/{}/", random_token()));
    let key = BlobKey::new(format!("{folder}granted"));
    let (grant, holder) = (blobs.grant(vec![key.clone()], folder)?, PresignedBlobs::default());
    holder.put(&grant, &key, Bytes::from_static(b"check")).await?;
    holder.get(&grant, &key).await?.ok_or("a file that was just stored is missing")?;
    Ok(blobs.delete(&key).await?)
}
