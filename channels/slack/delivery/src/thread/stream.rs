//! Showing a reply as the model writes it.
//!
//! A stream is only ever a preview. Whenever it is uncertain what Slack has, appending stops, and
//! the finished reply replaces the message in one edit. Slack limits streams far more tightly than posts,
//! so when it will not finish one now, the reply is posted as a message of its own and the stream is deleted.

use std::time::Duration;

use serde_json::{Value, json};
use threadline_channel::delivery::Conversation;
use threadline_channel::delivery::{ApiCall, ApiError, Deferred, Failures, Mark, Posted};
use threadline_protocol::text::utf16_len;
use threadline_protocol::{Draft, Event, TurnOutcome, digest};
use threadline_slack::address::user_of;
use threadline_slack::outbound::safe_prefix;

use super::post::{Place, ts_of};
use super::reply::MARKDOWN_MAX_UNITS;
use super::status::{REFUSED_LIFETIME, is_unsupported};
use super::{SlackBatch, SlackThread};
use crate::api::{Marker, directory, merged, metadata};
use crate::state::Stream;

/// The finished reply may be queued behind a call for its preview, so such a call gets little time.
const PREVIEW_TIMEOUT: Duration = Duration::from_secs(3);
const STOP_AND_DELETE: [&str; 2] = ["chat.stopStream", "chat.delete"];
const OPENING_MAX_BYTES: usize = 80;
/// Slack takes less `text` in an edit than in a post. Beside blocks, nobody sees it.
const EDIT_TEXT_MAX_BYTES: usize = 4_000;

/// What a streamed message is to become.
#[derive(Clone, Copy)]
pub(super) struct Ending<'a> {
    pub(super) markdown: &'a str,
    /// For a reply with a footer, the whole message's `text` and `blocks`. The first block is the Markdown.
    pub(super) blocks: Option<&'a Value>,
}

/// Text is always sent as chunks, since a stream cannot switch between `chunks` and `markdown_text`.
fn chunks(text: &str) -> Value {
    json!((!text.is_empty()).then(|| [json!({ "type": "markdown_text", "text": text })]))
}

fn for_an_edit(content: &Value) -> Value {
    let text = content["text"].as_str().unwrap_or_default();
    json!({ "text": text[..text.floor_char_boundary(EDIT_TEXT_MAX_BYTES)], "blocks": content["blocks"] })
}

fn confirmed(text: &str) -> Option<(usize, String)> {
    Some((text.len(), digest(&[text])))
}

/// Gives the part of `text` that Slack does not have yet, if `text` is known to begin with what Slack has.
fn unsent<'a>(stream: &Stream, text: &'a str) -> Option<&'a str> {
    let (sent, rest) = text.split_at_checked(stream.confirmed.as_ref()?.0)?;
    (confirmed(sent) == stream.confirmed).then_some(rest)
}

impl SlackThread {
    fn naming(&self, ts: &str) -> Value {
        json!({ "channel": self.address.channel, "ts": ts })
    }

    pub(super) fn is_set_to_stream(&self) -> bool {
        self.client.config().streams_in(&self.address.channel) && self.rendering.allows_streaming()
    }

    /// Begins no more streams in this installation for as long as the error suggests that they would fail.
    fn pause_streaming_after(&self, error: &ApiError) {
        let pause = if is_unsupported(error) { REFUSED_LIFETIME } else { error.retry_after() };
        if !pause.is_zero() {
            self.streaming_paused.put(self.address.bot.clone(), (), self.client.now() + pause);
        }
    }

    pub(super) async fn stream(&self, batch: &mut SlackBatch, draft: Option<&Draft>) {
        let draft = draft.filter(|_| self.is_set_to_stream());
        if batch.own.stream.as_ref().is_some_and(|stream| Some(stream.draft) != draft.map(|draft| draft.id)) {
            self.drop_stream(batch, &STOP_AND_DELETE).await;
        }
        let Some(draft) = draft.filter(|draft| utf16_len(&draft.text) <= MARKDOWN_MAX_UNITS) else { return };
        let text = safe_prefix(&draft.text, self.broadcasts());
        let shown = match batch.own.stream.is_some() {
            true => self.append(batch, &text).await,
            false => self.start(batch, draft, &text).await,
        };
        if let Err(error) = shown {
            tracing::warn!(%error, "streaming failed, and the reply will be shown when it is finished");
        }
    }

