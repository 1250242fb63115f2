//! `[deploy]` in the template. Each rule goes by a resource's type, so it covers whatever the agent added.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::{Map, Value, json};
use threadline_agent::{DeployConfig, VpcConfig};

use super::roles::add_policy;

/// The keys that the stack has had, with spaces between and the current one first.
pub(super) const KEYS_OUTPUT: &str = "KmsKeys";

/// The functions that run tools and hooks, each with its role.
const IN_THE_VPC: [(&str, &str); 2] = [("AdmitFunction", "AdmitRole"), ("RunFunction", "RunRole")];

/// The roles that touch something encrypted, and through which services.
const KEY_USERS: [(&str, &[&str]); 5] = [
    ("IngressRole", &["s3", "secretsmanager", "sqs"]),
    ("AdmitRole", &["dynamodb", "s3", "secretsmanager", "sqs"]),
    ("RunRole", &["dynamodb", "s3", "secretsmanager", "sqs"]),
    ("DeliveryRole", &["dynamodb", "s3", "secretsmanager", "sqs"]),
    ("SchedulerRole", &["sqs"]),
];

const TAGGED_BY_MAP: [&str; 3] =
    ["AWS::ApiGatewayV2::Api", "AWS::ApiGatewayV2::Stage", "AWS::Serverless::Function"];
const UNTAGGABLE: [&str; 8] = [
    "AWS::ApiGatewayV2::Integration",
    "AWS::ApiGatewayV2::Route",
    "AWS::IAM::ManagedPolicy",
    "AWS::Lambda::Permission",
    "AWS::Logs::MetricFilter",
    "AWS::S3::BucketPolicy",
    "AWS::SNS::Subscription",
    "AWS::Scheduler::Schedule",
];

/// AWS would say so only once the build is done and the stack half made.
pub(super) fn require_key_in(region: &str, config: &DeployConfig) -> Result<()> {
    let its_region = config.kms_key.as_ref().and_then(|key| key.split(':').nth(3)).unwrap_or(region);
    ensure!(
        its_region == region,
        "[deploy] kms_key is in {its_region}, and the stack in {region}: name a key there, or pass --region"
    );
    Ok(())
}

pub(super) fn apply_to(template: &mut Value, config: &DeployConfig) {
    let resources = &mut template["Resources"];
    if let Some(vpc) = &config.vpc {
        join_vpc(resources, vpc);
    }
    if let Some(key) = &config.kms_key {
        allow_keys(resources, "key", &["kms:Decrypt", "kms:GenerateDataKey"], &[key]);
    }
    for resource in resources.as_object_mut().into_iter().flat_map(Map::values_mut) {
        let kind = resource["Type"].as_str().unwrap_or_default().to_owned();
        let boundary = config.permissions_boundary.as_ref().filter(|_| kind == "AWS::IAM::Role");
        let additions = [
            boundary.map(|boundary| json!({ "PermissionsBoundary": boundary })),
            config.kms_key.as_ref().and_then(|key| encryption(&kind, key)),
            tags(&kind, &config.tags),
        ];
        for (name, value) in additions.iter().flatten().filter_map(Value::as_object).flatten() {
            resource["Properties"][name] = value.clone();
        }
    }
    if let Some(key) = &config.kms_key {
        template["Outputs"][KEYS_OUTPUT] = json!({ "Value": key });
    }
}

/// Files and queued messages keep the key that they were written with. So the roles may still read with
/// each key that the stack has had, which `had` lists as its output did.
pub(super) fn keep_former_keys(template: &mut Value, had: &str) {
    let current = template["Outputs"][KEYS_OUTPUT]["Value"].as_str().map(str::to_owned);
    let former: Vec<_> = had.split_whitespace().filter(|key| Some(*key) != current.as_deref()).collect();
    if !former.is_empty() {
        allow_keys(&mut template["Resources"], "former-keys", &["kms:Decrypt"], &former);
        let all: Vec<_> = current.as_deref().into_iter().chain(former).collect();
        template["Outputs"][KEYS_OUTPUT] = json!({ "Value": all.join(" ") });
    }
}

