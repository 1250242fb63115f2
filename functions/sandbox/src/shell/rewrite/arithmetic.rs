//! Arithmetic: `$(( ))`, `(( ))`, `for (( ))`, `let`, `[[ -gt ]]`, integer variables, subscripts and offsets.
//!
//! bashkit reads a variable that holds `08`, `010` or `5\r` as a decimal number, where bash gives an error or
//! reads octal. Decimal is nearly always what was meant, so it stays, and the model is warned: before such
//! variables are read, their values go to a command of ours that prints nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::declarations::Declarations;
use super::roles::{ASSIGNMENT, Role};
use super::scan::Token;
use super::{Edit, command, insert};
use crate::shell::commands::numbers::{BY_NAME, CHECK_NUMBERS, EXPANDED, PRINT_OPERAND};
use crate::shell::{Stopped, pattern};

pub(in crate::shell) const COMPARISONS: [&str; 6] = ["-eq", "-ne", "-lt", "-le", "-gt", "-ge"];

/// One word of a script, with what is needed to find the arithmetic in it.
pub(super) struct Word<'a> {
    pub(super) script: &'a str,
    pub(super) tokens: &'a [Token<'a>],
    pub(super) roles: &'a [Role],
    pub(super) index: usize,
    /// The name of the command that the word belongs to.
    pub(super) command_name: &'a str,
    pub(super) declared: &'a Declarations<'a>,
}

/// The variables that some arithmetic reads, each written as an expansion.
#[derive(Default)]
struct Operands {
    /// Those read by name, as in `$((n + 1))`.
    by_name: BTreeSet<String>,
    /// Those whose text is put in first, as in `$(($n + 1))`.
    expanded: BTreeSet<String>,
}

