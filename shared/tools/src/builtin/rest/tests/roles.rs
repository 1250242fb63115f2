use std::sync::Arc;
use std::time::Duration;

use ring::{digest, hmac};
use threadline_agent::AwsAccess;
use threadline_ports::SecretMap;
use threadline_rest::percent_encode;

use super::*;
use crate::testing::{by, skip};

const ROLE_SECRET: &str = "the-roles-secret-key";
const ROLE_TOKEN: &str = "the/roles+session-token";
const DEPLOYED: (&str, &str) =
    (AwsAccess::ROLE_PREFIX_SETTING, "arn:aws:iam::123456789012:role/threadline-1-");

fn aws(service: &str) -> String {
    format!(
        "aws.service = '{service}'\naws.region = 'eu-west-1'\n\
         aws.permissions = [{{ actions = ['s3:GetObject'], resources = ['arn:aws:s3:::${{AWS::AccountId}}/*'] }}]\n"
    )
}

fn sts_answer(name: &str, content: &str) -> String {
    format!(
        "<{name} xmlns=\"https://sts.amazonaws.com/doc/2011-06-15/\">\n  {content}\n  <RequestId>1</RequestId></{name}>"
    )
}

async fn sts() -> Recorder {
    let result = format!(
        "<AssumeRoleResult><AssumedRoleUser><Arn>a</Arn></AssumedRoleUser><Credentials>\
         <AccessKeyId>ROLEKEY</AccessKeyId><SecretAccessKey>{ROLE_SECRET}</SecretAccessKey>\
         <SessionToken>{ROLE_TOKEN}</SessionToken><Expiration>2030-01-01T00:00:00Z</Expiration>\
         </Credentials></AssumeRoleResult>"
    );
    Recorder::answering(move |_| sts_answer("AssumeRoleResponse", &result).into_response()).await
}

fn with_aws_settings(mut rig: Rig, sts: &Recorder, role: (&str, &str)) -> Rig {
    Arc::make_mut(&mut rig.services).secrets = Arc::new(SecretMap::from_iter([
        ("AWS_ACCESS_KEY_ID", "FUNCTIONKEY"),
        ("AWS_SECRET_ACCESS_KEY", "the-functions-secret-key"),
        ("AWS_REGION", "us-east-1"),
        ("AWS_ENDPOINT_URL", &sts.origin),
        ("API_KEY", API_KEY),
        role,
    ]));
    rig
}

/// Works the signature out again from what arrived, as the service would.
fn assert_signed_by_the_role(request: &Recorded, service: &str) {
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let hash = |bytes: &[u8]| hex(digest::digest(&digest::SHA256, bytes).as_ref());
    let mac = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes());
    let (authorization, time) =
        (request.header("authorization").unwrap(), request.header("x-amz-date").unwrap());
    let names = authorization.split("SignedHeaders=").nth(1).unwrap().split(',').next().unwrap();
    let headers: String =
        names.split(';').map(|name| format!("{name}:{}\n", request.header(name).unwrap())).collect();
    let mut query: Vec<_> = request.uri.query().unwrap_or_default().split('&').collect();
    query.sort_unstable();
    let path = match service {
        "s3" => request.uri.path().to_owned(),
        _ => request.uri.path().split('/').map(percent_encode).collect::<Vec<_>>().join("/"),
    };
    let canonical =
        [request.method.as_str(), &path, &query.join("&"), &headers, names, &hash(&request.body)].join("\n");
    let scope = format!("{}/eu-west-1/{service}/aws4_request", &time[..8]);
    let key = scope
        .split('/')
        .fold(format!("AWS4{ROLE_SECRET}").into_bytes(), |key, part| mac(&key, part).as_ref().to_vec());
    let signature = mac(&key, &format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", hash(canonical.as_bytes())));
    let expected = format!(
        "AWS4-HMAC-SHA256 Credential=ROLEKEY/{scope}, SignedHeaders={names}, Signature={}",
        hex(signature.as_ref())
    );
    assert_eq!(
        (authorization, request.header("x-amz-security-token")),
        (expected.as_str(), Some(ROLE_TOKEN))
    );
}

#[tokio::test]
async fn a_request_is_signed_whole_with_the_tools_role_and_not_the_functions() {
    let (server, sts) = (Recorder::start().await, sts().await);
    for (service, path) in [("execute-api", "/a%2Fb%20c"), ("s3", "/a/b%20c")] {
        let settings =
            format!("{}query.key = '${{API_KEY}}'\nheaders.X-Amz-Target = 'Logs.Get'", aws(service));
        let rig =
            with_aws_settings(rig(&format!("{}/{{key}}?v=1", server.origin), &settings), &sts, DEPLOYED);
        rig.call_api(json!({ "key": "a/b c", "n": 1 })).await.unwrap();
        assert_eq!(server.last().uri.path(), path);
        assert_signed_by_the_role(&server.last(), service);

        let assumed = sts.last();
        assert_has(assumed.header("authorization").unwrap(), "Credential=FUNCTIONKEY/");
        assert_eq!(
            assumed.field("RoleArn").unwrap(),
            format!("{}{}", DEPLOYED.1, rig.agent.aws_roles()[0].role_id)
        );
        assert_eq!(
            (assumed.field("RoleSessionName").unwrap().as_str(), assumed.field("Policy")),
            ("slack-T1-UANA", None)
        );
    }
}

