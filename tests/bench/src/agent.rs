//! The agent folders that Threadline is measured with.

use std::fs;
use std::path::Path;

use anyhow::Result;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Agent {
    /// One HTTP tool, like `peers/eve` without its subagents.
    #[default]
    Basic,
    /// The same tool, and `workflow`.
    Programming,
    /// Two subagents, like `peers/eve` without its tool.
    Delegating,
    /// The default tools, a skill, a connection, and a tool that needs approval.
    Equipped,
    /// The default tools, with `bash` on a machine.
    OnMachine,
}

impl Agent {
    pub(crate) fn write(self, dir: &Path, world_url: &str) -> Result<()> {
        let model = format!("[model]\n{}", model_settings(world_url));
        let bare = format!("{model}[tools]\ndefaults = false\n");
        let tool = |approval: &str| {
            format!(
                "description = \"Look a key up.\"\nurl = \"{world_url}/tools/lookup\"\napproval = \"{approval}\"\n\
                 [input_schema]\ntype = \"object\"\nproperties.key.type = \"string\"\nrequired = [\"key\"]\n"
            )
        };
        let instructions = || "Answer briefly.\n".to_owned();
        let mut files = vec![("instructions.md", instructions())];
        files.extend(match self {
            Self::Basic => vec![
                ("agent.toml", format!("{bare}[telegram]\nallow = \"anyone\"\n")),
                ("tools/lookup.toml", tool("never")),
            ],
            Self::Programming => vec![("agent.toml", format!("{bare}enable = [\"workflow\"]\n")), ("tools/lookup.toml", tool("never"))],
            Self::Delegating => vec![
                ("subagents/researcher/agent.toml", format!("description = \"Finds things out.\"\n{bare}")),
                ("subagents/researcher/instructions.md", instructions()),
                ("subagents/reviewer/agent.toml", format!("description = \"Checks things.\"\n{bare}")),
                ("subagents/reviewer/instructions.md", instructions()),
                ("agent.toml", bare),
            ],
            Self::OnMachine => vec![("agent.toml", format!("{model}[sandbox]\nbackend = \"machine\"\n"))],
            Self::Equipped => vec![
                (
                    "agent.toml",
                    format!(
                        "{model}[connections.tracker]\nurl = \"{world_url}/mcp\"\ndescription = \"Our tracker\"\n"
                    ),
                ),
                ("skills/triage.md", "---\ndescription: Triage an incident.\n---\nFind the cause.\n".into()),
                ("tools/gated.toml", tool("always")),
            ],
        });
        for (name, text) in files {
            let path = dir.join(name);
            fs::create_dir_all(path.parent().unwrap_or(dir))?;
            fs::write(path, text)?;
        }
        Ok(())
    }
}

/// The keys of `[model]` that lead to the world's model.
pub(crate) fn model_settings(world_url: &str) -> String {
    format!(
        "provider = \"openai\"\nname = \"scripted\"\nbase_url = \"{world_url}/v1\"\ncontext_window = 1000000\n"
    )
}
