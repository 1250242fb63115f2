//! Agents extended in Rust.
