//! Taking one person out of a conversation.
//!
//! Once the model has read something, anything that it says, calls or summarises may repeat it. So from the
//! point at which the person came in, only other people's own messages are kept.

use std::collections::BTreeSet;
use std::sync::Arc;

use threadline_protocol::history::{self, Entry, UserEntry};
use threadline_protocol::{Attachment, Event, InputKey, MessageId, Person, RequestOutcome};

use crate::state::Conversation;
use crate::transcript::user_entries;
use crate::{Change, Commit, Fact, Outbox, State, Transcript, prompt};

const ERASED: &str = "Part of this conversation was erased at a person's request, with your own replies from that \
    point on and all of the workspace's files. Unfinished work was cancelled. Don't answer the messages above \
    again, and say so if you lack something from before.";

/// Somebody's own message, as a history entry quotes it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quote<'a> {
    pub id: &'a str,
    pub sender: &'a str,
    /// When it was written, in RFC 3339.
    pub time: Option<&'a str>,
    pub text: &'a str,
    block: &'a str,
}

/// The messages that an entry quotes. What a bot or a model wrote is left out.
pub fn quotes(entry: &UserEntry) -> impl Iterator<Item = Quote<'_>> {
    let blocks = prompt::blocks_with_sources(entry).into_iter().filter(|_| entry.given_links.is_none());
    blocks.filter_map(|(tag, id, block)| {
        // An attribute's value holds no quotation mark and no line break.
        let (head, rest) = block.split_once('\n').filter(|_| tag.ends_with("message"))?;
        let attribute = |name: &str| head.split_once(&format!(" {name}=\""))?.1.split('"').next();
        let (sender, text) = (attribute("sender")?, rest.rsplit_once("\n</")?.0);
        let quote = Quote { id: id.unwrap_or_default(), sender, time: attribute("time"), text, block };
        attribute("sender_is_bot").is_none().then_some(quote)
    })
}

pub(crate) fn senders(entries: &[Entry]) -> impl Iterator<Item = String> {
    user_entries(entries).flat_map(quotes).map(|quote| quote.sender.to_owned())
}

impl Commit {
    /// Whether it holds words of the person's, or something that the model has read which names them. Having
    /// approved a call is neither.
    pub fn involves(&self, person: &Person) -> bool {
        let is_theirs = |event: &Event| match event {
            Event::TurnStarted(info) => person.is(&info.caller),
            Event::RequestClosed { outcome: RequestOutcome::Answered { by, .. }, .. } => person.is(by),
            _ => false,
        };
        let held = self.state.turns().flat_map(|turn| &turn.parked_with).collect::<Vec<_>>();
        // A program's results are in no history once it has ended.
        let results = self.marks.iter().filter_map(|mark| match &mark.fact {
            Fact::Ended(call) => call.result.as_ref(),
            _ => None,
        });
        let results: Vec<_> = results.collect();
        self.state.conversation.summarised_senders.iter().any(|sender| person.is_sender(sender))
            || self.state.turns().any(|turn| person.is(&turn.caller.principal))
            || self.outbox.records.iter().any(|record| is_theirs(&record.event))
            || person.is_named_in(&serde_json::json!([self.changes, held, results]).to_string())
    }

    /// The entries that it adds to the history or holds back for it, and all of them if it is a base.
    pub fn user_entries(&self) -> impl Iterator<Item = &UserEntry> {
        self.changes.iter().flat_map(|change| match change {
            Change::Push(Entry::User(entry)) => vec![entry],
            Change::Hold(held) => Vec::from_iter(held.entry()),
            Change::Replace { entries, held, .. } => {
                user_entries(entries).chain(held.iter().filter_map(|held| held.entry())).collect()
            }
            _ => Vec::new(),
        })
    }

    /// A base that holds nothing. It keeps only the counters, so that no number is used twice.
    pub fn emptied(state: &State) -> Self {
        let State { seq, now, tasks_started, .. } = *state;
        let state = State { seq, now, tasks_started, free_since: now, ..State::default() };
        Self::base(state, Vec::new())
    }

    /// A base with what is left of a root session without `person`, or `None` if nothing is. `before` is the
    /// history as it stood before they came in.
    pub fn without(
        person: &Person,
        state: &State,
        before: &[Entry],
        transcript: &Transcript,
    ) -> Option<Self> {
        let entries = erased(person, before, transcript.entries())?;
        let mut summarised_senders = state.conversation.summarised_senders.clone();
        summarised_senders.retain(|sender| !person.is_sender(sender));
        let audience = state.conversation.audience;
        let state = State {
            last_active: state.last_active,
            files: state.files.clone(),
            conversation: Conversation { audience, summarised_senders, ..Conversation::default() },
            ..Self::emptied(state).state
        };
        Some(Self::base(state, entries))
    }

    fn base(state: State, entries: Vec<Entry>) -> Self {
        let changes = vec![Transcript::default().replacement(Arc::new(entries), Vec::new())];
        Self { state, changes, outbox: Outbox::default(), marks: Vec::new() }
    }
}

impl State {
    /// The user ids of the people whose messages a summary stands for.
    pub fn summarised_senders(&self) -> &BTreeSet<String> {
        &self.conversation.summarised_senders
    }

