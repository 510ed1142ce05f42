"""A folder of markdown notes as a casebook."""

from caselore.garden.garden import Garden
from caselore.garden.results import FileProblem, GardenEntry, GardenMatch, Synced

__all__ = ["FileProblem", "Garden", "GardenEntry", "GardenMatch", "Synced"]
