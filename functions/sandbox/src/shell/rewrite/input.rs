//! Commands that share one input.

use super::scan::Token;
use super::{Edit, command, insert, is_command_start, is_keyword};
use crate::shell::commands::internal::OPEN_LINES;
use crate::shell::files::NEXT_LINE;

/// Has a `while read` loop take its lines from a reader of ours, since bashkit copies all the input that
/// is left for every command in the loop.
///
/// `while read x; do …; done` becomes `{ declare n=$(open); while read x <line-$n; do …; done </dev/null; }`.
/// A loop is left alone if anything else may be meant to read the same input.
pub(super) fn read_loop(tokens: &[Token<'_>], start: usize) -> Option<[Edit; 3]> {
    let read = (start + 1..tokens.len()).find(|index| !tokens[*index].text.starts_with("IFS="))?;
    let words: Vec<_> = command(tokens, read).collect();
    let options = || words.iter().filter_map(|word| word.text.strip_prefix('-'));
    let plain =
        words.iter().all(|word| word.is_word) && options().all(|o| o.chars().all(|c| "ra".contains(c)));
    let done = loop_end(tokens, start).filter(|_| plain && tokens[read].text == "read")?;

    let mut index = read + 1;
    let mut may_end_early = false;
    while index < done {
        let text = tokens[index].text;
        if is_keyword(tokens, index, &["while"])
            && let Some(end) = loop_end(tokens, index).filter(|end| has_own_input(tokens, index, *end))
        {
            index = end;
        } else if matches!(text, "read" | "mapfile" | "readarray") && !has_own_input(tokens, index, index) {
            return None;
        }
        may_end_early |= matches!(text, "break" | "return");
        index += 1;
    }
    may_end_early |= tokens.get(read + words.len()).is_some_and(|next| next.text == "&&");
    if may_end_early && !has_own_input(tokens, start, done) {
        return None;
    }

    // `declare` makes the variable local in a function, so that a recursive call has its own reader.
    let variable = format!("__lines_{}", tokens[start].at.start);
    let raw = if options().any(|option| option.contains('r')) { " -r" } else { "" };
    Some([
        insert(tokens[start].at.start, format!("{{ declare {variable}=$({OPEN_LINES}{raw}); ")),
        insert(words.last()?.at.end, format!(" <\"{NEXT_LINE}${variable}\"")),
        insert(tokens[done].at.end, " </dev/null; }"),
    ])
}

fn loop_end(tokens: &[Token<'_>], start: usize) -> Option<usize> {
    let mut depth = 0;
    (start..tokens.len()).find(|index| {
        depth += i32::from(is_keyword(tokens, *index, &["while", "until", "for", "select"]));
        depth -= i32::from(is_keyword(tokens, *index, &["done"]));
        depth == 0
    })
}

/// Whether the command that these tokens begin and end follows a pipe, or has its input redirected.
fn has_own_input(tokens: &[Token<'_>], first: usize, last: usize) -> bool {
    let before = tokens[..first].iter().rfind(|token| token.text != "\n");
    before.is_some_and(|token| token.text == "|")
        || command(tokens, last).any(|token| !token.is_word && token.text.starts_with('<'))
}

/// In `{ head -1; sort; } < file` the rest of the input is for `sort`. In bashkit only `read` uses any up.
pub(super) fn leading_head(tokens: &[Token<'_>], index: usize) -> Option<Edit> {
    if tokens[index].text != "head"
        || !matches!(tokens[..index].iter().rfind(|token| token.text != "\n")?.text, "{" | "(")
    {
        return None;
    }
    let words: Vec<_> = command(tokens, index).take_while(|token| token.is_word).collect();
    let count: u32 = match words.iter().map(|word| word.text).collect::<Vec<_>>()[1..] {
        [] => 10,
        ["-n", count] => count.parse().ok()?,
        [option] => option.strip_prefix('-')?.trim_start_matches('n').parse().ok()?,
        _ => return None,
    };
    let end = index + command(tokens, index).count();
    let goes_on =
        matches!(tokens.get(end)?.text, ";" | "&&" | "\n") && !matches!(tokens.get(end + 1)?.text, "}" | ")");
    let body = r#"if IFS= read -r __line; then printf '%s\n' "$__line"; else printf %s "$__line"; break; fi"#;
    let replacement = format!("for ((__n = 0; __n < {count}; __n++)); do {body}; done");
    goes_on.then_some((words[0].at.start..words[words.len() - 1].at.end, replacement))
}

/// Whether a command in a group reads the group's input after another has, where in bash little or none
/// would be left.
pub(super) fn is_read_twice(tokens: &[Token<'_>]) -> bool {
    const FILTERS: [&str; 9] = ["cat", "cut", "head", "nl", "sort", "tac", "tail", "uniq", "wc"];
    const WITH_PROGRAM: [&str; 5] = ["awk", "grep", "jq", "sed", "tr"];
    // For each open group, whether its input has been read.
    let mut groups = Vec::new();
    for (index, token) in tokens.iter().enumerate() {
        let operands_max = match token.text {
            "{" | "(" => {
                groups.push(false);
                continue;
            }
            "}" | ")" | "else" | "elif" | ";;" => {
                groups.pop();
                groups.extend((token.text.len() > 1).then_some(false));
                continue;
            }
            name if FILTERS.contains(&name) => 0,
            name if WITH_PROGRAM.contains(&name) => 1,
            _ => continue,
        };
        let words = command(tokens, index).skip(1).take_while(|word| word.is_word);
        let operands = words.filter(|word| !word.text.starts_with('-') && word.text.parse::<i64>().is_err());
        if is_command_start(tokens, index)
            && operands.count() <= operands_max
            && !has_own_input(tokens, index, index)
            && leading_head(tokens, index).is_none()
            && groups.last_mut().is_some_and(|is_read| std::mem::replace(is_read, true))
        {
            return true;
        }
    }
    false
}
