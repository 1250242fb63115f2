//! `threadline person`: exporting and erasing what is stored about somebody.

use std::fs;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use threadline_local::channels::CONNECTORS;
use threadline_local::dev::{Purged, purge};
use threadline_ports::Blobs;
use threadline_protocol::{Attachment, digest};
use threadline_turn::personal::{Holdings, PersonalData, Thread};

use crate::args::StorageArgs;
use crate::storage::{Storage, data_dir};
use crate::terminal::{Progress, ask, count, note, one_line, say, say_json, tell};

const FILE_NAME_MAX_BYTES: usize = 200;

#[derive(Args)]
pub(crate) struct Person {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    storage: StorageArgs,
}

#[derive(Subcommand)]
enum Action {
    /// Print their messages, memories, schedules, votes and usage as JSON
    Export {
        /// A Slack or Telegram user id, or a whole principal such as slack:T0123ABCD:U0123ABCD
        #[arg(value_parser = person_id)]
        id: String,
        /// Also save the files that they attached in this folder
        #[arg(long, value_name = "DIR")]
        files: Option<PathBuf>,
    },
    /// Erase their messages, files, memories, sign-ins, schedules and votes; Slack's messages stay
    ///
    /// It first says what it found, and asks. A conversation that others wrote in keeps their messages, and
    /// loses its files and what the agent said from the point where the person came in.
    Erase {
        /// A Slack or Telegram user id, or a whole principal such as slack:T0123ABCD:U0123ABCD
        #[arg(value_parser = person_id)]
        id: String,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
        /// Only say what would be erased
        #[arg(long, conflicts_with = "yes")]
        dry_run: bool,
    },
}

/// Takes a mention as Slack writes it too. A channel's name is in small letters, and its ids are in capitals.
pub(crate) fn person_id(text: &str) -> Result<String, &'static str> {
    let id = text.trim().trim_start_matches(['<', '@']).trim_end_matches('>');
    let is_part =
        |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    match id.split_once(':') {
        _ if !id.split(':').all(is_part) => Err("write a user id, such as U0123ABCD, and not a name"),
        None => Ok(id.to_ascii_uppercase()),
        Some((channel, rest)) if channel.eq_ignore_ascii_case("slack") => match rest.matches(':').count() {
            1 => Ok(format!("slack:{}", rest.to_ascii_uppercase())),
            _ => Err("write a principal on Slack as slack:WORKSPACE:USER"),
        },
        Some((channel, rest)) => Ok(format!("{}:{rest}", channel.to_ascii_lowercase())),
    }
}

pub(crate) async fn run(args: &Person) -> Result<()> {
    let storage = Storage::open(&args.storage).await?;
    let data = PersonalData::new(storage.sessions.clone(), storage.blobs.clone());
    match &args.action {
        Action::Export { id, files } => export(&data, &*storage.blobs, id, files.as_deref()).await,
        Action::Erase { id, yes, dry_run } => {
            let holdings = find(&data, id).await?;
            let has_any = !holdings.is_empty();
            match has_any {
                true => say(format_args!("Stored about {id}:")),
                false => say(format_args!("Nothing is stored about {id}.")),
            }
            summary(&holdings).for_each(say);
            if *dry_run {
                return Ok(());
            }
            if has_any {
                ensure!(*yes || confirm(id)?, "nothing was erased");
                erase(&data, &storage, id, holdings).await?;
            }
            // An earlier erasure or deletion may have left bytes in the files, so this is done even if nothing was
            // found. The database's file is only cleaned when its last connection closes.
            drop((data, storage));
            if let Some(dir) = data_dir(&args.storage)
                && purge(dir)? == Purged::AtNextStart
            {
                note("`threadline dev` is running: restart it to clear the deleted bytes out of its files");
            }
            if has_any {
                say(format_args!("Erased {id}. The messages in Slack or Telegram itself stay."));
            }
            Ok(())
        }
    }
}

async fn find(data: &PersonalData, id: &str) -> Result<Holdings> {
    let _progress = Progress::start("Reading every session");
    data.find(id).await?.with_context(|| {
        format!("nobody with the id {id} is known: check it, or give a whole principal such as slack:T0123ABCD:{id}")
    })
}

async fn export(data: &PersonalData, blobs: &dyn Blobs, id: &str, folder: Option<&Path>) -> Result<()> {
    let holdings = find(data, id).await?;
    let export = data.export(&holdings).await?;
    let files: Vec<_> = export.sessions.iter().flat_map(|session| &session.files).collect();
    match folder {
        Some(folder) => save(blobs, &files, folder).await?,
        None if files.is_empty() => {}
        None => note(format_args!(
            "pass --files DIR to save the {} that they attached",
            count(files.len(), "file")
        )),
    }
    say_json(&export)
}

