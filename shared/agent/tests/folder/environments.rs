use std::fs;

use tempfile::TempDir;
use threadline_agent::{Agent, LoadError, Provider, environment_names, read_folder};

use crate::{SETTINGS, TOOL, on_disk};

const AGENT: &str = "name = 'Ops'\n\
    [model]\nprovider = 'openai'\nname = 'big'\napi_key = '${LIVE_KEY}'\n\
    [connections.tracker]\nurl = 'https://ops.example.com/mcp'\n\
    [connections.wiki]\nurl = 'https://wiki.example.com/mcp'\n\
    [memory]\n";

fn folder(staging: &str) -> TempDir {
    on_disk([
        ("agent.toml", AGENT),
        ("instructions.md", "Help."),
        ("tools/deploy.toml", TOOL),
        ("schedules/standup.md", "---\ncron: */5 8 * * *\nchannel_id: C0LIVE\n---\nAsk.\n---\nAnd sum up."),
        ("subagents/helper/agent.toml", "description = 'Helps.'"),
        ("subagents/helper/instructions.md", "Help."),
        ("subagents/helper/tools/deploy.toml", TOOL),
        ("Environments/Staging.toml", staging),
    ])
}

/// The agent as `dev` runs it, once it is known that a function would get the same from its bundle.
fn staging(toml: &str) -> Result<Agent, LoadError> {
    let dir = folder(toml);
    let agent = Agent::load_in(dir.path(), Some("staging"), SETTINGS)?;
    let files = agent.overrides.applied_to(read_folder(dir.path()).unwrap());
    assert!(files.iter().all(|(path, _)| !path.contains("Staging")));
    let bundled = Agent::from_files(files, SETTINGS).unwrap();
    let parts = |it: &Agent| format!("{:?}", (&it.model, &it.http_tools, &it.connections, &it.schedules));
    assert_eq!(parts(&bundled), parts(&agent));
    assert!(bundled.subagents.keys().eq(agent.subagents.keys()));
    Ok(agent)
}

fn addresses(agent: &Agent) -> Vec<String> {
    let tools = agent.http_tools.iter().map(|tool| tool.request.url().origin().to_owned());
    let connections = agent.connections.iter().map(|connection| connection.url.to_string());
    let subagents = agent.subagents.values().flat_map(|subagent| addresses(subagent));
    tools.chain(connections).chain(subagents).collect()
}

#[test]
fn an_environment_overrides_keys_in_any_file_and_leaves_the_rest() {
    let toml = "\u{feff}stack = 'ops-test'\r\nname = 'Ops (test)'\r\nMODEL.Name = 'small'\r\n\r\n\
        ['tools/Deploy.toml']\r\napproval = 'always'\r\n['schedules/standup.md']\r\nchannel_id = 'C0TEST'\r\n";
    let agent = staging(toml).unwrap();

    assert_eq!(
        [&agent.name, &agent.model.name, &agent.subagents["helper"].model.name],
        ["Ops (test)", "small", "small"]
    );
    assert_eq!(agent.overrides.stack.as_deref(), Some("ops-test"));
    assert!(agent.has_memory && agent.secret_names().contains("LIVE_KEY"));
    assert_eq!(agent.http_tools[0].approval.when, threadline_agent::ApprovalMode::Always);
    let schedule = &agent.schedules[0];
    assert!(format!("{:?}", schedule.target).contains("C0TEST"));
    assert_eq!([&schedule.cron, &schedule.prompt], ["*/5 8 * * *", "Ask.\n---\nAnd sum up."]);
}

#[test]
fn the_agent_without_an_environment_is_as_it_is_written() {
    let dir = folder("model.name = 'small'");
    let agent = Agent::load(dir.path(), SETTINGS).unwrap();
    assert!(agent.warnings.is_empty() && agent.model.name == "big");
    assert_eq!(Agent::load_in(dir.path(), Some("other"), SETTINGS).unwrap().model.name, "big");
    assert!(environment_names(dir.path()).iter().eq(["staging"]));
}

#[test]
fn one_entry_moves_every_address_under_it_and_the_others_are_pointed_out() {
    let agent = staging("[urls]\n'https://OPS.example.com/' = 'http://127.0.0.1:9'").unwrap();
    let moved = [
        "http://127.0.0.1:9",
        "http://127.0.0.1:9/mcp",
        "https://wiki.example.com/mcp",
        "http://127.0.0.1:9",
    ];
    assert_eq!(addresses(&agent), moved);
    assert_eq!(agent.overrides.unmoved_addresses, ["agent.toml:9"]);

    let longest = "[urls]\n'https://ops.example.com' = 'https://a.test'\n'https://ops.example.com/mcp' = 'https://b.test/v2'\n\
        'https://wiki.example.com' = 'https://wiki.example.com'";
    let agent = staging(longest).unwrap();
    assert_eq!(addresses(&agent)[..2], ["https://a.test", "https://b.test/v2"]);
    assert!(agent.overrides.unmoved_addresses.is_empty());
}

#[test]
fn false_leaves_out_a_key_a_table_a_file_or_a_folder() {
    let toml = "memory = false\nconnections.wiki = false\nmodel.api_key = false\n\
        'schedules/standup.md' = false\n'subagents/helper/' = false";
    let agent = staging(toml).unwrap();
    assert!(!agent.has_memory && agent.schedules.is_empty() && agent.subagents.is_empty());
    assert!(!agent.secret_names().contains("LIVE_KEY"));
    assert_eq!(addresses(&agent), ["https://ops.example.com", "https://ops.example.com/mcp"]);
}

#[test]
fn another_provider_gets_neither_the_first_ones_model_nor_its_key() {
    let agent = staging("model.provider = 'anthropic'").unwrap();
    assert_eq!(agent.model, threadline_agent::ModelConfig::new(Provider::Anthropic));
}

#[test]
fn a_mistake_is_reported_at_the_line_of_whoever_made_it() {
    let mistakes = [
        ("\n[model]\nnmae = 'small'", "Staging.toml:3: unknown key `nmae` in [model]"),
        ("\n\n['tools/deploy.toml']\nurl = 'ftp://x'", "Staging.toml:4: `url`"),
        ("['schedules/standup.md']\ntimezone = 'Mars'", "Staging.toml:2: `timezone`"),
        ("['tools/deplyo.toml']\nurl = 'https://x.test'", "did you mean `tools/deploy.toml`?"),
        ("'instructions.md' = 'Be brief.'", "Staging.toml:1: `instructions.md` has no keys"),
        (
            "[urls]\n'https://ops.example.co' = 'https://x.test'",
            "Staging.toml:2: `urls.https://ops.example.co` is the start of no",
        ),
        ("['tools/deploy.toml']\nurl = false", "deploy.toml:1: `url` is missing"),
        ("\nmodel = [", "Staging.toml:2: is not valid TOML"),
    ];
    for (toml, words) in mistakes {
        let error = staging(toml).expect_err(toml).to_string();
        assert!(error.contains(words), "{error}");
    }

    let dir = folder("model.name = 'small'");
    fs::write(dir.path().join("agent.toml"), format!("{AGENT}\n\nwrong = 1")).unwrap();
    let error = Agent::load_in(dir.path(), Some("staging"), SETTINGS).unwrap_err().to_string();
    assert!(error.contains("agent.toml:13: unknown key `wrong`"), "{error}");
    fs::write(dir.path().join("Environments/test.yaml"), "").unwrap();
    let error = Agent::load_in(dir.path(), Some("test"), SETTINGS).unwrap_err().to_string();
    assert!(error.contains("test.yaml: would not be read"), "{error}");
}
