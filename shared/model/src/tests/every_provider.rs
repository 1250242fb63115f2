//! What holds for all three protocols.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use proptest::prelude::*;
use serde_json::json;
use threadline_agent::{ModelConfig, Provider};
use threadline_ports::SecretMap;
use threadline_protocol::history::{Completion, Entry, Stop, ToolSpec, Usage};

use super::server::*;
use super::{Ask, Streamed, call, native, result, text, tool, user};
use crate::{ModelError, ModelErrorKind, check, connect};

const TRANSIENT: ModelErrorKind = ModelErrorKind::Transient { retry_after: None };
const THROTTLED: ModelErrorKind = ModelErrorKind::Throttled { retry_after: None };

async fn outcome(provider: Provider, answer: Answer) -> Result<Completion, ModelError> {
    Ask::hello().send(&*Server::start(provider, answer).await.model().await).await
}

#[tokio::test]
async fn text_and_calls_stream_in_and_usage_counts_the_whole_prompt() {
    for provider in PROVIDERS {
        let events = [
            words(provider, &["On ", "it."]),
            tool_call(provider, 1, "c1", &["{\"service\":", "\"api\"}"]),
            tool_call(provider, 2, "c2", &[]),
            ending(provider, "tool_use"),
        ];
        let server = Server::start(provider, Answer::stream(events.concat())).await;
        let (completion, streamed) = Ask::hello().watch(&*server.model().await).await;
        let parts = vec![
            text("On it."),
            call("c1", "deploy", json!({"service": "api"})),
            call("c2", "deploy", json!({})),
        ];
        let usage = Usage { input_tokens: 100, cached_tokens: 70, output_tokens: 5 };
        assert_eq!(completion.unwrap(), Completion { parts, stop: Stop::Done, usage }, "{provider:?}");
        assert_eq!(streamed, Streamed { reasoning: String::new(), text: "On it.".into(), calls: 2 });
    }
}

#[tokio::test]
async fn a_call_cut_off_by_the_output_limit_is_malformed_and_the_one_before_it_is_not() {
    for provider in PROVIDERS {
        for cut in [&["{\"service\": \"a"][..], &[]] {
            let events = [
                tool_call(provider, 0, "c1", &["{}"]),
                tool_call(provider, 1, "c2", cut),
                ending(provider, "max_tokens"),
            ];
            let completion = outcome(provider, Answer::stream(events.concat())).await.unwrap();
            let calls: Vec<_> = completion.calls().map(|call| (call.malformed, call.input.clone())).collect();
            assert_eq!(
                (completion.stop, calls),
                (Stop::OutputLimit, vec![(false, json!({})), (true, json!({}))])
            );
        }
    }
}

#[tokio::test]
async fn arguments_that_are_no_json_object_are_malformed() {
    for provider in PROVIDERS {
        for arguments in ["{service: api}", "[1]", "\"api\"", "{}}"] {
            let events = [tool_call(provider, 0, "c1", &[arguments]), ending(provider, "tool_use")];
            let completion = outcome(provider, Answer::stream(events.concat())).await.unwrap();
            assert!(completion.calls().next().unwrap().malformed, "{provider:?} {arguments}");
        }
    }
}

#[tokio::test]
async fn a_blank_reply_has_no_parts_and_a_filtered_one_is_its_own_case() {
    for provider in PROVIDERS {
        let blank = outcome(provider, Answer::stream(whole(provider, &[" ", "\n"]))).await.unwrap();
        assert_eq!((blank.parts, blank.stop), (vec![], Stop::Done));
        assert_eq!(
            outcome(provider, Answer::stream(ending(provider, "refusal"))).await.unwrap().stop,
            Stop::Filtered
        );
    }
}

#[tokio::test]
async fn a_stream_that_ends_early_breaks_or_stalls_is_transient() {
    for provider in PROVIDERS {
        for end in [End::Clean, End::Break, End::Stall, End::Mute] {
            let mut server =
                Server::start(provider, Answer::stream(words(provider, &["Half"])).ending(end)).await;
            server.config.stall_timeout = Duration::from_millis(50);
            let error = Ask::hello().send(&*server.model().await).await.unwrap_err();
            assert_eq!(error.kind, TRANSIENT, "{provider:?} {end:?}");
        }
    }
}

