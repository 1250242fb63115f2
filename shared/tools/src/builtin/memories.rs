//! Memories as an operator sees them, across every shelf.

use futures::TryStreamExt;
use serde::Serialize;
use threadline_ports::{Item, PortError, Table};
use threadline_protocol::{Principal, Timestamp, wire};

use super::memory::{Memory, SHELF_PREFIX};

#[derive(Clone, Debug, Serialize)]
pub struct SavedMemory {
    pub id: String,
    /// `person`, `channel` or `workspace`.
    pub scope: &'static str,
    /// In whose turn it was saved.
    pub from: Principal,
    pub at: Timestamp,
    pub text: String,
    #[serde(skip)]
    shelf: String,
}

pub struct Memories(pub Table);

impl Memories {
    pub const PREFIX: &str = SHELF_PREFIX;

    /// The latest first. It scans the table.
    pub async fn all(&self) -> Result<Vec<SavedMemory>, PortError> {
        Self::among(&self.0.database.scan((Self::PREFIX, "")).try_collect::<Vec<_>>().await?)
    }

    /// Those that these items of the table hold, the latest first.
    pub fn among(items: &[Item]) -> Result<Vec<SavedMemory>, PortError> {
        let read = |item: &Item| {
            let field = |name| item.text(name).unwrap_or_default().to_owned();
            let Memory { text, scope, from, at } = wire::decode(field("value"))?;
            Ok(SavedMemory { id: field("sk"), scope: scope.name(), from, at, text, shelf: field("pk") })
        };
        let mut memories = items
            .iter()
            .filter(|item| item.is_under(Self::PREFIX))
            .map(read)
            .collect::<Result<Vec<_>, PortError>>()?;
        memories.sort_by(|a, b| (b.at, &b.id).cmp(&(a.at, &a.id)));
        Ok(memories)
    }

    pub async fn delete(&self, memory: &SavedMemory) -> Result<(), PortError> {
        self.0.delete(&memory.shelf, &[&memory.id]).await
    }
}
