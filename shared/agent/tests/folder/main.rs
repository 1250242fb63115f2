//! Loading folders, with the channels that Threadline ships.

mod delegation;
mod deploy;
mod environments;
mod files;
mod knowledge;
mod problems;
mod remote;
mod repository;
mod sandbox;
mod schedules;
mod settings;
mod warnings;
mod webhooks;

use std::fs;

use tempfile::TempDir;
use threadline_agent::{Agent, KnownChannels, LoadError};

const SETTINGS: KnownChannels<'static> =
    &[&threadline_slack::SlackSettings, &threadline_telegram::TelegramSettings, &threadline_a2a::A2aSettings];
const MODEL: &str = "[model]\nprovider = \"demo\"\n";
const TOOL: &str = "description = \"Deploy.\"\nurl = \"https://ops.example.com/deploy\"\n";

fn on_disk(files: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[u8]>)>) -> TempDir {
    let dir = TempDir::new().unwrap();
    for (path, content) in files {
        let path = dir.path().join(path.as_ref());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    dir
}

/// The smallest agent, with these files added or replaced.
fn try_load(files: &[(&str, &str)]) -> Result<Agent, LoadError> {
    let files =
        [("agent.toml", MODEL), ("instructions.md", "Help.")].into_iter().chain(files.iter().copied());
    Agent::from_files(files.map(|(path, text)| (path, text.to_owned())), SETTINGS)
}

#[track_caller]
fn load(files: &[(&str, &str)]) -> Agent {
    try_load(files).unwrap_or_else(|error| panic!("{error}"))
}

/// With `toml` from the third line of agent.toml on.
#[track_caller]
fn configured(toml: &str) -> Agent {
    load(&[("agent.toml", &format!("{MODEL}{toml}"))])
}

/// There is exactly one problem, at `place`, and it says `words`.
#[track_caller]
fn assert_problem(files: &[(&str, &str)], place: &str, words: &str) {
    let error = try_load(files).expect_err("the agent is refused");
    let text = error.to_string();
    assert!(
        error.problems.len() == 1 && text.starts_with(&format!("{place}: ")) && text.contains(words),
        "{text}"
    );
}
