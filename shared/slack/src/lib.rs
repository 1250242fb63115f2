//! Slack's payloads, signatures and blocks for Threadline, with no HTTP.
