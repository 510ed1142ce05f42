"""The change in a unified diff, as git, `gh pr diff`, `diff -u` and mailed patches write it."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from email.headerregistry import HeaderRegistry
from email.parser import HeaderParser
from email.policy import default

from caselore import InputError
from caselore.reviews.history import messages, records
from caselore.reviews.history.records import Edits, Person, Proposal

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_HUNK = re.compile(r"@@ -\d+(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@")
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_PREFIXES = re.compile(r"[abciow12]/")
_COMMIT = re.compile(r"(?:From|commit) ([0-9a-f]{40,64})\b")
_AS_TEXT = default.clone(header_factory=HeaderRegistry(use_default_map=False))


@dataclass
class _File:
    path: str
    old: str | None = None


def read_diff(text: str) -> Proposal:
    text = text.lstrip("\ufeff")
    if text.startswith("\x1b[") or "\n\x1b[" in text:
        text = _COLOUR.sub("", text)
    lines = re.split(r"\r*\n" if "\n" in text else r"\r", text)
    files: list[_File] = []
    commits: list[str] = []
    coauthors: list[Person] = []
    additions = deletions = 0
    rest, previous, is_named = iter(lines), "", False
    for line in rest:
        if line.startswith("diff --git "):
            files.append(_File(_git_path(line.removeprefix("diff --git ").rstrip())))
            is_named = True
        elif line.startswith(("diff --cc ", "diff --combined ")):
            files.append(_File(_unquoted(line.split(" ", 2)[2])))
            is_named = True
        elif is_named and line.startswith("rename from "):
            files[-1].old = _unquoted(line.removeprefix("rename from "))
        elif is_named and line.startswith(("rename to ", "copy to ")):
            files[-1].path = _unquoted(line.split(" ", 2)[2])
        elif line.startswith("+++ ") and previous.startswith("--- "):
            if not is_named:
                files.append(_File(_plain_path(previous[4:], line[4:])))
            is_named = False
        elif not is_named and (pair := re.fullmatch(r"Binary files (.{1,4096}?) and (.+) differ", line)):
            files.append(_File(_plain_path(pair[1], pair[2])))
        elif files and (hunk := _HUNK.match(line)):
            marks = list(_marks(rest, int(hunk[1] or 1), int(hunk[2] or 1)))
            additions, deletions = additions + marks.count("+"), deletions + marks.count("-")
        elif commit := _COMMIT.match(line):
            commits.append(commit[1])
        elif commits:
            coauthors += messages.coauthors(line)
        previous = line
    if text.strip() and not files and not commits:
        raise InputError("The text is not a unified diff. Make one with git diff, gh pr diff or diff -u.")
    paths = tuple(dict.fromkeys(each.path for each in files if each.path.strip()))[: records.FILES]
    moves = {each.old: each.path for each in files if each.old}
    title, author = _heading(lines)
    edits = Edits(files=paths, moves=moves, additions=additions, deletions=deletions)
    return Proposal(
        edits=edits, source="the diff", title=title, author=author, coauthors=tuple(coauthors), commits=tuple(commits)
    )


def _marks(lines: Iterator[str], old: int, new: int) -> Iterator[str]:
    """The first character of each line of a hunk. They are counted off, since content can look like a heading."""
    while (old > 0 or new > 0) and (line := next(lines, None)) is not None:
        if (mark := line[:1]) not in ("+", "-", " ", "", "\\"):
            raise InputError("A hunk of the diff has fewer lines than its @@ line says. Make the diff again.")
        old -= mark in ("-", " ", "")
        new -= mark in ("+", " ", "")
        yield mark


def _git_path(pair: str) -> str:
    """From `a/x b/x`. The two differ only in a move or copy, whose own lines then name the file."""
    if quoted := re.fullmatch(f"({_QUOTED}) ({_QUOTED})", pair):
        return _plain_path(quoted[1], quoted[2])
    middle = len(pair) // 2
    old, new = (pair[:middle], pair[middle + 1 :]) if pair[middle : middle + 1] == " " else pair.partition(" ")[::2]
    return _plain_path(old, new)


def _plain_path(first: str, second: str) -> str:
    """The path without the folders that only tell the old copy from the new."""
    old, new = (_unquoted(each.partition("\t")[0].rstrip()).removeprefix("./") for each in (first, second))
    if "/dev/null" in (old, new):
        path = old if new == "/dev/null" else new
        return path[2:] if _PREFIXES.match(path) else path
    (old_top, _, old_rest), (new_top, _, new_rest) = old.partition("/"), new.partition("/")
    is_prefixed = old_top != new_top and new_rest and (old_rest == new_rest or _PREFIXES.match(new))
    return new_rest if is_prefixed else new


def _unquoted(path: str) -> str:
    if not re.fullmatch(_QUOTED, path):
        return path
    try:
        return codecs.decode(path[1:-1].encode(), "unicode_escape").encode("latin-1").decode(errors="backslashreplace")
    except UnicodeError:
        return path


def _heading(lines: list[str]) -> tuple[str | None, Person | None]:
    """The title and author above a patch from `git format-patch` or `git show`."""
    if not _COMMIT.match(lines[0]):
        return None, None
    top = [line[:1000] for line in lines[1:50]]
    headers = HeaderParser(policy=_AS_TEXT).parsestr("\n".join(top))
    try:
        title = headers["Subject"] or next((line for line in top if line.startswith("    ")), "")
        authors = messages.people(headers["From"] or headers["Author"] or "")
    except UnicodeError:
        # A header that decodes to half of a surrogate pair. The change itself can still be read.
        return None, None
    return messages.one_line(re.sub(r"^\s*\[[^]]*PATCH[^]]*\]", "", title)) or None, authors[0] if authors else None