    async fn start(&self, batch: &mut SlackBatch, draft: &Draft, text: &str) -> Result<(), ApiError> {
        let (Some(thread_ts), Some(user)) = (self.root(batch), user_of(&draft.caller)) else { return Ok(()) };
        if !self.streams() || !text.chars().any(char::is_alphanumeric) {
            return Ok(());
        }
        let team = self.team_of(user).await;
        let opening = Some(text[..text.floor_char_boundary(OPENING_MAX_BYTES)].to_owned());
        let stream = Stream { draft: draft.id, opening, ..Stream::default() };
        (batch.own.stream, batch.own.has_streamed) = (Some(stream.clone()), true);
        batch.checkpoint().await?;
        let arguments = json!({
            "channel": self.address.channel,
            "thread_ts": thread_ts,
            "recipient_user_id": team.as_ref().map(|_| user),
            "recipient_team_id": team,
            "chunks": chunks(text),
        });
        let started = self.api().call_within("chat.startStream", &arguments, PREVIEW_TIMEOUT).await;
        batch.own.stream = Some(match &started {
            Ok(message) => Stream { ts: ts_of(message), opening: None, confirmed: confirmed(text), ..stream },
            Err(error) if error.is_unclear() => stream,
            Err(_) => Stream { opening: None, ..stream },
        });
        started.map(drop).inspect_err(|error| self.pause_streaming_after(error))
    }

    /// Outside a direct message a stream names its reader's own team, which in a shared channel or on
    /// Enterprise Grid is not the installation.
    async fn team_of(&self, user: &str) -> Option<String> {
        if self.address.channel.starts_with('D') {
            return None;
        }
        let person = directory::person(&self.client, &self.address.bot, user).await;
        let person =
            person.inspect_err(|error| tracing::warn!(%error, "the reader's team is taken to be ours"));
        Some(person.map_or_else(|_| self.address.bot.installation.clone(), |person| person.team))
    }

    async fn append(&self, batch: &mut SlackBatch, text: &str) -> Result<(), ApiError> {
        batch.prepare().await?;
        let now = batch.now();
        let Some(stream) = batch.own.stream.as_mut().filter(|stream| stream.not_before <= now) else {
            return Ok(());
        };
        let (Some(ts), Some(rest)) = (&stream.ts, unsent(stream, text).filter(|rest| !rest.is_empty()))
        else {
            return Ok(());
        };
        let arguments = merged(self.naming(ts), json!({ "chunks": chunks(rest) }));
        let appended = self.api().call_within("chat.appendStream", &arguments, PREVIEW_TIMEOUT).await;
        match &appended {
            Ok(_) => stream.confirmed = confirmed(text),
            Err(error) if error.is_transient() && !error.is_unclear() => {
                stream.not_before = now + error.retry_after()
            }
            Err(_) => stream.confirmed = None,
        }
        appended.map(drop)
    }

    /// Gives the `ts` of the stream's message. If the call that began it had no clear answer, the message is
    /// looked for.
    async fn stream_ts(&self, batch: &mut SlackBatch) -> Result<Option<String>, ApiError> {
        let Some(mut stream) = batch.own.stream.clone() else { return Ok(None) };
        if let Some(opening) = &stream.opening.take() {
            // An earlier draft may read the same, and its pending deletion would take the reply with it.
            let calls = batch.state.deferred.iter().flat_map(|deferred| &deferred.calls);
            let except = &calls.filter_map(|call| call.arguments["ts"].as_str()).collect::<Vec<_>>();
            let look_up = self.look_for(batch, &Place::Thread, Marker::Stream { opening, except });
            // A reply that is in doubt cannot go ahead without the answer, so only then is it worth a long wait.
            let found = match batch.in_doubt() {
                true => look_up.await,
                false => tokio::time::timeout(PREVIEW_TIMEOUT, look_up)
                    .await
                    .unwrap_or_else(|_| Err(ApiError::Unavailable("timed out".into()))),
            };
            stream.ts = found?.as_ref().and_then(ts_of);
            batch.own.stream = Some(stream.clone());
        }
        Ok(stream.ts)
    }

    /// Turns the streamed message into the finished reply. Gives `None` if the reply needs a message of its
    /// own.
    pub(super) async fn finish_stream(
        &self,
        batch: &mut SlackBatch,
        label: &str,
        draft: Option<u64>,
        ending: Ending<'_>,
    ) -> Result<Option<Posted>, ApiError> {
        let is_this_replys =
            |stream: &Stream| Some(stream.draft) == draft && stream.pending_methods.is_empty();
        if !batch.own.stream.as_ref().is_some_and(is_this_replys) {
            return Ok(None);
        }
        match self.complete_stream(batch, label, ending).await {
            // The stream is given up only when it is certain that no attempt has made it the reply.
            Err(error) if !error.is_unclear() && !batch.in_doubt() => {
                tracing::warn!(%error, "the stream cannot be finished now, so the reply is posted in its place");
                if let Some(stream) = &mut batch.own.stream {
                    stream.pending_methods = STOP_AND_DELETE.map(str::to_owned).into();
                }
                // This is saved first, so that no retry finishes the stream as well.
                batch.checkpoint().await.map(|()| None)
            }
            finished => finished,
        }
    }

