use std::fs;
use std::io::{Cursor, Read};
use std::path::Path;

use clap::CommandFactory;
use serde_json::{Value, json};
use tempfile::TempDir;
use threadline_agent::Agent;
use threadline_local::channels::SETTINGS;
use threadline_ports::{ENCRYPTION_KEY, Function};
use threadline_protocol::{Intake, wire};

use crate::args::{Architecture, Cli};
use crate::aws::{Quota, StoredSecrets, default_stack_name};
use crate::bot::Bot;
use crate::deploy::archives::Archives;
use crate::deploy::fit_concurrency;
use crate::deploy::secrets::{SecretChanges, check_complete};
use crate::deploy::template::{StackTemplate, derived_parameters};
use crate::init::package_name;
use crate::project::{Project, Values, parse_env_file};
use crate::source::Source;
use crate::terminal::one_line;

const DEMO: &str = "[model]\nprovider = \"demo\"\n";
const OPENAI: &str = "[model]\nprovider = \"openai\"\n";

pub(crate) fn agent(config: &str, more: &[(&str, &str)]) -> Agent {
    let usual = [("agent.toml", config), ("instructions.md", "Help.")];
    let files = usual.iter().chain(more).map(|(path, text)| (*path, (*text).to_owned()));
    Agent::from_files(files, SETTINGS).unwrap()
}

/// The template of a demo agent that has `settings` at the end of its `agent.toml`.
pub(crate) fn template_of(settings: &str, more: &[(&str, &str)]) -> Value {
    json!(StackTemplate::for_agent(&agent(&format!("{DEMO}{settings}"), more)))
}

pub(crate) fn values(pairs: &[(&str, &str)]) -> Values {
    pairs.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect()
}

fn project(file: &[(&str, &str)], environment: &[(&str, &str)]) -> Project {
    let settings = values(&[file, environment].concat());
    Project { agent_dir: "agent".into(), file_settings: values(file), settings, ..Project::default() }
}

fn deployed(agent: &Agent, file: &[(&str, &str)], unset: &[String], stored: &StoredSecrets) -> StoredSecrets {
    SecretChanges::of(&project(file, &[]), agent, unset).unwrap().applied_to(stored)
}

#[test]
fn the_command_line_is_consistent() {
    Cli::command().debug_assert();
}

#[test]
fn an_env_file_reads_the_same_however_it_was_saved() {
    let clean = "A=1\n\n# A comment\nexport B='two $words'\nBLANK=\nC = \"3\" # why\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [clean.as_bytes(), clean.trim_end().as_bytes(), windows.as_bytes(), &utf16] {
        assert_eq!(parse_env_file(saved), Ok(values(&[("A", "1"), ("B", "two $words"), ("C", "3")])));
    }
}

#[test]
fn a_broken_env_line_is_known_by_its_number() {
    for broken in ["just words", "KEY=two words", "KEY: value", "KEY='unclosed"] {
        assert_eq!(
            parse_env_file(format!("# {broken}\nA=1\n{broken}\nB=2\n").as_bytes()),
            Err(3),
            "{broken}"
        );
    }
}

#[test]
fn each_secret_goes_to_its_function_and_the_operators_own_stay_behind() {
    let file = [
        ("SLACK_BOT_TOKEN", "bot"),
        ("CRM_KEY", "for a tool in Rust"),
        ("AWS_SECRET_ACCESS_KEY", "mine"),
        ("SLACK_APP_TOKEN", "socket"),
        (ENCRYPTION_KEY, "local"),
    ];
    let environment =
        [("SLACK_SIGNING_SECRET", "signing"), ("OPENAI_API_KEY", "key"), ("GITHUB_TOKEN", "unrelated")];
    let changes = SecretChanges::of(&project(&file, &environment), &agent(OPENAI, &[]), &[]).unwrap();

    let secrets = changes.applied_to(&StoredSecrets::default());

    let names = |function| secrets.of(function).keys().map(String::as_str).collect::<Vec<_>>();
    assert_eq!(names(Function::Ingress), ["SLACK_SIGNING_SECRET"]);
    assert_eq!(names(Function::Turn), ["CRM_KEY", "OPENAI_API_KEY", ENCRYPTION_KEY]);
    assert_eq!(names(Function::Delivery), ["SLACK_BOT_TOKEN", ENCRYPTION_KEY]);
    let keys = [Function::Turn, Function::Delivery].map(|function| &secrets.of(function)[ENCRYPTION_KEY]);
    assert!(keys[0] != keys[1] && keys[0] != "local");
}

