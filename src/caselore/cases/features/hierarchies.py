"""Feature types whose labels are arranged: in an order, or in a tree."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

from caselore.cases import validation
from caselore.cases.errors import InputError, did_you_mean, quote
from caselore.cases.features.base import UNKNOWN_NOTATION, Feature, Traits
from caselore.cases.features.measures import LabelMeasure, OverlapMeasure
from caselore.cases.literals import Notation, fold, is_quoted, match_spellings, read_number
from caselore.cases.validation import token

_MAX_LEVELS = 1_000
_MAX_DEPTH = 32
_MAX_PATH_CHARS = 4_096
# Scales whose order goes without saying, lowest first. Words between slashes are alternatives.
_USUAL_SCALES = (
    "none, lowest/very low, trivial, low, minor, medium/moderate/normal/mid/med, major, high, very high/highest, "
    "urgent/severe, critical, blocker",
    "xxs, xs/tiny, s/small, m/medium, l/large, xl/huge, xxl, xxxl",
    "very poor/terrible, poor/bad, fair/average/ok, good, very good, excellent",
    "never, rarely/seldom, sometimes, often, usually, always",
    "strongly disagree, disagree, neutral, agree, strongly agree",
    "trace, debug, info, notice, warn/warning, error, critical, fatal",
    "very easy, easy, medium/moderate, hard/difficult, very hard",
)
_NUMBERED_LEVEL = re.compile(r"\D{0,12}?(\d{1,9})\b")


@dataclass(frozen=True, kw_only=True)
class Ordinal(Feature):
    """One of some levels that have an order. Similarity falls evenly, from 1 for the same level to 0 for the two ends.

    Filters such as `{"gte": "medium"}` and sorting follow the order.

    Args:
        weight: How much the feature counts beside the others.
        levels: The texts or numbers, lowest first. Levels can be added later, but not removed.

    Examples:
        >>> Ordinal(levels=["low", "medium", "high"]).similarity("low", "medium")
        0.5
    """

    traits: ClassVar[Traits] = Traits(labels=True, ordered=True)
    levels: Sequence[Any] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.levels, set | frozenset):
            raise InputError("levels must be a list, lowest first. A set has no order.")
        levels = tuple(validation.json_value(list(validation.iterable(self.levels, "levels")), "levels"))
        if any(level is None or isinstance(level, list | dict) for level in levels):
            raise InputError(f"Each level must be one text, number or bool, not {quote(levels)}.")
        if len(set(map(token, levels))) < len(levels) or len(levels) > _MAX_LEVELS:
            raise InputError(f"levels must all differ, and be at most {_MAX_LEVELS:,}.")
        object.__setattr__(self, "levels", levels)

    @cached_property
    def _ranks(self) -> dict[str, int]:
        return {token(level): rank for rank, level in enumerate(self.levels)}

    @property
    def _allowed_labels(self) -> Sequence[Any]:
        return self.levels

    def check(self, value: Any) -> None:
        if not self.levels:
            raise InputError('an ordinal needs its levels, lowest first, such as ["low", "medium", "high"].')
        if token(value) not in self._ranks:
            raise InputError(f"{quote(value)} is not one of its levels. {did_you_mean(value, map(str, self.levels))}")

    def from_text(self, text: str, notation: Notation = UNKNOWN_NOTATION) -> Any:
        return text[1:-1] if is_quoted(text) else match_spellings([text], self.levels)[0]

    def as_number(self, value: Any) -> float:
        self.check(value)
        return float(self._ranks[token(value)])

    def likes(self, query: Any) -> dict[str, float]:
        """The tokens of the levels that resemble `query`, each with its similarity."""
        similarities = {token(level): self.similarity(query, level) for level in self.levels}
        return {key: similarity for key, similarity in similarities.items() if similarity}

    def similarity(self, query: Any, case: Any) -> float:
        return 1 - abs(self.as_number(query) - self.as_number(case)) / max(len(self.levels) - 1, 1)

    def _measure(self) -> LabelMeasure:
        return LabelMeasure(self.likes, exact=False)

    def _replacing(self, stored: Feature) -> "Ordinal":
        if lost := [level for level in stored._allowed_labels if token(level) not in self._ranks]:
            raise InputError(f"has the level {quote(lost[0])}, which cases may hold, so it cannot be removed.")
        return self

    @classmethod
    def _from_levels(cls, levels: Sequence[Any]) -> "Ordinal | None":
        return cls(levels=levels) if 1 < len(levels) <= _MAX_LEVELS else None

    def _completed(self, name: str, sample: list[Any]) -> "Ordinal":
        """With the sample's labels as levels, if their order is evident."""
        labels = list({token(value): value for value in sample if not isinstance(value, list | dict)}.values())
        for ranks in (_numeric_ranks(labels), *(_ranks_on_scale(labels, scale) for scale in _USUAL_SCALES)):
            if None not in ranks:
                return replace(
                    self, levels=[labels[index] for index in sorted(range(len(labels)), key=ranks.__getitem__)]
                )
        raise InputError(f"the order of {quote(labels)} is not evident. Give its levels, lowest first, in a schema.")


