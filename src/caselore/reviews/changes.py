"""A code change: checking what callers give, the features it is compared by, and storing it as a case."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec.structs import asdict, replace

from caselore import Casebook, Entry, InputError, Outcome
from caselore.cases.errors import quote
from caselore.cases.format import replace_surrogates
from caselore.cases.times import to_utc

# Every judged change has an outcome with this agent and key, reviewed or not, so that `route` can count changes.
CHANGE_AGENT = "(change)"
FAILED_OUTCOMES = ("rejected", "reverted", "abandoned", "closed")
_OUTCOMES = ("merged", *FAILED_OUTCOMES)
_LIST_FIELDS = ("files", "reviewers", "commenters")
_TIME_FIELDS = ("created_at", "closed_at", "reverted_at")
# A larger change is compared by a sample of its files, which keeps its case within the size limit of a case.
_MAX_FILES, _MAX_TOTAL_PATH_CHARS = 1000, 200_000
_MAX_PATH_CHARS, _MAX_TITLE_CHARS = 4096, 1000

_LineCount = Annotated[int, msgspec.Meta(ge=0, le=10**15)]
_Name = Annotated[str, msgspec.Meta(max_length=300)]


class Change(msgspec.Struct, kw_only=True, frozen=True):
    """A change, with the fields that `Reviews.retain_many` lists. None means that a field was not given."""

    id: str | int | None = None
    repo: str | None = None
    url: str | None = None
    title: str | None = None
    author: _Name | None = None
    files: tuple[str, ...] = ()
    additions: _LineCount | None = None
    deletions: _LineCount | None = None
    reviewers: tuple[_Name, ...] | None = None
    commenters: tuple[_Name, ...] | None = None
    outcome: str | None = None
    created_at: datetime | None = None
    closed_at: datetime | None = None
    reverted_at: datetime | None = None


def person_key(name: str) -> str:
    """A name without the differences of letter case, padding and Unicode form."""
    return unicodedata.normalize("NFC", name.strip()).casefold()


# Checking what callers give


def parse_change(mapping: Any, label: str) -> Change:
    """Check a change that errors call `label`. Unknown keys are ignored, since code hosts export many."""
    if not isinstance(mapping, Mapping):
        raise InputError(f'{label} must be a mapping such as {{"id": "17", "files": ["src/app.py"]}}.')
    fields = {name: value for name in Change.__struct_fields__ if (value := mapping.get(name)) is not None}
    texts = {name: value for name, value in fields.items() if isinstance(value, str)}
    fields |= {name: replace_surrogates(text).strip() or None for name, text in texts.items()}
    try:
        fields |= {name: parse_time(fields[name], name) for name in _TIME_FIELDS if name in fields}
        fields |= {name: parse_texts(mapping[name], name) for name in _LIST_FIELDS if name in fields}
        _check_outcome(fields.get("outcome"))
        return msgspec.convert(fields, Change)
    except (InputError, msgspec.ValidationError) as error:
        raise InputError(f"{label}: {str(error).rstrip('.')}.") from None


def _check_outcome(outcome: Any) -> None:
    if outcome is not None and not (isinstance(outcome, str) and outcome in _OUTCOMES):
        # A case's date cannot move, so a change retained while open would be dated from its opening for good.
        raise InputError(
            f"outcome cannot be {quote(outcome)}. Choose from: {', '.join(_OUTCOMES)}. "
            "Retain an open change once it closes."
        )


def parse_time(value: Any, label: str) -> datetime | None:
    """An optional time in UTC. Errors call it `label`."""
    return None if value is None else to_utc(value, label)


def parse_texts(values: Any, label: str) -> tuple[str, ...]:
    """The distinct, non-blank members of a list of texts or paths. Errors call it `label`."""
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"{label} must be a list of texts, not one {type(values).__name__}.")
    texts = [value.as_posix() if hasattr(value, "as_posix") else value for value in values]
    if not all(isinstance(text, str) for text in texts):
        raise InputError(f"{label} must hold only texts.")
    return tuple(dict.fromkeys(replace_surrogates(text) for text in texts if text.strip()))


# Features

ROOT_MODULE = "."
# Folders whose children are the modules: JavaScript workspaces, Go's conventions and Cargo workspaces.
_MODULE_PARENTS = frozenset(
    {"packages", "apps", "libs", "services", "modules", "plugins", "crates", "cmd", "pkg", "internal"}
)
_JVM_SOURCE_SET = re.compile(r"main|test|it|jmh|testFixtures|\w+(Test|Main)")
_JVM_LANGUAGES = frozenset({"java", "kotlin", "scala", "groovy"})
_EXTENSIONS = {
    "c": "c h",
    "c++": "cc cpp cxx hh hpp",
    "c#": "cs",
    "javascript": "js jsx mjs cjs",
    "kotlin": "kt kts",
    "markdown": "md mdx",
    "python": "py pyi pyx",
    "ruby": "rb",
    "rust": "rs",
    "shell": "sh bash zsh",
    "typescript": "ts tsx mts cts",
    "yaml": "yml",
}
_LANGUAGES = {extension: language for language, extensions in _EXTENSIONS.items() for extension in extensions.split()}
_TEST_PATH = re.compile(
    r"(^|/)(tests?|__tests__|specs?|testdata|e2e)/|(^|/)(test_[^/]*|conftest\.py)$"
    r"|([._](test|spec)|[a-z0-9](Tests?|IT))\.\w+$"
)
_CONFIG_PATH = re.compile(
    r"\.(ya?ml|toml|ini|cfg|conf|properties|gradle|gradle\.kts|lock|tf|config\.\w+)$"
    r"|(^|/)(\.[^/]+|pom\.xml|package(-lock)?\.json|tsconfig[^/]*\.json|go\.(mod|sum)|setup\.py|requirements[^/]*\.txt"
    r"|Dockerfile[^/]*|Makefile|CMakeLists\.txt)$"
)


def comparison_parts(change: Change) -> dict[str, Any]:
    """The values that a change is compared by. Parts that it lacks are left out."""
    parts: dict[str, Any] = {
        "title": change.title and change.title[:_MAX_TITLE_CHARS],
        "author": change.author and person_key(change.author),
    }
    if files := _sample_paths(change.files):
        parts |= {
            "paths": files,
            "files": files,
            "modules": sorted(set(map(module_of, files))),
            "languages": sorted(set(filter(None, map(_language_of, files)))),
            "tests": any(map(_TEST_PATH.search, files)),
            "config": any(map(_CONFIG_PATH.search, files)),
        }
    if change.additions is not None or change.deletions is not None:
        parts["size"] = (change.additions or 0) + (change.deletions or 0)
    return {name: value for name, value in parts.items() if value is not None}


def _sample_paths(files: Iterable[str]) -> list[str]:
    """The paths in order. Of too many, a systematic sample, which keeps each folder's share."""
    paths = sorted({path.removeprefix("./")[:_MAX_PATH_CHARS] for path in files})
    step_for_count = math.ceil(len(paths) / _MAX_FILES)
    step_for_length = math.ceil(sum(map(len, paths)) / _MAX_TOTAL_PATH_CHARS)
    return paths[:: max(step_for_count, step_for_length, 1)]