#[tokio::test]
async fn a_stream_cut_inside_an_event_is_transient() {
    for provider in PROVIDERS {
        let mut events = words(provider, &["One", "Two"]);
        let last = events.pop().unwrap();
        events.push(last.slice(..last.len() - 12));
        assert_eq!(outcome(provider, Answer::stream(events)).await.unwrap_err().kind, TRANSIENT);
    }
}

#[tokio::test]
async fn an_overload_in_mid_stream_is_a_throttle_and_names_its_code() {
    let error = json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}});
    let cases = [
        (Provider::OpenAi, data(error.clone()), "overloaded_error"),
        (Provider::Anthropic, named(error), "overloaded_error"),
        (
            Provider::Bedrock,
            frame("exception", "throttlingException", json!({"message": "Wait"})),
            "throttlingException",
        ),
    ];
    for (provider, event, code) in cases {
        let events = [words(provider, &["Half"]), vec![event], ending(provider, "end_turn")];
        let error = outcome(provider, Answer::stream(events.concat())).await.unwrap_err();
        assert_eq!(error.kind, THROTTLED);
        assert!(error.detail.contains(code), "{error}");
    }
}

#[tokio::test]
async fn a_whole_answer_is_kept_when_the_connection_then_drops_or_stays_open() {
    for provider in PROVIDERS {
        for end in [End::Break, End::Stall] {
            let mut events = whole(provider, &["Whole"]);
            if matches!(end, End::Break) {
                events.pop();
            }
            assert_eq!(
                outcome(provider, Answer::stream(events).ending(end)).await.unwrap().parts,
                [text("Whole")]
            );
        }
    }
}

#[tokio::test]
async fn overflow_refusal_and_misconfiguration_are_told_apart() {
    use ModelErrorKind::{ContextOverflow, Filtered, Misconfigured, OutOfCredit, Refused};
    let error = |code: &str, message: &str| json!({"error": {"code": code, "message": message}});
    let cases = [
        (400, error("context_length_exceeded", "Too much."), ContextOverflow),
        (400, error("invalid_request_error", "prompt is too long: 9 tokens > 8 maximum"), ContextOverflow),
        (400, json!({"error": {"code": 400, "type": "exceed_context_size_error"}}), ContextOverflow),
        (400, json!({"message": "Input is too long for requested model."}), ContextOverflow),
        (413, json!("Payload Too Large"), ContextOverflow),
        (400, error("invalid_request_error", "Invalid `signature` in `thinking` block"), Refused),
        (400, json!({"message": "The provided model identifier is invalid."}), Misconfigured),
        (400, error("invalid_request_error", "Your credit balance is too low"), OutOfCredit),
        (400, error("invalid_request_error", "To use function tools, use /v1/responses"), Misconfigured),
        (429, error("insufficient_quota", "Check your plan."), OutOfCredit),
        (
            400,
            error("invalid_request_error", "You have reached your specified API usage limits."),
            OutOfCredit,
        ),
        (400, json!({"message": "You have reached your specified workspace API usage limits."}), OutOfCredit),
        (429, json!({"error": {"details": {"error_code": "enforced_spend_limit_reached"}}}), OutOfCredit),
        (429, error("project_spend_limit_exceeded", ""), OutOfCredit),
        (402, json!(null), OutOfCredit),
        (400, error("content_filter", "The prompt triggered the content management policy."), Filtered),
        (429, error("rate_limit_exceeded", "Request too large for gpt on tokens per min"), ContextOverflow),
        (401, error("authentication_error", "Bad key"), Misconfigured),
        (404, json!({"error": "model 'x' not found"}), Misconfigured),
        (307, json!(null), Misconfigured),
        (429, json!({"message": "Too many input tokens, please wait."}), THROTTLED),
        (500, json!(null), TRANSIENT),
        (529, error("overloaded_error", "Overloaded"), THROTTLED),
    ];
    for provider in PROVIDERS {
        for (status, body, kind) in cases.clone() {
            let error = outcome(provider, Answer::json(status, body.clone())).await.unwrap_err();
            assert_eq!(error.kind, kind, "{body}");
            assert!(error.detail.contains(&status.to_string()));
        }
    }
}

