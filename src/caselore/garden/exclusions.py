"""Which of a folder's files are no notes: what git ignores, and what the tool that keeps the folder sets aside."""

import json
import os
import re
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

# Both have git's syntax. The second is read last, so it can take back what the first or a tool leaves out.
IGNORE_FILES = (".gitignore", ".caseloreignore")
_IGNORE_ALL = (["*"], ["*", "!.gitignore"])
_MAX_SETTINGS_BYTES = 1_000_000
_GIT_TIMEOUT_SECONDS = 10

Tool = Literal["obsidian", "hugo", "jekyll", "docusaurus"]
# The files by which a site is known. Zola has the same layout as Hugo, whose settings were once named config.*.
_SITE_SETTINGS: dict[Tool, re.Pattern[str]] = {
    "docusaurus": re.compile(r"docusaurus\.config\.[cm]?[jt]s"),
    "hugo": re.compile(r"hugo\.(?:toml|ya?ml|json)|config\.toml|archetypes"),
    "jekyll": re.compile(r"_config\.(?:ya?ml|toml)"),
}
# A site's output, templates, dependencies and copies of earlier versions.
_SITE_FOLDERS: dict[Tool, tuple[str, ...]] = {
    "docusaurus": ("build/", "versioned_docs/"),
    "hugo": ("archetypes/", "themes/", "layouts/", "public/", "_vendor/"),
    "jekyll": ("_site/", "_layouts/", "vendor/"),
}
# Obsidian's settings that name paths: its templates, those of the Templater plugin, and its "Excluded files".
_VAULT_SETTINGS = (
    ("templates.json", "folder"),
    ("plugins/templater-obsidian/data.json", "templates_folder"),
    ("app.json", "userIgnoreFilters"),
)


class Project(NamedTuple):
    """The vault or site that a folder is, or lies in."""

    tool: Tool
    root: Path


def find_project(folder: str) -> Project | None:
    """The Obsidian vault at or above the folder, or else the site at it or just above it."""
    path = Path(folder)
    for root in (path, *path.parents):
        if os.path.isdir(root / ".obsidian"):
            return Project("obsidian", root)
    for root in (path, path.parent):
        with suppress(OSError):
            names = os.listdir(root)
            for tool, pattern in _SITE_SETTINGS.items():
                # Many programs have a config.toml, so Hugo needs its content folder too.
                if any(map(pattern.fullmatch, names)) and (tool != "hugo" or "content" in names):
                    return Project(tool, root)
    return None


class _Pattern(NamedTuple):
    """One line of an ignore file."""

    regex: re.Pattern[str]
    folders_only: bool
    ignores: bool


class _IgnoreFile(NamedTuple):
    """An ignore file's patterns. A path in the garden is matched with `strip` characters off and `prefix` on."""

    patterns: tuple[_Pattern, ...]
    strip: int = 0
    prefix: str = ""

    def verdict(self, path: str) -> bool | None:
        """True if it ignores the path, False if it takes it back, and None if it says nothing."""
        path = self.prefix + path[self.strip :]
        name = path.rstrip("/")
        for pattern in reversed(self.patterns):
            if (name != path or not pattern.folders_only) and pattern.regex.fullmatch(name):
                return pattern.ignores
        return None

    def ignores_garden(self) -> bool:
        """Whether it ignores the garden's own folder, or one above it."""
        above = (self.prefix[: slash.end()] for slash in re.finditer("/", self.prefix))
        return any(map(_IgnoreFile(self.patterns).verdict, above))


Rules = tuple[_IgnoreFile, ...]


