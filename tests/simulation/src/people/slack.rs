//! What people, schedules and webhooks do on Slack.

use threadline_protocol::{Intake, Principal, SessionId, wire};
use threadline_simulator::{ChannelKind, Delivery, Message, Person, Posted, ids};
use threadline_slack::address::{self, Address};

use super::{choose, is_request};
use crate::mark::{Kind, Mark};
use crate::world::{Place, World};
use crate::{files, other_systems, sign_in};

const MEMBERS: [&str; 2] = [ids::ANA, ids::BEN];

pub(crate) struct Thread {
    pub(crate) channel: String,
    /// Set if a schedule or a webhook opens it, in a channel that nothing else uses.
    pub(crate) prompt: Option<Mark>,
    pub(crate) is_webhooks: bool,
    /// The latest message, while Slack has yet to send its events.
    pub(super) withheld: Option<Box<Posted>>,
    /// A schedule's is whatever the agent posts first.
    root: Option<String>,
    starter: String,
    pub(crate) people: Vec<String>,
}

impl Thread {
    pub(super) fn in_channel(world: &World, channel: &str) -> Self {
        let (starter, people) = (world.pick(&MEMBERS).to_owned(), MEMBERS.map(str::to_owned).into());
        Self {
            channel: channel.to_owned(),
            prompt: None,
            is_webhooks: false,
            withheld: None,
            root: None,
            starter,
            people,
        }
    }

    /// An outsider or a guest takes part, as much as both members together.
    pub(super) fn with_stranger(world: &World, channel: &str, stranger: &str) -> Self {
        let mut thread = Self::in_channel(world, channel);
        thread.people.extend([stranger, stranger].map(str::to_owned));
        thread
    }

    pub(super) fn direct(world: &World) -> Self {
        let thread = Self::in_channel(world, "");
        Self { channel: world.slack.user(&thread.starter).dm_channel(), ..thread }
    }

    pub(super) fn proactive(world: &World, nth: i64, is_webhooks: bool) -> Self {
        let members = [ids::ANA, ids::BEN, ids::BOT_USER];
        let channel =
            world.slack.add_channel(ids::TEAM, &format!("daily{nth}"), ChannelKind::Public, &members);
        Self { prompt: Some(world.next_mark(Kind::Ask)), is_webhooks, ..Self::in_channel(world, &channel) }
    }

    pub(crate) fn root_message(&self, world: &World) -> Option<Message> {
        match &self.root {
            Some(ts) => world.slack.message(&self.channel, ts),
            None => world.slack.history(&self.channel).into_iter().next(),
        }
    }

    pub(crate) fn place(&self, world: &World) -> Place {
        (self.channel.clone(), self.root_message(world).map(|root| root.ts).unwrap_or_default())
    }

    pub(super) fn has_session(&self, session: &SessionId) -> bool {
        Address::of(session).is_some_and(|Address { channel, thread, .. }| {
            channel == self.channel
                && self.root.clone().is_none_or(|root| thread == address::Thread::Under(root))
        })
    }

    fn someone(&self, world: &World) -> Person {
        let is_starter = is_direct(&self.channel) || world.chance(0.4);
        let people = Vec::from_iter(self.people.iter().map(String::as_str));
        world.slack.user(if is_starter { &self.starter } else { world.pick(&people) })
    }

    pub(super) fn is_outsiders(&self, world: &World, ts: &str) -> bool {
        world.slack.message(&self.channel, ts).is_some_and(|message| message.user == ids::GUEST)
    }

    /// Gives the message's mark and `ts`.
    pub(super) async fn say(&mut self, world: &World, is_first: bool) -> (Mark, String) {
        if let Some(prompt) = self.prompt.filter(|_| is_first) {
            match self.is_webhooks {
                true => other_systems::send_alert(world, prompt).await,
                false => fire(world, prompt),
            }
            return (prompt, String::new());
        }
        let (mark, person) = (world.next_mark(Kind::Ask), self.someone(world));
        let text = format!("{mark} please");
        let draft = match is_direct(&self.channel) {
            true => person.dm(&text),
            false => person.mention(&self.channel, &text),
        };
        let root = (!is_first).then(|| self.place(world).1);
        world.trace.note(|| format!("PERSON writes {mark} in {}", root.as_deref().unwrap_or("a new thread")));
        let mut draft = root.iter().fold(draft, |draft, root| draft.in_thread(root));
        if let Some((name, content)) = files::attachment(world, mark) {
            draft = draft.attach(&name, "text/plain", content);
        }
        let is_withheld = world.chance(0.06);
        if is_withheld {
            draft = draft.delivery(Delivery::Withheld);
        }
        let posted = draft.await.expect("a member can post");
        let ts = posted.ts.clone();
        self.withheld = is_withheld.then(|| Box::new(posted));
        if is_first {
            self.root = Some(ts.clone());
        }
        (mark, ts)
    }