    async fn complete_stream(
        &self,
        batch: &mut SlackBatch,
        label: &str,
        Ending { markdown, blocks }: Ending<'_>,
    ) -> Result<Option<Posted>, ApiError> {
        let Some(ts) = self.stream_ts(batch).await? else { return Ok(None) };
        // The idempotency key is attached only once the text is whole, so that a look-up never takes a
        // partial message for the reply.
        let keyed = merged(self.naming(&ts), json!({ "metadata": metadata(&batch.key(label), None) }));
        // Slack puts the blocks of a stop under the streamed text.
        let footer = blocks.and_then(|content| content["blocks"].as_array()?.get(1..));
        let stop = merged(keyed.clone(), json!({ "blocks": footer }));
        let replace = merged(keyed, blocks.map_or_else(|| json!({ "markdown_text": markdown }), for_an_edit));
        let stopped = match batch.own.stream.as_ref().and_then(|stream| unsent(stream, markdown)) {
            Some(rest) => self.stop_with(batch, &ts, rest, stop, &replace).await?,
            None => false,
        };
        if !stopped {
            self.ending_call(batch, "chat.stopStream", &self.naming(&ts)).await?;
            if !self.ending_call(batch, "chat.update", &replace).await? {
                return Ok(None);
            }
        }
        let posted = Posted { channel: self.address.channel.clone(), id: Some(ts) };
        batch.own.stream = None;
        batch.own.last_post_ts.clone_from(&posted.id);
        batch.mark(label, Mark::Posted(posted.clone()));
        Ok(Some(posted))
    }

    /// Adds the reply's last words and stops the stream. Gives whether the message now holds the whole reply.
    async fn stop_with(
        &self,
        batch: &mut SlackBatch,
        ts: &str,
        rest: &str,
        stop: Value,
        replace: &Value,
    ) -> Result<bool, ApiError> {
        let last_words = json!({ "chunks": chunks(rest) });
        let both = merged(stop.clone(), last_words.clone());
        let limit = match self.ending_call(batch, "chat.stopStream", &both).await {
            Err(limit @ ApiError::RateLimited { .. }) if !batch.in_doubt() => limit,
            stopped => return stopped,
        };
        // Appending has a higher limit than stopping, so people can read everything while the stop waits.
        let append = merged(self.naming(ts), last_words);
        if !rest.is_empty() && !self.ending_call(batch, "chat.appendStream", &append).await? {
            return Err(limit);
        }
        // Slack may end the stream by itself before then, and only an edit can then add the key and the footer.
        let calls = vec![ApiCall::new("chat.stopStream", stop), ApiCall::new("chat.update", replace.clone())];
        let not_before = batch.now() + limit.retry_after();
        batch.state.deferred.push(Deferred { calls, not_before, failures: None });
        Ok(true)
    }

    /// Makes one of the calls that finish a stream, and gives whether Slack accepted it.
    async fn ending_call(
        &self,
        batch: &mut SlackBatch,
        method: &str,
        arguments: &Value,
    ) -> Result<bool, ApiError> {
        batch.prepare().await?;
        let Err(error) = self.api().call(method, arguments).await else { return Ok(true) };
        self.pause_streaming_after(&error);
        if let Some(stream) =
            batch.own.stream.as_mut().filter(|_| error.is_unclear() || !error.is_transient())
        {
            stream.confirmed = None;
        }
        if error.is_transient() { Err(error) } else { Ok(false) }
    }

    /// Ends the stream if the event makes it stale. No stream stays open across a wait, or after the reply
    /// that should have finished it.
    pub(super) async fn end_stream_at(&self, batch: &mut SlackBatch, event: &Event) {
        match event {
            // The draft is still being written, so the event belongs to another turn.
            _ if batch.own.stream.as_ref().is_some_and(|stream| Some(stream.draft) == batch.live_draft) => {}
            // After Stop, the words that people have already seen are left in place.
            Event::TurnEnded { outcome: TurnOutcome::Cancelled, .. } => {
                self.drop_stream(batch, &["chat.stopStream"]).await
            }
            Event::Reply(_) | Event::TurnWaiting | Event::TurnEnded { .. } => {
                self.drop_stream(batch, &STOP_AND_DELETE).await;
            }
            _ => {}
        }
    }

    /// Abandons the stream by calling `methods` on its message. With no `methods`, it only resumes an
    /// abandonment that had to wait.
    pub(super) async fn drop_stream(&self, batch: &mut SlackBatch, methods: &[&str]) {
        let now = batch.now();
        let Some(stream) = &mut batch.own.stream else { return };
        if stream.pending_methods.is_empty() {
            (stream.pending_methods, stream.not_before) =
                (methods.iter().map(|&method| method.into()).collect(), now);
        }
        if stream.pending_methods.is_empty() || now < stream.not_before {
            return;
        }
        let found = self.stream_ts(batch).await;
        let Some(mut stream) = batch.own.stream.take() else { return };
        match found {
            Ok(Some(ts)) => batch.state.defer(
                stream.pending_methods.iter().map(|method| ApiCall::new(method, self.naming(&ts))).collect(),
            ),
            Ok(None) => {}
            Err(error) => {
                tracing::warn!(%error, "could not look for an unfinished stream");
                let failures = Failures::count(&mut stream.failures, now);
                stream.not_before = batch.now() + failures.delay(&error);
                batch.own.stream = Some(stream).filter(|_| !failures.is_hopeless(now));
            }
        }
    }
}
