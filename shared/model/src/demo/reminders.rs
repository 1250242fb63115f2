//! The demo model sets, lists and cancels reminders. It understands only a few ways of saying when.

use jiff::{SignedDuration, Timestamp, civil};
use serde_json::{Value, json};

use super::script::{Scene, quote, say, words};
use crate::Reply;

const WEEKDAYS: [&str; 7] = ["sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"];
const USUAL_HOUR: i64 = 9;

/// How the prompt of a plain reminder begins, which is how the demo knows it when it comes back.
pub(super) const REMINDER: &str = "Remind me: ";

/// Handles "remind me in 10 seconds to stretch" and "remind me tomorrow at 9 to stretch".
pub(super) fn remind(scene: &Scene<'_>) -> Reply {
    let (when, what) = scene.reading.ask.split_once(" to ").unwrap_or((scene.reading.ask, "you asked me to"));
    let Some(at) = scene.reading.attribute("time").and_then(|now| moment(&words(when), now)) else {
        return say(
            "Say when as **in 10 seconds**, **in 5 minutes** or **tomorrow at 9**. A real model needs no such help.",
        );
    };
    create(scene, json!({"prompt": format!("{REMINDER}{what}"), "at": at}))
}

/// Handles "every Monday at 9, total a spreadsheet". What follows the comma is asked at each firing.
pub(super) fn repeat(scene: &Scene<'_>) -> Reply {
    let (when, what) = scene.reading.ask.split_once(", ").unwrap_or((scene.reading.ask, "say hello"));
    let when = words(when);
    let named = WEEKDAYS.iter().position(|day| when.iter().any(|word| word == day));
    let days = match named {
        Some(day) => day.to_string(),
        None if when.iter().any(|word| word == "weekday") => "1-5".to_owned(),
        None => "*".to_owned(),
    };
    let hour = number_after(&when, "at").unwrap_or(USUAL_HOUR);
    create(scene, json!({"prompt": what, "cron": format!("0 {hour} * * {days}")}))
}

fn create(scene: &Scene<'_>, input: Value) -> Reply {
    scene.use_tool_for("schedule_create", input, |text| {
        let made: Value = serde_json::from_str(text).unwrap_or_default();
        format!(
            "Set for {}. Press **Run** beside it in the sidebar if you would rather not wait.",
            described(&made)
        )
    })
}

pub(super) fn list(scene: &Scene<'_>) -> Reply {
    scene.use_tool_for("schedule_list", json!({}), |text| {
        let listed: Value = serde_json::from_str(text).unwrap_or_default();
        let line = |it: &Value| {
            let prompt = it["prompt"].as_str().unwrap_or("made in another conversation");
            format!("- `{}` {}: {}\n", it["id"].as_str().unwrap_or_default(), described(it), quote(prompt))
        };
        match listed["schedules"].as_array().into_iter().flatten().map(line).collect::<String>() {
            lines if lines.is_empty() => "You have no reminders.".to_owned(),
            lines => format!("{lines}\nSay **cancel reminder** and its id to drop one."),
        }
    })
}

pub(super) fn cancel(scene: &Scene<'_>) -> Reply {
    let id = words(scene.reading.ask).pop().unwrap_or_default();
    scene.use_tool_for("schedule_cancel", json!({"id": id}), |_| "Cancelled.".to_owned())
}

/// Answers a plain reminder when it fires.
pub(super) fn deliver(scene: &Scene<'_>, what: &str) -> Reply {
    let sender = scene.reading.attribute("sender").unwrap_or_default();
    let greeting = if sender.starts_with(['U', 'W']) { format!("<@{sender}> ") } else { String::new() };
    say(format!("{greeting}Here is your reminder: **{}**", quote(what)))
}

fn described(schedule: &Value) -> String {
    let field = |name| schedule[name].as_str().unwrap_or_default();
    let local: Option<civil::DateTime> = field("next").parse().ok();
    let next =
        local.map_or_else(|| field("next").to_owned(), |at| at.strftime("%A %-d %B at %H:%M").to_string());
    let again = if schedule["cron"].is_string() { ", and repeating" } else { "" };
    format!("**{next}** ({}{again})", field("timezone"))
}

fn number_after(words: &[String], cue: &str) -> Option<i64> {
    words.windows(2).find_map(|pair| pair[1].parse().ok().filter(|_| pair[0] == cue))
}

/// `now` is the message's own time, in its sender's zone. The demo has no clock, so that a step repeats exactly.
fn moment(words: &[String], now: &str) -> Option<String> {
    if words.iter().any(|word| word == "tomorrow") {
        let day = now.get(..10)?.parse::<civil::Date>().ok()?.tomorrow().ok()?;
        // With no offset, the tool reads this as the time on the asker's own clock.
        return Some(format!("{day}T{:02}:00", number_after(words, "at").unwrap_or(USUAL_HOUR)));
    }
    let units = [("second", 1), ("minute", 60), ("hour", 3600), ("day", 86_400)];
    let (_, unit) = units.into_iter().find(|(name, _)| words.iter().any(|word| word.starts_with(name)))?;
    let delay = SignedDuration::from_secs(number_after(words, "in")?.checked_mul(unit)?);
    Some(now.parse::<Timestamp>().ok()?.checked_add(delay).ok()?.to_string())
}
