//! The demo model's lines.

use std::time::Duration;

use serde_json::{Value, json};
use threadline_protocol::history::ToolResult;
use threadline_protocol::text::{clip, first_line, name_in_words};

use super::reading::{Reading, TaskResult};
use super::{CONNECTION, outside, prompts, reminders, spreadsheet, surroundings, templates};
use crate::{ModelError, ModelRequest, Reply};

pub(super) const PAUSE: Duration = Duration::from_millis(250);
const WORD: Duration = Duration::from_millis(8);
const THOUGHT: Duration = Duration::from_millis(90);
const SLOW_THOUGHT: Duration = Duration::from_millis(400);

/// How the briefs for the two subagents begin, which is how they know their part.
const RESEARCH_BRIEF: &str = "Collect the background on ";
const REVIEW_BRIEF: &str = "List the risks of ";

const COMMAND: &str = "printf '%s\\n' api web api db api web | sort | uniq -c | sort -rn";

pub(super) struct Scene<'a> {
    pub(super) request: ModelRequest<'a>,
    pub(super) reading: Reading<'a>,
}

type Act = fn(&Scene<'_>) -> Reply;

const EVERY: [&str; 9] = [
    "every day",
    "every weekday",
    "every monday",
    "every tuesday",
    "every wednesday",
    "every thursday",
    "every friday",
    "every saturday",
    "every sunday",
];

/// Each row has some phrases and a script. The first row with a phrase in the message, as whole words, is played.
const ACTS: &[(&[&str], Act)] = &[
    // These come first, because what they are to be reminded of, or to search for, may hold any other cue.
    (&["cancel reminder"], reminders::cancel),
    (&["my reminders", "my schedules"], reminders::list),
    (&EVERY, reminders::repeat),
    (&["remind me"], reminders::remind),
    (&["search messages"], surroundings::search_messages),
    (&["your knowledge", "search the docs"], surroundings::search_knowledge),
    (&["read this thread", "read the thread"], surroundings::read_thread),
    (&["summarise", "summarize", "catch me up"], surroundings::read_channel),
    (&["who am i", "where am i", "what time", "what day"], surroundings::who_and_where),
    (&["a program", "workflow"], outside::program),
    (&["research"], research),
    (&["no reply", "say nothing", "stay quiet"], stay_silent),
    (&["approval", "approve", "save a note"], approval),
    (&["ask me", "a question"], question),
    (&["bash", "shell", "a command"], shell),
    (&["total", "totals", "sum", "add up", "chart", "spreadsheet", "decimal"], spreadsheet::total),
    (&["sign in", "my issues", "close issue"], tracker),
    (&["skill", "skills"], skill),
    (&["slow", "slowly"], slow),
    (&["think", "prime"], think),
    (&["sleep", "wait"], sleep),
    (&["i said", "i say", "i ask", "i asked", "remember"], recall),
    (&["long report", "long reply", "long answer", "snippet"], long_report),
    (&["fail"], fail),
    (&["what can you do", "help", "hi", "hello", "hey"], introduce),
];

pub(super) fn reply(request: ModelRequest<'_>) -> Reply {
    if let Some(pick) = super::routing::pick(&request) {
        return pick;
    }
    let scene = Scene { request, reading: Reading::of(request.history) };
    let ask = scene.reading.ask;
    if request.tools.is_empty() && request.instructions.starts_with("Summarise this conversation") {
        return Reply::text("People tried out the demo model's features. Nothing is still open.");
    }
    if ask.starts_with(RESEARCH_BRIEF) {
        return findings(
            4,
            "Found three earlier write-ups. All three report fewer lost jobs, and one saw higher latency.",
        );
    }
    if ask.starts_with(REVIEW_BRIEF) {
        return findings(
            7,
            "Two risks stand out. Nobody has tested a rollback, and the cost at peak load is a guess.",
        );
    }
    let spaced = format!(" {} ", words(ask).join(" "));
    let cued = |cues: &[&str]| cues.iter().any(|cue| spaced.contains(&format!(" {cue} ")));
    if let Some(reply) = templates::reply(&scene, cued) {
        return reply;
    }
    let results = scene.reading.unreported_task_results();
    // Work that an earlier message or step started has come back.
    if !results.is_empty() && !cued(&["research"]) {
        return report(&results);
    }
    if let Some(reply) = unprompted(&scene) {
        return reply;
    }
    if let Some(order) = ask.strip_prefix("call ").or(ask.strip_prefix("Call ")) {
        return outside::call(&scene, order);
    }
    match ACTS.iter().find(|(cues, _)| cued(cues)) {
        Some((_, act)) => act(&scene),
        None if ask.is_empty() => introduce(&scene),
        None if ask.ends_with('?') && scene.offers("search_knowledge") => {
            surroundings::search_knowledge(&scene)
        }
        None => echo(&scene),
    }
}

/// Answers what no person has just said: a reminder, a webhook or another bot's alert.
fn unprompted(scene: &Scene<'_>) -> Option<Reply> {
    let reading = &scene.reading;
    if let Some(what) = reading.attribute("schedule").and(reading.ask.strip_prefix(reminders::REMINDER)) {
        return Some(reminders::deliver(scene, what));
    }
    if reading.attribute("webhook").is_some() {
        return Some(outside::look_into(scene, "a webhook", reading.payload()));
    }
    let is_alert =
        reading.attribute("sender_is_bot").is_some() && reading.attribute("mentioned") == Some("false");
    is_alert.then(|| outside::look_into(scene, "an alert", reading.ask))
}

pub(super) fn say(text: impl Into<String>) -> Reply {
    Reply::text(text).after(PAUSE).paced(WORD)
}

pub(super) fn quote(text: &str) -> String {
    clip(&first_line(text), 200)
}

pub(super) fn code_block(text: &str) -> String {
    format!("```\n{}\n```", clip(text.trim_end(), 2000).replace("```", "'''"))
}

/// A call that was refused has failed too, though its result is no error.
pub(super) fn has_failed(result: &ToolResult) -> bool {
    result.is_error || result.text.starts_with("Not run")
}

pub(super) fn words(text: &str) -> Vec<String> {
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.map(str::to_lowercase).collect()
}

impl Scene<'_> {
    pub(super) fn offers(&self, tool: &str) -> bool {
        self.request.tools.iter().any(|spec| spec.name == tool)
    }

    pub(super) fn number(&self) -> Option<u32> {
        self.reading.ask.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok())
    }

    /// Calls the tool at the first step, and speaks of its result at the next.
    pub(super) fn use_tool(&self, tool: &str, input: Value, then: impl Fn(&ToolResult) -> String) -> Reply {
        match self.reading.first_results().as_deref().and_then(<[_]>::first) {
            Some(result) => say(then(result)),
            None if self.offers(tool) => Reply::call(tool, input).after(PAUSE),
            None => say(format!(
                "That needs the `{tool}` tool. Add it to `enable` under `[tools]` in `agent.toml`."
            )),
        }
    }

    /// As [`Self::use_tool`], but `then` hears only of a success. A failure or a refusal is passed on as it is.
    pub(super) fn use_tool_for(&self, tool: &str, input: Value, then: impl Fn(&str) -> String) -> Reply {
        self.use_tool(tool, input, |result| match has_failed(result) {
            true => format!("That didn't happen.\n\n> {}", quote(&result.text)),
            false => then(&result.text),
        })
    }
}

