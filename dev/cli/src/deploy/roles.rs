//! The IAM roles of the tools and connections that declare `[aws]`.

use serde_json::{Map, Value, json};
use threadline_agent::{Agent, AwsAccess};

const POLICY_VERSION: &str = "2012-10-17";

/// Gives each a role that only the run function may assume, and that can touch nothing of the stack's own.
pub(super) fn add_to(template: &mut Value, agent: &Agent) {
    let roles = agent.aws_roles();
    if roles.is_empty() {
        return;
    }
    let resources = &mut template["Resources"];
    // Without this, a permission on `*` would reach the bot's token and every conversation.
    let keep_out = json!({ "Effect": "Deny", "Action": "*", "Resource": own_resources(resources) });
    for role in roles {
        let mut statements: Vec<_> = role.statements.iter().map(with_variables).collect();
        statements.push(keep_out.clone());
        let trust = json!({
            "Effect": "Allow",
            "Principal": { "AWS": { "Fn::GetAtt": ["RunRole", "Arn"] } },
            "Action": "sts:AssumeRole",
        });
        resources[format!("ToolRole{}", role.role_id)] = json!({
            "Type": "AWS::IAM::Role",
            "Properties": {
                "RoleName": with_name_prefix("", &role.role_id),
                "Description": role.declared_in,
                "AssumeRolePolicyDocument": { "Version": POLICY_VERSION, "Statement": [trust] },
                "Policies": [{
                    "PolicyName": "declared",
                    "PolicyDocument": { "Version": POLICY_VERSION, "Statement": statements },
                }],
            },
        });
    }
    // The roles have predictable names so that one variable finds them all: a function's environment
    // holds only 4 KB.
    let prefix = with_name_prefix("arn:${AWS::Partition}:iam::${AWS::AccountId}:role/", "");
    resources["RunFunction"]["Properties"]["Environment"]["Variables"][AwsAccess::ROLE_PREFIX_SETTING] =
        prefix.clone();
    let assume = json!({
        "Effect": "Allow",
        "Action": "sts:AssumeRole",
        "Resource": { "Fn::Join": ["", [prefix, "*"]] },
    });
    add_policy(&mut resources["RunRole"], "assume-tool-roles", json!([assume]));
}

pub(super) fn add_policy(role: &mut Value, name: &str, statements: Value) {
    let policy = json!({
        "PolicyName": name,
        "PolicyDocument": { "Version": POLICY_VERSION, "Statement": statements },
    });
    match &mut role["Properties"]["Policies"] {
        Value::Array(policies) => policies.push(policy),
        none => *none = json!([policy]),
    }
}

/// A role's name must be unique in the account and have at most 64 characters. The UUID at the end of
/// the stack's id gives both, which the stack's name would not.
fn with_name_prefix(before: &str, after: &str) -> Value {
    let uuid = json!({ "Fn::Select": [2, { "Fn::Split": ["/", { "Ref": "AWS::StackId" }] }] });
    json!({ "Fn::Sub": [format!("{before}threadline-${{Stack}}-{after}"), { "Stack": uuid }] })
}

fn with_variables(value: &Value) -> Value {
    match value {
        Value::String(text) if text.contains("${") => json!({ "Fn::Sub": text }),
        Value::Array(items) => items.iter().map(with_variables).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| (key.clone(), with_variables(value))).collect()
        }
        other => other.clone(),
    }
}

/// The ARNs of whatever in the stack holds data, runs code or grants rights.
fn own_resources(resources: &Value) -> Vec<Value> {
    let arns = resources.as_object().into_iter().flat_map(Map::iter).flat_map(|(id, resource)| {
        let (arn, reference) = (json!({ "Fn::GetAtt": [id, "Arn"] }), json!({ "Ref": id }));
        let below = |separator| json!({ "Fn::Sub": format!("${{{id}.Arn}}{separator}*") });
        match resource["Type"].as_str().unwrap_or_default() {
            "AWS::DynamoDB::Table" | "AWS::S3::Bucket" => vec![arn, below('/')],
            "AWS::Serverless::Function" => vec![arn, below(':')],
            "AWS::SQS::Queue" | "AWS::IAM::Role" | "AWS::Scheduler::ScheduleGroup" => vec![arn],
            "AWS::Lambda::MicrovmImage" => vec![json!({ "Fn::GetAtt": [id, "ImageArn"] })],
            "AWS::Lambda::NetworkConnector" => vec![arn],
            "AWS::SecretsManager::Secret" | "AWS::IAM::ManagedPolicy" => vec![reference],
            _ => Vec::new(),
        }
    });
    let schedules =
        "arn:${AWS::Partition}:scheduler:${AWS::Region}:${AWS::AccountId}:schedule/${ScheduleGroup}/*";
    let tool_roles = with_name_prefix("arn:${AWS::Partition}:iam::${AWS::AccountId}:role/", "*");
    arns.chain([json!({ "Fn::Sub": schedules }), tool_roles]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::template_of;

    const AWS: &str = "aws.service = 'sqs'\n\
        aws.permissions = [{ actions = ['sqs:SendMessage'], resources = ['arn:aws:sqs:*:${AWS::AccountId}:orders'] }]";

    fn resources(files: &[(&str, &str)]) -> Value {
        template_of("", files)["Resources"].take()
    }

    #[test]
    fn each_tool_gets_a_role_with_its_own_permissions_and_none_on_the_stack() {
        let tool = format!("description = 'Order.'\nurl = 'https://sqs.us-east-1.amazonaws.com/'\n{AWS}");
        let subagent =
            format!("description = 'Buys.'\n[connections.order]\nurl = 'https://example.com'\n{AWS}");
        let plain = resources(&[]);
        let resources = resources(&[
            ("tools/order.toml", tool.as_str()),
            ("subagents/buyer/tools/order.toml", tool.as_str()),
            ("subagents/buyer/agent.toml", subagent.as_str()),
            ("subagents/buyer/instructions.md", "Buy."),
        ]);
        let roles: Vec<_> =
            resources.as_object().unwrap().iter().filter(|(id, _)| plain[id].is_null()).collect();
        assert_eq!(roles.len(), 3);
        for (_, role) in roles {
            let trusted = &role["Properties"]["AssumeRolePolicyDocument"]["Statement"][0]["Principal"];
            assert_eq!(*trusted, json!({ "AWS": { "Fn::GetAtt": ["RunRole", "Arn"] } }));
            let statements = &role["Properties"]["Policies"][0]["PolicyDocument"]["Statement"];
            let resource = json!({ "Fn::Sub": "arn:aws:sqs:*:${AWS::AccountId}:orders" });
            assert_eq!(
                statements[0],
                json!({ "Effect": "Allow", "Action": ["sqs:SendMessage"], "Resource": [resource] })
            );
            assert_eq!(statements[1]["Effect"], "Deny");
            let denied = statements[1]["Resource"].to_string();
            for id in [
                "DeliverySecret",
                "SessionsTable",
                "BlobsBucket",
                "TurnsQueue",
                "DeliveryFunction",
                "RunRole",
            ] {
                assert!(denied.contains(id), "{id}");
            }
        }
        assert!(!resources["RunRole"].to_string().contains("orders"));
        assert!(resources["RunFunction"].to_string().contains(AwsAccess::ROLE_PREFIX_SETTING));
        assert_eq!(resources["AdmitRole"], plain["AdmitRole"]);
        assert!(!plain.to_string().contains("threadline-${Stack}"));
    }
}
