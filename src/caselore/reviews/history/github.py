"""Pull requests, from the JSON that `gh pr list` prints."""

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from caselore import InputError
from caselore.cases.format import replace_surrogates
from caselore.reviews.history.commits import parse_reverts
from caselore.reviews.history.people import github_user
from caselore.reviews.history.records import (
    MAX_BRANCH_COMMITS,
    MAX_FILES,
    MAX_MESSAGE_CHARS,
    MAX_NAME_CHARS,
    MAX_REVIEWERS,
    SHORT_HASH,
    Edits,
    PastChange,
    Person,
    latest_activity,
    one_line,
)

_FIELDS = "number,url,title,body,state,author,createdAt,closedAt,mergedAt,mergedBy,mergeCommit,files,reviews"
_EXPORT_HINT = f"Make the file with: gh pr list --state all --json {_FIELDS},additions,deletions"
# gh lists no more than this many of a pull request's files.
GH_MAX_FILES = 100
# Anybody may approve on a public repository. From these accounts that is only a comment.
_OUTSIDERS = ("NONE", "FIRST_TIMER", "FIRST_TIME_CONTRIBUTOR")
_REPO_IN_URL = re.compile(r"https?://[^/]+/([^/]+/[^/]+)/pull/\d+")
# What may stand between JSON values: white space, a byte order mark, or the end-of-file mark of Windows tools.
_PADDING = re.compile(r"[\s\ufeff\x1a]*")
_Count = Annotated[int, Meta(ge=0, lt=10**12)]


class _User(Struct):
    login: str | None = None
    name: str | None = None
    is_bot: bool | None = None


class _Review(Struct, rename="camel"):
    author: _User | None = None
    state: str | None = None
    author_association: str | None = None
    submitted_at: datetime | None = None

    def is_comment(self) -> bool:
        return (self.state or "").upper() == "COMMENTED" or self.author_association in _OUTSIDERS


class _File(Struct):
    path: str
    additions: _Count | None = None
    deletions: _Count | None = None


class _Commit(Struct, rename="camel"):
    oid: str
    message_headline: str | None = None


class _Pull(Struct, rename="camel"):
    number: _Count
    files: list[_File] | None
    url: str | None = None
    title: str | None = None
    body: str | None = None
    state: str | None = None
    author: _User | None = None
    created_at: datetime | None = None
    closed_at: datetime | None = None
    merged_at: datetime | None = None
    merged_by: _User | None = None
    merge_commit: _Commit | None = None
    additions: _Count | None = None
    deletions: _Count | None = None
    reviews: list[_Review] | None = None
    latest_reviews: list[_Review] | None = None
    review_requests: list[_User] | None = None
    changed_files: _Count | None = None
    commits: list[_Commit] | None = None


