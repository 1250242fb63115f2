//! Commands of our own, in place of those that bashkit lacks or gets wrong.
//!
//! Each does as its GNU or Info-ZIP namesake does, and refuses any option that it does not know.

mod base64;
mod bc;
mod column;
mod comm;
mod copy;
mod cut;
mod date;
mod diff;
mod expr;
mod file;
mod gzip;
mod iconv;
pub(super) mod internal;
mod join;
mod ls;
pub(super) mod numbers;
mod python;
mod seq;
mod split;
mod stat;
mod streams;
mod tar;
mod tee;
mod unzip;
mod xargs;
mod zip;

use std::collections::HashMap;
use std::fmt::Display;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use bashkit::{BashBuilder, Builtin, BuiltinContext, CommandResolver, ExecResult, FileSystem};
use futures::future::BoxFuture;

use super::bundled;
use super::call::Call;
use super::limits::{STREAM_MAX_BYTES, Stopped};

type RunFn = for<'a, 'b> fn(&'a mut Invocation<'b>) -> BoxFuture<'a, Result<i32, Failure>>;

/// Each command's name, its exit code for a failure, and what it does.
const COMMANDS: [(&str, i32, RunFn); 26] = [
    ("base64", 1, |command| Box::pin(base64::run(command))),
    ("bc", 1, |command| Box::pin(bc::run(command))),
    ("column", 1, |command| Box::pin(column::run(command))),
    ("comm", 1, |command| Box::pin(comm::run(command))),
    ("cp", 1, |command| Box::pin(copy::run(command))),
    ("cut", 1, |command| Box::pin(cut::run(command))),
    ("date", 1, |command| Box::pin(date::run(command))),
    ("diff", 2, |command| Box::pin(diff::run(command))),
    ("expr", 2, |command| Box::pin(expr::run(command))),
    ("file", 1, |command| Box::pin(file::run(command))),
    ("gunzip", 1, |command| Box::pin(gzip::run(command))),
    ("gzip", 1, |command| Box::pin(gzip::run(command))),
    ("iconv", 1, |command| Box::pin(iconv::run(command))),
    ("join", 1, |command| Box::pin(join::run(command))),
    ("ls", 2, |command| Box::pin(ls::run(command))),
    ("mv", 1, |command| Box::pin(copy::run(command))),
    ("seq", 1, |command| Box::pin(seq::run(command))),
    ("split", 1, |command| Box::pin(split::run(command))),
    ("stat", 1, |command| Box::pin(stat::run(command))),
    ("tar", 2, |command| Box::pin(tar::run(command))),
    ("tee", 1, |command| Box::pin(tee::run(command))),
    ("unzip", 9, |command| Box::pin(unzip::run(command))),
    ("zcat", 1, |command| Box::pin(gzip::run(command))),
    ("zip", 12, |command| Box::pin(zip::run(command))),
    (internal::OPEN_LINES, 1, |command| Box::pin(internal::open_lines(command))),
    (internal::COUNT_FILE, 1, |command| Box::pin(internal::count_file(command))),
];

pub(super) fn all(call: &Arc<Call>) -> impl Iterator<Item = (&'static str, Box<dyn Builtin>)> {
    let own = COMMANDS.into_iter().map(|(name, failure_code, run)| {
        (name, Box::new(Command { name, failure_code, run, call: call.clone() }) as Box<dyn Builtin>)
    });
    let run: RunFn = |command| Box::pin(xargs::write_script(command));
    let others: [(_, Box<dyn Builtin>); 5] = [
        ("python", Box::new(python::Python(call.clone()))),
        ("python3", Box::new(python::Python(call.clone()))),
        (
            "xargs",
            Box::new(xargs::Xargs(Command { name: "xargs", failure_code: 1, run, call: call.clone() })),
        ),
        (numbers::CHECK_NUMBERS, Box::new(numbers::CheckNumbers(call.clone()))),
        (numbers::PRINT_OPERAND, Box::new(numbers::CheckNumbers(call.clone()))),
    ];
    own.chain(others)
}

pub(super) fn with_streams(builder: BashBuilder, call: &Arc<Call>) -> BashBuilder {
    builder.command("tr", streams::Tr(call.clone())).command("yes", streams::Yes(call.clone()))
}

enum Failure {
    /// The real command would have failed too.
    Error(String),
    /// The real command might have worked, so the model is told even if the script hides the message.
    Unsupported(String),
    Stopped(Stopped),
}

impl Failure {
    fn about(subject: &str, error: impl Display) -> Self {
        Self::Error(format!("{subject}: {error}"))
    }

    fn file(name: &str, error: bashkit::Error) -> Self {
        match error {
            bashkit::Error::Io(error) if error.kind() == ErrorKind::NotFound => {
                Self::about(name, "No such file or directory")
            }
            bashkit::Error::Io(error) => Self::about(name, error),
            other => Self::Stopped(other.into()),
        }
    }

