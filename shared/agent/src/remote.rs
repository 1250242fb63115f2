//! What an agent calls over HTTP: its tool files and its connections.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use serde_json::Value;
use threadline_protocol::text::name_in_words;
use threadline_rest::RequestTemplate;
use threadline_rest::openapi::{self, Description};
use url::Url;

use crate::{Agent, ApprovalConfig, ApprovalMode};

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// `tools/NAME.toml`.
#[derive(Clone, Debug)]
pub struct HttpTool {
    pub name: String,
    pub description: String,
    pub label: Option<String>,
    pub request: RequestTemplate,
    pub access: Access,
    pub input_schema: Value,
    pub approval: ApprovalConfig,
    pub idempotent: bool,
    pub task: bool,
    pub ends_turn: bool,
    /// How long a 202 leaves the task waiting for its result. `None` for a tool without `callback`.
    pub callback: Option<Duration>,
    pub timeout: Duration,
}

/// `[connections.NAME]`: a remote MCP server, or an API with an OpenAPI description.
#[derive(Clone, Debug)]
pub struct Connection {
    pub name: String,
    /// As people see it, such as `Linear`.
    pub label: String,
    pub description: String,
    pub url: Url,
    /// `None` for an MCP server.
    pub openapi: Option<DescriptionFile>,
    /// MCP tool definitions that are used in place of asking the server for its own. Only an eval sets them.
    pub listed_tools: Option<Vec<Value>>,
    pub access: Access,
    /// Set when each person signs in for themselves.
    pub oauth: Option<OAuthConfig>,
    /// The only tools that are offered. `None` offers all.
    pub allow: Option<Vec<NamePattern>>,
    /// Tools that change nothing, although their method or their server does not say so.
    pub read_only: Vec<NamePattern>,
    /// For the tools that are not read-only. `Always` unless the author says otherwise.
    pub approval: ApprovalConfig,
    pub timeout: Duration,
}

impl Connection {
    /// An MCP server with every other setting at its default.
    pub fn new(name: &str, url: Url) -> Self {
        Self {
            name: name.to_owned(),
            label: name_in_words(name),
            description: String::new(),
            url,
            openapi: None,
            listed_tools: None,
            access: Access::default(),
            oauth: None,
            allow: None,
            read_only: Vec::new(),
            approval: ApprovalConfig { when: ApprovalMode::Always, ..ApprovalConfig::default() },
            timeout: DEFAULT_TIMEOUT,
        }
    }

    pub fn allows(&self, tool: &str) -> bool {
        self.allow.as_ref().is_none_or(|patterns| patterns.iter().any(|pattern| pattern.matches(tool)))
    }

    pub fn marks_read_only(&self, tool: &str) -> bool {
        self.read_only.iter().any(|pattern| pattern.matches(tool))
    }

    pub fn openapi_settings(&self) -> openapi::Settings {
        let [headers, query] =
            [&self.access.headers, &self.access.query].map(|map| map.keys().cloned().collect());
        openapi::Settings { url: self.url.clone(), headers, query }
    }
}

/// What each request of a tool or a connection carries besides its input.
#[derive(Clone, Debug, Default)]
pub struct Access {
    /// The values of both may refer to secrets as `${NAME}`.
    pub headers: BTreeMap<String, String>,
    pub query: BTreeMap<String, String>,
    pub aws: Option<AwsAccess>,
    /// Whether to say who asked, who approved and in which thread.
    pub sends_identity: bool,
}

impl Access {
    /// The values that may refer to secrets.
    pub fn templates(&self) -> impl Iterator<Item = &String> {
        self.headers.values().chain(self.query.values())
    }
}

/// `[aws]`: requests are signed with Signature Version 4, under a role that nothing else uses.
#[derive(Clone, Debug)]
pub struct AwsAccess {
    /// Where it is declared, such as `tools/logs.toml`.
    pub declared_in: String,
    /// The end of the role's name: 16 hexadecimal digits that follow from `declared_in`.
    pub role_id: String,
    /// The signing name, such as `execute-api`.
    pub service: String,
    /// `None` stands for the deployment's own.
    pub region: Option<String>,
    /// IAM policy statements, whose text may hold [`AwsAccess::VARIABLES`].
    pub statements: Vec<Value>,
}

impl AwsAccess {
    /// The setting that gives the run function the start of every such role's ARN.
    pub const ROLE_PREFIX_SETTING: &str = "THREADLINE_TOOL_ROLE_PREFIX";
    /// Written as CloudFormation's `Fn::Sub` takes them.
    pub const VARIABLES: [&str; 3] = ["${AWS::Partition}", "${AWS::Region}", "${AWS::AccountId}"];
}

