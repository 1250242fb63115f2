//! A made-up issue tracker, for trying a sign-in with no outside server.

use std::collections::{BTreeMap, HashMap};

use parking_lot::Mutex;
use serde_json::json;

use super::{McpCall, McpOutcome, McpServer};

const ISSUES: [(u64, &str); 3] =
    [(1, "The export button does nothing"), (2, "Search ignores accents"), (3, "Dark mode hides the logo")];

impl McpServer {
    /// A server that everyone must sign in to, where each account starts with the same three issues.
    pub fn tracker(origin: &str) -> Self {
        let number = json!({ "number": { "type": "integer" } });
        let tools = vec![
            json!({
                "name": "list_issues", "description": "List your open issues.",
                "inputSchema": { "type": "object" }, "annotations": { "readOnlyHint": true },
            }),
            json!({
                "name": "close_issue", "description": "Close one of your issues.",
                "inputSchema": { "type": "object", "properties": number, "required": ["number"] },
            }),
        ];
        let accounts = Mutex::new(HashMap::new());
        let server = Self::new(origin, tools, move |call| {
            let (mut accounts, person) = (accounts.lock(), call.person.unwrap_or_default());
            run(&call, person, accounts.entry(person.to_owned()).or_insert_with(|| ISSUES.into()))
        });
        server.world().guarded = Some("");
        server
    }
}

fn run(call: &McpCall<'_>, person: &str, open: &mut BTreeMap<u64, &str>) -> McpOutcome {
    match call.tool {
        "list_issues" => {
            let lines: String = open.iter().map(|(number, title)| format!("\n- #{number} {title}")).collect();
            McpOutcome::Done(format!("{person} has {} open:\n{lines}", open.len()))
        }
        "close_issue" => match call.input["number"].as_u64().and_then(|number| open.remove_entry(&number)) {
            Some((number, title)) => McpOutcome::Done(format!("{person} closed #{number}: {title}.")),
            None => McpOutcome::Failed(format!("{person} has no open issue with that number.")),
        },
        _ => McpOutcome::Failed("There is no such tool.".into()),
    }
}
