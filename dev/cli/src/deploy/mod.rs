//! `threadline deploy`, and its two halves for a pipeline of one's own: `bundle` and `secrets`.

pub(crate) mod archives;
mod company;
pub(crate) mod destroy;
mod machine;
mod plan;
pub(crate) mod prebuilt;
mod release;
mod roles;
pub(crate) mod rollback;
pub(crate) mod secrets;
mod source;
pub(crate) mod template;
#[cfg(test)]
mod tests;
mod twins;
mod upload;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use threadline_agent::Agent;
use threadline_protocol::wire;
use threadline_telegram::TelegramConfig;

use self::archives::Archives;
use self::machine::ImageSource;
use self::plan::Plan;
use self::release::{Contents, Release};
use self::secrets::SecretChanges;
use self::source::Record;
use self::template::{SECRETS_REVISION, StackTemplate};
use self::twins::Marks;
use self::upload::CodeBucket;
use crate::args::{Architecture, Build, Bundle, Deploy, Secrets};
use crate::aws::{
    CloudFormation, ENVIRONMENT_OUTPUT, Login, Quota, RUN_CONCURRENCY, Stack, StoredSecrets, Target, bedrock,
};
use crate::bot::Bot;
use crate::cargo::LambdaBuild;
use crate::project::{Project, Values};
use crate::terminal::{Progress, note, say, tell};
use crate::{Program, channels, check};

/// Whatever can be refused is refused before the build, which takes minutes.
pub(crate) async fn run(args: &Deploy, program: &Program) -> Result<()> {
    let stack_args = &args.secrets.stack;
    let project = Project::open(&stack_args.project)?;
    let agent = project.agent()?;
    let changes =
        SecretChanges::of(&project, &agent, &args.secrets.unset)?.switching(args.secrets.switch_source);
    check::require_telegram_choice(&project, &agent, &changes.applied_to(&StoredSecrets::default()).all())?;
    // Binaries that were built elsewhere can have tools that this one does not know.
    if args.build.binaries.is_none() {
        check::require_channels_tools(&project, &agent, program)?;
    }
    let mut template = StackTemplate::for_agent(&agent);
    let given = template.check_parameters(&args.parameters)?;
    let binaries = Binaries::of(&args.build, &project, program)?;
    let image = ImageSource::read(&project.agent_dir, &agent)?;
    check::note_unmoved_addresses(&project, &agent);

    let target = Target::of(stack_args, &project).await?;
    let Target { login, stack_name, .. } = &target;
    company::require_key_in(&login.region, &agent.deploy)?;
    let Standing { stack: before, bucket, live, stored, mut chosen } = Standing::of(&target).await?;
    if let Some(stack) = before.as_ref().filter(|_| !args.secrets.switch_source) {
        target.require_own(stack)?;
    }
    if let Some(live) = &live {
        release::require_format(wire::VERSION, live.contents.format)?;
    }
    chosen.extend(given);
    let wanted = planned(&changes, &stored, &project, &agent)?;
    let marks = Marks::of(&project, &wanted);
    if before.is_none() && !target.is_named {
        twins::refuse(&target, &project, &marks).await?;
    }
    match Quota::read(&login.aws().await?).await {
        Ok(quota) => fit_concurrency(&mut template, &chosen, quota).into_iter().for_each(note),
        Err(error) => note(format_args!("{RUN_CONCURRENCY} is not fitted to the account: {error:#}")),
    }
    machine::follow_base_image(&mut template, &agent, &login.aws().await?).await?;

    let built_before = before.as_ref().and_then(|stack| architecture_in(&stack.parameters));
    let archives = binaries.pack(args.build.arch.or(built_before), &project, &agent)?;
    let tags = agent.deploy.tags.clone();
    let progress = Progress::start(if args.plan { "Comparing" } else { "Uploading" });
    let bucket = match bucket {
        bucket if args.plan => CodeBucket::pretended(login, bucket),
        Some(bucket) => bucket,
        None => CodeBucket::ensure(login, stack_name, &tags, &progress).await?,
    };
    for (function, zip) in &archives.zips {
        template.set_code(*function, &bucket.put(&format!("{function}.zip"), zip.clone()).await?.s3_uri);
    }
    if let Some(image) = &image {
        template.set_machine_code(&bucket.put(machine::ARCHIVE, image.pack(&archives)?).await?.s3_uri);
    }

    let telegram = wanted.get("TELEGRAM_BOT_TOKEN").is_some();
    let mut derived = template::derived_parameters(&agent, archives.architecture, telegram);
    let mut parameters = template.parameters(&chosen);
    parameters.extend(derived.clone());
    parameters.extend(Record::of(&wanted).revision.map(|revision| (SECRETS_REVISION.into(), revision)));
    // It follows from the secrets, which are no part of a release.
    derived.remove("Telegram");
    let contents = Contents { tags, ..Contents::of(template, derived, &archives.zips)? };
    if args.plan {
        drop(progress);
        let (stack, live, parameters) = (before.as_ref(), live.as_ref(), &parameters);
        let plan = Plan { stack, live, stored: &stored, contents: &contents, parameters, secrets: &wanted };
        return plan.show(&target).await;
    }
    let release = Release::after(before.as_ref(), live.as_ref(), &agent, marks, contents);
    release.save(&bucket).await?;
    drop(progress);

    // First, so that the new functions start with them.
    if let Some(stack) = &before {
        store(&changes, login, stack).await?;
    }
    let verb = if before.is_some() { "Updating" } else { "Creating" };
    let progress = Progress::start(format_args!("{verb} stack {stack_name} in {}", login.region));
    let (stack, changed) = release
        .apply(&target, before.as_ref(), project.environment.as_deref(), &bucket, parameters, &progress)
        .await?;
    drop(progress);
    let stored = store(&changes, login, &stack).await?;

    say(format_args!(
        "{} {} ({stack_name}).",
        agent.name,
        if changed { "is deployed" } else { "is up to date" }
    ));
    announce(&project, &agent, &stack, &stored)?;
    for model in bedrock::marketplace_models(&agent) {
        if let Err(problem) = bedrock::access(&login.aws().await?, model).await.flatten() {
            note(problem);
        }
    }
    if before.is_none() {
        let flag = project.environment.as_ref().map(|name| format!(" --env {name}")).unwrap_or_default();
        tell(format_args!(
            "\nNext, give Slack the request URL: `threadline manifest{flag} --url {}` prints the app's manifest.\n\
             Then run `threadline doctor{flag}`.",
            stack.output("SlackRequestUrl")?
        ));
    }
    register_webhook(&stack, &stored).await
}