#[test]
fn generated_secrets_are_made_once_and_others_stay_until_they_are_unset() {
    let agent = agent(DEMO, &[]);
    let first =
        deployed(&agent, &[("TELEGRAM_BOT_TOKEN", "t"), ("CRM_KEY", "k")], &[], &StoredSecrets::default());
    assert!(first.get("TELEGRAM_WEBHOOK_SECRET").is_some());
    assert!(deployed(&agent, &[(ENCRYPTION_KEY, "another")], &[], &first) == first);

    let without = deployed(&agent, &[("TELEGRAM_BOT_TOKEN", "t")], &["TELEGRAM_BOT_TOKEN".into()], &first);
    assert_eq!(without.all().into_keys().collect::<Vec<_>>(), ["CRM_KEY", ENCRYPTION_KEY]);
    assert!(SecretChanges::of(&project(&[], &[]), &agent, &[ENCRYPTION_KEY.into()]).is_err());
}

#[test]
fn secrets_with_which_a_turn_would_fail_are_refused() {
    let problem = |config, file: &[(&str, &str)]| {
        let agent = agent(config, &[]);
        let secrets = deployed(&agent, file, &[], &StoredSecrets::default());
        check_complete(&project(file, &[]), &agent, &secrets)
            .err()
            .map(|error| error.to_string())
            .unwrap_or_default()
    };
    let open_telegram = "[model]\nprovider = \"demo\"\n[telegram]\nallow = \"anyone\"";
    assert_eq!(problem(DEMO, &[]), "", "a first deploy may come before the Slack app");
    assert!(problem(OPENAI, &[]).contains("needs OPENAI_API_KEY"));
    assert!(problem(DEMO, &[("SLACK_BOT_TOKEN", "b")]).starts_with("SLACK_SIGNING_SECRET is not set"));
    assert!(problem(DEMO, &[("SLACK_SIGNING_SECRET", "s")]).starts_with("SLACK_BOT_TOKEN is not set"));
    let oauth = [("SLACK_SIGNING_SECRET", "s"), ("SLACK_CLIENT_ID", "i"), ("SLACK_CLIENT_SECRET", "c")];
    assert_eq!(problem(DEMO, &oauth), "");
    assert!(problem(DEMO, &oauth[..2]).starts_with("SLACK_CLIENT_SECRET is not set"));
    assert!(problem(DEMO, &[("TELEGRAM_BOT_TOKEN", "t")]).contains("[telegram] allow"));
    assert_eq!(problem(open_telegram, &[("TELEGRAM_BOT_TOKEN", "t")]), "");
    let odd = [("TELEGRAM_BOT_TOKEN", "t"), ("TELEGRAM_WEBHOOK_SECRET", "a+b")];
    assert!(problem(open_telegram, &odd).starts_with("Telegram takes only"));
    for base in ["SLACK_API_BASE_URL", "SLACK_FILES_BASE_URL", "TELEGRAM_API_BASE_URL"] {
        assert!(problem(DEMO, &[(base, "http://proxy.example/")]).starts_with(base));
    }
    assert!(problem(DEMO, &[("BUNDLE", &"x".repeat(70_000))]).contains("turn function's secrets are over"));
}

