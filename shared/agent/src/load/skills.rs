//! `skills/NAME.md` and `skills/NAME/SKILL.md`.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Deserialize;
use threadline_protocol::text::{clip, first_line};

use super::document::Markdown;
use super::field::quoted;
use super::files::{File, Folder};
use super::report::Report;
use crate::Skill;

/// The Agent Skills format's limits.
const MAX_NAME_CHARS: usize = 64;
const MAX_DESCRIPTION_CHARS: usize = 1024;

/// Skills are written for many products, so other keys are no mistake.
#[derive(Default, Deserialize)]
struct FrontMatter {
    #[serde(alias = "Name", alias = "NAME")]
    name: Option<String>,
    #[serde(alias = "Description", alias = "DESCRIPTION")]
    description: Option<String>,
}

pub(super) fn read(agent: &Folder, report: &Report) -> Vec<Skill> {
    let mut by_name = BTreeMap::new();
    for skills in agent.folders_named("skills") {
        let single =
            skills.named_files("md", report).into_iter().map(|(name, file)| (name, file, BTreeMap::new()));
        let in_folders = skills.folders.values().filter_map(|folder| {
            let main = folder.required_file("SKILL.md", "a skill's folder needs one", report)?;
            let others = folder.all_files().into_iter().filter(|file| file.path != main.path);
            let others = others.map(|file| (file.path[folder.path.len()..].to_owned(), file.bytes.clone()));
            Some((folder.name(), main, others.collect()))
        });
        for (name, file, others) in single.chain(in_folders) {
            let Some(skill) = skill(name, file, others, report) else { continue };
            if let Some(twin) = by_name.insert(skill.name.to_lowercase(), skill) {
                report.add(
                    &file.path,
                    None,
                    format!("there is already a skill named `{}`; rename one", twin.name),
                );
            }
        }
    }
    by_name.into_values().collect()
}

fn skill(name: &str, file: &File, files: BTreeMap<String, Bytes>, report: &Report) -> Option<Skill> {
    let markdown = Markdown::parse(file, report)?;
    let front: FrontMatter = markdown.front_matter(report)?;
    let one_line = |text: String| {
        Some(text.split_whitespace().collect::<Vec<_>>().join(" ")).filter(|line| !line.is_empty())
    };
    let name = front.name.and_then(one_line).unwrap_or_else(|| name.to_owned());
    // It also names the skill's folder in the workspace.
    if name.chars().count() > MAX_NAME_CHARS || name.starts_with('.') || name.contains(['/', '\\']) {
        let rule = format!("use at most {MAX_NAME_CHARS} characters, with no slash and no leading dot");
        report.add(&file.path, None, format!("{} cannot be a skill's name; {rule}", quoted(&name)));
    }
    let description = front.description.and_then(one_line);
    let description = description.unwrap_or_else(|| clip(&first_line(&markdown.body), MAX_DESCRIPTION_CHARS));
    if description.is_empty() {
        report.add(
            &file.path,
            None,
            "is empty; write a `description` in its front matter, and the skill below it",
        );
    }
    Some(Skill { name, description, body: markdown.body, files })
}
