//! The way of a message into a session, on every channel.

use futures::FutureExt;
use futures::future::{OptionFuture, try_join};
use threadline_channel::admit::{Earlier, NewMessage, Trigger};
use threadline_ports::PortError;
use threadline_protocol::text::is_stop;
use threadline_protocol::{Edit, Input, InputBody, InputKey, Message, MessageId, Post, SessionId, Timestamp};

use super::Admissions;
use crate::hooks::{Hook, HookContext, IncomingMessage, Verdict};
use crate::inbox::{Seen, Stored};

type MessageHook = Hook<IncomingMessage, Verdict>;

/// What is known of a message once it is certain to be stored.
struct Accepted {
    /// The thread's earlier messages, if they have been read already.
    earlier: Option<Earlier>,
    /// Its place among the session's inputs, which is after any that its hook sent.
    at: Timestamp,
}

impl Admissions {
    pub(super) async fn message(&self, arrival: NewMessage) -> Result<(), PortError> {
        let hook = self.hooks.for_message(arrival.is_direct, arrival.trigger.mentions_bot);
        if arrival.trigger.expects_answer {
            return self.addressed(arrival, hook).await;
        }
        match hook {
            Some(hook) => self.overheard(arrival, &hook).await,
            None if arrival.cap.is_some() => self.addressed(arrival, None).await,
            None if arrival.may_follow && self.existing_session(&arrival.trigger).await?.is_some() => {
                self.addressed(arrival, None).await
            }
            None => self.stop_if_asked(&arrival).await,
        }
    }

    /// For a message that is not admitted: a typed `stop` works wherever the Stop button would.
    async fn stop_if_asked(
        &self,
        NewMessage { trigger, incoming, may_stop, .. }: &NewMessage,
    ) -> Result<(), PortError> {
        if is_stop(&incoming.words)
            && (trigger.expects_answer || *may_stop)
            && let Some(session) = self.existing_session(trigger).await?
        {
            let stop = Input { key: InputKey::new(format!("stop:{}", trigger.key)), ..trigger.stop(None) };
            self.services.inbox.submit(&session, &stop, &trigger.trace).await?;
        }
        Ok(())
    }

    /// The status shows at once, and the hook or anything slow comes after it.
    async fn addressed(&self, arrival: NewMessage, hook: Option<MessageHook>) -> Result<(), PortError> {
        let (inbox, trigger) = (&self.services.inbox, &arrival.trigger);
        if !self.is_within(arrival.cap.as_ref(), trigger).await? {
            return Ok(());
        }
        let Some(session) = self.services.session_of(trigger).await? else { return Ok(()) };
        let mut message = arrival.message();
        let (look_up, renewal) = self.describe(&session, &mut message).into_look_ups();

        // With nothing to wait for, storing the message is also the check that it is new.
        if hook.is_none() && arrival.files.is_empty() && arrival.history.is_none() && look_up.is_none() {
            let input = input(trigger, trigger.at, message);
            let (store, show) =
                (inbox.store(&session, &input), self.show_received(&session, trigger, &arrival.post));
            if arrival.is_fresh() {
                // If it is a copy after all, the run that is woken puts the status right.
                let (stored, shown) = tokio::join!(store, show);
                stored.and(shown)?;
            } else if store.await? == Stored::Fresh {
                show.await?;
            } else {
                return self.wake_again(&session, trigger).await;
            }
            inbox.wake(&session, &trigger.trace, true).await?;
            OptionFuture::from(renewal).await;
            return Ok(());
        }

        let vetting = self.announce_and_vet(&session, &arrival, hook, &mut message);
        let (Some(Accepted { earlier, at }), _) =
            try_join(vetting, OptionFuture::from(look_up).map(Ok)).await?
        else {
            return Ok(());
        };
        self.complete(&session, &arrival, message, earlier, at).await
    }

    /// Shows the status and asks the hook. Gives `None` for a message that came before, or that the hook drops.
    async fn announce_and_vet(
        &self,
        session: &SessionId,
        arrival: &NewMessage,
        hook: Option<MessageHook>,
        message: &mut Message,
    ) -> Result<Option<Accepted>, PortError> {
        let (inbox, trigger) = (&self.services.inbox, &arrival.trigger);
        let announce = async {
            let seen = inbox.seen(session, &trigger.key).await?;
            if seen.is_none() {
                self.show_received(session, trigger, &arrival.post).await?;
            }
            Ok::<_, PortError>(seen)
        };
        // Reading a thread changes nothing, so a plain follow-up does it meanwhile.
        let is_plain = hook.is_none() && arrival.files.is_empty();
        let read_early = OptionFuture::from(is_plain.then(|| self.earlier(session, arrival)));
        let (seen, earlier) = tokio::join!(announce, read_early);
        if let Some(seen) = seen? {
            if seen == Seen::Dropped {
                self.tell_dropped(session, trigger).await?;
            }
            return self.wake_again(session, trigger).await.map(|()| None);
        }
        let Some(hook) = hook else {
            return Ok(Some(Accepted { earlier: earlier.transpose()?, at: trigger.at }));
        };
        let context = HookContext::new(&self.services, trigger);
        if let Some(Verdict::Accept(admission)) =
            self.run_hook(&context, trigger, &hook, arrival.incoming.clone()).await?
        {
            admission.apply(message);
            return Ok(Some(Accepted { earlier: None, at: context.next_input_at() }));
        }
        self.stop_if_asked(arrival).await?;
        // The verdict is stored first, since the hook may accept at the next attempt what was said to be dropped.
        if arrival.is_retry() || inbox.mark_dropped(session, &trigger.key).await? {
            self.tell_dropped(session, trigger).await?;
        }
        tracing::info!(unanswered = true, %session, "a hook dropped a message");
        self.restore_status(session, &trigger.trace).await?;
        Ok(None)
    }

