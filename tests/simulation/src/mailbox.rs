//! A mail API behind OAuth, as a real connection reaches it. Its tokens are short-lived, and a refresh token
//! can be spent once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use serde_json::{Value, json};
use threadline_protocol::{Principal, Timestamp};
use tokio::time::sleep;

use crate::mark::{Kind, Mark, SECRET};
use crate::other_systems::post;
use crate::process::Process;
use crate::world::World;

pub(crate) const HOST: &str = "mailbox.invalid";
/// Every code and token starts with it.
pub(crate) const TOKEN: &str = "BEARER";
pub(crate) const DESCRIPTION: &str = r#"{"openapi": "3.0.3", "info": {"title": "Mail", "version": "1"}, "paths": {
    "/mail/{name}": {"get": {"operationId": "read", "responses": {"200": {"description": "The mail."}},
        "parameters": [{"name": "name", "in": "path", "required": true, "schema": {"type": "string"}}]}}}}"#;
const TOKEN_LIFETIME: Duration = Duration::from_secs(10);
/// A fault that is older than this cannot have held up a refresh.
const FAULTS_MATTER_FOR: Duration = Duration::from_secs(40);

#[derive(Default)]
pub(crate) struct Mailbox {
    /// Whose each code and token is, and when it was issued.
    issued: BTreeMap<String, (Principal, Timestamp)>,
    /// The codes and refresh tokens that were traded, by whom and when.
    spent: BTreeMap<String, (Weak<Process>, Timestamp)>,
    /// Those that were refused when no fault could hide the refusal.
    refused_in_calm: BTreeSet<String>,
    /// By the prompt that held it, when each link's person had done all that its pages asked.
    pub(crate) visits: BTreeMap<String, Timestamp>,
    pub(crate) refreshes: usize,
}

pub(crate) fn settings() -> String {
    format!(
        "[connections.mail]\nurl = 'https://{HOST}'\nopenapi = 'mail.json'\ndescription = 'Mail.'\nauth = 'oauth'\n\
         client_id = 'agent'\nauthorization_url = 'https://{HOST}/{SECRET}'\ntoken_url = 'https://{HOST}/token'\n"
    )
}

pub(crate) fn input(call: Mark) -> Value {
    json!({ "connection": "mail", "tool": "read", "input": { "name": call.to_string() } })
}

/// The `state` of the link in a text.
pub(crate) fn state_in(text: &str) -> Option<&str> {
    let (_, rest) = text.split_once(HOST)?.1.split_once("state=")?;
    rest.split('&').next()
}

fn issue(world: &World, person: &Principal) -> String {
    let issued = &mut world.state().seen.mailbox.issued;
    let token = format!("{TOKEN}-{:08}", issued.len());
    issued.insert(token.clone(), (person.clone(), world.now()));
    token
}

/// The person agrees at the service, and opens the link again for as long as a page tells them to.
pub(crate) async fn visit(world: &World, person: &Principal, state: &str, prompt: &str) {
    world.trace.note(|| format!("PERSON {person} opens a sign-in link"));
    loop {
        let address = format!("/oauth/connection?state={state}&code={}", issue(world, person));
        let request = |_| Request::get(&address).body(Bytes::new()).expect("the request is valid");
        let Some(page) = post(world, request).await else { return };
        if page.status().is_success() || String::from_utf8_lossy(page.body()).contains("link has expired") {
            world.state().seen.mailbox.visits.entry(prompt.to_owned()).or_insert(world.now());
            return;
        }
        sleep(world.span(1_000..30_000)).await;
    }
}

pub(crate) fn serve(caller: &Arc<Process>, request: &Request<Bytes>) -> (u16, Value) {
    match Kind::Call.first_in(request.uri().path()) {
        Some(call) => read(&caller.world, call, request),
        None => trade(caller, request),
    }
}

fn read(world: &World, call: Mark, request: &Request<Bytes>) -> (u16, Value) {
    let header = request.headers().get("authorization").and_then(|value| value.to_str().ok());
    let token = header.unwrap_or_default().trim_start_matches("Bearer ");
    let issued = world.state().seen.mailbox.issued.get(token).cloned();
    let Some((owner, _)) = issued.filter(|(_, at)| world.now() < *at + TOKEN_LIFETIME * 3) else {
        return (401, json!({ "error": format!("{token} has expired") }));
    };
    let mail = call.with_kind(Kind::Mail);
    if !world.state().seen.reach[&mail].is_for(&owner) {
        world.violation(format!("another person's token: {call} with that of {owner}"));
    }
    (200, json!({ "text": format!("It says {mail}."), "read_with": token }))
}

fn trade(caller: &Arc<Process>, request: &Request<Bytes>) -> (u16, Value) {
    let world = &caller.world;
    let form: BTreeMap<String, String> = serde_urlencoded::from_bytes(request.body()).unwrap_or_default();
    let is_refresh = form["grant_type"] == "refresh_token";
    let given = &form[if is_refresh { "refresh_token" } else { "code" }];
    let earlier = world.state().seen.mailbox.spent.get(given).cloned();
    let Some((spender, spent_at)) = earlier else {
        let person = {
            let mailbox = &mut world.state().seen.mailbox;
            mailbox.spent.insert(given.clone(), (Arc::downgrade(caller), world.now()));
            mailbox.refreshes += usize::from(is_refresh);
            mailbox.issued[given].0.clone()
        };
        let (access, refresh) = (issue(world, &person), issue(world, &person));
        let lifetime = TOKEN_LIFETIME.as_secs();
        return (200, json!({ "access_token": access, "refresh_token": refresh, "expires_in": lifetime }));
    };
    if is_refresh {
        let was_troubled = |process: &Process| process.met_a_fault_since(spent_at - FAULTS_MATTER_FOR);
        if spender.upgrade().is_some_and(|it| it.is_alive() && !was_troubled(&it)) && !was_troubled(caller) {
            world.violation(format!("refresh token spent twice: {given}"));
        }
        let is_calm =
            world.state().weather.rate == 0.0 && !caller.met_a_fault_since(world.now() - FAULTS_MATTER_FOR);
        if is_calm && !world.state().seen.mailbox.refused_in_calm.insert(given.clone()) {
            world.violation(format!("sign-in stuck: on {given}"));
        }
    }
    // The second is GitHub's way.
    let (status, error) = world.pick(&[(400, "invalid_grant"), (200, "bad_refresh_token")]);
    (status, json!({ "error": error }))
}
