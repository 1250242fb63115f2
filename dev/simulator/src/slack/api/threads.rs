//! The two status APIs, and thread titles.

use serde_json::json;

use super::{Outcome, Refusal, Request};
use crate::args::{Args, length};
use crate::slack::StatusChange;
use crate::slack::status::ThreadStatus;

const MAX_TITLE_CHARS: usize = 200;
const MAX_LOADING_MESSAGES: usize = 10;
const MAX_PROMPTS: usize = 4;

pub(super) fn session_state(state: &str) -> Result<String, Refusal> {
    let known = matches!(state, "processing" | "active" | "suspended" | "closed");
    Ok(known.then(|| state.to_owned()).ok_or("invalid_status")?)
}

impl Request<'_> {
    fn thread_status(&mut self) -> Result<&mut ThreadStatus, Refusal> {
        let channel = self.required("channel_id")?;
        self.writable(channel)?;
        let root = self.root(channel, self.required("thread_ts")?)?;
        Ok(self.state.statuses.claim(channel, &root, &self.bot.bot_user_id))
    }

    fn require_agent(&self) -> Result<(), Refusal> {
        self.state.settings.agent_sessions.then_some(()).ok_or("feature_disabled")?;
        self.args.text("thread_ts").ok_or("thread_ts_required")?;
        Ok(())
    }

    fn title(&self) -> Result<String, Refusal> {
        let title = Some(self.required("title")?).filter(|title| length(title) <= MAX_TITLE_CHARS);
        Ok(title.ok_or("invalid_arguments")?.to_owned())
    }

    fn count(&self, key: &str) -> usize {
        self.args.nested(key).and_then(|items| Some(items.as_array()?.len())).unwrap_or_default()
    }
}

pub(super) fn set_text(request: &mut Request) -> Outcome {
    let text = request.args["status"].as_str().ok_or("invalid_arguments")?.to_owned();
    if request.count("loading_messages") > MAX_LOADING_MESSAGES {
        return Err("invalid_arguments".into());
    }
    let now = request.state.clock.now();
    request.thread_status()?.apply(StatusChange::Text(text), now);
    Ok(json!({}))
}

pub(super) fn set_session(request: &mut Request) -> Outcome {
    request.require_agent()?;
    let (state, now) = (session_state(request.required("status")?)?, request.state.clock.now());
    let title = request.args.text("title").map(|_| request.title()).transpose()?;
    let status = request.thread_status()?;
    if status.at(now).session.is_none() && title.is_some() {
        status.title = title;
    }
    status.apply(StatusChange::Session(state.clone()), now);
    Ok(json!({ "status": state, "agent_status": state }))
}

pub(super) fn rename(request: &mut Request) -> Outcome {
    request.require_agent()?;
    let now = request.state.clock.now();
    request.thread_status()?.at(now).session.ok_or("session_not_found")?;
    set_title(request)
}

pub(super) fn set_title(request: &mut Request) -> Outcome {
    request.thread_status()?.title = Some(request.title()?);
    Ok(json!({}))
}

pub(super) fn suggest(request: &mut Request) -> Outcome {
    request.joined(request.required("channel_id")?)?;
    Ok((1..=MAX_PROMPTS).contains(&request.count("prompts")).then(|| json!({})).ok_or("invalid_arguments")?)
}
