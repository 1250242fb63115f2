//! What a runner does to a workspace between tool calls. Each of these may be done twice.

use std::sync::Arc;

use threadline_ports::{Fence, PortError, Table};
use threadline_protocol::{Attachment, SessionId, digest};
use threadline_workspace::HOME;

use super::store::{self, Layer, Snapshot};
use super::{media, plain_name};
use crate::builtin::a2a;
use crate::{Services, Toolkit};

/// Each attachment is in a folder of its own, since many files are called `image.png`.
pub(in crate::builtin) fn attachment_path(file: &Attachment) -> String {
    format!("{HOME}/attachments/{}/{}", &digest(&[file.blob.as_str()])[..8], plain_name(&file.name))
}

impl Toolkit {
    /// Puts a message's files in the workspace, where [`Toolkit::attachment_path`] says. The fence keeps a
    /// runner from putting back what the one that replaced it has removed.
    pub async fn attach(
        services: &Services,
        workspace: &SessionId,
        files: &[Attachment],
        fence: &Fence,
    ) -> Result<(), PortError> {
        // One at a time, since transactions that check the same item conflict.
        for file in files {
            let (path, content) = (attachment_path(file), media::content_of(file));
            Layer::shared().mount(&services.table, workspace, &path, content, Some(fence)).await?;
        }
        Ok(())
    }

    /// Deletes a message's files for good, with the text and the scaled copies that were made from them.
    pub async fn detach(
        services: &Services,
        workspace: &SessionId,
        files: &[Attachment],
    ) -> Result<(), PortError> {
        let blobs: Vec<_> = files.iter().map(|file| &file.blob).collect();
        Snapshot::load(Arc::new(services.clone()), workspace.clone()).await?.unmount(&blobs).await?;
        for blob in blobs {
            services.blobs.delete(blob).await?;
            services.blobs.delete_prefix(&store::cache_prefix(blob)).await?;
        }
        Ok(())
    }

    /// Empties a workspace of all but the `kept` attachments, and forgets a task's remote agent. The blobs
    /// under the session's prefix are the runner's to delete.
    pub async fn clear_workspace(
        table: &Table,
        workspace: &SessionId,
        kept: &[&Attachment],
        fence: Option<&Fence>,
    ) -> Result<(), PortError> {
        a2a::forget(table, workspace).await?;
        let partition = store::partition(workspace);
        let kept: Vec<_> =
            kept.iter().map(|file| Layer::shared().key(attachment_path(file).as_ref())).collect();
        let mut keys = table.sort_keys(&partition).await?;
        keys.retain(|key| !kept.contains(key));
        // Only a check after the listing shows that none of these files is a later turn's.
        if let Some(fence) = fence {
            table.check(fence).await?;
        }
        table.delete(&partition, &keys).await
    }
}
