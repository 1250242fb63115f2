//! Runs the commands in `commands/` here and in the real bash, and compares what they print and write.
//!
//! In those files `$ ` starts a command, which runs to the next such line or `## ` heading.
//! `SHELL_COMMANDS=FILE` compares the commands of another file.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use super::data::{self, Files};
use super::*;

const COMMANDS_MIN: usize = 500;
const RIGHT_MIN_PERCENT: usize = 95;
/// Files of rare options and corners. Any number of their commands may differ, but none silently.
const PROBES: [&str; 4] = ["arithmetic.txt", "expansions.txt", "options.txt", "programs.txt"];
/// How many results of the real bash may wait to be compared, each with a copy of the files.
const REAL_AHEAD_MAX: usize = 8;
/// Two compressors need not give the same bytes, so commands check these by unpacking them.
const PACKED: [&str; 5] = [".zip", ".gz", ".tgz", ".tar", ".bz2"];

/// What a command did.
struct Effect {
    stdout: Vec<u8>,
    stderr: String,
    exit_code: Option<i32>,
    files: Files,
}

impl Effect {
    /// Errors are worded differently, so it only matters whether there was one.
    fn same_as(&self, real: &Self) -> bool {
        (&self.stdout, self.exit_code, &self.files) == (&real.stdout, real.exit_code, &real.files)
            && self.stderr.is_empty() == real.stderr.is_empty()
    }

    /// Whether a reader is told that this is not what the real commands would have done.
    fn is_loud(&self, real: &Self) -> bool {
        let only_in_failing = self.stdout == real.stdout && self.files == real.files;
        let complaints = |effect: &Self| effect.stderr.lines().count();
        // Where both complain, ours may say outright what the real one would have done.
        self.stderr.contains("The real bash")
            || complaints(self) > complaints(real)
            || (complaints(self) > 0 && (only_in_failing || self.exit_code != Some(0)))
    }

    /// The first place in which this differs from the other.
    fn describe(&self, other: &Self) -> String {
        let excerpt = |mine: &[u8], theirs: &[u8]| {
            let from = mine.iter().zip(theirs).take_while(|(a, b)| a == b).count().saturating_sub(40);
            mine[from..mine.len().min(from + 160)].escape_ascii().to_string()
        };
        let file = self.files.iter().find(|(name, content)| other.files.get(*name) != Some(content));
        let file = file.map(|(name, mine)| {
            format!(", {name}: {}", excerpt(mine, other.files.get(name).map_or(&[], Vec::as_slice)))
        });
        let (stdout, stderr) = (excerpt(&self.stdout, &other.stdout), excerpt(self.stderr.as_bytes(), b""));
        format!("exit {:?}, out: {stdout}, err: {stderr}{}", self.exit_code, file.unwrap_or_default())
    }
}

fn keep(files: &mut Files, name: &Path, content: Vec<u8>) {
    let name = name.to_string_lossy().into_owned();
    let packed = PACKED.iter().any(|ending| name.ends_with(ending));
    files.insert(name, if packed { Vec::new() } else { content });
}

async fn ours(script: &str, given: &[(&String, &Vec<u8>)]) -> Effect {
    let workspace = Workspace::new().await;
    for (name, content) in given {
        workspace.write(name, content).await;
    }
    let Outcome { stdout, stderr, ending } = workspace.run(script).await;
    let (mut files, mut folders) = (Files::new(), vec![PathBuf::from(HOME)]);
    while let Some(folder) = folders.pop() {
        for entry in workspace.files.read_dir(&folder).await.unwrap() {
            let path = folder.join(&entry.name);
            if entry.metadata.file_type.is_dir() {
                folders.push(path);
            } else if entry.metadata.file_type.is_file() {
                keep(
                    &mut files,
                    path.strip_prefix(HOME).unwrap(),
                    workspace.files.read_file(&path).await.unwrap(),
                );
            }
        }
    }
    let stderr = ending.as_ref().err().map(Stopped::to_string).unwrap_or_default() + &text(&stderr);
    Effect { stdout, stderr, exit_code: ending.ok(), files }
}

fn real(script: &str, given: &[(&String, &Vec<u8>)], locale: &str) -> Effect {
    let temporary = tempfile::tempdir().unwrap();
    let home = temporary.path().join("workspace");
    for (name, content) in given {
        std::fs::create_dir_all(home.join(name).parent().unwrap()).unwrap();
        std::fs::write(home.join(name), content).unwrap();
    }
    // Given only a name and a new `PATH`, Rust would fork this large process for each command.
    let mut bash = Command::new("/bin/bash");
    bash.arg0("bash");
    bash.args(["-c", script])
        .current_dir(&home)
        .stdin(Stdio::null())
        .env_clear()
        .env("PATH", "/usr/bin:/bin");
    let output = bash
        .env("LANG", locale)
        .env("TZ", "UTC")
        .env("HOME", &home)
        .env("TMPDIR", temporary.path())
        .output()
        .unwrap();
    let (mut files, mut folders) = (Files::new(), vec![home.clone()]);
    while let Some(folder) = folders.pop() {
        for entry in std::fs::read_dir(folder).unwrap().map(Result::unwrap) {
            let (path, kind) = (entry.path(), entry.file_type().unwrap());
            if kind.is_dir() {
                folders.push(path);
            } else if kind.is_file() {
                keep(&mut files, path.strip_prefix(&home).unwrap(), std::fs::read(&path).unwrap());
            }
        }
    }
    let root = regex::bytes::Regex::new(&regex::escape(temporary.path().to_str().unwrap())).unwrap();
    let stdout = root.replace_all(&output.stdout, b"").into_owned();
    Effect { stdout, stderr: text(&output.stderr), exit_code: output.status.code(), files }
}

