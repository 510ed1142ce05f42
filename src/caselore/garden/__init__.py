"""A folder of markdown notes as a casebook."""

from caselore.garden.entries import GardenEntry, GardenMatch
from caselore.garden.garden import Garden
from caselore.garden.sync import FileProblem, Synced

__all__ = ["FileProblem", "Garden", "GardenEntry", "GardenMatch", "Synced"]