def _numeric_ranks(labels: list[Any]) -> list[Any]:
    """The number in each label such as 3, "P2" or "1 - Critical", or None."""

    def rank(text: str) -> Any:
        numbered = _NUMBERED_LEVEL.match(text)
        return number if (number := read_number(text, ".")) is not None else numbered and int(numbered[1])

    return [rank(str(label)) for label in labels]


def _ranks_on_scale(labels: list[Any], scale: str) -> list[Any]:
    ranks = {word: rank for rank, words in enumerate(scale.split(", ")) for word in words.split("/")}
    return [ranks.get(fold(str(label).replace("_", " "))) for label in labels]


@dataclass(frozen=True, kw_only=True)
class Taxonomy(Feature):
    """A label in a tree, compared by Wu and Palmer's measure: twice the shared ancestors over the sum of the depths.

    A label counts among its own ancestors, and those under different top-level labels score 0.

    Args:
        weight: How much the feature counts beside the others.
        tree: Each label with those below it, as a mapping, a list or None. It can grow later, but a label cannot
            move. With no tree, each value is its own path from the top, such as "vehicle/car/estate", in any case.
        separator: What parts the labels of such a path.

    Examples:
        >>> vehicles = Taxonomy(tree={"car": ["estate", "coupé"], "lorry": None})
        >>> vehicles.similarity("estate", "coupé"), Taxonomy().similarity("car/estate", "lorry")
        (0.5, 0.0)
    """

    traits: ClassVar[Traits] = Traits(labels=True)
    tree: Mapping[str, Any] = field(default_factory=dict)
    separator: str = "/"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "tree", validation.json_value(validation.mapping(self.tree, "tree"), "tree"))
        validation.name(self.separator, "separator")
        self._lineages  # noqa: B018 (to refuse a faulty tree at once)

    @cached_property
    def _lineages(self) -> dict[str, tuple[str, ...]]:
        """Each label of the tree with its ancestors, from the top down to itself."""
        lineages: dict[str, tuple[str, ...]] = {}

        def visit(branch: Any, above: tuple[str, ...]) -> None:
            if isinstance(branch, list):
                for item in branch:
                    visit(item, above)
            elif isinstance(branch, str):
                visit({branch: None}, above)
            elif branch is not None:
                for label, below in validation.mapping(branch, "A branch of the tree").items():
                    if label in lineages:
                        raise InputError(f"The tree has {quote(label)} twice. Each label has one place.")
                    lineages[label] = (*above, label)
                    visit(below, lineages[label])

        visit(self.tree, ())
        return lineages

    @property
    def _allowed_labels(self) -> Sequence[Any]:
        return list(self._lineages)

    def check(self, value: Any) -> None:
        if type(value) is not str or len(value) > _MAX_PATH_CHARS:
            raise InputError(
                f"a place in a taxonomy is a text of at most {_MAX_PATH_CHARS:,} characters, not {quote(value)}."
            )
        if self.tree and value not in self._lineages:
            raise InputError(f"{quote(value)} is not in its tree. {did_you_mean(value, self._lineages)}")
        if not 0 < len(self._path(value)) <= _MAX_DEPTH:
            raise InputError(f"a path has from 1 to {_MAX_DEPTH} labels, and {quote(value)} has not.")

    def from_text(self, text: str, notation: Notation = UNKNOWN_NOTATION) -> Any:
        return text[1:-1] if is_quoted(text) else match_spellings([text], self._lineages or notation.stored)[0]

    def _path(self, value: str) -> Sequence[str]:
        return self._lineages[value] if self.tree else list(filter(None, map(fold, value.split(self.separator))))

    def ancestors(self, value: str) -> list[str]:
        """A token for each place from the top of the tree down to the value."""
        path = self._path(value)
        return ["\0".join(path[:depth]) for depth in range(1, len(path) + 1)]

    def similarity(self, query: Any, case: Any) -> float:
        ours, theirs = self.ancestors(query), self.ancestors(case)
        return 2 * len(set(ours) & set(theirs)) / (len(ours) + len(theirs))

    def _measure(self) -> OverlapMeasure:
        return OverlapMeasure(self.ancestors, cosine=True)

    def _replacing(self, stored: Feature) -> "Taxonomy":
        if not isinstance(stored, Taxonomy):
            return self
        if bool(stored.tree) != bool(self.tree) or stored.separator != self.separator:
            raise InputError("keeps its separator, and cannot gain or lose a tree. Add it under another name.")
        if moved := [label for label, lineage in stored._lineages.items() if self._lineages.get(label) != lineage]:
            raise InputError(f"has {quote(moved[0])} in its tree, which cases may hold, so it cannot move or go.")
        return self

    def _completed(self, name: str, sample: list[Any]) -> "Taxonomy":
        """With the separator that the sample's paths use."""
        paths = [value for value in sample if type(value) is str]
        counts = {mark: sum(mark in path for path in paths) for mark in (">", "::", "/", "\\", "|", ":", ".")}
        # The marks are in order of preference, but one that few paths have is part of a label.
        common = (mark for mark, count in counts.items() if 2 * count > max(counts.values()))
        return replace(self, separator=next(common, "/"))
