//! The agent under test: settings that vary by seed, two nested subagents, and a tool of every kind.

use std::sync::Arc;

use serde_json::{Value, json};
use threadline_agent::Agent;
use threadline_local::channels::SETTINGS;
use threadline_protocol::RequestRoute;
use threadline_tools::{Approval, Tool, ToolContext, ToolError};
use threadline_turn::Extensions;

use crate::faults::Service;
use crate::mark::{Kind, Mark, SECRET};
use crate::model::{Improviser, WINDOW_TOKENS};
use crate::people::{Thread, Venue};
use crate::privacy::Asker;
use crate::process::{Lost, Process};
use crate::world::World;
use crate::{author, callers, files, mailbox, other_systems, sign_in, supplier};

pub(crate) fn compose(world: &World, venues: &[Venue]) -> Agent {
    let file_tools =
        if world.features.has_files { format!("'{}'", files::TOOLS.join("', '")) } else { String::new() };
    let (bash, sandbox) =
        if world.features.has_machines { ("'bash', ", "[sandbox]\nbackend = 'machine'\n") } else { ("", "") };
    let a2a = if world.features.has_caller { callers::SETTINGS } else { "" };
    let connection = if world.features.has_connection { mailbox::settings() } else { String::new() };
    let settings = format!(
        "[model]\nprovider = 'demo'\ncontext_window = {WINDOW_TOKENS}\n\
         [telegram]\nallow = 'anyone'\n\
         [tools]\ndefaults = false\nenable = ['agent', 'sleep', 'ask_question', 'slack_post_message', 'workflow', {bash}{file_tools}]\n\
         [turns]\npolicy = '{}'\nmax_steps = {}\n\
         [slack]\nstreaming = '{}'\nstatus_api = '{}'\nallow_external = {}\nextra_scopes = ['im:write']\n\
         [memory]\nenabled = {}\n{sandbox}{a2a}\n{connection}",
        world.pick(&["steer", "steer", "queue"]),
        world.pick(&[100, 100, 100, 4]),
        world.pick(&["off", "dm", "always"]),
        world.pick(&["text", "session"]),
        world.features.admits_outsiders,
        world.features.has_memory,
    );
    world.trace.note(|| format!("agent.toml: {}", settings.replace('\n', "; ")));
    let helper =
        "description = 'Helps.'\n[tools]\ndefaults = false\nenable = ['sleep', 'ask_question', 'workflow']\n";
    let mut files = Vec::new();
    for (folder, toml) in [
        ("", settings.as_str()),
        ("subagents/researcher/", helper),
        ("subagents/researcher/subagents/checker/", helper),
    ] {
        files.push((format!("{folder}agent.toml"), toml.to_owned()));
        files.push((format!("{folder}instructions.md"), "Be helpful.".to_owned()));
    }
    if world.features.has_connection {
        files.push(("mail.json".to_owned(), mailbox::DESCRIPTION.to_owned()));
    }
    if world.features.has_supplier {
        files.push((format!("subagents/{}/agent.toml", supplier::NAME), supplier::settings(world)));
    }
    for venue in venues {
        let Venue::Slack(Thread { prompt: Some(ask), channel, is_webhooks, .. }) = venue else { continue };
        let (stem, cause) = match is_webhooks {
            true => ("webhooks/alert", "secret: ${MONITOR}"),
            false => ("schedules/", "cron: '0 9 * * *'"),
        };
        let file = format!("---\n{cause}\nchannel_id: {channel}\n---\n{ask} Report.\n");
        files.push((format!("{stem}{}.md", ask.1), file));
    }
    Agent::from_files(files, SETTINGS)
        .unwrap_or_else(|problems| panic!("the agent is not valid:\n{problems}"))
}

pub(crate) fn extensions(process: &Arc<Process>) -> Extensions {
    let tools = [
        tool(process, "look_up", Nature::Harmless).idempotent(),
        tool(process, "charge", Nature::Once),
        tool(process, "deploy", Nature::Approved).approval(Approval::Always),
        tool(process, "pay", Nature::Approved)
            .approval(Approval::Always)
            .request_route(RequestRoute::DirectMessage),
        tool(process, "export", Nature::Once).task(),
        tool(process, "migrate", Nature::Approved).task().approval(Approval::Always),
        tool(process, "refund", Nature::Once).approval(Approval::Once),
        mail(process),
        other_systems::order_tool(process),
    ];
    let mut extensions = Extensions::default()
        .model(Arc::new(Improviser(process.clone())))
        .tailor(Asker::write)
        .blocking_on_programs();
    if process.world.features.has_hook {
        extensions = extensions.hooks(author::hooks());
    }
    for path in ["", "researcher", "researcher/checker"] {
        extensions = tools.iter().fold(extensions, |all, tool| all.subagent_tool(path, tool.clone()));
    }
    extensions
}

/// How often a call may run.
#[derive(Clone, Copy, PartialEq)]
enum Nature {
    Harmless,
    Once,
    /// Once, after an approval.
    Approved,
}

fn mark_of(input: &Value) -> Mark {
    Kind::Call.first_in(input["name"].as_str().unwrap_or_default()).expect("the model marks every call")
}

fn tool(process: &Arc<Process>, name: &'static str, nature: Nature) -> Tool {
    let process = process.clone();
    let run = move |input: Value, context: ToolContext| {
        let call = mark_of(&input);
        if context.is_cancelled() {
            process.world.violation(format!("tool started after its cancel signal: {call}"));
        }
        process.note_deed(call);
        run(process.clone(), name, nature, call)
    };
    Tool::with_schema(name, "Does something.", json!({ "type": "object" }), run)
        .label_with(move |input| format!("{name} {}", mark_of(input)))
        .timeout(std::time::Duration::from_secs(10))
}

fn mail(process: &Arc<Process>) -> Tool {
    let world = process.world.clone();
    let run = move |input: Value, context: ToolContext| {
        std::future::ready(sign_in::read_mail(&world, &context, mark_of(&input)))
    };
    Tool::with_schema("read_mail", "Reads the caller's mail.", json!({ "type": "object" }), run).idempotent()
}

async fn run(process: Arc<Process>, name: &str, nature: Nature, call: Mark) -> Result<String, ToolError> {
    let world = process.world.clone();
    let take_effect = move || {
        let mut state = world.state();
        let needs_approval = nature == Nature::Approved;
        let is_repeat = state.seen.runs.insert(call, needs_approval).is_some() && nature != Nature::Harmless;
        let is_unapproved = needs_approval && !state.seen.approved.contains(&call);
        if let Some(refund) = state.seen.refunds.get_mut(&call) {
            refund.ran_at = Some(world.now());
        }
        drop(state);
        if is_repeat {
            world.violation(format!("tool run twice: {call}"));
        }
        if is_unapproved {
            world.violation(format!("run without approval: {call}"));
        }
        std::future::ready(())
    };
    match process.call(Service::Tool, || format!("{name} {call}"), take_effect).await {
        Err(Lost::Request) => return Err(ToolError::Transient("The service is busy.".to_owned())),
        Err(Lost::Answer) => return Err(ToolError::new("The connection was lost.")),
        Ok(()) => {}
    }
    tokio::time::sleep(process.world.span(0..900)).await;
    if call.1.is_multiple_of(5) {
        Err(ToolError::new(format!("{SECRET} is wrong.")))
    } else {
        // Some are long enough for a compaction to shorten.
        Ok("Done. ".repeat(if call.1 % 5 == 1 { 200 } else { 1 }))
    }
}
