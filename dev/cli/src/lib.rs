//! The threadline command.
