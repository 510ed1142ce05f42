"""The operations of Hortora's engine over a `Garden`, for the HTTP routes, MCP tools and commands that mirror it.

Hortora's outcomes and relevance labels are both stored as feedback, and its provenance as citations. Error messages
use Hortora's names for arguments. Nothing here is public.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from caselore import Entry, InputError, Match, NotFoundError, Retrieval
from caselore.cases.errors import quote
from caselore.garden import freshness, index, ratings
from caselore.garden.entries import GardenEntry
from caselore.garden.garden import Garden
from caselore.garden.notes import as_line

# How much each relevance label says that an entry helped.
LABELS = {"HIGHLY_RELEVANT": 1.0, "RELEVANT": 0.8, "PARTIALLY_RELEVANT": 0.4, "NOT_RELEVANT": 0.0, "OUTDATED": 0.0}

_DEFAULT_LIMIT, _MAX_LIMIT = 16, 50
_MAX_REPO_CHARS = 300
# A citation's `by` must hold two of these names.
_MAX_NAME_CHARS = 450
_TOP_REFERENCED = 10
_PROFILE_KEY_PREFIX = "hortora.profile:"
# A citation has no field for a spec, so it is stored in `by` after this mark, and shares the citation's fate.
_SPEC_MARK = "(spec) "
_ISSUE_SOURCE = re.compile(r"(.+)#([0-9]{1,19})", re.DOTALL)
# Hortora's names for the front matter that a search hit shows as text.
_HIT_TEXT_FIELDS = {
    "stalenessThreshold": "staleness_threshold",
    "lastReviewed": "last_reviewed",
    "author": "author",
    "verifiedOn": "verified_on",
}


class Recorded(NamedTuple):
    """What a call that names several entries did.

    Attributes:
        ids: The entries that it recorded something for.
        unknown: The ids that the garden lacks.
        kept: The entries that kept their outcome, where the call gave a relevance label.
    """

    ids: list[str]
    unknown: list[str]
    kept: Sequence[str] = ()


class Rated(NamedTuple):
    """An entry with feedback, in Hortora's words: `confidence` is its usefulness, and `outcomes` its feedback count."""

    id: str
    confidence: float
    outcomes: int


class Flagged(NamedTuple):
    """An entry that has a curation signal."""

    id: str
    kind: str
    evidence: Mapping[str, Any]


# Searching and reading


def search(garden: Garden, query: str, **options: Any) -> Retrieval:
    """Search with Hortora's arguments, which `_search_arguments` explains."""
    arguments, notes = _search_arguments(garden, query, **options)
    retrieval = garden.search(**arguments)
    return replace(retrieval, notes=(*notes, *retrieval.notes))


def adaptive_search(garden: Garden, query: str, **options: Any) -> tuple[tuple[Match, ...], int]:
    """The matches of a `search` that are on the topic, and how many others it would have given."""
    retrieval, left_out = index.search_on_topic(garden.book, **_search_arguments(garden, query, **options)[0])
    return retrieval.matches, left_out


def _search_arguments(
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
) -> tuple[dict[str, Any], list[str]]:
    """Hortora's arguments as those of `Garden.search`, with any warnings. An empty argument counts as absent.

    Args:
        garden: The garden to search.
        query: What to search for.
        keywords: More words for the query, separated by "|".
        domain: Only entries in any of these domains, separated by "|".
        type: Only entries of any of these types, separated by "|".
        tags: Only entries with any of these tags, separated by commas.
        limit: The most entries to return. One past the maximum is lowered to it.
        profile: The name of a stored stack, used if `stack` is absent.
        stack: The caller's versions.
        track: Whether to log the search.
    """
    stack = (stack or "").strip() or None
    notes = []
    if stack is None and profile and profile.strip():
        try:
            stack = Profiles(garden).get(profile)
        except NotFoundError as error:
            notes.append(f"Versions were not compared. {error}")
    filters = {"domain": _split_list(domain), "type": _split_list(type), "tags": _split_list(tags, ",")}
    arguments = {
        "text": " ".join([query, *_split_list(keywords)]),
        "limit": min(limit or _DEFAULT_LIMIT, _MAX_LIMIT),
        "where": {name: values for name, values in filters.items() if values},
        "stack": stack,
        "track": track,
    }
    return arguments, notes


def search_hit(garden: Garden, match: Match) -> dict[str, Any]:
    """A match as Hortora's search route returns it."""
    entry = garden.entry(str(match.case.id))
    optional: dict[str, Any] = {"tags": list(entry.tags) or None}
    optional |= {name: as_line(entry.front_matter.get(key)) for name, key in _HIT_TEXT_FIELDS.items()}
    present = {name: value for name, value in optional.items() if value is not None}
    return _entry_fields(garden, entry) | {"relevance": match.score} | present


def entry_detail(garden: Garden, entry_id: str) -> dict[str, Any]:
    """An entry as Hortora's entry route returns it."""
    entry = garden.entry(entry_id)
    return _entry_fields(garden, entry) | {"seeAlsoIds": list(entry.see_also)}


