//! `threadline deploy`, and its two halves for a pipeline of one's own: `bundle` and `secrets`.

pub(crate) mod archives;
pub(crate) mod secrets;
pub(crate) mod template;
mod upload;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use threadline_agent::Agent;
use threadline_aws::{Aws, random_token};

use self::archives::Archives;
use self::secrets::SecretChanges;
use self::template::{SECRETS_REVISION, StackTemplate};
use self::upload::CodeBucket;
use crate::args::{Architecture, Build, Bundle, Deploy, Secrets};
use crate::aws::{Change, CloudFormation, Stack, StoredSecrets, Target, Template};
use crate::bot::Bot;
use crate::cargo::LambdaBuild;
use crate::project::{Project, Values};
use crate::terminal::{Progress, say, tell};
use crate::{Program, channels, check};

/// Whatever can be refused is refused before the build, which takes minutes.
pub(crate) async fn run(args: &Deploy, program: &Program) -> Result<()> {
    let stack_args = &args.secrets.stack;
    let project = Project::open(&stack_args.project)?;
    let agent = project.agent()?;
    let changes = SecretChanges::of(&project, &agent, &args.secrets.unset)?;
    check::require_telegram_choice(&project, &agent, &changes.applied_to(&StoredSecrets::default()).all())?;
    let mut template = StackTemplate::for_agent(&agent);
    let chosen = template.check_parameters(&args.parameters)?;
    let binaries = Binaries::of(&args.build, &project, program)?;

    let target = Target::of(stack_args, &project).await?;
    let before =
        CloudFormation::new(&target.aws).describe(&target.stack_name).await?.filter(Stack::was_created);
    let stored = match &before {
        Some(stack) => StoredSecrets::read(&target.aws, stack).await?,
        None => StoredSecrets::default(),
    };
    let wanted = planned(&changes, &stored, &project, &agent)?;
    let previous = before.as_ref().map(|stack| stack.parameters.clone()).unwrap_or_default();

    let archives = binaries.pack(args.build.arch.or(architecture_in(&previous)), &project)?;
    // A login may have lapsed during the build.
    let Target { aws, stack_name } = Target::of(stack_args, &project).await?;
    let progress = Progress::start("Uploading");
    let bucket = CodeBucket::ensure(&aws, &stack_name, &progress).await?;
    for (function, zip) in archives.zips {
        template.set_code(function, &bucket.put(&format!("{function}.zip"), zip).await?.s3_uri);
    }
    let template_url = bucket.put("template.json", template.to_json().into()).await?.url;
    drop(progress);

    let mut parameters = template.still_declared(previous);
    parameters.extend(chosen);
    let telegram = wanted.get("TELEGRAM_BOT_TOKEN").is_some();
    parameters.extend(template::derived_parameters(&agent, archives.architecture, telegram));
    if wanted != stored {
        parameters.insert(SECRETS_REVISION.into(), random_token());
    }
    // First, so that the new functions start with them.
    if let Some(stack) = &before {
        store(&changes, &aws, stack).await?;
    }
    let verb = if before.is_some() { "Updating" } else { "Creating" };
    let progress = Progress::start(format_args!("{verb} stack {stack_name} in {}", aws.region));
    let change = Change { stack_name: &stack_name, template: Template::Url(template_url), parameters };
    let (stack, changed) = CloudFormation::new(&aws).apply(change, &progress).await?;
    drop(progress);
    let stored = store(&changes, &aws, &stack).await?;

    say(format_args!(
        "{} {} ({stack_name}).",
        agent.name,
        if changed { "is deployed" } else { "is up to date" }
    ));
    announce(&agent, &stack, &stored)?;
    if before.is_none() {
        tell(format_args!(
            "\nNext, give Slack the request URL: `threadline manifest --url {}` prints the app's manifest.\n\
             Then run `threadline doctor`.",
            stack.output("SlackRequestUrl")?
        ));
    }
    register_webhook(&stack, &stored).await
}

