"""The servers behind `caselore mcp`. They are internal, and need the extra `[mcp]`."""
