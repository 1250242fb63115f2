//! Rewrites the parts of a script that bashkit gets wrong into forms that mean the same in bash and that
//! bashkit gets right. Where there is no such form, the script is refused or the model is warned.
//!
//! No line moves, so messages still name the lines that the model wrote.

mod arithmetic;
mod braces;
mod declarations;
mod expansions;
mod input;
mod programs;
mod redirections;
mod roles;
mod scan;

use std::ops::Range;

pub(super) use self::arithmetic::COMPARISONS;
use self::declarations::Declarations;
pub(super) use self::expansions::VARIABLES;
use self::roles::Role;
use self::scan::{Token, ends_command, scan, starts_command};
use super::call::Call;
use super::files::DEVICES;
use super::limits::Stopped;

type Edit = (Range<usize>, String);

pub(super) fn rewrite(script: &str, call: &Call) -> Result<String, Stopped> {
    let mut edits = Vec::new();
    let lists = scan(script).unwrap_or_default();
    let declared = &Declarations::of(&lists);
    for tokens in &lists {
        let (roles, mut command_name) = (&roles::roles(tokens), "");
        if input::is_read_twice(tokens) {
            call.warn(
                "bash: only `read` and a leading `head` use up shared input here. Others each get it all",
            );
        }
        for (index, token) in tokens.iter().enumerate() {
            if roles[index] == Role::Name {
                command_name = token.text;
                edits.extend(programs::start_through_command(tokens, index, declared, call));
            } else if ends_command(token.text) {
                command_name = "";
            }
            edits.extend(arithmetic::Word { script, tokens, roles, index, command_name, declared }.edits()?);
            edits.extend(braces::long_range(script, token)?);
            edits.extend(input::leading_head(tokens, index));
            edits.extend(expansions::array_assignment(tokens, index)?);
            edits.extend(redirections::rewrite(tokens, index, call)?);
            expansions::warn_of_patterns(script, tokens, index, call);
            for expansion in &token.expansions {
                edits.extend(expansions::rewrite(script, expansion, &token.expansions)?);
            }
            if is_keyword(tokens, index, &["while"]) {
                edits.extend(input::read_loop(tokens, index).into_iter().flatten());
            } else if is_keyword(tokens, index, &["done"])
                && command(tokens, index).filter(|token| token.text == "<").count() > 1
            {
                return Err(Stopped::Failed(
                    "a loop cannot read two files here. Use paste, or python3".into(),
                ));
            } else if DEVICES.contains(&token.text)
                && !(index >= 3 && [tokens[index - 3].text, tokens[index - 2].text] == ["head", "-c"])
            {
                call.warn(&format!(
                    "bash: {} is not endless here. `head -c COUNT {0}` gives any amount",
                    token.text
                ));
            }
        }
    }
    apply(script, edits)
}

fn apply(script: &str, mut edits: Vec<Edit>) -> Result<String, Stopped> {
    edits.sort_by_key(|(at, _)| (at.start, at.end));
    let (mut rewritten, mut done, mut evaluated_until) = (String::new(), 0, 0);
    for (at, text) in edits {
        // What was handed to `eval` is rewritten when it runs, so the edits inside it are not needed.
        if at.start < evaluated_until {
            continue;
        } else if !at.is_empty() && text.starts_with("$(eval ") {
            evaluated_until = at.end;
        }
        let Some(kept) = script.get(done..at.start) else {
            return Err(Stopped::Failed(
                "a word has too many expansions in it. Use variables for its parts".into(),
            ));
        };
        rewritten.extend([kept, &text]);
        done = at.end;
    }
    Ok(rewritten + &script[done..])
}

fn insert(at: usize, text: impl Into<String>) -> Edit {
    (at..at, text.into())
}

fn is_keyword(tokens: &[Token<'_>], index: usize, keywords: &[&str]) -> bool {
    keywords.contains(&tokens[index].text) && is_command_start(tokens, index)
}

fn is_command_start(tokens: &[Token<'_>], index: usize) -> bool {
    index == 0 || starts_command(tokens[index - 1].text)
}

/// The tokens from `start` to the end of the command.
fn command<'a>(tokens: &'a [Token<'a>], start: usize) -> impl Iterator<Item = &'a Token<'a>> {
    tokens[start..].iter().take_while(|token| !ends_command(token.text))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call() -> Call {
        let call = Call::new(std::time::UNIX_EPOCH);
        call.set_builtins(["cat", "echo"].map(str::to_owned).into());
        call
    }

    #[test]
    fn text_that_only_looks_like_a_loop_or_a_range_is_left_as_it_is() {
        let lookalikes = "while read x; do echo {1..20000}; done < f";
        for script in [
            format!("echo '{lookalikes}' \"{lookalikes}\" # {lookalikes}"),
            format!("cat <<'EOF' | cat <<-END\n{lookalikes}\nEOF\n\t{lookalikes}\n\tEND\n"),
            "x={1..20000}; echo while read \\{1..20000} ${y:-{1..20000}}".into(),
        ] {
            assert_eq!(rewrite(&script, &call()).unwrap(), script);
        }
    }

    #[test]
    fn a_read_loop_without_its_semicolons_is_passed_on_for_the_interpreter_to_refuse() {
        assert!(rewrite("while read x do done", &call()).is_ok());
    }

    #[test]
    fn any_script_is_rewritten_without_a_panic_and_keeps_its_lines() {
        let pieces = [
            "while ",
            "read x",
            "; do ",
            "; done",
            " <f",
            "\n",
            "$(",
            ")",
            "((",
            "./a ",
            "ls >f",
            "wc",
            "'",
            "\"",
            "\\",
            "é",
            "{",
            "}",
            ",",
            "{1..10002}",
            "<<E",
            "E",
            " ",
            "|",
            "#",
            "${",
            "`",
            "case ",
            "${x//",
            "a=(",
            "\"${!a[@]}\"",
            "{ head;",
            "$((",
            "))",
            "while read x; do :; done",
            "[[ ",
            " -gt ",
            " ]]",
            "let ",
            "for ",
            "a[",
            "]",
            "=",
            "x",
            ":",
            ";;",
            "$[",
            "${#",
            "@",
        ];
        let (mut random, mut checked) = (fastrand::Rng::with_seed(2), 0);
        for _ in 0..20_000 {
            let script: String =
                (0..random.usize(..12)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            if let Ok(rewritten) = rewrite(&script, &call()) {
                assert!(
                    script.contains("..") || rewritten.matches('\n').count() == script.matches('\n').count(),
                    "{script}"
                );
                checked += 1;
            }
        }
        assert!(checked > 10_000, "all but {checked} scripts were refused");
    }
}