pub(crate) fn run_bundle(args: &Bundle, program: &Program) -> Result<()> {
    let project = Project::open(&args.project)?;
    let agent = project.agent()?;
    check::require_telegram_choice(&project, &agent, &project.settings)?;
    let archives = Binaries::of(&args.build, &project, program)?.pack(args.build.arch, &project)?;

    let mut template = StackTemplate::for_agent(&agent);
    // A pipeline may build without its secrets.
    let telegram = agent.telegram.allow.is_some();
    template.set_defaults(template::derived_parameters(&agent, archives.architecture, telegram));
    let write = |name: &str, content: &[u8]| {
        let written = fs::create_dir_all(&args.out).and_then(|()| fs::write(args.out.join(name), content));
        written.with_context(|| format!("cannot write to {}: choose another --out", args.out.display()))
    };
    for (function, zip) in &archives.zips {
        let name = format!("{function}.zip");
        write(&name, zip)?;
        template.set_code(*function, &name);
    }
    write("template.json", template.to_json().as_bytes())?;
    say(args.out.join("template.json").display());
    tell("Next, `sam deploy --template-file` with that, and then `threadline secrets --stack NAME`.");
    Ok(())
}

pub(crate) async fn run_secrets(args: &Secrets) -> Result<()> {
    let project = Project::open(&args.stack.project)?;
    let agent = project.agent()?;
    let changes = SecretChanges::of(&project, &agent, &args.unset)?;
    let target = Target::of(&args.stack, &project).await?;
    let stack = target.deployed().await?;
    let wanted = planned(&changes, &StoredSecrets::read(&target.aws, &stack).await?, &project, &agent)?;
    ensure!(
        stack.serves_telegram() || wanted.get("TELEGRAM_BOT_TOKEN").is_none(),
        "stack {} has no Telegram route: run `threadline deploy`, or set its parameter Telegram to true",
        stack.name
    );
    let stored = store(&changes, &target.aws, &stack).await?;
    say(format_args!("The secrets of {} are up to date.", stack.name));
    announce(&agent, &stack, &stored)?;
    register_webhook(&stack, &stored).await
}

enum Binaries {
    Given(PathBuf),
    ToBuild(LambdaBuild),
}

impl Binaries {
    fn of(args: &Build, project: &Project, program: &Program) -> Result<Self> {
        match &args.binaries {
            Some(dir) => archives::locate(dir).map(|_| Self::Given(dir.clone())),
            None => LambdaBuild::prepare(project, program).map(Self::ToBuild),
        }
    }

    fn pack(self, architecture: Option<Architecture>, project: &Project) -> Result<Archives> {
        let dir = match self {
            Self::Given(dir) => dir,
            Self::ToBuild(build) => {
                tell("Building the functions (several minutes, the first time)...");
                build.run(architecture.unwrap_or_default())?
            }
        };
        let _progress = Progress::start("Bundling");
        Archives::pack(&dir, &project.agent_dir)
    }
}

fn architecture_in(parameters: &Values) -> Option<Architecture> {
    clap::ValueEnum::from_str(parameters.get("Architecture")?, true).ok()
}

/// The secrets that the stack would have, if they would do.
fn planned(
    changes: &SecretChanges,
    stored: &StoredSecrets,
    project: &Project,
    agent: &Agent,
) -> Result<StoredSecrets> {
    let wanted = changes.applied_to(stored);
    secrets::check_complete(project, agent, &wanted)?;
    changes.notes(stored).iter().for_each(|note| tell(format_args!("note: {note}")));
    Ok(wanted)
}

/// Reads again just before it writes, since a build or a stack's creation lies in between.
async fn store(changes: &SecretChanges, aws: &Aws, stack: &Stack) -> Result<StoredSecrets> {
    let stored = StoredSecrets::read(aws, stack).await?;
    let wanted = changes.applied_to(&stored);
    wanted.write(&stored, aws, stack).await?;
    let changed = secrets::changed_names(&stored, &wanted);
    if !changed.is_empty() {
        tell(format_args!("Changed secrets: {}", changed.join(", ")));
    }
    Ok(wanted)
}

fn announce(agent: &Agent, stack: &Stack, stored: &StoredSecrets) -> Result<()> {
    let (base, secrets) = (stack.public_url()?, stored.all());
    for line in Bot::all(agent, &secrets).flat_map(|bot| bot.announcement(&base)) {
        say(format_args!("  {line}"));
    }
    say(format_args!("  Dashboard: {}", stack.output("DashboardUrl")?));
    Ok(())
}

async fn register_webhook(stack: &Stack, stored: &StoredSecrets) -> Result<()> {
    if stack.serves_telegram() && stored.get("TELEGRAM_BOT_TOKEN").is_some() {
        let url = stack.output("TelegramWebhookUrl")?;
        channels::register_telegram_webhook(stored, url).await?;
        say(format_args!("  Telegram webhook: {url}"));
    }
    Ok(())
}
