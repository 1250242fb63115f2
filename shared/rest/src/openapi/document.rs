//! JSON text that is parsed only where it is looked at.
//!
//! Most of a large description is responses and examples. As a tree it would take many times its size
//! in memory, which a small function does not have.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use serde_json::value::RawValue;
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy};

const REFERENCES_IN_A_ROW_MAX: usize = 16;
/// Far more than the largest description has, and few enough to end a file whose aliases multiply.
const YAML_NODES_MAX: usize = 10_000_000;

pub(super) struct Document {
    text: String,
    /// The members of each object that a reference has led through, by where the object starts.
    indexes: Mutex<HashMap<usize, BTreeMap<String, Range<usize>>>>,
}

/// One value of a [`Document`].
#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    document: &'a Document,
    text: &'a str,
}

pub(super) type Members<'a> = BTreeMap<String, Node<'a>>;

impl Document {
    /// Takes JSON or YAML.
    pub(super) fn parse(bytes: Vec<u8>) -> Result<Self, String> {
        let mut text = String::from_utf8(bytes).map_err(|_| "is not UTF-8 text")?;
        if text.starts_with('\u{feff}') {
            text.remove(0);
        }
        if !text.trim_start().starts_with('{') {
            text = yaml_to_json(&text)?;
        }
        let document = Self { text, indexes: Mutex::default() };
        let index = document.root().index().map_err(|error| match error.is_data() {
            true => "is not an OpenAPI description".to_owned(),
            false => format!("is not valid JSON: {error}"),
        })?;
        document.indexes.lock().insert(0, index);
        Ok(document)
    }

    fn root(&self) -> Node<'_> {
        Node { document: self, text: &self.text }
    }

    pub(super) fn at(&self, range: &Range<usize>) -> Node<'_> {
        Node { document: self, text: &self.text[range.clone()] }
    }

    /// Follows a JSON pointer, such as `/components/schemas/Pet`.
    pub(super) fn find(&self, pointer: &str) -> Option<Node<'_>> {
        let mut indexes = self.indexes.lock();
        pointer.strip_prefix('/')?.split('/').try_fold(self.root(), |node, step| {
            if node.text.starts_with('[') {
                return node.items().get(step.parse::<usize>().ok()?).copied();
            }
            let index = indexes.entry(node.range().start).or_insert_with(|| node.index().unwrap_or_default());
            index.get(&step.replace("~1", "/").replace("~0", "~")).map(|range| self.at(range))
        })
    }
}

fn yaml_to_json(yaml: &str) -> Result<String, String> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_events: 2 * YAML_NODES_MAX,
            max_nodes: YAML_NODES_MAX,
            enforce_alias_anchor_ratio: false,
        },
        // OpenAPI asks for YAML 1.2, where `no` and `on` are strings.
        strict_booleans: true,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
    };
    let mut json = Vec::new();
    let written = serde_saphyr::with_deserializer_from_str_with_options(yaml, options, |yaml| {
        serde_transcode::transcode(yaml, &mut serde_json::Serializer::new(&mut json))
            .map_err(<serde_saphyr::Error as serde::de::Error>::custom)
    });
    written.map_err(|error| format!("is not valid YAML: {}", error.without_snippet()))?;
    String::from_utf8(json).map_err(|error| error.to_string())
}

impl<'a> Node<'a> {
    pub(super) fn range(self) -> Range<usize> {
        let start = self.text.as_ptr().addr() - self.document.text.as_ptr().addr();
        start..start + self.text.len()
    }

    fn child(self, raw: &'a RawValue) -> Self {
        Self { text: raw.get(), ..self }
    }

    fn index(self) -> serde_json::Result<BTreeMap<String, Range<usize>>> {
        let members: BTreeMap<String, &RawValue> = serde_json::from_str(self.text)?;
        Ok(members.into_iter().map(|(key, raw)| (key, self.child(raw).range())).collect())
    }

    /// Empty for anything but an object.
    pub(super) fn members(self) -> Members<'a> {
        let members: BTreeMap<String, &RawValue> = serde_json::from_str(self.text).unwrap_or_default();
        members.into_iter().map(|(key, raw)| (key, self.child(raw))).collect()
    }

    /// Empty for anything but an array.
    pub(super) fn items(self) -> Vec<Self> {
        let items: Vec<&RawValue> = serde_json::from_str(self.text).unwrap_or_default();
        items.into_iter().map(|raw| self.child(raw)).collect()
    }

    pub(super) fn string(self) -> Option<String> {
        serde_json::from_str(self.text).ok()
    }

    pub(super) fn value(self) -> Value {
        serde_json::from_str(self.text).unwrap_or_default()
    }

    /// Where a `$ref` of this node's document leads.
    pub(super) fn follow(self, reference: &str) -> Result<Self, String> {
        let pointer = reference.strip_prefix('#').ok_or_else(|| {
            format!(
                "it refers to `{reference}`, outside the description, which must be bundled into one file"
            )
        })?;
        let target = self.document.find(&percent_decode_str(pointer).decode_utf8_lossy());
        target.ok_or_else(|| format!("it refers to `{reference}`, which the description lacks"))
    }

    /// The members of the object that it is or refers to. Those beside a `$ref` override the target's.
    pub(super) fn resolved(self) -> Result<Members<'a>, String> {
        let mut members = self.members();
        for _ in 0..REFERENCES_IN_A_ROW_MAX {
            let Some(reference) = members.remove("$ref").and_then(Self::string) else { return Ok(members) };
            let overrides = std::mem::replace(&mut members, self.follow(&reference)?.members());
            members.extend(overrides);
        }
        Err("its references go round in a circle".into())
    }
}

/// Reads members leniently: one of the wrong type counts as missing.
pub(super) trait Fields<'a> {
    fn string(&self, key: &str) -> Option<String>;
    fn flag(&self, key: &str) -> Option<bool>;
    fn members(&self, key: &str) -> Members<'a>;
    fn items(&self, key: &str) -> Vec<Node<'a>>;
}

impl<'a> Fields<'a> for Members<'a> {
    fn string(&self, key: &str) -> Option<String> {
        self.get(key)?.string().filter(|text| !text.trim().is_empty())
    }

    fn flag(&self, key: &str) -> Option<bool> {
        self.get(key)?.text.parse().ok()
    }

    fn members(&self, key: &str) -> Members<'a> {
        self.get(key).map(|node| node.members()).unwrap_or_default()
    }

    fn items(&self, key: &str) -> Vec<Node<'a>> {
        self.get(key).map(|node| node.items()).unwrap_or_default()
    }
}
