"""The MCP servers. They need the extra `[mcp]`."""

from caselore.mcp.casebooks import casebook_server
from caselore.mcp.server import Access

__all__ = ["Access", "casebook_server"]