async fn save(blobs: &dyn Blobs, files: &[&Attachment], folder: &Path) -> Result<()> {
    let cannot_write = || format!("cannot write to {}", folder.display());
    fs::create_dir_all(folder).with_context(cannot_write)?;
    for file in files {
        match blobs.get(&file.blob).await? {
            Some(bytes) => fs::write(folder.join(file_name(file)), bytes).with_context(cannot_write)?,
            None => note(format_args!("{} is no longer stored", one_line(&file.name))),
        }
    }
    Ok(())
}

/// The sender chose the name, so it may be a path, or the same as another file's.
fn file_name(Attachment { name, blob, .. }: &Attachment) -> String {
    let name = name.replace(|c: char| !c.is_alphanumeric() && !"._-".contains(c), "_");
    let end = &name[name.ceil_char_boundary(name.len().saturating_sub(FILE_NAME_MAX_BYTES))..];
    format!("{}-{end}", &digest(&[blob.as_str()])[..8])
}

fn summary(holdings: &Holdings) -> impl Iterator<Item = String> {
    let Holdings { person: _, threads, memories, sign_ins, schedules, votes, usage } = holdings;
    let threads_where = |is: fn(&Thread) -> bool| threads.iter().filter(|thread| is(thread)).count();
    let rows = [
        (threads_where(|thread| !thread.is_shared()), "Sessions to delete"),
        (threads_where(Thread::is_shared), "Sessions to cut down to other people's messages"),
        (threads_where(Thread::has_turn), "Open turns in those, which will end"),
        (memories.len(), "Memories"),
        (*sign_ins, "Sign-ins"),
        (schedules.len(), "Schedules"),
        (votes.len(), "Votes"),
        (usage.len(), "Model calls to keep counting, without a name"),
    ];
    rows.into_iter().filter(|(number, _)| *number > 0).map(|(number, what)| format!("{number:>6}  {what}"))
}

fn confirm(id: &str) -> Result<bool> {
    ensure!(std::io::stdin().is_terminal(), "nothing was erased: pass --yes to go ahead without being asked");
    Ok(ask(format_args!("Erase this for good? Type {id} to go on: "))?.eq_ignore_ascii_case(id))
}

/// Looks again afterwards, since a turn that was running may have stored more meanwhile.
async fn erase(data: &PersonalData, storage: &Storage, id: &str, mut holdings: Holdings) -> Result<()> {
    const PASSES: usize = 3;
    let again = "erasing is not complete, so run the command again";
    // Once their sessions are gone, only a whole principal still finds what else is theirs.
    let whole = holdings.person.principals().first().filter(|_| holdings.person.principals().len() == 1);
    let id = whole.map_or(id.to_owned(), ToString::to_string);
    for _ in 0..PASSES {
        tell("Erasing...");
        let (shared, own): (Vec<_>, Vec<_>) = holdings.threads.iter().partition(|thread| thread.is_shared());
        for thread in shared {
            threadline_delivery::forget_content(CONNECTORS, &storage.threads, thread.session())
                .await
                .context(again)?;
        }
        let own: Vec<_> = own.iter().map(|thread| thread.session()).collect();
        threadline_delivery::forget(CONNECTORS, &storage.threads, &own).await.context(again)?;
        data.erase(&holdings).await.context(again)?;
        match data.find(&id).await.context(again)?.filter(|left| !left.is_empty()) {
            Some(left) => holdings = left,
            None => return Ok(()),
        }
    }
    anyhow::bail!("more keeps being stored about them: {again} when they have stopped writing")
}

#[cfg(test)]
mod tests {
    use threadline_protocol::BlobKey;

    use super::*;

    #[test]
    fn an_id_is_taken_as_people_paste_it() {
        for typed in ["U0ANA", " u0ana\r\n", "<@U0ANA>", "@U0ANA"] {
            assert_eq!(person_id(typed).unwrap(), "U0ANA");
        }
        assert_eq!(person_id("Slack:t1:u0ana").unwrap(), "slack:T1:U0ANA");
        assert_eq!(person_id("telegram:1001").unwrap(), "telegram:1001");
        for typed in ["", "Ana Lopez", "slack:", "slack:T1", "slack:default:T1:C1:1.2", "*"] {
            assert!(person_id(typed).is_err(), "{typed}");
        }
    }

    #[test]
    fn a_files_name_cannot_leave_the_folder() {
        for name in ["../../.env", "/etc/x", "a\\..\\b", &"é".repeat(500)] {
            let (media_type, blob) = (String::new(), BlobKey::new("key"));
            let name = file_name(&Attachment { name: name.to_owned(), media_type, size_bytes: 0, blob });
            assert!(!name.contains(['/', '\\']) && !name.starts_with('.') && name.len() < 255, "{name}");
        }
    }
}
