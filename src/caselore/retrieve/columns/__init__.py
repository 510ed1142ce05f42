"""One column for each feature type. Each scores many cases at once, equal to the type's pairwise measure."""

from caselore.cases.features import Category, Date, Feature, Number, Paths, Sequence, Set, Text, Vector
from caselore.retrieve.columns.base import Column, Population, Scores
from caselore.retrieve.columns.embedded import EmbeddedTexts
from caselore.retrieve.columns.labels import Categories, Labels, Meta
from caselore.retrieve.columns.numbers import Dates, Numbers, Vectors
from caselore.retrieve.columns.paths import Trees
from caselore.retrieve.columns.sequences import Sequences
from caselore.retrieve.columns.sets import Sets
from caselore.retrieve.columns.texts import Texts

__all__ = [
    "Categories",
    "Column",
    "EmbeddedTexts",
    "Meta",
    "Numbers",
    "Population",
    "Scores",
    "column_for",
    "is_embedded",
]

_COLUMNS: dict[type, type[Column]] = {
    Category: Categories,
    Date: Dates,
    Number: Numbers,
    Paths: Trees,
    Sequence: Sequences,
    Set: Sets,
    Text: Texts,
    Vector: Vectors,
}


def is_embedded(feature: Feature) -> bool:
    return type(feature) is Text and feature.embedder is not None


def column_for(feature: Feature, population: Population) -> Column:
    """Any other type, a subclass of a built-in one too, is scored by calling its pairwise measure."""
    return (EmbeddedTexts if is_embedded(feature) else _COLUMNS.get(type(feature), Labels))(feature, population)
