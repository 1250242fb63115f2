//! Internal commands, which `rewrite` puts into a script.

use super::{Failure, Invocation};
use crate::shell::files::LineReader;
use crate::shell::layout;

/// Takes its input for a `while read` loop, and prints the number of the reader.
pub(in crate::shell) const OPEN_LINES: &str = "__lines";
/// `wc`, when its input is a file and not a pipe.
pub(in crate::shell) const COUNT_FILE: &str = "__wc";

pub(super) async fn open_lines(command: &mut Invocation<'_>) -> Result<i32, Failure> {
    let mut readers = command.call.line_readers.lock();
    readers.push(LineReader { input: command.stdin.to_vec(), position: 0, raw: !command.args.is_empty() });
    command.println(readers.len() - 1);
    Ok(0)
}

pub(super) async fn count_file(command: &mut Invocation<'_>) -> Result<i32, Failure> {
    command.name = "wc";
    let code = command.run_bundled().await?;
    let counts = String::from_utf8_lossy(&command.stdout);
    let columns = counts.split_whitespace().count();
    if columns > 1 {
        command.stdout = layout::pad_to_size(&counts, columns, command.stdin.len()).into();
    }
    Ok(code)
}