#[derive(Clone, Debug, Default)]
pub struct OAuthConfig {
    pub scopes: Vec<String>,
    /// For a server that does not register clients itself.
    pub client_id: Option<String>,
    /// Refers to a secret as `${NAME}`.
    pub client_secret: Option<String>,
    /// Whether the secret goes in the token request's form, and not as HTTP Basic. `None` leaves it to
    /// the server's metadata.
    pub secret_in_form: Option<bool>,
    /// What the authorisation server calls itself, where that is not the address of its metadata. As
    /// typed, since issuers are compared as text.
    pub issuer: Option<String>,
    /// For an authorisation server that neither publishes metadata nor is named in a description.
    pub endpoints: Option<OAuthEndpoints>,
}

#[derive(Clone, Debug)]
pub struct OAuthEndpoints {
    pub authorization_url: Url,
    pub token_url: Url,
}

/// A tool's name, in which `*` stands for any text.
#[derive(Clone, Debug, PartialEq)]
pub struct NamePattern(pub(crate) String);

impl NamePattern {
    pub fn matches(&self, name: &str) -> bool {
        let Some((start, rest)) = self.0.split_once('*') else { return self.0 == name };
        let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
        let inside = name.strip_prefix(start).and_then(|name| name.strip_suffix(end));
        let after_all =
            |inside| middle.split('*').try_fold(inside, |left: &str, part| Some(left.split_once(part)?.1));
        inside.and_then(after_all).is_some()
    }
}

/// An OpenAPI description in the agent's folder. It can be many megabytes, so loading a deployed agent
/// does not touch it.
#[derive(Clone, Debug)]
pub struct DescriptionFile {
    /// From the root agent's folder, with `/`.
    pub path: String,
    pub(crate) location: Location,
}

#[derive(Clone, Debug)]
pub(crate) enum Location {
    Disk(PathBuf),
    Memory(Bytes),
}

impl DescriptionFile {
    const MAX_BYTES: u64 = 32 << 20;

    /// Blocks. The error names the file.
    pub fn bytes(&self) -> Result<Vec<u8>, String> {
        let file = match &self.location {
            Location::Memory(bytes) => return Ok(bytes.to_vec()),
            Location::Disk(file) => file,
        };
        let unreadable = |error: std::io::Error| format!("{} cannot be read: {error}", self.path);
        let metadata = file.metadata().map_err(unreadable)?;
        if !metadata.is_file() {
            return Err(format!("{} is not a file", self.path));
        }
        if metadata.len() > Self::MAX_BYTES {
            let limit = Self::MAX_BYTES >> 20;
            return Err(format!(
                "{} is larger than the {limit} MiB that a description may be; use one that keeps its `$ref`s",
                self.path
            ));
        }
        std::fs::read(file).map_err(unreadable)
    }

    /// Whether parsing it takes less time than handing that to another thread.
    pub fn is_quick_to_parse(&self) -> bool {
        matches!(&self.location, Location::Memory(bytes) if bytes.len() <= 4096)
    }

    /// Blocks. The error names the file.
    pub fn parse(&self) -> Result<Description, String> {
        Description::parse(self.bytes()?).map_err(|error| format!("{} {error}", self.path))
    }
}

impl Agent {
    /// The AWS roles that its tools and connections declare, and its subagents'.
    pub fn aws_roles(&self) -> Vec<&AwsAccess> {
        let tools = self.http_tools.iter().map(|tool| &tool.access);
        let own = tools.chain(self.connections.iter().map(|connection| &connection.access));
        let own = own.chain(self.remote.iter().map(|remote| &remote.access));
        let below = self.subagents.values().flat_map(|subagent| subagent.aws_roles());
        own.filter_map(|access| access.aws.as_ref()).chain(below).collect()
    }

    /// Its OpenAPI connections and its subagents', each with its description.
    pub fn openapi_connections(&self) -> Vec<(&Connection, &DescriptionFile)> {
        let own = self.connections.iter().filter_map(|it| Some((it, it.openapi.as_ref()?)));
        own.chain(self.subagents.values().flat_map(|subagent| subagent.openapi_connections())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_text_and_nothing_else_is_special() {
        let matches = |pattern: &str, name| NamePattern(pattern.into()).matches(name);
        for (pattern, name) in
            [("get*", "get"), ("*", "a/b"), ("*/list*-for-*o", "issues/list-for-repo"), ("a?", "a?")]
        {
            assert!(matches(pattern, name), "{pattern}");
        }
        for (pattern, name) in
            [("get", "getPet"), ("get*", "forget"), ("get*", "GetPet"), ("ab*ba", "aba"), ("*a*b*", "ba")]
        {
            assert!(!matches(pattern, name), "{pattern}");
        }
    }
}
