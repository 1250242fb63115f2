//! A server on a loopback port, which answers from the input under test.

use std::net::Ipv4Addr;
use std::sync::Arc;

use axum::response::Response;
use axum::serve::ListenerExt;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

pub(super) struct Loopback {
    pub(super) runtime: Runtime,
    pub(super) url: String,
    input: Arc<Mutex<Vec<u8>>>,
}

impl Loopback {
    /// `respond` is given the input and a request's body.
    pub(super) fn start(respond: fn(&[u8], Bytes) -> Response) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.expect("a runtime starts");
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).expect("a port is free");
        let url = format!("http://{}/", listener.local_addr().expect("it has an address"));
        let input = Arc::new(Mutex::new(Vec::new()));
        let served = input.clone();
        let handle = move |request| std::future::ready(respond(&served.lock(), request));
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        runtime.spawn(axum::serve(listener, axum::Router::new().fallback(handle)).into_future());
        Self { runtime, url, input }
    }

    pub(super) fn serving<T>(&self, input: &[u8], client: impl Future<Output = T>) -> T {
        input.clone_into(&mut self.input.lock());
        self.runtime.block_on(client)
    }
}
