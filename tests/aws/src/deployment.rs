//! One deployed stack, which the tests use in turn.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;
use std::{fs, io};

use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::{Value, json};
use threadline_aws::{LambdaInvoke, sqs_client};
use threadline_built::binary;
use threadline_net::aws::{Aws, Credentials};
use threadline_ports::{Function, Invoke, settings};
use threadline_simulator::{Endpoint, Message, Options, Posted, Slack, Telegram, ids};
use tokio::process::Command;
use tokio::runtime::Runtime;
use url::Url;

use crate::model::{self, ModelServer};

/// As their names end in the stack.
pub(crate) const FUNCTIONS: [&str; 5] = ["ingress", "admit", "run", "sandbox", "delivery"];

const ENDPOINT: &str = "THREADLINE_TEST_AWS_ENDPOINT";
/// An installed `threadline`, which then builds the functions itself.
const INSTALLED_COMMAND: &str = "THREADLINE_TEST_COMMAND";
/// Where it builds them.
const INSTALLED_BUILD_DIR: &str = "THREADLINE_TEST_BUILD_DIR";

pub(crate) const PEER_TOKEN: &str = "sample-peer-token";
/// The one that the sample events carry.
const TELEGRAM_SECRET: &str = "sample-webhook-secret";
/// The emulator runs one batch at a time, on a machine that may be busy.
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);

pub(crate) struct Deployment {
    pub slack: Slack,
    pub telegram: Telegram,
    pub model: ModelServer,
    pub aws: Aws,
    pub stack: String,
    pub project: PathBuf,
    /// With one, each command gets its `--env` and works out the stack's name itself.
    pub environment: Option<&'static str>,
    /// What the first `deploy` printed.
    pub announcement: String,
}

/// Runs `test` on the stack, while no other test does.
pub(crate) fn on_stack(test: impl AsyncFnOnce(&Deployment)) {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    static DEPLOYMENT: OnceLock<Deployment> = OnceLock::new();
    static TRIED: Mutex<bool> = Mutex::new(false);

    let endpoint = settings::required(ENDPOINT).expect("run this under scripts/with-ministack");
    let mut tried = TRIED.lock();
    let deployment = DEPLOYMENT.get_or_init(|| {
        assert!(!std::mem::replace(&mut *tried, true), "the deploy failed in an earlier test");
        RUNTIME.block_on(Deployment::create(endpoint.parse().unwrap()))
    });
    RUNTIME.block_on(test(deployment));
}

pub(crate) fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

impl Deployment {
    async fn create(endpoint: Url) -> Self {
        let address: IpAddr = endpoint.host_str().unwrap().parse().unwrap();
        assert!(address.is_loopback(), "{ENDPOINT} must be such as http://127.0.0.1:4566");
        let aws = Aws::new("us-east-1", Credentials::new("test", "test", None, None, "test"), Some(endpoint));
        let mut deployment = Self::new(aws, format!("test-{}", std::process::id()), "aws-tests", None).await;
        deployment.write_project().await;
        deployment.write_secrets();
        deployment.go_live(&["--parameter", "RunTimeoutSeconds=10"]).await;
        deployment
    }

    /// With a Slack, a Telegram and a model of its own, and nothing deployed yet.
    pub(crate) async fn new(
        aws: Aws,
        stack: String,
        folder: &str,
        environment: Option<&'static str>,
    ) -> Self {
        Self {
            slack: Slack::serve(Options::default()).await.unwrap(),
            telegram: Telegram::serve(Options::default()).await.unwrap(),
            model: ModelServer::start().await,
            aws,
            stack,
            project: threadline_built::folder().join(folder),
            environment,
            announcement: String::new(),
        }
    }

    /// Deploys, and points Slack at the stack.
    pub(crate) async fn go_live(&mut self, args: &[&str]) {
        self.announcement = self.deploy(args).await;
        self.allow_for_the_emulator().await;
        self.slack.connect(self.webhook("slack"));
    }

    /// The two places where the emulator's IAM would refuse what AWS's allows.
    async fn allow_for_the_emulator(&self) {
        // It speaks plain HTTP, which the bucket's policy forbids.
        let bucket = self.configuration("run").await["Environment"]["Variables"]["BLOBS_BUCKET"].take();
        let url = format!("{}{}?policy", self.aws.url("s3"), bucket.as_str().unwrap());
        self.aws.send("s3", self.aws.http.delete(url)).await.unwrap();
        // It takes every schedule to be in the default group.
        let schedules = "arn:aws:scheduler:*:*:schedule/default/timer-*";
        let statement =
            json!({ "Effect": "Allow", "Action": "scheduler:CreateSchedule", "Resource": schedules });
        for function in ["admit", "run", "delivery"] {
            self.set_policy(function, "emulator", Some(statement.clone())).await;
        }
    }

