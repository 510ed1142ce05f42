"""A folder of markdown notes as a casebook."""

from caselore.garden.entries import GardenEntry, GardenMatch, Synced
from caselore.garden.garden import Garden

__all__ = ["Garden", "GardenEntry", "GardenMatch", "Synced"]
