//! `unzip`.

use std::io::Cursor;
use std::path::Path;

use lexopt::prelude::*;
use zip::ZipArchive;
use zip::result::ZipError;

use super::{Failure, Invocation, inflate, matches_any, path_parts, wildcard};
use crate::shell::limits::{STREAM_MAX_BYTES, Stopped};

/// The limit on a whole unpacked archive, which is the most that a workspace holds.
const UNPACKED_MAX_BYTES: u64 = threadline_workspace::TOTAL_MAX_BYTES;
/// What bashkit's `zip` wrote, which stored workspaces may still hold.
const BASHKIT_MAGIC: &[u8] = b"BKZIP";
const NOTHING_MATCHED: i32 = 11;

#[derive(Clone, Copy, Default, PartialEq)]
enum Mode {
    #[default]
    Extract,
    List,
    Names,
    Print,
    Test,
}

#[derive(Default)]
struct Options {
    mode: Mode,
    quiet: u8,
    /// Whether to replace a file that exists. `None` means to ask, which cannot be done here.
    overwrite: Option<bool>,
    drop_folders: bool,
    folder: String,
    included: Vec<regex::Regex>,
    excluded: Vec<regex::Regex>,
}

struct Entry {
    index: usize,
    name: String,
    size: u64,
    modified: zip::DateTime,
}

type Archive = ZipArchive<Cursor<Vec<u8>>>;

pub(super) async fn run(command: &mut Invocation<'_>) -> Result<i32, Failure> {
    let (mut name, options) = parse(command)?;
    if !command.stat(&name).await.is_ok_and(|found| found.file_type.is_file()) && !name.ends_with(".zip") {
        name += ".zip";
    }
    let bytes = command.read(&name).await?;
    if bytes.starts_with(BASHKIT_MAGIC) {
        return command.run_bundled().await;
    }
    let damaged = |error: ZipError| Failure::about(&name, format!("not a ZIP file, or damaged: {error}"));
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?;
    let entries = select(&mut archive, &options).map_err(damaged)?;
    if options.quiet == 0 && !matches!(options.mode, Mode::Names | Mode::Print) {
        command.println(format!("Archive:  {name}"));
    }
    match options.mode {
        Mode::Names => entries.iter().for_each(|entry| command.println(&entry.name)),
        Mode::List => list(command, &entries, options.quiet < 2),
        _ => {
            if !unpack(command, &options, &mut archive, &entries).await? {
                return Ok(1);
            } else if options.mode == Mode::Test && options.quiet < 2 {
                command.println(format!("No errors detected in compressed data of {name}."));
            }
        }
    }
    match options.included.iter().find(|pattern| !entries.iter().any(|entry| pattern.is_match(&entry.name))) {
        Some(_) => command.print_error("caution: filename not matched"),
        None => return Ok(0),
    }
    Ok(NOTHING_MATCHED)
}

fn parse(command: &Invocation<'_>) -> Result<(String, Options), Failure> {
    let (mut options, mut parser, mut archive) = (Options::default(), command.options(), None);
    let usage = || Failure::Unsupported("usage: unzip [-lptoqnj] [-Z1] ARCHIVE [FILE...] [-d FOLDER]".into());
    let mut wants_details = false;
    while let Some(option) = parser.next()? {
        match option {
            Short('l') => options.mode = Mode::List,
            Short('p') => options.mode = Mode::Print,
            Short('t') => options.mode = Mode::Test,
            Short('Z') => wants_details = true,
            Short('1') if wants_details => (options.mode, wants_details) = (Mode::Names, false),
            Short('q') => options.quiet = options.quiet.saturating_add(1),
            Short('o') => options.overwrite = Some(true),
            Short('n') => options.overwrite = Some(false),
            Short('j') => options.drop_folders = true,
            Short('d') => options.folder = parser.value()?.string()?,
            Short('x') => {
                for pattern in parser.values()? {
                    options.excluded.push(wildcard(&pattern.string()?)?);
                }
            }
            Value(name) if archive.is_none() => archive = Some(name.string()?),
            Value(pattern) => options.included.push(wildcard(&pattern.string()?)?),
            _ => return Err(option.unexpected().into()),
        }
    }
    Ok((archive.filter(|_| !wants_details).ok_or_else(usage)?, options))
}

