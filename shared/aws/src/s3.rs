//! The blob port on S3.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use rusty_s3::actions::ListObjectsV2;
use rusty_s3::{Bucket, UrlStyle};
use threadline_protocol::BlobKey;
use url::Url;

use crate::client::with_retries;
use crate::{Aws, AwsError, Blobs, PortError};

const CALL_TIMEOUT: Duration = Duration::from_secs(20);
const DELETES_AT_ONCE: usize = 16;

pub struct S3Blobs {
    aws: Aws,
    bucket: Bucket,
}

impl S3Blobs {
    pub fn new(aws: &Aws, bucket: &str) -> Result<Self, PortError> {
        // An emulator has no host name for each bucket.
        let style = if aws.endpoint.is_some() { UrlStyle::Path } else { UrlStyle::VirtualHost };
        let bucket = Bucket::new(aws.url("s3"), style, bucket.to_owned(), aws.region.clone());
        Ok(Self { aws: aws.clone(), bucket: bucket.map_err(|error| PortError::new("S3", error))? })
    }

    async fn send(&self, method: Method, url: Url, body: Bytes) -> Result<Bytes, AwsError> {
        let request = || {
            let request = self.aws.http.request(method.clone(), url.clone()).timeout(CALL_TIMEOUT);
            match method {
                // S3 insists on a length, which is otherwise left out for an empty body.
                Method::PUT => request.header("content-length", body.len()).body(body.clone()),
                _ => request,
            }
        };
        with_retries(|| self.aws.send("s3", request())).await.map(|(_, body)| body)
    }

    /// A URL's `..` would lead to another key than the one named, so such a key is refused.
    fn object_url(&self, key: &str) -> Result<Url, PortError> {
        if key.split('/').any(|segment| matches!(segment, "." | "..")) {
            return Err(PortError::new("S3", "a key may not have . or .. as a segment"));
        }
        Ok(self.bucket.object_url(key))
    }

    /// The first thousand keys under `prefix`, and whether there are more.
    async fn list(&self, prefix: &str) -> Result<(Vec<String>, bool), PortError> {
        const OPERATION: &str = "ListObjectsV2";
        let mut url = self.bucket.base_url().clone();
        let query =
            url::form_urlencoded::byte_serialize(prefix.as_bytes()).collect::<String>().replace('+', "%20");
        url.set_query(Some(&format!("list-type=2&prefix={query}")));
        let body = self.send(Method::GET, url, Bytes::new()).await.map_err(AwsError::during(OPERATION))?;
        let page = ListObjectsV2::parse_response(&String::from_utf8_lossy(&body));
        let page = page.map_err(|error| PortError::new(OPERATION, error))?;
        Ok((
            page.contents.into_iter().map(|object| object.key).collect(),
            page.next_continuation_token.is_some(),
        ))
    }

    async fn delete(&self, key: String) -> Result<(), PortError> {
        let deleted = self.send(Method::DELETE, self.object_url(&key)?, Bytes::new()).await;
        deleted.map(drop).map_err(AwsError::during("DeleteObject"))
    }
}

#[async_trait]
impl Blobs for S3Blobs {
    async fn put(&self, key: &BlobKey, bytes: Bytes) -> Result<(), PortError> {
        let stored = self.send(Method::PUT, self.object_url(key.as_str())?, bytes).await;
        stored.map(drop).map_err(AwsError::during("PutObject"))
    }

    async fn get(&self, key: &BlobKey) -> Result<Option<Bytes>, PortError> {
        match self.send(Method::GET, self.object_url(key.as_str())?, Bytes::new()).await {
            Err(error) if error.status() == Some(404) => Ok(None),
            outcome => outcome.map(Some).map_err(AwsError::during("GetObject")),
        }
    }

    async fn delete_prefix(&self, prefix: &str) -> Result<(), PortError> {
        if !prefix.ends_with('/') {
            return Err(PortError::new("DeleteObject", "a prefix must end in /"));
        }
        loop {
            let (keys, more) = self.list(prefix).await?;
            stream::iter(keys)
                .map(Ok)
                .try_for_each_concurrent(DELETES_AT_ONCE, |key| self.delete(key))
                .await?;
            if !more {
                return Ok(());
            }
        }
    }
}