fn introduce(scene: &Scene<'_>) -> Reply {
    let prompts: String = prompts(scene.request.tools.iter().map(|spec| spec.name.as_str()))[1..]
        .iter()
        .map(|prompt| format!("- {prompt}\n"))
        .collect();
    say(format!(
        "Hello! I'm the **demo model**: my lines are scripted, and everything around me is real.\n\n\
         **Things to say to me**\n\n{prompts}\n\
         To try a tool of your own, say `call NAME {{\"input\": 1}}`.\n\n\
         For real answers, set a key and change one line of `agent.toml`:\n\n\
         ```toml\nprovider = \"anthropic\"\n```"
    ))
}

fn echo(scene: &Scene<'_>) -> Reply {
    let opening = if scene.reading.steered { "Changing course. You now said" } else { "You said" };
    say(format!(
        "{opening}:\n\n> {}\n\nI'm the scripted demo model and have no line for that. Ask me **what can you do?**",
        quote(scene.reading.ask)
    ))
}

fn recall(scene: &Scene<'_>) -> Reply {
    let earlier = &scene.reading.earlier;
    if earlier.is_empty() {
        return say("This is the first message of this thread. Tell me something here, then ask again.");
    }
    let lines = (1..).zip(earlier).skip(earlier.len().saturating_sub(10));
    let list: String = lines.map(|(nth, text)| format!("\n{nth}. {}", quote(text))).collect();
    say(format!("So far in this thread:\n{list}"))
}

