"""Which entries were consulted for which issues, in the shapes of Hortora's HTTP routes."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from typing import Any

from caselore import NotFoundError
from caselore.garden.garden import Garden
from caselore.garden.hortora import issues
from caselore.garden.hortora.issues import Recorded

_TOP = 10


def record_provenance(
    garden: Garden, repo: str, number: int, ids: str | Iterable[str], *, spec: str | None = None, by: str | None = None
) -> Recorded:
    """Repeating it adds no record. A new `spec` replaces the old."""
    source, recorded = issues.source(repo, number), issues.resolved(garden, ids)
    garden.book.cite(recorded.ids, source, by if by and by.strip() else None)
    if spec and spec.strip():
        for entry_id in recorded.ids:
            garden.book.state[_spec_key(source, entry_id)] = spec
    return recorded


def provenance(garden: Garden, repo: str, number: int) -> list[dict[str, Any]]:
    return [_record(garden, each) for each in garden.book.citations(source=issues.source(repo, number))]


def reverse_provenance(garden: Garden, entry_id: str) -> list[dict[str, Any]]:
    try:
        known = garden.entry(entry_id).id
    except NotFoundError:
        return []
    return [_record(garden, each) for each in garden.book.citations(known)]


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


def _record(garden: Garden, cited: Any) -> dict[str, Any]:
    repo, number = issues.issue(cited.source)
    return {
        "issueRepo": repo,
        "issueNumber": number,
        "specName": garden.book.state.get(_spec_key(cited.source, cited.case_id), ""),
        "geId": cited.case_id,
        "recordedAt": cited.to_dict()["at"],
        "recordedBy": cited.by,
    }


def _spec_key(source: str, entry_id: str) -> str:
    """A citation has no field for it. One key each, so that two writers cannot undo each other."""
    return "hortora.spec:" + hashlib.sha256(repr((source, entry_id)).encode()).hexdigest()[:20]
