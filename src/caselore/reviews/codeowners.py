"""Who owns which files, by a CODEOWNERS file under GitHub's rules or GitLab's."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from pathspec import GitIgnoreSpec

# Where each host looks, in order. It reads only the first that exists.
GITHUB_PATHS = (".github/CODEOWNERS", "CODEOWNERS", "docs/CODEOWNERS")
GITLAB_PATHS = ("CODEOWNERS", "docs/CODEOWNERS", ".gitlab/CODEOWNERS")

# GitLab's "[Name] @default", "^[Optional]" and "[Name][2]".
_SECTION = re.compile(r"\^?\[([^\]]+)\](?:\[\s*\d*\s*\])?(?:\s+(.*))?")
# A pattern, in which a backslash keeps a space, and what follows it.
_ENTRY = re.compile(r"((?:\\.|[^\s\\])+)(.*)")
# A user, a team or group, one of GitLab's roles, or an address.
_OWNER = re.compile(r"@@?[\w.-]+(?:/[\w.-]+)*|[^@\s]+@[^@\s]+")


class _Rule(NamedTuple):
    matches: Callable[[str], object]
    owners: tuple[str, ...]
    is_exclusion: bool


class CodeOwners:
    """The rules of a CODEOWNERS file.

    Args:
        text: The file's text.
        is_gitlab: Whether GitLab's rules apply. If None, they do if the file has sections.

    Attributes:
        invalid_lines: The numbers of the lines that the host would skip, as they are skipped here.
    """

    def __init__(self, text: str, is_gitlab: bool | None = None) -> None:
        lines = [line.strip() for line in text.splitlines()]
        self._is_gitlab = any(map(_SECTION.fullmatch, lines)) if is_gitlab is None else is_gitlab
        self._sections: dict[str, list[_Rule]] = {}
        self.invalid_lines: list[int] = []
        section, default_owners = "", tuple[str, ...]()
        for number, line in enumerate(lines, 1):
            if not line or line.startswith("#"):
                continue
            if self._is_gitlab and (heading := _SECTION.fullmatch(line)):
                section, default_owners = heading[1].strip().casefold(), _owners_in(heading[2] or "")
            elif rule := self._parse_rule(line, default_owners):
                self._sections.setdefault(section, []).append(rule)
            else:
                self.invalid_lines.append(number)

    def owners_of(self, files: Iterable[str]) -> dict[str, list[str]]:
        """The files that each owner has among these. In each section, the last rule that matches a file decides."""
        owned: dict[str, dict[str, None]] = {}
        for file in files:
            for rules in self._sections.values():
                if any(rule.is_exclusion and rule.matches(file) for rule in rules):
                    continue
                for owner in next((rule.owners for rule in reversed(rules) if rule.matches(file)), ()):
                    owned.setdefault(owner, {})[file] = None
        return {owner: list(paths) for owner, paths in owned.items()}

    def _parse_rule(self, line: str, default_owners: tuple[str, ...]) -> _Rule | None:
        if not (entry := _ENTRY.fullmatch(line)):
            return None
        pattern, rest = entry.groups()
        with suppress(ValueError, re.error):
            if self._is_gitlab:
                # GitLab has no comments after a rule, and passes over words that name nobody.
                owners = _owners_in(rest) or default_owners
                return _Rule(_gitlab_matcher(pattern.removeprefix("!")), owners, pattern.startswith("!"))
            words = re.split(r"\s#", rest)[0].split()
            if not pattern.startswith("!") and all(map(_OWNER.fullmatch, words)):
                return _Rule(_github_matcher(pattern), tuple(words), False)
        return None


def is_team(owner: str) -> bool:
    """Whether an owner is a team, a group or a role."""
    return owner.startswith("@@") or (owner.startswith("@") and "/" in owner)


def _owners_in(text: str) -> tuple[str, ...]:
    return tuple(filter(_OWNER.fullmatch, text.replace(",", " ").split()))


def _github_matcher(pattern: str) -> Callable[[str], object]:
    """As in .gitignore, except that brackets are plain characters and "docs/*" stops at the first level."""
    regex = _regex(re.sub(r"(?<!\\)([\[\]])", r"\\\1", pattern))
    return regex.fullmatch if pattern.endswith("/*") else regex.search


def _gitlab_matcher(pattern: str) -> Callable[[str], object]:
    """A glob over whole paths. It starts at any depth unless it begins with a slash, and only "docs/" is a folder."""
    glob = pattern if pattern.startswith("/") else f"/**/{pattern}"
    # At the end of a path, two stars are no more than one.
    return _regex(f"{glob}**/*" if glob.endswith("/") else re.sub(r"/\*+$", "/?*", glob)).fullmatch


def _regex(pattern: str) -> re.Pattern[str]:
    for compiled in GitIgnoreSpec.from_lines([pattern]).patterns:
        if compiled.regex:
            return re.compile(compiled.regex)
    raise ValueError(pattern)
