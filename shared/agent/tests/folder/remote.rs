use serde_json::json;
use threadline_agent::Agent;

use super::{MODEL, SETTINGS, on_disk, try_load};

const API: &str = r##"{"openapi": "3.0.0", "paths": {"/a": {
    "get": {"operationId": "getOrder"}, "put": {"operationId": "putOrder", "requestBody": {"$ref": "#/no"}}}}}"##;
const AWS: &str = "aws.service = 's3'\naws.permissions = [{ actions = 's3:GetObject', resources = '*' }]";

fn tool(settings: &str) -> Result<Agent, String> {
    try_load(&[("tools/api.toml", &format!("description = 'Call it.'\n{settings}"))])
        .map_err(|error| error.to_string())
}

fn shop(settings: &str) -> Result<Agent, String> {
    let settings = format!("{MODEL}[connections.shop]\nurl = 'https://a.example.com'\n{settings}");
    try_load(&[("agent.toml", &settings), ("api.json", API), ("b.json", "{")])
        .map_err(|error| error.to_string())
}

#[test]
fn the_inputs_that_a_request_names_are_declared_and_required() {
    let agent =
        tool("url = 'https://a.example.com/{id}?page={page}'\nbody = 'file'\nquery.key = '${KEY}'").unwrap();
    let schema = &agent.http_tools[0].input_schema;
    assert_eq!(schema["properties"].as_object().unwrap().keys().collect::<Vec<_>>(), ["file", "id", "page"]);
    assert_eq!(schema["required"], json!(["file", "id"]));
    assert!(agent.secret_names().contains("KEY"));
}

#[test]
fn a_mistake_in_a_tools_request_is_named() {
    let with_url = |more: &str| format!("url = 'https://a.example.com'\n{more}");
    for (settings, why) in [
        ("url = 'https://{host}/a'".into(), "never chooses the host"),
        (
            "url = 'https://a.example.com/{nmae}'\ninput_schema.properties.name = {}".into(),
            "did you mean `name`?",
        ),
        (with_url("method = 'GTE'"), "did you mean `GET`?"),
        (with_url("files = ['a']"), "needs body = \"multipart\""),
        (with_url("query.key = '${AWS_SECRET_ACCESS_KEY}'"), "may never read"),
        (with_url("aws.service = 's3'"), "`aws.permissions` is missing"),
        (with_url(&AWS.replace("s3:GetObject", "*")), "service:Action"),
        (with_url(&AWS.replace("'*'", "'${DeliverySecret}'")), "can refer only to"),
        (with_url(&AWS.replace(" }", ", conditions.Ref = 'a' }")), "as in IAM"),
        (with_url(&format!("{AWS}\nheaders.authorization = 'a'")), "cannot go with `aws`"),
    ] {
        let error = tool(&settings).unwrap_err();
        assert!(error.starts_with("tools/api.toml:") && error.contains(why), "{error}");
    }
}

#[test]
fn a_mistake_in_a_connection_is_named() {
    for (settings, why) in [
        ("openapi = 'none.json'", "there is no file none.json"),
        ("openapi = 'b.json'", "b.json is not valid JSON"),
        ("openapi = '../api.json'", "stays inside"),
        ("openapi = 'https://a.example.com/api.json'", "download"),
        ("openapi = 'api.json'\nallow = ['getOrdr']", "did you mean `getOrder`?"),
        ("openapi = 'api.json'\nread_only = ['search*']", "matches no operation"),
        (
            "openapi = 'api.json'\nauth = 'oauth'\ntoken_url = 'https://a.example.com'",
            "authorization_url` is missing",
        ),
        ("allow = []", "is empty"),
        ("query.key = 'a'", "only for a connection with `openapi`"),
        (&format!("auth = 'oauth'\n{AWS}"), "cannot go with auth"),
    ] {
        let error = shop(settings).unwrap_err();
        assert!(error.contains("agent.toml:") && error.contains(why), "{error}");
    }
}

#[test]
fn only_the_allowed_operations_that_cannot_be_called_are_reported() {
    let unusable = |more: &str| {
        shop(&format!("openapi = 'api.json'\n{more}")).unwrap().connections[0].unusable_operations()
    };
    assert_eq!(
        unusable("").unwrap(),
        ["putOrder cannot be called: it refers to `#/no`, which the description lacks"]
    );
    assert!(unusable("allow = 'get*'").unwrap().is_empty());
}

#[test]
fn a_deployed_agent_loads_without_touching_a_description_of_any_size() {
    let connection =
        |name, file| format!("[connections.{name}]\nurl = 'https://a.example.com'\nopenapi = '{file}'\n");
    let settings = format!(
        "description = 'Buys.'\n{}{}",
        connection("a", "apis/huge.json"),
        connection("b", "../../api.json")
    );
    let huge = "subagents/buyer/apis/huge.json";
    let dir = on_disk([
        ("agent.toml", "[model]\nprovider = 'demo'"),
        ("instructions.md", "Help."),
        ("api.json", API),
        ("subagents/buyer/agent.toml", settings.as_str()),
        ("subagents/buyer/instructions.md", "Buy."),
        (huge, ""),
    ]);
    std::fs::File::create(dir.path().join(huge)).unwrap().set_len(60 << 20).unwrap();

    let agent = Agent::load_deployed(dir.path(), SETTINGS).unwrap();
    let paths: Vec<_> = agent.openapi_connections().into_iter().map(|(_, file)| &file.path).collect();
    assert_eq!(paths, ["subagents/buyer/apis/huge.json", "api.json"]);
    assert!(Agent::load(dir.path(), SETTINGS).unwrap_err().to_string().contains("larger than the 32 MiB"));
}
