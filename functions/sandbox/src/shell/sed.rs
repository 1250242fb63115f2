//! Rewrites the parts of a sed script that bashkit's sed would misread.

use std::ops::Range;
use std::str::Chars;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::bundled::Command;
use super::call::Call;
use super::encoding::Unit;
use super::pattern;

/// Turns each `-f FILE` into `-e SCRIPT`, so that it is rewritten too. What cannot be read is left for sed to report.
pub(super) async fn with_script_files(command: &Command<'_>, args: &[String]) -> Vec<String> {
    let mut inlined = args.to_vec();
    for (index, start) in Options::of(args).script_files {
        let path = bashkit::normalize_path(&command.cwd.join(&args[index][start..]));
        let Ok(Ok(script)) = command.files.read_file(&path).await.map(String::from_utf8) else { continue };
        let (option_index, option) =
            if start == 0 { (index - 1, &*args[index - 1]) } else { (index, &args[index][..start]) };
        let option = match option.strip_prefix("--file") {
            Some(rest) => format!("--expression{rest}"),
            None => format!("{}e", &option[..option.len() - 1]),
        };
        // An empty script must not leave an attached option without its value.
        inlined[index] = Some(script.strip_suffix('\n').unwrap_or(&script))
            .filter(|it| !it.is_empty())
            .unwrap_or(" ")
            .to_owned();
        inlined[option_index] = if start == 0 { option } else { option + &inlined[index] };
    }
    inlined
}

pub(super) fn rewrite(args: &[String], unit: Unit, call: &Call) -> Vec<String> {
    let Options { scripts, is_extended, .. } = Options::of(args);
    let (mut rewritten, mut starts_in_text) = (args.to_vec(), false);
    for (index, start) in scripts {
        let (option, script) = args[index].split_at(start);
        let respelt = replace_patterns(&with_text_escapes(script), starts_in_text, |regex| {
            let regex = longest_first(regex, is_extended, call);
            if unit == Unit::Character { with_wide_classes(&regex) } else { regex }
        });
        rewritten[index] = format!("{option}{respelt}");
        // As in `-e '1a\' -e 'text'`.
        starts_in_text = script.bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1;
    }
    rewritten
}

struct Options {
    /// The index of each argument that holds a script, and the byte at which the script starts.
    scripts: Vec<(usize, usize)>,
    /// Likewise for the names of files that hold one.
    script_files: Vec<(usize, usize)>,
    is_extended: bool,
}

impl Options {
    fn of(args: &[String]) -> Self {
        let (mut scripts, mut script_files, mut operands) = (Vec::new(), Vec::new(), Vec::new());
        let mut is_extended = false;
        let mut args = args.iter().map(String::as_str).enumerate();
        while let Some((index, arg)) = args.next() {
            // The letter of an option that takes a value, and where that starts if it is attached.
            let (letter, attached) = if arg == "--" {
                operands.extend(args.by_ref().map(|(index, _)| index));
                break;
            } else if let Some(long) = arg.strip_prefix("--") {
                is_extended |= long == "regexp-extended";
                let letter = match long.split_once('=').map_or(long, |(name, _)| name) {
                    "expression" => b'e',
                    "file" => b'f',
                    "line-length" => b'l',
                    _ => continue,
                };
                (letter, arg.find('=').map(|at| at + 1))
            } else if arg.len() > 1 && arg.starts_with('-') {
                let at = arg.find(['e', 'f', 'l', 'i']).unwrap_or(arg.len());
                is_extended |= arg[..at].contains(['E', 'r']);
                match arg.as_bytes().get(at) {
                    // The suffix of `-i` is never an argument of its own.
                    None | Some(b'i') => continue,
                    Some(letter) => (*letter, Some(at + 1).filter(|start| *start < arg.len())),
                }
            } else {
                operands.push(index);
                continue;
            };
            let value = match attached {
                Some(start) => Some((index, start)),
                None => args.next().map(|(index, _)| (index, 0)),
            };
            scripts.extend(value.filter(|_| letter == b'e'));
            script_files.extend(value.filter(|_| letter == b'f'));
        }
        if scripts.is_empty() && script_files.is_empty() {
            scripts.extend(operands.first().map(|index| (*index, 0)));
        }
        Self { scripts, script_files, is_extended }
    }
}

