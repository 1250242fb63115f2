//! The command line. These doc comments are the `--help`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};
use url::Url;

pub(crate) const DEFAULT_AGENT_DIR: &str = "agent";
pub(crate) const DEFAULT_DATA_DIR: &str = ".threadline";

const FIRST_STEPS: &str = "\
Start here:
  threadline init my-agent
  cd my-agent
  threadline dev";

/// A durable AI agent in Slack, on AWS Lambda
#[derive(Parser)]
#[command(name = "threadline", version, after_help = FIRST_STEPS)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Create a project with an agent in it
    ///
    /// The agent is DIR/agent. No existing file is changed.
    Init(Init),
    /// Run the agent on this machine, reloading it when its folder changes
    ///
    /// Without SLACK_BOT_TOKEN, Slack is simulated: open the printed address in a browser. With
    /// SLACK_APP_TOKEN too, it connects to your workspace by Socket Mode.
    Dev(Dev),
    /// Play the cases in evals/ against the agent, with its model and with stubs for its outside tools
    ///
    /// Exits with 1 if a case fails.
    Eval(crate::eval::Eval),
    /// Check the agent folder and the settings
    Check(ProjectArgs),
    /// Print the Slack app manifest, with the scopes and events that the agent needs
    ///
    /// By default it has Slack's agent_view, which locks the workspace's guests out of the app and cannot
    /// be undone. `agent_view = false` under [slack] in agent.toml leaves it out.
    Manifest(Manifest),
    /// Build the functions, and create or update their stack on AWS
    ///
    /// Secrets come from .env and the environment. One that is not given keeps its stored value.
    Deploy(Deploy),
    /// Put back the code and the agent that a stack ran before its last deploy
    ///
    /// Sessions carry on, and secrets and parameters stay as they are. Nothing is built.
    Rollback(Rollback),
    /// Follow a stack's logs, or print those of one trace, session or error id
    Logs(Logs),
    /// Remove a stack from AWS, after saying what goes and what stays
    Destroy(Destroy),
    /// Build a template and archives for `sam deploy`, without calling AWS
    Bundle(Bundle),
    /// Store secrets in a deployed stack, without deploying code
    ///
    /// Running functions pick them up within five minutes.
    Secrets(Secrets),
    /// Check a deployment end to end, and say where an event would stop
    ///
    /// Each function checks its own permissions, and the run function asks the model. Nothing is posted
    /// without --channel.
    Doctor(Doctor),
    /// List, show, export and delete sessions
    Sessions(Sessions),
    /// Show model calls, tokens and costs by person, channel, model and day
    ///
    /// Days are UTC's. Costs come from [prices] in agent.toml.
    Usage(Usage),
    /// List and cancel the reminders and schedules that people made in a conversation
    ///
    /// The files in the agent's schedules/ are not among them.
    #[command(alias = "reminders")]
    Schedules(Schedules),
    /// List people's votes on replies, with their sessions
    Feedback(crate::feedback::Feedback),
    /// List and delete what the agent remembers
    Memories(crate::memories::Memories),
    /// Export or erase what is stored about one person
    Person(crate::person::Person),
    /// Put dead letters back on their queues
    Redrive(Redrive),
    /// Print a shell's completion script
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Args, Default)]
pub(crate) struct ProjectArgs {
    /// The agent's folder
    #[arg(long, value_name = "DIR", default_value = DEFAULT_AGENT_DIR, global = true)]
    pub agent: PathBuf,
    /// An environment, such as staging: it has its own stack, .env.NAME and environments/NAME.toml
    #[arg(long, value_name = "NAME", global = true, value_parser = environment_name)]
    pub env: Option<String>,
    /// Settings and secrets [default: .env, or .env.NAME, beside the agent's folder or else here]
    #[arg(long, value_name = "FILE", global = true)]
    pub env_file: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct StackArgs {
    #[command(flatten)]
    pub project: ProjectArgs,
    /// The CloudFormation stack [default: THREADLINE_STACK, or else threadline-<the agent's name>, then -NAME for an --env]
    #[arg(long, value_name = "NAME", global = true)]
    pub stack: Option<String>,
    /// The AWS region [default: AWS_REGION, or else the profile's]
    #[arg(long, global = true)]
    pub region: Option<String>,
    /// The AWS profile [default: the AWS CLI's usual credentials]
    #[arg(long, global = true)]
    pub profile: Option<String>,
}

#[derive(Args)]
pub(crate) struct Init {
    /// The project's folder, which is created if need be
    pub dir: PathBuf,
    /// Start from an agent with a job, with its evals and a mock of its outside service
    #[arg(long, value_name = "NAME")]
    pub template: Option<crate::templates::Template>,
    /// Add a Rust project, for tools, hooks and renderers of your own
    #[arg(long)]
    pub rust: bool,
    /// Also serve Telegram, for these people: user ids with commas between, or `anyone`
    #[arg(long, value_name = "WHO", value_parser = crate::init::telegram_allow)]
    pub telegram: Option<String>,
}

#[derive(Args)]
pub(crate) struct Dev {
    #[command(flatten)]
    pub project: ProjectArgs,
    /// The port on 127.0.0.1; 0 takes any free one
    #[arg(long, value_name = "N", default_value_t = 3000)]
    pub port: u16,
    /// Where sessions and queues are kept
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    pub data: PathBuf,
    /// Run `bash` in the simulated shell, though agent.toml asks for a machine
    #[arg(long)]
    pub embedded_sandbox: bool,
}

#[derive(Args)]
pub(crate) struct Manifest {
    #[command(flatten)]
    pub project: ProjectArgs,
    /// The request URL that `deploy` printed [default: Socket Mode, for `dev`]
    #[arg(long)]
    pub url: Option<Url>,
    /// One of `[slack] endpoints`, in place of the main bot
    #[arg(long, value_name = "NAME")]
    pub endpoint: Option<String>,
    /// Let several workspaces install the app [default: when SLACK_CLIENT_ID is set]
    #[arg(long, requires = "url")]
    pub oauth: bool,
    /// Print a link that creates the app in Slack, in place of the JSON
    #[arg(long)]
    pub link: bool,
}

#[derive(Args)]
pub(crate) struct Build {
    /// Take ingress, turn, delivery and sandbox from this folder, in place of building them
    #[arg(long, value_name = "DIR")]
    pub binaries: Option<PathBuf>,
    /// What to build for [default: the stack's, or else arm64]
    #[arg(long, conflicts_with = "binaries")]
    pub arch: Option<Architecture>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum Architecture {
    #[default]
    Arm64,
    #[value(name = "x86_64")]
    X86_64,
}

impl Architecture {
    /// As `--arch`, the template and a release's folders spell it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Arm64 => "arm64",
            Self::X86_64 => "x86_64",
        }
    }
}

