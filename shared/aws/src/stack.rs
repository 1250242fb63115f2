//! A function's ports, from the variables that `infra/template.yaml` gives it.

use std::path::PathBuf;
use std::sync::Arc;

use threadline_net::aws::Aws;
use threadline_ports::settings::{SettingError, optional, required};
use threadline_ports::{
    Blobs, Clock, ENCRYPTION_KEY, Function, Invoke, Machines, SecretHolders, SecretMap, Secrets, Table,
    Timers, settings,
};
use url::Url;

use crate::{
    AwsTimers, DynamoDb, LambdaInvoke, Microvms, S3Blobs, SecretsManager, SqsQueue, dynamodb_client,
    sqs_client,
};

const BUCKET: &str = "BLOBS_BUCKET";
const PUBLIC_URL: &str = "THREADLINE_PUBLIC_URL";

/// Names the function's secret in Secrets Manager.
pub const SECRET_ID: &str = "THREADLINE_SECRET_ID";

/// Building a port makes no call.
pub struct Stack {
    pub(crate) aws: Aws,
    sqs: aws_sdk_sqs::Client,
    blobs: Option<Arc<dyn Blobs>>,
}

impl Stack {
    pub(crate) fn from_env() -> Result<Self, SettingError> {
        let aws = Aws::from_settings(optional)?;
        let blobs = optional(BUCKET).map(|bucket| S3Blobs::new(&aws, &bucket)).transpose();
        let blobs = blobs.map_err(|error| SettingError::Invalid { name: BUCKET, cause: error.cause })?;
        Ok(Self { sqs: sqs_client(&aws), blobs: blobs.map(|blobs| Arc::new(blobs) as _), aws })
    }

    /// `setting` holds the queue's URL.
    pub fn queue(&self, setting: &'static str) -> Result<SqsQueue, SettingError> {
        Ok(SqsQueue { client: self.sqs.clone(), url: required(setting)?, overflow: self.blobs.clone() })
    }

    pub fn table(&self, setting: &'static str) -> Result<Table, SettingError> {
        Ok(Table::new(
            DynamoDb { client: dynamodb_client(&self.aws), name: required(setting)? },
            Clock::System,
        ))
    }

    pub fn blobs(&self) -> Result<Arc<dyn Blobs>, SettingError> {
        self.blobs.clone().ok_or(SettingError::Missing(BUCKET))
    }

    pub fn timers(&self) -> Result<Arc<dyn Timers>, SettingError> {
        Ok(Arc::new(self.aws_timers()?))
    }

    pub(crate) fn aws_timers(&self) -> Result<AwsTimers, SettingError> {
        Ok(AwsTimers {
            aws: self.aws.clone(),
            clock: Clock::System,
            queue: self.queue("TIMERS_QUEUE_URL")?,
            queue_arn: required("TIMERS_QUEUE_ARN")?,
            schedule_group: required("SCHEDULE_GROUP")?,
            scheduler_role_arn: required("SCHEDULER_ROLE_ARN")?,
        })
    }

    /// `setting` holds the function's name.
    pub fn function(&self, setting: &'static str) -> Result<Arc<dyn Invoke>, SettingError> {
        Ok(Arc::new(LambdaInvoke { aws: self.aws.clone(), function: required(setting)? }))
    }

    /// `None` unless the stack has an image for them.
    pub fn machines(&self) -> Result<Option<Arc<dyn Machines>>, SettingError> {
        let machines = Microvms::from_settings(&self.aws, Clock::System, optional)?;
        Ok(machines.map(|machines| Arc::new(machines) as _))
    }

    /// The secret that [`SECRET_ID`] names, or else this function's share of the environment.
    pub fn secrets(&self, function: Function, channels: &[SecretHolders]) -> Arc<dyn Secrets> {
        match optional(SECRET_ID) {
            Some(id) => Arc::new(SecretsManager::new(&self.aws, id, Clock::System)),
            None => {
                let share = |name: &str| {
                    Function::holding(name, channels.iter().copied()) == function
                        || function.gets_copy_of(name)
                        || name == ENCRYPTION_KEY
                };
                Arc::new(settings::all().filter(|(name, _)| share(name)).collect::<SecretMap>())
            }
        }
    }

    pub fn public_url(&self) -> Result<Option<Url>, SettingError> {
        optional(PUBLIC_URL).map(|url| settings::base_url(PUBLIC_URL, &url)).transpose()
    }

    /// The agent folder, which is bundled beside the binary.
    pub fn agent_dir(&self) -> PathBuf {
        let bundled = || PathBuf::from(optional("LAMBDA_TASK_ROOT").unwrap_or_default()).join("agent");
        optional("THREADLINE_AGENT_DIR").map_or_else(bundled, PathBuf::from)
    }
}
