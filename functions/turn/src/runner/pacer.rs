//! When to tell delivery how things stand: soon enough to feel live, seldom enough to cost little.

use std::time::Duration;

use threadline_protocol::{Draft, MessageId, Status};
use threadline_session::Session;
use tokio::time::Instant;

use super::think::Live;

/// A status that lasts less than this is overtaken before anyone could read it.
const SETTLE: Duration = Duration::from_millis(25);
const MIN_GAP: Duration = Duration::from_millis(100);
/// Slack allows about a hundred stream appends a minute.
const DRAFT_GAP: Duration = Duration::from_millis(600);
const SMALL_GROWTH_CHARS: usize = 4;
const SMALL_GROWTH_GAP: Duration = Duration::from_secs(5);
/// How often a status is sent again where the channel does not say, and how often a task reminds its root.
pub(super) const USUAL_REFRESH: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Shown {
    pub(super) status: Status,
    pub(super) draft: Option<Draft>,
    pub(super) title: Option<String>,
    pub(super) steered_by: Option<MessageId>,
}

impl Shown {
    /// `live` is the model call in flight.
    pub(super) fn of(session: &Session, live: Option<&Live>) -> Self {
        let title = session.state().topic().map(str::to_owned);
        let mut shown =
            Self { status: session.status(), draft: None, title, steered_by: session.steered_by().cloned() };
        if let (Some(live), Some((_, caller))) = (live, session.current_turn()) {
            let so_far = live.so_far();
            let reasoning = so_far.reasoning_line();
            if !reasoning.is_empty() {
                shown.status = Status::Working(reasoning);
            }
            let draft = |id| Draft { id, text: so_far.draft.clone(), caller: caller.principal.clone() };
            let has_words = so_far.answer_began && !so_far.draft.is_empty();
            shown.draft = live.draft_id.filter(|_| has_words && live.is_slow()).map(draft);
        }
        shown
    }
}

pub(super) struct Pacer {
    sent: Option<(Shown, Instant)>,
    stale_since: Option<Instant>,
    /// Someone else has changed the thread's status.
    overwritten: bool,
    refresh_every: Duration,
    refresh_at: Instant,
}

impl Pacer {
    pub(super) fn new(refresh_every: Duration) -> Self {
        Self { sent: None, stale_since: None, overwritten: false, refresh_every, refresh_at: Instant::now() }
    }

    /// Notes an update that is setting out. Returns whether its status is on show already.
    pub(super) fn send(&mut self, shown: Shown) -> bool {
        let now = Instant::now();
        let is_same = self.sent.as_ref().is_some_and(|(sent, _)| sent.status == shown.status);
        let stands = is_same && !self.overwritten && now < self.refresh_at;
        if !stands {
            self.refresh_at = now + self.refresh_every;
        }
        (self.sent, self.stale_since, self.overwritten) = (Some((shown, now)), None, false);
        stands
    }

    pub(super) fn was_overwritten(&mut self) {
        self.overwritten = true;
    }

    /// Whether a run that ends now would leave the wrong status behind.
    pub(super) fn is_behind(&self, shown: &Shown) -> bool {
        self.overwritten || self.sent.as_ref().is_some_and(|(sent, _)| sent != shown)
    }

    /// When the next update is due, if nothing more changes.
    pub(super) fn due(&mut self, shown: &Shown, has_records: bool) -> Option<Instant> {
        let earliest = match &self.sent {
            None => None,
            Some((sent, at)) => Some(
                *at + match (&sent.status, &shown.status) {
                    // Until delivery knows, every further message reads this one again.
                    _ if shown.steered_by.is_some() && shown.steered_by != sent.steered_by => Duration::ZERO,
                    _ if has_records || self.overwritten => MIN_GAP,
                    (Status::Working(_), _) if sent == shown => return Some(self.refresh_at),
                    _ if sent == shown => return None,
                    (before, now) if before == now => DRAFT_GAP,
                    (Status::Working(before), Status::Working(now)) if grew_a_little(before, now) => {
                        SMALL_GROWTH_GAP
                    }
                    _ => MIN_GAP,
                },
            ),
        };
        earliest.max(Some(*self.stale_since.get_or_insert_with(Instant::now) + SETTLE))
    }
}

fn grew_a_little(before: &str, now: &str) -> bool {
    now.strip_prefix(before).is_some_and(|growth| growth.chars().count() < SMALL_GROWTH_CHARS)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait_after(sent: &str, next: &str) -> Duration {
        let working = |text: &str| Shown {
            status: Status::Working(text.into()),
            draft: None,
            title: None,
            steered_by: None,
        };
        let mut pacer = Pacer::new(USUAL_REFRESH);
        assert!(!pacer.send(working(sent)));
        pacer.due(&working(next), false).unwrap() - Instant::now()
    }

    #[tokio::test(start_paused = true)]
    async fn reasoning_that_grew_by_four_characters_shows_at_once_and_less_waits_five_seconds() {
        assert_eq!(wait_after("Let", "Let me?"), MIN_GAP);
        assert_eq!(wait_after("Let", "Let me"), Duration::from_secs(5));
    }

    #[tokio::test(start_paused = true)]
    async fn an_unchanged_status_is_sent_again_only_before_slack_would_drop_it() {
        assert_eq!(wait_after("Working...", "Working..."), USUAL_REFRESH);
    }
}
