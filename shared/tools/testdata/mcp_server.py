"""An MCP server made with the protocol's official Python SDK, to test against.

Run it with a port, and set THREADLINE_TEST_MCP_URL to http://127.0.0.1:PORT/mcp.
"""

import sys
from typing import Literal

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel

server = MCPServer("tracker", log_level="WARNING")


class Issue(BaseModel):
    title: str
    priority: Literal["low", "high"] = "low"


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def file_issue(issue: Issue) -> str:
    """File an issue."""
    if not issue.title:
        raise ToolError("an issue needs a title")
    return f"Filed {issue.title} as {issue.priority}"


@server.tool()
def session_id(context: Context) -> str:
    """Name the MCP session that this call came in."""
    return (context.headers or {})["mcp-session-id"]


if __name__ == "__main__":
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