#[tokio::test]
async fn a_rate_limit_carries_its_delay() {
    let cases = [
        ("retry-after", "30", Some(30_000)),
        ("retry-after-ms", "250", Some(250)),
        ("retry-after", "-1", None),
    ];
    for (name, value, millis) in cases {
        let error =
            outcome(Provider::OpenAi, Answer::json(429, json!({})).header(name, value)).await.unwrap_err();
        assert_eq!(error.kind, ModelErrorKind::Throttled { retry_after: millis.map(Duration::from_millis) });
    }
}

#[tokio::test]
async fn an_error_keeps_its_cause_and_loses_the_key_and_the_conversation() {
    for provider in PROVIDERS {
        let message = format!("Field rejected: 'merger with Initech' for {KEY}");
        let server = Server::start(provider, Answer::json(400, json!({"message": message}))).await;
        let error =
            Ask::new([user("Plan the merger with Initech")]).send(&*server.model().await).await.unwrap_err();
        assert_eq!(error.detail, "the provider answered 400: Field rejected: '… with …' for …");
    }
}

#[tokio::test]
async fn an_error_keeps_the_words_that_explain_it_though_the_conversation_has_them_too() {
    let thinking = native("anthropic", json!({"type": "thinking", "signature": "s"}));
    let said =
        "Is this image invalid? Block the content of messages with my signature. The code is swordfish.";
    let ask = Ask::new([user(said), Entry::Assistant(vec![thinking, text("No.")]), user("Sure?")]);
    for (message, logged) in [
        ("messages.1.content.0: Invalid `signature` in `thinking` block", None),
        ("Invalid image_url", None),
        ("Bad word: Swordfish", Some("Bad word: …")),
        ("Near 'block the content of messages'", Some("Near '… … … … …'")),
    ] {
        let server = Server::start(Provider::Anthropic, Answer::json(400, json!({"message": message}))).await;
        let error = ask.send(&*server.model().await).await.unwrap_err();
        assert_eq!(error.detail, format!("the provider answered 400: {}", logged.unwrap_or(message)));
    }
}

#[tokio::test]
async fn an_error_that_quotes_a_message_is_not_judged_by_the_quotation() {
    let said = "why is my credit balance too low";
    let server =
        Server::start(Provider::OpenAi, Answer::json(400, json!({"error": format!("Bad: {said}")}))).await;
    let error = Ask::new([user(said)]).send(&*server.model().await).await.unwrap_err();
    assert_eq!(error.kind, ModelErrorKind::Refused);
}

#[tokio::test]
async fn a_status_that_a_file_may_have_caused_is_a_refusal() {
    let body = json!({"error": {"code": 404, "message": "No endpoints found that support image input"}});
    let in_stream = Answer::stream([data(body.clone())]);
    for answer in
        [403, 404, 413].map(|status| Answer::json(status, body.clone())).into_iter().chain([in_stream])
    {
        let server = Server::start(Provider::OpenAi, answer).await;
        let error =
            Ask::hello().attach("a.png", "image/png", "PNG").send(&*server.model().await).await.unwrap_err();
        assert_eq!(error.kind, ModelErrorKind::Refused, "{error}");
    }
}

#[tokio::test]
async fn a_response_that_the_server_gave_up_on_is_an_error_however_much_of_it_came() {
    for provider in PROVIDERS {
        let events = [words(provider, &["Half"]), ending(provider, "abort")];
        assert_eq!(outcome(provider, Answer::stream(events.concat())).await.unwrap_err().kind, TRANSIENT);
    }
    for reason in ["aborted", "error", "insufficient_system_resource", "MALFORMED_FUNCTION_CALL"] {
        let events = [chunk(json!({"content": "Half"})), finish(reason), done()];
        assert_eq!(outcome(Provider::OpenAi, Answer::stream(events)).await.unwrap_err().kind, TRANSIENT);
    }
    for reason in ["content_filter: PROHIBITED_CONTENT", "RECITATION", "sensitive"] {
        let events = [chunk(json!({"content": "Half"})), finish(reason), finish("stop")];
        assert_eq!(outcome(Provider::OpenAi, Answer::stream(events)).await.unwrap().stop, Stop::Filtered);
    }
}

