//! The operator's way into AWS, and into a deployed stack.

mod cloudformation;
mod queues;
mod secrets;

use anyhow::{Context, Result, anyhow, ensure};
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
pub(crate) use cloudformation::{Change, CloudFormation, Stack, Template};
pub(crate) use queues::{Lane, Queues};
pub(crate) use secrets::StoredSecrets;
use threadline_agent::{Agent, Provider};
use threadline_aws::settings::base_url;
use threadline_aws::{Aws, AwsError, Credentials, sdk_http_client};

use crate::args::StackArgs;
use crate::init::ascii_kebab;
use crate::project::{Project, family};
use crate::terminal::one_line;

/// Leaves room for `-delivery` in a function's name.
const STACK_NAME_MAX_CHARS: usize = 55;

const LOG_IN_AGAIN: &str = "log in again (`aws sso login`, or fresh keys), or choose another --profile";

/// Credentials and a region, found as the AWS CLI finds them, and also in `.env`.
pub(crate) async fn connect(project: &Project, region: Option<&str>, profile: Option<&str>) -> Result<Aws> {
    let http = sdk_http_client(threadline_net::client());
    let mut loader = aws_config::defaults(BehaviorVersion::latest()).http_client(http.clone());
    if let Some(profile) = profile.or(project.setting("AWS_PROFILE")) {
        loader = loader.profile_name(profile);
    }
    if let Some(region) = region.or(project.setting("AWS_REGION")).or(project.setting("AWS_DEFAULT_REGION")) {
        let is_name = region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        ensure!(is_name, "{region:?} is not an AWS region: write it as us-east-1");
        loader = loader.region(Region::new(region.to_ascii_lowercase()));
    }
    let config = loader.load().await;
    let region = config.region().context("no AWS region is set: pass --region, or set AWS_REGION")?;

    let keys = project.setting("AWS_ACCESS_KEY_ID").zip(project.setting("AWS_SECRET_ACCESS_KEY"));
    let credentials = match (profile, keys) {
        // As in the AWS CLI, --profile outranks keys in the environment.
        (Some(profile), _) => {
            let settings =
                ProviderConfig::without_region().with_http_client(http).with_region(Some(region.clone()));
            let provider =
                ProfileFileCredentialsProvider::builder().configure(&settings).profile_name(profile);
            provider.build().provide_credentials().await
        }
        (None, Some((id, secret))) => {
            let token = project.setting("AWS_SESSION_TOKEN").map(str::to_owned);
            Ok(Credentials::new(id, secret, token, None, "settings"))
        }
        (None, None) => {
            config.credentials_provider().context("no AWS credentials")?.provide_credentials().await
        }
    };
    let endpoint = project.setting("AWS_ENDPOINT_URL").or(config.endpoint_url());
    let endpoint = endpoint.map(|url| base_url("AWS_ENDPOINT_URL", url)).transpose()?;
    Ok(Aws::new(region.as_ref(), credentials.map_err(not_logged_in)?, endpoint))
}

fn not_logged_in(error: CredentialsError) -> anyhow::Error {
    let cause = one_line(&root_cause(&error));
    match error {
        CredentialsError::CredentialsNotLoaded(_) => {
            anyhow!(
                "no AWS credentials were found: run `aws configure` or `aws sso login`, or pass --profile"
            )
        }
        CredentialsError::InvalidConfiguration(_) => {
            anyhow!(
                "the AWS profile cannot be used ({cause}): run `aws configure`, or choose another --profile"
            )
        }
        _ => anyhow!("your AWS login has expired or failed ({cause}): {LOG_IN_AGAIN}"),
    }
}

