"""The change in a unified diff, as git, `gh pr diff`, `diff -u` and mailed patches write it."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from email.headerregistry import HeaderRegistry
from email.parser import HeaderParser
from email.policy import default

from caselore import InputError
from caselore.reviews.history.commits import parse_coauthors
from caselore.reviews.history.people import parse_people
from caselore.reviews.history.records import MAX_FILES, Edits, Person, Proposal, one_line

_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_HUNK_HEADER = re.compile(r"@@ -\d+(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@")
_QUOTED = r'"(?:[^"\\]|\\.)*"'
# The folders that git puts before a path: a/ and b/, or those of diff.mnemonicPrefix.
_SIDE_PREFIX = re.compile(r"[abciow12]/")
_COMMIT_LINE = re.compile(r"(?:From|commit) ([0-9a-f]{40,64})\b")
# Decodes mail headers, but does not parse them as addresses, which real author names would fail.
_HEADER_POLICY = default.clone(header_factory=HeaderRegistry(use_default_map=False))


@dataclass
class _File:
    path: str
    old_path: str | None = None


def read_diff(text: str) -> Proposal:
    """The files and line counts of a diff, with the title, authors and commits that a patch's headers give."""
    text = text.lstrip("\ufeff")
    if text.startswith("\x1b[") or "\n\x1b[" in text:
        text = _COLOUR_CODE.sub("", text)
    lines = re.split(r"\r*\n" if "\n" in text else r"\r", text)
    files: list[_File] = []
    commits: list[str] = []
    coauthors: list[Person] = []
    additions = deletions = 0
    rest, previous = iter(lines), ""
    # True between a "diff --git" line, which names the file, and the "+++" line, which then need not.
    in_git_header = False
    for line in rest:
        if line.startswith("diff --git "):
            files.append(_File(_path_from_git_header(line.removeprefix("diff --git ").rstrip())))
            in_git_header = True
        elif line.startswith(("diff --cc ", "diff --combined ")):
            files.append(_File(_unquote(line.split(" ", 2)[2])))
            in_git_header = True
        elif in_git_header and line.startswith("rename from "):
            files[-1].old_path = _unquote(line.removeprefix("rename from "))
        elif in_git_header and line.startswith(("rename to ", "copy to ")):
            files[-1].path = _unquote(line.split(" ", 2)[2])
        elif line.startswith("+++ ") and previous.startswith("--- "):
            if not in_git_header:
                files.append(_File(_path_from_pair(previous[4:], line[4:])))
            in_git_header = False
        elif not in_git_header and (pair := re.fullmatch(r"Binary files (.{1,4096}?) and (.+) differ", line)):
            files.append(_File(_path_from_pair(pair[1], pair[2])))
        elif files and (hunk := _HUNK_HEADER.match(line)):
            markers = list(_hunk_markers(rest, int(hunk[1] or 1), int(hunk[2] or 1)))
            additions, deletions = additions + markers.count("+"), deletions + markers.count("-")
        elif commit := _COMMIT_LINE.match(line):
            commits.append(commit[1])
        elif commits:
            coauthors += parse_coauthors(line)
        previous = line
    if text.strip() and not files and not commits:
        raise InputError("The text is not a unified diff. Make one with git diff, gh pr diff or diff -u.")
    paths = tuple(dict.fromkeys(file.path for file in files if file.path.strip()))[:MAX_FILES]
    moves = {file.old_path: file.path for file in files if file.old_path}
    title, author = _title_and_author(lines)
    edits = Edits(files=paths, moves=moves, additions=additions, deletions=deletions)
    return Proposal(
        edits=edits, source="the diff", title=title, author=author, coauthors=tuple(coauthors), commits=tuple(commits)
    )


def _hunk_markers(lines: Iterator[str], old_count: int, new_count: int) -> Iterator[str]:
    """The first character of each line of a hunk. They are counted off, since content can look like a heading."""
    while (old_count > 0 or new_count > 0) and (line := next(lines, None)) is not None:
        if (marker := line[:1]) not in ("+", "-", " ", "", "\\"):
            raise InputError("A hunk of the diff has fewer lines than its @@ line says. Make the diff again.")
        old_count -= marker in ("-", " ", "")
        new_count -= marker in ("+", " ", "")
        yield marker


def _path_from_git_header(pair: str) -> str:
    """The path in `a/x b/x`. The two differ only in a move or copy, whose own lines then name the file."""
    if quoted := re.fullmatch(f"({_QUOTED}) ({_QUOTED})", pair):
        return _path_from_pair(quoted[1], quoted[2])
    middle = len(pair) // 2
    old, new = (pair[:middle], pair[middle + 1 :]) if pair[middle : middle + 1] == " " else pair.partition(" ")[::2]
    return _path_from_pair(old, new)


def _path_from_pair(first: str, second: str) -> str:
    """The path without the folders that only tell the old copy from the new."""
    old, new = (_unquote(side.partition("\t")[0].rstrip()).removeprefix("./") for side in (first, second))
    if "/dev/null" in (old, new):
        path = old if new == "/dev/null" else new
        return path[2:] if _SIDE_PREFIX.match(path) else path
    (old_top, _, old_rest), (new_top, _, new_rest) = old.partition("/"), new.partition("/")
    is_prefixed = old_top != new_top and new_rest and (old_rest == new_rest or _SIDE_PREFIX.match(new))
    return new_rest if is_prefixed else new


def _unquote(path: str) -> str:
    """Undo the C-style quoting that git gives a path with unusual characters."""
    if not re.fullmatch(_QUOTED, path):
        return path
    try:
        return codecs.decode(path[1:-1].encode(), "unicode_escape").encode("latin-1").decode(errors="backslashreplace")
    except UnicodeError:
        return path


def _title_and_author(lines: list[str]) -> tuple[str | None, Person | None]:
    """The title and author above a patch from `git format-patch` or `git show`."""
    if not _COMMIT_LINE.match(lines[0]):
        return None, None
    top = [line[:1000] for line in lines[1:50]]
    headers = HeaderParser(policy=_HEADER_POLICY).parsestr("\n".join(top))
    try:
        title = headers["Subject"] or next((line for line in top if line.startswith("    ")), "")
        authors = parse_people(headers["From"] or headers["Author"] or "")
    except UnicodeError:
        # A header that decodes to half of a surrogate pair. The change itself can still be read.
        return None, None
    title_without_tag = re.sub(r"^\s*\[[^]]*PATCH[^]]*\]", "", title)
    return one_line(title_without_tag) or None, authors[0] if authors else None
