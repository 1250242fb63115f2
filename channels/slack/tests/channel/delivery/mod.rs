//! What people see of a session's events, through faults and restarts.

mod cards;
mod fallbacks;
mod network;
mod once;
mod renderers;
mod replies;
mod requests;
mod statuses;
mod streams;
mod titles;
mod turns;

use threadline_protocol::{Event, TaskOutcome};
use threadline_simulator::Message;
use threadline_testkit::delivery::settled;

fn done(number: usize) -> Event {
    settled(number, TaskOutcome::Completed)
}

fn rows(card: &Message) -> Vec<&str> {
    card.tasks().iter().map(|task| task["status"].as_str().unwrap()).collect()
}
