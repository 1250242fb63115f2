//! `connection_search`.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Connections;
use super::catalog::Catalog;
use super::server::{CATALOG_LIFETIME, Server, Unavailable};
use crate::builtin::{RESULT_MAX_BYTES, search_terms};
use crate::{ToolContext, ToolError};

const LIMIT_DEFAULT: usize = 25;
/// How long one slow connection may hold up a search of them all.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Deserialize, JsonSchema)]
pub(super) struct Search {
    /// Words for what you want to do. Without any, all tools are listed.
    query: Option<String>,
    /// Search only this connection.
    connection: Option<String>,
    /// Ask the person to sign in to `connection`, if it needs that, and wait for them.
    sign_in: Option<bool>,
    /// How many tools to return. 25 by default.
    limit: Option<usize>,
    /// How many tools to skip.
    offset: Option<usize>,
}

pub(super) async fn run(
    connections: Arc<Connections>,
    input: Search,
    context: ToolContext,
) -> Result<Value, ToolError> {
    let named = input
        .connection
        .as_deref()
        .filter(|name| !name.is_empty())
        .map(|name| connections.server(name, &context));
    let (servers, signing_in) = match (named.transpose()?, input.sign_in == Some(true)) {
        (None, true) => return Err(ToolError::new("`sign_in` needs `connection` to name one connection.")),
        (None, false) => (connections.visible(&context), false),
        (Some(server), signing_in) => (vec![server], signing_in),
    };
    // A list from before a sign-in may lack the person's own tools.
    let max_age = if signing_in { Duration::ZERO } else { CATALOG_LIFETIME };
    let list = |server| {
        let server: &Server = server;
        let patience =
            if servers.len() > 1 { PATIENCE.min(server.config.timeout) } else { server.config.timeout };
        server.within(patience, server.catalog(&context, max_age))
    };
    let listing: Vec<_> = servers.iter().copied().map(list).collect();

    let (mut catalogs, mut unavailable) = (Vec::new(), Vec::new());
    for (server, listed) in servers.iter().zip(futures::future::join_all(listing).await) {
        let connection = server.config.name.as_str();
        match listed {
            Ok(catalog) => {
                if catalog.unreadable > 0 {
                    let reason =
                        format!("{} of its tool definitions are malformed, and left out", catalog.unreadable);
                    unavailable.push(json!({ "connection": connection, "reason": reason }));
                }
                catalogs.push((connection, catalog));
            }
            Err(why @ Unavailable::SignIn(_)) if signing_in => return Err(server.stop(&context, why).await),
            Err(Unavailable::SignIn(_)) => {
                let reason =
                    "The person must sign in first. To ask them, search this connection with sign_in: true.";
                unavailable
                    .push(json!({ "connection": connection, "requires_sign_in": true, "reason": reason }));
            }
            Err(Unavailable::Failed(ToolError::Failed(reason) | ToolError::Transient(reason))) => {
                unavailable.push(json!({ "connection": connection, "reason": reason }));
            }
            Err(Unavailable::Failed(need)) => return Err(need),
        }
    }
    let mut result = page(&catalogs, &input);
    if !unavailable.is_empty() {
        result["unavailable"] = unavailable.into();
    }
    Ok(result)
}

fn page(catalogs: &[(&str, Arc<Catalog>)], input: &Search) -> Value {
    let query = input.query.as_deref().unwrap_or_default().trim();
    let terms = search_terms(query);
    let mut matches = Vec::new();
    for (connection, catalog) in catalogs {
        let named = terms.iter().filter(|term| connection.to_lowercase().contains(term.as_str())).count();
        let scored = catalog.tools.iter().map(|tool| (tool.score(query, &terms) + named, *connection, tool));
        matches.extend(scored.filter(|(score, ..)| *score > 0 || terms.is_empty()));
    }
    // Stable, so that pages follow on from each other.
    matches.sort_by_key(|(score, ..)| std::cmp::Reverse(*score));

    let offset = input.offset.unwrap_or(0);
    let wanted = matches.iter().skip(offset).take(input.limit.unwrap_or(LIMIT_DEFAULT).max(1));
    let mut bytes = 0;
    let fits = |listing: &Value| {
        bytes += listing.to_string().len();
        bytes <= RESULT_MAX_BYTES
    };
    let tools: Vec<_> =
        wanted.map(|(_, connection, tool)| tool.listing(connection)).take_while(fits).collect();
    let next_offset = offset.saturating_add(tools.len());
    let mut page = json!({ "total": matches.len() });
    page["tools"] = tools.into();
    if next_offset < matches.len() {
        page["next_offset"] = next_offset.into();
    }
    page
}