#[test]
fn an_unset_that_does_less_than_it_seems_to_is_pointed_out() {
    let agent = agent(DEMO, &[]);
    let stored = deployed(&agent, &[("OLD", "1"), ("KEPT", "2")], &[], &StoredSecrets::default());
    let unset = ["OLD", "old", "KEPT"].map(String::from);

    let notes = SecretChanges::of(&project(&[("KEPT", "2")], &[]), &agent, &unset).unwrap().notes(&stored);

    let [mistyped, returning] = &notes[..] else { panic!("{notes:?}") };
    assert!(mistyped.starts_with("old is not stored") && returning.starts_with("KEPT is still in .env"));
}

#[test]
fn each_bot_is_announced_with_what_keeps_it_from_working() {
    let agent = agent("[model]\nprovider = \"demo\"\n[slack]\nendpoints = [\"support\"]", &[]);
    let announced = |secrets: &[(&str, &str)]| {
        let (secrets, base) = (values(secrets), "https://x.example/".parse().unwrap());
        Bot::all(&agent, &secrets).flat_map(|bot| bot.announcement(&base)).collect::<Vec<_>>()
    };
    let secrets = [
        ("SLACK_SIGNING_SECRET_SUPPORT", "s"),
        ("SLACK_CLIENT_ID_SUPPORT", "i"),
        ("SLACK_ALLOWED_WORKSPACES", "anyone"),
        ("SLACK_ALLOWED_WORKSPACES_SUPPORT", "T0ACME"),
    ];
    let open = [
        "Request URL: https://x.example/slack",
        "Slack is off until SLACK_SIGNING_SECRET and SLACK_BOT_TOKEN are in .env and you deploy again.",
        "Request URL of support: https://x.example/slack/support",
        "Install link of support: https://x.example/oauth/slack/support",
    ];
    assert_eq!(announced(&secrets), open);
    let closed = announced(&secrets[..3]).pop().unwrap();
    assert!(
        closed.contains("no workspace may install the app: set SLACK_ALLOWED_WORKSPACES_SUPPORT"),
        "{closed}"
    );
    assert!(announced(&[])[3].starts_with("The bot support is off until SLACK_SIGNING_SECRET_SUPPORT"));
}

#[test]
fn a_schedule_becomes_a_resource_for_each_of_its_expressions() {
    let schedule = "---\ncron: 30 8 1 * MON\ntimezone: Europe/London\nchannel_id: C012345678\n---\nGo.";
    let template = template_of("", &[("schedules/stand-up.md", schedule)]);

    let resources = template["Resources"].as_object().unwrap();
    let schedules: Vec<_> =
        resources.iter().filter(|(_, it)| it["Type"] == "AWS::Scheduler::Schedule").collect();
    assert_eq!(schedules.len(), 2, "EventBridge takes one day field at a time");
    for (id, schedule) in schedules {
        assert!(id.bytes().all(|byte| byte.is_ascii_alphanumeric()));
        assert_eq!(schedule["Properties"]["ScheduleExpressionTimezone"], "Europe/London");
        let input = wire::decode(schedule["Properties"]["Target"]["Input"].as_str().unwrap()).unwrap();
        let Intake::Schedule { name, due } = input else { panic!("{input:?}") };
        assert_eq!([name, due], ["stand-up", "<aws.scheduler.scheduled-time>"]);
    }
}

#[test]
fn every_function_is_pointed_at_its_own_code() {
    let mut template = StackTemplate::for_agent(&agent(DEMO, &[]));
    Function::ALL.into_iter().for_each(|function| template.set_code(function, function.name()));
    let template: Value = serde_json::from_str(&template.to_json()).unwrap();
    let code = |name| template["Resources"][format!("{name}Function")]["Properties"]["CodeUri"].clone();
    assert_eq!(
        json!(["Ingress", "Admit", "Run", "Sandbox", "Delivery"].map(code)),
        json!(["ingress", "turn", "turn", "sandbox", "delivery"])
    );
}

