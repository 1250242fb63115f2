//! From `evals/NAME.toml` to a [`Case`], or to every problem with its line.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use regex::Regex;
use serde_json::{Map, Value, json};
use threadline_agent::{Agent, Field, LoadError, Table, quoted};
use threadline_protocol::Timestamp;
use threadline_simulator::ids;
use threadline_slack::config::SlackConfig;

use super::case::{CallPattern, Case, Check, Decision, Lined, Message, Opener, Place, Turn};
use super::stubs::{Abilities, Stub};

const TIMEOUT_SECONDS: u64 = 300;
const FILE_MAX_BYTES: u64 = 25 << 20;
const STATUSES: [&str; 5] = ["completed", "failed", "denied", "waiting", "stopped"];
pub(super) const DIRECT_MESSAGE: &str = "dm";

pub(super) const PEOPLE: [(&str, &str); 5] = [
    ("ana", ids::ANA),
    ("ben", ids::BEN),
    ("chloe", ids::CHLOE),
    ("gus", ids::GUEST),
    ("deploybot", ids::OTHER_BOT),
];
pub(super) const CHANNELS: [(&str, &str); 4] = [
    ("general", ids::GENERAL),
    ("incidents", ids::INCIDENTS),
    ("leads", ids::PRIVATE),
    ("partners", ids::SHARED),
];

/// What the names in a case are checked against.
pub(super) struct Reader<'a> {
    pub agent: &'a Agent,
    pub abilities: &'a Abilities,
    /// From [`operations_of`].
    pub operations: &'a BTreeMap<String, Vec<String>>,
    /// The case's file. The paths in it start from its folder.
    pub path: &'a Path,
}

/// The tools of each OpenAPI connection, as a case names them.
pub(super) fn operations_of(agent: &Agent) -> BTreeMap<String, Vec<String>> {
    let mut operations = BTreeMap::<_, Vec<_>>::new();
    for (connection, file) in agent.openapi_connections() {
        // Loading the agent has reported one that cannot be read.
        let Ok(description) = file.parse() else { continue };
        let names = description.operations().iter().map(|it| format!("{}__{}", connection.name, it.name));
        operations.entry(connection.name.clone()).or_default().extend(names);
    }
    operations
}

