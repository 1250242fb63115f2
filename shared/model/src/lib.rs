//! Streaming model providers for Threadline.

mod model;

pub use model::{Delta, Model, ModelError, ModelErrorKind, ModelRequest};
