//! The end of a sign-in: the browser comes back from the service.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use threadline_channel::calls::Page;
use threadline_ports::PortError;
use threadline_protocol::{Answer, Choice, InputKey, RequestId, SessionId};
use url::form_urlencoded;

use super::account::Account;
use super::link::Authorization;
use super::sign_in::{Pending, StoredLink, partition};
use crate::Services;

type Query<'a> = HashMap<Cow<'a, str>, Cow<'a, str>>;

fn page(status: u16, text: String) -> Page {
    Page { status, text, location: None, set_cookie: None }
}

/// `through` is the request whose link was opened. Another request's link can answer this one before its session
/// has opened it, and must then not have used up the key of its own link's answer.
fn answer(pending: &Pending, choice: Choice, through: &RequestId) -> (SessionId, Answer, InputKey) {
    let (request, by) = (pending.request.clone(), pending.principal.clone());
    let key = InputKey::new(format!("sign-in:{request}:{through}"));
    (pending.session.clone(), Answer { request, by, choice, reply_to: None }, key)
}

/// The link goes only once its turn has the answer, so after a failure at any step it can be opened again.
pub(in crate::builtin) async fn finish<F: Future<Output = Result<(), PortError>>>(
    services: &Services,
    query: &str,
    submit: impl Fn((SessionId, Answer, InputKey)) -> F,
) -> Result<Page, PortError> {
    let query: Query<'_> = form_urlencoded::parse(query.trim_start_matches('?').as_bytes()).collect();
    let state = query.get("state").map_or("", AsRef::as_ref);
    let Some(mut link) = StoredLink::read(services, partition(state)).await? else {
        let text = "This sign-in link has expired, was cancelled or was already used. Ask the agent again \
            for a new one.";
        return Ok(page(400, text.into()));
    };
    let service = link.pending.service.clone();
    let (choice, how) = if link.pending.is_superseded {
        (Choice::Approve, "was connected already")
    } else if !link.claim(services).await? {
        return Ok(page(409, "This sign-in is being completed. Reload this page in half a minute.".into()));
    } else {
        match decide(services, &link.pending, &query).await {
            Ok(Choice::Deny) => (Choice::Deny, "was not connected"),
            Ok(choice) => {
                link.mark_superseded(services).await?;
                // The account is connected, so this turn goes on whatever becomes of the others.
                if let Err(error) = answer_other_requests(services, &link.pending, &submit).await {
                    tracing::warn!(%error, "a sign-in could not resume its person's other requests");
                }
                (choice, "is connected")
            }
            Err(failure) => {
                link.release(services).await?;
                tracing::warn!(service, failure, "a sign-in failed");
                let text = format!(
                    "{service} could not be connected: {failure}. Open the sign-in link again to retry."
                );
                return Ok(page(400, text));
            }
        }
    };
    submit(answer(&link.pending, choice, &link.pending.request)).await?;
    link.delete(services).await?;
    Ok(page(200, format!("{service} {how}. You can close this page.")))
}

/// Connects the account, if the person agreed at the service.
async fn decide(services: &Services, pending: &Pending, query: &Query<'_>) -> Result<Choice, String> {
    let (authorization, field) = (&pending.authorization, |name: &str| query.get(name).map(AsRef::as_ref));
    match (field("iss"), field("code"), field("error")) {
        (Some(named), ..) if authorization.issuer.as_deref().is_some_and(|expected| named != expected) => {
            Err("the answer came from another authorisation server".to_owned())
        }
        (_, _, Some(_)) => Ok(Choice::Deny),
        (None, ..) if authorization.issuer_required => {
            Err("the answer does not name its authorisation server; \
            if that server never does, the agent's author must set the connection's `issuer`"
                .to_owned())
        }
        (_, None, None) => Err("the answer holds no code".to_owned()),
        (_, Some(code), None) => connect(services, pending, code).await.map(|()| Choice::Approve),
    }
}

/// Answers the person's other requests for this connection, except those that need further scopes.
async fn answer_other_requests<F: Future<Output = Result<(), PortError>>>(
    services: &Services,
    used: &Pending,
    submit: impl Fn((SessionId, Answer, InputKey)) -> F,
) -> Result<(), PortError> {
    let mut answered = HashSet::from([used.request.clone()]);
    for mut link in StoredLink::all_for(services, &used.account).await? {
        let Pending { authorization, request, is_superseded, .. } = &link.pending;
        if *is_superseded
            || !authorization.scopes.iter().all(|scope| used.authorization.scopes.contains(scope))
        {
            continue;
        }
        let is_new = answered.insert(request.clone());
        link.mark_superseded(services).await?;
        if is_new {
            submit(answer(&link.pending, Choice::Approve, &used.request)).await?;
        }
    }
    Ok(())
}

async fn connect(services: &Services, pending: &Pending, code: &str) -> Result<(), String> {
    let Authorization { client, redirect_uri, code_verifier, .. } = &pending.authorization;
    let fields = [
        ("grant_type", "authorization_code"),
        ("code", code),
        ("redirect_uri", redirect_uri),
        ("code_verifier", code_verifier),
    ];
    let grant = client.request_grant(services, &fields).await.map_err(|error| error.to_string())?;
    let account = Account { services: Arc::new(services.clone()), key: pending.account.clone() };
    account.sign_in(&grant).await.map_err(|error| {
        tracing::warn!(%error, "could not store a sign-in");
        "storage is temporarily unavailable".to_owned()
    })
}
