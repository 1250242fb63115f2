//! Checks that the deployed functions make from inside.

use anyhow::{Context, Result, anyhow, ensure};
use heck::ToUpperCamelCase;
use threadline_aws::LambdaInvoke;
use threadline_aws::check::{Check, Role};
use threadline_channel::calls::{Callable, DeliveryError};
use threadline_ports::{Finding, Invoke};
use threadline_protocol::wire;

use super::Doctor;
use crate::terminal::count;

pub(super) fn name_of(role: Role) -> String {
    format!("{role:?}").to_ascii_lowercase()
}

impl Doctor<'_> {
    pub(super) async fn ask(&self, role: Role, check: Check) -> Result<Vec<Finding>> {
        self.invoke(role, serde_json::to_string(&check)?, |answer| serde_json::from_slice(answer).ok()).await
    }

    /// A channel's own check, which delivery runs with its token.
    pub(super) async fn ask_delivery(&self, check: &dyn Callable) -> Result<Vec<Finding>> {
        self.invoke(Role::Delivery, check.encode(), |answer| {
            wire::decode::<Result<_, DeliveryError>>(answer).ok()?.ok()
        })
        .await
    }

    async fn invoke(
        &self,
        role: Role,
        payload: String,
        read: fn(&[u8]) -> Option<Vec<Finding>>,
    ) -> Result<Vec<Finding>> {
        let name = name_of(role);
        let function = self.stack.output(&format!("{}Function", name.to_upper_camel_case()));
        let function =
            function.map_err(|_| anyhow!("the stack has no {name} function: run `threadline deploy`"))?;
        let invoke = LambdaInvoke { aws: self.login.aws().await?, function: function.to_owned() };
        let answer = invoke.invoke(payload).await;
        let answer = answer.map_err(|error| anyhow!("{} (/aws/lambda/{function})", error.cause))?;
        read(&answer)
            .with_context(|| format!("{function} is of another release than this command: deploy again"))
    }

    /// It starts, which loads the agent, and its role allows all that it does.
    pub(super) async fn function(&self, role: Role) -> Result<String> {
        let findings = self.ask(role, Check::Permissions(role)).await?;
        let denied =
            |finding: &Finding| Some(format!("{} ({})", finding.step, finding.outcome.as_ref().err()?));
        let denied: Vec<_> = findings.iter().filter_map(denied).collect();
        ensure!(
            denied.is_empty(),
            "it cannot {}: compare its role with the template's, and look for a permissions boundary or a service \
             control policy",
            denied.join(", nor ")
        );
        Ok(match findings.len() {
            0 => "starts".into(),
            tried => format!("starts, and passes {}", count(tried, "permission check")),
        })
    }
}
