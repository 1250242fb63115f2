//! Keeping a message's file in its session's blobs, or saying why it is missing.

use bytes::Bytes;
use threadline_ports::Blobs;
use threadline_protocol::{Attachment, BlobKey, PDF, SessionId, digest};

use super::{ApiError, too_large};
use crate::files::{FILE_MAX_BYTES, Fetched, RemoteFile};

/// The download of one file. Its errors are worth retrying, and a file that can never be fetched becomes a
/// note for the model.
pub struct Download<'a> {
    pub blobs: &'a dyn Blobs,
    pub session: &'a SessionId,
    pub file: RemoteFile,
    pub fetched: Fetched,
    /// The channel's words for a refusal of its own, by the refusal's code.
    pub explain: fn(&str) -> Option<&'static str>,
}

impl Download<'_> {
    /// Stores the file itself, or notes why it is missing.
    pub async fn keep(&mut self, download: Result<Bytes, ApiError>) -> Result<(), ApiError> {
        let cause = match download {
            Ok(bytes) if bytes.is_empty() => "the file is empty".to_owned(),
            Ok(bytes) => return self.store(&self.file.clone(), bytes).await,
            Err(error) if error.is_transient() => return Err(error),
            Err(error) => self.cause(&error),
        };
        tracing::warn!(cause, session = %self.session, file = self.file.id, "a file was not fetched");
        self.note(&format!("could not be read: {cause}"));
        Ok(())
    }

    pub async fn store(&mut self, file: &RemoteFile, bytes: Bytes) -> Result<(), ApiError> {
        let attachment = Attachment {
            name: file.name.clone(),
            media_type: media_type(&bytes, file.media_type.as_deref()).to_owned(),
            size_bytes: bytes.len() as u64,
            blob: BlobKey::new(format!("{}attachments/{}", self.session.blob_prefix(), digest(&[&file.id]))),
        };
        self.blobs.put(&attachment.blob, bytes).await?;
        self.fetched.attachments.push(attachment);
        Ok(())
    }

    pub fn note(&mut self, rest: &str) {
        self.fetched.notes.push(self.file.note(rest));
    }

    /// The model reads these words, and passes them on to the person who sent the file.
    fn cause(&self, error: &ApiError) -> String {
        match error.code() {
            Some("too_large") => format!("the file is larger than the limit of {} MiB", FILE_MAX_BYTES >> 20),
            Some("no_address") => "the file has no address to download it from".to_owned(),
            Some("http_404" | "file_not_found" | "file_deleted") => "the file no longer exists".to_owned(),
            code => code.and_then(self.explain).map_or_else(|| error.to_string(), str::to_owned),
        }
    }
}

/// Refuses a file that says it is too large, before anything is fetched.
pub fn check_size(file: &RemoteFile) -> Result<(), ApiError> {
    match file.size_bytes {
        Some(size) if size > FILE_MAX_BYTES as u64 => Err(too_large()),
        _ => Ok(()),
    }
}

/// Judges a file's media type from its bytes. The sender's claim is used only to tell one kind of text from
/// another.
pub fn media_type<'a>(bytes: &[u8], claimed: Option<&'a str>) -> &'a str {
    match bytes {
        [0x89, b'P', b'N', b'G', b'\r', b'\n', 0x1a, b'\n', ..] => "image/png",
        [0xff, 0xd8, 0xff, ..] => "image/jpeg",
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => "image/gif",
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "image/webp",
        [b'%', b'P', b'D', b'F', b'-', ..] => PDF,
        [b'P', b'K', 3, 4, ..] => "application/zip",
        _ if !bytes.contains(&0) && str::from_utf8(bytes).is_ok() => {
            claimed.filter(|it| it.starts_with("text/") || *it == "application/json").unwrap_or("text/plain")
        }
        _ => "application/octet-stream",
    }
}
