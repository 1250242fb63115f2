//! The thread's status. It is derived from the state, so it cannot stick.

use serde_json::Value;
use threadline_protocol::{Status, text};

use crate::Session;
use crate::state::{CallState, Phase, Task, Turn};

pub(crate) const WORKING: &str = "Working...";
pub(crate) const THINKING: &str = "Thinking...";
pub(crate) const REVIEWING: &str = "Reviewing results...";
pub(crate) const RUNNING_A_PROGRAM: &str = "Running a program";

const WORDS_MAX_CHARS: usize = 100;
/// Short enough that `+N more` is not lost where a channel cuts the status.
const LABEL_MAX_CHARS: usize = 50;
/// The arguments that say most about a call, best first.
const TELLING_ARGUMENTS: [&str; 9] =
    ["query", "command", "url", "path", "pattern", "question", "name", "title", "message"];
const SECRET_MARKS: [&str; 6] = ["secret", "token", "password", "key", "credential", "auth"];

impl Session {
    /// The current turn's. While that waits for a person, or there is none, a parked turn's tasks show.
    pub fn status(&self) -> Status {
        let mut statuses = self.state.turns().rev().map(Turn::status).peekable();
        let newest = statuses.peek().cloned().unwrap_or(Status::Idle);
        statuses.find(|status| matches!(status, Status::Working(_))).unwrap_or(newest)
    }
}

impl Turn {
    fn status(&self) -> Status {
        let any_call = |is: fn(&CallState) -> bool| self.all_calls().any(|(_, call)| is(&call.state));
        match self.phase {
            Phase::OverBudget => Status::WaitingOnPerson,
            Phase::AwaitingTasks => waiting_on_tasks(self),
            _ if any_call(CallState::is_active) => Status::Working(self.status_text.clone()),
            _ if any_call(|state| *state == CallState::Asking) => Status::WaitingOnPerson,
            _ if any_call(|state| {
                matches!(state, CallState::AwaitingTasks { .. } | CallState::AwaitingReport(_))
            }) =>
            {
                waiting_on_tasks(self)
            }
            _ => Status::Working(self.status_text.clone()),
        }
    }
}

fn waiting_on_tasks(turn: &Turn) -> Status {
    let is_blocked = |task: &Task| turn.requests.iter().any(|request| request.is_of_task(&task.id));
    match &turn.tasks[..] {
        tasks if tasks.iter().all(is_blocked) => Status::WaitingOnPerson,
        [task] => Status::Working(format!("Waiting on {}...", task.tool)),
        tasks => Status::Working(format!("Waiting on {} tasks...", tasks.len())),
    }
}

/// A call's title with its most telling argument.
pub(crate) fn label(title: &str, input: &Value) -> String {
    let arguments = input.as_object().into_iter().flatten();
    let shown = arguments
        .filter(|(name, _)| !SECRET_MARKS.iter().any(|mark| name.to_lowercase().contains(mark)))
        .filter_map(|(name, value)| Some((name, text::first_line(value.as_str()?))))
        .filter(|(_, value)| !value.is_empty())
        .min_by_key(|(name, _)| {
            TELLING_ARGUMENTS.iter().position(|known| known == name).unwrap_or(usize::MAX)
        });
    match shown {
        Some((_, value)) if !title.contains(&value) => format!("{title}: {value}"),
        _ => title.to_owned(),
    }
}

/// What to show while calls with these labels run, given the model's words before them.
pub(crate) fn of_calls(words: &str, labels: &[String]) -> Option<String> {
    let words = text::first_line(words);
    if !words.is_empty() {
        return Some(text::clip(&words, WORDS_MAX_CHARS));
    }
    let (first, rest) = labels.split_first()?;
    let more = if rest.is_empty() { String::new() } else { format!(" +{} more", rest.len()) };
    Some(text::clip(first, LABEL_MAX_CHARS - more.len()) + &more)
}