#[test]
fn a_wrong_parameter_is_refused_with_what_would_do() {
    let template = StackTemplate::for_agent(&agent(DEMO, &[]));
    let check = |name: &str, value: &str| template.check_parameters(&[(name.into(), value.into())]);
    assert_eq!(check("runmemorymb", "1024").unwrap(), values(&[("RunMemoryMB", "1024")]));
    assert!(check("LogRetentionDays", "7").is_ok());
    let refusals = [
        ("Email", "a@example.com", "AlarmEmail"),
        ("RunMemoryMB", "1GB", "to 10240"),
        ("LogLevel", "trace", "info, debug"),
        ("Architecture", "x86_64", "--arch"),
    ];
    for (name, value, fix) in refusals {
        assert!(check(name, value).unwrap_err().to_string().contains(fix), "{name}");
    }
}

#[test]
fn a_subagent_or_a_fallback_on_bedrock_lets_the_stack_call_it() {
    let helper = [
        ("subagents/helper/agent.toml", "description = \"Helps.\"\n[model]\nprovider = \"bedrock\""),
        ("subagents/helper/instructions.md", "Help."),
    ];
    let bedrock = |agent| derived_parameters(&agent, Architecture::Arm64, false)["Bedrock"].clone();
    let fallback = agent("[model]\nprovider = \"demo\"\n[model.fallback]\nprovider = \"bedrock\"", &[]);
    assert_eq!([agent(DEMO, &[]), agent(DEMO, &helper), fallback].map(bedrock), ["false", "true", "true"]);
}

fn write(dir: &Path, path: &str, content: impl AsRef<[u8]>) {
    fs::create_dir_all(dir.join(path).parent().unwrap()).unwrap();
    fs::write(dir.join(path), content).unwrap();
}

fn elf(machine: u8) -> Vec<u8> {
    [b"\x7fELF".as_slice(), &[0; 14], &[machine, 0]].concat()
}

fn built_project() -> TempDir {
    let dir = TempDir::new().unwrap();
    for path in ["ingress", "turn/bootstrap", "delivery", "sandbox"] {
        write(dir.path(), path, elf(0xb7));
    }
    for path in
        ["agent.toml", "skills/a/SKILL.md", ".env", "skills/a/.env", "skills/.git/config", "notes.txt"]
    {
        write(dir.path(), &format!("agent/{path}"), path);
    }
    dir
}

fn pack(dir: &TempDir) -> anyhow::Result<Archives> {
    Archives::pack(dir.path(), &dir.path().join("agent"), &agent(DEMO, &[]))
}

#[test]
fn an_archive_has_the_agent_without_hidden_files_and_is_the_same_each_time() {
    let dir = built_project();
    let archives = pack(&dir).unwrap();
    assert_eq!(archives.architecture, Architecture::Arm64);
    assert!(archives.zips == pack(&dir).unwrap().zips);

    for (function, zip) in archives.zips {
        let mut zip = zip::ZipArchive::new(Cursor::new(zip)).unwrap();
        let expected = ["bootstrap", "agent/agent.toml", "agent/skills/a/SKILL.md"];
        let expected = if [Function::Ingress, Function::Sandbox].contains(&function) {
            &expected[..1]
        } else {
            &expected
        };
        assert_eq!(zip.len(), expected.len());
        for name in expected {
            let (mut file, mut content) = (zip.by_name(name).unwrap(), Vec::new());
            assert!(file.read_to_end(&mut content).unwrap() > 0);
            assert_eq!(file.unix_mode().unwrap() & 0o777, if *name == "bootstrap" { 0o755 } else { 0o644 });
        }
    }
}