fn select(archive: &mut Archive, options: &Options) -> Result<Vec<Entry>, ZipError> {
    let mut entries = Vec::new();
    for index in 0..archive.len() {
        let file = archive.by_index_raw(index)?;
        // Many tools write UTF-8 names without saying so, and some write Windows' separator.
        let name =
            std::str::from_utf8(file.name_raw()).map_or_else(|_| file.name(), |name| Ok(name.into()))?;
        let name = name.replace('\\', "/");
        if (options.included.is_empty() || matches_any(&options.included, &name))
            && !matches_any(&options.excluded, &name)
        {
            entries.push(Entry {
                index,
                name,
                size: file.size(),
                modified: file.last_modified().unwrap_or_default(),
            });
        }
    }
    Ok(entries)
}

fn total_size(entries: &[Entry]) -> u64 {
    entries.iter().fold(0, |total, entry| total.saturating_add(entry.size))
}

fn list(command: &mut Invocation<'_>, entries: &[Entry], framed: bool) {
    if framed {
        command.println("  Length      Date    Time    Name\n---------  ---------- -----   ----");
    }
    for Entry { name, size, modified: at, .. } in entries {
        let date = format!("{}-{:02}-{:02}", at.year(), at.month(), at.day());
        command.println(format!("{size:>9}  {date} {:02}:{:02}   {name}", at.hour(), at.minute()));
    }
    if framed {
        let files = if entries.len() == 1 { "file" } else { "files" };
        command.println(format!("---------{:21}-------", ""));
        command.println(format!("{:>9}{:21}{} {files}", total_size(entries), "", entries.len()));
    }
}

/// Gives whether every entry was dealt with.
async fn unpack(
    command: &mut Invocation<'_>,
    options: &Options,
    archive: &mut Archive,
    entries: &[Entry],
) -> Result<bool, Failure> {
    let too_large = || {
        let limit_mb = UNPACKED_MAX_BYTES >> 20;
        Stopped::Limit(format!("the archive, unpacked, is larger than the limit of {limit_mb} MB"))
    };
    if total_size(entries) > UNPACKED_MAX_BYTES {
        return Err(too_large().into());
    } else if let Some(entry) = entries.iter().find(|entry| entry.size > STREAM_MAX_BYTES as u64) {
        return Err(Failure::too_large(&format!("{}, unpacked,", entry.name)));
    }
    // The sizes that an archive states may be false, so the real ones are counted too.
    let (mut unpacked_bytes, mut complete) = (0, true);
    for Entry { index, name, .. } in entries {
        command.call.stop.check()?;
        let content = match archive.by_index(*index) {
            Ok(file) => inflate(name, file)?,
            Err(error) => return Err(Failure::Unsupported(format!("{name}: {error}"))),
        };
        unpacked_bytes += content.len() as u64;
        match options.mode {
            _ if unpacked_bytes > UNPACKED_MAX_BYTES => return Err(too_large().into()),
            Mode::Print => command.stdout.extend_from_slice(&content),
            Mode::Test if options.quiet == 0 => command.println(format!("    testing: {name:<22}   OK")),
            Mode::Test => {}
            _ => complete &= extract(command, options, name, &content).await?,
        }
    }
    Ok(complete)
}

async fn extract(
    command: &mut Invocation<'_>,
    options: &Options,
    name: &str,
    content: &[u8],
) -> Result<bool, Failure> {
    // No name leads out of the folder, and a link is written as a plain file.
    let mut parts = path_parts(name);
    let is_folder = name.ends_with('/');
    if options.drop_folders {
        parts = parts.pop().filter(|_| !is_folder).into_iter().collect();
    }
    if parts.is_empty() {
        return Ok(true);
    }
    let target = Path::new(&options.folder).join(parts.join("/")).to_string_lossy().into_owned();
    let exists = command.stat(&target).await.is_ok();
    if exists && (is_folder || options.overwrite == Some(false)) {
        return Ok(true);
    } else if exists && options.overwrite.is_none() {
        command.print_error(format!("{target} exists, and was not replaced (-o replaces it)"));
        return Ok(false);
    }
    let path = command.path(&target);
    let folder = path.parent().filter(|_| !is_folder).unwrap_or(&path);
    command.files.mkdir(folder, true).await.map_err(|error| Failure::file(&target, error))?;
    if !is_folder {
        command.write(&target, content).await?;
    }
    if options.quiet == 0 {
        command.println(if is_folder {
            format!("   creating: {target}/")
        } else {
            format!("  inflating: {target}")
        });
    }
    Ok(true)
}
