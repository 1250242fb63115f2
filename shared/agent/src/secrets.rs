//! `${NAME}`: how an agent's files refer to a secret without holding it.

use std::collections::{BTreeMap, BTreeSet};

use threadline_ports::{ENCRYPTION_KEY, Function, secret_names};
use threadline_protocol::digest;

use crate::{Agent, BadWebhookSecret, Field, KnownChannels, ModelConfig, holder_of};

/// Why a value's references cannot be used. It never repeats the value, which may itself be a secret.
pub(crate) fn reference_problem(text: &str, channels: KnownChannels<'_>) -> Option<String> {
    let is_name = |name: &&str| !name.starts_with(|c: char| c.is_ascii_digit());
    if secret_names(text).filter(is_name).count() != text.matches("${").count() {
        return Some(
            "has a broken reference; write `${NAME}`, with letters, digits and `_` in the name".into(),
        );
    }
    let name = secret_names(text).find(|name| belongs_to_the_runtime(name, channels))?;
    Some(format!(
        "refers to `{name}`, which is kept for a channel or the runtime, and which tools and models may \
         never read; give the service's secret another name"
    ))
}

/// Whether a value has what another program would take for a variable, such as `$NAME`, `$(NAME)`, `%NAME%`
/// or `{{NAME}}`. It must be a whole word, since a literal key or a hash can have a `$` in it.
pub(crate) fn has_misspelt_reference(text: &str) -> bool {
    const SPELLINGS: [(&str, &str); 6] =
        [("$", ""), ("$env:", ""), ("$(", ")"), ("%", "%"), ("{{", "}}"), ("{", "}")];
    let is_name = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let is_variable = |word: &str| {
        let name = |(open, close): &(&str, &str)| word.strip_prefix(open)?.strip_suffix(close);
        SPELLINGS.iter().filter_map(name).any(is_name)
    };
    let text = text.replace("{{ ", "{{").replace(" }}", "}}");
    text.split([' ', '=', ';', ',', '"']).any(|word| is_variable(word) || word.split(':').any(is_variable))
}

fn belongs_to_the_runtime(name: &str, channels: KnownChannels<'_>) -> bool {
    let of_the_turn_function =
        [ENCRYPTION_KEY, "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
    holder_of(name, channels) != Function::Turn
        || of_the_turn_function.iter().any(|own| own.eq_ignore_ascii_case(name))
}

impl Field<'_> {
    /// The name in a value that is one `${NAME}` and nothing else.
    pub(crate) fn secret_name(&self, example: &str) -> Option<String> {
        let refusal = format!("must name a secret, as in `${{{example}}}`; put the value itself in .env");
        self.secret_name_or(&refusal)
    }

    /// As [`Field::secret_name`], with these words for any other value.
    pub(crate) fn secret_name_or(&self, refusal: &str) -> Option<String> {
        let text = self.text()?;
        if let Some(problem) = reference_problem(&text, self.channels()) {
            return self.reject(problem);
        }
        let name = secret_names(&text).find(|name| text == format!("${{{name}}}"));
        name.map(str::to_owned).or_else(|| self.reject(refusal))
    }
}

/// For each of ingress's settings that lists callers, the name of each caller's secret.
#[derive(Clone, Default)]
struct CallerTokens(BTreeMap<&'static str, BTreeMap<String, String>>);

impl Agent {
    /// Reads the `${NAME}` of a token by which a channel knows a caller. Ingress has no agent folder, so it is
    /// given the callers in `setting`, as words of the form `CALLER=DIGEST`.
    pub fn read_caller_token(&mut self, setting: &'static str, caller: &str, field: &Field<'_>) {
        if let Some(secret) = field.secret_name("PEER_TOKEN") {
            let CallerTokens(settings) = self.channel_settings.get_or_insert_default();
            settings.entry(setting).or_default().insert(caller.to_owned(), secret);
        }
    }

    fn caller_tokens(&self) -> impl Iterator<Item = (&&'static str, &BTreeMap<String, String>)> {
        self.channel_settings.get::<CallerTokens>().into_iter().flat_map(|tokens| &tokens.0)
    }

    /// What ingress needs for each webhook and caller whose secret is set, as settings by name.
    pub fn ingress_settings<'a>(
        &self,
        secret: impl Fn(&str) -> Option<&'a str>,
    ) -> Result<Vec<(String, String)>, BadWebhookSecret> {
        let mut settings = self.webhook_settings(&secret)?;
        for (setting, callers) in self.caller_tokens() {
            let word =
                |(caller, name): (&String, &String)| Some(format!("{caller}={}", digest(&[secret(name)?])));
            let words: Vec<_> = callers.iter().filter_map(word).collect();
            settings.extend((!words.is_empty()).then(|| (setting.to_string(), words.join(" "))));
        }
        Ok(settings)
    }

    /// Every secret that this agent or a subagent may read: model keys and `${NAME}` references.
    pub fn secret_names(&self) -> BTreeSet<String> {
        self.secrets(true)
    }

    /// [`Agent::secret_names`] without the keys that a model's server may not need.
    pub fn required_secret_names(&self) -> BTreeSet<String> {
        self.secrets(false)
    }

    fn secrets(&self, optional_too: bool) -> BTreeSet<String> {
        let tools = self.http_tools.iter().flat_map(|tool| tool.access.templates());
        let connections = self.connections.iter().flat_map(|connection| {
            let client_secret = connection.oauth.iter().filter_map(|oauth| oauth.client_secret.as_ref());
            connection.access.templates().chain(client_secret)
        });
        let keys = self.models().filter(|model| optional_too || model.needs_key());
        let keys = keys.filter_map(ModelConfig::key_name);
        let remote = self.remote.iter().flat_map(|remote| remote.access.templates());
        let own = tools.chain(connections).chain(remote).flat_map(|value| secret_names(value)).chain(keys);
        own.map(str::to_owned)
            .chain(self.sandbox.secrets.iter().cloned())
            .chain(self.webhooks.iter().map(|webhook| webhook.secret.clone()))
            .chain(self.caller_tokens().flat_map(|(_, callers)| callers.values().cloned()))
            .chain(self.subagents.values().flat_map(|agent| agent.secrets(optional_too)))
            .collect()
    }
}