fn join_vpc(resources: &mut Value, vpc: &VpcConfig) {
    let actions = json!([
        "ec2:AssignPrivateIpAddresses",
        "ec2:CreateNetworkInterface",
        "ec2:DeleteNetworkInterface",
        "ec2:DescribeNetworkInterfaces",
        "ec2:DescribeSubnets",
        "ec2:UnassignPrivateIpAddresses",
    ]);
    // Lambda manages the interfaces under the function's role. Only calls from the function's own code
    // carry this key, so the second statement keeps the permission from it.
    let from_code = json!({ "Null": { "lambda:SourceFunctionArn": "false" } });
    let statements = json!([
        { "Effect": "Allow", "Action": actions, "Resource": "*" },
        { "Effect": "Deny", "Action": actions, "Resource": "*", "Condition": from_code },
    ]);
    for (function, role) in IN_THE_VPC {
        resources[function]["Properties"]["VpcConfig"] =
            json!({ "SubnetIds": vpc.subnets, "SecurityGroupIds": vpc.security_groups });
        add_policy(&mut resources[role], "vpc", statements.clone());
    }
}

/// Only through a service, so that the key opens nothing that the role could not read anyway.
fn allow_keys(resources: &mut Value, policy: &str, actions: &[&str], keys: &[&str]) {
    for (role, services) in KEY_USERS {
        let host = |service| json!({ "Fn::Sub": format!("{service}.${{AWS::Region}}.amazonaws.com") });
        let statement = json!({
            "Effect": "Allow",
            "Action": actions,
            "Resource": keys,
            "Condition": { "StringEquals": { "kms:ViaService": Value::from_iter(services.iter().map(host)) } },
        });
        add_policy(&mut resources[role], policy, json!([statement]));
    }
}

fn encryption(kind: &str, key: &str) -> Option<Value> {
    Some(match kind {
        "AWS::DynamoDB::Table" => {
            json!({ "SSESpecification": { "SSEEnabled": true, "SSEType": "KMS", "KMSMasterKeyId": key } })
        }
        "AWS::Lambda::MicrovmImage" => json!({ "KmsKeyIdentifier": key }),
        "AWS::Logs::LogGroup" | "AWS::SecretsManager::Secret" => json!({ "KmsKeyId": key }),
        "AWS::S3::Bucket" => {
            let rule = json!({
                "ServerSideEncryptionByDefault": { "SSEAlgorithm": "aws:kms", "KMSMasterKeyID": key },
                // Without it, every read and write of a blob is a call to KMS.
                "BucketKeyEnabled": true,
            });
            json!({ "BucketEncryption": { "ServerSideEncryptionConfiguration": [rule] } })
        }
        "AWS::SQS::Queue" => json!({ "KmsMasterKeyId": key, "SqsManagedSseEnabled": false }),
        _ => return None,
    })
}

