"""How changes are compared and how they vote: the presets, and the settings that a casebook stores."""

import math
from collections.abc import Mapping
from typing import Any

import msgspec

from caselore import Casebook, Category, InputError, Lore, Number, Paths, Schema, Set, Text
from caselore.cases.errors import quote

# The parts of a change that can have a weight.
PARTS = ("title", "paths", "author", "files", "modules", "languages", "size", "tests", "config")
# Keys in the casebook's state: the settings that a caller last chose, and the voting rule in force after any tuning.
_CHOSEN_KEY, _VOTING_KEY = "reviews.chosen", "reviews.measure"


class Settings(msgspec.Struct, kw_only=True, frozen=True):
    """The settings of similarity-weighted voting with time decay. The fields are stored under these names.

    Attributes:
        weights: How much each of `PARTS` counts in the similarity of two changes.
        power: The exponent of similarity in a vote. Higher values favour the nearest changes.
        days: The time scale of the decay. With a `decay` of 1, a vote of this age counts half.
        decay: The exponent of the decay with age. 0 ignores age.
        authorship: The share of a change's vote that its author gets. Each reviewer gets all of it.
        votes: How many of the largest votes count.
    """

    weights: dict[str, float]
    power: float = 2.0
    days: float = 7.0
    decay: float = 1.0
    authorship: float = 1.0
    votes: int = 100

    def vote_weight(self, similarity: Any, age_days: Any) -> Any:
        """The vote of a change with this similarity and age. Both may be numbers or arrays."""
        return similarity**self.power / (1 + age_days / self.days) ** self.decay


PRESETS = {
    "default": Settings(weights={"paths": 1.0, "title": 2.5, "author": 0.8}),
    "devtown": Settings(
        weights={"modules": 1.5, "files": 1.0, "size": 1.0, "languages": 0.5, "author": 0.5},
        power=1.0,
        decay=0.0,
        authorship=0.0,
        votes=5,
    ),
}


def part_name(name: str) -> str:
    """The name in `PARTS` for a part of a match's breakdown."""
    return "title" if name == "problem" else name


def from_preset(preset: str | None, weights: Mapping[str, float] | None) -> Settings | None:
    """The preset with some of its weights replaced, or None if the caller chose neither."""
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
    merged = {name: float(weight) for name, weight in {**base.weights, **(weights or {})}.items() if weight}
    if not merged:
        raise InputError("Every weight is 0. Give at least one part a weight.")
    return msgspec.structs.replace(base, weights=merged)


def open_casebook(lore: Lore, name: str, chosen: Settings | None) -> Casebook:
    """Open a casebook of changes. `chosen` is applied only if it is a new choice, so reopening keeps any tuning."""
    book = lore.casebook(name)
    is_new = _VOTING_KEY not in book.state
    if is_new and len(book):
        raise InputError(f"Casebook {quote(name)} holds cases that are not changes. Give the reviews another name.")
    if is_new or (chosen and book.state.get(_CHOSEN_KEY) != msgspec.to_builtins(chosen)):
        chosen = chosen or PRESETS["default"]
        save(lore, book, chosen)
        book.state[_CHOSEN_KEY] = msgspec.to_builtins(chosen)
    return book


def save(lore: Lore, book: Casebook, settings: Settings) -> None:
    """Put settings in force. The weights go in the schema, which retrieval uses, and the rest in the state."""
    lore.casebook(book.name, _schema(settings.weights))
    fields = msgspec.structs.asdict(settings)
    book.state[_VOTING_KEY] = {name: value for name, value in fields.items() if name != "weights"}


def load(book: Casebook) -> Settings:
    """The settings in force."""
    schema = book.schema
    parts = {**schema.features, "title": schema.problem}
    weights = {name: parts[name].weight for name in PARTS if parts[name].weight}
    return msgspec.convert({**book.state[_VOTING_KEY], "weights": weights}, Settings)


def _schema(weights: Mapping[str, float]) -> Schema:
    weight = dict.fromkeys(PARTS, 0.0) | dict(weights)
    features = {
        "paths": Paths(weight=weight["paths"]),
        **{name: Set(weight=weight[name]) for name in ("files", "modules", "languages")},
        **{name: Category(weight=weight[name]) for name in ("author", "tests", "config")},
        "size": Number(weight=weight["size"], curve="ratio"),
        # These two are only for filters.
        "repo": Category(weight=0),
        "people": Set(weight=0),
    }
    return Schema(features, problem=Text(weight=weight["title"]))
