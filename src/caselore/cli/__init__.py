"""The `caselore` command."""

from caselore.cli.app import main

__all__ = ["main"]