fn think(_: &Scene<'_>) -> Reply {
    let reasoning = "Trying small divisors of 1001 in turn.\n\
        It is odd, its digits add up to 2, and it does not end in 5. But 7 times 143 is 1001.";
    Reply::text("**No.** 1001 = 7 × 11 × 13.").reasoning(reasoning).after(PAUSE).paced(THOUGHT)
}

fn slow(_: &Scene<'_>) -> Reply {
    let reasoning = "Taking my time, so say stop, or send another message to steer me.\n\
        One part of this is easy. Another needs a second look. A third depends on the first two, \
        so I will go over all of them once more.";
    Reply::text("Done, and nobody interrupted me.").reasoning(reasoning).paced(SLOW_THOUGHT)
}

fn long_report(_: &Scene<'_>) -> Reply {
    let day = |day: usize| {
        format!("| {day} | {} | {} ms | All checks passed |\n", 900 + day * 37 % 211, 40 + day * 13 % 29)
    };
    let rows: String = (1..=365).map(day).collect();
    let head = "# A year of made-up figures\n\nThis is too long for one message, so it arrives as a file.";
    Reply::text(format!("{head}\n\n| Day | Requests | Median | Notes |\n|---|---|---|---|\n{rows}"))
        .after(PAUSE)
}

fn fail(_: &Scene<'_>) -> Reply {
    Reply::default()
        .after(PAUSE)
        .then_fail(ModelError::misconfigured("the demo model failed, as it was asked to"))
}

pub(super) fn stay_silent(scene: &Scene<'_>) -> Reply {
    scene.use_tool("no_reply", json!({"reason": "No answer was wanted."}), |_| "Understood.".into())
}

fn approval(scene: &Scene<'_>) -> Reply {
    // Each note gets a new name, since a file that was not read cannot be replaced.
    let path = format!("note-{}.md", scene.reading.earlier.len() + 1);
    let input = json!({"path": path, "content": "Ship the release on Thursday.\n"});
    scene.use_tool("write_file", input, |result| match has_failed(result) {
        true => format!("I didn't save the note.\n\n> {}", quote(&result.text)),
        false => format!("Saved as `{path}` in this thread's workspace."),
    })
}

fn question(scene: &Scene<'_>) -> Reply {
    let options = json!([
        {"label": "Staging", "description": "Safe to break"},
        {"label": "Production", "description": "Customers will see it"},
    ]);
    scene.use_tool(
        "ask_question",
        json!({"question": "Where should this go?", "options": options}),
        |result| match serde_json::from_str::<Value>(&result.text).unwrap_or_default()["answer"].as_str() {
            Some(answer) => format!("You chose **{}**. While I waited, nothing was running.", quote(answer)),
            None => "I got no answer, so I'll leave it there.".into(),
        },
    )
}

fn shell(scene: &Scene<'_>) -> Reply {
    let given = scene.reading.ask.split('`').skip(1).find(|text| !text.trim().is_empty());
    let command = given.filter(|_| scene.reading.ask.matches('`').count() > 1).unwrap_or(COMMAND).trim();
    scene.use_tool("bash", json!({"command": command}), |result| {
        let session = code_block(&format!("$ {command}\n{}", result.text));
        format!("From this thread's sandboxed shell:\n\n{session}\n\nPut a shell command in backticks and I'll run that one.")
    })
}

