//! The chat page: its files, and the small API behind it.

mod actions;
mod explanation;
mod files;
mod guard;
pub(crate) mod html;
mod names;
#[cfg(test)]
mod tests;
mod view;
mod way_back;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::middleware::{from_fn, map_response};
use axum::routing::{get, post};
use parking_lot::Mutex;
use serde::Serialize;

pub use explanation::Explanation;
pub use guard::same_origin;
pub use way_back::way_back;

use crate::args::MAX_BODY_BYTES;
use crate::{Slack, ids};

/// What the page says about the agent behind it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct PageInfo {
    /// The bot's name in the workspace.
    pub agent_name: String,
    /// The model's name, which is shown under the bot's.
    pub model_name: String,
    /// A banner above the conversation.
    #[serde(skip)]
    pub notice: Option<Notice>,
    /// Messages that one click sends to the bot.
    pub prompts: Vec<String>,
    /// Each schedule gets a button that POSTs to `/dev/schedules/NAME`.
    #[serde(skip)]
    pub schedules: Vec<Starter>,
    /// Each webhook gets a button that POSTs a payload to `/dev/webhooks/NAME`.
    #[serde(skip)]
    pub webhooks: Vec<Starter>,
    /// Whether the bot hears replies that do not mention it. If not, the page points out those that it missed.
    pub follows_threads: bool,
    /// The app's slash commands, such as `/ask`. As in Slack, the composer refuses any other.
    pub commands: Vec<String>,
    /// The app's shortcuts, which appear in the sidebar or in a message's menu.
    pub shortcuts: Vec<Shortcut>,
}

/// Something outside Slack that starts a turn, and that the page has a button for.
#[derive(Clone, Debug)]
pub struct Starter {
    /// Its name in the sidebar and in the button's address.
    pub name: String,
    /// The id of the Slack conversation where the turn speaks, unless it speaks somewhere else.
    pub channel: Option<String>,
}

/// A banner about the agent as a whole.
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
    /// The id by which the app knows which shortcut was run.
    pub callback_id: String,
    /// Whether it is in a message's menu, and not the sidebar.
    pub on_message: bool,
}

/// A chat client for a [`Slack`], in the browser.
#[derive(Clone)]
pub struct Page {
    slack: Slack,
    info: Arc<Mutex<PageInfo>>,
    /// The latest explanation, with a number by which a page remembers having dismissed it.
    explanation: Arc<Mutex<Option<(u64, Explanation)>>>,
}

impl Page {
    /// A page for `slack`'s default workspace.
    pub fn new(slack: Slack, info: PageInfo) -> Self {
        let page = Self { slack, info: Arc::default(), explanation: Arc::default() };
        page.set_info(info);
        page
    }

    /// Changes what open pages show, at once.
    pub fn set_info(&self, info: PageInfo) {
        if !info.agent_name.is_empty() {
            // The workspace's other bot gives up its name to an agent that wants it.
            let other =
                if info.agent_name.eq_ignore_ascii_case("Deploybot") { "Alertbot" } else { "Deploybot" };
            for (id, name) in [(ids::BOT_USER, info.agent_name.as_str()), (ids::OTHER_BOT, other)] {
                self.slack.state().directory.users.entry(id.into()).and_modify(|bot| bot.name = name.into());
            }
        }
        *self.info.lock() = info;
        self.slack.changed();
    }

    /// Tells open pages why the agent stayed silent or failed.
    pub fn explain(&self, explanation: Explanation) {
        *self.explanation.lock() = Some((self.slack.version(), explanation));
        self.slack.changed();
    }

    /// The routes `/` and `/page/…`, behind [`same_origin`].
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
