"""Coding agents: setting a client up, and answering its hooks."""
