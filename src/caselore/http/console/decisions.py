"""Past retrievals and routings."""

from starlette.responses import Response

from caselore import Routing
from caselore.http.console import asking
from caselore.http.console.pages import PAGE, Visit
from caselore.lore import decisions

_KINDS = {"routing": "Routing", "retrieval": "Retrieval", "calibration": "Estimate", "plan": "Plan"}


def latest(visit: Visit) -> Response:
    book, kind, before = visit.book, visit.asked.get("kind", ""), visit.asked.get("before")
    found = decisions(book, PAGE + 1, kind, before)
    return visit.page(
        "decisions",
        decisions=found[:PAGE],
        kinds=_KINDS,
        kind=kind,
        first=before and visit.here(before=None),
        following=len(found) > PAGE and visit.here(before=found[PAGE - 1].id),
    )


def decision(visit: Visit) -> Response:
    past = visit.book.explain(visit.needed("id").strip())
    again = asking.fields_of(past.query)
    if again and isinstance(past, Routing):
        again |= {f"cost.{name}": repr(cost) for name, cost in past.costs.items()}
    link = visit.url("query", **again)
    return visit.page(
        "decision",
        decision=past,
        is_routing=isinstance(past, Routing),
        matches=past.precedents if isinstance(past, Routing) else past.matches,
        most=asking.MATCHES,
        again=link if again and len(link) < asking.ADDRESS_CHARS else None,
    )
