//! TOML files and YAML front matter, as one kind of tree that knows its lines.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::{Number, Value};
use toml::de::{DeTable, DeValue};

use super::files::File;
use super::report::Report;

pub(super) struct Node {
    pub(super) line: usize,
    pub(super) content: Content,
}

pub(super) enum Content {
    Scalar(Value),
    List(Vec<Node>),
    Table(Vec<(String, Node)>),
}

impl Node {
    pub(super) fn to_json(&self) -> Value {
        match &self.content {
            Content::Scalar(value) => value.clone(),
            Content::List(items) => items.iter().map(Self::to_json).collect(),
            Content::Table(entries) => {
                entries.iter().map(|(key, node)| (key.clone(), node.to_json())).collect()
            }
        }
    }

    /// The deepest node on the way of a JSON pointer.
    pub(super) fn follow(&self, pointer: &str) -> &Self {
        pointer.split('/').skip(1).fold(self, |node, step| {
            let next = match &node.content {
                Content::Scalar(_) => None,
                Content::List(items) => step.parse().ok().and_then(|index: usize| items.get(index)),
                Content::Table(entries) => entries.iter().find(|(key, _)| key == step).map(|(_, node)| node),
            };
            next.unwrap_or(node)
        })
    }
}

pub(super) fn parse_toml(file: &File, report: &Report) -> Option<Node> {
    let text = file.text(report)?;
    let line_ends: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
    let line_of = |offset: usize| line_ends.partition_point(|end| *end < offset) + 1;
    let table = DeTable::parse(&text).map_err(|error| {
        let line = error.span().map(|span| line_of(span.start));
        let hint = no_break_space_hint(&text, line).unwrap_or_default();
        report.add(&file.path, line, format!("is not valid TOML: {}{hint}", error.message()));
    });
    Some(from_toml(&DeValue::Table(table.ok()?.into_inner()), 1, &line_of))
}

/// Text pasted from a web page brings these along, and no editor shows them.
fn no_break_space_hint(text: &str, line: Option<usize>) -> Option<&'static str> {
    let line = text.lines().nth(line?.checked_sub(1)?)?;
    line.contains('\u{a0}').then_some("; this line has a no-break space, so type its spaces again")
}

fn from_toml(value: &DeValue<'_>, line: usize, line_of: &impl Fn(usize) -> usize) -> Node {
    // A number that JSON cannot hold becomes null, which no key accepts.
    let number = |number: Option<Number>| Content::Scalar(number.map_or(Value::Null, Value::Number));
    let content = match value {
        DeValue::String(text) => Content::Scalar(text.as_ref().into()),
        DeValue::Boolean(flag) => Content::Scalar((*flag).into()),
        DeValue::Datetime(time) => Content::Scalar(time.to_string().into()),
        DeValue::Integer(int) => {
            number(i64::from_str_radix(int.as_str(), int.radix()).ok().map(Number::from))
        }
        DeValue::Float(float) => number(float.as_str().parse().ok().and_then(Number::from_f64)),
        DeValue::Array(items) => Content::List(
            items.iter().map(|item| from_toml(item.get_ref(), line_of(item.span().start), line_of)).collect(),
        ),
        DeValue::Table(table) => Content::Table(
            table
                .iter()
                .map(|(key, value)| {
                    (
                        key.get_ref().to_string(),
                        from_toml(value.get_ref(), line_of(key.span().start), line_of),
                    )
                })
                .collect(),
        ),
    };
    Node { line, content }
}

/// A Markdown file, cut at the end of its front matter.
pub(super) struct Markdown<'a> {
    file: &'a File,
    /// Blank lines stand in for what comes before it, so that YAML's line numbers are the file's.
    front_matter: Option<String>,
    pub(super) body: String,
}

impl<'a> Markdown<'a> {
    pub(super) fn parse(file: &'a File, report: &Report) -> Option<Self> {
        let text = file.text(report)?;
        let lines: Vec<_> = text.lines().collect();
        let first = lines.iter().position(|line| !line.trim().is_empty());
        let Some(open) = first.filter(|first| lines[*first].trim() == "---") else {
            return Some(Self { file, front_matter: None, body: text.trim().to_owned() });
        };
        let Some(close) = (open + 1..lines.len()).find(|at| lines[*at].trim_end() == "---") else {
            report.add(&file.path, Some(open + 1), "the front matter never ends; close it with a `---` line");
            return None;
        };
        let yaml: Vec<_> = lines[open + 1..close].iter().map(|line| with_needed_quotes(line)).collect();
        let front_matter = "\n".repeat(open + 1) + &yaml.join("\n") + "\n";
        Some(Self {
            file,
            front_matter: Some(front_matter),
            body: lines[close + 1..].join("\n").trim().to_owned(),
        })
    }

    /// As [`Markdown::parse`], for a file whose body is what the agent is asked to do.
    pub(super) fn parse_prompt(file: &'a File, report: &Report) -> Option<Self> {
        let markdown = Self::parse(file, report)?;
        if markdown.body.is_empty() {
            let message = "has no prompt; write what the agent should do below the front matter";
            report.add(&file.path, None, message);
        }
        Some(markdown)
    }

    /// The default when there is none.
    pub(super) fn front_matter<T: DeserializeOwned + Default>(&self, report: &Report) -> Option<T> {
        let Some(yaml) = &self.front_matter else { return Some(T::default()) };
        let parsed = serde_saphyr::from_str::<Option<T>>(yaml).map_err(|error| {
            let line = error.location().map(|location| location.line() as usize);
            let hint = no_break_space_hint(yaml, line).unwrap_or_default();
            let message = format!("the front matter cannot be read: {}{hint}", error.without_snippet());
            report.add(&self.file.path, line, message);
        });
        parsed.ok().map(Option::unwrap_or_default)
    }

    /// Flat front matter with every value as it was typed, so that a Slack timestamp keeps its zeros.
    pub(super) fn settings(&self, report: &Report) -> Option<Node> {
        let settings: BTreeMap<String, serde_saphyr::Spanned<Option<String>>> = self.front_matter(report)?;
        let entries = settings.into_iter().map(|(key, value)| {
            let line = value.referenced.line() as usize;
            (key, Node { line, content: Content::Scalar(value.value.unwrap_or_default().into()) })
        });
        Some(Node { line: 1, content: Content::Table(entries.collect()) })
    }
}

/// People write `cron: */5 * * * *` and `description: Use when: ...`. YAML refuses both, and each has one meaning.
fn with_needed_quotes(line: &str) -> String {
    let is_key = |key: &str| !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
    let Some((key, rest)) = line.split_once(": ").filter(|(key, _)| is_key(key)) else {
        return line.to_owned();
    };
    let value = rest.split(" #").next().unwrap_or_default().trim();
    let is_plain = !value.starts_with(['"', '\'', '[', '{', '|', '>', '#']);
    if is_plain && (value.starts_with(['*', '@', '`']) || value.contains(": ") || value.ends_with(':')) {
        return format!("{key}: '{}'", value.replace('\'', "''"));
    }
    line.to_owned()
}