#[tokio::test]
async fn a_role_is_assumed_once_for_each_person_until_it_nears_its_end() {
    let (server, sts) = (Recorder::start().await, sts().await);
    let rig = with_aws_settings(rig(&server.origin, &aws("lambda")), &sts, DEPLOYED);
    let tool = rig.tool("api");
    for (user, minutes_later, assumed) in [("UANA", 0, 1), ("UANA", 44, 1), ("UBEN", 0, 2), ("UANA", 2, 3)] {
        skip(Duration::from_secs(60 * minutes_later)).await;
        tool.run(json!({}), rig.context(&by(user, "C1", "1"))).await.unwrap();
        assert_eq!(sts.count(), assumed);
    }
}

#[tokio::test]
async fn under_dev_one_role_is_narrowed_to_what_the_tool_declares() {
    let (server, sts) = (Recorder::start().await, sts().await);
    let role = ("THREADLINE_DEV_ROLE_ARN", "arn:aws:iam::210987654321:role/dev");
    with_aws_settings(rig(&server.origin, &aws("s3")), &sts, role).call_api(json!({})).await.unwrap();
    let policy: Value = serde_json::from_str(&sts.last().field("Policy").unwrap()).unwrap();
    let statement =
        json!({ "Effect": "Allow", "Action": ["s3:GetObject"], "Resource": ["arn:aws:s3:::210987654321/*"] });
    assert_eq!(
        (sts.last().field("RoleArn").unwrap().as_str(), &policy["Statement"]),
        (role.1, &json!([statement]))
    );
    assert_signed_by_the_role(&server.last(), "s3");
}

#[tokio::test]
async fn without_its_role_nothing_is_sent() {
    let denial = sts_answer(
        "ErrorResponse",
        "<Error><Type>Sender</Type><Code>AccessDenied</Code><Message>No.</Message></Error>",
    );
    let sts = Recorder::answering(move |_| (StatusCode::FORBIDDEN, denial.clone()).into_response()).await;
    let server = Recorder::start().await;
    for (role, why) in
        [(DEPLOYED, "could not be assumed (AccessDenied)"), (("NO_ROLE", "x"), "THREADLINE_DEV_ROLE_ARN")]
    {
        let rig = with_aws_settings(rig(&server.origin, &aws("lambda")), &sts, role);
        assert_has(failure(rig.call_api(json!({})).await), why);
    }
    assert_eq!((sts.count(), server.count()), (1, 0));
}

#[tokio::test]
async fn a_refusal_that_quotes_the_session_token_does_not_show_it() {
    let quote = |_: &Recorded| {
        (StatusCode::FORBIDDEN, format!("{ROLE_TOKEN} {}", percent_encode(ROLE_TOKEN))).into_response()
    };
    let (server, sts) = (Recorder::answering(quote).await, sts().await);
    let rig = with_aws_settings(rig(&server.origin, &aws("lambda")), &sts, DEPLOYED);
    assert_eq!(failure(rig.call_api(json!({})).await), "HTTP 403 Forbidden: [secret] [secret]");
}

#[tokio::test]
async fn both_kinds_of_connection_sign_every_request() {
    let answer = |request: &Recorded| {
        let message: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let result = match message["method"].as_str() {
            Some("initialize") => json!({
                "protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": { "name": "a", "version": "1" },
            }),
            Some("tools/list") => json!({ "tools": [{ "name": "go", "inputSchema": { "type": "object" } }] }),
            Some("tools/call") => json!({ "content": [{ "type": "text", "text": "Done" }] }),
            Some("ping") => json!({}),
            Some(_) => return StatusCode::ACCEPTED.into_response(),
            None => return "Done".into_response(),
        };
        axum::Json(json!({ "jsonrpc": "2.0", "id": message["id"], "result": result })).into_response()
    };
    let description = r#"{"openapi": "3.0.0", "paths": {"/go": {"get": {"operationId": "go"}}}}"#;
    for kind in ["", "openapi = 'api.json'"] {
        let (server, sts) = (Recorder::answering(answer).await, sts().await);
        let settings =
            format!("[connections.api]\nurl = '{}/v1'\n{kind}\n{}", server.origin, aws("execute-api"));
        let rig = with_aws_settings(Rig::new(&settings, &[("api.json", description)]), &sts, DEPLOYED);
        let result =
            rig.call(&ana(), "connection_execute", json!({ "connection": "api", "tool": "go" })).await;
        assert_eq!((result.unwrap().as_str(), sts.count()), ("Done", 1));
        server.all().iter().for_each(|request| assert_signed_by_the_role(request, "execute-api"));
    }
}