#[tokio::test]
async fn a_stream_of_nothing_but_keep_alives_ends() {
    for (provider, line) in [
        (Provider::OpenAi, ": OPENROUTER PROCESSING\n\n"),
        (Provider::OpenAi, "data: {\"choices\":[{\"delta\":{\"content\":\"\"}}]}\n\n"),
        (Provider::Anthropic, "event: ping\ndata: {\"type\":\"ping\"}\n\n"),
    ] {
        let mut server = Server::start(provider, Answer::stream([]).ending(End::KeepAlive(line))).await;
        server.config.stall_timeout = Duration::from_millis(50);
        assert_eq!(Ask::hello().send(&*server.model().await).await.unwrap_err().kind, TRANSIENT);
    }
}

#[tokio::test]
async fn a_silence_that_would_end_a_sentence_is_allowed_inside_a_call() {
    let stall_timeout = Duration::from_millis(600);
    let with_silent_call = async |provider| {
        let events = [tool_call(provider, 0, "c1", &["{}"]), ending(provider, "tool_use")].concat();
        let mut server =
            Server::start(provider, Answer::stream(events).ending(End::Pause(stall_timeout * 2, 1))).await;
        server.config.stall_timeout = stall_timeout;
        let start = std::time::Instant::now();
        assert_eq!(
            Ask::hello().send(&*server.model().await).await.unwrap().parts,
            [call("c1", "deploy", json!({}))]
        );
        assert!(start.elapsed() > stall_timeout);
    };
    futures::future::join_all(PROVIDERS.map(with_silent_call)).await;
}

#[tokio::test]
async fn a_schema_with_alternatives_at_its_top_becomes_one_object_and_keeps_its_meaning() {
    let schema = json!({
        "allOf": [{"$ref": "#/$defs/base"}],
        "anyOf": [
            {"properties": {"kind": {"const": "id"}, "id": {"type": "integer"}}, "required": ["kind", "id"]},
            {"properties": {"kind": {"const": "name"}}, "required": ["kind"]},
        ],
        "$defs": {"base": {"properties": {"team": {"type": "string"}}, "required": ["team"]}},
    });
    let expected = json!({
        "type": "object",
        "properties": {
            "team": {"type": "string"},
            "kind": {"anyOf": [{"const": "id"}, {"const": "name"}]},
            "id": {"type": "integer"},
        },
        "required": ["kind", "team"],
        "$defs": schema["$defs"],
    });
    let endless =
        ToolSpec { input_schema: json!({"anyOf": [{"$ref": "#"}, {"$ref": "#"}]}), ..tool("endless") };
    let ask = Ask {
        tools: vec![ToolSpec { input_schema: schema.clone(), ..tool("find") }, endless],
        ..Ask::hello()
    };
    for (provider, tool, place) in [
        (Provider::OpenAi, "/tools/0/function", "/parameters"),
        (Provider::Anthropic, "/tools/0", "/input_schema"),
        (Provider::Bedrock, "/toolConfig/tools/0/toolSpec", "/inputSchema/json"),
    ] {
        let body = Server::saying_ok(provider).await.receive(&ask).await.body;
        let tool = body.pointer(tool).unwrap();
        assert_eq!(tool.pointer(place), Some(&expected));
        assert!(tool["description"].as_str().unwrap().contains(&schema["anyOf"].to_string()));
    }
}