def _entry_fields(garden: Garden, entry: GardenEntry) -> dict[str, Any]:
    return {
        "id": entry.id,
        "title": entry.title,
        "domain": entry.domain,
        "type": entry.type,
        "score": _int_if_whole(entry.score) or 0,
        "body": entry.body,
        "source": garden.folder.name,
        "sourcePrefix": "GE",
    }


def _int_if_whole(number: float | None) -> float | None:
    return int(number) if number is not None and number == int(number) else number


class Profiles:
    """A garden's named stacks, which spare a search from spelling out its versions."""

    def __init__(self, garden: Garden) -> None:
        self._state = garden.book.state

    def names(self) -> list[str]:
        return [key.removeprefix(_PROFILE_KEY_PREFIX) for key in self._state if key.startswith(_PROFILE_KEY_PREFIX)]

    def get(self, name: str) -> str:
        """The stack of the profile `name`. Raises `NotFoundError` if there is none."""
        if (stack := self._state.get(self._key(name))) is None:
            known = ", ".join(map(repr, self.names())) or "none"
            raise NotFoundError(
                f"There is no profile {quote(name)}; the garden has {known:.200}. Store one with caselore profile."
            )
        return str(stack)

    def put(self, name: str, stack: str) -> None:
        """Store `stack` as the profile `name`, replacing any of that name."""
        if not isinstance(stack, str) or not stack.strip():
            raise InputError(f'A profile needs a stack such as "quarkus:3.36.1|jdk:26.0.2", not {quote(stack)}.')
        # A bad stack is refused now, or it would fail every search that uses it.
        freshness.parse_stack(stack)
        self._state[self._key(name)] = stack.strip()

    def delete(self, name: str) -> bool:
        """Delete the profile `name`, and say whether there was one."""
        return self._state.pop(self._key(name), None) is not None

    @staticmethod
    def _key(name: str) -> str:
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"A profile's name must be text, not {quote(name)}.")
        return _PROFILE_KEY_PREFIX + name.strip()


# Outcomes and relevance labels


def record_outcome(
    garden: Garden, entry_id: str, repo: str, number: int | str, context: str, success: float, detail: str | None = None
) -> Entry:
    """Record how well an entry worked for an issue, replacing any earlier outcome or label for that issue.

    Args:
        garden: The entry's garden.
        entry_id: The entry's id, path or file name.
        repo: The issue's repository.
        number: The issue's number, or a key such as "ENG-12".
        context: What the work was.
        success: How well the entry worked, from 0 to 1.
        detail: A note on what happened.
    """
    source = _issue_source(repo, number)
    if not isinstance(success, int | float) or not 0 <= success <= 1:
        raise InputError(f"successRate must be a number from 0 to 1, not {quote(success)}.")
    entry_id = garden._current_id(entry_id)
    return ratings.rate(garden.book, entry_id, success, work_item=source, context=context, reason=detail)


def record_feedback(
    garden: Garden, ids: str | Iterable[str], label: str, repo: str, number: int | str, stack: str | None = None
) -> Recorded:
    """Record how relevant some entries were to an issue.

    A label never replaces an outcome, because an entry that is on topic and fails is the one that misleads.

    Args:
        garden: The entries' garden.
        ids: The entries, separated by "|".
        label: One of `LABELS`, in any letter case.
        repo: The issue's repository.
        number: The issue's number, or a key such as "ENG-12".
        stack: The versions that the label applies to, kept in the note.
    """
    if (name := str(label).strip().upper()) not in LABELS:
        raise InputError(f"outcome must be one of {', '.join(LABELS)}, not {quote(label)}.")
    source = _issue_source(repo, number)
    resolved = _resolve_ids(garden, ids)
    note = f"{name} on {stack}" if stack else name
    with_outcome = [entry_id for entry_id in resolved.ids if ratings.has_rating(garden.book, entry_id, source)]
    labelled = [entry_id for entry_id in resolved.ids if entry_id not in with_outcome]
    for entry_id in labelled:
        garden.book.record_feedback(entry_id, LABELS[name], source=source, note=note, key=ratings.label_key(source))
    return Recorded(labelled, resolved.unknown, kept=with_outcome)


def report(garden: Garden) -> list[Rated]:
    """The entries that have feedback, the least useful first, since those need the attention."""
    rated = [
        Rated(use.case_id, use.usefulness, use.feedback_count) for use in garden.book.usage() if use.feedback_count
    ]
    return sorted(rated, key=lambda entry: (entry.confidence, entry.id))


def unretrieved(garden: Garden, min_days: float = 30, stale_days: float = 90) -> list[Flagged]:
    """The garden's curation signals. `Casebook.signals` explains `min_days` and `stale_days`."""
    for name, days in (("minDays", min_days), ("staleDays", stale_days)):
        if not days >= 0:
            raise InputError(f"{name} must be 0 or more, not {quote(days)}.")
    signals = garden.book.signals(min_days=min_days, stale_days=stale_days)
    return [Flagged(signal.case_id, signal.kind, signal.evidence) for signal in signals]


