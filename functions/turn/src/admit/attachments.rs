//! A message's files. Delivery downloads and checks them, and only a reference comes here.

use std::time::Duration;

use futures::StreamExt;
use threadline_protocol::text::clip;
use threadline_protocol::{Attachment, SessionId};
use threadline_slack::seam::{Call, RemoteFile, SeamError};
use threadline_tools::call_delivery;
use tokio::time::{Instant, sleep, timeout_at};

use super::Admit;

/// Twice what Slack and Telegram let one message have.
const MAX_FILES: usize = 20;
/// Each is held in delivery's memory while it is checked.
const FILES_AT_ONCE: usize = 2;
const ALL_FILES_TIMEOUT: Duration = Duration::from_secs(25);
const SECOND_TRY_AFTER: Duration = Duration::from_secs(1);
const NAME_MAX_UTF16: usize = 120;

impl Admit {
    /// The files that arrived, and for each of the others a note that says why not.
    pub(super) async fn fetch_files(
        &self,
        session: &SessionId,
        files: &[RemoteFile],
    ) -> (Vec<Attachment>, Vec<String>) {
        let deadline = Instant::now() + ALL_FILES_TIMEOUT;
        let fetches: Vec<_> =
            files.iter().take(MAX_FILES).map(|file| self.fetch_file(session, file, deadline)).collect();
        let (mut attachments, mut notes) = (Vec::new(), Vec::new());
        for outcome in futures::stream::iter(fetches).buffered(FILES_AT_ONCE).collect::<Vec<_>>().await {
            match outcome {
                Ok(attachment) => attachments.push(attachment),
                Err(note) => notes.push(note),
            }
        }
        if files.len() > MAX_FILES {
            notes.push(format!(
                "Only the first {MAX_FILES} of the {} attached files were fetched.",
                files.len()
            ));
        }
        (attachments, notes)
    }

    async fn fetch_file(
        &self,
        session: &SessionId,
        file: &RemoteFile,
        deadline: Instant,
    ) -> Result<Attachment, String> {
        let call = Call::FetchFile { session: session.clone(), file: file.clone() };
        let fetch = || call_delivery::<Attachment>(&*self.services.ports.delivery, &call);
        let tries = async {
            let pause = match fetch().await {
                Err(SeamError::Transient(_)) => SECOND_TRY_AFTER,
                Err(SeamError::RateLimited { retry_after_secs })
                    if retry_after_secs < ALL_FILES_TIMEOUT.as_secs() =>
                {
                    Duration::from_secs(retry_after_secs)
                }
                settled => return settled,
            };
            sleep(pause).await;
            fetch().await
        };
        let cause = match timeout_at(deadline, tries).await {
            Ok(Ok(attachment)) => return Ok(attachment),
            Ok(Err(SeamError::Rejected(cause))) => cause,
            Ok(Err(error)) => error.to_string(),
            Err(_) => "the download took too long".to_owned(),
        };
        tracing::warn!(cause, %session, file = file.id, "a file was not fetched");
        Err(format!("The attached file {:?} could not be read: {cause}", clip(&file.name, NAME_MAX_UTF16)))
    }
}
