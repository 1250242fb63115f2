//! Against a real server that speaks OpenAI's and Anthropic's protocols, such as llama.cpp's. See docs/models.md.

use std::sync::Arc;

use serde_json::json;
use threadline_agent::{ModelConfig, Provider};
use threadline_aws::SecretMap;
use threadline_protocol::history::{Entry, words};

use super::{Ask, call, result, user};
use crate::{ModelErrorKind, connect};

#[tokio::test]
#[ignore = "needs a server at THREADLINE_LIVE_MODEL_URL, with a context of at most 4,096 tokens"]
async fn a_real_server_answers_and_reports_an_overflow_in_each_protocol() {
    let url = std::env::var("THREADLINE_LIVE_MODEL_URL").expect("THREADLINE_LIVE_MODEL_URL is set");
    for (provider, path) in
        [(Provider::OpenAi, ""), (Provider::OpenAi, "/v1/responses"), (Provider::Anthropic, "")]
    {
        let base_url = Some(format!("{url}{path}").parse().unwrap());
        let config = ModelConfig { base_url, max_output_tokens: Some(12), ..ModelConfig::new(provider) };
        let model = connect(&config, Arc::new(SecretMap::from_iter([("ANTHROPIC_API_KEY", "unused")])))
            .await
            .unwrap();

        let plain = Ask { tools: Vec::new(), ..Ask::new([user("What is the capital of France?")]) };
        let called = Entry::Assistant(vec![call("c1", "deploy", json!({}))]);
        let with_tools =
            Ask::new([user("Deploy it."), called, result("c1", "Deployed.", false), user("Did it work?")]);
        for ask in [plain, with_tools] {
            let (completion, streamed) = ask.watch(&*model).await;
            let completion = completion.unwrap();
            println!("{provider:?}{path}: {completion:?}");
            assert!(!streamed.text.is_empty() && streamed.text == words(&completion.parts));
            assert!(completion.usage.input_tokens > 0 && (1..=12).contains(&completion.usage.output_tokens));
        }

        let error = Ask::new([user(&"word ".repeat(5000))]).send(&*model).await.unwrap_err();
        println!("{provider:?}{path}: {error}");
        assert_eq!(error.kind, ModelErrorKind::ContextOverflow);
    }
}