impl Word<'_> {
    pub(super) fn edits(&self) -> Result<Vec<Edit>, Stopped> {
        let token = self.token();
        let mut edits = Vec::new();
        if !token.is_word || token.text.starts_with(BY_NAME) || token.text.starts_with(EXPANDED) {
            return Ok(edits);
        }
        let mut expressions = self.inner_expressions()?;
        if let Some(whole) = self.whole_expression() {
            let inner = token.expansions.iter().filter(|inner| inner.is_outermost && !inner.in_arithmetic);
            let substitutions = inner.filter(|inner| is_substitution(self.text(&inner.at)));
            let substitutions = substitutions.filter(|inner| whole.contains(&inner.at.start));
            edits.extend(substitutions.map(|inner| as_operand(self.script, &inner.at)));
            expressions.push(whole);
        }
        let mut checks = BTreeMap::<usize, Operands>::new();
        for expression in expressions {
            self.collect(&expression, checks.entry(self.place_for_check(expression.start)).or_default());
        }
        edits.extend(checks.into_iter().filter_map(|(at, operands)| self.check(at, operands)));
        Ok(edits)
    }

    fn token(&self) -> &Token<'_> {
        &self.tokens[self.index]
    }

    fn text(&self, at: &Range<usize>) -> &str {
        &self.script[at.clone()]
    }

    fn neighbour(&self, offset: isize) -> &str {
        let token = self.index.checked_add_signed(offset).and_then(|index| self.tokens.get(index));
        token.map_or("", |token| token.text)
    }

    /// Whether the word is `(( ))`, as a command or after `for`.
    fn is_arithmetic_command(&self) -> bool {
        self.token().text.starts_with("((")
            && (self.roles[self.index] == Role::Name || self.neighbour(-1) == "for")
    }

    /// If the word is an assignment, where its value starts.
    fn value_start(&self) -> Option<usize> {
        let found = ASSIGNMENT.find(self.token().text).filter(|_| self.roles[self.index] == Role::Other);
        found.map(|found| self.token().at.start + found.end())
    }

    /// The word, or the value that it assigns, if the command takes that as an expression.
    fn whole_expression(&self) -> Option<Range<usize>> {
        let Token { text, at, .. } = self.token();
        let is_compared = self.roles[self.index] == Role::Condition
            && [-1, 1].iter().any(|side| COMPARISONS.contains(&self.neighbour(*side)));
        let is_integer =
            || self.declared.integers.contains(text.split(['=', '+', '[']).next().unwrap_or(text));
        if is_compared || (self.command_name == "let" && *text != "let" && !self.is_redirected()) {
            Some(at.clone())
        } else {
            self.value_start().filter(|_| is_integer()).map(|start| start..at.end)
        }
    }

    fn is_redirected(&self) -> bool {
        self.neighbour(-1).contains(['<', '>']) && !self.tokens[self.index - 1].is_word
    }

    /// The expressions inside the word, at any depth. Those whose assignments bashkit would lose are refused.
    fn inner_expressions(&self) -> Result<Vec<Range<usize>>, Stopped> {
        let token = self.token();
        let mut found = Vec::new();
        for expansion in &token.expansions {
            let (at, text) = (&expansion.at, self.text(&expansion.at));
            let is_nested = expansion.in_arithmetic || !expansion.is_outermost;
            if text.starts_with("${") {
                let (subscript, offsets) = self.parameter_expressions(at);
                let is_plain_item =
                    !is_nested && subscript.as_ref().is_some_and(|inner| inner.end + 2 == at.end);
                let can_assign = |inner: &Range<usize>| is_plain_item && !self.text(inner).contains("$((");
                for inner in subscript.iter().filter(|inner| !can_assign(inner)).chain(&offsets) {
                    refuse_assignment(self.text(inner), text)?;
                }
                found.extend(subscript.into_iter().chain(offsets));
            } else if text.starts_with("$((") || text.starts_with("$[") {
                if expansion.in_arithmetic {
                    refuse_assignment(text, text)?;
                }
                found.push(at.start + 2..at.end - 1);
            } else if text.starts_with("((") && self.is_arithmetic_command() {
                let clauses = self.clauses();
                if let [_, condition, _] = clauses.as_slice() {
                    let outside_commands = self.text(condition).split("$(").next().unwrap_or_default();
                    refuse_assignment(outside_commands, "the condition of a for loop")?;
                }
                found.extend(clauses);
            }
        }
        // These name an item of an array without expanding it, as in `a[i]=x` and `unset 'a[i]'`.
        if self.value_start().is_some()
            || matches!(self.command_name, "unset" | "read")
            || self.neighbour(-1) == "-v"
        {
            let start = token.at.start + usize::from(token.text.starts_with(['"', '\'']));
            let name_end = self.name_end(start, token.at.end);
            let is_text = match self.text(&(start..name_end)) {
                "" => !self.declared.associative.is_empty(),
                name => self.declared.associative.contains(name),
            };
            if let Some(subscript) = self.subscript(name_end, token.at.end).filter(|_| !is_text) {
                if self.value_start().is_some() && self.text(&subscript).contains("$((") {
                    refuse_assignment(self.text(&subscript), token.text)?;
                }
                found.push(subscript);
            }
        }
        Ok(found)
    }

    /// The parts of `(( ))` between its semicolons, of which a `for` loop has three.
    fn clauses(&self) -> Vec<Range<usize>> {
        let Token { at, expansions, .. } = self.token();
        let is_inner =
            |place: &usize| expansions.iter().any(|inner| inner.at != *at && inner.at.contains(place));
        let semicolons = self.text(at).match_indices(';').map(|(offset, _)| at.start + offset);
        let mut start = at.start + 2;
        let ends = semicolons.filter(|place| !is_inner(place)).chain([at.end - 2]);
        ends.map(|end| std::mem::replace(&mut start, end + 1)..end).collect()
    }

    /// In `${a[subscript]:offset:length}`, the subscript if it is arithmetic, and the offset with the length.
    fn parameter_expressions(&self, at: &Range<usize>) -> (Option<Range<usize>>, Option<Range<usize>>) {
        let (bytes, end) = (self.script.as_bytes(), at.end - 1);
        let start = at.start + 2 + usize::from(matches!(bytes[at.start + 2], b'#' | b'!'));
        let name_end = self.name_end(start, end) + usize::from(matches!(bytes[start.min(end)], b'@' | b'*'));
        let subscript = self.subscript(name_end, end);
        let rest = subscript.as_ref().map_or(name_end, |subscript| subscript.end + 1).min(end);
        let has_offset = matches!(bytes[rest..end], [b':', next, ..] if !b"-=+?".contains(&next));
        let is_text =
            self.script.get(start..name_end).is_some_and(|name| self.declared.associative.contains(name));
        (subscript.filter(|_| !is_text), has_offset.then_some(rest + 1..end))
    }

    fn name_end(&self, start: usize, end: usize) -> usize {
        let is_in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b'_';
        start
            + self.script.as_bytes().get(start..end).unwrap_or_default().iter().take_while(is_in_name).count()
    }

    /// What is between the square brackets that open at `open`, if any do.
    fn subscript(&self, open: usize, end: usize) -> Option<Range<usize>> {
        let bytes = self.script.as_bytes().get(open..end).filter(|bytes| bytes.starts_with(b"["))?;
        let mut depth = 0;
        let close = bytes.iter().position(|byte| {
            depth += i32::from(*byte == b'[') - i32::from(*byte == b']');
            depth == 0
        })?;
        Some(open + 1..open + close)
    }

    /// Adds the variables that an expression reads, apart from those in the expansions inside it.
    fn collect(&self, expression: &Range<usize>, operands: &mut Operands) {
        let (bytes, end) = (self.script.as_bytes(), expression.end);
        let add = |set: &mut BTreeSet<String>, name: &str, expansion: String| {
            // A command must not run twice.
            let runs_command = expansion.replace("$((", "").contains("$(") || expansion.contains(['`', '\n']);
            if !runs_command && !self.declared.holds_only_numbers(name) {
                set.insert(expansion);
            }
        };
        let mut at = expression.start;
        while at < end {
            let is_expanded = bytes[at] == b'$';
            let start = at + usize::from(is_expanded);
            let inner = is_expanded || bytes[at] == b'`';
            let inner =
                inner.then(|| self.token().expansions.iter().find(|inner| inner.at.start == at)).flatten();
            if let Some(inner) = inner {
                let text = self.text(&inner.at);
                if text.starts_with("${") && !text.starts_with("${#") {
                    let name = self.text(&(at + 2..self.name_end(at + 2, inner.at.end)));
                    let is_plain = text.len() == name.len() + 3;
                    add(
                        &mut operands.expanded,
                        name,
                        if is_plain { format!("${{{name}-}}") } else { text.into() },
                    );
                }
                at = inner.at.end;
                continue;
            }
            let name_end = self.name_end(start, end);
            at = name_end.max(at + 1);
            let Some(name) = self.script.get(start..name_end).filter(|name| !name.is_empty()) else {
                continue;
            };
            if is_expanded {
                add(&mut operands.expanded, name, format!("${{{name}-}}"));
            } else if !bytes[start].is_ascii_digit() && !bytes[..start].ends_with(b"#") {
                let item_end = self.subscript(name_end, end).map_or(name_end, |subscript| subscript.end + 1);
                let after = self.text(&(item_end..end)).trim_start();
                if !after.starts_with('=') || after.starts_with("==") {
                    add(&mut operands.by_name, name, format!("${{{}-}}", self.text(&(start..item_end))));
                }
                if self.declared.associative.contains(name) {
                    at = item_end;
                }
            }
        }
    }

    /// bashkit runs no command inside an offset or most subscripts, so a check goes outside them all.
    fn place_for_check(&self, expression: usize) -> usize {
        let token = self.token();
        if self.is_arithmetic_command() {
            let mut starts = self.clauses().into_iter().map(|clause| clause.start);
            return starts.rfind(|start| *start <= expression).unwrap_or(expression);
        }
        // Before any substitution in a value, so that the assignment still has that one's exit code.
        if let Some(start) = self.value_start().filter(|start| !self.script[*start..].starts_with(['~', '(']))
        {
            return start;
        }
        let outer =
            token.expansions.iter().filter(|outer| outer.at.start < expression && expression < outer.at.end);
        outer.map(|outer| outer.at.start).min().unwrap_or(token.at.start)
    }

    fn check(&self, at: usize, operands: Operands) -> Option<Edit> {
        let token = self.token();
        let mut check = String::new();
        for (variable, set) in [(BY_NAME, operands.by_name), (EXPANDED, operands.expanded)] {
            if !set.is_empty() {
                let _ = write!(check, "{variable}={} ", Vec::from_iter(set).join("/"));
            }
        }
        // A check sets `$?`, so it hands on the old value where that is still to be read. An assignment
        // would then fail with that code, and so goes unchecked.
        let reads_status = || command(self.tokens, self.index).any(|word| self.text(&word.at).contains("$?"));
        if check.is_empty() || (self.value_start().is_some() && reads_status()) {
            return None;
        }
        let is_plain = check.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_=${}-/ ".contains(&byte));
        check.extend([CHECK_NUMBERS, if reads_status() { " $?" } else { "" }]);
        let check = if is_plain { check } else { format!("{} 2>/dev/null", evaluated(&check)) };
        // `&& :` keeps a code that is handed on from setting off the script's `ERR` trap.
        let check = format!("$({check} </dev/null{})", if reads_status() { " && :" } else { "" });
        let before = self.text(&(token.at.start..at));
        let is_list = token.text.contains("[@]:") || token.text.contains("${@:");
        let is_split = self.roles[self.index] != Role::Condition && self.value_start().is_none();
        Some(if self.is_arithmetic_command() {
            insert(at, check + ",")
        } else if is_list
            && before == "\""
            && is_split
            && !self.is_redirected()
            && self.neighbour(-1) != "case"
        {
            // Inside the quotes, a check would turn an empty list into one empty word.
            insert(token.at.start, check + " ")
        } else {
            insert(at, check)
        })
    }
}