impl Reader<'_> {
    pub(super) fn read(&self, bytes: Vec<u8>) -> Result<Case, LoadError> {
        Table::read_toml(&self.path.display().to_string(), bytes, |table| self.case(table))
    }

    fn case(&self, table: &Table<'_>) -> Case {
        table.text("description");
        let turns: Vec<Turn> =
            table.require("turns", "[[turns]] and then say = \"Hello\"").map_or_else(Vec::new, |field| {
                if field.to_json() == json!([]) {
                    field.complain("is empty, so the case would check nothing");
                }
                field.list(|turn| Some(turn.table(|table| self.turn(&turn, table))))
            });
        let group = |(id, members): (&str, Field<'_>)| match is_id(id, "S") {
            true => Some((id.to_owned(), members.list(|member| person(&member)))),
            false => members.reject("must be a user group's id, such as S012ABCDEF"),
        };
        let stub = |(name, field): (&str, Field<'_>)| Some((name.to_owned(), self.stubs(name, &field)?));
        let mut stubs: BTreeMap<_, _> = table.entries("stubs").into_iter().filter_map(stub).collect();
        // The stubs are an MCP server's list of tools, and one that is never offered would pass `never_calls` untried.
        for check in turns.iter().flat_map(|turn| &turn.checks) {
            let names = check.value.patterns().iter().map(|pattern| &pattern.tool);
            for name in names.filter(|name| self.abilities.connection_of(name).is_some()) {
                stubs.entry(name.clone()).or_default();
            }
        }
        Case {
            person: table.get("as").and_then(person).unwrap_or_else(|| usual_person(self.agent)),
            place: table.get("channel").and_then(place).unwrap_or_else(|| usual_place(self.agent)),
            now: table.get("now").and_then(time),
            timeout: Duration::from_secs(table.count("timeout_seconds", 1..=3600).unwrap_or(TIMEOUT_SECONDS)),
            groups: table.entries("groups").into_iter().filter_map(group).collect(),
            stubs,
            live: table.list("live", |field| self.live(&field)),
            turns,
        }
    }

    fn tool(&self, field: &Field<'_>) -> Option<String> {
        let name = field.text()?;
        self.require_tool(&name, field).map(|()| name)
    }

    fn require_tool(&self, name: &str, field: &Field<'_>) -> Option<()> {
        let operations = self.abilities.connection_of(name).and_then(|it| self.operations.get(it));
        let names = || operations.into_iter().flatten().map(String::as_str).chain(self.abilities.names());
        match operations.map_or_else(|| self.abilities.has(name), |_| names().any(|known| known == name)) {
            true => Some(()),
            false if self.abilities.has_connection(name) => {
                field.reject(format!("names a whole connection; write one of its tools as `{name}__TOOL`"))
            }
            false => field.reject_unknown(name, "tool of this agent", &names().collect::<Vec<_>>()),
        }
    }

    fn live(&self, field: &Field<'_>) -> Option<String> {
        let name = field.text()?;
        if !self.abilities.has_connection(&name) {
            self.require_tool(&name, field)?;
        }
        match self.abilities.needs_sign_in(&name) {
            true => field
                .reject(format!("cannot have {}, since nobody can sign in during an eval", quoted(&name))),
            false => Some(name),
        }
    }

    fn stubs(&self, name: &str, field: &Field<'_>) -> Option<Vec<Stub>> {
        self.require_tool(name, field)?;
        if !self.abilities.can_be_stubbed(name) {
            return field
                .reject("cannot be stubbed, since it runs inside the agent; stub the tools that it calls");
        }
        Some(field.list(|stub| match stub.is_scalar() {
            true => Some(Stub { when: None, answer: Ok(as_text(&stub)), definition: Map::new() }),
            false => stub.table(|table| self.stub(&stub, table)),
        }))
    }

    fn stub(&self, field: &Field<'_>, table: &Table<'_>) -> Option<Stub> {
        let when = table.get("when").and_then(object);
        let definition = [
            ("description", table.text("description").map(Value::from)),
            ("inputSchema", table.get("input_schema").and_then(object)),
            ("annotations", table.flag("read_only").map(|flag| json!({ "readOnlyHint": flag }))),
        ];
        let definition =
            definition.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect();
        let answer = match (table.get("result"), table.get("error"), table.get("file")) {
            (Some(result), None, None) => Ok(as_text(result)),
            (None, Some(error), None) => Err(error.text()?),
            (None, None, Some(file)) => {
                let text = String::from_utf8(self.file(file)?.1.into()).ok();
                Ok(text.or_else(|| file.reject("must be a file of UTF-8 text"))?)
            }
            _ => {
                return field
                    .reject("needs one of `result`, `error` and `file`; for JSON, write result = { ... }");
            }
        };
        Some(Stub { when, answer, definition })
    }

    fn file(&self, field: &Field<'_>) -> Option<(String, Bytes)> {
        let written = field.text()?;
        let path = self.path.parent()?.join(&written);
        let content =
            fs::metadata(&path).and_then(|about| match about.is_file() && about.len() <= FILE_MAX_BYTES {
                true => fs::read(&path),
                false => Err(std::io::Error::other("it is not a file of at most 25 MiB")),
            });
        match content {
            Ok(content) => Some((path.file_name()?.to_string_lossy().into_owned(), content.into())),
            Err(cause) => field.reject(format!("names {}, which cannot be read: {cause}", quoted(&written))),
        }
    }

    fn turn(&self, field: &Field<'_>, table: &Table<'_>) -> Turn {
        let decisions = [("approve", true), ("deny", false)].map(|(key, approves)| {
            table.list::<_, Vec<_>>(key, |field| {
                let tool = match field.to_json() {
                    Value::Bool(true) => None,
                    Value::Bool(false) => {
                        return field.reject("must be true, or name tools; to refuse, use `deny`");
                    }
                    _ => Some(self.tool(&field)?),
                };
                Some(lined(&field, Decision { tool, approves }))
            })
        });
        if let [approvals, denials] = &decisions
            && denials.iter().any(|denial| approvals.iter().any(|it| it.value.tool == denial.value.tool))
        {
            field.complain("both approves and denies the same call");
        }
        let starts = ["say", "attach", "webhook", "schedule", "approve", "deny", "answer"];
        if starts.map(|key| table.get(key)).iter().all(Option::is_none) {
            field.complain(
                "needs something to happen: `say`, `webhook`, `schedule`, `approve`, `deny` or `answer`",
            );
        }
        Turn {
            line: field.line(),
            opener: self.opener(field, table),
            person: table.get("as").and_then(person),
            approver: table.get("approver").and_then(person),
            decisions: decisions.into_iter().flatten().collect(),
            answers: table.list("answer", |field| Some(lined(&field, field.text()?))),
            checks: self.checks(table),
        }
    }

    fn opener(&self, field: &Field<'_>, table: &Table<'_>) -> Option<Opener> {
        let message = Message {
            text: table.get("say").and_then(Field::text).unwrap_or_default(),
            mentions_agent: table.flag("mention").unwrap_or(true),
            files: table.list("attach", |file| self.file(&file)),
            place: table.get("channel").and_then(place),
            starts_thread: table.flag("new_thread").unwrap_or(false),
        };
        let (speaks, webhook) = (table.get("say").or(table.get("attach")).is_some(), table.get("webhook"));
        for (key, needed, is_there) in [
            ("mention", "say", speaks),
            ("channel", "say", speaks),
            ("new_thread", "say", speaks),
            ("payload", "webhook", webhook.is_some()),
        ] {
            if let Some(stray) = table.get(key).filter(|_| !is_there) {
                stray.complain(format!("does nothing without `{needed}`"));
            }
        }
        match (speaks, webhook, table.get("schedule")) {
            (false, None, None) => None,
            (true, None, None) => Some(Opener::Message(message)),
            (false, Some(webhook), None) => Some(Opener::Webhook {
                name: one_of(
                    webhook,
                    "webhook of this agent",
                    self.agent.webhooks.iter().map(|it| &it.name),
                )?,
                payload: table.get("payload").map_or_else(|| "{}".to_owned(), as_text),
            }),
            (false, None, Some(schedule)) => {
                one_of(schedule, "schedule of this agent", self.agent.schedules.iter().map(|it| &it.name))
                    .map(Opener::Schedule)
            }
            _ => field.reject("can have only one of `say`, `webhook` and `schedule`"),
        }
    }

    fn checks(&self, table: &Table<'_>) -> Vec<Lined<Check>> {
        let mut checks = Vec::new();
        let mut add = |key, read: &dyn Fn(&Field<'_>) -> Option<Check>| {
            checks.extend(table.list::<_, Vec<_>>(key, |field| Some(lined(&field, read(&field)?))));
        };
        add("calls", &|field| self.call(field, None).map(Check::Calls));
        let instead = Some("to ask for an exact number of calls, use `calls`");
        add("never_calls", &|field| self.call(field, instead).map(Check::NeverCalls));
        add("reply_contains", &|field| field.text().map(Check::ReplyContains));
        add("reply_lacks", &|field| field.text().map(Check::ReplyLacks));
        add("reply_matches", &|field| pattern(field).map(Check::ReplyMatches));
        add("silent", &|field| field.flag()?.then_some(Check::Silent));
        add("sends_files", &|field| Some(Check::SendsFile(field.text()?.trim_start_matches('*').to_owned())));
        add("max_tokens", &|field| field.count(1..=u32::MAX.into()).map(Check::MaxTokens));
        add("judge", &|field| field.text().map(Check::Judge));
        if let Some(field) = table.get("calls").filter(|field| field.to_json() == json!([])) {
            checks.push(lined(field, Check::NoCalls));
        }
        if let Some(field) = table.get("calls_in_order") {
            let instead = Some("list the call once for each time, or count it in `calls`");
            checks.push(lined(field, Check::CallsInOrder(field.list(|call| self.call(&call, instead)))));
        }
        checks
    }

    /// A check that does not count calls gives `instead_of_times`, its advice to one who writes `times`.
    fn call(&self, field: &Field<'_>, instead_of_times: Option<&str>) -> Option<CallPattern> {
        if field.is_scalar() {
            return Some(CallPattern { tool: self.tool(field)?, ..CallPattern::default() });
        }
        field.table(|table| {
            let pattern = CallPattern {
                tool: String::new(),
                input: table.get("input").and_then(object),
                input_contains: table.list("input_contains", |text| text.text()),
                result_contains: table.list("result_contains", |text| text.text()),
                status: table.get("status").and_then(|status| status.word(&STATUSES)),
                times: table.get("times").and_then(|times| match instead_of_times {
                    Some(advice) => times.reject(format!("has no meaning here; {advice}")),
                    None => times.count(1..=100_000),
                }),
            };
            Some(CallPattern { tool: self.tool(table.require("tool", "\"lookup\"")?)?, ..pattern })
        })
    }
}

