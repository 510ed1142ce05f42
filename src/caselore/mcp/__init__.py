"""The MCP servers. They need the extra `[mcp]`."""

from caselore.mcp.casebooks import casebook_server
from caselore.mcp.gardens import garden_server
from caselore.mcp.keeper import Keeper
from caselore.mcp.server import Access

__all__ = ["Access", "Keeper", "casebook_server", "garden_server"]
