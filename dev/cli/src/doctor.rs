//! `threadline doctor`: the checks follow an event, from the request URL to the reply.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::{Value, json};
use threadline_agent::manifest::required_scopes;
use threadline_agent::{Agent, ModelConfig, Provider};
use threadline_aws::{Aws, Function, Invoke, LambdaInvoke, SecretMap};
use threadline_model::{ModelErrorKind, ModelRequest};
use threadline_protocol::history::{Entry, UserEntry};
use url::Url;

use crate::args::StackArgs;
use crate::aws::{self, Lane, Queues, Stack, StoredSecrets, Target};
use crate::bot::{BOT_TOKEN, Bot, SIGNING_SECRET};
use crate::project::{Project, family};
use crate::terminal::{count, one_line, say};
use crate::{channels, check};

const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const MODEL_TIMEOUT: Duration = Duration::from_secs(90);
/// Telegram remembers its last failure for good, so only a recent one counts.
const RECENT_FAILURE_SECS: u64 = 15 * 60;

pub(crate) async fn run(args: &StackArgs) -> Result<()> {
    let project = Project::open(&args.project)?;
    let agent = project.agent()?;
    let target = Target::of(args, &project).await?;
    let stack = target.deployed().await?;
    let secrets = StoredSecrets::read(&target.aws, &stack).await?;
    let doctor = Doctor { aws: &target.aws, stack: &stack, secrets: &secrets, agent: &agent };
    let mut report = Report::default();

    let all_secrets = secrets.all();
    // A stack may serve Telegram alone.
    let bots: Vec<_> = Bot::all(&agent, &all_secrets)
        .filter(|bot| bot.has(SIGNING_SECRET) || !stack.serves_telegram())
        .collect();

    report.add("stack", doctor.stack_status());
    for &bot in &bots {
        report.add(&bot.label("request URL"), doctor.request_url(bot).await);
    }
    if stack.serves_telegram() {
        report.add("Telegram webhook", doctor.telegram().await);
    }
    for lane in [Lane::TURNS, Lane::TIMERS, Lane::RUNS] {
        report.add(&format!("{} queue", lane.name()), doctor.lane(lane).await);
    }
    report.add("agent's secrets", doctor.agent_secrets());
    let mut asked = Vec::new();
    for config in family(&agent).into_iter().map(|agent| &agent.model) {
        if !asked.contains(&config) {
            report.add("model", doctor.model(config).await);
            asked.push(config);
        }
    }
    report.add("deliveries queue", doctor.lane(Lane::DELIVERIES).await);
    for &bot in &bots {
        report.add(&bot.label("token and scopes"), doctor.token(bot).await);
    }
    report.add("dead letters", doctor.dead_letters().await);

    match report.first_failure.as_deref() {
        None => say("\nAn event would get its reply."),
        Some("dead letters") => bail!("new events get their replies, but earlier ones wait as dead letters"),
        Some(step) => bail!("an event would stop at the {step}: see its line above"),
    }
    Ok(())
}

#[derive(Default)]
struct Report {
    first_failure: Option<String>,
}

impl Report {
    fn add(&mut self, step: &str, finding: Result<String>) {
        match finding {
            Ok(finding) => say(format_args!("ok    {step}: {finding}")),
            Err(problem) => {
                say(format_args!("FAIL  {step}: {}", one_line(&format!("{problem:#}"))));
                self.first_failure.get_or_insert_with(|| step.to_owned());
            }
        }
    }
}

struct Doctor<'a> {
    aws: &'a Aws,
    stack: &'a Stack,
    secrets: &'a StoredSecrets,
    agent: &'a Agent,
}

