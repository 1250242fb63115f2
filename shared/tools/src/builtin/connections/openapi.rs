//! An OpenAPI connection's description, which is read when the connection is first used.

use std::sync::{Arc, OnceLock};

use reqwest::StatusCode;
use threadline_agent::{Connection, DescriptionFile, OAuthEndpoints};
use threadline_rest::openapi::{Callable, Description, Operation, Settings};

use super::catalog::Catalog;
use super::server::Fault;
use crate::ToolError;
use crate::builtin::rest::Response;

pub(super) struct Api {
    description: Description,
    settings: Settings,
}

impl Api {
    pub(super) fn operations(&self) -> &[Operation] {
        self.description.operations()
    }

    pub(super) fn unreadable_paths(&self) -> &[String] {
        self.description.unreadable_paths()
    }

    pub(super) fn callable(&self, index: usize) -> Result<Callable, String> {
        self.description.callable(&self.operations()[index], &self.settings)
    }

    /// Where the description says that people sign in, and the scopes that the allowed operations need.
    pub(super) fn oauth(&self, config: &Connection) -> Option<(OAuthEndpoints, Vec<String>)> {
        let flow = self.description.oauth_flow(&config.url)?;
        let allowed = self.operations().iter().filter(|operation| config.allows(&operation.name));
        let scopes = self.description.scopes(&flow, allowed);
        Some((
            OAuthEndpoints { authorization_url: flow.authorization_url, token_url: flow.token_url },
            scopes,
        ))
    }
}

#[derive(Clone)]
pub(super) struct LoadedApi {
    pub(super) api: Arc<Api>,
    pub(super) catalog: Arc<Catalog>,
}

pub(super) struct LazyApi {
    file: DescriptionFile,
    loaded: Arc<OnceLock<Result<LoadedApi, String>>>,
}

impl LazyApi {
    pub(super) fn new(file: &DescriptionFile) -> Self {
        Self { file: file.clone(), loaded: Arc::default() }
    }

    pub(super) async fn get(&self, config: &Connection) -> Result<LoadedApi, ToolError> {
        let loaded = match self.loaded.get() {
            Some(loaded) => loaded.clone(),
            None if self.file.is_quick_to_parse() => {
                self.loaded.get_or_init(|| load(&self.file, config)).clone()
            }
            None => {
                // On a thread of its own, which finishes even if this call stops waiting for it.
                let (loaded, file, config) = (self.loaded.clone(), self.file.clone(), config.clone());
                tokio::task::spawn_blocking(move || loaded.get_or_init(|| load(&file, &config)).clone())
                    .await?
            }
        };
        loaded.map_err(|why| ToolError::new(format!("{} is unavailable: {why}", config.label)))
    }
}

fn load(file: &DescriptionFile, config: &Connection) -> Result<LoadedApi, String> {
    let api = Arc::new(Api { description: file.parse()?, settings: config.openapi_settings() });
    Ok(LoadedApi { catalog: Arc::new(Catalog::of_api(&api, config)), api })
}

/// The fault that a response amounts to if it asks for another token.
pub(super) fn token_refusal(response: &Response) -> Option<Fault> {
    let challenge = response.challenge();
    let lacks_scope = challenge.as_ref().is_some_and(|text| text.contains("insufficient_scope"));
    let status = response.status();
    (status == StatusCode::UNAUTHORIZED || (status == StatusCode::FORBIDDEN && lacks_scope))
        .then_some(Fault::Unauthorized(challenge))
}
