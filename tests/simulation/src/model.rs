//! A model whose every response is a function of its prompt alone, and which checks that prompt.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fastrand::Rng;
use serde_json::{Value, json};
use threadline_model::{Delta, Model, ModelError, ModelErrorKind, ModelRequest};
use threadline_protocol::history::{self, Completion, Entry, Part, Stop, ToolCall, Usage};
use threadline_protocol::{CallId, Principal};
use tokio::time::sleep;

use crate::faults::{Service, weighted};
use crate::mark::{Kind, Mark, SECRET};
use crate::privacy::Asker;
use crate::process::Process;
use crate::reading::Read;
use crate::world::{Bill, Prompt, Refund};
use crate::{files, machines, mailbox, programs, supplier};

pub(crate) const WINDOW_TOKENS: u64 = 40_000;
/// What the provider counts besides the history where the window is small: all but 150 tokens of the
/// 90% at which a compaction is due. The summariser then has room for every entry's mark.
const CROWDED_PREAMBLE_TOKENS: u64 = WINDOW_TOKENS * 9 / 10 - 150;
const OUTPUT_TOKENS: u64 = 3;
const BRIEF: &str = "Look into";
const MAX_STEPS_WITH_CALLS: usize = 3;
pub(crate) const MARK_NUMBERS: std::ops::Range<u64> = 1_000_000_000..10_000_000_000;
const TOOLS: [(&str, u32); 26] = [
    ("connection_execute", 120),
    (supplier::NAME, 30),
    ("bash", 24),
    ("read_file", 16),
    ("write_file", 10),
    ("send_file", 4),
    ("order", 4),
    ("workflow", 6),
    ("look_up", 4),
    ("charge", 5),
    ("deploy", 4),
    ("pay", 2),
    ("refund", 5),
    ("read_mail", 6),
    ("remember", 12),
    ("recall", 4),
    ("export", 3),
    ("migrate", 1),
    ("ask_question", 2),
    ("sleep", 2),
    ("slack_post_message", 1),
    ("agent", 1),
    ("researcher", 3),
    ("checker", 6),
    ("task_wait", 2),
    ("task_cancel", 1),
];

type OnDelta<'a> = &'a (dyn for<'d> Fn(Delta<'d>) + Send + Sync);

pub(crate) struct Improviser(pub(crate) Arc<Process>);

#[async_trait]
impl Model for Improviser {
    async fn complete(
        &self,
        request: ModelRequest<'_>,
        on_delta: &(dyn for<'d> Fn(Delta<'d>) + Send + Sync),
    ) -> Result<Completion, ModelError> {
        let world = &self.0.world;
        if let ([Entry::User(transcript)], []) = (request.history, request.tools) {
            return self.summarise(&transcript.text, on_delta).await;
        }
        let read = Read::of(request.history);
        if let Err(flaw) = check(request.history, &read) {
            world.violation(format!("invalid history: {flaw}"));
        }
        if programs::any_broke(request.history) {
            world.violation("program broken: see its result".to_owned());
        }
        world.state().seen.ever_read.extend(read.marks());
        world.state().seen.said_not_run.extend(said_not_run(request.history));

        let json = serde_json::to_vec(request.history).expect("a history is JSON");
        if String::from_utf8_lossy(&json).contains(mailbox::TOKEN) {
            world.violation("token read: see the prompt".to_owned());
        }
        let asker = Asker::read(request.instructions);
        asker.check(world, &read.private);
        if asker.session.is_root() {
            let asks = Kind::Ask.all_in(&String::from_utf8_lossy(&json)).collect();
            let prompt = Prompt { at: world.now(), informed_to: self.0.informed_to(), asks };
            world.state().seen.prompts.push(prompt);
            files::check_prompt(world, request.history);
        }

        let mut random = Rng::with_seed(hash(&json) ^ hash(request.instructions.as_bytes()));
        // Briefs and tasks' answers pass mail on. A reply does not, as what is posted is everyone's.
        let mail = Vec::from_iter(read.private.iter().filter(|mark| mark.0 == Kind::Mail));
        let mail = if mail.is_empty() { String::new() } else { format!("I read {mail:?}. ") };
        let parts = respond(&mut random, &request, &mail, asker.session.is_root());
        self.note_calls(&asker, &parts);
        let words = history::words(&parts);
        let describe = || {
            let calls: Vec<_> =
                history::calls(&parts).map(|call| format!("{} {}", call.name, call.input)).collect();
            format!("reads {:?} {:?}, answers {words:.15} {}", read.asks, read.replies, calls.join(", "))
        };
        self.hear_from_provider(describe).await?;
        let preamble_tokens = if world.features.has_small_window { CROWDED_PREAMBLE_TOKENS } else { 0 };
        let bill = self.begin_bill(preamble_tokens + json.len() as u64 / 4, Some(asker.caller), on_delta);
        let reply = Kind::Reply.first_in(&words);
        if let Some(reply) = reply {
            world.state().seen.answers.insert(reply, read);
        }

        on_delta(Delta::Reasoning("Let me think."));
        sleep(world.span(0..500)).await;
        let (head, tail) = words.split_at(words.len() / 2);
        for piece in [head, tail].into_iter().filter(|piece| !piece.is_empty()) {
            on_delta(Delta::Text(piece));
            sleep(world.span(0..700)).await;
        }
        history::calls(&parts).for_each(|_| on_delta(Delta::Call));
        self.hear_from_provider(|| "ends its stream".to_owned()).await?;
        reply.into_iter().for_each(|reply| self.0.note_deed(reply));

        let first_call = history::calls(&parts).find_map(|call| Kind::Call.first_in(&call.input.to_string()));
        let usage = self.end_bill(bill, reply.or(first_call));
        Ok(Completion { parts, stop: Stop::Done, usage })
    }
}

