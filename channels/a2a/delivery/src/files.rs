//! Files from a caller, and files for one.
//!
//! A tool's call to send a file names no turn. So the file waits in its context until a turn next ends
//! or waits, and that turn's task takes it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use threadline_a2a::INLINE_FILE_PREFIX;
use threadline_channel::calls::DeliveryError;
use threadline_channel::delivery::{ApiError, Download, Services, Upload, media_type};
use threadline_channel::files::{Fetched, OutgoingFile, RemoteFile, UploadedFile};
use threadline_ports::PortError;
use threadline_protocol::{BlobKey, SessionId, Timestamp, digest};

use crate::outbound;
use crate::store::{Entry, File, Said, Store};

/// For the files in one response. In Base64 they must leave room in Lambda's 6 MB.
pub(crate) const FILES_MAX_BYTES: usize = 3 << 20;
const COMMENT_MAX_UNITS: usize = 4000;
/// Stands in for the task of the files that none has taken yet.
const UNCLAIMED: &str = "unclaimed";

pub(crate) async fn fetch(
    services: &Services,
    session: &SessionId,
    file: RemoteFile,
) -> Result<Fetched, DeliveryError> {
    let url = file.url.as_deref().unwrap_or_default();
    let bytes = match url.strip_prefix(INLINE_FILE_PREFIX) {
        Some(encoded) => {
            STANDARD.decode(encoded).map(Into::into).map_err(|_| ApiError::Refused("not Base64".into()))
        }
        None => outbound::download(services, url).await,
    };
    let mut download =
        Download { blobs: &*services.blobs, session, file, fetched: Fetched::default(), explain: |_| None };
    download.keep(bytes).await?;
    Ok(download.fetched)
}

pub(crate) async fn send(
    services: &Services,
    session: &SessionId,
    key: &str,
    file: OutgoingFile,
) -> Result<UploadedFile, DeliveryError> {
    let upload = Upload::checked(session, &file, COMMENT_MAX_UNITS)?;
    let (store, root, key) = (Store(services.threads.clone()), session.root(), digest(&[key]));
    let bytes = upload.bytes(&*services.blobs).await?;
    let others = store.entries(&root, UNCLAIMED).await?.into_iter().filter(|entry| entry.key != key);
    let sent: usize =
        others.map(|entry| if let Said::File(file) = entry.said { file.size_bytes } else { 0 }).sum();
    if sent + bytes.len() > FILES_MAX_BYTES {
        let limit = FILES_MAX_BYTES >> 20;
        return Err(DeliveryError::rejected(format!(
            "the files for this caller can hold {limit} MiB together"
        )));
    }
    let guessed = mime_guess::from_path(upload.name).first_raw();
    let file = File {
        name: upload.name.to_owned(),
        media_type: guessed.unwrap_or_else(|| media_type(&bytes, None)).to_owned(),
        comment: upload.comment.map(str::to_owned),
        size_bytes: bytes.len(),
        blob: BlobKey::new(format!("{}sent/{key}", root.blob_prefix())),
        sent_at: file.sent_at,
    };
    services.blobs.put(&file.blob, bytes).await?;
    store.add(&root, UNCLAIMED, &key, 0, &Said::File(file)).await?;
    Ok(UploadedFile { id: key, link: None })
}

/// Gives a task the files that were sent up to this time.
pub(crate) async fn claim(
    store: &Store,
    session: &SessionId,
    task: &str,
    until: Timestamp,
) -> Result<(), PortError> {
    let is_due = |entry: &Entry| matches!(&entry.said, Said::File(file) if file.sent_at <= until);
    for entry in store.entries(session, UNCLAIMED).await?.into_iter().filter(is_due) {
        store.add(session, task, &entry.key, 1, &entry.said).await?;
        store.remove(session, UNCLAIMED, &entry.key).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use threadline_channel::delivery::Threads;
    use threadline_local_ports::LocalPorts;
    use threadline_ports::Clock;

    use super::*;

    #[tokio::test]
    async fn a_file_goes_by_its_runners_clock_when_deliverys_is_ahead() {
        let table = LocalPorts::in_memory(Clock::simulated(Timestamp(9_000))).threads;
        let store =
            Store(Threads { table, session_lifetime: Duration::from_secs(60), leases_void_before: None });
        let session = SessionId::new("a2a:partner:c");
        for (name, sent_at) in [("during", 1_000), ("after", 3_000)] {
            let (name, media_type, blob) = (name.to_owned(), String::new(), BlobKey::new(name));
            let file = File {
                name: name.clone(),
                media_type,
                comment: None,
                size_bytes: 1,
                blob,
                sent_at: Timestamp(sent_at),
            };
            store.add(&session, UNCLAIMED, &name, 0, &Said::File(file)).await.unwrap();
        }
        claim(&store, &session, "task", Timestamp(2_000)).await.unwrap();
        let claimed = store.entries(&session, "task").await.unwrap();
        assert_eq!(Vec::from_iter(claimed.iter().map(|entry| entry.key.as_str())), ["during"]);
    }
}
