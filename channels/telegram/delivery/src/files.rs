//! Sending a tool's file to its session's chat.

use bytes::Bytes;
use threadline_channel::delivery::{ApiError, media_type};
use threadline_channel::files::UploadedFile;
use threadline_telegram::{Address, markdown};

use crate::api::{BotApi, migrated_to};

pub(crate) const CAPTION_MAX_UNITS: usize = 1024;
const PHOTO_MAX_BYTES: usize = 10_000_000;

/// A picture goes as a photo, which shows in the chat. One that Telegram refuses as a photo, for its shape
/// say, goes as a document like any other file.
pub(crate) async fn send_file(
    api: &BotApi,
    to: Address,
    name: &str,
    bytes: Bytes,
    comment: Option<&str>,
) -> Result<UploadedFile, ApiError> {
    let fits = |caption: &String| threadline_protocol::text::utf16_len(caption) <= CAPTION_MAX_UNITS;
    let caption =
        comment.map(|comment| Some(markdown::plain(comment)).filter(fits).unwrap_or(comment.to_owned()));
    let send = async |method, field| {
        let upload = |chat: i64| {
            let topic = to.topic.map(|topic| topic.to_string());
            let fields = [
                ("chat_id", Some(chat.to_string())),
                ("message_thread_id", topic),
                ("caption", caption.clone()),
            ];
            api.upload(method, fields, (field, name, bytes.clone()))
        };
        match upload(to.chat).await {
            Err(error) => upload(migrated_to(&error).ok_or(error)?).await,
            sent => sent,
        }
    };
    let is_photo =
        bytes.len() <= PHOTO_MAX_BYTES && matches!(media_type(&bytes, None), "image/png" | "image/jpeg");
    let as_photo = if is_photo { Some(send("sendPhoto", "photo").await) } else { None };
    let sent = match as_photo {
        None | Some(Err(ApiError::Refused(_))) => send("sendDocument", "document").await?,
        Some(sent) => sent?,
    };
    Ok(UploadedFile { id: sent["message_id"].to_string(), link: None })
}
