//! The stack's three secrets. Each is a JSON object that only its own function can read.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use futures::future::try_join_all;
use heck::ToUpperCamelCase;
use serde_json::json;
use threadline_agent::holder_of;
use threadline_channel::delivery::BaseUrl;
use threadline_local::channels::SETTINGS;
use threadline_net::aws::Aws;
use threadline_ports::{Function, random_token};
use url::Url;

use super::{Stack, failure};
use crate::project::Values;

const SERVICE: &str = "secretsmanager";

/// The sandbox has none.
pub(crate) const WITH_SECRETS: [Function; 3] = [Function::Ingress, Function::Turn, Function::Delivery];

#[derive(Clone, Default, PartialEq)]
pub(crate) struct StoredSecrets(BTreeMap<Function, Values>);

impl StoredSecrets {
    pub(crate) async fn read(aws: &Aws, stack: &Stack) -> Result<Self> {
        let read = async |function| {
            let input = json!({ "SecretId": secret_id(stack, function)? });
            let output = aws.call_json(SERVICE, "secretsmanager.GetSecretValue", &input).await;
            let output = output.map_err(failure("read the stack's secrets"))?;
            // The parser's own message could quote a secret.
            let values =
                serde_json::from_str(output["SecretString"].as_str().unwrap_or("{}")).map_err(|_| {
                    anyhow!(
                        "the {function} secret is not a JSON object of strings: mend {} in Secrets Manager",
                        input["SecretId"]
                    )
                })?;
            anyhow::Ok((function, values))
        };
        Ok(Self(try_join_all(WITH_SECRETS.map(read)).await?.into_iter().collect()))
    }

    /// Writes those that differ from `before`.
    pub(crate) async fn write(&self, before: &Self, aws: &Aws, stack: &Stack) -> Result<()> {
        for function in WITH_SECRETS.into_iter().filter(|function| self.of(*function) != before.of(*function))
        {
            let input = json!({
                "SecretId": secret_id(stack, function)?,
                "SecretString": self.json_of(function),
                "ClientRequestToken": random_token(),
            });
            let stored = aws.call_json(SERVICE, "secretsmanager.PutSecretValue", &input).await;
            stored.map_err(failure("store the secrets"))?;
        }
        Ok(())
    }

    pub(crate) fn of(&self, function: Function) -> &Values {
        static NONE: Values = Values::new();
        self.0.get(&function).unwrap_or(&NONE)
    }

    pub(crate) fn json_of(&self, function: Function) -> String {
        json!(self.of(function)).to_string()
    }

    pub(crate) fn of_mut(&mut self, function: Function) -> &mut Values {
        self.0.entry(function).or_default()
    }

    /// As the function that needs it would see it.
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.of(holder_of(name, SETTINGS)).get(name).map(String::as_str)
    }

    pub(crate) fn required(&self, name: &str) -> Result<&str> {
        self.get(name).with_context(|| format!("{name} is not stored: add it to .env, and deploy"))
    }

    /// As delivery would read it.
    pub(crate) fn base_url(&self, base: BaseUrl) -> Result<Url> {
        Ok(base.check(self.get(base.name))?)
    }

    pub(crate) fn all(&self) -> Values {
        self.0.values().flat_map(Values::clone).collect()
    }
}

fn secret_id(stack: &Stack, function: Function) -> Result<&str> {
    stack.output(&format!("{}Secret", function.name().to_upper_camel_case()))
}
