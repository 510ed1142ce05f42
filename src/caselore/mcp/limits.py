"""Sizes and waits that suit a model's context window and a client's patience. docs/mcp.md lists them."""

REPLY_CHARS = 24_000
RECALL_CHARS = 8_000
RECALLED = 50
ENTRY_CHARS = 6_000
SYNC_WAIT_SECONDS = 10
