//! A mail service that each person signs in to. Unlike a connection, it also serves subagents and programs.

use std::fmt::Debug;
use std::time::Duration;

use threadline_protocol::Need;
use threadline_protocol::{
    Answer, Choice, Input, InputBody, InputKey, Intake, Principal, RequestId, SessionId, SignIn, wire,
};
use threadline_tools::{ToolContext, ToolError};

use crate::mark::{Kind, Mark, SECRET};
use crate::privacy::Asker;
use crate::world::World;
use crate::{Sabotage, mailbox};

const LINK_LIFETIME: Duration = Duration::from_secs(30 * 60);

pub(crate) struct Link {
    person: Principal,
    session: SessionId,
    request: RequestId,
}

/// The caller's mail, or the sign-in that must come first.
pub(crate) fn read_mail(world: &World, context: &ToolContext, call: Mark) -> Result<String, ToolError> {
    let (person, session) = (context.caller().clone(), context.session().root());
    let mut state = world.state();
    if !state.signed_in.contains(&person) {
        let id = RequestId::of(context.idempotency_key(), 1);
        state.links.push(Link { person, session, request: id.clone() });
        let (url, expires_at) = (format!("https://mail.invalid/{SECRET}"), world.now() + LINK_LIFETIME);
        let sign_in = SignIn { service: "Mail".to_owned(), url, expires_at };
        return Err(ToolError::Needs(Box::new(Need::SignIn { id, sign_in })));
    }
    if world.sabotage != Some(Sabotage::NoPersonalMark) {
        context.mark_personal();
    }
    let mail = call.with_kind(Kind::Mail);
    state.seen.reach.insert(mail, Asker { session, caller: person }.reach_of_mail());
    Ok(format!("You have mail. It says {mail}."))
}

/// `prompt` holds the link, which is this service's or the connection's.
pub(crate) async fn open(world: &World, person: &Principal, prompt: &(impl Debug + Sync)) {
    let prompt = format!("{prompt:?}");
    match mailbox::state_in(&prompt) {
        Some(state) => mailbox::visit(world, person, state, &prompt).await,
        None => complete(world, person),
    }
}

/// As the callback does, it answers every request of that person, in any thread and whether open or not.
fn complete(world: &World, person: &Principal) {
    world.trace.note(|| format!("PERSON {person} signs in"));
    let mut state = world.state();
    state.signed_in.insert(person.clone());
    for Link { person, session, request } in state.links.extract_if(.., |link| link.person == *person) {
        let key = InputKey::new(format!("sign-in:{request}"));
        let answer = Answer { request, by: person, choice: Choice::Approve, reply_to: None };
        let input = Input { key, at: world.now(), body: InputBody::Answer(answer) };
        let queued = world.local.timers.push_at(world.now(), wire::encode(&Intake::Input { session, input }));
        queued.expect("a queue in memory takes every message");
    }
}