#[tokio::test]
async fn reasoning_between_tags_is_no_part_of_the_answer_unless_the_answer_is_about_the_tags() {
    for (sent, answer) in [
        ("<think>\nHm.\n</think>\n\nYes.", "Yes."),
        ("Hm, the template opened it.\n</think>\n\nYes.", "Yes."),
        ("<think>Cut off", ""),
        ("<th", "<th"),
        ("Use <think>a</think>\ntags.", "Use <think>a</think>\ntags."),
        ("It ends with </think> there.", "It ends with </think> there."),
        ("```\n</think>\n```", "```\n</think>\n```"),
    ] {
        for provider in PROVIDERS {
            let parts = outcome(provider, Answer::stream(whole(provider, &[sent]))).await.unwrap().parts;
            assert_eq!(threadline_protocol::history::words(&parts), answer);
        }
    }
}

#[tokio::test]
async fn a_health_check_offers_a_tool_and_does_not_wait_for_the_answers_end() {
    for provider in PROVIDERS {
        let server =
            Server::start(provider, Answer::stream(words(provider, &["O"])).ending(End::Stall)).await;
        check(&*server.model().await, "some-model").await.unwrap();
        assert!(server.seen()[0].body.to_string().contains("unused"));
        let server = Server::start(provider, Answer::json(401, json!({}))).await;
        assert_eq!(check(&*server.model().await, "m").await.unwrap_err().kind, ModelErrorKind::Misconfigured);
    }
}

#[tokio::test]
async fn a_megabyte_reply_arrives_whole_in_many_pieces_or_one() {
    let piece = "é, fifty bytes of it, and then once more again.\n ";
    let reply = piece.repeat(21_000);
    assert!(reply.len() > 1_000_000);
    for provider in PROVIDERS {
        for pieces in [vec![piece; 21_000], vec![&reply]] {
            let wire = Bytes::from(whole(provider, &pieces).concat());
            let chunks = wire.chunks(16_001).map(|chunk| wire.slice_ref(chunk));
            assert!(outcome(provider, Answer::stream(chunks)).await.unwrap().parts == [text(&reply)]);
        }
    }
}

#[tokio::test]
async fn a_response_without_end_is_refused_at_the_limit() {
    for provider in PROVIDERS {
        let events = words(provider, &[&"x".repeat(1 << 20)]);
        let endless = [events.clone(), vec![events.last().unwrap().clone(); 8]].concat();
        let error = outcome(provider, Answer::stream(endless).ending(End::Stall)).await.unwrap_err();
        assert!(error.kind == ModelErrorKind::TooLong && error.detail.contains("8 MiB"), "{error}");
    }
    let line = [vec![Bytes::from("data: ")], vec![Bytes::from("x".repeat(1 << 20)); 50]].concat();
    let error = outcome(Provider::OpenAi, Answer::stream(line).ending(End::Stall)).await.unwrap_err();
    assert!(error.detail.contains("limit"), "{error}");
}

#[tokio::test]
async fn calls_share_a_connection() {
    for provider in PROVIDERS {
        let server = Server::saying_ok(provider).await;
        let model = server.model().await;
        for _ in 0..10 {
            Ask::hello().send(&*model).await.unwrap();
        }
        // A call can start before the last one's final bytes were read, so there may be a second.
        let peers: std::collections::HashSet<_> = server.seen().iter().map(|seen| seen.peer).collect();
        assert!(peers.len() <= 3, "{provider:?} opened {}", peers.len());
    }
}

#[tokio::test]
async fn a_missing_key_is_named_unless_the_server_is_ones_own() {
    let connected = async |config: ModelConfig, key: &str| {
        connect(&config, Arc::new(SecretMap::from_iter([("OPENAI_API_KEY", key)]))).await.map(drop)
    };
    for (provider, name) in [(Provider::OpenAi, "OPENAI_API_KEY"), (Provider::Anthropic, "ANTHROPIC_API_KEY")]
    {
        let error = connected(ModelConfig::new(provider), "").await.unwrap_err();
        assert!(error.kind == ModelErrorKind::Misconfigured && error.detail.contains(name), "{error}");
    }
    let error = connected(ModelConfig::new(Provider::OpenAi), "two\nlines").await.unwrap_err();
    assert!(error.detail.contains("OPENAI_API_KEY") && !error.detail.contains("lines"), "{error}");

    let server = Server::saying_ok(Provider::OpenAi).await;
    Ask::hello()
        .send(&*connect(&server.config, Arc::new(SecretMap::default())).await.unwrap())
        .await
        .unwrap();
    assert!(!server.seen()[0].headers.contains_key("authorization"));
}

