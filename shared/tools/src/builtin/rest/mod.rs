//! Sends the requests of tool files and of OpenAPI connections.

mod response;
#[cfg(test)]
pub(super) mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use reqwest::Method;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};
use threadline_ports::random_token;
use threadline_protocol::digest;
use threadline_rest::{Body, Request};

pub(super) use self::response::Response;
use super::outbound::{CLIENT, Credentials};
use super::workspace::Workspaces;
use crate::{Approval, Plan, ToolContext, ToolError};

/// A request is held in memory, where it is signed.
const FILES_MAX_BYTES: u64 = 25 << 20;

/// Sends one agent's requests, with files from its workspaces.
#[derive(Clone)]
pub(super) struct Sender {
    workspaces: Arc<Workspaces>,
}

impl Sender {
    pub(super) fn new(workspaces: &Arc<Workspaces>) -> Self {
        Self { workspaces: workspaces.clone() }
    }

    /// Ties an approval to what the request's files hold, so that one which is replaced while the
    /// approval waits is not sent under it.
    pub(super) async fn plan(
        &self,
        plan: Plan,
        request: &Request,
        context: &ToolContext,
    ) -> Result<Plan, ToolError> {
        let has_files = request.body.as_ref().is_some_and(|body| !body.files().is_empty());
        if plan.approval != Approval::Always || !has_files {
            return Ok(plan);
        }
        let files = self.read_files(request.body.as_ref(), context).await?;
        let hash = |bytes: &Bytes| STANDARD.encode(ring::digest::digest(&ring::digest::SHA256, bytes));
        let hashes: String = files.values().map(hash).collect();
        Ok(Plan { target: digest(&[&plan.target, &hashes]), ..plan })
    }

    /// Sends it once, and follows no redirect.
    pub(super) async fn send(
        &self,
        request: &Request,
        credentials: Credentials,
        is_idempotent: bool,
        context: &ToolContext,
    ) -> Result<Response, ToolError> {
        let mut builder = CLIENT.request(request.method.clone(), request.url.clone());
        builder =
            builder.headers(request.headers.clone()).header("Idempotency-Key", context.idempotency_key());
        if let Some(body) = &request.body {
            let files = self.read_files(Some(body), context).await?;
            let (content_type, bytes) = body.encode(|path| files[path].clone(), &random_token());
            builder =
                builder.header(CONTENT_TYPE, content_type).header(CONTENT_LENGTH, bytes.len()).body(bytes);
        } else if [Method::POST, Method::PUT, Method::PATCH].contains(&request.method) {
            // Some servers answer 411 to such a request if it does not state a length.
            builder = builder.header(CONTENT_LENGTH, 0);
        }
        let mut outgoing =
            builder.build().map_err(|error| ToolError::new(threadline_net::describe(error)))?;
        credentials.add_to(&mut outgoing)?;
        match context.services.send(&CLIENT, outgoing).await {
            Ok(inner) => Ok(Response { inner, secrets: credentials.headers, is_idempotent }),
            Err(error) => Err(response::broken(error, is_idempotent)),
        }
    }

    async fn read_files<'a>(
        &self,
        body: Option<&'a Body>,
        context: &ToolContext,
    ) -> Result<BTreeMap<&'a str, Bytes>, ToolError> {
        let (paths, mut files) = (body.map(Body::files).unwrap_or_default(), BTreeMap::new());
        if paths.is_empty() {
            return Ok(files);
        }
        let workspace = self.workspaces.open(context).await?;
        let total: u64 = paths.iter().map(|path| workspace.size_bytes(path)).sum::<Result<_, _>>()?;
        if total > FILES_MAX_BYTES {
            let limit = FILES_MAX_BYTES >> 20;
            return Err(ToolError::new(format!(
                "Not sent: a request's files may have {limit} MB in all, and these have {total} bytes."
            )));
        }
        for path in paths {
            files.insert(path, workspace.read(path).await?);
        }
        Ok(files)
    }
}
