//! The SAM template, fitted to one agent.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use threadline_agent::Agent;
use threadline_ports::Function;
use threadline_protocol::{Intake, digest, wire};

use super::{company, machine, roles};
use crate::args::Architecture;
use crate::aws::{Stack, bedrock};
use crate::project::Values;

/// A new value restarts the functions, which would otherwise keep the old secrets for minutes.
pub(crate) const SECRETS_REVISION: &str = "SecretsRevision";

/// Most of a turn's cost is the run function's memory while it waits for the model. This has room for the
/// largest request, or for a program at its limit.
const LIGHT_RUN_MEMORY_MB: u32 = 192;

/// The parameters that `deploy` works out, and what decides each.
const DERIVED: [(&str, &str); 5] = [
    ("Architecture", "--arch"),
    ("Bedrock", "the provider in agent.toml"),
    ("Telegram", "TELEGRAM_BOT_TOKEN"),
    (SECRETS_REVISION, "the secrets"),
    (machine::CODE_URI, "the agent's sandbox/ folder"),
];

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StackTemplate(Value);

impl StackTemplate {
    pub(crate) fn for_agent(agent: &Agent) -> Self {
        let mut template: Value =
            serde_saphyr::from_str(threadline_infra::TEMPLATE).expect("the template is plain YAML");
        for schedule in &agent.schedules {
            let name = schedule.name.clone();
            // Scheduler fills in the time, which identifies the run however often it is delivered.
            let input =
                wire::encode(&Intake::Schedule { name, due: "<aws.scheduler.scheduled-time>".into() });
            for (nth, expression) in schedule.eventbridge_expressions().into_iter().enumerate() {
                let id = format!("Cron{:.16}{nth}", digest(&[&schedule.name]));
                template["Resources"][&id] = json!({
                    "Type": "AWS::Scheduler::Schedule",
                    "Properties": {
                        "Name": id,
                        "Description": format!("schedules/{}.md", schedule.name),
                        "GroupName": { "Ref": "ScheduleGroup" },
                        "ScheduleExpression": expression,
                        "ScheduleExpressionTimezone": schedule.timezone,
                        "FlexibleTimeWindow": { "Mode": "OFF" },
                        "Target": {
                            "Arn": { "Fn::GetAtt": ["TimersQueue", "Arn"] },
                            "RoleArn": { "Fn::GetAtt": ["SchedulerRole", "Arn"] },
                            "Input": input,
                        },
                    },
                });
            }
        }
        if !holds_large_data(agent) {
            template["Parameters"]["RunMemoryMB"]["Default"] = LIGHT_RUN_MEMORY_MB.into();
        }
        // Each step covers the resources that those before it added.
        machine::add_to(&mut template, agent);
        roles::add_to(&mut template, agent);
        company::apply_to(&mut template, &agent.deploy);
        Self(template)
    }

    /// Points every function that runs this binary at `uri`.
    pub(crate) fn set_code(&mut self, function: Function, uri: &str) {
        let built = format!("/{function}/bootstrap.zip");
        let resources = self.0["Resources"].as_object_mut().into_iter().flat_map(Map::values_mut);
        for code in resources.filter_map(|resource| resource.pointer_mut("/Properties/CodeUri")) {
            if code.as_str().is_some_and(|path| path.ends_with(&built)) {
                *code = uri.into();
            }
        }
    }

    pub(crate) fn set_machine_code(&mut self, uri: &str) {
        machine::set_code(&mut self.0, uri);
    }

    /// Lets the roles read what the stack stored under its earlier keys.
    pub(crate) fn keep_keys_of(&mut self, stack: &Stack) {
        company::keep_former_keys(&mut self.0, stack.output(company::KEYS_OUTPUT).unwrap_or_default());
    }

