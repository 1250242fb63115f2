//! `threadline manifest`.

use anyhow::{Result, ensure};
use threadline_agent::manifest::{Options, Transport, manifest};
use threadline_slack::address::DEFAULT_ENDPOINT;
use url::Url;

use crate::args::Manifest;
use crate::bot::Bot;
use crate::project::Project;
use crate::terminal::say;

pub(crate) fn run(args: &Manifest) -> Result<()> {
    let project = Project::open(&args.project)?;
    let agent = project.agent()?;
    let endpoint =
        args.endpoint.as_deref().map(str::to_ascii_lowercase).filter(|name| name != DEFAULT_ENDPOINT);
    if let Some(endpoint) = &endpoint {
        ensure!(
            agent.slack.endpoints.contains(endpoint),
            "the agent has no endpoint {endpoint}: add it to [slack] endpoints in agent.toml"
        );
    }
    let endpoint = endpoint.as_deref();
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
