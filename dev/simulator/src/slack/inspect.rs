//! What a test can see.

use bytes::Bytes;

use super::{File, Message, Modal, Slack, Status, StatusChange};

impl Slack {
    /// A message as it is now; ephemeral ones too.
    pub fn message(&self, channel: &str, ts: &str) -> Option<Message> {
        self.state().find(channel, ts).cloned()
    }

    /// What a channel shows outside threads, oldest first.
    pub fn history(&self, channel: &str) -> Vec<Message> {
        let state = self.state();
        state.store.resolve(channel, state.store.top_level(channel)).cloned().collect()
    }

    /// A thread's root and replies, oldest first.
    pub fn thread(&self, channel: &str, thread_ts: &str) -> Vec<Message> {
        let state = self.state();
        let replies = state.store.resolve(channel, state.store.replies(channel, thread_ts));
        state.store.get(channel, thread_ts).into_iter().chain(replies).cloned().collect()
    }

    /// What bots have replied in the thread of `message`, oldest first.
    pub fn bot_replies(&self, message: &Message) -> Vec<Message> {
        self.bot_replies_from(message, 0).unwrap_or_default()
    }

    fn bot_replies_from(&self, message: &Message, at_least: usize) -> Option<Vec<Message>> {
        let state = self.state();
        let replies =
            state.store.resolve(&message.channel, state.store.replies(&message.channel, message.root()));
        let replies: Vec<_> = replies.filter(|reply| reply.is_from_bot()).collect();
        (replies.len() >= at_least).then(|| replies.into_iter().cloned().collect())
    }

    /// Waits until the thread of `message` has `count` replies from bots, and returns them all.
    pub async fn wait_for_replies(&self, message: &Message, count: usize) -> Vec<Message> {
        self.wait_for(|| self.bot_replies_from(message, count)).await
    }

    /// Waits for a bot's first reply after `message` in its thread.
    pub async fn wait_for_reply(&self, message: &Message) -> Message {
        self.wait_for_message(message, |_| true).await
    }

    /// Waits for a bot's first reply after `message` in its thread that passes `filter`.
    pub async fn wait_for_message(&self, message: &Message, filter: impl Fn(&Message) -> bool) -> Message {
        let after = super::message::micros(&message.ts).unwrap_or_default() + 1;
        self.wait_for(|| {
            let later: Vec<_> = {
                let store = &self.state().store;
                let keys = store.replies(&message.channel, message.root()).range(after..);
                keys.filter_map(|&key| store.at(&message.channel, key)).cloned().collect()
            };
            later.into_iter().find(|reply| reply.is_from_bot() && filter(reply))
        })
        .await
    }

    /// Every stored message, channel by channel.
    pub fn all_messages(&self) -> Vec<Message> {
        self.state().store.messages().cloned().collect()
    }

    /// The ephemeral messages that a person can see, channel by channel.
    pub fn ephemerals(&self, user: &str) -> Vec<Message> {
        let state = self.state();
        state
            .ephemerals
            .messages()
            .filter(|message| message.visible_to.as_deref() == Some(user))
            .cloned()
            .collect()
    }

    /// A thread's status now.
    pub fn status(&self, channel: &str, thread_ts: &str) -> Status {
        self.state().status(channel, thread_ts)
    }

    /// A thread's latest thousand status changes, oldest first.
    pub fn status_history(&self, channel: &str, thread_ts: &str) -> Vec<StatusChange> {
        let state = self.state();
        state.statuses.get(channel, thread_ts).map(|status| status.history.clone().into()).unwrap_or_default()
    }

    /// The texts in [`status_history`](Self::status_history); an empty one cleared the status.
    pub fn status_texts(&self, channel: &str, thread_ts: &str) -> Vec<String> {
        let changes = self.status_history(channel, thread_ts).into_iter();
        changes
            .filter_map(|change| if let StatusChange::Text(text) = change { Some(text) } else { None })
            .collect()
    }

    /// Whether a stream is still open.
    pub fn is_streaming(&self, message: &Message) -> bool {
        self.message(&message.channel, &message.ts)
            .is_some_and(|message| message.is_streaming(self.clock.now()))
    }

    /// Every completed file, oldest first.
    pub fn files(&self) -> Vec<File> {
        self.state().store.files().values().cloned().collect()
    }

    /// A file's bytes.
    pub fn file_content(&self, file_id: &str) -> Option<Bytes> {
        self.state().store.content(file_id)
    }

    /// The modal that a person has in front of them.
    pub fn modal(&self, user: &str) -> Option<Modal> {
        self.state().modals.get(user)?.last().cloned()
    }
}
