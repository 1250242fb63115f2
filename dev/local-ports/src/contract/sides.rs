//! Fresh ports for one test, from the local ports or from an AWS emulator.

use std::net::IpAddr;
use std::sync::Arc;

use aws_sdk_dynamodb::types::{
    AttributeDefinition, BillingMode, KeySchemaElement, KeyType, ScalarAttributeType,
};
use aws_sdk_sqs::types::{MessageSystemAttributeName, QueueAttributeName};
use serde_json::json;
use tempfile::TempDir;
use threadline_aws::{
    AwsTimers, DynamoDb, S3Blobs, SecretsManager, SqsQueue, dynamodb_client, restore_body, sqs_client,
};
use threadline_net::aws::{Aws, Credentials};
use threadline_ports::{Blobs, Clock, Queue, Received, SecretMap, Secrets, Table, Timers, settings};
use threadline_protocol::Timestamp;

use crate::{LocalPorts, LocalQueue, QueueSpec};

pub(super) const MAX_RECEIVES: u32 = 3;

const ENDPOINT: &str = "THREADLINE_TEST_AWS_ENDPOINT";
const SECRETS: [(&str, &str); 2] = [("KEY", "value\n"), ("BLANK", "")];

pub(super) struct Side {
    pub queue: Arc<dyn Queue>,
    pub consumer: Consumer,
    pub timers: Arc<dyn Timers>,
    pub timers_consumer: Consumer,
    pub blobs: Arc<dyn Blobs>,
    pub table: Table,
    pub secrets: Arc<dyn Secrets>,
    pub dir: Option<TempDir>,
}

/// Receives and deletes a queue's messages, which in a deployed stack is Lambda's part.
pub(super) enum Consumer {
    Local(Arc<LocalQueue>),
    Sqs(SqsQueue),
}

impl Side {
    pub(super) fn local(on_disk: bool) -> Self {
        let clock = Clock::simulated(Timestamp(1_800_000_000_000));
        let dir = on_disk.then(|| TempDir::new().unwrap());
        let path = dir.as_ref().map(TempDir::path);
        let local = LocalPorts::open(path, path, clock).unwrap();
        let spec = QueueSpec { name: "contract", max_receives: MAX_RECEIVES, ..QueueSpec::TURNS };
        let queue = Arc::new(LocalQueue::open(spec, path, clock, local.probe).unwrap());
        Self {
            consumer: Consumer::Local(queue.clone()),
            queue,
            timers_consumer: Consumer::Local(local.timers.clone()),
            timers: local.timers,
            blobs: local.blobs,
            table: local.sessions,
            secrets: Arc::new(SecretMap::from_iter(SECRETS)),
            dir,
        }
    }

    pub(super) async fn aws() -> Self {
        let endpoint = settings::base_url(ENDPOINT, &settings::required(ENDPOINT).unwrap()).unwrap();
        let address = endpoint.host_str().and_then(|host| host.parse::<IpAddr>().ok());
        assert!(
            address.is_some_and(|address| address.is_loopback()),
            "{ENDPOINT} must be such as http://127.0.0.1:4566"
        );
        let aws = Aws::new("us-east-1", Credentials::new("test", "test", None, None, "test"), Some(endpoint));
        let name = format!("contract-{:016x}", fastrand::u64(..));

        aws.send("s3", aws.http.put(format!("{}{name}", aws.url("s3")))).await.unwrap();
        let blobs: Arc<dyn Blobs> = Arc::new(S3Blobs::new(&aws, &name).unwrap());

        let (_, dead_letters) = create_queue(&aws, &format!("{name}-dead.fifo"), None, &blobs).await;
        let (queue, _) = create_queue(&aws, &format!("{name}.fifo"), Some(dead_letters), &blobs).await;
        let (timers_queue, queue_arn) = create_queue(&aws, &name, None, &blobs).await;
        let group = aws.http.post(format!("{}schedule-groups/{name}", aws.url("scheduler"))).json(&json!({}));
        aws.send("scheduler", group).await.unwrap();

        let values: serde_json::Map<_, _> =
            SECRETS.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        let secret = json!({"Name": name, "SecretString": json!(values).to_string()});
        aws.call_json("secretsmanager", "secretsmanager.CreateSecret", &secret).await.unwrap();

        Self {
            consumer: Consumer::Sqs(queue.clone()),
            queue: Arc::new(queue),
            timers_consumer: Consumer::Sqs(timers_queue.clone()),
            timers: Arc::new(AwsTimers {
                aws: aws.clone(),
                clock: Clock::System,
                queue: timers_queue,
                queue_arn,
                schedule_group: name.clone(),
                scheduler_role_arn: "arn:aws:iam::000000000000:role/scheduler".into(),
            }),
            blobs,
            table: create_table(&aws, &name).await,
            secrets: Arc::new(SecretsManager::new(&aws, name, Clock::System)),
            dir: None,
        }
    }
}