    /// A message that was not meant for the bot shows no status unless the hook accepts it.
    async fn overheard(&self, arrival: NewMessage, hook: &MessageHook) -> Result<(), PortError> {
        let (inbox, trigger) = (&self.services.inbox, &arrival.trigger);
        let (markers, heard) = (trigger.marker_session(), overheard_key(&trigger.key));
        if inbox.has_seen(&markers, &heard).await? {
            return Ok(());
        }
        let context = HookContext::new(&self.services, trigger);
        if let Some(Verdict::Accept(admission)) =
            self.run_hook(&context, trigger, hook, arrival.incoming.clone()).await?
            && self.is_within(arrival.cap.as_ref(), trigger).await?
            && let Some(session) = self.services.session_of(trigger).await?
        {
            let mut message = arrival.message();
            admission.apply(&mut message);
            self.show_received(&session, trigger, &arrival.post).await?;
            self.complete(&session, &arrival, message, None, context.next_input_at()).await?;
        } else {
            self.stop_if_asked(&arrival).await?;
        }
        inbox.mark_seen(&markers, &heard).await
    }

    /// Adds the thread's earlier messages, the files and the names, stores the message and wakes its session.
    async fn complete(
        &self,
        session: &SessionId,
        arrival: &NewMessage,
        mut message: Message,
        earlier: Option<Earlier>,
        at: Timestamp,
    ) -> Result<(), PortError> {
        let earlier = async {
            match earlier {
                Some(read_already) => Ok(read_already),
                None => self.earlier(session, arrival).await,
            }
        };
        self.attach(session, &mut message, (&arrival.files, arrival.incoming.platform), earlier).await?;
        let renewal = self.describe_fully(session, &mut message).await;
        let (inbox, trigger) = (&self.services.inbox, &arrival.trigger);
        inbox.store(session, &input(trigger, at, message)).await?;
        inbox.wake(session, &trigger.trace, true).await?;
        renewal.await;
        Ok(())
    }

    async fn earlier(&self, session: &SessionId, arrival: &NewMessage) -> Result<Earlier, PortError> {
        match &arrival.history {
            Some(history) => history.read(session, self).await,
            None => Ok(Earlier::default()),
        }
    }

    /// Hands an edit to the thread's session, which ignores it if it was never given the message.
    pub(super) async fn edit(&self, trigger: &Trigger, post: Post, version: u64) -> Result<(), PortError> {
        let Some(session) = self.existing_session(trigger).await? else { return Ok(()) };
        // The edit can take the place of the whole message, so it needs the same names.
        let mut edited = trigger.message_of(post);
        let renewal = self.describe_fully(&session, &mut edited).await;
        let edit = InputBody::Edit(Edit { post: edited.post, principal: edited.principal, version });
        self.services.inbox.submit(&session, &trigger.input(edit), &trigger.trace).await?;
        renewal.await;
        Ok(())
    }

    /// Answers an edit in place of its message, which `arrival` stands for, if that was never admitted.
    pub(super) async fn edit_or_message(
        &self,
        edit: &Trigger,
        mut arrival: NewMessage,
        version: u64,
    ) -> Result<(), PortError> {
        let inbox = &self.services.inbox;
        let Some(session) = self.services.session_of(edit).await? else { return Ok(()) };
        let post = arrival.post.clone();
        if inbox.has_seen(&session, &arrival.trigger.key).await? {
            self.outlast_other_attempts(&session, edit).await?;
        } else {
            arrival.trigger.edit_version = Some(version);
            self.message(arrival).await?;
        }
        // The message itself may have been stored meanwhile. If not, the session has this version and ignores it.
        self.edit(edit, post, version).await
    }

    /// Takes a message out of its session. It uses up the message's key too, since the deletion may have overtaken it.
    pub(super) async fn delete(
        &self,
        trigger: &Trigger,
        id: MessageId,
        key: &InputKey,
    ) -> Result<(), PortError> {
        let inbox = &self.services.inbox;
        let Some(session) = self.services.session_of(trigger).await? else { return Ok(()) };
        let (has_session, ()) =
            tokio::try_join!(inbox.session_exists(&session), inbox.mark_seen(&session, key))?;
        if self.hooks.for_message(false, false).is_some() {
            inbox.mark_seen(&trigger.marker_session(), &overheard_key(key)).await?;
        }
        match has_session {
            true => inbox.submit(&session, &trigger.input(InputBody::Delete(id)), &trigger.trace).await,
            false => Ok(()),
        }
    }

    async fn existing_session(&self, trigger: &Trigger) -> Result<Option<SessionId>, PortError> {
        let Some(session) = self.services.session_of(trigger).await? else { return Ok(None) };
        Ok(self.services.inbox.session_exists(&session).await?.then_some(session))
    }
}

/// Marks that a hook has seen an unaddressed message. The message's own key stays free, for an edit that adds
/// a mention.
fn overheard_key(message: &InputKey) -> InputKey {
    InputKey::new(format!("overheard:{message}"))
}

pub(super) fn input(trigger: &Trigger, at: Timestamp, message: Message) -> Input {
    Input { at, ..trigger.input(InputBody::Message(Box::new(message))) }
}
