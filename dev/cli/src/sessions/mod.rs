//! `threadline sessions`.

mod trace;

use anyhow::{Context, Result, ensure};
use threadline_local::channels::CONNECTORS;
use threadline_protocol::text::clip;
use threadline_protocol::{ErrorId, SessionId};
use threadline_turn::archive::{Archive, Listed};

use crate::args::{SessionAction, Sessions};
use crate::storage::Storage;
use crate::terminal::{Progress, one_line, say, say_json, tell, utc};

const TITLE_MAX_CHARS: usize = 60;

pub(crate) async fn run(args: &Sessions) -> Result<()> {
    let Storage { sessions, threads, blobs } = Storage::open(&args.storage).await?;
    let archive = Archive::new(sessions, blobs);
    match args.action.as_ref().unwrap_or(&SessionAction::List) {
        SessionAction::List => match archive.list().await? {
            sessions if args.json => say_json(&sessions)?,
            sessions if sessions.is_empty() => tell("There are no sessions."),
            sessions => sessions.iter().map(list_line).for_each(say),
        },
        SessionAction::Show { id, full } => {
            match archive.timeline(&find(&archive, id).await?).await?.with_context(|| unknown(id))? {
                timeline if args.json => say_json(&timeline)?,
                timeline => trace::lines(&timeline, *full).into_iter().for_each(say),
            }
        }
        SessionAction::Export { id } => {
            say_json(&archive.export(&find(&archive, id).await?).await?.with_context(|| unknown(id))?)?;
        }
        SessionAction::Delete { id } => {
            // A task's id stands for its whole conversation, which would otherwise wait for the deleted task.
            let session = find(&archive, id).await?.root();
            threadline_delivery::forget(CONNECTORS, &threads, &[&session]).await?;
            ensure!(archive.delete(&session).await?, unknown(id));
            say(format_args!("Deleted {session}."));
        }
    }
    Ok(())
}

/// Finds a session by its own id, which names its channel before a colon, or by an error's bare hex digits.
async fn find(archive: &Archive, id: &str) -> Result<SessionId> {
    if id.contains(':') {
        return Ok(SessionId::new(id.trim()));
    }
    let _progress = Progress::start("Looking for the error");
    let error = id.trim_matches(|c: char| !c.is_ascii_alphanumeric()).to_ascii_lowercase();
    ensure!(!error.is_empty() && error.bytes().all(|byte| byte.is_ascii_hexdigit()), unknown(id));
    archive.find_error(&ErrorId::new(error)).await?.with_context(|| unknown(id))
}

fn unknown(id: &str) -> String {
    format!("there is no session or error {id:?}: see `threadline sessions list`")
}

fn list_line(listed: &Listed) -> String {
    let state = if listed.in_turn { "in turn" } else { "idle   " };
    let title = one_line(&listed.title);
    format!("{}  {state}  {}  {}", utc(listed.last_active), listed.session, clip(&title, TITLE_MAX_CHARS))
}
