"""Feature types. Each owns its checking, its parsing from text, its pairwise measure, its inference and its traits.

Other code asks a feature for its `traits` or its `measure_of`, and never for its type.
"""

from caselore.cases.features.base import (
    Feature,
    Traits,
    Unregistered,
    built_in_kinds,
    feature_from_dict,
    infer_feature,
    is_feature_value,
    likely_kind,
    measure_of,
    ordered_feature,
    provisional,
    redeclare,
)
from caselore.cases.features.discrete import Category, Paths, Sequence, Set
from caselore.cases.features.graphs import Graph
from caselore.cases.features.hierarchies import Ordinal, Taxonomy
from caselore.cases.features.measures import (
    CosineMeasure,
    DistanceMeasure,
    KeywordMeasure,
    LabelMeasure,
    Measure,
    OverlapMeasure,
    Rarity,
)
from caselore.cases.features.numeric import Date, Number, Vector
from caselore.cases.features.series import Series
from caselore.cases.features.spatial import Location
from caselore.cases.features.text import Text

__all__ = [
    "Category",
    "CosineMeasure",
    "Date",
    "DistanceMeasure",
    "Feature",
    "Graph",
    "KeywordMeasure",
    "LabelMeasure",
    "Location",
    "Measure",
    "Number",
    "Ordinal",
    "OverlapMeasure",
    "Paths",
    "Rarity",
    "Sequence",
    "Series",
    "Set",
    "Taxonomy",
    "Text",
    "Traits",
    "Unregistered",
    "Vector",
    "built_in_kinds",
    "feature_from_dict",
    "infer_feature",
    "is_feature_value",
    "likely_kind",
    "measure_of",
    "ordered_feature",
    "provisional",
    "redeclare",
]