    fn too_large(what: &str) -> Self {
        Self::Stopped(Stopped::Limit(format!(
            "{what} is larger than the limit of {} MB",
            STREAM_MAX_BYTES >> 20
        )))
    }
}

impl From<lexopt::Error> for Failure {
    fn from(error: lexopt::Error) -> Self {
        Self::Unsupported(error.to_string())
    }
}

impl From<Stopped> for Failure {
    fn from(why: Stopped) -> Self {
        Self::Stopped(why)
    }
}

/// One run of a command.
struct Invocation<'a> {
    name: &'static str,
    args: &'a [String],
    env: &'a HashMap<String, String>,
    cwd: &'a Path,
    files: Arc<dyn FileSystem>,
    call: &'a Arc<Call>,
    stdin: &'a [u8],
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    /// Whether the command has gone on past an error with one of its operands.
    failed: bool,
}

impl Invocation<'_> {
    fn options(&self) -> lexopt::Parser {
        let mut parser = lexopt::Parser::from_args(self.args);
        // In `cut -d=` the sign is the value.
        parser.set_short_equals(false);
        parser
    }

    fn path(&self, name: &str) -> PathBuf {
        bashkit::normalize_path(&self.cwd.join(name))
    }

    /// A file's bytes, or for `-` the standard input.
    async fn read(&self, name: &str) -> Result<Vec<u8>, Failure> {
        match name {
            "-" => Ok(self.stdin.to_vec()),
            _ => self.files.read_file(&self.path(name)).await.map_err(|error| Failure::file(name, error)),
        }
    }

    /// The lines of these files one after another, or of the standard input if there are none.
    async fn read_all(&mut self, names: &[String]) -> Result<Vec<u8>, Failure> {
        let mut all = if names.is_empty() { self.stdin.to_vec() } else { Vec::new() };
        for name in names {
            if all.last().is_some_and(|last| *last != b'\n') {
                all.push(b'\n');
            }
            let read = self.read(name).await.map(|mut content| all.append(&mut content));
            self.continue_after(read)?;
        }
        Ok(all)
    }

    async fn read_two(&self, names: &[String]) -> Result<[Vec<u8>; 2], Failure> {
        let [left, right] = names else { return Err(Failure::Error("two files are needed".into())) };
        Ok([self.read(left).await?, self.read(right).await?])
    }

    /// Whether the name is that of a folder, or `None` if there is nothing of that name.
    async fn is_folder(&self, name: &str) -> Option<bool> {
        self.stat(name).await.ok().map(|found| found.file_type.is_dir())
    }

    /// Reports an error with one operand, so that the command can go on to the next.
    fn continue_after(&mut self, result: Result<(), Failure>) -> Result<(), Failure> {
        let Err(Failure::Error(message)) = result else { return result };
        self.print_error(message);
        self.failed = true;
        Ok(())
    }

    fn print_line(&mut self, parts: &[&[u8]]) {
        parts.iter().for_each(|part| self.stdout.extend_from_slice(part));
        self.stdout.push(b'\n');
    }

    async fn write(&self, name: &str, content: &[u8]) -> Result<(), Failure> {
        self.files.write_file(&self.path(name), content).await.map_err(|error| Failure::file(name, error))
    }

    async fn stat(&self, name: &str) -> Result<bashkit::Metadata, Failure> {
        self.files.stat(&self.path(name)).await.map_err(|error| Failure::file(name, error))
    }

    /// The names in a folder, in order.
    async fn list(&self, name: &str) -> Result<Vec<String>, Failure> {
        let entries =
            self.files.read_dir(&self.path(name)).await.map_err(|error| Failure::file(name, error))?;
        let mut names: Vec<_> = entries.into_iter().map(|entry| entry.name).collect();
        names.sort();
        Ok(names)
    }

    fn println(&mut self, line: impl Display) {
        self.stdout.extend(format!("{line}\n").bytes());
    }

    fn print_error(&mut self, message: impl Display) {
        self.stderr.extend(format!("{}: {message}\n", self.name).bytes());
    }

    /// Leaves the work to bashkit's command of the same name.
    async fn run_bundled(&mut self) -> Result<i32, Failure> {
        let Self { call, name, cwd, env, .. } = *self;
        let command = bundled::Command { call, name, files: self.files.clone(), cwd, env };
        let result = command.run(self.args, Some(self.stdin)).await.map_err(Stopped::from)?;
        (self.stdout, self.stderr) = (result.stdout.into_bytes(), result.stderr.into_bytes());
        Ok(result.exit_code)
    }
}

/// Each line without its `\n`.
fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|byte| *byte == b'\n').map(|line| line.strip_suffix(b"\n").unwrap_or(line))
}

