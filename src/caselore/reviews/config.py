"""What a repository says about its reviews: its settings file and its CODEOWNERS."""

import os
import tomllib
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from pathspec import GitIgnoreSpec

from caselore import InputError
from caselore.cases.errors import did_you_mean, quote
from caselore.reviews import codeowners
from caselore.reviews.codeowners import CodeOwners
from caselore.reviews.history.git import Git
from caselore.reviews.roster import DEFAULT_INACTIVE_DAYS
from caselore.reviews.votes import MAX_REVIEWERS_ASKED, MAX_SUGGESTED

CONFIG_PATH = ".caselore-review.toml"
# GitHub's limit for CODEOWNERS.
_MAX_BYTES = 3_000_000


class Config(Struct, kw_only=True, frozen=True):
    """The settings file.

    Attributes:
        exclude: Names, addresses and logins never to suggest. In a name, "*" stands for any text.
        exclude_paths: Files that do not count as part of the change, in the syntax of .gitignore.
        people: Names, addresses and logins that are people, however like bots they seem.
        limit: The most reviewers to suggest.
        inactive_days: Somebody who has done nothing for this long has gone. 0 keeps everybody.
        balance: How strongly to favour those with less to review, from 0 to 2.
    """

    exclude: tuple[str, ...] = ()
    exclude_paths: tuple[str, ...] = ()
    people: tuple[str, ...] = ()
    limit: Annotated[int, Meta(ge=1, le=MAX_REVIEWERS_ASKED)] = MAX_SUGGESTED
    inactive_days: Annotated[int, Meta(ge=0, le=100_000)] = DEFAULT_INACTIVE_DAYS
    balance: Annotated[float, Meta(ge=0, le=2)] = 0

    def __post_init__(self) -> None:
        self.ignored_paths()

    def ignored_paths(self) -> GitIgnoreSpec:
        """`exclude_paths`, compiled. Raises `ValueError` if one is no pattern."""
        return GitIgnoreSpec.from_lines(self.exclude_paths)


def read_config(git: Git, base: str | None) -> Config:
    """The settings in the checkout, or else in the base commit."""
    text = _read_checked_out(git, CONFIG_PATH)
    text = _read_committed(git, base, CONFIG_PATH) if text is None else text
    try:
        values = tomllib.loads(text or "")
        for key in values.keys() - set(Config.__struct_fields__):
            raise ValueError(f"There is no setting {quote(key)}. {did_you_mean(key, Config.__struct_fields__)}")
        return msgspec.convert(values, Config)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(f"{CONFIG_PATH} is not used: {error}") from None


def read_code_owners(git: Git, base: str | None) -> tuple[str, CodeOwners] | None:
    """The path and rules of the CODEOWNERS file. As on the hosts, a change cannot choose its own owners."""
    host = git.remote[0] if git.remote else ""
    is_gitlab = True if "gitlab" in host or os.environ.get("GITLAB_CI") else False if "github" in host else None
    either = tuple(dict.fromkeys(codeowners.GITHUB_PATHS + codeowners.GITLAB_PATHS))
    for path in {True: codeowners.GITLAB_PATHS, False: codeowners.GITHUB_PATHS, None: either}[is_gitlab]:
        if (text := _read_committed(git, base, path)) is not None:
            by_folder = {".gitlab": True, ".github": False}.get(path.partition("/")[0], is_gitlab)
            return path, CodeOwners(text, by_folder)
    return None


def _read_committed(git: Git, commit: str | None, path: str) -> str | None:
    size = git.lookup("cat-file", "-s", f"{commit}:{path}") if commit else ""
    if not size:
        return None
    _check_size(int(size), path)
    return _decode(git.run_bytes("cat-file", "blob", f"{commit}:{path}"))


def _read_checked_out(git: Git, path: str) -> str | None:
    file = git.folder / path
    if not git.has_work_tree or not file.is_file() or file.is_symlink():
        return None
    _check_size(file.stat().st_size, path)
    return _decode(file.read_bytes())


def _check_size(size: int, path: str) -> None:
    if size > _MAX_BYTES:
        raise InputError(f"{path} is not used: it has more than {_MAX_BYTES:,} bytes.")


def _decode(content: bytes) -> str:
    # Windows PowerShell writes UTF-16.
    return content.decode("utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig", "replace")