impl Improviser {
    fn note_calls(&self, asker: &Asker, parts: &[Part]) {
        let world = &self.0.world;
        for ToolCall { name, input, .. } in history::calls(parts) {
            let text = input.to_string();
            if let (Some(memo), Some(scope)) = (Kind::Memo.first_in(&text), input["scope"].as_str()) {
                let reach = asker.reach_of_memory(world, scope);
                world.state().seen.reach.insert(memo, reach);
            } else if let Some(call) = Kind::Call.first_in(&text).filter(|_| name == "connection_execute") {
                world.state().seen.reach.insert(call.with_kind(Kind::Mail), asker.reach_of_mail());
            } else if let Some(call) = Kind::Call.first_in(&text).filter(|_| name == "refund") {
                let refund = Refund { asker: asker.clone(), called_at: world.now(), ran_at: None };
                world.state().seen.refunds.entry(call).or_insert(refund);
            }
        }
    }

    /// The prompt is billed as soon as the response begins, however that ends.
    fn begin_bill(&self, input_tokens: u64, payer: Option<Principal>, on_delta: OnDelta<'_>) -> u64 {
        let usage = Usage { input_tokens, ..Usage::default() };
        let number = self.0.note_bill(Bill { usage, payer, first_mark: None, is_at_risk: false });
        self.0.note(|| format!("is billed for model call {number}"));
        on_delta(Delta::Usage { usage, cache_written_tokens: number });
        number
    }

    fn end_bill(&self, number: u64, first_mark: Option<Mark>) -> Usage {
        let mut state = self.0.world.state();
        let bill = state.seen.bills.get_mut(&number).expect("it was begun");
        (bill.usage.output_tokens, bill.first_mark) = (OUTPUT_TOKENS, first_mark);
        bill.usage
    }

    async fn summarise(&self, transcript: &str, on_delta: OnDelta<'_>) -> Result<Completion, ModelError> {
        // The hash keeps different histories different, and so their marks.
        let read = Read::of_transcript(transcript);
        self.0.world.state().seen.ever_read.extend(read.marks());
        let marks: Vec<_> = read.marks().chain(read.private.iter().copied()).collect();
        let summary = format!("{marks:?} {:x}", hash(transcript.as_bytes()));
        self.hear_from_provider(|| format!("summarises {summary}")).await?;
        let bill = self.begin_bill(transcript.len() as u64 / 4 + 1, None, on_delta);
        sleep(self.0.world.span(0..1_500)).await;
        Ok(Completion {
            parts: vec![Part::Text(summary)],
            stop: Stop::Done,
            usage: self.end_bill(bill, None),
        })
    }

    async fn hear_from_provider(&self, describe: impl FnOnce() -> String) -> Result<(), ModelError> {
        self.0.call(Service::Model, describe, || std::future::ready(())).await.map_err(|_| {
            let retry_after = self.0.world.pick(&[None, None, Some(Duration::from_secs(20))]);
            ModelError::new(ModelErrorKind::Transient { retry_after }, "injected")
        })
    }
}

fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

fn respond(random: &mut Rng, request: &ModelRequest<'_>, mail: &str, is_root: bool) -> Vec<Part> {
    let (history, offered) = (request.history, request.tools);
    let is_request = |entry: &Entry| matches!(entry, Entry::User(user) if user.text.contains("<message") || user.text.starts_with(BRIEF));
    let since_request = history.iter().rev().take_while(|entry| !is_request(entry));
    let steps = since_request.filter(|entry| matches!(entry, Entry::Assistant(_))).count();
    if steps >= MAX_STEPS_WITH_CALLS || random.f64() < 0.45 {
        let number = random.u64(MARK_NUMBERS);
        let filler = "and so on ".repeat(if random.f64() < 0.08 { 1_300 } else { random.usize(1..12) });
        return vec![Part::Text(format!(
            "{} {filler}. That is all. {}{}.",
            Mark(Kind::Reply, number),
            if is_root { "" } else { mail },
            Mark(Kind::End, number)
        ))];
    }

    let tools = TOOLS.into_iter().filter(|(name, _)| offered.iter().any(|spec| spec.name == *name));
    // Only a second refund puts a grant to the test.
    let has_refunded = history.iter().any(|entry| {
        matches!(entry, Entry::Assistant(parts) if history::calls(parts).any(|call| call.name == "refund"))
    });
    // Left to chance, a file would hardly ever be read or sent.
    let has_files = files::TOOLS.iter().all(|name| offered.iter().any(|spec| spec.name == *name))
        && !files::known_paths(history).is_empty();
    let count = [1, 1, 1, 2, 2, 3][random.usize(..6)];
    let call = |_| {
        let name = weighted(random, tools.clone()).expect("every agent has tools");
        let name = if has_refunded && random.f64() < 0.4 { "refund" } else { name };
        let name = match has_files && random.f64() < 0.4 {
            true => files::TOOLS[random.usize(..files::TOOLS.len())],
            false => name,
        };
        let number = random.u64(MARK_NUMBERS);
        let input = match files::TOOLS.contains(&name) {
            true => files::input(name, number, mail, history, random),
            false => input(name, number, mail, random),
        };
        let id = CallId::new(format!("call_{number}"));
        Part::Call(ToolCall { id, name: name.to_owned(), input, malformed: false })
    };
    (0..count).map(call).collect()
}

