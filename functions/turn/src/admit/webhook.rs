//! Turns that another system's event starts.

use std::borrow::Cow;
use std::collections::HashMap;

use serde_json::value::RawValue;
use threadline_agent::Webhook;
use threadline_channel::admit::{StartError, Trigger};
use threadline_ports::PortError;
use threadline_protocol::{Attachment, BlobKey, Dispatched, InputKey, SessionId, WebhookEvent, digest};

use super::Admissions;
use super::proactive::{opened_with, settle, settle_unknown};

/// Of a longer payload the model reads this much, and has the whole as a file.
const QUOTED_MAX_BYTES: usize = 32_000;

impl Admissions {
    pub(super) async fn webhook(&self, event: WebhookEvent, attempt: u32) -> Result<(), PortError> {
        let Some(webhook) = self.services.agent.webhook(&event.name) else {
            return settle_unknown("webhook", &event.name, attempt);
        };
        settle(self.start_for(webhook, event).await)
    }

    async fn start_for(&self, webhook: &Webhook, event: WebhookEvent) -> Result<SessionId, StartError> {
        let (inbox, payload) = (&self.services.inbox, payload(&event.body));
        let key = InputKey::new(format!("webhook:{}", event.id));
        let subject = value_at(&payload, &webhook.thread_key);
        if subject.is_none() && !webhook.thread_key.is_empty() {
            tracing::warn!(
                webhook = webhook.name,
                "an event has no thread_key, so it gets a thread of its own"
            );
        }
        let thread = subject.map_or_else(
            || key.clone(),
            |subject| InputKey::new(format!("webhook:{}", digest(&[&webhook.name, &subject]))),
        );
        let session = self.services.resolve(&webhook.target, &thread, None).await?;

        let trigger = Trigger::proactive(key.clone(), event.id[..16].to_owned(), event.at);
        let trigger = Trigger { audience: webhook.target.audience, ..trigger };
        let mut message = trigger.message(&key, trigger.principal.as_str(), webhook.prompt.clone());
        message.post.attributes.push(("webhook".into(), webhook.name.clone()));
        message.post.attributes.extend(event.kind.map(|kind| ("event".into(), kind)));
        let quoted = &payload[..payload.floor_char_boundary(QUOTED_MAX_BYTES)];
        if quoted.len() < payload.len() {
            let file = self.save(&session, &event.id, &payload).await?;
            message.context.push(format!("The payload is cut below. The whole of it is in {}.", file.name));
            message.attachments.push(file);
        }
        message.payload = Some(quoted.to_owned());
        if let Some(markdown) = &webhook.target.initial_message
            && !inbox.session_exists(&session).await?
        {
            message.context.push(opened_with(markdown));
            let post = Dispatched::Post { key: thread, markdown: markdown.clone() };
            inbox.dispatch(&session, &trigger.trace, post).await?;
        }
        self.submit_message(&session, &trigger, message).await?;
        tracing::info!(%session, trace = trigger.trace, "started a turn for a webhook");
        Ok(session)
    }

    async fn save(&self, session: &SessionId, event: &str, payload: &str) -> Result<Attachment, PortError> {
        let is_json = serde_json::from_str::<&RawValue>(payload).is_ok();
        let (extension, media_type) =
            if is_json { ("json", "application/json") } else { ("txt", "text/plain") };
        let file = Attachment {
            name: format!("payload-{}.{extension}", &event[..8]),
            media_type: media_type.into(),
            size_bytes: payload.len() as u64,
            blob: BlobKey::new(format!("{}attachments/{event}", session.blob_prefix())),
        };
        self.services.ports.blobs.put(&file.blob, payload.to_owned().into()).await?;
        Ok(file)
    }
}

/// GitHub's default is a form whose only field holds the JSON.
fn payload(body: &str) -> Cow<'_, str> {
    let mut fields = url::form_urlencoded::parse(body.as_bytes());
    match (fields.next(), fields.next()) {
        (Some((name, json)), None) if name == "payload" => json,
        _ => body.into(),
    }
}

/// A string or a number in a JSON text. Numbers stay as they were written, so that long ids stay apart.
fn value_at(json: &str, path: &[String]) -> Option<String> {
    let value = path.iter().try_fold(Some(json).filter(|_| !path.is_empty())?, |json, step| {
        let inner = match json.trim_start().starts_with('[') {
            true => *serde_json::from_str::<Vec<&RawValue>>(json).ok()?.get(step.parse::<usize>().ok()?)?,
            false => *serde_json::from_str::<HashMap<String, &RawValue>>(json).ok()?.get(step)?,
        };
        Some(inner.get())
    })?;
    let is_number = value.starts_with(|c: char| c.is_ascii_digit() || c == '-');
    let text = if is_number { value.to_owned() } else { serde_json::from_str(value).ok()? };
    Some(text).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_key_is_a_string_or_an_exact_number() {
        let json =
            r#" {"a": {"id": 123456789012345678901, "b": [{"c": "\u0041"}], "none": null, "blank": ""}}"#;
        let at = |path: &str| value_at(json, &path.split('.').map(str::to_owned).collect::<Vec<_>>());
        assert_eq!([at("a.id").unwrap(), at("a.b.0.c").unwrap()], ["123456789012345678901", "A"]);
        for path in ["a", "a.b", "a.b.1", "a.b.c", "a.none", "a.blank", "a.id.more", "b"] {
            assert_eq!(at(path), None, "{path}");
        }
        assert_eq!(value_at("7", &[]), None);
    }

    #[test]
    fn only_a_form_with_nothing_but_a_payload_is_unwrapped() {
        assert_eq!(payload("payload=%7B%22a%22%3A+1%7D"), r#"{"a": 1}"#);
        for body in ["", r#"{"url":"?a&payload=1"}"#, "payload=1&more=2", "a+b"] {
            assert_eq!(payload(body), body);
        }
    }
}
