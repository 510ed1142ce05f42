"""A code change: its validation, its features and how it is stored."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import asdict, replace

from caselore import Casebook, Entry, InputError, Outcome
from caselore.cases.errors import quote
from caselore.cases.format import replace_surrogates

ROOT = "."
# Directories whose children are the modules: JavaScript workspaces, Go's conventions, Cargo workspaces.
_HOLDERS = frozenset({"packages", "apps", "libs", "services", "modules", "plugins", "crates", "cmd", "pkg", "internal"})
_SOURCE_SETS = re.compile(r"main|test|it|jmh|testFixtures|\w+(Test|Main)")
_JVM = frozenset({"java", "kotlin", "scala", "groovy"})
_SPELLINGS = {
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
_LANGUAGES = {ending: language for language, endings in _SPELLINGS.items() for ending in endings.split()}
_TEST = re.compile(
    r"(^|/)(tests?|__tests__|specs?|testdata|e2e)/|(^|/)(test_[^/]*|conftest\.py)$"
    r"|([._](test|spec)|[a-z0-9](Tests?|IT))\.\w+$"
)
_CONFIG = re.compile(
    r"\.(ya?ml|toml|ini|cfg|conf|properties|gradle|gradle\.kts|lock|tf|config\.\w+)$"
    r"|(^|/)(\.[^/]+|pom\.xml|package(-lock)?\.json|tsconfig[^/]*\.json|go\.(mod|sum)|setup\.py|requirements[^/]*\.txt"
    r"|Dockerfile[^/]*|Makefile|CMakeLists\.txt)$"
)


def module_of(path: str) -> str:
    """The directory that names the part of the project to which a file belongs.

    >>> module("connect/runtime/src/main/java/App.java"), module("src/shop/cart/items.py"), module("cmd/api/main.go")
    ('connect/runtime', 'src/shop/cart', 'cmd/api')
    """
    folders = path.split("/")[:-1]
    if not folders:
        return ROOT
    if "src" in folders[1:] and folders[0] != "src":
        depth = folders.index("src")
    elif path.endswith(".go") and folders[0] not in _HOLDERS:
        depth = 2
    elif folders[0] in _HOLDERS:
        depth = 3 if folders[1:] and folders[1].startswith("@") else 2
    elif path.endswith("/pom.xml"):
        depth = len(folders)
    elif folders[0] == "src":
        # A build with a single module has only source sets and reversed domain names here.
        if folders[1:] and _SOURCE_SETS.fullmatch(folders[1]) and (language_of(path) in _JVM or "resources" in folders):
            return ROOT
        depth = 3 if language_of(path) == "python" else 2
    else:
        depth = 2 if language_of(path) == "python" else 1
    return "/".join(folders[:depth])


def language_of(path: str) -> str | None:
    """The language of a file's extension, or the extension itself."""
    stem, _, ending = path.rpartition("/")[2].lower().rpartition(".")
    return _LANGUAGES.get(ending, ending) if stem and ending else None


def is_test(path: str) -> bool:
    return _TEST.search(path) is not None


def is_config(path: str) -> bool:
    return _CONFIG.search(path) is not None


# The agent of the outcome that every judged change has, reviewed or not, so that `route` can count changes.
CHANGE = "(change)"
FAILED = ("rejected", "reverted", "abandoned", "closed")
_TIMES = ("created_at", "closed_at", "reverted_at")
_MOST_FILES, _MOST_CHARS, _PATH_CHARS, _TITLE_CHARS = 1000, 200_000, 4096, 1000

Lines = Annotated[int, msgspec.Meta(ge=0, le=10**15)]
Name = Annotated[str, msgspec.Meta(max_length=300)]