def read_pulls(text: str, repo: str | None = None) -> tuple[list[PastChange], str]:
    """The pull requests, and their repository: `repo`, else the one in their addresses."""
    pulls = {}
    for ordinal, item in enumerate(_json_objects(text), 1):
        try:
            pull = msgspec.convert(item, _Pull, strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise InputError(f"Pull request {ordinal} of the list: {error}. {_EXPORT_HINT}") from None
        pull.state = _state_of(pull, item)
        if pull.state != "OPEN" or _timestamp(pull.created_at):
            pulls[pull.url, pull.number] = pull
    repos = sorted({match[1] for url, _ in pulls if (match := _REPO_IN_URL.match(url or ""))})
    if len(repos) > 1:
        raise InputError(f"The pull requests are of {repos[0]} and of {repos[1]}. Give one repository's at a time.")
    repo = repo or next(iter(repos), "repository")
    return [_to_change(pull, repo) for pull in pulls.values()], repo


def _json_objects(text: str) -> Iterator[Any]:
    """The objects in a list, in several lists one after another, or one on each line, as `--jq '.[]'` prints."""
    if not text.strip():
        raise InputError(f"The list of pull requests is empty, so gh may have failed. {_EXPORT_HINT}")
    decoder, position = json.JSONDecoder(), 0
    while (space := _PADDING.match(text, position)) and space.end() < len(text):
        try:
            value, position = decoder.raw_decode(text, space.end())
        except (ValueError, RecursionError) as error:
            raise InputError(f"The pull requests are not JSON: {error}. {_EXPORT_HINT}") from None
        yield from value if isinstance(value, list) else [value]


def _state_of(pull: _Pull, item: dict[str, Any]) -> str:
    """OPEN, CLOSED or MERGED, from the state or else from the times. `item` is the JSON object."""
    state = (pull.state or "").strip().upper()
    if state not in ("OPEN", "CLOSED", "MERGED", ""):
        raise InputError(f"Pull request #{pull.number} has a state other than OPEN, CLOSED or MERGED. {_EXPORT_HINT}")
    if not state and not {"mergedAt", "closedAt"} <= item.keys() and not _timestamp(pull.merged_at):
        raise InputError(f"Pull request #{pull.number} has no state. {_EXPORT_HINT}")
    if _timestamp(pull.merged_at):
        return "MERGED"
    return state or ("CLOSED" if _timestamp(pull.closed_at) else "OPEN")


def _to_change(pull: _Pull, repo: str) -> PastChange:
    closed = _timestamp(pull.merged_at) or _timestamp(pull.closed_at) or _timestamp(pull.created_at)
    if not closed:
        raise InputError(f"Pull request #{pull.number} has no createdAt, closedAt or mergedAt. {_EXPORT_HINT}")
    files = pull.files or []
    reviews = [review for review in pull.reviews or pull.latest_reviews or () if review.state != "PENDING"]
    signed = [(person, review) for review in reviews if (person := _person(review.author))]
    reviewers = dict.fromkeys(person for person, review in signed if not review.is_comment())
    commenters = dict.fromkeys(person for person, _ in signed if person not in reviewers)
    author, merger = _person(pull.author), _person(pull.merged_by)
    created = min(_timestamp(pull.created_at) or closed, closed)
    answers = [(person, at) for person, review in signed if (at := _timestamp(review.submitted_at))]
    first_answers = dict(sorted(answers, key=lambda answer: -answer[1])) if _timestamp(pull.created_at) else {}
    activity = [(person, _timestamp(review.submitted_at) or created) for person, review in signed]
    activity += [(person, at) for person, at in ((author, created), (merger, closed)) if person]
    has_more_files = pull.changed_files > len(files) if pull.changed_files else len(files) == GH_MAX_FILES
    counted = [] if has_more_files else files
    requested = tuple(filter(None, map(_person, pull.review_requests or ())))
    title = one_line(_clean_text(pull.title))
    return PastChange(
        id=f"{repo}#{pull.number}",
        title=title,
        created=created,
        closed=closed,
        edits=Edits(
            files=tuple(_clean_text(file.path) for file in files[:MAX_FILES]),
            additions=_line_count(pull.additions, [file.additions for file in counted]),
            deletions=_line_count(pull.deletions, [file.deletions for file in counted]),
        ),
        author=author,
        reviewers=tuple(reviewers)[:MAX_REVIEWERS],
        commenters=tuple(commenters)[:MAX_REVIEWERS],
        mergers=(merger,) if merger else (),
        activity=latest_activity(activity),
        review_delays=tuple((person, at - created) for person, at in first_answers.items())[:MAX_REVIEWERS],
        number=pull.number,
        commits=(_clean_text(pull.merge_commit.oid)[:SHORT_HASH],) if pull.merge_commit else (),
        reverts=tuple(parse_reverts(f"{title}\n\n{_clean_text(pull.body)[:MAX_MESSAGE_CHARS]}")),
        is_rejected=pull.state == "CLOSED",
        url=_clean_text(pull.url).strip() or None,
        has_more_files=has_more_files,
        subjects=tuple(one_line(_clean_text(one.message_headline)) for one in pull.commits or ())[:MAX_BRANCH_COMMITS],
        requested=requested[:MAX_REVIEWERS] if pull.state == "OPEN" else None,
    )


def _person(user: _User | None) -> Person | None:
    """The person behind an account, or None if it was deleted."""
    login = one_line(_clean_text(user.login), MAX_NAME_CHARS) if user else ""
    if not user or login in ("", "ghost", "app/"):
        return None
    name = one_line(_clean_text(user.name), MAX_NAME_CHARS)
    return github_user(f"{login}[bot]" if user.is_bot else login, name)


def _line_count(total: int | None, per_file: list[int | None]) -> int | None:
    """The pull request's own total, or else the sum over its files if each has a count."""
    if total is not None or not per_file or None in per_file:
        return total
    return sum(filter(None, per_file))


def _clean_text(text: str | None) -> str:
    return replace_surrogates(text or "").replace("\0", "")


def _timestamp(moment: datetime | None) -> int:
    """Seconds since 1970, or 0 for no time, which some versions of gh write as the year 1."""
    if moment is None or not 1970 < moment.year < 9999:
        return 0
    return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
