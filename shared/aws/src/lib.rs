//! The AWS side of Threadline's ports, and what its functions share on Lambda.

pub mod check;
mod dynamodb;
mod invoke;
pub mod lambda;
pub mod logging;
mod microvms;
mod s3;
mod sdk;
mod secrets_manager;
mod sqs;
mod stack;
#[cfg(test)]
mod tests;
mod timers;

pub use dynamodb::DynamoDb;
pub use invoke::LambdaInvoke;
pub use microvms::{Microvm, MicrovmApi, Microvms};
pub use s3::{PresignedBlobs, S3Blobs};
pub use sdk::{dynamodb_client, sdk_http_client, sqs_client};
pub use secrets_manager::SecretsManager;
pub use sqs::{SqsQueue, restore_body};
pub use stack::{SECRET_ID, Stack};
pub use timers::{AwsTimers, SQS_DELAY_MAX};
