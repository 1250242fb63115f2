//! Threadline's tool interface and built-in tools.

mod approval;
mod builtin;
mod callback;
mod context;
mod output;
pub mod reminders;
#[cfg(test)]
mod testing;
mod time_zone;
mod tool;

pub use approval::{Approval, Approvers};
pub use builtin::{Memories, SavedMemory, SignIns, Toolkit};
pub use callback::{AwaitedCall, Callback};
pub use context::{Invocation, Services, ToolContext, Transport};
pub use output::Output;
pub use threadline_channel::tools::ToolError;
pub use tool::{Plan, Tool, TypedTool};