    /// Gives a function's role one more statement under this name, or takes it away again.
    pub(crate) async fn set_policy(&self, function: &str, name: &str, statement: Option<Value>) {
        let role = self.configuration(function).await["Role"].take();
        let document = statement.map(|it| json!({ "Version": "2012-10-17", "Statement": [it] }).to_string());
        let mut form = vec![
            ("Action", if document.is_some() { "PutRolePolicy" } else { "DeleteRolePolicy" }),
            ("Version", "2010-05-08"),
            ("RoleName", role.as_str().unwrap().rsplit('/').next().unwrap()),
            ("PolicyName", name),
        ];
        form.extend(document.as_deref().map(|document| ("PolicyDocument", document)));
        self.aws.send("iam", self.aws.http.post(self.aws.url("iam")).form(&form)).await.unwrap();
    }

    pub(crate) async fn write_project(&self) {
        let _ = fs::remove_dir_all(&self.project);
        for (path, content) in threadline_agent::read_folder(repository().join("tests/aws/agent")).unwrap() {
            let text =
                std::str::from_utf8(&content).unwrap().replace("http://model.invalid", &self.model.url);
            self.write(&format!("agent/{path}"), &text);
        }
        if settings::optional(INSTALLED_COMMAND).is_none() {
            // Most of a debug binary is symbols, and every byte goes through the emulator several times.
            fs::create_dir(self.project.join("binaries")).unwrap();
            for function in Function::ALL.map(Function::name) {
                let mut strip = Command::new("strip");
                strip.arg(binary(function)).arg("-o").arg(self.project.join("binaries").join(function));
                assert!(
                    strip.status().await.unwrap().success(),
                    "run `cargo build --workspace --bins` first"
                );
            }
        }
    }

    pub(crate) fn write_secrets(&self) {
        let secrets = [
            ("OPENAI_API_KEY", model::KEY.to_owned()),
            ("PEER_TOKEN", PEER_TOKEN.to_owned()),
            ("TELEGRAM_BOT_TOKEN", self.telegram.bot_token()),
            ("TELEGRAM_WEBHOOK_SECRET", TELEGRAM_SECRET.to_owned()),
            ("TELEGRAM_API_BASE_URL", self.telegram.api_base_url()),
        ];
        let lines =
            secrets.into_iter().chain(self.slack.settings()).map(|(name, value)| format!("{name}={value}\n"));
        let file = self.environment.map_or(".env".into(), |name| format!(".env.{name}"));
        self.write(&file, &lines.collect::<String>());
    }

    pub(crate) fn write(&self, path: &str, text: &str) {
        let path = self.project.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// `threadline` in the project, with no settings but the emulator's.
    pub(crate) fn prepare(&self, args: &[&str]) -> Command {
        let program =
            settings::optional(INSTALLED_COMMAND).map_or_else(|| binary("threadline"), PathBuf::from);
        let is_for_builds =
            |name: &str| ["PATH", "HOME", "CARGO_HOME"].contains(&name) || name.starts_with("RUSTUP_");
        let mut command = Command::new(program);
        command.args(args).current_dir(&self.project).env_clear();
        command.envs(settings::all().filter(|(name, _)| is_for_builds(name)));
        command.envs(settings::optional(INSTALLED_BUILD_DIR).map(|dir| ("CARGO_TARGET_DIR", dir)));
        command.envs([
            ("AWS_ENDPOINT_URL", self.aws.url("").as_str()),
            ("AWS_REGION", &self.aws.region),
            ("AWS_ACCESS_KEY_ID", "test"),
            ("AWS_SECRET_ACCESS_KEY", "test"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ]);
        match self.environment {
            Some(name) => command.args(["--env", name]),
            None => command.env("THREADLINE_STACK", &self.stack),
        };
        command.stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    /// Gives the command's standard output if it succeeds, and otherwise all that it printed.
    pub(crate) async fn try_command(&self, args: &[&str]) -> Result<String, String> {
        let output = self.prepare(args).output().await.expect("run `cargo build --workspace --bins` first");
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        for secret in
            [model::KEY, &self.slack.bot_token(), &self.slack.signing_secret(), &self.telegram.bot_token()]
        {
            assert!(
                !stdout.contains(secret) && !stderr.contains(secret),
                "threadline {args:?} printed a secret"
            );
        }
        if output.status.success() { Ok(stdout) } else { Err(stdout + &stderr) }
    }

    pub(crate) async fn command(&self, args: &[&str]) -> String {
        self.try_command(args)
            .await
            .unwrap_or_else(|printed| panic!("threadline {args:?} failed:\n{printed}"))
    }

    /// The arguments that say which binaries to deploy. The emulator runs them on this machine.
    pub(crate) fn build_args() -> [&'static str; 2] {
        match settings::optional(INSTALLED_COMMAND) {
            Some(_) => ["--arch", if cfg!(target_arch = "aarch64") { "arm64" } else { "x86_64" }],
            None => ["--binaries", "binaries"],
        }
    }

    pub(crate) fn deploy_args<'a>(args: &[&'a str]) -> Vec<&'a str> {
        [&["deploy"], &Self::build_args()[..], args].concat()
    }

    pub(crate) async fn deploy(&self, args: &[&str]) -> String {
        self.command(&Self::deploy_args(args)).await
    }

