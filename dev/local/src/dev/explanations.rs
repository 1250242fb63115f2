//! Copies to the simulator's page the log lines that say why the agent was silent.
//!
//! The page does not work the reason out for itself, so it cannot disagree with the functions. It shows every
//! error, and every line that has the field `unanswered`.

use std::fmt;
use std::sync::{Arc, OnceLock};

use threadline_simulator::{Explanation, Page};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use crate::{UNANSWERED_FIELD, UNSHOWN_FIELDS};

/// The log is set up before the page exists, so the page is put here later.
pub(super) type Recipient = Arc<OnceLock<Page>>;

pub(super) fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(recipient: Recipient) -> impl Layer<S> {
    Forward(recipient).with_filter(filter_fn(explains).with_max_level_hint(Level::INFO))
}

fn explains(line: &Metadata<'_>) -> bool {
    // A reload that failed has a banner of its own.
    let is_from_a_function =
        line.target().starts_with("threadline") && !line.target().ends_with("dev::reload");
    line.is_event()
        && is_from_a_function
        && (*line.level() == Level::ERROR || line.fields().field(UNANSWERED_FIELD).is_some())
}

struct Forward(Recipient);

impl<S: Subscriber> Layer<S> for Forward {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let Some(page) = self.0.get() else { return };
        let mut line = Line::default();
        event.record(&mut line);
        let is_error = *event.metadata().level() == Level::ERROR;
        let opening = if is_error { "The agent logged an error" } else { "The agent did not answer" };
        page.explain(Explanation { text: format!("{opening}: {}.", line.message), facts: line.facts });
    }
}

#[derive(Default)]
struct Line {
    message: String,
    facts: Vec<(String, String)>,
}

impl Visit for Line {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "message" => self.message = value.to_owned(),
            name if UNSHOWN_FIELDS.contains(&name) => {}
            name => self.facts.push((name.to_owned(), value.to_owned())),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
