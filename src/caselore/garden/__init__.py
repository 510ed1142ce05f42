"""A folder of markdown notes as a casebook."""

from caselore.garden.editor import EditConflictError, Written
from caselore.garden.entries import GardenEntry, GardenMatch
from caselore.garden.garden import Garden
from caselore.garden.index import GardenHit, GardenLookup, GardenNote
from caselore.garden.ratings import Failure
from caselore.garden.sync import FileProblem, Synced

__all__ = [
    "EditConflictError",
    "Failure",
    "FileProblem",
    "Garden",
    "GardenEntry",
    "GardenHit",
    "GardenLookup",
    "GardenMatch",
    "GardenNote",
    "Synced",
    "Written",
]
