//! A response while it streams in, as the thread may see it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use threadline_model::Delta;
use threadline_protocol::text;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

const REASONING_LINE_MAX_CHARS: usize = 100;
/// Enough to find an opening line in.
const REASONING_KEPT_BYTES: usize = 1024;
/// What one Slack message holds. A longer reply is not streamed to its end.
const DRAFT_MAX_BYTES: usize = 12_000;
/// An answer that is finished sooner than this is posted whole, which takes fewer calls than a stream.
const DRAFT_DELAY: Duration = Duration::from_secs(1);

/// What has streamed in so far, shared between a model call and its run.
pub(in crate::runner) struct Live {
    /// `None` when no draft is wanted.
    pub(in crate::runner) draft_id: Option<u64>,
    so_far: Mutex<SoFar>,
    changed: Notify,
    slow_from: Instant,
}

#[derive(Default)]
pub(in crate::runner) struct SoFar {
    reasoning: String,
    pub(in crate::runner) draft: String,
    pub(in crate::runner) answer_began: bool,
}

impl SoFar {
    pub(in crate::runner) fn reasoning_line(&self) -> String {
        text::clip(&text::first_line(&self.reasoning), REASONING_LINE_MAX_CHARS)
    }
}

impl Live {
    pub(in crate::runner) fn new(with_draft: bool) -> Arc<Self> {
        Arc::new(Self {
            draft_id: with_draft.then(|| fastrand::u64(..1 << 53)),
            so_far: Mutex::default(),
            changed: Notify::new(),
            slow_from: Instant::now() + DRAFT_DELAY,
        })
    }

    /// Whether the call has run for long enough that its draft is worth showing.
    pub(in crate::runner) fn is_slow(&self) -> bool {
        self.slow_from <= Instant::now()
    }

    /// Resolves when there may be more to show: new words, or earlier ones that were held back until now.
    pub(in crate::runner) async fn changed(&self) {
        match self.draft_id.is_some() && !self.is_slow() {
            true => _ = timeout_at(self.slow_from, self.changed.notified()).await,
            false => self.changed.notified().await,
        }
    }

    pub(in crate::runner) fn so_far(&self) -> MutexGuard<'_, SoFar> {
        self.so_far.lock()
    }

    pub(super) fn take(&self, delta: Delta<'_>) {
        let so_far = &mut *self.so_far();
        let (kept, piece, max_bytes) = match delta {
            Delta::Reasoning(piece) => (&mut so_far.reasoning, piece, REASONING_KEPT_BYTES),
            Delta::Text(piece) => {
                so_far.answer_began |= !piece.trim().is_empty();
                (&mut so_far.draft, piece, if self.draft_id.is_some() { DRAFT_MAX_BYTES } else { 0 })
            }
            Delta::Call => return so_far.answer_began = true,
            Delta::Usage { .. } => return,
        };
        // Rounding up fills the limit, so that no later piece is added after a gap.
        if kept.len() < max_bytes {
            kept.push_str(&piece[..piece.ceil_char_boundary(max_bytes - kept.len())]);
            self.changed.notify_one();
        }
    }
}
