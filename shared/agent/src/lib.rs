//! Loads and checks a Threadline agent folder.

mod config;

pub use config::*;
