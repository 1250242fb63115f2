//! bashkit's own commands, each run in an interpreter of its own.
//!
//! bashkit exports no command, so this is the only way to stand between one and the script: to hand it
//! bytes that it will not mangle, and to see its complaints before a redirection throws them away.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use bashkit::{Builtin, BuiltinContext, ExecOptions, ExecResult, FileSystem, Result};
use regex::Regex;

use super::call::Call;
use super::encoding::{self, Unit};
use super::files::{OUTER_PIPE, View};
use super::limits::Stopped;
use super::{awk, interpreter, jq, layout, pattern, sed};

const AWKS: [&str; 4] = ["awk", "gawk", "mawk", "nawk"];
/// Each group of commands, with how its input is escaped. The last group is here so that its errors are seen.
const GROUPS: [(Option<Unit>, &[&str]); 5] = [
    (Some(Unit::Character), &AWKS),
    (Some(Unit::Character), &["rev", "rg", "sed", "shuf"]),
    (Some(Unit::Byte), &["expand", "fold", "paste", "sort", "tac", "unexpand", "uniq"]),
    (Some(Unit::ByteAndCarriageReturn), &["nl", "patch"]),
    (None, &["bunzip2", "bzcat", "cmp", "dd", "find", "hexdump", "jq", "numfmt", "od", "realpath", "yq"]),
];

pub(super) fn all(call: &Arc<Call>) -> impl Iterator<Item = (&'static str, Box<dyn Builtin>)> {
    let commands = GROUPS.into_iter().flat_map(|(unit, names)| names.iter().map(move |name| (*name, unit)));
    commands
        .map(|(name, unit)| (name, Box::new(Bundled { name, unit, call: call.clone() }) as Box<dyn Builtin>))
}

struct Bundled {
    name: &'static str,
    unit: Option<Unit>,
    call: Arc<Call>,
}

#[async_trait]
impl Builtin for Bundled {
    async fn execute(&self, context: BuiltinContext<'_>) -> Result<ExecResult> {
        let (call, name, stdin) = (&self.call, self.name, context.stdin.map(|stdin| stdin.as_bytes()));
        let command = Command { call, name, files: context.fs.clone(), cwd: context.cwd, env: context.env };
        let has_option = |letter| {
            let mut options = context.args.iter().filter_map(|arg| arg.strip_prefix('-'));
            options.any(|letters| !letters.starts_with('-') && letters.contains(letter))
        };
        match (self.unit, name) {
            (Some(unit), "sed") => {
                let args = sed::with_script_files(&command, context.args).await;
                command.run_on_text(unit, &args, stdin).await
            }
            (Some(unit), _) => command.run_on_text(unit, context.args, stdin).await,
            // bashkit's realpath does not follow links, and its readlink does.
            (None, "realpath") => {
                let args = [&["-f".to_owned()], context.args].concat();
                Command { name: "readlink", ..command }.run(&args, stdin).await
            }
            (None, "cmp") => {
                let result = command.run(context.args, stdin).await?;
                let mut stdout = result.stdout.replace(" differ: char ", " differ: byte ");
                if has_option('l') {
                    let size = command.smallest_file(context.args).await;
                    stdout = layout::pad_to_size(&stdout, 1, size);
                }
                Ok(ExecResult { stdout: stdout.into(), ..result })
            }
            (None, "hexdump") => {
                let result = command.run(context.args, stdin).await?;
                Ok(ExecResult { stdout: layout::fold_repeats(&result.stdout).into(), ..result })
            }
            (None, "jq") => jq::run(&command, context.args, stdin).await,
            (None, _) => command.run(context.args, stdin).await,
        }
    }
}

/// One of bashkit's commands, and where it runs.
pub(super) struct Command<'a> {
    pub(super) call: &'a Arc<Call>,
    pub(super) name: &'a str,
    pub(super) files: Arc<dyn FileSystem>,
    pub(super) cwd: &'a Path,
    pub(super) env: &'a HashMap<String, String>,
}