/// What there is on AWS before a deploy.
#[derive(Default)]
struct Standing<'a> {
    stack: Option<Stack>,
    bucket: Option<CodeBucket<'a>>,
    live: Option<Release>,
    stored: StoredSecrets,
    chosen: Values,
}

impl<'a> Standing<'a> {
    async fn of(Target { login, stack_name, .. }: &'a Target) -> Result<Self> {
        let cloudformation = CloudFormation(login);
        let mut stack = cloudformation.describe(stack_name).await?;
        // CloudFormation carries on with the change of a deploy that was interrupted.
        if stack.as_ref().is_some_and(Stack::is_changing) {
            let progress = Progress::start(format_args!("Waiting for the change that {stack_name} is in"));
            stack = cloudformation.settled(stack_name, &progress).await?;
        }
        let bucket = CodeBucket::find(login, stack_name).await?;
        let Some(stack) = stack.filter(Stack::was_created) else {
            return Ok(Self { bucket, ..Self::default() });
        };
        Ok(Self {
            stored: StoredSecrets::read(&login.aws().await?, &stack).await?,
            chosen: cloudformation.chosen_parameters(&stack).await?,
            live: Release::live(bucket.as_ref(), &stack).await?,
            bucket,
            stack: Some(stack),
        })
    }
}

/// Makes the fitting number the template's default, so that it does not count as chosen, and the next
/// deploy follows a raised quota. Gives what the operator should know.
pub(crate) fn fit_concurrency(template: &mut StackTemplate, chosen: &Values, quota: Quota) -> Option<String> {
    const SMALL: u64 = 50;
    let runs = quota.runs();
    template.set_defaults([(RUN_CONCURRENCY.into(), runs.to_string())].into());
    match chosen.get(RUN_CONCURRENCY) {
        Some(chosen) => quota.crowded_by(chosen.parse().ok()?),
        None => (runs < SMALL).then(|| {
            format!(
                "the account's Lambda concurrency is {}, so {runs} sessions run at once and others wait: \
                 for more, raise it in Service Quotas and deploy again",
                quota.0
            )
        }),
    }
}

