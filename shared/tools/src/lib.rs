//! Threadline's tool interface and built-in tools.

mod approval;
mod builtin;
mod context;
mod error;
mod output;
mod tool;

pub use approval::{Approval, Approvers};
pub use builtin::{Note, Toolkit};
pub use context::{Invocation, Response, Services, ToolContext};
pub use error::{Need, ToolError};
pub use output::Output;
pub use tool::{Plan, Tool};
