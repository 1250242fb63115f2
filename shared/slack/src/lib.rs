//! Slack's payloads, signatures and blocks for Threadline, with no HTTP.

pub mod address;
pub mod controls;
pub mod inbound;
pub mod outbound;
pub mod seam;