fn lined<T>(field: &Field<'_>, value: T) -> Lined<T> {
    Lined { line: field.line(), value }
}

/// Text as it is, and anything else as JSON.
fn as_text(field: &Field<'_>) -> String {
    match field.to_json() {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

fn object(field: &Field<'_>) -> Option<Value> {
    Some(field.to_json())
        .filter(Value::is_object)
        .or_else(|| field.reject("must be a table, such as { id = 7 }"))
}

fn pattern(field: &Field<'_>) -> Option<Regex> {
    match Regex::new(&field.text()?) {
        Ok(regex) => Some(regex),
        Err(error) => {
            let explanation = error.to_string();
            let cause = explanation.lines().last().unwrap_or_default().trim_start_matches("error: ");
            field.reject(format!("is not a regular expression: {cause}"))
        }
    }
}

fn time(field: &Field<'_>) -> Option<Timestamp> {
    let time = field.text()?.parse::<jiff::Timestamp>().ok();
    let millis = time.and_then(|time| u64::try_from(time.as_millisecond()).ok());
    millis
        .map(Timestamp)
        .or_else(|| field.reject("must be a time with its offset, such as 2027-03-01T09:00:00Z"))
}

fn one_of<'n>(field: &Field<'_>, kind: &str, names: impl Iterator<Item = &'n String>) -> Option<String> {
    let (name, names) = (field.text()?, names.map(String::as_str).collect::<Vec<_>>());
    let known = names.iter().find(|known| known.eq_ignore_ascii_case(&name)).map(|known| (*known).to_owned());
    known.or_else(|| field.reject_unknown(&name, kind, &names))
}

/// Whether it looks like a Slack id that starts with one of these letters.
pub(super) fn is_id(text: &str, initials: &str) -> bool {
    text.len() > 2
        && text.starts_with(|c| initials.contains(c))
        && text.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit())
}

