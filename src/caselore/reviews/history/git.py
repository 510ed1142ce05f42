"""Read-only access to a git repository.

Running git so that it only reads, and answers the same under anyone's configuration.

Only plumbing commands are used, since those ignore the settings for colour, diff tools and log formats.
"""

import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from caselore import CaseloreError
from caselore.reviews.history import records
from caselore.reviews.history.records import Edits

_SETTINGS = ("core.fsmonitor=false", f"core.attributesFile={os.devnull}", "core.bigFileThreshold=8m")
# A hook inherits these, and they would overrule the folder that was asked for.
_REDIRECTS = {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"}
_QUIET = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
_REMOTE = re.compile(r"(?:(?:https?|ssh|git)://(?:[^/]*@)?([^/:]+)(?::\d+)?/|(?:[^/@]+@)?([^/:]{2,}):(?!//))([^?#]+)")


class GitError(CaseloreError):
    """Git is missing, or could not answer."""


class Git:
    """The repository that holds `folder`."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).absolute()
        is_in_tree = self.run("rev-parse", "--is-inside-work-tree").strip() == "true"
        if is_in_tree:
            self.folder = self._path("--show-toplevel")
        self.has_work_tree = is_in_tree
        self.home = self._path("--git-common-dir")

    def run(self, *words: str, lines: Iterable[str] = ()) -> str:
        """The command's output. Bytes that are not UTF-8 are spelled out, so that odd paths stay distinct."""
        return self._output(words, lines).decode(errors="backslashreplace")

    def ask(self, *words: str) -> str:
        """The output of a command that fails to say "none", or else nothing."""
        return self._output(words, (), may_fail=True).decode(errors="backslashreplace").strip()

    def commit(self, ref: str) -> str | None:
        """The hash of what a user named. Other commands are given only hashes, so no name can act as an option."""
        if not ref or ref.startswith(("-", "^")) or "\0" in ref:
            return None
        found = self.ask("rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}")
        return found if re.fullmatch("[0-9a-f]{40,64}", found) else None

    @cached_property
    def boundary(self) -> frozenset[str]:
        """The commits at which a shallow clone is cut off."""
        listed = self.home / "shallow"
        return frozenset(listed.read_text(encoding="ascii").split() if listed.exists() else ())

    @cached_property
    def is_partial(self) -> bool:
        """Whether old file contents are left on the server."""
        return bool(self.ask("config", "--get-regexp", r"^(extensions\.partialclone|remote\..*\.promisor)$"))

    @cached_property
    def remote(self) -> tuple[str, str] | None:
        """The host and path of the project, without any password in its address."""
        for name in ("upstream", "origin"):
            if found := _REMOTE.match(self.ask("config", "--get", f"remote.{name}.url")):
                return (found[1] or found[2]).lower(), found[3].strip("/").removesuffix(".git")
        return None

    @property
    def name(self) -> str:
        if self.remote:
            return self.remote[1]
        folder = self.home.parent.name if self.home.name == ".git" else self.home.name.removesuffix(".git")
        return os.fsencode(folder).decode(errors="backslashreplace").strip() or "repository"

    def _path(self, option: str) -> Path:
        return (self.folder / os.fsdecode(self._output(("rev-parse", option), ()).removesuffix(b"\n"))).resolve()

    def _output(self, words: tuple[str, ...], lines: Iterable[str], *, may_fail: bool = False) -> bytes:
        settings = [word for setting in _SETTINGS for word in ("-c", setting)]
        try:
            done = subprocess.run(
                ["git", "-C", self.folder, *settings, *words],
                input="".join(f"{line}\n" for line in lines).encode(errors="replace"),
                capture_output=True,
                env={name: value for name, value in os.environ.items() if name not in _REDIRECTS} | _QUIET,
                timeout=records.GIT_SECONDS,
            )
        except FileNotFoundError:
            raise GitError("git is not installed, or not on the PATH. Install it to read a repository.") from None
        except subprocess.TimeoutExpired:
            raise GitError(f"git {words[0]} took over {records.GIT_SECONDS} seconds. Read fewer changes.") from None
        if not done.returncode:
            return done.stdout
        if may_fail:
            return b""
        said = " ".join(done.stderr.decode(errors="replace").split()).removeprefix("fatal: ")[:500]
        if said.startswith("not a git repository"):
            raise GitError(f"{self.folder} is not in a git repository. Run this in one, or name one.")
        raise GitError(f"git {words[0]} failed: {said}")


_OPTIONS = ("-r", "-z", "-l1000", "--no-ext-diff", "--no-textconv", "--diff-algorithm=myers")


def edits_between(git: Git, pairs: Sequence[tuple[str | None, str]]) -> list[Edits]:
    """The edits from each first commit to its second. None stands for the second's own parent, if it has one."""
    lines = [f"{after} {before or ''}".strip() for before, after in pairs]
    output = git.run("diff-tree", "--stdin", "--always", "--root", *_OPTIONS, *_detail(git), lines=lines)
    return list(_parsed(output, is_counted=not git.is_partial))[1:]


def uncommitted_edits(git: Git, since: str | None) -> Edits:
    """The edits from a commit to the tracked files as they are on disk."""
    start = since or git.run("hash-object", "-t", "tree", "--stdin").strip()
    # Only counting compares contents, which tells an edited file from one that was merely touched.
    # It needs the old contents, and of those a partial clone has only the checked-out ones.
    is_counted = not git.is_partial or since == git.commit("HEAD")
    detail = ("--numstat", "-M") if is_counted else _detail(git)
    return next(_parsed(git.run("diff-index", *_OPTIONS, *detail, start, "--"), is_counted=is_counted))


def moved_files(git: Git, before: str, after: str) -> dict[str, str]:
    output = git.run("diff-tree", *_OPTIONS, "--raw", _detail(git)[1], "--diff-filter=R", before, after, "--")
    return next(_parsed(output, is_counted=False)).moves


def _detail(git: Git) -> tuple[str, str]:
    return ("--raw", "-M100%") if git.is_partial else ("--numstat", "-M")


def _parsed(output: str, *, is_counted: bool) -> Iterator[Edits]:
    """The edits before the first commit's heading, then those after each."""
    fields = iter(output.split("\0"))
    files: list[str] = []
    moves: dict[str, str] = {}
    additions = deletions = 0
    for field in fields:
        if field.startswith(":"):
            path, is_move = ("", True) if " R" in field else (next(fields), False)
        elif "\t" in field:
            added, deleted, path = field.split("\t", 2)
            additions += int(added.replace("-", "0"))
            deletions += int(deleted.replace("-", "0"))
            is_move = not path
        else:
            counts = (additions, deletions) if is_counted else (None, None)
            yield Edits(files=tuple(files[: records.FILES]), moves=moves, additions=counts[0], deletions=counts[1])
            files, moves, additions, deletions = [], {}, 0, 0
            continue
        if is_move:
            old, path = next(fields), next(fields)
            moves[old] = path
        files.append(path)
