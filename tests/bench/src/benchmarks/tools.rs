//! Connections and the workspace, at size.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use walkdir::{DirEntry, WalkDir};

use super::sample;
use crate::Setup;
use crate::agent::Agent;
use crate::report::{Row, Unit, median, millis};
use crate::system::{Options, System};
use crate::world::Script;

pub(super) async fn run(setup: &Setup) -> Result<Vec<Row>> {
    let (few_prompt_kib, _) = connection(setup, 20).await?;
    let (prompt_kib, search_ms) = connection(setup, 1000).await?;
    let (_, search_more_ms) = connection(setup, 10_000).await?;
    let mut rows = vec![
        Row::new("Model request with 20 MCP tools", few_prompt_kib, Unit::Kibibytes),
        Row::new("Model request with 1,000 MCP tools", prompt_kib, Unit::Kibibytes).must(few_prompt_kib),
        Row::new("A step that searches 1,000 tools", search_ms, Unit::Millis).must(10.0),
        Row::new("A step that searches 10,000 tools", search_more_ms, Unit::Millis),
    ];
    rows.extend(workspace(setup).await?);
    Ok(rows)
}

async fn equipped(setup: &Setup) -> Result<System> {
    System::threadline(setup, Options { agent: Agent::Equipped, ..Options::default() }).await
}

/// The size of a plain turn's request, and the time between the two model requests around a search.
async fn connection(setup: &Setup, tools: usize) -> Result<(f64, f64)> {
    let system = equipped(setup).await?;
    system.world.state().mcp_tools = tools;
    let mut times = Vec::new();
    for _ in 0..21 {
        let mut thread = system.thread();
        thread.expect("archive_invoices_");
        let search = Script::Call("connection_search", json!({ "query": "archive old invoices" }));
        let turn = thread.mention(search).await?;
        let step =
            turn.until("an answer", |it| it.answered.and(Some(*it.model_asked.get(1)? - it.model_asked[0])));
        times.push(millis(step.await?));
        system.settle().await;
    }
    sample(&system, &Script::Answer).await?;
    system.finish().await?;
    let request_bytes = system.world.state().last_model_request.len();
    Ok((request_bytes as f64 / 1024.0, median(&times)))
}

async fn workspace(setup: &Setup) -> Result<[Row; 2]> {
    let system = equipped(setup).await?;
    let bash = |command: &str| Script::Call("bash", json!({ "command": command }));

    let mut thread = system.thread();
    thread.expect("50000000 total");
    thread.ask(bash("for i in $(seq 50); do head -c 1000000 /dev/urandom > f$i; done; wc -c f*")).await?;
    system.finish().await?;
    let before = file_sizes(&system)?;
    thread.expect("1000005 f7");
    let time = thread.ask(bash("echo more >> f7; wc -c f7")).await?;
    system.finish().await?;
    // File by file, so that deleting an old version cannot hide the storing of a new one.
    let growth = |(path, size): (PathBuf, u64)| size.saturating_sub(before.get(&path).copied().unwrap_or(0));
    let stored_bytes: u64 = file_sizes(&system)?.into_iter().map(growth).sum();
    Ok([
        Row::new("Changing one 1 MB file of a 50 MB workspace", time, Unit::Millis),
        // The file, and room for the turn's own history and queue journals.
        Row::new("· newly stored", stored_bytes as f64 / 1024.0, Unit::Kibibytes).must(1500.0),
    ])
}

fn file_sizes(system: &System) -> walkdir::Result<HashMap<PathBuf, u64>> {
    let size = |entry: DirEntry| Ok((entry.path().to_owned(), entry.metadata()?.len()));
    WalkDir::new(system.path("data")).into_iter().map(|entry| size(entry?)).collect()
}
