"""The feature type for places on the Earth."""

import math
import re
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from caselore.cases import validation
from caselore.cases.errors import InputError, quote
from caselore.cases.features.base import CERTAIN, UNKNOWN_NOTATION, UNSUITED, Feature, Traits, name_words
from caselore.cases.features.measures import OverlapMeasure
from caselore.cases.features.numeric import SMALLEST, VECTOR_WORDS, check_curve, falloff, three_digits
from caselore.cases.literals import Notation, read_list

# The mean radius, in kilometres.
EARTH_RADIUS = 6371.0088
# The sides of the cubes by which an approximate index finds nearby places, in kilometres.
_CELL_SIZES = tuple(0.1 * 3**power for power in range(11))
_COORDINATE = r"([-+]?\d{1,3}(?:\.\d+)?) ?°? ?([NSEW])?"
_PAIR = re.compile(rf"(POINT ?)?[(\[]? ?{_COORDINATE}(?: ?[,;] ?| ){_COORDINATE} ?[)\]]?", re.IGNORECASE | re.ASCII)
_PRECISE_PAIR = re.compile(r"-?\d{1,3}\.\d{2,}, ?-?\d{1,3}\.\d{2,}")
_PLACE_WORDS = {"location", "loc", "coordinates", "coords", "coord", "geo", "gps", "lat", "latlon", "latlng", "lonlat"}
# Such as "lng_lat", or GeoJSON's "geometry.coordinates".
_LON_FIRST_NAME = re.compile(r"(lon|long|lng|longitude)[\W_]*lat|geojson|geometry\.coordinates", re.IGNORECASE)
_OTHER_WORDS = VECTOR_WORDS | {"xy", "size", "range", "scores"}


@dataclass(frozen=True, kw_only=True)
class Location(Feature):
    """A place as `[latitude, longitude]` in degrees, compared by a curve over the great-circle distance.

    Args:
        weight: How much the feature counts beside the others.
        scale: The distance that counts as one unit on the curve, in kilometres.
        curve: "exponential", "gaussian" or "linear".
        lon_first: Whether values are `[longitude, latitude]`, as in GeoJSON.

    Examples:
        >>> berlin, potsdam = [52.52, 13.405], [52.391, 13.065]
        >>> round(Location().distance(berlin, potsdam)), round(Location(scale=50).similarity(berlin, potsdam), 2)
        (27, 0.58)
    """

    traits: ClassVar[Traits] = Traits(long=True, filterable=False, hint="latitude, longitude")
    scale: float = 100.0
    curve: str = "exponential"
    lon_first: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_curve(self.curve)
        object.__setattr__(self, "scale", validation.number(self.scale, "scale", SMALLEST))
        object.__setattr__(self, "lon_first", validation.boolean(self.lon_first, "lon_first"))

    def check(self, value: Any) -> None:
        if not _is_place(value, self.lon_first):
            form = "[longitude, latitude]" if self.lon_first else "[latitude, longitude]"
            raise InputError(
                f"a location is {form}, with a latitude within ±90 and a longitude within ±180, not {quote(value)}."
            )

    def from_text(self, text: str, notation: Notation = UNKNOWN_NOTATION) -> Any:
        if (listed := read_list(text)) is not None:
            return listed
        if not (match := _PAIR.fullmatch(" ".join(text.split()))):
            raise InputError(f"{quote(text)} is not a location such as 52.52, 13.405.")
        is_wkt, first, first_side, second, second_side = match.groups("")
        sides = (first_side.upper(), second_side.upper())
        pair = [
            float(degrees) * (-1 if side in ("S", "W") else 1)
            for degrees, side in zip((first, second), sides, strict=True)
        ]
        # Compass letters show the order, and well-known text always starts with the longitude.
        written_lon_first = bool(is_wkt) or (sides[0] in ("E", "W") if sides[0] else self.lon_first)
        return pair if written_lon_first == self.lon_first else pair[::-1]

    def unit_vectors(self, values: Any) -> Any:
        """Places as points on the unit sphere, a row of x, y and z for each."""
        angles = np.radians(np.asarray(values, np.float64).reshape(-1, 2))
        latitude, longitude = angles.T[::-1] if self.lon_first else angles.T
        return np.stack(
            [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)], 1
        )

    def distance(self, one: Any, other: Any) -> float:
        """The kilometres between two places, along the surface of a spherical Earth."""
        chord = math.dist(*self.unit_vectors([one, other]).tolist())
        return 2 * EARTH_RADIUS * math.asin(min(chord / 2, 1.0))

    def similarity(self, query: Any, case: Any) -> float:
        return falloff(self.curve, self.distance(query, case) / self.scale)

    def _measure(self) -> OverlapMeasure:
        def cells(value: Any) -> list[str]:
            point = self.unit_vectors(value)[0] * EARTH_RADIUS
            # Three staggered grids of each size, so that near places share a cell wherever the borders fall.
            return [
                f"{size:.1f} {shift} {np.floor(point / size + shift / 3).astype(int).tolist()}"
                for size in _CELL_SIZES
                for shift in range(3)
            ]

        return OverlapMeasure(cells, cosine=True)

    def _replacing(self, stored: Feature) -> "Location":
        if isinstance(stored, Location) and stored.lon_first != self.lon_first:
            raise InputError(f"is stored with lon_first={stored.lon_first}, which is fixed.")
        return self

    @classmethod
    def _suitability(cls, name: str, sample: list[Any]) -> int:
        """Pairs of degrees that are named like a place, or that are as precise as coordinates are."""
        if not sample or not any(all(_is_place(value, order) for value in sample) for order in (False, True)):
            return UNSUITED
        words, numbers = name_words(name), [number for value in sample for number in value]
        is_precise = max(map(abs, numbers)) > 1.5 and any(round(number, 1) != number for number in numbers)
        return CERTAIN if words & _PLACE_WORDS or (is_precise and not words & _OTHER_WORDS) else UNSUITED

    @classmethod
    def _is_own_text(cls, text: str) -> bool:
        return _PRECISE_PAIR.fullmatch(text) is not None

    def _completed(self, name: str, sample: list[Any]) -> "Location":
        fits = [all(_is_place(value, order) for value in sample) for order in (False, True)]
        is_named_so = bool(_LON_FIRST_NAME.search(name))
        return replace(self, lon_first=fits[1] and (is_named_so or not fits[0]))

    def _fitted(self, sample: list[Any]) -> "Location":
        """With the median distance between the sample's places as the scale."""
        distances = [
            distance
            for pair in zip(sample, sample[len(sample) // 2 :], strict=False)
            if (distance := self.distance(*pair))
        ]
        return replace(self, scale=three_digits(float(np.median(distances)))) if len(distances) >= 3 else self


def _is_place(value: Any, lon_first: bool) -> bool:
    if type(value) is not list or len(value) != 2 or not all(map(validation.is_number, value)):
        return False
    latitude, longitude = value[::-1] if lon_first else value
    return bool(abs(latitude) <= 90 and abs(longitude) <= 180)