class Change(msgspec.Struct, kw_only=True, frozen=True):
    id: str | int | None = None
    repo: str | None = None
    url: str | None = None
    title: str | None = None
    author: Name | None = None
    files: tuple[str, ...] = ()
    additions: Lines | None = None
    deletions: Lines | None = None
    reviewers: tuple[Name, ...] | None = None
    outcome: Literal["merged", "rejected", "reverted", "abandoned", "closed"] | None = None
    created_at: datetime | None = None
    closed_at: datetime | None = None
    reverted_at: datetime | None = None


def person(name: str) -> str:
    """What two spellings of one name have in common."""
    return unicodedata.normalize("NFC", name.strip()).casefold()


def moment(value: Any, what: str) -> datetime | None:
    try:
        return Outcome(at=value).at
    except InputError as error:
        raise InputError(what + str(error).removeprefix("at")) from None


def texts(given: Any, what: str) -> tuple[str, ...]:
    """The distinct texts of a list, which may also be paths."""
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise InputError(f"{what} must be a list of texts, not one {type(given).__name__}.")
    listed = [each.as_posix() if hasattr(each, "as_posix") else each for each in given]
    if not all(isinstance(each, str) for each in listed):
        raise InputError(f"{what} must hold only texts.")
    return tuple(dict.fromkeys(replace_surrogates(each) for each in listed if each.strip()))


def parse(given: Any, what: str) -> Change:
    """Keys that a change does not have are passed over, since forges export many."""
    if not isinstance(given, Mapping):
        raise InputError(f'{what} must be a mapping such as {{"id": "17", "files": ["src/app.py"]}}.')
    fields = {name: value for name in Change.__struct_fields__ if (value := given.get(name)) is not None}
    fields |= {
        name: replace_surrogates(value).strip() or None for name, value in fields.items() if isinstance(value, str)
    }
    try:
        fields |= {name: moment(fields[name], name) for name in _TIMES if name in fields}
        fields |= {name: texts(given[name], name) for name in ("files", "reviewers") if name in fields}
        return msgspec.convert(fields, Change)
    except (InputError, msgspec.ValidationError) as error:
        # A case's date cannot move, so a change retained while open would be dated from its opening for good.
        outcomes = f" Choose from: merged, {', '.join(FAILED)}. Retain an open change once it closes."
        way_out = outcomes if "$.outcome" in str(error) else ""
        raise InputError(f"{what}: {str(error).rstrip('.')}.{way_out}") from None