fn child(folder: &str, name: &str) -> String {
    format!("{}/{name}", folder.trim_end_matches('/'))
}

/// The parts of a name in an archive, without any that would lead out of its folder.
fn path_parts(name: &str) -> Vec<&str> {
    name.split('/').filter(|part| !matches!(*part, "" | "." | "..")).collect()
}

fn one_byte(delimiter: &str) -> Result<u8, Failure> {
    match delimiter.as_bytes() {
        [] => Ok(0),
        [byte] => Ok(*byte),
        _ => Err(Failure::Error("the delimiter must be a single character".into())),
    }
}

/// A count such as `512`, `4K` or `1MB`.
pub(super) fn byte_count(text: &str) -> Option<usize> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = match unit.to_uppercase().as_str() {
        "" => 1,
        "K" => 1 << 10,
        "M" => 1 << 20,
        "KB" => 1_000,
        "MB" => 1_000_000,
        _ => return None,
    };
    number.parse::<usize>().ok()?.checked_mul(unit)
}

/// Reads what a decompressor gives, which may be far more than its input claimed.
fn inflate(name: &str, packed: impl Read) -> Result<Vec<u8>, Failure> {
    let mut content = Vec::new();
    packed
        .take(STREAM_MAX_BYTES as u64 + 1)
        .read_to_end(&mut content)
        .map_err(|error| Failure::about(name, error))?;
    if content.len() > STREAM_MAX_BYTES {
        return Err(Failure::too_large(&format!("{name}, unpacked,")));
    }
    Ok(content)
}

fn matches_any(patterns: &[regex::Regex], name: &str) -> bool {
    patterns.iter().any(|pattern| pattern.is_match(name))
}

/// Compiles a pattern for the names in an archive, in which `*` also passes a slash.
fn wildcard(pattern: &str) -> Result<regex::Regex, Failure> {
    let escaped = regex::escape(pattern).replace(r"\*", ".*").replace(r"\?", ".");
    let with_sets = escaped.replace(r"\[!", "[^").replace(r"\[", "[").replace(r"\]", "]").replace(r"\-", "-");
    regex::Regex::new(&format!("(?s)^{with_sets}$")).map_err(|_| Failure::about(pattern, "invalid pattern"))
}

struct Command {
    name: &'static str,
    failure_code: i32,
    run: RunFn,
    call: Arc<Call>,
}

#[async_trait]
impl Builtin for Command {
    async fn execute(&self, context: BuiltinContext<'_>) -> bashkit::Result<ExecResult> {
        self.run_in(&context).await
    }
}

impl Command {
    async fn run_in(&self, context: &BuiltinContext<'_>) -> bashkit::Result<ExecResult> {
        let mut command = Invocation {
            name: self.name,
            args: context.args,
            env: context.env,
            cwd: context.cwd,
            files: context.fs.clone(),
            call: &self.call,
            stdin: context.stdin.map_or(&[], |stdin| stdin.as_bytes()),
            stdout: Vec::new(),
            stderr: Vec::new(),
            failed: false,
        };
        let asks = |option: &str| context.args.first().is_some_and(|first| first == option);
        if asks("--help") || asks("--version") {
            return Ok(ExecResult::ok(format!(
                "{}: a reduced version, with the common options\n",
                self.name
            )));
        }
        let exit_code = match (self.run)(&mut command).await {
            Ok(_) if command.failed => self.failure_code,
            Ok(code) => code,
            Err(Failure::Stopped(why)) => return Err(self.call.fail(why)),
            Err(Failure::Error(message)) => {
                command.print_error(message);
                self.failure_code
            }
            Err(Failure::Unsupported(message)) => {
                let message = format!("{message} (this is a reduced {}; python3 can do the rest)", self.name);
                self.call.warn(&format!("{}: {message}", self.name));
                command.print_error(message);
                self.failure_code
            }
        };
        Ok(ExecResult {
            stdout: command.stdout.into(),
            stderr: command.stderr.into(),
            exit_code,
            ..Default::default()
        })
    }
}

/// Answers for every command that does not exist.
pub(super) struct Missing(pub(super) Arc<Call>);

impl CommandResolver for Missing {
    fn resolve(&self, name: &str) -> Option<Arc<dyn Builtin>> {
        let name: String = name.chars().take(100).collect();
        let message = format!(
            "bash: {name}: command not found. `ls /usr/bin` lists the commands, and nothing can be installed; \
             for other work use python3\n"
        );
        self.0.warn(&message);
        Some(Arc::new(NotFound(message)))
    }
}

struct NotFound(String);

#[async_trait]
impl Builtin for NotFound {
    async fn execute(&self, _: BuiltinContext<'_>) -> bashkit::Result<ExecResult> {
        Ok(ExecResult::err(self.0.as_str(), 127))
    }
}