/// Creates a queue on the emulator, and gives it with its ARN.
async fn create_queue(
    aws: &Aws,
    name: &str,
    dead_letters: Option<String>,
    blobs: &Arc<dyn Blobs>,
) -> (SqsQueue, String) {
    let client = sqs_client(aws);
    let mut request = client.create_queue().queue_name(name);
    if name.ends_with(".fifo") {
        request = request.attributes(QueueAttributeName::FifoQueue, "true");
    }
    if let Some(arn) = dead_letters {
        let policy = json!({"deadLetterTargetArn": arn, "maxReceiveCount": MAX_RECEIVES});
        request = request.attributes(QueueAttributeName::RedrivePolicy, policy.to_string());
    }
    let url = request.send().await.unwrap().queue_url.unwrap();
    let described =
        client.get_queue_attributes().queue_url(&url).attribute_names(QueueAttributeName::QueueArn);
    let arn =
        described.send().await.unwrap().attributes.unwrap().remove(&QueueAttributeName::QueueArn).unwrap();
    (SqsQueue { client, url, overflow: Some(blobs.clone()) }, arn)
}

async fn create_table(aws: &Aws, name: &str) -> Table {
    let client = dynamodb_client(aws);
    let mut request = client.create_table().table_name(name).billing_mode(BillingMode::PayPerRequest);
    for (attribute, role) in [("pk", KeyType::Hash), ("sk", KeyType::Range)] {
        let definition =
            AttributeDefinition::builder().attribute_name(attribute).attribute_type(ScalarAttributeType::S);
        let key = KeySchemaElement::builder().attribute_name(attribute).key_type(role);
        request = request.attribute_definitions(definition.build().unwrap()).key_schema(key.build().unwrap());
    }
    request.send().await.unwrap();
    Table::new(DynamoDb { client, name: name.into() }, Clock::System)
}

impl Consumer {
    pub(super) async fn receive(&self) -> Vec<Received> {
        let queue = match self {
            Self::Local(queue) => return queue.try_receive(),
            Self::Sqs(queue) => queue,
        };
        let request = queue.client.receive_message().queue_url(&queue.url).max_number_of_messages(10);
        let output =
            request.message_system_attribute_names(MessageSystemAttributeName::All).send().await.unwrap();
        let mut batch = Vec::new();
        for message in output.messages.unwrap_or_default() {
            let mut attributes = message.attributes.unwrap();
            batch.push(Received {
                id: message.message_id.unwrap(),
                receipt: message.receipt_handle.unwrap(),
                group: attributes.remove(&MessageSystemAttributeName::MessageGroupId).unwrap_or_default(),
                body: restore_body(message.body.unwrap(), queue.overflow.as_deref().unwrap()).await.unwrap(),
                receive_count: attributes[&MessageSystemAttributeName::ApproximateReceiveCount]
                    .parse()
                    .unwrap(),
            });
        }
        batch
    }

    pub(super) async fn delete(&self, message: &Received) {
        match self {
            Self::Local(queue) => queue.delete(&message.receipt),
            Self::Sqs(queue) => {
                let request =
                    queue.client.delete_message().queue_url(&queue.url).receipt_handle(&message.receipt);
                request.send().await.unwrap();
            }
        }
    }
}