    /// A template in JSON or YAML, without CloudFormation's short forms.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok().or_else(|| serde_saphyr::from_str(text).ok()).map(Self)
    }

    pub(crate) fn code_of(&self, logical_id: &str) -> Option<&str> {
        self.0["Resources"][logical_id]["Properties"]["CodeUri"].as_str()
    }

    /// Each resource by its logical id, without the address of its code.
    pub(crate) fn resources(&self) -> BTreeMap<String, Value> {
        let without_code = |(id, resource): (&String, &Value)| {
            let mut resource = resource.clone();
            if let Some(Value::Object(properties)) = resource.get_mut("Properties") {
                properties.remove("CodeUri");
            }
            (id.clone(), resource)
        };
        self.0["Resources"].as_object().into_iter().flatten().map(without_code).collect()
    }

    /// The logical ids of what outlives a stack.
    pub(crate) fn retained() -> Vec<String> {
        let mut resources =
            Self::parse(threadline_infra::TEMPLATE).expect("the template is plain YAML").resources();
        resources.retain(|_, resource| resource["DeletionPolicy"] == "Retain");
        resources.into_keys().collect()
    }

    pub(crate) fn output(&self, name: &str) -> Option<&Value> {
        self.0["Outputs"].get(name)
    }

    pub(crate) fn set_output(&mut self, name: &str, value: Option<&str>) {
        if let Some(value) = value {
            self.0["Outputs"][name] = json!({ "Value": value });
        }
    }

    pub(crate) fn set_defaults(&mut self, defaults: Values) {
        for (name, value) in defaults {
            self.0["Parameters"][name]["Default"] = value.into();
        }
    }

    pub(crate) fn has_parameter(&self, name: &str) -> bool {
        self.0["Parameters"].get(name).is_some()
    }

    fn parameter_names(&self) -> impl Iterator<Item = &str> {
        self.0["Parameters"].as_object().into_iter().flat_map(Map::keys).map(String::as_str)
    }

    /// The operator's `--parameter`s, under the template's own spelling.
    pub(crate) fn check_parameters(&self, given: &[(String, String)]) -> Result<Values> {
        let checked = |(name, value): &(String, String)| {
            let Some(name) = self.parameter_names().find(|known| known.eq_ignore_ascii_case(name)) else {
                let open =
                    self.parameter_names().filter(|name| DERIVED.iter().all(|(derived, _)| derived != name));
                bail!(
                    "the template has no parameter {name}: use one of {}",
                    open.collect::<Vec<_>>().join(", ")
                );
            };
            if let Some((_, decider)) = DERIVED.iter().find(|(derived, _)| *derived == name) {
                bail!("the parameter {name} follows from {decider}: change that instead");
            }
            check_value(name, value, &self.0["Parameters"][name])?;
            Ok((name.to_owned(), value.clone()))
        };
        given.iter().map(checked).collect()
    }

    /// A value for each of this release's parameters: the one that was chosen, or else the default.
    pub(crate) fn parameters(&self, chosen: &Values) -> Values {
        let value = |name: &str| {
            chosen.get(name).cloned().unwrap_or_else(|| text(&self.0["Parameters"][name]["Default"]))
        };
        self.parameter_names().map(|name| (name.to_owned(), value(name))).collect()
    }

    pub(crate) fn to_json(&self) -> String {
        format!("{:#}\n", self.0)
    }
}

/// Whether its run function keeps an index or an API's description, or carries a machine's files.
fn holds_large_data(agent: &Agent) -> bool {
    agent.sandbox.is_machine()
        || agent.knowledge.is_some()
        || agent.connections.iter().any(|connection| connection.openapi.is_some())
        || agent.subagents.values().any(|subagent| holds_large_data(subagent))
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn check_value(name: &str, value: &str, declared: &Value) -> Result<()> {
    if let Some(allowed) = declared["AllowedValues"].as_array() {
        let allowed: Vec<_> = allowed.iter().map(text).collect();
        ensure!(
            allowed.iter().any(|it| it == value),
            "{name} cannot be {value:?}: use one of {}",
            allowed.join(", ")
        );
    }
    if let (Some(min), Some(max)) = (declared["MinValue"].as_i64(), declared["MaxValue"].as_i64()) {
        let fits = value.parse().is_ok_and(|number: i64| (min..=max).contains(&number));
        ensure!(fits, "{name} cannot be {value:?}: use a number from {min} to {max}");
    }
    Ok(())
}

pub(crate) fn derived_parameters(agent: &Agent, architecture: Architecture, telegram: bool) -> Values {
    Values::from([
        ("Architecture".into(), architecture.name().into()),
        ("Bedrock".into(), bedrock::is_used(agent).to_string()),
        ("Telegram".into(), telegram.to_string()),
    ])
}
