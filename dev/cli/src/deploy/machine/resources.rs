//! The machine's part of the template.

use serde_json::{Value, json};
use threadline_agent::Agent;
use threadline_aws::Microvms;

use crate::deploy::roles::add_policy;

/// A parameter, because `sam deploy` uploads no archive for an image.
pub(crate) const CODE_URI: &str = "MachineCodeUri";
const CLOSED_NETWORK_PREFIX: &str = "ClosedNetwork";

pub(crate) fn add_to(template: &mut Value, agent: &Agent) {
    let sandbox = &agent.sandbox;
    if !sandbox.is_machine() {
        return;
    }
    let sections: Value =
        serde_saphyr::from_str(threadline_infra::MACHINE_TEMPLATE).expect("the template is plain YAML");
    for (section, entries) in sections.as_object().into_iter().flatten() {
        for (name, entry) in entries.as_object().into_iter().flatten() {
            if !(sandbox.network && name.starts_with(CLOSED_NETWORK_PREFIX)) {
                template[section][name] = entry.clone();
            }
        }
    }
    let resources = &mut template["Resources"];
    resources["MachineImage"]["Properties"]["Resources"][0]["MinimumMemoryInMiB"] = sandbox.memory_mb.into();

    let image = json!({ "Fn::GetAtt": ["MachineImage", "ImageArn"] });
    let closed_network = json!({ "Fn::GetAtt": ["ClosedNetworkConnector", "Arn"] });
    let settings = [
        (Microvms::IMAGE_SETTING, Some(image.clone())),
        (
            Microvms::VERSION_SETTING,
            Some(json!({ "Fn::GetAtt": ["MachineImage", "LatestActiveImageVersion"] })),
        ),
        (Microvms::CLOSED_NETWORK_SETTING, (!sandbox.network).then_some(closed_network)),
        (Microvms::KEY_SETTING, agent.deploy.kms_key.as_deref().map(Value::from)),
    ];
    for (name, value) in settings {
        let Some(value) = value else { continue };
        resources["RunFunction"]["Properties"]["Environment"]["Variables"][name] = value;
    }

    // IAM names a machine by its image, so these reach no other stack's. Without `iam:PassRole` for one,
    // the run function cannot give a machine a role.
    let actions = [
        "lambda:CreateMicrovmAuthToken",
        "lambda:GetMicrovm",
        "lambda:RunMicrovm",
        "lambda:TerminateMicrovm",
    ];
    let mut run = vec![
        json!({ "Effect": "Allow", "Action": actions, "Resource": image }),
        // This action takes no resource.
        json!({ "Effect": "Allow", "Action": "lambda:PassNetworkConnector", "Resource": "*" }),
    ];
    run.extend(agent.deploy.kms_key.iter().map(|key| {
        json!({
            "Effect": "Allow",
            "Action": ["kms:Decrypt", "kms:DescribeKey", "kms:Encrypt", "kms:GenerateDataKey*"],
            "Resource": key,
            "Condition": { "StringEquals": { "kms:ViaService": { "Fn::Sub": "lambda.${AWS::Region}.amazonaws.com" } } },
        })
    }));
    add_policy(&mut resources["RunRole"], "machines", run.into());
}

/// Puts `uri` in the parameter's place, so that a stored template says which archive it had.
pub(crate) fn set_code(template: &mut Value, uri: &str) {
    fn replace(value: &mut Value, uri: &str) {
        match value {
            _ if value.get("Ref").is_some_and(|name| name == CODE_URI) => *value = uri.into(),
            Value::Array(items) => items.iter_mut().for_each(|item| replace(item, uri)),
            Value::Object(fields) => fields.values_mut().for_each(|field| replace(field, uri)),
            _ => {}
        }
    }
    if let Some(parameters) = template["Parameters"].as_object_mut() {
        parameters.remove(CODE_URI);
    }
    replace(&mut template["Resources"], uri);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::template_of;

    fn template(sandbox: &str) -> Value {
        let tool = "description = 'All.'\nurl = 'https://lambda.us-east-1.amazonaws.com/'\naws.service = 'lambda'\n\
            aws.permissions = [{ actions = ['lambda:*'], resources = ['*'] }]";
        template_of(&format!("[sandbox]\n{sandbox}"), &[("tools/all.toml", tool)])
    }

    fn naming<'a>(template: &'a Value, text: &str) -> Vec<&'a str> {
        let resources = template["Resources"].as_object().unwrap().iter();
        let mut ids: Vec<_> =
            resources.filter(|(_, it)| it.to_string().contains(text)).map(|(id, _)| id.as_str()).collect();
        ids.sort_unstable();
        ids
    }

    #[test]
    fn an_agent_without_a_machine_gets_nothing_for_one() {
        let text = template("").to_string().to_lowercase();
        assert!(!["machine", "microvm", "closednetwork", "ec2"].iter().any(|word| text.contains(word)));
    }

    #[test]
    fn the_network_is_closed_unless_the_author_opens_it() {
        let closed = template("backend = 'machine'");
        assert_eq!(naming(&closed, Microvms::CLOSED_NETWORK_SETTING), ["RunFunction"]);
        for way_out in ["InternetGateway", "NatGateway", "VPCEndpoint", "AWS::EC2::Route"] {
            assert!(naming(&closed, way_out).is_empty(), "{way_out}");
        }
        let open = template("backend = 'machine'\nnetwork = true\nmemory_mb = 512");
        assert!(!open.to_string().contains(CLOSED_NETWORK_PREFIX));
        assert_eq!(
            open["Resources"]["MachineImage"]["Properties"]["Resources"][0]["MinimumMemoryInMiB"],
            512
        );
    }

    #[test]
    fn only_the_run_function_can_enter_a_machine() {
        let template = template("backend = 'machine'");
        assert_eq!(naming(&template, "lambda:CreateMicrovmAuthToken"), ["RunRole"]);
        let [tool_role] = naming(&template, "lambda:*")[..] else { panic!("there is one tool") };
        let keep_out =
            &template["Resources"][tool_role]["Properties"]["Policies"][0]["PolicyDocument"]["Statement"][1];
        assert!(keep_out["Effect"] == "Deny" && keep_out.to_string().contains("MachineImage"));
    }

    #[test]
    fn an_uploaded_archive_takes_the_parameters_place() {
        let mut template = template("backend = 'machine'");
        set_code(&mut template, "s3://code/1-machine.zip");
        assert!(!template.to_string().contains(CODE_URI));
        assert_eq!(naming(&template, "s3://code/1-machine.zip"), ["MachineBuildRole", "MachineImage"]);
    }
}
