//! Ingress, turn and delivery together, judged by what people see in the simulator.
//!
//! `process` runs the `threadline` binary, so build it first: `cargo build --workspace --bins`.
//! `simulated_time` runs the same functions inside the test, on simulated time.

#![cfg(test)]

mod process;
mod simulated_time;

use threadline_simulator::{Message, Traffic};

/// The bytes of the smallest thing that passes for an image.
const PNG: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR";

fn is_card(message: &Message) -> bool {
    !message.tasks().is_empty()
}

fn has_controls(message: &Message) -> bool {
    !message.controls().is_empty()
}

/// The `status` of each row of a card.
fn row_states(card: &Message) -> Vec<&str> {
    card.tasks().into_iter().filter_map(|row| row["status"].as_str()).collect()
}

/// The error id in a notice.
#[track_caller]
fn error_id(notice: &str) -> &str {
    let id = notice.split_once("(error id ").and_then(|(_, rest)| rest.split_once(')'));
    id.unwrap_or_else(|| panic!("no error id in {notice:?}")).0
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

/// A call of `method` has met an injected fault.
#[track_caller]
fn assert_fault_fired(traffic: &Traffic, method: &str) {
    assert!(traffic.calls(method).iter().any(|call| call.fault.is_some()), "no call of {method} met a fault");
}

/// There are as many texts as parts, and each has its own.
#[track_caller]
fn assert_each_has(texts: &[String], parts: &[&str]) {
    assert_eq!(texts.len(), parts.len(), "{texts:?}");
    for (text, part) in texts.iter().zip(parts) {
        assert_has(text, part);
    }
}

#[track_caller]
fn assert_lacks(text: &str, part: &str) {
    assert!(!text.contains(part), "{part:?} is in {text:?}");
}
