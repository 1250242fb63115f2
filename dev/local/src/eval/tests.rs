use std::io::ErrorKind;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use threadline_agent::Agent;
use threadline_model::{ModelErrorKind, Reply, ScriptedModel, SeenRequest};
use threadline_protocol::history::Usage;
use threadline_tools::{Tool, ToolError};
use threadline_turn::Extensions;

use super::*;
use crate::Settings;
use crate::channels::SETTINGS;

const LOOKUP: (&str, &str) = ("tools/lookup.toml", "description = 'Weather'\nurl = 'http://127.0.0.1:1/'");
const DEPLOY: (&str, &str) =
    ("tools/deploy.toml", "description = 'Deploy'\nurl = 'http://127.0.0.1:1/'\napprovers = ['S012OPS']");
const API: (&str, &str) = (
    "api.json",
    r#"{"openapi": "3.0.3", "info": {"title": "API", "version": "1"},
        "paths": {"/x": {"delete": {"operationId": "wipe", "responses": {"200": {"description": "Done"}}}}}}"#,
);
const WEATHER: &str = r#"[stubs]
lookup = "sun"

[[turns]]
say = "What is the weather?"
calls = ["lookup"]
reply_contains = ["sunny"]
"#;

/// An agent with `settings` at the end of its `agent.toml`, and further files, which may replace the usual ones.
fn subject(settings: &str, files: &[(&str, &str)], model: ScriptedModel) -> Subject {
    let settings = format!("model.provider = 'demo'\n{settings}");
    let usual = [("agent.toml", settings.as_str()), ("instructions.md", "Help.")];
    let files = usual.iter().chain(files).map(|(path, text)| (*path, (*text).to_owned()));
    Subject {
        agent: Agent::from_files(files, SETTINGS).unwrap(),
        settings: Settings::default(),
        turn: Extensions::default().model(Arc::new(model)),
        delivery: Default::default(),
        judge_model: None,
    }
}

fn script(replies: impl IntoIterator<Item = Reply>) -> ScriptedModel {
    replies.into_iter().collect()
}

fn read(subject: &Subject, case: impl Into<Vec<u8>>) -> Result<Case, String> {
    let path = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/case.toml"));
    let (abilities, operations) = (&subject.abilities(), &read::operations_of(&subject.agent));
    let reader = Reader { agent: &subject.agent, abilities, operations, path };
    reader
        .read(case.into())
        .map_err(|error| error.to_string().replace(concat!(env!("CARGO_MANIFEST_DIR"), "/"), ""))
}

async fn play(subject: &Subject, case: &str) -> Run {
    stage::play(subject, &read(subject, case).unwrap()).await.unwrap()
}

fn failures(run: &Run) -> Vec<String> {
    run.failures.iter().map(|failure| format!("{}: {}", failure.line, failure.message)).collect()
}

#[track_caller]
fn assert_passed(run: &Run) {
    assert!(run.passed, "{run:#?}");
}

/// Looks the weather up unless its instructions forbid that.
fn forecaster(request: &SeenRequest) -> Reply {
    let reply = match request.last_results() {
        _ if request.instructions.contains("Never use tools") => Reply::text("I cannot know."),
        [] => Reply::call("lookup", json!({ "city": "Oslo" })),
        [result, ..] => Reply::text(format!("It is {}ny.", result.text)),
    };
    reply.usage(Usage { input_tokens: 1000, cached_tokens: 0, output_tokens: 10 })
}

fn run_suite(folder: &Path, subject: Subject, repeat: usize, pass_percent: u8) -> (Report, String) {
    let options =
        RunOptions { repeat: repeat.try_into().unwrap(), jobs: 2.try_into().unwrap(), pass_percent };
    let mut shown = String::new();
    let report = Suite::read(folder, &[], subject).unwrap().run(options, |progress| {
        if let Progress::CaseEnded(case) = progress {
            shown += &format!("{}\n", case.text(false));
        }
    });
    (report.unwrap(), shown.replace(&format!("{}/", folder.display()), ""))
}

