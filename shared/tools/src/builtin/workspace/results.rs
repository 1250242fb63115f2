//! Results that are too large or not text, kept as files. Like attachments, they count toward no limit.

use bytes::Bytes;
use threadline_protocol::{Attachment, BlobKey, digest};
use threadline_workspace::{Content, HOME};

use super::{digest_of, layer_for, plain_name, store};
use crate::{ToolContext, ToolError};

pub struct SavedResult {
    pub path: String,
    /// Its blob lasts as long as the session, whatever happens to the file.
    pub file: Attachment,
}

impl ToolContext {
    /// Puts bytes in a new file of the workspace, which is personal if the call is by now. A repeat is harmless.
    #[doc(hidden)]
    pub async fn save_result(
        &self,
        name: &str,
        media_type: &str,
        bytes: Bytes,
    ) -> Result<SavedResult, ToolError> {
        let id = digest(&[self.idempotency_key(), &digest_of(&bytes)]);
        let blob = BlobKey::new(format!("{}results/{id}", self.call.workspace.blob_prefix()));
        let size_bytes = bytes.len() as u64;
        self.services.blobs.put(&blob, bytes).await.map_err(ToolError::storage)?;
        let path = mount(self, name, Content::Attached { key: blob.clone(), size_bytes }).await?;
        let file = Attachment { name: plain_name(name), media_type: media_type.to_owned(), size_bytes, blob };
        Ok(SavedResult { path, file })
    }
}

/// Gives a stored result its path.
pub(super) async fn mount(context: &ToolContext, name: &str, file: Content) -> Result<String, ToolError> {
    let path = format!("{HOME}/results/{}/{}", &digest(&[&store::version(&file)])[..12], plain_name(name));
    let layer = layer_for(context);
    let mounted = layer.mount(&context.services.table, &context.call.workspace, &path, file, None).await;
    mounted.map(|()| path).map_err(ToolError::storage)
}
