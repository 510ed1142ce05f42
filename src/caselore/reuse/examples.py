"""Examples: cases that worked, as the earlier turns of a chat."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from caselore.cases.fence import remove_invisible
from caselore.cases.format import as_text
from caselore.cases.results import Match
from caselore.retrieve.arrays import Array
from caselore.retrieve.index import Need, Pool
from caselore.retrieve.view import View
from caselore.reuse.precedents import Candidate, read_candidates, read_matches, rerank

# How many cases are read beyond those to be shown. The best example is often not among the nearest few.
_EXTRA_CANDIDATES = 46
# Reranking is cubic in its candidates, so any beyond this many keep their order.
_MAX_RERANKED = 100
# A case that feedback has sunk below this share of its similarity has been misleading.
_MIN_STANDING = 0.5


def examples_need(k: int) -> Need:
    """What `examples` reads from an index."""
    return Need(k=k + _EXTRA_CANDIDATES, feedback=True, pools=lambda settings: [Pool("outcome")])


def examples(view: View, k: int, max_chars: int) -> tuple[list[dict[str, str]], Array, list[Match]]:
    """The messages of up to `k` examples, the best last, with their rows and their matches, the best first."""
    chosen: dict[str, Candidate] = {}
    messages: list[dict[str, str]] = []
    room = max_chars
    for candidate in _ranked_successes(view, k):
        request = _format_request(candidate.problem, candidate.body.get("features", {}))
        reply = remove_invisible(as_text(candidate.solution))
        # A cut example would teach the model to stop short, and two replies to one request would contradict.
        if len(chosen) < k and request not in chosen and reply.strip() and len(request) + len(reply) <= room:
            chosen[request] = candidate
            messages[:0] = [{"role": "user", "content": request}, {"role": "assistant", "content": reply}]
            room -= len(request) + len(reply)
    rows = np.array([candidate.row for candidate in chosen.values()], np.int64)
    return messages, rows, read_matches(view, list(chosen.values()))


def _ranked_successes(view: View, k: int) -> list[Candidate]:
    if not view.query.parts:
        return []
    found = view.nearest(k + _EXTRA_CANDIDATES, view.solution_success() > 0)
    candidates = [
        candidate
        for candidate in read_candidates(view, found.part(found.similarities > 0))
        if candidate.worked
        and candidate.solution is not None
        and candidate.relevance >= _MIN_STANDING * candidate.similarity
    ]
    return rerank(view, candidates[:_MAX_RERANKED]) + candidates[_MAX_RERANKED:]


def _format_request(problem: str | None, features: Mapping[str, Any]) -> str:
    """The problem as it was asked. A case that has none is asked by its features."""
    lines = (f"{name}: {as_text(value)}" for name, value in features.items())
    return remove_invisible(problem if problem and problem.strip() else "\n".join(lines))