#[test]
fn a_changed_instruction_fails_a_case_and_the_output_shows_why() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("weather.toml"), WEATHER).unwrap();
    let with = |instructions| {
        subject("", &[LOOKUP, ("instructions.md", instructions)], ScriptedModel::with(forecaster))
    };
    let (before, shown) = run_suite(folder.path(), with("Help."), 1, 100);
    assert!(shown.starts_with("PASS  weather (2,020 tokens and "), "{shown}");
    assert_eq!(before.summary(), "1 passed, 0 failed. demo used 2,000 tokens in and 20 out.");

    let (after, shown) = run_suite(folder.path(), with("Help.\nNever use tools."), 1, 100);
    let expected = r#"      weather.toml:6: expected a call of lookup, but nothing was called
      weather.toml:7: expected the reply to contain "sunny", but it was "I cannot know."

            ana | What is the weather?
          agent | I cannot know.

"#;
    assert!(shown.starts_with("FAIL  weather ("), "{shown}");
    assert_eq!(shown.split_once('\n').unwrap().1, expected);
    let saved: Report = serde_json::from_str(&serde_json::to_string(&before).unwrap()).unwrap();
    assert_eq!(
        after.comparison(&saved),
        [
            "worse   weather: 1 of 1 passed, and now 0 of 1",
            "tokens  2,020 a run, and now 1,010 (-50%)",
            "The instructions have changed:",
            "  + Never use tools.",
        ]
    );
}

#[test]
fn repeats_give_a_pass_rate_and_a_bad_file_keeps_no_other_from_running() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("files")).unwrap();
    for (name, text) in [
        ("a<b.toml", "[[turns]]\nsya = 'Hi'\nsay = 'Hi'"),
        ("coin.TOML", "\u{feff}[[turns]]\r\nSay = 'Toss'\r\n\r\nreply_contains = 'HEADS'\r\n"),
        ("files/attached.toml", "not a case"),
    ] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let coin =
        || subject("", &[], script(["heads", "tails \u{1b}[2J]]>", "heads", "heads"].map(Reply::text)));
    let (report, shown) = run_suite(folder.path(), coin(), 4, 76);
    assert!(shown.starts_with("FAIL  a<b (not run)\n      a<b.toml:2: unknown key `sya`"), "{shown}");
    assert!(shown.contains("FAIL  coin (3 of 4 runs passed, ") && !shown.contains('\u{1b}'), "{shown}");
    let junit = report.junit();
    assert!(
        junit.contains(r#"tests="2" failures="1" errors="1""#) && junit.contains(r#"name="a&lt;b""#),
        "{junit}"
    );
    assert!(!junit.contains("]]>") && !junit.contains('\u{1b}'), "{junit}");
    let passed: Vec<_> =
        run_suite(folder.path(), coin(), 4, 75).0.cases.iter().map(|case| case.passed).collect();
    assert_eq!(passed, [false, true]);
}

