//! Skills: the instructions show each one's description, and `load_skill` gives the rest.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use threadline_agent::{Agent, Skill};

use super::workspace::SKILLS_FOLDER;
use crate::{Tool, ToolError};

#[derive(Deserialize, JsonSchema)]
struct Load {
    /// The skill's name.
    name: String,
    /// One of the skill's other files, to read in place of its instructions.
    file: Option<String>,
}

pub(super) fn instructions(skills: &[Skill]) -> String {
    let list: String =
        skills.iter().map(|skill| format!("\n- {}: {}", skill.name, skill.description)).collect();
    format!(
        "## Skills\n\nWhen a task fits one of these skills, call `load_skill` with its name first.\n{list}"
    )
}

pub(super) fn tool(agent: &Arc<Agent>, has_workspace: bool) -> Tool {
    let agent = agent.clone();
    let run = move |input, _| std::future::ready(load(&agent.skills, input, has_workspace));
    Tool::new("load_skill", "Load a skill's instructions.", run).idempotent().erase()
}

fn load(skills: &[Skill], input: Load, has_workspace: bool) -> Result<String, ToolError> {
    let Some(skill) = skills.iter().find(|skill| skill.name.eq_ignore_ascii_case(input.name.trim())) else {
        let names: Vec<_> = skills.iter().map(|skill| skill.name.as_str()).collect();
        return Err(ToolError::new(format!("There is no such skill. The skills are: {}.", names.join(", "))));
    };
    let folder = format!("{SKILLS_FOLDER}/{}/", skill.name);
    let files = skill.files.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
    match input.file.as_deref().map(|file| file.trim_start_matches(&folder).trim_start_matches("./")) {
        None | Some("" | "SKILL.md") if skill.files.is_empty() => Ok(skill.body.clone()),
        None | Some("" | "SKILL.md") => {
            let place = if has_workspace { format!(", or find them in {folder}") } else { String::new() };
            Ok(format!("{}\n\nThis skill's files (load one with `file`{place}): {files}", skill.body))
        }
        Some(file) => {
            let missing = || ToolError::new(format!("The skill has no such file. Its files are: {files}"));
            let text = str::from_utf8(skill.files.get(file).ok_or_else(missing)?);
            Ok(text.map_err(|_| ToolError::new(format!("{file} is not text.")))?.to_owned())
        }
    }
}
