"""The readers as programs call them."""

import logging
import os
from typing import Any

from caselore import InputError
from caselore.cases.errors import shown
from caselore.reviews.history import limits
from caselore.reviews.history.branches import find_base
from caselore.reviews.history.git import Git
from caselore.reviews.history.github import closed_pulls
from caselore.reviews.history.settling import settled
from caselore.reviews.history.syncing import sync
from caselore.reviews.reviews import Reviews

_log = logging.getLogger(__name__)


def sync_git(
    reviews: Reviews, folder: str | os.PathLike[str] = ".", *, base: str | None = None, limit: int = limits.CHANGES
) -> int:
    """Make `reviews` hold the latest `limit` changes of the base branch, and count those that were new or differed."""
    if not isinstance(limit, int) or not 1 <= limit <= limits.MOST_CHANGES:
        raise InputError(f"limit must be a whole number from 1 to {limits.MOST_CHANGES:,}, not {shown(limit)}.")
    git = Git(folder)
    found = find_base(git, base)
    synced = sync(reviews, git.name, git, found.commit if found else None, most=limit)
    for note in synced.notes:
        _log.warning("%s", note)
    return synced.written


def read_pull_requests(text: str, *, repo: str | None = None) -> list[dict[str, Any]]:
    """The closed pull requests in the output of `gh pr list --json`, as changes for `Reviews.retain_many`."""
    if not isinstance(text, str):
        raise InputError(f"The pull requests must be the text that gh printed, not {type(text).__name__}.")
    pulls, repo = closed_pulls(text, repo)
    return settled([], pulls, repo, None)[0]
