//! `threadline logs`: the functions' logs as one, in order of time.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::future::try_join_all;
use serde_json::{Map, Value, json};
use threadline_net::aws::with_retries;
use threadline_ports::Clock;
use threadline_protocol::Timestamp;

use crate::args::Logs;
use crate::aws::{Target, failure};
use crate::project::Project;
use crate::terminal::{is_output_lost, one_line, say, tell};

/// As their names end in the stack, in the order that an event passes them.
pub(crate) const FUNCTIONS: [&str; 5] = ["ingress", "admit", "run", "sandbox", "delivery"];

const SINCE: Duration = Duration::from_secs(10 * 60);
const SINCE_FOR_AN_ID: Duration = Duration::from_secs(7 * 24 * 3600);
/// A round asks about every function, and CloudWatch allows an account as few as five such calls a second.
const POLL: Duration = Duration::from_secs(2);
/// A line can arrive this long after the time that it bears, so each round looks back that far.
const LATENESS: Duration = Duration::from_secs(60);
/// One error id has a trace for each time that its turn failed to be run or shown.
const TRACES_MAX: usize = 5;

/// Its fields are in the order that lines are shown in.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Line {
    at_ms: u64,
    /// An index of [`FUNCTIONS`].
    function: usize,
    /// CloudWatch's, which rises with the line's place in its stream.
    id: String,
    text: String,
}

pub(crate) async fn run(args: &Logs) -> Result<()> {
    let target = Target::of(&args.stack, &Project::open(&args.stack.project)?).await?;
    target.deployed().await?;
    let since = args.since.unwrap_or(if args.id.is_some() { SINCE_FOR_AN_ID } else { SINCE });
    let follows = args.follow || args.id.is_none() && !args.no_follow;
    if follows {
        tell(format_args!("Following the logs of {}. Ctrl-C ends it.", target.stack_name));
    }
    let mut reader = Reader { target: &target, args, terms: args.id.iter().cloned().collect() };
    let (mut start_ms, mut shown) = (ago(Clock::System.now(), since), BTreeSet::new());
    loop {
        let now = Clock::System.now();
        let lines = reader.read(start_ms).await?;
        if !follows && lines.is_empty() {
            match &args.id {
                Some(id) => bail!("no line in that time has {id}: look further back with --since"),
                None => tell("Nothing was logged in that time: look further back with --since."),
            }
        }
        for line in lines.difference(&shown).filter(|line| args.wants(FUNCTIONS[line.function])) {
            if args.json { Some(line.to_json()) } else { line.to_text() }.into_iter().for_each(say);
        }
        if !follows || is_output_lost() {
            return Ok(());
        }
        (start_ms, shown) = (start_ms.max(ago(now, LATENESS)), lines);
        tokio::time::sleep(POLL).await;
    }
}

fn ago(now: Timestamp, time: Duration) -> u64 {
    now.0.saturating_sub(time.as_millis().try_into().unwrap_or(u64::MAX))
}

impl Logs {
    fn wants(&self, function: &str) -> bool {
        self.functions.is_empty() || self.functions.iter().any(|wanted| wanted.eq_ignore_ascii_case(function))
    }
}

struct Reader<'a> {
    target: &'a Target,
    args: &'a Logs,
    /// A line is wanted if it has any of these. Every line is, if there are none.
    terms: BTreeSet<String>,
}

impl Reader<'_> {
    async fn read(&mut self, start_ms: u64) -> Result<BTreeSet<Line>> {
        let Some(id) = &self.args.id else { return self.search(None, start_ms).await };
        let mut lines = self.search(Some(id), start_ms).await?;
        // An error's own line says little. Its trace has what led up to it, in every function.
        add_latest_traces(&mut self.terms, &lines, id);
        for term in self.terms.iter().filter(|term| *term != id) {
            lines.extend(self.search(Some(term), start_ms).await?);
        }
        Ok(lines)
    }

    async fn search(&self, term: Option<&str>, start_ms: u64) -> Result<BTreeSet<Line>> {
        // An error may be in another function than the one whose lines are wanted.
        let functions = (0..FUNCTIONS.len()).filter(|at| term.is_some() || self.args.wants(FUNCTIONS[*at]));
        let found = try_join_all(functions.map(|function| self.search_in(function, term, start_ms))).await?;
        Ok(found.into_iter().flatten().collect())
    }

    async fn search_in(&self, function: usize, term: Option<&str>, start_ms: u64) -> Result<Vec<Line>> {
        let group = format!("/aws/lambda/{}-{}", self.target.stack_name, FUNCTIONS[function]);
        let (mut input, mut lines) = (json!({ "logGroupName": group, "startTime": start_ms }), Vec::new());
        if let Some(term) = term {
            input["filterPattern"] = format!("\"{term}\"").into();
        }
        loop {
            let aws = self.target.login.aws().await?;
            let mut page =
                match with_retries(|| aws.call_json("logs", "Logs_20140328.FilterLogEvents", &input)).await {
                    // A stack of an earlier release has fewer functions.
                    Err(error) if error.code() == Some("ResourceNotFoundException") => return Ok(lines),
                    page => page.map_err(failure("read the logs"))?,
                };
            lines.extend(page["events"].as_array().into_iter().flatten().map(|event| Line {
                at_ms: event["timestamp"].as_u64().unwrap_or_default(),
                function,
                id: event["eventId"].as_str().unwrap_or_default().to_owned(),
                text: event["message"].as_str().unwrap_or_default().trim_end().to_owned(),
            }));
            // A page may be empty and still not be the last.
            match page["nextToken"].take() {
                Value::Null => return Ok(lines),
                token => input["nextToken"] = token,
            }
        }
    }
}

