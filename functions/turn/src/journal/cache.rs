//! The transcripts that this process ran last, so that a warm load reads only what is new.

use lru::LruCache;
use parking_lot::Mutex;
use threadline_protocol::SessionId;
use threadline_session::Transcript;

use super::Position;

const MAX_BYTES: usize = 8 * 1024 * 1024;
const MAX_SESSIONS: usize = 1024;

pub(super) struct Cache(Mutex<Kept>);

struct Kept {
    transcripts: LruCache<SessionId, (Position, Transcript)>,
    bytes: usize,
}

/// About what it takes on the heap.
fn weight(transcript: &Transcript) -> usize {
    2 * transcript.size_bytes() + 128 * transcript.entries().len()
}

impl Cache {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Kept { transcripts: LruCache::unbounded(), bytes: 0 }))
    }

    pub(super) fn put(&self, session: SessionId, position: Position, transcript: Transcript) {
        let mut kept = self.0.lock();
        kept.bytes += weight(&transcript);
        let mut evicted = kept.transcripts.put(session, (position, transcript));
        loop {
            kept.bytes -= evicted.map_or(0, |(_, transcript)| weight(&transcript));
            if kept.bytes <= MAX_BYTES && kept.transcripts.len() <= MAX_SESSIONS {
                return;
            }
            evicted = kept.transcripts.pop_lru().map(|(_, remembered)| remembered);
        }
    }

    /// Removes it, so that the run has the only copy and adds to it in place.
    pub(super) fn take(&self, session: &SessionId) -> Option<(Position, Transcript)> {
        let mut kept = self.0.lock();
        let (position, transcript) = kept.transcripts.pop(session)?;
        kept.bytes -= weight(&transcript);
        Some((position, transcript))
    }
}
