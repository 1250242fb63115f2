//! The port's conditions, updates and queries, in DynamoDB's expression language.

use std::collections::HashMap;

use threadline_ports::{Attribute, Condition, Key, Query, SortKeys, Update};

/// The names and values that one request's expressions refer to. DynamoDB refuses an empty map of either.
pub struct Operands<V> {
    pub names: Option<HashMap<String, String>>,
    pub values: Option<HashMap<String, V>>,
    convert: fn(Attribute) -> V,
}

impl<V> Operands<V> {
    pub fn new(convert: fn(Attribute) -> V) -> Self {
        Self { names: None, values: None, convert }
    }

    pub fn any_of(&mut self, conditions: &[Condition]) -> Option<String> {
        let clauses = conditions.iter().map(|condition| match *condition {
            Condition::Missing(name) => format!("attribute_not_exists({})", self.name(name)),
            Condition::Equals(name, number) => format!("{} = {}", self.name(name), self.value(number)),
            Condition::Below(name, number) => format!("{} < {}", self.name(name), self.value(number)),
        });
        clauses.reduce(|first, second| format!("{first} OR {second}"))
    }

    /// Takes the update's changes, and leaves its conditions.
    pub fn changes(&mut self, update: &mut Update) -> String {
        let clauses = [("SET", " = ", &mut update.set), ("ADD", " ", &mut update.add)];
        let clauses = clauses.into_iter().filter_map(|(verb, joint, changes)| {
            let changes = changes
                .drain(..)
                .map(|(name, value)| format!("{}{joint}{}", self.name(name), self.value(value)));
            Some(format!("{verb} {}", changes.reduce(|first, second| format!("{first}, {second}"))?))
        });
        Vec::from_iter(clauses).join(" ")
    }

    pub fn keys(&mut self, query: &Query<'_>) -> String {
        let partition = format!("pk = {}", self.value(query.pk.to_owned()));
        match query.sort_keys {
            SortKeys::All => partition,
            SortKeys::StartingWith(prefix) => {
                format!("{partition} AND begins_with(sk, {})", self.value(prefix.to_owned()))
            }
            SortKeys::AtLeast(first) => format!("{partition} AND sk >= {}", self.value(first.to_owned())),
            SortKeys::Between(first, last) => {
                let [first, last] = [first, last].map(|key| self.value(key.to_owned()));
                format!("{partition} AND sk BETWEEN {first} AND {last}")
            }
        }
    }

    pub(super) fn starting_with(&mut self, (pk, sk): Key<'_>) -> Option<String> {
        let prefixes = [("pk", pk), ("sk", sk)].into_iter().filter(|(_, prefix)| !prefix.is_empty());
        let clauses =
            prefixes.map(|(key, prefix)| format!("begins_with({key}, {})", self.value(prefix.to_owned())));
        clauses.reduce(|first, second| format!("{first} AND {second}"))
    }

    /// Every name goes by an alias, since hundreds of words are reserved.
    fn name(&mut self, name: &str) -> String {
        let alias = format!("#{name}");
        self.names.get_or_insert_default().insert(alias.clone(), name.to_owned());
        alias
    }

    fn value(&mut self, value: impl Into<Attribute>) -> String {
        let values = self.values.get_or_insert_default();
        let alias = format!(":v{}", values.len());
        values.insert(alias.clone(), (self.convert)(value.into()));
        alias
    }
}
