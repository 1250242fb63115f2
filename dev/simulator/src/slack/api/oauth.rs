//! Installing an app with OAuth, and rotating its token.

use std::collections::HashMap;
use std::time::Duration;

use axum::extract::{Query, State as Shared};
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use url::Url;

use super::Outcome;
use crate::Impossible;
use crate::args::{Args, without_nulls};
use crate::page::html::escape;
use crate::slack::directory::Token;
use crate::slack::{Slack, State, ids};

const CODE_LIFETIME: Duration = Duration::from_secs(600);
const TOKEN_LIFETIME: Duration = Duration::from_secs(12 * 3_600);
/// How long a spent refresh token still works. Slack says only that it is short.
const REFRESH_GRACE: Duration = Duration::from_secs(15);

struct Code {
    app_id: String,
    team_id: String,
    scope: String,
    redirect_uri: String,
    issued: Duration,
}

#[derive(Default)]
pub(in crate::slack) struct Grants {
    codes: HashMap<String, Code>,
    /// Each refresh token's access token, and when it was first spent.
    refresh_tokens: HashMap<String, (String, Option<Duration>)>,
}

/// Issues a code, and returns the address that the browser is sent back to.
fn grant(state: &mut State, query: &Value, team_id: &str) -> Result<Url, Impossible> {
    let needed = |key| query.text(key).ok_or_else(|| Impossible(format!("the authorize URL has no {key}")));
    let (client_id, redirect_uri) = (needed("client_id")?, needed("redirect_uri")?);
    let app = state.directory.apps.values().find(|app| app.client_id == client_id);
    let app_id = app.ok_or_else(|| Impossible("no app has this client_id".to_owned()))?.id.clone();
    let back = Url::parse(redirect_uri).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut back = back.ok_or_else(|| Impossible("redirect_uri is not a web address".to_owned()))?;
    if !state.directory.teams.contains_key(team_id) {
        return Err(Impossible("there is no such workspace".to_owned()));
    }
    let grant = Code {
        app_id,
        team_id: team_id.to_owned(),
        scope: needed("scope")?.to_owned(),
        redirect_uri: redirect_uri.to_owned(),
        issued: state.clock.now(),
    };
    let code = state.secrets.mint("");
    back.query_pairs_mut()
        .append_pair("code", &code)
        .extend_pairs(query.text("state").map(|state| ("state", state)));
    state.grants.codes.insert(code, grant);
    Ok(back)
}

impl Slack {
    /// Presses Allow on the authorize page at `url`, in a workspace. Returns the redirect to follow.
    pub fn approve_install(&self, url: &str, team_id: &str) -> Result<String, Impossible> {
        let query = url.split_once('?').unwrap_or_default().1;
        let query = serde_urlencoded::from_str(query).map_err(|error| Impossible(error.to_string()))?;
        grant(&mut self.state(), &query, team_id).map(String::from)
    }
}

pub(super) async fn authorize(Shared(slack): Shared<Slack>, Query(query): Query<Value>) -> Response {
    let back = match grant(&mut slack.state(), &query, query.text("team").unwrap_or(ids::TEAM)) {
        Ok(back) => back,
        Err(Impossible(why)) => return (StatusCode::BAD_REQUEST, why).into_response(),
    };
    let [scope, back] = [query.text("scope").unwrap_or_default(), back.as_str()].map(escape);
    let page = format!(
        "<!doctype html><meta charset=utf-8><title>Install the app</title>\
         <link rel=stylesheet href=/page/assets/base.css><main class=consent><h1>Install the app?</h1>\
         <p>It asks for: {}</p><a class=\"button primary\" href=\"{back}\">Allow</a></main>",
        scope.replace(',', ", ")
    );
    (
        [(header::CONTENT_SECURITY_POLICY, "default-src 'none'; style-src 'self'; frame-ancestors 'none'")],
        Html(page),
    )
        .into_response()
}

pub(super) fn access(state: &mut State, basic: Option<&str>, args: &Value) -> Outcome {
    let basic = basic.and_then(|encoded| String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok());
    let in_form = args.text("client_id").zip(args.text("client_secret"));
    let (id, secret) = basic.as_deref().and_then(|pair| pair.split_once(':')).or(in_form).unwrap_or_default();
    let app = state.directory.apps.values().find(|app| app.client_id == id).ok_or("invalid_client_id")?;
    let app_id = Some(app).filter(|app| app.client_secret == secret).ok_or("bad_client_secret")?.id.clone();

    let (now, rotates) = (state.clock.now(), state.settings.token_rotation);
    let token = state.secrets.mint(if rotates { "xoxe.xoxb-" } else { "xoxb-" });
    let expires = rotates.then_some(now + TOKEN_LIFETIME);
    let bot_user = if args["grant_type"] == "refresh_token" {
        let old = args.text("refresh_token").and_then(|used| state.grants.refresh_tokens.get_mut(used));
        let old =
            old.and_then(|(old, spent)| (now < *spent.get_or_insert(now) + REFRESH_GRACE).then_some(old));
        let old = old.and_then(|old| state.directory.tokens.get(old)).filter(|old| !old.revoked);
        let bot_user = old.ok_or("invalid_refresh_token")?.bot_user.clone();
        state
            .directory
            .tokens
            .insert(token.clone(), Token { bot_user: bot_user.clone(), expires, revoked: false });
        bot_user
    } else {
        let code = args.text("code").and_then(|code| state.grants.codes.remove(code));
        let code = code
            .filter(|code| code.app_id == app_id && now < code.issued + CODE_LIFETIME)
            .ok_or("invalid_code")?;
        if args["redirect_uri"] != code.redirect_uri {
            return Err("bad_redirect_uri".into());
        }
        let mut installed = state.directory.install(&app_id, &code.team_id, token.clone(), expires);
        installed.scopes = code.scope.split([',', ' ']).map(str::to_owned).collect();
        let bot_user = installed.bot_user_id.clone();
        state.directory.installations.insert(bot_user.clone(), installed);
        bot_user
    };
    let bot = state.directory.installations.get_mut(&bot_user).filter(|bot| bot.app_id == app_id);
    let bot = bot.ok_or("invalid_refresh_token")?;
    bot.bot_token.clone_from(&token);
    let refresh_token = rotates.then(|| state.secrets.mint("xoxe-1-"));
    state.grants.refresh_tokens.extend(refresh_token.clone().zip(Some((token.clone(), None))));
    let mut reply = without_nulls(json!({
        "access_token": token,
        "token_type": "bot",
        "refresh_token": refresh_token,
        "expires_in": rotates.then_some(TOKEN_LIFETIME.as_secs()),
        "scope": Vec::from_iter(bot.scopes.clone()).join(","),
        "app_id": app_id,
        "bot_user_id": bot_user,
        "team": { "id": bot.team_id, "name": state.directory.teams.get(&bot.team_id) },
        "is_enterprise_install": false,
        "authed_user": { "id": ids::ANA },
    }));
    reply["enterprise"] = Value::Null;
    Ok(reply)
}
