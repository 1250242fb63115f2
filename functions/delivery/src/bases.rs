//! The only addresses that a bot token is sent to.

use secrecy::ExposeSecret;
use url::{Host, Url};

use crate::{Ports, SetupError};

/// A setting that says where a platform is.
#[derive(Clone, Copy, Debug)]
pub struct BaseUrl {
    pub name: &'static str,
    default: &'static str,
}

impl BaseUrl {
    pub const SLACK_API: Self = Self { name: "SLACK_API_BASE_URL", default: "https://slack.com/api/" };
    pub const SLACK_FILES: Self = Self { name: "SLACK_FILES_BASE_URL", default: "https://files.slack.com/" };
    pub const TELEGRAM_API: Self =
        Self { name: "TELEGRAM_API_BASE_URL", default: "https://api.telegram.org/" };

    /// The setting's value or its default, ending in `/`, if a token may be sent there.
    pub fn check(self, value: Option<&str>) -> Result<Url, SetupError> {
        let problem = "would send the bot token unencrypted: only a loopback address may use http";
        Some(self.parse(value)?).filter(is_confidential).ok_or(self.refuse(problem))
    }

    fn parse(self, value: Option<&str>) -> Result<Url, SetupError> {
        parse(value.unwrap_or(self.default)).map_err(|problem| self.refuse(problem))
    }

    fn refuse(self, problem: &'static str) -> SetupError {
        SetupError::BaseUrl { name: self.name, problem, example: self.default }
    }
}

/// Each ends in `/`.
pub(crate) struct Bases {
    pub(crate) slack_api: Url,
    pub(crate) slack_files: Url,
    pub(crate) telegram: Url,
}

impl Bases {
    pub(crate) async fn read(ports: &Ports) -> Result<Self, SetupError> {
        Ok(Self {
            slack_api: setting(ports, BaseUrl::SLACK_API).await?,
            slack_files: setting(ports, BaseUrl::SLACK_FILES).await?,
            telegram: setting(ports, BaseUrl::TELEGRAM_API).await?,
        })
    }

    pub(crate) fn serves_slack_files(&self, url: &Url) -> bool {
        const FILE_HOSTS: [&str; 3] = ["files.slack.com", "files-origin.slack.com", "files.slack-gov.com"];
        is_on(url, &FILE_HOSTS)
            || [&self.slack_api, &self.slack_files].iter().any(|base| base.origin() == url.origin())
    }

    pub(crate) fn takes_slack_responses(&self, url: &Url) -> bool {
        is_on(url, &["hooks.slack.com", "hooks.slack-gov.com"]) || self.slack_api.origin() == url.origin()
    }
}

fn is_on(url: &Url, hosts: &[&str]) -> bool {
    url.scheme() == "https"
        && url.port().is_none()
        && url.host_str().is_some_and(|host| hosts.contains(&host))
}

async fn setting(ports: &Ports, base: BaseUrl) -> Result<Url, SetupError> {
    let value = ports.secrets.get(base.name).await?;
    let value = value.as_ref().map(ExposeSecret::expose_secret);
    // A transport replaces the network, so nothing travels in the clear.
    if ports.transport.is_some() { base.parse(value) } else { base.check(value) }
}

fn parse(text: &str) -> Result<Url, &'static str> {
    let mut url = Url::parse(text.trim()).map_err(|_| "is not a URL")?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err("must start with https://");
    }
    if !url.username().is_empty()
        || url.password().is_some()
        || url.query().is_some()
        || url.fragment().is_some()
    {
        return Err("must have no user name, query or fragment");
    }
    if !url.path().ends_with('/') {
        url.set_path(&format!("{}/", url.path()));
    }
    Ok(url)
}

fn is_confidential(url: &Url) -> bool {
    url.scheme() == "https"
        || match url.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            None => false,
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_base_url_gets_its_final_slash_and_odd_ones_are_refused() {
        assert_eq!(parse(" https://slack.example/api\r\n").unwrap().as_str(), "https://slack.example/api/");
        for bad in
            ["slack.example", "ftp://slack.example/", "https://a:b@slack.example/", "https://x.example/?q"]
        {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn only_loopback_may_go_unencrypted() {
        let confidential = |text| is_confidential(&parse(text).unwrap());
        assert!(
            ["http://127.0.0.1:1", "http://[::1]", "http://localhost", "https://x.example"]
                .into_iter()
                .all(confidential)
        );
        assert!(!["http://x.example", "http://localhost.example"].into_iter().any(confidential));
    }

    #[test]
    fn the_token_goes_only_to_the_bases_and_slacks_file_hosts() {
        let base = parse("http://127.0.0.1:4000/api/").unwrap();
        let bases = Bases { slack_api: base.clone(), slack_files: base.clone(), telegram: base };
        let trusted = |text| bases.serves_slack_files(&Url::parse(text).unwrap());
        assert!(
            ["https://files.slack.com/files-pri/T1-F1/a.png", "http://127.0.0.1:4000/f"]
                .into_iter()
                .all(trusted)
        );
        let foreign = [
            "http://files.slack.com/a",
            "https://files.slack.com:8443/a",
            "https://files.slack.com.example/a",
            "https://files.slack.com@x.example/a",
            "http://127.0.0.1:4001/f",
        ];
        assert!(!foreign.into_iter().any(trusted));
    }
}