def module_of(path: str) -> str:
    """The folder that names the part of the project to which a file belongs.

    >>> module_of("connect/runtime/src/main/java/App.java"), module_of("src/shop/cart/items.py")
    ('connect/runtime', 'src/shop/cart')
    >>> module_of("cmd/api/main.go")
    'cmd/api'
    """
    folders = path.split("/")[:-1]
    if not folders:
        return ROOT_MODULE
    top, second = folders[0], folders[1] if len(folders) > 1 else ""
    if "src" in folders[1:] and top != "src":
        depth = folders.index("src")
    elif path.endswith(".go") and top not in _MODULE_PARENTS:
        depth = 2
    elif top in _MODULE_PARENTS:
        is_npm_scope = second.startswith("@")
        depth = 3 if is_npm_scope else 2
    elif path.endswith("/pom.xml"):
        depth = len(folders)
    elif top == "src":
        # A JVM build with a single module has only source sets and reversed domain names here.
        if _JVM_SOURCE_SET.fullmatch(second) and (_language_of(path) in _JVM_LANGUAGES or "resources" in folders):
            return ROOT_MODULE
        depth = 3 if _language_of(path) == "python" else 2
    else:
        depth = 2 if _language_of(path) == "python" else 1
    return "/".join(folders[:depth])


def _language_of(path: str) -> str | None:
    """The language of a file's extension, or else the extension itself."""
    stem, _, extension = path.rpartition("/")[2].lower().rpartition(".")
    return _LANGUAGES.get(extension, extension) if stem and extension else None


# Storing


def to_case(change: Change) -> dict[str, Any]:
    """A change as a case, with one outcome for the change itself and one for each reviewer.

    The case dates from the change's close, so `as_of` never sees a review that was still under way.
    """
    features = comparison_parts(change)
    if not features:
        raise InputError(f"Change {quote(change.id)} needs files, a title or an author, unless it is already retained.")
    author = features.get("author")
    named = {person_key(name): name.strip() for name in change.reviewers or ()}
    reviewers = {key: name for key, name in named.items() if key not in (author, CHANGE_AGENT)}
    commenters = {person_key(name): name.strip() for name in change.commenters or ()}
    commenters = {key: name for key, name in commenters.items() if key not in (*reviewers, author, CHANGE_AGENT)}
    features |= {"repo": change.repo, "people": sorted({*reviewers, *commenters, *filter(None, [author])})}
    meta = {name: getattr(change, name) for name in ("url", "author", "additions", "deletions", "created_at")}
    meta["reviewers"] = list(reviewers.values())
    meta["commenters"] = list(commenters.values()) or None

    closed_at = change.closed_at or change.created_at
    outcome = "reverted" if change.reverted_at else change.outcome
    judged_at = max(filter(None, [change.reverted_at, closed_at]), default=None)
    verdict = {"success": outcome not in FAILED_OUTCOMES, "note": outcome, "at": judged_at}
    agents = [CHANGE_AGENT, *reviewers] if outcome else []
    return {
        "id": None if change.id is None else str(change.id),
        "problem": features.pop("title", None),
        "features": features,
        "meta": {name: value for name, value in meta.items() if value is not None},
        "created_at": closed_at,
        "outcomes": [{"agent": agent, "key": agent, **verdict} for agent in agents],
    }


