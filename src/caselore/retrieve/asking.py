"""Turning a caller's arguments into a query, against the schema and the cases as they are stored."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from caselore.cases import values
from caselore.cases.query import Query, query
from caselore.cases.records import plain_features
from caselore.retain import entries
from caselore.retain.books import Session


class Own(str):
    """An attempt's id, given as `like`: the query's origin, which lends it nothing and need not be stored yet."""

    __slots__ = ()


def asking(
    problem: Any = None, features: Any = None, where: Any = None, as_of: Any = None, like: Any = None
) -> Callable[[Session], Query]:
    """What an index calls for the query, inside the transaction that it answers from."""

    def ask(session: Session) -> Query:
        text, given, origin = problem, features, None if like is None else values.name(like, "like")
        settings = session.settings
        if origin is not None and not isinstance(like, Own):
            case = entries.entries(session, [session.slot(origin)])[0].case
            text = case.problem if problem is None else problem
            given = {**case.features, **values.mapping(features, "features")}
        if given is not None and not session.slots and not settings.has_schema:
            # The first problem comes before the first case, from which the features will be learned.
            bare, named = query(settings.schema, session.label, text, None, where, as_of, origin), plain_features(given)
            return replace(bare, asked={**bare.asked, "features": named}) if named else bare
        if isinstance(like, Own) and not settings.declared:
            # A new feature is learned when the attempt's case is retained.
            given = {name: value for name, value in given.items() if name in settings.schema.features}
        return query(settings.schema, session.label, text, given, where, as_of, origin)

    return ask