fn commands(paths: &[PathBuf]) -> Vec<String> {
    let mut commands = Vec::<String>::new();
    for path in paths {
        for line in std::fs::read_to_string(path).unwrap().lines().filter(|line| !line.starts_with("## ")) {
            match line.strip_prefix("$ ") {
                Some(start) => commands.push(start.to_owned()),
                None => commands.last_mut().unwrap().extend(["\n", line]),
            }
        }
    }
    commands
}

#[tokio::test]
#[ignore = "needs GNU bash and tools, gawk, jq, bc, zip, unzip, column, xxd, file and python3"]
async fn commands_do_as_in_the_real_bash_or_say_that_they_cannot() {
    let installed = real(
        "awk --version | grep -q GNU && type jq bc zip unzip column xxd file python3",
        &[(&"x".into(), &Vec::new())],
        "C",
    );
    assert_eq!(
        installed.exit_code,
        Some(0),
        "gawk must be awk, and the rest installed: {}",
        installed.stderr
    );
    if let Some(paths) = std::env::var_os("SHELL_COMMANDS") {
        let chosen = commands(&Vec::from_iter(std::env::split_paths(&paths)));
        assert!(!chosen.is_empty(), "{paths:?} has no commands");
        assert_eq!(compare(&chosen).await.silent, 0);
    } else {
        compare_every_file().await;
    }
}

async fn compare_every_file() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/shell/tests/commands");
    let paths = std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    let (probes, everyday): (Vec<_>, Vec<_>) =
        paths.partition(|path| PROBES.iter().any(|name| path.ends_with(name)));
    // A process runs one script at a time, so a second copy of this test takes the probes.
    let mut copy = Command::new(std::env::current_exe().unwrap());
    copy.args(["--ignored", "--nocapture", "commands_do_as_in_the_real_bash"]);
    copy.env("SHELL_COMMANDS", std::env::join_paths(probes).unwrap());
    let of_probes = std::thread::spawn(move || copy.output().unwrap());
    let everyday = commands(&everyday);
    let (of_everyday, of_probes) = (compare(&everyday).await, of_probes.join().unwrap());
    println!("{}{}", text(&of_probes.stdout), text(&of_probes.stderr));
    assert!(text(&of_probes.stdout).contains("test result: ok. 1 passed"), "a probe differs silently");
    assert_eq!(of_everyday.silent, 0);
    assert!(everyday.len() >= COMMANDS_MIN);
    assert!(of_everyday.right * 100 >= everyday.len() * RIGHT_MIN_PERCENT);
}

#[derive(Debug, Default)]
struct Tally {
    right: usize,
    loud: usize,
    silent: usize,
}

/// The files whose names start with `big` are given only to the commands that name them.
fn files_for(script: &str) -> Vec<(&'static String, &'static Vec<u8>)> {
    static FILES: LazyLock<Files> = LazyLock::new(data::files);
    FILES.iter().filter(|(name, _)| !name.starts_with("big") || script.contains(*name)).collect()
}

async fn compare(commands: &[String]) -> Tally {
    let (sender, real_effects) = std::sync::mpsc::sync_channel(REAL_AHEAD_MAX);
    let scripts = commands.to_vec();
    // Our shell runs one script at a time, so the real one works ahead of it on another thread.
    std::thread::spawn(move || {
        scripts.iter().try_for_each(|script| sender.send(real(script, &files_for(script), "C.UTF-8")).ok())
    });
    let mut tally = Tally::default();
    for script in commands {
        let given = files_for(script);
        let (got, expected) = (ours(script, &given).await, real_effects.recv().unwrap());
        // On text that is not UTF-8, GNU tools give up in a UTF-8 locale and keep the bytes in the C locale.
        if got.same_as(&expected)
            || (script.contains("cp1252.csv") && got.same_as(&real(script, &given, "C")))
        {
            tally.right += 1;
            continue;
        }
        let (kind, count) =
            if got.is_loud(&expected) { ("loud", &mut tally.loud) } else { ("SILENT", &mut tally.silent) };
        *count += 1;
        println!(
            "{kind}: {script}\n   real: {}\n   ours: {}",
            expected.describe(&got),
            got.describe(&expected)
        );
    }
    println!("{} commands: {tally:?}", commands.len());
    tally
}
