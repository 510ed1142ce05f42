"""The operations of Hortora's engine over a `Garden`."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from caselore import Entry, InputError, Match, NotFoundError, Retrieval
from caselore.cases.errors import quote
from caselore.garden import freshness
from caselore.garden.entries import GardenEntry
from caselore.garden.garden import Garden
from caselore.garden.notes import label

_SOURCE = re.compile(r"(.+)#([0-9]{1,19})", re.DOTALL)
_REPO_CHARS = 300


class Recorded(NamedTuple):
    """The entries that a call recorded, the given ids that the garden lacks, and entries that kept an outcome."""

    ids: list[str]
    unknown: list[str]
    kept: Sequence[str] = ()


def issue_source(repo: str, number: int) -> str:
    if not isinstance(repo, str) or not 0 < len(repo.strip()) <= _REPO_CHARS:
        raise InputError(f'issueRepo must name a repository, such as "acme/api", not {quote(repo)}.')
    if type(number) is not int or not 0 <= number < 2**63:
        raise InputError(f"issueNumber must be a whole number, 0 or more, not {quote(number)}.")
    return f"{repo.strip()}#{number}"


def parse_source(cited_for: str) -> tuple[str, int | None]:
    """A citation made through `book.cite` may be for any work item, and then has no number."""
    found = _SOURCE.fullmatch(cited_for)
    return (found[1], int(found[2])) if found else (cited_for, None)


def split_list(given: str | Iterable[str] | None, separator: str = "|") -> list[str]:
    pieces = given.split(separator) if isinstance(given, str) else given or ()
    return list(dict.fromkeys(filter(None, (str(piece).strip() for piece in pieces))))


def resolve_ids(garden: Garden, given: str | Iterable[str]) -> Recorded:
    """One wrong id does not cost an agent the rest of its report."""
    ids, unknown = [], []
    for each in split_list(given):
        try:
            ids.append(garden.entry(each).id)
        except NotFoundError:
            unknown.append(each)
    if not ids and not unknown:
        raise InputError("geIds is empty. Give at least one entry's id.")
    if not ids:
        raise NotFoundError(
            f"The garden has no entry {', '.join(map(repr, unknown)):.200}. "
            'Use ids that a search gave, separated by "|".'
        )
    return Recorded(list(dict.fromkeys(ids)), unknown)


_PREFIX = "hortora.profile:"


class Profiles:
    def __init__(self, garden: Garden) -> None:
        self._state = garden.book.state

    def names(self) -> list[str]:
        return [key.removeprefix(_PREFIX) for key in self._state if key.startswith(_PREFIX)]

    def get(self, name: str) -> str:
        if (stack := self._state.get(_key(name))) is None:
            known = ", ".join(map(repr, self.names())) or "none"
            raise NotFoundError(
                f"There is no profile {quote(name)}; the garden has {known:.200}. Store one with caselore profile."
            )
        return str(stack)

    def put(self, name: str, stack: str) -> None:
        if not isinstance(stack, str) or not stack.strip():
            raise InputError(f'A profile needs a stack such as "quarkus:3.36.1|jdk:26.0.2", not {quote(stack)}.')
        # Refused now, or it would fail every search that uses it.
        freshness.discount(stack)
        self._state[_key(name)] = stack.strip()

    def delete(self, name: str) -> bool:
        """Say whether there was such a profile."""
        return self._state.pop(_key(name), None) is not None


def _key(name: str) -> str:
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"A profile's name must be text, not {quote(name)}.")
    return _PREFIX + name.strip()


_USUAL, _MOST = 16, 50


def search(
    garden: Garden,
    query: str,
    *,
    keywords: str | Iterable[str] | None = None,
    domain: str | Iterable[str] | None = None,
    type: str | None = None,
    tags: str | Iterable[str] | None = None,
    limit: int | None = None,
    profile: str | None = None,
    stack: str | None = None,
    track: bool = True,
) -> Retrieval:
    """An empty argument counts as absent, and a `limit` past the most is lowered to it."""
    stack, notes = (stack or "").strip() or None, []
    if stack is None and profile and profile.strip():
        try:
            stack = Profiles(garden).get(profile)
        except NotFoundError as error:
            notes.append(f"Versions were not compared. {error}")
    filters = {"domain": split_list(domain), "type": split_list(type), "tags": split_list(tags, ",")}
    found = garden.search(
        " ".join([query, *split_list(keywords)]),
        limit=min(limit or _USUAL, _MOST),
        where={name: wanted for name, wanted in filters.items() if wanted},
        stack=stack,
        track=track,
    )
    return replace(found, notes=(*notes, *found.notes))


_TEXTS = {"lastReviewed": "last_reviewed", "author": "author", "verifiedOn": "verified_on"}


def search_hit(garden: Garden, match: Match) -> dict[str, Any]:
    entry = garden.entry(str(match.case.id))
    days = _whole(freshness.number(entry.front_matter.get("staleness_threshold")))
    optional: dict[str, Any] = {"tags": list(entry.tags) or None, "stalenessThreshold": days}
    optional |= {theirs: label(entry.front_matter.get(ours)) for theirs, ours in _TEXTS.items()}
    given = {name: value for name, value in optional.items() if value is not None}
    return _shared(garden, entry) | {"relevance": match.score} | given


def entry_detail(garden: Garden, entry_id: str) -> dict[str, Any]:
    entry = garden.entry(entry_id)
    return _shared(garden, entry) | {"seeAlsoIds": list(entry.see_also)}


def _shared(garden: Garden, entry: GardenEntry) -> dict[str, Any]:
    own = {"id": entry.id, "title": entry.title, "domain": entry.domain, "type": entry.type}
    return own | {
        "score": _whole(entry.score) or 0,
        "body": entry.body,
        "source": garden.folder.name,
        "sourcePrefix": "GE",
    }


def _whole(number: float | None) -> float | None:
    return int(number) if number is not None and number == int(number) else number


_TOP = 10
# A citation has no field for a spec. As part of `by`, it is exported, inherited and erased with the citation.
_SPEC = "(spec) "
_NAME_CHARS = 450


def record_provenance(
    garden: Garden, repo: str, number: int, ids: str | Iterable[str], *, spec: str | None = None, by: str | None = None
) -> Recorded:
    """Repeating it changes nothing: an entry keeps its first record for an issue."""
    source, recorded = issue_source(repo, number), resolve_ids(garden, ids)
    by, spec = (by or "").strip(), (spec or "").strip()
    if max(len(by), len(spec)) > _NAME_CHARS:
        raise InputError(f"specName and recordedBy are names of at most {_NAME_CHARS} characters. Shorten them.")
    if _SPEC in f"{by} ":
        raise InputError(f"recordedBy cannot contain {quote(_SPEC.strip())}. Give the spec as specName.")
    garden.book.cite(recorded.ids, source, (f"{by} {_SPEC}{spec}" if spec else by).strip() or None)
    return recorded


def provenance(garden: Garden, repo: str, number: int) -> list[dict[str, Any]]:
    return [_record(each) for each in garden.book.citations(source=issue_source(repo, number))]


def reverse_provenance(garden: Garden, entry_id: str) -> list[dict[str, Any]]:
    try:
        known = garden.entry(entry_id).id
    except NotFoundError:
        return []
    return [_record(each) for each in garden.book.citations(known)]


def provenance_stats(garden: Garden) -> dict[str, Any]:
    cited = garden.book.citations()
    counts = Counter(each.case_id for each in cited)
    return {
        "totalRecords": len(cited),
        "uniqueEntries": len(counts),
        "uniqueIssues": len({each.source for each in cited}),
        "topReferenced": [{"geId": entry_id, "referenceCount": count} for entry_id, count in counts.most_common(_TOP)],
        "unreferencedCount": sum(not each.citations for each in garden.book.usage()),
    }


def _record(cited: Any) -> dict[str, Any]:
    repo, number = parse_source(cited.source)
    by, _, spec = (cited.by or "").partition(_SPEC)
    return {
        "issueRepo": repo,
        "issueNumber": number,
        "specName": spec,
        "geId": cited.case_id,
        "recordedAt": cited.to_dict()["at"],
        "recordedBy": by.strip() or None,
    }


LABELS = {"HIGHLY_RELEVANT": 1.0, "RELEVANT": 0.8, "PARTIALLY_RELEVANT": 0.4, "NOT_RELEVANT": 0.0, "OUTDATED": 0.0}


class Rated(NamedTuple):
    """In Hortora's words: `confidence` is the entry's usefulness, and `outcomes` counts its feedback."""

    id: str
    confidence: float
    outcomes: int


class Flagged(NamedTuple):
    id: str
    kind: str
    evidence: Mapping[str, Any]


def record_outcome(
    garden: Garden, entry_id: str, repo: str, number: int, context: str, success: float, detail: str | None = None
) -> Entry:
    """The issue is the key, so a retry counts once and a change of mind replaces the rating, or a label."""
    source = issue_source(repo, number)
    if not isinstance(success, int | float) or not 0 <= success <= 1:
        raise InputError(f"successRate must be a number from 0 to 1, not {quote(success)}.")
    entry_id = garden.entry(entry_id).id
    entry = garden.book.record_feedback(
        entry_id, success, context=context or None, source=source, note=detail or None, key=source
    )
    label = _label_key(source)
    return garden.book.retract(entry_id, label) if _has(garden, entry_id, label) else entry


def record_feedback(
    garden: Garden, ids: str | Iterable[str], label: str, repo: str, number: int, stack: str | None = None
) -> Recorded:
    """A label never replaces an outcome: an entry that is on topic and fails is the one that misleads."""
    if (name := str(label).strip().upper()) not in LABELS:
        raise InputError(f"outcome must be one of {', '.join(LABELS)}, not {quote(label)}.")
    source, recorded = issue_source(repo, number), resolve_ids(garden, ids)
    note = f"{name} on {stack}" if stack else name
    kept = [entry_id for entry_id in recorded.ids if _has(garden, entry_id, source)]
    labelled = [entry_id for entry_id in recorded.ids if entry_id not in kept]
    for entry_id in labelled:
        garden.book.record_feedback(entry_id, LABELS[name], source=source, note=note, key=_label_key(source))
    return recorded._replace(ids=labelled, kept=kept)


def _label_key(source: str) -> str:
    return f"{source} label"


def _has(garden: Garden, entry_id: str, key: str) -> bool:
    return any(each.key == key for each in garden.book.feedback(entry_id))


def report(garden: Garden) -> list[Rated]:
    """The rated entries, the least useful first, since those need the attention."""
    rated = (Rated(each.case_id, each.usefulness, each.feedback_count) for each in garden.book.usage())
    return sorted((each for each in rated if each.outcomes), key=lambda each: (each.confidence, each.id))


def unretrieved(garden: Garden, min_days: float = 30, stale_days: float = 90) -> list[Flagged]:
    for name, days in (("minDays", min_days), ("staleDays", stale_days)):
        if not days >= 0:
            raise InputError(f"{name} must be 0 or more, not {quote(days)}.")
    signals = garden.book.signals(min_days=min_days, stale_days=stale_days)
    return [Flagged(each.case_id, each.kind, each.evidence) for each in signals]
