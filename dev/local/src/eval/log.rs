//! Keeps the log lines of one run that can explain a failure: warnings, errors, and why nobody was answered.

use std::fmt::{self, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::field::{Field, Visit};
use tracing::subscriber::DefaultGuard;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::{Context, SubscriberExt};

use crate::{UNANSWERED_FIELD, UNSHOWN_FIELDS};

#[derive(Clone, Default)]
pub(super) struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    /// Listens to this thread, which is where all of a run's functions work, until the guard is dropped.
    pub(super) fn listen(&self) -> DefaultGuard {
        tracing::subscriber::set_default(tracing_subscriber::registry().with(self.clone()))
    }

    pub(super) fn take(&self) -> Vec<String> {
        let mut lines = std::mem::take(&mut *self.0.lock());
        lines.dedup();
        lines
    }
}

impl<S: Subscriber> Layer<S> for Log {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let about = event.metadata();
        let explains = *about.level() <= Level::WARN || about.fields().field(UNANSWERED_FIELD).is_some();
        // Dependencies put requests and responses in their log lines.
        if explains && about.target().starts_with("threadline") {
            let mut line = Line::default();
            event.record(&mut line);
            self.0.lock().push(line.message + &line.facts);
        }
    }
}

#[derive(Default)]
struct Line {
    message: String,
    facts: String,
}

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let _ = match field.name() {
            "message" => write!(self.message, "{value:?}"),
            name if UNSHOWN_FIELDS.contains(&name) => Ok(()),
            name => write!(self.facts, " {name}={value:?}"),
        };
    }
}