    pub(super) async fn stop(&self, world: &World) {
        let root = self.root_message(world).expect("the thread has begun");
        let person = self.someone(world);
        let with_button = world.slack.bot_replies(&root).into_iter().rfind(|it| it.controls() == ["Stop"]);
        match with_button {
            Some(message) if world.chance(0.5) => drop(person.click(&message, "Stop").await),
            // In a direct message the word may also be taken for an ordinary one, which would lack a mark.
            _ if is_direct(&self.channel) || world.chance(0.5) => {
                drop(person.stop(&root).await.expect("a member can press Stop"))
            }
            _ => drop(person.reply(&root, "Stop!").await.expect("a member can post")),
        }
    }

    pub(super) async fn delete(&self, world: &World, ts: &str) {
        let message = world.slack.message(&self.channel, ts).expect("it has not been deleted");
        world.slack.user(&message.user).delete(&message).await.expect("it is their own");
    }

    pub(super) async fn edit(&self, world: &World, ts: &str, mark: Mark) {
        let message = world.slack.message(&self.channel, ts).expect("it has not been deleted");
        let (kept, _) = message.text.split_once(" please").expect("people are polite");
        let author = world.slack.user(&message.user);
        author.edit(&message, &format!("{kept} please {mark}")).await.expect("it is their own");
    }
}

fn is_direct(channel: &str) -> bool {
    channel.starts_with('D')
}

fn fire(world: &World, prompt: Mark) {
    world.trace.note(|| format!("SCHEDULE fires {prompt}"));
    // The model reads the due time, so this varies what it does.
    let due = format!("2027-01-15T09:00:00.{:03}Z", world.span(0..1_000).as_millis());
    let firing = Intake::Schedule { name: prompt.1.to_string(), due };
    let queued = world.local.timers.push_at(world.now(), wire::encode(&firing));
    queued.expect("a queue in memory takes every message");
    world.state().seen.acknowledged.insert(prompt);
}

pub(super) fn open_requests(world: &World) -> Vec<Message> {
    let mut requests = world.slack.all_messages();
    requests.retain(|message| is_request(&message.controls()));
    requests
}

pub(super) async fn answer(world: &World, request: &Message) {
    let labels = request.controls();
    if labels[0] == "Connect" {
        let owner = owner_of(world, &request.channel).expect("a link goes by direct message");
        return sign_in::open(world, &Principal::new(format!("slack:{}:{owner}", ids::TEAM)), request).await;
    }
    // An outsider's call is for any member to approve.
    let named = request.mentions.first().map(String::as_str);
    let named = owner_of(world, &request.channel).or(named);
    let is_for_members = !is_direct(&request.channel)
        && named.is_none_or(|named| named == ids::GUEST && labels[0] == "Approve");
    let asked = named.filter(|_| !is_for_members).unwrap_or(ids::ANA);
    if request.channel == ids::SHARED && (is_for_members || asked != ids::GUEST) && world.chance(0.5) {
        click(world, ids::GUEST, request, &labels[0]).await;
    }
    if !is_for_members && request.thread_ts.is_some() && !is_direct(&request.channel) && world.chance(0.2) {
        let bystander = MEMBERS.into_iter().find(|person| *person != asked).expect("there are two members");
        click(world, bystander, request, &labels[0]).await;
    }
    for _ in 0..world.pick(&[1, 1, 2]) {
        let label = choose(world, &request.text, labels.iter().map(String::as_str));
        click(world, asked, request, label).await;
    }
}

fn owner_of<'a>(world: &'a World, direct_channel: &str) -> Option<&'a str> {
    let mut everyone = [ids::ANA, ids::BEN, ids::GUEST, &world.guest].into_iter();
    everyone
        .find(|person| is_direct(direct_channel) && world.slack.user(person).dm_channel() == direct_channel)
}

async fn click(world: &World, user: &str, request: &Message, label: &str) {
    world.trace.note(|| format!("PERSON {user} clicks {label} on {}", request.ts));
    let person = world.slack.user(user);
    person.click(request, label).await.expect("the control is there");
    if world.slack.modal(user).is_some() {
        person.submit_text("Green").await.expect("the modal has a field");
    }
}