fn input(tool: &str, number: u64, mail: &str, random: &mut Rng) -> Value {
    let mark = Mark(Kind::Call, number).to_string();
    let task_id = format!("task_{}", random.u8(1..3));
    match tool {
        "pay" => json!({ "name": mark, "secret": SECRET }),
        "deploy" if random.f64() < 0.1 => json!({ "name": mark, "plan": "step ".repeat(1_000) }),
        "ask_question" => json!({ "question": format!("Which {mark}?"), "options": ["Red", "Blue"] }),
        "sleep" => json!({ "seconds": random.choice([1, 20, 120, 2_000, 7_200]) }),
        "slack_post_message" => json!({ "text": format!("{} so far", Mark(Kind::Note, number)) }),
        "connection_execute" => mailbox::input(Mark(Kind::Call, number)),
        "agent" | "researcher" | "checker" | supplier::NAME => {
            json!({ "message": format!("{BRIEF} {mark}. Take care. {mail}"), "task_id": (random.f64() < 0.2).then_some(task_id) })
        }
        "remember" => {
            let scope = random.choice(["person", "channel", "workspace"]);
            json!({ "text": Mark(Kind::Memo, number).to_string(), "scope": scope })
        }
        "workflow" => {
            json!({ "js": programs::write(number, &format!("{BRIEF} {mark}. Take care. {mail}"), random) })
        }
        "bash" => machines::input(number, mail, random),
        "recall" => json!({}),
        "task_wait" => json!({ "timeout_seconds": random.bool().then_some(30) }),
        "task_cancel" => json!({ "task_id": task_id }),
        _ => json!({ "name": mark }),
    }
}

/// A turn that gave up its thread while it waited gets its results as messages.
fn said_not_run(history: &[Entry]) -> impl Iterator<Item = Mark> {
    let results = history.iter().flat_map(|entry| match entry {
        Entry::Results(results) => results.iter().map(|it| (it.call.as_str(), it.text.as_str())).collect(),
        Entry::User(user) => Vec::from_iter(late_result(&user.text)),
        Entry::Assistant(_) => Vec::new(),
    });
    results
        .filter(|(_, text)| text.starts_with("Not run:"))
        .filter_map(|(call, _)| Some(Mark(Kind::Call, call.strip_prefix("call_")?.parse().ok()?)))
}

/// The call's id, and its result.
fn late_result(entry: &str) -> Option<(&str, &str)> {
    let (call, rest) = entry.strip_prefix("<call_result id=\"")?.split_once('"')?;
    Some((call, rest.split_once('\n')?.1))
}

/// What a provider would refuse, and any message or result that was given twice.
fn check(history: &[Entry], read: &Read) -> Result<(), String> {
    let require = |holds: bool, flaw: &str| if holds { Ok(()) } else { Err(flaw.to_owned()) };
    require(matches!(history.first(), Some(Entry::User(_))), "it does not begin with a user entry")?;
    require(!matches!(history.last(), Some(Entry::Assistant(_))), "it ends with the model's own entry")?;
    require(BTreeSet::from_iter(read.marks()).len() == read.marks().count(), "it holds a message twice")?;

    let (mut ids, mut owed) = (BTreeSet::new(), Vec::new());
    for entry in history {
        let answered = match entry {
            Entry::Results(results) => results.iter().map(|result| &result.call).collect(),
            _ => Vec::new(),
        };
        require(answered == std::mem::take(&mut owed), "calls and results do not pair up")?;
        let is_blank = match entry {
            Entry::User(user) => user.text.trim().is_empty(),
            Entry::Results(results) => {
                results.is_empty() || results.iter().any(|it| it.text.trim().is_empty())
            }
            Entry::Assistant(parts) => {
                owed.extend(history::calls(parts).map(|call| &call.id));
                require(owed.iter().all(|id| ids.insert(*id)), "a call's id is used twice")?;
                owed.is_empty() && history::words(parts).trim().is_empty()
            }
        };
        require(!is_blank, "it holds a blank entry")?;
    }
    Ok(())
}
