//! `threadline memories`: what the agent has saved for later conversations.

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use threadline_turn::{Memories as Store, SavedMemory};

use crate::args::StorageArgs;
use crate::storage::Storage;
use crate::terminal::{one_line, say, say_json, tell, utc};

#[derive(Args)]
pub(crate) struct Memories {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    storage: StorageArgs,
    /// Only those saved in this person's turns: a Slack or Telegram user id
    #[arg(long, value_name = "ID", global = true, value_parser = crate::person::person_id)]
    person: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// List them, the latest first (the default)
    List,
    /// Delete some; conversations that have quoted one keep the quote
    Delete {
        /// Their ids, from the list
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
}

pub(crate) async fn run(args: &Memories) -> Result<()> {
    let store = Store(Storage::open(&args.storage).await?.sessions);
    let mut memories = store.all().await?;
    memories.retain(|memory| args.person.as_deref().is_none_or(|person| memory.from.is_meant_by(person)));
    match args.action.as_ref().unwrap_or(&Action::List) {
        Action::List if args.json => say_json(&memories)?,
        Action::List if memories.is_empty() => tell("There are no memories."),
        Action::List => memories.iter().map(line).for_each(say),
        Action::Delete { ids } => {
            let has_id = |memory: &SavedMemory, id: &str| memory.id.eq_ignore_ascii_case(id.trim());
            // Every id is checked first, so that a slip in one of them deletes nothing.
            if let Some(id) = ids.iter().find(|id| !memories.iter().any(|memory| has_id(memory, id))) {
                bail!("there is no memory {id:?}: see `threadline memories list`");
            }
            for memory in memories.iter().filter(|memory| ids.iter().any(|id| has_id(memory, id))) {
                store.delete(memory).await?;
                say(format_args!("Deleted {}.", memory.id));
            }
        }
    }
    Ok(())
}

/// The text is whole, so that the list can be searched.
fn line(SavedMemory { id, scope, from, at, text, .. }: &SavedMemory) -> String {
    format!("{id}  {}  {scope:<9}  {}  {}", utc(*at), one_line(from.as_str()), one_line(text))
}
