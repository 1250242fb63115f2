//! The Responses API, used without state: the provider stores nothing, and each request carries the history.

mod request;
mod response;

pub(super) use self::request::body;
pub(super) use self::response::Events;

/// Its native blocks are reasoning items, and `{"phase": …}` before a message's text.
const DIALECT: &str = "openai-responses";