fn root_cause(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

/// One line for a call that AWS refused or, without a `code`, did not answer.
fn failed(action: &str, code: Option<&str>, cause: &str) -> anyhow::Error {
    let cause = one_line(cause);
    match code {
        None => {
            anyhow!("cannot {action}, since AWS did not answer ({cause}): check the network and --region")
        }
        Some(code) if code.contains("Expired") => anyhow!("your AWS login has expired: {LOG_IN_AGAIN}"),
        Some("InvalidClientTokenId" | "UnrecognizedClientException" | "SignatureDoesNotMatch") => {
            anyhow!("AWS does not accept your credentials: {LOG_IN_AGAIN}")
        }
        Some(code) if code.contains("AccessDenied") => {
            anyhow!("cannot {action} ({cause}): use a --profile that is allowed to")
        }
        Some(code) => anyhow!("cannot {action}: {code} {cause}"),
    }
}

/// For `map_err` on a call of an SDK client.
fn sdk_failure<E>(action: &str) -> impl Fn(E) -> anyhow::Error
where
    E: aws_sdk_sqs::error::ProvideErrorMetadata + std::error::Error,
{
    move |error| {
        failed(action, error.code(), &error.message().map_or_else(|| root_cause(&error), str::to_owned))
    }
}

/// For `map_err` on a call of [`Aws`].
pub(crate) fn failure(action: &str) -> impl Fn(AwsError) -> anyhow::Error {
    move |error| match error {
        // S3 explains itself in XML, which is not read.
        AwsError::Refused { status: 403, code, .. } if code.is_empty() => {
            failed(action, Some("AccessDenied"), "403")
        }
        AwsError::Refused { status, code, message } => {
            failed(action, Some(&code), &format!("({status}) {message}"))
        }
        AwsError::Unanswered(cause) | AwsError::Unsigned(cause) => failed(action, None, &cause),
    }
}

pub(crate) fn is_used_for_models(agent: &Agent) -> bool {
    family(agent).iter().any(|agent| agent.model.provider == Provider::Bedrock)
}

/// The variables that Lambda would set. A blank one is not set.
pub(crate) fn as_settings(aws: &Aws) -> [(&'static str, &str); 4] {
    [
        ("AWS_REGION", &aws.region),
        ("AWS_ACCESS_KEY_ID", aws.credentials.access_key_id()),
        ("AWS_SECRET_ACCESS_KEY", aws.credentials.secret_access_key()),
        ("AWS_SESSION_TOKEN", aws.credentials.session_token().unwrap_or_default()),
    ]
}

/// The stack that a command means, which may not exist yet.
pub(crate) struct Target {
    pub aws: Aws,
    pub stack_name: String,
}

impl Target {
    pub(crate) async fn of(args: &StackArgs, project: &Project) -> Result<Self> {
        let stack_name = match args.stack.as_deref().or(project.setting("THREADLINE_STACK")) {
            Some(name) => name.to_owned(),
            None => default_stack_name(&project.agent()?.name),
        };
        ensure!(
            stack_name.starts_with(|c: char| c.is_ascii_alphabetic())
                && stack_name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
                && stack_name.len() <= STACK_NAME_MAX_CHARS,
            "{stack_name:?} cannot name a stack: use up to {STACK_NAME_MAX_CHARS} letters, digits and dashes, a letter first"
        );
        Ok(Self { aws: connect(project, args.region.as_deref(), args.profile.as_deref()).await?, stack_name })
    }

    pub(crate) async fn deployed(&self) -> Result<Stack> {
        let Self { aws, stack_name } = self;
        let stack = CloudFormation::new(aws).describe(stack_name).await?.filter(Stack::was_created);
        stack.with_context(|| {
            format!(
                "there is no stack {stack_name} in {}: run `threadline deploy`, or pass --stack or --region",
                aws.region
            )
        })
    }
}

pub(crate) fn default_stack_name(agent_name: &str) -> String {
    let name = match ascii_kebab(agent_name) {
        // Two names in another script must not meet in one stack.
        _ if !agent_name.is_ascii() => {
            let digest = threadline_protocol::digest(&[agent_name]);
            ascii_kebab(&format!("threadline {agent_name:.30} {digest:.8}"))
        }
        name if name.starts_with("threadline") => name,
        name => format!("threadline-{name}"),
    };
    format!("{name:.STACK_NAME_MAX_CHARS$}").trim_end_matches('-').to_owned()
}