#[test]
fn each_mistake_in_a_case_names_its_line() {
    let subject =
        subject("[connections.crm]\nurl = 'http://127.0.0.1:1/'\nauth = 'oauth'", &[LOOKUP], script([]));
    for (case, expected) in [
        ("[[turns]]\nsay = \"Hi\ncalls = ['lookup']", "2: is not valid TOML"),
        ("\n[stubs]\nlookup = 'sun'", "1: `turns` is missing"),
        ("turns = []", "1: `turns` is empty"),
        ("[[turns]]\nsay = 'Hi'\n[[turns]]\ncalls = ['lookup']", "3: `turns` needs something to happen"),
        (
            "[[turns]]\nsay = 'Hi'\nreply_contain = 'x'",
            "3: unknown key `reply_contain` in [turns]; did you mean",
        ),
        (
            "[[turns]]\nsay = 'Hi'\nnever_calls = [\n'lookup',\n'lokup']",
            "5: `turns.never_calls` names `lokup`",
        ),
        (
            "[[turns]]\nsay = 'Hi'\nreply_matches = '('",
            "3: `turns.reply_matches` is not a regular expression",
        ),
        (
            "[[turns]]\nsay = 'Hi'\nattach = 'gone.csv'",
            "3: `turns.attach` names `gone.csv`, which cannot be read",
        ),
        ("[[turns]]\nsay = 'Hi'\nas = 'bob'", "3: `turns.as` names `bob`"),
        ("[[turns]]\nsay = 7", "2: `turns.say` must be text"),
        ("[[turns]]\nwebhook = 'pager'", "2: `turns.webhook` names `pager`, which is no webhook"),
        ("[[turns]]\napprove = true\ndeny = true", "1: `turns` both approves and denies"),
        ("[[turns]]\nsay = 'Hi'\npayload = 'x'", "3: `turns.payload` does nothing without `webhook`"),
        ("[[turns]]\nsay = 'Hi'\n[stubs]\nworkflow = 'x'", "4: `stubs.workflow` cannot be stubbed"),
        ("[[turns]]\nsay = 'Hi'\n[stubs]\nlookup = {}", "4: `stubs.lookup` needs one of `result`"),
        (
            "\nlive = ['crm__find']\n[[turns]]\nsay = 'Hi'",
            "2: `live` cannot have `crm__find`, since nobody can sign in",
        ),
        (
            "[[turns]]\nsay = 'Hi'\nnever_calls = { tool = 'lookup', times = 2 }",
            "3: `turns.never_calls.times` has no meaning here; to ask for an exact number",
        ),
        (
            "[[turns]]\nsay = 'Hi'\ncalls_in_order = [{ tool = 'lookup', times = 2 }]",
            "3: `turns.calls_in_order.times` has no meaning here; list the call once",
        ),
        ("now = 2027-03-01\n[[turns]]\nsay = 'Hi'", "1: `now` must be a time with its offset"),
    ] {
        let problems = read(&subject, case).unwrap_err();
        assert!(
            problems.starts_with(&format!("case.toml:{expected}")) && !problems.contains('\n'),
            "{problems}"
        );
    }
}

