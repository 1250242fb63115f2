//! The demo model does the jobs of the project templates, which it knows by their tools.
//!
//! Only the steps are scripted: every figure and name comes from a tool's result.

use serde_json::{Value, json};
use threadline_protocol::history::ToolResult;

use super::reading::attachments;
use super::script::{PAUSE, Scene, has_failed, quote, say};
use super::spreadsheet;
use crate::Reply;

const SERVICES: [&str; 3] = ["checkout", "payments", "search"];
/// A deploy counts as the cause of trouble that began no later than this after it.
const SUSPECT_MINUTES: u64 = 30;

/// `None` leaves the message to the demo's other lines. `cued` says whether it has one of some phrases.
pub(super) fn reply(scene: &Scene<'_>, cued: impl Fn(&[&str]) -> bool) -> Option<Reply> {
    let reading = &scene.reading;
    if reading.ask.to_lowercase().starts_with("call ") || cued(&["remind me", "every", "search messages"]) {
        return None;
    }
    if ["service_health", "list_deploys", "roll_back"].iter().all(|tool| scene.offers(tool)) {
        let alert: Value = serde_json::from_str(reading.payload()).unwrap_or_default();
        let named = alert["service"].as_str().or(SERVICES.into_iter().find(|service| cued(&[service])));
        let service = named.unwrap_or(SERVICES[0]);
        return match reading.attribute("webhook") {
            Some(_) if reading.payload().to_lowercase().contains("resolved") => None,
            None if cued(&["roll back", "rollback", "roll it back"]) => Some(roll_back(scene, service)),
            None if named.is_none() => None,
            _ => Some(look_into(scene, service)),
        };
    }
    if scene.offers("export_orders") && cued(&["orders", "revenue"]) {
        return attachments(scene.request.history).next().is_none().then(|| total_orders(scene));
    }
    (scene.offers("open_ticket") && cued(&["open a ticket"])).then(|| open_ticket(scene))
}

fn call(tool: &str, input: Value) -> Reply {
    Reply::call(tool, input).after(PAUSE)
}

fn json_of(result: &ToolResult) -> Value {
    serde_json::from_str(&result.text).unwrap_or_default()
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), quote)
}

fn health_in_words(service: &str, result: &ToolResult) -> String {
    let health = json_of(result);
    if has_failed(result) || health["status"].is_null() {
        return format!("I couldn't read the health of {service}.\n\n> {}", quote(&result.text));
    }
    let [status, errors, usual_errors, p95, usual_p95] =
        ["status", "error_rate_percent", "usual_error_rate_percent", "p95_ms", "usual_p95_ms"]
            .map(|key| plain(&health[key]));
    format!(
        "**{service} is {status}.** {errors}% of requests fail (usually {usual_errors}%), and the 95th percentile \
         is {p95} ms (usually {usual_p95} ms)."
    )
}

fn look_into(scene: &Scene<'_>, service: &str) -> Reply {
    let input = json!({ "service": service });
    let results = scene.reading.first_results().unwrap_or_default();
    let [health, deploys] = &results[..] else {
        return call("service_health", input.clone()).and_call("list_deploys", input);
    };
    let (mut text, deploys) = (health_in_words(service, health), json_of(deploys));
    let (latest, before) = (&deploys[0], &deploys[1]);
    if let (Some(began), Some(deployed)) =
        (json_of(health)["since_minutes_ago"].as_u64(), latest["minutes_ago"].as_u64())
        && deployed.checked_sub(began).is_some_and(|gap| gap <= SUSPECT_MINUTES)
    {
        let [version, author, change] = ["version", "author", "change"].map(|key| plain(&latest[key]));
        text += &format!(
            "\n\nIt began {began} minutes ago, just after {author} deployed **{version}**: _{change}_.\n\n\
             I suggest going back to {}. Mention me and say **roll back {service}**.",
            plain(&before["version"])
        );
    }
    say(text)
}

fn roll_back(scene: &Scene<'_>, service: &str) -> Reply {
    let steps: Vec<_> = scene.reading.results().filter_map(|results| results.into_iter().next()).collect();
    let outcome = scene.reading.task_results().pop();
    match (&steps[..], outcome) {
        ([], _) => call("list_deploys", json!({ "service": service })),
        ([deploys], _) => match json_of(deploys)[1]["version"].as_str() {
            Some(version) => call("roll_back", json!({ "service": service, "version": version })),
            None => say(format!("I found no earlier version of {service}.\n\n> {}", quote(&deploys.text))),
        },
        ([_, started, ..], _) if has_failed(started) => say(format!(
            "I didn't roll {service} back, so nothing has changed.\n\n> {}",
            quote(&started.text)
        )),
        (_, None) => Reply::call("task_wait", json!({})),
        ([_, _, .., last], Some(outcome))
            if has_failed(last) || !json_of(last)["p95_ms"].is_null() || steps.len() > 3 =>
        {
            say(format!("{}\n\n{}", quote(outcome.text), health_in_words(service, last)))
        }
        _ => call("service_health", json!({ "service": service })),
    }
}

fn total_orders(scene: &Scene<'_>) -> Reply {
    // Each export gets a new name, since a file that was not read cannot be replaced.
    let path = match scene.reading.earlier.len() {
        0 => "orders.csv".to_owned(),
        earlier => format!("orders-{}.csv", earlier + 1),
    };
    let js = format!(
        "return await tools.write_file({{ path: \"{path}\", content: await tools.export_orders({{}}) }});"
    );
    match scene.reading.first_results().as_deref().and_then(<[_]>::first) {
        None => call("workflow", json!({ "js": js })),
        Some(export) if has_failed(export) => {
            say(format!("I couldn't get the orders.\n\n> {}", quote(&export.text)))
        }
        Some(_) => spreadsheet::total_of(scene, Some(&path), 1),
    }
}

fn open_ticket(scene: &Scene<'_>) -> Reply {
    let ask = scene.reading.ask;
    let summary = ask.split_once(':').map_or(ask, |(_, summary)| summary.trim());
    scene.use_tool_for("open_ticket", json!({ "summary": summary }), |text| {
        let ticket: Value = serde_json::from_str(text).unwrap_or_default();
        match (ticket["number"].as_str(), ticket["url"].as_str()) {
            (Some(number), Some(url)) => format!("I opened [{number}]({url}) with the help desk."),
            _ => format!("The help desk answered:\n\n> {}", quote(text)),
        }
    })
}
