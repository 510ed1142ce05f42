"""Extractors: features from an application's payload, by jq expressions or functions."""

import json
from collections.abc import Callable, Mapping
from functools import cache
from itertools import islice
from types import SimpleNamespace
from typing import Any

import msgspec

from caselore import InputError
from caselore.cases.errors import requires_extra

Rule = str | Callable[[Any], Any]

# What an expression gives is stored and shown to models, so jq's two ways to read the environment are emptied.
_HIDE_ENVIRONMENT = "def env: {}; {} as $ENV | "


class Extractor:
    """Reads features from a payload, each by a rule: a jq expression or a function.

    Expressions are code: write them in the application, and never take one from a request. A payload is only data.

    Args:
        rules: The rule for each feature, by name. A function gets the payload as it is. An expression gets it as JSON,
            and needs the `jq` extra.

    Raises:
        InputError: A rule is neither a function nor valid jq.

    Examples:
        >>> extract = Extractor({"rooms": lambda job: len(job["rooms"]), "floor": lambda job: None})
        >>> extract({"rooms": ["hall", "loft"]})
        {'rooms': 2}
    """

    def __init__(self, rules: Mapping[str, Rule]) -> None:
        if not isinstance(rules, Mapping):
            raise InputError('An extractor takes a mapping of names to rules, such as {"trade": ".job.trade"}.')
        self._rules = {name: rule if callable(rule) else _compile_jq(name, rule) for name, rule in rules.items()}

    def __call__(self, payload: Any) -> dict[str, Any]:
        """Apply every rule.

        Args:
            payload: Any object. Expressions see dataclasses and pydantic models as JSON, and an object that has no JSON
                form as the name of its type.

        Returns:
            Each rule's value, by name. A rule that gives None is left out.

        Raises:
            InputError: A rule raised, or an expression gave several values.
        """
        as_json = cache(lambda: to_json_value(payload))
        features = {}
        for name, rule in self._rules.items():
            try:
                value = rule(payload) if callable(rule) else _single_output(rule.input_value(as_json()))
            except Exception as error:
                raise InputError(f"The rule for {name!r} failed on this payload: {error!r:.300}") from error
            if value is not None:
                features[name] = value
        return features


def _compile_jq(name: str, expression: object) -> Any:
    if not isinstance(expression, str):
        raise InputError(f"The rule for {name!r} must be a jq expression or a function, not {expression!r:.60}.")
    with requires_extra("A jq expression", "jq"):
        import jq  # type: ignore[import-not-found, unused-ignore]
    try:
        # The output comes as JSON text, because the binding passes numbers through a double, which rounds 64-bit ids.
        return jq.compile(f"{_HIDE_ENVIRONMENT}({expression}\n) | tojson")
    except ValueError as error:
        # The rest of jq's message would quote the wrapping above, which the caller never wrote.
        cause = str(error).partition(" at <top-level>")[0]
        raise InputError(f"The rule for {name!r}, {expression!r:.200}, is not valid jq: {cause}") from None


def _single_output(outputs: Any) -> Any:
    first, *others = list(islice(outputs, 2)) or ["null"]
    if others:
        raise ValueError("it gives several values; put it in [ ] to collect them")
    return json.loads(first)


def to_json_value(value: Any) -> Any:
    """An application's object as JSON values."""
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=_encode_unknown))


def _encode_unknown(value: Any) -> Any:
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