/// Whether an expansion runs a command, other than a check that an earlier rewriting put there.
pub(super) fn is_substitution(text: &str) -> bool {
    let runs_command = text.starts_with('`') || (text.starts_with("$(") && !text.starts_with("$(("));
    runs_command && !text.contains(CHECK_NUMBERS)
}

/// Has an expansion inside arithmetic made outside it, where bashkit gets it right, and then checked.
/// The expansion is rewritten in its turn when `eval` runs it.
pub(super) fn as_operand(script: &str, expansion: &Range<usize>) -> Edit {
    let command = format!(r#"__value={}; {PRINT_OPERAND} $? "$__value""#, &script[expansion.clone()]);
    (expansion.clone(), format!("$({})", evaluated(&command)))
}

/// A command that runs `command`, and has no double quote or bracket in it. Inside arithmetic bashkit drops
/// the quotes of a command, so that `echo "$x > 3"` writes a file, and takes any bracket for its end.
fn evaluated(command: &str) -> String {
    let escape = |character: char| match character {
        '"' | '\'' | '\\' | '`' | '(' | ')' | ';' | '$' | '#' => format!("\\x{:02x}", u32::from(character)),
        _ => character.to_string(),
    };
    format!("eval $'{}'", command.chars().map(escape).collect::<String>())
}

/// In some places bashkit evaluates `i++` or `i = 2`, and then forgets the change.
fn refuse_assignment(expression: &str, place: &str) -> Result<(), Stopped> {
    static ASSIGNS: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"[\w\]](\+\+|--)|(\+\+|--)[a-zA-Z_]|[\w\]] *([-+*/%&|^]|<<|>>)?=[^=]"));
    if ASSIGNS.is_match(expression) {
        return Err(Stopped::Failed(format!(
            "{place} cannot change a variable here. Do that in a command of its own"
        )));
    }
    Ok(())
}
