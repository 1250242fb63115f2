//! The stack's queues and their dead letters.

use std::time::Duration;

use anyhow::{Context, Result};
use aws_sdk_sqs::Client;
use aws_sdk_sqs::config::timeout::TimeoutConfig;
use aws_sdk_sqs::types::{MessageSystemAttributeName, QueueAttributeName};
use threadline_aws::sqs_client;
use threadline_net::aws::Aws;

use super::{Stack, sdk_failure};

const CALL_TIMEOUT: Duration = Duration::from_secs(20);
/// A short poll asks only some of SQS's servers, and can miss a message.
const RECEIVE_WAIT_SECS: i32 = 2;
/// Time to move a batch. After an interruption, the rest of it shows again this soon.
const HIDE_SECS: i32 = 30;

/// A queue, with the function that it feeds. Each is named as in the stack's outputs.
#[derive(Clone, Copy)]
pub(crate) struct Lane {
    queue: &'static str,
    pub function: &'static str,
}

impl Lane {
    pub(crate) const TURNS: Self = Self { queue: "Turns", function: "AdmitFunction" };
    pub(crate) const TIMERS: Self = Self { queue: "Timers", function: "AdmitFunction" };
    pub(crate) const RUNS: Self = Self { queue: "Runs", function: "RunFunction" };
    pub(crate) const DELIVERIES: Self = Self { queue: "Deliveries", function: "DeliveryFunction" };
    pub(crate) const ALL: [Self; 4] = [Self::TURNS, Self::TIMERS, Self::RUNS, Self::DELIVERIES];

    pub(crate) fn name(self) -> String {
        self.queue.to_ascii_lowercase()
    }
}

pub(crate) struct Depth {
    pub arn: String,
    pub waiting: usize,
    pub in_flight: usize,
}

pub(crate) struct Queues<'a> {
    sqs: Client,
    stack: &'a Stack,
}

impl<'a> Queues<'a> {
    pub(crate) fn new(aws: &Aws, stack: &'a Stack) -> Self {
        let timeouts = TimeoutConfig::builder().operation_attempt_timeout(CALL_TIMEOUT).build();
        Self {
            sqs: Client::from_conf(sqs_client(aws).config().to_builder().timeout_config(timeouts).build()),
            stack,
        }
    }

    fn live_url(&self, lane: Lane) -> Result<&str> {
        self.stack.output(&format!("{}Queue", lane.queue))
    }

    fn dead_url(&self, lane: Lane) -> Result<&str> {
        self.stack.output(&format!("{}DeadLetters", lane.queue))
    }

    pub(crate) async fn depth(&self, lane: Lane) -> Result<Depth> {
        self.depth_at(self.live_url(lane)?).await
    }

    pub(crate) async fn dead_letters(&self, lane: Lane) -> Result<usize> {
        self.depth_at(self.dead_url(lane)?).await.map(|depth| depth.waiting + depth.in_flight)
    }

    async fn depth_at(&self, url: &str) -> Result<Depth> {
        let request = self.sqs.get_queue_attributes().queue_url(url).attribute_names(QueueAttributeName::All);
        let attributes =
            request.send().await.map_err(sdk_failure("read a queue"))?.attributes.unwrap_or_default();
        let number = |name| attributes.get(&name).and_then(|number| number.parse().ok()).unwrap_or_default();
        Ok(Depth {
            arn: attributes.get(&QueueAttributeName::QueueArn).cloned().unwrap_or_default(),
            waiting: number(QueueAttributeName::ApproximateNumberOfMessages),
            in_flight: number(QueueAttributeName::ApproximateNumberOfMessagesNotVisible),
        })
    }

    /// Moves the next few dead letters back, in order, and gives how many. Each is deleted only once
    /// it has been sent, and a repeat is harmless to every handler.
    pub(crate) async fn revive_batch(&self, lane: Lane) -> Result<usize> {
        let (live, dead) = (self.live_url(lane)?, self.dead_url(lane)?);
        let request = self.sqs.receive_message().queue_url(dead).max_number_of_messages(10);
        let request = request.wait_time_seconds(RECEIVE_WAIT_SECS).visibility_timeout(HIDE_SECS);
        let request = request.message_system_attribute_names(MessageSystemAttributeName::All);
        let messages =
            request.send().await.map_err(sdk_failure("read dead letters"))?.messages.unwrap_or_default();
        for message in &messages {
            let mut send = self.sqs.send_message().queue_url(live).set_message_body(message.body.clone());
            if live.ends_with(".fifo") {
                let group =
                    message.attributes().and_then(|all| all.get(&MessageSystemAttributeName::MessageGroupId));
                // Its first dedup id may still be remembered, which would drop it.
                send = send.message_group_id(group.context("a dead letter has no group")?);
                send = send.message_deduplication_id(threadline_ports::random_token());
            }
            send.send().await.map_err(sdk_failure("put a dead letter back"))?;
            let delete =
                self.sqs.delete_message().queue_url(dead).set_receipt_handle(message.receipt_handle.clone());
            delete.send().await.map_err(sdk_failure("delete a dead letter that was put back"))?;
        }
        Ok(messages.len())
    }
}