impl Command<'_> {
    pub(super) async fn run(&self, args: &[String], stdin: Option<&[u8]>) -> Result<ExecResult> {
        let files = View::with_outer_pipes(self.files.clone(), self.call);
        let mut shell = interpreter::for_bundled(self.call, self.name, files, self.cwd, self.env);
        let is_pipe = |arg: &str| arg.strip_prefix("/dev/fd/").is_some_and(|number| number.len() > 1);
        let args = args
            .iter()
            .map(|arg| if is_pipe(arg) { arg.replace("/dev/fd/", OUTER_PIPE) } else { arg.clone() });
        let mut options = ExecOptions::new().positional(args);
        if let Some(stdin) = stdin {
            options = options.stdin(stdin);
        }
        let ExecResult { stdout, stderr, exit_code, .. } =
            match shell.exec_with_options(&format!("{} \"$@\"", self.name), options).await {
                Ok(result) => result,
                Err(bashkit::Error::Io(error)) => ExecResult::err(format!("{}: {error}\n", self.name), 1),
                Err(error) => return Err(self.call.fail(error.into())),
            };
        self.check_stderr(&stderr.text_lossy())?;
        Ok(ExecResult { stdout, stderr, exit_code, ..Default::default() })
    }

    async fn smallest_file(&self, args: &[String]) -> usize {
        let mut sizes = Vec::new();
        for arg in args {
            let found = self.files.stat(&bashkit::normalize_path(&self.cwd.join(arg))).await;
            sizes.extend(found.map(|found| found.size as usize));
        }
        sizes.into_iter().min().unwrap_or(0)
    }

    async fn run_on_text(
        mut self,
        mut unit: Unit,
        typed: &[String],
        stdin: Option<&[u8]>,
    ) -> Result<ExecResult> {
        let (mut args, is_awk) = (typed.to_vec(), AWKS.contains(&self.name));
        if is_awk || self.name == "sed" {
            args = typed.iter().map(|arg| encoding::replace_byte_escapes(arg).into_owned()).collect();
            let locale = ["LC_ALL", "LC_CTYPE", "LANG"].iter().find_map(|name| self.env.get(*name));
            if args != typed || locale.is_some_and(|locale| locale == "C" || locale == "POSIX") {
                unit = Unit::Byte;
            }
        }
        if self.name == "sed" {
            args = sed::rewrite(&args, unit, self.call);
        }
        if unit != Unit::Character {
            let escape =
                |arg: &String| encoding::escape(&encoding::unescape(arg.as_bytes()), unit).into_owned();
            args = args.iter().map(escape).collect();
        }
        self.files = View::escaped(self.files, self.call, unit);
        let stdin = stdin.map(|stdin| encoding::escape(stdin, unit));
        let stdin = stdin.as_deref().map(str::as_bytes);
        let mut result =
            if is_awk { awk::run(&self, &args, stdin).await? } else { self.run(&args, stdin).await? };
        for stream in [&mut result.stdout, &mut result.stderr] {
            if let Cow::Owned(restored) = encoding::unescape(stream.as_bytes()) {
                *stream = restored.into();
            }
        }
        Ok(result)
    }

    /// Ends the call or warns, if the command gave an error that the real one would not have given.
    fn check_stderr(&self, stderr: &str) -> Result<()> {
        static LIMIT: LazyLock<Regex> = LazyLock::new(|| {
            pattern(
                r"limit.* (exceeded|reached)|exceed(s|ed) .*(limit|max|protection)|too (large|deep|many out)|dd limit",
            )
        });
        static UNSUPPORTED: LazyLock<Regex> = LazyLock::new(|| {
            pattern(
                r"(invalid|unknown|unrecognized) (option|predicate|flag)|unexpected argument|not (supported|implemented|defined)|unsupported|syntax error|compile error",
            )
        });
        let label = format!("{}: ", if AWKS.contains(&self.name) { "awk" } else { self.name });
        for line in stderr.lines().filter(|line| line.contains(&label) || line.starts_with("error: ")) {
            if LIMIT.is_match(line) {
                return Err(self
                    .call
                    .fail(Stopped::Limit(format!("{line}. Use python3 for work of this size"))));
            } else if UNSUPPORTED.is_match(line) {
                self.call.warn(line);
            }
        }
        Ok(())
    }
}
