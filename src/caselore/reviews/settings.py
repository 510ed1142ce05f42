"""How changes are compared and how they vote: the presets, and the settings that a casebook stores."""

import math
from collections.abc import Mapping
from typing import Any

import msgspec

from caselore import Casebook, Category, InputError, Lore, Number, Paths, Schema, Set, Text
from caselore.cases.errors import quote

PARTS = ("title", "paths", "author", "files", "modules", "languages", "size", "tests", "config")
_CHOSEN, _IN_USE = "reviews.chosen", "reviews.measure"


class Measure(msgspec.Struct, kw_only=True, frozen=True):
    """A change's vote is similarity ** power / (1 + age / days) ** decay, and only the largest `votes` count.

    Its reviewers each get the vote, and its author `authorship` times that.
    """

    weights: dict[str, float]
    power: float = 2.0
    days: float = 7.0
    decay: float = 1.0
    authorship: float = 1.0
    votes: int = 100

    def vote(self, similarity: Any, age: Any) -> Any:
        """For numbers or arrays of them. `age` is in days."""
        return similarity**self.power / (1 + age / self.days) ** self.decay


PRESETS = {
    "default": Measure(weights={"paths": 1.0, "title": 2.5, "author": 0.8}),
    "devtown": Measure(
        weights={"modules": 1.5, "files": 1.0, "size": 1.0, "languages": 0.5, "author": 0.5},
        power=1.0,
        decay=0.0,
        authorship=0.0,
        votes=5,
    ),
}


def part_name(name: str) -> str:
    """What a part of a casebook's breakdown is called here."""
    return "title" if name == "problem" else name


def chosen(preset: str | None, weights: Mapping[str, float] | None) -> Measure | None:
    """The preset with `weights` laid over it, or None if the caller chose neither."""
    if preset is None and weights is None:
        return None
    if preset not in (None, *PRESETS):
        raise InputError(f"There is no preset {quote(preset)}. Choose from: {', '.join(PRESETS)}.")
    if not isinstance(weights, Mapping | None):
        raise InputError('weights must be a mapping such as {"paths": 2}.')
    for name, weight in (weights or {}).items():
        if name not in PARTS:
            raise InputError(f"A change has no part {quote(name)} to weigh. Choose from: {', '.join(PARTS)}.")
        if not isinstance(weight, int | float) or not 0 <= weight < math.inf:
            raise InputError(f"The weight of {name} must be a number from 0 up, not {quote(weight)}.")
    base = PRESETS[preset or "default"]
    laid = {name: float(weight) for name, weight in {**base.weights, **(weights or {})}.items() if weight}
    if not laid:
        raise InputError("Every weight is 0. Give at least one part a weight.")
    return msgspec.structs.replace(base, weights=laid)


def _schema(weights: Mapping[str, float]) -> Schema:
    weight = dict.fromkeys(PARTS, 0.0) | dict(weights)
    features = {
        "paths": Paths(weight=weight["paths"]),
        **{name: Set(weight=weight[name]) for name in ("files", "modules", "languages")},
        **{name: Category(weight=weight[name]) for name in ("author", "tests", "config")},
        "size": Number(weight=weight["size"], curve="ratio"),
        # Only for filters.
        "repo": Category(weight=0),
        "people": Set(weight=0),
    }
    return Schema(features, problem=Text(weight=weight["title"]))


def casebook(lore: Lore, name: str, choice: Measure | None) -> Casebook:
    """The casebook, set to `choice` unless that is what it was last given, so that reopening keeps its tuning."""
    book = lore.casebook(name)
    if _IN_USE not in book.state and len(book):
        raise InputError(f"Casebook {quote(name)} holds cases that are not changes. Give the reviews another name.")
    if _IN_USE not in book.state or (choice and book.state.get(_CHOSEN) != msgspec.to_builtins(choice)):
        choice = choice or PRESETS["default"]
        use(lore, book, choice)
        book.state[_CHOSEN] = msgspec.to_builtins(choice)
    return book


def use(lore: Lore, book: Casebook, measure: Measure) -> None:
    lore.casebook(book.name, _schema(measure.weights))
    book.state[_IN_USE] = {name: value for name, value in msgspec.structs.asdict(measure).items() if name != "weights"}


def in_use(book: Casebook) -> Measure:
    """The weights are read from the schema, which is what retrieval goes by."""
    schema = book.schema
    parts = {**schema.features, "title": schema.problem}
    weights = {name: parts[name].weight for name in PARTS if parts[name].weight}
    return msgspec.convert({**book.state[_IN_USE], "weights": weights}, Measure)
