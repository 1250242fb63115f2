//! Puts an interpreter together.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bashkit::hooks::HookAction;
use bashkit::{Bash, BashBuilder, ExecutionLimits, FileSystem, MemoryLimits, SessionLimits};

use super::call::Call;
use super::files::{View, ZONES};
use super::limits::MEMORY_MAX_BYTES;
use super::{HOME, arguments, bundled, commands, rewrite};

/// This ends an endless loop sooner than the time limit would.
const LOOP_ITERATIONS_MAX: usize = 1_000_000;
/// Turns off a limit of the interpreter's that cuts without saying so, or that ours already cover.
const UNLIMITED: usize = usize::MAX / 4;
/// The limit on any text that is parsed, such as a script after rewriting or one in a file.
const INPUT_MAX_BYTES: usize = 16 << 20;
const ARRAY_ENTRIES_MAX: usize = 1_000_000;
/// Inside arithmetic, bashkit takes a substitution past this depth to be 0. The limits on the depth of
/// functions and of syntax, which fail the call, are met long before it.
const SUBSTITUTION_DEPTH_MAX: usize = 1_000;
/// Added to a command's own timeout, so that the call's limit is met first and is the one reported.
const TIMEOUT_MARGIN: Duration = Duration::from_millis(500);
pub(super) const NO_TIMEOUT: Duration = Duration::from_secs(3_600);

/// These need a network or a terminal, exist on no real machine, or cover too little of the real command.
const DISABLED_COMMANDS: [&str; 25] = [
    "assert", "csv", "curl", "dotenv", "fmt", "glob", "http", "json", "log", "make", "man", "mkfifo", "nano",
    "openssl", "parallel", "pr", "retry", "semver", "template", "tomlq", "tree", "verify", "vi", "watch",
    "wget",
];

pub(super) fn for_script(call: &Arc<Call>, files: Arc<dyn FileSystem>) -> Bash {
    let builder = builder(call, limits().max_total_loop_iterations(LOOP_ITERATIONS_MAX), None);
    let builder = builder.fs(View::for_script(files, call)).cwd(HOME);
    let env =
        [("HOME", HOME), ("LANG", "C.UTF-8"), ("PYTHONTZPATH", ZONES)].into_iter().chain(rewrite::VARIABLES);
    let shell = stoppable(env.fold(builder, |builder, (name, value)| builder.env(name, value)), call);
    call.set_builtins(shell.builtin_names());
    shell
}

/// An interpreter in which `name` is bashkit's own command, and no replacement of ours.
pub(super) fn for_bundled(
    call: &Arc<Call>,
    name: &str,
    files: Arc<dyn FileSystem>,
    cwd: &Path,
    env: &HashMap<String, String>,
) -> Bash {
    // jq ignores the cancellation flag, and would go on using a core after the call had been stopped.
    let limits = limits().timeout(call.time_left() + TIMEOUT_MARGIN);
    // `files` comes from the script's interpreter, which has added the root folders and follows links.
    let builder = builder(call, limits, Some(name)).fs(files).rootfs(false).follow_symlinks(false).cwd(cwd);
    stoppable(env.iter().fold(builder, |builder, (name, value)| builder.env(name, value)), call)
}

fn stoppable(builder: BashBuilder, call: &Call) -> Bash {
    let shell = builder.build();
    call.stop.register_flag(&shell.cancellation_token());
    shell
}

fn builder(call: &Arc<Call>, limits: ExecutionLimits, bundled: Option<&str>) -> BashBuilder {
    let seconds =
        |time: SystemTime| time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs() as i64);
    let watched = call.clone();
    let builder = Bash::builder()
        .limits(limits)
        .session_limits(SessionLimits::unlimited())
        // bashkit counts a variable for every `IFS=, read`, and never gives one back.
        .memory_limits(MemoryLimits::new().max_array_entries(ARRAY_ENTRIES_MAX).max_variable_count(UNLIMITED))
        .username("agent")
        .hostname("workspace")
        .epoch_offset(seconds(call.now()) - seconds(SystemTime::now()))
        .builtin_filter(|name| !DISABLED_COMMANDS.contains(&name))
        .command_resolver(Arc::new(commands::Missing(call.clone())))
        .before_tool(Box::new(move |mut command| match arguments::check(&watched, &mut command) {
            Ok(()) => HookAction::Continue(command),
            Err(why) => HookAction::Cancel(watched.fail(why).to_string()),
        }));
    let ours = bundled::all(call).chain(commands::all(call)).filter(|(name, _)| Some(*name) != bundled);
    let builder = crate::office::register(commands::with_streams(builder, call));
    ours.fold(builder, |builder, (name, command)| builder.builtin(name, command))
}

fn limits() -> ExecutionLimits {
    ExecutionLimits::new()
        .timeout(NO_TIMEOUT)
        .parser_timeout(NO_TIMEOUT)
        .max_input_bytes(INPUT_MAX_BYTES)
        .max_parser_operations(UNLIMITED)
        .max_subst_depth(SUBSTITUTION_DEPTH_MAX)
        .max_commands(UNLIMITED)
        .max_loop_iterations(UNLIMITED)
        .max_total_loop_iterations(UNLIMITED)
        .max_stdout_bytes(UNLIMITED)
        .max_stderr_bytes(UNLIMITED)
        .max_word_split_fields(UNLIMITED)
        .max_live_intermediate_bytes(MEMORY_MAX_BYTES as u64)
        .max_work_units(u64::MAX)
        .max_aggregate_input_bytes(u64::MAX)
}