impl Doctor<'_> {
    fn stack_status(&self) -> Result<String> {
        let Stack { name, status, .. } = self.stack;
        ensure!(
            !status.ends_with("_FAILED"),
            "{name} is {status}: see its events in the CloudFormation console"
        );
        let remark = if status.contains("ROLLBACK") { ", so it runs the deploy before the last" } else { "" };
        Ok(format!("{name} in {} is {status}{remark}", self.aws.region))
    }

    async fn request_url(&self, bot: Bot<'_>) -> Result<String> {
        let secret = self.secrets.required(&bot.name_of(SIGNING_SECRET))?;
        let url = bot.request_url(&self.stack.public_url()?);
        channels::challenge(&url, secret).await?;
        Ok(format!("{url} answers a signed challenge"))
    }

    async fn telegram(&self) -> Result<String> {
        let expected = self.stack.output("TelegramWebhookUrl")?;
        let webhook = channels::call_telegram(self.secrets, "getWebhookInfo", json!({})).await?;
        ensure!(
            webhook["url"] == expected,
            "Telegram sends updates to {}: run `threadline secrets`",
            webhook["url"]
        );
        let now = threadline_aws::Clock::System.now().as_secs();
        let pending = webhook["pending_update_count"].as_u64().unwrap_or_default();
        let failed_lately = webhook["last_error_date"]
            .as_u64()
            .is_some_and(|at| now.saturating_sub(at) < RECENT_FAILURE_SECS);
        ensure!(
            pending == 0 || !failed_lately,
            "Telegram cannot deliver ({}): run `threadline secrets`, and see the ingress function's log",
            webhook["last_error_message"]
        );
        ensure!(
            self.agent.telegram.allow.is_some(),
            "nobody is answered: add [telegram] allow to agent.toml, and deploy"
        );
        Ok(format!("registered, with {}", count(pending as usize, "pending update")))
    }

    /// The queue exists, feeds its function, and that function starts.
    async fn lane(&self, lane: Lane) -> Result<String> {
        let depth = Queues::new(self.aws, self.stack).depth(lane).await?;
        let function = self.stack.output(lane.function)?;

        let url = self.aws.url("lambda").join("2015-03-31/event-source-mappings")?;
        let url = Url::parse_with_params(url.as_str(), [("FunctionName", function)])?;
        let listed = self.aws.send("lambda", self.aws.http.get(url).timeout(CALL_TIMEOUT)).await;
        let listed: Value =
            serde_json::from_slice(&listed.map_err(aws::failure("list a function's triggers"))?.1)?;
        let mut mappings = listed["EventSourceMappings"].as_array().into_iter().flatten();
        let mapping = mappings.find(|mapping| mapping["EventSourceArn"] == depth.arn);
        let state = mapping.and_then(|mapping| mapping["State"].as_str()).unwrap_or("missing");
        ensure!(
            ["Enabled", "Updating"].contains(&state),
            "its trigger of {function} is {state}, with {} waiting: enable it in the Lambda console",
            depth.waiting
        );

        // An empty batch starts the function, which loads the agent, and does nothing else.
        let invoke = LambdaInvoke { aws: self.aws.clone(), function: function.to_owned() };
        let started = invoke.invoke(json!({ "Records": [] }).to_string()).await;
        started.map_err(|error| anyhow!("{} (/aws/lambda/{function})", error.cause))?;
        Ok(format!(
            "feeds {function}, which starts; {} waiting, {} in flight",
            depth.waiting, depth.in_flight
        ))
    }

    fn agent_secrets(&self) -> Result<String> {
        let missing = check::missing_secrets(self.agent, self.secrets.of(Function::Turn));
        ensure!(missing.is_empty(), "{} is not stored: add it to .env, and deploy", missing.join(", "));
        Ok("none is missing".into())
    }

    /// One short call from this machine, with the stack's key.
    async fn model(&self, config: &ModelConfig) -> Result<String> {
        let name = &config.name;
        let mut secrets = self.secrets.of(Function::Turn).clone();
        match config.provider {
            Provider::Demo => {
                return Ok("the scripted demo; choose a provider in agent.toml for real answers".into());
            }
            Provider::Bedrock => {
                let is_allowed = self.stack.parameters.get("Bedrock").is_some_and(|value| value == "true");
                ensure!(is_allowed, "the stack may not call Bedrock: run `threadline deploy`");
                secrets.extend(
                    aws::as_settings(self.aws).map(|(name, value)| (name.to_owned(), value.to_owned())),
                );
                secrets.extend(
                    self.aws.endpoint.as_ref().map(|url| ("AWS_ENDPOINT_URL".to_owned(), url.to_string())),
                );
            }
            Provider::OpenAi | Provider::Anthropic => {}
        }
        let ask = async {
            let model = threadline_model::connect(config, Arc::new(SecretMap::from_iter(secrets))).await?;
            let request = ModelRequest {
                model: name,
                instructions: "This is a health check.",
                history: &[Entry::User(UserEntry::text("Say OK."))],
                tools: &[],
                web_search: false,
                files: &HashMap::new(),
            };
            model.complete(request, &|_| {}).await
        };
        match tokio::time::timeout(MODEL_TIMEOUT, ask).await {
            Ok(Ok(_)) => Ok(format!("{name} answers")),
            Ok(Err(error)) if matches!(error.kind, ModelErrorKind::Transient { .. }) => {
                bail!("{name} is unavailable ({error}): check base_url and the provider's status")
            }
            Ok(Err(error)) => {
                bail!("{name} refuses ({error}): check [model] in agent.toml and its key, and deploy")
            }
            Err(_) => {
                bail!("{name} gave no answer in {} s: check the provider's status", MODEL_TIMEOUT.as_secs())
            }
        }
    }

    async fn token(&self, bot: Bot<'_>) -> Result<String> {
        if let Some(problem) = bot.closed_installs() {
            bail!(problem);
        }
        if bot.uses_oauth() {
            return Ok("not checked: each workspace gets its own when it installs the app".into());
        }
        let bot = channels::identify_slack_bot(self.secrets, &bot.name_of(BOT_TOKEN)).await?;
        let Some(granted) = bot.scopes else {
            return Ok(format!("{}; Slack listed no scopes", bot.description));
        };
        let missing: Vec<_> = required_scopes(self.agent).difference(&granted).cloned().collect();
        ensure!(
            missing.is_empty(),
            "{} lacks {}: update the app from `threadline manifest --url`, and reinstall it",
            bot.description,
            missing.join(", ")
        );
        Ok(format!("{}, with every scope that the agent needs", bot.description))
    }

    async fn dead_letters(&self) -> Result<String> {
        let (queues, mut found) = (Queues::new(self.aws, self.stack), Vec::new());
        for lane in Lane::ALL {
            match queues.dead_letters(lane).await? {
                0 => {}
                dead => found.push(format!("{dead} from {}", lane.name())),
            }
        }
        ensure!(found.is_empty(), "{}: fix their cause, and run `threadline redrive`", found.join(", "));
        Ok("none".into())
    }
}