# Provenance: which entries were consulted for which issues


def record_provenance(
    garden: Garden,
    repo: str,
    number: int | str,
    ids: str | Iterable[str],
    *,
    spec: str | None = None,
    by: str | None = None,
) -> Recorded:
    """Record that some entries were consulted for an issue. An entry keeps its first record for that issue.

    Args:
        garden: The entries' garden.
        repo: The issue's repository.
        number: The issue's number, or a key such as "ENG-12".
        ids: The entries, separated by "|".
        spec: The name of the specification that they informed.
        by: Who or what consulted them.
    """
    source = _issue_source(repo, number)
    resolved = _resolve_ids(garden, ids)
    by, spec = (by or "").strip(), (spec or "").strip()
    if max(len(by), len(spec)) > _MAX_NAME_CHARS:
        raise InputError(f"specName and recordedBy are names of at most {_MAX_NAME_CHARS} characters. Shorten them.")
    if _SPEC_MARK in f"{by} ":
        raise InputError(f"recordedBy cannot contain {quote(_SPEC_MARK.strip())}. Give the spec as specName.")
    cited_by = f"{by} {_SPEC_MARK}{spec}" if spec else by
    garden.book.cite(resolved.ids, source, cited_by.strip() or None)
    return resolved


def provenance(garden: Garden, repo: str, number: int | str) -> list[dict[str, Any]]:
    """The provenance records of the issue `number` in `repo`."""
    return [_provenance_record(citation) for citation in garden.book.citations(source=_issue_source(repo, number))]


def reverse_provenance(garden: Garden, entry_id: str) -> list[dict[str, Any]]:
    """The provenance records of an entry. An unknown entry has none."""
    try:
        entry = garden.entry(entry_id)
    except NotFoundError:
        return []
    return [_provenance_record(citation) for citation in garden.book.citations(entry.id)]


def provenance_stats(garden: Garden) -> dict[str, Any]:
    """Counts over all provenance records, and the entries that are cited most."""
    citations = garden.book.citations()
    counts = Counter(citation.case_id for citation in citations)
    most_cited = counts.most_common(_TOP_REFERENCED)
    return {
        "totalRecords": len(citations),
        "uniqueEntries": len(counts),
        "uniqueIssues": len({citation.source for citation in citations}),
        "topReferenced": [{"geId": entry_id, "referenceCount": count} for entry_id, count in most_cited],
        "unreferencedCount": sum(not usage.citations for usage in garden.book.usage()),
    }


def _provenance_record(citation: Any) -> dict[str, Any]:
    # A citation made through `book.cite` may be for any work item, and then has no issue number.
    issue = _ISSUE_SOURCE.fullmatch(citation.source)
    by, _, spec = (citation.by or "").partition(_SPEC_MARK)
    return {
        "issueRepo": issue[1] if issue else citation.source,
        "issueNumber": int(issue[2]) if issue else None,
        "specName": spec,
        "geId": citation.case_id,
        "recordedAt": citation.to_dict()["at"],
        "recordedBy": by.strip() or None,
    }


# Hortora's ways of naming an issue and a list of entries


def _issue_source(repo: str, number: int | str) -> str:
    """An issue as the `source` of feedback or a citation: "acme/api#12", or a tracker's key such as "ENG-12".

    A key is the same work item in any repository.
    """
    if isinstance(number, str):
        if re.fullmatch(r"\s*#?[0-9]{1,19}\s*", number):
            return _issue_source(repo, int(number.strip().removeprefix("#")))
        if ratings.TRACKER_KEY.fullmatch(number.strip()):
            return ratings.work_item_name(number)
    if not isinstance(repo, str) or not 0 < len(repo.strip()) <= _MAX_REPO_CHARS:
        raise InputError(f'issueRepo must name a repository, such as "acme/api", not {quote(repo)}.')
    if type(number) is not int or not 0 <= number < 2**63:
        raise InputError(
            f'issueNumber must be a whole number, 0 or more, or a key such as "ENG-12", not {quote(number)}.'
        )
    return f"{repo.strip()}#{number}"


def _split_list(value: str | Iterable[str] | None, separator: str = "|") -> list[str]:
    pieces = value.split(separator) if isinstance(value, str) else value or ()
    return list(dict.fromkeys(filter(None, (str(piece).strip() for piece in pieces))))


def _resolve_ids(garden: Garden, references: str | Iterable[str]) -> Recorded:
    """Look up entries, raising only if none is known, so that one wrong id does not cost an agent its whole report."""
    ids, unknown = [], []
    for reference in _split_list(references):
        try:
            ids.append(garden._current_id(reference))
        except NotFoundError:
            unknown.append(reference)
    if not ids and not unknown:
        raise InputError("geIds is empty. Give at least one entry's id.")
    if not ids:
        raise NotFoundError(
            f"The garden has no entry {', '.join(map(repr, unknown)):.200}. "
            'Use ids that a search gave, separated by "|".'
        )
    return Recorded(list(dict.fromkeys(ids)), unknown)
