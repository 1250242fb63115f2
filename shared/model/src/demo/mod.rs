//! A stand-in for a model, which needs no key or network and shows off each feature.
//!
//! What it says is a function of the request alone, so a repeated step repeats exactly.

mod outside;
mod reading;
mod reminders;
mod routing;
mod script;
mod spreadsheet;
mod surroundings;
mod templates;

use std::collections::HashMap;

use async_trait::async_trait;
use threadline_protocol::history::Completion;

use crate::{Delta, Model, ModelError, ModelRequest, Reply, SeenRequest};

/// One thing to say for each feature of the sample agent.
pub const PROMPTS: &[&str] = &[
    "What can you do?",
    "Research moving our queue to SQS",
    "Save a note, with my approval",
    "Ask me a question",
    "Sign in and list my issues",
    "Run a shell command",
    "Total a spreadsheet, with a chart",
    "Use a skill",
    "Think it through: is 1001 prime?",
    "Answer slowly, so I can stop or steer you",
    "Sleep for 5 seconds",
    "What have I said in this thread?",
    "Write a long report",
    "Thanks, no reply needed",
    "Fail on purpose",
];

/// More things to say, each with the end of the name of any tool that it needs.
const FURTHER_PROMPTS: &[(&str, Option<&str>)] = &[
    ("Who am I, and where?", None),
    ("Remind me tomorrow at 9 to stretch", Some("schedule_create")),
    ("Every Monday at 9, total a spreadsheet", Some("schedule_create")),
    ("Summarise this channel", Some("_read_channel")),
    ("Search your knowledge for holidays", Some("search_knowledge")),
    ("Write a program that calls tools", Some("workflow")),
];

/// The prompts to suggest for an agent that has these tools.
pub fn prompts<'a>(tools: impl Iterator<Item = &'a str> + Clone) -> Vec<&'static str> {
    let has_tool = |ending: &str| tools.clone().any(|name| name.ends_with(ending));
    let further = FURTHER_PROMPTS.iter().filter(|(_, tool)| tool.is_none_or(has_tool));
    PROMPTS.iter().copied().chain(further.map(|(prompt, _)| *prompt)).collect()
}

/// The connection that the demo model uses, which `threadline dev` supplies.
pub const CONNECTION: &str = "demo_tracker";

/// The demo model's reply, as a rule for [`ScriptedModel::with`](crate::ScriptedModel::with).
pub fn reply(request: &SeenRequest) -> Reply {
    let SeenRequest { model, instructions, history, tools, web_search, .. } = request;
    script::reply(ModelRequest {
        model,
        instructions,
        history,
        tools,
        web_search: *web_search,
        files: &HashMap::new(),
    })
}

pub(crate) struct Demo;

#[async_trait]
impl Model for Demo {
    async fn complete(
        &self,
        request: ModelRequest<'_>,
        on_delta: &(dyn for<'d> Fn(Delta<'d>) + Send + Sync),
    ) -> Result<Completion, ModelError> {
        script::reply(request).play(request.history, on_delta).await
    }
}