fn skill(scene: &Scene<'_>) -> Reply {
    let listed = scene.request.instructions.rsplit_once("`load_skill`").map(|(_, list)| list);
    let name = listed
        .and_then(|list| list.lines().find_map(|line| Some(line.strip_prefix("- ")?.split_once(':')?.0)));
    let Some(name) = name else {
        return say("I have no skills yet. Put a Markdown file in the agent's `skills/` folder.");
    };
    scene.use_tool("load_skill", json!({"name": name}), |result| {
        format!(
            "I loaded the **{name}** skill, of which I knew only the description:\n\n{}",
            code_block(&result.text)
        )
    })
}

fn tracker(scene: &Scene<'_>) -> Reply {
    if !scene.offers("connection_execute") {
        return say("That needs the demo tracker, which only the simulator of `threadline dev` has.");
    }
    let (tool, input, hint) =
        match scene.number().filter(|_| scene.reading.ask.to_lowercase().contains("close")) {
            Some(number) => ("close_issue", json!({"number": number}), ""),
            None => (
                "list_issues",
                json!({}),
                "\n\nNow say **close issue 2**. That changes something, so I'll ask first.",
            ),
        };
    let call = json!({"connection": CONNECTION, "tool": tool, "input": input});
    scene.use_tool_for("connection_execute", call, |text| format!("{text}{hint}"))
}

fn sleep(scene: &Scene<'_>) -> Reply {
    let unit = if scene.reading.ask.contains("minute") { 60 } else { 1 };
    let seconds = scene.number().unwrap_or(5).saturating_mul(unit).max(1);
    scene.use_tool("sleep", json!({"seconds": seconds}), |result| match result.is_error {
        true => format!("I couldn't sleep.\n\n> {}", quote(&result.text)),
        false => {
            format!("Awake after {seconds} s. That was a stored timer, so it would have survived a restart.")
        }
    })
}

fn research(scene: &Scene<'_>) -> Reply {
    let Some(receipts) = scene.reading.first_results() else { return delegate(scene) };
    let started = receipts.iter().filter(|receipt| !receipt.is_error).count();
    let results = scene.reading.task_results();
    if started == 0 {
        say("I couldn't start the subagents.")
    } else if results.len() >= started {
        report(&results)
    } else if scene.offers("task_wait") {
        Reply::call("task_wait", json!({}))
    } else {
        say("I've started on it.")
    }
}

fn delegate(scene: &Scene<'_>) -> Reply {
    let ask = quote(scene.reading.ask);
    let after_cue = ask.to_ascii_lowercase().find("research ").map(|at| &ask[at + "research ".len()..]);
    let topic = after_cue.map(|topic| topic.trim_end_matches(['.', '?', '!'])).unwrap_or("this idea");
    let briefs = [("researcher", RESEARCH_BRIEF), ("reviewer", REVIEW_BRIEF)];
    let briefs: Vec<_> = briefs.into_iter().filter(|(name, _)| scene.offers(name)).collect();
    if briefs.is_empty() {
        return say(
            "That needs subagents named `researcher` and `reviewer`, in the agent's `subagents/` folder.",
        );
    }
    let call =
        |reply: Reply, (name, brief)| reply.and_call(name, json!({"message": format!("{brief}{topic}.")}));
    briefs.into_iter().fold(Reply::default().after(PAUSE), call)
}

fn findings(seconds: u64, text: &str) -> Reply {
    Reply::text(text).after(Duration::from_secs(seconds))
}

fn report(results: &[TaskResult<'_>]) -> Reply {
    let line =
        |result: &TaskResult<'_>| format!("- **{}:** {}\n", name_in_words(result.tool), quote(result.text));
    let lines: String = results.iter().map(line).collect();
    let is_scripted = results.iter().any(|result| matches!(result.tool, "researcher" | "reviewer"));
    let note = if is_scripted {
        "\n_The findings are scripted. The subagents and their card are real._"
    } else {
        ""
    };
    say(format!("Here is what came back:\n\n{lines}{note}"))
}
