"""One column for each feature type. Each scores many cases at once, equal to the type's pairwise measure."""

from caselore.cases.features import (
    Category,
    Date,
    Feature,
    Graph,
    Location,
    Number,
    Ordinal,
    Paths,
    Sequence,
    Series,
    Set,
    Taxonomy,
    Text,
    Vector,
)
from caselore.retrieve.columns.base import Column, Population, Scores
from caselore.retrieve.columns.labels import CategoryColumn, MetaColumn, PairwiseColumn, SequenceColumn
from caselore.retrieve.columns.numbers import DateColumn, NumberColumn, VectorColumn
from caselore.retrieve.columns.sets import PathColumn, SetColumn
from caselore.retrieve.columns.structures import GraphColumn, LocationColumn, SeriesColumn, TaxonomyColumn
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
    Graph: GraphColumn,
    Location: LocationColumn,
    Number: NumberColumn,
    Ordinal: CategoryColumn,
    Paths: PathColumn,
    Sequence: SequenceColumn,
    Series: SeriesColumn,
    Set: SetColumn,
    Taxonomy: TaxonomyColumn,
    Text: TextColumn,
    Vector: VectorColumn,
}


def is_embedded(feature: Feature) -> bool:
    """Whether the feature's texts are scored by embeddings as well as by keywords."""
    return type(feature) is Text and feature.embedder is not None


def column_for(feature: Feature, population: Population) -> Column:
    """An empty column. A type that has none of its own, such as a subclass, is scored by its pairwise measure."""
    column_type = EmbeddedTextColumn if is_embedded(feature) else _COLUMNS.get(type(feature), PairwiseColumn)
    return column_type(feature, population)
