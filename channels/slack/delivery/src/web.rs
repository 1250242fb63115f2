//! The one path to Slack's Web API. A call's error says whether to try again, and waiting is the
//! queue's job.

use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Request, Response};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use threadline_channel::delivery::{ANSWER_MAX_BYTES, ApiError, Http, check_status, retry_after_secs};

use crate::base_urls::BaseUrls;

/// The Web API before any token is chosen.
pub(crate) struct Web {
    pub(crate) http: Http,
    pub(crate) urls: BaseUrls,
}

impl Web {
    /// Answers a command or a shortcut privately. The address carries its own credential, so the bot's token
    /// is not sent to it.
    pub(crate) async fn respond(&self, url: &str, text: &Value, timeout: Duration) -> Result<(), ApiError> {
        if !url.parse().is_ok_and(|url| self.urls.takes_responses(&url)) {
            return Err(ApiError::Refused("foreign_host".into()));
        }
        let body = json!({ "response_type": "ephemeral", "text": text }).to_string();
        let request = Request::post(url).header(CONTENT_TYPE, "application/json").body(body.into());
        check_status(&self.http.send(request, timeout, ANSWER_MAX_BYTES).await?)
    }

    /// `authorization` is the header's whole value.
    pub(crate) async fn call(
        &self,
        authorization: Option<&str>,
        method: &str,
        arguments: &Value,
        timeout: Duration,
    ) -> Result<Value, ApiError> {
        if !method.split('.').all(|word| !word.is_empty() && word.bytes().all(|b| b.is_ascii_alphanumeric()))
        {
            return Err(ApiError::Refused("unknown_method".into()));
        }
        let mut request = Request::post(format!("{}{method}", self.urls.api))
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        if let Some(authorization) = authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        let request = request.body(form(arguments));
        classify(&match is_repeatable(method) {
            true => self.http.send_repeatable(request, timeout, ANSWER_MAX_BYTES).await?,
            false => self.http.send(request, timeout, ANSWER_MAX_BYTES).await?,
        })
    }
}

/// Whether the method only reads, or sets a status.
fn is_repeatable(method: &str) -> bool {
    const VERBS: [&str; 7] = ["setStatus", "replies", "history", "info", "list", "members", "test"];
    method.rsplit('.').next().is_some_and(|verb| VERBS.contains(&verb))
}

pub(crate) fn bearer(token: &SecretString) -> String {
    format!("Bearer {}", token.expose_secret().trim())
}

/// The messages on a page of a thread or a channel.
pub(crate) fn messages(page: &Value) -> &[Value] {
    page["messages"].as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn next_cursor(page: &Value) -> Option<&str> {
    page["response_metadata"]["next_cursor"].as_str().filter(|cursor| !cursor.is_empty())
}

/// Every method takes a form, with nested values as JSON; only some take JSON. Nulls are left out.
fn form(arguments: &Value) -> Bytes {
    let mut form = url::form_urlencoded::Serializer::new(String::new());
    for (name, value) in arguments.as_object().into_iter().flatten() {
        match value {
            Value::Null => continue,
            Value::String(text) => form.append_pair(name, text),
            nested => form.append_pair(name, &nested.to_string()),
        };
    }
    form.finish().into()
}

fn classify(response: &Response<Bytes>) -> Result<Value, ApiError> {
    let status = match check_status(response) {
        Err(error) if error.is_transient() => return Err(error),
        status => status,
    };
    let answer: Value = threadline_protocol::json::read(response.body()).unwrap_or_default();
    let Some(code) = answer["error"].as_str().filter(|_| answer["ok"] != true) else {
        status?;
        return if answer["ok"] == true {
            Ok(answer)
        } else {
            Err(ApiError::Unclear("unreadable answer".into()))
        };
    };
    let code: String = code.chars().take(80).collect();
    Err(match code.as_str() {
        "ratelimited" | "rate_limited" => ApiError::rate_limited(retry_after_secs(response)),
        "service_unavailable" | "request_timeout" | "team_added_to_org" => ApiError::Unavailable(code),
        "fatal_error" | "internal_error" => ApiError::Unclear(code),
        _ => ApiError::Refused(code),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn classified(status: u16, body: &'static str) -> Result<Value, ApiError> {
        classify(&Response::builder().status(status).header("retry-after", "30").body(body.into()).unwrap())
    }

    #[test]
    fn the_status_is_judged_before_the_body() {
        assert_eq!(classified(429, ""), Err(ApiError::RateLimited { retry_after: Duration::from_secs(30) }));
        assert_eq!(classified(503, r#"{"ok":false,"error":"x"}"#), Err(ApiError::Unclear("http_503".into())));
        assert_eq!(classified(404, "<html>"), Err(ApiError::Refused("http_404".into())));
    }

    #[test]
    fn an_answer_counts_only_when_slack_says_ok() {
        assert_eq!(classified(200, r#"{"ok":true}"#), Ok(json!({ "ok": true })));
        assert_eq!(
            classified(200, r#"{"ok":false,"error":"is_archived"}"#),
            Err(ApiError::Refused("is_archived".into()))
        );
        assert!(classified(200, r#"{"ok":false,"error":"internal_error"}"#).unwrap_err().is_unclear());
        assert!(classified(200, r#"{"ok":tr"#).unwrap_err().is_unclear());
    }

    #[test]
    fn nested_arguments_travel_as_json_and_nulls_stay_behind() {
        assert_eq!(
            form(&json!({ "a": "x&y", "b": [1], "c": null, "d": false })),
            "a=x%26y&b=%5B1%5D&d=false"
        );
    }

    #[test]
    fn half_an_emoji_in_a_threads_history_does_not_cost_the_page() {
        let page = Response::new(Bytes::from_static(br#"{"ok":true,"messages":[{"text":"cut \ud83d"}]}"#));
        assert_eq!(classify(&page).unwrap()["messages"][0]["text"], "cut \u{fffd}");
    }
}
