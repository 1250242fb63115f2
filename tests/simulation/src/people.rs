//! People who talk to the agent, interrupt it, stop it and answer its requests.

use std::sync::Arc;

use threadline_protocol::{Intake, wire};
use threadline_simulator::{ChannelKind, Draft, Message, ids};
use tokio::time::{Instant, sleep};

use crate::mark::{Kind, Mark};
use crate::world::World;

const PEOPLE: [&str; 2] = [ids::ANA, ids::BEN];

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Opening {
    Mention(&'static str),
    Direct,
    /// Its prompt, and a channel that nothing else uses.
    Schedule(Mark, String),
}

pub(crate) struct Conversation {
    pub(crate) is_scheduled: bool,
    pub(crate) channel: String,
    /// A schedule's is whatever the agent posts first.
    pub(crate) root: Option<String>,
    pub(crate) asks: Vec<Ask>,
}

pub(crate) struct Ask {
    pub(crate) mark: Mark,
    pub(crate) at: Instant,
    /// Empty for a schedule's prompt.
    pub(crate) ts: String,
}

fn next_ask(world: &World) -> Mark {
    let mut state = world.state();
    state.asks_made += 1;
    Mark(Kind::Ask, state.asks_made)
}

pub(crate) fn openings(world: &World) -> Vec<Opening> {
    let opening = |nth| match world.pick(&[0, 0, 0, 1, 2, 2, 3]) {
        0 => Opening::Mention(ids::GENERAL),
        1 => Opening::Mention(ids::PRIVATE),
        2 => Opening::Direct,
        _ => {
            let members = [ids::ANA, ids::BEN, ids::BOT_USER];
            let channel =
                world.slack.add_channel(ids::TEAM, &format!("daily{nth}"), ChannelKind::Public, &members);
            Opening::Schedule(next_ask(world), channel)
        }
    };
    (0..world.pick(&[1, 2, 3, 4])).map(opening).collect()
}

pub(crate) async fn converse(world: Arc<World>, opening: Opening) -> Conversation {
    let (slack, starter) = (&world.slack, world.pick(&PEOPLE));
    sleep(world.span(0..20_000)).await;
    let mut conversation =
        Conversation { is_scheduled: false, channel: String::new(), root: None, asks: Vec::new() };
    match &opening {
        Opening::Mention(channel) => {
            conversation.say(&world, |text| slack.user(starter).mention(channel, text)).await;
        }
        Opening::Direct => conversation.say(&world, |text| slack.user(starter).dm(text)).await,
        Opening::Schedule(prompt, channel) => conversation.fire(&world, *prompt, channel),
    }

    for _ in 0..world.pick(&[0, 1, 2, 3, 4, 6]) {
        sleep(world.span(1..world.pick(&[1_000, 5_000, 60_000, 240_000]))).await;
        let Some(root) = conversation.root_message(&world) else { continue };
        let is_starter = opening == Opening::Direct || world.chance(0.6);
        let person = slack.user(if is_starter { starter } else { world.pick(&PEOPLE) });
        if world.chance(0.1) {
            world.trace.note(|| format!("PERSON presses Stop in {}", root.ts));
            person.stop(&root).await.expect("a member can press Stop");
        } else if opening == Opening::Direct {
            conversation.say(&world, |text| person.reply(&root, text)).await;
        } else {
            conversation.say(&world, |text| person.mention_in(&root, text)).await;
        }
    }
    sleep(world.span(0..240_000)).await;
    conversation
}

impl Conversation {
    pub(crate) fn root_message(&self, world: &World) -> Option<Message> {
        match &self.root {
            Some(ts) => world.slack.message(&self.channel, ts),
            None => world.slack.history(&self.channel).into_iter().next(),
        }
    }

    async fn say(&mut self, world: &World, draft: impl FnOnce(&str) -> Draft) {
        let (mark, at) = (next_ask(world), Instant::now());
        world
            .trace
            .note(|| format!("PERSON writes {mark} in {}", self.root.as_deref().unwrap_or("a new thread")));
        let posted = draft(&format!("{mark} please")).await.expect("a member can post");
        (self.channel, self.root) = (posted.channel.clone(), Some(posted.root().to_owned()));
        self.asks.push(Ask { mark, at, ts: posted.ts.clone() });
    }

    fn fire(&mut self, world: &World, prompt: Mark, channel: &str) {
        world.trace.note(|| format!("SCHEDULE fires {prompt} in {channel}"));
        // The model reads the due time, so this varies what it does.
        let due = format!("2027-01-15T09:00:00.{:03}Z", world.span(0..1_000).as_millis());
        let firing = Intake::Schedule { name: prompt.1.to_string(), due };
        let queued = world.twins.timers.push_at(world.twins.clock.now(), wire::encode(&firing));
        queued.expect("a queue in memory takes every message");
        world.state().seen.acknowledged.insert(prompt);
        (self.is_scheduled, self.channel) = (true, channel.to_owned());
        self.asks.push(Ask { mark: prompt, at: Instant::now(), ts: String::new() });
    }
}

pub(crate) fn open_requests(world: &World) -> Vec<Message> {
    let mut requests = world.slack.all_messages();
    requests.retain(|message| !message.controls().is_empty());
    requests
}

/// Looks in now and then, and is as likely as not to leave a request for later.
pub(crate) async fn attend_to_requests(world: Arc<World>) {
    loop {
        sleep(world.span(500..30_000)).await;
        for request in open_requests(&world) {
            if world.chance(0.6) {
                answer(&world, &request).await;
            }
        }
    }
}

pub(crate) async fn answer(world: &World, request: &Message) {
    let asked = request.mentions.first().expect("a request names the person who may answer it");
    let is_in_thread = request.thread_ts.is_some() && !request.channel.starts_with('D');
    if is_in_thread && world.chance(0.2) {
        let bystander = PEOPLE.into_iter().find(|person| person != asked).expect("there are two people");
        click(world, bystander, request, &request.controls()[0]).await;
    }
    let labels = request.controls();
    // Stop at a budget would end the turn, and the other Stop covers that.
    let labels: Vec<_> = labels.iter().map(String::as_str).filter(|label| *label != "Stop").collect();
    for _ in 0..world.pick(&[1, 1, 2]) {
        let label = world.pick(&labels);
        if label == "Approve" {
            world.state().seen.approved.extend(Kind::Call.first_in(&request.text));
        }
        click(world, asked, request, label).await;
    }
}

async fn click(world: &World, user: &str, request: &Message, label: &str) {
    world.trace.note(|| format!("PERSON {user} clicks {label} on {}", request.ts));
    let person = world.slack.user(user);
    person.click(request, label).await.expect("the control is there");
    if world.slack.modal(user).is_some() {
        person.submit_text("Green").await.expect("the modal has a field");
    }
}