fn replace_patterns(script: &str, starts_in_text: bool, replace: impl Fn(&str) -> String) -> String {
    let mut scanner = Scanner { length: script.len(), rest: script.chars() };
    if starts_in_text {
        scanner.delimited('\n', false);
    }
    let (mut replaced, mut copied) = (String::new(), 0);
    while let Some(Range { start, end }) = scanner.next_pattern() {
        replaced.push_str(&script[copied..start]);
        replaced.push_str(&replace(&script[start..end]));
        copied = end;
    }
    replaced + &script[copied..]
}

/// Divides a script as bashkit's parser does, and leaves its errors to that.
struct Scanner<'a> {
    length: usize,
    rest: Chars<'a>,
}

impl Scanner<'_> {
    /// The next regular expression of an address or of `s`, without its delimiters.
    fn next_pattern(&mut self) -> Option<Range<usize>> {
        loop {
            match self.rest.next()? {
                '/' => return self.delimited('/', true),
                '\\' => {
                    let delimiter = self.rest.next()?;
                    return self.delimited(delimiter, true);
                }
                's' => {
                    let delimiter = self.rest.next()?;
                    let regex = self.delimited(delimiter, true)?;
                    self.delimited(delimiter, false);
                    // The flag `w` reads like the command.
                    self.skip_while(|flag| flag.is_ascii_digit() || "gpiImMe \t".contains(flag));
                    return Some(regex);
                }
                'y' => {
                    let delimiter = self.rest.next()?;
                    self.delimited(delimiter, false)?;
                    self.delimited(delimiter, false)?;
                }
                'a' | 'i' | 'c' => {
                    self.skip_while(|blank| matches!(blank, ' ' | '\t'));
                    if self.eat('\\') {
                        self.eat('\n');
                    }
                    self.delimited('\n', false)?;
                }
                ':' | 'b' | 't' | 'T' => self.skip_while(|next| !matches!(next, '\n' | ';' | '}')),
                '#' | 'r' | 'R' | 'w' | 'W' | 'e' | 'v' => self.skip_while(|next| next != '\n'),
                _ => {}
            }
        }
    }

    /// Passes the next delimiter, and gives what came before it. `None` if the script ends first.
    fn delimited(&mut self, delimiter: char, is_pattern: bool) -> Option<Range<usize>> {
        let start = self.position();
        loop {
            let end = self.position();
            match self.rest.next()? {
                '[' if is_pattern => self.skip_bracket_expression()?,
                '\\' => _ = self.rest.next(),
                next if next == delimiter => return Some(start..end),
                _ => {}
            }
        }
    }

    /// Neither the delimiter nor a backslash means anything in one.
    fn skip_bracket_expression(&mut self) -> Option<()> {
        self.eat('^');
        self.eat(']');
        loop {
            match self.rest.next()? {
                ']' => return Some(()),
                '[' => {
                    if let Some(kind) = [':', '.', '='].into_iter().find(|kind| self.eat(*kind)) {
                        while self.rest.next()? != kind || !self.eat(']') {}
                    }
                }
                _ => {}
            }
        }
    }

    fn position(&self) -> usize {
        self.length - self.rest.as_str().len()
    }

    fn eat(&mut self, wanted: char) -> bool {
        self.rest.as_str().starts_with(wanted) && self.rest.next().is_some()
    }

    fn skip_while(&mut self, skips: impl Fn(char) -> bool) {
        self.rest = self.rest.as_str().trim_start_matches(skips).chars();
    }
}

/// In the text of `a`, `i` and `c`, GNU sed takes `\n` and `\t` for a line break and a tab.
fn with_text_escapes(script: &str) -> String {
    static TEXT_COMMAND: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?m)^([ \t]*(?:(?:[0-9]+|\$|/(?:\\.|[^/\\\n])*/),?){0,2}[ !]*[aic](?:\\\n?)?)((?:.*\\\n)*.+)$",
        )
    });
    let respelt = TEXT_COMMAND.replace_all(script, |command: &Captures<'_>| {
        let parts = command[2].split(r"\\").map(|part| part.replace(r"\n", "\\\n").replace(r"\t", "\t"));
        command[1].to_owned() + &parts.collect::<Vec<_>>().join(r"\\")
    });
    respelt.into_owned()
}

