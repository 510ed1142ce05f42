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
from caselore.reviews.history import messages, records
from caselore.reviews.history.commits import SHORT
from caselore.reviews.history.people import on_github
from caselore.reviews.history.records import Edits, Past, Person

_FIELDS = "number,url,title,body,state,author,createdAt,closedAt,mergedAt,mergedBy,mergeCommit,files,reviews"
_HOW = f"Make the file with: gh pr list --state all --json {_FIELDS},additions,deletions"
_REPO = re.compile(r"https?://[^/]+/([^/]+/[^/]+)/pull/\d+")
_SPACE = re.compile(r"[\s\ufeff\x1a]*")
_Count = Annotated[int, Meta(ge=0, lt=10**12)]


class _User(Struct):
    login: str | None = None
    name: str | None = None
    is_bot: bool | None = None


class _Review(Struct):
    author: _User | None = None
    state: str | None = None


class _File(Struct):
    path: str
    additions: _Count | None = None
    deletions: _Count | None = None


class _Commit(Struct):
    oid: str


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


def closed_pulls(text: str, repo: str | None = None) -> tuple[list[Past], str]:
    """The merged and rejected pull requests, and their repository: `repo`, else the one in their addresses."""
    pulls = {}
    for place, item in enumerate(_items(text), 1):
        try:
            pull = msgspec.convert(item, _Pull, strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise InputError(f"Pull request {place} of the list: {error}. {_HOW}") from None
        if _is_closed(pull, item):
            pulls[pull.url, pull.number] = pull
    homes = sorted({found[1] for url, _ in pulls if (found := _REPO.match(url or ""))})
    if len(homes) > 1:
        raise InputError(f"The pull requests are of {homes[0]} and of {homes[1]}. Give one repository's at a time.")
    repo = repo or next(iter(homes), "repository")
    return [_past(pull, repo) for pull in pulls.values()], repo


def _items(text: str) -> Iterator[Any]:
    """Of a list, of several lists one after another, or of one object a line, as `--jq '.[]'` prints."""
    if not text.strip():
        raise InputError(f"The list of pull requests is empty, so gh may have failed. {_HOW}")
    decoder, at = json.JSONDecoder(), 0
    while (space := _SPACE.match(text, at)) and space.end() < len(text):
        try:
            value, at = decoder.raw_decode(text, space.end())
        except (ValueError, RecursionError) as error:
            raise InputError(f"The pull requests are not JSON: {error}. {_HOW}") from None
        yield from value if isinstance(value, list) else [value]


def _is_closed(pull: _Pull, given: dict[str, Any]) -> bool:
    state = (pull.state or "").strip().upper()
    if state not in ("OPEN", "CLOSED", "MERGED", ""):
        raise InputError(f"Pull request #{pull.number} has a state other than OPEN, CLOSED or MERGED. {_HOW}")
    if not state and not {"mergedAt", "closedAt"} <= given.keys() and not _seconds(pull.merged_at):
        raise InputError(f"Pull request #{pull.number} has no state. {_HOW}")
    pull.state = "MERGED" if _seconds(pull.merged_at) else state or ("CLOSED" if _seconds(pull.closed_at) else "OPEN")
    return pull.state != "OPEN"


def _past(pull: _Pull, repo: str) -> Past:
    closed = _seconds(pull.merged_at) or _seconds(pull.closed_at) or _seconds(pull.created_at)
    if not closed:
        raise InputError(f"Pull request #{pull.number} has no createdAt, closedAt or mergedAt. {_HOW}")
    files = pull.files or []
    reviews = [each for each in pull.reviews or pull.latest_reviews or () if each.state != "PENDING"]
    reviewers = filter(None, map(_person, [*(each.author for each in reviews), pull.merged_by]))
    title = messages.one_line(_text(pull.title))
    return Past(
        id=f"{repo}#{pull.number}",
        title=title,
        created=min(_seconds(pull.created_at) or closed, closed),
        closed=closed,
        edits=Edits(
            files=tuple(_text(each.path) for each in files[: records.FILES]),
            additions=_total(pull.additions, [each.additions for each in files]),
            deletions=_total(pull.deletions, [each.deletions for each in files]),
        ),
        author=_person(pull.author),
        reviewers=tuple(dict.fromkeys(reviewers))[: records.REVIEWERS],
        number=pull.number,
        commits=(_text(pull.merge_commit.oid)[:SHORT],) if pull.merge_commit else (),
        reverts=tuple(messages.reverts(f"{title}\n\n{_text(pull.body)[: records.MESSAGE_CHARS]}")),
        is_rejected=pull.state == "CLOSED",
        url=_text(pull.url).strip() or None,
    )


def _person(user: _User | None) -> Person | None:
    """None for a deleted account."""
    login = messages.one_line(_text(user.login), records.NAME_CHARS) if user else ""
    if not user or login in ("", "ghost", "app/"):
        return None
    return on_github(f"{login}[bot]" if user.is_bot else login, messages.one_line(_text(user.name), records.NAME_CHARS))


def _total(given: int | None, parts: list[int | None]) -> int | None:
    return given if given is not None or not parts or None in parts else sum(filter(None, parts))


def _text(text: str | None) -> str:
    return replace_surrogates(text or "").replace("\0", "")


def _seconds(moment: datetime | None) -> int:
    """0 for no time, which some versions of gh write as the year 1."""
    if moment is None or not 1970 < moment.year < 9999:
        return 0
    return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
