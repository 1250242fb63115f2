//! `schedules/NAME.md`.

use std::collections::BTreeSet;

use super::document::Markdown;
use super::field::{Field, quoted};
use super::files::{File, Folder};
use super::report::{Report, nearest};
use super::target;
use crate::{Agent, Schedule, Zone, cron};

/// EventBridge Scheduler takes no longer name for a schedule.
const MAX_NAME_BYTES: usize = 64;

pub(super) fn read(folder: &Folder, agent: &Agent, report: &Report) -> Vec<Schedule> {
    let mut seen = BTreeSet::new();
    let files = folder.folders_named("schedules").flat_map(|folder| folder.only_named_files("md", report));
    let schedules = files.filter_map(|(name, file)| {
        if name.len() > MAX_NAME_BYTES
            || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
        {
            let rule = format!("at most {MAX_NAME_BYTES} of a-z, A-Z, 0-9, `_`, `-` and `.`");
            report.add(&file.path, None, format!("a schedule's name takes {rule}; rename the file"));
        } else if !seen.insert(name.to_ascii_lowercase()) {
            report.add(&file.path, None, format!("there is already a schedule named `{name}`; rename one"));
        }
        schedule(name, file, agent, report)
    });
    schedules.collect()
}

fn schedule(name: &str, file: &File, agent: &Agent, report: &Report) -> Option<Schedule> {
    let markdown = Markdown::parse_prompt(file, report)?;
    Field::root(&markdown.settings(report)?, file, report).table(|table| {
        let cron =
            table.require("cron", "\"0 9 * * 1-5\", in front matter between `---` lines").and_then(cron);
        let timezone = table.get("timezone").map_or_else(|| Some("UTC".to_owned()), time_zone);
        let target = target::read(table, agent, report.channels());
        Some(Schedule {
            name: name.to_owned(),
            cron: cron?,
            timezone: timezone?,
            target,
            prompt: markdown.body,
        })
    })
}

fn cron(field: &Field<'_>) -> Option<String> {
    let text = field.text()?.split_whitespace().collect::<Vec<_>>().join(" ");
    match cron::check(&text) {
        Ok(()) => Some(text),
        Err(cause) => field.reject(format!(
            "cannot be {}: {}; it takes minute, hour, day, month and weekday, as in \"0 9 * * 1-5\"",
            quoted(&text),
            cause.trim_end_matches('.')
        )),
    }
}

/// Reads a zone's name, and gives it in the database's own spelling, the only one that EventBridge takes.
fn time_zone(field: &Field<'_>) -> Option<String> {
    let text = field.text()?;
    if let Some(zone) = Zone::named(&text) {
        return Some(zone.name().to_owned());
    }
    let names = Zone::all_names();
    let names = || names.iter().map(String::as_str);
    let city = format!("/{}", text.rsplit('/').next().unwrap_or_default().replace(' ', "_").to_lowercase());
    let meant = names().find(|name| name.to_lowercase().ends_with(&city)).or_else(|| nearest(&text, names()));
    let hint =
        meant.map_or("use one such as `Europe/Berlin`".to_owned(), |name| format!("did you mean `{name}`?"));
    field.reject(format!("cannot be {}, which is no IANA time zone; {hint}", quoted(&text)))
}