class Exclusions:
    """Says which paths of a folder to leave out. Paths are relative to it, and that of a subfolder ends in "/".

    Attributes:
        rules: The ignore files above the folder that apply to it.
    """

    def __init__(self, folder: str, project: Project | None) -> None:
        self._folder = Path(folder)
        self._project_prefix = _prefix_of(self._folder, project.root) if project else ""
        self._set_aside = _set_aside_by(project) if project else []
        # Someone who names a folder wants its notes, even if its project sets it aside.
        if self._project_prefix and self._is_set_aside(""):
            self._set_aside = []
        roots = (self._folder, *self._folder.parents)
        self._repository = next((root for root in roots if os.path.exists(root / ".git")), None)
        # Those that are entered only for the files that git tracks in them.
        self._ignored_folders: tuple[str, ...] = ()
        self.rules = self._inherited_rules()

    def enter(self, subfolder: str, names: Collection[str], rules: Rules) -> Rules:
        """The rules inside a subfolder that holds files of these `names`, given the `rules` outside it."""
        files = [self._folder / subfolder / name for name in IGNORE_FILES if name in names]
        added = [_IgnoreFile(_read_patterns(file), strip=len(subfolder)) for file in files]
        # A .gitignore of just "*" at the top keeps private notes out of git, not out of their garden.
        if not subfolder and IGNORE_FILES[0] in names and _read_settings(files[0]).split() in _IGNORE_ALL:
            del added[0]
        return (*rules, *added)

    def excludes(self, path: str, rules: Rules) -> bool:
        """Whether to leave out a file or subfolder, whose own folder has these `rules`."""
        verdict = path.startswith(self._ignored_folders) or _verdict(path, rules)
        if verdict is None:
            return self._is_set_aside(path)
        if verdict and path in self._tracked:
            self._ignored_folders += (path,) * path.endswith("/")
            return False
        return verdict

    def _is_set_aside(self, path: str) -> bool:
        return any(pattern.search(self._project_prefix + path) for pattern in self._set_aside)

    def _inherited_rules(self) -> Rules:
        if self._repository is None:
            return ()
        above = [root for root in reversed(self._folder.parents) if root.is_relative_to(self._repository)]
        files = [(self._repository, ".git/info/exclude"), *((root, ".gitignore") for root in above)]
        rules = [
            _IgnoreFile(_read_patterns(root / name), prefix=_prefix_of(self._folder, root)) for root, name in files
        ]
        # Private notes are often kept in a folder that the repository ignores.
        return tuple(rule for rule in rules if rule.patterns and not rule.ignores_garden())

    @cached_property
    def _tracked(self) -> set[str]:
        """The files that git tracks although its own patterns match them, with the folders above them."""
        if self._repository is None:
            return set()
        import subprocess

        # A repository's settings can name a program to run as its file system monitor.
        command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z", "--cached", "--ignored", "--exclude-standard"]
        try:
            listed = subprocess.run(
                command, cwd=self._folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=_GIT_TIMEOUT_SECONDS
            ).stdout
        except (OSError, subprocess.TimeoutExpired):
            return set()
        files = set(os.fsdecode(listed).split("\0")) - {""}
        return files | {file[: slash.end()] for file in files for slash in re.finditer("/", file)}


def _verdict(path: str, rules: Rules) -> bool | None:
    """What the nearest ignore file that has a matching pattern says."""
    verdicts = (rule.verdict(path) for rule in reversed(rules))
    return next((verdict for verdict in verdicts if verdict is not None), None)


def _prefix_of(folder: Path, root: Path) -> str:
    return "".join(f"{part}/" for part in folder.relative_to(root).parts)


def _read_patterns(file: Path) -> tuple[_Pattern, ...]:
    return _compile_patterns(_read_settings(file))


@lru_cache(256)
def _compile_patterns(text: str) -> tuple[_Pattern, ...]:
    """Each pattern matches whole paths only. As in git, what lies in an ignored folder is never looked at."""
    patterns = []
    for line in text.splitlines():
        line = line if line.endswith("\\ ") else line.rstrip(" ")
        if line and not line.startswith("#"):
            from pathspec import GitIgnoreSpec

            # The library reads a last part that is all stars as "anything below", which is spelt out here.
            glob = re.sub(r"(^!?|/)\*$", r"\1?*", re.sub(r"(^!?|/)\*\*$", r"\1**/*", line.removesuffix("/")))
            with suppress(ValueError, re.error):
                compiled = GitIgnoreSpec.from_lines([glob]).patterns
                patterns += [
                    _Pattern(one.regex, line.endswith("/"), bool(one.include)) for one in compiled if one.regex
                ]
    return tuple(patterns)


def _set_aside_by(project: Project) -> list[re.Pattern[str]]:
    """Patterns for the paths, from the project's root, that its tool does not treat as notes."""
    if project.tool != "obsidian":
        return [re.compile(f"^{name}") for name in _SITE_FOLDERS[project.tool]]
    patterns = []
    for file, key in _VAULT_SETTINGS:
        with suppress(ValueError, AttributeError, RecursionError, re.error):
            value = json.loads(_read_settings(project.root / ".obsidian" / file)).get(key)
            for text in filter(None, value if isinstance(value, list) else [value]):
                if isinstance(value, list) and len(text) > 2 and text.startswith("/") and text.endswith("/"):
                    patterns.append(re.compile(text[1:-1]))
                elif name := text.strip("/"):
                    patterns.append(re.compile(f"^{re.escape(name)}(?:/|$)"))
    return patterns


def _read_settings(file: Path) -> str:
    """A small file's text, or nothing if it is missing or is no regular file."""
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as stream:
                return stream.read(_MAX_SETTINGS_BYTES).decode("utf-8-sig", "replace")
    return ""