#[tokio::test]
async fn a_base_url_works_with_or_without_the_start_of_the_path() {
    let cases = [
        (Provider::Anthropic, &["", "v1", "v1/", "v1/messages"][..], "/v1/messages"),
        (Provider::Anthropic, &["proxy", "proxy/v1/"], "/proxy/v1/messages"),
        (Provider::OpenAi, &["", "v1", "v1/", "v1/chat/completions"], "/v1/chat/completions"),
        (Provider::OpenAi, &["openai?api-version=1"], "/openai/chat/completions?api-version=1"),
    ];
    for (provider, bases, expected) in cases {
        for base in bases {
            let mut server = Server::saying_ok(provider).await;
            server.config.base_url = server.config.base_url.map(|url| url.join(base).unwrap());
            assert_eq!(server.receive(&Ask::hello()).await.uri, expected);
        }
    }
}

#[tokio::test]
async fn another_providers_blocks_are_left_out_without_leaving_an_empty_message() {
    let foreign =
        Entry::Assistant(vec![native("elsewhere", json!({"type": "thinking", "reasoning": "secret"}))]);
    for provider in PROVIDERS {
        let seen = Server::saying_ok(provider)
            .await
            .receive(&Ask::new([user("One"), foreign.clone(), user("Two")]))
            .await;
        let messages = seen.body["messages"].to_string();
        assert!(
            messages.contains("Two") && !messages.contains("secret") && !messages.contains("assistant"),
            "{messages}"
        );
    }
}

#[tokio::test]
async fn past_calls_are_told_as_text_when_no_tools_are_offered() {
    let history = [
        user("Go"),
        Entry::Assistant(vec![call("c1", "deploy", json!({"to": 1}))]),
        result("c1", "Live", false),
    ];
    for provider in [Provider::Anthropic, Provider::Bedrock] {
        let ask = Ask { tools: Vec::new(), ..Ask::new(history.clone()) };
        let body = Server::saying_ok(provider).await.receive(&ask).await.body.to_string();
        assert!(body.contains("Called deploy") && body.contains("Live") && !body.contains("tool"), "{body}");
    }
}

#[tokio::test]
async fn only_files_whose_bytes_were_given_are_shown() {
    let mut ask = Ask::hello().attach("a.png", "image/png", "PNG").attach("b.png", "image/png", "PNG");
    ask.files.remove(&threadline_protocol::BlobKey::new("a.png"));
    for provider in PROVIDERS {
        let body = Server::saying_ok(provider).await.receive(&ask).await.body.to_string();
        assert_eq!(body.matches("UE5H").count(), 1);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_text_survives_any_cutting_of_the_stream(pieces in prop::collection::vec("(?s).{0,8}", 0..6), size in 1usize..40) {
        let pieces: Vec<_> = ["start"].into_iter().chain(pieces.iter().map(String::as_str)).collect();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        for provider in PROVIDERS {
            let wire = whole(provider, &pieces).concat();
            let answer = Answer::stream(wire.chunks(size).map(Bytes::copy_from_slice));
            prop_assert_eq!(runtime.block_on(outcome(provider, answer)).unwrap().parts, [text(&pieces.concat())]);
        }
    }

    #[test]
    fn tagged_reasoning_comes_off_however_the_text_is_cut(reasoning in "[a-z<>/é ]{0,20}", answer in "[A-Zé][a-z<>/ ]{0,20}", size in 1usize..9) {
        let chars: Vec<_> = format!("\n<think>{reasoning}</think>\n{answer}").chars().collect();
        let (mut tags, mut seen) = (crate::think_tags::ThinkTags::default(), (String::new(), String::new()));
        for piece in chars.chunks(size) {
            let split = tags.push(&String::from_iter(piece));
            seen = (seen.0 + &split.reasoning, seen.1 + &split.answer);
        }
        prop_assert_eq!(seen, (reasoning, answer));
    }
}
