//! The tools that come with Threadline, and the state that they keep.

use std::sync::Arc;

use threadline_agent::Agent;
use threadline_aws::PortError;
use threadline_protocol::{Answer, Attachment, SessionId};
use threadline_slack::seam::Page;

use crate::{Services, Tool, ToolContext};

/// Something for the model to know, appended to history once per `id`.
#[derive(Clone, Debug, PartialEq)]
pub struct Note {
    pub id: String,
    pub text: String,
    /// Compaction leaves it alone.
    pub pinned: bool,
}

/// One agent's built-in, HTTP and connection tools. Making one does no I/O.
///
/// `agent`, subagents, `task_wait`, `task_cancel`, `sleep`, `ask_question`, `no_reply` and
/// `web_search` are not here: the session and the model provide those.
pub struct Toolkit {}

impl Toolkit {
    pub fn new(_agent: &Arc<Agent>) -> Self {
        Self {}
    }

    /// In a fixed order, which keeps the provider's prompt cache warm.
    pub fn tools(&self) -> Vec<Tool> {
        Vec::new()
    }

    /// What to add to the agent's instructions, such as the list of skills.
    pub fn instructions(&self) -> Option<String> {
        None
    }

    /// Memories and news about connections, at the start of a turn. No I/O unless memory is on.
    pub async fn notes(&self, _context: &ToolContext) -> Result<Vec<Note>, PortError> {
        Ok(Vec::new())
    }

    /// Puts a message's files in the workspace, where [`Toolkit::attachment_path`] says. A repeat is harmless.
    pub async fn attach(_: &Services, _workspace: &SessionId, _: &[Attachment]) -> Result<(), PortError> {
        Ok(())
    }

    /// Where a file will be, or `None` when this agent has no tool that could read it there.
    pub fn attachment_path(&self, _file: &Attachment) -> Option<String> {
        None
    }

    /// Empties a workspace. The blobs under the session's prefix are the runner's to delete.
    pub async fn clear_workspace(_: &Services, _workspace: &SessionId) -> Result<(), PortError> {
        Ok(())
    }

    /// `GET /oauth/connection`: the page to show, and the answer that resumes a root session's turn.
    pub async fn finish_sign_in(
        _root_agent: &Agent,
        _: &Services,
        _query: &str,
    ) -> Result<(Page, Option<(SessionId, Answer)>), PortError> {
        Err(PortError::new("sign-in", "no sign-in is waiting"))
    }
}
