//! The simulated Slack.

mod api;
mod blocks;
mod directory;
mod events;
mod inspect;
mod interact;
mod journal;
mod message;
pub(crate) mod mrkdwn;
mod person;
mod reach;
mod schema;
mod setup;
mod socket;
mod state;
mod status;
mod store;
#[cfg(test)]
mod tests;

use std::io;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::http::{Request, Response};
use bytes::Bytes;
use futures::FutureExt;
use parking_lot::{Mutex, MutexGuard};

pub use directory::{App, ChannelKind, Installation, ids};
pub use events::{Delivery, Event};
pub use interact::Modal;
pub(crate) use interact::{Control, controls};
pub use message::{File, Message, Reaction};
pub use person::{Draft, Person, Posted};
pub use setup::{PairOrder, Settings};
pub(crate) use state::State;
pub use status::{Status, StatusChange};

use crate::endpoint::Handler;
use crate::{Options, Traffic, endpoint};

/// A simulated Slack. Clones share one world, which starts with the people and channels of [`ids`].
#[derive(Clone)]
pub struct Slack {
    world: Arc<World>,
    /// Built once for [`Slack::call`]. The router's own handle has an empty cell, or the two would
    /// keep each other alive.
    router: Arc<OnceLock<Router>>,
}

struct World {
    traffic: Traffic,
    state: Mutex<State>,
}

impl Deref for Slack {
    type Target = Traffic;

    fn deref(&self) -> &Traffic {
        &self.world.traffic
    }
}

impl Slack {
    /// A Slack that listens nowhere: mount its [`router`](Self::router), or [`call`](Self::call) it.
    /// Stored messages load in the background.
    ///
    /// # Errors
    /// If the data directory cannot be written.
    pub fn new(options: Options) -> io::Result<Self> {
        let traffic = Traffic::new(&options, api::DIALECT);
        let state = Mutex::new(State::new(&options, traffic.clock)?);
        Ok(Self { world: Arc::new(World { traffic, state }), router: Arc::default() })
    }

    /// A Slack on a free loopback port, until the runtime ends.
    pub async fn serve(options: Options) -> io::Result<Self> {
        let (listener, base_url) = endpoint::bind().await?;
        let slack = Self::new(Options { base_url, ..options })?;
        endpoint::serve(listener, slack.router());
        Ok(slack)
    }

    /// Slack's side of the wire: `/api/…`, `/files-pri/…`, `/files-tmb/…`, `/upload/…`, `/hooks/…`,
    /// `/link` and `/oauth/v2/authorize`.
    pub fn router(&self) -> Router {
        api::routes().with_state(Self { world: self.world.clone(), router: Arc::default() })
    }

    /// Answers one request with no socket. Only the URL's path and query matter.
    ///
    /// # Errors
    /// If a fault dropped the connection.
    pub async fn call(&self, request: Request<Bytes>) -> io::Result<Response<Bytes>> {
        endpoint::call(self.router.get_or_init(|| self.router()).clone(), request).await
    }

    /// [`call`](Self::call) as a value, for a client to use in place of the network.
    pub fn transport(&self) -> Arc<Handler> {
        let slack = self.clone();
        Arc::new(move |request| {
            let slack = slack.clone();
            async move { slack.call(request).await }.boxed()
        })
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.world.state.lock()
    }

    /// Changes the world and wakes waiters. The caller delivers the events that this caused.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> (T, Vec<Event>) {
        let mut state = self.state();
        let outcome = (change(&mut state), std::mem::take(&mut state.outbox));
        drop(state);
        self.changed();
        outcome
    }

    /// Changes the world, and delivers its events in the background.
    fn apply<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let (outcome, events) = self.change(change);
        if !events.is_empty() {
            let slack = self.clone();
            tokio::spawn(async move { slack.deliver(&events, Delivery::Normal).await });
        }
        outcome
    }
}