/// `terms` holds the error's id, and ends with at most [`TRACES_MAX`] traces beside it.
fn add_latest_traces(terms: &mut BTreeSet<String>, lines: &BTreeSet<Line>, error_id: &str) {
    for trace in lines.iter().rev().filter_map(|line| line.trace_of_error(error_id)) {
        if terms.len() <= TRACES_MAX {
            terms.insert(trace);
        }
    }
}

impl Line {
    /// The event's own fields, and those of the spans around it. `None` for a line of Lambda's.
    fn fields(&self) -> Option<Map<String, Value>> {
        let mut fields: Map<_, _> = serde_json::from_str(&self.text).ok()?;
        if let Some(Value::Array(spans)) = fields.remove("spans") {
            let inherited = spans.iter().rev().filter_map(Value::as_object).flatten();
            for (name, value) in inherited.filter(|(name, _)| *name != "name") {
                fields.entry(name).or_insert_with(|| value.clone());
            }
        }
        Some(fields)
    }

    fn trace_of_error(&self, error_id: &str) -> Option<String> {
        let fields =
            self.fields().filter(|fields| fields.get("error_id").is_some_and(|id| id == error_id))?;
        crate::args::log_id(fields.get("trace")?.as_str()?).ok()
    }

    fn time(&self) -> String {
        let at = jiff::Timestamp::from_millisecond(self.at_ms.cast_signed()).unwrap_or_default();
        format!("{at:.3}")
    }

    /// `None` for what Lambda writes about every invocation that goes well.
    fn to_text(&self) -> Option<String> {
        let start = format!("{} {:<8}", self.time(), FUNCTIONS[self.function]);
        let Some(mut fields) = self.fields() else {
            let is_routine =
                ["START ", "END ", "REPORT ", "INIT_START "].iter().any(|it| self.text.starts_with(it));
            let is_shown = !self.text.is_empty() && (!is_routine || self.text.contains("Status: "));
            return is_shown.then(|| format!("{start} {}", one_line(&self.text)));
        };
        let plain = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let [level, message, ..] = ["level", "message", "timestamp", "target"]
            .map(|name| one_line(&fields.remove(name).map(plain).unwrap_or_default()));
        let field = |(name, value): (String, Value)| match plain(value) {
            text if text.contains(char::is_whitespace) => {
                format!(" {}=\"{}\"", one_line(&name), one_line(&text))
            }
            text => format!(" {}={}", one_line(&name), one_line(&text)),
        };
        Some(format!("{start} {level:<5} {message}{}", fields.into_iter().map(field).collect::<String>()))
    }

    fn to_json(&self) -> String {
        let mut fields =
            self.fields().unwrap_or_else(|| Map::from_iter([("message".into(), json!(self.text))]));
        fields.entry("timestamp").or_insert_with(|| self.time().into());
        fields.insert("function".into(), FUNCTIONS[self.function].into());
        Value::Object(fields).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(text: &str) -> Line {
        Line { at_ms: 1_500, function: 2, id: String::new(), text: text.into() }
    }

    #[test]
    fn a_line_shows_its_spans_fields_and_cannot_steer_the_terminal() {
        let failure = line(
            r#"{"timestamp":"x","level":"ERROR","message":"the turn failed","cause":"no\n\u001b[2Jkey",
            "error_id":"3f9a","target":"t","spans":[{"name":"run","trace":"Ev1"}]}"#,
        );
        assert_eq!(
            failure.to_text().unwrap(),
            "1970-01-01T00:00:01.500Z run      ERROR the turn failed cause=\"no [2Jkey\" error_id=3f9a trace=Ev1"
        );
        assert_eq!(failure.trace_of_error("3f9a").as_deref(), Some("Ev1"));
        assert_eq!(failure.trace_of_error("3f9"), None);
    }

    #[test]
    fn an_error_with_many_traces_brings_the_latest() {
        let failure = |at_ms: u64| {
            let fields = json!({ "error_id": "3f9a", "trace": format!("Ev{at_ms}") });
            Line { at_ms, ..line(&fields.to_string()) }
        };
        let mut terms = BTreeSet::from(["3f9a".to_owned()]);
        add_latest_traces(&mut terms, &(1..=7).map(failure).collect(), "3f9a");
        assert_eq!(Vec::from_iter(terms), ["3f9a", "Ev3", "Ev4", "Ev5", "Ev6", "Ev7"]);
    }

    #[test]
    fn lambdas_own_lines_are_shown_only_when_something_went_wrong() {
        let shown = |text| line(text).to_text().is_some();
        assert!(!shown("START RequestId: 1") && !shown("REPORT RequestId: 1\tDuration: 3 ms"));
        assert!(
            shown("REPORT RequestId: 1\tDuration: 900000 ms\tStatus: timeout") && shown("Error: no agent")
        );
        assert!(line("END RequestId: 1").to_json().contains(r#""message":"END RequestId: 1""#));
    }
}
