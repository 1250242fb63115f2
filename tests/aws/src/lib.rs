//! The real template and binaries, deployed to an AWS emulator by the real `threadline deploy`.
//!
//! Each test is skipped unless `THREADLINE_TEST_AWS_ENDPOINT` is set:
//!
//! ```sh
//! cargo build --workspace --bins && scripts/with-ministack cargo test -p threadline-aws-tests
//! ```

#![cfg(test)]

mod conversations;
mod deployment;
mod model;
mod operations;
mod samples;
