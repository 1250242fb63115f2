//! Makes sure that a script in a file is rewritten too, however it is started.
//!
//! bashkit calls our hook before each builtin, but not before it runs a file. So a command that may be a
//! file is started through the builtin `command`, and the hook then knows which file is about to be read.

use super::declarations::Declarations;
use super::roles::ASSIGNMENT;
use super::scan::Token;
use super::{Edit, insert};
use crate::shell::Call;
use crate::shell::commands::numbers::CHECK_NUMBERS;

const KEYWORDS: [&str; 20] = [
    "!", "[[", "case", "coproc", "do", "done", "elif", "else", "esac", "fi", "for", "function", "if",
    "select", "then", "time", "until", "while", "{", "}",
];
/// Holds `$?` while a name is looked up, since the command's arguments may still refer to it.
const STATUS: &str = "__status";

/// The token at `index` is the word that names a command.
pub(super) fn start_through_command(
    tokens: &[Token<'_>],
    index: usize,
    declared: &Declarations<'_>,
    call: &Call,
) -> Option<Edit> {
    let (name, word) = (&tokens[index], tokens[index].text);
    let is_known = KEYWORDS.contains(&word) || declared.commands.contains(word) || call.is_builtin(word);
    // A number here is the stream of a redirection, and a here-document is a word with no text.
    let is_no_name = word.starts_with("((") || word.bytes().all(|byte| byte.is_ascii_digit());
    // A script is rewritten a second time when the output of `declare -f` is run.
    let is_rewritten = word.contains(STATUS) || word.contains(CHECK_NUMBERS);
    if is_known || is_no_name || is_rewritten {
        return None;
    }
    let is_expanded =
        |at: usize| name.expansions.iter().any(|inner| inner.at.contains(&(name.at.start + at)));
    let is_path = word.match_indices('/').any(|(at, _)| !is_expanded(at));
    let mut assignments = tokens[..index].iter().rev().take_while(|token| ASSIGNMENT.is_match(token.text));
    let has_own_path = assignments.any(|token| token.text.starts_with("PATH="));
    if is_path || has_own_path || word.contains("$(") || word.contains(['`', '\n']) {
        return Some(insert(name.at.start, "command "));
    }
    // The word may name a function, which `command` would pass over, or nothing at all, which `command`
    // would not let us warn of. Only the running script can tell.
    let test = r#"[[ $__name == */* || $(type -t -- "$__name" || :) == file ]] && echo command"#;
    let lookup = format!("for __name in {word}; do {test}; break; done");
    Some(insert(name.at.start, format!("$({{ {STATUS}=$?; {lookup}; exit ${STATUS}; }} </dev/null) ")))
}
