//! Threadline's tool interface and built-in tools.

mod approval;
mod builtin;
mod context;
mod delivery;
mod error;
mod output;
mod slack;
#[cfg(test)]
mod testing;
mod tool;

pub use approval::{Approval, Approvers};
pub use builtin::{Note, Toolkit};
pub use context::{Invocation, Response, Services, ToolContext};
pub use delivery::call_delivery;
pub use error::{Need, ToolError};
pub use output::Output;
pub use slack::SlackHandle;
pub use threadline_slack::seam::{MessageRef, SeamError, UploadedFile, User};
pub use tool::{Plan, Tool};