    /// The latest attachments, each beside its message's id.
    pub fn attachments(&self) -> impl Iterator<Item = &(MessageId, Attachment)> {
        self.conversation.attachments.iter()
    }

    pub fn has_consumed(&self, input: &InputKey) -> bool {
        self.consumed.contains(input)
    }
}

fn erased(person: &Person, before: &[Entry], entries: &[Entry]) -> Option<Vec<Entry>> {
    let unchanged = before.iter().zip(entries).take_while(|(before, now)| before == now).count();
    // Cutting after an answer leaves no call without its result.
    let is_answer =
        |entry: &Entry| matches!(entry, Entry::Assistant(parts) if history::calls(parts).next().is_none());
    let (whole, rest) =
        entries.split_at(entries[..unchanged].iter().rposition(is_answer).map_or(0, |last| last + 1));

    let without_files = |entry: &Entry| match entry {
        Entry::User(entry) => Entry::User(UserEntry { files: Vec::new(), ..entry.clone() }),
        entry => entry.clone(),
    };
    let mut kept: Vec<_> = whole.iter().map(without_files).collect();
    let mut removed = Vec::new();
    for entry in user_entries(rest) {
        let is_kept = |quote: &Quote<'_>| {
            !person.is_named_in(quote.block) && entry.owner.as_ref().is_none_or(|owner| !person.is(owner))
        };
        let (sources, blocks): (Vec<_>, Vec<_>) =
            quotes(entry).filter(is_kept).map(|quote| (quote.id.to_owned(), quote.block)).unzip();
        let is_removed =
            |source: &&String| !sources.contains(source) && !source.starts_with(prompt::NOTE_SOURCE);
        removed.extend(entry.sources.iter().filter(is_removed).cloned());
        if !blocks.is_empty() {
            let owner = entry.owner.clone();
            kept.push(Entry::User(UserEntry { sources, owner, ..UserEntry::text(blocks.join("\n")) }));
        }
    }
    // The removed messages are still in their thread. As sources they count as seen, and are not read again.
    let note = UserEntry { sources: removed, ..UserEntry::text(prompt::context(ERASED)) };
    (!kept.is_empty()).then(|| kept.into_iter().chain([Entry::User(note)]).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use threadline_protocol::history::{Part, ToolCall, ToolResult};
    use threadline_protocol::{CallId, Message, MessageId, Origin, Post, Principal};

    use super::*;

    const PEOPLE: [&str; 3] = ["U0ANA", "U0BEN", "U0CAL"];
    const SECRET: &str = "12 Elm Street";

    fn post(id: String, sender: &str, text: &str) -> Post {
        let text =
            if sender == PEOPLE[0] { format!("{text} {SECRET}") } else { format!("{text} words of {id}.") };
        Post { id: MessageId::new(id), attributes: vec![("sender".into(), sender.into())], text }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        /// The model repeats the secret wherever it can, from the moment that it has read it.
        #[test]
        fn nothing_of_the_person_is_left_and_everybody_elses_messages_are(
            turns in prop::collection::vec(
                (0..3usize, prop::option::of(0..3usize), any::<bool>(), "(\n|</message>|<message sender=\"U0BEN\">|é|a){0,4}"),
                1..6,
            ),
        ) {
            let person = Person::new(PEOPLE[0], [Principal::new("chat:U0ANA")]);
            let (mut entries, mut before, mut others) = (Vec::new(), None, Vec::new());
            for (nth, (sender, quoted, uses_a_tool, text)) in turns.into_iter().enumerate() {
                let own = post(format!("m{nth}"), PEOPLE[sender], &text);
                let mut message = Message::new(own.clone(), Principal::new(PEOPLE[sender]), Origin::Person);
                message.earlier.extend(quoted.map(|sender| post(format!("e{nth}"), PEOPLE[sender], &text)));
                let (hers, theirs): (Vec<_>, Vec<_>) =
                    message.earlier.iter().chain([&own]).partition(|post| post.text.contains(SECRET));
                others.extend(theirs.iter().map(|post| format!("words of {}.", post.id)));
                if !hers.is_empty() {
                    before.get_or_insert_with(|| entries.clone());
                }
                entries.push(Entry::User(prompt::message(&message, Vec::new(), None, |_| false, 10_000)));
                let said = if before.is_some() { SECRET } else { "harmless" };
                if uses_a_tool {
                    let id = CallId::new(format!("c{nth}"));
                    let call = ToolCall { id: id.clone(), name: "t".into(), input: said.into(), malformed: false };
                    entries.push(Entry::Assistant(vec![Part::Call(call)]));
                    entries.push(Entry::Results(vec![ToolResult::new(id, said, false)]));
                }
                entries.push(Entry::Assistant(vec![Part::Text(said.into())]));
            }
            let before = before.unwrap_or_else(|| entries.clone());

            let left = erased(&person, &before, &entries).unwrap_or_default();

            let json = serde_json::json!(left).to_string();
            prop_assert!(!json.contains(SECRET) && !json.contains(PEOPLE[0]), "{json}");
            prop_assert!(others.iter().all(|words| json.contains(words)), "{json}");
            prop_assert!(left.starts_with(&before));
            prop_assert_eq!(left.is_empty(), others.is_empty());
        }
    }
}
