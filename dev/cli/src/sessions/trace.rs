//! A session's timeline as text.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use threadline_protocol::text::{clip, grouped};
use threadline_protocol::{Principal, Purpose, Timestamp};
use threadline_turn::archive::{
    CallLine, Preamble, RequestLine, SpanKind, StepLine, TaskLine, Timeline, TurnLine,
};
use threadline_turn::usage::Totals;

use crate::terminal::{count, one_line, utc};
use crate::usage::money;

const TEXT_MAX_CHARS: usize = 300;
const PROGRAM_CALLS_SHOWN: usize = 20;

struct Printer<'a> {
    lines: Vec<String>,
    depth: usize,
    is_full: bool,
    has_cut: bool,
    preambles: &'a BTreeMap<String, Preamble>,
    preambles_shown: BTreeSet<&'a str>,
    /// The start of the root's turn, from which times are counted.
    origin: Timestamp,
}

/// With `is_full`, nothing is cut, and all that the model was sent is shown.
pub(super) fn lines(timeline: &Timeline, is_full: bool) -> Vec<String> {
    let (lines, preambles_shown, origin) = Default::default();
    let preambles = &timeline.preambles;
    let mut out = Printer { lines, depth: 0, is_full, has_cut: false, preambles, preambles_shown, origin };
    out.line(format_args!("{}  {}", timeline.session, timeline.title));
    out.line(totals(&timeline.totals));
    for turn in &timeline.turns {
        out.origin = turn.started_ms;
        out.heading(turn.started_ms, format_args!("turn of {}", turn.caller));
        out.indented(|out| out.turn(turn));
    }
    for step in &timeline.other_steps {
        out.origin = step.at_ms;
        out.heading(step.at_ms, "outside a turn");
        out.indented(|out| out.step(step, 1, &[]));
    }
    if out.has_cut {
        out.lines
            .push("\nWhat ends in … is cut short. --full shows it all, with the instructions.".to_owned());
    }
    out.lines
}

impl<'a> Printer<'a> {
    fn line(&mut self, text: impl Display) {
        self.lines.push(format!("{}{}", "  ".repeat(self.depth), one_line(&text.to_string())));
    }

    fn heading(&mut self, at: Timestamp, text: impl Display) {
        self.lines.push(format!("\n{}  {}", utc(at), one_line(&text.to_string())));
    }

    fn indented(&mut self, print: impl FnOnce(&mut Self)) {
        self.depth += 1;
        print(self);
        self.depth -= 1;
    }

    fn short(&mut self, text: &str) -> String {
        let whole = one_line(text);
        let shown = if self.is_full { whole.clone() } else { clip(&whole, TEXT_MAX_CHARS) };
        self.has_cut |= shown != whole;
        shown
    }

    /// In full it keeps its lines, each behind a bar, so that none can pass for one of ours.
    fn text(&mut self, label: &str, text: &str) {
        if self.is_full && text.trim_end().contains('\n') {
            self.line(format_args!("{label}:"));
            let indent = "  ".repeat(self.depth);
            let safe = |line: &str| line.replace(|c: char| c.is_control() && c != '\t', " ");
            self.lines.extend(text.trim_end().lines().map(|line| format!("{indent}| {}", safe(line))));
        } else if !text.trim().is_empty() {
            let text = self.short(text);
            self.line(format_args!("{label}: {text}"));
        }
    }

    fn at(&self, at: Timestamp) -> String {
        seconds(at.since(self.origin).as_millis() as u64)
    }

    fn turn(&mut self, turn: &'a TurnLine) {
        if turn.is_deleted {
            self.line("its message was deleted, so no text is shown");
        }
        let mut number = 0;
        for step in &turn.steps {
            number += usize::from(step.purpose == Some(Purpose::Step));
            self.step(step, number, &turn.requests);
        }
        turn.tasks.iter().for_each(|task| self.task(task));
        let is_the_turns_own = |request: &&RequestLine| request.call.is_none() && request.task.is_none();
        turn.requests.iter().filter(is_the_turns_own).for_each(|request| self.request(request));
        let took = turn.ended_ms.map(|ended| ended.since(turn.started_ms).as_millis() as u64);
        let error = turn.error_id.as_ref().map(|id| format!(", error id {id}")).unwrap_or_default();
        self.line(format_args!(
            "{}{}{}{}{error}; {}",
            turn.outcome.unwrap_or("running or waiting"),
            by(turn.stopped_by.as_ref()),
            after(took),
            waited(turn.waited_ms, "of which"),
            totals(&turn.totals),
        ));
        self.text("reason", turn.error.as_deref().unwrap_or_default());
    }

    fn step(&mut self, step: &'a StepLine, number: usize, requests: &[RequestLine]) {
        let Some(purpose) = step.purpose else {
            return step.calls.iter().for_each(|call| self.call(call, requests));
        };
        let name = match purpose {
            Purpose::Step => &format!("step {number}"),
            Purpose::Probe => "probe for what the provider refuses",
            Purpose::Summary => "summary",
            Purpose::Route => "router",
        };
        self.line(format_args!(
            "{name} at {}: {} {}{}, {}",
            self.at(step.at_ms),
            step.model.as_deref().unwrap_or("the model"),
            if step.status == "lost" { "answered a run that died" } else { step.status },
            after(Some(step.model_ms)),
            tokens(&step.totals()),
        ));
        self.indented(|out| {
            out.sent(step);
            out.text("error", step.error.as_deref().unwrap_or_default());
            out.text("reasoning", &step.reasoning);
            out.text("said", &step.said);
            step.calls.iter().for_each(|call| out.call(call, requests));
        });
    }