#[derive(Args)]
pub(crate) struct Deploy {
    #[command(flatten)]
    pub secrets: Secrets,
    #[command(flatten)]
    pub build: Build,
    /// Set one of the template's parameters, such as AlarmEmail=me@example.com; later deploys keep it
    #[arg(long = "parameter", value_name = "NAME=VALUE", value_parser = assignment)]
    pub parameters: Vec<(String, String)>,
    /// Show what would change, and change nothing
    #[arg(long)]
    pub plan: bool,
}

#[derive(Args)]
pub(crate) struct Rollback {
    #[command(flatten)]
    pub stack: StackArgs,
    /// The release to run [default: the one before the one that runs]
    #[arg(long, value_name = "RELEASE", value_parser = release_id)]
    pub to: Option<String>,
    /// Show what would change, and change nothing
    #[arg(long)]
    pub plan: bool,
    /// List the release that runs, and those before it
    #[arg(long, conflicts_with_all = ["to", "plan"])]
    pub list: bool,
}

#[derive(Args)]
pub(crate) struct Logs {
    /// A trace, a session's id, or an error id from Slack, which brings its whole trace
    #[arg(value_parser = log_id)]
    pub id: Option<String>,
    #[command(flatten)]
    pub stack: StackArgs,
    /// Only this function's lines; it may be repeated
    #[arg(long = "function", value_name = "NAME", value_parser = crate::logs::FUNCTIONS, ignore_case = true)]
    pub functions: Vec<String>,
    /// How far back to start, such as 90s, 30m, 2h or 14d [default: 10m, or 7d with an ID]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub since: Option<Duration>,
    /// Keep printing new lines [default: unless there is an ID]
    #[arg(long, short)]
    pub follow: bool,
    /// Print what there is, and end
    #[arg(long, conflicts_with = "follow")]
    pub no_follow: bool,
    /// Print a JSON object on each line, Lambda's own lines included
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Destroy {
    #[command(flatten)]
    pub stack: StackArgs,
    /// Also delete the sessions, files and secrets, which are otherwise kept
    #[arg(long)]
    pub delete_data: bool,
    /// Do not ask
    #[arg(long, short)]
    pub yes: bool,
}

#[derive(Args)]
pub(crate) struct Bundle {
    #[command(flatten)]
    pub project: ProjectArgs,
    #[command(flatten)]
    pub build: Build,
    /// Where to write
    #[arg(long, value_name = "DIR", default_value = "target/bundle")]
    pub out: PathBuf,
}

#[derive(Args)]
pub(crate) struct Secrets {
    #[command(flatten)]
    pub stack: StackArgs,
    /// Remove a stored secret
    #[arg(long, value_name = "NAME")]
    pub unset: Vec<String>,
    /// Let the stack take its secrets from another file than before, or pass to another environment
    #[arg(long)]
    pub switch_source: bool,
}

#[derive(Args)]
pub(crate) struct Doctor {
    #[command(flatten)]
    pub stack: StackArgs,
    /// Also try a status, a card, an upload, a reply and a look-up in this Slack channel, and delete them
    #[arg(long, value_name = "ID", value_parser = slack_id)]
    pub channel: Option<String>,
    /// The bot that posts: one of `[slack] endpoints`, in place of the main one
    #[arg(long, value_name = "NAME", requires = "channel")]
    pub endpoint: Option<String>,
    /// The channel's workspace, if several have installed the app
    #[arg(long, value_name = "ID", requires = "channel", value_parser = slack_id)]
    pub team: Option<String>,
}

#[derive(Args)]
pub(crate) struct StorageArgs {
    #[command(flatten)]
    pub stack: StackArgs,
    /// Read what `dev` keeps in DIR, in place of a stack
    #[arg(long, value_name = "DIR", global = true, conflicts_with_all = ["stack", "local"])]
    pub data: Option<PathBuf>,
    /// The same as --data .threadline
    #[arg(long, global = true, conflicts_with = "stack")]
    pub local: bool,
}

#[derive(Args)]
pub(crate) struct Sessions {
    #[command(subcommand)]
    pub action: Option<SessionAction>,
    #[command(flatten)]
    pub storage: StorageArgs,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub(crate) enum SessionAction {
    /// List sessions, the latest first (the default)
    List,
    /// Show one session's model calls, tool calls, approvals and tasks, with their tokens and timings
    Show {
        /// A session's id, or an error id from Slack or the log
        id: String,
        /// Cut no text short, and show the instructions and all that the model was sent
        #[arg(long)]
        full: bool,
    },
    /// Print all that is kept of one session, as JSON
    Export {
        /// A session's id, or an error id from Slack or the log
        id: String,
    },
    /// Delete a session with its history, tasks and files; Slack's messages stay
    Delete {
        /// A session's id, or an error id from Slack or the log
        id: String,
    },
}

#[derive(Args)]
pub(crate) struct Usage {
    #[command(flatten)]
    pub storage: StorageArgs,
    /// How many days, counting back from the last [default: 30]
    #[arg(long, value_name = "N", conflicts_with = "since")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(threadline_turn::usage::KEPT_DAYS)))]
    pub days: Option<u32>,
    /// The first day, as YYYY-MM-DD
    #[arg(long, value_name = "DATE", value_parser = date)]
    pub since: Option<jiff::civil::Date>,
    /// The last day [default: today]
    #[arg(long, value_name = "DATE", value_parser = date)]
    pub until: Option<jiff::civil::Date>,
    /// Only this person's: a Slack or Telegram user id, or `app` for schedules and webhooks
    #[arg(long, value_name = "ID", value_parser = crate::person::person_id)]
    pub person: Option<String>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Schedules {
    #[command(subcommand)]
    pub action: Option<ScheduleAction>,
    #[command(flatten)]
    pub storage: StorageArgs,
    /// Only this person's: a Slack or Telegram user id
    #[arg(long, value_name = "ID", global = true, value_parser = crate::person::person_id)]
    pub person: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub(crate) enum ScheduleAction {
    /// List them, the soonest first (the default)
    List,
    /// Cancel some; their creators are not told
    Cancel {
        /// Their ids, from the list
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
}

#[derive(Args)]
pub(crate) struct Redrive {
    #[command(flatten)]
    pub stack: StackArgs,
    /// Only count them
    #[arg(long)]
    pub dry_run: bool,
}

/// It becomes the end of a stack's name, where `-code` is taken.
fn environment_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim().to_ascii_lowercase();
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if name.len() > 20 || !name.split('-').all(is_word) {
        return Err(
            "write a name such as staging, of up to 20 letters, digits and dashes; for a file, use --env-file",
        );
    }
    match name.rsplit('-').next() {
        Some("code") => Err("a stack whose name ends in -code holds another's code, so choose another name"),
        _ => Ok(name),
    }
}

fn release_id(text: &str) -> Result<String, &'static str> {
    let id = text.trim().to_ascii_lowercase();
    let is_id = !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_id.then_some(id).ok_or("write an id from `threadline rollback --list`")
}

/// It goes between quotes in a filter pattern.
pub(crate) fn log_id(text: &str) -> Result<String, &'static str> {
    let id = text.trim_matches(|c: char| !c.is_ascii_alphanumeric());
    let is_id =
        !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b":./_-".contains(&byte));
    // An error id is in lower case, however it was retyped.
    let is_hex = id.bytes().all(|byte| byte.is_ascii_hexdigit());
    let id = if is_hex { id.to_ascii_lowercase() } else { id.to_owned() };
    is_id.then_some(id).ok_or("write one id, such as 3f9a1c07be")
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = || {
        let span: jiff::Span = text.trim().to_ascii_lowercase().parse().ok()?;
        let relative = jiff::SpanRelativeTo::days_are_24_hours();
        span.to_duration(relative).ok()?.try_into().ok()
    };
    seconds().ok_or("write a time such as 90s, 30m, 2h or 14d")
}

fn slack_id(text: &str) -> Result<String, &'static str> {
    let is_id = text.len() > 1 && text.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit());
    is_id.then(|| text.to_owned()).ok_or("write Slack's id, such as C0123ABCD, and not a name")
}

fn date(text: &str) -> Result<jiff::civil::Date, &'static str> {
    text.trim().parse().map_err(|_| "write a day of the calendar as YYYY-MM-DD")
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}
