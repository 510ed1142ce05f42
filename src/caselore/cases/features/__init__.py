"""Feature types. Each is plain data with a pairwise measure, which the index must equal."""

from caselore.cases.features.base import Feature, Rarity, Unregistered, feature_from_dict
from caselore.cases.features.discrete import Category, Set
from caselore.cases.features.numeric import Date, Number, Vector
from caselore.cases.features.ordered import Sequence
from caselore.cases.features.paths import Paths
from caselore.cases.features.text import Text

__all__ = [
    "Category",
    "Date",
    "Feature",
    "Number",
    "Paths",
    "Rarity",
    "Sequence",
    "Set",
    "Text",
    "Unregistered",
    "Vector",
    "feature_from_dict",
]
