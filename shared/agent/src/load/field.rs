//! Typed reading of a document. A bad value is reported and read as `None`, and reading goes on.

use std::cell::RefCell;
use std::ops::RangeInclusive;

use serde_json::Value;
use threadline_protocol::text::clip;
use url::Url;

use super::document::{Content, Node, parse_toml};
use super::files::File;
use super::report::{Report, suggest};
use crate::{KnownChannels, LoadError};

const MAX_QUOTED_CHARS: usize = 80;

/// One value, and where it stands.
#[derive(Clone)]
pub struct Field<'a> {
    /// Dotted, from the top of the file.
    key: String,
    pub(super) node: &'a Node,
    file: &'a File,
    report: &'a Report,
}

/// A table whose valid keys are the ones that its reader asks for.
pub struct Table<'a> {
    at: Field<'a>,
    entries: Vec<(&'a str, Field<'a>)>,
    asked: RefCell<Vec<&'static str>>,
}

pub fn quoted(text: &str) -> String {
    format!("`{}`", clip(text, MAX_QUOTED_CHARS).replace(char::is_control, " "))
}

/// `DirectMessage`, `direct_message` and `direct-message` are one word.
pub(super) fn same_word(a: &str, b: &str) -> bool {
    let letters = |word: &str| word.replace(['-', '_', ' '], "").to_ascii_lowercase();
    letters(a) == letters(b)
}

impl<'a> Field<'a> {
    pub(super) fn root(node: &'a Node, file: &'a File, report: &'a Report) -> Self {
        Self { key: String::new(), node, file, report }
    }

    /// `message` goes on from the key's name.
    pub fn reject<T>(&self, message: impl AsRef<str>) -> Option<T> {
        self.report.add(
            &self.file.path,
            Some(self.node.line),
            format!("{} {}", quoted(&self.key), message.as_ref()),
        );
        None
    }

    pub fn complain(&self, message: impl AsRef<str>) {
        self.reject::<()>(message);
    }

    /// The same key, blamed at another line.
    pub(super) fn at(&self, node: &'a Node) -> Self {
        Self { node, ..self.clone() }
    }

    /// Counted from 1.
    pub fn line(&self) -> usize {
        self.node.line
    }

    /// Reports that `word` is not one of `valid`, which are the names of some `kind` of thing.
    pub fn reject_unknown<T>(&self, word: &str, kind: &str, valid: &[&str]) -> Option<T> {
        let hint = if valid.is_empty() { "there are none".to_owned() } else { suggest(word, valid) };
        self.reject(format!("names {}, which is no {kind}; {hint}", quoted(word)))
    }

    pub fn is_scalar(&self) -> bool {
        matches!(self.node.content, Content::Scalar(_))
    }

    /// Trimmed, and never empty.
    pub fn text(&self) -> Option<String> {
        match &self.node.content {
            Content::Scalar(Value::String(text)) if text.trim().is_empty() => self.reject("is empty"),
            Content::Scalar(Value::String(text)) => Some(text.trim().to_owned()),
            _ => self.reject("must be text in quotes"),
        }
    }

    pub fn text_up_to(&self, max_chars: usize) -> Option<String> {
        self.text_where(|text| text.chars().count() <= max_chars, &format!("at most {max_chars} characters"))
    }

    pub fn text_where(&self, valid: impl Fn(&str) -> bool, expected: &str) -> Option<String> {
        let text = self.text()?;
        if valid(&text) {
            Some(text)
        } else {
            self.reject(format!("must be {expected}, not {}", quoted(&text)))
        }
    }

    pub fn flag(&self) -> Option<bool> {
        match &self.node.content {
            Content::Scalar(Value::Bool(flag)) => Some(*flag),
            Content::Scalar(Value::String(_)) => self.choice(&[("true", true), ("false", false)]),
            _ => self.reject("must be true or false"),
        }
    }

    pub fn integer(&self) -> Option<i64> {
        let number = match &self.node.content {
            Content::Scalar(Value::String(text)) => text.trim().parse().ok(),
            Content::Scalar(value) => value.as_i64(),
            _ => None,
        };
        number.or_else(|| self.reject("must be a whole number"))
    }