/// They are on each resource, and not only on the stack, so that a bundle carries them.
fn tags(kind: &str, tags: &BTreeMap<String, String>) -> Option<Value> {
    if tags.is_empty() || UNTAGGABLE.contains(&kind) {
        return None;
    }
    let list = || tags.iter().map(|(name, value)| json!({ "Key": name, "Value": value })).collect();
    Some(json!({ "Tags": if TAGGED_BY_MAP.contains(&kind) { json!(tags) } else { list() } }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::template_of;

    const KEY: &str = "arn:aws:kms:us-east-1:123456789012:key/ours";
    const BOUNDARY: &str = "arn:aws:iam::123456789012:policy/boundary";

    /// For an agent that adds a role of its own.
    fn resources(deploy: &str) -> Map<String, Value> {
        let tool = "description = 'Order.'\nurl = 'https://sqs.us-east-1.amazonaws.com/'\naws.service = 'sqs'\n\
            aws.permissions = [{ actions = ['sqs:SendMessage'], resources = ['*'] }]";
        let template = template_of(&format!("[deploy]\n{deploy}"), &[("tools/order.toml", tool)]);
        template["Resources"].as_object().unwrap().clone()
    }

    fn naming(resources: &Map<String, Value>, text: &str) -> Vec<String> {
        let mut ids: Vec<_> =
            resources.keys().filter(|id| resources[*id].to_string().contains(text)).collect();
        ids.sort();
        ids.into_iter().cloned().collect()
    }

    #[test]
    fn every_role_has_the_boundary() {
        let resources = resources(&format!("permissions_boundary = '{BOUNDARY}'"));
        let bounded = naming(&resources, BOUNDARY);
        assert_eq!(bounded, naming(&resources, "AWS::IAM::Role"));
        assert!(bounded.iter().any(|id| id.starts_with("ToolRole")));
    }

    #[test]
    fn the_key_encrypts_every_store_and_whoever_uses_one_may_use_the_key_through_it() {
        let resources = resources(&format!("kms_key = '{KEY}'"));
        let keyed = naming(&resources, KEY);
        for kind in
            ["DynamoDB::Table", "S3::Bucket", "SQS::Queue", "SecretsManager::Secret", "Logs::LogGroup"]
        {
            let stores = naming(&resources, &format!("\"AWS::{kind}\""));
            assert!(!stores.is_empty() && stores.iter().all(|id| keyed.contains(id)), "{kind}");
        }
        for id in naming(&resources, "AWS::IAM::Role").iter().filter(|id| !id.starts_with("ToolRole")) {
            let role = &resources[id];
            let managed = role["Properties"]["ManagedPolicyArns"].as_array().into_iter().flatten();
            let managed = managed.map(|policy| &resources[policy["Ref"].as_str().unwrap()]);
            let text: String = managed.chain([role]).map(Value::to_string).collect();
            for service in ["dynamodb", "s3", "secretsmanager", "sqs"] {
                let (uses, may) = (format!("\"{service}:"), format!("\"{service}.${{AWS::Region}}"));
                assert_eq!(text.contains(&uses), text.contains(&may), "{id} and {service}");
            }
        }
    }

    #[test]
    fn what_was_written_under_an_earlier_key_can_still_be_read() {
        let deploy = |key: Option<&str>, had: &str| {
            let mut template = json!({ "Resources": resources("") });
            apply_to(
                &mut template,
                &DeployConfig { kms_key: key.map(str::to_owned), ..DeployConfig::default() },
            );
            keep_former_keys(&mut template, had);
            let policies = template["Resources"]["RunRole"]["Properties"]["Policies"].as_array().unwrap();
            let former = policies.iter().find(|policy| policy["PolicyName"] == "former-keys");
            let readable = former.map(|policy| policy["PolicyDocument"]["Statement"][0]["Resource"].clone());
            (template["Outputs"][KEYS_OUTPUT]["Value"].clone(), readable)
        };
        assert_eq!(deploy(Some("a"), "a"), (json!("a"), None));
        assert_eq!(deploy(Some("b"), "a"), (json!("b a"), Some(json!(["a"]))));
        assert_eq!(deploy(Some("b"), "b a"), (json!("b a"), Some(json!(["a"]))));
        assert_eq!(deploy(None, "b a"), (json!("b a"), Some(json!(["b", "a"]))));
    }

    #[test]
    fn only_the_functions_that_run_tools_and_hooks_join_the_vpc() {
        let resources = resources("vpc = { subnets = 'subnet-aaaaaaaa', security_groups = 'sg-aaaaaaaa' }");
        assert_eq!(naming(&resources, "subnet-aaaaaaaa"), ["AdmitFunction", "RunFunction"]);
        assert_eq!(naming(&resources, "ec2:"), ["AdmitRole", "RunRole"]);
    }

    #[test]
    fn with_no_settings_nothing_is_added() {
        let resources = resources("");
        for text in ["\"Tags\"", "kms:", "Kms", "ec2:", "PermissionsBoundary"] {
            assert!(naming(&resources, text).is_empty(), "{text}");
        }
    }
}
