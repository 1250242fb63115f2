//! What the person sees.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Result, bail};
use indicatif::ProgressBar;
use serde::Serialize;
use threadline_protocol::Timestamp;

/// Kept for the end, so that it cannot stop a deploy halfway.
static OUTPUT_FAILURE: OnceLock<io::Error> = OnceLock::new();

/// A line of the result.
pub(crate) fn say(line: impl Display) {
    if let Err(error) = writeln!(io::stdout(), "{line}") {
        OUTPUT_FAILURE.get_or_init(|| error);
    }
}

pub(crate) fn say_json(value: &impl Serialize) -> Result<()> {
    say(serde_json::to_string_pretty(value)?);
    Ok(())
}

/// Fails if part of the result was lost. A reader that has had enough, such as `head`, is no error.
pub(crate) fn check_output() -> Result<()> {
    match OUTPUT_FAILURE.get() {
        Some(error) if error.kind() != ErrorKind::BrokenPipe => {
            bail!("the output is incomplete ({error}): write it somewhere else")
        }
        _ => Ok(()),
    }
}

/// Whether nobody reads the result any more, which ends a command that would otherwise go on.
pub(crate) fn is_output_lost() -> bool {
    OUTPUT_FAILURE.get().is_some()
}

/// The next line of input, trimmed. It is empty if there is none.
pub(crate) fn ask(question: impl Display) -> Result<String> {
    let _ = write!(io::stderr(), "{question}");
    let mut answer = String::new();
    if io::stdin().read_line(&mut answer)? == 0 {
        tell("");
    }
    Ok(answer.trim().to_owned())
}

/// A line about the work, which stays out of a piped result.
pub(crate) fn tell(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Something to know that stops nothing.
pub(crate) fn note(line: impl Display) {
    tell(format_args!("note: {line}"));
}

/// Foreign text on one line, where it cannot steer the terminal.
pub(crate) fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ")
}

pub(crate) fn utc(at: Timestamp) -> String {
    let at = jiff::Timestamp::from_millisecond(at.0.cast_signed()).unwrap_or_default();
    at.strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Long work: a line that stays and, on a terminal, a spinner under it until this is dropped.
pub(crate) struct Progress(ProgressBar);

impl Progress {
    pub(crate) fn start(work: impl Display) -> Self {
        tell(format_args!("{work}..."));
        let spinner = ProgressBar::new_spinner();
        spinner.enable_steady_tick(Duration::from_millis(100));
        Self(spinner)
    }

    pub(crate) fn update(&self, detail: String) {
        self.0.set_message(detail);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
