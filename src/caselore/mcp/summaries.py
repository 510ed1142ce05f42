"""The part of each result that a model needs, under the names that `to_dict` gives."""

from collections import Counter
from itertools import islice
from typing import Any

from caselore import Calibration, Casebook, Category, Entry, Match, Routing, Set

_SAMPLED = 500
_EXAMPLES = 12
_OUTCOMES = 5
_PRECEDENTS = 5


def casebook(book: Casebook) -> dict[str, Any]:
    sample = list(islice(book.scan(), _SAMPLED))
    features = []
    for name, feature in book.schema.features.items():
        held = [each.case.features[name] for each in sample if name in each.case.features]
        if isinstance(feature, Category | Set):
            held = _commonest([member for each in held for member in (each if isinstance(each, list) else [each])])
        else:
            held = held[:1] if feature.kind in ("text", "vector") else held[:3]
        features.append({"name": name, "type": feature.kind, "weight": feature.weight, "examples": held})
    agents = _commonest([outcome.agent for each in sample for outcome in each.outcomes if outcome.agent])
    return {"name": book.name, "cases": len(book), "schema": features, "results": book.results, "agents": agents}


def _commonest(seen: list[Any]) -> list[Any]:
    return [value for value, _ in Counter(seen).most_common(_EXAMPLES)]


def standing(entry: Entry) -> dict[str, Any]:
    names = ("confidence", "outcome_count", "usefulness", "feedback_count")
    return {name: getattr(entry, name) for name in names}


def match(found: Match) -> dict[str, Any]:
    return {
        "case": found.case.to_dict(),
        "similarity": found.similarity,
        "breakdown": {name: part.similarity for name, part in found.breakdown.items()},
        "outcomes": [each.to_dict() | {"key": None} for each in found.outcomes[-_OUTCOMES:]],
        **standing(found),
    }


def calibration(answer: Calibration) -> dict[str, Any]:
    stats = {name: stat.to_dict() | {"precedents": None} for name, stat in answer.stats.items()}
    return answer.to_dict() | {"stats": stats, "precedents": _precedents(answer.precedents)}


def routing(answer: Routing) -> dict[str, Any]:
    return answer.to_dict() | {"precedents": _precedents(answer.precedents), "query": None, "at": None}


def _precedents(matches: tuple[Match, ...]) -> list[dict[str, Any]]:
    return [
        {name: value for name, value in match(each).items() if name in ("similarity", "outcomes")}
        | {"case": {"id": each.case.id, "problem": each.case.problem}}
        for each in matches[:_PRECEDENTS]
    ]
