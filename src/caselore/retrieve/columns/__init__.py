"""One column for each feature type. Each scores many cases at once, equal to the type's pairwise measure."""

from caselore.cases.features import Category, Date, Feature, Number, Paths, Sequence, Set, Text, Vector
from caselore.retrieve.columns.base import Column, Population, Scores
from caselore.retrieve.columns.labels import CategoryColumn, MetaColumn, PairwiseColumn, SequenceColumn
from caselore.retrieve.columns.numbers import DateColumn, NumberColumn, VectorColumn
from caselore.retrieve.columns.sets import PathColumn, SetColumn
from caselore.retrieve.columns.texts import EmbeddedTextColumn, TextColumn

__all__ = [
    "CategoryColumn",
    "Column",
    "EmbeddedTextColumn",
    "MetaColumn",
    "NumberColumn",
    "Population",
    "Scores",
    "column_for",
    "is_embedded",
]

_COLUMNS: dict[type, type[Column]] = {
    Category: CategoryColumn,
    Date: DateColumn,
    Number: NumberColumn,
    Paths: PathColumn,
    Sequence: SequenceColumn,
    Set: SetColumn,
    Text: TextColumn,
    Vector: VectorColumn,
}


def is_embedded(feature: Feature) -> bool:
    return type(feature) is Text and feature.embedder is not None


def column_for(feature: Feature, population: Population) -> Column:
    """Any other type, a subclass of a built-in one too, is scored by calling its pairwise measure."""
    return (EmbeddedTextColumn if is_embedded(feature) else _COLUMNS.get(type(feature), PairwiseColumn))(
        feature, population
    )