    pub fn count(&self, range: RangeInclusive<u64>) -> Option<u64> {
        let number = self.integer()?;
        let count = u64::try_from(number).ok().filter(|count| range.contains(count));
        count.or_else(|| {
            self.reject(format!("must be from {} to {}, not {number}", range.start(), range.end()))
        })
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Option<T> {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        let Content::Scalar(Value::String(text)) = &self.node.content else {
            return self.reject(format!("must be one of \"{}\"", names.join("\", \"")));
        };
        let chosen = choices.iter().find(|(name, _)| same_word(name, text.trim())).map(|(_, value)| *value);
        chosen.or_else(|| self.reject(format!("cannot be {}; {}", quoted(text), suggest(text, &names))))
    }

    pub fn word<'w>(&self, words: &[&'w str]) -> Option<&'w str> {
        self.choice(&words.iter().map(|word| (*word, *word)).collect::<Vec<_>>())
    }

    /// Messages leave the address out, as it may hold a token.
    pub fn url(&self) -> Option<Url> {
        let text = self.text()?;
        match Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https")) {
            _ if text.contains("${") => self.reject("cannot refer to a secret; only headers and keys can"),
            None => self.reject("must be a whole address that starts with https:// or http://"),
            Some(url) if !url.username().is_empty() || url.password().is_some() => {
                self.reject("must not hold a user name or password; put credentials in a secret")
            }
            url => url,
        }
    }

    pub fn to_json(&self) -> serde_json::Value {
        self.node.to_json()
    }

    /// The channels that the folder is read for.
    pub(crate) fn channels(&self) -> KnownChannels<'a> {
        self.report.channels()
    }

    /// A single value counts as a list of one.
    pub fn list<T, C: FromIterator<T>>(&self, read: impl FnMut(Field<'a>) -> Option<T>) -> C {
        let items = match &self.node.content {
            Content::List(items) => items.as_slice(),
            _ => std::slice::from_ref(self.node),
        };
        items.iter().map(|node| self.at(node)).filter_map(read).collect()
    }

    /// A table whose keys the author chooses.
    pub fn entries(&self) -> Vec<(&'a str, Field<'a>)> {
        let Content::Table(entries) = &self.node.content else {
            self.complain(format!("must be a table, such as [{}]", self.key));
            return Vec::new();
        };
        let field = |key, node| Self { key: self.key_of(key), ..self.at(node) };
        entries.iter().map(|(key, node)| (key.as_str(), field(key, node))).collect()
    }

    /// `read` must ask for every valid key, since the rest are then reported as unknown.
    pub fn table<T>(&self, read: impl FnOnce(&Table<'a>) -> T) -> T {
        let table = Table { at: self.clone(), entries: self.entries(), asked: RefCell::default() };
        let value = read(&table);
        let valid = table.asked.borrow();
        for (key, field) in &table.entries {
            if !valid.iter().any(|name| name.eq_ignore_ascii_case(key)) {
                let place = if self.key.is_empty() { String::new() } else { format!(" in [{}]", self.key) };
                let message = format!("unknown key {}{place}; {}", quoted(key), suggest(key, &valid));
                self.report.add(&self.file.path, Some(field.node.line), message);
            }
        }
        value
    }

    fn key_of(&self, child: &str) -> String {
        if self.key.is_empty() { child.to_owned() } else { format!("{}.{child}", self.key) }
    }
}

impl<'a> Table<'a> {
    /// Reads a TOML file that is not part of an agent, with the same tolerance and the same messages.
    pub fn read_toml<T>(
        path: &str,
        bytes: Vec<u8>,
        read: impl FnOnce(&Table<'_>) -> T,
    ) -> Result<T, LoadError> {
        let (file, report) = (File { path: path.to_owned(), bytes: bytes.into() }, Report::new(&[]));
        let value = parse_toml(&file, &report).map(|node| Field::root(&node, &file, &report).table(read));
        Ok(report.finish(value)?.expect("a file that cannot be parsed has been reported"))
    }

    pub fn get(&self, key: &'static str) -> Option<&Field<'a>> {
        let mut asked = self.asked.borrow_mut();
        let mut matches = self.entries.iter().filter(|(name, _)| name.eq_ignore_ascii_case(key));
        let first = matches.next();
        if !asked.contains(&key) {
            asked.push(key);
            matches.for_each(|(_, twin)| twin.complain("is set twice"));
        }
        first.map(|(_, field)| field)
    }

    /// `example` is a value to show when the key is missing.
    pub fn require(&self, key: &'static str, example: &str) -> Option<&Field<'a>> {
        self.get(key).or_else(|| {
            Field { key: self.at.key_of(key), ..self.at.clone() }
                .reject(format!("is missing; for example: {example}"))
        })
    }

    /// For optional text, where `""` says the same as leaving the key out.
    pub fn text(&self, key: &'static str) -> Option<String> {
        self.get(key).filter(|field| field.node.to_json() != "")?.text()
    }

    pub fn flag(&self, key: &'static str) -> Option<bool> {
        self.get(key)?.flag()
    }

    pub fn count(&self, key: &'static str, range: RangeInclusive<u64>) -> Option<u64> {
        self.get(key)?.count(range)
    }

    pub fn choice<T: Copy>(&self, key: &'static str, choices: &[(&str, T)]) -> Option<T> {
        self.get(key)?.choice(choices)
    }

    pub fn list<T, C: FromIterator<T> + Default>(
        &self,
        key: &'static str,
        read: impl FnMut(Field<'a>) -> Option<T>,
    ) -> C {
        self.get(key).map(|field| field.list(read)).unwrap_or_default()
    }

    pub fn entries(&self, key: &'static str) -> Vec<(&'a str, Field<'a>)> {
        self.get(key).map(Field::entries).unwrap_or_default()
    }

    pub fn table<T>(&self, key: &'static str, read: impl FnOnce(&Table<'a>) -> T) -> Option<T> {
        Some(self.get(key)?.table(read))
    }
}
