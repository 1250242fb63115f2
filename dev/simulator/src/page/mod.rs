//! The chat page: its files, and the small API behind it.

mod actions;
mod files;
mod guard;
mod html;
mod names;
#[cfg(test)]
mod tests;
mod view;

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::middleware::{from_fn, map_response};
use axum::routing::{get, post};
use serde::Serialize;

pub use guard::same_origin;

use crate::args::MAX_BODY_BYTES;
use crate::traffic::lock;
use crate::{Slack, ids};

/// What the page says about the agent behind it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct PageInfo {
    /// The bot's name in the workspace.
    pub agent_name: String,
    /// Shown under the name.
    pub model_name: String,
    /// A banner above the conversation.
    #[serde(skip)]
    pub notice: Option<Notice>,
    /// Messages that one click sends to the bot.
    pub prompts: Vec<String>,
    /// Each gets a button that POSTs to `/dev/schedules/NAME`.
    pub schedules: Vec<String>,
    /// Slash commands to suggest, such as `/ask`. Any other can still be typed.
    pub commands: Vec<String>,
    /// Shortcuts to offer.
    pub shortcuts: Vec<Shortcut>,
}

/// A banner.
#[derive(Clone, Debug)]
pub enum Notice {
    /// Something to know, in Markdown.
    Info(String),
    /// Something to fix, shown exactly as it is written.
    Error(String),
}

/// A shortcut that the app declares.
#[derive(Clone, Debug, Serialize)]
pub struct Shortcut {
    /// Its name in the menu.
    pub name: String,
    /// What the app is sent.
    pub callback_id: String,
    /// Whether it is in a message's menu, and not the sidebar.
    pub on_message: bool,
}

/// A chat client for a [`Slack`], in the browser.
#[derive(Clone)]
pub struct Page {
    slack: Slack,
    info: Arc<Mutex<PageInfo>>,
}

impl Page {
    /// A page for `slack`'s default workspace.
    pub fn new(slack: Slack, info: PageInfo) -> Self {
        let page = Self { slack, info: Arc::default() };
        page.set_info(info);
        page
    }

    /// Changes what open pages show, at once.
    pub fn set_info(&self, info: PageInfo) {
        if let Some(bot) = self.slack.state().directory.users.get_mut(ids::BOT_USER)
            && !info.agent_name.is_empty()
        {
            bot.name.clone_from(&info.agent_name);
        }
        *lock(&self.info) = info;
        self.slack.changed();
    }

    /// `/` and `/page/…`, behind [`same_origin`].
    pub fn router(&self) -> Router {
        Router::new()
            .route("/", get(files::index))
            .route("/page/assets/{name}", get(files::asset))
            .route("/page/files/{id}", get(files::download))
            .route("/page/files/{id}/preview", get(files::preview))
            .route("/page/view", get(view::next))
            .route("/page/act", post(actions::act))
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .layer(map_response(guard::harden))
            .layer(from_fn(same_origin))
            .with_state(self.clone())
    }
}
