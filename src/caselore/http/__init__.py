"""`caselore serve`: the API, MCP and the console over HTTP. The routes are public; these Python names are not."""