def from_entry(entry: Entry) -> Change:
    """The change that a stored case was made from."""
    case = entry.case
    verdict = next((outcome for outcome in entry.outcomes if outcome.key == CHANGE_AGENT), Outcome())
    outcome = verdict.note if verdict.note in _OUTCOMES else None
    has_revert_date = outcome == "reverted" and verdict.at != case.created_at
    fields = {
        **case.meta,
        "id": case.id,
        "title": case.problem,
        "repo": case.features.get("repo"),
        "files": case.features.get("paths", ()),
        "outcome": outcome,
        "closed_at": case.created_at,
        "reverted_at": verdict.at if has_revert_date else None,
    }
    return msgspec.convert(fields, Change)


def retain_changes(book: Casebook, mappings: Iterable[Mapping[str, Any]], *, repo_may_change: bool = False) -> int:
    """Store changes, correcting those that are already stored, and return how many were given.

    Args:
        book: The casebook of changes.
        mappings: The changes, as `Reviews.retain_many` takes them.
        repo_may_change: Whether a stored id may come with another `repo`. That suits commit hashes, which name one
            change even after its repository is renamed.
    """
    if isinstance(mappings, str | Mapping) or not isinstance(mappings, Iterable):
        raise InputError("retain_many takes a list of changes. Put a single one in a list.")
    # A change with no id is keyed by its position.
    latest: dict[str | int, Change] = {}
    stored: dict[str | int, Entry] = {}
    count, has_cases = 0, len(book) > 0
    for count, mapping in enumerate(mappings, 1):
        change = parse_change(mapping, f"Change {count}")
        key = count if change.id is None else str(change.id)
        if isinstance(key, str) and key not in latest and has_cases and key in book:
            stored[key] = book.get(key)
            latest[key] = from_entry(stored[key])
        if key in latest and not repo_may_change:
            _check_same_repo(latest[key], change)
        latest[key] = _apply_correction(latest[key], change) if key in latest else change

    cases = {key: to_case(change) for key, change in latest.items()}
    # A reverted change is stored as merged and then corrected, so that `as_of` a time between the two sees the merge.
    as_merged = {
        key: to_case(replace(change, outcome="merged", reverted_at=None))
        for key, change in latest.items()
        if change.reverted_at and key not in stored and isinstance(key, str)
    }
    book.retain_many((cases | as_merged).values())
    book.retain_many([cases[key] for key in as_merged])
    for key, entry in stored.items():
        _sync_reviewer_outcomes(book, entry, cases[key]["outcomes"])
    return count


def _check_same_repo(old: Change, new: Change) -> None:
    if old.repo and new.repo and old.repo != new.repo:
        raise InputError(
            f"Change {quote(new.id)} of {quote(new.repo)} has the id of a change of {quote(old.repo)}. "
            f"Give ids that differ between repositories, such as '{new.repo}#{new.id}'."
        )


def _apply_correction(old: Change, new: Change) -> Change:
    """`old`, with the fields that `new` gives."""
    corrections = {name: value for name, value in asdict(new).items() if value is not None}
    corrections["files"] = new.files or old.files
    if new.reviewers is not None:
        # The two lists divide the same people between them, so they are replaced together.
        corrections["commenters"] = new.commenters
    if new.outcome not in (None, "reverted"):
        corrections["reverted_at"] = new.reverted_at
    return replace(old, **corrections)


def _sync_reviewer_outcomes(book: Casebook, before: Entry, outcomes: list[dict[str, Any]]) -> None:
    """Retract the outcomes of reviewers who are no longer listed, and restore those of reviewers who are again.

    Retaining a case does neither.
    """
    case_id = str(before.case.id)
    old_keys = {outcome.key for outcome in before.outcomes if outcome.key and outcome.key == outcome.agent}
    for key in old_keys - {outcome["key"] for outcome in outcomes}:
        book.retract(case_id, key)
    for outcome in outcomes:
        if outcome["key"] not in old_keys:
            book.record_outcome(case_id, **outcome)
