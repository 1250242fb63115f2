//! The real network, for the channels' clients.

use async_trait::async_trait;
use bytes::Bytes;
use http::{Request, Response};
use parking_lot::Mutex;
use threadline_channel::delivery::{ApiError, Exchange, lost, malformed, too_large};

/// The client is made at the first call, and again after a connection has broken.
#[derive(Default)]
pub(crate) struct Network {
    client: Mutex<Option<reqwest::Client>>,
}

#[async_trait]
impl Exchange for Network {
    async fn exchange(&self, request: Request<Bytes>, max_bytes: usize) -> Result<Response<Bytes>, ApiError> {
        let failed = |error: reqwest::Error| {
            if error.is_connect() {
                return ApiError::Unavailable(threadline_net::describe(error));
            }
            // The pool's other connections have been idle for just as long, so they are probably dead too.
            *self.client.lock() = None;
            lost(threadline_net::describe(error))
        };
        let request = request.try_into().map_err(|_| malformed())?;
        let client = self.client.lock().get_or_insert_with(threadline_net::client).clone();
        let answer = client.execute(request).await.map_err(failed)?;
        threadline_net::read_response(answer, max_bytes).await.map_err(failed)?.ok_or_else(too_large)
    }

    fn uses_network(&self) -> bool {
        true
    }
}
