//! The invoke port on Lambda.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use threadline_net::aws::{Aws, AwsError};
use threadline_ports::{Invoke, PortError};

/// A little over the longest time limit of a function that is invoked.
const CALL_TIMEOUT: Duration = Duration::from_secs(95);

/// Calls once: the caller knows whether a repeat is harmless.
pub struct LambdaInvoke {
    pub aws: Aws,
    /// The function's name.
    pub function: String,
}

pub(crate) fn invocation(aws: &Aws, function: &str) -> reqwest::RequestBuilder {
    aws.http.post(format!("{}2015-03-31/functions/{function}/invocations", aws.url("lambda")))
}

#[async_trait]
impl Invoke for LambdaInvoke {
    async fn invoke(&self, payload: String) -> Result<Bytes, PortError> {
        let request = invocation(&self.aws, &self.function).timeout(CALL_TIMEOUT).body(payload);
        let (headers, body) = self.aws.send("lambda", request).await.map_err(AwsError::during("Invoke"))?;
        if headers.contains_key("x-amz-function-error") {
            // The body may quote a panic's message, which may quote anything.
            return Err(PortError::crash(&self.function));
        }
        Ok(body)
    }
}