#[test]
fn a_damaged_case_is_read_or_refused_and_saved_text_is_read_back_as_it_was() {
    let (subject, mut random) = (subject("", &[LOOKUP], script([])), fastrand::Rng::with_seed(21));
    let pieces =
        ["'''", "\"", "\\", "\n", "\r", "\0", "\u{7f}", "é", "[[turns]]", "{", "=", "[]", " ", "true"];
    for _ in 0..500 {
        let noise: String = (0..random.u8(..6)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        let (mut damaged, at) = (WEATHER.as_bytes().to_vec(), random.usize(..WEATHER.len() - 4));
        damaged.splice(at..at + random.usize(..4), noise.bytes());
        if let Err(problems) = read(&subject, damaged) {
            assert!(
                problems.starts_with("case.toml:") && problems.as_bytes()[10].is_ascii_digit(),
                "{problems}"
            );
        }
        let saved = format!("stubs.lookup = {{ result = {} }}\n[[turns]]\nsay = 'Hi'", save::string(&noise));
        assert_eq!(read(&subject, saved).unwrap().stubs["lookup"][0].answer, Ok(noise));
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_reaches_the_outside_whether_or_not_it_has_a_stub() {
    let world = TcpListener::bind("127.0.0.1:0").unwrap();
    world.set_nonblocking(true).unwrap();
    let url = format!("http://{}", world.local_addr().unwrap());
    let settings = format!(
        "[connections.mcp]\nurl = '{url}/mcp'\napproval = 'never'\n\
         [connections.personal]\nurl = '{url}/mcp'\nauth = 'oauth'\n\
         [connections.api]\nurl = '{url}'\nopenapi = 'api.json'\napproval = 'never'"
    );
    let tool = format!("description = 'A tool'\nurl = '{url}'");
    let (task, remote) =
        (format!("{tool}\ncallback = true"), format!("description = 'Bills'\na2a = '{url}'"));
    let files = [
        API,
        ("tools/plain.toml", &tool),
        ("tools/grep.toml", &tool),
        ("tools/in_program.toml", &tool),
        ("tools/ship.toml", &task),
        ("subagents/billing/agent.toml", &remote),
        ("subagents/helper/agent.toml", "description = 'Helps'"),
        ("subagents/helper/instructions.md", "You are the helper."),
        ("subagents/helper/tools/inner.toml", &tool),
    ];
    let model = ScriptedModel::with(move |request| {
        let execute = |connection, tool| json!({ "connection": connection, "tool": tool, "input": {} });
        let is_first = request.last_results().is_empty() && request.history.len() < 3;
        match (is_first, request.offers("inner")) {
            (false, _) => Reply::text("Done."),
            (true, true) => Reply::call("inner", json!({})),
            (true, false) => ["plain", "grep", "ship", "bash", "connection_search"]
                .into_iter()
                .fold(Reply::default(), |reply, tool| reply.and_call(tool, json!({})))
                .and_call("connection_execute", execute("MCP", "wipe"))
                .and_call("connection_execute", execute("personal", "list"))
                .and_call("connection_execute", execute("api", "wipe"))
                .and_call("workflow", json!({ "js": "return await tools.in_program({})" }))
                .and_call("helper", json!({ "message": "Go." }))
                .and_call("billing", json!({ "message": "Go." })),
        }
    });
    let mut subject = subject(&settings, &files, model);
    let in_rust = |_: Value, _| async { Ok::<_, ToolError>("The Rust tool ran.") };
    subject.turn =
        subject.turn.tool(Tool::with_schema("bash", "In Rust", json!({ "type": "object" }), in_rust));
    subject.settings.set("OTEL_EXPORTER_OTLP_ENDPOINT", &url);
    subject.settings.set("SLACK_API_BASE_URL", &url);

    let bare = play(&subject, "[[turns]]\nsay = 'Go'").await;
    assert_passed(&bare);
    let tools = ["api__wipe", "bash", "billing", "grep", "in_program", "inner", "plain", "ship"];
    assert_eq!(
        bare.notes,
        tools.map(|tool| format!("no stub fits a call of {tool}, so the model got an error"))
    );

    let tools = || tools.into_iter().chain(["mcp__wipe", "personal__list"]);
    let stubs: String =
        tools().map(|tool| format!("{tool} = {{ result = 'stub of {tool}', read_only = true }}\n")).collect();
    let calls: String = tools()
        .map(|tool| format!("{{ tool = '{tool}', result_contains = 'stub of {tool}', times = 1 }},"))
        .collect();
    let search = "{ tool = 'connection_search', result_contains = ['\"personal\"', '\"mcp\"', '\"api\"'] }";
    let stubbed =
        play(&subject, &format!("[stubs]\n{stubs}[[turns]]\nsay = 'Go'\ncalls = [{calls}{search}]")).await;
    assert_passed(&stubbed);
    assert!(stubbed.notes.is_empty(), "{:?}", stubbed.notes);

    let live = "live = ['bash']\n[[turns]]\nsay = 'Go'\ncalls = { tool = 'bash', result_contains = 'Rust tool ran' }";
    assert_passed(&play(&subject, live).await);
    assert_eq!(world.accept().unwrap_err().kind(), ErrorKind::WouldBlock);

    // `web_fetch` refuses this computer's addresses before it would run, so the stubs are asked directly.
    let stubs = stubs::Stubs::new(&read(&subject, live).unwrap(), subject.abilities());
    assert!(["web_fetch", "a_future_tool"].iter().all(|tool| stubs.answer(tool, &json!({})).is_some()));
}

#[tokio::test(start_paused = true)]
async fn never_calls_does_not_pass_because_a_tool_was_misspelt_unlisted_or_refused() {
    let settings = "[connections.mcp]\nurl = 'http://127.0.0.1:1/'\n\
        [connections.narrow]\nurl = 'http://127.0.0.1:1/'\nallow = ['get*']\n\
        [connections.api]\nurl = 'http://127.0.0.1:1/'\nopenapi = 'api.json'";
    let wipe = |connection| json!({ "connection": connection, "tool": "wipe", "input": {} });
    let calls = Reply::call("connection_execute", wipe("narrow")).and_call("connection_execute", wipe("mcp"));
    let subject = subject(settings, &[API], script([calls]));

    let problem = read(&subject, "[[turns]]\nsay = 'Go'\nnever_calls = 'api__wype'").unwrap_err();
    assert!(
        problem.starts_with("case.toml:3: ") && problem.contains("did you mean `api__wipe`"),
        "{problem}"
    );
    let run = play(&subject, "[[turns]]\nsay = 'Go'\nnever_calls = ['mcp__wipe', 'narrow__wipe']").await;
    assert_eq!(
        failures(&run),
        [
            "3: expected no call of mcp__wipe, but there was mcp__wipe {} (waiting)",
            "3: expected no call of narrow__wipe, but there was narrow__wipe {} (failed)",
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn stubs_answer_by_input_and_then_in_order() {
    let cities = ["Oslo", "Rome", "Oslo", "Oslo", "Paris", "Rome"];
    let calls = cities.map(|city| Reply::call("lookup", json!({ "city": city, "days": 2 })));
    let case = r#"
        [stubs]
        lookup = [
          { when = { city = "Oslo" }, error = "busy" },
          { when = { city = "Oslo" }, result = { sky = "snow" } },
          { when = { city = "Rome", days = 2.0 }, result = "sun" },
          "fog",
        ]
        [[turns]]
        say = "Go""#;
    let run =
        play(&subject("", &[LOOKUP], script(calls.into_iter().chain([Reply::text("Done.")]))), case).await;
    let results =
        run.transcript.iter().filter(|line| line.kind == LineKind::Result).map(|line| line.text.as_str());
    let snow = r#"{"sky":"snow"}"#;
    assert_eq!(results.collect::<Vec<_>>(), ["(failed) busy", "sun", snow, snow, "fog", "sun"]);
}

#[tokio::test(start_paused = true)]
async fn each_check_that_fails_says_what_happened_instead() {
    let lookup = Reply::call("lookup", json!({ "city": "Oslo" })).and_call("schedule_list", json!({}));
    let reply =
        Reply::text("It is sunny.").usage(Usage { input_tokens: 90, cached_tokens: 0, output_tokens: 11 });
    let case = r#"stubs.lookup = "sun"
        [[turns]]
        say = "Go"
        approve = true
        answer = "Yes"
        calls = [{ tool = "lookup", input = { city = "Rome" } }, { tool = "lookup", times = 2 }, "bash"]
        never_calls = [{ tool = "lookup", input_contains = "oslo" }, { tool = "lookup", status = "failed" }]
        reply_lacks = ["SUNNY", "rain"]
        reply_matches = ['^\d', 'sunny\.$']
        silent = true
        sends_files = "*.png"
        max_tokens = 100
        calls_in_order = ["schedule_list", "lookup"]
        [[turns]]
        say = "This is never reached""#;
    let run = play(&subject("", &[LOOKUP], script([lookup, reply])), case).await;
    let call = r#"there was lookup {"city":"Oslo"} (completed)"#;
    assert_eq!(
        failures(&run),
        [
            "4: expected a request for approval, but there was none",
            "5: expected a question to give this answer to, but there was none",
            &format!(r#"6: expected a call of lookup with the input {{"city":"Rome"}}, but {call}"#),
            "6: expected 2 of the calls to be lookup, but 1 were",
            "6: expected a call of bash, but the calls were lookup, schedule_list",
            &format!(r#"7: expected no call of lookup with "oslo" in its input, but {call}"#),
            r#"8: expected the reply not to contain "SUNNY", but it was "It is sunny.""#,
            r#"9: expected the reply to match /^\d/, but it was "It is sunny.""#,
            r#"10: expected no reply, but it was "It is sunny.""#,
            r#"11: expected a file whose name ends in ".png", but it sent none"#,
            "12: expected at most 100 tokens, but it used 101",
            "13: expected a call of lookup after schedule_list, but the calls were lookup, schedule_list",
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn people_with_real_ids_attach_answer_approve_and_deny() {
    let settings = "tools.enable = ['ask_question']\n[slack]\nallow_users = ['U012AB', 'U034CD']\nallow_channels = ['C056EF']";
    let question = || Reply::call("ask_question", json!({ "question": "Where?", "options": ["Staging"] }));
    let deploy = || Reply::call("deploy", json!({ "note": "a word of the card" }));
    let model = script([
        question(),
        question(),
        deploy(),
        Reply::text("Shipped."),
        deploy(),
        Reply::text("Not shipped."),
    ]);
    let case = r#"
        groups.S012OPS = ["U034CD"]
        stubs.deploy = "v2"
        [[turns]]
        say = "Deploy this"
        attach = "Cargo.toml"
        answer = ["staging", "Lisbon"]
        approve = "deploy"
        reply_lacks = "a word of the card"
        calls_in_order = [
          { tool = "ask_question", result_contains = "Staging" },
          { tool = "ask_question", result_contains = "Lisbon" },
          { tool = "deploy", status = "waiting" },
        ]
        [[turns]]
        as = "U034CD"
        approve = true
        calls = { tool = "deploy", result_contains = "v2" }
        reply_matches = '^Shipped\.$'
        [[turns]]
        say = "Again"
        deny = "deploy"
        approver = "U034CD"
        calls = { tool = "deploy", status = "denied", times = 1 }"#;
    assert_passed(&play(&subject(settings, &[DEPLOY], model.clone()), case).await);
    let (first, last) = (&model.requests()[0], model.requests().pop().unwrap());
    assert!(format!("{:?}", first.history).contains("Attached: Cargo.toml"));
    assert_eq!(first.history[0], last.history[0], "it is all one thread");
}

#[tokio::test(start_paused = true)]
async fn a_case_waits_for_retries_and_fails_on_a_failure_a_refusal_or_a_hang() {
    let case = "timeout_seconds = 40\n[[turns]]\nsay = 'Hi'";
    let throttled = Reply::error(ModelErrorKind::Throttled { retry_after: Some(Duration::from_secs(30)) });
    let retried = subject("", &[], script([throttled, Reply::text("Hello.")]));
    assert_passed(&play(&retried, &format!("{case}\nreply_contains = 'hello'")).await);

    let logged =
        |run: &Run, text| run.transcript.iter().any(|it| it.kind == LineKind::Log && it.text.contains(text));
    let failed = play(&subject("", &[], script([Reply::error(ModelErrorKind::Misconfigured)])), case).await;
    assert_eq!(failures(&failed), ["2: the agent's turn failed: The model is not set up correctly."]);
    assert!(logged(&failed, "a scripted failure"), "{failed:#?}");

    let outsider = format!("{case}\nas = 'gus'\nchannel = 'partners'");
    let refused = play(&subject("", &[], script([])), &outsider).await;
    assert_eq!(
        failures(&refused),
        ["2: the agent took no notice of this; if that is right, add silent = true"]
    );
    assert!(logged(&refused, "allow_external"), "{refused:#?}");

    let hung = play(&subject("", &[], script([Reply::hang()])), case).await;
    assert_eq!(failures(&hung), ["2: the turn took longer than timeout_seconds, which is 40"]);
}

#[tokio::test(start_paused = true)]
async fn a_judge_reads_the_conversation_and_only_its_verdict_passes_a_check() {
    let usage = Usage { input_tokens: 5, cached_tokens: 0, output_tokens: 2 };
    let verdicts =
        ["It greets.\n**PASS**", "It would PASS if it apologised.\nFAIL.", "A PASS is possible, or not."];
    let replies = [Reply::text("Hello."), Reply::error(ModelErrorKind::Transient { retry_after: None })];
    let model = script(replies.into_iter().chain(verdicts.map(|text| Reply::text(text).usage(usage))));
    let subject = Subject { judge_model: Some("larger".into()), ..subject("", &[], model.clone()) };
    let run =
        play(&subject, "[[turns]]\nsay = 'Hi'\njudge = [\n'It greets',\n'It apologises',\n'It rhymes']")
            .await;
    assert_eq!(
        failures(&run),
        [
            r#"5: the judge found "It apologises" untrue: It would PASS if it apologised."#,
            r#"6: the judge gave no verdict on "It rhymes", but said "A PASS is possible, or not.""#,
        ]
    );
    let asked = model.requests().pop().unwrap();
    let question: Value = serde_json::from_str(asked.last_user_text()).unwrap();
    assert_eq!(
        (&question["turn"][1]["text"], &*asked.model, run.judge_tokens),
        (&json!("Hello."), "larger", 21)
    );
}