#[test]
fn an_openapi_description_travels_once_and_only_with_the_turn_function() {
    let (dir, description) = (built_project(), r#"{"swagger": "2.0", "paths": {"/": {"get": {}}}}"#);
    let settings = "model.provider = 'demo'\n\
        connections.a = { url = 'https://a.example.com', openapi = 'apis/a.json' }\n\
        connections.b = { url = 'https://b.example.com', openapi = './apis/a.json' }";
    let agent = agent(settings, &[("apis/a.json", description)]);
    for (function, zip) in Archives::pack(dir.path(), &dir.path().join("agent"), &agent).unwrap().zips {
        let mut zip = zip::ZipArchive::new(Cursor::new(zip)).unwrap();
        assert_eq!(zip.by_name("agent/apis/a.json").is_ok(), function == Function::Turn);
    }
}

#[test]
fn binaries_that_lambda_could_not_run_are_refused() {
    for (content, problem) in
        [(elf(0x3e), "different processors"), (b"\xcf\xfa\xed\xfe".into(), "not a Linux binary")]
    {
        let dir = built_project();
        write(dir.path(), "delivery", content);
        let error = pack(&dir).err().unwrap();
        assert!(error.to_string().contains(problem), "{error}");
    }
}

#[test]
fn a_new_project_depends_on_the_source_that_the_command_was_installed_from() {
    let (dir, version) = (TempDir::new().unwrap(), env!("CARGO_PKG_VERSION"));
    let dependency = |source: &str, library: &Path| {
        let record = format!(
            "[v1]\n\"other 1.0.0 (git+https://x.example/o#1)\" = []\n\"threadline {version} ({source})\" = []"
        );
        Source::choose(Some(&record), library).fill("{{source}}\n{{patches}}\n")
    };
    let git = dependency("git+https://x.example/t.git?branch=main#abc123", dir.path());
    assert_eq!(git, "git = \"https://x.example/t.git\", rev = \"abc123\"\n");
    assert_eq!(
        dependency("registry+https://x.example/index", dir.path()),
        format!("version = \"={version}\"\n")
    );
    assert_eq!(Source::choose(None, &dir.path().join("gone")), Source::Registry);

    let [library, sibling] =
        ["threadline", "threadline-turn"].map(|name| dir.path().join(format!("{name}-{version}")));
    [&library, &sibling].into_iter().for_each(|dir| fs::create_dir(dir).unwrap());
    let packaged: toml::Table = dependency("path+file:///x", &library).parse().unwrap();
    assert_eq!(packaged["path"].as_str(), library.to_str());
    assert_eq!(packaged["patch"]["crates-io"].as_table().unwrap().len(), 1);
    assert_eq!(packaged["patch"]["crates-io"]["threadline-turn"]["path"].as_str(), sibling.to_str());
}

#[test]
fn any_name_gives_a_package_and_a_stack() {
    let packages = ["My Bot", "2nd", "turn", "type", "Threadline", "日本", ""].map(package_name);
    assert_eq!(
        packages,
        ["my-bot", "agent-2nd", "agent-turn", "agent-type", "agent-threadline", "agent", "agent"]
    );
    assert_eq!(
        ["Ops Bot!", "Threadline", "?"].map(default_stack_name),
        ["threadline-ops-bot", "threadline", "threadline"]
    );
    assert_ne!(default_stack_name("助手"), default_stack_name("秘書"));
    assert!(default_stack_name(&"long ".repeat(30)).len() <= 55);
}

#[test]
fn a_request_url_and_its_base_give_the_same_manifest() {
    for url in ["https://x.example", "https://x.example/slack/", "https://x.example/slack/support?x"] {
        let base = crate::manifest::base_of(&url.parse().unwrap(), Some("support")).unwrap();
        assert_eq!(base.as_str(), "https://x.example/");
    }
}

#[test]
fn foreign_text_cannot_steer_the_terminal() {
    assert_eq!(one_line("a\x1b[2J\r\n  b\u{9b}c\x07"), "a [2J b c");
}

#[test]
fn an_authors_own_names_reach_the_turn_function_however_like_a_channels_they_are() {
    let tool =
        "description = 'Searches.'\nurl = 'https://x.example/'\n[headers]\nA = '${SLACK_MCP_CLIENT_SECRET}'";
    let agent = agent(DEMO, &[("tools/search.toml", tool)]);
    let file = [("TELEGRAM_CHAT_ID", "1"), ("SLACK_CONFIG_TOKEN", "the operator's")];
    let project = project(&file, &[("SLACK_MCP_CLIENT_SECRET", "mine")]);

    let secrets = SecretChanges::of(&project, &agent, &[]).unwrap().applied_to(&StoredSecrets::default());

    let names = ["SLACK_MCP_CLIENT_SECRET", "TELEGRAM_CHAT_ID", ENCRYPTION_KEY];
    assert!(secrets.of(Function::Turn).keys().eq(names) && secrets.all().keys().eq(names));
}

#[test]
fn the_runs_at_once_fit_the_accounts_quota_unless_the_operator_chose() {
    let fitted = |quota, chosen: &[(&str, &str)]| {
        let (mut template, chosen) = (StackTemplate::for_agent(&agent(DEMO, &[])), values(chosen));
        let note = fit_concurrency(&mut template, &chosen, Quota(quota));
        (template.parameters(&chosen)["RunConcurrency"].clone(), note.unwrap_or_default())
    };
    assert_eq!([0, 10, 50, 1000, 20_000].map(|quota| fitted(quota, &[]).0), ["2", "3", "20", "400", "500"]);
    assert!(fitted(10, &[]).1.contains("Service Quotas") && fitted(1000, &[]).1.is_empty());
    assert_eq!(fitted(1000, &[("RunConcurrency", "7")]), ("7".into(), String::new()));
    let (runs, note) = fitted(10, &[("RunConcurrency", "50")]);
    assert!(runs == "50" && note.contains("--parameter RunConcurrency=3"), "{note}");
}

#[test]
fn binaries_without_the_sandbox_are_refused_with_the_step_that_adds_it() {
    let dir = built_project();
    fs::remove_file(dir.path().join("sandbox")).unwrap();
    let error = pack(&dir).err().unwrap();
    assert!(error.to_string().contains("--bin sandbox"), "{error}");
}

#[test]
fn ingress_is_given_each_webhooks_secret_for_as_long_as_the_webhook_exists() {
    let pager = agent(DEMO, &[("webhooks/pager.md", "---\nsecret: ${PAGER}\nchannel_id: C1\n---\nTriage.")]);
    let setting = |secrets: &StoredSecrets| secrets.get("THREADLINE_WEBHOOK_PAGER").map(str::to_owned);
    let first = deployed(&pager, &[("PAGER", "one")], &[], &StoredSecrets::default());
    assert!(first.json_of(Function::Ingress).contains("bearer one"));
    assert_eq!(setting(&deployed(&pager, &[], &[], &first)).unwrap(), "bearer one");
    assert_eq!(setting(&deployed(&pager, &[("PAGER", "two")], &[], &first)).unwrap(), "bearer two");
    assert_eq!(setting(&deployed(&agent(DEMO, &[]), &[], &[], &first)), None);
}

#[test]
fn only_an_agent_that_holds_large_data_pays_for_more_memory() {
    let memory = |config, files: &[_]| {
        let template = StackTemplate::for_agent(&agent(config, files));
        template.parameters(&Values::new())["RunMemoryMB"].clone()
    };
    let librarian = [
        ("subagents/a/agent.toml", "description = 'Knows.'"),
        ("subagents/a/instructions.md", "Know."),
        ("subagents/a/knowledge/a.md", "A"),
    ];
    let machine = "[model]\nprovider = 'demo'\n[sandbox]\nbackend = 'machine'";
    let memories = [memory(DEMO, &[]), memory(machine, &[]), memory(DEMO, &librarian)];
    assert_eq!(memories, ["192", "256", "256"]);
}
