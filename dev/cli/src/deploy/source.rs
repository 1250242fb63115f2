//! Where a stack's secrets came from, so that a forgotten flag cannot put others in their place.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use threadline_ports::Function;

use crate::aws::StoredSecrets;
use crate::project::{Project, Values};

/// The entry of the ingress secret that holds the [`Record`]. That secret is written first, so no
/// interruption leaves a value without its record.
const RECORD: &str = "THREADLINE_SECRETS_RECORD";

/// What a stack keeps about its secrets. It holds names, and no value.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Record {
    pub source: Option<Source>,
    /// New with each change. Functions that were deployed with another may still hold the old values.
    pub revision: Option<String>,
}

impl Record {
    pub(crate) fn of(secrets: &StoredSecrets) -> Self {
        let stored = secrets.of(Function::Ingress).get(RECORD);
        stored.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    pub(super) fn keep_in(&self, secrets: &mut StoredSecrets) {
        if *self != Self::default() {
            secrets.of_mut(Function::Ingress).insert(RECORD.into(), serde_json::json!(self).to_string());
        }
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Source {
    /// By its path from the project. `None` if there was no file.
    pub file: Option<String>,
    /// The secrets that the shell gave, and not the file.
    from_shell: BTreeSet<String>,
    /// The secrets that were stored before there was a record, and that this source has never matched.
    unknown: BTreeSet<String>,
}

impl Source {
    /// Where the project has `given` from.
    pub(super) fn of(project: &Project, given: &Values) -> Self {
        let from_shell = given.iter().filter(|(name, value)| project.file_settings.get(*name) != Some(value));
        Self {
            file: project.settings_file.clone(),
            from_shell: from_shell.map(|(name, _)| name.clone()).collect(),
            unknown: BTreeSet::new(),
        }
    }

    fn name(&self) -> &str {
        self.file.as_deref().unwrap_or("the shell")
    }

    /// The source that the stack has once this one has stored `given` in it. Values that the stack
    /// already has may come from anywhere, since they change nothing.
    pub(super) fn admitted(&self, given: &Values, stored: &StoredSecrets) -> Result<Option<Self>> {
        let is_stored = |name: &String| stored.get(name) == given.get(name).map(String::as_str);
        let (same, changed): (Vec<_>, Vec<_>) = given.keys().partition(|name| is_stored(name));
        let held: BTreeSet<_> = super::secrets::given(stored).into_keys().collect();

        let recorded = Record::of(stored).source;
        let is_taken_up = recorded.is_none() && !given.is_empty() && (held.is_empty() || !same.is_empty());
        let mut source = match recorded {
            None if is_taken_up => Self { file: self.file.clone(), unknown: held.clone(), ..Self::default() },
            Some(source) if source.file == self.file => source,
            other if changed.is_empty() => return Ok(other),
            Some(other) => return refuse(&changed, self.name(), &format!("from {}", other.name())),
            None => return refuse(&changed, self.name(), NOT_RECORDED),
        };

        let among = |test: &dyn Fn(&String) -> bool| -> Vec<_> {
            changed.iter().copied().filter(|name| test(name)).collect()
        };
        let unknown = among(&|name| held.contains(name) && source.unknown.contains(name));
        if !unknown.is_empty() {
            return refuse(&unknown, self.name(), NOT_RECORDED);
        }
        let shadowed = among(&|name| {
            held.contains(name) && self.from_shell.contains(name) && !source.from_shell.contains(name)
        });
        if !shadowed.is_empty() {
            return refuse(&shadowed, "the shell", &format!("from {}", source.name()));
        }
        for name in given.keys() {
            let is_claimed = source.unknown.remove(name) || !is_stored(name);
            if !self.from_shell.contains(name) {
                source.from_shell.remove(name);
            } else if is_claimed {
                source.from_shell.insert(name.clone());
            }
        }
        Ok(Some(source))
    }
}

const NOT_RECORDED: &str = "from a source that was not recorded";

fn refuse<T>(names: &[&String], from: &str, stored_from: &str) -> Result<T> {
    let names: Vec<_> = names.iter().map(|name| name.as_str()).collect();
    bail!(
        "this would store {} from {from}, and the stack has its secrets {stored_from}: choose the right ones with \
         --env or --env-file, or pass --switch-source if you mean it",
        names.join(", ")
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::deploy::secrets::SecretChanges;
    use crate::tests::{agent, values};

    type Pairs<'a> = &'a [(&'a str, &'a str)];

    /// What a command with this file and this shell would do.
    fn changes(file_name: Option<&str>, file: Pairs, shell: Pairs) -> SecretChanges {
        let project = Project {
            settings_file: file_name.map(Into::into),
            file_settings: values(file),
            settings: values(&[file, shell].concat()),
            ..Project::default()
        };
        SecretChanges::of(&project, &agent("model.provider = 'openai'", &[]), &[]).unwrap()
    }

    #[track_caller]
    fn assert_refused(changes: SecretChanges, stored: &StoredSecrets, words: &str) {
        let error = changes.stored_over(stored).err().expect("it is refused").to_string();
        assert!(error.contains(words) && !error.contains("xoxb"), "{error}");
    }

    const PRODUCTION: Pairs = &[("SLACK_BOT_TOKEN", "xoxb-live"), ("OPENAI_API_KEY", "shared")];
    const DEVELOPMENT: Pairs = &[("SLACK_BOT_TOKEN", "xoxb-dev"), ("OPENAI_API_KEY", "shared")];
    const FILE: Option<&str> = Some(".env.production");

    fn production() -> StoredSecrets {
        changes(FILE, PRODUCTION, &[]).stored_over(&StoredSecrets::default()).unwrap()
    }

    #[test]
    fn another_file_can_neither_replace_a_secret_nor_add_one() {
        let words = "store SLACK_BOT_TOKEN from .env, and the stack has its secrets from .env.production";
        assert_refused(changes(Some(".env"), DEVELOPMENT, &[]), &production(), words);
        assert_refused(changes(Some(".env"), &[("CRM_KEY", "dev")], &[]), &production(), "CRM_KEY from .env");
        assert_refused(changes(None, &[], DEVELOPMENT), &production(), "from the shell");
    }

    #[test]
    fn a_source_that_changes_nothing_passes_and_is_not_remembered() {
        let stored = production();
        for changes in
            [changes(None, &[], &[]), changes(Some(".env"), &[], &[]), changes(None, &[], PRODUCTION)]
        {
            assert!(changes.stored_over(&stored).unwrap() == stored);
        }
    }

    #[test]
    fn the_same_file_rotates_a_secret_and_only_a_change_makes_a_new_revision() {
        let stored = production();
        assert!(changes(FILE, PRODUCTION, &[]).stored_over(&stored).unwrap() == stored);
        let rotated = changes(FILE, DEVELOPMENT, &[]).stored_over(&stored).unwrap();
        assert_eq!(rotated.get("SLACK_BOT_TOKEN"), Some("xoxb-dev"));
        assert_ne!(Record::of(&rotated).revision, Record::of(&stored).revision);
    }

    #[test]
    fn the_shell_replaces_only_what_it_gave() {
        let words = "SLACK_BOT_TOKEN from the shell, and the stack has its secrets from .env.production";
        assert_refused(changes(FILE, &[], &DEVELOPMENT[..1]), &production(), words);

        let with_key = |key| changes(FILE, &PRODUCTION[..1], &[("OPENAI_API_KEY", key)]);
        let stored = with_key("first").stored_over(&StoredSecrets::default()).unwrap();
        let rotated = with_key("second").stored_over(&stored).unwrap();
        let in_the_file = changes(FILE, PRODUCTION, &[]).stored_over(&rotated).unwrap();
        assert_refused(with_key("third"), &in_the_file, "OPENAI_API_KEY from the shell");
    }

    #[test]
    fn a_switch_is_remembered_and_the_old_file_is_then_the_stranger() {
        let stored =
            changes(Some(".env"), DEVELOPMENT, &[]).switching(true).stored_over(&production()).unwrap();
        assert_eq!(stored.get("SLACK_BOT_TOKEN"), Some("xoxb-dev"));
        assert_refused(changes(FILE, PRODUCTION, &[]), &stored, "has its secrets from .env:");
    }

    #[test]
    fn a_stack_from_before_the_record_takes_up_the_file_that_matches_it() {
        let old = changes(FILE, PRODUCTION, &[]).applied_to(&StoredSecrets::default());
        assert_refused(changes(Some(".env"), DEVELOPMENT, &[]), &old, "not recorded");
        assert_refused(changes(Some(".env"), &[("CRM_KEY", "dev")], &[]), &old, "not recorded");

        // Sharing the model's key gives a file no claim to the bot's token.
        let partly = changes(Some(".env"), &DEVELOPMENT[1..], &[]).stored_over(&old).unwrap();
        assert_refused(changes(Some(".env"), DEVELOPMENT, &[]), &partly, "not recorded");

        let known = changes(FILE, PRODUCTION, &[]).stored_over(&old).unwrap();
        assert_eq!(Record::of(&known).revision, None, "nothing needs a restart");
        assert!(changes(FILE, DEVELOPMENT, &[]).stored_over(&known).is_ok());
    }
}