    /// The API's route `/path`, and a client for it. Its host is under `.localhost`, which not every resolver knows.
    pub(crate) fn route(&self, path: &str) -> (Url, reqwest::Client) {
        let printed =
            self.announcement.lines().find_map(|line| line.trim().strip_prefix("Request URL: ")).unwrap();
        let url = Url::parse(printed).unwrap().join(path).unwrap();
        let client =
            threadline_net::builder().resolve(url.host_str().unwrap(), SocketAddr::from(([127, 0, 0, 1], 0)));
        (url, client.build().unwrap())
    }

    pub(crate) fn webhook(&self, path: &str) -> Endpoint {
        let (url, client) = self.route(path);
        Endpoint::callback(move |request: http::Request<Bytes>| {
            let (head, body) = request.into_parts();
            let sent = client.post(url.clone()).headers(head.headers).body(body).send();
            async move {
                let response = sent.await.map_err(io::Error::other)?;
                let answer = http::Response::builder().status(response.status());
                Ok(answer.body(response.bytes().await.map_err(io::Error::other)?).unwrap())
            }
        })
    }

    pub(crate) async fn mention(&self, text: &str) -> Posted {
        self.slack.user(ids::ANA).mention(ids::GENERAL, text).await.unwrap()
    }

    /// Waits for `look` to find something, and otherwise shows the functions' logs.
    pub(crate) async fn wait_for<T>(&self, look: impl FnMut() -> Option<T>) -> T {
        if let Some(found) = self.slack.wait_within(PATIENCE, look).await {
            return found;
        }
        for function in FUNCTIONS {
            let log = self.log(function).await;
            eprintln!("---- {function}\n{}", log[log.len().saturating_sub(30)..].join("\n"));
        }
        panic!("still waiting, with these messages in Slack: {:#?}", self.slack.all_messages());
    }

    /// The first of the bot's messages in the thread of `message` that shows `text`.
    pub(crate) async fn reply(&self, message: &Message, text: &str) -> Message {
        let shows = |reply: &Message| reply.visible_text().contains(text);
        self.wait_for(|| self.slack.bot_replies(message).into_iter().find(shows)).await
    }

    /// Waits until the queues are empty, twice in a row since a message may be between two of them.
    pub(crate) async fn idle(&self) {
        let mut quiet_rounds = 0;
        let wait = async {
            while quiet_rounds < 2 {
                quiet_rounds += 1;
                for queue in ["timers", "turns.fifo", "runs.fifo", "deliveries.fifo"] {
                    let request =
                        sqs_client(&self.aws).get_queue_attributes().queue_url(self.queue_url(queue).await);
                    let attributes =
                        request.attribute_names("All".into()).send().await.unwrap().attributes.unwrap();
                    let counts = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"];
                    if counts.iter().any(|count| attributes[&(*count).into()] != "0") {
                        quiet_rounds = 0;
                    }
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        tokio::time::timeout(PATIENCE, wait).await.expect("the queues never emptied");
    }

    pub(crate) async fn queue_url(&self, queue: &str) -> String {
        let request = sqs_client(&self.aws).get_queue_url().queue_name(format!("{}-{queue}", self.stack));
        request.send().await.unwrap().queue_url.unwrap()
    }

    pub(crate) async fn invoke(&self, function: &str, payload: String) -> Value {
        let function = LambdaInvoke { aws: self.aws.clone(), function: format!("{}-{function}", self.stack) };
        serde_json::from_slice(&function.invoke(payload).await.unwrap()).unwrap()
    }

    /// A call of a service that speaks REST.
    pub(crate) async fn get(&self, service: &str, path: &str) -> Value {
        let request = self.aws.http.get(self.aws.url(service).join(path).unwrap());
        serde_json::from_slice(&self.aws.send(service, request).await.unwrap().1).unwrap()
    }

    pub(crate) async fn configuration(&self, function: &str) -> Value {
        self.get("lambda", &format!("2015-03-31/functions/{}-{function}/configuration", self.stack)).await
    }

    /// What the secret that a function is pointed at holds.
    pub(crate) async fn secret_of(&self, function: &str) -> Value {
        let id =
            self.configuration(function).await["Environment"]["Variables"]["THREADLINE_SECRET_ID"].take();
        let input = json!({ "SecretId": id });
        let secret =
            self.aws.call_json("secretsmanager", "secretsmanager.GetSecretValue", &input).await.unwrap();
        serde_json::from_str(secret["SecretString"].as_str().unwrap()).unwrap()
    }

    pub(crate) async fn log(&self, function: &str) -> Vec<String> {
        let input = json!({ "logGroupName": format!("/aws/lambda/{}-{function}", self.stack) });
        let log = self.aws.call_json("logs", "Logs_20140328.FilterLogEvents", &input).await.unwrap();
        log["events"]
            .as_array()
            .unwrap()
            .iter()
            .map(|event| event["message"].as_str().unwrap().to_owned())
            .collect()
    }
}