pub(crate) fn run_bundle(args: &Bundle, program: &Program) -> Result<()> {
    let project = Project::open(&args.project)?;
    let agent = project.agent()?;
    check::require_telegram_choice(&project, &agent, &project.settings)?;
    // Binaries that were built elsewhere can have tools that this one does not know.
    if args.build.binaries.is_none() {
        check::require_channels_tools(&project, &agent, program)?;
    }
    let image = ImageSource::read(&project.agent_dir, &agent)?;
    let archives = Binaries::of(&args.build, &project, program)?.pack(args.build.arch, &project, &agent)?;

    let mut template = StackTemplate::for_agent(&agent);
    // A pipeline may build without its secrets.
    let telegram = TelegramConfig::of(&agent).allow.is_some();
    template.set_defaults(template::derived_parameters(&agent, archives.architecture, telegram));
    template.set_output(ENVIRONMENT_OUTPUT, project.environment.as_deref());
    check::note_unmoved_addresses(&project, &agent);
    let write = |name: &str, content: &[u8]| {
        let written = fs::create_dir_all(&args.out).and_then(|()| fs::write(args.out.join(name), content));
        written.with_context(|| format!("cannot write to {}: choose another --out", args.out.display()))
    };
    for (function, zip) in &archives.zips {
        let name = format!("{function}.zip");
        write(&name, zip)?;
        template.set_code(*function, &name);
    }
    machine::write_archive(image.as_ref(), &archives, &args.out)?;
    write("template.json", template.to_json().as_bytes())?;
    say(args.out.join("template.json").display());
    tell("Next, `sam deploy --template-file` with that, and then `threadline secrets --stack NAME`.");
    Ok(())
}

pub(crate) async fn run_secrets(args: &Secrets) -> Result<()> {
    let project = Project::open(&args.stack.project)?;
    let agent = project.agent()?;
    let changes = SecretChanges::of(&project, &agent, &args.unset)?.switching(args.switch_source);
    let target = Target::of(&args.stack, &project).await?;
    let stack = target.deployed().await?;
    if !args.switch_source {
        target.require_own(&stack)?;
    }
    let wanted =
        planned(&changes, &StoredSecrets::read(&target.login.aws().await?, &stack).await?, &project, &agent)?;
    ensure!(
        stack.serves_telegram() || wanted.get("TELEGRAM_BOT_TOKEN").is_none(),
        "stack {} has no Telegram route: run `threadline deploy`, or set its parameter Telegram to true",
        stack.name
    );
    let stored = store(&changes, &target.login, &stack).await?;
    say(format_args!("The secrets of {} are up to date.", stack.name));
    announce(&project, &agent, &stack, &stored)?;
    register_webhook(&stack, &stored).await
}

enum Binaries {
    Given(PathBuf),
    Prebuilt(prebuilt::Prebuilt),
    ToBuild(LambdaBuild),
}

impl Binaries {
    fn of(args: &Build, project: &Project, program: &Program) -> Result<Self> {
        match (&args.binaries, program.prebuilt) {
            (Some(dir), _) => archives::locate(dir).map(|_| Self::Given(dir.clone())),
            (None, Some(prebuilt)) if crate::cargo::own_manifest(project)?.is_none() => {
                Ok(Self::Prebuilt(prebuilt))
            }
            (None, _) => LambdaBuild::prepare(project, program).map(Self::ToBuild),
        }
    }

    fn pack(self, architecture: Option<Architecture>, project: &Project, agent: &Agent) -> Result<Archives> {
        let scratch;
        let dir = match self {
            Self::Given(dir) => dir,
            Self::Prebuilt(prebuilt) => {
                scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
                prebuilt.unpack(architecture, scratch.path())?
            }
            Self::ToBuild(build) => {
                tell("Building the functions (several minutes, the first time)...");
                build.run(architecture.unwrap_or_default())?
            }
        };
        let _progress = Progress::start("Bundling");
        Archives::pack(&dir, &project.agent_dir, agent)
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
    let wanted = changes.stored_over(stored)?;
    secrets::check_complete(project, agent, &wanted)
        .map_err(|error| anyhow!(project.with_its_file(&format!("{error:#}"))))?;
    changes.notes(stored).iter().for_each(|line| note(project.with_its_file(line)));
    Ok(wanted)
}

/// Reads again just before it writes, since a build or a stack's creation lies in between.
async fn store(changes: &SecretChanges, login: &Login, stack: &Stack) -> Result<StoredSecrets> {
    let aws = &login.aws().await?;
    let stored = StoredSecrets::read(aws, stack).await?;
    let wanted = changes.stored_over(&stored)?;
    wanted.write(&stored, aws, stack).await?;
    let changed = secrets::changed_names(&stored, &wanted);
    if !changed.is_empty() {
        tell(format_args!("Changed secrets: {}", changed.join(", ")));
    }
    Ok(wanted)
}

fn announce(project: &Project, agent: &Agent, stack: &Stack, stored: &StoredSecrets) -> Result<()> {
    let (base, secrets) = (stack.public_url()?, stored.all());
    for line in Bot::all(agent, &secrets).flat_map(|bot| bot.announcement(&base)) {
        say(format_args!("  {}", project.with_its_file(&line)));
    }
    for webhook in &agent.webhooks {
        say(format_args!("  Webhook: {base}webhooks/{}", webhook.name));
    }
    Release::id_in(stack).into_iter().for_each(|id| say(format_args!("  Release: {id}")));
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
