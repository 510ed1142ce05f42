"""Past changes from a git repository or from `gh pr list`."""

from caselore.reviews.history.sync import read_pull_requests, sync_git

__all__ = ["read_pull_requests", "sync_git"]