def sampled_paths(change: Change) -> list[str]:
    """The change's files in order, or for a giant an even sample, which keeps each directory's share."""
    files = sorted({path.removeprefix("./")[:_PATH_CHARS] for path in change.files})
    step = max(-(-len(files) // _MOST_FILES), -(-sum(map(len, files)) // _MOST_CHARS), 1)
    return files[::step]


def comparison_parts(change: Change) -> dict[str, Any]:
    """What the change is compared by. Those that it lacks are left out."""
    found: dict[str, Any] = {"title": change.title and change.title[:_TITLE_CHARS]}
    found["author"] = change.author and person(change.author)
    if files := sampled_paths(change):
        found |= {
            "paths": files,
            "files": files,
            "modules": sorted(set(map(module_of, files))),
            "languages": sorted({language for path in files if (language := language_of(path))}),
            "tests": any(map(is_test, files)),
            "config": any(map(is_config, files)),
        }
    if change.additions is not None or change.deletions is not None:
        found["size"] = (change.additions or 0) + (change.deletions or 0)
    return {name: value for name, value in found.items() if value is not None}


def to_case(change: Change) -> dict[str, Any]:
    """The interchange mapping. It dates from the change's close, so `as_of` never sees a review still under way."""
    features = comparison_parts(change)
    if not features:
        raise InputError(f"Change {quote(change.id)} needs files, a title or an author, unless it is already retained.")
    author = features.get("author")
    listed = change.reviewers or ()
    reviewers = {person(name): name.strip() for name in listed if person(name) not in (author, CHANGE)}
    features |= {"repo": change.repo, "people": sorted({*reviewers, *filter(None, [author])})}
    meta = {name: getattr(change, name) for name in ("url", "author", "additions", "deletions", "created_at")}
    meta["reviewers"] = list(reviewers.values())
    closed = change.closed_at or change.created_at
    outcome, at = ("reverted", change.reverted_at) if change.reverted_at else (change.outcome, closed)
    judged = {"success": outcome not in FAILED, "note": outcome, "at": max(filter(None, [at, closed]), default=None)}
    agents = [CHANGE, *reviewers] if outcome else []
    return {
        "id": None if change.id is None else str(change.id),
        "problem": features.pop("title", None),
        "features": features,
        "meta": {name: value for name, value in meta.items() if value is not None},
        "created_at": closed,
        "outcomes": [{"agent": agent, "key": agent, **judged} for agent in agents],
    }


def from_entry(entry: Entry) -> Change:
    case = entry.case
    verdict = next((each for each in entry.outcomes if each.key == CHANGE), Outcome())
    fields = {**case.meta, "id": case.id, "title": case.problem, "closed_at": case.created_at, "outcome": verdict.note}
    fields |= {"repo": case.features.get("repo"), "files": case.features.get("paths", ())}
    dated = verdict.note == "reverted" and verdict.at != case.created_at
    return msgspec.convert(fields | {"reverted_at": verdict.at if dated else None}, Change)


def retain_changes(book: Casebook, records: Iterable[Mapping[str, Any]], *, may_move: bool = False) -> int:
    """`may_move` is for ids that name one change anywhere, as hashes do, in a repository that may be renamed."""
    if isinstance(records, str | Mapping) or not isinstance(records, Iterable):
        raise InputError("retain_many takes a list of changes. Put a single one in a list.")
    latest: dict[str | int, Change] = {}
    held: dict[str | int, Entry] = {}
    count, has_any = 0, len(book) > 0
    for count, record in enumerate(records, 1):
        change = parse(record, f"Change {count}")
        key = count if change.id is None else str(change.id)
        if isinstance(key, str) and key not in latest and has_any and key in book:
            held[key] = book.get(key)
            latest[key] = from_entry(held[key])
        if key in latest and not may_move:
            _check_repo(latest[key], change)
        latest[key] = _updated(latest[key], change) if key in latest else change
    cases = {key: to_case(change) for key, change in latest.items()}
    # A revert is stored as a correction of the merge, so that `as_of` a time before it does not know of it.
    merges = {
        key: to_case(replace(change, outcome="merged", reverted_at=None))
        for key, change in latest.items()
        if change.reverted_at and key not in held and isinstance(key, str)
    }
    book.retain_many((cases | merges).values())
    book.retain_many([cases[key] for key in merges])
    for key, entry in held.items():
        _reconcile(book, entry, cases[key]["outcomes"])
    return count


def _check_repo(old: Change, new: Change) -> None:
    if old.repo and new.repo and old.repo != new.repo:
        raise InputError(
            f"Change {quote(new.id)} of {quote(new.repo)} has the id of a change of {quote(old.repo)}. "
            f"Give ids that differ between repositories, such as '{new.repo}#{new.id}'."
        )


def _updated(old: Change, new: Change) -> Change:
    """What `new` leaves out stays as it was."""
    given = {name: value for name, value in asdict(new).items() if value is not None}
    given["files"] = new.files or old.files
    if new.outcome not in (None, "reverted"):
        given["reverted_at"] = new.reverted_at
    return replace(old, **given)


def _reconcile(book: Casebook, before: Entry, outcomes: list[dict[str, Any]]) -> None:
    """Retaining neither withdraws the outcome of a reviewer who is no longer listed, nor restores one who is again."""
    case_id, had = str(before.case.id), {each.key for each in before.outcomes if each.key and each.key == each.agent}
    for key in had - {each["key"] for each in outcomes}:
        book.retract(case_id, key)
    for outcome in outcomes:
        if outcome["key"] not in had:
            book.record_outcome(case_id, **outcome)