/// The id of one of the simulator's people or channels by its name, or an id as it was written.
fn id_of(field: &Field<'_>, known: &[(&str, &str)], initials: &str, kind: &str) -> Option<String> {
    let text = field.text()?;
    let text = text.trim_start_matches(['@', '#']);
    match known.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)) {
        Some((_, id)) => Some((*id).to_owned()),
        None if is_id(text, initials) => Some(text.to_owned()),
        None => field.reject_unknown(text, kind, &known.iter().map(|(name, _)| *name).collect::<Vec<_>>()),
    }
}

/// What a case calls this id.
pub(super) fn name_of<'a>(id: &'a str, known: &[(&'a str, &str)]) -> &'a str {
    known.iter().find(|(_, known)| *known == id).map_or(id, |(name, _)| name)
}

fn person(field: &Field<'_>) -> Option<String> {
    id_of(field, &PEOPLE, "UW", "Slack id and nobody in the simulator")
}

fn place(field: &Field<'_>) -> Option<Place> {
    let known = [&CHANNELS[..], &[(DIRECT_MESSAGE, DIRECT_MESSAGE)]].concat();
    let id = id_of(field, &known, "CG", "Slack id and no simulated channel")?;
    Some(if id == DIRECT_MESSAGE { Place::DirectMessage } else { Place::Channel(id) })
}

/// Ana, unless the agent would not answer her.
fn usual_person(agent: &Agent) -> String {
    let allowed = SlackConfig::of(agent).allow_users.as_ref().filter(|users| !users.contains(ids::ANA));
    allowed.and_then(|users| users.first()).map_or(ids::ANA, String::as_str).to_owned()
}

/// #general, unless the agent would not answer there.
fn usual_place(agent: &Agent) -> Place {
    match SlackConfig::of(agent).allow_channels.as_ref().filter(|allowed| !allowed.contains(ids::GENERAL)) {
        Some(allowed) => allowed.first().cloned().map_or(Place::DirectMessage, Place::Channel),
        None => Place::Channel(ids::GENERAL.to_owned()),
    }
}
