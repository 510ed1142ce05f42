"""Running git so that it only reads, and answers the same under anyone's configuration.

Only plumbing commands are used, since those ignore the settings for colour, diff tools and log formats.
"""

import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from caselore import CaseloreError
from caselore.reviews.history.records import MAX_FILES, Edits

UNSHALLOW_HINT = "Run git fetch --unshallow, or check out with fetch-depth: 0."
# In order of preference: in a fork, "upstream" is the project itself.
REMOTES = ("upstream", "origin")

_TIMEOUT_SECONDS = 300
_CONFIG = ("core.fsmonitor=false", f"core.attributesFile={os.devnull}", "core.bigFileThreshold=8m")
# A git hook inherits these variables, which would overrule the folder that was asked for.
_DROPPED_VARIABLES = {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"}
# Take no locks, fetch nothing and ask nothing.
_ADDED_VARIABLES = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
# A remote's address, as a URL or as scp writes it. The groups are the host in each form, and the path.
_REMOTE_URL = re.compile(
    r"(?:(?:https?|ssh|git)://(?:[^/]*@)?([^/:]+)(?::\d+)?/|(?:[^/@]+@)?([^/:]{2,}):(?!//))([^?#]+)"
)
_DIFF_OPTIONS = ("-r", "-z", "-l1000", "--no-ext-diff", "--no-textconv", "--diff-algorithm=myers")


class GitError(CaseloreError):
    """Git is missing, or could not answer."""


class Git:
    """The repository that holds `folder`.

    Attributes:
        folder: The top of its work tree, or the given folder if it has none.
        has_work_tree: False for a bare repository.
        common_dir: Its `.git` folder, which all its work trees share.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).absolute()
        probe = self._execute(("rev-parse", "--is-inside-work-tree"))
        if probe.returncode:
            raise GitError(
                f"{self.folder} is not in a git repository that git can read. Run this in one, or name one. "
                f"Git says: {_complaint(probe)}"
            )
        self.has_work_tree = probe.stdout.strip() == b"true"
        if self.has_work_tree:
            self.folder = self._path("--show-toplevel")
        self.common_dir = self._path("--git-common-dir")

    def run(self, *arguments: str, stdin: Iterable[str] = ()) -> str:
        """A command's output, given the lines `stdin`. Bytes that are not UTF-8 are escaped, so paths stay distinct."""
        return self.run_bytes(*arguments, stdin=stdin).decode(errors="backslashreplace")

    def run_bytes(self, *arguments: str, stdin: Iterable[str] = ()) -> bytes:
        """A command's output, as it is."""
        process = self._execute(arguments, stdin)
        if process.returncode:
            raise GitError(f"git {arguments[0]} failed: {_complaint(process)}")
        return process.stdout

    def lookup(self, *arguments: str) -> str:
        """The stripped output of a command that fails when it finds nothing, which gives "" here."""
        process = self._execute(arguments)
        return "" if process.returncode else process.stdout.decode(errors="backslashreplace").strip()

    def resolve(self, ref: str) -> str | None:
        """The hash of the commit `ref`, or None. Other commands get only hashes, so no name can act as an option."""
        if not ref or ref.startswith(("-", "^")) or "\0" in ref:
            return None
        output = self.lookup("rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}")
        return output if re.fullmatch("[0-9a-f]{40,64}", output) else None

    @cached_property
    def shallow_boundary(self) -> frozenset[str]:
        """The commits at which a shallow clone is cut off. A full clone has none."""
        file = self.common_dir / "shallow"
        return frozenset(file.read_text(encoding="ascii").split() if file.exists() else ())

    @cached_property
    def is_partial(self) -> bool:
        """Whether this is a partial clone, which leaves old file contents on the server."""
        return bool(self.lookup("config", "--get-regexp", r"^(extensions\.partialclone|remote\..*\.promisor)$"))

    @cached_property
    def remote(self) -> tuple[str, str] | None:
        """The host and path of the project, without any password in its address."""
        for name in REMOTES:
            if url := _REMOTE_URL.match(self.lookup("config", "--get", f"remote.{name}.url")):
                return (url[1] or url[2]).lower(), url[3].strip("/").removesuffix(".git")
        return None

    @property
    def name(self) -> str:
        """The project's path on its remote, such as "acme/api", or else its folder's name."""
        if self.remote:
            return self.remote[1]
        is_bare = self.common_dir.name != ".git"
        folder = self.common_dir.name.removesuffix(".git") if is_bare else self.common_dir.parent.name
        return os.fsencode(folder).decode(errors="backslashreplace").strip() or "repository"

    def edits_between(self, pairs: Sequence[tuple[str | None, str]]) -> list[Edits]:
        """The edits from each first commit to its second. None stands for the second's own parent, if it has one.

        Where a file's content cannot be read, that pair has no line counts. Where a tree cannot, it has no files.
        """
        count_lines = not self.is_partial
        if (edits := self._try_edits(pairs, count_lines=count_lines)) is not None:
            return edits
        if len(pairs) <= 1:
            return self._try_edits(pairs, count_lines=False) or [Edits()] * len(pairs)
        # Git stops at the first object that it cannot read, so bisect to spare the other pairs.
        middle = len(pairs) // 2
        return self.edits_between(pairs[:middle]) + self.edits_between(pairs[middle:])

    def _try_edits(self, pairs: Sequence[tuple[str | None, str]], *, count_lines: bool) -> list[Edits] | None:
        lines = [f"{after} {before or ''}".strip() for before, after in pairs]
        options = (*_DIFF_OPTIONS, *self._diff_format(count_lines=count_lines))
        process = self._execute(("diff-tree", "--stdin", "--always", "--root", *options), lines)
        if process.returncode:
            return None
        output = process.stdout.decode(errors="backslashreplace")
        return list(_parse_edits(output, has_line_counts=count_lines))[1:]

    def uncommitted_edits(self, since: str | None) -> Edits:
        """The edits from the commit `since`, or from nothing, to the tracked files as they are on disk."""
        start = since or self.run("hash-object", "-t", "tree", "--stdin").strip()
        # Only counting lines compares contents, which tells an edited file from one that was merely touched.
        # It needs the old contents, and of those a partial clone has only the checked-out ones.
        count_lines = not self.is_partial or since == self.resolve("HEAD")
        with suppress(GitError):
            output = self.run("diff-index", *_DIFF_OPTIONS, *self._diff_format(count_lines=count_lines), start, "--")
            return next(_parse_edits(output, has_line_counts=count_lines))
        # Some old content cannot be read.
        output = self.run("diff-index", *_DIFF_OPTIONS, *self._diff_format(count_lines=False), start, "--")
        return next(_parse_edits(output, has_line_counts=False))

    def moved_files(self, before: str, after: str) -> dict[str, str]:
        """The new path of each file that moved between two commits, by its old one."""
        _, find_moves = self._diff_format(count_lines=not self.is_partial)
        for option in (find_moves, "-M100%"):
            # Finding a move with edits reads contents, which may be damaged.
            with suppress(GitError):
                output = self.run("diff-tree", *_DIFF_OPTIONS, "--raw", option, "--diff-filter=R", before, after, "--")
                return next(_parse_edits(output, has_line_counts=False)).moves
        return {}

    @staticmethod
    def _diff_format(*, count_lines: bool) -> tuple[str, str]:
        """The options for output and for finding moves. Without file contents, only exact moves can be found."""
        return ("--numstat", "-M") if count_lines else ("--raw", "-M100%")

    def _path(self, option: str) -> Path:
        return (self.folder / os.fsdecode(self.run_bytes("rev-parse", option).removesuffix(b"\n"))).resolve()

    def _execute(self, arguments: tuple[str, ...], stdin: Iterable[str] = ()) -> subprocess.CompletedProcess[bytes]:
        config = [word for setting in _CONFIG for word in ("-c", setting)]
        inherited = {name: value for name, value in os.environ.items() if name not in _DROPPED_VARIABLES}
        try:
            return subprocess.run(
                ["git", "-C", self.folder, *config, *arguments],
                input="".join(f"{line}\n" for line in stdin).encode(errors="replace"),
                capture_output=True,
                env=inherited | _ADDED_VARIABLES,
                timeout=_TIMEOUT_SECONDS,
            )
        except FileNotFoundError:
            raise GitError("git is not installed, or not on the PATH. Install it to read a repository.") from None
        except subprocess.TimeoutExpired:
            raise GitError(f"git {arguments[0]} took over {_TIMEOUT_SECONDS} seconds. Read fewer changes.") from None


def _complaint(process: subprocess.CompletedProcess[bytes]) -> str:
    """What a failed command printed, on one line."""
    return " ".join(process.stderr.decode(errors="replace").split()).removeprefix("fatal: ")[:500]


def _parse_edits(output: str, *, has_line_counts: bool) -> Iterator[Edits]:
    """Parse `--raw -z` or `--numstat -z` output: the edits before the first commit's hash, then those after each."""
    fields = iter(output.split("\0"))
    files: list[str] = []
    moves: dict[str, str] = {}
    additions = deletions = 0
    for field in fields:
        if field.startswith(":"):
            is_move = " R" in field
            path = "" if is_move else next(fields)
        elif "\t" in field:
            # A binary file has "-" for its counts, and a move has its two paths in the next fields.
            added, deleted, path = field.split("\t", 2)
            additions += int(added.replace("-", "0"))
            deletions += int(deleted.replace("-", "0"))
            is_move = not path
        else:
            yield Edits(
                files=tuple(files[:MAX_FILES]),
                moves=moves,
                additions=additions if has_line_counts else None,
                deletions=deletions if has_line_counts else None,
            )
            files, moves, additions, deletions = [], {}, 0, 0
            continue
        if is_move:
            old_path, path = next(fields), next(fields)
            moves[old_path] = path
        files.append(path)
