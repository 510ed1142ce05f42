"""Extractors: features from an application's payload, by jq expressions or functions."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from itertools import islice
from types import SimpleNamespace
from typing import Any

import msgspec

from caselore import CaseloreError, InputError
from caselore.cases.errors import needs_extra


class MissingExtraError(CaseloreError, ImportError):
    pass


@contextmanager
def needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise MissingExtraError(f"{needs_extra('This', extra)}. {error}.") from error


def to_json_value(value: Any) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=_unknown))


def _unknown(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, SimpleNamespace):
        return vars(value)
    # Only the type's name: a client or a connection may print its password.
    return str(value) if isinstance(value, str) else f"<{type(value).__name__}>"


Rule = str | Callable[[Any], Any]
# What an expression gives is stored and shown to models, so it gets no sight of the environment.
_SEALED = "def env: {}; {} as $ENV | "


class Extractor:
    """Features from a payload, each by a jq expression or a function. One that gives None is left out.

    Expressions are code: write them in the application, and never take one from a request. A payload is only data.

    >>> Extractor({"rooms": lambda job: len(job["rooms"]), "floor": lambda job: None})({"rooms": ["hall", "loft"]})
    {'rooms': 2}
    """

    def __init__(self, rules: Mapping[str, Rule]) -> None:
        if not isinstance(rules, Mapping):
            raise InputError('An extractor takes a mapping of names to rules, such as {"trade": ".job.trade"}.')
        self._rules = {name: rule if callable(rule) else _compiled(name, rule) for name, rule in rules.items()}

    def __call__(self, payload: Any) -> dict[str, Any]:
        as_json, features = cache(lambda: to_json_value(payload)), {}
        for name, rule in self._rules.items():
            try:
                value = rule(payload) if callable(rule) else _only(rule.input_value(as_json()))
            except Exception as error:
                raise InputError(f"The rule for {name!r} failed on this payload: {error!r:.300}") from error
            if value is not None:
                features[name] = value
        return features


def _compiled(name: str, expression: object) -> Any:
    if not isinstance(expression, str):
        raise InputError(f"The rule for {name!r} must be a jq expression or a function, not {expression!r:.60}.")
    with needing("jq"):
        import jq  # type: ignore[import-not-found, unused-ignore]
    try:
        # As text, because the binding passes numbers through a double, which rounds 64-bit ids.
        return jq.compile(f"{_SEALED}({expression}\n) | tojson")
    except ValueError as error:
        cause = str(error).partition(" at <top-level>")[0]
        raise InputError(f"The rule for {name!r}, {expression!r:.200}, is not valid jq: {cause}") from None


def _only(outputs: Any) -> Any:
    first, *more = list(islice(outputs, 2)) or ["null"]
    if more:
        raise ValueError("it gives several values; put it in [ ] to collect them")
    return json.loads(first)