/// POSIX takes the longest of `(Jan|January)`, and bashkit the first.
fn longest_first(regex: &str, is_extended: bool, call: &Call) -> String {
    static CHOICE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"\(([a-zA-Z0-9]+(?:\\?\|[a-zA-Z0-9]+)+)(\\?\)(\\?[+*{])?)"));
    let respelt = CHOICE.replace_all(regex, |choice: &Captures<'_>| {
        // In the other syntax's spelling, these are plain characters.
        if choice[1].contains('\\') == is_extended || choice[2].starts_with('\\') == is_extended {
            return choice[0].to_owned();
        }
        let bar = if is_extended { "|" } else { r"\|" };
        let mut words: Vec<_> = choice[1].split(bar).collect();
        if words
            .iter()
            .enumerate()
            .any(|(index, word)| words[..index].iter().any(|earlier| word.starts_with(earlier)))
        {
            words.sort_by_key(|word| std::cmp::Reverse(word.len()));
            if choice.get(3).is_some() {
                call.warn("sed: a repeated choice takes the first words that fit here, and may match less");
            }
        }
        format!("({}{}", words.join(bar), &choice[2])
    });
    respelt.into_owned()
}

/// bashkit's classes hold only ASCII, so that `s/[^[:alpha:]]//g` would drop every accented letter.
fn with_wide_classes(regex: &str) -> String {
    type Class = (&'static str, fn(char) -> bool);
    const CLASSES: [Class; 5] = [
        ("[:alpha:]", char::is_alphabetic),
        ("[:alnum:]", char::is_alphabetic),
        ("[:upper:]", char::is_uppercase),
        ("[:lower:]", char::is_lowercase),
        ("[:print:]", |character| !character.is_control()),
    ];
    static RANGES: LazyLock<[String; 5]> = LazyLock::new(|| {
        CLASSES.map(|(_, holds)| {
            let members: Vec<_> = ('\u{80}'..'\u{1FFFF}').filter(|character| holds(*character)).collect();
            let runs = members.chunk_by(|a, b| *a as u32 + 1 == *b as u32);
            runs.map(|run| format!("{}-{}", run[0], run[run.len() - 1])).collect()
        })
    });
    CLASSES.iter().enumerate().fold(regex.to_owned(), |regex, (index, (class, _))| {
        if regex.contains(class) { regex.replace(class, &format!("{}{class}", RANGES[index])) } else { regex }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Commands with `@` for each regular expression.
    const COMMANDS: [&str; 16] = [
        "s/@/(y|yes)[/gi;",
        "s,@,\\,/x/,w s/a/b/\n",
        "s§@§[:alpha:]\\\n/x/§2\n",
        "/@/I,\\%@%!d;",
        "1~2{/@/p};",
        "$a s/a/b/;/x/p\n",
        "/@/i\\\n/x/\\\n/y/\n",
        "2c\\/x/\n",
        "y/[s\\//]a,/;",
        ":s/a/b/;",
        "ts/a/b/\n",
        "r /a/b/\n",
        "W /a/;/b/\n",
        "# /x/ \\\n",
        "s/@//;",
        "N;",
    ];

    #[test]
    fn only_patterns_are_replaced() {
        let atoms =
            ["a", "é", "(y|yes)", r"\/", r"\\", r"\[", "[/,%§]", "[^]/]", r"[\]", "[[:alpha:]/]", ";"];
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let shape: String =
                (0..random.u8(..6)).map(|_| COMMANDS[random.usize(..COMMANDS.len())]).collect();
            let regex: String = (0..random.u8(..5)).map(|_| atoms[random.usize(..atoms.len())]).collect();
            let marked = replace_patterns(&shape.replace('@', &regex), false, |found| format!("<{found}>"));
            assert_eq!(marked, shape.replace('@', &format!("<{regex}>")));
        }
    }

    #[test]
    fn any_arguments_without_a_choice_or_a_class_stay_as_they_are() {
        let pieces: Vec<_> = "- -- -e --expression = s y a i w / \\ [ ] ^ : . ; # é \n".split(' ').collect();
        let (mut random, call) = (fastrand::Rng::with_seed(7), Call::new(std::time::UNIX_EPOCH));
        for _ in 0..5000 {
            let args: [String; 3] = std::array::from_fn(|_| {
                (0..random.u8(..12)).map(|_| pieces[random.usize(..pieces.len())]).collect()
            });
            assert_eq!(rewrite(&args, Unit::Character, &call), args);
        }
    }
}
