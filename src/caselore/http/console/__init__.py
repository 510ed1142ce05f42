"""The web console: pages that are drawn on the server, and need no script."""

from caselore.http.console.routes import mount

__all__ = ["mount"]
