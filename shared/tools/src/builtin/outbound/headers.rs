//! Headers that hold secrets, and keeping those secrets out of results.

use std::collections::{BTreeMap, BTreeSet};

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use threadline_ports::{Secrets, expand_secrets, secret_names};
use threadline_rest::percent_encode;

use crate::ToolError;

/// Hiding anything shorter would garble ordinary text, and such a value is no secret worth the name.
const REDACTED_MIN_BYTES: usize = 6;

/// Configured headers, with their secrets filled in.
#[derive(Clone, Default)]
pub(in crate::builtin) struct Headers {
    pub(in crate::builtin) map: HeaderMap,
    secrets: Vec<SecretString>,
}

impl Headers {
    pub(in crate::builtin) async fn expand(
        templates: &BTreeMap<String, String>,
        secrets: &dyn Secrets,
    ) -> Result<Self, ToolError> {
        let mut headers = Self::default();
        for (name, template) in templates {
            let value = headers.fill_in(template, secrets).await?;
            headers.set(HeaderName::try_from(name)?, value.expose_secret())?;
        }
        Ok(headers)
    }

    /// Replaces each `${NAME}` with that secret, which is redacted from then on.
    pub(super) async fn fill_in(
        &mut self,
        template: &str,
        secrets: &dyn Secrets,
    ) -> Result<SecretString, ToolError> {
        for name in secret_names(template).collect::<Vec<_>>() {
            if let Some(secret) = secrets.get(name).await.map_err(ToolError::storage)? {
                self.hide(secret.expose_secret());
            }
        }
        Ok(expand_secrets(template, secrets).await?)
    }

    /// A server may quote it as it was sent, or inside a URL or a JSON string.
    pub(super) fn hide(&mut self, secret: &str) {
        let secret = secret.trim();
        let spellings =
            BTreeSet::from([secret.to_owned(), percent_encode(secret), secret.replace('/', "\\/")]);
        if secret.len() >= REDACTED_MIN_BYTES {
            self.secrets.extend(spellings.into_iter().map(SecretString::from));
            // One may hold another, and would be only partly redacted after it.
            self.secrets.sort_by_key(|secret| std::cmp::Reverse(secret.expose_secret().len()));
        }
    }

    pub(in crate::builtin) fn set_bearer(&mut self, token: &SecretString) -> Result<(), ToolError> {
        self.hide(token.expose_secret());
        self.set(reqwest::header::AUTHORIZATION, &format!("Bearer {}", token.expose_secret()))
    }

    pub(super) fn set(&mut self, name: HeaderName, value: &str) -> Result<(), ToolError> {
        let invalid = |_| ToolError::new(format!("the {name} header holds a character that HTTP forbids"));
        // A secret that was pasted or read from a file often ends in a line break.
        let mut value = HeaderValue::from_str(value.trim()).map_err(invalid)?;
        value.set_sensitive(true);
        self.map.insert(name, value);
        Ok(())
    }

    /// Servers quote credentials back, above all in errors, and whatever a tool returns enters history.
    pub(in crate::builtin) fn redact(&self, text: String) -> String {
        self.secrets.iter().map(ExposeSecret::expose_secret).fold(text, |text, secret| {
            if text.contains(secret) { text.replace(secret, "[secret]") } else { text }
        })
    }

    pub(in crate::builtin) fn redact_json(&self, json: serde_json::Value) -> serde_json::Value {
        use serde_json::Value;
        match json {
            _ if self.secrets.is_empty() => json,
            Value::String(text) => self.redact(text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.redact_json(item)).collect(),
            Value::Object(fields) => {
                fields.into_iter().map(|(name, value)| (self.redact(name), self.redact_json(value))).collect()
            }
            other => other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_that_holds_another_is_redacted_whole() {
        let mut headers = Headers::default();
        headers.hide("client-17");
        headers.hide("client-17.private-part");
        assert_eq!(headers.redact("bad key client-17.private-part".into()), "bad key [secret]");
    }
}