    fn sent(&mut self, step: &'a StepLine) {
        if self.is_full
            && let Some(digest) =
                step.preamble.as_deref().filter(|digest| self.preambles_shown.insert(digest))
            && let Some(Preamble { instructions, tools }) = self.preambles.get(digest)
        {
            self.text("instructions", instructions);
            self.text("tools", &tools.iter().map(|tool| tool.name.as_str()).collect::<Vec<_>>().join(", "));
        }
        let Some(sent) = &step.sent else { return };
        if self.is_full && sent.kept > 0 {
            self.line(format_args!("sent again: {}", count(sent.kept, "earlier part")));
        }
        // The calls and their results stand under the step that made them.
        for piece in &sent.added {
            if self.is_full {
                self.text(&format!("sent ({})", piece.role), &piece.text);
            } else if piece.role == "user" {
                for block in blocks(&piece.text) {
                    self.has_cut |= block.contains(" …>");
                    self.text("sent", &block);
                }
            }
        }
    }

    fn call(&mut self, call: &CallLine, requests: &[RequestLine]) {
        let input = call.input.as_ref().map(|input| input.to_string()).unwrap_or_default();
        let input = self.short(&input);
        let task = call.task.as_ref().map(|task| format!(", as {task}")).unwrap_or_default();
        let (status, took, waited) = (call.status, after(call.ms), waited(call.waited_ms, "plus"));
        self.line(format_args!("{}({input}): {status}{took}{waited}{task}", call.name));
        self.indented(|out| {
            let own: Vec<_> = requests.iter().filter(|it| it.call.as_ref() == Some(&call.id)).collect();
            own.iter().for_each(|request| out.request(request));
            if call.approved_by.is_some() && own.iter().all(|request| request.kind != "approval") {
                out.line(format_args!("approved earlier{}", by(call.approved_by.as_ref())));
            }
            if call.spans.iter().any(|span| span.kind == SpanKind::Crash) {
                out.line("its runner died while it ran");
            }
            let shown = if out.is_full { usize::MAX } else { PROGRAM_CALLS_SHOWN };
            call.calls.iter().take(shown).for_each(|nested| out.call(nested, requests));
            if call.calls.len() > shown {
                out.has_cut = true;
                out.line(format_args!("and {} …", count(call.calls.len() - shown, "more call")));
            }
            let label = if status == "completed" { "result" } else { "error" };
            out.text(label, call.result.as_deref().unwrap_or_default());
        });
    }

    fn request(&mut self, request: &RequestLine) {
        let RequestLine { kind, prompt, status, opened_ms, closed_ms, .. } = request;
        let took = after(closed_ms.map(|closed| closed.since(*opened_ms).as_millis() as u64));
        let (prompt, by) = (self.short(prompt), by(request.by.as_ref()));
        self.line(format_args!("{} \"{prompt}\": {status}{by}{took}", kind.replace('_', "-")));
        self.indented(|out| out.text("answer", request.answer.as_deref().unwrap_or_default()));
    }

    fn task(&mut self, task: &'a TaskLine) {
        let TaskLine { title, status, session, .. } = task;
        let (at, took) = (self.at(task.started_ms), after(task.ms));
        self.line(format_args!("task {title} at {at}: {status}{took} ({session})"));
        self.indented(|out| task.turns.iter().for_each(|turn| out.turn(turn)));
    }
}

/// Each tagged part of what the model was sent, to be cut on its own, and with only the first attribute of a
/// message. Otherwise notes and attributes would use up the room before the person's words begin.
fn blocks(text: &str) -> Vec<String> {
    let mut blocks = Vec::<String>::new();
    for line in text.split_inclusive('\n') {
        let mut words = line.trim_end().split(' ');
        match (words.next(), words.next(), blocks.last_mut()) {
            (Some(tag @ ("<message" | "<earlier_message")), Some(first), _) if !first.ends_with('>') => {
                blocks.push(format!("{tag} {first} …>\n"));
            }
            (Some("<context>" | "<task_result"), ..) | (.., None) => blocks.push(line.to_owned()),
            (.., Some(block)) => block.push_str(line),
        }
    }
    blocks
}

fn seconds(ms: u64) -> String {
    format!("{:.2} s", ms as f64 / 1000.0)
}

fn after(ms: Option<u64>) -> String {
    ms.map(|ms| format!(" after {}", seconds(ms))).unwrap_or_default()
}

fn waited(ms: u64, joint: &str) -> String {
    if ms == 0 { String::new() } else { format!(", {joint} {} waiting for a person", seconds(ms)) }
}

fn by(person: Option<&Principal>) -> String {
    person.map(|person| format!(" by {person}")).unwrap_or_default()
}

fn tokens(totals: &Totals) -> String {
    let [input, cached, output] =
        [totals.input_tokens, totals.cached_tokens, totals.output_tokens].map(grouped);
    let more = if totals.unpriced_calls > 0 { " and calls with no price" } else { "" };
    let cost = totals.cost_usd().map(|dollars| format!(", {}{more}", money(dollars))).unwrap_or_default();
    format!("{input} tokens in ({cached} cached), {output} out{cost}")
}

fn totals(totals: &Totals) -> String {
    format!("{}, {}", count(totals.calls as usize, "model call"), tokens(totals))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_persons_words_are_not_lost_behind_notes_and_attributes() {
        let note = format!("<context>\n{}\n</context>\n", "x".repeat(TEXT_MAX_CHARS));
        let sent = format!("{note}<message sender=\"U1\" weekday=\"Sunday\">\nWhy?\nNow.\n</message>");
        assert_eq!(blocks(&sent), [note.as_str(), "<message sender=\"U1\" …>\nWhy?\nNow.\n</message>"]);
        assert_eq!(blocks("A brief.\nOf two lines."), ["A brief.\nOf two lines."]);
    }
}
