"""Which entries were consulted for which issues, in the shapes of Hortora's HTTP routes."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from caselore import InputError, NotFoundError
from caselore.cases.errors import shown
from caselore.garden.garden import Garden
from caselore.garden.hortora import issues
from caselore.garden.hortora.issues import Recorded

_TOP = 10
# A citation has no field for a spec. As part of `by`, it is exported, inherited and erased with the citation.
_SPEC = "(spec) "
_NAME_CHARS = 450


def record_provenance(
    garden: Garden, repo: str, number: int, ids: str | Iterable[str], *, spec: str | None = None, by: str | None = None
) -> Recorded:
    """Repeating it changes nothing: an entry keeps its first record for an issue."""
    source, recorded = issues.source(repo, number), issues.resolved(garden, ids)
    by, spec = (by or "").strip(), (spec or "").strip()
    if max(len(by), len(spec)) > _NAME_CHARS:
        raise InputError(f"specName and recordedBy are names of at most {_NAME_CHARS} characters. Shorten them.")
    if _SPEC in f"{by} ":
        raise InputError(f"recordedBy cannot contain {shown(_SPEC.strip())}. Give the spec as specName.")
    garden.book.cite(recorded.ids, source, (f"{by} {_SPEC}{spec}" if spec else by).strip() or None)
    return recorded


def provenance(garden: Garden, repo: str, number: int) -> list[dict[str, Any]]:
    return [_record(each) for each in garden.book.citations(source=issues.source(repo, number))]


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
    repo, number = issues.issue(cited.source)
    by, _, spec = (cited.by or "").partition(_SPEC)
    return {
        "issueRepo": repo,
        "issueNumber": number,
        "specName": spec,
        "geId": cited.case_id,
        "recordedAt": cited.to_dict()["at"],
        "recordedBy": by.strip() or None,
    }
