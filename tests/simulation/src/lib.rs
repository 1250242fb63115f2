//! A deterministic simulation of the whole system under faults, and a fuzzer for its parsers.
//!
//! A [`Scenario`] runs the real handlers over the local ports and the simulated channels, on one thread and
//! a paused clock. Its seed decides everything: the agent, what people do, and every delay and fault.

mod agent;
mod attention;
mod author;
mod callers;
mod checks;
mod faults;
mod files;
pub mod fuzz;
mod lambda;
mod machines;
mod mailbox;
mod mark;
mod model;
mod other_systems;
mod people;
mod ports;
mod privacy;
mod process;
mod programs;
mod reading;
#[cfg(test)]
mod reminders;
mod replica;
mod rotation;
mod run;
mod sabotage;
mod sign_in;
mod stored;
mod supplier;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod upgrade;
mod world;

pub use faults::{Fault, FaultCounts, Service};
pub use run::{Detail, Outcome, Scenario, Tally};
pub use sabotage::Sabotage;
