//! `threadline manifest`.

use anyhow::{Result, ensure};
use threadline_slack::config::SlackConfig;
use threadline_slack::manifest::{Options, Transport, manifest};
use url::Url;

use crate::args::Manifest;
use crate::bot::{self, Bot};
use crate::project::Project;
use crate::terminal::{note, say};

pub(crate) fn run(args: &Manifest) -> Result<()> {
    let project = Project::open(&args.project)?;
    let agent = project.agent()?;
    let endpoint = bot::endpoint_named(&agent, args.endpoint.as_deref())?;
    let base = args.url.as_ref().map(|url| base_of(url, endpoint)).transpose()?;
    let bot = Bot { endpoint, secrets: &project.settings };
    let options = Options {
        endpoint,
        delivery: base.as_ref().map_or(Transport::Socket, Transport::Http),
        oauth: base.is_some() && (args.oauth || bot.uses_oauth()),
    };
    let manifest = manifest(&agent, &options);
    if args.link {
        let query = [("new_app", "1"), ("manifest_json", &manifest.to_string())];
        say(Url::parse_with_params("https://api.slack.com/apps", query)?);
    } else {
        say(format_args!("{manifest:#}"));
    }
    if SlackConfig::of(&agent).agent_view {
        note(
            "this manifest has agent_view, which locks the workspace's guests out of the app and cannot be undone. \
             For one without it, set agent_view = false under [slack] in agent.toml",
        );
    }
    Ok(())
}

/// The stack's address, from itself or from a request URL under it.
pub(crate) fn base_of(url: &Url, endpoint: Option<&str>) -> Result<Url> {
    ensure!(matches!(url.scheme(), "http" | "https"), "--url must start with https://");
    let path = url.path().trim_end_matches('/');
    let own = endpoint.and_then(|endpoint| path.strip_suffix(&format!("/slack/{endpoint}")));
    let mut base = url.clone();
    base.set_path(own.or(path.strip_suffix("/slack")).unwrap_or(path));
    base.set_query(None);
    base.set_fragment(None);
    Ok(base)
}
