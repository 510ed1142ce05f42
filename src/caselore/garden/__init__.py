"""A folder of markdown notes as a casebook."""

from caselore.garden.garden import Garden
from caselore.garden.results import GardenEntry, GardenMatch, Synced

__all__ = ["Garden", "GardenEntry", "GardenMatch", "Synced"]
