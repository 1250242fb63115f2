//! `schedules/NAME.md`.

use std::collections::BTreeSet;

use threadline_protocol::{Audience, Target};

use super::channels::endpoint;
use super::document::Markdown;
use super::field::{Field, Table, quoted};
use super::files::{File, Folder};
use super::report::{Report, nearest};
use crate::{Schedule, SlackConfig, cron};

/// EventBridge Scheduler's limit.
const MAX_NAME_BYTES: usize = 64;
const AUDIENCES: &[(&str, Audience)] =
    &[("public", Audience::Public), ("private", Audience::Private), ("unknown", Audience::Unknown)];

pub(super) fn read(agent: &Folder, slack: &SlackConfig, report: &Report) -> Vec<Schedule> {
    let mut seen = BTreeSet::new();
    let files = agent.folders_named("schedules").flat_map(|folder| folder.only_named_files("md", report));
    let schedules = files.filter_map(|(name, file)| {
        if name.len() > MAX_NAME_BYTES
            || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
        {
            let rule = format!("at most {MAX_NAME_BYTES} of a-z, A-Z, 0-9, `_`, `-` and `.`");
            report.add(&file.path, None, format!("a schedule's name takes {rule}; rename the file"));
        } else if !seen.insert(name.to_ascii_lowercase()) {
            report.add(&file.path, None, format!("there is already a schedule named `{name}`; rename one"));
        }
        schedule(name, file, slack, report)
    });
    schedules.collect()
}

fn schedule(name: &str, file: &File, slack: &SlackConfig, report: &Report) -> Option<Schedule> {
    let markdown = Markdown::parse(file, report)?;
    if markdown.body.is_empty() {
        report.add(&file.path, None, "has no prompt; write what the agent should do below the front matter");
    }
    Field::root(&markdown.settings(report)?, file, report).table(|table| {
        let cron =
            table.require("cron", "\"0 9 * * 1-5\", in front matter between `---` lines").and_then(cron);
        let timezone = table.get("timezone").map_or_else(|| Some("UTC".to_owned()), time_zone);
        let target = target(table, slack);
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

/// In the database's own spelling, which is the only one that EventBridge takes.
fn time_zone(field: &Field<'_>) -> Option<String> {
    let text = field.text()?;
    if let Some(zone) = cron::time_zone(&text) {
        return zone.iana_name().map(str::to_owned);
    }
    let names = cron::time_zone_names();
    let names = || names.iter().map(String::as_str);
    let city = format!("/{}", text.rsplit('/').next().unwrap_or_default().replace(' ', "_").to_lowercase());
    let meant = names().find(|name| name.to_lowercase().ends_with(&city)).or_else(|| nearest(&text, names()));
    let hint =
        meant.map_or("use one such as `Europe/Berlin`".to_owned(), |name| format!("did you mean `{name}`?"));
    field.reject(format!("cannot be {}, which is no IANA time zone; {hint}", quoted(&text)))
}

fn target(table: &Table<'_>, slack: &SlackConfig) -> Target {
    let (own, foreign): (_, &[_]) = match table.get("telegram_chat_id") {
        Some(_) => ("telegram_chat_id", &["channel_id", "thread_ts", "installation_team_id", "endpoint"]),
        None => ("channel_id", &["telegram_topic_id"]),
    };
    table.require(own, "C0123ABCD (or set `telegram_chat_id`)");
    for field in foreign.iter().filter_map(|key| table.get(key)) {
        field.complain(format!("cannot go with `{own}`; a schedule speaks in either Slack or Telegram"));
    }
    if let (Some(field), Some(_)) = (table.get("initial_message"), table.get("thread_ts")) {
        field.complain("cannot go with `thread_ts`, as it starts a new thread; keep one of them");
    }
    let digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let is_ts =
        |text: &str| text.split_once('.').is_some_and(|(seconds, rest)| digits(seconds) && digits(rest));
    Target {
        // A user's id stands for the direct message with them.
        channel_id: table.get("channel_id").and_then(|field| field.slack_id("CGDUW")),
        thread_ts: table
            .get("thread_ts")
            .and_then(|field| field.text_where(is_ts, "a timestamp such as 1700000000.000100")),
        initial_message: table.text("initial_message"),
        installation_team_id: table.get("installation_team_id").and_then(|field| field.slack_id("TE")),
        endpoint: table.get("endpoint").and_then(|field| match endpoint(field)? {
            name if slack.endpoints.contains(&name) => Some(name),
            name => field
                .reject(format!("is `{name}`, which `endpoints` under [slack] in agent.toml does not list")),
        }),
        telegram_chat_id: table.get("telegram_chat_id").and_then(Field::integer),
        telegram_topic_id: table.get("telegram_topic_id").and_then(Field::integer),
        audience: table.choice("audience", AUDIENCES).unwrap_or_default(),
    }
}
